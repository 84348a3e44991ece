"""The rows of an epoch, as windows that are small enough to shuffle in cache."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache, partial
from threading import get_ident

import numpy as np

from fastreg._data import Basis, Block, MemorySource, Source, SparseRows, concatenate
from fastreg._engine import Engine
from fastreg._engine.threads import Team
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._kernels.sweeps import NORM, Gather, Window, padded
from fastreg._typing import Floats, Integers

_WINDOW_BYTES = 3 << 20
_MOST_THREADS = 4  # more would only wait for their turns
_SLICES = 16  # of a table that is not read in place, joined into one block
_STREAM_ROWS = 1 << 18

# Where a window comes from, its tiles' first rows, and the order in which to visit its rows.
_Plan = tuple[Block, Gather, Integers, Integers]


def visit_windows(
    engine: Engine,
    source: Source,
    basis: Basis,
    visit: Callable[[Window], None],
    scale: Floats,
    mixing: Floats | None = None,
    random: np.random.Generator | None = None,
) -> None:
    """One pass, shuffled if there is `random`. A window is overwritten after its visit.

    Terms are multiplied by `scale`, if it covers them, and the dense ones then by `mixing`. A
    shuffled window is a stratified sample of tiles, so sorted rows are mixed too.

    Visits are sequential, so the threads take turns. Each gathers a window while it waits, and
    then visits that one itself: moving the rows to another core's cache costs as much again.
    """
    width = padded(basis.n_dense)
    n_tiles = max(_WINDOW_BYTES // (8 * TILE_ROWS * (width + 4)), 1)
    capacity = min(n_tiles * TILE_ROWS, source.n_rows) + 3  # rows are written four at a time
    dense_basis = replace(basis, n_sparse=0) if basis.n_sparse else basis
    buffers: dict[int, Floats] = {}  # by thread

    @lru_cache(maxsize=4)
    def order(n_rows: int) -> Integers:
        return np.arange(n_rows) if random is None else random.permutation(n_rows)

    def plans(blocks: Iterable[Block]) -> Iterator[_Plan]:
        for block in blocks:
            dense = replace(block, sparse=None) if block.sparse else block
            gather = engine.descent_kernels.gatherer(dense, dense_basis, scale[:width])
            for starts in _stratified(-(-block.n_rows // TILE_ROWS), n_tiles, random):
                starts = starts * TILE_ROWS
                short = max(int(starts[-1]) + TILE_ROWS - block.n_rows, 0)
                yield block, gather, starts, order(len(starts) * TILE_ROWS - short)

    def fill(block: Block, gather: Gather, starts: Integers, visits: Integers) -> Window:
        if (rows := buffers.get(get_ident())) is None:
            rows = buffers[get_ident()] = _aligned(capacity, width + 4)
        rows = rows[: gather(rows, starts)]
        with np.errstate(all="ignore"):  # bad input shows in the coefficients
            if mixing is not None:
                terms = rows[:, : basis.n_dense] = rows[:, : basis.n_dense] @ mixing
                rows[:, NORM] = np.einsum("ij,ij->i", terms, terms)
            sparse = None
            if block.sparse and basis.n_sparse:
                sparse = block.sparse
                if len(rows) < block.n_rows:
                    sparse = sparse.take(
                        (starts[:, None] + np.arange(TILE_ROWS)).ravel()[: len(rows)]
                    )
                if len(scale) > width:
                    sparse = _scaled(sparse, scale[width:], rows)
        return Window(rows, sparse, visits)

    def run(blocks: Iterable[Block], n_rows: int) -> None:
        team = Team(min(engine.n_threads, _MOST_THREADS), -(-n_rows // capacity))

        def task(index: int, plan: _Plan) -> None:
            team.in_turn(index, partial(visit, window := fill(*plan)))
            advance(len(window.order))

        team.run(task, plans(blocks))

    blocks = _blocks(source, n_tiles * TILE_ROWS, random)
    with engine.watching(source.n_rows) as advance, closing(blocks):
        if source.in_memory:
            run(blocks, source.n_rows)
        else:  # a stream may be tied to the thread that opened it
            for block in blocks:
                run([block], block.n_rows)


def _aligned(*shape: int) -> Floats:
    buffer = np.empty(math.prod(shape) + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def _scaled(part: SparseRows, scale: Floats, rows: Floats) -> SparseRows:
    """The sparse part of a window, whose squares join the norms in `rows`."""
    matrix = part.to_scipy()
    matrix.sum_duplicates()
    matrix.data *= scale[matrix.indices]
    owners = np.repeat(np.arange(len(rows)), np.diff(matrix.indptr))
    rows[:, NORM] += np.bincount(owners, matrix.data**2, len(rows))
    return SparseRows.of(matrix)


def _stratified(n_items: int, size: int, random: np.random.Generator | None) -> Iterator[Integers]:
    """All items, in ascending groups of up to `size`. With `random`, stratified samples."""
    n_groups = -(-n_items // size)
    if random is None or n_groups == 1:
        for first in range(0, n_items, size):
            yield np.arange(first, min(first + size, n_items), dtype=np.int64)
        return
    n_strata = -(-n_items // n_groups)
    # One permutation, with another cyclic shift in each stratum, needs no table of all the items.
    places, shifts = random.permutation(n_groups), random.integers(n_groups, size=n_strata)
    firsts = np.arange(n_strata, dtype=np.int64) * n_groups
    for place in places:
        items = firsts + places.take(place + shifts, mode="wrap")
        yield items if items[-1] < n_items else items[:-1]


def _blocks(
    source: Source, window_rows: int, random: np.random.Generator | None
) -> Generator[Block, None, None]:
    if not source.in_memory:
        yield from source.blocks(_STREAM_ROWS)
        return
    first = next(source.blocks(source.n_rows))
    if first.n_rows == source.n_rows:
        yield first
    elif random is None or not isinstance(source, MemorySource):
        yield from source.blocks(_STREAM_ROWS)
    else:
        length = max(min(2 * first.n_rows, window_rows) // _SLICES, TILE_ROWS)
        for slices in _stratified(-(-source.n_rows // length), _SLICES, random):
            starts = (slices * length).tolist()
            yield concatenate([source.slice(start, start + length) for start in starts])
