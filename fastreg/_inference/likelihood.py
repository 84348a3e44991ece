"""The log-likelihoods of generalised linear models, under R's conventions."""

import math
from dataclasses import replace

import numpy as np

from fastreg._data import Block, Dataset, Totals, counted
from fastreg._engine import Engine
from fastreg._engine.engine import Sum
from fastreg._families import Distribution
from fastreg._fit import LikelihoodFit
from fastreg._solvers.glm import deviance
from fastreg._solvers.objective import Objective

_ROW_WORK = 1000


def log_likelihood(fit: LikelihoodFit) -> float:
    """At a dispersion, if there is one, of the mean deviance. NaN for a quasi-likelihood.

    A precision divides a Gaussian row's variance. Any other weight multiplies its log-likelihood.
    """
    distribution, totals = fit.family.distribution, fit.totals
    if not distribution.has_dispersion:
        return totals.log_constant - fit.loss
    constant, count = totals.log_constant, totals.weight
    if distribution.code_name == "gaussian" and not fit.has_frequency_weights:
        constant, count = totals.log_weight / 2, totals.n_rows
    return constant + distribution.dispersion_terms(deviance(totals, fit.loss), count)


def gain_over_poisson(engine: Engine, data: Dataset, fit: LikelihoodFit) -> float:
    """A negative binomial fit's log-likelihood, less that of Poisson counts with its means."""
    poisson = fit.family.with_parameter(math.inf)
    loss = Objective(engine, data.source, fit.basis, poisson).at(fit.coef[0], hessian=False).loss
    constant = totals_under(engine, data, poisson.distribution).log_constant
    return log_likelihood(fit) - (constant - loss)


def totals_under(engine: Engine, data: Dataset, distribution: Distribution) -> Totals:
    """The rows' totals, with the log-likelihood's constant at another value of the parameter."""

    def of_block(block: Block) -> Sum[float]:
        rows = counted(block)
        values, places = np.unique(np.asarray(rows.y), return_inverse=True)
        if not len(values):
            return Sum(0.0)
        constants = distribution.constants(values, None)[0]
        return Sum(math.fsum(constants * np.bincount(places, rows.row_weights())))

    total = engine.collect(data.source, of_block, row_work=_ROW_WORK)
    return replace(data.totals, log_constant=total.value)
