"""The summary notes counts that vary more than the model says, and only those."""

import re

import numpy as np
import pytest

from fastreg import LogisticRegression, PoissonRegression


def noted(model):
    found = re.search(r"about ([\d.]+) times", " ".join(model.summary().notes))
    return found and float(found[1])


@pytest.mark.parametrize("mean", [0.1, 1, 30])
def test_counts_at_any_mean(mean):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    for _ in range(5):
        assert not noted(PoissonRegression().fit(X, rng.poisson(mean * np.exp(X[:, 0] / 2))))
    model = PoissonRegression().fit(X, rng.negative_binomial(mean / 2, 1 / 3, 4000))
    assert noted(model) == pytest.approx(3, rel=0.3)


def test_successes_in_trials():
    rng = np.random.default_rng(0)
    X, trials = rng.normal(size=(1000, 1)), np.full(1000, 21)
    assert not noted(LogisticRegression().fit(X, rng.binomial(21, 0.2, 1000), trials=trials))
    y = rng.binomial(21, rng.beta(2, 7, 1000))  # the trials' correlation is 1 / 10
    assert noted(LogisticRegression().fit(X, y, trials=trials)) == pytest.approx(3, rel=0.15)
    assert not noted(LogisticRegression().fit(X, y % 2, trials=trials // 21))


def test_weights_are_no_overdispersion():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(1000, 1)), rng.uniform(0.01, 50, 1000)
    assert not noted(PoissonRegression().fit(X, rng.poisson(2 * exposure) / exposure, exposure))
    y, repeats = np.unique(rng.poisson(3, 5000), return_counts=True)
    assert not noted(PoissonRegression(weight_kind="frequency").fit(y[:, None] % 2, y, repeats))


def test_a_robust_fit_is_not_told_to_be_robust():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 1)), rng.geometric(0.1, 500)
    model = PoissonRegression().fit(X, y)
    assert "Use cov_type" in " ".join(model.summary().notes)
    robust = model.with_covariance(X, y, cov_type="HC1")
    assert noted(robust)
    assert "Use cov_type" not in " ".join(robust.summary().notes)
