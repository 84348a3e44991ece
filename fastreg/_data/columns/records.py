"""Rows given as a dict, or as a list of dicts, which need no library of frames."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from fastreg._data.columns.column import as_array, to_native


class Records:
    """A frame of plain values. In a dict, a single value stands for every row."""

    def __init__(self, given: Any, title: str) -> None:
        self._values = given if isinstance(given, Mapping) else _by_column(given, title)
        self.columns, self._title = list(self._values), title

    @cached_property
    def shape(self) -> tuple[int, int]:
        lengths = {name: len(values) for name, values in self._values.items() if _has_rows(values)}
        for name in lengths:
            if isinstance(self._values[name], Mapping | set | frozenset):
                raise TypeError(
                    f"{self._title} (column {name!r}) must be one value or a list of values, not "
                    f"a {type(self._values[name]).__name__}."
                )
        if len(set(lengths.values())) > 1:
            short, *_, long = sorted(lengths, key=lengths.__getitem__)
            raise ValueError(
                f"The columns of {self._title} differ in length: {short!r} has {lengths[short]} "
                f"values, and {long!r} has {lengths[long]}."
            )
        return max(lengths.values(), default=1), len(self.columns)

    def column(self, position: int) -> Any:
        values = self._values[self.columns[position]]
        return values if _has_rows(values) else as_array([values]).repeat(self.shape[0])

    def only(self, names: Sequence[str]) -> "Records":
        """So that a list under an unused key cannot decide the number of rows."""
        return Records({name: self._values[name] for name in names}, self._title) if names else self


def as_native(X: Any, title: str) -> Any:
    """Dicts as `Records`, a narwhals frame as the one that it wraps, and the rest as it is."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    is_dict = isinstance(first, Mapping) and not hasattr(first, "shape")  # as a DOK matrix has
    return Records(X, title) if is_dict else to_native(X)


def _has_rows(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.ndim > 0
    return hasattr(values, "__len__") and not isinstance(values, str | bytes)


def _by_column(rows: Any, title: str) -> dict[Any, list[Any]]:
    """A key that a row lacks is a missing value."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(
                f"{title} is a list of dicts, but has a {type(row).__name__} at row {number}."
            )
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain(*rows))}
