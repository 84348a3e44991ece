"""Micro-kernels for rows stored one after another, in groups of four terms."""

from itertools import combinations

import numpy as np
from llvmlite import ir

from fastreg._data.block import DTYPES
from fastreg._kernels.compiled.micro import CACHE_LINE, STRIDE, load_float64, view
from fastreg._kernels.compiled.vector_ir import DOUBLE, INT32, INT64, Emitter, Value, emitted_by
from fastreg._typing import Floats, Integers

_TERM = 8 * STRIDE  # bytes
_ZERO = ir.Constant(ir.VectorType(DOUBLE, 4), [0.0] * 4)
PAIRS = tuple(combinations(range(4), 2))


def _store_transposed(e: Emitter, columns: list[Value], target: Value, row_bytes: Value) -> None:
    for k in (0, 1):
        low = e.shuffle(columns[0], columns[1], (k, 4 + k, 2 + k, 6 + k))
        high = e.shuffle(columns[2], columns[3], (k, 4 + k, 2 + k, 6 + k))
        e.store(e.shuffle(low, high, (0, 1, 4, 5)), e.at(target, (k, row_bytes)))
        e.store(e.shuffle(low, high, (2, 3, 6, 7)), e.at(target, (k + 2, row_bytes)))


def _row_bytes(e: Emitter, width: Value) -> Value:
    return e.at(INT64(32), (width, 8))


def _sum(e: Emitter, total: Value) -> Value:
    b = e.builder
    pair = b.fadd(e.shuffle(total, total, (0, 1)), e.shuffle(total, total, (2, 3)))
    return b.fadd(b.extract_element(pair, INT32(0)), b.extract_element(pair, INT32(1)))


def _emit_store_four_rows(
    e: Emitter, out: Value, terms: Value, vectors: Value, first: Value, scale: Value, width: Value
) -> None:
    b, row_bytes = e.builder, _row_bytes(e, width)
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


def _emit_copy_row(
    e: Emitter,
    out: Value,
    address: Value,
    code: Value,
    shift: Value,
    scale: Value,
    count: Value,
    ahead: Value,
) -> None:
    b, norm = e.builder, e.accumulator(_ZERO)
    last = b.sub(count, INT64(4))

    def copy_four(term: Value, dtype: np.dtype[np.generic]) -> Value:
        e.prefetch(e.at(ahead, (term, dtype.itemsize)))
        values = load_float64(e, e.at(address, (term, dtype.itemsize)), dtype, 4)
        values = b.fsub(values, e.load(e.at(shift, (term, 8)), 4))
        values = b.fmul(values, e.load(e.at(scale, (term, 8)), 4))
        e.store(values, e.at(out, (term, 8)))
        return values

    with b.if_else(b.icmp_signed("==", code, INT64(0))) as branches:
        for branch, dtype in zip(branches, DTYPES[:2], strict=True):
            with branch:
                with e.loop(last, 4) as term:
                    values = copy_four(term, dtype)
                    e.add_product(norm, values, values)
                # The last four may overlap those before, which must not count twice.
                overlap = b.sitofp(b.and_(b.neg(count), INT64(3)), DOUBLE)
                lanes = ir.Constant(_ZERO.type, [0.0, 1.0, 2.0, 3.0])
                is_new = b.fcmp_ordered(">=", lanes, e.splat(overlap, 4))
                values = b.select(is_new, copy_four(last, dtype), _ZERO)
                e.add_product(norm, values, values)
    e.store(_sum(e, b.load(norm)), e.at(out, (count, 8)))


@emitted_by(_emit_copy_row)
def copy_row(
    out: Floats, address: int, code: int, shift: Floats, scale: Floats, count: int, ahead: int
) -> None:
    """Write four or more adjacent floats, shifted and scaled, then their squared norm."""
    values = view(address, (DTYPES[code].itemsize,), (count,), code)
    out[:count] = (values - shift[:count]) * scale[:count]
    out[count] = out[:count] @ out[:count]


def _four_rows(e: Emitter, rows: Value, indices: Value, width: Value) -> list[Value]:
    found = [e.load(e.at(indices, (k, 8)), None, INT64) for k in range(4)]
    return [e.at(rows, (index, _row_bytes(e, width))) for index in found]


def _emit_read_four(
    e: Emitter, out: Value, i: Value, rows: Value, indices: Value, coef: Value, width: Value
) -> None:
    four = _four_rows(e, rows, indices, width)
    sums = [e.accumulator(_ZERO) for _ in range(4 + len(PAIRS))]
    with e.loop(width, 4) as term:
        factor, *values = (e.load(e.at(row, (term, 8)), 4) for row in (coef, *four))
        products = [(factor, value) for value in values] + list(combinations(values, 2))
        for total, product in zip(sums, products, strict=True):
            e.add_product(total, *product)
    target = e.at(out, (i, 8))
    _store_transposed(e, [e.load(e.at(row, (width, 8)), 4) for row in four], target, INT64(_TERM))
    for k, group in enumerate((sums[:4], sums[4:8], 2 * sums[8:]), 4):
        e.store(e.sum_four(group), e.at(target, (k, _TERM)))


@emitted_by(_emit_read_four)
def read_four(
    out: Floats, i: int, rows: Floats, indices: Integers, coef: Floats, width: int
) -> None:
    """Fill four columns of `out`, from i on, for four rows.

    It gets their last four values, their linear predictors, and the inner products of `PAIRS`.
    """
    terms = rows[indices[:4], :width]
    products = [terms[a] @ terms[b] for a, b in PAIRS + PAIRS[4:]]
    out[:4, i : i + 4], out[4, i : i + 4] = rows[indices[:4], width:].T, terms @ coef[:width]
    out[5:7, i : i + 4] = np.reshape(products, (2, 4))


def _emit_move_and_dot(
    e: Emitter, moves: Value, coef: Value, rows: Value, indices: Value, width: Value, ahead: Value
) -> None:
    b = e.builder
    earlier, later = (_four_rows(e, rows, e.at(indices, (k, 8)), width) for k in (0, 4))
    factors = [e.splat(e.load(e.at(moves, (k, 8)), None), 4) for k in range(4)]
    sums = [e.accumulator(_ZERO) for _ in range(4)]
    with e.loop(width, 4) as term:
        target = e.at(coef, (term, 8))
        moved = e.load(target, 4)
        for factor, row in zip(factors, earlier, strict=True):
            change = b.fmul(factor, e.load(e.at(row, (term, 8)), 4), flags=["contract"])
            moved = b.fsub(moved, change, flags=["contract"])
        e.store(moved, target)
        for total, row in zip(sums, later, strict=True):
            e.add_product(total, moved, e.load(e.at(row, (term, 8)), 4))
    e.store(e.sum_four(sums), moves)
    _fetch(e, _four_rows(e, rows, ahead, width), width)


@emitted_by(_emit_move_and_dot)
def move_and_dot(
    moves: Floats, coef: Floats, rows: Floats, indices: Integers, width: int, ahead: Integers
) -> None:
    """Move against four rows, and replace the moves by the next four rows' linear predictors."""
    coef[:width] -= moves[:4] @ rows[indices[:4], :width]
    moves[:4] = rows[indices[4:8], :width] @ coef[:width]


def _fetch(e: Emitter, rows: list[Value], width: Value) -> None:
    with e.loop(_row_bytes(e, width), CACHE_LINE) as line:
        for row in rows:
            e.prefetch(e.at(row, (line, 1)))


def _emit_dot(e: Emitter, out: Value, row: Value, coef: Value, width: Value, ahead: Value) -> None:
    total = e.accumulator(_ZERO)
    with e.loop(width, 4) as term:
        e.add_product(total, e.load(e.at(row, (term, 8)), 4), e.load(e.at(coef, (term, 8)), 4))
    _fetch(e, [ahead], width)
    e.store(_sum(e, e.builder.load(total)), out)


@emitted_by(_emit_dot)
def dot(out: Floats, row: Floats, coef: Floats, width: int, ahead: Floats) -> None:
    """Set out[0] to a row's linear predictor, and fetch another row."""
    out[0] = row[:width] @ coef[:width]


def _emit_move(e: Emitter, coef: Value, distance: Value, row: Value, width: Value) -> None:
    factor = e.splat(distance, 4)
    with e.loop(width, 4) as term:
        change = e.builder.fmul(factor, e.load(e.at(row, (term, 8)), 4), flags=["contract"])
        target = e.at(coef, (term, 8))
        e.store(e.builder.fsub(e.load(target, 4), change, flags=["contract"]), target)


@emitted_by(_emit_move)
def move(coef: Floats, distance: float, row: Floats, width: int) -> None:
    coef[:width] -= distance * row[:width]
