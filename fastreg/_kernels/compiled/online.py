"""Per-sample descent in which each term has a step of its own."""

from typing import Any

import numpy as np

from fastreg._families import Family
from fastreg._kernels.compiled import links
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import ByFamily, row_slopes
from fastreg._kernels.compiled.jit import inner, kernel
from fastreg._kernels.compiled.tile import Sparse, entries
from fastreg._kernels.sweeps import (
    COUNT,
    FLOOR,
    OFFSET,
    PENALTY,
    SCRATCH,
    SQUARES,
    STEP_OVER_NEWTONS,
    WEIGHT,
    OnlineState,
    Window,
    Y,
    count_outputs,
)
from fastreg._typing import Floats, Integers

of_family: Any = None  # bound for each family


def count_entries(terms: Floats, window: Window) -> int:
    if window.sparse is None:
        return 0
    return int(_count_entries(terms, window.rows, tiles.open_sparse(window.sparse)))


@kernel
def _count_entries(terms: Floats, rows: Floats, sparse: Sparse) -> int:
    count = 0
    for i in range(len(rows)):
        for entry in entries(sparse, i):
            j, square = np.uintp(sparse.indices[entry]), rows[i, WEIGHT] * sparse.values[entry] ** 2
            terms[j, SQUARES] += square
            terms[j, COUNT] += square != 0
            count += square != 0
    return count


def sweep_terms(state: OnlineState, window: Window, family: Family, batch_size: int) -> None:
    n_curvatures = len(state.total_curvature)
    rows = window.rows, tiles.open_sparse(window.sparse), tiles.read_only(window.order)
    if n_curvatures == batch_size == 1:
        _BY_ROWS[family](state, *rows, family.is_linear)
        return
    batch = np.empty((2, min(batch_size, len(window.order)), n_curvatures))
    scratch = np.empty((3, count_outputs(n_curvatures)))
    _BY_BATCHES[family](state, *rows, family.is_linear, *batch, *scratch)


def _sweep_rows(
    state: OnlineState, rows: Floats, sparse: Sparse, order: Integers, is_linear: bool
) -> None:
    """The usual case, one output and one row at a time, whose sums stay in registers."""
    terms, steps = state.terms, state.steps
    for i in order:
        row, (first, count) = rows[i], _span(state, sparse, i)
        eta, reach = row[OFFSET], 0.0
        for entry in range(count):
            j, x = _entry(state, row, sparse, first, entry)
            known = steps[j, PENALTY] + steps[j, FLOOR] + terms[j, 1] * (1 / STEP_OVER_NEWTONS)
            steps[j, SCRATCH] = step = x / known
            eta, reach = eta + terms[j, 0] * x, reach + step * x
        mean = of_family(eta)[0]
        slope = mean - row[Y]
        curvature = 1.0 if is_linear else max(mean * (1 - mean), abs(slope) / 4)
        weight = row[WEIGHT] / (1 + row[WEIGHT] * curvature * reach)
        state.total_curvature[0] += weight * curvature
        for entry in range(count):
            j, x = _entry(state, row, sparse, first, entry)
            terms[j, 0] -= weight * slope * steps[j, SCRATCH]
            terms[j, 1] += weight * curvature * x * x


def _sweep_batches(
    state: OnlineState,
    rows: Floats,
    sparse: Sparse,
    order: Integers,
    is_linear: bool,
    slopes: Floats,
    curvatures: Floats,
    eta: Floats,
    direction: Floats,
    shares: Floats,
) -> None:
    terms, steps, n_outputs = state.terms, state.steps, len(eta)
    n_curvatures = len(state.total_curvature)
    for j in range(len(steps)):
        steps[j, SCRATCH] = 0.0
    # The scratch holds the sum of w |x| over the batch, which bounds how its rows interfere.
    for start in range(0, len(order), len(slopes)):
        batch = order[start : start + len(slopes)]
        for b in range(len(batch)):
            row, (first, count) = rows[batch[b]], _span(state, sparse, batch[b])
            for k in range(n_outputs):
                eta[k] = row[OFFSET]
            for entry in range(count):
                j, x = _entry(state, row, sparse, first, entry)
                steps[j, SCRATCH] += row[WEIGHT] * abs(x)
                for k in range(n_outputs):
                    eta[k] += terms[j, k] * x
            of_family(eta, row[Y], slopes[b])
            _bound_curvatures(eta, slopes[b], is_linear, curvatures[b])

        for b in range(len(batch)):
            row, (first, count) = rows[batch[b]], _span(state, sparse, batch[b])
            for k in range(n_outputs):
                eta[k] = 0.0
            for entry in range(count):
                j, x = _entry(state, row, sparse, first, entry)
                _solve(state, j, slopes[b], direction, shares)
                for k in range(n_outputs):
                    eta[k] += abs(x) * steps[j, SCRATCH] * direction[k]
            weight = row[WEIGHT] * _damping(eta, slopes[b], curvatures[b])
            for k in range(n_curvatures):
                slopes[b, k] *= weight
                curvatures[b, k] *= weight
                state.total_curvature[k] += curvatures[b, k]

        for b in range(len(batch)):
            row, (first, count) = rows[batch[b]], _span(state, sparse, batch[b])
            for entry in range(count):
                j, x = _entry(state, row, sparse, first, entry)
                _solve(state, j, slopes[b], direction, shares)
                for k in range(n_outputs):
                    terms[j, k] -= x * direction[k]

        for b in range(len(batch)):
            row, (first, count) = rows[batch[b]], _span(state, sparse, batch[b])
            for entry in range(count):
                j, x = _entry(state, row, sparse, first, entry)
                steps[j, SCRATCH] = 0.0
                for k in range(n_curvatures):
                    terms[j, n_outputs + k] += x * x * curvatures[b, k]


_BY_ROWS = ByFamily(_sweep_rows, lambda family: getattr(links, family.link.name))
_BY_BATCHES = ByFamily(_sweep_batches, row_slopes)


@inner
def _span(state: OnlineState, sparse: Sparse, row: int) -> tuple[int, int]:
    """Where a row's sparse entries begin, and its number of entries, the dense ones included."""
    if not len(sparse.indptr):
        return 0, state.n_dense
    return sparse.indptr[row], state.n_dense + sparse.indptr[row + 1] - sparse.indptr[row]


@inner
def _entry(
    state: OnlineState, row: Floats, sparse: Sparse, first: int, entry: int
) -> tuple[Any, float]:
    if entry < state.n_dense:
        return np.uintp(entry), row[entry]
    at = np.uintp(first + entry - state.n_dense)
    return np.uintp(state.n_dense + sparse.indices[at]), sparse.values[at]


@inner
def _bound_curvatures(means: Floats, slopes: Floats, is_linear: bool, out: Floats) -> None:
    baseline, of_baseline, first = 1.0, 0.0, len(out) - len(means)
    for k in range(len(means)):
        out[first + k] = 1.0 if is_linear else max(means[k] * (1 - means[k]), abs(slopes[k]) / 4)
        baseline, of_baseline = baseline - means[k], of_baseline - slopes[k]
    if first:
        out[0] = max(baseline * (1 - baseline), abs(of_baseline) / 4)


@inner
def _solve(state: OnlineState, j: int, slopes: Floats, out: Floats, shares: Floats) -> None:
    """`solve_by_term`, for one term."""
    n_outputs, penalty, floor = len(out), state.steps[j, PENALTY], state.steps[j, FLOOR]
    if n_outputs == 1:
        out[0] = slopes[0] / (penalty + floor + state.terms[j, 1] * (1 / STEP_OVER_NEWTONS))
        return
    factor = (n_outputs + 1) / n_outputs
    rest = factor * (floor + state.terms[j, n_outputs] * (1 / STEP_OVER_NEWTONS))
    common = 0.0
    for k in range(n_outputs):
        own = factor * (floor + state.terms[j, n_outputs + 1 + k] * (1 / STEP_OVER_NEWTONS))
        inverse = 1 / (penalty + own)
        shares[k], out[k] = own * inverse, slopes[k] * inverse
        common, rest = common + shares[k] * slopes[k], rest + penalty * shares[k]
    common = common / rest if rest else 0.0
    for k in range(n_outputs):
        out[k] += shares[k] * common


@inner
def _damping(change: Floats, slopes: Floats, curvatures: Floats) -> float:
    if len(change) == 1:
        fall, rise = slopes[0] * change[0], curvatures[0] * change[0] ** 2
    else:
        fall, total, weighted, squares = 0.0, curvatures[0], 0.0, 0.0
        for k in range(len(change)):
            fall, total = fall + slopes[k] * change[k], total + curvatures[k + 1]
            weighted += curvatures[k + 1] * change[k]
            squares += curvatures[k + 1] * change[k] ** 2
        rise = 2 * (squares - weighted**2 / total) if total else 0.0
    return fall / (fall + rise) if rise > 0 else 1.0
