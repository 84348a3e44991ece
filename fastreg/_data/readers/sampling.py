"""A bounded sample of rows that arrive in tables, whose total is not known beforehand."""

from __future__ import annotations

from dataclasses import dataclass, field

from fastreg._data.block import Block, concatenate, spread
from fastreg._data.tables.memory import MemorySource
from fastreg._data.tables.table import Table
from fastreg._data.terms.schema import Schema

_THINNING = 0.4


@dataclass
class TableSample:
    """The same share of every table. The share falls whenever the sample outgrows its limits."""

    schema: Schema
    max_rows: int
    max_bytes: int
    share: float = 1.0
    _tables: list[Table] = field(default_factory=list)
    _remainder: float = 0.0  # the fraction of a row that is carried over to the next table
    _n_rows: int = 0
    _block: Block | None = None

    def add(self, table: Table) -> None:
        predictors = table.predictors
        width = sum(len(design.inputs) for design in self.schema.all_designs.values())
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
        self._tables += other._tables
        self._n_rows += other._n_rows
        self.max_rows += other.max_rows

    def block(self, schema: Schema, max_rows: int) -> Block | None:
        """Under the complete schema. None if no sampled row is kept."""
        if self._tables:
            sources = [MemorySource(table, schema) for table in self._tables]
            blocks = [
                source.sample(source.n_rows, keys=True) for source in sources if source.n_rows
            ]
            self._block, self._tables = concatenate(blocks) if blocks else None, []
        if self._block is None or self._block.n_rows <= max_rows:
            return self._block
        return self._block.take(spread(self._block.n_rows, max_rows))

    def _thin(self, share: float) -> None:
        if share < self.share:
            tables, self._tables, self._n_rows = self._tables[::-1], [], 0
            while tables:
                self._keep(tables.pop(), share / self.share)
            self.share = share

    def _keep(self, table: Table, share: float) -> None:
        n_rows, self._remainder = divmod(self._remainder + share * table.n_rows, 1)
        if n_rows:
            self._tables.append(table.take(spread(table.n_rows, int(n_rows)), self.schema))
            self._n_rows += self._tables[-1].n_rows
