"""What an expression reads: a column's numbers, or whether its labels are some text."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from fastreg._data.columns.codes import MISSING
from fastreg._data.columns.column import Column, Rows
from fastreg._data.columns.labels import Labels, plain
from fastreg._typing import Array, Floats


class Match(NamedTuple):
    """1 where a column has this label, 0 where it has another, and NaN where it is missing."""

    column: str
    text: str


Input: TypeAlias = str | Match
Read: TypeAlias = Callable[[Input], Array]


def column_of(key: Input) -> str:
    return key.column if isinstance(key, Match) else key


def read_input(find: Callable[[str], Column], rows: Rows, key: Input) -> Array:
    if isinstance(key, Match):
        return _matches(find(key.column), rows, key.text)
    return find(key).numbers(rows)


def _matches(column: Column, rows: Rows, text: str) -> Floats:
    codes, dictionary = column.factorize(rows)
    if not len(codes) or (last := int(codes.max())) == MISSING:
        return np.full(len(codes), np.nan)
    if column.kind not in ("text", "category"):
        raise ValueError(
            f"The formula compares {column.title} with the text {text!r}, but it has the type "
            f"{column.type_name}. Compare a number without quotes."
        )
    by_code, seen = np.full(last + 2, np.nan), np.zeros(last + 2, dtype=bool)
    seen[codes] = True  # the last entry is that of `MISSING`
    present = np.flatnonzero(seen[:-1])
    by_code[present] = [name == text for name in Labels(plain(dictionary.take(present))).names()]
    return by_code[codes]
