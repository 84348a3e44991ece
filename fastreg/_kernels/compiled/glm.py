"""The passes of every model with a linear predictor."""

from collections.abc import Callable

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import OBSERVED, ByFamily, linear
from fastreg._kernels.compiled.gram import add_gram, add_sparse_gram
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.micro import copy, fill, take_next
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS, Derivatives, Gram, LaneDerivatives
from fastreg._typing import Floats, Integers

of_family = linear  # bound for each family


def add_derivatives(
    total: Derivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int = 1
) -> None:
    loss, hessian = np.zeros(1), total.lower.size > 0
    _FOLDS[family](
        *tiles.prepare(block, basis, short=every == 1 and not hessian),
        *_model(family, coef, every),
        *_row_space(len(coef), hessian),
        np.zeros(1, dtype=np.int64),
        int(block.n_rows),
        1,
        loss,
        tiles.with_overhang(total.gradient)[None],
        tiles.with_overhang(total.lower)[None],
    )
    total.loss += loss.item()


def lane_summer(
    lanes: LaneDerivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int
) -> Callable[[int], int]:
    hessian, fold = lanes.lower.size > 0, _FOLDS[family]
    first, loader, sparse = tiles.prepare(block, basis, short=every == 1 and not hessian)
    model, counter = _model(family, coef, every), np.zeros(1, dtype=np.int64)
    lower = tiles.with_overhang(lanes.lower) if hessian else np.empty((len(lanes.loss), 0, 0))
    sums = lanes.loss, tiles.with_overhang(lanes.gradient), lower

    def sum_lanes(most: int) -> int:
        tile = tiles.new_tile(
            first.n_dense, first.ahead, first.height, has_sparse=basis.n_sparse > 0
        )
        space = _row_space(len(coef), hessian)
        return int(
            fold(tile, loader, sparse, *model, *space, counter, lanes.lane_rows, most, *sums)
        )

    return sum_lanes


def _model(family: Family, coef: Floats, every: int) -> tuple[Floats, int, bool, bool, float]:
    observed, parameter = family.observed and not family.is_canonical, family.distribution.parameter
    return tiles.read_only(coef), every, family.is_linear, observed, parameter


def _row_space(n_outputs: int, hessian: bool) -> tuple[Floats, Floats]:
    """For a tile's linear predictors and curvatures."""
    space = tiles.scratch(n_outputs + (n_outputs * (n_outputs + 1) // 2 if hessian else 1))
    return space[:n_outputs], space[n_outputs:]


def _fold(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    every: int,
    is_linear: bool,
    observed: bool,
    parameter: float,
    eta: Floats,
    curvature: Floats,
    counter: Integers,
    lane_rows: int,
    most_lanes: int,
    losses: Floats,
    gradients: Floats,
    lowers: Floats,
) -> int:
    n_outputs, n_terms = coef.shape
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    n_used = min(tile.n_dense, 1)  # fits start at zero slopes
    for a in range(n_outputs):
        for j in range(n_used, tile.n_dense):
            n_used = j + 1 if coef[a, j] else n_used
    hessian, step, n_done = lowers.shape[1] > 0, every * tile.height, 0
    for _ in range(most_lanes):
        lane = take_next(counter)
        if lane >= len(losses):
            break
        gradient, lower, loss = gradients[lane], lowers[lane], 0.0
        stop = min((lane + 1) * lane_rows, loader.n_rows)
        for start in range(lane * lane_rows, stop, step):
            n_rows = tiles.load(tile, loader, start, start + step)
            unit = unweighted and n_rows == TILE_ROWS
            tiles.read_ahead(tile, 3)
            for a in range(n_outputs):
                tiles.times(tile, sparse, start, n_rows, coef[a], n_used, eta[a])
            tiles.read_ahead(tile, 3)
            loss += of_family(tile, eta, curvature, unit, parameter)
            if observed:
                copy(curvature[0], tile.work[OBSERVED])
            for a in range(n_outputs):
                fetch = 0 if hessian else 4
                tiles.add_transposed(tile, sparse, start, n_rows, eta[a], gradient[a], fetch)
                for b in range(a + 1 if hessian else 0):
                    row, top, left = curvature[a * (a + 1) // 2 + b], a * n_terms, b * n_terms
                    add_gram(tile, row, unit and is_linear, lower, top, left)
                    if len(sparse.indptr):
                        add_sparse_gram(tile, sparse, start, n_rows, row, lower, top, left)
        losses[lane] = loss
        n_done += stop - lane * lane_rows
    return n_done


_FOLDS = ByFamily(_fold)


def add_products(total: Gram, block: Block, basis: Basis, weights: Floats, targets: Floats) -> None:
    sums = tiles.with_overhang(total.lower), tiles.with_overhang(total.moments)
    given = tiles.read_only(weights), tiles.read_only(targets)
    _products(*tiles.prepare(block, basis), *given, tiles.scratch(1)[0], *sums)


@kernel
def _products(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    weights: Floats,
    targets: Floats,
    row: Floats,
    lower: Floats,
    moments: Floats,
) -> None:
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for k in range(len(weights) + len(targets)):
            given = weights[k, start:] if k < len(weights) else targets[k - len(weights), start:]
            tiles.read_ahead(tile, 4)
            fill(row, 0.0)
            for i in range(n_rows):
                row[i] = given[i]
            if k >= len(weights):
                tiles.add_transposed(tile, sparse, start, n_rows, row, moments[k - len(weights)], 2)
                continue
            add_gram(tile, row, False, lower[k], 0, 0)
            if len(sparse.indptr):
                add_sparse_gram(tile, sparse, start, n_rows, row, lower[k], 0, 0)
