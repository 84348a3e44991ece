"""Per-sample descent in which each term has a step of its own."""

import numpy as np
from scipy import sparse

from fastreg._families import Family
from fastreg._kernels.reference.families import row_slopes
from fastreg._kernels.sweeps import (
    COUNT,
    FLOOR,
    OFFSET,
    PENALTY,
    SQUARES,
    STEP_OVER_NEWTONS,
    WEIGHT,
    OnlineState,
    Window,
    Y,
    count_outputs,
    solve_by_term,
)
from fastreg._typing import Floats, Integers


def count_entries(terms: Floats, window: Window) -> int:
    if window.sparse is None:
        return 0
    part = window.sparse.trimmed()
    squares = np.repeat(window.rows[:, WEIGHT], np.diff(part.indptr)) * part.values**2
    np.add.at(terms[:, SQUARES], part.indices, squares)
    np.add.at(terms[:, COUNT], part.indices[squares != 0], 1.0)
    return int(np.count_nonzero(squares))


def sweep_terms(state: OnlineState, window: Window, family: Family, batch_size: int) -> None:
    rows, n_outputs = window.rows[window.order], count_outputs(len(state.total_curvature))
    matrix = sparse.csr_array(rows[:, : state.n_dense])
    if window.sparse:
        matrix = sparse.hstack([matrix, window.sparse.to_scipy()[window.order]], format="csr")
    owners = np.repeat(np.arange(len(rows)), np.diff(matrix.indptr))
    coef, sums = state.terms[:, :n_outputs], state.terms[:, n_outputs:SQUARES]
    load = np.zeros(len(coef))

    with np.errstate(all="ignore"):
        for start in range(0, len(rows), batch_size):
            batch = rows[start : start + batch_size]
            entries = slice(matrix.indptr[start], matrix.indptr[start + len(batch)])
            row, j, x = owners[entries] - start, matrix.indices[entries], matrix.data[entries]

            eta = _sum_by_row(x * coef[j].T, row, len(batch)) + batch[:, OFFSET]
            means, slopes = row_slopes(family, eta, batch[:, Y])
            curvatures = np.ones(eta.shape) if family.is_linear else _bounded(means, slopes)
            np.add.at(load, j, batch[row, WEIGHT] * abs(x))

            known = state.steps[j, FLOOR] + sums[j].T / STEP_OVER_NEWTONS
            directions = solve_by_term(state.steps[j, PENALTY], known, slopes[:, row])
            change = _sum_by_row(abs(x) * load[j] * directions, row, len(batch))
            weights = batch[:, WEIGHT] * _damping(change, slopes, curvatures)

            np.subtract.at(coef, j, (weights[row] * x * directions).T)
            np.add.at(sums, j, (x * x * (weights * curvatures)[:, row]).T)
            state.total_curvature[:] += curvatures @ weights
            load[j] = 0.0


def _sum_by_row(values: Floats, row: Integers, n_rows: int) -> Floats:
    if n_rows == 1:
        return np.asarray(values.sum(axis=1, keepdims=True))
    return np.array([np.bincount(row, each, n_rows) for each in values])


def _bounded(means: Floats, slopes: Floats) -> Floats:
    """Each class's curvature, which for a confidently misclassified row needs a lower bound."""
    if len(means) > 1:
        means = np.vstack([1 - means.sum(axis=0), means])
        slopes = np.vstack([slopes.sum(axis=0), slopes])
    return np.asarray(np.maximum(means * (1 - means), abs(slopes) / 4))


def _damping(change: Floats, slopes: Floats, curvatures: Floats) -> Floats:
    """The share of the `change` in each row's η that an implicit step would make."""
    fall = (slopes * change).sum(axis=0)
    rise = (curvatures[-len(change) :] * change**2).sum(axis=0)
    if len(change) > 1:
        rise = 2 * (rise - (curvatures[1:] * change).sum(axis=0) ** 2 / curvatures.sum(axis=0))
    return np.where(rise > 0, fall / (fall + rise), 1.0)
