"""One group's fit, in the form that its own estimator would have given it."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._data import Basis, Labels, Layout, Totals, recoded
from fastreg._fit import Covariance, LeastSquaresFit, LikelihoodFit
from fastreg._grouped.factors import to_raw
from fastreg._grouped.fitted import GroupedFit
from fastreg._inference.vanishing import least_variance, missed_variance, vanished_columns
from fastreg._kernels.grouped import RowForm, term_places
from fastreg._solvers.cholesky import Cholesky, variance_inflation
from fastreg._solvers.conditioning import MOST_INFLATION, whitened
from fastreg._solvers.least_squares import LeastSquares
from fastreg._solvers.null_space import spanned_space
from fastreg._solvers.objective import Estimate
from fastreg._typing import Floats, Integers

_FAR = 100  # times its spread from zero, at which a column beside levels is recoded


def fit_of_group(fits: GroupedFit, group: int) -> LikelihoodFit:
    """The group must have a fit."""
    rows, alpha = slice(group, group + 1), fits.parameters["alpha"]
    layout, places = _own_terms(fits, group)
    pivots, coef = fits.pivots[group], fits.coef[group, places]
    active, dense = pivots[places] > 0, slice(layout.n_dense)
    shift = fits.shift[group, RowForm.of(fits.layout).inputs]
    basis = Basis(layout.schema.intercept, shift, layout.degree, layout.schema.design.n_sparse)
    # A square root of the Hessian, over the basis's terms.
    inverse = solve_triangular(fits.transform[group], np.eye(len(pivots)), unit_diagonal=True)
    root = (np.sqrt(pivots)[:, None] * inverse)[np.ix_(pivots > 0, places)]
    if active.all() and not alpha:
        basis = _recoded(basis, layout, fits.sums[group, places], fits.squares[group, places])
    if basis.recoding is not None:
        root, coef = root + root @ basis.recoding.matrix, basis.recoding.from_raw(coef)
    upper = _qr(root[:, dense][:, active[dense]])[1]
    if variance_inflation(upper).max(initial=0) > MOST_INFLATION:
        basis = whitened(basis, upper, active[dense])
        root, coef = basis.rotate_rows(root), basis.rotate(coef)
    turn, upper = _qr(root[:, active])
    factor, projections = Cholesky(upper, active), turn.T @ root[:, ~active]

    totals, space = _totals(fits, group), None
    if not (active.all() or alpha):
        regressions = solve_triangular(upper, projections) if upper.size else projections
        squares = np.square(root).sum(axis=0)
        space = spanned_space(basis, active, regressions, squares, totals.trials)
    fit = LikelihoodFit(
        parameters=dict(fits.parameters),
        layout=layout,
        family=fits.family
        if fits.theta is None
        else fits.family.with_parameter(float(fits.theta[group])),
        basis=basis,
        coef=coef[None],
        null_space=space,
        factor=factor,
        totals=totals,
        loss=float(fits.loss[group]),
    )
    if fits.family.is_linear:
        raw = to_raw(fits.layout, fits.shift[rows], fits.coef[rows])[0]
        rss, tss = 2 * fit.loss, 2 * float(fits.null_loss[group])
        minimum, mean = rss + alpha * float(raw[1:] @ raw[1:]), float(fits.response_mean[group])
        estimate = Estimate(basis, fit.coef, factor)
        solution = LeastSquares(estimate, raw[places] + 0.0, minimum, rss, projections, mean, tss)
        fit = LeastSquaresFit(**vars(fit), solution=solution)
    else:
        has_dispersion = fits.family.distribution.has_dispersion
        pearson = float(fits.dispersion(rows)[0]) if has_dispersion else None
        separated = None if alpha else np.zeros(fit.coef.shape, dtype=bool)
        fit = replace(fit.with_own_support(), pearson=pearson, separated=separated)
    if fits.meat is None:
        return fit
    meat = turn.T @ fits.meat[group][np.ix_(pivots > 0, pivots > 0)] @ turn
    return replace(fit, covariance=_robust(fit, meat))


def _own_terms(fits: GroupedFit, group: int) -> tuple[Layout, Integers]:
    """The layout with the group's levels alone, and where its terms lie in the shared rows."""
    layout, places = fits.layout, term_places(fits.layout)
    if not fits.levels:
        return layout, places
    design = layout.schema.design
    positions = {name: np.flatnonzero(has[group]) for name, has in fits.levels.items()}
    levels = design.levels | {
        name: Labels(design.levels[name].values[own], design.levels[name].dropped)
        for name, own in positions.items()
    }
    own = replace(design, levels=levels)
    sparse = places[layout.n_dense + own.columns_among(design, positions)]
    own_layout = replace(layout, schema=replace(layout.schema, design=own))
    return own_layout, np.append(places[: layout.n_dense], sparse)


def _recoded(basis: Basis, layout: Layout, sums: Floats, squares: Floats) -> Basis:
    """With an origin for each level's slope on a column that lies far from zero."""
    design = layout.schema.design
    if basis.degree > 1 or not design.levels or (indicators := design.indicators()) is None:
        return basis
    slopes = basis.n_dense + np.flatnonzero(indicators >= 0)
    counts = sums[basis.n_dense + indicators[indicators >= 0]]
    origins, means = np.zeros(basis.size), sums[slopes] / counts
    origins[slopes] = means * (means**2 > _FAR**2 * (squares[slopes] / counts - means**2))
    return recoded(basis, design, origins, False)


def _qr(matrix: Floats) -> tuple[Floats, Floats]:
    """With a positive diagonal."""
    turn, upper = np.linalg.qr(matrix)
    signs = np.copysign(1.0, upper.diagonal())
    return turn * signs, np.asfortranarray(np.triu(upper * signs[:, None]))


def _totals(fits: GroupedFit, group: int) -> Totals:
    own: dict[str, Any] = {name: float(values[group]) for name, values in fits.totals.items()}
    own["n_rows"] = round(own["n_rows"])
    if fits.layout.schema.has_labels:
        own["class_weights"] = np.array([own["trials"] - own["response"], own["response"]])
    if fits.n_clusters is not None:
        own["n_keys"] = {"cluster": (int(fits.n_clusters[group]),)}
    return Totals(**own, weighted=fits.weighted)


def _robust(fit: LikelihoodFit, meat: Floats) -> Covariance:
    """From the meat between two inverses of the Hessian's factor."""
    factor, n_clusters = fit.factor, fit.totals.n_keys.get("cluster", ())
    if not meat.size or np.isnan(meat).any():  # all of the variance is missed
        return Covariance(factor.padded(np.zeros(meat.shape)), factor.inverse(), n_clusters)
    floor, upper = least_variance(fit, fit.loss), factor.upper
    columns = vanished_columns(factor.padded(upper.T @ meat @ upper), floor, fit, n_clusters)
    robust = solve_triangular(upper, solve_triangular(upper, meat).T)
    missed = missed_variance(meat, floor, factor, n_clusters, columns)
    return Covariance(factor.padded((robust + robust.T) / 2), missed, n_clusters)
