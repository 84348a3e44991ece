"""Results for each row that compare it with a fit: residuals, leverage and Cook's distance.

The conventions are R's. A frequency weight is left out, so that a row stands for one of its copies.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Basis, Block, BlockSource, NonFinite, Source
from fastreg._data.reading import reader_of, recall
from fastreg._data.tables import MemorySource, Survey
from fastreg._engine import Engine, Runtime, passes
from fastreg._families import Distribution, Family, NegativeBinomial
from fastreg._families.links import Mean
from fastreg._fit import Fit
from fastreg._inference.estimability import OfSource, checking_rows
from fastreg._inference.prediction import Rule
from fastreg._typing import Array, Floats

KINDS = ("response", "pearson", "deviance")
_FITTED_EXACTLY = 1e-10  # one less the leverage, below which it is rounding
_POISSON = NegativeBinomial(math.inf)  # its loss is half the deviance, without cancellation

OfBlock = Callable[[Engine, Block], Array]


def residuals(
    family: Family, kind: str, linear_predictor: Rule, engine: Engine, block: Block
) -> Floats:
    return _by_row(_residuals(family, kind, block, linear_predictor.of_block(engine, block)))


@dataclass(frozen=True, eq=False)
class Influence:
    family: Family
    basis: Basis
    coef: Floats
    inverse: Floats  # of the Hessian at a dispersion of 1
    scale: Floats | float  # the rank times each outcome's dispersion

    def leverage(self, engine: Engine, block: Block) -> Floats:
        return self._project(engine, block)[1]

    def cooks_distance(self, engine: Engine, block: Block) -> Floats:
        eta, leverage = self._project(engine, block)
        pearson = _residuals(self.family, "pearson", block, eta)
        rest = np.where(leverage < 1 - _FITTED_EXACTLY, 1 - leverage, np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):  # an exact fit
            return _by_row(np.square(pearson / rest) * leverage / self.scale)

    def _project(self, engine: Engine, block: Block) -> tuple[Floats, Floats]:
        eta, variance = passes.finite_projection(engine, block, self.basis, self.coef, self.inverse)
        with np.errstate(all="ignore"):
            mean, complement, slope = self.family.link.inverse(eta[0])
            ratio = slope / self.family.distribution.variance(mean, complement)
            information = np.where(slope == 0, 0.0, slope * ratio)
        return eta, block.row_trials() * information * variance


def _residuals(family: Family, kind: str, block: Block, eta: Floats) -> Floats:
    """With a row for each outcome, or for each of three or more classes."""
    distribution, trials = family.distribution, np.ones(block.n_rows)
    if block.trials is not None:
        trials *= block.trials
    if effects := block.designs.get("effects"):
        eta = eta + effects.dense.to_array().T
    y = _observed(block, len(eta))
    if distribution.name == "multinomial":  # so that the squares sum to χ² and to the deviance
        distribution = _POISSON
    with np.errstate(all="ignore"):
        mean, complement, _ = fitted = family.link.inverse(eta)
        error = y / trials - mean
        if distribution.has_classes:
            error = np.where(mean > 0.5, complement - (trials - y) / trials, error)
        if kind == "response":
            return np.asarray(error)
        if kind == "pearson" or family.is_linear:
            size = np.abs(error) * np.sqrt(trials / distribution.variance(mean, complement))
        else:
            size = np.sqrt(2 * np.maximum(_half_deviance(distribution, y, trials, fitted), 0))
        weights = block.row_weights()
        is_zero = (error == 0) | (weights * trials == 0)
        return np.where(is_zero, 0.0, np.copysign(size, error) * np.sqrt(weights))


def _observed(block: Block, n_outputs: int) -> Floats:
    if outcomes := block.designs.get("outcomes"):
        y = outcomes.dense.to_array().T
    else:  # the made-up row that gives a lazy result its type has no y
        y = np.zeros((1, block.n_rows)) if block.y is None else np.asarray(block.y)[None]
        y = y == np.arange(n_outputs + 1)[:, None] if n_outputs > 1 else y
    if not np.isfinite(y).all():
        raise NonFinite
    return np.asarray(y, dtype=np.float64)


def _half_deviance(distribution: Distribution, y: Floats, trials: Floats, fitted: Mean) -> Floats:
    def of_counts(counts: Floats, means: Floats) -> Floats:
        loss = _POISSON.loss(counts, trials, means, means)
        return np.where(np.isinf(counts / means), np.inf, loss)

    mean, complement, _ = fitted
    if distribution.has_classes:
        return of_counts(y, trials * mean) + of_counts(trials - y, trials * complement)
    if distribution.code_name == "poisson" or distribution is _POISSON:
        return of_counts(y, mean)
    return distribution.loss(y, trials, mean, complement) + distribution.constants(y[0], None)[1]


def _by_row(values: Floats) -> Floats:
    return values[0] if len(values) == 1 else values.T


def recalled_roles(fit: Fit, X: Any, method: str, weighs: bool, **roles: Any) -> dict[str, Any]:
    """With the response and trials that the fit read from X, and without frequency weights."""
    schema, totals = fit.schema, getattr(fit, "totals", None)
    if (
        isinstance(y := roles.get("y"), str)
        and y in KINDS
        and y not in (reader_of(X).names() or ())
    ):
        raise ValueError(f"The second argument is y. Write kind={y!r}.")
    if roles["trials"] is not None and not schema.distribution.has_classes:
        raise ValueError("trials was given, but only the binomial families have them.")
    roles |= {role: recall(schema, X, role, roles[role]) for role in roles.keys() & {"y", "trials"}}
    had_trials = "trials" in schema.columns or (
        totals and not math.isclose(totals.trials, totals.weight)
    )
    if roles["trials"] is None and had_trials:
        raise ValueError(f"The fit had trials, so {method} needs them too.")
    if not weighs or fit.has_frequency_weights:
        return roles | {"weights": None}
    # Class weights make the totals weighted too, but leave the sum of the logarithms alone.
    by_class = fit.parameters.get("class_weight") is not None
    had_weights = totals and (totals.log_weight != 0 if by_class else totals.weighted)
    if roles["weights"] is None and had_weights:
        raise ValueError(f"The fit had precision weights, so {method} needs sample_weight too.")
    return roles


def of_source(fit: Fit, runtime: Runtime, of_block: OfBlock, quadratic: bool) -> OfSource:
    """`quadratic` says whether a row costs the square of its terms."""
    work = passes.row_work(fit.basis, len(fit.coef), hessian=quadratic)
    return checking_rows(fit, runtime, partial(_per_row, runtime, of_block, work))


def _per_row(runtime: Runtime, of_block: OfBlock, work: float, source: Source) -> Array:
    with runtime.quiet().engine(source.n_rows * work) as engine:
        return engine.per_row(source, partial(of_block, engine), row_work=work)


def with_checked_vectors(function: OfSource, needs_y: str | None, source: Source) -> Array:
    """Refuses what a fit would refuse in y, the weights and the trials. `needs_y` is the method."""
    if not isinstance(source, BlockSource):
        assert isinstance(source, MemorySource)
        if needs_y and "y" not in source.table.vectors:
            raise ValueError(f"{needs_y} needs y.")
        survey = Survey()
        survey.add(source.table, source.schema)
        survey.totals(source.schema)  # refuses an unknown class
    return function(source)
