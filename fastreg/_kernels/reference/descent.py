"""Sweeps of stochastic gradient descent over a window of rows."""

from functools import lru_cache, partial

import numpy as np
from scipy.linalg.blas import dtrsv

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.reference.families import row_function, row_slopes
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._kernels.sweeps import (
    FACTOR_RANGE,
    NORM,
    OFFSET,
    WEIGHT,
    AveragedState,
    BatchState,
    ConstantStep,
    Gather,
    Schedule,
    Window,
    Y,
    run_rows,
)
from fastreg._kernels.terms import Tile, load
from fastreg._typing import Floats, Integers, Mask

_ONE_TRIAL = np.ones(1)


def gatherer(block: Block, basis: Basis, scale: Floats) -> Gather:
    return partial(_gather, block, basis, scale)


def _gather(block: Block, basis: Basis, scale: Floats, out: Floats, starts: Integers) -> int:
    if len(starts) * TILE_ROWS < block.n_rows:
        rows = (starts[:, None] + np.arange(TILE_ROWS)).ravel()
        block = block.take(rows[rows < block.n_rows])
    with np.errstate(all="ignore"):
        tile, out = load(block, basis), out[: block.n_rows]
        terms = np.multiply(tile.dense, scale[: basis.n_dense], out=tile.dense)
        out[:, : basis.n_dense], out[:, basis.n_dense : Y] = terms, 0.0
        out[:, Y], out[:, WEIGHT], out[:, OFFSET] = tile.y, tile.weights, tile.offset
        out[:, NORM] = np.einsum("ij,ij->i", terms, terms)
    return block.n_rows


def _in_order(window: Window) -> tuple[Tile, Floats]:
    """The rows as they are visited, and their squared norms."""
    rows = window.rows.take(window.order, axis=0)
    sparse = window.sparse.to_scipy()[window.order] if window.sparse else None
    tile = Tile(rows[:, :Y], sparse, rows[:, Y], rows[:, WEIGHT], rows[:, OFFSET], _ONE_TRIAL)
    return tile, rows[:, NORM]


def sweep_runs(state: AveragedState, window: Window, family: Family, schedule: Schedule) -> None:
    coef, average, counters = state
    visited, applied_at, pending_step, total, most = counters.tolist()
    batch_size, length = schedule.batch_size, run_rows(schedule.batch_size)
    is_svrg, penalised = len(schedule.snapshot) > 0, schedule.penalty.any()
    tile, norms = _in_order(window)
    derivatives, largest = row_function(family), family.distribution.largest_variance
    is_quadratic = is_svrg or family.is_linear
    n_rows, width = tile.dense.shape
    dense_coef, positions = coef[:width], np.arange(n_rows)
    steps = schedule.step / np.sqrt(1 + schedule.decay * (visited + positions // length * length))
    space = np.empty((length, length) if batch_size < length else 0)

    with np.errstate(all="ignore"):
        # Row i moves the coefficients by (bases[i] + gains[i] · xᵢᵀcoef) · xᵢ.
        curvatures, slopes = tile.weights.copy(), tile.weights * (tile.offset - tile.y)
        if is_svrg:
            eta, along = tile.times(np.array([schedule.snapshot, schedule.full_gradient]))
            eta = eta[None] + tile.offset
            curvatures = derivatives(eta, tile.y, tile.weights, _ONE_TRIAL)[2][0]
            slopes = -curvatures * along
        bounds = curvatures if is_quadratic else largest * tile.weights
        own = 1 / np.maximum(batch_size * bounds * norms, 1 / steps)
        bases, gains = own * slopes, own * curvatures
        for start in range(0, n_rows, length):
            run, step = slice(start, start + length), steps[start]
            X, base, gain = tile.dense[run], bases[run], gains[run]
            sparse = None if tile.sparse is None else tile.sparse[run]
            eta = X.dot(dense_coef) if sparse is None else X @ dense_coef + sparse @ coef[width:]
            if is_svrg:
                base *= pending_step + step * (positions[: len(X)] // batch_size * batch_size)
            if is_quadratic:
                moves = base + gain * eta
            else:
                eta += tile.offset[run]
                _, slope, second = derivatives(eta, tile.y[run], tile.weights[run], _ONE_TRIAL)
                np.maximum(second, largest * np.abs(slope), out=curvatures[run])
                moves, gain = own[run] * slope, own[run] * curvatures[run]

            # A move changes the slopes of the later batches: forward substitution.
            if batch_size < len(X):
                coupling = X.dot(X.T * gain, out=space if len(X) == length else None).T
                if sparse is not None:
                    coupling += gain[:, None] * (sparse @ sparse.T).toarray()
                if batch_size > 1:
                    coupling *= _in_later_batch(len(X), batch_size)
                moves = dtrsv(coupling, moves, lower=True, diag=True)
            dense_coef -= moves.dot(X)
            if sparse is not None:
                repeated = np.repeat(moves, np.diff(sparse.indptr))
                np.subtract.at(coef[width:], sparse.indices, repeated * sparse.data)

            visited, pending_step = visited + len(X), pending_step + step * len(X)
            if visited - applied_at >= schedule.period or visited == schedule.last:
                if is_svrg:
                    coef -= pending_step * schedule.full_gradient
                if penalised:
                    coef /= 1 + pending_step * schedule.penalty
                average += (1 - (applied_at / visited) ** 3) * (coef - average)
                applied_at, pending_step = visited, 0.0
        curvatures = curvatures * norms
        total, most = total + curvatures.sum(), max(most, curvatures.max())
        counters[:] = visited, applied_at, pending_step, total, most


@lru_cache(maxsize=4)
def _in_later_batch(n_rows: int, batch_size: int) -> Mask:
    batches = np.arange(n_rows) // batch_size
    return np.asarray(batches[:, None] > batches)


def sweep_batches(state: BatchState, window: Window, family: Family, rule: ConstantStep) -> None:
    coef, gradient, counters = state
    visited, in_batch, factor = int(counters[0]), int(counters[1]), float(counters[2])
    tile, _ = _in_order(window)
    (n_rows, width), sparse = tile.dense.shape, tile.sparse
    dense_coef, dense_gradient = coef[:, :width], gradient[:, :width]
    shrink = np.where(np.arange(width) < rule.intercept, 1.0, rule.shrink)
    start = 0
    with np.errstate(all="ignore"):
        while start < n_rows:
            stop = min(start + rule.batch_size - in_batch, n_rows)
            X = tile.dense[start:stop]
            eta = dense_coef @ X.T + tile.offset[start:stop]
            if sparse is not None:
                entries = slice(sparse.indptr[start], sparse.indptr[stop])
                rows = np.repeat(np.arange(len(X)), np.diff(sparse.indptr[start : stop + 1]))
                terms, values = width + sparse.indices[entries], sparse.data[entries]
                np.add.at(eta.T, rows, (factor * values * coef[:, terms]).T)
            slope = tile.weights[start:stop] * row_slopes(family, eta, tile.y[start:stop])[1]
            dense_gradient += slope @ X
            if sparse is not None:
                np.add.at(gradient.T, terms, (slope[:, rows] * values).T)

            start, visited, in_batch = stop, visited + len(X), in_batch + len(X)
            if in_batch < rule.batch_size and visited < rule.last:
                break
            dense_coef[:] = shrink * dense_coef - rule.rate / in_batch * dense_gradient
            dense_gradient[:] = 0.0
            if sparse is not None:
                factor *= rule.shrink
                if visited == rule.last or not 1 / FACTOR_RANGE < abs(factor) < FACTOR_RANGE:
                    coef[:, width:] *= factor
                    factor = 1.0
                touched = terms if in_batch == len(X) else np.arange(width, coef.shape[1])
                coef[:, touched] -= rule.rate / in_batch / factor * gradient[:, touched]
                gradient[:, touched] = 0.0
            in_batch = 0
    counters[:] = visited, in_batch, factor
