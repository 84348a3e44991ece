"""Rows that are read again on every pass: a Polars query, or the user's batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data.batches import Batches
from fastreg._data.block import Block
from fastreg._data.columns import private_categorical
from fastreg._data.dataset import DataSource, Opening
from fastreg._data.encoding import Encoder
from fastreg._data.fingerprint import CHANGED, Fingerprint
from fastreg._data.memory import MemorySource
from fastreg._data.queries import aggregates, read_batches, select
from fastreg._data.sampling import Sample
from fastreg._data.survey import Survey
from fastreg._data.table import Arguments, Predictors, Table
from fastreg._typing import Array

SAMPLE_ROWS, SAMPLE_BYTES = 500_000, 96 << 20
_BATCH_VALUES = 1 << 22
_SHORTEST_CHUNK = 16_384


class StreamFeed(ABC):
    in_memory = False
    stable_codes = False  # whether a category has the same code on every pass
    lends = True  # whether a batch's memory may be filled again while a kernel still reads it

    on_rows: Callable[[int], None] | None

    @abstractmethod
    def pieces(self, opening: Opening) -> Generator[tuple[Any, dict[str, Any]], None, None]:
        """One pass: each batch, with the row vectors that come beside it."""

    def aggregates(self) -> bool | None:
        """Whether each pass adds up rows to make its values. None if that is not known."""
        return None

    def tables(self, opening: Opening) -> Generator[Table, None, None]:
        first_row = 0
        with closing(self.pieces(opening)) as pieces:
            for X, given in pieces:
                table = opening.table(X, **given)
                table.first_row = first_row
                first_row += table.n_rows
                yield table

    def survey(self, opening: Opening, survey: Survey) -> Survey:
        self.opening, self.surveyed = opening, survey
        self.fingerprint = Fingerprint(survey.inputs, self.stable_codes, self.aggregates())
        self.sample = Sample(survey.inputs, SAMPLE_ROWS, SAMPLE_BYTES)
        with closing(self.tables(opening)) as tables:
            for table in tables:
                survey.add(table)
                self.fingerprint.add(table)
                self.sample.add(table)
                if self.on_rows:
                    self.on_rows(table.n_rows)
        return survey

    def source(self, encoder: Encoder) -> DataSource:
        # A level that a fit's own survey missed means that the rows changed, which a pass reports.
        allow_unknown = encoder.allow_unknown or self.surveyed.find_levels
        return StreamSource(self, replace(encoder, allow_unknown=allow_unknown))


@dataclass(frozen=True)
class StreamSource:
    feed: StreamFeed
    encoder: Encoder
    in_memory = False

    @property
    def n_rows(self) -> int:
        return self.feed.surveyed.n_kept

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        n_rows, classes = 0, self.encoder.classes
        with closing(self.parts(keys)) as parts:
            for part in parts:
                n_rows += part.n_rows
                if n_rows > self.n_rows:
                    raise ValueError(CHANGED.format(f"more than its {self.n_rows:,} rows"))
                for block in part.blocks(max_rows, keys=keys):
                    # Kernels index by class, so this cannot wait for the end of the pass.
                    y = block.y
                    if classes and y is not None and not 0 <= y.min() <= y.max() < len(classes):
                        raise ValueError(CHANGED.format("a new label in y"))
                    yield block.take(np.arange(block.n_rows)) if self.feed.lends else block

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        block = self.feed.sample.block(self.encoder, max_rows)
        return next(self.blocks(max_rows, keys=keys)) if block is None else block

    def with_encoder(self, encoder: Encoder) -> DataSource:
        return StreamSource(self.feed, encoder)

    def search_non_finite(self) -> None:
        with closing(self.parts()) as parts:
            for part in parts:
                part.search_non_finite()

    def has_unknown_order(self) -> bool:
        return False

    def scatter(self, values: Array) -> Array:
        scattered, start = [], 0
        for part in self.parts():
            scattered.append(part.scatter(values[start : start + part.n_rows]))
            start += part.n_rows
        return np.concatenate(scattered)

    def parts(self, keys: bool = False) -> Generator[MemorySource, None, None]:
        feed, seen = self.feed, self.feed.fingerprint.again(self.encoder.in_order)
        # Where the survey dropped nothing, a missing value is a change, and need not be sought.
        skips = feed.surveyed.n_dropped > 0
        opening = feed.opening
        if not keys and not skips:
            opening = opening.without_keys()
        with closing(feed.tables(opening)) as tables:
            for table in tables:
                seen.add(table)
                yield MemorySource(table, self.encoder, None if skips else [table.n_rows])
        feed.fingerprint.require_same(seen)


class QueryFeed(StreamFeed):
    """A Polars LazyFrame."""

    stable_codes = True
    lends = False

    def __init__(self, query: Any, on_rows: Callable[[int], None] | None = None) -> None:
        self.on_rows = on_rows
        self._query = query
        self._schema = query.collect_schema()
        self._coded_text: dict[str, Any] = {}
        self._holder: Any = None

    def names(self) -> Sequence[str] | None:
        return list(self._schema)

    def aggregates(self) -> bool:
        return aggregates(self._query)

    def first(self, opening: Opening) -> Table:
        require_names(opening.arguments, "a LazyFrame")
        return opening.table(self._schema.to_frame())

    def pieces(self, opening: Opening) -> Generator[tuple[Any, dict[str, Any]], None, None]:
        import polars as pl

        self.first(opening)
        names = opening.columns(list(self._schema))
        if not self._coded_text:
            text = [name for name in names if self._schema[name] == pl.String]
            self._coded_text = {name: private_categorical() for name in text}
        # Text is coded inside the query, on Polars' threads.
        query = self._query.select(select(self._schema, names, self._coded_text))
        with closing(read_batches(query, min(_BATCH_VALUES // len(names) + 1, 1 << 18))) as batches:
            for batch in batches:
                if self._holder is None:
                    self._holder = batch.clear()  # Polars forgets codes with their last series
                for chunk in _chunks(batch):
                    yield chunk, {}


class BatchFeed(StreamFeed):
    def __init__(
        self, batches: Batches, on_rows: Callable[[int], None] | None = None, *, with_y: bool = True
    ) -> None:
        self.on_rows = on_rows
        self._batches = batches
        self._with_y = with_y
        self._begun: Iterator[tuple[Any, Any]] | None = None

    def names(self) -> Sequence[str] | None:
        predictors = Predictors(self._first[0], "X")
        return predictors.names if predictors.labelled else None

    def first(self, opening: Opening) -> Table:
        def afresh() -> Iterator[Table]:
            self._begun = None
            yield from self.tables(opening)

        X, y = self._first
        return opening.with_types(opening.table(X, **self._beside(y, opening)), afresh())

    def pieces(self, opening: Opening) -> Generator[tuple[Any, dict[str, Any]], None, None]:
        pairs, self._begun = self._begun or self._pairs(), None
        has_y = None
        for X, y in pairs:
            if has_y is not None and has_y != (y is not None):
                raise ValueError("Some of the batches are (X, y) pairs, and others are not.")
            has_y = y is not None
            yield X, self._beside(y, opening)

    @cached_property
    def _first(self) -> tuple[Any, Any]:
        """The first batch, from the iterator with which the next pass goes on."""
        pairs = self._pairs()
        if (first := next(pairs, None)) is None:
            raise ValueError("X has no rows: its iterator yielded none.")
        self._begun = chain([first], pairs)
        return first

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for batch in self._batches.make_iterator():
            if isinstance(batch, list) and batch and len(getattr(batch[0], "shape", ())) == 2:
                batch = tuple(batch)
            if isinstance(batch, tuple) and len(batch) != 2:
                raise ValueError(
                    f"A batch must be a frame or an (X, y) pair, not a tuple of {len(batch)}. "
                    "For other row vectors, yield frames and give their columns' names."
                )
            X, y = batch if isinstance(batch, tuple) else (batch, None)
            if is_polars_lazyframe(X):
                raise TypeError(
                    "A batch must be in memory, but is a LazyFrame. Collect each one, or join "
                    "them with polars.concat and pass that query in place of Batches."
                )
            if not np.shape(X) or np.shape(X)[0]:
                yield X, y

    def _beside(self, y: Any, opening: Opening) -> dict[str, Any]:
        require_names(opening.arguments, "Batches")
        if y is None or not self._with_y:
            return {}
        if opening.arguments.y is not None:
            raise ValueError("The batches are (X, y) pairs, so neither y nor a formula may name y.")
        return {"y": y}


def _chunks(frame: Any) -> list[Any]:
    """A frame's rows in pieces whose columns are contiguous, and so can be read in place."""
    if frame.n_chunks() * _SHORTEST_CHUNK > frame.height:
        return [frame.rechunk()] if frame.height else []
    edges = pairwise([0, *accumulate(frame.to_series().chunk_lengths())])
    return [frame.slice(start, stop - start) for start, stop in edges if stop > start]


def require_names(arguments: Arguments, kind: str) -> None:
    for title in arguments.given_as_values():
        raise ValueError(
            f"With {kind}, {title} must be the name of a column: the order of the rows may change "
            "from pass to pass, so separate values cannot be matched to them."
        )
