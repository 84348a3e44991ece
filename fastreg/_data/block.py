"""A block of rows: the unit of work of every pass. It holds views, and is never written to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastreg._typing import Array, Floats, Integers

# What the kernels read in place, at any stride. A source converts anything else, block by block.
DTYPES = tuple(np.dtype(code) for code in "f8 f4 i8 i4 i2 i1 u8 u4 u2 u1".split())
DTYPE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
DTYPE_CODES[np.dtype(bool)] = DTYPE_CODES[np.dtype("u1")]


def locate(array: Array) -> tuple[int, int, int]:
    """The address of an array's first value, the bytes from row to row, and its dtype's code."""
    return array.ctypes.data, array.strides[0], DTYPE_CODES[array.dtype]


@dataclass(frozen=True, eq=False)
class Columns:
    """The rows `start:stop` of numeric columns, held as a 2-D array or as separate 1-D arrays."""

    arrays: Array | tuple[Array, ...]
    start: int
    stop: int
    # Slices share this list, so that a wide frame's columns are located once.
    _located: list[Integers] = field(default_factory=list, repr=False)

    @classmethod
    def of(cls, array: Array) -> Columns:
        return cls(array, 0, len(array))

    @property
    def n_columns(self) -> int:
        return len(self.arrays) if isinstance(self.arrays, tuple) else int(self.arrays.shape[1])

    def slice(self, start: int, stop: int) -> Columns:
        return Columns(self.arrays, self.start + start, self.start + stop, self._located)

    def to_array(self, rows: Integers | None = None) -> Array:
        """All rows or the given ones as a 2-D array: a view where one is possible."""
        index = slice(self.start, self.stop) if rows is None else rows.astype(np.int64) + self.start
        if not isinstance(self.arrays, tuple):
            return self.arrays[index]
        n_rows = self.stop - self.start if rows is None else len(rows)
        stacked = np.empty((n_rows, self.n_columns), order="F")
        for position, column in enumerate(self.arrays):
            stacked[:, position] = column[index]
        return stacked

    def locations(self) -> Integers:
        """What `locate` gives for each column, shape (n_columns, 3)."""
        if not self._located:
            table: Integers = np.empty((self.n_columns, 3), dtype=np.int64)
            if isinstance(self.arrays, tuple):
                table.ravel()[:] = [entry for column in self.arrays for entry in locate(column)]
            else:
                table[:] = locate(self.arrays)
                # NumPy 1's default integer has 32 bits on Windows.
                table[:, 0] += np.arange(self.n_columns, dtype=np.int64) * self.arrays.strides[1]
            self._located.append(table)
        table = self._located[0].copy()
        table[:, 0] += self.start * table[:, 1]
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in another process.
        return Columns.of, (self.to_array(),)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Rows in CSR form. Entries may be unsorted, repeated or zero; `indptr[0]` need not be 0."""

    indptr: Integers  # int64, contiguous, shape (n_rows + 1,)
    indices: Integers  # int32, contiguous
    values: Floats  # contiguous
    n_columns: int

    @classmethod
    def of(cls, matrix: csr_array) -> SparseRows:
        return cls(
            np.ascontiguousarray(matrix.indptr, dtype=np.int64),
            np.ascontiguousarray(matrix.indices, dtype=np.int32),
            np.ascontiguousarray(matrix.data, dtype=np.float64),
            matrix.shape[1],
        )

    def slice(self, start: int, stop: int) -> SparseRows:
        return SparseRows(self.indptr[start : stop + 1], self.indices, self.values, self.n_columns)

    def to_scipy(self) -> csr_array:
        """A copy, because SciPy sorts and sums entries in place."""
        entries = slice(self.indptr[0], self.indptr[-1])
        parts = self.values[entries], self.indices[entries], self.indptr - self.indptr[0]
        return csr_array(parts, shape=(len(self.indptr) - 1, self.n_columns), copy=True)


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of the predictors, with their row vectors. Numbers have a dtype in `DTYPES`."""

    dense: Columns
    sparse: SparseRows | None = None
    y: Array | None = None  # a value, a count, or a class's position in `Schema.classes`
    weights: Array | None = None
    offset: Array | None = None
    trials: Array | None = None
    # By role. A key has a vector of codes, from 0 to its count, for each of its columns.
    keys: Mapping[str, tuple[Integers, ...]] = field(default_factory=dict)
    designs: Mapping[str, Block] = field(default_factory=dict)
    unseen: SparseRows | None = None  # entries of unknown levels: a column per categorical term

    @property
    def n_rows(self) -> int:
        return self.dense.stop - self.dense.start

    def row_weights(self) -> Floats:
        """The weights in float64, or ones."""
        return np.ones(self.n_rows) if self.weights is None else self.weights.astype(np.float64)

    def row_trials(self) -> Floats:
        """The number of trials that each row stands for, its weight included."""
        return self.row_weights() if self.trials is None else self.row_weights() * self.trials

    def slice(self, start: int, stop: int) -> Block:
        """A view of the rows `start:stop`."""
        stop = min(stop, self.n_rows)
        return Block(
            self.dense.slice(start, stop),
            self.sparse and self.sparse.slice(start, stop),
            *self._vectors(slice(start, stop)),
            keys={r: tuple(codes[start:stop] for codes in key) for r, key in self.keys.items()},
            designs={role: part.slice(start, stop) for role, part in self.designs.items()},
            unseen=self.unseen and self.unseen.slice(start, stop),
        )

    def take(self, rows: Integers) -> Block:
        """A copy of the given rows."""
        return Block(
            Columns.of(self.dense.to_array(rows)),
            self.sparse and SparseRows.of(self.sparse.to_scipy()[rows]),
            *self._vectors(rows),
            keys={r: tuple(codes[rows] for codes in key) for r, key in self.keys.items()},
            designs={role: part.take(rows) for role, part in self.designs.items()},
            unseen=self.unseen and SparseRows.of(self.unseen.to_scipy()[rows]),
        )

    def _vectors(self, index: Any) -> tuple[Array | None, Array | None, Array | None, Array | None]:
        y, weights, offset, trials = (
            None if vector is None else vector[index]
            for vector in (self.y, self.weights, self.offset, self.trials)
        )
        return y, weights, offset, trials
