"""Least squares for each of many groups, whose rows are interleaved.

fastreg gives standard errors too; polars-ds gives the coefficients alone.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.answers import Answer
from benchmarks.registry import Case, add, race
from benchmarks.workloads import Workload, cached, named_columns, rng

N_GROUPS, GROUP_ROWS = 11_000, 450


@dataclass(frozen=True)
class Grouped(Workload):
    def labels(self):
        return rng(4).permutation(self.n_rows) % (self.n_rows // GROUP_ROWS)

    def load(self, layout):
        X, y = self.arrays()
        return pl.DataFrame({**named_columns(X), "y": y, "group": self.labels()}), "y"


@dataclass(frozen=True)
class EachGroup:
    """Coefficients to `bound`, and any standard errors to a relative `bound`, against a loop."""

    bound: float = 1e-9

    def exact(self, workload):
        return np.load(cached(workload.path("by-group.npy"), lambda: self._solve(workload)))

    def error(self, answer, workload):
        params, stderr = self.exact(workload)
        of_errors = 0.0 if answer.stderr is None else np.abs(answer.stderr / stderr - 1).max()
        return max(np.abs(answer.values - params).max(), of_errors)

    def _solve(self, workload):
        (X, y), labels, found = workload.arrays(), workload.labels(), []
        for rows in np.split(labels.argsort(), np.bincount(labels).cumsum()[:-1]):
            inverse = np.linalg.pinv(design := workload.design(X[rows], []))
            params = inverse @ y[rows]
            variance = np.square(y[rows] - design @ params).sum() / (len(rows) - len(params))
            found.append([params, np.sqrt(variance * np.square(inverse).sum(axis=1))])
        return np.swapaxes(found, 0, 1)


def ours(frame, y):
    from fastreg import LinearRegression, fit_by

    fits = fit_by(LinearRegression(), frame, y, by="group")
    return Answer(fits.params_, fits.stderr_)


def polars_ds(frame, y):
    from polars_ds import lin_reg

    params = lin_reg(*frame.drop(y, "group").columns, target=y, add_bias=True).alias("params")
    found = frame.group_by("group").agg(params).sort("group")["params"]
    return Answer(np.roll(found.list.to_array(frame.width - 1).to_numpy(), 1, axis=1))


def declare(section):
    cases = Case("fastreg", "fastreg", ours, role="ours"), Case("polars_ds", "polars_ds", polars_ds)
    add("groups", Grouped(N_GROUPS * GROUP_ROWS, 5, "normal"), *cases, check=EachGroup())
    race(section, f"Least squares for each of {N_GROUPS:,} groups", "groups", 3)
