"""DᵀWD and DᵀWX, where D has a dummy for each absorbed level."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from fastreg._absorb.rows import KeptRows
from fastreg._data import Basis, Block, PartitionSource, Source
from fastreg._kernels.absorb import AbsorbKernels
from fastreg._memory import check_memory
from fastreg._typing import Floats, Integers

_SMALL_TABLE, _LARGEST_TABLE = 1 << 16, 1 << 24  # cells
_LEAST_BUFFERED = 1 << 20  # pairs that are worth sorting together
_BYTES_PER_PAIR = 100  # while they are merged, and in the solver's matrices
_NO_WEIGHTS = np.empty(0)


class _EveryPair:
    """The weight of each pair of two factors' levels."""

    def __init__(self, first: slice, second: slice) -> None:
        self.table = np.zeros((first.stop - first.start, second.stop - second.start))
        self.corner = first.start * self.table.shape[1] + second.start

    def add(self, kernels: AbsorbKernels, first: Integers, second: Integers, w: Floats) -> None:
        kernels.add_pairs(self.table, first, second, self.corner, w)

    def merge(self, other: Any) -> None:
        self.table += other.table

    def matrix(self) -> Any:
        return self.table


class _OccurringPairs:
    """The same, for those that occur. Parts are buffered, so that sorting is amortised."""

    def __init__(self, first: slice, second: slice) -> None:
        self.spans = first, second
        self.parts: list[tuple[Floats, Integers, Integers]] = []
        self.n_held = 0

    def add(self, kernels: AbsorbKernels, first: Integers, second: Integers, w: Floats) -> None:
        edges = np.ones(len(first) + 1, dtype=bool)  # of the runs of one pair, as in a panel
        edges[1:-1] = (first[1:] != first[:-1]) | (second[1:] != second[:-1])
        starts = np.flatnonzero(edges)
        totals = np.add.reduceat(w, starts[:-1]) if len(w) else np.diff(starts).astype(np.float64)
        rows, columns = first[starts[:-1]], second[starts[:-1]]
        self._buffer([(totals, rows - self.spans[0].start, columns - self.spans[1].start)])

    def merge(self, other: Any) -> None:
        self._buffer(other.parts)

    def matrix(self) -> Any:
        remedy = "Absorb fewer factors, or merge their levels."
        check_memory(f"{self.n_held:,} pairs of levels", _BYTES_PER_PAIR * self.n_held, remedy)
        values, rows, columns = map(np.concatenate, zip(*self.parts, strict=True))
        shape = tuple(span.stop - span.start for span in self.spans)
        matrix = sparse.csr_array((values, (rows, columns)), shape=shape)
        matrix.eliminate_zeros()
        return matrix

    def _buffer(self, parts: list[tuple[Floats, Integers, Integers]]) -> None:
        self.parts += parts
        self.n_held += sum(len(part[0]) for part in parts)
        if self.parts and self.n_held > 3 * len(self.parts[0][0]) + _LEAST_BUFFERED:
            merged = self.matrix().tocoo()
            self.parts, self.n_held = [(merged.data, merged.row, merged.col)], merged.nnz


def table_limit(source: Source) -> int:
    """The most cells in a dense table of pairs. A partition's would have to travel."""
    n_rows = 0 if isinstance(source, PartitionSource) else source.n_rows
    return min(max(2 * n_rows, _SMALL_TABLE), _LARGEST_TABLE)


def summary_bytes(rows: KeptRows, width: int, limit: int) -> int:
    sizes = rows.absorbed.sizes
    return 8 * (
        sum(sizes) * (width + 1) + sum(min(a * b, limit) for a, b in combinations(sizes, 2))
    )


class LevelSums:
    def __init__(self, rows: KeptRows, width: int, limit: int) -> None:
        spans, sizes = rows.absorbed.spans, rows.absorbed.sizes
        self.sums = np.zeros((sum(sizes), 1 + width))  # the weights, then the columns
        self.squares = np.zeros(width)
        order = sorted(range(len(sizes)), key=lambda factor: -sizes[factor])
        self.pairs = {
            (a, b): (_EveryPair if sizes[a] * sizes[b] <= limit else _OccurringPairs)(
                spans[a], spans[b]
            )
            for a, b in combinations(order, 2)
        }

    def add(self, kernels: AbsorbKernels, levels: Integers, columns: Block, basis: Basis) -> None:
        kernels.add_level_sums(self.sums, self.squares, levels, columns, basis)
        weights = _NO_WEIGHTS if columns.weights is None else np.asarray(columns.weights, float)
        for (a, b), pairs in self.pairs.items():
            pairs.add(kernels, levels[a], levels[b], weights)

    def merge(self, other: LevelSums) -> None:
        with np.errstate(all="ignore"):
            self.sums += other.sums
            self.squares += other.squares
        for key, pairs in self.pairs.items():
            pairs.merge(other.pairs[key])

    def matrices(self) -> dict[tuple[int, int], Any]:
        """Dense or sparse, for each pair of factors. The one with more levels comes first."""
        return {key: pairs.matrix() for key, pairs in self.pairs.items()}
