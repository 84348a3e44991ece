"""Find the aliased terms, and working coordinates in which the others are well conditioned.

A Gram matrix squares the condition number, so it cannot tell a nearly collinear column from an
exactly collinear one. Where that is in doubt, its Cholesky factor becomes the basis's rotation and
the pass is repeated: shifted Cholesky QR. The product of the factors is then as accurate as the R
of a Householder QR, and rank is judged on that. Ordinary data needs no further pass.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular
from scipy.sparse import csr_array

from fastreg._data import Basis, entries_of
from fastreg._solvers.cholesky import JITTER, Cholesky, cholesky, inverse_factor, variance_inflation
from fastreg._solvers.objective import Objective, Point
from fastreg._typing import Floats, Integers, Mask

EPSILON = float(np.finfo(np.float64).eps)
# A variance inflation factor is also the factor by which the normal equations magnify rounding.
MOST_INFLATION = 1e5
_MOST_ROUNDS = 6
LEAST_SQUARE = 1e-280
# A dense term is aliased if errors of this size, relative to the terms, could account for it.
_DENSE_TOLERANCE = 1e-12
# Sparse terms are never rotated, so their rank is judged on squares, and far more coarsely.
_SPARSE_JITTER = 1e-10
_NEGLIGIBLE = 1e-7  # a term's part in an aliased one, as a share of that one's norm


def condition(
    objective: Objective, point: Point, order: Integers | None = None
) -> tuple[Objective, Point, Mask]:
    """The objective in good coordinates, the same point in them, and the terms to estimate.

    `objective` is not rotated, and `point` has its Hessian. Of collinear terms, those that come
    later in `order` are left out.
    """
    basis = objective.basis
    squares = _gram(point, basis).diagonal()
    noise = _recoding_noise(basis, squares)
    active = (squares > 0) if noise is None else (squares > noise**2)
    check_underflow(squares[active])
    dense = slice(basis.n_dense)
    rounding = rounding_norms(basis, squares) + (0.0 if noise is None else noise[dense])
    while True:
        rotated, moved = whiten(objective, point, active[dense], rounding)
        penalty = objective.penalty
        if not basis.n_sparse or (penalty is not None and penalty.diagonal[basis.n_dense :].all()):
            return rotated, moved, active
        aliased = _aliased_by_squares(_gram(moved, basis), active, order)
        active[aliased] = False
        # A rotation must not mix a term that is left out into those that stay.
        if rotated is objective or not (aliased < basis.n_dense).any():
            if noise is not None and not active.all():
                rotated = recode_aliased(rotated, _gram(moved, basis), active, squares)
            return rotated, moved, active


def plain_factor(basis: Basis, point: Point) -> tuple[Cholesky, Floats] | None:
    """The Hessian's factor U, and U⁻¹, where `condition` would find nothing to change.

    That is the usual case, in which the test's own factor can then serve the fit.
    """
    gram = _gram(point, basis)
    squares, dense = gram.diagonal(), slice(basis.n_dense)
    if basis.recoding is not None or not basis.size or squares.min() < LEAST_SQUARE:
        return None
    upper, failed = lapack.dpotrf(gram.T)
    if failed:
        return None
    inverse = inverse_factor(upper)
    if not _is_well_conditioned(squares, inverse):
        return None
    if not _are_resolved(inverse[dense, dense], rounding_norms(basis, squares)):
        return None
    return Cholesky(upper, np.ones(basis.size, dtype=bool)), inverse


def check_underflow(squares: Floats | float) -> None:
    """Refuse sums of squares, known to be above zero, that float64 cannot hold in full."""
    if np.less(squares, LEAST_SQUARE).any():
        raise ValueError(
            "The values are too small to compute with: their products underflow float64. Rescale "
            "the smallest of the columns, y and the weights."
        )


def recondition(objective: Objective, factor: Cholesky) -> Objective | None:
    """Better coordinates, if the rows' curvatures have spoiled those found at the start."""
    basis = objective.basis
    active = factor.active[: basis.n_dense]
    upper = factor.upper[: active.sum(), : active.sum()]
    if variance_inflation(upper).max(initial=0) < 10 * MOST_INFLATION:
        return None
    return replace(objective, basis=whitened(basis, upper, active))


def whitened(basis: Basis, upper: Floats, active: Mask) -> Basis:
    """The basis in which the `active` dense terms, whose Gram matrix is UᵀU, are orthonormal."""
    rotation = np.eye(basis.n_dense)
    rotation[np.ix_(active, active)] = upper
    if basis.rotation is not None:
        rotation = rotation @ basis.rotation
    return replace(basis, rotation=rotation)


def _gram(point: Point, basis: Basis) -> Floats:
    assert point.hessian is not None
    return point.hessian[: basis.size, : basis.size]


def rounding_norms(basis: Basis, squares: Floats) -> Floats:
    """The norm of each dense term's rounding errors."""
    norms = _DENSE_TOLERANCE * np.sqrt(squares[: basis.n_dense])
    if basis.intercept:  # values were rounded at their own size, before they were shifted
        norms[1 : 1 + len(basis.shift)] += 8 * EPSILON * squares[0] ** 0.5 * np.abs(basis.shift)
    return norms


def _recoding_noise(basis: Basis, squares: Floats) -> Floats | None:
    """The norm of each term's rounding errors, made before its origin was subtracted."""
    if basis.recoding is None or basis.recoding.penalised:
        return None
    rows, columns, values = basis.recoding.combinations
    counts = np.bincount(columns, values * squares[rows], basis.size)  # of the rows in each cell
    return np.asarray(8 * EPSILON * np.abs(basis.recoding.origins) * np.sqrt(np.abs(counts)))


def recode_aliased(objective: Objective, gram: Floats, active: Mask, squares: Floats) -> Objective:
    """Write aliased indicators in the active terms, so that their raw coefficients stay zero.

    `squares` are those of the unrotated terms.
    """
    basis, recoding = objective.basis, objective.basis.recoding
    assert recoding is not None
    aliased = np.flatnonzero(~active & (abs(recoding.matrix) @ active > 0))
    if not len(aliased):
        return objective
    null = -basis.unrotate(Cholesky.of(gram, active).solve(gram[:, aliased]))
    null[np.square(null) * squares[:, None] <= _NEGLIGIBLE**2 * squares[aliased]] = 0.0
    # Levels combine in whole numbers, whose rounding errors an origin would magnify.
    null = np.where(np.abs(null - null.round()) < 1e-9 * np.abs(null), null.round(), null)
    null[aliased, np.arange(len(aliased))] = 1.0
    raw = csr_array(replace(basis, rotation=None).to_raw(null))
    entries = entries_of(recoding.matrix - raw @ recoding.matrix[aliased])
    recoding = replace(recoding, without_aliased=entries)
    return replace(objective, basis=replace(basis, recoding=recoding))


def whiten(
    objective: Objective, point: Point, active: Mask, noise: Floats
) -> tuple[Objective, Point]:
    """Rotate the dense terms if they need it, and clear `active` for the aliased ones.

    A term is aliased if rounding errors, of the norms in `noise`, could explain its residual.
    """
    basis, size = objective.basis, len(active)
    gram = _gram(point, basis)[:size, :size]

    def needs_no_rotation(upper: Floats) -> bool:
        inverse, squares = inverse_factor(upper), gram.diagonal()[active]
        return _is_well_conditioned(squares, inverse) and _are_resolved(inverse, noise[active])

    upper = cholesky(gram, active, JITTER)
    if needs_no_rotation(upper):
        return objective, point
    for _ in range(_MOST_ROUNDS):
        independent = independent_columns(upper, noise[active])
        if not independent.all():
            active[active] = independent
            if needs_no_rotation(cholesky(gram, active, JITTER)):
                return objective, point
            upper = qr(upper[:, independent], mode="r", check_finite=False)[0][: active.sum()]
        rotated = replace(objective, basis=whitened(basis, upper, active))
        moved = rotated.at(rotated.rotate(point.coef))
        correction = cholesky(_gram(moved, basis)[:size, :size], active, JITTER)
        upper = correction @ upper
        inflation = np.square(inverse_factor(correction)).sum(axis=1).max(initial=0)
        if inflation < MOST_INFLATION and _are_resolved(inverse_factor(upper), noise[active]):
            break
    return rotated, moved


def _is_well_conditioned(squares: Floats, inverse: Floats) -> bool:
    inflation = squares * np.einsum("ij,ij->i", inverse, inverse)
    return bool(inflation.max(initial=0) < MOST_INFLATION)


def _are_resolved(inverse: Floats, noise: Floats) -> bool:
    # Column j of R⁻¹ is the combination of terms that leaves term j's unit residual.
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = noise[:, None] * inverse
        return bool(np.einsum("ij,ij->j", scaled, scaled).max(initial=0) < 1)


def independent_columns(upper: Floats, noise: Floats) -> Mask:
    """Which columns of R lie further than their noise from the earlier independent ones."""
    independent = np.ones(len(upper), dtype=bool)
    if _are_resolved(inverse_factor(upper), noise):
        return independent
    directions, factor = np.zeros(upper.shape), np.zeros(upper.shape)
    kept: list[int] = []
    for column in range(len(upper)):
        rank, residual = len(kept), upper[:, column].copy()
        along = np.zeros(rank)
        for _ in range(2):  # Gram-Schmidt keeps its orthogonality when it is done twice
            part = directions[:rank] @ residual
            residual -= part @ directions[:rank]
            along += part
        combination = solve_triangular(factor[:rank, :rank], along) if rank else along
        length = np.linalg.norm(residual)
        rounding = np.hypot(noise[column], np.linalg.norm(noise[kept] * combination))
        independent[column] = length > rounding
        if independent[column]:
            directions[rank], factor[: rank + 1, rank] = residual / length, (*along, length)
            kept.append(column)
    return independent


def _aliased_by_squares(gram: Floats, active: Mask, order: Integers | None) -> Integers:
    """The terms whose pivots, in the given order, consist of the jitter and little else."""
    terms = np.flatnonzero(active) if order is None else order[active[order]]
    if not len(terms):
        return terms
    norms = np.sqrt(gram.diagonal()[terms])
    upper = cholesky(gram[np.ix_(terms, terms)], jitter=_SPARSE_JITTER)
    upper /= norms
    inverse = lapack.dtrtri(upper, overwrite_c=True)[0]
    return np.compress(np.einsum("ij,ij->j", inverse, inverse) > 0.3 / _SPARSE_JITTER, terms)
