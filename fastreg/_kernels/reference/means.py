"""The rows' summed means under several sets of coefficients, for the effects of levels."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Link
from fastreg._kernels.terms import tiles
from fastreg._typing import Floats


def add_means(
    means: Floats, gradients: Floats, block: Block, basis: Basis, link: Link, coefs: Floats
) -> None:
    with np.errstate(all="ignore"):
        for _, tile in tiles(block, basis):
            weights = tile.weights * tile.trials
            for total, gradient, coef in zip(means, gradients, coefs, strict=True):
                eta = np.where(weights > 0, tile.times(coef) + tile.offset, 1.0)
                mean, _, slope = link.inverse(eta)
                total += mean @ weights
                factors = (slope * weights).reshape(-1, len(weights))
                tile.add_transposed(gradient.reshape(len(factors), -1), factors)
