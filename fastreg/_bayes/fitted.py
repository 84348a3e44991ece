"""A fitted posterior, and what it predicts: averages, credible intervals and draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._bayes.averages import AVERAGES
from fastreg._bayes.laplace import Posterior
from fastreg._bayes.prior import NewLevelPrior, Prior
from fastreg._data import Block, NonFinite, map_rows, with_levels_of, with_new_levels
from fastreg._engine import Runtime
from fastreg._families import Link
from fastreg._fit import Fit
from fastreg._inference.distributions import critical_value, interval
from fastreg._inference.prediction import PredictionRule, Transform
from fastreg._kernels.outputs import LIMITS, Output
from fastreg._memory import check_memory
from fastreg._parameters import check_integer
from fastreg._typing import Array, Floats

OfMoments = Callable[[Floats, Floats], Array]  # of the linear predictor's means and variances


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianFit(Fit):
    posterior: Posterior
    prior: Prior
    new_level_prior: NewLevelPrior

    has_frequency_weights = True


def averaging(fit: BayesianFit, method: str, transform: Transform) -> PredictionRule:
    """Predicts from the log odds of the probability's posterior mean."""
    output = transform if method == "probit" and isinstance(transform, Output) else None
    return _rule(fit, partial(_averaged, AVERAGES[method], transform), output)


def credible_limits(fit: BayesianFit, level: float) -> PredictionRule:
    output = Output(LIMITS, fit.family.link, critical_value(level, math.inf))
    return _rule(fit, partial(_limits, fit.family.link, level), output)


def draw_coef(fit: BayesianFit, n_samples: int, generator: np.random.Generator) -> Floats:
    """Working coefficients, of shape (n_samples, n_terms)."""
    check_integer("n_samples", n_samples)
    check_memory(f"{n_samples:,} draws", 24.0 * n_samples * fit.basis.size, "Draw fewer.")
    return fit.posterior.draw(generator.standard_normal((n_samples, fit.basis.size)))


def draw_means(
    fit: BayesianFit,
    runtime: Runtime,
    X: Any,
    offset: Any,
    n_samples: int,
    generator: np.random.Generator,
) -> Any:
    """A column for each draw. The levels of X that the fit did not see are drawn from the prior."""
    draws, basis = draw_coef(fit, n_samples, generator), fit.basis
    schema = with_levels_of(fit.schema, X, offset)
    if schema is not fit.schema:
        layout = replace(fit.layout, schema=schema)
        positions = layout.positions_of(fit.layout)
        basis = with_new_levels(basis, schema.design, positions)
        draws = fit.new_level_prior.join(draws, layout, basis, positions, generator)
    rule = PredictionRule(basis, draws, partial(_mean_of_each_draw, fit.family.link))
    names = [f"sample_{index}" for index in range(n_samples)]
    return map_rows(schema, X, partial(rule.of_source, runtime), names, offset=offset)


def _rule(fit: BayesianFit, function: OfMoments, output: Output | None) -> PredictionRule:
    finish = partial(_with_unseen_levels, 1 / fit.new_level_prior.precision, function)
    return PredictionRule(fit.basis, fit.coef, finish, fit.posterior.covariance, output)


def _with_unseen_levels(
    prior_variances: Floats, function: OfMoments, block: Block, eta: Floats, variance: Floats
) -> Array:
    if not np.isfinite(variance).all():
        raise NonFinite
    variance = np.maximum(variance, 0.0)
    if block.unseen is not None:
        variance += block.unseen.to_scipy().power(2) @ prior_variances
    return function(eta[0], variance)


def _averaged(average: OfMoments, transform: Transform, eta: Floats, variance: Floats) -> Array:
    return transform(average(eta, variance)[None])


def _limits(link: Link, level: float, eta: Floats, variance: Floats) -> Floats:
    return link.mean(interval(eta, np.sqrt(variance), level, math.inf))


def _mean_of_each_draw(link: Link, block: Block, eta: Floats, variance: Floats) -> Floats:
    return link.mean(eta.T)
