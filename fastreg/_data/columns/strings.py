"""Where the bytes of a column's strings lie, so that a kernel can read them without the GIL.

Polars and Arrow export theirs by Arrow's C stream interface, which needs no pyarrow.
"""

import ctypes
import sys
import weakref
from bisect import bisect_left, bisect_right
from ctypes import PYFUNCTYPE, Structure, byref, c_char_p, c_int, c_int64, c_void_p
from itertools import accumulate
from typing import Any

import numpy as np

from fastreg._typing import Array, Integers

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


class Strings:
    """A column's chunks, each as (layout, length, offset, address), and what keeps them alive.

    The address is that of Arrow's list of buffers; or of the first of the pointers to objects,
    whose stride in bytes is `stride`.
    """

    def __init__(
        self, chunks: list[tuple[int, int, int, int]], owner: Any, stride: int = 0
    ) -> None:
        self._chunks, self._owner, self.stride = chunks, owner, stride
        self._starts = [0, *accumulate(length for _, length, _, _ in chunks)]

    def chunks(self, rows: slice) -> Integers:
        """Those of some rows, of which there is at least one."""
        first, end = (
            bisect_right(self._starts, rows.start) - 1,
            bisect_left(self._starts, rows.stop),
        )
        chunks = [list(chunk) for chunk in self._chunks[first:end]]
        chunks[-1][1] -= self._starts[end] - rows.stop
        chunks[0][1] -= rows.start - self._starts[first]
        chunks[0][2] += rows.start - self._starts[first]
        return np.array(chunks, dtype=np.int64)


def strings_of_objects(values: Array) -> Strings | None:
    if not _READS_OBJECTS or type(values) is not np.ndarray or values.dtype != object:
        return None
    return Strings([(OBJECTS, len(values), 0, values.ctypes.data)], values, values.strides[0])


def strings_of_arrow(native: Any) -> Strings | None:
    """Of a Polars series or a chunked array. None for a layout that the kernel does not read."""
    capsule = native.__arrow_c_stream__()
    address = _capsule_pointer(capsule, b"arrow_array_stream")
    stream, exported = _Stream.from_address(address), []

    def fetch(get: Any, result: Any) -> Any:
        if status := get(address, byref(result)):
            raise OSError(status, "A column of text could not be exported to Arrow.")
        if result.release:
            exported.append(result)
        return result

    weakref.finalize(stream, _release, exported).atexit = False  # a thread may still be reading
    if (layout := _LAYOUTS.get(fetch(stream.get_schema, _Schema()).format)) is None:
        return None
    chunks = []
    while (array := fetch(stream.get_next, _Array())).release:
        chunks.append((layout, array.length, array.offset, array.buffers))
    return Strings(chunks, stream)


def _release(exported: list[Any]) -> None:
    for struct in exported:
        struct.release(byref(struct))
