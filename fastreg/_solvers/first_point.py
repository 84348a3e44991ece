"""The coefficients from which a search begins: as near to the null model as is valid."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Block, Dataset, counted_sample
from fastreg._engine import passes
from fastreg._families import LOGISTIC, MULTINOMIAL, POISSON, Family
from fastreg._solvers.cholesky import JITTER, Cholesky, cholesky
from fastreg._solvers.objective import Objective
from fastreg._typing import Floats, Mask

_MOST_PROJECTIONS = 24
_EASING = 4.0  # the factor by which each weakens the pull on rows that are in range


class OutOfRange(ValueError):  # noqa: N818
    """No coefficients give every row a valid mean."""


def null_start(objective: Objective, data: Dataset, null: Floats) -> Floats:
    """Working coefficients whose η is near `null`, and gives every row a valid mean."""
    family, has_offset = objective.family, data.schema.has_offset
    coef = np.zeros((len(null), objective.basis.size))
    if objective.basis.intercept:
        coef[:, 0] = null
        if has_offset and (family.is_bounded or _has_pole(family)):
            return _in_range(objective, data, float(null[0]))
        if has_offset and (offset := counted_sample(data, 1023).offset) is not None:
            # Too high a Poisson mean costs an iteration for each factor of e.
            coef[:, 0] -= np.quantile(offset.astype(np.float64), 0.75)
    elif family not in (LOGISTIC, MULTINOMIAL, POISSON) and not family.is_linear:
        return _in_range(objective, data, float(null[0]))  # η = 0 is invalid, or far in y's units
    return coef.ravel()


def nominal_weight(family: Family, data: Dataset, information: float) -> float:
    """The rows' total weight, times a rough dispersion where y's units make that arbitrary."""
    distribution, totals = family.distribution, data.totals
    if family.is_linear or not distribution.has_dispersion or distribution.has_classes:
        return totals.weight
    rows, mean = counted_sample(data, 4095), totals.response / totals.trials
    squares = np.square(np.asarray(rows.y, dtype=np.float64) / mean - 1)
    return information * max(float(np.average(squares, weights=rows.row_weights())), 1.0)


def _has_pole(family: Family) -> bool:
    return not family.link.is_increasing


@dataclass(frozen=True, eq=False)
class _Projection:
    """Least squares that pulls the rows near an edge inwards, and the others towards `centre`."""

    objective: Objective
    coef: Floats
    centre: float
    low: float
    high: float
    pull: float

    def eta(self, block: Block) -> Floats:
        project = self.objective.engine.kernels.project
        return np.asarray(project(block, self.objective.basis, self.coef[None])[0][0])

    def outside(self, block: Block) -> Mask:
        return self._outside(block, self.eta(block))

    def weigh(self, block: Block) -> passes.Weighting:
        eta = self.eta(block)
        margin = math.sqrt(self.pull) * min(self.centre - self.low, self.high - self.centre) / 2
        inside = eta if math.isinf(margin) else np.clip(eta, self.low + margin, self.high - margin)
        weights = block.is_counted() * (self.pull + (inside != eta))
        targets = block.is_counted() * (self.pull * (self.centre - eta) + (inside - eta))
        n_outside = np.count_nonzero(self._outside(block, eta))
        return passes.Weighting(weights[None], targets[None], float(n_outside))

    def _outside(self, block: Block, eta: Floats) -> Mask:
        return np.asarray(block.is_counted() & ~((self.low < eta) & (eta < self.high)))


def _in_range(objective: Objective, data: Dataset, centre: float) -> Floats:
    """The least-squares fit of a constant η, moved until every row's η is in range."""
    family, basis, engine = objective.family, objective.basis, objective.engine
    low, high = family.eta_range
    if _has_pole(family) and not family.is_bounded:  # any side of the pole will do, but one
        low, high = (0.0, math.inf) if centre > 0 else (-math.inf, 0.0)
    everything = np.ones(basis.size, dtype=bool)
    # The first projection has no edges.
    current = _Projection(objective, np.zeros(basis.size), centre, -math.inf, math.inf, 1.0)
    for count in range(_MOST_PROJECTIONS):
        with np.errstate(all="ignore"):
            (sums,) = passes.gram(
                engine, objective.source, basis, current.weigh, weights=1, targets=1
            )
        if not (np.isfinite(sums.moments).all() and np.isfinite(sums.lower[0].diagonal()).all()):
            data.refuse_non_finite()
        if count and not sums.loss:
            return current.coef
        factor = Cholesky(cholesky(sums.matrices()[0], jitter=JITTER), everything)
        coef = current.coef + factor.solve(sums.moments[0])
        if math.isinf(low) and math.isinf(high):
            return coef
        current = replace(current, coef=coef, low=low, high=high, pull=current.pull / _EASING)
    if not family.is_bounded:
        return current.coef
    outside = engine.per_row(objective.source, current.outside, row_work=passes.row_work(basis))
    row = int(np.nanargmax(data.scatter(outside.astype(np.float64))))
    remedy = "Check the offset" if basis.intercept else "Add an intercept"
    raise OutOfRange(
        f"The {family.link.name} link cannot reach the data: no coefficients were found that give "
        f"every row a valid mean, and the nearest fail at row {row}. {remedy}, or use "
        "the family's default link."
    )
