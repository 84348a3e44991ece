"""Rows that arrive in batches and are read again on every pass, as the user's own do."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data.block import Block
from fastreg._data.columns.column import to_native
from fastreg._data.columns.records import Records, as_native
from fastreg._data.deferred import DeferredBlock
from fastreg._data.encoder import Encoder
from fastreg._data.readers.base import MemoryReader, Reader, RowFunction, SourceOf
from fastreg._data.readers.fingerprint import CHANGED, Fingerprint, FingerprintQueue
from fastreg._data.readers.lazy import LazySource, TableSample, with_types
from fastreg._data.readers.runs import Summariser, Surveyed, detached
from fastreg._data.tables import MemorySource, Request, Survey, Table
from fastreg._data.terms.draft import Draft
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array

SAMPLE_ROWS, SAMPLE_BYTES = 500_000, 96 << 20


class Batches:
    """Data that is read batch by batch, and read again if a fit needs more passes.

    Pass it as `X`. Only a few batches are in memory at once, and the fit is that of all their rows
    together.

    Parameters
    ----------
    make_iterator : callable
        Takes no arguments. Each call yields the same rows again, in any order: either as frames,
        with `y` and the other row vectors given by column name, or as `(X, y)` pairs.

    Examples
    --------
    >>> import numpy as np
    >>> from fastreg import Batches, LinearRegression
    >>> def pairs():
    ...     for start in (0, 10, 20):
    ...         x = np.arange(start, start + 10.0)
    ...         yield x[:, None], 2 * x + 1
    >>> LinearRegression().fit(Batches(pairs)).params_.round(6)
    array([1., 2.])
    """

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                "Batches takes a function that returns a new iterator on each call, because a fit "
                f"may read its data several times, not a {type(make_iterator).__name__}."
            )
        self.make_iterator = make_iterator

    def __repr__(self) -> str:
        return f"Batches({self.make_iterator!r})"


class StreamReader(Reader):
    reuses_memory = False  # whether a batch may be overwritten while a kernel still reads it

    @abstractmethod
    def tables(self, request: Request) -> Generator[Table, None, None]:
        """One pass."""

    def fingerprint(self) -> Fingerprint:
        return Fingerprint()

    def fold(self, request: Request, function: Callable[[Table], Any]) -> Any:
        with closing(self.tables(request)) as tables:
            parts = map(function, tables)
            total: Any = next(parts, None)
            for part in parts:
                total.merge(part)
        return total

    def survey(
        self, request: Request, schema: Schema, summariser: Summariser | None = None
    ) -> tuple[Survey, SourceOf]:
        survey = summariser.new_survey() if summariser else Survey()
        checks = FingerprintQueue(self.fingerprint(), schema, self.reuses_memory)
        summary = summariser.summary if summariser else None
        n_sampled = min(SAMPLE_ROWS, summary.sample_rows) if summary else SAMPLE_ROWS
        sample = TableSample(int(n_sampled), SAMPLE_BYTES)

        def surveyed(table: Table) -> Surveyed:
            table.first_kept = survey.n_kept
            kept = survey.add(table, schema)
            checks.add(table)
            sample.add(table, schema)
            if self.on_rows:
                self.on_rows(table.n_rows)
            return table, kept

        with closing(self.tables(request)) as tables:
            if summariser:
                summariser.add_stream(map(surveyed, tables), survey, self.reuses_memory, checks)
            for table in tables:
                surveyed(table)
        source = partial(StreamSource, survey, sample, summary, self, request, checks.finish())
        if not isinstance(schema.design, Draft):
            return survey, source
        # A level that the survey missed means that the rows changed, which a pass reports.
        return survey, lambda schema: source(schema=replace(schema, unknown_levels="prior"))


@dataclass(frozen=True)
class StreamSource(LazySource):
    reader: StreamReader
    request: Request
    fingerprint: Fingerprint

    def parts(self, keys: bool = False) -> Generator[MemorySource, None, None]:
        return self._parts(keys, self._checks())

    def _checks(self) -> FingerprintQueue:
        seen = self.fingerprint.again(self.in_order)
        return FingerprintQueue(seen, self.schema, self.reader.reuses_memory)

    def _parts(self, keys: bool, checks: FingerprintQueue) -> Generator[MemorySource, None, None]:
        # Where the survey dropped nothing, a missing value is a change, and need not be sought.
        skips = self.survey.sums.n_dropped > 0
        request = self.request if keys or skips else self.request.without_keys()
        with closing(self.reader.tables(request)) as tables:
            for table in tables:
                checks.add(table)
                yield MemorySource(table, self.schema, None if skips else [table.n_rows])
        self.fingerprint.require_same(checks.finish())

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        n_rows, checks = 0, self._checks()
        with closing(self._parts(keys, checks)) as parts:
            for part in parts:
                part.table.first_kept, n_rows = n_rows, n_rows + part.n_rows
                if n_rows > self.n_rows:
                    raise ValueError(CHANGED.format(f"more than its {self.n_rows:,} rows"))
                for block in part.deferred(max_rows, encoder, keys=keys):
                    checked = block._replace(load=partial(self._load, block))
                    yield (
                        detached(checked) if self.reader.reuses_memory else checks.helping(checked)
                    )

    def _load(self, deferred: DeferredBlock) -> Block:
        block, classes = deferred.load(), self.schema.class_labels
        if self.schema.transform:  # y may be a working response, and has at most two classes
            return block
        # Kernels index by class, so this cannot wait for the end of the pass.
        if classes and (y := block.y) is not None and not 0 <= y.min() <= y.max() < len(classes):
            raise ValueError(CHANGED.format("a new label in y"))
        return block


class BatchReader(StreamReader):
    reuses_memory = True
    _peeked: Iterator[tuple[Any, Any]] | None = None  # the pass that `_first` began
    _is_restarted = False

    def names(self) -> Sequence[str] | None:
        return MemoryReader(self._first[0]).names()

    def head(self, request: Request) -> Table:
        def afresh() -> Iterator[Table]:
            self._peeked, self._is_restarted = None, True
            yield from self.tables(request)

        return with_types(request, _open(request, *self._first), afresh())

    def survey(
        self, request: Request, schema: Schema, summariser: Summariser | None = None
    ) -> tuple[Survey, SourceOf]:
        # An iterator that cannot start again has lost its first rows, as only a second pass shows.
        return super().survey(request, schema, None if self._is_restarted else summariser)

    def tables(self, request: Request, with_y: bool = True) -> Generator[Table, None, None]:
        pairs, self._peeked = self._peeked or self._pairs(), None
        has_y, first_row = None, 0
        for X, y in pairs:
            if has_y is not None and has_y != (y is not None):
                raise ValueError("Some of the batches are (X, y) pairs, and others are not.")
            has_y, table = y is not None, _open(request, X, y if with_y else None)
            table.first_row, first_row = first_row, first_row + table.n_rows
            if table.n_rows:
                yield table

    def map_rows(self, request: Request, function: RowFunction) -> Array:
        parts = [function.of_table(table) for table in self.tables(request, function.reads_y)]
        return np.concatenate(parts) if parts else function.of_no_rows()

    @cached_property
    def _first(self) -> tuple[Any, Any]:
        """The first batch, from the iterator with which the next pass goes on."""
        pairs = self._pairs()
        if (first := next(pairs, None)) is None:
            raise ValueError("X has no rows: its iterator yielded none.")
        self._peeked = chain([first], pairs)
        return first

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for batch in self.X.make_iterator():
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
            X = as_native(X, "X")
            if isinstance(X, Records) or not np.shape(X) or np.shape(X)[0]:
                yield X, y


def _open(request: Request, X: Any, y: Any) -> Table:
    request.require_names("Batches")
    if y is None:
        return request.open(X)
    if "y" in request.given:
        raise ValueError("The batches are (X, y) pairs, so neither y nor a formula may name y.")
    return replace(request, given={"y": (to_native(y),), **request.given}).open(X)
