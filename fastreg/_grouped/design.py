"""Each group's aliased terms and orthogonal coordinates, and with them its least-squares fit.

y is the last column, so its combination holds the coefficients and its pivot the residual sum of
squares. Where a pivot is in doubt, the group's rows are read again in the coordinates found so far.
They are transformed in twice the working precision, so for the terms that is Cholesky QR, and for y
it is iterative refinement. Ordinary groups need the first pass alone.
"""

from dataclasses import dataclass

import numpy as np

from fastreg._data import Block, Dataset
from fastreg._families import Family
from fastreg._grouped.factors import Ridge, orthogonalise, times
from fastreg._grouped.levels import find_levels, own_columns
from fastreg._grouped.passes import Frame, Passes
from fastreg._kernels.grouped import RowForm
from fastreg._solvers.conditioning import EPSILON, check_underflow
from fastreg._typing import Floats, Integers, Mask

# A term is aliased if errors of this size, relative to the terms, could account for it. Terms with
# levels are not shifted, so their size includes their origin.
_DENSE_TOLERANCE, _SPARSE_TOLERANCE = 1e-12, 1e-14
_RESPONSE_INFLATION = 1e5
_FAR = 1e5  # a column's squares about its shift, over those about its mean
_EXACT = 1e-28  # residuals whose squares are this share of the terms' cannot be made smaller
_SPARE_ROUNDS = 6  # each round resolves at least one term, and usually all


@dataclass(frozen=True, eq=False)
class Coordinates:
    shift: Floats
    transform: Floats
    pivots: Floats  # zero for a term that is left out
    rss: Floats
    first: Floats  # the shifted columns' products
    is_rotated: Mask  # whether the terms' conditioning took further passes
    unresolved: Mask
    levels: dict[str, Mask]  # empty if every group has them all
    totals: dict[str, Floats]


def find_coordinates(passes: Passes, data: Dataset, family: Family, ridge: Ridge) -> Coordinates:
    form, size = passes.form, passes.form.size
    moments, totals = passes.moments(family, data.totals.weighted)
    shift, first, rounded = moments.shift, moments.matrices(), moments.merged_squares
    everyone = np.arange(len(shift))

    def weigh(rows: Block, _: Integers, terms: Floats) -> tuple[Floats, tuple[()]]:
        if not family.is_linear:
            terms[:, -1] = 0.0
        return terms * rows.row_trials()[:, None], ()

    # A first row is no origin if it is an outlier of little weight. Powers need the mean anyway.
    shifted, rounded = np.append(form.inputs, size - 1), rounded + np.zeros(shift.shape)
    sums, squares = first[:, 0, shifted], first[:, shifted, shifted]
    means = sums / first[:, 0, :1] * form.intercept
    is_far = squares - sums * means < np.maximum(squares, rounded[:, shifted]) / _FAR
    if len(chosen := everyone if len(form.products) else np.flatnonzero(is_far.any(axis=1))):
        shift[np.ix_(chosen, shifted)] += means[chosen]
        first[chosen], rounded[chosen] = passes.products(Frame(chosen, shift[chosen]), weigh)[0], 0
    squares = np.einsum("gii->gi", first)
    if not np.isfinite(squares).all():
        data.refuse_non_finite()
    check_underflow(squares[squares > 0])

    usable, noise = np.ones(shift.shape, dtype=bool), _noise(form, shift, squares)
    usable[:, 0], usable[:, -1] = form.intercept, False
    gram = plain = first
    if ridge.alpha:  # which tells any terms apart
        noise[:] = 0.0
        gram = first + ridge.products(shift, np.broadcast_to(np.eye(size), first.shape))
    found, levels = orthogonalise(gram, usable, rounded, noise), {}
    is_suspect = (found.is_doubtful | (squares == 0))[:, form.sparse].any()
    if data.schema.design.categoricals and is_suspect:
        levels = find_levels(passes)
        usable[:, form.sparse] = own_columns(data.schema.design, levels)
        found = orthogonalise(gram, usable, rounded, noise)

    transform, pivots, chosen = found.combinations, found.pivots.copy(), everyone
    unresolved, is_rotated = np.zeros((2, len(shift)), dtype=bool)
    rss = np.zeros(len(shift))
    for remaining in reversed(range(size + _SPARE_ROUNDS)):
        has_moved = _leave_out(transform, chosen, found.aliased & usable[chosen])
        usable[chosen] &= ~found.aliased
        unresolved[chosen] = (found.is_doubtful & usable[chosen]).any(axis=1) | has_moved
        is_rotated |= unresolved
        cancelled, last = found.sizes[:, -1], found.combinations[:, :, -1]
        rss[chosen] = (
            (times(plain, last) * last).sum(axis=1) if ridge.alpha else found.pivots[:, -1]
        )
        is_rough = cancelled > _RESPONSE_INFLATION * rss[chosen]
        whole = np.einsum("gj,gj->g", np.square(transform[chosen, :, -1]), squares[chosen])
        chosen = chosen[unresolved[chosen] | (is_rough & (cancelled > _EXACT * whole))]
        if not (len(chosen) and remaining):
            break
        frame = Frame(chosen, shift[chosen], before := transform[chosen])
        plain = passes.products(frame, weigh)[0]
        gram = plain + ridge.products(frame.shift, before)
        found = orthogonalise(gram, usable[chosen], noise=noise[chosen, :, None] * before)
        transform[chosen], pivots[chosen] = before @ found.combinations, found.pivots
    pivots[:, :-1] *= usable[:, :-1]
    pivots = np.maximum(pivots, 0.0)
    rss = np.maximum(rss, 0.0)
    return Coordinates(shift, transform, pivots, rss, first, is_rotated, unresolved, levels, totals)


def _noise(form: RowForm, shift: Floats, squares: Floats) -> Floats:
    """The norm of each term's rounding errors. Values were rounded before they were shifted."""
    tolerances = np.full(form.size, _DENSE_TOLERANCE)
    tolerances[form.sparse] = _SPARSE_TOLERANCE
    norms = np.sqrt(squares)
    return np.asarray(tolerances * norms + 8 * EPSILON * norms[:, :1] * np.abs(shift))


def _leave_out(transform: Floats, chosen: Integers, aliased: Mask) -> Mask:
    """Take newly aliased terms out of the later combinations. Says in which groups they were."""
    has_moved = np.zeros(len(chosen), dtype=bool)
    for term in np.flatnonzero(aliased.any(axis=0))[::-1]:
        mixed = aliased[:, term] & transform[chosen, term, term + 1 :].any(axis=1)
        own = transform[chosen[mixed]]
        own[:, :, term + 1 :] -= own[:, :, term, None] * own[:, None, term, term + 1 :]
        transform[chosen[mixed]] = own
        has_moved |= mixed
    return has_moved
