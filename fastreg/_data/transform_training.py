"""Train a formula's transforms on the rows of a fit, and check its comparisons with text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data.columns.column import CHUNK_ROWS, Rows, chunks, count_rows
from fastreg._data.formula.expression import Expression
from fastreg._data.formula.inputs import Match
from fastreg._data.formula.parsing import Factor, Term
from fastreg._data.formula.streamed import StreamedRows
from fastreg._data.readers.base import Reader
from fastreg._data.readers.fingerprint import CHANGED
from fastreg._data.tables import Request, Table, row_sizes
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema
from fastreg._typing import Floats
from fastreg._warnings import warn


def trained_terms(
    reader: Reader, request: Request, schema: Schema, frequency_weights: bool
) -> tuple[Term, ...]:
    """A formula's terms, once its transforms have learned from the rows that count."""
    design, terms = schema.design, schema.design.terms or ()
    _check_kinds(design)
    if not (learning := {name: e for name, e in design.expressions.items() if e.is_stateful}):
        return terms
    train: Callable[[Expression], Expression]
    if reader.in_memory:
        table = reader.head(request)
        kept = table.kept_rows(schema, slice(0, table.n_rows))
        rows, counts = _counted(table, kept, frequency_weights)
        if not count_rows(rows):
            return terms  # the survey names the cause
        read, read_all = (partial(table.finite_input, each) for each in (rows, kept))
        train = partial(
            Expression.trained, read=read, counts=counts, read_all=read_all, workers=table.workers
        )
    else:
        keys = list(dict.fromkeys(key for each in learning.values() for key in each.inputs))
        passes = _TablePasses(reader, request, schema)
        counted = StreamedRows(partial(passes.fold, frequency_weights), keys)
        if counted.census is None:
            return terms
        every_row = StreamedRows(partial(passes.fold, None), keys)
        train = partial(Expression.trained_on, counted=counted, every_row=every_row)
    learned = {name: train(expression) for name, expression in learning.items()}

    def trained(factor: Factor) -> Factor:
        return replace(factor, expression=learned.get(factor.name, factor.expression))

    return tuple(Term(term.name, tuple(map(trained, term.factors))) for term in terms)


def warn_of_absent_text(design: Design) -> None:
    """A misspelt label would otherwise be just a comparison that is never true."""
    for name, expression in design.expressions.items():
        for key in expression.inputs:
            if isinstance(key, Match) and key.text not in (
                known := design.levels[key.column].names()
            ):
                warn(
                    f"The formula's {name} looks for {key.text!r}, which no row has. Check its "
                    f"spelling: the labels of {key.column!r} begin {known[:10]}."
                )


def _check_kinds(design: Design) -> None:
    for name, expression in design.expressions.items():
        for key in expression.inputs:
            if key in design.levels:
                raise ValueError(
                    f"The formula's {name} needs numbers, but {key!r} has labels. Those can only "
                    "be compared with text in quotes, by == or !=."
                )
            if isinstance(key, Match) and key.column not in design.levels:
                raise ValueError(
                    f"The formula's {name} compares {key.column!r} with text, but that column has "
                    "no text. Compare a number without quotes."
                )


def _counted(table: Table, kept: Rows, frequency_weights: bool) -> tuple[Rows, Floats | None]:
    """The rows of positive weight and trials, and how many rows each stands for."""
    weights, _, counted = row_sizes(table, kept)
    rows = kept if isinstance(counted, slice) else np.r_[kept][counted]
    has_counts = frequency_weights and weights is not None
    return rows, np.asarray(weights, dtype=np.float64)[counted] if has_counts else None


@dataclass
class _Found:
    n_rows: int
    value: Any = None  # what a function gave for those of them that it saw, if it saw any

    def merge(self, other: _Found) -> None:
        self.n_rows += other.n_rows
        if self.value is None:
            self.value = other.value
        elif other.value is not None:
            self.value.merge(other.value)


@dataclass
class _TablePasses:
    reader: Reader
    request: Request
    schema: Schema
    n_rows: int | None = None  # on the first pass

    def fold(self, frequency_weights: bool | None, function: Callable[..., Any]) -> Any:
        """Over the rows that count; or if `frequency_weights` is None, over all the kept rows."""
        of_table = partial(_of_table, self.schema, frequency_weights, function)
        found = self.reader.fold(self.request, of_table) or _Found(0)
        if self.n_rows not in (None, found.n_rows):
            raise ValueError(CHANGED.format(f"{found.n_rows:,} rows after {self.n_rows:,}"))
        self.n_rows = found.n_rows
        return found.value


def _of_table(
    schema: Schema, frequency_weights: bool | None, function: Callable[..., Any], table: Table
) -> _Found:
    found = _Found(table.n_rows)
    for chunk in chunks(table.n_rows, 2 * CHUNK_ROWS):
        rows, counts = table.kept_rows(schema, chunk), None
        if frequency_weights is not None:
            rows, counts = _counted(table, rows, frequency_weights)
        if count_rows(rows):
            with np.errstate(all="ignore"):
                found.merge(_Found(0, function(partial(table.finite_input, rows), counts)))
    return found
