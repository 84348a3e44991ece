"""Labels as integer codes, and the dictionaries behind them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._typing import Array, Integers, Mask

MISSING = -1
# Whole numbers below this are their own codes, which saves sorting or hashing them.
_SMALL_INTEGERS = 1 << 22


@dataclass(frozen=True, eq=False)
class _Categories:
    """A pandas index or an Arrow array of labels, converted only as far as they are needed."""

    native: Any
    convert: Callable[[Any], Array]

    def __call__(self, size: int) -> Array:
        return self.convert(self.native)

    def __eq__(self, other: Any) -> bool:
        mine, theirs = self.native, other.native
        return mine is theirs or (type(mine) is type(theirs) and bool(mine.equals(theirs)))

    def __hash__(self) -> int:
        return len(self.native)


@dataclass(frozen=True, eq=False)
class Dictionary:
    """The labels behind some codes. Not all of them need occur."""

    load: Callable[[int], Array]  # at least the first so many labels; all, if they are declared
    token: Any = None  # equal where the same code means the same label; None if unknown
    declared: bool = False  # whether the user chose their order; if so, it must pickle

    @classmethod
    def of(cls, labels: Array) -> Dictionary:
        return cls(lambda _: labels)

    @classmethod
    def declaring(cls, native: Any, convert: Callable[[Any], Array]) -> Dictionary:
        """Of a categorical, which may declare far more labels than a batch has rows."""
        categories = _Categories(native, convert)
        return cls(categories, categories, declared=True)

    def take(self, codes: Integers) -> Array:
        """The labels of some codes, none of which is missing."""
        if isinstance(self.load, _Categories):
            return self.load.convert(self.load.native.take(codes))
        return self.load(int(codes.max(initial=0)) + 1)[codes]

    def continues(self, other: Dictionary | None) -> bool:
        if other is None or self.token is None or type(self.token) is not type(other.token):
            return False
        return bool(self.token == other.token)


def factorize_array(values: Array) -> tuple[Integers, Dictionary]:
    if np.ma.isMaskedArray(values):
        present = ~np.ma.getmaskarray(values)
        return among(present, *factorize_array(np.ma.getdata(values)[present]))
    dtype = values.dtype
    if dtype.kind == "b":
        return values.astype(np.intp), Dictionary(lambda _: np.array([False, True]), dtype)
    if dtype.kind in "iu" and len(values) and 0 <= values.min() <= values.max() < _SMALL_INTEGERS:
        # Rounded up, so that ascending values do not ask for a longer one in every block.
        dictionary = Dictionary(
            lambda size: np.arange(1 << int(size - 1).bit_length(), dtype=dtype), dtype
        )
        return values.astype(np.intp, copy=False), dictionary
    if dtype.kind in "SU" and (few := _factorize_few(values)):
        return few
    if dtype.kind in "OSUT":
        items = values.tolist()
        found = {label: code for code, label in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(found.__getitem__, items), np.intp, len(items))
        labels = np.fromiter(found, dtype if dtype.kind in "SU" else object, len(found))
        present = np.array([not is_missing(label) for label in found], dtype=bool)
    else:
        labels, codes = np.unique(values, return_inverse=True)
        present = labels == labels
    if not present.all():
        codes = np.where(present, np.cumsum(present) - 1, MISSING)[codes]
    return codes, Dictionary.of(labels[present])


def _factorize_few(values: Array) -> tuple[Integers, Dictionary] | None:
    """By comparing, which for a few labels beats making a Python string of every row."""
    labels = np.unique(values[:: len(values) // 64 + 1])
    if len(labels) > 8:
        return None
    codes = np.full(len(values), MISSING, dtype=np.int8)
    for code, label in enumerate(labels, start=1):
        codes += (values == label).view(np.int8) * np.int8(code)
    return None if MISSING in codes else (codes, Dictionary.of(labels))


def among(present: Mask, codes: Integers, dictionary: Dictionary) -> tuple[Integers, Dictionary]:
    spread = np.full(len(present), MISSING)
    spread[present] = codes
    return spread, dictionary


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
