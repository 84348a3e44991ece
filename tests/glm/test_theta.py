"""The negative binomial's θ."""

import numpy as np
import pytest
from glm_cases import draw, ours
from numpy.testing import assert_allclose
from scipy import optimize, stats
from textbook import with_ones

from fastreg import PoissonRegression
from fastreg.exceptions import SeparationWarning


def automatic(link="log", **options):
    return ours("negative_binomial", link, theta="auto", **options)


def log_likelihood(theta, y, mean, weights):
    return weights @ stats.nbinom(theta, theta / (theta + mean)).logpmf(y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("theta", "size"), [(0.05, 5), (1, 0.5), (30, 200), (2, 1e8)])
def test_it_maximises_the_likelihood_jointly(theta, size, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(500, 2)), rng.uniform(0.5, 2, 500)
    y = rng.poisson(size * np.exp(X[:, 0] / 2) * rng.gamma(theta, 1 / theta, 500))
    model = automatic().fit(X, y, weights)
    mean = model.predict(X)

    def loss(log_theta):
        return -log_likelihood(np.exp(log_theta), y, mean, weights)

    best = optimize.minimize_scalar(loss, bounds=(-6, 8), options={"xatol": 1e-9})
    assert model.converged_
    assert_allclose(
        model.theta_, np.exp(best.x), rtol=2e-3 if size > 1e6 else 1e-5
    )  # SciPy's noise
    assert_allclose([model.log_likelihood_, model.aic_], [-best.fun, 8 + 2 * best.fun], rtol=1e-7)
    score = with_ones(X).T @ (weights * (y - mean) / (1 + mean / model.theta_))
    assert_allclose(score, 0, atol=1e-6)
    assert not model.summary().notes


def test_it_agrees_with_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    X, y, _ = draw("negative_binomial", "log")
    oracle = sm.NegativeBinomial(y, with_ones(X))
    expected = oracle.fit([1.4, 0, 0, 0.5], method="newton", tol=1e-12, disp=False)
    model = automatic().fit(X, y)
    assert_allclose([*model.params_, 1 / model.theta_], expected.params, rtol=1e-7)
    assert_allclose([model.aic_, model.bic_], [expected.aic, expected.bic], rtol=1e-10)


def test_without_overdispersion_the_fit_is_poissons():
    X, _, _ = draw("poisson", "log")
    y = np.random.default_rng(0).binomial(8, 0.5 + X[:, 0] / 5)
    with pytest.warns(UserWarning, match="no overdispersion"):
        model = automatic().fit(X, y)
    expected = PoissonRegression().fit(X, y)
    assert (model.theta_, model.converged_) == (np.inf, True)
    for name in ("params_", "stderr_", "deviance_", "null_deviance_", "log_likelihood_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-9)


@pytest.mark.filterwarnings("ignore:The counts show no overdispersion")
def test_poisson_counts_are_nearly_always_said_to_be_so():
    fits = [automatic().fit(*draw("poisson", "log", seed=seed)[:2]) for seed in range(40)]
    assert all(model.converged_ for model in fits)
    assert 5 < sum(np.isinf(model.theta_) for model in fits) < 35
    assert sum("overdispersion" in str(model.summary()) for model in fits) >= 35


def test_a_level_of_zeros_leaves_theta_to_the_other_rows():
    X, y, _ = draw("negative_binomial", "log")
    flag = np.arange(len(y)) < 9
    with pytest.warns(SeparationWarning, match="x2"):
        model = automatic().fit(np.column_stack([X, flag]), y * ~flag)
    expected = automatic().fit(X[9:], y[9:])
    assert_allclose([*model.params_[:3], model.theta_], [*expected.params_, expected.theta_], 1e-6)
    assert_allclose(model.stderr_[:3], expected.stderr_, rtol=1e-6)


def test_a_poisson_summary_names_the_families_for_overdispersion():
    X, y, _ = draw("negative_binomial", "log")
    for model in (PoissonRegression(), ours("poisson", "log")):
        assert '"quasipoisson" or "negative_binomial"' in model.fit(X, y).summary().notes[0]
    assert not ours("quasipoisson", "log").fit(X, y).summary().notes
