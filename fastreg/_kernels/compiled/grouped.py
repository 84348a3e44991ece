"""Rows in their group's coordinates, and keyed products.

Neighbouring rows belong to different groups, so the vectors run along a row, not across rows. A
group's products are the 4 × 4 squares on and below the diagonal, one after another.
"""

import numpy as np

from fastreg import _compensated
from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import exact, in_order, kernel
from fastreg._kernels.compiled.micro import CACHE_LINE
from fastreg._kernels.compiled.tile import OFFSET, WEIGHTS, Loader, Sparse, Tile, Y, read_only
from fastreg._kernels.compiled.vector_ir import Emitter, Value, emitted_by
from fastreg._kernels.grouped import RowForm
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers, Mask

_SIDE = 4
_SQUARE = _SIDE * _SIDE
_LINE = CACHE_LINE // 8
_ROWS_AHEAD, _MOST_FETCHED = 6, 12 * _LINE  # of the table, which is seldom in a near cache
_NO_TRANSFORM = np.empty((0, 0, 0))

two_sum, two_product = exact(_compensated.two_sum), exact(_compensated.two_product)


def new_table(n_groups: int, size: int) -> Floats:
    n_bands = -(-size // _SIDE)
    width = _SQUARE * n_bands * (n_bands + 1) // 2
    buffer = np.zeros(n_groups * width + _LINE)
    return buffer[-buffer.ctypes.data % CACHE_LINE // 8 :][: n_groups * width].reshape(-1, width)


def positions(size: int) -> Integers:
    (left, band), (column, row) = np.divmod(np.sort(np.indices((size, size)), axis=0), _SIDE)
    return np.asarray(_SQUARE * (band * (band + 1) // 2 + left) + _SIDE * row + column)


def add_outer(table: Floats, slots: Integers, left: Floats, right: Floats) -> None:
    space = _scratch(left.shape[1])
    _add_outer(table, _codes(slots), read_only(left), read_only(right), *space)


def add_moments(
    table: Floats, shift: Floats, seen: Mask, slots: Integers, block: Block, form: RowForm
) -> None:
    totals = table, shift, seen, bool(form.intercept)
    _add_moments(*_open(slots, block, form), *totals, *_scratch(form.size))


def working_rows(
    slots: Integers, block: Block, form: RowForm, shift: Floats, transform: Floats | None
) -> Floats:
    out, lost = np.empty((block.n_rows, form.size)), np.zeros(form.size)
    frame = map(read_only, (shift, _NO_TRANSFORM if transform is None else transform))
    _working_rows(*_open(slots, block, form), read_only(form.products), *frame, out, lost)
    return out


def _codes(slots: Integers) -> Integers:
    return read_only(slots.astype(np.int32, copy=False))


def _scratch(size: int) -> Floats:
    return np.zeros((2, TILE_ROWS, -(-size // _SIDE) * _SIDE))


def _open(
    slots: Integers, block: Block, form: RowForm
) -> tuple[Tile, Loader, Sparse, Integers, Integers, Integers]:
    basis = Basis(False, np.zeros(len(form.inputs)), n_sparse=len(form.sparse))
    places = read_only(form.inputs), read_only(form.sparse)
    return *tiles.prepare(block, basis), _codes(slots), *places


def _emit_fetch(emit: Emitter, array: Value, index: Value) -> None:
    emit.prefetch(emit.at(array, (index, 8)))


@emitted_by(_emit_fetch)
def _fetch(array: Floats, index: int) -> None:
    pass


def _emit_square(
    emit: Emitter, table: Value, at: Value, left: Value, a: Value, right: Value, b: Value
) -> None:
    values = emit.load(emit.at(right, (b, 8)), _SIDE)
    for row in range(_SIDE):
        address = emit.at(table, (at, 8), (row, 8 * _SIDE))
        factor = emit.splat(emit.load(emit.at(left, (a, 8), (row, 8)), None), _SIDE)
        product = emit.builder.fmul(factor, values, flags=["contract"])
        total = emit.builder.fadd(emit.load(address, _SIDE), product, flags=["contract"])
        emit.store(total, address)


@emitted_by(_emit_square)
def _add_square(table: Floats, at: int, left: Floats, a: int, right: Floats, b: int) -> None:
    """The indices are flat."""
    square = np.outer(left.ravel()[a : a + _SIDE], right.ravel()[b : b + _SIDE])
    table.ravel()[at : at + _SQUARE] += square.ravel()


@in_order
def _add_tile(
    table: Floats, slots: Integers, start: int, n_rows: int, left: Floats, right: Floats
) -> None:
    width, stride = left.shape[1], table.shape[1]
    for i in range(n_rows):
        later = slots[np.uintp(min(start + i + _ROWS_AHEAD, len(slots) - 1))] * stride
        for line in range(0, min(stride, _MOST_FETCHED), _LINE):
            _fetch(table, later + line)
        at, row = slots[np.uintp(start + i)] * stride, i * width
        for band in range(width // _SIDE):
            for other in range(band + 1):
                _add_square(table, at, left, row + _SIDE * band, right, row + _SIDE * other)
                at += _SQUARE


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
    for start in range(0, len(slots), TILE_ROWS):
        n_rows = min(TILE_ROWS, len(slots) - start)
        for j in range(left.shape[1]):
            for i in range(n_rows):
                row = np.uintp(start + i)
                lefts[i, j], rights[i, j] = left[row, j], right[row, j]
        _add_tile(table, slots, start, n_rows, lefts, rights)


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
    left: Floats,
    right: Floats,
) -> None:
    last, vectors = shift.shape[1] - 1, tile.vectors
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        has_empty_rows = False
        for i in range(n_rows):
            slot, weight = np.uintp(slots[np.uintp(start + i)]), vectors[WEIGHTS, i]
            _fetch(shift, slots[np.uintp(start + i)] * shift.shape[1])
            vectors[Y, i] -= vectors[OFFSET, i]
            left[i, 0], right[i, 0] = weight, 1.0
            has_empty_rows |= weight == 0
            if not seen[slot] and weight > 0:
                seen[slot] = True
                if intercept:
                    shift[slot, last] = vectors[Y, i]
                    for j in range(len(inputs)):
                        shift[slot, inputs[j]] = tile.terms[j, i]
        for j in range(len(inputs) + 1):
            place = np.uintp(inputs[j] if j < len(inputs) else last)
            values = tile.terms[j] if j < len(inputs) else vectors[Y]
            tiles.read_ahead(tile, 2)
            for i in range(n_rows):
                value = _less(values[i], shift[np.uintp(slots[np.uintp(start + i)]), place])
                left[i, place], right[i, place] = _times(vectors[WEIGHTS, i], value), value
        _write_sparse(sparse, places, start, n_rows, right, 0)
        for place in places:
            for i in range(n_rows):
                left[i, place] = vectors[WEIGHTS, i] * right[i, place]
        for i in range(n_rows if has_empty_rows else 0):
            for j in range(last + 1 if vectors[WEIGHTS, i] == 0 else 0):
                left[i, j] = right[i, j] = 0.0
        _add_tile(table, slots, start, n_rows, left, right)


@exact
def _less(a: float, b: float) -> float:
    return a - b


@exact
def _times(a: float, b: float) -> float:
    return a * b


@exact
def _transform(row: Floats, lost: Floats, matrix: Floats) -> None:
    """From the last term to the first, so that it works in place."""
    for k in range(len(row) - 1, -1, -1):
        high, low = 0.0, 0.0
        for j in range(k + 1):
            if matrix[j, k] != 0:
                product, error = two_product(row[j], matrix[j, k])
                high, rounding = two_sum(high, product)
                low += rounding + error + lost[j] * matrix[j, k]
        row[k] = high + low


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
                _transform(row, lost, transform[slot])
