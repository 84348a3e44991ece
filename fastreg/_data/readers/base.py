"""What every reader offers, the reader of data in memory, and what lazy sources share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastreg._data.block import Block
from fastreg._data.columns.predictors import Predictors
from fastreg._data.readers.sampling import TableSample
from fastreg._data.tables.checks import may_skip_rows
from fastreg._data.tables.memory import MemorySource
from fastreg._data.tables.prediction import RowFunction
from fastreg._data.tables.request import Request
from fastreg._data.tables.survey import Survey
from fastreg._data.tables.table import Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array


@dataclass(frozen=True)
class Surveyed:
    """The result of a first pass, which yields the same rows again under a complete schema."""

    survey: Survey
    source: Callable[[Schema], MemorySource | LazySource]


class Reader(ABC):
    """One kind of X."""

    in_memory = False

    @abstractmethod
    def names(self) -> Sequence[str] | None:
        """The columns' names, if they have any."""

    @abstractmethod
    def head(self, request: Request) -> Table:
        """Some rows, perhaps none, that show the columns' types. In memory, all the rows."""

    @abstractmethod
    def survey(self, request: Request, schema: Schema, head: Table | None = None) -> Surveyed:
        """The first pass. The `head`, if it was read, saves opening data in memory again."""

    @abstractmethod
    def map_rows(self, request: Request, function: RowFunction) -> Any:
        """The function's values for each row, as lazy as X is."""


@dataclass
class MemoryReader(Reader):
    X: Any
    in_memory = True

    def names(self) -> Sequence[str] | None:
        predictors = Predictors(self.X, "X")
        return predictors.names if predictors.labelled else None

    def head(self, request: Request) -> Table:
        return request.open(self.X)

    def survey(self, request: Request, schema: Schema, head: Table | None = None) -> Surveyed:
        table, survey = head or request.open(self.X), Survey(schema)
        return Surveyed(survey, partial(MemorySource, table, kept=survey.add(table), cache=True))

    def map_rows(self, request: Request, function: RowFunction) -> Array:
        table, schema = request.open(self.X), function.schema
        if schema.missing != "drop":
            try:  # empty rows are sought only once a value turns out to be missing
                return function.of_kept_rows(MemorySource(table, schema, [table.n_rows]))
            except ValueError:
                if not may_skip_rows(table, schema):
                    raise
        return function.of_table(table)


@dataclass(frozen=True)
class LazySource(ABC):
    """Rows that are read again on every pass, one table at a time."""

    survey: Survey
    sampled: TableSample
    schema: Schema = field(kw_only=True)
    in_order: bool = field(default=False, kw_only=True)  # whether to refuse a new order of the rows
    in_memory = False

    @abstractmethod
    def parts(self, keys: bool = False) -> Generator[MemorySource, None, None]:
        """One pass in this process."""

    @property
    def n_rows(self) -> int:
        return self.survey.n_kept

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        for part in self.parts(keys):
            yield from part.blocks(max_rows, keys=keys)

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        return self.sampled.block(self.schema, max_rows) or next(self.blocks(max_rows, keys=keys))

    def search_non_finite(self) -> None:
        with closing(self.parts()) as parts:
            for part in parts:
                part.search_non_finite()

    def scatter(self, values: Array) -> Array:
        if not self.survey.n_dropped:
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
