"""The rows' summed means under several sets of coefficients, for the effects of levels.

The sets are taken `PANEL_TERMS` at a time. Dense terms vectorise across the rows, and sparse
entries across the sets.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Link
from fastreg._kernels.compiled import links
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import bind, kernel
from fastreg._kernels.compiled.micro import STRIDE, TERM_BYTES, multiply, use_widest_vectors
from fastreg._kernels.compiled.panel import PANEL_TERMS, add_row, pack
from fastreg._kernels.compiled.tile import OVERHANG, TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.compiled.vector_ir import INT32, INT64, LANES, Emitter, Value, emitted_by
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

inverse_link = links.identity  # bound for each link


def add_means(
    means: Floats, gradients: Floats, block: Block, basis: Basis, link: Link, coefs: Floats
) -> None:
    count, n_dense = len(coefs), basis.n_dense
    n_groups = -(-count // PANEL_TERMS)
    padded = np.pad(coefs[:, 0, n_dense:], ((0, -count % PANEL_TERMS), (0, 0)))
    by_term = padded.reshape(n_groups, PANEL_TERMS, basis.n_sparse).swapaxes(1, 2)
    # Vectors that straddle cache lines would be slow to read back after each row's addition.
    sparse_coefs, sparse_sums = _aligned(by_term.shape), _aligned(by_term.shape)
    sparse_coefs[:] = by_term
    given = tiles.read_only(coefs[:, 0, :n_dense]), sparse_coefs
    sums = np.zeros(count), np.zeros((count, n_dense + OVERHANG)), sparse_sums
    no_sparse, eta = tiles.open_sparse(None), tiles.scratch(PANEL_TERMS)
    _kernel_for(link.name)(*tiles.prepare(block, basis), no_sparse, *given, eta, *sums)
    means[:, 0] += sums[0]
    gradients[:, 0, 0, :n_dense] += sums[1][:, :n_dense]
    gradients[:, 0, 0, n_dense:] += sparse_sums.swapaxes(1, 2).reshape(padded.shape)[:count]


def _aligned(shape: tuple[int, ...]) -> Floats:
    size = math.prod(shape)
    return tiles.scratch(size // STRIDE + 1).ravel()[:size].reshape(shape)


def _sum_means(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    no_sparse: Sparse,
    dense_coefs: Floats,
    sparse_coefs: Floats,
    eta: Floats,
    means: Floats,
    dense_sums: Floats,
    sparse_sums: Floats,
) -> None:
    use_widest_vectors()
    indptr, weights = sparse.indptr, tile.work[0]
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        multiply(weights, tile.vectors[WEIGHTS], tile.vectors[TRIALS])
        for group in range(len(sparse_coefs)):
            first = group * PANEL_TERMS
            count = min(len(means) - first, PANEL_TERMS)
            for k in range(count):
                coef = dense_coefs[first + k]
                tiles.times(tile, no_sparse, start, n_rows, coef, tile.n_dense, eta[k])
            for k in range(0, count if len(indptr) else 0, LANES):
                coefs = sparse_coefs[group]
                _add_entries(
                    eta[k:], indptr[start:], sparse.indices, sparse.values, n_rows, coefs, k
                )
            for k in range(count):
                total = 0.0
                for i in range(TILE_ROWS):
                    mean, _, eta[k, i] = inverse_link(eta[k, i] if weights[i] else 1.0)
                    total += weights[i] * mean
                means[first + k] += total
                multiply(tile.work[1], eta[k], weights)
                sums = dense_sums[first + k]
                tiles.add_transposed(tile, no_sparse, start, n_rows, tile.work[1], sums, 1)
            if len(indptr):
                pack(tile.panel, eta, weights, count)
                for i in range(n_rows):
                    for entry in tiles.entries(sparse, start + i):
                        at = (group * sparse_sums.shape[1] + sparse.indices[entry]) * PANEL_TERMS
                        add_row(sparse_sums, at, tile.panel, i, sparse.values[entry], count)


def _emit_add_entries(
    e: Emitter,
    eta: Value,
    indptr: Value,
    indices: Value,
    values: Value,
    n_rows: Value,
    coefs: Value,
    column: Value,
) -> None:
    b = e.builder
    with e.loop(n_rows, 2) as row:
        edges = [b.add(row, INT64(k)) for k in range(3)]
        edges[2] = b.select(b.icmp_signed(">", edges[2], n_rows), n_rows, edges[2])
        edges = [e.load(e.at(indptr, (edge, 8)), None, INT64) for edge in edges]
        totals = [e.accumulator(), e.accumulator()]
        for total, first, last in zip(totals, edges, edges[1:], strict=False):
            with e.loop(b.sub(last, first)) as step:
                index = b.sext(e.load(e.at(indices, (first, 4), (step, 4)), None, INT32), INT64)
                value = e.splat(e.load(e.at(values, (first, 8), (step, 8)), None))
                coef = e.load(e.at(coefs, (index, 8 * PANEL_TERMS), (column, 8)))
                e.add_product(total, value, coef)
        upper, lower = [b.load(total) for total in totals]
        for k in range(LANES):
            target = e.at(eta, (k, TERM_BYTES), (row, 8))
            e.store(b.fadd(e.load(target, 2), e.shuffle(upper, lower, (k, LANES + k))), target)


@emitted_by(_emit_add_entries)
def _add_entries(
    eta: Floats,
    indptr: Integers,
    indices: Integers,
    values: Floats,
    n_rows: int,
    coefs: Floats,
    column: int,
) -> None:
    """Add the sparse rows times `LANES` columns of `coefs`, from `column` on, to as many η."""
    for i in range(n_rows):
        row = slice(indptr[i], indptr[i + 1])
        eta[:LANES, i] += values[row] @ coefs[indices[row], column : column + LANES]


@cache
def _kernel_for(link: str) -> Callable[..., None]:
    return kernel(bind(_sum_means, inverse_link=getattr(links, link)))
