"""Least-squares residuals in twice the working precision, for iterative refinement."""

import numpy as np

from fastreg._compensated import dot, two_product, two_sum
from fastreg._data import Basis, Block
from fastreg._kernels.summaries import Residuals
from fastreg._kernels.terms import tiles
from fastreg._typing import Floats


def add_residuals(total: Residuals, block: Block, basis: Basis, high: Floats, low: Floats) -> None:
    dense, sparse = slice(basis.n_dense), slice(basis.n_dense, None)
    for _, tile in tiles(block, basis):
        fitted, fitted_low = dot(high[dense], low[dense], tile.dense.T)
        # The sparse part is never ill conditioned enough to need compensation.
        rest = tile.offset if tile.sparse is None else tile.offset + tile.sparse @ high[sparse]
        target, target_low = two_sum(tile.y, -rest)
        residual, error = two_sum(target, -fitted)
        residual, residual_low = two_sum(residual, error + target_low - fitted_low)
        weighted, error = two_product(tile.weights, residual)

        part = Residuals.zeros(basis.size)
        part.sum_of_squares = float(np.dot(weighted, residual))
        weighted_low = error + tile.weights * residual_low
        part.high[dense], part.low[dense] = dot(weighted, weighted_low, tile.dense)
        if tile.sparse is not None:
            part.high[sparse] = tile.sparse.T @ weighted
        total.merge(part)
