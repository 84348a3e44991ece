"""A sparse change of coordinates: some terms have a combination of the others added to them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from fastreg._data.block import Block, Columns, SparseRows
from fastreg._typing import Floats, Integers

Entries = tuple[Integers, Integers, Floats]  # of a sparse matrix: rows, columns and values


def entries_of(matrix: sparse.csr_array) -> Entries:
    found = matrix.tocoo()
    kept = found.data != 0
    return found.row[kept], found.col[kept], found.data[kept]


@dataclass(frozen=True, eq=False)
class Recoding:
    """Raw terms x become x + x C, so raw coefficients are θ + C θ. C is nilpotent.

    C is `combinations` with each column times its `scale`. The two are kept apart so that
    indicators cancel exactly, before they are multiplied by a large origin.
    """

    origins: Floats  # of each term; zero if it needs none
    penalised: bool  # which of the two forms in `origins.py` this is
    combinations: Entries
    scale: Floats
    without_aliased: Entries | None = None  # C for coefficients, equal to it on the fit's rows

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """C, as it applies to coefficients."""
        rows, columns, values = self.combinations
        return self._square(self.without_aliased or (rows, columns, values * self.scale[columns]))

    def from_raw(self, raw: Floats, free: Integers | slice = slice(None)) -> Floats:
        """θ along the first axis. Outside `free`, `raw` holds θ already."""
        coef = raw.copy()
        for _ in range(len(raw)):
            found = (raw - self.matrix @ coef)[free]
            if np.array_equal(found, coef[free], equal_nan=True):
                break
            coef[free] = found
        return coef

    def of_derivatives(self, intercept: bool) -> Recoding:
        """For the terms' derivatives, among which the intercept's is zero."""
        rows, columns, values = self.combinations
        return replace(self, combinations=(rows, columns, values * (rows >= intercept)))

    def apply(self, block: Block, intercept: bool) -> Block:
        assert block.sparse is not None
        n_dense = intercept + block.dense.n_columns
        combinations, levels = self._combinations, block.sparse.to_scipy()
        added = levels @ combinations[n_dense:]
        for term in np.flatnonzero(np.diff(combinations.indptr[: n_dense + 1])).tolist():
            values = np.ones(block.n_rows) if term < intercept else _column(block, term - intercept)
            column = values, np.zeros(block.n_rows, dtype=np.int32), np.arange(block.n_rows + 1)
            added += sparse.csr_array(column, shape=(block.n_rows, 1)) @ combinations[[term]]
        added.data *= self.scale[added.indices]
        if self.origins[:n_dense].any():
            dense = block.dense.to_array() + added[:, intercept:n_dense].toarray()
            block = replace(block, dense=Columns.of(dense))
        if self.origins[n_dense:].any():
            block = replace(block, sparse=SparseRows.of(levels + added[:, n_dense:]))
        return block

    @cached_property
    def _combinations(self) -> sparse.csr_array:
        return self._square(self.combinations)

    def _square(self, entries: Entries) -> sparse.csr_array:
        rows, columns, values = entries
        return sparse.csr_array((values, (rows, columns)), shape=(len(self.origins),) * 2)


def _column(block: Block, position: int) -> Floats:
    dense = block.dense
    arrays = dense.arrays
    column = arrays[position] if isinstance(arrays, tuple) else arrays[:, position]
    return column[dense.start : dense.stop].astype(np.float64)
