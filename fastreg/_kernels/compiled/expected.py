"""The logistic loss, averaged over independent Gaussian coefficients."""

import math
from collections.abc import Callable

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import logistic
from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.micro import copy, fill, use_widest_vectors
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Loader, Sparse, Tile, entries
from fastreg._kernels.expected import NARROW, NODES, Expected
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats


def expectation(block: Block, basis: Basis) -> Callable[[Floats, Expected], None]:
    rows, space = tiles.prepare(block, basis), tiles.scratch(7)

    def add(moments: Floats, total: Expected) -> None:
        total.loss += _add_expected(*rows, tiles.read_only(moments), NODES, space, total.sums)

    return add


@kernel
def _add_expected(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    moments: Floats,
    nodes: Floats,
    space: Floats,
    sums: Floats,
) -> float:
    use_widest_vectors()
    mean, deviation, slope, curvature, spread = space[0], space[1], space[2], space[3], space[4]
    eta, second, loss = space[5:6], space[6:], 0.0
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        copy(mean, tile.vectors[tiles.OFFSET])
        for k in range(1, 5):
            fill(space[k], 0.0)
        for j in range(tile.n_dense):
            x, of_mean, of_variance = tile.terms[j], moments[j, 0], moments[j, 1]
            for i in range(TILE_ROWS):
                mean[i] += of_mean * x[i]
                deviation[i] += of_variance * x[i] * x[i]
        for i in range(n_rows if len(sparse.indptr) else 0):
            total, variance = mean[i], deviation[i]
            for entry in entries(sparse, start + i):
                term, value = np.uintp(tile.n_dense + sparse.indices[entry]), sparse.values[entry]
                total += moments[term, 0] * value
                variance += moments[term, 1] * value * value
            mean[i], deviation[i] = total, variance
        for i in range(TILE_ROWS):
            deviation[i] = math.sqrt(deviation[i])

        for k in range(nodes.shape[1]):
            node, weight = nodes[0, k], nodes[1, k]
            for i in range(TILE_ROWS):
                eta[0, i] = mean[i] + node * deviation[i]
            loss += weight * logistic(tile, eta, second, unweighted and n_rows == TILE_ROWS, 0.0)
            for i in range(TILE_ROWS):
                slope[i] += weight * eta[0, i]
                spread[i] += weight * node * eta[0, i]
                curvature[i] += weight * second[0, i]
        for i in range(TILE_ROWS):
            if deviation[i] > NARROW:
                curvature[i] = max(spread[i] / deviation[i], 0.0)

        for j in range(tile.n_dense):
            x, gradient, squares, overlap = tile.terms[j], 0.0, 0.0, 0.0
            for i in range(TILE_ROWS):
                gradient += slope[i] * x[i]
                squares += curvature[i] * x[i] * x[i]
                overlap += curvature[i] * x[i]
            sums[j, 0] += gradient
            sums[j, 1] += squares
            sums[j, 2] += overlap
        for i in range(n_rows if len(sparse.indptr) else 0):
            for entry in entries(sparse, start + i):
                term, value = np.uintp(tile.n_dense + sparse.indices[entry]), sparse.values[entry]
                sums[term, 0] += slope[i] * value
                sums[term, 1] += curvature[i] * value * value
                sums[term, 2] += curvature[i] * value
    return loss
