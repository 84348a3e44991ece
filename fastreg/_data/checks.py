"""Find the rows that have missing or infinite values."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastreg._data.columns import Column, Rows
from fastreg._data.encoding import DROP_ADVICE, Encoder
from fastreg._data.table import Predictors, Table, count_rows
from fastreg._typing import Array, Mask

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

    def columns(self, predictors: Predictors) -> Iterator[tuple[Column, bool]]:
        return ((predictors.column(name), name in self.categorical) for name in self.names)

    def are_one_matrix(self, predictors: Predictors) -> bool:
        if predictors.is_frame or self.categorical:
            return False
        return predictors.native.dtype.kind in "fiub" and not np.ma.isMaskedArray(predictors.native)


def inputs_of(encoder: Encoder) -> list[Inputs]:
    designs = filter(None, (encoder.design, encoder.concomitant))
    return [Inputs(design.inputs, design.levels) for design in designs]


def parts_of(table: Table, inputs: Sequence[Inputs]) -> Iterator[tuple[Inputs, Predictors]]:
    return zip(inputs, filter(None, (table.predictors, table.concomitant)), strict=False)


def incomplete(table: Table, inputs: Sequence[Inputs], rows: slice) -> Mask:
    """Which rows lack a value in any column that is read."""
    mask = np.zeros(count_rows(rows), dtype=bool)
    for used, predictors in parts_of(table, inputs):
        if not used.are_one_matrix(predictors):
            for column, is_label in used.columns(predictors):
                mask |= column.factorize(rows)[0] < 0 if is_label else column.missing(rows)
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
                    refuse_non_finite_values(column.numbers(rows), column.title, table, rows)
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
        name = repr(predictors.names[position]) if predictors.labelled else position
        refuse_non_finite_values(values, f"{predictors.title} (column {name})", table, rows)
    for column in table.vectors.values():
        if column.kind == "number":
            refuse_non_finite_values(column.numbers(rows), column.title, table, rows)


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
