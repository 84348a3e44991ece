"""A bounded sample of rows that arrive in tables, whose total is not known beforehand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fastreg._data.block import Block
from fastreg._data.checks import Inputs
from fastreg._data.encoding import Encoder, concatenate
from fastreg._data.memory import MemorySource, spread
from fastreg._data.table import Table

_THINNING = 0.4


@dataclass
class Sample:
    """The same share of every table. The share falls whenever the sample outgrows its limits."""

    inputs: Sequence[Inputs]
    max_rows: int
    max_bytes: int
    share: float = 1.0
    _tables: list[Table] = field(default_factory=list)
    _owed: float = 0.0  # the fraction of a row that is carried over to the next table
    _n_rows: int = 0
    _block: Block | None = None

    def add(self, table: Table) -> None:
        predictors = table.predictors
        width = sum(len(used.names) for used in self.inputs)
        if predictors.is_sparse:
            width = 2 * predictors.native.nnz // table.n_rows
        row_bytes = 8 * (width + len(table.vectors) + len(table.keys))
        self.max_rows = min(self.max_rows, max(self.max_bytes // max(row_bytes, 8), 1))
        while self._n_rows + self.share * table.n_rows > self.max_rows:
            self._thin(self.share * _THINNING)
        self._keep(table, self.share)

    def merge(self, other: Sample) -> None:
        """Append the sample of later rows. Their limits add up."""
        share = min(self.share, other.share)
        self._thin(share)
        other._thin(share)
        self._tables += other._tables
        self._n_rows += other._n_rows
        self.max_rows += other.max_rows

    def block(self, encoder: Encoder, max_rows: int) -> Block | None:
        """None if no sampled row is complete."""
        if self._tables:
            sources = [MemorySource(table, encoder) for table in self._tables]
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
        n_rows, self._owed = divmod(self._owed + share * table.n_rows, 1)
        if n_rows:
            names = [used.names for used in self.inputs]
            self._tables.append(table.take(spread(table.n_rows, int(n_rows)), names[0], names[-1]))
            self._n_rows += self._tables[-1].n_rows
