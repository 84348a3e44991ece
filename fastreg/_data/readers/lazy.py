"""What the sources of lazy rows share: their passes, and a bounded sample in memory."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from fastreg._data.block import Block, concatenate, spread
from fastreg._data.deferred import DeferredBlock, DeferringSource
from fastreg._data.encoder import Encoder
from fastreg._data.readers.runs import RunSummary
from fastreg._data.tables import MemorySource, Request, Survey, Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array

_THINNING = 0.4


@dataclass
class TableSample:
    """The same share of every table. The share falls whenever the sample outgrows its limits."""

    max_rows: int
    max_bytes: int
    share: float = 1.0
    _inputs: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each design
    _tables: list[Table] = field(default_factory=list)
    _remainder: float = 0.0  # the fraction of a row that is carried over to the next table
    _n_rows: int = 0
    _block: Block | None = None

    def add(self, table: Table, schema: Schema) -> None:
        self._inputs = {role: design.inputs for role, design in schema.all_designs.items()}
        predictors, width = table.predictors, sum(map(len, self._inputs.values()))
        if predictors.is_sparse:
            width = 2 * predictors.native.nnz // table.n_rows
        row_bytes = 8 * (width + len(table.vectors_and_keys()))
        self.max_rows = min(self.max_rows, max(self.max_bytes // max(row_bytes, 8), 1))
        while self._n_rows + self.share * table.n_rows > self.max_rows:
            self._thin(self.share * _THINNING)
        self._keep(table, self.share)

    def merge(self, other: TableSample) -> None:
        """Append the sample of later rows. Their limits add up."""
        share = min(self.share, other.share)
        self._thin(share)
        other._thin(share)
        self._inputs = self._inputs or other._inputs
        self._tables += other._tables
        self._n_rows += other._n_rows
        self.max_rows += other.max_rows

    def block(self, schema: Schema, max_rows: int) -> Block | None:
        """Under the complete schema. None if no sampled row is kept."""
        if self._tables:
            sources = [
                MemorySource(table, replace(schema, transform=None)) for table in self._tables
            ]
            blocks = [each.sample(each.n_rows, keys=True) for each in sources if each.n_rows]
            self._block, self._tables = concatenate(blocks) if blocks else None, []
        block = self._block and self._block.thinned(max_rows)
        return schema.transform(block) if block and schema.transform else block

    def afresh(self) -> TableSample:
        """For another schema. If the rows have been encoded already, it is empty."""
        return replace(self, _block=None)

    def _thin(self, share: float) -> None:
        if share < self.share:
            tables, self._tables, self._n_rows = self._tables[::-1], [], 0
            while tables:
                self._keep(tables.pop(), share / self.share)
            self.share = share

    def _keep(self, table: Table, share: float) -> None:
        n_rows, self._remainder = divmod(self._remainder + share * table.n_rows, 1)
        if n_rows:
            self._tables.append(table.take(spread(table.n_rows, int(n_rows)), self._inputs))
            self._n_rows += self._tables[-1].n_rows


@dataclass(frozen=True)
class LazySource(DeferringSource):
    """Rows that are read again on every pass, one table at a time."""

    survey: Survey
    sampled: TableSample
    summary: RunSummary | None  # what a solver summed during the survey
    schema: Schema = field(kw_only=True)
    in_order: bool = field(default=False, kw_only=True)  # whether to refuse a new order of the rows
    in_memory = False

    @abstractmethod
    def parts(self, keys: bool = False) -> Generator[MemorySource, None, None]:
        """One pass in this process."""

    @property
    def n_rows(self) -> int:
        return self.survey.n_kept

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        for part in self.parts(keys):
            yield from part.deferred(max_rows, encoder, keys=keys)

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        return self.sampled.block(self.schema, max_rows) or next(self.blocks(max_rows, keys=keys))

    def search_non_finite(self) -> None:
        with closing(self.parts()) as parts:
            for part in parts:
                part.search_non_finite()

    def scatter(self, values: Array) -> Array:
        if not self.survey.sums.n_dropped:
            return values
        scattered, start = [], 0
        for part in self.parts():
            scattered.append(part.scatter(values[start : start + part.n_rows]))
            start += part.n_rows
        return np.concatenate(scattered)


def with_types(request: Request, first: Table, later: Iterator[Table]) -> Table:
    """`first`, where a column that has no value, and so no sure type, is a later table's."""
    predictors = first.predictors
    names = request.columns(predictors.names) if predictors.is_frame else []
    blank = [name for name in names if predictors.column(name).is_blank]
    while blank and (table := next(later, None)):
        for name in [name for name in blank if not table.predictors.column(name).is_blank]:
            predictors.opened[name] = table.predictors.column(name)
            blank.remove(name)
    return first
