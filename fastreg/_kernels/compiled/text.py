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
    OFFSETS_32,
    OFFSETS_64,
    STR_LAYOUT,
    VIEWS,
)
from fastreg._kernels.compiled.jit import JIT_IS_OFF, inner, kernel
from fastreg._typing import Array, Integers

HEAD, TAIL, LENGTH, CODE = range(4)  # of a slot: a string's first and last 8 bytes, and so on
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

    slots: Integers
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
    slots = np.full((1 << (n_slots - 1).bit_length(), 4), UNKNOWN, dtype=np.int64)
    table = HashTable(slots, offsets + text.ctypes.data, text)
    buffers = np.array([0, offsets.ctypes.data, text.ctypes.data], dtype=np.int64)
    chunks = np.array([[OFFSETS_64, len(labels), 0, buffers.ctypes.data]], dtype=np.int64)
    look_up(table, chunks, insert=True)
    return table


def look_up(table: HashTable, chunks: Integers, *, insert: bool = False) -> Integers:
    """The code of each string that `located_strings` gives. Of objects, only ASCII is read."""
    codes = np.empty(sum(chunks[:, 1].tolist()), dtype=np.int32)
    with np.errstate(over="ignore"):  # with the JIT off, NumPy computes the hash
        _look_up(table.slots, table.starts, chunks, STR_LAYOUT, insert, codes)
    return codes


@kernel
def _look_up(
    slots: Integers,
    starts: Integers,
    chunks: Integers,
    str_layout: Integers,
    insert: bool,
    codes: Integers,
) -> None:
    row = 0
    str_type, header, characters = str_layout[0], str_layout[1], str_layout[2]
    for chunk in range(len(chunks)):
        layout, offset, source = chunks[chunk, 0], chunks[chunk, 2], chunks[chunk, 3]
        for i in range(chunks[chunk, 1]):
            if layout == OBJECTS:
                address, length = _ascii(read_8(source + i * offset), str_type, header, characters)
            else:
                address, length = _arrow_string(layout, source, offset + i)
            code = length  # if negative, why there is no string
            if length >= 0:
                head, tail = _ends(address, length)
                slot = _probe(slots, starts, address, length, head, tail)
                code = slots[slot, CODE]
                if insert:
                    slots[slot, HEAD], slots[slot, TAIL] = head, tail
                    slots[slot, LENGTH], slots[slot, CODE] = length, row
            codes[np.uintp(row)] = code
            row += 1


@inner
def _probe(
    slots: Integers, starts: Integers, address: int, length: int, head: int, tail: int
) -> Any:
    """The slot that holds a string, or else the free one where it belongs."""
    last = np.uint64(len(slots) - 1)
    slot = _hash(address, length, head, tail) & last
    while slots[slot, CODE] != UNKNOWN:
        differs = slots[slot, HEAD] ^ head | slots[slot, TAIL] ^ tail | slots[slot, LENGTH] ^ length
        if not differs and (length <= 16 or _same(address, starts[slots[slot, CODE]], length)):
            break
        slot = (slot + np.uint64(1)) & last
    return slot


@inner
def _ascii(item: int, str_type: int, header: int, characters: int) -> tuple[int, int]:
    if not item or read_8(item + header - 8) != str_type:
        return 0, UNKNOWN
    if read_1(item + header + 16) & COMPACT_ASCII != COMPACT_ASCII:
        return 0, UNKNOWN
    return item + characters, read_8(item + header)


@inner
def _arrow_string(layout: int, buffers: int, row: int) -> tuple[int, int]:
    validity, places = read_8(buffers), read_8(buffers + 8)
    if validity and not read_1(validity + (row >> 3)) >> (row & 7) & 1:
        return 0, MISSING
    if layout == VIEWS:
        view = places + 16 * row
        length = read_4(view)
        if length <= _LONGEST_INLINE:
            return view + 4, length
        return read_8(buffers + 16 + 8 * read_4(view + 8)) + read_4(view + 12), length
    if layout == OFFSETS_32:
        start, end = read_4(places + 4 * row), read_4(places + 4 * row + 4)
    else:
        start, end = read_8(places + 8 * row), read_8(places + 8 * row + 8)
    return read_8(buffers + 16) + start, end - start


@inner
def _ends(address: int, length: int) -> tuple[int, int]:
    """Two words that hold all of up to 16 bytes, read without passing the string's end."""
    if length >= 8:
        return read_8(address), read_8(address + length - 8)
    if length >= 4:
        return read_4(address), read_4(address + length - 4)
    if length:
        return read_1(address) * 256 + read_1(address + (length >> 1)), read_1(address + length - 1)
    return 0, 0


@inner
def _hash(address: int, length: int, head: int, tail: int) -> Any:
    mixed = _mix(np.uint64(length), head)
    for place in range(8, length - 8, 8):
        mixed = _mix(mixed, read_8(address + place))
    return _mix(mixed, tail) * _MULTIPLIER >> np.uint64(32)


@inner
def _mix(mixed: Any, word: int) -> Any:
    product = (mixed ^ np.uint64(np.int64(word))) * _MULTIPLIER
    return product ^ (product >> np.uint64(32))


@inner
def _same(first: int, second: int, length: int) -> bool:
    """Whether two strings agree between their first and last 8 bytes."""
    differs = 0
    for place in range(8, length - 8, 8):
        differs |= read_8(first + place) ^ read_8(second + place)
    return not differs
