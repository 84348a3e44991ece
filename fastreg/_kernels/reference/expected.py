"""The logistic loss, averaged over independent Gaussian coefficients."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.expected import NARROW, NODES, Expected
from fastreg._kernels.reference.families import logistic
from fastreg._kernels.terms import tiles
from fastreg._typing import Floats


def expectation(block: Block, basis: Basis) -> Callable[[Floats, Expected], None]:
    return partial(_add_expected, block, basis)


def _add_expected(block: Block, basis: Basis, moments: Floats, total: Expected) -> None:
    (nodes, weights), sums = NODES, total.sums.T
    with np.errstate(all="ignore"):
        for _, tile in tiles(block, basis):
            squares = tile.squared()
            mean, deviation = tile.times(moments.T[:1]), np.sqrt(squares.times(moments.T[1:]))
            eta = tile.offset + mean + nodes[:, None] * deviation
            loss, slope, second = logistic(eta, tile.y, tile.weights, tile.trials)
            spread = np.maximum(weights * nodes @ slope / deviation, 0)
            curvature = np.where(deviation > NARROW, spread, weights @ second)
            total.loss += float(weights @ loss.sum(axis=1))
            tile.add_transposed(sums[::2], np.vstack([weights @ slope, curvature]))
            squares.add_transposed(sums[1:2], curvature)
