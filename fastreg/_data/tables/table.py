"""Rows in memory as the user gave them, and the search for their missing and infinite values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from fastreg._data.columns.codes import MISSING
from fastreg._data.columns.column import Column, Rows, chunks, count_rows
from fastreg._data.columns.predictors import Predictors
from fastreg._data.encoder import THIS_THREAD, Workers
from fastreg._data.formula.computed import ComputedLevels
from fastreg._data.formula.inputs import Input, read_input
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Integers, Mask

DROP_ADVICE = (
    'Fill or remove such values. A regression skips their rows if fitted with missing="drop".'
)
TOO_LARGE = (
    "The values are all finite, but too large to compute with: their products overflow float64. "
    "Rescale the largest of the columns, y, the weights and the offset."
)


@dataclass(eq=False)
class Table:
    """Each mapping is by role. The main design's role is "X"."""

    designs: dict[str, Predictors]
    vectors: dict[str, Column] = field(default_factory=dict)
    keys: dict[str, tuple[Column, ...]] = field(default_factory=dict)
    first_row: int = 0  # its place in a stream
    row_numbers: Any = None  # instead, where its rows need not be consecutive
    place: str = ""  # for messages, where rows cannot be counted from the start
    workers: Workers = THIS_THREAD
    dropped: Mask | None = None  # what `incomplete` gives for all the rows, if that is known
    first_kept: int = 0  # its place among a stream's kept rows, which random folds go by

    @property
    def predictors(self) -> Predictors:
        return self.designs["X"]

    @property
    def n_rows(self) -> int:
        return int(self.designs["X"].n_rows)

    def vectors_and_keys(self) -> list[Column]:
        return [*self.vectors.values(), *chain(*self.keys.values())]

    def parts(self, schema: Schema) -> Iterator[tuple[Design, Predictors]]:
        """Each design, with the predictors that it reads."""
        return ((design, self.designs[role]) for role, design in schema.all_designs.items())

    def numbers(self, rows: Rows, key: Input) -> Array:
        return read_input(self.predictors.column, rows, key)

    def finite_input(self, rows: Rows, key: Input) -> Array:
        """Likewise, but raises if a value is missing or infinite."""
        if isinstance(key, str):
            return self.finite_numbers(self.predictors.column(key), rows)
        values = self.numbers(rows, key)
        self.refuse_non_finite(values, self.predictors.column(key.column).title, rows)
        return values

    def describe_row(self, rows: Rows, position: int) -> str:
        """How a message refers to the row at a position among the given ones."""
        row = rows.start + position if isinstance(rows, slice) else rows[position]
        number = self.first_row + row if self.row_numbers is None else self.row_numbers[int(row)]
        return f"row {number}{self.place}"

    def take(self, rows: Integers, inputs: Mapping[str, Sequence[str]]) -> Table:
        """A copy of some rows, with the given columns of each design."""
        return Table(
            {role: self.designs[role].take(rows, names) for role, names in inputs.items()},
            {role: column.take(rows) for role, column in self.vectors.items()},
            {role: tuple(column.take(rows) for column in key) for role, key in self.keys.items()},
            self.first_row,
            place=self.place,
            first_kept=self.first_kept,
        )

    def may_skip_rows(self, schema: Schema) -> bool:
        """Whether `kept_rows` must be asked. Clean data costs one column at most."""
        if schema.missing == "drop":
            return True
        if (column := self._cheapest_column(schema)) is None:
            return False
        view = column.view
        if view is not None and (view.dtype.kind != "f" or not np.isnan(view.min(initial=0))):
            return False
        return any(len(self._empty_rows(column, rows)) for rows in chunks(self.n_rows))

    def kept_rows(self, schema: Schema, rows: slice) -> Rows:
        """The complete rows under missing="drop", and otherwise all but the empty ones."""
        if schema.missing == "drop":
            mask = self.incomplete(schema, rows) if self.dropped is None else self.dropped[rows]
            return np.flatnonzero(~mask) + rows.start if mask.any() else rows
        column = self._cheapest_column(schema)
        if column is None or not len(empty := self._empty_rows(column, rows)):
            return rows
        return np.delete(np.arange(rows.start, rows.stop, dtype=np.int64), empty - rows.start)

    def blank_column(self, schema: Schema, rows: slice) -> str | None:
        """The title of a column that has no value in any of these rows."""
        columns = self.vectors_and_keys()
        for design, predictors in self.parts(schema):
            if not predictors.is_sparse:
                columns += map(predictors.column, design.inputs)
        return next((column.title for column in columns if column.missing(rows).all()), None)

    def finite_numbers(self, column: Column, rows: Rows) -> Array:
        """A column's values. Raises if one is missing or infinite."""
        if not np.isfinite(values := column.numbers(rows)).all():
            self.refuse_empty_column(column)
            self.refuse_non_finite(values, column.title, rows)
        return values

    def refuse_non_finite_inputs(self, schema: Schema, rows: Rows) -> None:
        """Raise if a number in these rows is missing or infinite."""
        by_position = schema.absorbed and not schema.design.labelled
        labels = schema.absorbed.column_names if schema.absorbed and by_position else ()
        for design, predictors in self.parts(schema):
            if design.levels or not predictors.is_numeric_matrix:
                for name in design.inputs:
                    if name not in design.levels and name not in labels:
                        self.finite_numbers(predictors.column(name), rows)
                continue
            matrix = predictors.native[rows]
            if (finite := np.isfinite(matrix.data if predictors.is_sparse else matrix)).all():
                continue
            if predictors.is_sparse:
                position = matrix.indices[finite.argmin()]
                values = matrix[:, [position]].toarray().ravel()
            else:
                position = np.argwhere(~finite)[0, 1]
                values = matrix[:, position]
                self.refuse_empty_column(predictors.column(predictors.names[position]))
            name = repr(predictors.names[position]) if predictors.labelled else str(position)
            self.refuse_non_finite(values, f"{predictors.title} (column {name})", rows)
        for column in self.vectors.values():
            if column.kind == "number":
                self.finite_numbers(column, rows)

    def refuse_non_finite(
        self, values: Array, title: str, rows: Rows, advice: str = DROP_ADVICE
    ) -> None:
        if not (finite := np.isfinite(values)).all():
            position = int(finite.argmin())
            row = self.describe_row(rows, position)
            if np.isnan(values[position]):
                raise ValueError(f"Input {title} contains NaN at {row}. {advice}".strip())
            raise ValueError(f"Input {title} contains infinity ({values[position]}) at {row}.")

    def refuse_missing(self, column: Column, rows: Rows, codes: Integers) -> None:
        if (missing := codes == MISSING).any():
            row = self.describe_row(rows, int(missing.argmax()))
            if isinstance(column, ComputedLevels):
                for key in (expression := column.native[0]).inputs:
                    self.finite_input(rows, key)
                cause = "its value is not finite."
                if expression.calls("cut"):
                    cause = (
                        "its value lies in none of the intervals. Widen the breaks, to -Inf and "
                        "Inf if need be; include_lowest=True takes in a value on the open end. "
                        'Or skip such rows with missing="drop".'
                    )
                raise ValueError(f"{column.title} has no level at {row}: {cause}")
            raise ValueError(f"Input {column.title} contains NaN or null at {row}. {DROP_ADVICE}")

    def refuse_empty_column(self, column: Column) -> None:
        """Raise if a column has no value in a whole table, a stream's first one or a partition."""
        is_start = not self.first_row and self.row_numbers is None
        if is_start and self.n_rows > 1 and column.is_blank:
            advice = f" If other partitions have values: {DROP_ADVICE}" if self.place else ""
            raise ValueError(
                f"Input {column.title} contains NaN or null at row 0{self.place}. It is empty, "
                f"with no value in the {self.n_rows:,} rows read: fill it, or leave the column "
                f"out.{advice}"
            )

    def incomplete(self, schema: Schema, rows: slice) -> Mask:
        """Which rows lack a value in any column that is read."""
        mask = np.zeros(count_rows(rows), dtype=bool)
        for design, predictors in self.parts(schema):
            if design.levels or not predictors.is_numeric_matrix:
                # A transform that has yet to learn cannot tell.
                ready = (n for n, e in design.computed.items() if e.state or not e.is_stateful)
                for name in (*design.inputs, *ready):
                    column = design.labels(name, predictors.column)
                    levels = design.levels[name] if name in design.categoricals else None
                    if levels is None or (column.has_strings and not levels.dropped):
                        mask |= column.missing(rows)
                        continue
                    codes, dictionary = column.factorize(rows)
                    if (absent := codes < 0).any():
                        mask |= column.missing(rows) if name in design.computed else absent
                    # A level that the fit saw only in dropped rows counts as missing.
                    if levels.dropped and schema.unknown_levels == "raise":
                        mask |= levels.dropped.recode(codes, dictionary) >= 0
            elif predictors.is_sparse:
                entries = predictors.native[rows].tocoo()
                mask[entries.row[np.isnan(entries.data)]] = True
            elif predictors.native.dtype.kind == "f":
                matrix = predictors.native[rows]
                with np.errstate(all="ignore"):
                    suspects = np.flatnonzero(np.isnan(np.einsum("ij->i", matrix)))
                mask[suspects] |= np.isnan(matrix[suspects]).any(axis=1)  # inf − inf is NaN too
        for column in self.vectors_and_keys():
            mask |= column.missing(rows)
        return mask

    def _empty_rows(self, first: Column, rows: slice) -> Integers:
        """The rows of a frame with no value in any column, read or not, nor in any row vector."""
        empty: Integers = np.flatnonzero(first.missing(rows)) + rows.start
        columns = (frame.column(name) for frame in self.designs.values() for name in frame.names)
        for column in chain(self.vectors_and_keys(), columns):
            if not len(empty):
                break
            empty = empty[column.missing(empty)]
        return empty

    def _cheapest_column(self, schema: Schema) -> Column | None:
        """The column that is searched for empty rows first. None where no row is skipped."""
        if not self.predictors.is_frame or any(part.is_sparse for part in self.designs.values()):
            return None
        columns = [*self.vectors.values(), *map(self.predictors.column, schema.design.inputs[:2])]
        return min(columns, key=_search_cost, default=None)


def _search_cost(column: Column) -> int:
    if column.view is not None:
        return int(column.view.dtype.kind == "f")
    return 2 + (column.kind == "text")
