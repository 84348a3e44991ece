"""A pass sees each row once, in an order that the number of threads cannot change."""

import os
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest

from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg._data import Block, BlockSource, Columns
from fastreg._engine import Engine
from fastreg._engine.threads import map_in_order, usable_threads

N_ROWS = 10_000
HEAVY = 1e5  # a row's work, so that the rows make many blocks


@dataclass
class Seen:
    rows: list = field(default_factory=list)

    def add(self, block):
        self.rows += block.dense.to_array()[:, 0].tolist()

    def merge(self, other):
        self.rows += other.rows


@pytest.fixture
def source():
    return BlockSource(Block(Columns.of(np.arange(N_ROWS)[:, None])))


@pytest.mark.parametrize("summary_bytes", [0, 10**7, 10**10])
def test_a_fold_merges_in_one_order_on_any_threads(source, summary_bytes):
    one, two, seven = (
        Engine("numpy", n).fold(source, Seen, Seen.add, row_work=HEAVY, summary_bytes=summary_bytes)
        for n in (1, 2, 7)
    )
    assert one == two == seven
    assert sorted(one.rows) == list(range(N_ROWS))


def test_results_for_each_row_keep_the_rows_order(source):
    rows = Engine("numpy", 7).per_row(source, lambda block: block.dense.to_array(), row_work=HEAVY)
    assert rows[:, 0].tolist() == list(range(N_ROWS))


@pytest.mark.parametrize("helping", [False, True])
def test_an_error_stops_the_pass_and_leaves_nothing_running(helping):
    started, finished = [], []

    def task(item):
        started.append(item)
        if item == 3:
            raise ZeroDivisionError
        threading.Event().wait(0.01)
        finished.append(item)

    with pytest.raises(ZeroDivisionError):
        list(map_in_order(task, range(1000), 2, window=4, helping=helping))
    assert len(started) <= 7
    assert sorted([*finished, 3]) == sorted(started)


def test_a_helping_caller_takes_later_items_but_errors_keep_their_order():
    second_began, threads = threading.Event(), {}

    def task(item):
        threads[item] = threading.current_thread()
        if item:
            second_began.set()
        second_began.wait(30)
        raise LookupError(item)

    with pytest.raises(LookupError, match="0"):
        list(map_in_order(task, range(2), 1, window=2, helping=True))
    assert threads[1] is threading.current_thread() is not threads[0]


@pytest.mark.parametrize("estimator", [LinearRegression, LogisticRegression, PoissonRegression])
def test_fits_have_the_same_bits_on_any_threads(backend, estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_001, 20))
    y = X[:, 0] > rng.logistic(size=len(X))
    models = [estimator(backend=backend, n_threads=n).fit(X, y) for n in (1, 2, 7)]
    assert len({model.params_.tobytes() + model.cov_.tobytes() for model in models}) == 1
    assert len({model.predict(X).tobytes() for model in models}) == 1


@pytest.mark.parametrize("value", ["1", "1,4", " 1"])
def test_omp_num_threads_limits_the_default(monkeypatch, value):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert usable_threads() == 1


@pytest.mark.parametrize("value", ["", "0", "many", "100000"])
def test_the_default_never_exceeds_the_cores(monkeypatch, value):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert 1 <= usable_threads() <= os.cpu_count()
