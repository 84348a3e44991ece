"""Twenty outcomes in one fit, against one outcome on the same columns."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name

import numpy as np

from benchmarks.answers import Answer, Recomputed
from benchmarks.registry import add, duration, figure, ratio
from benchmarks.settings import LINEAR
from benchmarks.workloads import Workload, rng

N_OUTCOMES = 20


@dataclass(frozen=True)
class Outcomes(Workload):
    @property
    def kind(self):
        return f"{N_OUTCOMES}-outcomes"

    def truth(self):
        """A row for each outcome."""
        return rng(2).normal(0, 1.5 / np.sqrt(self.n_columns), (N_OUTCOMES, self.n_columns + 1))


def fit(X, Y, path, **options):
    model = resolve_name(path)(**options).fit(X, Y)
    return Answer(np.array([model.params_, model.stderr_ * np.sqrt(len(X))]))


def normal_equations(workload):
    """The coefficients, and their standard errors scaled to about 1."""
    X, Y = workload.arrays("r")
    design = workload.design(X, [])
    inverse, (n, p) = np.linalg.inv(design.T @ design), design.shape
    params = inverse @ (design.T @ Y)
    variances = np.square(Y - design @ params).sum(axis=0) / (n - p)
    return np.array([params.T, np.sqrt(n * np.outer(variances, inverse.diagonal()))])


def declare(section):
    shape, many = (2_000_000, 24, "normal"), Recomputed(normal_equations)
    add("one_outcome", Workload(*shape), LINEAR)
    add("outcomes", Outcomes(*shape), replace(LINEAR, call=fit, check=many))
    row = f"{N_OUTCOMES} outcomes, {Outcomes(*shape).shape}"
    figure(section, row, "Time", lambda run: run.seconds("outcomes"), duration)
    figure(section, row, "Against", lambda _: "One outcome", str)
    figure(section, row, "Times as long", ratio("outcomes", "one_outcome"), at_most=4)
