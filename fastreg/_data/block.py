"""Blocks of rows, the unit of work of every pass, and their sources. A block is read-only."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np
from scipy.sparse import csr_array, vstack

from fastreg._typing import Array, Floats, Integers, Mask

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

    def column(self, position: int) -> Array:
        """A view, in its own dtype."""
        arrays = self.arrays
        whole: Array = arrays[position] if isinstance(arrays, tuple) else arrays[:, position]
        return whole[self.start : self.stop]

    def each(self) -> list[Array]:
        """A view of each column."""
        arrays = self.arrays if isinstance(self.arrays, tuple) else self.arrays.T
        return [whole[self.start : self.stop] for whole in arrays]

    def slice(self, start: int, stop: int) -> Columns:
        return Columns(self.arrays, self.start + start, self.start + stop, self._located)

    def take(self, rows: Integers) -> Columns:
        return Columns.of(self.to_array(rows))

    def every(self, step: int) -> Columns:
        arrays, rows = self.arrays, slice(self.start, self.stop, step)
        some = tuple(array[rows] for array in arrays) if isinstance(arrays, tuple) else arrays[rows]
        return Columns(some, 0, len(range(self.start, self.stop, step)))

    def to_array(self, rows: Integers | None = None) -> Array:
        """All rows or the given ones as a 2-D array: a view where one is possible."""
        index = slice(self.start, self.stop) if rows is None else rows.astype(np.int64) + self.start
        if not isinstance(self.arrays, tuple):
            if rows is not None and self.arrays.flags.c_contiguous:  # faster than indexing
                return self.arrays[self.start : self.stop].take(rows, axis=0)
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

    def take(self, rows: Integers) -> SparseRows:
        return SparseRows.of(self.to_scipy(copy=False)[rows])

    def trimmed(self) -> SparseRows:
        """A view without the entries of other rows."""
        entries = slice(self.indptr[0], self.indptr[-1])
        indptr = self.indptr - self.indptr[0]
        return SparseRows(indptr, self.indices[entries], self.values[entries], self.n_columns)

    def to_scipy(self, *, copy: bool = True) -> csr_array:
        """A copy by default, because much of SciPy sorts and sums entries in place."""
        own = self.trimmed()
        is_short = len(own.indices) < 2**31  # wide row starts would make SciPy widen the indices
        parts = own.values, own.indices, own.indptr.astype(np.int32 if is_short else np.int64)
        return csr_array(parts, shape=(len(own.indptr) - 1, self.n_columns), copy=copy)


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

    def is_counted(self) -> Mask:
        """Which rows have both weight and trials. The others may hold any value."""
        masks = (vector > 0 for vector in (self.weights, self.trials) if vector is not None)
        return reduce(np.logical_and, masks, np.ones(self.n_rows, dtype=bool))

    def slice(self, start: int, stop: int) -> Block:
        """A view of the rows `start:stop`."""
        stop = min(stop, self.n_rows)
        return self._select(slice(start, stop), lambda part: part.slice(start, stop))

    def take(self, rows: Integers) -> Block:
        """A copy of the given rows."""
        return self._select(rows, lambda part: part.take(rows))

    def thinned(self, max_rows: int) -> Block:
        """Up to `max_rows` rows, spread evenly."""
        return self if self.n_rows <= max_rows else self.take(spread(self.n_rows, max_rows))

    def every(self, step: int) -> Block:
        """A view of every so many rows of a dense block."""
        return self._select(slice(0, None, step), lambda part: part.every(step))

    def _select(self, index: Any, select: Callable[[Any], Any]) -> Block:
        vectors = self.y, self.weights, self.offset, self.trials
        y, weights, offset, trials = [None if each is None else each[index] for each in vectors]
        keys = {role: tuple(codes[index] for codes in key) for role, key in self.keys.items()}
        designs = {role: select(part) for role, part in self.designs.items()}
        sparse, unseen = self.sparse and select(self.sparse), self.unseen and select(self.unseen)
        return Block(select(self.dense), sparse, y, weights, offset, trials, keys, designs, unseen)


class Source(Protocol):
    """Yields the same rows, in blocks, on every pass."""

    @property
    def n_rows(self) -> int:
        """The rows of one pass, those of weight zero included."""

    @property
    def in_memory(self) -> bool:
        """Whether a pass is cheap to start. Otherwise reading dominates its cost."""

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        """One pass, in blocks of 1 to `max_rows` rows. `keys` asks for `Block.keys` too."""


@dataclass(frozen=True)
class BlockSource:
    """Rows that one block already holds."""

    block: Block
    in_memory = True

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        if 0 < self.n_rows <= max_rows:
            yield self.block
            return
        for start in range(0, self.n_rows, max_rows):
            yield self.block.slice(start, start + max_rows)


def concatenate(blocks: Sequence[Block]) -> Block:
    def vector(name: str) -> Any:
        parts = [getattr(block, name) for block in blocks]
        return None if parts[0] is None else np.concatenate(parts)

    def stacked(name: str) -> SparseRows | None:
        parts = [getattr(block, name) for block in blocks]
        if (example := next(filter(None, parts), None)) is None:
            return None
        matrices = [
            part.to_scipy(copy=False) if part else csr_array((block.n_rows, example.n_columns))
            for part, block in zip(parts, blocks, strict=True)
        ]
        return SparseRows.of(vstack(matrices, format="csr"))

    first = blocks[0]
    keys = {role: zip(*(block.keys[role] for block in blocks), strict=True) for role in first.keys}
    return Block(
        Columns.of(np.concatenate([block.dense.to_array() for block in blocks])),
        stacked("sparse"),
        **{name: vector(name) for name in ("y", "weights", "offset", "trials")},
        keys={role: tuple(map(np.concatenate, codes)) for role, codes in keys.items()},
        designs={role: concatenate([b.designs[role] for b in blocks]) for role in first.designs},
        unseen=stacked("unseen"),
    )


def counted(block: Block) -> Block:
    if (block.weights is None and block.trials is None) or (kept := block.is_counted()).all():
        return block
    return block.take(np.flatnonzero(kept))


def mask_empty_trials(block: Block) -> Block:
    """The same rows, with a weight of zero for those that have no trials."""
    if block.trials is None or block.trials.all():
        return block
    return replace(block, weights=block.row_weights() * (block.trials > 0))


def spread(n_rows: int, max_rows: int) -> Integers:
    """A stratified sample of up to `max_rows` rows: one from each of as many equal ranges."""
    if n_rows <= max_rows:
        return np.arange(n_rows, dtype=np.int64)
    edges = np.arange(max_rows + 1, dtype=np.int64) * n_rows // max_rows
    # Multiples of the golden ratio coincide with no period that the rows may have.
    fractions = np.arange(max_rows) * 0.6180339887498949
    fractions -= np.floor(fractions)
    return np.asarray(edges[:-1] + (fractions * (edges[1:] - edges[:-1])).astype(np.intp))
