"""Least squares on residualised columns, and the form in which any absorbed fit is kept."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fastreg._absorb.within import Within
from fastreg._data import Absorbed, Basis, Block, Columns, Dataset, Layout, Schema
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Sum
from fastreg._families import LINEAR, Family
from fastreg._fit import LeastSquaresFit, LikelihoodFit
from fastreg._inference.estimability import spline_remedy
from fastreg._inference.names import listing
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.conditioning import whiten
from fastreg._solvers.least_squares import LeastSquares, fit_least_squares
from fastreg._solvers.objective import Estimate, Objective, Point
from fastreg._typing import Floats, Integers, Mask
from fastreg.exceptions import RankWarning

Kind = TypeVar("Kind", bound=LikelihoodFit)


def without_aliased(
    engine: Engine, within: Within, layout: Layout
) -> tuple[Within, Point | None, list[Warning]]:
    """Zero the terms that the effects explain, alone or with earlier terms. Usually one pass.

    The point is that of least squares at zero, if the pass still holds.
    """
    basis = within.basis
    if not basis.size:
        return within, None, []
    order = np.arange(basis.size) if layout.order is None else layout.order
    objective = Objective(engine, within.data.source, basis, LINEAR)
    point, noise = objective.at(np.zeros(basis.size)), within.noise[: basis.size]
    assert point.hessian is not None
    explained = point.hessian.diagonal() <= noise**2
    active = ~explained
    if active.any():
        whiten(objective, point, active, noise)
    if active.all():
        return within, point, []
    if layout.order is not None and (active != ~explained).any():
        active = _in_public_order(engine, within, order, ~explained)
    causes = {
        "The absorbed effects explain these columns, so they were left out": explained,
        "These columns are combinations of earlier ones and the absorbed effects, and were left "
        "out, so the estimates of those take up their effects": ~active & ~explained,
    }
    names = layout.names()
    message = " ".join(
        f"{cause}: {listing(list(names[mask[order]]))}."
        for cause, mask in causes.items()
        if mask.any()
    )
    message += spline_remedy(layout.schema.design, list(names[~active[order]]))
    aliased = np.pad(~active, (0, len(within.noise) - len(active)))
    return within.without(aliased), None, [RankWarning(message)]


def _in_public_order(engine: Engine, within: Within, order: Integers, active: Mask) -> Mask:
    """The terms to estimate, if those that users see last are the ones left out."""
    residualiser = within.residualiser

    def reordered(block: Block) -> Block:
        block = residualiser(block)
        return replace(block, dense=Columns.of(block.dense.to_array()[:, order]))

    objective = Objective(engine, within.through(reordered).source, within.basis, LINEAR)
    active = active[order]
    whiten(objective, objective.at(np.zeros(len(order))), active, within.noise[order])
    return active[np.argsort(order)]


def fit_within(
    engine: Engine, within: Within, layout: Layout, point: Point | None, parameters: dict[str, Any]
) -> LeastSquaresFit:
    """The fit of the residualised rows, `within.data`, from which robust errors are found."""
    data = within.data
    if within.basis.size:
        solution, _ = fit_least_squares(engine, data, within.basis, data.sample(1), surveyed=point)
    else:  # the effects alone
        coef, empty = np.empty((1, 0)), np.empty((0, 0))
        rss = 2 * loss_of(engine, data, within.basis, LINEAR, coef)
        estimate = Estimate(within.basis, coef, Cholesky(empty, np.empty(0, dtype=bool)))
        solution = LeastSquares(estimate, coef[0], rss, rss, empty, 0.0, rss)
    return LeastSquaresFit(
        parameters=parameters,
        layout=layout,
        family=LINEAR,
        basis=solution.estimate.basis,
        coef=solution.estimate.coef,
        factor=solution.estimate.factor,
        totals=data.totals,
        loss=float(solution.rss) / 2,
        solution=solution,
        absorption=within.absorption,
    )


def loss_of(engine: Engine, data: Dataset, basis: Basis, family: Family, coef: Floats) -> float:
    """One pass. Unlike an `Objective`, it takes a basis that has no terms."""
    backend = Engine(engine.backend, 1)

    def of_block(block: Block) -> Sum[float]:
        return Sum(backend.kernels.row_derivatives(block, basis, family, coef, False)[0])

    return engine.collect(data.source, of_block, row_work=row_work(basis, hessian=False)).value


def linear_effects(within: Within, params: Floats) -> Absorbed:
    """Those of y, given the coefficients of the terms in the basis's order."""
    return within.effects(np.append(-params, 1.0)[:, None])


def for_raw_rows(fit: Kind, within: Within, absorbed: Absorbed) -> Kind:
    """A fit of the residualised rows, as one that reads the user's and adds their effects."""
    basis, covariance, factor = fit.basis, fit.covariance, fit.factor
    if basis.rotation is not None:
        upper = factor.upper @ basis.rotation[np.ix_(factor.active, factor.active)]
        factor = Cholesky(np.asfortranarray(upper), factor.active)
        robust, missed = (
            None if matrix is None else basis.covariance_to_raw(matrix)
            for matrix in (covariance.robust, covariance.missed)
        )
        covariance = replace(covariance, robust=robust, missed=missed)
    estimate = Estimate(within.stack.terms, basis.to_raw(fit.coef.T).T, factor)
    changes: dict[str, Any] = {"basis": estimate.basis, "coef": estimate.coef, "factor": factor}
    if isinstance(fit, LeastSquaresFit):
        changes["solution"] = replace(fit.solution, estimate=estimate)
    layout = replace(fit.layout, schema=replace(fit.schema, absorbed=absorbed))
    return replace(fit, layout=layout, covariance=covariance, **changes)


def before_absorbing(schema: Schema, given: Any) -> tuple[Schema, dict[str, Any]]:
    """The schema and the roles that read a fit's own rows again. `given` is its `absorb`."""
    if (known := schema.absorbed) is None:
        return schema, {}
    schema = replace(schema, absorbed=known.unfitted())
    if None not in known.columns:
        return schema, {}
    return schema, {"absorb": Absorbed.of(given, schema.feature_names_in)[1]}
