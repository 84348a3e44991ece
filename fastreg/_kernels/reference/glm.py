"""The passes of every model with a linear predictor."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.reference.families import row_function
from fastreg._kernels.summaries import Derivatives, Gram, LaneDerivatives
from fastreg._kernels.terms import Tile, tiles
from fastreg._typing import Floats


def zeros(shape: tuple[int, ...], n_term_axes: int) -> Floats:
    return np.zeros(shape)


def differentiate(tile: Tile, family: Family, coef: Floats) -> tuple[float, Floats, Floats]:
    eta = tile.times(coef) + tile.offset
    losses, slope, curvature = row_function(family)(eta, tile.y, tile.weights, tile.trials)
    return float(losses.sum()), slope, curvature


def add_derivatives(
    total: Derivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int = 1
) -> None:
    pairs = [(a, b) for a in range(len(coef)) for b in range(a + 1)]
    # Bad input and overlong steps show in the summary, where the solvers look for them.
    with np.errstate(all="ignore"):
        for _, tile in tiles(block, basis, every, len(pairs)):
            loss, slope, curvature = differentiate(tile, family, coef)
            total.loss += loss
            tile.add_transposed(total.gradient, slope)
            if total.lower.size:
                for (a, b), row in zip(pairs, curvature, strict=True):
                    tile.add_gram(total.lower[a * basis.size :, b * basis.size :], row)


def lane_summer(
    lanes: LaneDerivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int
) -> Callable[[int], int]:
    waiting = iter(range(len(lanes.loss)))

    def sum_lane(lane: int) -> int:
        rows = block.slice(lane * lanes.lane_rows, (lane + 1) * lanes.lane_rows)
        total = Derivatives(0.0, lanes.gradient[lane, : len(coef)], lanes.lower[lane])
        add_derivatives(total, rows, basis, family, coef, every)
        lanes.loss[lane] = total.loss
        return rows.n_rows

    return lambda most: sum(map(sum_lane, islice(waiting, most)))


def add_products(total: Gram, block: Block, basis: Basis, weights: Floats, targets: Floats) -> None:
    with np.errstate(all="ignore"):
        for rows, tile in tiles(block, basis):
            tile.add_transposed(total.moments, targets[:, rows])
            for lower, row in zip(total.lower, weights[:, rows], strict=True):
                tile.add_gram(lower, row)
