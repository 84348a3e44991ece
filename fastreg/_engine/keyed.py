"""The table of keyed sums, with a row for each cell: a label of one key, or labels of several.

A block's rows add multiples of their terms to it, or any values. Where sparse terms are many, their
sums stay sparse, so that the cost follows the non-zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels import Kernels
from fastreg._typing import Floats, Integers, Mask

_LEAST_BUFFERED = 1 << 18  # rows or entries that are worth sorting together


@dataclass(frozen=True, eq=False)
class SplitRows:
    """A matrix whose leading columns are `dense`, and whose others, if any, are sparse."""

    dense: Floats
    rest: sparse.csr_array | None

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> SplitRows:
        return SplitRows(self.dense[rows], None if self.rest is None else self.rest[rows])

    @classmethod
    def stack(cls, parts: Sequence[SplitRows]) -> SplitRows:
        rests = [part.rest for part in parts if part.rest is not None]
        rest = sparse.csr_array(sparse.vstack(rests, format="csr")) if rests else None
        return cls(np.concatenate([part.dense for part in parts]), rest)

    def combined(self, matrix: Any) -> SplitRows:
        """The product of a sparse matrix with these rows."""
        rest = None if self.rest is None else (matrix @ self.rest).tocsr()
        return SplitRows(matrix @ self.dense, rest)

    def summed(self, places: Integers, count: int) -> SplitRows:
        """`count` rows, each the sum of those that have its place."""
        entries = np.ones(len(self)), places, np.arange(len(self) + 1)
        return self.combined(sparse.csc_array(entries, shape=(count, len(self))))

    def add_gram(self, total: Floats, factor: float = 1.0) -> None:
        """Add a multiple of Σ s sᵀ, whose columns are those of `dense`, then those of `rest`."""
        width = self.dense.shape[1]
        total[:width, :width] += factor * (self.dense.T @ self.dense)
        if self.rest is not None:
            cross = factor * (self.rest.T @ self.dense)
            total[width:, :width] += cross
            total[:width, width:] += cross.T
            pairs = (self.rest.T @ self.rest).tocoo()
            total[width + pairs.row, width + pairs.col] += factor * pairs.data


@dataclass(frozen=True)
class Shape:
    """The columns of a table: of each output's `size` terms, the first `width` are dense."""

    n_outputs: int
    size: int
    width: int
    order: Literal["C", "F"] = "C"  # `ArrayValues` are added column by column

    @property
    def n_rest(self) -> int:
        return self.n_outputs * (self.size - self.width)

    def zeros(self, n_rows: int) -> SplitRows:
        rest = sparse.csr_array((n_rows, self.n_rest)) if self.n_rest else None
        return SplitRows(np.zeros((n_rows, self.n_outputs * self.width), order=self.order), rest)

    def sums(self, rows: RowValues, places: Integers, count: int) -> SplitRows:
        """`count` rows, each the sum of those that have its place."""
        dense = np.zeros((count, self.n_outputs * self.width), order=self.order)
        rows.add_dense(dense, places)
        if self.n_rest and isinstance(rows, ScoredBlock):
            return SplitRows(dense, rows.rest(places, count).tocsr())
        return SplitRows(dense, None)

    def zero_gram(self) -> Floats:
        return np.zeros((self.n_outputs * self.size,) * 2)

    def by_output(self, gram: Floats) -> Floats:
        """A Gram matrix of the columns, in the order of the coefficients."""
        if self.n_outputs == 1 or not self.n_rest:
            return gram
        is_rest = np.tile(np.arange(self.size) >= self.width, self.n_outputs)
        places = is_rest.argsort(kind="stable").argsort()
        return gram[np.ix_(places, places)]


@dataclass(frozen=True, eq=False)
class ScoredBlock:
    """Each row's terms times its `slope`, for each output: its score, or with weights, WX."""

    kernels: Kernels
    block: Block
    basis: Basis
    loss: float
    slope: Floats  # (n_outputs, n_rows)
    role: str = "cluster"  # of the key to sum by

    @property
    def keys(self) -> tuple[Integers, ...]:
        return self.block.keys[self.role]

    def counted(self) -> Mask:
        return self.block.is_counted()

    def slice(self, start: int, stop: int) -> ScoredBlock:
        block, slope = self.block.slice(start, stop), self.slope[:, start:stop]
        return replace(self, block=block, loss=0.0, slope=slope)

    def add_dense(self, dense: Floats, places: Integers) -> None:
        table = dense.reshape(len(dense), len(self.slope), -1)
        self.kernels.add_scores(table, places, self.block, self.basis, self.slope)

    def rest(self, places: Integers, count: int) -> sparse.coo_array:
        """The sparse terms' scores, in the rows that `places` gives."""
        terms = self.basis.recode(self.block).sparse
        assert terms is not None
        entries, n_outputs = terms.to_scipy().tocoo(), len(self.slope)
        entries.eliminate_zeros()
        values = self.slope[:, entries.row] * entries.data
        columns = entries.col + self.basis.n_sparse * np.arange(n_outputs)[:, None]
        return sparse.coo_array(
            (values.ravel(), (np.tile(places[entries.row], n_outputs), columns.ravel())),
            shape=(count, n_outputs * self.basis.n_sparse),
        )


@dataclass(frozen=True, eq=False)
class ArrayValues:
    keys: tuple[Integers, ...]
    values: Floats  # (width, n_rows)
    loss = 0.0

    def counted(self) -> Mask:
        return np.ones(self.values.shape[1], dtype=bool)

    def slice(self, start: int, stop: int) -> ArrayValues:
        keys = tuple(codes[start:stop] for codes in self.keys)
        return ArrayValues(keys, self.values[:, start:stop])

    def add_dense(self, dense: Floats, places: Integers) -> None:
        places = places.astype(np.intp, copy=False)
        for sums, values in zip(dense.T, self.values, strict=True):
            np.add.at(sums, places, values)


RowValues = ScoredBlock | ArrayValues


def _cells(keys: Sequence[Integers], n_keys: Sequence[int]) -> Integers:
    """Each row's labels as one number, in the order of `numpy.ravel_multi_index`."""
    cells = keys[0]
    for codes, count in zip(keys[1:], n_keys[1:], strict=True):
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
        cells = _cells(rows.keys, self.n_keys)
        rows.add_dense(self._table.dense, cells)
        if len(self.n_keys) > 1:
            self._occupied[cells[rows.counted()]] = True
        if self._table.rest is not None and isinstance(rows, ScoredBlock):
            self._buffer(rows.rest(cells, len(self._table)))

    def add_scores(
        self, block: Block, kernels: Kernels, basis: Basis, family: Family, coef: Floats
    ) -> None:
        """Add a block's scores by cluster, in one reading of it. The table must be all dense."""
        cells = _cells(block.keys["cluster"], self.n_keys)
        table = self._table.dense.reshape(len(self._table), *coef.shape)
        self.loss += kernels.add_keyed_scores(table, cells, block, basis, family, coef)
        if len(self.n_keys) > 1:
            self._occupied[cells[block.is_counted()]] = True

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
            cells, places = np.unique(_cells(part.keys, self.n_keys), return_inverse=True)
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
