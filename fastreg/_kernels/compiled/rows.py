"""Micro-kernels for rows stored one after another, in groups of four terms."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from llvmlite import ir

from fastreg._data.block import DTYPES
from fastreg._kernels.compiled.micro import CACHE_LINE, STRIDE, load_float64, view
from fastreg._kernels.compiled.vector_ir import (
    DOUBLE,
    INT32,
    INT64,
    LANES,
    Emitter,
    Value,
    emitted_by,
)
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


def _sum_four(e: Emitter, accumulators: list[Value]) -> Value:
    """One vector of the sums of four accumulators of four lanes."""

    def fold(a: Value, b: Value, left: tuple[int, ...], right: tuple[int, ...]) -> Value:
        return e.builder.fadd(e.shuffle(a, b, left), e.shuffle(a, b, right))

    vectors = [e.builder.load(accumulator) for accumulator in accumulators]
    low, high = (fold(a, b, (0, 4, 2, 6), (1, 5, 3, 7)) for a, b in (vectors[:2], vectors[2:]))
    return fold(low, high, (0, 1, 6, 7), (2, 3, 4, 5))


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


def _rows_at(e: Emitter, addresses: Value, count: int) -> list[Value]:
    return [e.load(e.at(addresses, (k, 8)), None, INT64) for k in range(count)]


def _view_rows(addresses: Integers, width: int) -> Floats:
    return np.array([view(address, (8,), (width,), 0) for address in addresses])


def _in_vectors(
    e: Emitter, width: Value, sums: list[Value], ahead: list[Value]
) -> Iterator[tuple[Value, int]]:
    """Loop over the terms in whole vectors, then over any last four: the term, and the lanes.

    The accumulators in `sums` are replaced by ones that have those lanes. The rows `ahead` are
    fetched a line at a time, as a burst of hints would stall the arithmetic.
    """
    b = e.builder
    whole = b.and_(width, INT64(-LANES))
    with e.loop(whole, LANES) as term:
        for row in ahead:
            e.prefetch(e.at(row, (term, 8)))
        yield term, LANES
    for row in ahead:
        e.prefetch(e.at(row, (width, 8)))
    if LANES > 4:
        halves = [[e.shuffle(v, v, range(k, k + 4)) for k in (0, 4)] for v in map(b.load, sums)]
        sums[:] = [e.accumulator(b.fadd(*pair)) for pair in halves]
        with b.if_then(b.icmp_signed("<", whole, width)):
            yield whole, 4


def _add_products(e: Emitter, sums: list[Value], coef: Value, values: list[Value]) -> None:
    """Each row times `coef`, then `PAIRS` if there are sums for them."""
    products = [(coef, value) for value in values] + list(combinations(values, 2))
    for total, product in zip(sums, products, strict=False):
        e.add_product(total, *product)


def _emit_read_four(
    e: Emitter, out: Value, i: Value, rows: Value, coef: Value, width: Value, ahead: Value
) -> None:
    four, sums = _rows_at(e, rows, 4), [e.accumulator() for _ in range(4 + len(PAIRS))]
    for term, lanes in _in_vectors(e, width, sums, _rows_at(e, ahead, 2)):
        factor, *values = (e.load(e.at(row, (term, 8)), lanes) for row in (coef, *four))
        _add_products(e, sums, factor, values)
    target = e.at(out, (i, 8))
    _store_transposed(e, [e.load(e.at(row, (width, 8)), 4) for row in four], target, INT64(_TERM))
    for k, group in enumerate((sums[:4], sums[4:8], 2 * sums[8:]), 4):
        e.store(_sum_four(e, group), e.at(target, (k, _TERM)))


@emitted_by(_emit_read_four)
def read_four(
    out: Floats, i: int, rows: Integers, coef: Floats, width: int, ahead: Integers
) -> None:
    """Fill four columns of `out`, from i on, for the four rows at some addresses.

    It gets their last four values, their linear predictors, and the inner products of `PAIRS`.
    Two rows `ahead` are fetched.
    """
    terms, vectors = np.hsplit(_view_rows(rows[:4], width + 4), [width])
    products = [terms[a] @ terms[b] for a, b in PAIRS + PAIRS[4:]]
    out[:4, i : i + 4], out[4, i : i + 4] = vectors.T, terms @ coef[:width]
    out[5:7, i : i + 4] = np.reshape(products, (2, 4))


def _emit_dot_four(e: Emitter, out: Value, rows: Value, coef: Value, width: Value) -> None:
    four, sums = _rows_at(e, rows, 4), [e.accumulator() for _ in range(4)]
    for term, lanes in _in_vectors(e, width, sums, []):
        factor, *values = (e.load(e.at(row, (term, 8)), lanes) for row in (coef, *four))
        _add_products(e, sums, factor, values)
    e.store(_sum_four(e, sums), out)


@emitted_by(_emit_dot_four)
def dot_four(out: Floats, rows: Integers, coef: Floats, width: int) -> None:
    out[:4] = _view_rows(rows[:4], width) @ coef[:width]


def _emit_move_and_dot(
    e: Emitter, moves: Value, coef: Value, rows: Value, width: Value, ahead: Value
) -> None:
    b, eight, sums = e.builder, _rows_at(e, rows, 8), [e.accumulator() for _ in range(4)]
    distances = [e.load(e.at(moves, (k, 8)), None) for k in range(4)]
    for term, lanes in _in_vectors(e, width, sums, _rows_at(e, ahead, 2)):
        moved, *values = (e.load(e.at(row, (term, 8)), lanes) for row in (coef, *eight))
        for distance, earlier in zip(distances, values[:4], strict=True):
            change = b.fmul(e.splat(distance, lanes), earlier, flags=["contract"])
            moved = b.fsub(moved, change, flags=["contract"])
        e.store(moved, e.at(coef, (term, 8)))
        _add_products(e, sums, moved, values[4:])
    e.store(_sum_four(e, sums), moves)


@emitted_by(_emit_move_and_dot)
def move_and_dot(moves: Floats, coef: Floats, rows: Integers, width: int, ahead: Integers) -> None:
    """Move against four rows, and replace the moves by the next four rows' linear predictors."""
    coef[:width] -= moves[:4] @ _view_rows(rows[:4], width)
    moves[:4] = _view_rows(rows[4:8], width) @ coef[:width]


def _emit_dot(e: Emitter, out: Value, row: Value, coef: Value, width: Value, ahead: Value) -> None:
    total = e.accumulator(_ZERO)
    with e.loop(width, 4) as term:
        e.add_product(total, e.load(e.at(row, (term, 8)), 4), e.load(e.at(coef, (term, 8)), 4))
    with e.loop(_row_bytes(e, width), CACHE_LINE) as line:
        e.prefetch(e.at(ahead, (line, 1)))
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
