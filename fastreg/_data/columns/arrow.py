"""Arrow's encodings, as the plain arrays that its compute functions take."""

from typing import Any
from uuid import UUID

import numpy as np

from fastreg._data.columns.codes import MISSING, Dictionary
from fastreg._typing import Array, Integers


def plain_type(dtype: Any) -> Any:
    """The type that holds the same values, and that Arrow can take from, cast and hash."""
    import pyarrow as pa

    if pa.types.is_run_end_encoded(dtype):
        return plain_type(dtype.value_type)
    if pa.types.is_decimal(dtype) and dtype.bit_width < 128:
        return pa.decimal128(dtype.precision, dtype.scale)
    if pa.types.is_string_view(dtype):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(dtype) else dtype


def decoded(chunk: Any, rows: Integers | None = None) -> Any:
    """An array, or some rows of it, in its `plain_type`."""
    import pyarrow as pa

    if pa.types.is_run_end_encoded(chunk.type):
        rows = np.arange(len(chunk), dtype=np.int64) if rows is None else rows
        runs = np.searchsorted(chunk.run_ends.to_numpy(), rows + chunk.offset, side="right")
        return decoded(chunk.values, runs)
    if rows is not None and len(rows):  # so that no more is cast than the rows span
        chunk, rows = chunk[int(rows[0]) : int(rows[-1]) + 1], rows - rows[0]
    chunk = chunk.cast(plain_type(chunk.type))
    return chunk if rows is None else chunk.take(rows)


def factorize_values(part: Any) -> tuple[Integers, Dictionary]:
    """The codes and labels of a chunked array that is not a dictionary."""
    codes, distinct = _encode(part.combine_chunks())
    return codes, Dictionary(_to_labels(distinct))


def factorize_dictionaries(part: Any) -> tuple[Integers, Dictionary]:
    """Each chunk has a dictionary of its own, which may hold nulls and repeats.

    Arrow's own unification refuses nulls, and more labels than the chunks' index type can count.
    """
    import pyarrow as pa

    dictionaries: list[Any] = []
    positions, first, size = [], 0, 0
    for chunk in part.chunks or [pa.array([], part.type)]:
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):
            dictionaries.append(chunk.dictionary)
            first, size = size, size + len(chunk.dictionary)
        indices = chunk.indices.cast("int64").fill_null(MISSING - first).to_numpy()
        positions.append(indices + first)
    codes, distinct = _encode(pa.concat_arrays([decoded(labels) for labels in dictionaries]))
    codes = np.append(codes, np.int32(MISSING)).take(np.concatenate(positions))
    return codes, Dictionary(distinct, token=distinct, declared=True, convert=_to_labels)


def _encode(values: Any) -> tuple[Integers, Any]:
    """Codes, and the distinct values in order of appearance. Nulls and NaN are `MISSING`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    dtype = values.type
    if isinstance(dtype, pa.BaseExtensionType):
        codes, distinct = _encode(decoded(values.storage))
        return codes, dtype.wrap_array(distinct.cast(dtype.storage_type))
    if pa.types.is_floating(dtype):
        values = values.cast("float32") if dtype.bit_width == 16 else values
        values = pc.if_else(pc.is_nan(values), None, values)
    coded = values.dictionary_encode()
    return coded.indices.fill_null(MISSING).to_numpy(), coded.dictionary


def _to_labels(values: Any) -> Array:
    labels: Array = values.to_numpy(zero_copy_only=False)
    if getattr(values.type, "extension_name", None) == "arrow.uuid":
        return np.array([str(UUID(bytes=label)) for label in labels], dtype=object)
    return labels
