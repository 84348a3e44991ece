"""Solve DᵀWD a = b, without the rows.

The factor with most levels has a diagonal block, and is eliminated exactly. Conjugate gradients
solve the rest, which is singular but consistent. Well-connected levels need only its diagonal as a
preconditioner. Weakly connected ones have a thin factor, which takes over once the iterations have
cost as much as it will.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from fastreg._solvers.cholesky import cholesky
from fastreg._typing import Floats, Integers

MOST_ITERATIONS = 10_000
TOLERANCE = 1e-23  # of the squared residual, over the column's sum of squares
_STALLED = 1e4  # times that, which will do where rounding stops the progress
_JITTER = 1e-10  # lets the singular matrix be factored
_MOST_DENSE = 600  # levels
_MOST_PRODUCTS, _MOST_ENVELOPE = 2e8, 5e7  # in forming the sparse matrix; entries of its factor
_FEWEST_ITERATIONS = 30  # that the diagonal is expected to need
_PRODUCT_COST = 6  # of forming an entry, in those that an iteration reads
# The error in a residualised column, as a share of its norm, that each way may leave.
_ONE_FACTOR, _FACTORED, _ITERATED = 1e-11, 1e-9, 1e-7


class Solution(NamedTuple):
    effects: Floats  # (n_levels, n_columns)
    accuracy: float
    converged: bool


def solve_levels(
    spans: Sequence[slice],
    weights: Floats,
    pairs: Mapping[tuple[int, int], Any],
    sums: Floats,
    squares: Floats,
) -> Solution:
    """`weights` is the diagonal, and `squares` the scale of each column of `sums`."""
    inverse = np.divide(1, weights, out=np.zeros(len(weights)), where=weights > 1e-300)
    if not pairs:
        return Solution(sums * inverse[:, None], _ONE_FACTOR, True)
    first = next(iter(pairs))[0]
    others, own = [b for a, b in pairs if a == first], spans[first]
    rest = np.concatenate([np.arange(spans[b].start, spans[b].stop) for b in others])
    links = [pairs[first, b] for b in others]
    if any(map(sparse.issparse, links)) or len(rest) > _MOST_DENSE:
        cross = sparse.csr_array(sparse.hstack([*map(sparse.csr_array, links)], format="csr"))
    else:
        cross = links[0] if len(links) == 1 else np.hstack(links)
    blocks = [[_block(spans, weights, pairs, a, b) for b in others] for a in others]
    reduced = _Reduced(sparse.csr_array(sparse.bmat(blocks)), cross, inverse[own])

    effects = sums * inverse[:, None]
    right = sums[rest] - (effects[own].T @ reduced.cross).T
    found, converged = reduced.solve(right, inverse[rest], TOLERANCE * squares)
    effects[rest] = found
    moved = reduced.cross @ found
    moved *= inverse[own, None]
    effects[own] -= moved
    return Solution(effects, _FACTORED if reduced.is_factored else _ITERATED, converged)


def _block(
    spans: Sequence[slice], weights: Floats, pairs: Mapping[tuple[int, int], Any], a: int, b: int
) -> Any:
    if a == b:
        return _diagonal(weights[spans[a]])
    return sparse.csr_array(pairs[a, b] if (a, b) in pairs else pairs[b, a].T)


def _diagonal(values: Floats) -> Any:
    return sparse.dia_array((values[None], [0]), shape=(len(values),) * 2).tocsr()


class _Reduced:
    """The Schur complement C − Bᵀ A⁻¹ B. It is formed only if it is small, or is to be factored."""

    def __init__(self, corner: Any, cross: Any, inverse: Floats) -> None:
        self.corner, self.cross, self.inverse = corner, cross, inverse
        self.matrix: Any = None
        self.is_factored = False
        self._n_unformed = 2 * cross.size + corner.size  # the entries that a product then reads
        if not sparse.issparse(cross):
            self.matrix = corner.toarray()
            for start in range(0, len(cross), 4096):
                part = cross[start : start + 4096]
                self.matrix -= part.T @ (part * inverse[start : start + 4096, None])
            return
        self.n_products = float(np.square(np.diff(cross.indptr), dtype=np.float64).sum())
        if cross.shape[1] <= _MOST_DENSE and self.n_products <= _FEWEST_ITERATIONS * cross.nnz:
            self._form()

    def solve(self, right: Floats, scale: Floats, limits: Floats) -> tuple[Floats, bool]:
        found, residual = np.zeros(right.shape), right.copy()
        iterate = partial(_conjugate_gradients, self._times, found, residual, scale, limits)
        jitter = np.where(scale > 0, _JITTER * self.corner.diagonal(), 1.0)
        if isinstance(self.matrix, np.ndarray):
            self.is_factored, upper = True, cholesky(self.matrix + np.diag(jitter))
            factored = partial(cho_solve, (upper, False), check_finite=False)
            return found, iterate(factored, MOST_ITERATIONS, is_factored=True)
        diagonal = self.corner.diagonal() - self.cross.power(2).T @ self.inverse
        jacobi = partial(np.multiply, 1 / (np.maximum(diagonal, 0) + jitter)[:, None])
        if self.matrix is None:
            if self.n_products > _MOST_PRODUCTS:
                return found, iterate(jacobi, MOST_ITERATIONS)
            worth = _PRODUCT_COST * self.n_products / (self.cross.nnz + 1)
            if worth > _FEWEST_ITERATIONS and iterate(jacobi, worth, impatient=True):
                return found, True
            self._form()
        order, widths = _thin_order(self.matrix)
        if widths.sum() > _MOST_ENVELOPE:
            return found, iterate(jacobi, MOST_ITERATIONS)
        n_read = min(self.matrix.size, self._n_unformed) + 10 * len(right)
        worth = widths @ widths / (n_read * right.shape[1])
        if worth > _FEWEST_ITERATIONS and iterate(jacobi, worth, impatient=True):
            return found, True
        ordered = sparse.csc_matrix((self.matrix + _diagonal(jitter))[order][:, order])
        ordered.indices, ordered.indptr = (
            a.astype(np.intc) for a in (ordered.indices, ordered.indptr)
        )
        factor = splu(ordered, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        self.is_factored, back = True, np.argsort(order)
        solve = lambda r: factor.solve(r[order])[back]  # noqa: E731
        return found, iterate(solve, MOST_ITERATIONS // 50, is_factored=True)

    def _form(self) -> None:
        product = self.cross.T @ (_diagonal(self.inverse) @ self.cross)
        matrix = sparse.csr_array(self.corner - product.T)  # symmetric, and so in rows already
        self.matrix = matrix.toarray() if matrix.shape[0] <= _MOST_DENSE else matrix

    def _times(self, vectors: Floats) -> Floats:
        if self.matrix is not None and self.matrix.size <= self._n_unformed:
            return np.asarray(self.matrix @ vectors)
        eliminated = self.inverse[:, None] * (self.cross @ vectors)
        return np.asarray(self.corner @ vectors - self.cross.T @ eliminated)


def _thin_order(matrix: Any) -> tuple[Integers, Floats]:
    """An order of the levels, and the widths of the rows of the envelope, which holds the factor.

    Levels that meet very many others, as years do, come last.
    """
    matrix = sparse.csr_array(matrix)
    degrees, size = np.diff(matrix.indptr), matrix.shape[0]
    is_hub = degrees > 10 * degrees.mean() + 10
    others = np.flatnonzero(~is_hub)
    graph = sparse.csr_matrix(matrix[others][:, others] if is_hub.any() else matrix)
    graph.indices, graph.indptr = (a.astype(np.intc) for a in (graph.indices, graph.indptr))
    order = np.append(others[reverse_cuthill_mckee(graph, True)], np.flatnonzero(is_hub))
    places, widths = np.argsort(order), np.zeros(size)
    if len(filled := np.flatnonzero(degrees)):
        firsts = np.minimum.reduceat(places[matrix.indices], matrix.indptr[filled])
        widths[filled] = np.maximum(places[filled] - firsts, 0)
    # A hub's long row is updated by short columns, so it costs its length times theirs.
    typical = widths[others].mean() + is_hub.sum()
    widths[is_hub] = np.sqrt(widths[is_hub] * typical)
    return order, widths


def _conjugate_gradients(
    times: Callable[[Floats], Floats],
    found: Floats,
    residual: Floats,
    scale: Floats,
    limits: Floats,
    precondition: Callable[[Floats], Floats],
    n_iterations: float,
    impatient: bool = False,
    is_factored: bool = False,
) -> bool:
    """Improve every column of `found` in place, and say whether all are within their limits.

    If `impatient`, stop as soon as the recent rate would need more than `n_iterations`.
    """
    direction, last = np.zeros(found.shape), np.ones(len(limits))
    gaps: list[float] = []  # the logarithm of the worst residual over its limit
    loosest = _STALLED * limits
    for count in range(int(min(n_iterations, MOST_ITERATIONS))):
        # A column that is done must stop: the next steps would chase rounding into the null space.
        if not (is_open := (squares := scale @ np.square(residual)) > limits).any():
            return True
        gaps.append(min([math.log((squares / (limits + 1e-300))[is_open].max()), *gaps[-1:]]))
        if impatient and count >= _FEWEST_ITERATIONS / 2:
            rate = (gaps[count // 2] - gaps[-1]) / (count - count // 2)
            if gaps[-1] > rate * (n_iterations - count):
                return False
        descent = precondition(residual)
        size = np.einsum("ij,ij->j", residual, descent)
        direction *= np.divide(size, last, out=np.zeros(len(size)), where=is_open & (last > 0))
        direction += descent
        image, last = times(direction), size
        curvature = np.einsum("ij,ij->j", direction, image)
        if is_factored:  # its steps are near 1, unless they follow rounding into the null space
            is_stalled = (squares <= loosest) & ~(size < 10 * curvature)
            limits, is_open = np.where(is_stalled, loosest, limits), is_open & ~is_stalled
        if not (is_open := is_open & (curvature > 0)).any():
            break
        step = np.divide(size, curvature, out=np.zeros(len(size)), where=is_open)
        found += step * direction
        residual -= step * image
    else:
        return bool((scale @ np.square(residual) <= limits).all())
    return bool((scale @ np.square(residual) <= loosest).all())
