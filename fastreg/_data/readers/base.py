"""What every reader offers, and the reader of data in memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastreg._data.block import Block, BlockSource, Columns, Source, SparseRows
from fastreg._data.columns.column import CHUNK_ROWS
from fastreg._data.columns.predictors import Predictors
from fastreg._data.columns.records import Records
from fastreg._data.readers.lazy import LazySource
from fastreg._data.readers.runs import Summariser
from fastreg._data.tables import TOO_LARGE, MemorySource, Request, Survey, Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array
from fastreg._warnings import warn

SourceOf = Callable[..., MemorySource | LazySource]  # takes the complete `schema`, by that name


class NonFinite(ArithmeticError):  # noqa: N818 - a signal between layers, never seen by users
    """Raised by a function of the rows to have them searched for a NaN or an infinity."""


@dataclass
class RowFunction:
    """Gives a value, or a row of values called `names`, for each row of a source."""

    schema: Schema
    function: Callable[[Source], Array]  # raises `NonFinite` to have the cause found and reported
    names: Sequence[str]
    reads_y: bool = False  # that of batches of pairs

    def of_table(self, table: Table) -> Array:
        """With NaN for the rows that are dropped."""
        source = MemorySource(table, self.schema)
        return source.scatter(self.of_kept_rows(source))

    def of_kept_rows(self, source: MemorySource) -> Array:
        _warn_of_extrapolation(source)
        with suppress(NonFinite):
            return self.function(source) if source.n_rows else self.of_no_rows()
        source.search_non_finite()
        raise ValueError(TOO_LARGE)

    def of_no_rows(self) -> Array:
        """An empty result, whose dtype and shape come from a made-up row."""
        schema, n_sparse = self.schema, self.schema.design.n_sparse
        sparse = SparseRows.of(csr_array((1, n_sparse))) if n_sparse else None
        designs = {role: Block(_zeros(other.n_columns)) for role, other in schema.designs.items()}
        block = Block(_zeros(len(schema.dense_names)), sparse, designs=designs)
        with np.errstate(all="ignore"):
            return self.function(BlockSource(block))[:0]


@dataclass
class Reader(ABC):
    """One kind of X, for one call."""

    X: Any
    on_rows: Callable[[int], None] | None = None  # called with the size of each surveyed batch
    in_memory = False

    @abstractmethod
    def names(self) -> Sequence[str] | None:
        """The columns' names, if they have any."""

    @abstractmethod
    def head(self, request: Request) -> Table:
        """Some rows, perhaps none, that show the columns' types. In memory, all the rows."""

    @abstractmethod
    def survey(
        self, request: Request, schema: Schema, summariser: Summariser | None = None
    ) -> tuple[Survey, SourceOf]:
        """The first pass, and what makes a source of the same rows. Lazy rows are summarised."""

    @abstractmethod
    def map_rows(self, request: Request, function: RowFunction) -> Any:
        """The function's values for each row, as lazy as X is."""

    def fold(self, request: Request, function: Callable[[Table], Any]) -> Any:
        """One pass, which joins what each table gives by its `merge`. None if there is no table."""
        return function(self.head(request))


class MemoryReader(Reader):
    in_memory = True
    _table: Table | None = None  # opened once, because opening may convert X and warn

    def names(self) -> Sequence[str] | None:
        if isinstance(self.X, Records):
            return self.X.columns
        predictors = Predictors(self.X, "X")
        return predictors.names if predictors.labelled else None

    def head(self, request: Request) -> Table:
        self._table = self._table or request.open(self.X)
        return self._table

    def survey(
        self, request: Request, schema: Schema, summariser: Summariser | None = None
    ) -> tuple[Survey, SourceOf]:
        table, survey = self.head(request), Survey()
        return survey, partial(MemorySource, table, kept=survey.add(table, schema), cache=True)

    def map_rows(self, request: Request, function: RowFunction) -> Array:
        table, schema = request.open(self.X), function.schema
        if schema.missing != "drop":
            try:  # empty rows are sought only once a value turns out to be missing
                return function.of_kept_rows(MemorySource(table, schema, [table.n_rows]))
            except ValueError:
                if not table.may_skip_rows(schema):
                    raise
        return function.of_table(table)


def _zeros(n_columns: int) -> Columns:
    return Columns.of(np.zeros((1, n_columns)))


def _warn_of_extrapolation(source: MemorySource) -> None:
    for name, expression in source.schema.design.expressions.items():
        for rows in source.row_chunks(CHUNK_ROWS) if expression.spline_ranges else ():
            if bounds := expression.exceeded_range(partial(source.table.numbers, rows)):
                warn(
                    f"Some rows lie outside the range of {name}, {bounds[0]:g} to {bounds[1]:g}, "
                    "so their predictions are extrapolated and may be far off. To accept that, "
                    "give the spline extrapolation='extend'; 'clip' holds it level."
                )
                break
