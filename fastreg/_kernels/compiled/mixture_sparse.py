"""A mixture's sparse terms, for many components at once.

A sparse row has too few entries to fill a vector, but every component of every start reads the same
entries. So these arrays have the components on their last axis, a batch of whole starts at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.jit import inner
from fastreg._kernels.compiled.micro import STRIDE, fill
from fastreg._kernels.compiled.tile import Sparse, Tile
from fastreg._kernels.compiled.vector_ir import LANES, Emitter, Value, emitted_by
from fastreg._kernels.mixture import Moments
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

_BATCH_COMPONENTS = 24  # a tile's values for more would leave the first-level cache
_FEWEST_COMPONENTS = 3  # over all the starts
_MOST_SUMS_PER_ROW = 8  # more would take longer to clear and transpose than the rows to add


class Batched(NamedTuple):
    sparse: Sparse
    n_starts: int  # in each batch
    coef: Floats  # (n_batches, n_sparse, width)
    sums: Floats  # (n_batches, n_sparse, n_terms + 1, width): the Gram matrix, then the gradient
    slope: Floats  # (TILE_ROWS, width); at first, the sparse terms' part of the linear predictor
    curvature: Floats
    flat: Floats  # the values of `slope`
    terms: Integers  # of a row's entries that are not zero
    values: Floats


def _zeros(*shape: int) -> Floats:
    size = math.prod(shape)
    return tiles.scratch(size // STRIDE + 1).ravel()[:size].reshape(shape)


NO_SPARSE = tiles.open_sparse(None)
NOT_BATCHED = Batched(
    NO_SPARSE,
    n_starts=1,
    coef=np.empty((0, 0, 0)),
    sums=np.empty((0, 0, 0, 0)),
    slope=np.empty((0, 0)),
    curvature=np.empty((0, 0)),
    flat=np.empty(0),
    terms=np.empty(0, dtype=np.int64),
    values=np.empty(0),
)


def pays(block: Block, basis: Basis, coef: Floats) -> bool:
    few_sums = basis.n_sparse * basis.size <= _MOST_SUMS_PER_ROW * max(block.n_rows, 64)
    return few_sums and coef.size >= _FEWEST_COMPONENTS * basis.size


def batch_up(sparse: Sparse, basis: Basis, coef: Floats) -> Batched:
    n_starts, n_components, size = coef.shape
    each = min(max(_BATCH_COMPONENTS // n_components, 1), n_starts)
    n_batches, used = -(-n_starts // each), each * n_components
    width = used + -used % LANES
    padded = np.zeros((n_batches * each, n_components, basis.n_sparse))
    padded[:n_starts] = coef[..., basis.n_dense :]
    transposed = _zeros(n_batches, basis.n_sparse, width)
    transposed[..., :used] = padded.reshape(n_batches, used, -1).swapaxes(1, 2)
    sums = _zeros(n_batches, basis.n_sparse, size + 1, width)
    slope, curvature = _zeros(2, TILE_ROWS, width)
    longest = np.diff(sparse.indptr).max(initial=0)
    entries = np.empty(longest, dtype=np.int64), np.empty(longest)
    return Batched(sparse, each, transposed, sums, slope, curvature, slope.ravel(), *entries)


def add_to_moments(total: Moments, batched: Batched) -> None:
    (n_starts, n_components), (_, n_sparse, n_sums, _) = total.counts.shape, batched.sums.shape
    sums = batched.sums[..., : batched.n_starts * n_components].transpose(0, 3, 1, 2)
    sums = sums.reshape(-1, n_components, n_sparse, n_sums)[:n_starts]
    total.lower[:, :, -n_sparse:] += sums[..., :-1]
    total.gradient[..., -n_sparse:] += sums[..., -1]


def _emit_add_multiple(
    e: Emitter, out: Value, row: Value, source: Value, other: Value, factor: Value, width: Value
) -> None:
    b, row_bytes = e.builder, e.builder.mul(width, width.type(8))
    out, source = e.at(out, (row, row_bytes)), e.at(source, (other, row_bytes))
    with e.loop(width, LANES) as lane:
        product = b.fmul(e.splat(factor), e.load(e.at(source, (lane, 8))), flags=["contract"])
        target = e.at(out, (lane, 8))
        e.store(b.fadd(e.load(target), product, flags=["contract"]), target)


@emitted_by(_emit_add_multiple)
def _add_multiple(
    out: Floats, row: int, source: Floats, other: int | np.int64, factor: float, width: int
) -> None:
    """Add a multiple of one row to another. Rows have `width` values, in whole vectors."""
    out.reshape(-1, width)[row] += factor * source.reshape(-1, width)[other]


def _emit_add_lane(e: Emitter, out: Value, source: Value, lane: Value, width: Value) -> None:
    row_bytes = e.builder.mul(width, width.type(8))
    with e.loop(TILE_ROWS, 4) as row:
        for k in range(4):
            target = e.at(out, (row, 8), (k, 8))
            value = e.load(e.at(source, (lane, 8), (row, row_bytes), (k, row_bytes)), None)
            e.store(e.builder.fadd(e.load(target, None), value), target)


# LLVM would turn these two loops into gather and scatter instructions, which are slower.
@emitted_by(_emit_add_lane)
def add_lane(out: Floats, source: Floats, lane: int, width: int) -> None:
    out[:TILE_ROWS] += source[:, lane]


def _emit_set_lane(e: Emitter, out: Value, lane: Value, width: Value, source: Value) -> None:
    row_bytes = e.builder.mul(width, width.type(8))
    with e.loop(TILE_ROWS, 4) as row:
        for k in range(4):
            value = e.load(e.at(source, (row, 8), (k, 8)), None)
            e.store(value, e.at(out, (lane, 8), (row, row_bytes), (k, row_bytes)))


@emitted_by(_emit_set_lane)
def set_lane(out: Floats, lane: int, width: int, source: Floats) -> None:
    out[:, lane] = source[:TILE_ROWS]


@inner
def predict(batched: Batched, batch: int, start: int, n_rows: int) -> None:
    """Put the sparse terms' part of each linear predictor into `slope`."""
    sparse, coef, eta = batched.sparse, batched.coef[batch], batched.slope
    width = eta.shape[1]
    for i in range(width):
        fill(batched.flat[i * TILE_ROWS :], 0.0)
    for i in range(n_rows):
        for entry in tiles.entries(sparse, start + i):
            _add_multiple(
                eta, i, coef, np.int64(sparse.indices[entry]), sparse.values[entry], width
            )


@inner
def add_sums(batched: Batched, batch: int, tile: Tile, start: int, n_rows: int) -> None:
    """Add the sparse terms' rows of each Gram matrix and gradient."""
    sparse, sums, curvature = batched.sparse, batched.sums[batch], batched.curvature
    (_, n_sums, width), terms, values = sums.shape, batched.terms, batched.values
    for i in range(n_rows):
        count = 0
        for entry in tiles.entries(sparse, start + i):  # a reference level is stored as a zero
            at = np.uint64(count)
            terms[at], values[at] = sparse.indices[entry], sparse.values[entry]
            count += sparse.values[entry] != 0
        for a in range(count):
            first, value = terms[a] * n_sums, values[a]
            _add_multiple(sums, first + n_sums - 1, batched.slope, i, value, width)
            for j in range(tile.n_dense):
                _add_multiple(sums, first + j, curvature, i, value * tile.terms[j, i], width)
            _add_multiple(sums, first + tile.n_dense + terms[a], curvature, i, value * value, width)
            for b in range(a):
                low, high = min(terms[a], terms[b]), max(terms[a], terms[b])
                product = value * values[b] * (2.0 if low == high else 1.0)
                _add_multiple(
                    sums, high * n_sums + tile.n_dense + low, curvature, i, product, width
                )
