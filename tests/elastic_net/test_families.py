"""The elastic net under every family, against the optimality conditions in statsmodels' terms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from penalised_cases import violation
from scipy import optimize, stats
from sklearn.base import clone

from fastreg import GeneralizedLinearRegression, load, select_penalty
from fastreg.exceptions import SeparationWarning

families = pytest.importorskip("statsmodels.api").families
links = families.links
pytestmark = [
    pytest.mark.filterwarnings("ignore:The deviance is still falling"),
    pytest.mark.filterwarnings("ignore:The .* link function does not respect"),
]
CASES = {
    "gaussian": ({}, families.Gaussian),
    "gaussian-log": ({"link": "log"}, lambda: families.Gaussian(links.Log())),
    "gamma": ({}, lambda: families.Gamma(links.Log())),
    "gamma-inverse": ({"link": "inverse"}, families.Gamma),
    "inverse_gaussian": ({}, lambda: families.InverseGaussian(links.Log())),
    "tweedie": ({"power": 1.5}, lambda: families.Tweedie(var_power=1.5)),
    "quasipoisson-sqrt": ({"link": "sqrt"}, lambda: families.Poisson(links.Sqrt())),
    "negative_binomial": ({"theta": 2.0}, lambda: families.NegativeBinomial(alpha=0.5)),
    "binomial-probit": ({"link": "probit"}, lambda: families.Binomial(links.Probit())),
    "quasibinomial-cloglog": ({"link": "cloglog"}, lambda: families.Binomial(links.CLogLog())),
}


def draw(name, n_columns=6):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(240, n_columns))
    amounts = rng.gamma(2, np.exp(1 + X[:, 0] / 4 - X[:, 1] / 5) / 2)
    counts = rng.poisson(amounts)
    if "binomial-" in name:
        return X, 1.0 * (counts > 2)
    if name == "tweedie":
        return X, amounts * (counts > 0)
    return X, counts if name.startswith(("neg", "quasi")) else amounts


def case(name, **parameters):
    options, oracle = CASES[name]
    family = name.partition("-")[0]
    model = GeneralizedLinearRegression(family=family, l1_ratio=0.9, standardize=True, **options)
    return model.set_params(**parameters), oracle()


def slopes_under(oracle):
    def slopes(model, eta, y):
        mean = oracle.link.inverse(eta if eta.any() else oracle.link(np.full(eta.shape, y.mean())))
        return (mean - y[:, None]) / oracle.variance(mean) / oracle.link.deriv(mean)

    return slopes


@pytest.mark.parametrize("name", CASES)
def test_the_conditions_hold_and_the_model_saves(name, tmp_path):
    (X, y), (model, oracle) = draw(name), case(name, alpha=9.0)
    weights = np.arange(240) % 3 + 0.5
    model.fit(X, y, weights)
    assert violation(model, X, y, weights, slopes=slopes_under(oracle)) < 1e-8
    mean = model.predict(X)
    assert_allclose(model.deviance_, oracle.deviance(y, mean, weights))
    null = oracle.deviance(y, np.full(240, np.average(y, weights=weights)), weights)
    assert_allclose(model.null_deviance_, null)
    if not name.startswith(("neg", "binomial")):
        pearson, size = (
            weights @ ((y - mean) ** 2 / oracle.variance(mean)),
            model.params_.astype(bool),
        )
        assert pearson / (240 - size.sum() + 1) < model.dispersion_ <= pearson / (240 - size.sum())
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), mean)
    assert_allclose(loaded.score(X, y, weights), 1 - model.deviance_ / null)


@pytest.mark.parametrize("n_columns", [6, 500])
@pytest.mark.parametrize("name", ["gaussian", "tweedie"])
def test_the_held_out_deviance_is_the_familys(backend, name, n_columns):
    (X, y), (model, oracle) = draw(name, n_columns), case(name, backend=backend)
    held = np.arange(240) < 120
    result, expected = select_penalty(model, X, y, alphas=[40.0], fold=held), 0
    for rows in (held, ~held):
        own = clone(model).set_params(alpha=20.0).fit(X[~rows], y[~rows])
        assert violation(own, X[~rows], y[~rows], slopes=slopes_under(oracle)) < 1e-8
        expected += oracle.deviance(y[rows], own.predict(X[rows])) / 240
    assert_allclose(result.table_["deviance"], expected, rtol=1e-6)


def test_theta_is_likeliest_at_the_penalised_means():
    (X, y), (model, _) = draw("negative_binomial"), case("negative_binomial", theta="auto")
    best = select_penalty(model, X, y, alphas=8, random_state=0).best_
    mean = best.predict(X)

    def loss(theta):
        return -stats.nbinom.logpmf(y, theta, theta / (theta + mean)).sum()

    assert_allclose(best.theta_, optimize.minimize_scalar(loss, (1, 3)).x, rtol=1e-6)
    oracle = families.NegativeBinomial(alpha=1 / best.theta_)
    assert violation(best, X, y, slopes=slopes_under(oracle)) < 1e-8


def test_a_link_that_cannot_start_from_zero_needs_an_intercept():
    model, _ = case("gamma-inverse", alpha=1.0, fit_intercept=False)
    with pytest.raises(ValueError, match="needs an intercept"):
        model.fit(*draw("gamma"))


@pytest.mark.parametrize("ratio", [50, 300, 1e5])
@pytest.mark.parametrize("penalty", [{}, {"alpha": 1e-3, "l1_ratio": 1, "penalty_factor": [0]}])
@pytest.mark.parametrize(
    "family",
    [{"family": "inverse_gaussian"}, {"family": "tweedie", "power": 2.5}, {"link": "log"}],
    ids=str,
)
def test_a_rare_level_of_large_amounts_is_not_overshot(family, penalty, ratio):
    y, level = np.tile([1.0, 2, 3], 101), np.arange(303) >= 300
    model = GeneralizedLinearRegression(**family, **penalty)
    model.fit(level[:, None], y * np.where(level, ratio, 1))
    assert_allclose(model.params_, np.log([2, ratio]), rtol=1e-5)


def test_a_start_at_zero_far_from_y_reaches_the_optimum():
    X, y = draw("gamma")
    X[:, 2], y = 1.0, 1e4 * y
    model = GeneralizedLinearRegression(family="inverse_gaussian", fit_intercept=False)
    expected = model.fit(X, y).params_
    assert_allclose(
        model.set_params(alpha=1e-12, l1_ratio=1).fit(X, y).params_, expected, atol=1e-7
    )


def test_theta_is_estimated_beside_a_separated_level():
    X, y = draw("negative_binomial")
    X[:, 5] = (y == 0) & (np.arange(240) < 30)
    model = GeneralizedLinearRegression(family="negative_binomial")
    with pytest.warns(SeparationWarning):
        expected = model.fit(X, y).theta_
    with pytest.warns(SeparationWarning):
        model.set_params(alpha=1e-6, l1_ratio=1, penalty_factor={5: 0}).fit(X, y)
    assert_allclose(model.theta_, expected, rtol=1e-6)


def test_alphas_whose_held_out_means_are_invalid_are_counted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    model, y = case("gamma-inverse")[0], rng.gamma(2, np.exp(X @ [0.5, -0.3, 0]))
    with pytest.warns(UserWarning, match="of the 8 alphas, some held-out row"):
        select_penalty(model, X, y, alphas=8, random_state=0)
