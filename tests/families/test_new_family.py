"""A distribution or link is one class and its compiled form: here, a second Gamma and probit."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr, ndtri

from fastreg._data import Basis, Layout, Reading, read_training
from fastreg._engine import Engine
from fastreg._families import POISSON, Distribution, Family, Link, Mean
from fastreg._fit import LikelihoodFit
from fastreg._inference.sandwich import sandwich
from fastreg._solvers.glm import fit_glm, null_loss

sm = pytest.importorskip("statsmodels.api")
ROOT_TWO, ROOT_TWO_PI = math.sqrt(2), math.sqrt(2 * math.pi)


class Gamma(Distribution):
    name, has_dispersion = "test_gamma", True

    def variance(self, mean, complement):
        return mean**2

    def variance_slope(self, mean, complement):
        return 2 * mean

    def loss(self, y, trials, mean, complement):
        return y / mean + trials * np.log(mean)

    def constants(self, y, trials):
        return -np.log(y), -1 - np.log(y)

    def draw(self, rng, mean, trials, sigma):
        return rng.exponential(mean)


def gamma(y, trials, mean, complement, parameter):
    return y / mean + trials * np.log(mean), mean * mean, 2 * mean


class Probit(Link):
    name, means = "test_probit", (0.0, 1.0)

    def __call__(self, mean):
        return ndtri(mean)

    def mean(self, eta):
        return ndtr(eta)

    def inverse(self, eta):
        return Mean(ndtr(eta), ndtr(-eta), np.exp(-(eta**2) / 2) / ROOT_TWO_PI)

    def slope_change(self, eta, mean, step):
        return -eta * mean.slope * step


def probit(eta):
    density = math.exp(-eta * eta / 2) / ROOT_TWO_PI
    return math.erfc(-eta / ROOT_TWO) / 2, math.erfc(eta / ROOT_TWO) / 2, density


def probit_second(eta, mean, complement, slope):
    return -eta * slope


@pytest.mark.slow
@pytest.mark.parametrize("names", [("test_gamma", "log"), ("binomial", "test_probit")])
def test_it_fits_through_the_same_solver_and_errors(backend, names, monkeypatch):
    if backend == "numba":
        from fastreg._kernels.compiled import distributions, jit, links

        monkeypatch.setattr(distributions, Gamma.name, jit.in_order(gamma), raising=False)
        monkeypatch.setattr(links, Probit.name, jit.in_order(probit), raising=False)
        second = jit.in_order(probit_second)
        monkeypatch.setattr(links, f"{Probit.name}_second", second, raising=False)
    rng, family = np.random.default_rng(0), Family.named(*names)
    X = rng.normal(size=(500, 2))
    y = family.distribution.draw(rng, family.link.mean(X @ [0.5, -0.3]), np.ones(1), 1.0)
    is_gamma = family.distribution.has_dispersion
    kind, link = ("Gamma", "Log") if is_gamma else ("Binomial", "Probit")
    oracle = getattr(sm.families, kind)(getattr(sm.families.links, link)())
    model = sm.GLM(y, sm.add_constant(X), oracle)
    expected = model.fit(tol=1e-15, scale=1.0, tol_criterion="params", maxiter=50)

    engine, data = Engine(backend, 1), read_training(X, y, Reading(POISSON.distribution))
    fit = fit_glm(engine, data, Basis(True, np.zeros(2)), family, max_iter=100, tol=1e-10)
    bread, scores = fit.estimate.factor.inverse(), model.score_obs(expected.params, scale=1.0)
    assert_allclose(fit.estimate.raw()[0], expected.params, rtol=1e-7)
    assert_allclose(bread, expected.cov_params(), rtol=1e-6)
    gain = 2 * (null_loss(engine, data, family) - fit.loss)
    assert_allclose(gain, expected.null_deviance - expected.deviance)
    basis, coef, factor = vars(fit.estimate).values()
    shared = {"cov_type": "HC0"}, Layout(data.schema, 1), family, basis, coef
    whole = LikelihoodFit(*shared, factor=factor, totals=data.totals, loss=fit.loss)
    robust = sandwich(engine, data, whole)[0].robust
    assert_allclose(robust, bread @ scores.T @ scores @ bread, rtol=1e-6)
