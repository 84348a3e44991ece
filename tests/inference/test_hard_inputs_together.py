"""Masked rows, large origins and outliers, in the fits that treat them specially."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fastreg import LogisticRegression, PoissonRegression, RegressionMixture
from fastreg.exceptions import RankWarning


def test_masked_rows_do_not_hide_overdispersion():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50_000, 1)), rng.poisson(rng.gamma(1, 1, 50_000))
    kept = rng.random(50_000) < 0.01
    assert "overdispersion" in str(PoissonRegression().fit(X, y, 1.0 * kept).summary())


def test_a_mixture_advises_centring():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["t", "x", "y"])
    frame = frame.assign(t=1.7e9 + frame.t, g=["a", "b"] * 150)
    with pytest.warns(RankWarning, match="centre the column"):
        RegressionMixture(1, formula="y ~ g * t * x", random_state=0).fit(frame)


@pytest.mark.parametrize("n_rows", [3000, 12_000])
@pytest.mark.parametrize("smaller", [1e5, 3e5, 4e5])
def test_firth_beside_outliers_of_two_sizes(n_rows, smaller):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    y = 1.0 * (rng.logistic(6 / np.sqrt(n_rows) * x) > 0)
    x[:2], y[:2] = [1e6, smaller], 1
    X = np.column_stack([np.ones(n_rows), x])

    def objective(*coef):
        eta = X @ coef
        information = (X.T * expit(eta) * expit(-eta)) @ X
        return (np.logaddexp(0, eta) - y * eta).sum() - np.linalg.slogdet(information)[1] / 2

    intercept, slope = LogisticRegression(firth=True).fit(x[:, None], y).params_
    best = min(objective(intercept, other) for other in np.geomspace(1e-7, 1, 60))
    assert objective(intercept, slope) <= best + 1e-6


@pytest.mark.slow
def test_firth_prefers_a_start_that_converged():
    rng = np.random.default_rng(84)  # a case where one start runs out of iterations
    shape = rng.choice([8, 20, 60, 300]), rng.integers(1, 4)
    X = rng.standard_cauchy(shape) ** rng.choice([1, 3])
    y = 1 * (rng.logistic(X[:, 0]) > 0)
    y[:2] = 0, 1
    assert LogisticRegression(firth=True, backend="numpy").fit(X, y).converged_
