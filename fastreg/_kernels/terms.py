"""Some rows of the design matrix in NumPy, and the few operations that make every model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from fastreg._data import Basis, Block
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats

_TILE_VALUES = 1 << 17
_MOST_CURVATURES = 1 << 23


@dataclass(frozen=True, eq=False)
class Tile:
    """X = [dense, sparse] in working coordinates, with its row vectors, all in float64."""

    dense: Floats
    sparse: csr_array | None
    y: Floats
    weights: Floats
    offset: Floats
    trials: Floats

    def times(self, coef: Floats) -> Floats:
        """X cᵀ for each row c of `coef`, shape (n_outputs, n_rows)."""
        n_dense = self.dense.shape[1]
        result = coef[:, :n_dense] @ self.dense.T
        if self.sparse is not None:
            result += (self.sparse @ coef[:, n_dense:].T).T
        return result

    def squared(self) -> "Tile":
        """With the square of each entry."""
        return replace(
            self, dense=self.dense**2, sparse=None if self.sparse is None else self.sparse.power(2)
        )

    def toarray(self) -> Floats:
        return self.dense if self.sparse is None else np.hstack([self.dense, self.sparse.toarray()])

    def add_transposed(self, total: Floats, residual: Floats) -> None:
        """Add Xᵀ r, for each row r of `residual`."""
        n_dense = self.dense.shape[1]
        total[:, :n_dense] += residual @ self.dense
        if self.sparse is not None:
            total[:, n_dense:] += (self.sparse.T @ residual.T).T

    def add_gram(self, lower: Floats, curvature: Floats) -> None:
        """Add at least the lower triangle of Xᵀ diag(curvature) X, at the top left of `lower`."""
        n_dense = self.dense.shape[1]
        weighted = self.dense * curvature[:, None]
        lower[:n_dense, :n_dense] += self.dense.T @ weighted
        if self.sparse is not None:
            below = lower[n_dense : n_dense + self.sparse.shape[1]]
            below[:, :n_dense] += self.sparse.T @ weighted
            scaled = self.sparse.multiply(curvature[:, None]).tocsr()
            scaled.eliminate_zeros()  # a term stores a zero in each row at a reference level
            pairs = (self.sparse.T @ scaled).tocoo()
            below[pairs.row, n_dense + pairs.col] += pairs.data

    def quadratic_form(self, matrix: Floats) -> Floats:
        """Each row's xᵀ S x, for a symmetric S."""
        n_dense = self.dense.shape[1]
        partial = self.dense @ matrix[:n_dense, :n_dense]
        if self.sparse is None:
            return np.asarray((partial * self.dense).sum(axis=1))
        partial += 2 * (self.sparse @ matrix[n_dense:, :n_dense])
        result = (partial * self.dense).sum(axis=1)
        # Pair each row's a-th and b-th entries, so that the cost follows the non-zeros.
        starts, lengths = self.sparse.indptr[:-1], np.diff(self.sparse.indptr)
        terms, values = n_dense + self.sparse.indices, self.sparse.data
        for a in range(lengths.max(initial=0)):
            rows = np.flatnonzero(lengths > a)
            first, second = starts[rows, None] + a, starts[rows, None] + np.arange(a + 1)
            pairs = values[first] * values[second] * matrix[terms[first], terms[second]]
            result[rows] += 2 * pairs.sum(axis=1) - pairs[:, -1]
        return np.asarray(result)


def load(block: Block, basis: Basis) -> Tile:
    """The whole block as one tile."""
    block = basis.recode(block)
    dense = np.empty((block.n_rows, basis.n_dense), order="F")
    n_linear = basis.intercept + len(basis.shift)
    dense[:, : basis.intercept] = 1.0
    inputs = dense[:, basis.intercept : n_linear]
    inputs[:] = block.dense.to_array()[:, : len(basis.shift)]
    inputs -= basis.shift
    for term, (left, right) in enumerate(basis.products, n_linear):
        dense[:, term] = dense[:, left] * dense[:, right]

    zeros, ones = np.zeros(len(dense)), np.ones(len(dense))
    return Tile(
        basis.rotate_rows(dense),
        block.sparse.to_scipy() if block.sparse and basis.n_sparse else None,
        y=zeros if block.y is None else block.y.astype(np.float64),
        weights=ones if block.weights is None else block.weights.astype(np.float64),
        offset=zeros if block.offset is None else block.offset.astype(np.float64),
        trials=ones if block.trials is None else block.trials.astype(np.float64),
    )


def tiles(
    block: Block, basis: Basis, every: int = 1, n_pairs: int = 1
) -> Iterator[tuple[slice, Tile]]:
    """The block in tiles of bounded size, each with the rows that it spans.

    With `every`, a tile has one run of `TILE_ROWS` in that many. Each of its rows will get a
    curvature for each of `n_pairs` pairs of outputs.
    """
    n_runs = max(_TILE_VALUES // (TILE_ROWS * (basis.n_dense + 8)), 8)
    n_runs = min(n_runs, max(_MOST_CURVATURES // (TILE_ROWS * n_pairs), 1))
    span = n_runs * TILE_ROWS * every
    for start in range(0, block.n_rows, span):
        part = block if span >= block.n_rows else block.slice(start, start + span)
        if every > 1:
            part = part.take(np.flatnonzero(np.arange(part.n_rows) // TILE_ROWS % every == 0))
        yield slice(start, start + span), load(part, basis)


def project(
    block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
) -> tuple[Floats, Floats]:
    eta = np.empty((len(coef), block.n_rows))
    variance = np.empty(0 if covariance is None else block.n_rows)
    with np.errstate(all="ignore"):
        for rows, tile in tiles(block, basis):
            eta[:, rows] = tile.times(coef) + tile.offset
            if covariance is not None:
                variance[rows] = tile.quadratic_form(covariance)
    return eta, variance
