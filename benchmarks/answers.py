"""Exact answers in plain NumPy, independent of every contender, and the checks against them.

A check's `error` is a distance from the exact answer, and `bound` is the most that it accepts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.special import expit, logsumexp

from benchmarks.workloads import LINE_NOISE, LINES, cached

BLOCK_ROWS = 20_000


@dataclass(frozen=True)
class Answer:
    values: np.ndarray  # for a regression, the intercept and then the coefficients
    stderr: np.ndarray | None = None
    seconds: float | None = None  # where only a part of the call counts


@dataclass(frozen=True)
class Optimum:
    """Coefficients to `bound`; standard errors, where given, to a relative 10 × `bound`."""

    alpha: float = 0.0
    intercept_alpha: float = 0.0
    centred: bool = False  # whether the intercept's prior sits at the column means
    repeats: int = 1  # how many times the contender sees each row
    bound: float = 1e-7

    def exact(self, workload):
        path = workload.path(f"exact-{self.alpha}-{self.intercept_alpha}-{self.centred}.npy")
        return np.load(cached(path, lambda: self._solve(workload)))

    def error(self, answer, workload):
        params, stderr = self.exact(workload)
        errors = [np.abs(answer.values - params).max()]
        if answer.stderr is not None:
            if workload.outcome == "normal":  # the residual variance divides by n − p
                n, p = workload.n_rows, len(params)
                stderr *= np.sqrt((n - p) / (self.repeats * n - p))
            else:
                stderr /= np.sqrt(self.repeats)
            errors.append(np.abs(answer.stderr / stderr - 1).max() / 10)
        return np.max(errors)

    def _solve(self, workload):
        """Newton's method from the true coefficients."""
        params = workload.truth()
        origin = np.eye(len(params))[0]
        prior = self.alpha * np.diag(1 - origin)
        if self.centred:
            origin[1:] = workload.arrays("r")[0].mean(axis=0)
        prior += self.intercept_alpha * np.outer(origin, origin)
        for _ in range(30):
            gradient, hessian, squares = derivatives(workload, params)
            step = np.linalg.solve(hessian + prior, gradient + prior @ params)
            params = params - step
            if np.abs(step).max() < 1e-10:
                variances = np.diag(np.linalg.inv(hessian + prior))
                if workload.outcome == "normal":
                    variances = variances * squares / (workload.n_rows - len(params))
                return params, np.sqrt(variances)
        raise RuntimeError(f"no exact answer for {workload}")


def derivatives(workload, params):
    """The negative log-likelihood's gradient and Hessian, and the residual sum of squares."""
    X, y = workload.arrays("r")
    indicators = [
        sparse.eye_array(count, format="csr")[:, 1:][codes]
        for count, codes in zip(workload.levels, workload.codes(), strict=True)
    ]
    dummies = sparse.hstack(indicators, format="csr") if indicators else None
    gradient = hessian = squares = 0
    for start in range(0, len(y), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        design = np.column_stack([np.ones(len(y[rows])), X[rows]])
        if dummies is not None:
            design = sparse.hstack([sparse.csr_array(design), dummies[rows]], format="csr")
        mean, variance = moments(workload.outcome, design @ params)
        residuals = mean - y[rows]
        scaled = design * np.sqrt(variance)[:, None]
        gradient += design.T @ residuals
        hessian += scaled.T @ scaled
        squares += residuals @ residuals
    return gradient, hessian.toarray() if sparse.issparse(hessian) else hessian, squares


def moments(outcome, predictor):
    if outcome == "normal":
        return predictor, np.ones_like(predictor)
    if outcome == "count":
        return (np.exp(predictor),) * 2
    probability = expit(predictor)
    return probability, probability * (1 - probability)


@dataclass(frozen=True)
class BestLines:
    """The log-likelihood per row falls short of EM's from the true lines by at most `bound`."""

    bound: float = 1e-7

    def exact(self, workload):
        return np.load(cached(workload.path("exact.npy"), lambda: self._solve(workload)))

    def error(self, answer, workload):
        return np.maximum(self.exact(workload) - expectation(workload, answer.values)[0], 0)

    def _solve(self, workload):
        count = workload.n_lines
        lines = np.column_stack([LINES[:count], [LINE_NOISE] * count, [1 / count] * count])
        previous = -np.inf
        while True:
            log_likelihood, grams = expectation(workload, lines)
            if log_likelihood - previous < 1e-9:
                return log_likelihood
            previous = log_likelihood
            for line, gram in zip(lines, grams, strict=True):
                line[:2] = np.linalg.solve(gram[:2, :2], gram[:2, 2])
                line[2] = np.sqrt((gram[2, 2] - line[:2] @ gram[:2, 2]) / gram[0, 0])
                line[3] = gram[0, 0] / workload.n_rows


def expectation(workload, lines):
    """The mean log-likelihood, and each line's weighted Gram matrix of (1, x, y).

    A row of `lines` is an intercept, a slope, a sigma and a weight.
    """
    X, y = workload.arrays("r")
    intercept, slope, sigma, weight = lines.T[:, :, None]
    total = grams = 0
    for start in range(0, len(y), BLOCK_ROWS):
        x_part, y_part = X[start : start + BLOCK_ROWS, 0], y[start : start + BLOCK_ROWS]
        z = (y_part - intercept - slope * x_part) / sigma
        joint = np.log(weight / (sigma * np.sqrt(2 * np.pi))) - z**2 / 2
        density = logsumexp(joint, axis=0)
        columns = np.stack([np.ones_like(x_part), x_part, y_part])
        total += density.sum()
        grams += (np.exp(joint - density)[:, None] * columns) @ columns.T
    return total / len(y), grams


@dataclass(frozen=True)
class Recomputed:
    """The answer equals `formula(workload)`, relative to the largest value."""

    formula: Callable
    bound: float = 1e-9

    def exact(self, workload):
        path = workload.path(f"{self.formula.__name__}.npy")
        return np.load(cached(path, lambda: self.formula(workload)))

    def error(self, answer, workload):
        expected = self.exact(workload)
        return np.abs(answer.values - expected).max() / np.abs(expected).max()


def n_rows(workload):
    return workload.n_rows


def last_row_quadratic(workload):
    row = np.r_[1, workload.arrays("r")[0][-1]]
    return np.array([left * right for left, right in combinations_with_replacement(row, 2)])
