"""Posteriors found without fastreg: by textbook formulas on a plain matrix, and on a grid."""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, gammaln, log_expit, logsumexp


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def prior_precision(X, alpha=0.1, intercept_alpha=1e-4, weights=None):
    """Of (intercept, slopes), where the intercept's prior is on the predictor at the means."""
    means = np.average(with_ones(X), axis=0, weights=weights)
    slopes = np.r_[0.0, np.broadcast_to(alpha, X.shape[1])]
    return np.diag(slopes) + intercept_alpha * np.outer(means, means)


def log_likelihood(eta, y, trials=1):
    """Summed over the last axis."""
    constant = gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
    return (constant + y * log_expit(eta) + (trials - y) * log_expit(-eta)).sum(axis=-1)


def laplace(design, y, precision, mean=0.0, trials=1, offset=0.0):
    """SciPy's trust region finds the mode, and plain Newton steps polish it."""
    mean = np.broadcast_to(mean, design.shape[1]).astype(float)

    def loss(w):
        misfit = (w - mean) @ precision @ (w - mean) / 2
        return misfit - log_likelihood(design @ w + offset, y, trials)

    def gradient(w):
        return design.T @ (trials * expit(design @ w + offset) - y) + precision @ (w - mean)

    def hessian(w):
        eta = design @ w + offset
        return design.T * (trials * expit(eta) * expit(-eta)) @ design + precision

    w = minimize(loss, mean, jac=gradient, hess=hessian, method="trust-exact").x
    for _ in range(5):
        w = w - np.linalg.solve(hessian(w), gradient(w))
    occam = (np.linalg.slogdet(precision)[1] - np.linalg.slogdet(hessian(w))[1]) / 2
    return SimpleNamespace(
        mean=w, precision=hessian(w), cov=np.linalg.inv(hessian(w)), log_evidence=occam - loss(w)
    )


def jaakkola_jordan(design, y, precision=None, hyperprior=None, n_rounds=3000):
    """The plain updates under a zero-mean prior: `precision`, or αI with α ~ Gamma(*hyperprior)."""
    size, xi, alpha = design.shape[1], np.ones(len(y)), 1.0
    for _ in range(n_rounds):
        prior = alpha * np.eye(size) if hyperprior else precision
        slope = np.tanh(xi / 2) / (4 * xi)
        cov = np.linalg.inv(prior + 2 * design.T * slope @ design)
        mean = cov @ design.T @ (y - 0.5)
        second = cov + np.outer(mean, mean)
        xi = np.sqrt(((design @ second) * design).sum(axis=1))
        if hyperprior:
            shape, rate = hyperprior[0] + size / 2, hyperprior[1] + second.trace() / 2
            alpha = shape / rate
    bound = (log_expit(xi) - xi / 2 + slope * xi**2).sum()
    bound += (np.linalg.slogdet(cov)[1] + mean @ np.linalg.solve(cov, mean)) / 2
    if hyperprior:
        bound += hyperprior[0] * np.log(hyperprior[1]) - gammaln(hyperprior[0])
        bound += gammaln(shape) - shape * np.log(rate) + alpha * second.trace() / 2
    else:
        bound += np.linalg.slogdet(precision)[1] / 2
    return SimpleNamespace(mean=mean, cov=cov, log_evidence=bound, alpha=alpha)


def on_grid(design, y, precision, trials=1, n_nodes=161, reach=12):
    """The exact posterior of two coefficients, over `reach` of Laplace's deviations each way."""
    guide = laplace(design, y, precision, trials=trials)
    axis, root = np.linspace(-reach, reach, n_nodes), np.linalg.cholesky(guide.cov)
    nodes = guide.mean + np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2) @ root.T
    log_joint = log_likelihood(nodes @ design.T, y, trials)
    log_joint += (np.linalg.slogdet(precision)[1] - ((nodes @ precision) * nodes).sum(axis=1)) / 2
    cell = (axis[1] - axis[0]) ** 2 * np.linalg.det(root) / (2 * np.pi)
    mass = np.exp(log_joint - logsumexp(log_joint))
    mean = mass @ nodes
    return SimpleNamespace(
        mean=mean,
        cov=(nodes - mean).T * mass @ (nodes - mean),
        log_evidence=logsumexp(log_joint) + np.log(cell),
        proba=lambda rows: expit(rows @ nodes.T) @ mass,
    )


def simulate(n_rows=300, n_columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    y = rng.random(n_rows) < expit(X @ np.linspace(1, -0.5, n_columns) - 0.5)
    return X + np.arange(1, n_columns + 1), y.astype(int)


def assert_posterior(model, expected, rtol=1e-7):
    """The mean is judged in posterior deviations, and the covariance as a correlation."""
    deviation = np.sqrt(expected.cov.diagonal())
    assert abs((model.params_ - expected.mean) / deviation).max() < rtol
    assert abs((model.cov_ - expected.cov) / np.outer(deviation, deviation)).max() < rtol
    np.testing.assert_allclose(model.stderr_, deviation, rtol=rtol)


def posterior_of(model):
    return SimpleNamespace(mean=model.params_, cov=model.cov_)
