"""A tile of rows in cache, and the few operations from which every model is built.

The loader alone knows dtypes and layouts. A tile is stored term by term, so that all arithmetic
vectorises across its rows, however few the terms. Rows past a block's end are zero, with weight
zero, so every loop runs over all `TILE_ROWS`.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from fastreg._data import Basis, Block, SparseRows
from fastreg._data.block import DTYPES, locate
from fastreg._kernels.compiled.ahead import runs_to_fetch
from fastreg._kernels.compiled.jit import inner
from fastreg._kernels.compiled.micro import (
    CACHE_LINE,
    LEAST_ROWS,
    STRIDE,
    add_combination,
    add_dots_1x4,
    copy,
    fill,
    load_column,
    load_rows,
    multiply,
    prefetch,
)
from fastreg._kernels.compiled.panel import (
    PANEL_TERMS,
)
from fastreg._kernels.compiled.vector_ir import LANES
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Array, Floats, Integers

Y, WEIGHTS, OFFSET, TRIALS = range(4)  # the rows of `Tile.vectors`
OVERHANG = LANES - 1  # the micro-kernels write whole vectors, which pass the last term by this much
TERMS_IN_CACHE = 240  # about half of a 512 kB second-level cache, in whole panels
_VALUES_IN_CACHE = TILE_ROWS * TERMS_IN_CACHE
LEAST_TERMS_TO_PACK = 112  # from which outer products are faster than inner ones


class Tile(NamedTuple):
    """The scratch arrays that hold a tile, and the state of the read-ahead."""

    terms: Floats  # (n_dense + OVERHANG, STRIDE); the overhang stays zero
    vectors: Floats  # (4, STRIDE)
    work: Floats  # (8, STRIDE), for the operations below
    panel: Floats  # room for one, where the Gram matrix needs it
    n_dense: int
    height: int  # the rows that `load` takes
    ahead: Integers  # address and row stride of each run of lines that the first tile comes from
    cursor: Integers  # the next run to fetch, and the next tile's first row


class Loader(NamedTuple):
    """Where a block's values lie, and how they become terms."""

    n_rows: int
    columns: Integers  # what `locate` gives for the four row vectors, then for each input
    row_major: bool
    recoded: Floats  # the inputs, if they are a copy: this keeps their addresses valid
    shift: Floats  # for each of `columns`
    intercept: int
    products: Integers
    rotation: Floats  # −Rᵀ, or empty


class Sparse(NamedTuple):
    """A block's sparse part, read in place. `indptr` is empty if there is none."""

    indptr: Integers
    indices: Integers
    values: Floats


def scratch(n_terms: int) -> Floats:
    """A zeroed array for the micro-kernels, aligned to a cache line."""
    buffer = np.zeros(n_terms * STRIDE + CACHE_LINE // 8)
    start = -buffer.ctypes.data % CACHE_LINE // 8
    return buffer[start : start + n_terms * STRIDE].reshape(n_terms, STRIDE)


def zeros(shape: tuple[int, ...], n_term_axes: int) -> Floats:
    """A view of a larger array, which has room for the overhang."""
    leading, terms = shape[:-n_term_axes], shape[-n_term_axes:]
    index: Any = (..., *map(slice, terms))
    return np.asarray(np.zeros((*leading, *[size + OVERHANG for size in terms]))[index])


def with_overhang(sums: Floats) -> Floats:
    """The array behind one of `zeros`. It is empty if that is."""
    whole = sums.base
    assert whole is not None
    assert whole.shape[-1] == sums.shape[-1] + OVERHANG
    return whole if sums.size else whole[:0]


def read_only(array: Array) -> Array:
    """A contiguous view that Numba gives one type, whether or not the array may be written."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


_NO_COPY = np.empty(0)
_COORDINATES: WeakKeyDictionary[Basis, tuple[Floats, int, Integers, Floats]] = WeakKeyDictionary()
_NO_SPARSE = Sparse(*(read_only(np.empty(0, dtype)) for dtype in (np.int64, np.int32, np.float64)))


def prepare(block: Block, basis: Basis, *, short: bool = False) -> tuple[Tile, Loader, Sparse]:
    """What a kernel needs to read `block`, which the caller keeps alive meanwhile.

    A `short` tile of long, contiguous rows has fewer of them, so that it stays in the cache. It
    serves only `times` and `add_transposed`.
    """
    given, block = block.dense, basis.recode(block)
    vectors, n_inputs = (block.y, block.weights, block.offset, block.trials), len(basis.shift)
    columns = np.zeros((4 + n_inputs, 3), dtype=np.int64)
    for k, vector in enumerate(vectors):
        if vector is not None:
            columns[k] = locate(vector)
    columns[4:] = block.dense.locations()[:n_inputs]
    array, n_rows, height = block.dense.arrays, int(block.n_rows), TILE_ROWS
    row_major = (
        not isinstance(array, tuple)
        and array.dtype in DTYPES[:2]
        and n_inputs >= 2
        and array.strides[1] == array.itemsize
    )
    while short and row_major and height > LEAST_ROWS and height * n_inputs > _VALUES_IN_CACHE:
        height //= 2
    ahead = runs_to_fetch(columns, n_rows, height)
    tile = new_tile(basis.n_dense, ahead, height, has_sparse=basis.n_sparse > 0)
    recoded = _NO_COPY if block.dense is given else block.dense.to_array().ravel("K")
    loader = Loader(n_rows, columns, bool(row_major), recoded, *_coordinates(basis))
    return tile, loader, open_sparse(block.sparse if basis.n_sparse else None)


def _coordinates(basis: Basis) -> tuple[Floats, int, Integers, Floats]:
    """The loader's fields that the blocks of a pass share."""
    if basis not in _COORDINATES:
        rotation = np.empty((0, 0)) if basis.rotation is None else -basis.rotation.T
        shift, products = np.concatenate([np.zeros(4), basis.shift]), read_only(basis.products)
        _COORDINATES[basis] = shift, int(basis.intercept), products, np.ascontiguousarray(rotation)
    return _COORDINATES[basis]


def new_tile(
    n_dense: int, ahead: Integers, height: int = TILE_ROWS, *, has_sparse: bool = True
) -> Tile:
    end = 12 + n_dense + OVERHANG
    has_panel = has_sparse or n_dense >= LEAST_TERMS_TO_PACK
    space = scratch(end + has_panel * PANEL_TERMS)
    space[TRIALS] = 1.0
    cursor = np.zeros(2, dtype=np.int64)
    return Tile(space[12:end], space[:4], space[4:12], space[end:], n_dense, height, ahead, cursor)


def open_sparse(part: SparseRows | None) -> Sparse:
    return Sparse(*map(read_only, (part.indptr, part.indices, part.values))) if part else _NO_SPARSE


@inner
def load(tile: Tile, loader: Loader, start: int, next_start: int) -> int:
    """Fill the tile from row `start` on, and return the number of rows that it holds."""
    terms, columns = tile.terms, loader.columns
    n_rows = min(tile.height, loader.n_rows - start)
    n_inputs, first, skip = len(columns) - 4, loader.intercept, next_start - start
    tile.cursor[0], tile.cursor[1] = 0, next_start

    if first:
        fill(terms[0], 1.0)
    if not columns[WEIGHTS, 0]:
        fill(tile.vectors[WEIGHTS], 1.0)
    transposed = loader.row_major and n_rows == tile.height
    if transposed:
        address, stride, code = columns[4, 0] + start * columns[4, 1], columns[4, 1], columns[4, 2]
        load_rows(terms[first:], address, stride, code, n_rows, n_inputs, loader.shift[4:], skip)
    for j in range(4 if transposed else len(columns)):
        if columns[j, 0]:
            out = tile.vectors[j] if j < 4 else terms[first + j - 4]
            address = columns[j, 0] + start * columns[j, 1]
            read_ahead(tile, 2)
            load_column(out, address, columns[j, 1], columns[j, 2], n_rows, loader.shift[j])

    for j in range(len(loader.products)):
        left, right = terms[loader.products[j, 0]], terms[loader.products[j, 1]]
        multiply(terms[first + n_inputs + j], left, right)
    for j in range(len(loader.rotation)):
        # Forward substitution, unlike a product with R⁻¹, is backward stable.
        add_combination(terms[j], terms, loader.rotation[j], j, tile.height)
        fill(tile.work[0], -1.0 / loader.rotation[j, j])
        multiply(terms[j], terms[j], tile.work[0])
    for i in range(n_rows, TILE_ROWS):
        tile.vectors[Y, i] = tile.vectors[WEIGHTS, i] = tile.vectors[OFFSET, i] = 0.0
        for j in range(tile.n_dense if i < tile.height else 0):
            terms[j, i] = 0.0
    return n_rows


@inner
def read_ahead(tile: Tile, count: int) -> None:
    """Fetch `count` times `FETCHED_LINES` of the next tile, so that reading overlaps arithmetic.

    A core has few reads in flight, and drops a burst of hints: so kernels spread their calls.
    """
    for _ in range(count):
        run = tile.cursor[0]
        if run < len(tile.ahead):
            prefetch(tile.ahead[run:], tile.cursor[1])
            tile.cursor[0] = run + 1


@inner
def entries(sparse: Sparse, row: int) -> range:
    """Where a row's entries lie. Unsigned indices spare Numba's test for negative ones."""
    return range(np.uintp(sparse.indptr[np.uintp(row)]), np.uintp(sparse.indptr[np.uintp(row + 1)]))


@inner
def times(
    tile: Tile, sparse: Sparse, start: int, n_rows: int, coef: Floats, count: int, out: Floats
) -> None:
    """Out = offset + X coef, where the dense terms past the first `count` may be skipped."""
    copy(out, tile.vectors[OFFSET])
    add_combination(out, tile.terms, coef, count, tile.height)
    if len(sparse.indptr):
        for i in range(n_rows):
            for entry in entries(sparse, start + i):
                term = np.uintp(tile.n_dense + sparse.indices[entry])
                out[i] += sparse.values[entry] * coef[term]


@inner
def add_transposed(
    tile: Tile, sparse: Sparse, start: int, n_rows: int, residual: Floats, total: Floats, fetch: int
) -> None:
    """Total += Xᵀ residual, where `total` has room for the overhang.

    `fetch` is the count for `read_ahead`, at every fourth term.
    """
    for j in range(0, tile.n_dense, 4):
        read_ahead(tile, fetch)
        add_dots_1x4(total[j:], residual, tile.terms[j:], tile.height)
    if len(sparse.indptr):
        for i in range(n_rows):
            for entry in entries(sparse, start + i):
                term = np.uintp(tile.n_dense + sparse.indices[entry])
                total[term] += sparse.values[entry] * residual[i]


@inner
def quadratic_form(
    tile: Tile, sparse: Sparse, start: int, n_rows: int, matrix: Floats, out: Floats
) -> None:
    """Out = xᵀ S x for each row, from the lower triangle of S."""
    terms, n_dense, partial = tile.terms, tile.n_dense, tile.work[0]
    fill(out, 0.0)
    for j in range(n_dense):
        read_ahead(tile, 1)
        fill(partial, 0.0)
        add_combination(partial, terms, matrix[j], j, TILE_ROWS)
        diagonal = matrix[j, j]
        for i in range(TILE_ROWS):
            out[i] += terms[j, i] * (2 * partial[i] + diagonal * terms[j, i])
    for i in range(n_rows if len(sparse.indptr) else 0):
        first, last = sparse.indptr[start + i], sparse.indptr[start + i + 1]
        for entry in range(first, last):
            row, total = matrix[n_dense + sparse.indices[entry]], 0.0
            for j in range(n_dense):
                total += 2 * row[j] * terms[j, i]
            for other in range(first, last):
                total += row[n_dense + sparse.indices[other]] * sparse.values[other]
            out[i] += sparse.values[entry] * total
