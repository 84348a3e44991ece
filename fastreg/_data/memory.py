"""The source of a table in memory. What cannot be read in place is encoded segment by segment."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastreg._data.block import Block, Columns
from fastreg._data.checks import (
    has_empty_rows,
    inputs_of,
    kept_rows,
    refuse_non_finite_inputs,
    refuse_non_finite_terms,
)
from fastreg._data.columns import Rows
from fastreg._data.encoding import Encoder, concatenate
from fastreg._data.survey import CHUNK_ROWS
from fastreg._data.table import Table, count_rows
from fastreg._typing import Array, Integers

_SEGMENT_BYTES = 2 << 20  # of copies, in one segment
_CACHE_BYTES = 128 << 20
_SHORTEST_CHUNK = 4096  # shorter chunks of a column are copied together, not visited one by one


class MemorySource:
    """The kept rows of a table, with random access."""

    in_memory = True

    def __init__(
        self, table: Table, encoder: Encoder, kept: Sequence[int] | None = None, cache: bool = False
    ) -> None:
        """`kept` counts the kept rows of each `CHUNK_ROWS`, if that is known already."""
        self.table, self.encoder = table, encoder
        if kept is None and (encoder.drop or has_empty_rows(table, inputs_of(encoder))):
            kept = [count_rows(self._kept_of(chunk)) for chunk in self._chunks()]
        self.n_rows: int = table.n_rows if kept is None else sum(kept)
        self._kept = kept if self.n_rows < table.n_rows else None
        self._last_chunk: tuple[int, Integers] | None = None
        self._cached: dict[int, Block] = {}
        self._room = _CACHE_BYTES if cache and self._is_dear_to_encode() else 0
        in_place = self._kept is None and encoder.in_place(table)
        self._whole = encoder.encode(table, slice(0, self.n_rows)) if in_place else None

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        if self._whole is not None and not (keys and self.table.keys):
            for start in range(0, self.n_rows, max_rows):
                whole = self.n_rows <= max_rows
                yield self._whole if whole else self._whole.slice(start, start + max_rows)
            return
        for index, (start, stop) in enumerate(pairwise(self._edges)):
            block = self._segment(index)
            if keys:
                block = self._with_keys(block, self.rows(start, stop))
            for first in range(0, block.n_rows, max_rows):
                yield block.slice(first, first + max_rows)

    def slice(self, start: int, stop: int) -> Block:
        """The rows `start:stop`, without their keys."""
        if self._whole is not None:
            return self._whole.slice(start, stop)
        stop = min(stop, self.n_rows)
        index = bisect_right(self._edges, start) - 1
        first = self._edges[index]
        if start < stop <= self._edges[index + 1] and (index in self._cached or self._room > 0):
            return self._segment(index).slice(start - first, stop - first)
        return self.encoder.encode(self.table, self.rows(start, stop))

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        predictors, n_rows = self.table.predictors, self.n_rows
        if self._whole is not None and not keys:
            if n_rows <= max_rows:
                return self._whole
            if n_rows < 8 * max_rows:
                return self._whole.take(spread(n_rows, max_rows))
            # An odd step does not fall in with rows that alternate.
            return _strided(self._whole, -(-n_rows // max_rows) | 1)
        rows = self.table_rows(spread(n_rows, max_rows))
        # In parts, because indexing a sparse matrix or a chunked column may copy much of it.
        n_parts = (
            1 if predictors.is_frame or len(rows) <= CHUNK_ROWS else -(-len(rows) // CHUNK_ROWS)
        )
        blocks = [self.encoder.encode(self.table, part) for part in np.array_split(rows, n_parts)]
        block = blocks[0] if n_parts == 1 else concatenate(blocks)
        return self._with_keys(block, rows) if keys else block

    def with_encoder(self, encoder: Encoder) -> MemorySource:
        return MemorySource(self.table, encoder, self._kept or [self.n_rows])

    def search_non_finite(self) -> None:
        """Raise for the first value that is not finite, if there is one."""
        inputs = inputs_of(self.encoder)
        step = max(1, 4 * _SEGMENT_BYTES // (8 * self._entries_per_row() + 8))
        for start in range(0, self.n_rows, step):
            rows = self.rows(start, min(start + step, self.n_rows))
            refuse_non_finite_inputs(self.table, inputs, rows)
            refuse_non_finite_terms(self.table, self.encoder, rows)

    def has_unknown_order(self) -> bool:
        return False

    def scatter(self, values: Array) -> Array:
        """Results for the kept rows as results for all rows, with NaN for the dropped ones."""
        if self._kept is None:
            return values
        dtype = dtype_with_nan(values.dtype)
        scattered = np.full((self.table.n_rows, *values.shape[1:]), np.nan, dtype=dtype)
        for start, stop in pairwise(self._kept_edges):
            scattered[self.rows(start, stop)] = values[start:stop]
        return scattered

    def table_rows(self, rows: Integers) -> Integers:
        """Where some kept rows, in ascending order, lie in the table."""
        if self._kept is None:
            return rows
        edges = self._kept_edges
        groups = np.split(rows, np.searchsorted(rows, edges[1:-1]))
        parts = [
            self._complete(chunk)[group - edges[chunk]]
            for chunk, group in enumerate(groups)
            if len(group)
        ]
        return np.concatenate(parts) if parts else rows

    def rows(self, start: int, stop: int) -> Rows:
        """Where the kept rows `start:stop` lie in the table."""
        if self._kept is None:
            return np.s_[start:stop]
        rows = self.table_rows(np.arange(start, stop, dtype=np.int64))
        unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return np.s_[int(rows[0]) : int(rows[-1]) + 1] if unbroken else rows

    def _complete(self, chunk: int) -> Integers:
        assert self._kept is not None
        last = self._last_chunk
        if last is None or last[0] != chunk:
            start = chunk * CHUNK_ROWS
            rows: Rows = np.s_[start : min(start + CHUNK_ROWS, self.table.n_rows)]
            if self._kept[chunk] < count_rows(rows):
                rows = self._kept_of(rows)
            last = self._last_chunk = chunk, np.r_[rows].astype(np.int64, copy=False)
        return last[1]

    def _kept_of(self, rows: Any) -> Rows:
        return kept_rows(self.table, inputs_of(self.encoder), rows, self.encoder.drop)

    def _chunks(self) -> Iterator[Any]:
        n_rows = self.table.n_rows
        for start in range(0, n_rows, CHUNK_ROWS):
            yield np.s_[start : min(start + CHUNK_ROWS, n_rows)]

    def _is_dear_to_encode(self) -> bool:
        design, y = self.encoder.design, self.table.vectors.get("y")
        if design.terms or design.dense_inputs:
            return True
        return y is not None and y.kind == "text" and self._copied_bytes_per_row == 8

    def _with_keys(self, block: Block, rows: Rows) -> Block:
        return replace(block, keys=self.encoder.key_codes(self.table, rows))

    def _segment(self, index: int) -> Block:
        if index in self._cached:
            return self._cached[index]
        block = self.encoder.encode(self.table, self.rows(*self._edges[index : index + 2]))
        if self._room > 0:
            self._room -= block.n_rows * self._copied_bytes_per_row
            self._cached[index] = block
        return block

    @cached_property
    def _kept_edges(self) -> list[int]:
        return [0, *accumulate(self._kept or ())]

    @cached_property
    def _edges(self) -> list[int]:
        """Where the segments start, and the last one ends."""
        # A frame costs some microseconds for each column of each segment.
        shortest = _SHORTEST_CHUNK // 2 if self.table.predictors.is_frame else 16
        size = _SEGMENT_BYTES * (4 if self._room else 1)  # what is cached stays in memory anyway
        step = min(max(size // self._copied_bytes_per_row, shortest), 2 * CHUNK_ROWS)
        breaks = self._kept_edges if self._kept else self._chunk_edges or [0, self.n_rows]
        edges = []
        for start, stop in pairwise(breaks):
            n_segments = -(-(stop - start) // step)
            edges += [start + (stop - start) * part // n_segments for part in range(n_segments)]
        return [*edges, self.n_rows]

    @cached_property
    def _chunk_edges(self) -> list[int] | None:
        """Where any column's chunks end, or None if they are too short to follow."""
        predictors = self.table.predictors
        edges = {0, self.n_rows}
        for name in self.encoder.design.inputs if predictors.is_frame else ():
            edges.update(predictors.column(name).boundaries())
        return sorted(edges) if len(edges) <= 2 + self.n_rows // _SHORTEST_CHUNK else None

    def _entries_per_row(self) -> int:
        predictors, design = self.table.predictors, self.encoder.design
        if predictors.is_sparse and design.dense_inputs is not None:
            entries = 3 * predictors.native.nnz // max(predictors.n_rows, 1)
            return int(entries) + len(design.dense_inputs)
        return max(len(design.inputs), len(design.dense_names))

    @cached_property
    def _copied_bytes_per_row(self) -> int:
        predictors, design = self.table.predictors, self.encoder.design
        n_copied = self._entries_per_row()
        if self._kept is None and predictors.is_frame and self._chunk_edges:
            plain = design.dense_names if design.terms else design.inputs
            names = predictors.positions.keys() & plain
            n_copied -= sum(predictors.column(name).in_place_by_chunk for name in names)
        elif self._kept is None and self.encoder.in_place(Table(predictors)):
            n_copied = 0
        n_copied += len(design.sparse_terms) + 1
        if concomitant := self.encoder.concomitant:
            n_copied += len(concomitant.dense_names) + len(concomitant.sparse_names)
        return 8 * n_copied


def dtype_with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind == "f" else np.dtype(float if dtype.kind in "iub" else object)


def spread(n_rows: int, max_rows: int) -> Integers:
    """Up to `max_rows` rows, one from each of as many equal stretches."""
    if n_rows <= max_rows:
        return np.arange(n_rows, dtype=np.int64)
    edges = np.arange(max_rows + 1, dtype=np.int64) * n_rows // max_rows
    # The golden ratio's multiples fall in with no period of the rows.
    fractions = np.arange(max_rows) * 0.6180339887498949
    fractions -= np.floor(fractions)
    return np.asarray(edges[:-1] + (fractions * np.diff(edges)).astype(np.intp))


def _strided(block: Block, step: int) -> Block:
    """Every so many rows of a block of all rows, as views."""
    arrays = block.dense.arrays
    dense = (
        tuple(array[::step] for array in arrays) if isinstance(arrays, tuple) else arrays[::step]
    )
    vectors = {name: getattr(block, name) for name in ("y", "weights", "offset", "trials")}
    return Block(
        Columns(dense, 0, -(-block.n_rows // step)),
        **{name: vector[::step] for name, vector in vectors.items() if vector is not None},
        designs={role: _strided(part, step) for role, part in block.designs.items()},
    )
