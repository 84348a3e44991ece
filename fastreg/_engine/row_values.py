"""What the rows of a block add to a table of sums: multiples of their terms, or any values.

Where sparse terms are many, their sums stay sparse, so that the cost follows the non-zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from fastreg._data import Basis, Block
from fastreg._kernels import Kernels
from fastreg._typing import Floats, Integers, Mask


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
        return counted_rows(self.block)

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


def counted_rows(block: Block) -> Mask:
    """A row without weight or trials is as good as absent."""
    counted = np.ones(block.n_rows, dtype=bool)
    for values in (block.weights, block.trials):
        if values is not None:
            counted &= values > 0
    return counted
