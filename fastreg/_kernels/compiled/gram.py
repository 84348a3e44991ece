"""Add a tile's Xᵀ diag(d) X to a lower triangle, in register tiles."""

import numpy as np

from fastreg._kernels.compiled.jit import inner
from fastreg._kernels.compiled.micro import add_strip, add_trapezoid, add_triangle, multiply
from fastreg._kernels.compiled.panel import (
    PANEL_TERMS,
    RUNS_FETCHED,
    add_outer_products,
    add_row,
    pack,
)
from fastreg._kernels.compiled.tile import (
    LEAST_TERMS_TO_PACK,
    TERMS_IN_CACHE,
    Sparse,
    Tile,
    entries,
    read_ahead,
)
from fastreg._kernels.compiled.vector_ir import LANES
from fastreg._typing import Floats


@inner
def add_gram(tile: Tile, curvature: Floats, unit: bool, lower: Floats, top: int, left: int) -> None:
    """Add the dense terms' Xᵀ diag(curvature) X to the lower triangle that starts at (top, left).

    `lower` has room for the overhang. `unit` says that the curvature is 1 in every row.
    """
    terms, n_dense, width = tile.terms, tile.n_dense, lower.shape[1]
    if n_dense >= LEAST_TERMS_TO_PACK:
        _add_wide_gram(tile, curvature, lower, top * width + left)
        return
    for j in range(0, n_dense, LANES):
        weighted, rest = terms[j:] if unit else tile.work, n_dense - j
        for k in range(0 if unit else min(rest, LANES)):
            multiply(weighted[k], terms[j + k], curvature)
        corner = (top + j) * width + left + j
        read_ahead(tile, 1)
        add_triangle(lower, width, corner, terms[j:], weighted, min(rest, 4))
        if min(rest, LANES) > 4:
            count = min(rest - 4, 3)
            add_trapezoid(lower, width, corner + 4 * width, terms[j + 4 :], weighted, count)
        for i in range(max(LANES - 1, 4), rest, 3):
            read_ahead(tile, LANES // 4)
            add_strip(lower, width, corner + i * width, terms[j + i :], weighted, min(rest - i, 3))


@inner
def _add_wide_gram(tile: Tile, curvature: Floats, lower: Floats, corner: int) -> None:
    terms, n_dense, width, cursor = tile.terms, tile.n_dense, lower.shape[1], tile.cursor
    for band in range(0, n_dense, TERMS_IN_CACHE):
        end = min(band + TERMS_IN_CACHE, n_dense)
        for j in range(0, end, PANEL_TERMS):
            pack(tile.panel, terms[j:], curvature, min(end - j, PANEL_TERMS))
            for i in range(max(j, band), end, LANES):
                height = LANES if end - i > LANES // 2 else LANES // 2
                n_vectors = min(i - j + LANES, PANEL_TERMS) // LANES
                at, runs = corner + i * width + j, tile.ahead[cursor[0] :]
                add_outer_products(
                    lower,
                    width,
                    at,
                    terms[i:],
                    height,
                    tile.panel,
                    n_vectors,
                    runs,
                    len(runs),
                    cursor[1],
                )
                cursor[0] += RUNS_FETCHED


@inner
def add_sparse_gram(
    tile: Tile,
    sparse: Sparse,
    start: int,
    n_rows: int,
    curvature: Floats,
    lower: Floats,
    top: int,
    left: int,
) -> None:
    """Complete `add_gram` with the rows of the sparse terms."""
    n_dense, width = tile.n_dense, lower.shape[1]
    for j in range(0, n_dense, PANEL_TERMS):
        count, corner = min(n_dense - j, PANEL_TERMS), (top + n_dense) * width + left + j
        pack(tile.panel, tile.terms[j:], curvature, count)
        for i in range(n_rows):
            for entry in entries(sparse, start + i):
                at = corner + sparse.indices[entry] * width
                add_row(lower, at, tile.panel, i, sparse.values[entry], count)
    for i in range(n_rows):
        for entry in entries(sparse, start + i):
            index, weighted = sparse.indices[entry], curvature[i] * sparse.values[entry]
            row = top + n_dense + index
            for other in entries(sparse, start + i):
                if sparse.indices[other] <= index:
                    column = np.uintp(left + n_dense + sparse.indices[other])
                    lower[np.uintp(row), column] += weighted * sparse.values[other]
