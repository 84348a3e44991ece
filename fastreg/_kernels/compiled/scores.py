"""Each row's derivatives, and the sums of its scores that robust errors need."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import ByFamily, linear
from fastreg._kernels.compiled.gram import add_gram, add_sparse_gram
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.micro import fill, multiply
from fastreg._kernels.compiled.scatter import N_STARTS, add_at_places
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS, Gram
from fastreg._typing import Floats, Integers

_NO_MATRIX, _NO_TABLE = np.empty((0, 0)), np.empty((0, 0, 0))
_NO_PLACES = np.empty(0, dtype=np.int32)

of_family = linear  # bound for each family


def row_derivatives(
    block: Block, basis: Basis, family: Family, coef: Floats, curvature: bool = True
) -> tuple[float, Floats, Floats]:
    n_outputs = len(coef)
    out = np.empty((n_outputs + curvature * n_outputs * (n_outputs + 1) // 2, block.n_rows))
    return _run(block, basis, family, coef, out=out), out[:n_outputs], out[n_outputs:]


def add_score_products(
    total: Gram, block: Block, basis: Basis, family: Family, coef: Floats
) -> None:
    total.loss += _run(block, basis, family, coef, lower=tiles.with_overhang(total.lower)[0])


def add_keyed_scores(
    table: Floats, places: Integers, block: Block, basis: Basis, family: Family, coef: Floats
) -> float:
    return _run(block, basis, family, coef, places=places, table=table)


def _run(
    block: Block,
    basis: Basis,
    family: Family,
    coef: Floats,
    *,
    out: Floats = _NO_MATRIX,
    lower: Floats = _NO_MATRIX,
    places: Integers = _NO_PLACES,
    table: Floats = _NO_TABLE,
) -> float:
    space = tiles.scratch(max(len(out), len(coef) + 1))
    model = tiles.read_only(coef), family.distribution.parameter, space
    results = out, lower, *_destination(places, table)
    return float(_DIFFERENTIATE[family](*tiles.prepare(block, basis), *model, *results))


def _destination(places: Integers, table: Floats) -> tuple[Integers, Integers, Floats]:
    starts = np.zeros(N_STARTS, dtype=np.int64)
    return tiles.read_only(places.astype(np.int32, copy=False)), starts, table


def _differentiate(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    parameter: float,
    space: Floats,
    out: Floats,
    lower: Floats,
    places: Integers,
    starts: Integers,
    table: Floats,
) -> float:
    """The derivatives go to whichever of `out`, `lower` and `table` is not empty."""
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    slope, curvature, loss = space[: len(coef)], space[len(coef) :], 0.0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for a in range(len(coef)):
            tiles.read_ahead(tile, 3)
            tiles.times(tile, sparse, start, n_rows, coef[a], tile.n_dense, slope[a])
        tiles.read_ahead(tile, 3)
        loss += of_family(tile, slope, curvature, unweighted and n_rows == TILE_ROWS, parameter)
        for k in range(len(out)):
            tiles.read_ahead(tile, 2)
            target = out[k, start:]
            for i in range(n_rows):
                target[i] = space[k, i]
        if len(lower):
            multiply(curvature[0], slope[0], slope[0])
            add_gram(tile, curvature[0], False, lower, 0, 0)
            if len(sparse.indptr):
                add_sparse_gram(tile, sparse, start, n_rows, curvature[0], lower, 0, 0)
        if len(table):
            add_at_places(tile, sparse, start, n_rows, slope, places, starts, table)
    return loss


_DIFFERENTIATE = ByFamily(_differentiate)


def add_scores(table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats) -> None:
    slopes = tiles.read_only(slope), tiles.scratch(len(slope))
    given, starts, _ = _destination(places, table)
    tile, loader, sparse = tiles.prepare(block, basis)
    _scatter(tile, loader, sparse, *slopes, given, starts, table)


@kernel
def _scatter(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    slope: Floats,
    space: Floats,
    places: Integers,
    starts: Integers,
    table: Floats,
) -> None:
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for a in range(len(slope)):
            given = slope[a, start:]
            fill(space[a], 0.0)
            for i in range(n_rows):
                space[a, i] = given[i]
        add_at_places(tile, sparse, start, n_rows, space, places, starts, table)
