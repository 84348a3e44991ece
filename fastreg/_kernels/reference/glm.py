"""The passes of every model with a linear predictor."""

import numpy as np

from fastreg._data.basis import Basis
from fastreg._data.block import Block
from fastreg._kernels.reference.families import ROW_FUNCTIONS
from fastreg._kernels.reference.tile import tiles
from fastreg._kernels.summaries import Derivatives, Family
from fastreg._typing import Floats


def add_derivatives(
    total: Derivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int = 1
) -> None:
    pairs = [(a, b) for a in range(len(coef)) for b in range(a + 1)]
    # Bad input and overlong steps show in the summary, where the solvers look for them.
    with np.errstate(all="ignore"):
        for tile in tiles(block, basis, every):
            loss, slope, curvature = ROW_FUNCTIONS[family](tile, tile.times(coef) + tile.offset)
            total.loss += loss
            tile.add_transposed(total.gradient, slope)
            if total.lower.size:
                for (a, b), row in zip(pairs, curvature, strict=True):
                    tile.add_gram(total.lower[a * basis.size :, b * basis.size :], row)


def project(
    block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
) -> tuple[Floats, Floats]:
    eta = np.empty((len(coef), block.n_rows))
    variance = np.empty(0 if covariance is None else block.n_rows)
    start = 0
    with np.errstate(all="ignore"):
        for tile in tiles(block, basis):
            rows = slice(start, start + len(tile.y))
            eta[:, rows] = tile.times(coef) + tile.offset
            if covariance is not None:
                variance[rows] = tile.quadratic_form(covariance)
            start = rows.stop
    return eta, variance
