"""Rows that can be encoded again with one input changed, all within one pass."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data.block import Block, Columns
from fastreg._data.columns import Rows
from fastreg._data.encoding import Change, Encoder
from fastreg._data.memory import MemorySource
from fastreg._data.source import Source
from fastreg._data.stream import StreamSource
from fastreg._data.table import Table
from fastreg._typing import Floats

_WIDE_STEP, _NARROW_STEP = 2.0**-15, 2.0**-19
_ROUNDING = 16 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class InputRows:
    table: Table
    rows: Rows
    encoder: Encoder

    def block(self, change: Change | None = None) -> Block:
        return replace(self.encoder, change=change).encode(self.table, self.rows)

    def derivative(self, name: str) -> Block:
        """The derivative of each of a formula's columns in one numeric input."""
        values = self.table.predictors.column(name).numbers(self.rows).astype(np.float64)
        size = np.abs(values)
        spread = values.std() if np.ptp(values) else size[0] or 1.0
        larger = np.maximum(size, spread)
        factors = [factor for term in self.encoder.design.terms or () for factor in term.factors]
        if not any(factor.expression and name in factor.columns for factor in factors):
            rise, run, _ = self._difference(name, values, larger)  # linear, so any step is exact
            return self._holding(rise / run)

        # log(x) bends on the scale of x, and a spline on that of its spread. A step that suits the
        # smaller scale is right, unless the one for the larger agrees with it to within rounding.
        smaller = np.minimum(np.where(size > 0, size, size[size > 0].min(initial=spread)), spread)
        narrow = np.maximum(_NARROW_STEP * smaller, 2 * np.spacing(size))
        with np.errstate(all="ignore"):
            rise, run, noise = self._difference(name, values, narrow)
            wide_rise, wide_run, _ = self._difference(name, values, _WIDE_STEP * larger)
            agree = np.abs(wide_rise / wide_run * run - rise) <= noise
            jumps = (np.abs(rise) > noise) & (np.abs(wide_rise - rise) < 0.01 * np.abs(rise))
            slopes = np.where(agree, wide_rise / wide_run, rise / run)
        if (broken := (jumps | ~np.isfinite(slopes)).any(axis=1)).any():
            position = int(broken.argmax())
            raise ValueError(
                f"The formula has no derivative in {name!r} at {values[position]}, its value in "
                f"{self.table.describe_row(self.rows, position)}. Leave it out of `variables`, or "
                "give a step as a categorical column."
            )
        return self._holding(slopes)

    def _difference(self, name: str, values: Floats, step: Floats) -> tuple[Floats, Floats, Floats]:
        """The change in the entries and in the input, and how much of the first is rounding."""
        above, below = (_entries(self.block(Change(name, sign * step))) for sign in (1, -1))
        noise = _ROUNDING * np.abs(above).max(axis=0, where=np.isfinite(above), initial=0)
        return above - below, ((values + step) - (values - step))[:, None], noise

    def _holding(self, entries: Floats) -> Block:
        """The inverse of `_entries`."""
        block = self.block()
        dense, values = np.hsplit(entries, [block.dense.n_columns])
        sparse = block.sparse and replace(block.sparse, values=values.ravel())
        return Block(Columns.of(dense), sparse)


def _entries(block: Block) -> Floats:
    """A row's dense values, then its sparse ones, of which a formula gives each row as many."""
    dense = block.dense.to_array().astype(np.float64)
    if block.sparse is None:
        return dense
    return np.hstack([dense, block.sparse.values.reshape(block.n_rows, -1)])


def input_rows(source: Source, max_rows: int) -> Iterator[InputRows]:
    """One pass over rows in memory or a stream."""
    if isinstance(source, StreamSource):
        with closing(source.parts()) as parts:
            for part in parts:
                yield from input_rows(part, max_rows)
        return
    assert isinstance(source, MemorySource)
    for start in range(0, source.n_rows, max_rows):
        rows = source.rows(start, min(start + max_rows, source.n_rows))
        yield InputRows(source.table, rows, source.encoder)
