"""Rows that arrive in batches, and are read again on every pass."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data.block import Block
from fastreg._data.readers.base import LazySource, Reader, Surveyed
from fastreg._data.readers.fingerprint import CHANGED, Fingerprint
from fastreg._data.readers.sampling import TableSample
from fastreg._data.tables.memory import MemorySource
from fastreg._data.tables.request import Request
from fastreg._data.tables.survey import Survey
from fastreg._data.tables.table import Table
from fastreg._data.terms.draft import Draft
from fastreg._data.terms.schema import Schema

SAMPLE_ROWS, SAMPLE_BYTES = 500_000, 96 << 20


class StreamReader(Reader):
    reuses_memory = False  # whether a batch may be overwritten while a kernel still reads it
    on_rows: Callable[[int], None] | None

    @abstractmethod
    def tables(self, request: Request) -> Generator[Table, None, None]:
        """One pass."""

    def fingerprint(self) -> Fingerprint:
        return Fingerprint()

    def survey(self, request: Request, schema: Schema, head: Table | None = None) -> Surveyed:
        survey, fingerprint = Survey(schema), self.fingerprint()
        sample = TableSample(schema, SAMPLE_ROWS, SAMPLE_BYTES)
        with closing(self.tables(request)) as tables:
            for table in tables:
                survey.add(table)
                fingerprint.add(table, schema)
                sample.add(table)
                if self.on_rows:
                    self.on_rows(table.n_rows)

        def source(complete: Schema) -> StreamSource:
            if isinstance(schema.design, Draft):
                # A level that the survey missed means that the rows changed, which a pass reports.
                complete = replace(complete, unknown_levels="prior")
            return StreamSource(survey, sample, self, request, fingerprint, schema=complete)

        return Surveyed(survey, source)


@dataclass(frozen=True)
class StreamSource(LazySource):
    reader: StreamReader
    request: Request
    fingerprint: Fingerprint

    def parts(self, keys: bool = False) -> Generator[MemorySource, None, None]:
        seen = self.fingerprint.again(self.in_order)
        # Where the survey dropped nothing, a missing value is a change, and need not be sought.
        skips = self.survey.n_dropped > 0
        request = self.request if keys or skips else self.request.without_keys()
        with closing(self.reader.tables(request)) as tables:
            for table in tables:
                seen.add(table, self.schema)
                yield MemorySource(table, self.schema, None if skips else [table.n_rows])
        self.fingerprint.require_same(seen)

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        n_rows, classes = 0, self.schema.class_labels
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
                    yield (
                        block.take(np.arange(block.n_rows)) if self.reader.reuses_memory else block
                    )


def require_names(request: Request, kind: str) -> None:
    for title, _ in request.values():
        raise ValueError(
            f"With {kind}, {title} must be the name of a column: the order of the rows may change "
            "from pass to pass, so separate values cannot be matched to them."
        )
