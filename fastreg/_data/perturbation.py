"""Encode rows again with one input changed, for contrasts and numerical derivatives."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data.block import Block, Columns, Source
from fastreg._data.columns.column import Rows
from fastreg._data.readers.lazy import LazySource
from fastreg._data.tables import Change, MemorySource, Table, encode
from fastreg._data.terms.schema import Schema
from fastreg._typing import Floats

_WIDE_STEP, _NARROW_STEP = 2.0**-15, 2.0**-19
_ROUNDING = 16 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class InputRows:
    table: Table
    rows: Rows
    schema: Schema

    def block(self, change: Change | None = None) -> Block:
        return encode(self.table, self.schema, self.rows, change)

    def derivative(self, name: str) -> Block:
        """The derivative of each of a formula's columns in one numeric input."""
        values = self.table.numbers(self.rows, name).astype(np.float64)
        size = np.abs(values)
        spread = values.std() if np.ptp(values) else size[0] or 1.0
        larger = np.maximum(size, spread)
        if not any(name in each.columns for each in self.schema.design.expressions.values()):
            rise, run, _ = self._difference(name, values, larger)  # linear, so any step is exact
            return self._as_block(rise / run)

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
        return self._as_block(slopes)

    def _difference(self, name: str, values: Floats, step: Floats) -> tuple[Floats, Floats, Floats]:
        """The change in the entries and in the input, and how much of the first is rounding."""
        above, below = (_entries(self.block(Change(name, sign * step))) for sign in (1, -1))
        noise = _ROUNDING * np.abs(above).max(axis=0, where=np.isfinite(above), initial=0)
        return above - below, ((values + step) - (values - step))[:, None], noise

    def _as_block(self, entries: Floats) -> Block:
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
    """One pass over the user's rows."""
    if isinstance(source, LazySource):
        with closing(source.parts()) as parts:
            for part in parts:
                yield from input_rows(part, max_rows)
        return
    assert isinstance(source, MemorySource)
    for rows in source.row_chunks(max_rows):
        yield InputRows(source.table, rows, source.schema)
