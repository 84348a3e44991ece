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
class Dictionary:
    """The labels behind some codes. Not all of them need occur.

    A categorical may declare far more labels than a batch has rows, so they stay in their pandas
    index or Arrow array, and only those that are needed are converted.
    """

    labels: Any  # an array, or a function that gives at least the first so many
    token: Any = None  # equal where the same code means the same label; None if unknown
    declared: bool = False  # whether the user chose their order; if so, it must pickle
    convert: Callable[[Any], Array] = np.asarray

    def load(self, size: int) -> Array:
        """At least the first `size` labels; all, if they are declared."""
        return self.convert(self.labels(size) if callable(self.labels) else self.labels)

    def take(self, codes: Integers) -> Array:
        """The labels of some codes, none of which is missing."""
        if callable(self.labels):
            return self.load(int(codes.max(initial=0)) + 1)[codes]
        return self.convert(self.labels.take(codes))

    def strings(self) -> list[str] | None:
        """All the labels, unless some are not strings."""
        labels: list[str] = self.load(0).tolist()
        return labels if set(map(type, labels)) <= {str} else None

    def continues(self, other: Dictionary | None) -> bool:
        """Whether every code means the same label in both."""
        if other is None or self.token is None or type(self.token) is not type(other.token):
            return False
        equals = getattr(self.token, "equals", self.token.__eq__)
        return self.token is other.token or bool(equals(other.token))


def factorize_array(values: Array) -> tuple[Integers, Dictionary]:
    if np.ma.isMaskedArray(values):
        present = ~np.ma.getmaskarray(values)
        return among(present, *factorize_array(np.ma.getdata(values)[present]))
    dtype = values.dtype
    if dtype.kind == "b":
        return values.astype(np.intp), Dictionary(np.array([False, True]), dtype)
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
    return codes, Dictionary(labels[present])


def _factorize_few(values: Array) -> tuple[Integers, Dictionary] | None:
    """By comparing, which for a few labels beats making a Python string of every row."""
    labels = np.unique(values[:: len(values) // 64 + 1])
    if len(labels) > 8:
        return None
    codes = np.full(len(values), MISSING, dtype=np.int8)
    for code, label in enumerate(labels, start=1):
        codes += (values == label).view(np.int8) * np.int8(code)
    return None if MISSING in codes else (codes, Dictionary(labels))


def among(present: Mask, codes: Integers, dictionary: Dictionary) -> tuple[Integers, Dictionary]:
    """The codes of all the rows, from those of the rows that are present."""
    spread = np.full(len(present), MISSING)
    spread[present] = codes
    return spread, dictionary


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
