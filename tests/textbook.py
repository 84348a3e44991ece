"""Covariances written out as in a textbook, on whole matrices, and data for the three families."""

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from scipy.special import expit, softmax

from fastreg import LinearRegression, LogisticRegression, PoissonRegression

ESTIMATORS = {
    "linear": LinearRegression,
    "logistic": LogisticRegression,
    "binomial": LogisticRegression,
    "poisson": PoissonRegression,
    "multinomial": LogisticRegression,
}
COVARIANCES = ["HC0", "HC1", "HC2", "HC3", "cluster", "two-way", "HAC"]
LAGS = 3


def slow(*values):
    """Parameters of a test that cost too much to run in every environment."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def response(family, eta, rng):
    """y, with `trials` where the family has them, as arguments of `fit`."""
    if family == "linear":
        return {"y": eta + rng.normal(size=len(eta)) * (1 + np.abs(eta))}
    if family == "poisson":
        return {"y": rng.poisson(np.exp(eta + 1))}
    if family == "multinomial":
        return {"y": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(len(eta), 3))).argmax(axis=1)}
    if family == "logistic":
        return {"y": rng.binomial(1, expit(eta))}
    trials = rng.integers(1, 9, len(eta))
    return {"y": rng.binomial(trials, expit(eta)), "trials": trials}


def options(covariance, clusters):
    """The estimator's parameters, and the arguments of its fit."""
    if covariance in ("cluster", "two-way"):
        return {"cov_type": "cluster"}, {"cluster": clusters[: 1 + (covariance == "two-way")]}
    return {"cov_type": covariance, "hac_lags": LAGS if covariance == "HAC" else None}, {}


def derivatives(family, X, params, y, sample_weight=1.0, offset=0.0, trials=1.0):
    """Each row's residual (n, K) and curvature (n, K, K)."""
    eta = (np.atleast_2d(params) @ X.T + offset).T
    if family == "multinomial":
        p = softmax(np.column_stack([np.zeros(len(X)), eta]), axis=1)[:, 1:]
        residual = (y[:, None] == np.arange(1, p.shape[1] + 1)) - p
        curvature = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])
    else:
        eta, p = eta[:, 0], expit(eta[:, 0])
        mean, variance = {
            "linear": lambda: (eta, np.ones(len(X))),
            "poisson": lambda: (np.exp(eta), np.exp(eta)),
        }.get(family, lambda: (trials * p, trials * p * (1 - p)))()
        residual, curvature = (y - mean)[:, None], variance[:, None, None]
    weights = np.broadcast_to(sample_weight, len(X))
    return weights[:, None] * residual, weights[:, None, None] * curvature


def sandwich(family, covariance, X, params, clusters, **vectors):
    """X has its column of ones."""
    residual, curvature = derivatives(family, X, params, **vectors)
    (n, K), p = residual.shape, np.size(params)
    hessian = np.einsum("iab,ij,ik->ajbk", curvature, X, X, optimize=True).reshape(p, p)
    bread = np.linalg.inv(hessian)
    if covariance in ("HC2", "HC3"):
        V = np.einsum("ij,ajbk,ik->iab", X, bread.reshape(K, p // K, K, -1), X, optimize=True)
        left = np.eye(K) - curvature @ V
        if covariance == "HC2":
            left = left**0.5 if K == 1 else [fractional_matrix_power(one, 0.5) for one in left]
        residual = np.linalg.solve(np.real(left), residual[:, :, None])[:, :, 0]
    scores = (residual[:, :, None] * X[:, None, :]).reshape(n, p)

    def clustered(*labels):
        _, codes = np.unique(np.column_stack(labels), axis=0, return_inverse=True)
        sums = np.zeros((codes.max() + 1, p))
        np.add.at(sums, codes.ravel(), scores)
        factor = (n - 1) / (n - p) if family == "linear" else 1
        return sums.T @ sums * len(sums) / (len(sums) - 1) * factor

    meat = scores.T @ scores * (n / (n - p) if covariance == "HC1" else 1)
    if covariance == "cluster":
        meat = clustered(clusters[0])
    elif covariance == "two-way":
        meat = clustered(clusters[0]) + clustered(clusters[1]) - clustered(*clusters)
    elif covariance == "HAC":
        for lag in range(1, LAGS + 1):
            product = (1 - lag / (LAGS + 1)) * scores[lag:].T @ scores[:-lag]
            meat += product + product.T
    return bread @ meat @ bread


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def assert_same_covariance(actual, expected, tolerance=1e-8):
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance)
