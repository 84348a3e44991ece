"""Each row's share of the gradient, which robust covariances are made of."""

import numpy as np

from fastreg._data.basis import Basis
from fastreg._data.block import Block
from fastreg._kernels.compiled.families import ROW_FUNCTIONS
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.tile import (
    TRIALS,
    WEIGHTS,
    Loader,
    Sparse,
    Tile,
    load,
    prepare,
    read_ahead,
    read_only,
    scratch,
    times,
)
from fastreg._kernels.summaries import TILE_ROWS, Family
from fastreg._typing import Floats, Integers


def row_derivatives(
    block: Block, basis: Basis, family: Family, coef: Floats
) -> tuple[float, Floats, Floats]:
    n_outputs = len(coef)
    out = np.empty((n_outputs + n_outputs * (n_outputs + 1) // 2, block.n_rows))
    loss = _DIFFERENTIATE[family](*prepare(block, basis), read_only(coef), scratch(len(out)), out)
    return loss, out[:n_outputs], out[n_outputs:]


row_function = ROW_FUNCTIONS[Family.GAUSSIAN]  # each family's kernel binds this name to its own


def _differentiate(
    tile: Tile, loader: Loader, sparse: Sparse, coef: Floats, space: Floats, out: Floats
) -> float:
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    loss = 0.0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = load(tile, loader, start, start + TILE_ROWS)
        for a in range(len(coef)):
            read_ahead(tile, 4)
            times(tile, sparse, start, n_rows, coef[a], tile.n_dense, space[a])
        unit = unweighted and n_rows == TILE_ROWS
        loss += row_function(tile, space[: len(coef)], space[len(coef) :], unit)
        for k in range(len(out)):
            read_ahead(tile, 2)
            target = out[k, start:]
            for i in range(n_rows):
                target[i] = space[k, i]
    return loss


_DIFFERENTIATE = {
    family: kernel(_differentiate, row_function=row) for family, row in ROW_FUNCTIONS.items()
}


def add_scores(table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats) -> None:
    places = read_only(places.astype(np.int64, copy=False))
    _scatter(*prepare(block, basis), read_only(slope), places, table)


@kernel
def _scatter(
    tile: Tile, loader: Loader, sparse: Sparse, slope: Floats, places: Integers, table: Floats
) -> None:
    n_dense = tile.n_dense
    with_sparse = len(sparse.indptr) > 0 and table.shape[2] > n_dense
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = load(tile, loader, start, start + TILE_ROWS)
        rows = places[start:]
        for a in range(len(slope)):
            factors = slope[a, start:]
            # Term by term, so that the cache misses of many rows are in flight at once.
            for j in range(n_dense):
                read_ahead(tile, 1)
                for i in range(n_rows):
                    table[rows[i], a, j] += factors[i] * tile.terms[j, i]
            for i in range(n_rows if with_sparse else 0):
                for entry in range(sparse.indptr[start + i], sparse.indptr[start + i + 1]):
                    term = n_dense + sparse.indices[entry]
                    table[rows[i], a, term] += factors[i] * sparse.values[entry]
