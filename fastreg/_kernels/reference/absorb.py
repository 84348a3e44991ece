"""Sums by absorbed level, and the subtraction of effects."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.absorb import MIXED, UNSEEN
from fastreg._typing import Floats, Integers


def add_level_sums(
    sums: Floats, squares: Floats, levels: Integers, block: Block, basis: Basis
) -> None:
    weights, places = block.row_weights(), levels.astype(np.intp)
    with np.errstate(all="ignore"):
        columns = (block.dense.to_array() - basis.shift).T
        weighted = columns * weights
        squares += np.einsum("ji,ji->j", weighted, columns)
        for total, values in zip(sums.T, [weights, *weighted], strict=True):
            for own in places:
                np.add.at(total, own, values)


def add_pairs(
    table: Floats, first: Integers, second: Integers, corner: int, weights: Floats
) -> None:
    cells = first.astype(np.intp) * table.shape[1] + second - corner
    np.add.at(table.reshape(-1), cells, weights if len(weights) else 1.0)


def subtract_effects(
    out: Floats, effects: Floats, levels: Integers, block: Block, basis: Basis
) -> None:
    with np.errstate(all="ignore"):
        np.subtract(block.dense.to_array(), basis.shift, out=out.T)
        for own in levels:
            out -= effects.take(own, axis=0).T


def note_clusters(owners: Integers, levels: Integers, clusters: Integers) -> None:
    counted = clusters >= 0
    clusters = clusters[counted]
    for own in levels[:, counted]:
        is_new = owners[own] == UNSEEN
        owners[own[is_new]] = clusters[is_new]
        owners[own[owners[own] != clusters]] = MIXED
