"""Sweeps of stochastic gradient descent over a window of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import FUSED_TILES, ByFamily, linear, row_slopes
from fastreg._kernels.compiled.jit import inner, kernel
from fastreg._kernels.compiled.micro import copy, fill, use_widest_vectors
from fastreg._kernels.compiled.rows import (
    copy_row,
    dot,
    dot_four,
    move,
    move_and_dot,
    read_four,
    store_four_rows,
)
from fastreg._kernels.compiled.tile import Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._kernels.sweeps import (
    APPLIED_AT,
    FACTOR,
    FACTOR_RANGE,
    IN_BATCH,
    MOST_CURVATURE,
    NORM,
    OFFSET,
    PENDING_STEP,
    TOTAL_CURVATURE,
    VISITED,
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
from fastreg._typing import Floats, Integers

_ROWS_AHEAD = 12
_LONG_ROW = 16


def gatherer(block: Block, basis: Basis, scale: Floats) -> Gather:
    tile, loader, _ = tiles.prepare(block, basis)
    inputs, n_dense, scale = loader.columns[:0], basis.n_dense, tiles.read_only(scale)
    # Long, contiguous rows are copied, rather than transposed twice.
    is_plain = basis.degree == 1 and basis.rotation is None
    if loader.row_major and is_plain and len(basis.shift) >= _LONG_ROW:
        inputs, n_dense = loader.columns[4:], 0
        loader = loader._replace(columns=loader.columns[:4], row_major=False)

    def gather(out: Floats, starts: Integers) -> int:
        own = tiles.new_tile(n_dense, tile.ahead)
        return int(_gather(own, loader, inputs, scale, tiles.read_only(starts), out))

    return gather


@kernel
def _gather(
    tile: Tile, loader: Loader, inputs: Integers, scale: Floats, starts: Integers, out: Floats
) -> int:
    fetched = 1 + 2 * len(tile.ahead) // TILE_ROWS  # half a tile, in fours
    first, width = loader.intercept, len(scale)
    shift, input_scale, constant = loader.shift[4:], scale[first:], scale[0] * first
    filled = 0
    for k in range(len(starts)):
        start, following = starts[k], starts[min(k + 1, len(starts) - 1)]
        n_rows = tiles.load(tile, loader, start, following)
        for i in range(0, 0 if len(inputs) else n_rows, 4):
            tiles.read_ahead(tile, fetched)
            store_four_rows(out[filled + i :], tile.terms, tile.vectors, i, scale, width)
        for i in range(n_rows if len(inputs) else 0):
            row, later = out[filled + i], i + _ROWS_AHEAD
            ahead = start + later if later < TILE_ROWS else following + later - TILE_ROWS
            address, stride, code = inputs[0, 0], inputs[0, 1], inputs[0, 2]
            row[0] = constant
            copy_row(
                row[first:],
                address + (start + i) * stride,
                code,
                shift,
                input_scale,
                len(inputs),
                address + ahead * stride,
            )
            norm = row[first + len(inputs)] + constant * constant
            for j in range(3):  # the padding, or places that are written next
                row[first + len(inputs) + j] = 0.0
            row[Y], row[WEIGHT] = tile.vectors[tiles.Y, i], tile.vectors[tiles.WEIGHTS, i]
            row[OFFSET], row[NORM] = tile.vectors[tiles.OFFSET, i], norm
        filled += n_rows
    return filled


def _unpacked(window: Window) -> tuple[Floats, Sparse, Integers]:
    return window.rows, tiles.open_sparse(window.sparse), tiles.read_only(window.order)


@inner
def _sparse_dot(sparse: Sparse, row: int, coef: Floats, width: int) -> float:
    total = 0.0
    if len(sparse.indptr):
        for entry in range(sparse.indptr[row], sparse.indptr[row + 1]):
            total += sparse.values[entry] * coef[width + sparse.indices[entry]]
    return total


@inner
def _sparse_move(sparse: Sparse, row: int, coef: Floats, width: int, distance: float) -> None:
    if len(sparse.indptr):
        for entry in range(sparse.indptr[row], sparse.indptr[row + 1]):
            coef[width + sparse.indices[entry]] -= distance * sparse.values[entry]


class _RunScratch(NamedTuple):
    """The first two fields are what a family's row function reads of a tile."""

    vectors: Floats
    work: Floats
    eta: Floats
    curvature: Floats
    read: Floats  # what `read_four` gives for a tile
    curvatures: Floats  # the sum and the largest so far, for each place in a tile
    addresses: Integers  # of four spare rows, the run's, then those of the next run
    batch_starts: Floats  # for each row of a run
    bases: Floats  # row i of a run moves the coefficients by (bases[i] + gains[i] · xᵀcoef) · x
    gains: Floats
    result: Floats


_NORM, _DOT, _COUPLING = 3, 4, 5  # rows of `_RunScratch.read`


def sweep_runs(state: AveragedState, window: Window, family: Family, schedule: Schedule) -> None:
    space, length = tiles.scratch(19), run_rows(schedule.batch_size)
    space[tiles.TRIALS] = 1.0
    addresses = np.empty(4 + 2 * length + 8, dtype=np.int64)
    parts = space[:4], space[4:8], space[8:9], space[9:10], space[10:17], space[17:]
    batch_starts, bases, gains = np.zeros((3, length))
    run = _RunScratch(*parts, addresses, batch_starts, bases, gains, np.zeros(4))
    bound = 0.0 if family.is_linear else family.distribution.largest_variance
    _RUNS[family](state, *_unpacked(window), window.rows.ctypes.data, schedule, bound, run)


of_family: Any = linear  # bound for each family: its tile function, or its slopes


def _sweep_runs(
    state: AveragedState,
    rows: Floats,
    sparse: Sparse,
    order: Integers,
    address: int,
    schedule: Schedule,
    largest_curvature: float,
    run: _RunScratch,
) -> None:
    use_widest_vectors()
    coef, counters, width = state.coef, state.counters, rows.shape[1] - 4
    is_svrg, batch_size, length = len(schedule.snapshot) > 0, schedule.batch_size, len(run.bases)
    addresses, read, dots = run.addresses[4:], run.read, run.read[_DOT]
    for i in range(len(run.addresses)):
        run.addresses[i] = address
    for i in range(length):
        run.batch_starts[i] = i - i % batch_size
    # Least squares has the same curvature everywhere, and so no use for the snapshot.
    uses_snapshot = is_svrg and largest_curvature > 0
    along = schedule.snapshot if uses_snapshot else schedule.full_gradient if is_svrg else coef
    for start in range(0, len(order), length):
        upcoming, count = order[start:], min(length, len(order) - start)
        for i in range(min(2 * length, len(upcoming))):
            addresses[i] = address + upcoming[i] * rows.strides[0]
        step = schedule.step / math.sqrt(1 + schedule.decay * counters[VISITED])
        for first in range(0, count, TILE_ROWS):
            n_rows, own = min(TILE_ROWS, count - first), addresses[first:]
            # Half of the next run is fetched here, and half by the moves, to keep memory busy.
            for i in range(0, n_rows, 4):
                read_four(read, i, own[i:], along, width, own[length + i :])
            _add_sparse_dots(dots, sparse, upcoming[first:], n_rows, along, width)
            for i in range(TILE_ROWS):
                run.eta[0, i] = dots[i] + read[tiles.OFFSET, i]
            if uses_snapshot:
                gradient = schedule.full_gradient
                for i in range(0, n_rows, 4):
                    dot_four(dots[i:], own[i:], gradient, width)
                _add_sparse_dots(dots, sparse, upcoming[first:], n_rows, gradient, width)
            batch_starts, pending_step = run.batch_starts[first:], counters[PENDING_STEP]
            for i in range(n_rows if is_svrg else 0):
                dots[i] *= pending_step + step * batch_starts[i]
            copy(run.vectors[tiles.Y], read[tiles.Y])
            copy(run.vectors[tiles.WEIGHTS], read[tiles.WEIGHTS])
            of_family(run, run.eta, run.curvature, True, 0.0)
            _expand(run, first, n_rows, step, batch_size, is_svrg, largest_curvature)

        if batch_size == 1 and count == TILE_ROWS and not len(sparse.indptr):
            _move_by_fours(coef, run, width)
        else:
            _move_by_batches(coef, rows, sparse, run, upcoming, count, batch_size)
        counters[VISITED] += count
        counters[PENDING_STEP] += step * count
        visited = counters[VISITED]
        if visited - counters[APPLIED_AT] >= schedule.period or visited == schedule.last:
            _apply_deferred(state, schedule)
    for i in range(TILE_ROWS):
        counters[TOTAL_CURVATURE] += run.curvatures[0, i]
        counters[MOST_CURVATURE] = max(counters[MOST_CURVATURE], run.curvatures[1, i])


@inner
def _add_sparse_dots(
    dots: Floats, sparse: Sparse, indices: Integers, n_rows: int, coef: Floats, width: int
) -> None:
    for i in range(n_rows if len(sparse.indptr) else 0):
        dots[i] += _sparse_dot(sparse, indices[i], coef, width)


@inner
def _expand(
    run: _RunScratch,
    first: int,
    n_rows: int,
    step: float,
    batch_size: int,
    is_svrg: bool,
    largest_curvature: float,
) -> None:
    """Turn a tile's slopes and curvatures into its rows' bases and gains."""
    use_widest_vectors()
    slopes, curvatures, weights = run.eta[0], run.curvature[0], run.vectors[tiles.WEIGHTS]
    bases = run.bases[first:]
    gains = run.gains[first:]
    dots = run.read[_DOT]
    norms = run.read[_NORM]
    totals, peaks, own_steps = run.curvatures[0], run.curvatures[1], run.work[0]
    # A confidently misclassified row has no curvature, so its expansion needs a lower bound.
    least = 0.0 if is_svrg else largest_curvature
    # Short loops, as LLVM does not vectorise one whose many arrays might overlap.
    if is_svrg:
        fill(slopes, 0.0)
    for i in range(TILE_ROWS if least else 0):
        curvatures[i] = max(curvatures[i], least * abs(slopes[i]))
    bounds, factor = (weights, least) if least else (curvatures, 1.0)
    for i in range(TILE_ROWS):
        own_steps[i] = step / max(step * batch_size * factor * bounds[i] * norms[i], 1.0)
    for i in range(n_rows):
        bases[i] = own_steps[i] * (slopes[i] - curvatures[i] * dots[i])
    for i in range(n_rows):
        gains[i] = own_steps[i] * curvatures[i]
    for i in range(n_rows):
        curvature = norms[i] * curvatures[i]
        totals[i], peaks[i] = totals[i] + curvature, max(peaks[i], curvature)


@inner
def _move_by_fours(coef: Floats, run: _RunScratch, width: int) -> None:
    """Per-sample moves. Within four rows, inner products say how each changes the later ones."""
    moves, bases, gains, addresses = run.result, run.bases, run.gains, run.addresses
    near, far, ahead = run.read[_COUPLING], run.read[_COUPLING + 1], addresses[TILE_ROWS + 6 :]
    moves[0] = moves[1] = moves[2] = moves[3] = 0.0
    for i in range(0, TILE_ROWS + 1, 4):
        move_and_dot(moves, coef, addresses[i:], width, ahead[i:])
        if i < TILE_ROWS:
            a = bases[i] + gains[i] * moves[0]
            b = bases[i + 1] + gains[i + 1] * (moves[1] - near[i] * a)
            c = bases[i + 2] + gains[i + 2] * (moves[2] - near[i + 1] * a - near[i + 3] * b)
            d = moves[3] - near[i + 2] * a - far[i] * b - far[i + 1] * c
            moves[0], moves[1], moves[2], moves[3] = a, b, c, bases[i + 3] + gains[i + 3] * d


@inner
def _move_by_batches(
    coef: Floats,
    rows: Floats,
    sparse: Sparse,
    run: _RunScratch,
    indices: Integers,
    count: int,
    batch_size: int,
) -> None:
    width = rows.shape[1] - 4
    for start in range(0, count, batch_size):
        stop = min(start + batch_size, count)
        for i in range(start, stop):
            ahead = indices[min(i + count, len(indices) - 1)]
            dot(run.result, rows[indices[i]], coef, width, rows[ahead])
            eta = run.result[0] + _sparse_dot(sparse, indices[i], coef, width)
            run.bases[i] += run.gains[i] * eta
        for i in range(start, stop):
            move(coef, run.bases[i], rows[indices[i]], width)
            _sparse_move(sparse, indices[i], coef, width, run.bases[i])


@inner
def _apply_deferred(state: AveragedState, schedule: Schedule) -> None:
    coef, average, counters = state
    pending_step, ratio = counters[PENDING_STEP], counters[APPLIED_AT] / counters[VISITED]
    for j in range(len(schedule.full_gradient)):
        coef[j] -= pending_step * schedule.full_gradient[j]
    for j in range(len(coef)):
        coef[j] /= 1 + pending_step * schedule.penalty[j]
        average[j] += (1 - ratio * ratio * ratio) * (coef[j] - average[j])
    counters[APPLIED_AT], counters[PENDING_STEP] = counters[VISITED], 0.0


# A sweep needs no loss, and passes `unit` to skip its logarithms. Fused tiles still weigh rows.
_RUNS = ByFamily(_sweep_runs, lambda family: FUSED_TILES[family.name])


def sweep_batches(state: BatchState, window: Window, family: Family, rule: ConstantStep) -> None:
    _BATCHES[family](state, *_unpacked(window), rule, *np.zeros((3, len(state.coef))))


def _sweep_batches(
    state: BatchState,
    rows: Floats,
    sparse: Sparse,
    order: Integers,
    rule: ConstantStep,
    result: Floats,
    eta: Floats,
    slopes: Floats,
) -> None:
    coefs, gradients, counters = state
    width, n_outputs = rows.shape[1] - 4, of_family(eta, 0.0, slopes)
    for i in range(len(order)):
        row, ahead = rows[order[i]], rows[order[min(i + _ROWS_AHEAD, len(order) - 1)]]
        for k in range(n_outputs):
            dot(result, row, coefs[k], width, ahead)
            sparse_part = counters[FACTOR] * _sparse_dot(sparse, order[i], coefs[k], width)
            eta[k] = result[0] + row[OFFSET] + sparse_part
        of_family(eta, row[Y], slopes)
        for k in range(n_outputs):
            move(gradients[k], -row[WEIGHT] * slopes[k], row, width)
            _sparse_move(sparse, order[i], gradients[k], width, -row[WEIGHT] * slopes[k])
        counters[VISITED] += 1
        counters[IN_BATCH] += 1
        if counters[IN_BATCH] == rule.batch_size or counters[VISITED] == rule.last:
            rate = rule.rate / counters[IN_BATCH]
            for k in range(n_outputs):
                coef, gradient = coefs[k], gradients[k]
                constant = coef[0] - rate * gradient[0]
                for j in range(width):
                    coef[j], gradient[j] = rule.shrink * coef[j] - rate * gradient[j], 0.0
                if rule.intercept:
                    coef[0] = constant
            if len(sparse.indptr):
                _step_sparse(state, sparse, order[: i + 1], rule, width)
            counters[IN_BATCH] = 0


_BATCHES = ByFamily(_sweep_batches, row_slopes)


@inner
def _step_sparse(
    state: BatchState, sparse: Sparse, visited: Integers, rule: ConstantStep, width: int
) -> None:
    """Apply a batch to the sparse coefficients, which shrink lazily through one factor."""
    coefs, gradients, counters = state
    counters[FACTOR] *= rule.shrink
    is_last = counters[VISITED] == rule.last
    if is_last or not 1 / FACTOR_RANGE < abs(counters[FACTOR]) < FACTOR_RANGE:
        for k in range(len(coefs)):
            for j in range(width, coefs.shape[1]):
                coefs[k, j] *= counters[FACTOR]
        counters[FACTOR] = 1.0
    rate = rule.rate / counters[IN_BATCH] / counters[FACTOR]
    first = len(visited) - int(counters[IN_BATCH])
    for k in range(len(coefs)):
        coef, gradient = coefs[k], gradients[k]
        for j in range(width, len(coef) if first < 0 else width):  # it began in an earlier window
            coef[j], gradient[j] = coef[j] - rate * gradient[j], 0.0
        for i in range(max(first, 0), len(visited)):
            for entry in range(sparse.indptr[visited[i]], sparse.indptr[visited[i] + 1]):
                j = width + sparse.indices[entry]
                coef[j], gradient[j] = coef[j] - rate * gradient[j], 0.0
