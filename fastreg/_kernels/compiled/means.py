"""The rows' summed means under several sets of coefficients, for the effects of levels."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Link
from fastreg._kernels.compiled import links
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import bind, kernel
from fastreg._kernels.compiled.tile import OVERHANG, TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats

_GROUP = 16  # sets of coefficients that share one reading of a tile's sparse entries

inverse_link = links.identity  # bound for each link


def add_means(
    means: Floats, gradients: Floats, block: Block, basis: Basis, link: Link, coefs: Floats
) -> None:
    sums, parts = np.zeros(len(coefs)), np.zeros((len(coefs), basis.size + OVERHANG))
    arguments = tiles.read_only(coefs.reshape(-1, basis.size)), tiles.scratch(_GROUP), sums, parts
    _kernel_for(link.name)(*tiles.prepare(block, basis), tiles.open_sparse(None), *arguments)
    means[:, 0] += sums
    gradients[:, 0, 0] += parts[:, : basis.size]


def _sum_means(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    no_sparse: Sparse,
    all_coefs: Floats,
    eta: Floats,
    sums: Floats,
    all_gradients: Floats,
) -> None:
    vectors, n_dense = tile.vectors, tile.n_dense
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        n_sparse_rows = n_rows if len(sparse.indptr) else 0
        for first in range(0, len(all_coefs), _GROUP):
            coefs, gradients = all_coefs[first : first + _GROUP], all_gradients[first:]
            for k in range(len(coefs)):
                tiles.times(tile, no_sparse, start, n_rows, coefs[k], n_dense, eta[k])
            for i in range(n_sparse_rows):
                for entry in tiles.entries(sparse, start + i):
                    term, value = np.uintp(n_dense + sparse.indices[entry]), sparse.values[entry]
                    for k in range(len(coefs)):
                        eta[k, i] += value * coefs[k, term]
            for k in range(len(coefs)):
                total = 0.0
                for i in range(TILE_ROWS):
                    weight = vectors[WEIGHTS, i] * vectors[TRIALS, i]
                    mean, _, slope = inverse_link(eta[k, i] if weight else 0.0)
                    total += weight * mean
                    eta[k, i] = weight * slope
                sums[first + k] += total
                tiles.add_transposed(tile, no_sparse, start, n_rows, eta[k], gradients[k], 1)
            for i in range(n_sparse_rows):
                for entry in tiles.entries(sparse, start + i):
                    term, value = np.uintp(n_dense + sparse.indices[entry]), sparse.values[entry]
                    for k in range(len(coefs)):
                        gradients[k, term] += value * eta[k, i]


@cache
def _kernel_for(link: str) -> Callable[..., None]:
    return kernel(bind(_sum_means, inverse_link=getattr(links, link)))
