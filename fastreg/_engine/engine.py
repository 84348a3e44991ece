"""Run one pass over a source.

In memory, each thread takes the next lane of rows when it is free. A stream is read by the calling
thread, which hands its blocks to the others. `lanes.py` fixes the order of the sums.

A Dask partition is summarised where it lies, so only summaries travel. Everything that a task needs
is in its graph, so the scheduler can run it again if a worker dies.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeVar, cast

import numpy as np

from fastreg._data import (
    Block,
    DeferredBlock,
    Encoder,
    PartitionSource,
    Source,
    compute,
    deferred_blocks,
    merge_in_tree,
    whole_block,
)
from fastreg._engine.lanes import (
    MOST_STREAM_BLOCKS,
    Cut,
    Lane,
    Mergeable,
    Tree,
    count_stream_lanes,
    cut_rows,
    lanes_of,
)
from fastreg._engine.progress import Progress
from fastreg._engine.threads import Team, map_in_order
from fastreg._kernels import Kernels, load_kernels, load_part
from fastreg._kernels.encoding import load_encoder
from fastreg._kernels.expected import ExpectedKernels
from fastreg._kernels.mixture import MixtureKernels
from fastreg._kernels.paths import PathKernels
from fastreg._kernels.summaries import Additive
from fastreg._kernels.sweeps import DescentKernels, OnlineKernels
from fastreg._typing import Array

_PARTITIONS_AT_ONCE = 32  # whose results wait in this process

Total = TypeVar("Total", bound=Mergeable)
Result = TypeVar("Result")
_Blocks = Iterator[tuple[int, Block]]  # each with its first row


@dataclass
class Sum(Additive, Generic[Result]):
    value: Result  # a number, or a list to extend


class Summaries(list[Total]):
    """Several summaries of the same rows."""

    def merge(self, other: Self) -> None:
        for mine, theirs in zip(self, other, strict=True):
            mine.merge(theirs)


class Accumulator(Mergeable, Protocol):
    def add(self, part: Any, /) -> None:
        """Take in what was made of the next block."""


Running = TypeVar("Running", bound=Accumulator)


class _Merged(Generic[Total]):
    """Accumulates summaries that have no empty form."""

    total: Total | None = None

    def add(self, part: Total) -> None:
        if self.total is None:
            self.total = part
        else:
            self.total.merge(part)

    def merge(self, other: Self) -> None:
        if other.total is not None:
            self.add(other.total)


@dataclass(frozen=True)
class Engine:
    backend: str
    n_threads: int
    progress: Progress | None = None

    @property
    def kernels(self) -> Kernels:
        return load_kernels(self.backend)

    @property
    def encoder(self) -> Encoder:
        return load_encoder(self.backend)

    @property
    def mixture_kernels(self) -> MixtureKernels:
        return cast("MixtureKernels", load_part(self.backend, "mixture"))

    @property
    def descent_kernels(self) -> DescentKernels:
        return cast("DescentKernels", load_part(self.backend, "descent"))

    @property
    def online_kernels(self) -> OnlineKernels:
        return cast("OnlineKernels", load_part(self.backend, "online"))

    @property
    def expected_kernels(self) -> ExpectedKernels:
        return cast("ExpectedKernels", load_part(self.backend, "expected"))

    @property
    def path_kernels(self) -> PathKernels:
        return cast("PathKernels", load_part(self.backend, "paths"))

    def fold(
        self,
        source: Source,
        start: Callable[[], Total],
        add: Callable[[Total, Block], None],
        *,
        row_work: float,
        summary_bytes: int = 0,
        every: int = 1,
        keys: bool = False,
    ) -> Total:
        """The summary of all rows, where order does not matter and `add` works in place.

        `every` says that `add` reads only one tile in that many.
        """
        if isinstance(source, PartitionSource):
            run = partial(self._worker.fold, start=start, add=add, row_work=row_work, every=every)
            return self._on_partitions(source, partial(run, summary_bytes=summary_bytes), keys)
        cut = cut_rows(source.n_rows, row_work, summary_bytes, every)
        whole = None if keys or self.progress else whole_block(source)
        if whole and 0 < whole.n_rows <= cut.block_rows:  # lanes would add a tenth to a small fit
            add(only := start(), whole)
            return only
        tree: Tree[Total] = Tree()
        if source.in_memory:

            def fold_lane(lane: int, blocks: _Blocks) -> None:
                total = start()
                for _, block in blocks:
                    add(total, block)
                tree.add(lane, total)

            self._in_lanes(source, fold_lane, cut, keys)
        else:
            n_lanes = count_stream_lanes(source.n_rows * row_work / every, summary_bytes)
            lanes: dict[int, Total] = {}

            def add_to_lane(index: int, block: Block) -> None:
                lane = index % n_lanes
                if lane not in lanes:
                    lanes[lane] = start()
                add(lanes[lane], block)

            for _ in self._in_order(source, add_to_lane, cut.block_rows, keys, n_lanes):
                pass
            while lanes:
                tree.add(*lanes.popitem())
        total = tree.total()
        return start() if total is None else total

    def collect(
        self,
        source: Source,
        summarise: Callable[[Block], Total],
        *,
        row_work: float,
        keys: bool = False,
    ) -> Total:
        """The blocks' summaries, merged in row order."""
        merged: _Merged[Total]
        if source.in_memory:  # where lanes keep the order

            def add(lane: _Merged[Total], block: Block) -> None:
                lane.add(summarise(block))

            merged = self.fold(source, _Merged, add, row_work=row_work, keys=keys)
        else:
            merged = self.accumulate(source, summarise, _Merged, row_work=row_work, keys=keys)
        assert merged.total is not None
        return merged.total

    def accumulate(
        self,
        source: Source,
        prepare: Callable[[Block], Any],
        start: Callable[[], Running],
        *,
        row_work: float,
        keys: bool = False,
    ) -> Running:
        """Threads prepare the blocks, which are added in order to a total that is held once."""
        if isinstance(source, PartitionSource):
            run = partial(self._worker.accumulate, prepare=prepare, start=start, row_work=row_work)
            return self._on_partitions(source, run, keys)
        total = start()
        with closing(self.map(source, prepare, row_work=row_work, keys=keys)) as parts:
            for part in parts:
                total.add(part)
        return total

    def map(
        self,
        source: Source,
        function: Callable[[Block], Result],
        *,
        row_work: float,
        keys: bool = False,
    ) -> Generator[Result, None, None]:
        """The result for each block, in row order."""
        if isinstance(source, PartitionSource):
            run = partial(self._worker.map, function=function, row_work=row_work, keys=keys)
            return _results_in_order(source.map(lambda part: list(run(part)), keys=keys))
        max_rows = cut_rows(source.n_rows, row_work).block_rows
        return self._in_order(source, lambda _, block: function(block), max_rows, keys)

    def visit(
        self,
        source: Source,
        function: Callable[[slice, Block], None],
        *,
        row_work: float,
        keys: bool = False,
    ) -> None:
        """Give each block of a source in memory to `function`, with its rows, on any thread."""

        def visit_lane(_: int, blocks: _Blocks) -> None:
            for start, block in blocks:
                function(slice(start, start + block.n_rows), block)

        self._in_lanes(source, visit_lane, cut_rows(source.n_rows, row_work), keys)

    def per_row(
        self,
        source: Source,
        function: Callable[[Block], Array],
        *,
        row_work: float,
        keys: bool = False,
    ) -> Array:
        """One array of what `function` gives for each row."""
        result: list[Array] = []
        allocating, filled = threading.Lock(), 0

        def store(rows: slice, part: Array) -> None:
            if len(part) == source.n_rows:
                result.append(np.ascontiguousarray(part))
                return
            with allocating:
                if not result:
                    result.append(np.empty((source.n_rows, *part.shape[1:]), part.dtype))
            result[0][rows] = part

        def answer(rows: slice, block: Block) -> None:
            store(rows, function(block))

        if source.in_memory:
            self.visit(source, answer, row_work=row_work, keys=keys)
        else:
            for part in self.map(source, function, row_work=row_work, keys=keys):
                store(slice(filled, filled := filled + len(part)), part)
        return result[0] if result else np.empty(0)

    def unwatched(self) -> Engine:
        """An engine whose passes the progress bar does not show."""
        return replace(self, progress=None)

    def show_loss(self, loss: float) -> None:
        if self.progress:
            self.progress.show_loss(loss)

    def blocks(
        self, source: Source, max_rows: int, *, keys: bool = False
    ) -> Generator[Block, None, None]:
        """One pass over a source, encoded on this thread."""
        with closing(self.deferred(source, max_rows, keys=keys)) as blocks:
            for block in blocks:
                yield block.load()

    def deferred(
        self, source: Source, max_rows: int, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        """One pass over a source, which the progress bar follows."""
        if self.progress:
            self.progress.begin(source.n_rows)
        with closing(deferred_blocks(source, max_rows, self.encoder, keys=keys)) as blocks:
            for block in blocks:
                yield block
                if self.progress:
                    self.progress.advance(block.n_rows)

    def watching(self, n_rows: int) -> AbstractContextManager[Callable[[int], None]]:
        """How any thread counts the rows of a pass for the progress bar."""
        return _counting(self.progress, n_rows) if self.progress else _NOT_COUNTING

    @property
    def _worker(self) -> Engine:
        """The engine inside a Dask task. Dask has threads of its own."""
        return replace(self, n_threads=1, progress=None)

    def _on_partitions(
        self, source: PartitionSource, summarise: Callable[..., Total], keys: bool
    ) -> Total:
        if self.progress:
            self.progress.begin(source.n_rows)
        total: Total = merge_in_tree(source.map(partial(summarise, keys=keys), keys=keys))
        if self.progress:
            self.progress.advance(source.n_rows)
        return total

    def _in_lanes(
        self, source: Source, task: Callable[[int, _Blocks], None], cut: Cut, keys: bool
    ) -> None:
        team = Team(self.n_threads, cut.n_lanes)

        def loaded(index: int, lane: Lane) -> _Blocks:
            for start, block in lane:
                if not team.needs(index):
                    raise CancelledError
                yield start, block.load()
                advance(block.n_rows)

        blocks = deferred_blocks(source, cut.block_rows, self.encoder, keys=keys)
        with self.watching(source.n_rows) as advance, closing(blocks):
            lanes = lanes_of(blocks, cut.lane_rows)
            team.run(lambda index, lane: task(index, loaded(index, lane)), lanes)

    def _in_order(
        self,
        source: Source,
        task: Callable[[int, Block], Result],
        max_rows: int,
        keys: bool,
        most_pending: int | None = None,
    ) -> Generator[Result, None, None]:
        with closing(self.deferred(source, max_rows, keys=keys)) as blocks:
            if source.in_memory and (self.n_threads == 1 or source.n_rows <= max_rows):
                yield from (task(index, block.load()) for index, block in enumerate(blocks))
                return
            if source.in_memory:
                workers, window = self.n_threads - 1, 2 * self.n_threads
            else:  # a stream keeps this thread busy reading
                workers, window = self.n_threads, min(self.n_threads + 2, MOST_STREAM_BLOCKS)
            yield from map_in_order(
                lambda pair: task(pair[0], pair[1].load()),
                enumerate(blocks),
                workers,
                min(window, most_pending or window),
                helping=source.in_memory,
            )


_NOT_COUNTING = nullcontext(lambda _: None)


@contextmanager
def _counting(progress: Progress, n_rows: int) -> Iterator[Callable[[int], None]]:
    """Only the calling thread draws, as a notebook sends other threads' output to other cells."""
    owner, counts = threading.get_ident(), deque[int]()

    def advance(count: int) -> None:
        counts.append(count)
        while counts and threading.get_ident() == owner:
            progress.advance(counts.popleft())

    progress.begin(n_rows)
    yield advance
    advance(0)


def _results_in_order(tasks: Sequence[Any]) -> Generator[Any, None, None]:
    for start in range(0, len(tasks), _PARTITIONS_AT_ONCE):
        for results in compute(*tasks[start : start + _PARTITIONS_AT_ONCE]):
            yield from results


def block_rows(n_rows: int, row_work: float) -> int:
    """The rows per block: whole tiles, in blocks of nearly equal size."""
    return cut_rows(n_rows, row_work).block_rows
