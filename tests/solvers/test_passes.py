"""How many passes over all the rows Newton's method takes, and that they end at the optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fastreg import LogisticRegression
from fastreg._engine import passes


def full_passes(monkeypatch, shape, seed):
    """A letter for each: H with the Hessian, and g for the gradient alone."""
    rng, log, derivatives = np.random.default_rng(seed), [], passes.derivatives

    def logged(*arguments, hessian, every, **options):
        log.append("" if every > 1 else "H" if hessian else "g")
        return derivatives(*arguments, hessian=hessian, every=every, **options)

    monkeypatch.setattr(passes, "derivatives", logged)
    X = rng.normal(size=shape)
    y = X @ rng.normal(size=shape[1]) / shape[1] ** 0.5 > rng.logistic(size=len(X))
    model = LogisticRegression(backend="numpy").fit(X, y)

    X = np.column_stack([np.ones(len(X)), X])
    mean = expit(X @ model.params_)
    covariance = np.linalg.inv(X.T * (mean * (1 - mean)) @ X)
    assert_allclose(covariance @ (X.T @ (y - mean)), 0, atol=1e-13)
    assert_allclose(model.stderr_, covariance.diagonal() ** 0.5, rtol=1e-9)
    return "".join(log)


@pytest.mark.parametrize("seed", range(3))
def test_few_columns_take_three_passes(monkeypatch, seed):
    assert full_passes(monkeypatch, (200_000, 8), seed) == "HHH"


@pytest.mark.parametrize("seed", range(3))
def test_many_columns_take_one_hessian_of_all_the_rows(monkeypatch, seed):
    assert full_passes(monkeypatch, (8000, 150), seed).lstrip("g") == "H"
