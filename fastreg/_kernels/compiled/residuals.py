"""Least-squares residuals in twice the working precision, for iterative refinement."""

from fastreg import _compensated
from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import exact, kernel
from fastreg._kernels.compiled.tile import OFFSET, WEIGHTS, Loader, Sparse, Tile, Y
from fastreg._kernels.summaries import TILE_ROWS, Residuals
from fastreg._typing import Floats

two_sum, two_product = exact(_compensated.two_sum), exact(_compensated.two_product)


def add_residuals(total: Residuals, block: Block, basis: Basis, high: Floats, low: Floats) -> None:
    # Each position in the tile has its own running sums, so that compensation vectorises.
    sums, errors = tiles.scratch(basis.n_dense), tiles.scratch(basis.n_dense)
    part = Residuals.zeros(basis.size)
    arguments = tiles.read_only(high), tiles.read_only(low), sums, errors, part.high
    part.sum_of_squares = _fold_residuals(*tiles.prepare(block, basis), *arguments)
    dense = slice(basis.n_dense)
    part.high[dense], part.low[dense] = _compensated.sum_rows(sums.T, errors.T)
    total.merge(part)


@exact
def _add_product(
    total: float, total_low: float, x: float, factor: float, factor_low: float
) -> tuple[float, float]:
    product, product_error = two_product(x, factor)
    total, sum_error = two_sum(total, product)
    return total, total_low + (sum_error + product_error + x * factor_low)


@kernel
def _fold_residuals(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    high: Floats,
    low: Floats,
    sums: Floats,
    errors: Floats,
    sparse_sums: Floats,
) -> float:
    terms, vectors, n_dense = tile.terms, tile.vectors, tile.n_dense
    residual, residual_low = tile.work[0], tile.work[1]
    sum_of_squares = 0.0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        n_sparse_rows = n_rows if len(sparse.indptr) else 0
        for i in range(TILE_ROWS):
            residual[i] = vectors[OFFSET, i]
        # The sparse part is never ill conditioned enough to need compensation.
        for i in range(n_sparse_rows):
            for entry in range(sparse.indptr[start + i], sparse.indptr[start + i + 1]):
                residual[i] += sparse.values[entry] * high[n_dense + sparse.indices[entry]]
        for i in range(TILE_ROWS):
            residual[i], residual_low[i] = two_sum(vectors[Y, i], -residual[i])
        for j in range(n_dense):
            tiles.read_ahead(tile, 1)
            coef, coef_low = -high[j], -low[j]
            for i in range(TILE_ROWS):
                residual[i], residual_low[i] = _add_product(
                    residual[i], residual_low[i], terms[j, i], coef, coef_low
                )
        for i in range(TILE_ROWS):
            value, value_low = two_sum(residual[i], residual_low[i])
            weight = vectors[WEIGHTS, i]
            residual[i], residual_low[i] = _add_product(0.0, 0.0, weight, value, value_low)
            sum_of_squares += residual[i] * value
        for j in range(n_dense):
            for i in range(TILE_ROWS):
                sums[j, i], errors[j, i] = _add_product(
                    sums[j, i], errors[j, i], terms[j, i], residual[i], residual_low[i]
                )
        for i in range(n_sparse_rows):
            for entry in range(sparse.indptr[start + i], sparse.indptr[start + i + 1]):
                sparse_sums[n_dense + sparse.indices[entry]] += sparse.values[entry] * residual[i]
    return sum_of_squares
