"""The factors whose effects a fit absorbs, their levels, and at last the effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from fastreg._data.columns.column import to_native
from fastreg._data.columns.labels import UNKNOWN, Labels
from fastreg._data.columns.predictors import Predictors, is_frame
from fastreg._typing import Array, Floats, Integers, Mask

MAX_FACTORS = 16
_SMALL_TABLE = 1 << 22  # possible cells, up to which a table finds them faster than a search


class LevelEffects(NamedTuple):
    """One absorbed factor's levels, which are tuples if it is crossed, and their effects."""

    levels: Array
    effects: Floats


@dataclass(frozen=True, eq=False)
class Effects:
    """The levels of all the factors in turn, with a column for each outcome."""

    values: Floats  # what a prediction adds
    typical: Floats  # for each factor: what an unseen level adds
    origin: Floats  # the first factor's effects less its values, which go with shifted terms
    infinite: Mask  # where a large value stands for an infinite effect
    # A row for each pair of factors whose levels form several components: each level's, or −1.
    components: Integers | None = None


@dataclass(frozen=True, eq=False)
class Absorbed:
    columns: tuple[str | int | None, ...]  # of X, by name or position; None if given as values
    factors: Mapping[str, tuple[int, ...]]  # by name, the places of those that each one crosses
    labels: tuple[Labels, ...] = ()  # of each column
    cells: tuple[Integers | None, ...] = ()  # of each crossed factor: those that occur, ascending
    effects: Effects | None = None

    @classmethod
    def of(cls, given: Any, names: Sequence[str] | None) -> tuple[Absorbed, tuple[Any, ...]]:
        """From `absorb`, and X's names if it has any. Also gives the parts of the key to read."""
        parts: dict[Any, Any] = {}
        factors: dict[str, tuple[int, ...]] = {}
        for index, (title, item) in enumerate(_items(to_native(given))):
            if _is_column(item) or isinstance(item, tuple):
                crossed = list(dict.fromkeys(_columns(item, names)))
                parts |= {column: column for column in crossed}
                name = ":".join(c if isinstance(c, str) else f"x{c}" for c in crossed)
            else:
                name = title if isinstance(title, str) and title else f"absorb{index}"
                name += f"_{index}" * (name in factors)
                crossed, parts[None, index] = [(None, index)], item
            places = tuple(map(list(parts).index, crossed))
            if set(places) not in map(set, factors.values()):
                factors[name] = places
            if len(factors) > MAX_FACTORS:
                raise ValueError(f"absorb has more than {MAX_FACTORS} factors, which is the limit.")
        columns = tuple(key if _is_column(key) else None for key in parts)
        return cls(columns, factors), tuple(parts.values())

    def unfitted(self) -> Absorbed:
        """The factors alone, without their levels and effects."""
        return Absorbed(self.columns, self.factors)

    @property
    def column_names(self) -> list[str]:
        """Those of X's columns that are absorbed."""
        return [c if isinstance(c, str) else f"x{c}" for c in self.columns if c is not None]

    @cached_property
    def sizes(self) -> list[int]:
        pairs = zip(self.factors.values(), self.cells, strict=True)
        return [len(self.labels[own[0]] if cells is None else cells) for own, cells in pairs]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each factor's levels lie among those of all."""
        ends = np.cumsum(self.sizes).tolist()
        return [slice(end - size, end) for end, size in zip(ends, self.sizes, strict=True)]

    @cached_property
    def split_pairs(self) -> list[list[int]]:
        """The factors of each row of the effects' components, the one with fewer levels first."""
        assert self.effects is not None
        assert self.effects.components is not None
        by_size = sorted(range(len(self.sizes)), key=lambda factor: (self.sizes[factor], -factor))
        return [
            [factor for factor in by_size if row[self.spans[factor]].max() >= 0]
            for row in self.effects.components
        ]

    def shape(self, places: Sequence[int]) -> list[int]:
        return [len(self.labels[place]) for place in places]

    def cell_numbers(self, places: Sequence[int], key: Sequence[Integers]) -> Integers:
        cells = key[places[0]]
        for place in places[1:]:
            cells = cells.astype(np.int64, copy=False) * len(self.labels[place]) + key[place]
        return cells

    def codes(self, factor: int, key: Sequence[Integers]) -> Integers:
        """Each row's level, from the codes of the columns. Negative if it is unknown."""
        places, cells = list(self.factors.values())[factor], self.cells[factor]
        if cells is None:
            return key[places[0]]
        numbers = self.cell_numbers(places, key)
        if (table := self._tables[factor]) is not None:
            codes = table.take(numbers, mode="clip")
        else:
            codes = cells.searchsorted(numbers).clip(max=len(cells) - 1)
            codes[cells[codes] != numbers] = UNKNOWN
        for place in places:
            if key[place].min(initial=0) < 0:
                codes[key[place] < 0] = UNKNOWN
        return codes

    def by_factor(self) -> dict[str, LevelEffects]:
        """As `absorbed_` has them. With several outcomes, the effects have a row for each."""
        assert self.effects is not None
        values, found = self.effects.values.copy(), {}
        values[self.spans[0]] += self.effects.origin
        values[self.effects.infinite] *= np.inf
        for (name, places), cells, span in zip(
            self.factors.items(), self.cells, self.spans, strict=True
        ):
            levels = self.labels[places[0]].values.copy()
            if cells is not None:
                codes = zip(places, np.unravel_index(cells, self.shape(places)), strict=True)
                parts = [_listed(self.labels[place].values[each]) for place, each in codes]
                levels = np.fromiter(zip(*parts, strict=True), object, len(cells))
            effects = values[span].T
            found[name] = LevelEffects(levels, effects[0] if len(effects) == 1 else effects)
        return found

    @cached_property
    def _tables(self) -> list[Integers | None]:
        tables: list[Integers | None] = []
        for places, cells in zip(self.factors.values(), self.cells, strict=True):
            table, size = None, np.prod(self.shape(places), dtype=np.float64)
            if cells is not None and size <= max(_SMALL_TABLE, 2 * len(cells)):
                table = np.full(int(size), UNKNOWN, dtype=np.int32)
                table[cells] = np.arange(len(cells))
            tables.append(table)
        return tables


def _listed(labels: Array) -> list[Any]:
    return list(labels if labels.dtype.kind in "mM" else labels.tolist())


def _is_column(item: Any) -> bool:
    return isinstance(item, str | Integral) and not isinstance(item, bool)


def _items(given: Any) -> list[tuple[Any, Any]]:
    """Each factor, with any name that it has: a column, a tuple of columns, or a vector."""
    if _is_column(given):
        return [(None, given)]
    is_flat = isinstance(given, list | tuple) and all(map(_is_column, given))
    if is_flat and len(set(given)) < len(given):  # labels repeat, and a list of columns does not
        return [(None, list(given))]
    if is_frame(given):
        frame = Predictors(given, "absorb")
        return [(frame.labelled and name, frame.column(name).native) for name in frame.names]
    if len(getattr(given, "shape", ())) == 2:
        by_position = getattr(given, "iloc", given)  # an array, or a Dask frame
        return [(None, by_position[:, position]) for position in range(given.shape[1])]
    items = list(map(to_native, given)) if isinstance(given, list | tuple | range) else [given]
    for item in items:
        if isinstance(item, Mapping | set) or not (_is_column(item) or hasattr(item, "__len__")):
            raise TypeError(
                f"absorb must list columns' names or positions, or vectors of labels, not {item!r}."
            )
    return [(getattr(item, "name", None), item) for item in items]


def _columns(item: Any, names: Sequence[str] | None) -> list[Any]:
    """Those that a factor crosses: by name if X has names, and otherwise by position."""
    if isinstance(item, str):
        item = (item,) if item in (names or ()) else item.split(":")
    columns: list[Any] = []
    for column in item if isinstance(item, tuple | list) else (item,):
        if not _is_column(column):
            raise TypeError(f"A tuple in absorb crosses columns, but {column!r} is not one.")
        if isinstance(column, str) or names is None:
            columns.append(str(column) if isinstance(column, str) else int(column))
        elif 0 <= column < len(names):
            columns.append(names[column])
        else:
            raise ValueError(no_such_position(column, len(names)))
    return columns


def no_such_position(position: int, n_columns: int) -> str:
    return f"absorb has the position {position}, but X's columns are 0 to {n_columns - 1}."
