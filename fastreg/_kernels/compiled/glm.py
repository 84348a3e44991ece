"""The passes of every model with a linear predictor."""

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import ByFamily, linear
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.micro import fill
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS, Derivatives, Gram
from fastreg._typing import Floats

of_family = linear  # bound for each family


def add_derivatives(
    total: Derivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int = 1
) -> None:
    n_outputs = len(coef)
    space = tiles.scratch(n_outputs + n_outputs * (n_outputs + 1) // 2)
    fold = _FOLDS[family]
    total.loss += fold(
        *tiles.prepare(block, basis, short=every == 1 and not total.lower.size),
        tiles.read_only(coef),
        every,
        family.is_linear,
        family.distribution.parameter,
        space[:n_outputs],
        space[n_outputs:],
        tiles.with_overhang(total.gradient),
        tiles.with_overhang(total.lower),
    )


def _fold(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    every: int,
    is_linear: bool,
    parameter: float,
    eta: Floats,
    curvature: Floats,
    gradient: Floats,
    lower: Floats,
) -> float:
    n_outputs, n_terms = coef.shape
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    n_used = min(tile.n_dense, 1)  # fits start at zero slopes
    for a in range(n_outputs):
        for j in range(n_used, tile.n_dense):
            n_used = j + 1 if coef[a, j] else n_used
    fetch = 0 if len(lower) else 4
    loss, step = 0.0, every * tile.height
    for start in range(0, loader.n_rows, step):
        n_rows = tiles.load(tile, loader, start, start + step)
        unit = unweighted and n_rows == TILE_ROWS
        tiles.read_ahead(tile, 3)
        for a in range(n_outputs):
            tiles.times(tile, sparse, start, n_rows, coef[a], n_used, eta[a])
        tiles.read_ahead(tile, 3)
        loss += of_family(tile, eta, curvature, unit, parameter)
        for a in range(n_outputs):
            tiles.add_transposed(tile, sparse, start, n_rows, eta[a], gradient[a], fetch)
            for b in range(a + 1 if len(lower) else 0):
                row, top, left = curvature[a * (a + 1) // 2 + b], a * n_terms, b * n_terms
                tiles.add_gram(tile, row, unit and is_linear, lower, top, left)
                if len(sparse.indptr):
                    tiles.add_sparse_gram(tile, sparse, start, n_rows, row, lower, top, left)
    return loss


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
            tiles.add_gram(tile, row, False, lower[k], 0, 0)
            if len(sparse.indptr):
                tiles.add_sparse_gram(tile, sparse, start, n_rows, row, lower[k], 0, 0)
