"""Each row's derivatives, and the sums of its scores that robust errors need."""

import numpy as np
from scipy.sparse import csc_array

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.reference.glm import differentiate
from fastreg._kernels.summaries import Gram
from fastreg._kernels.terms import Tile, tiles
from fastreg._typing import Floats, Integers


def row_derivatives(
    block: Block, basis: Basis, family: Family, coef: Floats, curvature: bool = True
) -> tuple[float, Floats, Floats]:
    n_pairs = len(coef) * (len(coef) + 1) // 2
    loss, slope = 0.0, np.empty((len(coef), block.n_rows))
    second = np.empty((n_pairs * curvature, block.n_rows))
    with np.errstate(all="ignore"):
        for rows, tile in tiles(block, basis, n_pairs=n_pairs):
            part, slope[:, rows], pairs = differentiate(tile, family, coef)
            loss, second[:, rows] = loss + part, pairs[: len(second)]
    return loss, slope, second


def add_score_products(
    total: Gram, block: Block, basis: Basis, family: Family, coef: Floats
) -> None:
    with np.errstate(all="ignore"):
        for _, tile in tiles(block, basis):
            loss, (slope,), _ = differentiate(tile, family, coef)
            total.loss += loss
            tile.add_gram(total.lower[0], slope * slope)


def add_keyed_scores(
    table: Floats, places: Integers, block: Block, basis: Basis, family: Family, coef: Floats
) -> float:
    total = 0.0
    with np.errstate(all="ignore"):
        for rows, tile in tiles(block, basis, n_pairs=len(coef) * (len(coef) + 1) // 2):
            loss, slope, _ = differentiate(tile, family, coef)
            total += loss
            _add_at_places(table, places[rows], tile, slope)
    return total


def add_scores(table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats) -> None:
    for rows, tile in tiles(block, basis):
        _add_at_places(table, places[rows], tile, slope[:, rows])


def _add_at_places(table: Floats, places: Integers, tile: Tile, slope: Floats) -> None:
    n_rows, n_dense = tile.dense.shape
    touched, local = np.unique(places, return_inverse=True)
    dense, columns = np.ascontiguousarray(tile.dense), np.arange(n_rows + 1)
    for a, values in enumerate(slope):
        summing = csc_array((values, local, columns), shape=(len(touched), n_rows))
        table[touched, a, :n_dense] += summing @ dense
        if tile.sparse is not None and table.shape[2] > n_dense:
            table[touched, a, n_dense:] += (summing @ tile.sparse).toarray()
