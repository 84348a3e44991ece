"""Dask arrays and frames. Each partition is read as a table in memory, where it lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, repeat
from typing import Any

from fastreg._data.block import Block, concatenate
from fastreg._data.readers.alignment import Alignment, Partition, cut, has_unknown_order, unpack
from fastreg._data.readers.base import Reader, RowFunction, SourceOf
from fastreg._data.readers.fingerprint import Fingerprint
from fastreg._data.readers.graphs import Opaque, compute, delayed, merge_in_tree
from fastreg._data.readers.lazy import LazySource, TableSample, with_types
from fastreg._data.readers.runs import FIRST_ROWS, RunSummary, Summariser
from fastreg._data.tables import MemorySource, Request, Survey, Table, dtype_with_nan
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array
from fastreg._warnings import warn

# Smaller than a stream's, because it travels.
SAMPLE_ROWS, SAMPLE_BYTES = 200_000, 16 << 20
_FEWEST_FIRST_ROWS, _FIRST_VALUES = 1000, 1 << 18  # that `head` fetches
_MOST_PARTITION_ROWS = 1 << 36


class PartitionReader(Reader):
    _first: list[Any] | None = None  # the rows that `head` fetched of the first partition

    def __init__(self, X: Any) -> None:
        if getattr(X, "ndim", None) != 2:
            raise ValueError("A Dask X must be a frame or a 2D array. Reshape your data.")
        self.is_frame = hasattr(X, "columns")
        super().__init__(X if self.is_frame else X.rechunk({1: -1}))

    def names(self) -> Sequence[str] | None:
        labelled = self.is_frame and all(isinstance(name, str) for name in self.X.columns)
        return list(self.X.columns) if labelled else None

    def head(self, request: Request) -> Table:
        open_partition, alignment = self._align(request)
        heads = (compute(delayed(_head)(*partition))[0] for partition in alignment.partitions())
        self._first = next(heads)
        later = (open_partition(index, *rows) for index, rows in enumerate(heads, 1))
        return with_types(request, open_partition(0, *self._first), later)

    def survey(
        self, request: Request, schema: Schema, summariser: Summariser | None = None
    ) -> tuple[Survey, SourceOf]:
        open_partition, alignment = self._align(request)
        partitions = alignment.partitions()
        if summariser and self._first:
            summariser.prepare_partitions(open_partition(0, *self._first), schema)
        summariser = summariser if summariser and summariser.summary.is_complete else None
        shared, task = Opaque(open_partition, schema, len(partitions), summariser), delayed(_survey)
        found = merge_in_tree([task(shared, index, *each) for index, each in enumerate(partitions)])
        known = list(zip(partitions, found.rows, strict=True))
        surveyed = found.survey, found.sample, found.summary
        return found.survey, partial(PartitionSource, *surveyed, self.X, open_partition, known)

    def map_rows(self, request: Request, function: RowFunction) -> Any:
        import dask.array

        open_partition, alignment = self._align(request)
        shared = Opaque(function, open_partition)
        empty = _with_room_for_nan(function.of_no_rows(), function.schema)
        if self.is_frame:
            meta = _labelled(empty, self.X._meta.index, function.names)
            return alignment.map_frame(partial(_map_partition, shared), meta)
        task = delayed(_map_partition)
        parts = [task(shared, index, *each) for index, each in enumerate(alignment.partitions())]
        arrays = [
            dask.array.from_delayed(part, (length, *empty.shape[1:]), empty.dtype)
            for part, length in zip(parts, self.X.chunks[0], strict=True)
        ]
        return dask.array.concatenate(arrays)

    def fold(self, request: Request, function: Callable[[Table], Any]) -> Any:
        open_partition, alignment = self._align(request)
        shared, task = Opaque(function, open_partition), delayed(_of_partition)
        partitions = enumerate(alignment.partitions())
        return merge_in_tree([task(shared, index, *each) for index, each in partitions])

    def _align(self, request: Request) -> tuple[Callable[..., Table], Alignment]:
        """The function that opens a computed partition, and the partitions."""
        names = self.names()
        alignment = Alignment(self.X[request.columns(names)] if names else self.X, request.values())
        without_values = request.with_values(repeat(None))  # they travel in the partitions
        return partial(_open, without_values, alignment.places, self._starts()), alignment

    def _starts(self) -> list[int] | None:
        """Each partition's first row, which only an array may know before it is computed."""
        if self.is_frame or math.isnan(self.X.shape[0]):
            return None
        return [0, *accumulate(self.X.chunks[0])]


@dataclass(frozen=True)
class PartitionSource(LazySource):
    X: Any
    open_partition: Callable[..., Table]
    partitions: list[tuple[Partition, tuple[Fingerprint, int]]]  # with the count of rows kept

    def map(self, function: Callable[..., Any], *, keys: bool = False) -> list[Any]:
        """`function(source)` of each partition that has rows, delayed: a task for each."""
        task = Opaque(function)
        return [delayed(_call)(task, *each) for each in self._arguments(keys, only_kept=True)]

    def parts(self, keys: bool = False) -> Generator[MemorySource, None, None]:
        import dask

        for shared, surveyed, *partition in self._arguments(keys, only_kept=False):
            yield _source(shared, surveyed, *dask.compute(*partition))

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        if self.sampled.share < 1 and self.n_rows <= min(max_rows, self.sampled.max_rows):
            return concatenate(list(self.blocks(max_rows, keys=keys)))  # uneven partitions
        return super().sample(max_rows, keys=keys)

    def search_non_finite(self) -> None:
        compute(*self.map(MemorySource.search_non_finite))

    def scatter(self, values: Array) -> Array:
        if has_unknown_order(self.X):
            warn(
                "Dask shuffles the rows of X (in a merge, a grouping or a sort), and may order "
                "them differently each time, so these results may not line up with them. Call "
                "persist() on X first."
            )
        return super().scatter(values)

    def _arguments(self, keys: bool, only_kept: bool) -> list[tuple[Any, ...]]:
        """Those of `_source`, for each partition that has rows."""
        schema = self.schema if keys else replace(self.schema, key_labels=self.schema.constant_keys)
        shared = Opaque(self.open_partition, schema, self.in_order)
        starts = [0, *accumulate(n_kept for _, (_, n_kept) in self.partitions)]
        return [
            (shared, Opaque(index, fingerprint, n_kept, starts[index]), *partition)
            for index, (partition, (fingerprint, n_kept)) in enumerate(self.partitions)
            if (n_kept if only_kept else fingerprint.n_rows)
        ]


@dataclass
class _FirstPass:
    survey: Survey
    sample: TableSample
    summary: RunSummary | None
    rows: list[tuple[Fingerprint, int]]  # of each partition, with the count of those kept

    def merge(self, other: _FirstPass) -> None:
        self.survey.merge(other.survey)
        self.sample.merge(other.sample)
        if self.summary and other.summary:
            self.summary.merge(other.summary)
        self.rows += other.rows


def _open(
    request: Request, places: Sequence[int], starts: list[int] | None, index: int, *partition: Any
) -> Table:
    X, *vectors = unpack(*partition)
    table = request.with_values(vectors[place] for place in places).open(X)
    first = index * _MOST_PARTITION_ROWS if starts is None else starts[index]
    return replace(table, place=f" of partition {index}", first_kept=first)


def _head(*partition: Any) -> list[Any]:
    parts = unpack(*partition)
    n_rows = min(max(_FIRST_VALUES // max(parts[0].shape[1], 1), _FEWEST_FIRST_ROWS), FIRST_ROWS)
    return [cut(part, 0, n_rows) for part in parts]


def _survey(shared: Opaque, index: int, *partition: Any) -> _FirstPass:
    open_partition, schema, n_partitions, summariser = shared.values
    table, fingerprint = open_partition(index, *partition), Fingerprint()
    survey = summariser.new_survey() if summariser else Survey()
    sample = TableSample(SAMPLE_ROWS // n_partitions + 3, SAMPLE_BYTES // n_partitions)
    kept = survey.add(table, schema)
    if table.n_rows:
        sample.add(table, schema)
        fingerprint.add(table, schema)
    summary = summariser.of_partition((table, kept), survey, n_partitions) if summariser else None
    return _FirstPass(survey, sample, summary, [(fingerprint, survey.n_kept)])


def _source(shared: Opaque, surveyed: Opaque, *partition: Any) -> MemorySource:
    open_partition, schema, in_order = shared.values
    index, fingerprint, n_kept, first_kept = surveyed.values
    table, seen = open_partition(index, *partition), fingerprint.again(in_order)
    table.first_kept = first_kept
    seen.add(table, schema)
    fingerprint.require_same(seen)
    # A shuffle may order a partition's rows anew, and so move the incomplete ones.
    return MemorySource(table, schema, [n_kept] if n_kept == table.n_rows else None)


def _of_partition(shared: Opaque, index: int, *partition: Any) -> Any:
    function, open_partition = shared.values
    return function(open_partition(index, *partition))


def _call(task: Opaque, *arguments: Any) -> Any:
    return task.values[0](_source(*arguments))


def _map_partition(shared: Opaque, index: int, *partition: Any) -> Any:
    function, open_partition = shared.values
    table = open_partition(index, *partition)
    values = _with_room_for_nan(function.of_table(table), function.schema)
    is_frame = table.predictors.is_frame
    return _labelled(values, partition[0].index, function.names) if is_frame else values


def _with_room_for_nan(values: Array, schema: Schema) -> Array:
    """Where rows may be dropped, every partition has the dtype of those that drop some."""
    drops = schema.missing == "drop"
    return values.astype(dtype_with_nan(values.dtype), copy=False) if drops else values


def _labelled(values: Array, index: Any, names: Sequence[str]) -> Any:
    import pandas as pd

    dtype = object if values.dtype.kind in "OU" else values.dtype
    if values.ndim == 1:
        return pd.Series(values, index, dtype, names[0])
    return pd.DataFrame(values, index, list(names), dtype)
