"""Exact quantiles of rows that are read again and again, in memory that has a fixed bound."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastreg._typing import Array, Floats

# One pass: it merges what a function gives for the values and the counts of each part of the rows.
Fold = Callable[[Callable[[Floats, Floats | None], Any]], Any]

MOST_CELLS = 1 << 16  # far more than the two ranks of each of a spline's knots
MOST_VALUES, LANDMARK_STEP = 1 << 20, 1 << 10
_SIGN = np.uint64(1 << 63)


def quantiles_in_passes(fold: Fold, levels: Floats, distinct: bool) -> Floats:
    fraction, values = (_of_distinct if distinct else _of_all)(fold, levels)
    below, above = values.reshape(2, -1)
    return np.asarray(below + fraction * (above - below))


def _ranks(levels: Floats, total: float) -> tuple[Floats, Floats]:
    """How far each quantile lies between two ranks; and the lower ranks, then the upper."""
    fraction, rank = np.modf(levels * max(total - 1, 0))
    return fraction, np.append(rank, rank + 1)


def _of_all(fold: Fold, levels: Floats) -> tuple[Floats, Floats]:
    """Each pass looks closer at the cells that hold the ranks, until a cell is one value."""
    found = fold(partial(_Cells.of, None, 0)).merged()
    fraction, ranks = _ranks(levels, found.counts.sum())
    first, last = np.zeros(len(ranks), dtype=np.intp), len(found.cells) - 1
    while True:
        edges = np.append(0.0, np.cumsum(found.counts))
        ranks = ranks + edges[first]
        places = (edges.searchsorted(ranks, side="right") - 1).clip(first, last)
        cells, shift, ranks = found.cells[places], found.shift, ranks - edges[places]
        if not shift:
            return fraction, np.where(cells >= _SIGN, cells ^ _SIGN, ~cells).view(np.float64)
        found = fold(partial(_Cells.of, np.unique(cells), shift)).merged()
        parents = found.cells >> np.uint64(shift - found.shift)
        first, last = parents.searchsorted(cells), parents.searchsorted(cells, side="right") - 1


@dataclass
class _Cells:
    """The counts of the values that agree in all but their last `shift` bits."""

    parts: list[tuple[Array, Floats]]
    size: int
    shift: int = 0

    @classmethod
    def of(cls, wanted: Array | None, shift: int, x: Floats, counts: Floats | None) -> _Cells:
        bits = (x + 0.0).view(np.uint64)
        keys = np.where(bits >= _SIGN, ~bits, bits ^ _SIGN)  # in the order of the values
        counts = np.ones(len(x)) if counts is None else counts
        if wanted is not None:
            inside = np.isin(keys >> np.uint64(shift), wanted)
            keys, counts = keys[inside], counts[inside]
        part = cls([(keys, counts)], len(keys))
        return part.merged() if part.size > MOST_CELLS else part

    @property
    def cells(self) -> Array:
        return self.parts[0][0]

    @property
    def counts(self) -> Floats:
        return self.parts[0][1]

    def merge(self, other: _Cells) -> None:
        shift = max(self.shift, other.shift)
        self._coarsen(shift)
        other._coarsen(shift)
        self.parts += other.parts
        self.size += other.size
        if self.size > 2 * MOST_CELLS:
            self.merged()

    def merged(self) -> _Cells:
        """As one part, whose cells ascend and are few enough."""
        cells, counts = map(np.concatenate, zip(*self.parts, strict=True))
        order = cells.argsort()
        cells, counts = cells[order], counts[order]
        # Two neighbours share a cell once their highest differing bit is shifted out.
        changes = cells[1:] ^ cells[:-1]
        if len(changes) >= MOST_CELLS:
            step = int(np.partition(changes, -MOST_CELLS)[-MOST_CELLS]).bit_length()
            cells, changes = cells >> np.uint64(step), changes >> np.uint64(step)
            self.shift += step
        starts = np.flatnonzero(np.append(True, changes > 0)[: len(cells)])
        self.parts, self.size = [(cells[starts], np.add.reduceat(counts, starts))], len(starts)
        return self

    def _coarsen(self, shift: int) -> None:
        if step := np.uint64(shift - self.shift):
            self.parts, self.shift = [(cells >> step, n) for cells, n in self.parts], shift


def _of_distinct(fold: Fold, levels: Floats) -> tuple[Floats, Floats]:
    """Distinct values cannot be counted in cells, so each pass lists the next `MOST_VALUES`."""
    landmarks, total, floor = [], 0, -np.inf
    while True:
        values = fold(partial(_Least.above, floor)).merged()
        landmarks.append(values[::LANDMARK_STEP].copy())
        total += len(values)
        if len(values) < MOST_VALUES:
            break
        floor = values[-1]
    fraction, ranks = _ranks(levels, total)
    ranks = np.minimum(ranks, total - 1).astype(np.int64)
    if len(landmarks) == 1:
        return fraction, values[ranks]
    starts, (runs, places) = np.concatenate(landmarks), np.divmod(ranks, LANDMARK_STEP)
    values = fold(partial(_Least.in_runs, starts, np.unique(runs))).merged()
    return fraction, values[values.searchsorted(starts[runs]) + places]


@dataclass
class _Least:
    """The least distinct values, up to a limit."""

    parts: list[Floats]
    size: int
    limit: int

    @classmethod
    def above(cls, floor: float, x: Floats, counts: Floats | None) -> _Least:
        values = np.unique(x[x > floor])
        return cls([values], len(values), MOST_VALUES)

    @classmethod
    def in_runs(cls, starts: Floats, runs: Array, x: Floats, counts: Floats | None) -> _Least:
        values = np.unique(x[np.isin(starts.searchsorted(x, side="right") - 1, runs)])
        return cls([values], len(values), len(runs) * LANDMARK_STEP)

    def merge(self, other: _Least) -> None:
        if len(full := self.parts[0]) >= self.limit:
            other.parts = [part[part < full[self.limit - 1]] for part in other.parts]
        self.parts += other.parts
        self.size += sum(map(len, other.parts))
        if self.size > self.limit + len(self.parts[0]) // 2 or len(self.parts) > LANDMARK_STEP:
            self.merged()

    def merged(self) -> Floats:
        self.parts = [np.unique(np.concatenate(self.parts))[: self.limit]]
        self.size = len(self.parts[0])
        return self.parts[0]
