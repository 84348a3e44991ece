"""Exact answers in plain NumPy, independent of every contender, and the checks against them.

A check's `error` is a distance from the exact answer, and `bound` is the most that it accepts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import expit, logsumexp, softmax

from benchmarks.workloads import POWERS, cached

CHECKED_ROWS = slice(None, None, 1009)  # of a prediction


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
    cov_type: str | None = None  # "HC1" or "cluster", for least squares
    any_order: bool = False  # each library orders a formula's terms in its own way
    bound: float = 1e-7

    def exact(self, workload):
        path = workload.path(f"exact-{self.alpha}-{self.intercept_alpha}-{self.centred}.npy")
        params, stderr = np.load(cached(path, lambda: self._solve(workload)))
        if self.cov_type:
            path = workload.path(f"{self.cov_type}.npy")
            stderr = np.load(cached(path, lambda: self._robust_stderr(workload, params)))
        return params, stderr

    def error(self, answer, workload):
        arrange = np.sort if self.any_order else np.asarray
        params, stderr = map(arrange, self.exact(workload))
        errors = [np.abs(arrange(answer.values) - params).max()]
        if answer.stderr is not None:
            if workload.outcome == "normal":  # the residual variance divides by n − p
                n, p = workload.n_rows, len(params)
                stderr *= np.sqrt((n - p) / (self.repeats * n - p))
            else:
                stderr /= np.sqrt(self.repeats)
            errors.append(np.abs(arrange(answer.stderr) / stderr - 1).max() / 10)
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
            if np.abs(step).max() < 1e-8:  # each step gains two digits or more
                variances = np.diag(np.linalg.inv(hessian + prior))
                if workload.outcome in ("normal", *POWERS):
                    variances = variances * squares / (workload.n_rows - len(params))
                return params, np.sqrt(variances)
        raise RuntimeError(f"no exact answer for {workload}")

    def _robust_stderr(self, workload, params):
        X, y = workload.arrays("r")
        design = workload.design(X, [])
        n, p = design.shape
        bread = np.linalg.inv(design.T @ design)
        scores, factor = design * (y - design @ params)[:, None], n / (n - p)
        if self.cov_type == "cluster":
            labels = np.unique(workload.labels(), return_inverse=True)[1]
            scores = np.column_stack([np.bincount(labels, column) for column in scores.T])
            factor = len(scores) / (len(scores) - 1) * (n - 1) / (n - p)
        return np.sqrt(factor * np.diag(bread @ (scores.T @ scores) @ bread))


def derivatives(workload, params):
    """The negative log-likelihood's gradient and expected Hessian, and Pearson's χ²."""
    _, y = workload.arrays("r")
    gradient = hessian = squares = 0
    for rows, design in workload.designs():
        mean, variance = moments(workload.outcome, design @ params)
        residuals = mean - y[rows]
        ratio = mean / variance if workload.outcome in POWERS else 1.0  # μ′ / V
        scaled = design * (ratio * np.sqrt(variance))[:, None]
        gradient += design.T @ (residuals * ratio)
        hessian += scaled.T @ scaled
        squares += residuals @ (residuals / variance if workload.outcome in POWERS else residuals)
    return gradient, hessian.toarray() if sparse.issparse(hessian) else hessian, squares


def moments(outcome, predictor):
    if outcome == "normal":
        return predictor, np.ones_like(predictor)
    if outcome == "count":
        return (np.exp(predictor),) * 2
    if outcome in POWERS:
        return np.exp(predictor), np.exp(POWERS[outcome] * predictor)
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
        count = workload.n_components
        lines = np.column_stack([workload.truth(), [workload.noise] * count, [1 / count] * count])
        previous = -np.inf
        while True:
            log_likelihood, grams, shares = expectation(workload, lines)
            if log_likelihood - previous < 1e-9:
                return log_likelihood
            previous, lines[:, -1] = log_likelihood, shares
            for line, gram in zip(lines, grams, strict=True):
                line[:-2] = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
                line[-2] = np.sqrt((gram[-1, -1] - line[:-2] @ gram[:-1, -1]) / gram[0, 0])


def expectation(workload, lines):
    """The mean log-likelihood, each line's weighted Gram matrix of (1, x, y), and its share.

    A row of `lines` is the coefficients, a sigma and a weight. No group may span two blocks.
    """
    _, y = workload.arrays("r")
    params, sigma, weight = np.split(lines, [-2, -1], axis=1)
    total = grams = counts = 0
    for rows, design in workload.designs():
        z = (y[rows] - params @ design.T) / sigma
        by_row = -np.log(sigma * np.sqrt(2 * np.pi)) - z**2 / 2
        joint = np.log(weight) + by_row.reshape(len(lines), -1, workload.group_size).sum(axis=2)
        density = logsumexp(joint, axis=0)
        posterior = np.exp(joint - density)
        columns = np.vstack([design.T, y[rows]])
        total += density.sum()
        counts += posterior.sum(axis=1)
        grams += (posterior.repeat(workload.group_size, axis=1)[:, None] * columns) @ columns.T
    return total / len(y), grams, counts / counts.sum()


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


def probabilities(workload):
    design = workload.design(workload.arrays("r")[0][CHECKED_ROWS], [])
    predictor = design @ Optimum().exact(workload)[0]
    return expit(np.column_stack([-predictor, predictor]))


def marginal_effects(workload):
    """The mean slopes in x0 and x1, by central differences, then the first factor's contrasts."""
    params, step = Optimum().exact(workload)[0], 1e-5

    def total(X, codes):
        return expit(workload.design(X, codes) @ params).sum()

    effects = 0
    for _, X, codes in workload.blocks():
        shifts = step * np.eye(X.shape[1])[:2]
        slopes = [(total(X + h, codes) - total(X - h, codes)) / (2 * step) for h in shifts]
        by_level = [total(X, [np.full(len(X), k), *codes[1:]]) for k in range(workload.levels[0])]
        effects += np.r_[slopes, np.subtract(by_level[1:], by_level[0])]
    return effects / workload.n_rows


def multinomial_hc0(workload):
    """The robust standard errors, at the optimum that Newton's method reaches from the truth."""
    X, y = workload.arrays()
    design, params = workload.design(X, []), workload.truth()
    observed = np.eye(workload.n_classes)[y, 1:]

    def by_class(weights):
        return (weights[:, :, None] * design[:, None]).reshape(len(y), -1)

    while True:
        expected = softmax(np.pad(design @ params.T, [(0, 0), (1, 0)]), axis=1)[:, 1:]
        scores, weighted = by_class(observed - expected), by_class(expected)
        diagonal = np.split(weighted.T @ design, len(params))
        bread = np.linalg.inv(block_diag(*diagonal) - weighted.T @ weighted)
        step = bread @ scores.sum(axis=0)
        if np.abs(step).max() < 1e-10:
            return np.sqrt(np.diag(bread @ (scores.T @ scores) @ bread)).reshape(params.shape)
        params = params + step.reshape(params.shape)


def multinomial_clustered(workload):
    """With a cluster for each row, only the factor G / (G − 1) differs from HC0."""
    return Recomputed(multinomial_hc0).exact(workload) / np.sqrt(1 - 1 / workload.n_rows)
