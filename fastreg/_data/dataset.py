"""Rows that are ready for a fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from fastreg._data.block import Block, Source, concatenate, counted
from fastreg._data.columns.column import CHUNK_ROWS
from fastreg._data.columns.labels import Labels
from fastreg._data.readers.base import SourceOf
from fastreg._data.readers.lazy import LazySource
from fastreg._data.readers.runs import RunSummary
from fastreg._data.tables import TOO_LARGE, MemorySource, Survey, Totals
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array

_FEWEST_ROWS = 16  # that a sample must keep; otherwise a pass looks for more
_TRANSFORMED_VALUES, _FEWEST_TRANSFORMED = 1 << 19, 1024  # in a block; and its rows


@dataclass(frozen=True, eq=False)
class Dataset:
    schema: Schema
    source: MemorySource | LazySource
    totals: Totals
    uncounted_keys: Collection[tuple[Any, ...]] = ()  # as in `Survey`

    @classmethod
    def of(cls, survey: Survey, source_of: SourceOf, schema: Schema) -> Dataset:
        keyed = replace(schema, key_labels=keys) if (keys := survey.key_labels()) else schema
        totals = survey.totals(keyed)  # first, because it refuses labels that have no code
        return cls(schema, source_of(schema=keyed), totals, survey.uncounted_keys)

    @property
    def key_labels(self) -> Mapping[str, tuple[Labels, ...]]:
        return self.source.schema.key_labels

    @property
    def survey_summary(self) -> RunSummary | None:
        """What a solver summed while lazy rows were surveyed, if that covers all of them."""
        summary = self.source.summary if isinstance(self.source, LazySource) else None
        return summary if summary and summary.is_complete else None

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        """Up to `max_rows` rows, spread evenly over all of them. Always the same ones."""
        return self.source.sample(max_rows, keys=keys)

    def refuse_non_finite(self) -> NoReturn:
        """Explain a summary that is not finite, by the value that caused it."""
        self.source.search_non_finite()
        raise ValueError(TOO_LARGE)

    def scatter(self, values: Array) -> Array:
        """Results for the source's rows as results for the user's, NaN where one was dropped."""
        return self.source.scatter(values)

    def in_order(self) -> Source:
        """The same rows, from a source that refuses to yield them in a new order."""
        source = self.source
        return replace(source, in_order=True) if isinstance(source, LazySource) else source


def transformed(data: Dataset, transform: Callable[[Block], Block] | None, width: int) -> Dataset:
    """The same rows, transformed, in blocks so short that `width` columns are cheap to copy."""
    source, most_rows = data.source, max(_TRANSFORMED_VALUES // (width + 1), _FEWEST_TRANSFORMED)
    schema = replace(source.schema, transform=transform, most_rows=most_rows)
    if isinstance(source, MemorySource):
        return replace(data, source=source.through(schema))
    return replace(data, source=replace(source, schema=schema, summary=None))


def without_effects(data: Dataset) -> Dataset:
    """The same rows, whose offset leaves out any absorbed effects."""
    if not (source := data.source).schema.has_effects:
        return data
    schema = replace(source.schema, absorbed=None)
    if isinstance(source, MemorySource):
        return replace(data, source=source.with_schema(schema))
    return replace(data, source=replace(source, schema=schema, sampled=source.sampled.afresh()))


def counted_sample(data: Dataset, max_rows: int = 255) -> Block:
    """Up to `max_rows` rows that count, spread over all of them. Always the same ones."""
    n_counted, n_rows = data.totals.n_rows, data.source.n_rows
    if n_counted == n_rows:
        return data.sample(max_rows)
    block = counted(data.sample(min(max_rows * n_rows // n_counted, CHUNK_ROWS)))
    if block.n_rows < min(_FEWEST_ROWS, max_rows // 2 + 1, n_counted):
        parts = map(counted, data.source.blocks(CHUNK_ROWS))
        block = concatenate([p.thinned(math.ceil(p.n_rows * max_rows / n_counted)) for p in parts])
    return block.thinned(max_rows)
