"""Sums by absorbed level, and the subtraction of effects."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.absorb import MIXED, UNSEEN
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import exact, kernel
from fastreg._kernels.compiled.tile import WEIGHTS, Loader, Tile, read_only
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers


def add_level_sums(
    sums: Floats, squares: Floats, levels: Integers, block: Block, basis: Basis
) -> None:
    tile, loader, _ = tiles.prepare(block, basis)
    _add_level_sums(tile, loader, read_only(levels), sums.reshape(-1), squares)


@kernel
def _add_level_sums(
    tile: Tile, loader: Loader, levels: Integers, sums: Floats, squares: Floats
) -> None:
    weights, terms, width = tile.vectors[WEIGHTS], tile.terms, tile.n_dense + 1
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for j in range(tile.n_dense):
            tiles.read_ahead(tile, 1)
            x, total = terms[j], 0.0
            for i in range(TILE_ROWS):
                total += weights[i] * x[i] * x[i]
                x[i] *= weights[i]
            squares[j] += total
        for factor in range(len(levels)):
            own = levels[factor, start:]
            for j in range(width):
                x, column = terms[j - 1] if j else weights, sums[j:]
                tiles.read_ahead(tile, 1)
                # Four rows far apart, since neighbours often share a level and would wait in turn.
                quarter = n_rows // 4
                for i in range(quarter):
                    for k in range(4):
                        row = np.uintp(i + k * quarter)
                        column[np.uintp(own[row] * width)] += x[row]
                for i in range(4 * quarter, n_rows):
                    column[np.uintp(own[i] * width)] += x[i]


def add_pairs(
    table: Floats, first: Integers, second: Integers, corner: int, weights: Floats
) -> None:
    rows = read_only(first), read_only(second), read_only(weights)
    _add_pairs(table.reshape(-1), table.shape[1], corner, *rows)


@kernel
def _add_pairs(
    table: Floats, width: int, corner: int, first: Integers, second: Integers, weights: Floats
) -> None:
    for i in range(len(first)):
        cell = np.uintp(np.int64(first[i]) * width + second[i] - corner)
        table[cell] += weights[i] if len(weights) else 1.0


def subtract_effects(
    out: Floats, effects: Floats, levels: Integers, block: Block, basis: Basis
) -> None:
    tile, loader, _ = tiles.prepare(block, basis)
    _subtract_effects(tile, loader, read_only(levels), read_only(effects).reshape(-1), out)


@kernel
def _subtract_effects(
    tile: Tile, loader: Loader, levels: Integers, effects: Floats, out: Floats
) -> None:
    width = tile.n_dense
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for j in range(width):
            x, column, target = tile.terms[j], effects[j:], out[j, start:]
            tiles.read_ahead(tile, 2)
            for factor in range(0, len(levels), 2):
                result = target if factor + 2 >= len(levels) else x
                _subtract(result, x, column, levels[factor:], start, width, n_rows)


@exact
def _subtract(
    out: Floats, x: Floats, column: Floats, levels: Integers, start: int, width: int, n_rows: int
) -> None:
    """The effects of the first two factors, or of the only one."""
    first = levels[0, start:]
    if len(levels) == 1:
        for i in range(n_rows):
            out[i] = x[i] - column[np.uintp(first[i] * width)]
        return
    second = levels[1, start:]
    for i in range(n_rows):
        out[i] = x[i] - column[np.uintp(first[i] * width)] - column[np.uintp(second[i] * width)]


def note_clusters(owners: Integers, levels: Integers, clusters: Integers) -> None:
    _note_clusters(owners, read_only(levels), read_only(clusters.astype(np.int32, copy=False)))


@kernel
def _note_clusters(owners: Integers, levels: Integers, clusters: Integers) -> None:
    for factor in range(len(levels)):
        for i in range(len(clusters)):
            level = np.uintp(levels[factor, i])
            owner = owners[level]
            if owner != MIXED and owner != clusters[i] and clusters[i] >= 0:
                owners[level] = clusters[i] if owner == UNSEEN else MIXED
