"""Sparse and arriving data: its workloads, how each library is called, and the checks."""

import time
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.answers import Answer
from benchmarks.workloads import Workload, cached, rng

BATCH_ROWS = 1000
HELD_OUT = 20_000


@dataclass(frozen=True)
class Documents(Workload):
    """TF-IDF of 45 words each, Zipf-distributed over hashed columns."""

    outcome: str = "documents"
    deviation: float = 6.0  # of the true coefficients
    intercept: float = 0.0

    def matrix(self, n_rows):
        shares = np.cumsum(np.arange(1.0, self.n_columns + 1) ** -1.1)
        ranks = np.searchsorted(shares, shares[-1] * rng(0).random((n_rows, 45)))
        counts = indicator_rows(rng(1).permutation(self.n_columns)[ranks], self.n_columns)
        return TfidfTransformer().fit_transform(counts)

    @cached_property
    def rows(self):
        """Those to fit, then those that are held out."""
        X = self.matrix(self.n_rows + HELD_OUT)
        scores = X @ rng(2).normal(0, self.deviation, self.n_columns)
        y = rng(3).random(len(scores)) < expit(scores - scores.mean() + self.intercept)
        return (X[:-HELD_OUT], y[:-HELD_OUT]), (X[-HELD_OUT:], y[-HELD_OUT:])

    def load(self, layout):
        X, y = self.rows[0]
        if layout == "batches":
            starts = range(0, len(y), BATCH_ROWS)
            return [[part[start : start + BATCH_ROWS] for start in starts] for part in (X, y)]
        return X, y


@dataclass(frozen=True)
class Clicks(Documents):
    """A user, an advert and a placement in each row, each Zipf-distributed."""

    outcome: str = "clicks"
    deviation: float = 0.6
    intercept: float = -2.4

    def matrix(self, n_rows):
        widths = np.array([0.9 * self.n_columns, 0.1 * self.n_columns - 20, 20]).round().astype(int)
        levels = (widths ** rng(0).random((n_rows, 3))).astype(int) - 1
        return indicator_rows(levels + np.cumsum(widths) - widths, self.n_columns)


@dataclass(frozen=True)
class Users(Workload):
    """A frame in which every row has a user of its own, and one in ten a click."""

    outcome: str = "users"

    def load(self, layout):
        users = rng(0).permutation(self.n_rows)
        users = [f"user {number}" for number in users] if layout == "text" else users
        return pd.DataFrame({"user": users}), np.arange(self.n_rows) % 10 == 0


def indicator_rows(columns, width):
    starts = np.arange(0, columns.size + 1, columns.shape[1])
    X = sparse.csr_matrix((np.ones(columns.size), columns.ravel(), starts), (len(columns), width))
    X.sum_duplicates()
    return X


def log_loss(eta, y):
    return np.logaddexp(0, eta) - y * eta


@dataclass(frozen=True)
class LeastObjective:
    """The penalised log loss is above its minimum by at most `bound` of itself."""

    intercept_alpha: float = 0.0  # the other coefficients have 1
    bound: float = 1e-9

    def exact(self, workload):
        def solve():
            start, options = np.zeros(workload.n_columns + 1), {"ftol": 1e-15, "gtol": 1e-9}
            return minimize(self._at, start, (workload,), "L-BFGS-B", True, options=options).fun

        return np.load(cached(workload.path(f"least-{self.intercept_alpha}.npy"), solve))

    def error(self, answer, workload):
        return abs(self._at(answer.values, workload)[0] / self.exact(workload) - 1)

    def _at(self, params, workload):
        X, y = workload.rows[0]
        eta = params[0] + X @ params[1:]
        pull = np.append(self.intercept_alpha * params[0], params[1:])
        errors = expit(eta) - y
        return log_loss(eta, y).sum() + pull @ params / 2, np.append(
            errors.sum(), errors @ X
        ) + pull


@dataclass(frozen=True)
class HeldOut:
    """The "error" is the mean log loss of new rows, averaged over any posterior."""

    bound: float = float("inf")

    def exact(self, workload):
        return None

    def error(self, answer, workload):
        X, y = workload.rows[1]
        eta = answer.values[0] + X @ answer.values[1:]
        if answer.stderr is not None:
            variance = answer.stderr[0] ** 2 + X.power(2) @ answer.stderr[1:] ** 2
            eta /= np.sqrt(1 + np.pi * variance / 8)
        return log_loss(eta, y).mean()


def stream(X, y, path, **options):
    """The time is that of one batch."""
    model, start = resolve_name(path)(**options), time.perf_counter()
    for batch in zip(X, y, strict=True):
        model.partial_fit(*batch, classes=[False, True])
    seconds = (time.perf_counter() - start) / len(y)
    return Answer(
        np.append(model.intercept_, model.coef_), getattr(model, "stderr_", None), seconds
    )


def mean_penalty(workload):
    """What scikit-learn calls a summed penalty of 1."""
    return {"alpha": 1 / workload.n_rows}


def row_by_row(X, y, path, **options):
    """Half of the rows at once, then the others singly. The time is that of one update."""
    model, half = resolve_name(path)(**options), len(y) // 2
    model.fit(X[:half], y[:half])
    start = time.perf_counter()
    for row in range(half, len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    seconds = (time.perf_counter() - start) / (len(y) - half)
    return Answer(model.params_ if hasattr(model, "params_") else model.coef_, seconds=seconds)


def count_rows(X, y, path, **options):
    """A fit whose memory is measured, so its coefficients are left unread."""
    return Answer(resolve_name(path)(**options).fit(X, y).n_obs_)
