"""Optima that take many steps to reach, or that have a rival."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from textbook import slow, with_ones

from fastreg import BayesianLogisticRegression, LogisticRegression, RegressionMixture


@pytest.mark.parametrize("model", [LogisticRegression, BayesianLogisticRegression])
def test_more_columns_than_rows(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 450))
    y = X[:, 0] > rng.normal(size=50)
    fitted = model(alpha=1e-3, max_iter=60, backend="numpy").fit(X, y)
    residuals = y - expit(with_ones(X) @ fitted.params_)
    assert_allclose((X - X.mean(axis=0)).T @ residuals, 1e-3 * fitted.params_[1:], atol=1e-9)


def firth_objective(params, X, y):
    eta = with_ones(X) @ params
    information = with_ones(X).T * (expit(eta) * expit(-eta)) @ with_ones(X)
    return (np.logaddexp(0, eta) - y * eta).sum() - np.linalg.slogdet(information)[1] / 2


@pytest.mark.parametrize("n_rows", [300, *slow(12_000)])
@pytest.mark.parametrize("z", [0, 4, 20])
@pytest.mark.parametrize("far", [1e3, 1e8])
def test_firth_finds_the_lower_of_two_minima(backend, n_rows, z, far):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 2))
    y = rng.logistic(X @ [2 * z / n_rows**0.5, 0.5]) > 0
    others = LogisticRegression().fit(X[2:], y[2:]).params_
    X[:2, 0] = far, -far
    y[:2] = X[:2, 0] * others[1] > 0
    shares = np.r_[1, np.linspace(0, 4, 17) / abs(far * others[1])]
    least = min(firth_objective(others * [1, share, 1], X, y) for share in shares)
    found = LogisticRegression(firth=True, backend=backend).fit(X, y).params_
    assert firth_objective(found, X, y) <= least + 1e-6


@pytest.mark.parametrize("n_groups", [2, 3, 4])
def test_a_mixture_of_few_groups(n_groups):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=240), np.arange(240) % n_groups
    y = np.where(group == 0, 4 + 2 * x, -x) + rng.normal(size=240)
    model = RegressionMixture(2, random_state=0).fit(x[:, None], y, group=group)
    lines = [np.polyfit(x[rows], y[rows], 1)[::-1] for rows in (group > 0, group == 0)]
    assert_allclose(model.params_[model.coef_[:, 0].argsort()], lines, atol=1e-5)
