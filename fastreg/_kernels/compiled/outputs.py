"""What a fit predicts for each row."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.tile import Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats

_NO_COVARIANCE = np.empty((0, 0))


def project(
    block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
) -> tuple[Floats, Floats]:
    eta = np.empty((len(coef), block.n_rows))
    variance = np.empty(0 if covariance is None else block.n_rows)
    matrix = tiles.read_only(_NO_COVARIANCE if covariance is None else covariance)
    arguments = tiles.read_only(coef), matrix, tiles.scratch(1)[0], eta, variance
    _project(*tiles.prepare(block, basis), *arguments)
    return eta, variance


@kernel
def _project(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    covariance: Floats,
    values: Floats,
    eta: Floats,
    variance: Floats,
) -> None:
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for a in range(len(coef) + (len(variance) > 0)):
            tiles.read_ahead(tile, 4)
            if a < len(coef):
                tiles.times(tile, sparse, start, n_rows, coef[a], tile.n_dense, values)
            else:
                tiles.quadratic_form(tile, sparse, start, n_rows, covariance, values)
            out = eta[a, start:] if a < len(coef) else variance[start:]
            for i in range(n_rows):
                out[i] = values[i]
