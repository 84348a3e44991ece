"""The micro-kernels: each is a NumPy statement of what it does, after the vector code that does it.

A scratch array has one row of `STRIDE` float64 values per term, of which `TILE_ROWS` are used.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from fastreg._data.block import DTYPES
from fastreg._kernels.compiled.vector_ir import DOUBLE, INT64, LANES, Emitter, Value, emitted_by
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Array, Floats, Integers

# One cache line more than a tile's rows, so that successive terms fall into different cache sets.
STRIDE = TILE_ROWS + 8
CACHE_LINE = 64
FETCHED_LINES = 8  # half of a float64 column's
_TERM = 8 * STRIDE  # bytes


def view(address: int, strides: tuple[int, ...], shape: tuple[int, ...], code: int) -> Array:
    first = memoryview((ctypes.c_char * DTYPES[code].itemsize).from_address(int(address)))
    return np.lib.stride_tricks.as_strided(np.frombuffer(first, DTYPES[code]), shape, strides)


def load_float64(e: Emitter, address: Value, dtype: Any, lanes: int | None) -> Value:
    wanted = DOUBLE if lanes is None else ir.VectorType(DOUBLE, lanes)
    if dtype.kind != "f":
        convert = e.builder.sitofp if dtype.kind == "i" else e.builder.uitofp
        return convert(e.load(address, lanes, ir.IntType(8 * dtype.itemsize)), wanted)
    if dtype.itemsize == 4:
        return e.builder.fpext(e.load(address, lanes, ir.FloatType()), wanted)
    return e.load(address, lanes)


def _emit_load_column(
    e: Emitter,
    out: Value,
    address: Value,
    stride: Value,
    code: Value,
    n_rows: Value,
    shift: Value,
) -> None:
    b = e.builder
    for dtype in e.cases(code, dict(enumerate(DTYPES))):
        packed = b.icmp_signed("==", stride, INT64(dtype.itemsize))
        full = b.icmp_signed("==", n_rows, INT64(TILE_ROWS))
        with b.if_else(b.and_(packed, full)) as (in_vectors, one_by_one):
            with in_vectors, e.loop(TILE_ROWS, 16) as row:
                values = load_float64(e, e.at(address, (row, dtype.itemsize)), dtype, 16)
                e.store(b.fsub(values, e.splat(shift, 16)), e.at(out, (row, 8)))
            with one_by_one, e.loop(n_rows) as row:
                value = load_float64(e, e.at(address, (row, stride)), dtype, None)
                e.store(b.fsub(value, shift), e.at(out, (row, 8)))


@emitted_by(_emit_load_column)
def load_column(
    out: Floats, address: int, stride: int, code: int, n_rows: int, shift: float
) -> None:
    """Read a column of any dtype and stride."""
    out[:n_rows] = view(address, (stride,), (n_rows,), code).astype(np.float64) - shift


def _emit_load_rows(
    e: Emitter,
    out: Value,
    address: Value,
    stride: Value,
    code: Value,
    width: Value,
    shift: Value,
    skip: Value,
) -> None:
    b = e.builder
    ahead, half_row = e.at(address, (skip, stride)), e.at(INT64(0), (width, 4))
    with b.if_else(b.icmp_signed("==", code, INT64(0))) as branches:
        for branch, dtype in zip(branches, DTYPES[:2], strict=True):
            # Eight rows at a time fill whole cache lines of the tile, two columns at a time.
            with branch, e.loop(TILE_ROWS, 8) as row, e.loop(width, 2) as pair:
                # An odd last column is paired with the one before it, which is written again.
                last = b.sub(width, INT64(2))
                column = b.select(b.icmp_signed("<", pair, last), pair, last)
                source = e.at(address, (row, stride), (column, dtype.itemsize))
                target = e.at(out, (column, _TERM), (row, 8))
                e.prefetch(e.at(ahead, (row, half_row), (pair, 32)))
                shifts = e.load(e.at(shift, (column, 8)), 2)
                shifts = e.shuffle(shifts, shifts, (0, 1, 0, 1))
                for first in (0, 4):
                    pairs = [
                        load_float64(e, e.at(source, (first + k, stride)), dtype, 2)
                        for k in range(4)
                    ]
                    even = b.fsub(e.shuffle(pairs[0], pairs[2], range(4)), shifts)
                    odd = b.fsub(e.shuffle(pairs[1], pairs[3], range(4)), shifts)
                    for k in (0, 1):
                        values = e.shuffle(even, odd, (k, 4 + k, 2 + k, 6 + k))
                        e.store(values, e.at(target, (k, _TERM), (first, 8)))


@emitted_by(_emit_load_rows)
def load_rows(
    out: Floats, address: int, stride: int, code: int, width: int, shift: Floats, skip: int
) -> None:
    """Transpose a full tile of row-major float64 or float32 values, at least two columns wide.

    For each column, it fetches `FETCHED_LINES` from `skip` rows on.
    """
    rows = view(address, (stride, DTYPES[code].itemsize), (TILE_ROWS, width), code)
    out[:width, :TILE_ROWS] = (rows - shift[:width]).T


def _emit_fetch_line(e: Emitter, address: Value) -> None:
    e.prefetch(e.at(address))


@emitted_by(_emit_fetch_line)
def fetch_line(address: int) -> None:
    """Hint that one cache line will be used soon. A wrong address does no harm."""


def _emit_prefetch(e: Emitter, lines: Value, row: Value) -> None:
    for line in range(FETCHED_LINES):
        address, stride = (e.load(e.at(lines, (2 * line + k, 8)), None, INT64) for k in (0, 1))
        e.prefetch(e.at(address, (row, stride)))


@emitted_by(_emit_prefetch)
def prefetch(lines: Integers, row: int) -> None:
    """Hint that address + row · stride will be read soon, for `FETCHED_LINES` such pairs.

    A wrong address does no harm.
    """


def _emit_fill(e: Emitter, out: Value, value: Value) -> None:
    with e.loop(TILE_ROWS, 16) as row:
        e.store(e.splat(value, 16), e.at(out, (row, 8)))


@emitted_by(_emit_fill)
def fill(out: Floats, value: float) -> None:
    out[:TILE_ROWS] = value


def _emit_copy(e: Emitter, out: Value, source: Value) -> None:
    with e.loop(TILE_ROWS, 16) as row:
        e.store(e.load(e.at(source, (row, 8)), 16), e.at(out, (row, 8)))


@emitted_by(_emit_copy)
def copy(out: Floats, source: Floats) -> None:
    out[:TILE_ROWS] = source[:TILE_ROWS]


def _emit_multiply(e: Emitter, out: Value, left: Value, right: Value) -> None:
    with e.loop(TILE_ROWS, 16) as row:
        a, b = (e.load(e.at(factor, (row, 8)), 16) for factor in (left, right))
        e.store(e.builder.fmul(a, b), e.at(out, (row, 8)))


@emitted_by(_emit_multiply)
def multiply(out: Floats, left: Floats, right: Floats) -> None:
    out[:TILE_ROWS] = left[:TILE_ROWS] * right[:TILE_ROWS]


def _emit_add_combination(e: Emitter, out: Value, terms: Value, coef: Value, count: Value) -> None:
    n_sums = 8  # enough to hide the latency of a fused multiply-add
    with e.loop(TILE_ROWS, n_sums * LANES) as row:
        targets = [e.at(out, (row, 8), (k, 8 * LANES)) for k in range(n_sums)]
        sums = [e.accumulator(e.load(target)) for target in targets]
        with e.loop(count) as term:
            factor = e.splat(e.load(e.at(coef, (term, 8)), None))
            source = e.at(terms, (term, _TERM), (row, 8))
            for k, total in enumerate(sums):
                e.add_product(total, factor, e.load(e.at(source, (k, 8 * LANES))))
        for total, target in zip(sums, targets, strict=True):
            e.store(e.builder.load(total), target)


@emitted_by(_emit_add_combination)
def add_combination(out: Floats, terms: Floats, coef: Floats, count: int) -> None:
    """Add a linear combination of the first `count` terms. `coef` is contiguous."""
    out[:TILE_ROWS] += coef[:count] @ terms[:count, :TILE_ROWS]


def _add_to_four(e: Emitter, target: Value, sums: Value) -> None:
    e.store(e.builder.fadd(e.load(target, 4), sums), target)


def _emit_add_row(
    e: Emitter, out: Value, start: Value, terms: Value, i: Value, factor: Value, count: Value
) -> None:
    b, factors = e.builder, e.splat(factor, 4)
    with e.loop(count, 4) as term:
        source = e.at(terms, (term, _TERM), (i, 8))
        parts = [e.splat(e.load(e.at(source, (k, _TERM)), None), 4) for k in range(4)]
        low = e.shuffle(parts[0], parts[1], (0, 5, 2, 3))
        high = e.shuffle(parts[2], parts[3], (0, 1, 2, 7))
        values = b.fmul(factors, e.shuffle(low, high, (0, 1, 6, 7)))
        _add_to_four(e, e.at(out, (start, 8), (term, 8)), values)


@emitted_by(_emit_add_row)
def add_row(out: Floats, start: int, terms: Floats, i: int, factor: float, count: int) -> None:
    """Add a multiple of row i of the first `count` terms, four at a time, at `out.flat[start]`."""
    count += -count % 4
    out.flat[start : start + count] += factor * terms[:count, i]


def _emit_add_dots_1x4(e: Emitter, out: Value, vector: Value, terms: Value) -> None:
    halves = [[e.accumulator() for _ in range(4)] for _ in range(2)]
    with e.loop(TILE_ROWS, 2 * LANES) as row:
        for half, sums in enumerate(halves):
            start = (row, 8), (half, 8 * LANES)
            values = e.load(e.at(vector, *start))
            for k, total in enumerate(sums):
                e.add_product(total, values, e.load(e.at(terms, (k, _TERM), *start)))
    _add_to_four(e, out, e.builder.fadd(*map(e.sum_four, halves)))


@emitted_by(_emit_add_dots_1x4)
def add_dots_1x4(out: Floats, vector: Floats, terms: Floats) -> None:
    """Add the inner products of one vector with four terms."""
    out[:4] += terms[:4, :TILE_ROWS] @ vector[:TILE_ROWS]


def _emit_dots(shapes: dict[int, tuple[int, ...]]) -> Callable[..., None]:
    """For each count, `shapes` says how many right terms each left term is multiplied by."""

    def emit(
        e: Emitter, out: Value, width: Value, at: Value, left: Value, right: Value, count: Value
    ) -> None:
        row_bytes = e.at(INT64(0), (width, 8))
        for shape in e.cases(count, shapes):
            targets = [e.at(out, (at, 8), (a, row_bytes)) for a in range(len(shape))]
            for target in targets:
                e.prefetch(target)
            sums = [[e.accumulator() for _ in range(4)] for _ in shape]
            with e.loop(TILE_ROWS, LANES) as row:
                lefts = [e.load(e.at(left, (a, _TERM), (row, 8))) for a in range(len(shape))]
                for k in range(max(shape)):
                    values = e.load(e.at(right, (k, _TERM), (row, 8)))
                    for a, length in enumerate(shape):
                        if k < length:
                            e.add_product(sums[a][k], lefts[a], values)
            for target, four in zip(targets, sums, strict=True):
                _add_to_four(e, target, e.sum_four(four))

    return emit


# Twelve sums, three left vectors and one right vector fill AVX2's sixteen registers.
@emitted_by(_emit_dots({count: (4,) * count for count in (1, 2, 3)}))
def add_rectangle(
    out: Floats, width: int, at: int, left: Floats, right: Floats, count: int
) -> None:
    """Add the inner products of up to three terms with four, from `out.flat[at]` on."""
    i, j = divmod(at, width)
    out[i : i + count, j : j + 4] += left[:count, :TILE_ROWS] @ right[:4, :TILE_ROWS].T


@emitted_by(_emit_dots({count: (1, 2, 3, 4)[:count] for count in (1, 2, 3, 4)}))
def add_triangle(out: Floats, width: int, at: int, left: Floats, right: Floats, count: int) -> None:
    """Likewise, the lower triangle of the inner products of up to four terms with as many."""
    i, j = divmod(at, width)
    products = left[:count, :TILE_ROWS] @ right[:count, :TILE_ROWS].T
    out[i : i + count, j : j + count] += np.tril(products)
