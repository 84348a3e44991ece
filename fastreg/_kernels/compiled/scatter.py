"""Add a tile's rows, each times its slope, to the rows of a table that their keys choose."""

import numpy as np

from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import inner
from fastreg._kernels.compiled.micro import STRIDE
from fastreg._kernels.compiled.tile import Sparse, Tile
from fastreg._kernels.compiled.vector_ir import INT64, Emitter, Value, emitted_by
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

# A table of millions of clusters is far larger than the cache, so its rows are fetched early.
_ROWS_AHEAD = 16
N_STARTS = TILE_ROWS + _ROWS_AHEAD


def _emit_add_four_rows(
    e: Emitter,
    table: Value,
    column: Value,
    starts: Value,
    terms: Value,
    slope: Value,
    row: Value,
    count: Value,
) -> None:
    b, factors = e.builder, e.load(e.at(slope, (row, 8)), 4)

    def target(k: int) -> Value:
        return e.at(table, (column, 8), (e.load(e.at(starts, (row, 8), (k, 8)), None, INT64), 8))

    targets, later = [target(k) for k in range(4)], [target(_ROWS_AHEAD + k) for k in range(4)]

    def add(term: Value, width: int) -> None:
        source = e.at(terms, (term, 8 * STRIDE), (row, 8))
        scaled = [b.fmul(factors, e.load(e.at(source, (k, 8 * STRIDE)), 4)) for k in range(4)]
        for k in range(4):  # a transposition
            lanes = (k % 2, 4 + k % 2, 2 + k % 2, 6 + k % 2)
            low, high = (e.shuffle(scaled[j], scaled[j + 1], lanes) for j in (0, 2))
            values = e.shuffle(low, high, [k // 2 * 2 + lane for lane in (0, 1, 4, 5)][:width])
            e.prefetch(e.at(later[k], (term, 8), (width - 1, 8)))
            address = e.at(targets[k], (term, 8))
            e.store(b.fadd(e.load(address, width), values), address)

    for address in later:
        e.prefetch(address)
    n_whole = b.and_(count, INT64(-4))
    with e.loop(n_whole, 4) as term:
        add(term, 4)
    for width in e.cases(b.sub(count, n_whole), {1: 1, 2: 2, 3: 3}):
        add(n_whole, width)


@emitted_by(_emit_add_four_rows)
def _add_four_rows(
    table: Floats, column: int, starts: Integers, terms: Floats, slope: Floats, row: int, count: int
) -> None:
    """Add `count` terms of each row i from `row` on, times slope[i], at starts[i] + `column`."""
    for i in range(row, row + 4):
        table.flat[starts[i] + column : starts[i] + column + count] += slope[i] * terms[:count, i]


@inner
def add_at_places(
    tile: Tile,
    sparse: Sparse,
    start: int,
    n_rows: int,
    slope: Floats,
    places: Integers,
    starts: Integers,
    table: Floats,
) -> None:
    """Table[places[start + i], a] += slope[a, i] times row i's terms.

    `slope` is a scratch array, and `starts` has room for `N_STARTS`.
    """
    n_dense, (_, n_outputs, width), rest = tile.n_dense, table.shape, places[start:]
    for i in range(min(len(rest), N_STARTS)):  # padding rows add zeros, at an earlier tile's starts
        starts[i] = rest[i] * (n_outputs * width)
    for row in range(0, n_rows, 4):
        if not row % 8:
            tiles.read_ahead(tile, 1 + n_dense // 16)
        for a in range(n_outputs):
            _add_four_rows(table, a * width, starts, tile.terms, slope[a], row, n_dense)
    for a in range(n_outputs if len(sparse.indptr) and width > n_dense else 0):
        for i in range(n_rows):
            place = np.uintp(rest[i])
            for entry in tiles.entries(sparse, start + i):
                term = np.uintp(n_dense + sparse.indices[entry])
                table[place, a, term] += slope[a, i] * sparse.values[entry]
