"""Measure how far the approximate posteriors are from the truth: the tables of docs/bayesian.md.

PYTHONPATH=tests python -m bayes.approximation_errors
"""

from functools import cache

import numpy as np
from bayes.truth import on_grid, prior_precision, with_ones
from scipy.special import expit, ndtri
from sklearn.metrics import log_loss
from wide_data import batches, rows_of, zipf

from fastreg import BayesianLogisticRegression

METHODS = ("laplace", "variational")
# The rows, and the true intercept.
GRID_CASES = {"30 rows": (30, -0.5), "300": (300, -0.5), "3,000": (3000, -0.5), "rare": (3000, -5)}


@cache
def _grid_case(n_rows, intercept):
    """Rows at 30 normal quantiles, with a slope of 1, and their exact posterior."""
    X, trials = ndtri((np.arange(30.0)[:, None] + 0.5) / 30), np.full(30, n_rows // 30)
    y = np.random.RandomState(0).binomial(trials, expit(intercept + X[:, 0]))
    return X, y, trials, on_grid(with_ones(X), y, prior_precision(X), trials)


def grid_errors(case, method):
    """The worst errors, of two coefficients and of predictions for x from −3 to 3."""
    X, y, trials, exact = _grid_case(*GRID_CASES[case])
    model = BayesianLogisticRegression(method=method).fit(X, y, trials=trials)
    deviation, new = np.sqrt(exact.cov.diagonal()), np.linspace(-3, 3, 25)[:, None]
    ratios = model.stderr_ / deviation - 1
    errors = {
        "mean": abs((model.params_ - exact.mean) / deviation).max(),
        "deviation": ratios[abs(ratios).argmax()],
        "correlation": model.cov_[0, 1] / model.stderr_.prod() - exact.cov[0, 1] / deviation.prod(),
        "evidence": model.log_evidence_ - exact.log_evidence,
    }
    for predictive in ("map", "probit", "quadrature"):
        found = model.set_params(predictive=predictive).predict_proba(new)[:, 1]
        errors[predictive] = abs(found - exact.proba(with_ones(new))).max()
    return errors


def update_errors(n_rows, intercept, method="laplace"):
    """Thirty updates of `n_rows` rows and five columns, against one fit of them all."""
    rng = np.random.RandomState(0)
    X = rng.normal(size=(30, n_rows, 5))
    y = rng.rand(30, n_rows) < expit(intercept + X @ np.linspace(-0.5, 0.5, 5))
    daily = BayesianLogisticRegression(method=method)
    for day in zip(X, y, strict=True):
        daily.partial_fit(*day)
    whole = BayesianLogisticRegression(method=method).fit(X.reshape(-1, 5), y.ravel())
    return {
        "mean": abs((daily.params_ - whole.params_) / whole.stderr_).max(),
        "deviation": abs(daily.stderr_ / whole.stderr_ - 1).max(),
        "evidence": daily.log_evidence_ - whole.log_evidence_,
    }


def coverage(n_rows, intercept, method, n_fits=1000):
    """The share of 95% intervals that hold the truth, when three slopes come from the prior."""
    rng, hits = np.random.RandomState(0), []
    for _ in range(n_fits):
        slopes, X = rng.normal(0, 0.5, 3), rng.normal(size=(n_rows + 3, 3))
        proba = expit(intercept + X @ slopes)
        y = rng.rand(n_rows + 3) < proba
        model = BayesianLogisticRegression(alpha=4.0, method=method).partial_fit(X[3:], y[3:])
        limits = np.stack([model.conf_int()[1:], model.predict_interval(X[:3])])
        truth = np.stack([slopes, proba[:3]])
        hits.append((limits[..., 0] < truth) & (truth < limits[..., 1]))
    return dict(zip(("slopes", "probabilities"), np.mean(hits, axis=(0, 2)), strict=True))


def diagonal_errors(design, n_batches, n_fits=40):
    """Against the full posterior of all the rows, with coefficients drawn from the prior."""
    rng, found = np.random.default_rng(0), []
    for _ in range(n_fits):
        X = DESIGNS[design](rng, 6000)
        truth = rng.normal(0, 0.5, X.shape[1])
        rates = expit(X @ truth - 2)
        y = rng.random(6000) < rates
        full = BayesianLogisticRegression(alpha=4.0).fit(X[:5000], y[:5000])
        diagonal = BayesianLogisticRegression(alpha=4.0, covariance="diagonal")
        for batch in batches(X[:5000], y[:5000], 5000 // n_batches):
            diagonal.partial_fit(*batch)
        losses = [log_loss(y[5000:], each.predict_proba(X[5000:])) for each in (diagonal, full)]
        errors = {
            "log loss": losses[0] - losses[1],
            "least sd ratio": (diagonal.stderr_ / full.stderr_)[1:].min(),
        }
        for name, model in ("diagonal", diagonal), ("full", full):
            low, high = model.conf_int()[1:].T
            errors[f"{name} coefficients"] = np.mean((low < truth) & (truth < high))
            low, high = model.predict_interval(X[5000:]).T
            errors[f"{name} probabilities"] = np.mean((low < rates[5000:]) & (rates[5000:] < high))
        found.append(errors)
    return {key: np.mean([errors[key] for errors in found]) for key in found[0]}


def _levels(*widths):
    firsts = np.cumsum([0, *widths[:-1]])
    return lambda rng, n: rows_of(
        np.column_stack([zipf(rng, w + 1, n) for w in widths]) + firsts, sum(widths)
    )


def _nested(rng, n):
    advert = zipf(rng, 301, n)
    return rows_of(np.column_stack([advert, 300 + advert % 100]), 400)


DESIGNS = {
    "crossed": _levels(300, 40, 3),
    "nested": _nested,
    "independent": lambda rng, n: rng.normal(size=(n, 10)),
    "correlated": lambda rng, n: (
        0.9**0.5 * rng.normal(size=(n, 1)) + 0.1**0.5 * rng.normal(size=(n, 10))
    ),
}


def _show(errors, *labels):
    print(*labels, *(f"{key} {value:.3g}" for key, value in errors.items()), sep=" | ")


if __name__ == "__main__":
    for method in METHODS:
        for case in GRID_CASES:
            _show(grid_errors(case, method), "grid", method, case)
    for case in ((100, -0.5), (1000, -0.5), (1000, -4), (10_000, -4)):
        _show(update_errors(*case), "updates", *case)
    for method in METHODS:
        for case in ((50, -0.5), (500, -0.5), (2000, -4)):
            _show(coverage(*case, method), "coverage", method, *case)
    for design in DESIGNS:
        for n_batches in (1, 50):
            _show(diagonal_errors(design, n_batches), "diagonal", design, n_batches)
