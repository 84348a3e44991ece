"""Rows in their group's coordinates, and keyed products.

Neighbouring rows belong to different groups, so the vectors run along a row, not across rows. A
group's products are the 4 × 4 squares on and below the diagonal, one after another.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fastreg import _compensated
from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import exact, in_order, kernel
from fastreg._kernels.compiled.micro import CACHE_LINE
from fastreg._kernels.compiled.tile import OFFSET, WEIGHTS, Loader, Sparse, Tile, Y, read_only
from fastreg._kernels.compiled.vector_ir import INT64, Emitter, Value, emitted_by
from fastreg._kernels.grouped import RowForm
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers, Mask

_SIDE = 4
_SQUARE = _SIDE * _SIDE
_LINE = CACHE_LINE // 8
_MOST_UNROLLED = 3  # bands of four terms
_ROWS_AHEAD = 8  # to fetch from the table, which is seldom in a near cache
_NO_TRANSFORM = np.empty((0, 0, 0))

Loop = Callable[[Value], Iterator[Value]]

two_sum, two_product = exact(_compensated.two_sum), exact(_compensated.two_product)


def new_table(n_groups: int, size: int) -> Floats:
    n_bands = -(-size // _SIDE)
    return _aligned(n_groups, _SQUARE * n_bands * (n_bands + 1) // 2)


def new_shifts(n_groups: int, size: int) -> Floats:
    return _aligned(n_groups, -(-size // _SIDE) * _SIDE)


def positions(size: int) -> Integers:
    (left, band), (column, row) = np.divmod(np.sort(np.indices((size, size)), axis=0), _SIDE)
    return np.asarray(_SQUARE * (band * (band + 1) // 2 + left) + _SIDE * row + column)


def add_outer(table: Floats, slots: Integers, left: Floats, right: Floats) -> None:
    space = _scratch(left.shape[1])
    _add_outer(table, _codes(slots), read_only(left), read_only(right), *space)


def add_moments(
    table: Floats, shift: Floats, seen: Mask, slots: Integers, block: Block, form: RowForm
) -> None:
    totals = table, shift, seen, bool(form.intercept), form.size
    _add_moments(*_open(slots, block, form), *totals, *_scratch(form.size))


def working_rows(
    slots: Integers, block: Block, form: RowForm, shift: Floats, transform: Floats | None
) -> Floats:
    out, space = np.empty((block.n_rows, form.size)), np.zeros((3, form.size))
    frame = read_only(shift), read_only(_NO_TRANSFORM if transform is None else transform)
    _working_rows(*_open(slots, block, form), read_only(form.products), *frame, out, *space)
    return out


def _codes(slots: Integers) -> Integers:
    return read_only(slots.astype(np.int32, copy=False))


def _aligned(n_rows: int, width: int) -> Floats:
    buffer = np.zeros(n_rows * width + _LINE)
    return buffer[-buffer.ctypes.data % CACHE_LINE // 8 :][: n_rows * width].reshape(-1, width)


def _scratch(size: int) -> Floats:
    """Two tiles of rows, whose addresses differ by other than a multiple of a page."""
    return new_shifts(2 * TILE_ROWS + 38, size).reshape(2, TILE_ROWS + 19, -1)


def _open(
    slots: Integers, block: Block, form: RowForm
) -> tuple[Tile, Loader, Sparse, Integers, Integers, Integers]:
    basis = Basis(False, np.zeros(len(form.inputs)), n_sparse=len(form.sparse))
    places = read_only(form.inputs), read_only(form.sparse)
    return *tiles.prepare(block, basis), _codes(slots), *places


def _for_each_band(emit: Emitter, n_bands: Value, write: Callable[[Value, Loop], None]) -> None:
    """Narrow rows get straight code, since a loop of two turns costs more than its arithmetic."""

    def unrolled(count: int) -> Iterator[int]:
        yield from range(count)

    def looped(count: Value) -> Iterator[Value]:
        with emit.loop(count) as index:
            yield index

    builder, most = emit.builder, INT64(_MOST_UNROLLED + 1)
    code = builder.select(builder.icmp_signed("<", n_bands, most), n_bands, most)
    for count in emit.cases(code, {k: k for k in range(1, _MOST_UNROLLED + 2)}):
        write(*((count, unrolled) if count <= _MOST_UNROLLED else (n_bands, looped)))


def _emit_fetch(emit: Emitter, table: Value, at: Value, n_bands: Value) -> None:
    def write(count: Value, _: Loop) -> None:
        count = count if isinstance(count, int) else _MOST_UNROLLED
        for line in range(_SQUARE * count * (count + 1) // 2 // _LINE):
            emit.prefetch(emit.at(table, (at, 8), (line, CACHE_LINE)))

    _for_each_band(emit, n_bands, write)


@emitted_by(_emit_fetch)
def _fetch_squares(table: Floats, at: int, n_bands: int) -> None:
    pass


@emitted_by(lambda emit, array, at: emit.prefetch(emit.at(array, (at, 8))))
def _fetch(array: Floats, at: int) -> None:
    pass


def _emit_shift(
    emit: Emitter,
    left: Value,
    right: Value,
    row: Value,
    shift: Value,
    at: Value,
    weight: Value,
    n_bands: Value,
) -> None:
    def write(count: Value, loop: Loop) -> None:
        for band in loop(count):
            here = (row, 8), (band, 8 * _SIDE)
            origin = emit.load(emit.at(shift, (at, 8), here[1]), _SIDE)
            values = emit.builder.fsub(emit.load(emit.at(right, *here), _SIDE), origin)
            emit.store(values, emit.at(right, *here))
            emit.store(emit.builder.fmul(values, emit.splat(weight, _SIDE)), emit.at(left, *here))

    _for_each_band(emit, n_bands, write)


@emitted_by(_emit_shift)
def _shift_and_weigh(
    left: Floats, right: Floats, row: int, shift: Floats, at: int, weight: float, n_bands: int
) -> None:
    """The indices are flat, here and below."""
    values = right.ravel()[row : row + _SIDE * n_bands]
    values -= shift.ravel()[at : at + len(values)]
    left.ravel()[row : row + len(values)] = weight * values


def _emit_squares(
    emit: Emitter, table: Value, at: Value, left: Value, right: Value, row: Value, n_bands: Value
) -> None:
    builder = emit.builder

    def write(count: Value, loop: Loop) -> None:
        for band in loop(count):
            n_squares = band + 1 if isinstance(band, int) else builder.add(band, INT64(1))
            first = emit.at(table, (at, 8), (emit.at(INT64(0), (band, n_squares)), 4 * _SQUARE))
            own = emit.at(left, (row, 8), (band, 8 * _SIDE))
            factors = [
                emit.splat(emit.load(emit.at(own, (k, 8)), None), _SIDE) for k in range(_SIDE)
            ]
            for other in loop(n_squares):
                values = emit.load(emit.at(right, (row, 8), (other, 8 * _SIDE)), _SIDE)
                for k, factor in enumerate(factors):
                    address = emit.at(first, (other, 8 * _SQUARE), (k, 8 * _SIDE))
                    product = builder.fmul(factor, values, flags=["contract"])
                    total = builder.fadd(emit.load(address, _SIDE), product, flags=["contract"])
                    emit.store(total, address)

    _for_each_band(emit, n_bands, write)


@emitted_by(_emit_squares)
def _add_squares(
    table: Floats, at: int, left: Floats, right: Floats, row: int, n_bands: int
) -> None:
    a, b = (each.ravel()[row:][: _SIDE * n_bands].reshape(-1, _SIDE) for each in (left, right))
    squares = np.einsum("ai,bj->abij", a, b)[np.tril_indices(n_bands)].ravel()
    table.ravel()[at : at + len(squares)] += squares


@in_order
def _later_slot(slots: Integers, row: int) -> int:
    return slots[np.uintp(min(row + _ROWS_AHEAD, len(slots) - 1))]  # type: ignore[no-any-return]


@in_order
def _write_sparse(
    sparse: Sparse, places: Integers, start: int, n_rows: int, out: Floats, first: int
) -> None:
    for i in range(n_rows if len(sparse.indptr) else 0):
        for place in places:
            out[first + i, place] = 0.0
        for entry in tiles.entries(sparse, start + i):
            out[first + i, places[sparse.indices[entry]]] += sparse.values[entry]


@kernel
def _add_outer(
    table: Floats, slots: Integers, left: Floats, right: Floats, lefts: Floats, rights: Floats
) -> None:
    stride, width, n_bands = table.shape[1], lefts.shape[1], lefts.shape[1] // _SIDE
    for start in range(0, len(slots), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(slots) - start)
        for j in range(left.shape[1]):
            for i in range(n_rows):
                row = np.uintp(start + i)
                lefts[i, j], rights[i, j] = left[row, j], right[row, j]
        for i in range(n_rows):
            _fetch_squares(table, _later_slot(slots, start + i) * stride, n_bands)
            at = slots[np.uintp(start + i)] * stride
            _add_squares(table, at, lefts, rights, i * width, n_bands)


@kernel
def _add_moments(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    slots: Integers,
    inputs: Integers,
    places: Integers,
    table: Floats,
    shift: Floats,
    seen: Mask,
    intercept: bool,
    size: int,
    left: Floats,
    right: Floats,
) -> None:
    stride, width, n_bands = table.shape[1], left.shape[1], left.shape[1] // _SIDE
    last, vectors = np.uintp(size - 1), tile.vectors
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for i in range(n_rows):
            _fetch(shift, slots[np.uintp(start + i)] * width)
            right[i, 0], right[i, last] = 1.0, vectors[Y, i] - vectors[OFFSET, i]
        for j in range(len(inputs)):
            place = np.uintp(inputs[j])
            tiles.read_ahead(tile, 1)
            for i in range(n_rows):
                right[i, place] = tile.terms[j, i]
        _write_sparse(sparse, places, start, n_rows, right, 0)
        for i in range(n_rows):
            slot, weight = slots[np.uintp(start + i)], vectors[WEIGHTS, i]
            if not seen[np.uintp(slot)] and weight > 0:
                seen[slot] = True
                if intercept:
                    shift[slot, last] = right[i, last]
                    for column in inputs:
                        shift[slot, column] = right[i, column]
            _shift_and_weigh(left, right, i * width, shift, slot * width, weight, n_bands)
        for i in range(n_rows):
            _fetch_squares(table, _later_slot(slots, start + i) * stride, n_bands)
            if vectors[WEIGHTS, i] != 0:
                at = slots[np.uintp(start + i)] * stride
                _add_squares(table, at, left, right, i * width, n_bands)


@exact
def _less(a: float, b: float) -> float:
    return a - b


@exact
def _transform(row: Floats, lost: Floats, matrix: Floats, high: Floats, low: Floats) -> None:
    for k in range(len(row)):
        high[k] = low[k] = 0.0
    for j in range(len(row)):
        value, error_of_value = row[j], lost[j]
        for k in range(np.uintp(j), np.uintp(len(row) if value != 0 else 0)):
            product, error = two_product(value, matrix[j, k])
            high[k], rounding = two_sum(high[k], product)
            low[k] += rounding + error + error_of_value * matrix[j, k]
    for k in range(len(row)):
        row[k] = high[k] + low[k]


@kernel
def _working_rows(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    slots: Integers,
    inputs: Integers,
    places: Integers,
    products: Integers,
    shift: Floats,
    transform: Floats,
    out: Floats,
    lost: Floats,
    high: Floats,
    low: Floats,
) -> None:
    last = out.shape[1] - 1
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        _write_sparse(sparse, places, start, n_rows, out, start)
        for i in range(n_rows):
            row, slot = out[np.uintp(start + i)], np.uintp(slots[np.uintp(start + i)])
            response = _less(tile.vectors[Y, i], tile.vectors[OFFSET, i])
            row[0] = 1.0
            row[last], lost[last] = two_sum(response, -shift[slot, last])
            for j in range(len(inputs)):
                place = np.uintp(inputs[j])
                row[place], lost[place] = two_sum(tile.terms[j, i], -shift[slot, place])
            for k in range(len(products)):
                row[products[k, 0]] = row[products[k, 1]] * row[products[k, 2]]
            if len(transform):
                _transform(row, lost, transform[slot], high, low)
