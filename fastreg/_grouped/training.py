"""Fit every group: its coordinates, then least squares or Newton's method, then robust errors."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Dataset, Layout
from fastreg._engine import Engine, Runtime
from fastreg._families import Family, NegativeBinomial
from fastreg._grouped import theta
from fastreg._grouped.design import Coordinates, find_coordinates
from fastreg._grouped.factors import Ridge
from fastreg._grouped.fitted import GroupedFit, Status
from fastreg._grouped.keys import find_groups
from fastreg._grouped.newton import Newton
from fastreg._grouped.passes import Passes, row_work
from fastreg._grouped.robust import with_meat
from fastreg._kernels.grouped import RowForm
from fastreg._memory import check_memory
from fastreg._parameters import check_matrix_size
from fastreg._typing import Floats, Integers, Mask

_MATRICES_HELD, _MATRICES_OF_NEWTON = 8, 14  # for each group, at the peak
_NEWTON_PASSES = 8
_NULL_LIMITS = 200, 1e-6  # the loss is exact to the square of the last step


def fit_groups(
    runtime: Runtime,
    data: Dataset,
    layout: Layout,
    family: Family,
    parameters: dict[str, Any],
    by: tuple[str, ...] | None,
) -> GroupedFit:
    check_matrix_size(layout.size)
    _check_memory(max(map(len, data.key_labels["by"])), layout, family)
    form = RowForm.of(layout)
    work = data.source.n_rows * row_work(form) * (1 if family.is_linear else _NEWTON_PASSES) / 8
    with runtime.engine(work) as engine, np.errstate(all="ignore"):
        return _fit(engine, data, layout, family, parameters, by)


def _check_memory(n_groups: int, layout: Layout, family: Family) -> None:
    n_matrices = _MATRICES_HELD if family.is_linear else _MATRICES_OF_NEWTON
    check_memory(
        f"The matrices of {n_groups:,} groups with {layout.size:,} coefficients each",
        8 * n_matrices * n_groups * (layout.size + 2) ** 2,
        "Use fewer columns or levels, or fit some of the groups at a time.",
    )


def _fit(
    engine: Engine,
    data: Dataset,
    layout: Layout,
    family: Family,
    parameters: dict[str, Any],
    by: tuple[str, ...] | None,
) -> GroupedFit:
    groups, slots = find_groups(engine, data)
    _check_memory(len(groups), layout, family)
    passes = Passes(engine, data.source, slots, RowForm.of(layout))
    ridge = Ridge(float(parameters["alpha"]), layout)
    found = find_coordinates(passes, data, family, ridge)
    fit = GroupedFit(
        parameters=parameters,
        layout=layout,
        family=family,
        backend=engine.backend,
        by=by,
        groups=groups,
        levels=found.levels,
        weighted=data.totals.weighted,
        n_dropped=data.totals.n_dropped,
        totals=found.totals,
        status=np.where(found.unresolved, Status.UNRESOLVED, Status.CONVERGED),
        n_iter=np.ones(len(groups), dtype=np.int64),
        shift=found.shift[:, :-1],
        sums=found.first[:, 0, :-1].copy(),
        squares=np.einsum("gii->gi", found.first)[:, :-1].copy(),
        transform=found.transform[:, :-1, :-1],
        pivots=found.pivots[:, :-1],
        **_least_squares(found, layout.schema.intercept),
    )
    if not family.is_linear:
        fit = _maximise_likelihood(fit, passes, found, ridge)
    if parameters["cov_type"] != "nonrobust":
        (n_labels,) = data.totals.n_keys.get("cluster", (0,))
        fit = with_meat(fit, passes, found.shift[:, -1], n_labels)
    return fit


def _least_squares(found: Coordinates, intercept: bool) -> dict[str, Any]:
    coef, total = -found.transform[:, :-1, -1], found.first[:, 0, -1] * intercept
    coef[:, 0] += found.shift[:, -1]
    mean = total / found.first[:, 0, 0]
    return {
        "coef": coef,
        "loss": found.rss / 2,
        "null_loss": np.maximum(found.first[:, -1, -1] - total * mean, 0.0) / 2,
        "pearson": found.rss,
        "response_mean": found.shift[:, -1] + mean,
    }


def _maximise_likelihood(
    fit: GroupedFit, passes: Passes, found: Coordinates, ridge: Ridge
) -> GroupedFit:
    family, schema, trials = fit.family, fit.layout.schema, fit.totals["trials"]
    mean = fit.totals["response"] / trials
    status = np.where(_can_fit(family, mean), fit.status, Status.NO_MEAN)
    chosen, level = np.flatnonzero(status == Status.CONVERGED), family.link(mean)
    # Where η has y's units, a step is measured against its typical value.
    unit = np.abs(level) if family.link.has_units else np.ones(len(level))
    size, usable = passes.form.size, found.pivots > 0
    usable[:, -1] = False
    working = np.where(found.is_rotated[:, None, None], found.transform, np.eye(size))
    newton = Newton(passes, family, ridge, found.shift, usable, working, found.is_rotated.copy())
    if isinstance(family.distribution, NegativeBinomial) and fit.parameters["theta"] == "auto":
        newton.theta = np.full(len(level), family.distribution.parameter)
    newton.start(chosen, level, is_constant=schema.intercept and not schema.has_offset)
    metric = np.sqrt(fit.pivots / trials[:, None])[:, :, None] * np.linalg.inv(fit.transform)
    max_iter, tol = fit.parameters["max_iter"], fit.parameters["tol"]
    squares = fit.squares / trials[:, None]
    minimise = partial(
        newton.minimise, metric=metric, squares=squares, unit=unit, max_iter=max_iter, tol=tol
    )
    minimise(chosen)
    if newton.theta is not None:
        theta.alternate(newton, minimise, tol)

    status[chosen[~newton.converged[chosen]]] = Status.STOPPED
    status[newton.separated] = Status.SEPARATED
    status[chosen[np.isnan(newton.loss[chosen])]] = Status.OUT_OF_RANGE
    status[newton.finish(np.flatnonzero(status < Status.NO_MEAN))] = Status.OUT_OF_RANGE
    chosen, null_loss = np.flatnonzero(status < Status.NO_MEAN), newton.first_loss
    if newton.theta is not None and len(chosen):
        fit.totals["log_constant"][chosen] = theta.log_constants(newton, chosen)
    if schema.has_offset or not schema.intercept or newton.theta is not None:
        null_loss = _null_loss(newton, chosen, level, unit)
    # An aliased term's combination is zero on all the rows, whatever their curvatures.
    transform = np.where(usable[:, None], newton.transform, found.transform)
    return replace(
        fit,
        status=status,
        n_iter=newton.n_iter,
        coef=newton.coef,
        transform=transform[:, :-1, :-1],
        pivots=newton.pivots[:, :-1],
        loss=newton.loss,
        null_loss=null_loss,
        pearson=newton.pearson,
        theta=newton.theta,
    )


def _null_loss(full: Newton, chosen: Integers, level: Floats, unit: Floats) -> Floats:
    """The least loss with the offset and any intercept alone. Infinite if no mean is valid."""
    n_groups, intercept = len(level), full.passes.form.intercept
    shift, usable = np.zeros((n_groups, 2)), np.tile([intercept, False], (n_groups, 1))
    working, is_rotated = np.tile(np.eye(2), (n_groups, 1, 1)), np.zeros(n_groups, dtype=bool)
    ridge, ones = replace(full.ridge, alpha=0.0), np.ones((n_groups, 1))
    newton = Newton(
        full.passes.of_constant(),
        full.family,
        ridge,
        shift,
        usable,
        working,
        is_rotated,
        full.theta,
    )
    if intercept:
        newton.start(chosen, level, is_constant=False)
    newton.minimise(chosen, ones[:, None], ones, unit, *_NULL_LIMITS)
    return np.where(np.isnan(newton.loss), np.inf, newton.loss)


def _can_fit(family: Family, mean: Floats) -> Mask:
    """`Family.can_fit` for each group."""
    lows, highs = zip(family.link.means, family.distribution.means, strict=True)
    is_pole = (mean == 0) & (not family.link.is_increasing)
    return np.asarray((max(lows) < mean) & (mean < min(highs)) & ~is_pole)
