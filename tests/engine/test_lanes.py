"""Large passes are cut for many cores, and threads that share them change no bit."""

import threading
import weakref
from dataclasses import dataclass, field

import numpy as np
import pytest

from fastreg import GradientDescentClassifier, LinearRegression, LogisticRegression
from fastreg._data import Basis, Block, BlockSource, Columns
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Sum
from fastreg._engine.lanes import Tree, cut_rows
from fastreg._engine.threads import Team

PATIENCE = 30  # seconds, which only a failing test waits


def numbered(n_rows):
    return BlockSource(Block(Columns.of(np.arange(n_rows)[:, None])))


@dataclass(eq=False)
class Brackets:
    text: str = ""

    def merge(self, other):
        self.text = f"({self.text} {other.text})"


@pytest.mark.parametrize("seed", range(5))
def test_lanes_merge_in_one_tree_whatever_the_order_of_their_ends(seed):
    tree = Tree()
    for lane in np.random.default_rng(seed).permutation(7).tolist():
        tree.add(lane, Brackets(str(lane)))
    assert tree.total().text == "((((0 1) (2 3)) (4 5)) 6)"


@pytest.mark.parametrize(("n_rows", "n_columns"), [(20_000_000, 10), (10**7, 50), (10**6, 200)])
def test_a_large_pass_keeps_64_threads_busy_at_once(n_rows, n_columns):
    basis, everyone, threads = Basis(True, np.zeros(n_columns)), threading.Barrier(64), set()
    source = BlockSource(Block(Columns.of(np.broadcast_to(0.0, (n_rows, n_columns)))))

    def add(total, block):
        if threading.get_ident() not in threads:
            threads.add(threading.get_ident())
            everyone.wait(PATIENCE)
        total.value += block.n_rows

    sizes = {"row_work": row_work(basis), "summary_bytes": 8 * basis.size**2}
    assert Engine("numpy", 64).fold(source, lambda: Sum(0), add, **sizes).value == n_rows


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize("summary_bytes", [0, 10**6, 10**10])
@pytest.mark.parametrize("work", [100, 1e4, 1e7])
@pytest.mark.parametrize("n_rows", [0, 1, 129, 10**5 + 1, 10**9])
def test_blocks_are_whole_tiles_and_short_enough_for_ctrl_c(n_rows, work, summary_bytes, every):
    cut = cut_rows(n_rows, work, summary_bytes, every)
    assert cut.n_lanes * cut.lane_rows >= n_rows >= cut.n_lanes * (cut.lane_rows - cut.block_rows)
    assert cut.lane_rows % cut.block_rows == cut.block_rows % (128 * every) == 0
    assert (min(cut.block_rows, n_rows) / every - 128) * work <= 4e8


def test_one_thread_holds_few_summaries_of_many_lanes():
    alive, counts = weakref.WeakSet(), []

    def start():
        alive.add(total := Brackets())
        counts.append(len(alive))
        return total

    Engine("numpy", 1).fold(numbered(128 * 256), start, lambda *_: None, row_work=1e7)
    assert (len(counts), max(counts)) == (256, 9)


@pytest.mark.parametrize("n_threads", [1, 3, 64])
def test_collected_summaries_keep_the_rows_order(n_threads):
    def rows(block):
        return Sum(block.dense.to_array()[:, 0].tolist())

    found = Engine("numpy", n_threads).collect(numbered(10_001), rows, row_work=1e6)
    assert found.value == list(range(10_001))


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(cov_type="HC1"),
        LogisticRegression(),
        GradientDescentClassifier(max_iter=2, tol=None, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_64_threads_give_the_bits_of_one(backend, model, monkeypatch):
    monkeypatch.setattr("fastreg._engine.lanes._LEAST_WORK", 1e4)
    monkeypatch.setattr("fastreg._engine.lanes._SERIAL_WORK", 100)
    monkeypatch.setattr("fastreg._descent.rows._WINDOW_BYTES", 1 << 16)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_001, 3))
    y = X[:, 0] > rng.logistic(size=len(X))

    def bits(n_threads):
        model.set_params(backend=backend, n_threads=n_threads).fit(X, y)
        found = model.params_, getattr(model, "stderr_", X), model.predict(X)
        return [values.tobytes() for values in found]

    assert bits(1) == bits(64)


def test_the_earliest_error_is_raised_though_a_later_one_came_first():
    later_failed = threading.Event()

    def task(index, _):
        if index:
            later_failed.set()
        later_failed.wait(PATIENCE)
        raise LookupError(index)

    with pytest.raises(LookupError, match="0"):
        Team(2, 100).run(task, iter(range(100)))


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError])
def test_a_fault_releases_the_threads_that_wait_for_their_turns(fault):
    team, steps, running = Team(4, 1000), [], set()

    def task(index, _):
        if index == 10:
            raise fault
        running.add(index)
        team.in_turn(index, lambda: steps.append(index))
        running.remove(index)

    with pytest.raises(fault):
        team.run(task, iter(range(1000)))
    assert steps == list(range(len(steps)))
    assert len(steps) <= 10
    assert not running


def test_ctrl_c_ends_another_threads_lane_at_its_next_block():
    caller, blocks = threading.get_ident(), []
    began, interrupted = threading.Event(), threading.Event()

    def add(total, block):
        if threading.get_ident() == caller:
            began.wait(PATIENCE)
            interrupted.set()
            raise KeyboardInterrupt
        began.set()
        interrupted.wait(PATIENCE)
        blocks.append(block)
        threading.Event().wait(0.01)

    sizes = {"row_work": 1e7, "summary_bytes": 10**10}  # two lanes of 1,000 blocks
    with pytest.raises(KeyboardInterrupt):
        Engine("numpy", 2).fold(numbered(128 * 2000), Brackets, add, **sizes)
    assert 0 < len(blocks) < 1000


@dataclass
class Bar:
    n_rows: int = 0
    threads: set = field(default_factory=set)

    def begin(self, n_rows):
        self.n_rows = n_rows

    def advance(self, n_rows):
        self.n_rows -= n_rows
        self.threads.add(threading.get_ident())


def test_the_calling_thread_alone_shows_the_progress_of_all():
    engine = Engine("numpy", 7, bar := Bar())
    engine.visit(numbered(10_001), lambda *_: threading.Event().wait(0.001), row_work=1e6)
    assert (bar.n_rows, bar.threads) == (0, {threading.get_ident()})
