"""Run one pass over a source.

Rows are cut into blocks, and blocks assigned to lanes (partial sums), by the data's shape alone.
Each lane is summed in order, and so are the lanes: results are bit-identical at every thread count.

A Dask partition is summarised where it lies, so only summaries travel. Everything that a task needs
is in its graph, so the scheduler can run it again if a worker dies.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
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
)
from fastreg._engine.progress import Progress
from fastreg._engine.threads import map_in_order
from fastreg._kernels import Kernels, load_kernels, load_part
from fastreg._kernels.encoding import load_encoder
from fastreg._kernels.mixture import MixtureKernels
from fastreg._kernels.summaries import TILE_ROWS, Additive
from fastreg._kernels.sweeps import DescentKernels
from fastreg._typing import Array

# Work is counted in multiply-adds, of which a core does about 2e7 in a millisecond.
_LEAST_WORK = 1e7  # less would not repay handing a block to a thread
_MOST_WORK = 4e8  # more would keep Ctrl-C waiting
_MOST_ROWS = 1 << 18
_WANTED_BLOCKS = 16
_MOST_LANES = 32
_LANE_BUDGET = 256 << 20  # bytes
_PARTITIONS_AT_ONCE = 32  # whose results wait in this process


class Mergeable(Protocol):
    def merge(self, other: Self, /) -> None:
        """Add, in place, the summary of the rows that come next."""


Total = TypeVar("Total", bound=Mergeable)
Result = TypeVar("Result")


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
        if source.in_memory and source.n_rows * row_work < _LEAST_WORK:  # too little for lanes
            total = start()
            for block in self.blocks(source, _MOST_ROWS, keys=keys):
                add(total, block)
            return total
        # Each lane's summary must be zeroed and merged, so large summaries get few lanes.
        affordable = min(_LANE_BUDGET, source.n_rows * row_work / every / 128) / (summary_bytes + 1)
        n_lanes = int(min(max(affordable, 2), _MOST_LANES))
        lanes: dict[int, Total] = {}

        def add_to_lane(index: int, block: Block) -> None:
            lane = index % n_lanes
            if lane not in lanes:
                lanes[lane] = start()
            add(lanes[lane], block)

        for _ in self._run(source, add_to_lane, row_work, keys, every, most_pending=n_lanes):
            pass
        total = lanes.pop(0) if lanes else start()
        for lane in sorted(lanes):
            total.merge(lanes.pop(lane))
        return total

    def collect(
        self,
        source: Source,
        summarise: Callable[[Block], Total],
        *,
        row_work: float,
        keys: bool = False,
    ) -> Total:
        """The blocks' summaries, merged in row order."""
        if isinstance(source, PartitionSource):
            collect = partial(self._worker.collect, summarise=summarise, row_work=row_work)
            return self._on_partitions(source, collect, keys)
        with closing(self.map(source, summarise, row_work=row_work, keys=keys)) as summaries:
            total = next(summaries)
            for summary in summaries:
                total.merge(summary)
        return total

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
        return self._run(source, lambda _, block: function(block), row_work, keys=keys)

    def per_row(
        self,
        source: Source,
        function: Callable[[Block], Array],
        *,
        row_work: float,
        keys: bool = False,
    ) -> Array:
        """One array of what `function` gives for each row."""
        result, filled = None, 0
        for part in self.map(source, function, row_work=row_work, keys=keys):
            if len(part) == source.n_rows:
                result = np.ascontiguousarray(part)
                continue
            if result is None:
                result = np.empty((source.n_rows, *part.shape[1:]), part.dtype)
            result[filled : filled + len(part)] = part
            filled += len(part)
        return np.empty(0) if result is None else result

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

    def _run(
        self,
        source: Source,
        task: Callable[[int, Block], Result],
        row_work: float,
        keys: bool,
        every: int = 1,
        most_pending: int = _MOST_LANES,
    ) -> Generator[Result, None, None]:
        max_rows = block_rows(source.n_rows // every, row_work) * every
        with closing(self.deferred(source, max_rows, keys=keys)) as blocks:
            if source.in_memory and (self.n_threads == 1 or source.n_rows <= max_rows):
                yield from (task(index, block.load()) for index, block in enumerate(blocks))
                return
            if source.in_memory:
                workers, window = self.n_threads - 1, 2 * self.n_threads
            else:  # a stream keeps this thread busy reading
                workers, window = self.n_threads, self.n_threads + 2
            yield from map_in_order(
                lambda pair: task(pair[0], pair[1].load()),
                enumerate(blocks),
                workers,
                min(window, most_pending),
                helping=source.in_memory,
            )


def _results_in_order(tasks: Sequence[Any]) -> Generator[Any, None, None]:
    for start in range(0, len(tasks), _PARTITIONS_AT_ONCE):
        for results in compute(*tasks[start : start + _PARTITIONS_AT_ONCE]):
            yield from results


def block_rows(n_rows: int, row_work: float) -> int:
    """The rows per block: whole tiles, in blocks of nearly equal size."""
    work = min(max(n_rows * row_work / _WANTED_BLOCKS, _LEAST_WORK), _MOST_WORK)
    n_blocks = max(round(n_rows * row_work / work), -(-n_rows // _MOST_ROWS), 1)
    if n_blocks > 1:
        n_blocks += n_blocks % 2
    return max(-(-n_rows // (n_blocks * TILE_ROWS)), 1) * TILE_ROWS
