"""Sweeps of stochastic gradient descent over a window of rows."""

import math
from typing import NamedTuple

import numpy as np

from fastreg._data.basis import Basis
from fastreg._data.block import Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.elementary import exp
from fastreg._kernels.compiled.families import ROW_FUNCTIONS
from fastreg._kernels.compiled.jit import inner, kernel
from fastreg._kernels.compiled.rows import dot, move_and_dot, store_four_rows
from fastreg._kernels.compiled.tile import (
    Loader,
    Sparse,
    Tile,
    load,
    open_sparse,
    read_ahead,
    read_only,
)
from fastreg._kernels.summaries import TILE_ROWS, Family
from fastreg._kernels.sweeps import (
    ELAPSED,
    FACTOR,
    FACTOR_RANGE,
    MOST_CURVATURE,
    NORM,
    OFFSET,
    OPEN,
    SETTLED,
    TOTAL_CURVATURE,
    VISITED,
    WEIGHT,
    Batch,
    Rule,
    Schedule,
    Walk,
    Window,
    Y,
    run_rows,
)
from fastreg._typing import Floats, Integers

_ROWS_AHEAD = 12


def gather(out: Floats, block: Block, basis: Basis, scale: Floats, starts: Integers) -> int:
    tile, loader, _ = tiles.prepare(block, basis)
    return int(_gather(tile, loader, read_only(scale), read_only(starts), out))


@kernel
def _gather(tile: Tile, loader: Loader, scale: Floats, starts: Integers, out: Floats) -> int:
    fetched = 1 + 4 * len(tile.ahead) // TILE_ROWS
    filled = 0
    for k in range(len(starts)):
        n_rows = load(tile, loader, starts[k], starts[min(k + 1, len(starts) - 1)])
        for i in range(0, n_rows, 4):
            read_ahead(tile, fetched)
            store_four_rows(out[filled + i :], tile.terms, tile.vectors, i, scale, len(scale))
        filled += n_rows
    return filled


def _opened(window: Window) -> tuple[Floats, Sparse, Integers]:
    return window.rows, open_sparse(window.sparse), read_only(window.order)


@inner
def _sparse_dot(sparse: Sparse, row: int, coef: Floats, width: int) -> float:
    total = 0.0
    if len(sparse.indptr):
        for entry in range(sparse.indptr[row], sparse.indptr[row + 1]):
            total += sparse.values[entry] * coef[width + sparse.indices[entry]]
    return total


@inner
def _sparse_move(sparse: Sparse, row: int, coef: Floats, width: int, move: float) -> None:
    if len(sparse.indptr):
        for entry in range(sparse.indptr[row], sparse.indptr[row + 1]):
            coef[width + sparse.indices[entry]] -= move * sparse.values[entry]


class _Run(NamedTuple):
    """Scratch. The first two fields are what a family's row function reads of a tile."""

    vectors: Floats
    work: Floats
    eta: Floats
    curvature: Floats
    known: Floats  # xᵀcoef or xᵀdrift, and the norm, for each row of a tile
    bases: Floats  # row i of a run moves the coefficients by (bases[i] + gains[i] · xᵀcoef) · x
    gains: Floats
    result: Floats


def sweep_runs(walk: Walk, window: Window, family: Family, schedule: Schedule) -> None:
    space, length = tiles.scratch(13), run_rows(schedule.batch_size)
    space[tiles.TRIALS] = 1.0
    parts = space[:4], space[4:8], space[8:9], space[9:10], space[10:12]
    run = _Run(*parts, np.empty(length), np.empty(length), space[12])
    _SWEEPS[family](walk, *_opened(window), schedule, family == Family.BINOMIAL, run)


row_function = ROW_FUNCTIONS[Family.GAUSSIAN]  # each family's kernel binds this name to its own


def _sweep_runs(
    walk: Walk,
    rows: Floats,
    sparse: Sparse,
    order: Integers,
    schedule: Schedule,
    binomial: bool,
    run: _Run,
) -> None:
    coef, tally, width = walk.coef, walk.tally, rows.shape[1] - 4
    anchored, batch_size = len(schedule.anchor) > 0, schedule.batch_size
    centre = schedule.anchor if anchored else coef
    for start in range(0, len(order), len(run.bases)):
        stop = min(start + len(run.bases), len(order))
        step = schedule.step / math.sqrt(1 + schedule.decay * tally[VISITED])
        for first in range(start, stop, TILE_ROWS):
            n_rows = min(TILE_ROWS, stop - first)
            for i in range(n_rows):
                index, ahead = order[first + i], order[min(first + i + _ROWS_AHEAD, len(order) - 1)]
                row = rows[index]
                dot(run.result, row, centre, width, rows[ahead])
                run.known[0, i] = run.result[0] + _sparse_dot(sparse, index, centre, width)
                run.known[1, i], run.eta[0, i] = row[NORM], run.known[0, i] + row[OFFSET]
                run.vectors[tiles.Y, i], run.vectors[tiles.WEIGHTS, i] = row[Y], row[WEIGHT]
                if anchored:
                    dot(run.result, row, schedule.drift, width, row)
                    along = run.result[0] + _sparse_dot(sparse, index, schedule.drift, width)
                    earlier = (first - start + i) // batch_size * batch_size
                    run.known[0, i] = along * (tally[ELAPSED] + step * earlier)
            row_function(run, run.eta, run.curvature, True)  # type: ignore[arg-type]
            _expand(run, tally, first - start, n_rows, step, batch_size, anchored, binomial)

        if batch_size == 1:
            _move_by_rows(coef, rows, sparse, order[start:stop], run)
        else:
            _move_by_batches(coef, rows, sparse, order[start:stop], run, batch_size)
        tally[VISITED] += stop - start
        tally[ELAPSED] += step * (stop - start)
        if tally[VISITED] - tally[SETTLED] >= schedule.period or tally[VISITED] == schedule.last:
            _settle(walk, schedule)


@inner
def _expand(
    run: _Run,
    tally: Floats,
    first: int,
    n_rows: int,
    step: float,
    batch_size: int,
    anchored: bool,
    binomial: bool,
) -> None:
    """Turn a tile's slopes and curvatures into its rows' bases and gains."""
    bases, gains = run.bases[first:], run.gains[first:]
    # A confidently wrong row has no curvature, and its expansion would never level off.
    least = 0.25 if binomial and not anchored else 0.0
    total, most = 0.0, tally[MOST_CURVATURE]
    for i in range(n_rows):
        slope = 0.0 if anchored else run.eta[0, i]
        curvature = max(run.curvature[0, i], least * abs(slope))
        run.known[1, i] *= curvature
        total += run.known[1, i]
        own_step = step / max(step * batch_size * run.known[1, i], 1.0)
        bases[i], gains[i] = own_step * (slope - curvature * run.known[0, i]), own_step * curvature
    for i in range(n_rows):
        if run.known[1, i] > most:
            most = run.known[1, i]
    tally[TOTAL_CURVATURE] += total
    tally[MOST_CURVATURE] = most


@inner
def _move_by_rows(coef: Floats, rows: Floats, sparse: Sparse, order: Integers, run: _Run) -> None:
    width, previous, move = rows.shape[1] - 4, order[0], 0.0
    for i in range(len(order)):
        move_and_dot(run.result, coef, move, rows[previous], rows[order[i]], width)
        previous = order[i]
        move = run.bases[i] + run.gains[i] * run.result[0]
        if len(sparse.indptr):
            move += run.gains[i] * _sparse_dot(sparse, previous, coef, width)
            _sparse_move(sparse, previous, coef, width, move)
    move_and_dot(run.result, coef, move, rows[previous], rows[previous], width)


@inner
def _move_by_batches(
    coef: Floats, rows: Floats, sparse: Sparse, order: Integers, run: _Run, batch_size: int
) -> None:
    width = rows.shape[1] - 4
    for start in range(0, len(order), batch_size):
        stop = min(start + batch_size, len(order))
        for i in range(start, stop):
            dot(run.result, rows[order[i]], coef, width, rows[order[i]])
            eta = run.result[0] + _sparse_dot(sparse, order[i], coef, width)
            run.bases[i] += run.gains[i] * eta
        for i in range(start, stop):
            move_and_dot(run.result, coef, run.bases[i], rows[order[i]], rows[order[i]], width)
            _sparse_move(sparse, order[i], coef, width, run.bases[i])


@inner
def _settle(walk: Walk, schedule: Schedule) -> None:
    coef, average, tally = walk
    elapsed, ratio = tally[ELAPSED], tally[SETTLED] / tally[VISITED]
    for j in range(len(schedule.drift)):
        coef[j] -= elapsed * schedule.drift[j]
    for j in range(len(coef)):
        coef[j] /= 1 + elapsed * schedule.penalty[j]
        average[j] += (1 - ratio * ratio * ratio) * (coef[j] - average[j])
    tally[SETTLED], tally[ELAPSED] = tally[VISITED], 0.0


_SWEEPS = {
    family: kernel(_sweep_runs, row_function=ROW_FUNCTIONS[family])
    for family in (Family.GAUSSIAN, Family.BINOMIAL)
}


def sweep_batches(batch: Batch, window: Window, family: Family, rule: Rule) -> None:
    _sweep_batches(batch, *_opened(window), rule, family == Family.BINOMIAL, np.zeros(1))


@kernel
def _sweep_batches(
    batch: Batch,
    rows: Floats,
    sparse: Sparse,
    order: Integers,
    rule: Rule,
    binomial: bool,
    result: Floats,
) -> None:
    coef, gradient, tally = batch
    width = rows.shape[1] - 4
    for i in range(len(order)):
        row = rows[order[i]]
        dot(result, row, coef, width, rows[order[min(i + _ROWS_AHEAD, len(order) - 1)]])
        eta = result[0] + row[OFFSET] + tally[FACTOR] * _sparse_dot(sparse, order[i], coef, width)
        slope = row[WEIGHT] * ((1 / (1 + exp(-eta)) if binomial else eta) - row[Y])
        move_and_dot(result, gradient, -slope, row, row, width)
        _sparse_move(sparse, order[i], gradient, width, -slope)
        tally[VISITED] += 1
        tally[OPEN] += 1
        if tally[OPEN] == rule.batch_size or tally[VISITED] == rule.last:
            rate = rule.rate / tally[OPEN]
            constant = coef[0] - rate * gradient[0]
            for j in range(width):
                coef[j], gradient[j] = rule.shrink * coef[j] - rate * gradient[j], 0.0
            if rule.intercept:
                coef[0] = constant
            if len(sparse.indptr):
                _close_sparse(batch, sparse, order[: i + 1], rule, width)
            tally[OPEN] = 0


@inner
def _close_sparse(batch: Batch, sparse: Sparse, visited: Integers, rule: Rule, width: int) -> None:
    """Apply a batch to the sparse coefficients, which shrink lazily through one factor."""
    coef, gradient, tally = batch
    tally[FACTOR] *= rule.shrink
    if tally[VISITED] == rule.last or not 1 / FACTOR_RANGE < abs(tally[FACTOR]) < FACTOR_RANGE:
        for j in range(width, len(coef)):
            coef[j] *= tally[FACTOR]
        tally[FACTOR] = 1.0
    rate, first = rule.rate / tally[OPEN] / tally[FACTOR], len(visited) - int(tally[OPEN])
    for j in range(width, len(coef) if first < 0 else width):  # it began in an earlier window
        coef[j], gradient[j] = coef[j] - rate * gradient[j], 0.0
    for i in range(max(first, 0), len(visited)):
        for entry in range(sparse.indptr[visited[i]], sparse.indptr[visited[i] + 1]):
            j = width + sparse.indices[entry]
            coef[j], gradient[j] = coef[j] - rate * gradient[j], 0.0
