"""The micro-kernels that read a panel: a few weighted terms of a tile, stored row by row.

A wide Gram matrix is a sum of the rows' outer products. Unlike inner products of terms, these need
no horizontal sums, and load few values for each multiply-add.
"""

from fastreg._kernels.compiled.micro import TERM_BYTES, emit_prefetch
from fastreg._kernels.compiled.vector_ir import INT64, LANES, Emitter, Value, emitted_by
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

# A register tile is LANES × PANEL_TERMS sums: 24 of the 32 registers of AVX-512 or NEON, and 12 of
# AVX2's 16. A panel fits the first-level cache.
PANEL_TERMS = 3 * LANES
RUNS_FETCHED = 8  # by `add_outer_products`
_ROW_BYTES = 8 * PANEL_TERMS


def _rows(panel: Floats) -> Floats:
    return panel.ravel()[: TILE_ROWS * PANEL_TERMS].reshape(TILE_ROWS, PANEL_TERMS)


def _emit_pack(e: Emitter, panel: Value, terms: Value, weights: Value, count: Value) -> None:
    with e.loop(count, LANES) as term, e.loop(TILE_ROWS, LANES // 2) as row:
        source = e.at(terms, (term, TERM_BYTES), (row, 8))
        pieces = [e.load(e.at(source, (k, TERM_BYTES)), LANES // 2) for k in range(LANES)]
        for k, values in enumerate(e.transpose(pieces)):
            weight = e.splat(e.load(e.at(weights, (row, 8), (k, 8)), None))
            target = e.at(panel, (row, _ROW_BYTES), (k, _ROW_BYTES), (term, 8))
            e.store(e.builder.fmul(values, weight), target)


@emitted_by(_emit_pack)
def pack(panel: Floats, terms: Floats, weights: Floats, count: int) -> None:
    """Fill the panel with the first `count` terms, rounded up to whole vectors, times `weights`."""
    count += -count % LANES
    _rows(panel)[:, :count] = (terms[:count, :TILE_ROWS] * weights[:TILE_ROWS]).T


def _emit_add_row(
    e: Emitter, out: Value, at: Value, panel: Value, i: Value, factor: Value, count: Value
) -> None:
    with e.loop(count, LANES) as term:
        target = e.at(out, (at, 8), (term, 8))
        total = e.accumulator(e.load(target))
        e.add_product(total, e.splat(factor), e.load(e.at(panel, (i, _ROW_BYTES), (term, 8))))
        e.store(e.builder.load(total), target)


@emitted_by(_emit_add_row)
def add_row(out: Floats, at: int, panel: Floats, i: int, factor: float, count: int) -> None:
    """Add a multiple of the panel's row i, in whole vectors, from `out.flat[at]` on."""
    count += -count % LANES
    out.flat[at : at + count] += factor * _rows(panel)[i, :count]


def _emit_add_outer_products(
    e: Emitter,
    out: Value,
    width: Value,
    at: Value,
    terms: Value,
    height: Value,
    panel: Value,
    n_vectors: Value,
    runs: Value,
    n_runs: Value,
    next_row: Value,
) -> None:
    b, row_bytes, stretch = e.builder, e.at(INT64(0), (width, 8)), TILE_ROWS // RUNS_FETCHED
    shapes = {
        4 * rows + count: (rows, count) for rows in (LANES // 2, LANES) for count in (1, 2, 3)
    }
    for n_terms, count in e.cases(e.at(n_vectors, (height, 4)), shapes):
        corner = e.at(out, (at, 8))
        sums = [[e.accumulator() for _ in range(count)] for _ in range(n_terms)]
        with e.loop(RUNS_FETCHED) as run:
            # The sums' places are fetched meanwhile, a row at a time.
            for k in range(count + 1):
                e.prefetch(e.at(corner, (run, row_bytes), (k, 8 * LANES)))
            with b.if_then(b.icmp_signed("<", run, n_runs)):
                emit_prefetch(e, e.at(runs, (run, 16)), next_row)
            with e.loop(stretch) as i:
                row = e.at(i, (run, stretch))
                right = [
                    e.load(e.at(panel, (row, _ROW_BYTES), (k, 8 * LANES))) for k in range(count)
                ]
                for a, totals in enumerate(sums):
                    left = e.splat(e.load(e.at(terms, (a, TERM_BYTES), (row, 8)), None))
                    for total, values in zip(totals, right, strict=True):
                        e.add_product(total, left, values)
        for a, totals in enumerate(sums):
            for k, total in enumerate(totals):
                target = e.at(corner, (a, row_bytes), (k, 8 * LANES))
                e.store(b.fadd(e.load(target), b.load(total)), target)


@emitted_by(_emit_add_outer_products)
def add_outer_products(
    out: Floats,
    width: int,
    at: int,
    terms: Floats,
    height: int,
    panel: Floats,
    n_vectors: int,
    runs: Integers,
    n_runs: int,
    next_row: int,
) -> None:
    """Add the products of `height` terms, LANES or half as many, with the panel's first vectors.

    They go from `out.flat[at]` on. Meanwhile it prefetches `n_runs`, or `RUNS_FETCHED` at most.
    """
    (i, j), count = divmod(at, width), n_vectors * LANES
    out[i : i + height, j : j + count] += terms[:height, :TILE_ROWS] @ _rows(panel)[:, :count]
