"""Each row's derivatives, and the sums of its scores that robust errors need."""

import numpy as np
from scipy.sparse import csr_array

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.reference.glm import differentiate
from fastreg._kernels.terms import tiles
from fastreg._typing import Floats, Integers


def row_derivatives(
    block: Block, basis: Basis, family: Family, coef: Floats
) -> tuple[float, Floats, Floats]:
    with np.errstate(all="ignore"):
        parts = [differentiate(tile, family, coef) for _, tile in tiles(block, basis)]
    losses, slopes, curvatures = zip(*parts, strict=True)
    return sum(losses), np.hstack(slopes), np.hstack(curvatures)


def add_scores(table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats) -> None:
    for rows, tile in tiles(block, basis):
        n_rows = len(tile.y)
        touched, local = np.unique(places[rows], return_inverse=True)
        for a, values in enumerate(slope[:, rows]):
            summing = csr_array((values, (local, np.arange(n_rows))), shape=(len(touched), n_rows))
            table[touched, a, : basis.n_dense] += summing @ tile.dense
            if tile.sparse is not None and table.shape[2] > basis.n_dense:
                table[touched, a, basis.n_dense :] += (summing @ tile.sparse).toarray()
