"""The micro-kernels: each is a NumPy statement of what it does, after the vector code that does it.

A scratch array has one row of `STRIDE` float64 values per term, of which `TILE_ROWS` are used.
"""

import ctypes
import threading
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
LEAST_ROWS = 32  # of a short tile
TERM_BYTES = 8 * STRIDE
_COUNTING = threading.Lock()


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
        whole = b.icmp_signed("==", b.srem(n_rows, INT64(16)), INT64(0))
        with b.if_else(b.and_(packed, whole)) as (in_vectors, one_by_one):
            with in_vectors, e.loop(n_rows, 16) as row:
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
    n_rows: Value,
    width: Value,
    shift: Value,
    skip: Value,
) -> None:
    b = e.builder
    ahead, half_row = e.at(address, (skip, stride)), e.at(INT64(0), (width, 4))
    is_narrow = b.zext(b.icmp_signed("<", width, INT64(LANES // 2)), INT64)
    shapes = {0: (DTYPES[0], LANES // 2), 1: (DTYPES[1], LANES // 2)}
    if LANES > 4:
        shapes |= {2: (DTYPES[0], 2), 3: (DTYPES[1], 2)}
    for dtype, count in e.cases(e.at(code, (is_narrow, 2)), shapes):
        # Eight rows at a time fill whole cache lines of the tile, `count` columns at a time.
        with e.loop(n_rows, 8) as row, e.loop(width, count) as wanted:
            # The last columns overlap those before them, which are written again.
            last = b.sub(width, INT64(count))
            column = b.select(b.icmp_signed("<", wanted, last), wanted, last)
            source = e.at(address, (row, stride), (column, dtype.itemsize))
            target = e.at(out, (column, TERM_BYTES), (row, 8))
            for line in range(count // 2):
                e.prefetch(e.at(ahead, (row, half_row), (wanted, 32), (line, CACHE_LINE)))
            for first in range(0, 8, 2 * count):
                sources = (e.at(source, (first + k, stride)) for k in range(2 * count))
                pieces = [load_float64(e, each, dtype, count) for each in sources]
                for k, values in enumerate(e.transpose(pieces)):
                    origin = e.splat(e.load(e.at(shift, (column, 8), (k, 8)), None), 2 * count)
                    e.store(b.fsub(values, origin), e.at(target, (k, TERM_BYTES), (first, 8)))


@emitted_by(_emit_load_rows)
def load_rows(
    out: Floats,
    address: int,
    stride: int,
    code: int,
    n_rows: int,
    width: int,
    shift: Floats,
    skip: int,
) -> None:
    """Transpose row-major float64 or float32 values: rows by the eight, and at least two columns.

    It fetches half as many rows of float64, from `skip` rows on.
    """
    rows = view(address, (stride, DTYPES[code].itemsize), (n_rows, width), code)
    out[:width, :n_rows] = (rows - shift[:width]).T


def _emit_take_next(e: Emitter, counter: Value) -> Value:
    pointer = e.builder.inttoptr(counter, INT64.as_pointer())
    return e.builder.atomic_rmw("add", pointer, INT64(1), "monotonic")


@emitted_by(_emit_take_next)
def take_next(counter: Integers) -> int:
    """Raise a counter that threads share, and return what it was."""
    with _COUNTING:
        counter[0] += 1
        return int(counter[0]) - 1


def emit_prefetch(e: Emitter, run: Value, row: Value) -> None:
    address, stride = (e.load(e.at(run, (k, 8)), None, INT64) for k in (0, 1))
    for line in range(FETCHED_LINES):
        e.prefetch(e.at(address, (row, stride), (line, CACHE_LINE)))


@emitted_by(emit_prefetch)
def prefetch(run: Integers, row: int) -> None:
    """Hint that `FETCHED_LINES` adjacent lines will be read soon, from run[0] + row · run[1] on.

    A wrong address does no harm.
    """


def _emit_use_widest_vectors(e: Emitter) -> None:
    set.add(e.builder.function.attributes, f'"prefer-vector-width"="{64 * LANES}"')


@emitted_by(_emit_use_widest_vectors)
def use_widest_vectors() -> None:
    """Let LLVM vectorise the caller's loops in AVX-512, which on Intel's CPUs it avoids."""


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


def _emit_add_combination(
    e: Emitter, out: Value, terms: Value, coef: Value, count: Value, n_rows: Value
) -> None:
    n_sums = LEAST_ROWS // LANES  # several, to hide the latency of a fused multiply-add
    with e.loop(n_rows, LEAST_ROWS) as row:
        targets = [e.at(out, (row, 8), (k, 8 * LANES)) for k in range(n_sums)]
        sums = [e.accumulator(e.load(target)) for target in targets]
        with e.loop(count) as term:
            factor = e.splat(e.load(e.at(coef, (term, 8)), None))
            source = e.at(terms, (term, TERM_BYTES), (row, 8))
            for k, total in enumerate(sums):
                e.add_product(total, factor, e.load(e.at(source, (k, 8 * LANES))))
        for total, target in zip(sums, targets, strict=True):
            e.store(e.builder.load(total), target)


@emitted_by(_emit_add_combination)
def add_combination(out: Floats, terms: Floats, coef: Floats, count: int, n_rows: int) -> None:
    """Add a linear combination of the first `count` terms. `coef` is contiguous."""
    out[:n_rows] += coef[:count] @ terms[:count, :n_rows]


def _emit_add_combinations(
    e: Emitter, out: Value, terms: Value, coefs: Value, width: Value, n_sums: Value, count: Value
) -> None:
    row_bytes = e.at(INT64(0), (width, 8))
    for height in e.cases(n_sums, {1: 1, 2: 2, 3: 3}):
        with e.loop(TILE_ROWS, 4 * LANES) as row:
            places = [(a, k) for a in range(height) for k in range(4)]
            targets = [e.at(out, (a, TERM_BYTES), (row, 8), (k, 8 * LANES)) for a, k in places]
            sums = [e.accumulator(e.load(target)) for target in targets]
            with e.loop(count) as term:
                addresses = (e.at(coefs, (a, row_bytes), (term, 8)) for a in range(height))
                factors = [e.splat(e.load(address, None)) for address in addresses]
                for k in range(4):
                    values = e.load(e.at(terms, (term, TERM_BYTES), (row, 8), (k, 8 * LANES)))
                    for a, factor in enumerate(factors):
                        e.add_product(sums[4 * a + k], factor, values)
            for total, target in zip(sums, targets, strict=True):
                e.store(e.builder.load(total), target)


@emitted_by(_emit_add_combinations)
def add_combinations(
    out: Floats, terms: Floats, coefs: Floats, width: int, n_sums: int, count: int
) -> None:
    """Add up to three linear combinations, whose coefficients lie `width` apart from `coefs` on."""
    rows = np.lib.stride_tricks.as_strided(coefs, (n_sums, count), (8 * width, 8))
    out[:n_sums, :TILE_ROWS] += rows @ terms[:count, :TILE_ROWS]


def _add_to(e: Emitter, target: Value, sums: Value) -> None:
    e.store(e.builder.fadd(e.load(target, sums.type.count), sums), target)


def _emit_add_dots_1x4(e: Emitter, out: Value, vector: Value, terms: Value, n_rows: Value) -> None:
    halves = [[e.accumulator() for _ in range(4)] for _ in range(2)]
    with e.loop(n_rows, 2 * LANES) as row:
        for half, sums in enumerate(halves):
            start = (row, 8), (half, 8 * LANES)
            values = e.load(e.at(vector, *start))
            for k, total in enumerate(sums):
                e.add_product(total, values, e.load(e.at(terms, (k, TERM_BYTES), *start)))
    for first, second in zip(*halves, strict=True):
        e.builder.store(e.builder.fadd(e.builder.load(first), e.builder.load(second)), first)
    _add_to(e, out, e.sums(halves[0]))


@emitted_by(_emit_add_dots_1x4)
def add_dots_1x4(out: Floats, vector: Floats, terms: Floats, n_rows: int) -> None:
    """Add the inner products of one vector with four terms."""
    out[:4] += terms[:4, :n_rows] @ vector[:n_rows]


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
            sums = [[e.accumulator() for _ in range(4 if length <= 4 else 8)] for length in shape]
            with e.loop(TILE_ROWS, LANES) as row:
                lefts = [e.load(e.at(left, (a, TERM_BYTES), (row, 8))) for a in range(len(shape))]
                for k in range(max(shape)):
                    values = e.load(e.at(right, (k, TERM_BYTES), (row, 8)))
                    for a, length in enumerate(shape):
                        if k < length:
                            e.add_product(sums[a][k], lefts[a], values)
            for target, accumulators in zip(targets, sums, strict=True):
                _add_to(e, target, e.sums(accumulators))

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


@emitted_by(_emit_dots({count: (LANES,) * count for count in (1, 2, 3)}))
def add_strip(out: Floats, width: int, at: int, left: Floats, right: Floats, count: int) -> None:
    """Add the inner products of up to three terms with `LANES`, from `out.flat[at]` on."""
    i, j = divmod(at, width)
    out[i : i + count, j : j + LANES] += left[:count, :TILE_ROWS] @ right[:LANES, :TILE_ROWS].T


@emitted_by(_emit_dots({count: (5, 6, 7)[:count] for count in (1, 2, 3) if LANES == 8}))
def add_trapezoid(
    out: Floats, width: int, at: int, left: Floats, right: Floats, count: int
) -> None:
    """With eight lanes, up to three more rows of that triangle."""
    i, j = divmod(at, width)
    products = left[:count, :TILE_ROWS] @ right[:7, :TILE_ROWS].T
    out[i : i + count, j : j + 7] += np.tril(products, 4)
