"""Encode rows again with one input changed, for contrasts and derivatives.

Only the terms that the input reaches are encoded again.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from fastreg._data.block import Block, Columns, Source
from fastreg._data.columns.column import Column, Rows, count_rows
from fastreg._data.columns.labels import Labels
from fastreg._data.deferred import DeferredBlock, DeferringSource
from fastreg._data.encoder import Encoder
from fastreg._data.formula.parsing import Factor, Term
from fastreg._data.formula.slopes import derivative_of
from fastreg._data.readers.lazy import LazySource
from fastreg._data.tables import Change, MemorySource, Table, encode
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema
from fastreg._typing import Floats, Integers, Mask

_WIDE_STEP, _NARROW_STEP = 2.0**-15, 2.0**-19
_ROUNDING = 16 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Reach:
    """The terms in which an input occurs."""

    name: str
    schema: Schema  # of those terms alone
    whole: Schema
    columns: Integers  # where their [dense, sparse] columns lie among those of the whole design

    @classmethod
    def of(cls, schema: Schema, name: str) -> Reach:
        design = schema.design
        spans = {
            position: design.spans[position]
            for position, term in enumerate(design.terms or ())
            if any(factor.follows(name) for factor in term.factors)
        }
        terms = tuple((design.terms or ())[position] for position in spans)
        columns = np.sort([column for span in spans.values() for column in span]).astype(np.intp)
        return cls(name, _with_terms(schema, terms), schema, columns)

    @classmethod
    def of_all_terms(cls, schema: Schema, name: str) -> Reach:
        return cls(name, schema, schema, np.arange(schema.design.n_columns))

    @property
    def design(self) -> Design:
        return self.schema.design

    @cached_property
    def of_offset(self) -> Reach | None:
        """Of a formula's offset as a term, if the input occurs in it."""
        if not (offset := self.whole.formula_offset) or self.name not in offset.columns:
            return None
        term = Term("offset", (Factor("offset", expression=offset),))
        return Reach.of_all_terms(_with_terms(self.whole, (term,)), self.name)

    @cached_property
    def is_compared(self) -> bool:
        """For a categorical input: whether it acts through more than its own levels' columns."""
        expressions = self.design.expressions.values()
        return bool(self.of_offset) or any(self.name in each.columns for each in expressions)

    @cached_property
    def of_levels(self) -> Schema:
        """Of all the sparse terms, and of the dense ones if the input's level may move them."""
        design = self.whole.design
        return _with_terms(
            self.whole, design.terms or () if self.is_compared else design.sparse_terms
        )

    @cached_property
    def of_slopes(self) -> Schema | None:
        """Of the terms' derivatives, if each has the input in one factor that has a rule."""
        terms = []
        for term in self.design.terms or ():
            holding = [factor for factor in term.factors if factor.follows(self.name)]
            if len(holding) != 1 or not (slope := derivative_of(holding[0], self.name)):
                return None
            factors = tuple(slope if each is holding[0] else each for each in term.factors)
            terms.append(replace(term, factors=factors))
        return _with_terms(self.schema, tuple(terms))

    def levels(self) -> tuple[Integers, Integers]:
        """For a categorical input: each column's level, and its twin among those of the last."""
        n_levels, levels, twins = len(self.design.levels[self.name]), [], []
        for term, span in zip(self.design.terms or (), self.design.spans, strict=True):
            at = [factor.column for factor in term.factors].index(self.name)
            stride = self.design.term_width(replace(term, factors=term.factors[:at]))
            first = int(term.factors[at].reduced)
            level = first + np.arange(len(span)) // max(stride, 1) % max(n_levels - first, 1)
            levels.append(level)
            twins.append(np.arange(span.start, span.stop) + (n_levels - 1 - level) * stride)
        return np.concatenate(levels), self.columns[np.concatenate(twins)]


def _with_terms(schema: Schema, terms: tuple[Term, ...]) -> Schema:
    return replace(schema, design=replace(schema.design, terms=terms), absorbed=None)


class _CodingOnce:
    """An encoder for one set of rows, which keeps each column's codes."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._codes: dict[Column, Integers] = {}  # held, as a freed column's id is reused

    def codes(self, labels: Labels, column: Column, rows: Rows) -> Integers:
        if column not in self._codes:
            self._codes[column] = self._encoder.codes(labels, column, rows)
        return self._codes[column]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._encoder, name)


@dataclass(frozen=True, eq=False, kw_only=True)
class InputRows(Block):
    """A block that knows the user's rows behind it."""

    table: Table
    rows: Rows
    encoder: Encoder

    @classmethod
    def of(cls, source: MemorySource, rows: Rows, encoder: Encoder) -> InputRows:
        table, encoder = source.table, cast("Encoder", _CodingOnce(encoder))
        vectors = {role: column for role, column in table.vectors.items() if role != "y"}
        block = encode(replace(table, vectors=vectors), source.schema, rows, encoder=encoder)
        return cls(**vars(block), table=replace(table, vectors={}), rows=rows, encoder=encoder)

    def at_level(self, reach: Reach, level: int) -> Block:
        """The block with a categorical input at one level in every row."""
        change, offset = Change(reach.name, level=level), self.offset
        changed = self._encode(reach.of_levels, change)
        if not reach.is_compared:
            return replace(self, sparse=changed.sparse)
        if reach.of_offset and offset is not None:
            new, old = (self._encode(reach.of_offset.schema, each) for each in (change, None))
            offset = offset + (_entries(new)[0] - _entries(old)[0])
        return replace(self, dense=changed.dense, sparse=changed.sparse, offset=offset)

    def derivative(self, reach: Reach) -> Block:
        """The derivative of each of the reached columns in a numeric input."""
        if reach.of_slopes is not None:
            block = self._encode(reach.of_slopes)
            if all(np.isfinite(entries).all() for entries in _entries(block)):
                return block
        return self._by_differences(reach)

    def _by_differences(self, reach: Reach) -> Block:
        name = reach.name
        values = self.table.numbers(self.rows, name).astype(np.float64)
        size = np.abs(values)
        spread = values.std() if np.ptp(values) else size[0] or 1.0
        larger = np.maximum(size, spread)
        if not any(name in each.columns for each in reach.design.expressions.values()):
            rise, run, form = self._difference(reach, values, larger)  # linear: any step is exact
            return _as_block(np.divide(rise, run, out=rise), form)

        # log(x) bends on the scale of x, and a spline on that of its spread. A step that suits the
        # smaller scale is right, unless the one for the larger agrees with it to within rounding.
        smaller = np.minimum(size, spread)
        if not size.all():
            smaller[size == 0] = size[size > 0].min(initial=spread)
        narrow = np.maximum(_NARROW_STEP * smaller, 2 * np.spacing(size))
        broken = np.zeros(len(values), dtype=bool)
        with np.errstate(all="ignore"):
            rises, run, form = self._difference(reach, values, narrow)
            slopes, wide_run, _ = self._difference(reach, values, _WIDE_STEP * larger)
            for rise, slope, above in zip(rises, slopes, _entries(form), strict=True):
                broken |= _choose_slope(slope, wide_run, rise, run, _rounding(above))
        if broken.any():
            position = int(broken.argmax())
            raise ValueError(
                f"The formula has no derivative in {name!r} at {values[position]}, its value in "
                f"{self.table.describe_row(self.rows, position)}. Leave it out of `variables`, or "
                "give a step as a categorical column."
            )
        return _as_block(slopes, form)

    def _encode(self, schema: Schema, change: Change | None = None) -> Block:
        return encode(self.table, schema, self.rows, change, self.encoder)

    def _difference(
        self, reach: Reach, values: Floats, step: Floats
    ) -> tuple[Floats, Floats, Block]:
        """The change in each entry and in the input, and the block above."""
        above, below = (
            self._encode(reach.schema, Change(reach.name, each)) for each in (step, -step)
        )
        pairs = list(zip(_entries(above), _entries(below), strict=True))
        rises = np.empty((len(pairs), len(values)))
        for rise, pair in zip(rises, pairs, strict=True):
            np.subtract(*pair, out=rise, dtype=np.float64)
        return rises, (values + step) - (values - step), above


def _rounding(entries: Floats) -> float:
    largest = max(float(entries.max()), -float(entries.min()))
    if not np.isfinite(largest):
        largest = np.abs(entries).max(where=np.isfinite(entries), initial=0)
    return _ROUNDING * largest


def _choose_slope(wide: Floats, wide_run: Floats, rise: Floats, run: Floats, noise: float) -> Mask:
    """Turn the `wide` rise into the slope, and mark the rows that have none."""
    size, gap = np.abs(rise), np.abs(wide - rise)
    jumps = (size > noise) & (100 * gap < size)
    wide /= wide_run
    np.subtract(np.multiply(wide, run, out=gap), rise, out=gap)
    if len(differing := np.flatnonzero(~(np.abs(gap, out=gap) <= noise))):
        wide[differing] = rise[differing] / run[differing]
    return np.asarray(jumps | ~np.isfinite(wide))


def _entries(block: Block) -> list[Floats]:
    """The dense columns, then the sparse entries, of which a formula gives each row as many."""
    arrays = block.dense.arrays
    dense = list(arrays if isinstance(arrays, tuple) else arrays.T)
    return dense + (list(block.sparse.values.reshape(block.n_rows, -1).T) if block.sparse else [])


def _as_block(entries: Floats, form: Block) -> Block:
    """The inverse of `_entries`."""
    dense, values = np.split(entries, [form.dense.n_columns])
    sparse = form.sparse and replace(form.sparse, values=values.T.ravel())
    return Block(Columns.of(dense.T), sparse)


def input_rows(source: Source, most_rows: int) -> Source:
    """The user's rows, as blocks that are `InputRows`."""
    return _InputSource(source, most_rows)


@dataclass(frozen=True, eq=False)
class _InputSource(DeferringSource):
    source: Source
    most_rows: int

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    @property
    def in_memory(self) -> bool:
        return self.source.in_memory

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        if isinstance(source := self.source, LazySource):
            with closing(source.parts()) as parts:
                for part in parts:
                    yield from replace(self, source=part).deferred(max_rows, encoder)
            return
        assert isinstance(source, MemorySource)
        for rows in source.row_chunks(min(max_rows, self.most_rows)):
            yield DeferredBlock(count_rows(rows), partial(InputRows.of, source, rows, encoder))
