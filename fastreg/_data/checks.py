"""Find the rows that have missing or infinite values."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from fastreg._data.columns import Column, Rows
from fastreg._data.encoding import DROP_ADVICE, Encoder
from fastreg._data.labels import Labels
from fastreg._data.table import Predictors, Table, count_rows
from fastreg._typing import Array, Integers, Mask

_SEARCH_ROWS = 1 << 16
TOO_LARGE = (
    "The values are all finite, but too large to compute with: their products overflow float64. "
    "Rescale the largest of the columns, y, the weights and the offset."
)


class NonFinite(ArithmeticError):  # noqa: N818 - a signal between layers, never seen by users
    """Raised by a function of the rows to have them searched for the value to blame."""


@dataclass(frozen=True)
class Inputs:
    """The columns that a model reads from X or from `concomitant`."""

    names: Sequence[str]
    categorical: Container[str]
    undeclared: Container[str] = ()  # categorical only because they hold text
    dropped: Mapping[str, Labels] = field(default_factory=dict)  # levels that count as missing

    def columns(self, predictors: Predictors) -> Iterator[tuple[Column, bool]]:
        return ((predictors.column(name), name in self.categorical) for name in self.names)

    def are_one_matrix(self, predictors: Predictors) -> bool:
        if predictors.is_frame or self.categorical:
            return False
        return predictors.native.dtype.kind in "fiub" and not np.ma.isMaskedArray(predictors.native)


def inputs_of(encoder: Encoder) -> list[Inputs]:
    designs = filter(None, (encoder.design, encoder.concomitant))
    inputs = []
    for design in designs:
        levels = {} if encoder.allow_unknown else design.levels
        dropped = {name: labels.dropped for name, labels in levels.items() if labels.dropped}
        inputs.append(Inputs(design.inputs, design.levels, dropped=dropped))
    return inputs


def parts_of(table: Table, inputs: Sequence[Inputs]) -> Iterator[tuple[Inputs, Predictors]]:
    return zip(inputs, filter(None, (table.predictors, table.concomitant)), strict=False)


def incomplete(table: Table, inputs: Sequence[Inputs], rows: slice) -> Mask:
    """Which rows lack a value in any column that is read."""
    mask = np.zeros(count_rows(rows), dtype=bool)
    for used, predictors in parts_of(table, inputs):
        if not used.are_one_matrix(predictors):
            for column, is_label in used.columns(predictors):
                mask |= column.factorize(rows)[0] < 0 if is_label else column.missing(rows)
            for name, levels in used.dropped.items():
                mask |= levels.recode(*predictors.column(name).factorize(rows)) >= 0
        elif predictors.is_sparse:
            entries = predictors.native[rows].tocoo()
            mask[entries.row[np.isnan(entries.data)]] = True
        elif predictors.native.dtype.kind == "f":
            matrix = predictors.native[rows]
            with np.errstate(all="ignore"):
                suspects = np.flatnonzero(np.isnan(np.einsum("ij->i", matrix)))
            mask[suspects] |= np.isnan(matrix[suspects]).any(axis=1)  # inf − inf is NaN too
    for column in (*table.vectors.values(), *table.keys):
        mask |= column.missing(rows)
    return mask


def complete_rows(table: Table, inputs: Sequence[Inputs], rows: slice) -> Rows:
    mask = incomplete(table, inputs, rows)
    return np.flatnonzero(~mask) + rows.start if mask.any() else rows


def kept_rows(table: Table, inputs: Sequence[Inputs], rows: slice, drop: bool) -> Rows:
    """The complete rows under `drop`, and otherwise all but the empty ones."""
    if drop:
        return complete_rows(table, inputs, rows)
    if not len(empty := _empty_rows(table, inputs, rows)):
        return rows
    return np.delete(np.arange(rows.start, rows.stop, dtype=np.int64), empty - rows.start)


def has_empty_rows(table: Table, inputs: Sequence[Inputs]) -> bool:
    """Whether a frame has a row without any value. Clean data costs one column at most."""
    if (column := _cheapest_column(table, inputs)) is None:
        return False
    view = column.view
    if view is not None and (view.dtype.kind != "f" or not np.isnan(view.min(initial=0))):
        return False
    return any(
        len(_empty_rows(table, inputs, slice(start, min(start + _SEARCH_ROWS, table.n_rows))))
        for start in range(0, table.n_rows, _SEARCH_ROWS)
    )


def _empty_rows(table: Table, inputs: Sequence[Inputs], rows: slice) -> Integers:
    """The rows of a frame that have no value in any column, read or not, nor in any row vector."""
    if (first := _cheapest_column(table, inputs)) is None:
        return np.empty(0, dtype=np.int64)
    empty: Integers = np.flatnonzero(first.missing(rows)) + rows.start
    frames = filter(None, (table.predictors, table.concomitant))
    columns = (frame.column(name) for frame in frames for name in frame.names)
    for column in chain(table.vectors.values(), table.keys, columns):
        if not len(empty):
            break
        empty = empty[column.missing(empty)]
    return np.asarray(empty)


def _cheapest_column(table: Table, inputs: Sequence[Inputs]) -> Column | None:
    """The column that is searched for empty rows first. None where no row is skipped."""
    predictors, concomitant = table.predictors, table.concomitant
    if not predictors.is_frame or (concomitant is not None and concomitant.is_sparse):
        return None
    columns = [*table.vectors.values(), *map(predictors.column, inputs[0].names[:2])]
    return min(columns, key=_search_cost, default=None)


def _search_cost(column: Column) -> int:
    if column.view is not None:
        return int(column.view.dtype.kind == "f")
    return 2 + (column.kind == "text")


def refuse_empty_column(column: Column, table: Table) -> None:
    """Raise if a column has no value in a whole table, a stream's first batch or a partition."""
    if table.first_row or table.row_numbers is not None or table.n_rows < 2:
        return
    if column.is_blank:
        advice = f" If other partitions have values: {DROP_ADVICE}" if table.place else ""
        raise ValueError(
            f"Input {column.title} contains NaN or null at row 0{table.place}. It is empty, with "
            f"no value in the {table.n_rows:,} rows read: fill it, or leave the column out.{advice}"
        )


def blank_column(table: Table, inputs: Sequence[Inputs], rows: slice) -> str | None:
    """The title of a column that has no value in any of these rows."""
    columns = [*table.vectors.values(), *table.keys]
    for used, predictors in parts_of(table, inputs):
        if not predictors.is_sparse:
            columns += [column for column, _ in used.columns(predictors)]
    return next((column.title for column in columns if column.missing(rows).all()), None)


def refuse_non_finite_inputs(table: Table, inputs: Sequence[Inputs], rows: Rows) -> None:
    """Raise if a number in these rows is missing or infinite."""
    for used, predictors in parts_of(table, inputs):
        if not used.are_one_matrix(predictors):
            for column, is_label in used.columns(predictors):
                if not is_label:
                    refuse_non_finite_column(column, table, rows)
            continue
        matrix = predictors.native[rows]
        if np.isfinite(matrix.data if predictors.is_sparse else matrix).all():
            continue
        if predictors.is_sparse:
            position = matrix.indices[np.isfinite(matrix.data).argmin()]
            values = matrix[:, [position]].toarray().ravel()
        else:
            position = np.argwhere(~np.isfinite(matrix))[0, 1]
            values = matrix[:, position]
            refuse_empty_column(predictors.column(predictors.names[position]), table)
        name = repr(predictors.names[position]) if predictors.labelled else position
        refuse_non_finite_values(values, f"{predictors.title} (column {name})", table, rows)
    for column in table.vectors.values():
        if column.kind == "number":
            refuse_non_finite_column(column, table, rows)


def refuse_non_finite_column(column: Column, table: Table, rows: Rows) -> None:
    if not np.isfinite(values := column.numbers(rows)).all():
        refuse_empty_column(column, table)
        refuse_non_finite_values(values, column.title, table, rows)


def refuse_non_finite_terms(table: Table, encoder: Encoder, rows: Rows) -> None:
    """Raise if a formula makes something that is not finite, as `log` does of zero."""

    def read(name: str) -> Array:
        return table.predictors.column(name).numbers(rows)

    for term in encoder.design.terms or ():
        for factor in term.factors:
            if factor.expression:
                for values in factor.expression.evaluate(read):
                    title = f"X (the formula's {factor.name})"
                    refuse_non_finite_values(values, title, table, rows, advice="")


def refuse_non_finite_values(
    values: Array, title: str, table: Table, rows: Rows, advice: str = DROP_ADVICE
) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        position = int(finite.argmin())
        row = table.describe_row(rows, position)
        if np.isnan(values[position]):
            raise ValueError(f"Input {title} contains NaN at {row}. {advice}".strip())
        raise ValueError(f"Input {title} contains infinity ({values[position]}) at {row}.")
