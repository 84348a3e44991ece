"""Some numbers for each term of an online model, of which an update changes few.

A table is a value: `updated` gives a new one and leaves the old one as it was. To spare a copy, the
new table takes over the array, and the old one keeps the rows that were overwritten. It makes its
own copy only if it is read again, as after a failed update, or is still held at the next update.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np

from fastreg._typing import Floats, Integers

_GROWTH = 1.125


class _Version:
    def __init__(self, rows: Floats, n_used: int, lock: Lock) -> None:
        self.rows, self.n_used, self.lock = rows, n_used, lock
        self.overwritten: tuple[Integers, Floats] | None = None
        self.earlier: Callable[[], _Version | None] = type(None)

    def own_rows(self) -> Floats:
        """The caller holds the lock, which all the versions of an array share."""
        if self.overwritten is not None:
            (slots, old), rows = self.overwritten, self.rows.copy()
            rows[slots] = old
            self.rows, self.overwritten = rows, None
        return self.rows


class TermTable:
    """A row for each term."""

    def __init__(self, rows: Floats) -> None:
        self._version = _Version(rows, len(rows), Lock())
        self._slots: Integers | None = None  # each term's row, once new levels have been appended
        self.shape = rows.shape

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.take(np.arange(self.shape[0])),)

    def take(self, terms: Integers) -> Floats:
        """A copy of their rows."""
        with self._version.lock:
            return self._version.own_rows().take(self._slots_of(terms), axis=0)

    def column(self, index: int) -> Floats:
        with self._version.lock:
            values = self._version.own_rows()[:, index]
            return values[: self.shape[0]].copy() if self._slots is None else values[self._slots]

    def updated(self, terms: Integers, before: Floats, after: Floats) -> TermTable:
        """With other rows for some distinct terms. `before` is what `take` gives for them."""
        old, slots = self._version, self._slots_of(terms)
        with old.lock:
            rows = old.own_rows()
            if earlier := old.earlier():
                earlier.own_rows()
            new = _Version(rows, old.n_used, old.lock)
            new.earlier, old.overwritten = weakref.ref(old), (slots, before)
            _as_records(rows).put(slots, _as_records(after))
        return self._with(new, self._slots)

    def widened(
        self, positions: Integers, size: int, rows_of: Callable[[Integers], Floats] | None = None
    ) -> TermTable:
        """With `size` terms. These move to `positions`, and new ones get `rows_of`, or zeros."""
        slots, version = np.full(size, -1, dtype=np.int32), self._version
        slots[positions] = np.arange(len(positions)) if self._slots is None else self._slots
        new_terms = np.flatnonzero(slots < 0)
        with version.lock:
            rows, start = version.own_rows(), version.n_used
            if (stop := start + len(new_terms)) > len(rows):
                larger = np.empty((int(_GROWTH * stop), rows.shape[1]))
                larger[:start] = rows[:start]
                version = _Version(larger, start, version.lock)
            version.rows[start:stop], version.n_used = rows_of(new_terms) if rows_of else 0.0, stop
        slots[new_terms] = np.arange(start, stop)
        return self._with(version, slots)

    def _slots_of(self, terms: Integers) -> Integers:
        return terms if self._slots is None else self._slots[terms]

    def _with(self, version: _Version, slots: Integers | None) -> TermTable:
        table = object.__new__(TermTable)
        table._version, table._slots = version, slots
        table.shape = self.shape if slots is None else (len(slots), self.shape[1])
        return table


def _unpickled(rows: Floats) -> TermTable:
    """A copy, since joblib may map the array from a file."""
    return TermTable(np.array(rows))


def _as_records(rows: Floats) -> Any:
    """Each row as one item, which NumPy scatters several times faster."""
    return np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}")
