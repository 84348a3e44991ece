"""A frame or a matrix of predictors, and the names of its columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
from narwhals import dependencies
from scipy import sparse

from fastreg._data.columns.column import Column, as_array, as_column
from fastreg._data.columns.records import Records, as_native
from fastreg._typing import Integers

# Column indices have 32 bits, and a fit holds some 100 bytes for each column.
_MAX_SPARSE_COLUMNS = (1 << 30) - 1
# What pandas and Polars call a column that has no heading.
_NO_HEADING = re.compile(r"Unnamed: \d+|_duplicated_\d+|")


@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """The names x0, x1, ... less those skipped, made only when asked for."""

    n_columns: int
    skipped: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.n_columns - len(self.skipped)

    def __getitem__(self, index: Any) -> Any:
        found = self._positions[index]
        return [f"x{position}" for position in found] if isinstance(index, slice) else f"x{found}"

    def __iter__(self) -> Iterator[str]:
        return map("x{}".format, self._positions)

    @cached_property
    def _positions(self) -> Any:
        everything = range(self.n_columns)
        return np.delete(everything, self.skipped) if self.skipped else everything


class Predictors:
    """A frame, a 2-D array or a CSR matrix, whose columns are wrapped when first used."""

    def __init__(self, native: Any, title: str, names: Sequence[str] | None = None) -> None:
        self.title = title
        native = as_native(native, title)
        self.is_frame = type(native) is not np.ndarray and is_frame(native)
        self.is_sparse = type(native) is not np.ndarray and sparse.issparse(native)
        self.native = native if self.is_frame else _as_matrix(native, title)
        self.n_rows, n_columns = self.native.shape
        own_names = _frame_names(native, title) if self.is_frame else None
        self.labelled = own_names is not None
        self.names: Sequence[str] = names or own_names or Numbered(n_columns)
        self.headings = tuple(map(str, native.columns)) if self.is_frame and not own_names else ()
        self.opened: dict[str, Column] = {}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @property
    def is_numeric_matrix(self) -> bool:
        """Whether all the columns can be read together, without conversion one by one."""
        if self.is_frame:
            return False
        return self.native.dtype.kind in "fiub" and not isinstance(self.native, np.ma.MaskedArray)

    def column(self, name: str, argument: str | None = None) -> Column:
        if name not in self.opened:
            if name not in self.positions:
                raise ValueError(no_such_column(self.title, name, self.names, argument))
            position = self.positions[name]
            if not self.is_frame:
                native = self.native[:, position]
            elif hasattr(type(self.native), "iloc"):
                native = self.native[self.native.columns[position]]
            elif hasattr(self.native, "to_series"):
                native = self.native.to_series(position)
            else:
                native = self.native.column(position)
            title = f"{argument or self.title} (column {name!r})"
            self.opened[name] = as_column(native, title)
        return self.opened[name]

    def take(self, rows: Integers, names: Sequence[str]) -> Predictors:
        """A copy of some rows, of which only the named columns can be read."""
        if not self.is_frame:
            return Predictors(self.native[rows], self.title, self.names)
        taken = Predictors(np.empty((len(rows), 0)), self.title, names)
        taken.is_frame, taken.labelled = True, self.labelled
        taken.opened = {name: self.column(name).take(rows) for name in names}
        return taken


def is_frame(value: Any) -> bool:
    arrow = dependencies.get_pyarrow()
    return (
        isinstance(value, Records)
        or dependencies.is_pandas_dataframe(value)
        or dependencies.is_polars_dataframe(value)
        or (arrow is not None and isinstance(value, arrow.Table | arrow.RecordBatch))
    )


def no_such_column(title: str, name: str, names: Sequence[str], argument: str | None) -> str:
    shown = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    purpose = f" for {argument}" if argument else ""
    spellings = {other.strip().casefold(): other for other in names}
    similar = get_close_matches(str(name).strip().casefold(), spellings, 1, cutoff=0.8)
    guess = f" Is it {spellings[similar[0]]!r}?" if similar else ""
    guess = _misread_header(str(name), names) or guess
    if "~" in str(name):
        guess += " A formula is a parameter of the estimator: formula=..."
    elif constant := {"TRUE": "True", "FALSE": "False", "NULL": "None"}.get(name):
        guess += f" For R's constant, write {constant}."
    return f"{title} has no column {name!r}{purpose}. Its columns are {shown}.{guess}"


def _misread_header(name: str, names: Sequence[str]) -> str:
    """Advice, where the names suggest that a file was read with the wrong options."""
    for heading in names[:20]:
        for separator in ";\t|, ":
            parts = [part.strip(" \"'") for part in heading.split(separator)]
            is_whole_line = len(names) == 1 and separator in ";\t|"
            has_name = name in parts and (len(names) == 1 or separator in ";\t|")
            if len(parts) > 1 and (is_whole_line or has_name):
                return (
                    f" The file may have been read with the wrong separator: try {separator!r}, "
                    "as `sep` in pandas or `separator` in Polars."
                )
    if any("\r" in heading for heading in names):
        return " The file's lines may end in carriage returns: give Polars `eol_char='\\r'`."
    if len(names) > 1 and all(map(_NO_HEADING.fullmatch, names[1:])):
        return (
            " The file may have lines above its header: skip them with `skiprows` in pandas or "
            "`skip_rows` in Polars."
        )
    return ""


def _frame_names(frame: Any, title: str) -> tuple[str, ...] | None:
    from_arrow = hasattr(type(frame), "column_names")
    names = tuple(frame.column_names if from_arrow else frame.columns)
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise ValueError(f"{title} has more than one column named {repeated!r}.")
    n_text = sum(isinstance(name, str) for name in names)
    if 0 < n_text < len(names):
        raise TypeError(
            f"Only some of the column names of {title} are strings. "
            "Convert them all, as with `X.columns = X.columns.astype(str)`."
        )
    return tuple(map(str, names)) if n_text else None


def _as_matrix(values: Any, title: str) -> Any:
    matrix = values if sparse.issparse(values) else as_array(values)
    if matrix.dtype.names or (not matrix.ndim and matrix.dtype.kind in "OU"):
        kind = "a structured array" if matrix.dtype.names else type(values).__name__
        remedy = (
            "Make a pandas or Polars DataFrame of it."
            if matrix.dtype.names
            else "Files come through polars.scan_parquet or scan_csv, iterators through "
            "fastreg.Batches."
        )
        raise TypeError(
            f"{title} must be an array, a sparse matrix, a frame or dicts, not {kind}. {remedy}"
        )
    if matrix.ndim != 2:
        raise ValueError(
            f"Expected a 2D array for {title}, got a {matrix.ndim}D array instead. Reshape your "
            "data with array.reshape(-1, 1) if it has one feature, or array.reshape(1, -1) if it "
            'is one row. Select one column of a frame as frame[["x"]].'
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {title} has the type {matrix.dtype}.")
    if isinstance(matrix, np.ndarray):
        return matrix
    if matrix.shape[1] > _MAX_SPARSE_COLUMNS:
        raise ValueError(
            f"{title} has {matrix.shape[1]:,} columns. The limit is {_MAX_SPARSE_COLUMNS:,}. "
            "Leave out the columns that have no entries, or hash the features into fewer."
        )
    matrix = matrix.tocsr()
    if matrix.dtype == bool and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()  # repeated entries are True, where the kernels would add them up
    return matrix
