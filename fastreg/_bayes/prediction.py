"""What a posterior predicts from each row's mean and variance: averages and credible intervals."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg._bayes.averages import AVERAGES
from fastreg._bayes.diagonal import DiagonalFit
from fastreg._bayes.fitted import BayesianFit
from fastreg._data import Block, NonFinite
from fastreg._families import Link
from fastreg._inference.distributions import critical_value, interval
from fastreg._inference.prediction import FittedRule, PredictionRule, Rule, Transform
from fastreg._kernels.outputs import LIMITS, Output
from fastreg._typing import Array, Floats

PosteriorFit = BayesianFit | DiagonalFit
OfMoments = Callable[[Floats, Floats], Array]  # of the linear predictor's means and variances


def averaging(fit: PosteriorFit, method: str, transform: Transform) -> Rule:
    """Predicts from the log odds of the probability's posterior mean."""
    output = transform if method == "probit" and isinstance(transform, Output) else None
    return FittedRule(fit, partial(_rule, partial(_averaged, AVERAGES[method], transform), output))


def credible_limits(fit: PosteriorFit, level: float, *, with_noise: bool = False) -> Rule:
    link, scale = fit.family.link, fit.noise.variance if fit.noise else 1.0
    output = None if fit.noise else Output(LIMITS, link, critical_value(level, fit.df))
    limits = partial(_limits, link, level, fit.df, scale, with_noise)
    return FittedRule(fit, partial(_rule, limits, output))


def _rule(function: OfMoments, output: Output | None, fit: PosteriorFit, n_rows: int) -> Rule:
    finish = partial(_with_unseen_levels, 1 / fit.new_level_prior.precision, function)
    if (covariance := fit.matrix_for(n_rows)) is None:
        return PredictionRule(fit.basis, fit.coef, partial(_with_own_variances, fit, finish))
    return PredictionRule(fit.basis, fit.coef, finish, covariance, output)


def _with_own_variances(
    fit: PosteriorFit, finish: Callable[..., Array], block: Block, eta: Floats, _: Floats
) -> Array:
    with np.errstate(all="ignore"):
        variance = fit.row_variances(block)
    return finish(block, eta, variance)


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


def _limits(
    link: Link, level: float, df: float, scale: float, noisy: bool, eta: Floats, variance: Floats
) -> Floats:
    variance = variance + noisy
    return link.mean(interval(eta, np.sqrt(np.where(variance > 0, scale, 0) * variance), level, df))
