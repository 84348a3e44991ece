"""Rows given as a dict, or as a list of dicts, which need no library of frames."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from fastreg._data.columns.column import as_array, to_native


class Records:
    """A frame of plain values. In a dict, a single value stands for every row."""

    def __init__(self, given: Any, title: str) -> None:
        if not isinstance(given, Mapping):
            given = _by_column(given, title)
        self.columns, self._values = list(given), list(given.values())
        lengths = {name: len(values) for name, values in given.items() if _has_rows(values)}
        for name in lengths:
            if isinstance(given[name], Mapping | set | frozenset):
                raise TypeError(
                    f"{title} (column {name!r}) must be one value or a list of values, not a "
                    f"{type(given[name]).__name__}."
                )
        if len(set(lengths.values())) > 1:
            short, *_, long = sorted(lengths, key=lengths.__getitem__)
            raise ValueError(
                f"The columns of {title} differ in length: {short!r} has {lengths[short]} values, "
                f"and {long!r} has {lengths[long]}."
            )
        self.shape = max(lengths.values(), default=1), len(given)

    def column(self, position: int) -> Any:
        values = self._values[position]
        return values if _has_rows(values) else as_array([values]).repeat(self.shape[0])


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
