"""Both stages, on the factor of y's regression on all the columns.

That regression writes every column, and y but for its residual, in a few orthonormal directions.
Projections of those coordinates are projections of the rows, so the stages need no pass, and QR
keeps the digits that the regression's conditioning has won.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr, solve_triangular

from fastreg._absorb.within import Within
from fastreg._data import Basis, Block, Dataset, Layout, Recoding
from fastreg._engine import Engine
from fastreg._inference.names import listing
from fastreg._instruments.columns import ENDOGENOUS, INSTRUMENTS, Partition
from fastreg._solvers.cholesky import Cholesky, variance_inflation
from fastreg._solvers.conditioning import (
    EPSILON,
    MOST_INFLATION,
    independent_columns,
    recode_aliased,
    rounding_norms,
    whitened,
)
from fastreg._solvers.coordinates import first_basis
from fastreg._solvers.least_squares import LeastSquares, fit_least_squares, net_response
from fastreg._solvers.objective import Estimate, Objective
from fastreg._solvers.survey_sums import surveyed_point
from fastreg._typing import Array, Floats, Integers, Mask
from fastreg.exceptions import RankWarning

ROUNDING = 1e-9  # of a column's norm: the error of a projection on columns that were not rotated
_Y_ROUNDING = 1e-13  # of y's norm about its mean


@dataclass(frozen=True, eq=False)
class Stages:
    """Columns are the whole basis's terms, unrotated. Each is held as its coordinates."""

    whole: LeastSquares
    columns: Floats
    noise: Floats  # the norm of each one's rounding errors
    y: Floats  # less its mean
    exogenous: Integers  # those that are not aliased, as in the next two
    endogenous: Integers
    instruments: Integers
    model: Integers  # the terms of the model's basis, aliased or not
    y_noise: float = 0.0

    @property
    def basis(self) -> Basis:
        return self.whole.estimate.basis

    @cached_property
    def first(self) -> Floats:
        """Orthonormal directions: of the exogenous columns, then of the instruments."""
        return orthonormal(self.columns[:, np.append(self.exogenous, self.instruments)])

    @property
    def excluded(self) -> Floats:
        """What the instruments add."""
        return self.first[:, len(self.exogenous) :]

    @cached_property
    def first_residuals(self) -> Floats:
        return residuals(self.columns[:, self.endogenous], self.first)

    @cached_property
    def active(self) -> Mask:
        return np.isin(self.model, np.append(self.exogenous, self.endogenous))

    @cached_property
    def fitted(self) -> Floats:
        """The model's columns, with the endogenous ones as the first stage predicts them."""
        fitted, projected = self.columns[:, self.model], ~np.isin(self.model, self.exogenous)
        fitted[:, projected] = self.first @ (self.first.T @ fitted[:, projected])
        return fitted

    @cached_property
    def second(self) -> tuple[Floats, Floats]:
        """The QR factors of those."""
        directions, upper = _qr(self.fitted[:, self.active])
        signs = np.sign(upper.diagonal())
        return directions * signs, upper * signs[:, None]

    @cached_property
    def coef(self) -> Floats:
        """Of the model's columns, for y less its mean."""
        (directions, upper), coef = self.second, np.zeros(len(self.model))
        coef[self.active] = _solve(upper, directions.T @ self.y)
        return coef

    @cached_property
    def residual(self) -> Floats:
        """From the endogenous columns themselves. The whole regression's residual adds to it."""
        return np.asarray(self.y - self.columns[:, self.model] @ self.coef)

    @property
    def rss(self) -> float:
        return self.whole.rss + float(self.residual @ self.residual)

    @cached_property
    def is_exact(self) -> bool:
        """Whether the model leaves only rounding errors. Weak instruments would magnify them."""
        left = residuals(self.y, orthonormal(self.columns[:, self.model[self.active]]))
        noise = self.y_noise + self.noise[self.model] @ np.abs(self.coef)
        return bool(self.whole.rss + left @ left <= noise**2)

    def working(self, coordinates: Floats) -> Floats:
        """The same combinations, as coefficients of the whole basis along the first axis."""
        factor = self.whole.estimate.factor
        coef = np.zeros((len(factor.active), coordinates.shape[1]))
        coef[factor.active] = _solve(factor.upper, coordinates)
        return coef

    def residual_coef(self) -> Floats:
        """A row for y's fitted values, then one for each first stage's residual."""
        basis = self.basis
        coef = self.working(np.column_stack([self.y - self.residual, self.first_residuals])).T
        coef[0] += basis.rotate(self.whole.as_penalty().centre)
        return np.ascontiguousarray(coef)

    def inverses(self) -> list[Floats]:
        """S in each stage's leverage xᵀ S x, in the same order."""
        second, first = map(self.working, (self.second[0], self.first))
        return [second @ second.T, *[first @ first.T] * len(self.endogenous)]

    def meat_along(self, directions: Floats, meat: Floats) -> Floats:
        """A meat of the whole basis, for combinations with these coordinates."""
        coef = self.working(directions)
        return np.asarray(coef.T @ meat @ coef)

    def model_meat(self, factor: Cholesky, meat: Floats) -> Floats:
        return factor.padded(self.meat_along(self.second[0] @ factor.upper, meat))


def fit_stages(
    engine: Engine, data: Dataset, partition: Partition, layout: Layout, within: Within | None
) -> tuple[Stages, list[Warning]]:
    """From the rows of the whole design, which are residualised if there is a `within`.

    Raises unless the instruments identify the coefficient of every endogenous column.
    """
    first = layout.size - len(partition.roles)  # the intercept, or powers where all is exogenous
    roles, public = np.insert(partition.roles, 0, ["X"] * first), np.arange(layout.size)
    public = layout.to_public(public)
    order = np.concatenate([public[roles[public] == r] for r in ("X", INSTRUMENTS, ENDOGENOUS)])
    noise, point = np.zeros(layout.size), None
    if within:
        basis, sample = Basis(False, np.zeros(layout.size)), data.sample(1)
        noise = within.noise[partition.stacked(within.stack.spans)]
    else:
        basis, sample = first_basis(data, layout.degree, False)
        basis, point = surveyed_point(data, _within_roles(basis, roles), sample)
    whole, _ = fit_least_squares(engine, data, basis, sample, None, order, point)
    model = np.append(np.arange(first), partition.model_columns + first)
    y_noise = _Y_ROUNDING * whole.tss**0.5 + EPSILON * abs(whole.y_mean) * data.totals.weight**0.5
    y_noise += float(within.noise[within.stack.spans["y"].start]) if within else 0.0
    stages = replace(_find_stages(whole, order, roles, model, noise), y_noise=y_noise)
    names = np.array(layout.term_names(), dtype=object)
    lost = names[np.setdiff1d(np.flatnonzero(roles == INSTRUMENTS), stages.instruments)].tolist()
    redundant = (
        f"These instruments add nothing to the exogenous terms{', the effects' * bool(within)} "
        f"and the earlier instruments, and were left out: {listing(lost)}."
    )
    _check_identified(stages, listing(names[stages.endogenous].tolist()), redundant * bool(lost))
    return stages, [RankWarning(redundant)] * bool(lost)


def _within_roles(basis: Basis, roles: Array) -> Basis:
    """Without the origins whose removal would mix the terms of two stages."""
    if (recoding := basis.recoding) is None:
        return basis
    rows, columns, values = recoding.combinations
    kept = ~np.isin(columns, columns[(roles[rows] != "X") & (roles[rows] != roles[columns])])
    entries = rows[kept], columns[kept], values[kept]
    return replace(basis, recoding=replace(recoding, combinations=entries))


def _find_stages(
    whole: LeastSquares, order: Integers, roles: Array, model: Integers, noise: Floats
) -> Stages:
    """A column may be aliased in the whole regression, and yet not among those of its stage."""
    basis, active, compressed = whole.estimate.basis, whole.estimate.active, whole.as_penalty()
    columns, is_plain = compressed.rows, active.all() and not noise.any()
    norms = np.linalg.norm(columns, axis=0)
    noise = noise + ROUNDING * norms * ~active
    noise[: basis.n_dense] += rounding_norms(basis, norms**2) if basis.size else 0.0

    def independent(role: str, earlier: Integers) -> Integers:
        own: Integers = order[roles[order] == role]
        if is_plain or not len(own := own[norms[own] > noise[own]]):
            return own
        known = np.append(earlier, own[active[own]])
        left = np.linalg.norm(residuals(columns[:, own], orthonormal(columns[:, known])), axis=0)
        terms = np.append(earlier, own[active[own] | (left > noise[own])])
        upper = np.zeros((len(terms), len(terms)))
        upper[: len(columns)] = _qr(columns[:, terms])[1]
        upper[np.diag_indices(len(terms))] += 1e-300 * (upper.diagonal() == 0)
        return terms[len(earlier) :][independent_columns(upper, noise[terms])[len(earlier) :]]

    exogenous = independent("X", order[:0])
    endogenous, instruments = (independent(role, exogenous) for role in (ENDOGENOUS, INSTRUMENTS))
    y = np.asarray(compressed.target)
    return Stages(whole, columns, noise, y, exogenous, endogenous, instruments, model)


def second_stage(stages: Stages, objective: Objective) -> LeastSquares:
    """As a regression on the fitted columns, with the residuals of the real ones."""
    whole, active, (directions, upper) = stages.whole, stages.active, stages.second
    basis, coef = _model_basis(whole.estimate.basis, stages.model), stages.coef.copy()
    coef[: basis.intercept] += whole.y_mean
    if basis.recoding is not None and not active.all():
        gram = stages.fitted.T @ stages.fitted
        basis = recode_aliased(replace(objective, basis=basis), gram, active, gram.diagonal()).basis
    params = basis.to_raw(coef)
    if variance_inflation(upper).max(initial=0) >= MOST_INFLATION:
        n_dense = int(active[: basis.n_dense].sum())
        basis, upper = (
            whitened(basis, upper[:n_dense, :n_dense], active[: basis.n_dense]),
            upper.copy(),
        )
        upper[:n_dense, :n_dense] = np.eye(n_dense)
    estimate = Estimate(basis, basis.rotate(coef)[None], Cholesky(np.asfortranarray(upper), active))
    aliased = directions.T @ stages.fitted[:, ~active]
    return LeastSquares(estimate, params, stages.rss, stages.rss, aliased, whole.y_mean, whole.tss)


def weighted_residuals(engine: Engine, basis: Basis, coef: Floats, block: Block) -> Floats:
    """Each w r, for the rows of `residual_coef`."""
    values = engine.kernels.project(replace(block, offset=None), basis, coef)[0]
    values[0] = net_response(block) - values[0]
    return values if block.weights is None else values * block.weights


def orthonormal(columns: Floats) -> Floats:
    return _qr(columns)[0]


def residuals(columns: Floats, directions: Floats) -> Floats:
    return np.asarray(columns - directions @ (directions.T @ columns))


def _qr(matrix: Floats) -> tuple[Floats, Floats]:
    if not matrix.size:
        return np.empty((len(matrix), 0)), np.empty((0, matrix.shape[1]))
    directions, upper = qr(matrix, mode="economic", check_finite=False)
    return directions, upper


def _solve(upper: Floats, values: Floats) -> Floats:
    return (
        np.asarray(solve_triangular(upper, values, check_finite=False)) if values.size else values
    )


def _check_identified(stages: Stages, names: str, redundant: str) -> None:
    endogenous, count = stages.endogenous, len(stages.instruments)
    if count < len(endogenous):
        raise ValueError(
            f"Too few instruments: {count} for {len(endogenous)} endogenous column(s), "
            f"{names}. Each needs one that is not itself a predictor. {redundant}".strip()
        )
    if len(endogenous):
        own = residuals(stages.columns[:, endogenous], stages.first[:, : len(stages.exogenous)])
        if np.linalg.svd(stages.excluded.T @ orthonormal(own), compute_uv=False)[-1] < ROUNDING:
            raise ValueError(
                f"The instruments do not identify {names}: they are "
                "uncorrelated with it, or with some combination of them, given the other terms."
            )


def _model_basis(whole: Basis, model: Integers) -> Basis:
    if whole.degree > 1:  # so there are no instruments
        return replace(whole, rotation=None)
    dense, recoding = model[model < whole.n_dense], whole.recoding
    if recoding is not None:
        (rows, columns, values), places = recoding.combinations, np.full(whole.size, -1)
        places[model] = np.arange(len(model))
        kept = places[columns] >= 0
        entries = places[rows[kept]], places[columns[kept]], values[kept]
        recoding = Recoding(recoding.origins[model], False, entries, recoding.scale[model])
        recoding = recoding if kept.any() else None
    shift = whole.shift[dense[whole.intercept :] - whole.intercept]
    return Basis(whole.intercept, shift, 1, len(model) - len(dense), None, recoding)
