"""Strings looked up where they lie, in a hash table of the known labels."""

import ctypes
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastreg._data.columns.codes import MISSING
from fastreg._data.columns.labels import UNKNOWN, Labels
from fastreg._data.columns.strings import (
    COMPACT_ASCII,
    OBJECTS,
    OFFSETS_64,
    STR_LAYOUT,
    VIEWS,
    Strings,
)
from fastreg._kernels.compiled.jit import JIT_IS_OFF, inner, kernel
from fastreg._typing import Array, Integers

HEAD, TAIL, LENGTH, CODE = range(4)  # of a slot: a string's first and last 8 bytes, and so on
_SLOT = 4
_RUN = 512
_PAGE = 4096  # bytes, or a divisor of that
_ALL_BITS = np.uint64(2**64 - 1)
_LONGEST_INLINE = 12  # bytes that one of Arrow's views holds itself
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROOMY_SLOTS = 1 << 12  # up to here, spare slots save more in collisions than they cost in cache


def reader(size: int) -> Any:
    """A function that reads the signed integer of `size` bytes at an address."""
    if JIT_IS_OFF:
        return lambda at: int.from_bytes(ctypes.string_at(int(at), size), "little", signed=True)

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8 * size).as_pointer())
        return builder.sext(builder.load(pointer, align=1), ir.IntType(64))

    return intrinsic(lambda context, address: (types.int64(types.int64), codegen))


read_1, read_4, read_8 = reader(1), reader(4), reader(8)


class HashTable(NamedTuple):
    """Open addressing with linear probing. A slot whose code is `UNKNOWN` is free."""

    slots: Integers  # `_SLOT` numbers for each
    starts: Integers  # the address of each label's bytes
    text: Array  # which this keeps alive


_TABLES: WeakKeyDictionary[Labels, HashTable | None] = WeakKeyDictionary()


def hash_table(labels: Labels) -> HashTable | None:
    """None unless the labels are strings."""
    if labels not in _TABLES:
        values = labels.values.tolist()
        _TABLES[labels] = _build(values) if set(map(type, values)) <= {str} else None
    return _TABLES[labels]


def _build(labels: list[str]) -> HashTable:
    encoded = [label.encode(errors="surrogatepass") for label in labels]
    text = np.frombuffer(b"".join(encoded), dtype=np.uint8)
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    n_slots = max(min(16 * len(labels), _ROOMY_SLOTS), 2 * len(labels), 2)
    slots = np.full(_SLOT << (n_slots - 1).bit_length(), UNKNOWN, dtype=np.int64)
    table = HashTable(slots, offsets + text.ctypes.data, text)
    buffers = np.array([0, offsets.ctypes.data, text.ctypes.data], dtype=np.int64)
    chunks = np.array([[OFFSETS_64, len(labels), 0, buffers.ctypes.data]], dtype=np.int64)
    _run(table, chunks, 0, len(labels), insert=True)
    return table


def look_up(table: HashTable, strings: Strings, rows: slice) -> Integers:
    """The code of each row's string. Of objects, only strings in ASCII are read."""
    return _run(table, strings.chunks(rows), strings.stride, rows.stop - rows.start, insert=False)


def _run(table: HashTable, chunks: Integers, stride: int, n_rows: int, insert: bool) -> Integers:
    codes, spans = np.empty(n_rows, dtype=np.int32), np.empty((2, _RUN), dtype=np.int64)
    with np.errstate(over="ignore"):  # with the JIT off, NumPy computes the hash
        _look_up(table.slots, table.starts, chunks, stride, STR_LAYOUT, insert, spans, codes)
    return codes


@kernel
def _look_up(
    slots: Integers,
    starts: Integers,
    chunks: Integers,
    stride: int,
    str_layout: Integers,
    insert: bool,
    spans: Integers,
    codes: Integers,
) -> None:
    """Locate a run of strings, then find them. A row with no string has its code as length."""
    done, addresses, lengths = 0, spans[0], spans[1]
    for chunk in range(len(chunks)):
        layout, offset, source = chunks[chunk, 0], chunks[chunk, 2], chunks[chunk, 3]
        for start in range(0, chunks[chunk, 1], _RUN):
            size = min(chunks[chunk, 1] - start, _RUN)
            if layout == OBJECTS:
                first = source + (offset + start) * stride
                _locate_ascii(first, stride, str_layout, addresses, lengths[:size])
            else:
                _locate_arrow(layout, source, offset + start, addresses, lengths[:size])
            _find(slots, starts, addresses, lengths[:size], done if insert else -1, codes[done:])
            done += size


@inner
def _locate_ascii(
    pointers: int, stride: int, str_layout: Integers, addresses: Integers, lengths: Integers
) -> None:
    str_type, header, characters = str_layout[0], str_layout[1], str_layout[2]
    for i in range(len(lengths)):
        item = read_8(pointers + i * stride)
        is_str = item != 0 and read_8(item + header - 8) == str_type
        is_ascii = is_str and read_1(item + header + 16) & COMPACT_ASCII == COMPACT_ASCII
        addresses[i], lengths[i] = item + characters, read_8(item + header) if is_ascii else UNKNOWN


@inner
def _locate_arrow(
    layout: int, buffers: int, first: int, addresses: Integers, lengths: Integers
) -> None:
    validity, places, data = read_8(buffers), read_8(buffers + 8), read_8(buffers + 16)
    if layout == VIEWS:
        for i in range(len(lengths)):
            view = places + 16 * (first + i)
            length = read_4(view) if _is_valid(validity, first + i) else MISSING
            is_inline = length <= _LONGEST_INLINE
            buffer = read_8(buffers + 16 + 8 * read_4(view + 8) * (not is_inline))
            addresses[i], lengths[i] = view + 4 if is_inline else buffer + read_4(view + 12), length
        return
    wide = layout == OFFSETS_64
    start = read_8(places + 8 * first) if wide else read_4(places + 4 * first)
    for i in range(len(lengths)):
        row = first + i
        end = read_8(places + 8 * row + 8) if wide else read_4(places + 4 * row + 4)
        addresses[i], lengths[i] = (
            data + start,
            end - start if _is_valid(validity, row) else MISSING,
        )
        start = end


@inner
def _is_valid(bitmap: int, row: int) -> bool:
    return not bitmap or read_1(bitmap + (row >> 3)) >> (row & 7) & 1 == 1


@inner
def _find(
    slots: Integers,
    starts: Integers,
    addresses: Integers,
    lengths: Integers,
    first_new: int,
    codes: Integers,
) -> None:
    """Write the strings' codes; or, with a `first_new` code, insert the strings."""
    last = len(slots) - _SLOT
    for i in range(len(lengths)):
        address, length = addresses[i], lengths[i]
        if length < 0:
            codes[i] = length
            continue
        head, tail = _ends(address, length)
        slot = _hash(address, length, head, tail) & last
        while True:
            code = slots[np.uintp(slot + CODE)]
            differs = slots[np.uintp(slot + HEAD)] ^ head | slots[np.uintp(slot + TAIL)] ^ tail
            differs |= slots[np.uintp(slot + LENGTH)] ^ length
            if not differs and (length <= 16 or _same(address, starts[code], length)):
                break
            if code == UNKNOWN:
                break
            slot = (slot + _SLOT) & last
        codes[i] = slots[np.uintp(slot + CODE)]
        if first_new >= 0:
            slots[slot + HEAD], slots[slot + TAIL] = head, tail
            slots[slot + LENGTH], slots[slot + CODE] = length, first_new + i


@inner
def _ends(address: int, length: int) -> tuple[int, int]:
    """Two words that hold all of up to 16 bytes.

    A branch on the length would be mispredicted. So a short string is read as a whole word and
    masked: the word that starts with it or, at the end of a page of memory, that ends with it.
    """
    if not length:
        return 0, 0
    spare = max(8 - length, 0)
    mask = np.int64(_ALL_BITS >> np.uint64(8 * spare))
    if address & (_PAGE - 1) > _PAGE - 8 and spare:
        word = read_8(address - spare) >> 8 * spare & mask
        return word, word
    return read_8(address) & mask, read_8(address + length + spare - 8) & mask


@inner
def _hash(address: int, length: int, head: int, tail: int) -> int:
    mixed, place = _mix(head ^ length), 8
    while place < length - 8:
        mixed, place = _mix(mixed ^ read_8(address + place)), place + 8
    return _mix(_mix(mixed ^ tail))


@inner
def _mix(word: int) -> int:
    product = np.uint64(np.int64(word)) * _MULTIPLIER
    return np.int64(product ^ (product >> np.uint64(32)))  # type: ignore[return-value]


@inner
def _same(first: int, second: int, length: int) -> bool:
    """Whether two strings agree between their first and last 8 bytes."""
    place = 8
    while place < length - 8 and read_8(first + place) == read_8(second + place):
        place += 8
    return place >= length - 8
