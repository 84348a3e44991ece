"""Absorbed effects against fixest: the panels, how each library is called, and the exact answer.

Every job has two absorbed factors and errors clustered by the first. fixest has all the cores and
keeps its default tolerances, which are looser than fastreg's.
"""

import os
import tempfile
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from benchmarks.answers import Answer, Recomputed
from benchmarks.contenders import HERE, run
from benchmarks.registry import Case, add, race
from benchmarks.workloads import Workload, rng

N_YEARS, ROWS_PER_EMPLOYER = 18, 150
MOVING_SHARE, LONGEST_MOVE = 0.05, 5


@dataclass(frozen=True)
class Panel(Workload):
    """Units in each of some years; or workers, who now and then move to a near employer."""

    movers: bool = False

    @property
    def kind(self):
        return f"{'movers' if self.movers else 'panel'}-{self.outcome}"

    def table(self):
        generator, n_rows = rng(17), self.n_rows
        unit, other = np.divmod(np.arange(n_rows), N_YEARS)
        if self.movers:
            n_employers, shape = n_rows // ROWS_PER_EMPLOYER, (unit[-1] + 1, N_YEARS)
            moves = generator.integers(1, LONGEST_MOVE + 1, shape) * generator.choice(
                [-1, 1], shape
            )
            moves *= generator.random(shape) < MOVING_SHARE
            moves[:, 0] = generator.integers(n_employers, size=shape[0])
            other = (moves.cumsum(axis=1) % n_employers).ravel()[:n_rows]
        effects = sum(generator.normal(0, 0.4, codes.max() + 1)[codes] for codes in (unit, other))
        X = generator.normal(size=(self.n_columns, n_rows)) + effects / 2
        eta = generator.normal(0, 0.2, self.n_columns) @ X + effects
        is_count = self.outcome == "count"
        y = generator.poisson(np.exp(eta)) if is_count else eta + generator.normal(size=n_rows)
        slopes = {f"x{j}": column for j, column in enumerate(X, 1)}
        return pd.DataFrame({"y": y, "unit": unit, "other": other, **slopes})

    def load(self, layout):
        return self.table(), self.outcome


def with_dummies(workload):
    """The coefficients, then their errors, by reweighted least squares and a sparse factor."""
    table, is_count = workload.table(), workload.outcome == "count"
    while True:
        groups = [table.groupby(name).y for name in ("unit", "other")]
        kept = [
            (g.transform("size") > 1) & ((g.transform("sum") > 0) | (not is_count)) for g in groups
        ]
        if np.all(kept):
            break
        table = table[np.all(kept, axis=0)]
    X, y, rows = table.iloc[:, 3:].to_numpy(), table.y.to_numpy(float), np.arange(len(table))
    units, others = (
        sparse.csr_array((np.ones(len(rows)), (rows, pd.factorize(table[name])[0])))
        for name in ("unit", "other")
    )
    D = sparse.hstack([units, others[:, 1:]], format="csr")
    eta = np.log(y + 0.5) if is_count else y
    for _ in range(12 if is_count else 1):
        mean, weights = (np.exp(eta),) * 2 if is_count else (eta, np.ones(len(y)))
        columns, weighted = np.column_stack([X, eta + (y - mean) / weights]), D.T * weights
        factor = splu(sparse.csc_matrix(weighted @ D), "NATURAL", diag_pivot_thresh=0)
        within = columns - D @ factor.solve(weighted @ columns)
        bread = np.linalg.inv(within[:, :-1].T * weights @ within[:, :-1])
        coef = bread @ (within[:, :-1].T * weights @ within[:, -1])
        residual = within @ np.append(-coef, 1)
        eta = columns[:, -1] - residual
    scores = units.T @ (within[:, :-1] * (weights * residual)[:, None]) @ bread
    scale = len(scores) / (len(scores) - 1)
    if not is_count:
        scale *= (len(y) - 1) / (len(y) - X.shape[1] - others.shape[1])
    return np.append(coef, np.sqrt(scale * np.square(scores).sum(axis=0)))


def absorbing(table, outcome, **options):
    kind = resolve_name(f"fastreg.{'Poisson' if outcome == 'count' else 'Linear'}Regression")
    formula = f"y ~ {' + '.join(table.columns[3:])} | unit + other"
    model = kind(formula=formula, cov_type="cluster", **options).fit(table, cluster="unit")
    return Answer(np.append(model.params_, model.stderr_))


def fixest(table, outcome):
    """Timed inside R."""
    with tempfile.NamedTemporaryFile() as file:
        table.to_numpy(float).T.tofile(file.name)
        n_cores = len(os.sched_getaffinity(0))
        output = run("Rscript", HERE / "fixest.R", file.name, table.shape[1], outcome, n_cores)
    seconds, *values = map(float, output.split())
    return Answer(np.array(values), seconds=seconds)


JOBS = {
    "panel_linear": ("Clustered least squares, units and years", Panel(1_980_000, 5, "normal"), 3),
    "panel_poisson": ("Clustered Poisson, units and years", Panel(1_980_000, 5, "count"), 5),
    "movers": (
        "Workers and weakly connected employers",
        Panel(900_000, 5, "normal", movers=True),
        10,
    ),
}


def declare(section):
    ours = Case(
        "fastreg",
        "fastreg",
        absorbing,
        {},
        Recomputed(with_dummies, 1e-8),
        role="ours",
        rounds=(3, 200),
    )
    peer = Case("fixest", None, fixest, {}, Recomputed(with_dummies, 1e-4), rounds=(1, 1))
    for job, (title, workload, target) in JOBS.items():
        add(job, workload, ours, peer)
        race(section, title, job, target)
