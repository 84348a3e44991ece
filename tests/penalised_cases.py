"""Data for penalised fits, and their optimality conditions in plain NumPy."""

import numpy as np
from scipy import sparse
from scipy.special import softmax

from fastreg import LinearRegression, LogisticRegression, PoissonRegression

KINDS = {
    "linear": LinearRegression,
    "poisson": PoissonRegression,
    "logistic": LogisticRegression,
    "multinomial": LogisticRegression,
}


def draw(kind, n_rows=200, n_columns=8, seed=0, correlation=0.5, density=1.0):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n_rows, n_columns))
    X += np.sqrt(correlation) * rng.normal(size=(n_rows, 1))
    X *= rng.random(X.shape) < density
    eta = X[:, :3] @ [0.8, -0.6, 0.4][:n_columns]
    if kind == "linear":
        return X, eta + rng.normal(size=n_rows)
    if kind == "poisson":
        return X, rng.poisson(np.exp(eta))
    return X, np.digitize(eta + rng.logistic(size=n_rows), [0] if kind == "logistic" else [-1, 1])


def linear_predictors(model, X, params=None, offset=0.0):
    params = np.atleast_2d(model.params_ if params is None else params)
    eta = X @ params[:, int(model.fit_intercept) :].T + model.fit_intercept * params[:, 0]
    return eta + np.reshape(offset, (-1, 1))


def slopes(model, eta, y):
    """The derivatives of each row's loss in its linear predictors."""
    if isinstance(model, LogisticRegression):
        means = softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1)[:, 1:]
        return means - (y[:, None] == np.arange(1, eta.shape[1] + 1))
    return (np.exp(eta) if isinstance(model, PoissonRegression) else eta) - y[:, None]


def violation(model, X, y, weights=None, offset=0.0, slopes=slopes):
    """The worst failure of an optimality condition, over the size that its gradient could have."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)
    weights = np.ones(len(y)) if weights is None else weights
    scores = weights[:, None] * slopes(model, linear_predictors(model, X, offset=offset), y)
    centred = X - np.average(X, axis=0, weights=weights)
    scales = np.sqrt(np.average(centred**2, axis=0, weights=weights)) if model.standardize else 1.0
    factors = 1.0 if model.penalty_factor is None else np.asarray(model.penalty_factor)
    X, coef = centred if model.fit_intercept else X, np.atleast_2d(model.params_)[:, -X.shape[1] :]
    l1 = model.alpha * model.l1_ratio * factors * scales
    gradient = scores.T @ X + model.alpha * (1 - model.l1_ratio) * factors * scales**2 * coef
    failure = np.where(coef != 0, abs(gradient + l1 * np.sign(coef)), abs(gradient) - l1)
    worst = (failure / (np.sqrt(weights @ X**2) + 1e-30)).max()
    of_intercept = model.fit_intercept * abs(scores.sum(axis=0)).max() / np.sqrt(weights.sum())
    null = slopes(model, np.zeros(scores.shape), y)
    return max(worst, of_intercept) / np.sqrt(weights @ (null**2).sum(axis=1))


def deviances(model, eta, y):
    if isinstance(model, LogisticRegression):
        return -2 * np.log(softmax(np.pad(eta, ((0, 0), (1, 0))), axis=1)[np.arange(len(y)), y])
    if isinstance(model, PoissonRegression):
        mean = np.exp(eta[:, 0])
        return 2 * (y * np.log(np.maximum(y, 1) / mean) - y + mean)
    return (y - eta[:, 0]) ** 2


def table(n_rows=600, seed=0):
    """Columns with labels, one of whose levels comes late, and a column of folds."""
    rng = np.random.default_rng(seed)
    x, z, group = rng.normal(size=n_rows), rng.normal(5, 3, n_rows), rng.integers(3, size=n_rows)
    group[-n_rows // 8 :: 2] = 3
    y = x + 0.8 * (group == 1) - 0.5 * (group == 3) + rng.normal(size=n_rows)
    return {
        "x": x,
        "z": z,
        "g": np.array(list("abcd"))[group],
        "side": rng.choice(["left", "right"], n_rows),
        "y": y,
        "b": (y > 0).astype(int),
        "w": rng.integers(1, 4, n_rows).astype(float),
        "part": np.array(["p", "q", "r", "s"])[np.arange(n_rows) * 4 // n_rows],
        "firm": rng.integers(120, size=n_rows),
    }
