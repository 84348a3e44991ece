"""Micro-kernels for rows stored one after another, in groups of four terms."""

from llvmlite import ir

from fastreg._kernels.compiled.micro import CACHE_LINE, STRIDE
from fastreg._kernels.compiled.vector_ir import DOUBLE, INT32, INT64, Emitter, Value, emitted_by
from fastreg._typing import Floats

_TERM = 8 * STRIDE  # bytes
_ZERO = ir.Constant(ir.VectorType(DOUBLE, 4), [0.0] * 4)


def _store_transposed(e: Emitter, columns: list[Value], target: Value, row_bytes: Value) -> None:
    for k in (0, 1):
        low = e.shuffle(columns[0], columns[1], (k, 4 + k, 2 + k, 6 + k))
        high = e.shuffle(columns[2], columns[3], (k, 4 + k, 2 + k, 6 + k))
        e.store(e.shuffle(low, high, (0, 1, 4, 5)), e.at(target, (k, row_bytes)))
        e.store(e.shuffle(low, high, (2, 3, 6, 7)), e.at(target, (k + 2, row_bytes)))


def _emit_store_four_rows(
    e: Emitter, out: Value, terms: Value, vectors: Value, first: Value, scale: Value, width: Value
) -> None:
    b, row_bytes = e.builder, e.at(INT64(32), (width, 8))
    norms = [e.accumulator(_ZERO) for _ in range(4)]
    with e.loop(width, 4) as term:
        columns = []
        for k, norm in enumerate(norms):
            factor = e.splat(e.load(e.at(scale, (term, 8), (k, 8)), None), 4)
            values = e.load(e.at(terms, (term, _TERM), (k, _TERM), (first, 8)), 4)
            columns.append(b.fmul(values, factor))
            e.add_product(norm, columns[k], columns[k])
        _store_transposed(e, columns, e.at(out, (term, 8)), row_bytes)
    sums = [b.load(norm) for norm in norms]
    columns = [e.load(e.at(vectors, (k, _TERM), (first, 8)), 4) for k in range(3)]
    columns.append(b.fadd(b.fadd(*sums[:2]), b.fadd(*sums[2:])))
    _store_transposed(e, columns, e.at(out, (width, 8)), row_bytes)


@emitted_by(_emit_store_four_rows)
def store_four_rows(
    out: Floats, terms: Floats, vectors: Floats, first: int, scale: Floats, width: int
) -> None:
    """Write four rows of a tile: the scaled terms, three row vectors and the squared norm."""
    out[:4, :width] = terms[:width, first : first + 4].T * scale[:width]
    out[:4, width:-1] = vectors[:3, first : first + 4].T
    out[:4, -1] = (out[:4, :width] ** 2).sum(axis=1)


def _sum(e: Emitter, accumulator: Value) -> Value:
    b, total = e.builder, e.builder.load(accumulator)
    pair = b.fadd(e.shuffle(total, total, (0, 1)), e.shuffle(total, total, (2, 3)))
    return b.fadd(b.extract_element(pair, INT32(0)), b.extract_element(pair, INT32(1)))


def _emit_dot(e: Emitter, out: Value, row: Value, coef: Value, width: Value, ahead: Value) -> None:
    total = e.accumulator(_ZERO)
    with e.loop(width, 4) as term:
        e.add_product(total, e.load(e.at(row, (term, 8)), 4), e.load(e.at(coef, (term, 8)), 4))
    with e.loop(e.at(INT64(32), (width, 8)), CACHE_LINE) as line:
        e.prefetch(e.at(ahead, (line, 1)))
    e.store(_sum(e, total), out)


@emitted_by(_emit_dot)
def dot(out: Floats, row: Floats, coef: Floats, width: int, ahead: Floats) -> None:
    """Set out[0] to a row's linear predictor, and fetch another row."""
    out[0] = row[:width] @ coef[:width]


def _emit_move_and_dot(
    e: Emitter, out: Value, coef: Value, move: Value, row: Value, following: Value, width: Value
) -> None:
    # The next move waits for this sum, so it is split into two short chains.
    b, factor = e.builder, e.splat(move, 4)
    sums = [e.accumulator(_ZERO) for _ in range(2)]
    with e.loop(width, 4) as term:
        target = e.at(coef, (term, 8))
        change = b.fmul(factor, e.load(e.at(row, (term, 8)), 4), flags=["contract"])
        moved = b.fsub(e.load(target, 4), change, flags=["contract"])
        e.store(moved, target)
        e.add_product(sums[0], moved, e.load(e.at(following, (term, 8)), 4))
        first, second = map(b.load, sums)
        b.store(second, sums[0])
        b.store(first, sums[1])
    b.store(b.fadd(*map(b.load, sums)), sums[0])
    e.store(_sum(e, sums[0]), out)


@emitted_by(_emit_move_and_dot)
def move_and_dot(
    out: Floats, coef: Floats, move: float, row: Floats, following: Floats, width: int
) -> None:
    """Move the coefficients against one row, and set out[0] to the next row's predictor."""
    coef[:width] -= move * row[:width]
    out[0] = following[:width] @ coef[:width]
