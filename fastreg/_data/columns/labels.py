"""The distinct labels of a column: levels, classes, or clusters."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastreg._data.columns.codes import MISSING, Dictionary
from fastreg._typing import Array, Integers, Mask

UNKNOWN = -2
_LABELS_PER_ROW = 8  # beyond, sorting the rows' codes costs less than looking up every label
_NO_CODES = np.empty(0, dtype=np.int32)


class _Lookup(NamedTuple):
    """The positions of a dictionary's codes, and then `MISSING`."""

    dictionary: Dictionary | None
    positions: Integers
    n_same: int  # leading codes that are their own positions

    @classmethod
    def of(cls, dictionary: Dictionary, positions: Integers) -> _Lookup:
        return cls(dictionary, positions, int(np.argmax(positions != np.arange(len(positions)))))


@dataclass(eq=False)
class Labels:
    """Distinct labels in a fixed order."""

    values: Array
    dropped: Labels | None = None  # those that occurred only in rows with a missing value
    _lookup: _Lookup | None = field(default=None, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.values, self.dropped)

    def names(self) -> list[str]:
        """The labels as text. A whole number reads the same whatever its dtype."""
        if self.values.dtype.kind == "f":
            return [str(value).removesuffix(".0") for value in self.values]
        return [
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
            for value in self.values
        ]

    def find(self, labels: Array) -> Integers:
        """The position of each label, or `UNKNOWN`."""
        labels = plain(labels)
        if not len(self) or _label_type(labels) != _label_type(self.values):
            return np.full(len(labels), UNKNOWN, dtype=np.int32)
        keys, (order, ascending), last = _keys(labels), self._index, len(self) - 1
        places = np.searchsorted(ascending, keys).clip(max=last)
        found = np.where(ascending[places] == keys, order[places], UNKNOWN).astype(np.int32)
        if _label_type(labels) == "text":
            is_other = self.values[order[places]].astype(object) != labels.astype(object)
            for row in np.flatnonzero(is_other & (found >= 0)):  # another text has the same hash
                alike = order[places[row] : ascending.searchsorted(keys[row], side="right")]
                found[row] = next((k for k in alike if self.values[k] == labels[row]), UNKNOWN)
        return found

    def recode(self, codes: Integers, dictionary: Dictionary) -> Integers:
        """Codes in a dictionary as positions here, `MISSING` or `UNKNOWN`."""
        size = int(codes.max(initial=0)) + 1
        earlier, positions, n_same = self._lookup or (None, _NO_CODES, 0)
        is_new = not dictionary.continues(earlier)
        if is_new and size > _LABELS_PER_ROW * len(codes):
            # Look up only the labels that occur, until the dictionary comes a second time.
            self._lookup = _Lookup(dictionary, _NO_CODES, 0)
            present, places = np.unique(codes, return_inverse=True)
            found = np.full(len(present), MISSING, dtype=np.int32)
            found[present != MISSING] = self.find(dictionary.take(present[present != MISSING]))
            return found[places]
        if is_new or size >= len(positions):
            positions = np.append(self.find(dictionary.load(size)), np.int32(MISSING))
            n_same = _Lookup.of(dictionary, positions).n_same
        self._lookup = _Lookup(dictionary, positions, n_same)
        return codes.astype(np.int32, copy=False) if size <= n_same else positions.take(codes)

    def extended(self, other: Labels) -> Labels:
        """With the other's new labels after these; or these themselves, if it adds nothing."""
        new = other.values[self.find(other.values) == UNKNOWN]
        if not (len(new) or other.dropped):
            return self
        labels = self._with_appended(new) if len(new) else Labels(self.values)
        if labels.values.dtype == self.values.dtype and "_index" in vars(self):
            # To index a million labels anew would take far longer than an update of a model.
            (order, ascending), keys = self._index, _keys(labels.values[len(self) :])
            ranks = keys.argsort()
            at = ascending.searchsorted(keys[ranks])
            labels._index = (
                np.insert(order, at, len(self) + ranks),
                np.insert(ascending, at, keys[ranks]),
            )
        labels.note_dropped([part.dropped.values for part in (self, other) if part.dropped])
        return labels

    def _with_appended(self, new: Array) -> Labels:
        """The array has room to grow, which only the first extension of these labels may use."""
        room, size = vars(self).pop("_room", None), len(self) + len(new)
        if (
            room is not None
            and size <= len(room)
            and room.dtype == join([self.values[:1], new]).dtype
        ):
            room[len(self) : size] = new
        else:
            room = join([self.values, new, np.repeat(new[:1], size // 8)])
        labels = Labels(room[:size])
        vars(labels)["_room"] = room
        return labels

    def note_dropped(self, parts: Sequence[Array]) -> None:
        """Remember the labels of dropped rows that are not among these."""
        parts = [part for part in parts if _label_type(part) == _label_type(self.values)]
        if len(absent := distinct([part[self.find(part) == UNKNOWN] for part in parts])):
            self.dropped = Labels(absent)

    @cached_property
    def _index(self) -> tuple[Integers, Array]:
        """The labels' positions and keys, in the order of the keys."""
        keys = _keys(self.values)
        order = np.argsort(keys, kind="stable")
        return order.astype(np.int32), keys[order]


class LabelSet:
    """Collects the distinct labels of a column, block by block."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._n_unmerged = 0
        self._declared = Labels(np.empty(0, dtype=object))
        self._declared_sorted = True
        self._last_declared: Dictionary | None = None  # not yet in `_declared`, as it may repeat
        self._of_dropped_rows: LabelSet | None = None
        # While the dictionary stays the same, a mask of the codes seen is enough.
        self._dictionary: Dictionary | None = None
        self._seen: Mask = np.zeros(0, dtype=bool)

    def __getstate__(self) -> dict[str, Any]:
        self._resolve()
        return self.__dict__

    def add(self, codes: Integers, dictionary: Dictionary) -> None:
        """Take in codes, none of which is missing."""
        if not dictionary.continues(self._dictionary):
            self._resolve()
        self._dictionary = dictionary
        size = int(codes.max()) + 1 if len(codes) else 0
        if size > len(self._seen):
            self._seen = np.pad(self._seen, (0, size - len(self._seen)))
        if size and not self._seen[first_unseen := int(self._seen[:size].argmin())]:
            rest = codes[codes >= first_unseen] if 2 * first_unseen > size else codes
            self._seen[rest.astype(np.intp, copy=False)] = True

    def add_dropped(self, codes: Integers, dictionary: Dictionary) -> None:
        """Take in the codes of rows that are left out."""
        self._of_dropped_rows = self._of_dropped_rows or LabelSet()
        self._of_dropped_rows.add(codes[codes != MISSING], replace(dictionary, declared=False))

    def merge(self, other: LabelSet) -> None:
        other._resolve()
        self._resolve()
        for part in other._parts:
            self._append(part)
        if len(other._declared):
            self._declare(None)
            self._declared = self._declared.extended(other._declared)
            self._declared_sorted &= other._declared_sorted
        if other._last_declared:
            self._declare(other._last_declared)
        if other._of_dropped_rows:
            self._of_dropped_rows = self._of_dropped_rows or LabelSet()
            self._of_dropped_rows.merge(other._of_dropped_rows)

    def at_least(self) -> int:
        """A cheap lower bound on the number of labels."""
        return max(int(np.count_nonzero(self._seen)), len(self._parts[0]) if self._parts else 0)

    def labels(self) -> Labels:
        """In declared order where there is one, and sorted otherwise."""
        labels = self._in_order()
        if self._of_dropped_rows:
            self._of_dropped_rows._resolve()
            labels.note_dropped(self._of_dropped_rows._parts)
        return labels

    def _in_order(self) -> Labels:
        dictionary = self._dictionary
        if dictionary and dictionary.token is not None and not (dictionary.declared or self._parts):
            return self._of_one_dictionary(dictionary)
        self._resolve()
        self._declare(None)
        found = Labels(distinct(self._parts))
        if self._declared_sorted:
            return found
        positions = found.find(self._declared.extended(found).values)
        return Labels(found.values[positions[positions != UNKNOWN]])

    def _of_one_dictionary(self, dictionary: Dictionary) -> Labels:
        """Sorting the labels tells each code's position, which saves looking up millions."""
        codes = np.flatnonzero(self._seen)
        labels = plain(dictionary.take(codes))
        if labels.dtype == object:  # Python sorts text several times faster than NumPy does
            order = np.array(sorted(range(len(codes)), key=labels.tolist().__getitem__), np.intp)
        else:
            order = labels.argsort(kind="stable")
        positions = np.full(len(self._seen) + 1, UNKNOWN, dtype=np.int32)
        positions[codes[order]], positions[-1] = np.arange(len(codes)), MISSING
        found = Labels(labels[order])
        found._lookup = _Lookup.of(dictionary, positions)
        return found

    def _resolve(self) -> None:
        """Turn the codes seen into labels."""
        if self._dictionary is not None and self._seen.any():
            self._append(plain(self._dictionary.take(np.flatnonzero(self._seen))))
            if self._dictionary.declared:
                self._declare(self._dictionary)
        self._dictionary, self._seen = None, np.zeros(0, dtype=bool)

    def _append(self, labels: Array) -> None:
        self._parts.append(labels)
        self._n_unmerged += len(labels)
        if self._n_unmerged > 2 * len(self._parts[0]) + 10_000:
            self._parts, self._n_unmerged = [distinct(self._parts)], 0

    def _declare(self, dictionary: Dictionary | None) -> None:
        """Note a declared order. Its labels are read once another order, or None, follows it."""
        last, self._last_declared = self._last_declared, dictionary
        if last is not None and not last.continues(dictionary):
            order = plain(last.load(0))
            self._declared = self._declared.extended(Labels(order))
            self._declared_sorted &= bool(np.all(order[:-1] <= order[1:]))


def plain(labels: Array) -> Array:
    """Labels as numbers, dates or text, so that they sort, compare and save."""
    if labels.dtype != object or not len(labels):
        return labels
    values = labels.tolist()
    types = set(map(type, values))
    if types in ({str}, {bytes}):
        return labels
    if all(issubclass(kind, Real | Decimal | np.bool_) for kind in types):
        return _plain_numbers(values)
    if all(issubclass(kind, datetime.date) for kind in types):
        return np.array([_in_utc(value) for value in values], dtype="datetime64")
    if all(issubclass(kind, datetime.timedelta) for kind in types):
        return np.array(values, dtype="timedelta64[us]")
    return np.array([str(value) for value in values], dtype=object)


def _plain_numbers(values: list[Any]) -> Array:
    """Whole numbers keep every digit, because identifiers may differ only in their last."""
    numbers = np.array(values)
    if numbers.dtype != object:
        return numbers
    if not all(math.isfinite(value) and value == int(value) for value in values):
        return numbers.astype(np.float64)
    if -(2**63) <= min(values) <= max(values) < 2**63:
        return numbers.astype(np.int64)
    return np.array([str(int(value)) for value in values], dtype=object)


def _in_utc(moment: Any) -> Any:
    if hasattr(moment, "to_datetime64"):  # pandas, which has nanoseconds
        return moment.to_datetime64()
    if getattr(moment, "tzinfo", None):
        return moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return moment


def join(parts: Sequence[Array]) -> Array:
    parts = [part for part in parts if len(part)]
    if len({_label_type(part) for part in parts}) > 1:
        examples = {_label_type(part): part[:1].tolist()[0] for part in parts}
        raise ValueError(
            f"A column mixes labels of different types, such as {list(examples.values())}. "
            "Give it one type."
        )
    return np.concatenate(parts) if parts else np.empty(0, dtype=object)


def distinct(parts: Sequence[Array]) -> Array:
    """The sorted union."""
    labels = join(parts)
    if labels.dtype == object:
        return np.array(sorted(set(labels.tolist())), dtype=object)
    labels = np.sort(labels)
    return np.concatenate([labels[:1], labels[1:][labels[1:] != labels[:-1]]])


def _keys(labels: Array) -> Array:
    """What labels are searched by. The hashes of text take a fifth of the memory of a dict."""
    if _label_type(labels) != "text":
        return labels
    return np.fromiter(map(hash, labels.tolist()), np.int64, len(labels))


def _label_type(labels: Array) -> str:
    kind = labels.dtype.kind
    return "number" if kind in "fiub" else kind if kind in "mM" else "text"
