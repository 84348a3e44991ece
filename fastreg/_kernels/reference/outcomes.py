"""The residuals of many outcomes, and their sums."""

from collections.abc import Iterator

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.mixture import parts
from fastreg._kernels.outcomes import OutcomeSums
from fastreg._kernels.terms import Tile, tiles
from fastreg._typing import Floats


def add_outcomes(total: OutcomeSums, block: Block, basis: Basis, coef: Floats) -> None:
    with np.errstate(all="ignore"):
        for tile, residuals in _residuals(block, basis, coef):
            weighted = residuals * tile.weights
            total.squares += np.einsum("ki,ki->k", weighted, residuals)
            tile.add_transposed(total.gram.moments, weighted)
            tile.add_gram(total.gram.lower[0], tile.weights)


def weighted_residuals(block: Block, basis: Basis, coef: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.hstack([each * tile.weights for tile, each in _residuals(block, basis, coef)])


def _residuals(block: Block, basis: Basis, coef: Floats) -> Iterator[tuple[Tile, Floats]]:
    for _, part in parts(block, len(coef)):
        outcomes = part.designs["outcomes"].dense.to_array()
        for rows, tile in tiles(part, basis):
            yield tile, (outcomes[rows].T - tile.offset) - tile.times(coef)
