"""The keyed passes, which give a small symmetric matrix for each group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg._data import Block, BlockSource, Source
from fastreg._engine import Engine
from fastreg._families import Family
from fastreg._grouped.keys import Slots
from fastreg._kernels.grouped import RowForm, load_grouped
from fastreg._typing import Floats, Integers

# What each group keeps of `Totals`.
TOTALS = "n_rows weight log_weight trials response log_constant saturated".split()
_VALUES_AT_ONCE = 1 << 17  # so that a part's rows stay in the cache

# From some rows, their slots and their working terms: what multiplies the terms from the left, and
# any further values to sum.
Weigh = Callable[[Block, Integers, Floats], tuple[Floats, Sequence[Floats]]]


def row_work(form: RowForm) -> float:
    """Scattered additions cost several multiply-adds each."""
    return 200 + 8 * form.size**2


def part_rows(form: RowForm) -> int:
    return max(_VALUES_AT_ONCE // form.size, 1024)


class Frame(NamedTuple):
    """Some groups, and the coordinates of each."""

    chosen: Integers
    shift: Floats
    transform: Floats | None = None


class Sums:
    def __init__(self, backend: str, n_groups: int, size: int, n_further: int) -> None:
        self.backend, self.size = backend, size
        self.table = load_grouped(backend).new_table(n_groups, size)
        self.further = np.zeros((n_further, n_groups))

    def add_further(self, slots: Integers, values: Sequence[Any]) -> None:
        places = slots.astype(np.intp, copy=False)
        for sums, each in zip(self.further, values, strict=True):
            np.add.at(sums, places, each)

    def merge(self, other: Any) -> None:
        with np.errstate(all="ignore"):
            self.table += other.table
            self.further += other.further

    def matrices(self) -> Floats:
        return self.table.take(self._positions, axis=1)

    @property
    def _positions(self) -> Integers:
        return load_grouped(self.backend).positions(self.size)


class Moments(Sums):
    """Products about each group's first row, which need no earlier pass to choose a shift."""

    def __init__(self, backend: str, n_groups: int, size: int, n_further: int) -> None:
        super().__init__(backend, n_groups, size, n_further)
        self.padded_shift = load_grouped(backend).new_shifts(n_groups, size)
        self.seen = np.zeros(n_groups, dtype=bool)
        self.merged_squares: Floats | float = 0.0  # about other shifts, at whose size they round

    @property
    def shift(self) -> Floats:
        return self.padded_shift[:, : self.size]

    def merge(self, other: Moments) -> None:
        kernels, slots = load_grouped(self.backend), np.arange(len(self.seen), dtype=np.int32)
        self.shift[~self.seen] = other.shift[~self.seen]
        self.seen |= other.seen
        with np.errstate(all="ignore"):
            gap, sums = other.shift - self.shift, other.table.take(self._positions[0], axis=1)
            gap[~other.seen] = 0.0
            sums += sums[:, :1] / 2 * gap
            squares = other.table.take(self._positions.diagonal(), axis=1) + other.merged_squares
            self.merged_squares = np.maximum(self.merged_squares, squares)
            super().merge(other)
            kernels.add_outer(self.table, slots, gap, sums)
            kernels.add_outer(self.table, slots, sums, gap)


@dataclass(frozen=True)
class Passes:
    engine: Engine
    source: Source
    slots: Slots
    form: RowForm

    def moments(self, family: Family, weighted: bool) -> tuple[Moments, dict[str, Floats]]:
        """The first pass, and the groups' totals. Only least squares has y among the products."""
        slots_of, form, backend = self.slots, self.form, self.engine.backend
        n_totals = 3 * weighted if family.is_linear else len(TOTALS)

        def add(total: Moments, block: Block) -> None:
            slots, kernels = slots_of(block), load_grouped(backend)
            with np.errstate(all="ignore"):
                if n_totals and len(rows := np.flatnonzero(block.is_counted())):
                    total.add_further(slots[rows], _row_totals(block, rows, family))
                if not family.is_linear:
                    block = Block(block.dense, block.sparse, weights=block.row_trials())
                kernels.add_moments(total.table, total.padded_shift, total.seen, slots, block, form)

        found = self._fold(partial(Moments, backend, len(slots_of), form.size, n_totals), add)
        weight = found.table[:, 0].copy()
        totals = dict.fromkeys(TOTALS, np.zeros(len(weight)))
        totals |= dict.fromkeys(["n_rows", "weight", "trials"], weight)
        return found, totals | dict(zip(TOTALS, found.further, strict=False))

    def products(self, frame: Frame, weigh: Weigh, n_further: int = 0) -> tuple[Floats, Floats]:
        """The chosen groups' matrices and further sums. Other groups' rows are skipped."""
        slots_of, form, backend = self.slots, self.form, self.engine.backend
        places = np.full(len(slots_of), -1, dtype=np.int32)
        places[frame.chosen] = np.arange(len(frame.chosen))

        def add(total: Sums, block: Block) -> None:
            kernels, slots = load_grouped(backend), places.take(slots_of(block))
            if not (kept := (slots >= 0) & block.is_counted()).all():
                rows = np.flatnonzero(kept)
                block, slots = block.take(rows), slots[rows]
            for index, part in enumerate(BlockSource(block).blocks(step := part_rows(form))):
                own = slots[index * step :][:step]
                with np.errstate(all="ignore"):
                    terms = kernels.working_rows(own, part, form, frame.shift, frame.transform)
                    left, further = weigh(part, own, terms)
                    kernels.add_outer(total.table, own, left, terms)
                    total.add_further(own, further)

        found = self._fold(partial(Sums, backend, len(frame.chosen), form.size, n_further), add)
        return found.matrices(), found.further

    def of_constant(self) -> Passes:
        return replace(self, form=self.form.constant())

    def _fold(self, start: partial[Any], add: Callable[[Any, Block], None]) -> Any:
        size, work = self.form.size, row_work(self.form)
        n_bytes = 4 * start.args[1] * (size + 4) ** 2
        return self.engine.fold(
            self.source, start, add, row_work=work, summary_bytes=n_bytes, keys=True
        )


def _row_totals(block: Block, rows: Integers, family: Family) -> list[Any]:
    """In the order of `TOTALS`."""
    weights = block.row_weights()[rows]
    values = [1.0, weights, 0.0 if block.weights is None else np.log(weights)]
    if family.is_linear:
        return values
    y = np.asarray(block.y)[rows]
    constants = family.distribution.constants(
        y, None if block.trials is None else block.trials[rows]
    )
    return [*values, block.row_trials()[rows], *(weights * each for each in (y, *constants))]
