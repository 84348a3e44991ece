"""Each group's standard errors. Robust ones take one further pass."""

from dataclasses import replace

import numpy as np

from fastreg._data import Block, counted
from fastreg._engine.keyed import ArrayValues, Shape
from fastreg._engine.passes import keyed_sums
from fastreg._grouped.factors import orthogonalise, reciprocal
from fastreg._grouped.fitted import GroupedFit
from fastreg._grouped.newton import family_of_rows, row_derivatives, with_predictor
from fastreg._grouped.passes import Frame, Passes, row_work
from fastreg._inference.covariance import LEAST_FIXED_EFFECTS
from fastreg._inference.sandwich import MOST_LEVERAGE
from fastreg._inference.vanishing import MOST_MISSED, VANISHED, is_withheld, sparse_terms
from fastreg._kernels.grouped import load_grouped, term_places
from fastreg._typing import Floats, Integers, Mask


def with_meat(fit: GroupedFit, passes: Passes, response_shift: Floats, n_labels: int) -> GroupedFit:
    """`response_shift` is what least squares took from y. `n_labels` counts all the clusters."""
    cov_type, family, frequency = fit.parameters["cov_type"], fit.family, fit.has_frequency_weights
    (n_groups, size), theta = fit.coef.shape, fit.theta
    transform, coef = np.zeros((n_groups, size + 1, size + 1)), fit.coef.copy()
    transform[:, :-1, :-1] = fit.transform * np.sqrt(reciprocal(fit.pivots))[:, None]
    coef[:, 0] -= response_shift
    transform = with_predictor(transform, coef)
    transform[:, -1, -1] = -float(family.is_linear)  # whose last column is then minus the residual
    frame = Frame(np.arange(n_groups), np.column_stack([fit.shift, response_shift]), transform)

    def derivatives(rows: Block, slots: Integers, terms: Floats) -> tuple[Floats, Floats]:
        if family.is_linear:
            return rows.row_weights() * terms[:, -1], rows.row_weights()
        return row_derivatives(family_of_rows(family, theta, slots), rows, terms[:, -1])[1:]

    def weigh(rows: Block, slots: Integers, terms: Floats) -> tuple[Floats, tuple[()]]:
        slope, curvature = derivatives(rows, slots, terms)
        copies = rows.row_weights() if frequency else 1.0
        squares = slope * slope / copies
        if cov_type in ("HC2", "HC3"):
            leverage = curvature / copies * np.einsum("ij,ij->i", terms[:, :-1], terms[:, :-1])
            left = np.where(leverage > MOST_LEVERAGE, np.nan, 1 - leverage)
            squares /= left if cov_type == "HC2" else left * left
        return terms * squares[:, None], ()

    slots_of, form, kernels = passes.slots, passes.form, passes.engine.backend

    def scores(block: Block) -> ArrayValues:
        rows = counted(block)
        slots = slots_of(rows)
        with np.errstate(all="ignore"):
            terms = load_grouped(kernels).working_rows(slots, rows, form, frame.shift, transform)
            values = terms[:, :-1].T * derivatives(rows, slots, terms)[0]
        return ArrayValues((slots, rows.keys["cluster"][0]), values)

    n_obs, df, n_clusters = fit.n_obs, fit.df_resid(), None
    with np.errstate(all="ignore"):
        factor = n_obs / df if cov_type == "HC1" else np.ones(n_groups)
        if cov_type == "cluster":
            shape, counts = Shape(1, size, size, "F"), (n_groups, n_labels)
            total = keyed_sums(
                passes.engine, passes.source, scores, shape, counts, work=row_work(form)
            )
            cells, sums = total.result()
            meat, n_clusters = _products(kernels, cells // n_labels, sums.dense, n_groups)
            factor = np.where(n_clusters > 1, n_clusters / (n_clusters - 1), np.nan)
            factor *= (n_obs - 1) / df if family.is_linear else 1
        else:
            meat = passes.products(frame, weigh)[0][:, :-1, :-1]
        meat = meat * np.where(df > 0, factor, np.nan)[:, None, None]
    meat[~(np.isfinite(meat).all(axis=(1, 2)) & fit.is_fitted)] = np.nan
    return replace(fit, meat=meat, n_clusters=n_clusters)


def _products(
    backend: str, slots: Integers, sums: Floats, n_groups: int
) -> tuple[Floats, Integers]:
    kernels, size = load_grouped(backend), sums.shape[1]
    table = kernels.new_table(n_groups, size)
    kernels.add_outer(table, slots, sums, sums)
    return table.take(kernels.positions(size), axis=1), np.bincount(slots, minlength=n_groups)


def standard_errors(fit: GroupedFit) -> tuple[Floats, Mask]:
    """The errors, and the groups whose robust errors miss much of some variance."""
    roots, misses = fit.roots(), np.zeros(len(fit.coef), dtype=bool)
    classical = np.einsum("gij,gij->gi", roots, roots)
    if fit.meat is None:
        variance = classical * fit.dispersion()[:, None]
    else:
        variance = np.maximum(np.einsum("gij,gij->gi", roots @ fit.meat, roots), 0.0)
        floor = least_variance(fit)
        along = np.square(roots @ _missed_directions(fit, floor)).sum(axis=2)
        excess = floor[:, None] * (along - MOST_MISSED * classical) * (fit.pivots > 0)
        strict = fit.n_clusters is not None and ~_fixed_effects(fit)
        variance[is_withheld(excess, variance, strict)] = np.nan
        misses = np.asarray((excess > 0).any(axis=1))
    return fit.public(np.sqrt(np.where(fit.pivots > 0, variance, np.nan))), misses


def least_variance(fit: GroupedFit) -> Floats:
    """Below which a score has vanished. 0 for an exact fit."""
    deviance, rounding = 2 * (fit.totals["saturated"] + fit.loss), 1e-12 * np.abs(fit.loss)
    if fit.family.is_linear:
        rounding = 1e-24 * (2 * fit.null_loss + fit.totals["weight"] * fit.response_mean**2)
    elif fit.family.distribution.loss_is_half_deviance:
        rounding = 1e-24 * fit.pivots[:, 0]
    return np.where(deviance > rounding, VANISHED * deviance / fit.n_obs, 0.0)


def _missed_directions(fit: GroupedFit, floor: Floats) -> Floats:
    """Orthonormal columns along which no row or cluster has a score, among columns of zeros."""
    assert fit.meat is not None
    meat, floor = np.nan_to_num(fit.meat), floor * ~np.isnan(fit.meat[:, 0, 0])
    # Most meats are above the floor in every direction, which needs no eigenvalues to tell.
    active, identity = fit.pivots > 0, np.eye(meat.shape[1])
    is_low = orthogonalise(meat - floor[:, None, None] * identity, active).is_doubtful & active
    low = np.flatnonzero(is_low.any(axis=1) & (floor > 0))
    values, vectors = np.linalg.eigh(meat[low])
    is_missed, directions = values < floor[low, None], np.zeros(meat.shape)
    directions[low] = vectors * is_missed[:, None]
    if fit.n_clusters is None:
        return np.asarray(directions)
    # The meat of few clusters is singular anyway. There, only a column's own score tells.
    few = low[(~is_missed).sum(axis=1) >= fit.n_clusters[low] - 1]
    size = fit.coef.shape[1]
    dense = [[place] for place in range(1, size)]
    sets = [*dense, *_categorical_places(fit)] if fit.layout.schema.intercept else []
    columns = np.tile(np.eye(size, size + len(sets)), (len(few), 1, 1))
    columns[:, 0, :size] += fit.shift[few]
    for position, places in enumerate(sets, size):  # a dummy's complement, or a reference level
        columns[:, :, position] = columns[:, :, 0] - columns[:, :, places].sum(axis=2)
    columns = np.sqrt(fit.pivots[few, :, None]) * np.linalg.solve(fit.transform[few], columns)
    squares = np.square(columns).sum(axis=1)
    scores = np.abs(np.einsum("gij,gij->gj", meat[few] @ columns, columns))
    columns *= np.sqrt(reciprocal(squares * (scores < floor[few, None] * squares)))[:, None]
    spans, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    directions[few] = spans * (lengths > 1e-9)[:, None]
    return np.asarray(directions)


def _categorical_places(fit: GroupedFit) -> list[list[int]]:
    places = term_places(fit.layout)
    return [places[columns].tolist() for columns in sparse_terms(fit.layout.schema, len(places))]


def _fixed_effects(fit: GroupedFit) -> Mask:
    """The columns of terms with many levels, and beside them the intercept."""
    found = np.zeros(fit.coef.shape, dtype=bool)
    for places in _categorical_places(fit):
        n_levels = np.count_nonzero(fit.squares[:, places], axis=1, keepdims=True) + 1
        found[:, places] = n_levels >= LEAST_FIXED_EFFECTS
    found[:, 0] = found.any(axis=1)
    return found
