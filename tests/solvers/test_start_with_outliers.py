"""A start from a sample is given up if it fits a row outside the sample far too badly."""

import numpy as np
import pytest

from fastreg import PoissonRegression


@pytest.mark.parametrize(("value", "fit_intercept"), [(80.0, True), (200.0, False)])
def test_an_unsampled_outlier_among_rare_counts_costs_few_iterations(value, fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300_000, 12))
    if not fit_intercept:
        X[:, -1] = 1
    y = rng.poisson(np.exp(0.7 * (X[:, 0] + X[:, 1]) - 6.8))
    X[133], y[133] = 0, 0  # in the second tile, which no sample takes
    X[133, 0] = value

    model = PoissonRegression(fit_intercept=fit_intercept, max_iter=20).fit(X, y)

    assert model.converged_
    score = X.T @ (y - np.exp(X @ model.coef_ + model.intercept_))
    np.testing.assert_allclose(score, 0, atol=1e-7)
