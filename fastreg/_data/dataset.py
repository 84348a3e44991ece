"""Rows that are ready for a fit, and the feeds that they come from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

from fastreg._data.block import Block
from fastreg._data.checks import TOO_LARGE
from fastreg._data.design import Design
from fastreg._data.encoding import Encoder
from fastreg._data.labels import Labels
from fastreg._data.memory import MemorySource
from fastreg._data.schema import Schema
from fastreg._data.source import Source
from fastreg._data.survey import Survey, Totals
from fastreg._data.table import Arguments, Predictors, Table, no_such_column
from fastreg._typing import Array
from fastreg._warnings import warn


class DataSource(Source, Protocol):
    """What every source of the user's data offers beside its blocks."""

    @property
    def encoder(self) -> Encoder: ...

    def sample(self, max_rows: int, *, keys: bool = False) -> Block: ...

    def with_encoder(self, encoder: Encoder) -> DataSource: ...

    def search_non_finite(self) -> None: ...

    def has_unknown_order(self) -> bool:
        """Whether the rows are known to come in an order that may change."""

    def scatter(self, values: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    schema: Schema
    source: DataSource
    totals: Totals

    @property
    def key_labels(self) -> dict[str, tuple[Labels, ...]]:
        """The labels behind the codes of `Block.keys`."""
        return self.source.encoder.keys

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        """Up to `max_rows` rows, spread evenly over all of them. Always the same ones."""
        return self.source.sample(max_rows, keys=keys)

    def refuse_non_finite(self) -> NoReturn:
        """Explain a summary that is not finite, by the value to blame."""
        self.source.search_non_finite()
        raise ValueError(TOO_LARGE)

    def scatter(self, values: Array) -> Array:
        """Results for the source's rows as results for the user's, NaN where one was dropped."""
        if self.source.has_unknown_order():
            warn(
                "Dask shuffles the rows of X (in a merge, a grouping or a sort), and may order "
                "them differently each time, so these results may not line up with them. Call "
                "persist() on X first."
            )
        return self.source.scatter(values) if self.totals.n_dropped else values

    def in_order(self) -> DataSource:
        """The same rows, from a source that refuses to yield them in a new order."""
        source = self.source
        if source.in_memory:
            return source
        return source.with_encoder(replace(source.encoder, in_order=True))


@dataclass(frozen=True)
class Opening:
    """How each piece of the user's data becomes a table that fits a model."""

    arguments: Arguments
    design: Design | None = None
    concomitant: Design | None = None
    estimator_name: str = ""

    def table(self, X: Any, **given: Any) -> Table:
        arguments = replace(self.arguments, **given) if given else self.arguments
        table = Table.of(X, arguments)
        if self.design is not None:
            table.predictors = self._match(table.predictors, self.design)
        if self.concomitant is not None and table.concomitant is not None:
            table.concomitant = self._match(table.concomitant, self.concomitant)
        return table

    def without_keys(self) -> Opening:
        if self.design is None or not self.design.labelled:
            return self  # matched by position, the keys' columns would pass for predictors
        return replace(self, arguments=replace(self.arguments, keys=None))

    def columns(self, available: Sequence[str]) -> list[str]:
        """Which of a frame's columns are read."""
        if self.design is None or not self.design.labelled:
            return list(available)
        wanted = dict.fromkeys([*self.design.inputs, *self.arguments.named_columns()])
        if absent := [name for name in wanted if name not in available]:
            raise ValueError(no_such_column("X", absent[0], available, None))
        return list(wanted)

    def with_types(self, first: Table, later: Iterator[Table]) -> Table:
        """`first`, where a column that has no value, and so no sure type, is a later table's."""
        predictors = first.predictors
        if not predictors.is_frame:
            return first
        blank = [
            name for name in self.columns(predictors.names) if predictors.column(name).is_blank
        ]
        while blank and (table := next(later, None)):
            for name in [name for name in blank if not table.predictors.column(name).is_blank]:
                predictors.opened[name] = table.predictors.column(name)
                blank.remove(name)
        return first

    def _match(self, predictors: Predictors, design: Design) -> Predictors:
        """By label where both have labels, and otherwise by position."""
        title, model = predictors.title, self.estimator_name or "the model"
        if design.labelled and (predictors.labelled or not predictors.names):
            for name in design.inputs:
                predictors.column(name)
            return predictors
        found, fitted = predictors.headings, design.headings
        if found != fitted and sorted(found) == sorted(fitted):
            raise ValueError(
                f"{title} has the fit's columns in another order. Their names are not strings, so "
                "they are matched by position: put them in the same order."
            )
        names = predictors.names
        claimed = set(self.arguments.named_columns() if predictors.labelled else ())
        claimed = claimed and claimed.intersection(names)
        if len(names) - len(claimed) != len(design.inputs):
            raise ValueError(
                f"{title} has {len(names) - len(claimed)} features, but {model} is expecting "
                f"{len(design.inputs)} features as input."
            )
        if predictors.is_sparse and design.terms is not None:
            raise ValueError(f"{title} cannot be sparse: {model} has categoricals or a formula.")
        if predictors.labelled == design.labelled:
            return predictors
        if design.labelled:
            message = f"{title} does not have valid feature names, but {model} was fitted with"
        else:
            message = f"{title} has feature names, but {model} was fitted without"
        warn(f"{message} feature names")
        inputs = iter(design.inputs)
        return predictors.renamed(
            [f"={name}" if name in claimed else next(inputs) for name in names]
        )


class Feed(Protocol):
    """The user's data before it is surveyed: in memory, as a stream, or in partitions."""

    in_memory: bool

    def names(self) -> Sequence[str] | None:
        """The columns' names, if they have any."""

    def first(self, opening: Opening) -> Table:
        """Some rows, perhaps none, that show the columns' types."""

    def survey(self, opening: Opening, survey: Survey) -> Survey: ...

    def source(self, encoder: Encoder) -> DataSource:
        """The rows that were surveyed."""


class MemoryFeed:
    in_memory = True

    def __init__(self, X: Any) -> None:
        self._X = X
        self._table: Table | None = None

    def names(self) -> Sequence[str] | None:
        predictors = Predictors(self._X, "X")
        return predictors.names if predictors.labelled else None

    def first(self, opening: Opening) -> Table:
        self._table = self._table or opening.table(self._X)
        return self._table

    def survey(self, opening: Opening, survey: Survey) -> Survey:
        self._kept = survey.add(self.first(opening))
        return survey

    def source(self, encoder: Encoder) -> DataSource:
        assert self._table is not None
        return MemorySource(self._table, encoder, self._kept, cache=True)
