"""One column of NumPy, pandas, Polars or Arrow, read some rows at a time and never copied whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, partial
from itertools import accumulate
from numbers import Real
from threading import Lock
from typing import Any, Literal, TypeAlias

import numpy as np
from narwhals import DataFrame, LazyFrame, Series, dependencies

from fastreg._data.block import DTYPE_CODES, DTYPES
from fastreg._data.columns.arrow import (
    decoded,
    factorize_dictionaries,
    factorize_values,
    plain_type,
)
from fastreg._data.columns.codes import MISSING, Dictionary, among, factorize_array, is_missing
from fastreg._data.columns.strings import Strings, strings_of_arrow, strings_of_objects
from fastreg._data.columns.text import first_non_number
from fastreg._typing import Array, Integers, Mask

Rows: TypeAlias = "slice | Integers"  # indices ascend
Kind: TypeAlias = Literal["number", "text", "category", "other"]

CHUNK_ROWS = 1 << 16
_NUMPY_TYPES_OF_POLARS = {dtype.name.title().replace("Ui", "UI") for dtype in DTYPES}


class Column:
    """A column, which `title` names in messages. By default it is read as a NumPy array is."""

    kind: Kind = "number"
    in_place_by_chunk = False  # whether `numbers` gives views, between two of the `boundaries`
    view: Array | None = None  # all rows, where the kernels can read them in place

    def __init__(self, native: Any, title: str) -> None:
        self.native = native
        self.title = title

    def __len__(self) -> int:
        return len(self.native)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.native, self.title)

    def take(self, rows: Integers) -> Column:
        return as_column(self._select(rows) if self.view is None else self.view[rows], self.title)

    def numbers(self, rows: Rows) -> Array:
        """The rows in a dtype that the kernels read, with NaN where they are missing."""
        if self.view is not None:
            return self.view[rows]
        if self.kind == "number":
            return readable(self._numbers(rows))
        if (missing := self.missing(rows)).all():
            return np.full(len(missing), np.nan)
        raise ValueError(
            f"{self.title} must hold numbers, but has {self._describe(rows)}. "
            "Convert it, or, if it is a predictor with labels, list it in categorical_features."
        )

    def missing(self, rows: Rows) -> Mask:
        if self.kind == "number":
            return np.asarray(np.isnan(self.numbers(rows)))
        return np.asarray(self.factorize(rows)[0] == MISSING)

    @property
    def is_blank(self) -> bool:
        """Whether every row is missing. The first row alone usually tells."""
        if self.kind == "other":
            return False
        return all(self.missing(slice(0, stop)).all() for stop in (min(len(self), 1), len(self)))

    @property
    def has_strings(self) -> bool:
        """Whether it holds text of any length, which must be hashed to be coded."""
        return self.kind == "text"

    @cached_property
    def strings(self) -> Strings | None:
        """Where that text lies, if a kernel can read it."""
        return strings_of_objects(np.asanyarray(self.native))

    def boundaries(self) -> Sequence[int]:
        """The rows at which the column's chunks end."""
        return ()

    @property
    def type_name(self) -> str:
        return str(self.native.dtype)

    def _describe(self, rows: Rows) -> str:
        if self.kind == "other":
            return f"the type {self.type_name}"
        codes, dictionary = self.factorize(rows)
        present = np.unique(codes[codes != MISSING])
        labels = [str(label) for label in dictionary.take(present)]
        return f"text or categories, such as {first_non_number(labels) or labels[0]!r}"

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        """The rows as positions in a dictionary, or `MISSING`."""
        return factorize_array(self._select(rows))

    def _select(self, rows: Rows) -> Any:
        return self.native[rows]

    def _numbers(self, rows: Rows) -> Any:
        return self._select(rows)


class NumpyColumn(Column):
    def __init__(self, native: Array, title: str) -> None:
        super().__init__(native, title)
        if is_readable(native):
            self.view, self.in_place_by_chunk = native, True
        elif native.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {title} has the type {native.dtype}.")
        elif native.dtype.kind in "OSUT":
            self.kind = _kind_of_objects(native)
        elif native.dtype.kind not in "fiub":
            self.kind = "other"

    @property
    def has_strings(self) -> bool:
        return self.kind == "text" and self.native.dtype == object  # labels keep a fixed width

    def numbers(self, rows: Rows) -> Array:
        if self.view is not None:
            return self.view[rows]
        if self.kind == "number" and np.ma.isMaskedArray(self.native):
            return readable(np.ma.filled(self.native[rows].astype(np.float64), np.nan))
        if self.kind == "text" or self.native.dtype != object:
            return super().numbers(rows)
        try:
            numbers = [np.nan if is_missing(value) else float(value) for value in self.native[rows]]
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self.title} must hold numbers: {error}") from None
        return np.array(numbers, dtype=np.float64)

    def missing(self, rows: Rows) -> Mask:
        if self.native.dtype == object and self.kind != "text":
            return np.array([is_missing(value) for value in self.native[rows]], dtype=bool)
        return super().missing(rows)


class PandasColumn(Column):
    """A pandas array with one of pandas' own dtypes, not backed by Arrow."""

    def __init__(self, native: Any, title: str) -> None:
        super().__init__(native, title)
        if native.dtype.name == "category":
            self.kind = "category"
        elif native.dtype.kind not in "fiub":
            self.kind = "text" if native.dtype.type is str else "other"

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        if self.kind == "category":
            labels = self.native.categories
            return self.native.codes[rows], Dictionary(labels, token=labels, declared=True)
        codes, distinct = self._select(rows).factorize()
        return codes, Dictionary(np.asarray(distinct))

    def _numbers(self, rows: Rows) -> Array:
        return np.asarray(self._select(rows).astype(np.float64))


class PolarsColumn(Column):
    def __init__(self, native: Any, title: str) -> None:
        import polars as pl

        if native.name.startswith(("^", "*")):  # Polars would take "^a$" or "*" for a pattern
            native = native.alias("")
        super().__init__(native, title)
        dtype = native.dtype
        self._has_numpy_type = type(dtype).__name__ in _NUMPY_TYPES_OF_POLARS
        self.in_place_by_chunk = self._has_numpy_type and not native.has_nulls()
        if self.in_place_by_chunk and native.n_chunks() == 1:
            self.view = values if is_readable(values := native.to_numpy()) else None
        elif dtype == pl.String:
            self.kind = "text"
        elif not (self._has_numpy_type or dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)):
            self.kind = "category" if isinstance(dtype, pl.Categorical | pl.Enum) else "other"

    @cached_property
    def strings(self) -> Strings | None:
        return strings_of_arrow(self.native)

    def boundaries(self) -> Sequence[int]:
        return list(accumulate(self.native.chunk_lengths()))

    def missing(self, rows: Rows) -> Mask:
        if self.kind == "text" or self.native.dtype.is_nested():
            return np.asarray(self._select(rows).is_null().to_numpy())
        return super().missing(rows)

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        import polars as pl

        if self.kind == "category":
            physical, dictionary = self._categories
            if physical.view is not None:
                return physical.view[rows], dictionary
            return physical._select(rows).cast(pl.Int32).fill_null(MISSING).to_numpy(), dictionary
        part = self._select(rows)
        if self.kind == "text":
            # Scattered rows get a dictionary of their own labels alone.
            dtype, lock = (
                self._coding if isinstance(rows, slice) else (private_categorical(), Lock())
            )
            with lock:  # labels that are read while others are added may be blank
                coded = PolarsColumn(part.cast(dtype), self.title)
            codes, dictionary = coded.factorize(slice(0, len(part)))
            return codes, replace(dictionary, labels=partial(_locked, lock, dictionary.labels))
        if part.dtype.is_nested():
            raise ValueError(f"{self.title} must hold labels, but has the type {part.dtype}.")
        if part.dtype.is_integer() and not self._has_numpy_type:
            part = part.cast(pl.Decimal(38, 0))  # NumPy has no 128-bit integers
        if not part.has_nulls():
            return factorize_array(part.to_numpy())
        present = part.is_not_null().to_numpy()
        return among(present, *factorize_array(part.drop_nulls().to_numpy()))

    @cached_property
    def _coding(self) -> tuple[Any, Lock]:
        return private_categorical(), Lock()

    @cached_property
    def _categories(self) -> tuple[PolarsColumn, Dictionary]:
        """The codes, which share the column's memory, and their labels."""
        import polars as pl

        codes, dtype = PolarsColumn(self.native.to_physical(), self.title), self.native.dtype
        if isinstance(dtype, pl.Enum):
            return codes, Dictionary(partial(_labels_of_enum, dtype), dtype, declared=True)
        holder = self.native.clear()  # Polars forgets a mapping with its last series
        return codes, Dictionary(lambda _: _labels_by_code(holder), dtype)

    def _select(self, rows: Rows) -> Any:
        if isinstance(rows, slice):
            return self.native.slice(rows.start, rows.stop - rows.start)
        return self.native[rows]

    def _numbers(self, rows: Rows) -> Array:
        import polars as pl

        part = self._select(rows)
        if part.has_nulls() or not (self._has_numpy_type or part.dtype == pl.Boolean):
            part = part.cast(pl.Float64)
        return np.asarray(part.to_numpy())


class ArrowColumn(Column):
    """A chunked array."""

    def __init__(self, native: Any, title: str) -> None:
        from pyarrow import types

        super().__init__(native, title)
        dtype = self._plain_type = plain_type(native.type)
        self._is_plain = dtype == native.type
        is_number = types.is_integer(dtype) or types.is_floating(dtype)
        self._has_numpy_type = is_number and self._is_plain
        self.in_place_by_chunk = self._has_numpy_type and not native.null_count
        if self.in_place_by_chunk and native.num_chunks == 1:
            self.view = values if is_readable(values := native.chunk(0).to_numpy()) else None
        elif types.is_dictionary(dtype):
            self.kind = "category"
        elif not (is_number or types.is_decimal(dtype) or str(dtype) in ("bool", "null")):
            self.kind = "text" if "string" in str(dtype) and not dtype.num_fields else "other"

    @property
    def type_name(self) -> str:
        return str(self.native.type)

    @cached_property
    def strings(self) -> Strings | None:
        return strings_of_arrow(self.native)

    def boundaries(self) -> Sequence[int]:
        return list(accumulate(map(len, self.native.chunks)))

    def missing(self, rows: Rows) -> Mask:
        if self.kind in ("text", "other"):
            return np.asarray(self._select(rows).is_null().to_numpy())
        return super().missing(rows)

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        part = self._select(rows)
        if self._has_numpy_type and not part.null_count:
            return factorize_array(part.to_numpy())
        if getattr(part.type, "storage_type", part.type).num_fields:
            raise ValueError(f"{self.title} must hold labels, but has the type {self.type_name}.")
        return factorize_dictionaries(part) if self.kind == "category" else factorize_values(part)

    def _select(self, rows: Rows) -> Any:
        import pyarrow as pa

        if isinstance(rows, slice):
            part = self.native[rows]
            if self._is_plain:
                return part
            return pa.chunked_array(map(decoded, part.chunks), self._plain_type)
        # Chunk by chunk, because `take` joins all the chunks first.
        ends = np.array(self.boundaries(), dtype=np.int64)
        groups = np.split(rows, np.searchsorted(rows, ends[:-1]))
        parts = [
            decoded(chunk, group - (end - len(chunk)))
            for chunk, end, group in zip(self.native.chunks, ends, groups, strict=False)
            if len(group)
        ]
        return pa.chunked_array(parts, self._plain_type)

    def _numbers(self, rows: Rows) -> Array:
        part = self._select(rows)
        if part.null_count or not self._has_numpy_type:
            part = part.cast("float64", safe=False)
        return np.asarray(part.to_numpy())


def as_column(values: Any, title: str) -> Column:
    """Wrap anything that holds one value per row."""
    if not isinstance(values, np.ndarray):
        values = to_native(values)
        if (polars := dependencies.get_polars()) and isinstance(values, polars.Series):
            return PolarsColumn(values, title)
        if arrow := dependencies.get_pyarrow():
            if isinstance(values, arrow.Array):
                values = arrow.chunked_array([values])
            if isinstance(values, arrow.ChunkedArray):
                return ArrowColumn(values, title)
        if pandas := dependencies.get_pandas():
            if isinstance(values, pandas.Series | pandas.Index):
                values = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
            if isinstance(values, pandas.arrays.ArrowExtensionArray):
                return ArrowColumn(values.__arrow_array__(), title)
            if isinstance(values, pandas.api.extensions.ExtensionArray):
                return PandasColumn(values, title)
    array = as_array(values)
    if array.ndim != 1:
        raise ValueError(f"{title} should be a 1d array, but has the shape {array.shape}.")
    return NumpyColumn(array, title)


def to_native(value: Any) -> Any:
    """What a narwhals frame or series wraps. Anything else is returned as it is."""
    return value.to_native() if isinstance(value, (DataFrame, LazyFrame, Series)) else value


def as_array(values: Any) -> Array:
    """An array, with no copy where there is one already. Masked entries stay masked."""
    if type(values) is np.ndarray or np.ma.is_masked(values):
        return values  # type: ignore[no-any-return]
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        objects = np.asarray(values, dtype=object)
        if not all(isinstance(value, str) for value in objects.flat):
            return objects  # NumPy would have spelled out the numbers, and NaN too
    return array


def _locked(lock: Any, load: Any, size: int) -> Any:
    with lock:
        return load(size)


def _labels_of_enum(dtype: Any, size: int) -> Any:
    return dtype.categories.to_numpy()


def _labels_by_code(series: Any) -> Any:
    """The labels of a Polars Categorical, by code. Neither spelling works in every version."""
    categories = series.dtype.categories
    is_new = hasattr(categories, "to_series")
    return (categories.to_series() if is_new else series.cat.get_categories()).to_numpy()


def private_categorical() -> Any:
    """A Polars dtype that codes text in order of appearance, apart from the user's categories."""
    import polars as pl

    return pl.Categorical(pl.Categories.random())


def count_rows(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def rows_at(rows: Rows, positions: Integers) -> Integers:
    return positions + rows.start if isinstance(rows, slice) else rows[positions]


def chunks(n_rows: int, step: int = CHUNK_ROWS) -> Iterator[slice]:
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def is_readable(array: Array) -> bool:
    return type(array) is np.ndarray and array.dtype in DTYPE_CODES and array.flags.aligned


def readable(array: Array) -> Array:
    return array if is_readable(array) else np.array(array, dtype=np.float64)


def _kind_of_objects(values: Array) -> Kind:
    """Objects are judged by the first of them that is not missing."""
    first = next((value for value in values if not is_missing(value)), 0.0)
    if isinstance(first, Real | Decimal | np.bool_):
        return "number"
    return "text" if isinstance(first, str | bytes) else "other"
