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

Band = Callable[[Value], Value]  # four of a row's terms, by their position among such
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
    _add_moments(*_open(slots, block, form), *totals, new_shifts(TILE_ROWS, form.size))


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


def _add_squares(emit: Emitter, address: Value, n_bands: Value, left: Band, right: Band) -> None:
    builder = emit.builder

    def write(count: Value, loop: Loop) -> None:
        # Read before the first store, straight code holds the row in registers.
        held = [(left(k), right(k)) for k in range(count if isinstance(count, int) else 0)]
        for band in loop(count):
            n_squares = band + 1 if held else builder.add(band, INT64(1))
            first = emit.at(address, (emit.at(INT64(0), (band, n_squares)), 4 * _SQUARE))
            own = held[band][0] if held else left(band)
            factors = [emit.shuffle(own, own, [k] * _SIDE) for k in range(_SIDE)]
            for other in loop(n_squares):
                values = held[other][1] if held else right(other)
                for k, factor in enumerate(factors):
                    at = emit.at(first, (other, 8 * _SQUARE), (k, 8 * _SIDE))
                    product = builder.fmul(factor, values, flags=["contract"])
                    emit.store(builder.fadd(emit.load(at, _SIDE), product, flags=["contract"]), at)

    _for_each_band(emit, n_bands, write)


def _bands(emit: Emitter, array: Value, at: Value) -> Band:
    return lambda band: emit.load(emit.at(array, (at, 8), (band, 8 * _SIDE)), _SIDE)


def _emit_pair(
    emit: Emitter, table: Value, at: Value, left: Value, right: Value, row: Value, n_bands: Value
) -> None:
    sides = _bands(emit, left, row), _bands(emit, right, row)
    _add_squares(emit, emit.at(table, (at, 8)), n_bands, *sides)


@emitted_by(_emit_pair)
def _add_pair(table: Floats, at: int, left: Floats, right: Floats, row: int, n_bands: int) -> None:
    """The indices are flat, here and below."""
    a, b = (each.ravel()[row:][: _SIDE * n_bands].reshape(-1, _SIDE) for each in (left, right))
    squares = np.einsum("ai,bj->abij", a, b)[np.tril_indices(n_bands)].ravel()
    table.ravel()[at : at + len(squares)] += squares


def _emit_shifted(
    emit: Emitter,
    table: Value,
    at: Value,
    rows: Value,
    row: Value,
    shift: Value,
    origin: Value,
    weight: Value,
    n_bands: Value,
) -> None:
    def right(band: Value) -> Value:
        return emit.builder.fsub(_bands(emit, rows, row)(band), _bands(emit, shift, origin)(band))

    def left(band: Value) -> Value:
        return emit.builder.fmul(right(band), emit.splat(weight, _SIDE))

    _add_squares(emit, emit.at(table, (at, 8)), n_bands, left, right)


@emitted_by(_emit_shifted)
def _add_shifted(
    table: Floats,
    at: int,
    rows: Floats,
    row: int,
    shift: Floats,
    origin: int,
    weight: float,
    n_bands: int,
) -> None:
    values = rows.ravel()[row:][: _SIDE * n_bands] - shift.ravel()[origin:][: _SIDE * n_bands]
    _add_pair(table, at, weight * values, values, 0, n_bands)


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
            _add_pair(table, at, lefts, rights, i * width, n_bands)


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
    rows: Floats,
) -> None:
    stride, width, n_bands = table.shape[1], rows.shape[1], rows.shape[1] // _SIDE
    last, vectors = np.uintp(size - 1), tile.vectors
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for i in range(n_rows):
            rows[i, 0], rows[i, last] = 1.0, vectors[Y, i] - vectors[OFFSET, i]
        for j in range(len(inputs)):
            place = np.uintp(inputs[j])
            tiles.read_ahead(tile, 1)
            for i in range(n_rows):
                rows[i, place] = tile.terms[j, i]
        _write_sparse(sparse, places, start, n_rows, rows, 0)
        for i in range(n_rows):
            later, slot = _later_slot(slots, start + i), slots[np.uintp(start + i)]
            _fetch_squares(table, later * stride, n_bands)
            _fetch(shift, later * width)
            weight = vectors[WEIGHTS, i]
            if weight == 0:
                continue
            if not seen[np.uintp(slot)]:
                seen[slot] = True
                if intercept:
                    shift[slot, last] = rows[i, last]
                    for column in inputs:
                        shift[slot, column] = rows[i, column]
            _add_shifted(
                table, slot * stride, rows, i * width, shift, slot * width, weight, n_bands
            )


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
