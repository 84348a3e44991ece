"""Coordinate descent, and the gradients of many fits at once."""

import math

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.families import ByFamily, linear
from fastreg._kernels.compiled.jit import exact, inner, kernel
from fastreg._kernels.compiled.micro import (
    add_combinations,
    add_rectangle,
    copy,
    use_widest_vectors,
)
from fastreg._kernels.compiled.tile import OFFSET, TRIALS, WEIGHTS, Loader, Sparse, Tile
from fastreg._kernels.paths import ROUNDING, Coordinates, Gradients, SparseColumns
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

_BAND = 16  # terms that stay in the first-level cache while every fit uses them
_NO_FOLDS = np.empty(0, dtype=np.int32)

of_family = linear  # bound for each family


@exact
def _move(state: Coordinates, j: int, slope: float, tol: float) -> float:
    old, curvature = state.coef[j], state.diagonal[j]
    if not curvature > 0:
        return 0.0
    target, total = curvature * old - slope, curvature + state.l2[j]
    new = math.copysign(abs(target) - state.l1[j], target) / total
    new = new if abs(target) > state.l1[j] else 0.0
    least = max(tol * math.sqrt(curvature) / total, ROUNDING * abs(old))
    if new == old or (new and abs(new - old) <= least):
        return 0.0
    state.coef[j] = new
    return float(new - old)


def descend_gram(state: Coordinates, hessian: Floats, tol: float, n_sweeps: int) -> bool:
    return bool(_descend_gram(_typed(state), tiles.read_only(hessian), float(tol), int(n_sweeps)))


def _typed(state: Coordinates) -> Coordinates:
    return Coordinates(state.coef, state.slope, *map(tiles.read_only, state[2:]))


@kernel
def _descend_gram(state: Coordinates, hessian: Floats, tol: float, n_sweeps: int) -> bool:
    use_widest_vectors()
    slope = state.slope
    for _ in range(n_sweeps):
        has_moved = False
        for j in range(len(slope)):
            may_move = state.coef[j] != 0 or abs(slope[j]) > state.l1[j]
            if change := _move(state, j, slope[j], tol) if may_move else 0.0:
                row, has_moved = hessian[j], True
                for k in range(len(slope)):
                    slope[k] += change * row[k]
        if not has_moved:
            return True
    return False


def descend_columns(
    state: Coordinates, columns: SparseColumns, curvature: Floats, tol: float, n_sweeps: int
) -> bool:
    given = SparseColumns(*map(tiles.read_only, columns)), tiles.read_only(curvature)
    changes = np.zeros(curvature.shape[1:])
    return bool(_descend_columns(_typed(state), *given, changes, float(tol), int(n_sweeps)))


@kernel
def _descend_columns(
    state: Coordinates,
    columns: SparseColumns,
    curvature: Floats,
    changes: Floats,
    tol: float,
    n_sweeps: int,
) -> bool:
    n_terms, rows, values = len(columns.indptr) - 1, columns.rows, columns.values
    for _ in range(n_sweeps):
        has_moved = False
        for j in range(len(state.coef)):
            output, term = divmod(j, n_terms)
            first, end = np.uintp(columns.indptr[term]), np.uintp(columns.indptr[term + 1])
            slope, own = 0.0, changes[output]
            for entry in range(first, end):
                slope += values[entry] * own[np.uintp(rows[entry])]
            change = _move(state, j, state.slope[j] + slope, tol)
            if change != 0:
                has_moved = True
                for other in range(len(changes)):
                    theirs, weights = changes[other], curvature[output, other]
                    for entry in range(first, end):
                        row = np.uintp(rows[entry])
                        theirs[row] += change * values[entry] * weights[row]
        if not has_moved:
            return True
    return False


def add_gradients(
    total: Gradients, block: Block, basis: Basis, family: Family, coefs: Floats, held_out: Integers
) -> None:
    folds = block.keys["fold"][0].astype(np.int32, copy=False) if held_out.max() >= 0 else _NO_FOLDS
    coefs = coefs.reshape(-1, basis.size)
    _SUM_GRADIENTS[family](
        *tiles.prepare(block, basis),
        tiles.read_only(coefs),
        held_out.astype(np.int32),
        tiles.read_only(folds),
        float(family.distribution.parameter),
        tiles.scratch(len(coefs) + 2),
        total.loss,
        tiles.with_overhang(total.gradient),
    )


@inner
def _has_non_zero(matrix: Floats) -> bool:
    for a in range(len(matrix)):
        for j in range(matrix.shape[1]):
            if matrix[a, j] != 0:
                return True
    return False


def _sum_gradients(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coefs: Floats,
    held_out: Integers,
    folds: Integers,
    parameter: float,
    space: Floats,
    losses: Floats,
    gradients: Floats,
) -> None:
    n_predictors, size = coefs.shape
    n_outputs, n_dense, width = n_predictors // len(held_out), tile.n_dense, gradients.shape[1]
    eta, weights, curvature = space[:n_predictors], space[-2], space[n_predictors + 1 :]
    unweighted = loader.columns[WEIGHTS, 0] == 0 and loader.columns[TRIALS, 0] == 0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for a in range(n_predictors):
            copy(eta[a], tile.vectors[OFFSET])
        for j in range(0, n_dense, _BAND):
            for a in range(0, n_predictors, 3):
                tiles.read_ahead(tile, 4)
                n_sums, count = min(n_predictors - a, 3), min(n_dense - j, _BAND)
                if _has_non_zero(coefs[a : a + n_sums, j : j + count]):
                    add_combinations(eta[a:], tile.terms[j:], coefs[a, j:], size, n_sums, count)
        for a in range(n_predictors if len(sparse.indptr) else 0):
            coef = coefs[a, n_dense:]
            for i in range(n_rows):
                for entry in tiles.entries(sparse, start + i):
                    eta[a, i] += sparse.values[entry] * coef[np.uintp(sparse.indices[entry])]

        copy(weights, tile.vectors[WEIGHTS])
        own, rest = tile.vectors[WEIGHTS], folds[start:]
        for k in range(len(held_out)):
            fold = held_out[k]
            for i in range(min(n_rows, len(rest))):
                own[i] = weights[i] if rest[i] != fold else 0.0
            tiles.read_ahead(tile, 3)
            unit = unweighted and n_rows == TILE_ROWS and fold < 0
            outputs = eta[k * n_outputs : (k + 1) * n_outputs]
            losses[k] += of_family(tile, outputs, curvature, unit, parameter)

        for j in range(0, n_dense if len(gradients) else 0, 4):
            for a in range(0, n_predictors, 3):
                tiles.read_ahead(tile, 1)
                count = min(n_predictors - a, 3)
                add_rectangle(gradients, width, a * width + j, eta[a:], tile.terms[j:], count)
        for a in range(len(gradients) if len(sparse.indptr) else 0):
            gradient = gradients[a, n_dense:]
            for i in range(n_rows):
                for entry in tiles.entries(sparse, start + i):
                    gradient[np.uintp(sparse.indices[entry])] += sparse.values[entry] * eta[a, i]


_SUM_GRADIENTS = ByFamily(_sum_gradients)
