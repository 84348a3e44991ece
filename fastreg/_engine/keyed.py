"""The table of keyed sums, with a row for each cell: a label of one key, or labels of several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastreg._engine.row_values import RowValues, ScoredBlock, Shape, SplitRows
from fastreg._typing import Integers

_LEAST_BUFFERED = 1 << 18  # rows or entries that are worth sorting together


def _cells(rows: RowValues, n_keys: Sequence[int]) -> Integers:
    """Each row's labels as one number, in the order of `numpy.ravel_multi_index`."""
    cells = rows.keys[0]
    for codes, count in zip(rows.keys[1:], n_keys[1:], strict=True):
        cells = cells.astype(np.int64) * count + codes
    return cells


class EveryCell:
    """Storage with a row for every possible cell, added to in place."""

    def __init__(self, shape: Shape, n_keys: Sequence[int]) -> None:
        self.shape, self.n_keys, self.loss = shape, n_keys, 0.0
        self._table = shape.zeros(math.prod(n_keys))
        self._occupied = np.full(len(self._table), len(n_keys) == 1)
        self._entries: list[sparse.coo_array] = []
        self._n_entries = 0

    def add(self, rows: RowValues | EveryCell) -> None:
        if isinstance(rows, EveryCell):
            self.merge(rows)
            return
        self.loss += rows.loss
        cells = _cells(rows, self.n_keys)
        rows.add_dense(self._table.dense, cells)
        if len(self.n_keys) > 1:
            self._occupied[cells[rows.counted()]] = True
        if self._table.rest is not None and isinstance(rows, ScoredBlock):
            self._buffer(rows.rest(cells, len(self._table)))

    def merge(self, other: EveryCell) -> None:
        self.loss += other.loss
        self._table.dense[:] += other._table.dense
        self._occupied |= other._occupied
        if other._table.rest is not None:
            for entries in (other._table.rest.tocoo(), *other._entries):
                self._buffer(entries)

    def result(self) -> tuple[Integers, SplitRows]:
        """The occupied cells, and their sums."""
        self._flush()
        cells = np.flatnonzero(self._occupied)
        return cells, self._table if self._occupied.all() else self._table[cells]

    def _buffer(self, entries: sparse.coo_array) -> None:
        assert self._table.rest is not None
        self._entries.append(entries)
        self._n_entries += entries.nnz
        if self._n_entries > _LEAST_BUFFERED + (self._table.rest.nnz + len(self._table)) // 2:
            self._flush()

    def _flush(self) -> None:
        if self._entries and (rest := self._table.rest) is not None:
            parts = [(part.data, part.row, part.col) for part in self._entries]
            values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
            rest = rest + sparse.csr_array((values, (rows, columns)), shape=rest.shape)
            self._table, self._entries, self._n_entries = SplitRows(self._table.dense, rest), [], 0


class OccupiedCells:
    """Storage for the cells that occur. Parts are buffered, so that sorting is amortised."""

    def __init__(self, shape: Shape, n_keys: Sequence[int]) -> None:
        self.shape, self.n_keys, self.loss = shape, n_keys, 0.0
        self._parts: list[tuple[Integers, SplitRows]] = []
        self._n_rows = 0

    def add(self, rows: RowValues) -> None:
        self.loss += rows.loss
        step = _LEAST_BUFFERED * 4 // (self.shape.n_outputs * self.shape.width + 1) + 1
        for start in range(0, len(rows.keys[0]), step):
            part = rows.slice(start, start + step)
            cells, places = np.unique(_cells(part, self.n_keys), return_inverse=True)
            sums = self.shape.sums(part, places, len(cells))
            occupied = np.flatnonzero(np.bincount(places[part.counted()]))
            self._buffer(cells[occupied], sums if len(occupied) == len(cells) else sums[occupied])

    def merge(self, other: OccupiedCells) -> None:
        self.loss += other.loss
        self._buffer(*other.result())

    def result(self) -> tuple[Integers, SplitRows]:
        """The occupied cells, and their sums."""
        if len(self._parts) > 1:
            cells = np.concatenate([cells for cells, _ in self._parts])
            # With `return_index` the sort is stable, and so merges the parts' sorted runs.
            cells, _, places = np.unique(cells, return_index=True, return_inverse=True)
            stacked, self._parts = SplitRows.stack([sums for _, sums in self._parts]), []
            self._parts, self._n_rows = [(cells, stacked.summed(places, len(cells)))], len(cells)
        return self._parts[0] if self._parts else (np.empty(0, np.int64), self.shape.zeros(0))

    def __getstate__(self) -> dict[str, Any]:
        self.result()  # a row for each cell is all that need travel
        return self.__dict__

    def _buffer(self, cells: Integers, sums: SplitRows) -> None:
        self._parts.append((cells, sums))
        self._n_rows += len(cells)
        least = _LEAST_BUFFERED * 4 // (sums.dense.shape[1] + 1)
        if self._n_rows > 2 * len(self._parts[0][0]) + least:
            self.result()


KeyedSums = EveryCell | OccupiedCells
