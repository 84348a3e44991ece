"""Each row's derivatives, and the sums of its scores that robust errors need."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import ByFamily, linear
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.micro import CACHE_LINE, fetch_line
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

# A table of millions of clusters is far larger than the cache, so its rows are fetched early.
_ROWS_AHEAD, _BYTES_AHEAD = 12, 4 * CACHE_LINE

of_family = linear  # bound for each family


def row_derivatives(
    block: Block, basis: Basis, family: Family, coef: Floats
) -> tuple[float, Floats, Floats]:
    n_outputs = len(coef)
    out = np.empty((n_outputs + n_outputs * (n_outputs + 1) // 2, block.n_rows))
    arguments = tiles.read_only(coef), family.distribution.parameter, tiles.scratch(len(out)), out
    loss = _DIFFERENTIATE[family](*tiles.prepare(block, basis), *arguments)
    return loss, out[:n_outputs], out[n_outputs:]


def _differentiate(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    parameter: float,
    space: Floats,
    out: Floats,
) -> float:
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    loss = 0.0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for a in range(len(coef)):
            tiles.read_ahead(tile, 4)
            tiles.times(tile, sparse, start, n_rows, coef[a], tile.n_dense, space[a])
        unit = unweighted and n_rows == TILE_ROWS
        loss += of_family(tile, space[: len(coef)], space[len(coef) :], unit, parameter)
        for k in range(len(out)):
            tiles.read_ahead(tile, 2)
            target = out[k, start:]
            for i in range(n_rows):
                target[i] = space[k, i]
    return loss


_DIFFERENTIATE = ByFamily(_differentiate)


def add_scores(table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats) -> None:
    places = tiles.read_only(places.astype(np.int64, copy=False))
    _scatter(*tiles.prepare(block, basis), tiles.read_only(slope), places, table, table.ctypes.data)


@kernel
def _scatter(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    slope: Floats,
    places: Integers,
    table: Floats,
    address: int,
) -> None:
    n_dense = tile.n_dense
    with_sparse = len(sparse.indptr) > 0 and table.shape[2] > n_dense
    row_bytes = table.strides[0]
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for i in range(n_rows):
            row = start + i
            if row + _ROWS_AHEAD < loader.n_rows:
                ahead = address + places[row + _ROWS_AHEAD] * row_bytes
                for offset in range(0, min(row_bytes, _BYTES_AHEAD) + CACHE_LINE - 8, CACHE_LINE):
                    fetch_line(ahead + min(offset, row_bytes - 8))
            for a in range(len(slope)):
                sums, factor = table[places[row], a], slope[a, row]
                for j in range(n_dense):
                    sums[j] += factor * tile.terms[j, i]
                if with_sparse:
                    for entry in range(sparse.indptr[row], sparse.indptr[row + 1]):
                        sums[n_dense + sparse.indices[entry]] += factor * sparse.values[entry]
