"""The passes of every model with a linear predictor."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import ByFamily, linear
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.micro import CACHE_LINE, fetch_line, fill
from fastreg._kernels.compiled.tile import OVERHANG, TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS, Derivatives, Gram
from fastreg._typing import Floats, Integers

# A table of millions of clusters is far larger than the cache, so its rows are fetched early.
_ROWS_AHEAD, _BYTES_AHEAD = 12, 4 * CACHE_LINE
_NO_COVARIANCE = np.empty((0, 0))

of_family = linear  # bound for each family


def add_derivatives(
    total: Derivatives, block: Block, basis: Basis, family: Family, coef: Floats, every: int = 1
) -> None:
    n_outputs = len(coef)
    space = tiles.scratch(n_outputs + n_outputs * (n_outputs + 1) // 2)
    gradient = np.zeros((n_outputs, basis.size + OVERHANG))
    fold = _FOLDS[family]
    total.loss += fold(
        *tiles.prepare(block, basis),
        tiles.read_only(coef),
        basis.n_dense if coef[:, 1:].any() else min(basis.n_dense, 1),  # fits start at zero slopes
        every * TILE_ROWS,
        family.is_linear,
        family.distribution.parameter,
        space[:n_outputs],
        space[n_outputs:],
        gradient,
        tiles.with_overhang(total.lower),
    )
    total.gradient += gradient[:, : basis.size]


def _fold(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    n_used: int,
    step: int,
    is_linear: bool,
    parameter: float,
    eta: Floats,
    curvature: Floats,
    gradient: Floats,
    lower: Floats,
) -> float:
    n_outputs, n_terms = coef.shape
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    fetch = 0 if len(lower) else 4
    loss = 0.0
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
