"""Find the rows that have missing or infinite values."""

from __future__ import annotations

from functools import partial
from itertools import chain

import numpy as np

from fastreg._data.columns.codes import MISSING
from fastreg._data.columns.column import Column, Rows, chunks, count_rows
from fastreg._data.tables.table import Table
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Integers, Mask

DROP_ADVICE = 'Fill or remove such values. A regression can skip their rows with missing="drop".'
TOO_LARGE = (
    "The values are all finite, but too large to compute with: their products overflow float64. "
    "Rescale the largest of the columns, y, the weights and the offset."
)


class NonFinite(ArithmeticError):  # noqa: N818 - a signal between layers, never seen by users
    """Raised by a function of the rows to have them searched for a NaN or an infinity."""


def kept_rows(table: Table, schema: Schema, rows: slice) -> Rows:
    """The complete rows under missing="drop", and otherwise all but the empty ones."""
    if schema.missing == "drop":
        mask = _incomplete(table, schema, rows)
        return np.flatnonzero(~mask) + rows.start if mask.any() else rows
    if not len(empty := _empty_rows(table, schema, rows)):
        return rows
    return np.delete(np.arange(rows.start, rows.stop, dtype=np.int64), empty - rows.start)


def may_skip_rows(table: Table, schema: Schema) -> bool:
    """Whether `kept_rows` must be asked. Clean data costs one column at most."""
    if schema.missing == "drop":
        return True
    if (column := _cheapest_column(table, schema)) is None:
        return False
    view = column.view
    if view is not None and (view.dtype.kind != "f" or not np.isnan(view.min(initial=0))):
        return False
    return any(len(_empty_rows(table, schema, rows)) for rows in chunks(table.n_rows))


def _incomplete(table: Table, schema: Schema, rows: slice) -> Mask:
    """Which rows lack a value in any column that is read."""
    mask = np.zeros(count_rows(rows), dtype=bool)
    for design, predictors in table.parts(schema):
        if design.levels or not predictors.is_numeric_matrix:
            for name in design.inputs:
                column, levels = predictors.column(name), design.levels.get(name)
                mask |= column.missing(rows) if levels is None else column.factorize(rows)[0] < 0
                # A level that the fit saw only in dropped rows counts as missing.
                if levels is not None and levels.dropped and schema.unknown_levels == "raise":
                    mask |= levels.dropped.recode(*column.factorize(rows)) >= 0
        elif predictors.is_sparse:
            entries = predictors.native[rows].tocoo()
            mask[entries.row[np.isnan(entries.data)]] = True
        elif predictors.native.dtype.kind == "f":
            matrix = predictors.native[rows]
            with np.errstate(all="ignore"):
                suspects = np.flatnonzero(np.isnan(np.einsum("ij->i", matrix)))
            mask[suspects] |= np.isnan(matrix[suspects]).any(axis=1)  # inf − inf is NaN too
    for column in table.vectors_and_keys():
        mask |= column.missing(rows)
    return mask


def _empty_rows(table: Table, schema: Schema, rows: slice) -> Integers:
    """The rows of a frame that have no value in any column, read or not, nor in any row vector."""
    if (first := _cheapest_column(table, schema)) is None:
        return np.empty(0, dtype=np.int64)
    empty: Integers = np.flatnonzero(first.missing(rows)) + rows.start
    columns = (frame.column(name) for frame in table.designs.values() for name in frame.names)
    for column in chain(table.vectors_and_keys(), columns):
        if not len(empty):
            break
        empty = empty[column.missing(empty)]
    return empty


def _cheapest_column(table: Table, schema: Schema) -> Column | None:
    """The column that is searched for empty rows first. None where no row is skipped."""
    if not table.predictors.is_frame or any(part.is_sparse for part in table.designs.values()):
        return None
    columns = [*table.vectors.values(), *map(table.predictors.column, schema.design.inputs[:2])]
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


def blank_column(table: Table, schema: Schema, rows: slice) -> str | None:
    """The title of a column that has no value in any of these rows."""
    columns = table.vectors_and_keys()
    for design, predictors in table.parts(schema):
        if not predictors.is_sparse:
            columns += map(predictors.column, design.inputs)
    return next((column.title for column in columns if column.missing(rows).all()), None)


def refuse_non_finite_inputs(table: Table, schema: Schema, rows: Rows) -> None:
    """Raise if a number in these rows is missing or infinite."""
    for design, predictors in table.parts(schema):
        if design.levels or not predictors.is_numeric_matrix:
            for name in design.inputs:
                if name not in design.levels:
                    refuse_non_finite_column(predictors.column(name), table, rows)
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
        name = repr(predictors.names[position]) if predictors.labelled else str(position)
        _refuse_non_finite(values, f"{predictors.title} (column {name})", table, rows)
    for column in table.vectors.values():
        if column.kind == "number":
            refuse_non_finite_column(column, table, rows)


def refuse_non_finite_column(column: Column, table: Table, rows: Rows) -> None:
    if not np.isfinite(values := column.numbers(rows)).all():
        refuse_empty_column(column, table)
        _refuse_non_finite(values, column.title, table, rows)


def refuse_non_finite_terms(table: Table, design: Design, rows: Rows) -> None:
    """Raise if a formula makes something that is not finite, as `log` does of zero."""
    for name, expression in design.expressions.items():
        for values in expression.evaluate(partial(table.numbers, rows)):
            _refuse_non_finite(values, f"X (the formula's {name})", table, rows, advice="")


def refuse_missing(column: Column, table: Table, rows: Rows, codes: Integers) -> None:
    if len(codes) and codes.min() < 0 and (missing := codes == MISSING).any():
        row = table.describe_row(rows, int(missing.argmax()))
        raise ValueError(f"Input {column.title} contains NaN or null at {row}. {DROP_ADVICE}")


def _refuse_non_finite(
    values: Array, title: str, table: Table, rows: Rows, advice: str = DROP_ADVICE
) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        position = int(finite.argmin())
        row = table.describe_row(rows, position)
        if np.isnan(values[position]):
            raise ValueError(f"Input {title} contains NaN at {row}. {advice}".strip())
        raise ValueError(f"Input {title} contains infinity ({values[position]}) at {row}.")
