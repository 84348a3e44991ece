"""Where the bytes of a column's strings lie, so that a kernel can read them without the GIL.

Polars and Arrow export theirs by Arrow's C stream interface, which needs no pyarrow.
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import PYFUNCTYPE, Structure, byref, c_char_p, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

from fastreg._data.columns.column import ArrowColumn, Column, PolarsColumn
from fastreg._typing import Integers

# Arrow's three layouts of strings, and an array of Python's objects.
OFFSETS_32, OFFSETS_64, VIEWS, OBJECTS = range(4)
_LAYOUTS = {b"u": OFFSETS_32, b"U": OFFSETS_64, b"vu": VIEWS}

# CPython's PyASCIIObject: the object's header, which ends with its type, then the length, the
# hash, the flags and the characters. Later versions of Python may move the flags.
_READS_OBJECTS = sys.version_info < (3, 14) and sys.maxsize > 2**32 and sys.byteorder == "little"
COMPACT_ASCII = 0b1100000
STR_LAYOUT = np.array([id(str), object.__basicsize__, "".__sizeof__() - 1], dtype=np.int64)

_Release = PYFUNCTYPE(None, c_void_p)
_Get = PYFUNCTYPE(c_int, c_void_p, c_void_p)
_capsule_pointer = PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Stream(Structure):
    _fields_ = (("get_schema", _Get), ("get_next", _Get))  # the capsule releases it


class _Schema(Structure):
    _fields_ = (
        ("format", c_char_p),
        *((name, c_void_p) for name in ("name", "metadata")),
        *((name, c_int64) for name in ("flags", "n_children")),
        *((name, c_void_p) for name in ("children", "dictionary")),
        ("release", _Release),
        ("private_data", c_void_p),
    )


class _Array(Structure):
    _fields_ = (
        *((name, c_int64) for name in ("length", "n_nulls", "offset", "n_buffers", "n_children")),
        *((name, c_void_p) for name in ("buffers", "children", "dictionary")),
        ("release", _Release),
        ("private_data", c_void_p),
    )


@contextmanager
def located_strings(column: Column, rows: slice) -> Iterator[Integers]:
    """A row of (layout, length, offset, address) for each chunk of a text column's rows.

    The address is that of Arrow's list of buffers, or of the objects' pointers, whose stride then
    stands for the offset. There are no chunks if the layout is none of these.
    """
    chunks = []
    with ExitStack() as alive:
        if isinstance(column, PolarsColumn | ArrowColumn):
            chunks = _exported(column.native.slice(rows.start, rows.stop - rows.start), alive)
        elif _READS_OBJECTS and not np.ma.isMaskedArray(column.native):
            objects = np.asarray(column.native[rows])
            if objects.dtype == object:
                chunks = [(OBJECTS, len(objects), objects.strides[0], objects.ctypes.data)]
        yield np.array(chunks, dtype=np.int64).reshape(-1, 4)


def _exported(native: Any, alive: ExitStack) -> list[tuple[int, int, int, int]]:
    capsule = native.__arrow_c_stream__()
    address = _capsule_pointer(capsule, b"arrow_array_stream")
    stream = _Stream.from_address(address)

    def fetch(get: Any, result: Any) -> Any:
        if status := get(address, byref(result)):
            raise OSError(status, "A column of text could not be exported to Arrow.")
        if result.release:
            alive.callback(result.release, byref(result))
        return result

    layout, chunks = _LAYOUTS.get(fetch(stream.get_schema, _Schema()).format), []
    while layout is not None and (array := fetch(stream.get_next, _Array())).release:
        chunks.append((layout, array.length, array.offset, array.buffers))
    return chunks
