"""The residuals of many outcomes, and their sums. The outcomes have a tile of their own."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.gram import add_gram, add_sparse_gram
from fastreg._kernels.compiled.jit import in_order, kernel
from fastreg._kernels.compiled.micro import add_combination, add_rectangle
from fastreg._kernels.compiled.tile import OFFSET, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.outcomes import OutcomeSums
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats

_NONE = np.empty((0, 0))


def add_outcomes(total: OutcomeSums, block: Block, basis: Basis, coef: Floats) -> None:
    lower, moments = map(tiles.with_overhang, (total.gram.lower, total.gram.moments))
    _run(block, basis, coef, total.squares, lower[0] if len(lower) else _NONE, moments, _NONE)


def weighted_residuals(block: Block, basis: Basis, coef: Floats) -> Floats:
    out = np.empty((len(coef), block.n_rows))
    _run(block, basis, coef, np.zeros(len(coef)), _NONE, _NONE, out)
    return out


def _run(block: Block, basis: Basis, coef: Floats, *results: Floats) -> None:
    outcomes = tiles.prepare(block.designs["outcomes"], Basis(False, np.zeros(len(coef))))[:2]
    n_used = int(np.flatnonzero(coef.any(axis=0)).max(initial=-1)) + 1  # fits start at zero slopes
    _fold_outcomes(
        *tiles.prepare(block, basis), *outcomes, tiles.read_only(-coef), n_used, *results
    )


@in_order
def _subtract(out: Floats, values: Floats) -> None:
    for i in range(TILE_ROWS):
        out[i] -= values[i]


@kernel
def _fold_outcomes(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    outcomes: Tile,
    outcome_loader: Loader,
    negated: Floats,
    n_used: int,
    squares: Floats,
    lower: Floats,
    moments: Floats,
    out: Floats,
) -> None:
    """The weighted residuals go into `out`, or if that is empty, into the sums."""
    n_outcomes, n_dense, width = len(negated), tile.n_dense, moments.shape[1]
    weights, residuals, has_sparse = tile.vectors[WEIGHTS], outcomes.terms, len(sparse.indptr) > 0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        tiles.load(outcomes, outcome_loader, start, start + TILE_ROWS)
        for k in range(n_outcomes):
            residual, total = residuals[k], 0.0
            tiles.read_ahead(outcomes, 1)
            if loader.columns[OFFSET, 0]:
                _subtract(residual, tile.vectors[OFFSET])
            add_combination(residual, tile.terms, negated[k], min(n_used, n_dense), TILE_ROWS)
            for i in range(n_rows if n_used > n_dense else 0):
                for entry in tiles.entries(sparse, start + i):
                    term = np.uintp(n_dense + sparse.indices[entry])
                    residual[i] += sparse.values[entry] * negated[k, term]
            for i in range(TILE_ROWS):
                value = residual[i]
                residual[i] = weights[i] * value
                total += residual[i] * value
            squares[k] += total
        if len(out):
            for k in range(n_outcomes):
                tiles.read_ahead(tile, 2)
                target = out[k, start:]
                for i in range(n_rows):
                    target[i] = residuals[k, i]
            continue

        unit = loader.columns[WEIGHTS, 0] == 0 and n_rows == TILE_ROWS
        add_gram(tile, weights, unit, lower, 0, 0)
        for k in range(0, n_outcomes, 3):
            count = min(n_outcomes - k, 3)
            for j in range(0, n_dense, 4):
                tiles.read_ahead(outcomes, 1)
                add_rectangle(moments, width, k * width + j, residuals[k:], tile.terms[j:], count)
        if has_sparse:
            add_sparse_gram(tile, sparse, start, n_rows, weights, lower, 0, 0)
            for i in range(n_rows):
                for entry in tiles.entries(sparse, start + i):
                    term = np.uintp(n_dense + sparse.indices[entry])
                    for k in range(n_outcomes):
                        moments[k, term] += sparse.values[entry] * residuals[k, i]
