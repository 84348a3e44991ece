"""Coordinate descent, and the gradients of many fits at once."""

import math
from dataclasses import replace

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.paths import ROUNDING, Coordinates, Gradients, SparseColumns
from fastreg._kernels.reference.glm import differentiate
from fastreg._kernels.terms import tiles
from fastreg._typing import Floats, Integers


def _move(state: Coordinates, j: int, slope: float, tol: float) -> float:
    """Soft-threshold one coefficient, and return its change."""
    old, curvature = float(state.coef[j]), float(state.diagonal[j])
    if not curvature > 0:
        return 0.0
    target, total = curvature * old - slope, curvature + state.l2[j]
    new = math.copysign(max(abs(target) - state.l1[j], 0.0), target) / total + 0.0
    least = max(tol * math.sqrt(curvature) / total, ROUNDING * abs(old))
    if new and abs(new - old) <= least:
        return 0.0
    state.coef[j] = new
    return float(new - old)


def descend_gram(state: Coordinates, hessian: Floats, tol: float, n_sweeps: int) -> bool:
    slope = state.slope
    for _ in range(n_sweeps):
        has_moved = False
        for j in range(len(slope)):
            may_move = state.coef[j] or abs(slope[j]) > state.l1[j]
            if may_move and (change := _move(state, j, slope[j], tol)):
                slope += change * hessian[j]
                has_moved = True
        if not has_moved:
            return True
    return False


def descend_columns(
    state: Coordinates, columns: SparseColumns, curvature: Floats, tol: float, n_sweeps: int
) -> bool:
    n_terms, changes = len(columns.indptr) - 1, np.zeros(curvature.shape[1:])  # W X (β − β₀)
    for _ in range(n_sweeps):
        has_moved = False
        for j in range(len(state.coef)):
            output, term = divmod(j, n_terms)
            entries = slice(*columns.indptr[term : term + 2])
            rows, values = columns.rows[entries], columns.values[entries]
            if change := _move(state, j, state.slope[j] + values @ changes[output, rows], tol):
                changes[:, rows] += change * values * curvature[output][:, rows]
                has_moved = True
        if not has_moved:
            return True
    return False


def add_gradients(
    total: Gradients, block: Block, basis: Basis, family: Family, coefs: Floats, held_out: Integers
) -> None:
    n_outputs = coefs.shape[1]
    with np.errstate(all="ignore"):  # an overlong step shows in its loss
        for rows, tile in tiles(block, basis, n_pairs=n_outputs**2):
            for k, fold in enumerate(held_out):
                counts = 1.0 if fold < 0 else block.keys["fold"][0][rows] != fold
                own = replace(tile, weights=tile.weights * counts)
                loss, slope, _ = differentiate(own, family, coefs[k])
                total.loss[k] += loss
                if total.gradient.size:
                    tile.add_transposed(total.gradient[k * n_outputs : (k + 1) * n_outputs], slope)
