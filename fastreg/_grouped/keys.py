"""The groups: from the labels of a row's keys to its group's position, and back."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._data import Block, Dataset, Labels
from fastreg._data.columns.column import as_array
from fastreg._engine import Engine
from fastreg._typing import Array, Integers, Mask

_MOST_COLUMNS = 4
_ROW_WORK = 1000


def names_in(by: Any, X: Any) -> tuple[str, ...] | None:
    """The columns that `by` names, or None if it holds the labels."""
    if isinstance(by, str):
        return (by,)
    if by is None or np.isscalar(by) or (isinstance(by, list | tuple) and not by):
        raise ValueError(
            f"by must be a column's name, a list of names, or a label for each row, not {by!r}."
        )
    if not (isinstance(by, list | tuple) and all(isinstance(name, str) for name in by)):
        return None
    if len(by) <= _MOST_COLUMNS:
        return None if isinstance(X, np.ndarray | list) else tuple(by)
    if hasattr(X, "columns") and len(set(by)) == len(by) and set(by) <= set(map(str, X.columns)):
        raise ValueError(
            f"by names {len(by)} columns; the limit is {_MOST_COLUMNS}. Join some into one."
        )
    return None


def roles_of(by: Any, names: tuple[str, ...] | None) -> dict[str, Any]:
    """`by`, as a reader takes it: only names come as a tuple."""
    return {"by": names or (list(by) if isinstance(by, tuple) else by)}


@dataclass(frozen=True, eq=False)
class Groups:
    labels: tuple[Labels, ...]  # of each column, sorted
    cells: Integers | None  # of several columns: the combinations that occur, in mixed radix

    def __len__(self) -> int:
        return len(self.labels[0] if self.cells is None else self.cells)

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(len, self.labels))

    def columns(self) -> list[Array]:
        """Each group's label in each column."""
        if self.cells is None:
            return [self.labels[0].values]
        codes = np.unravel_index(self.cells, self.counts)
        return [labels.values[own] for labels, own in zip(self.labels, codes, strict=True)]

    def keys(self) -> Array:
        """Labels, or tuples of them."""
        if self.cells is None:
            return self.labels[0].values.copy()
        parts = (
            list(each) if each.dtype.kind in "mM" else each.tolist() for each in self.columns()
        )
        return np.fromiter(zip(*parts, strict=True), object, len(self))

    def find(self, codes: Sequence[Integers]) -> Integers:
        """The group of each combination of codes, or −1."""
        if self.cells is None:
            return np.maximum(codes[0], -1)
        cells = np.ravel_multi_index(tuple(codes), self.counts, mode="clip")
        places = self.cells.searchsorted(cells).clip(max=len(self.cells) - 1)
        return np.where((self.cells[places] == cells) & (np.min(codes, axis=0) >= 0), places, -1)

    def absent(self, keys: Collection[tuple[Any, ...]]) -> list[Any]:
        """Those of some keys that have no group, sorted."""
        if not (listed := list(keys)):
            return []
        pairs = zip(self.labels, zip(*listed, strict=True), strict=True)
        found = self.find([own.find(as_array(list(part))) for own, part in pairs])
        absent = sorted((listed[place] for place in np.flatnonzero(found < 0)), key=str)
        return [key if len(key) > 1 else key[0] for key in absent]

    def position(self, key: Any) -> int:
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) == len(self.labels) and all(np.ndim(part) == 0 for part in parts):
            codes = [
                own.find(as_array([part])) for own, part in zip(self.labels, parts, strict=True)
            ]
            if (found := int(self.find(codes)[0])) >= 0:
                return found
        raise KeyError(key)


@dataclass(frozen=True, eq=False)
class Slots:
    """Gives each row of a fit its group. It travels to Dask's workers, so it has no labels."""

    ranks: tuple[Integers | None, ...]  # of each column's codes, if they are in a declared order
    counts: tuple[int, ...]
    cells: Integers | None = None

    def __len__(self) -> int:
        return self.counts[0] if self.cells is None else len(self.cells)

    def __call__(self, block: Block) -> Integers:
        """A row that does not count may get any group."""
        cells = self.cells_of(block)
        if self.cells is None:
            return cells
        return np.asarray(self.cells.searchsorted(cells).clip(max=len(self.cells) - 1))

    def has_group(self, block: Block) -> Mask:
        """All the rows that count have one, and so do the others of their groups."""
        found = np.min(block.keys["by"], axis=0) >= 0
        if self.cells is not None:
            found &= self.cells[self(block)] == self.cells_of(block)
        return np.asarray(found)

    def cells_of(self, block: Block) -> Integers:
        known = (own.clip(min=0) if own.min(initial=0) < 0 else own for own in block.keys["by"])
        pairs = zip(self.ranks, known, strict=True)
        codes = tuple(own if ranks is None else ranks[own] for ranks, own in pairs)
        return np.asarray(codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, self.counts))


class _Cells:
    """The distinct ones. Parts are buffered, so that sorting is amortised."""

    def __init__(self) -> None:
        self.parts: list[Integers] = [np.empty(0, dtype=np.int64)]

    def add(self, cells: Integers) -> None:
        self.parts.append(cells)
        if sum(map(len, self.parts)) > 3 * len(self.parts[0]):
            self.parts = [self.result()]

    def merge(self, other: _Cells) -> None:
        self.add(other.result())

    def result(self) -> Integers:
        return np.unique(np.concatenate(self.parts))


def find_groups(engine: Engine, data: Dataset) -> tuple[Groups, Slots]:
    """Several columns take a pass, for the combinations that occur."""
    labels, ranks = [], []
    for found in data.key_labels["by"]:
        is_sorted = bool((found.values[:-1] <= found.values[1:]).all())
        order = None if is_sorted else found.values.argsort()
        labels.append(Labels(found.values if order is None else found.values[order]))
        ranks.append(None if order is None else order.argsort())
    slots = Slots(tuple(ranks), tuple(map(len, labels)))
    if len(labels) == 1:
        return Groups(tuple(labels), None), slots
    if math.prod(slots.counts) >= 2**63:
        raise ValueError("The columns of by have too many labels to combine. Join them into one.")

    def occupied(block: Block) -> Integers:
        return np.unique(slots.cells_of(block)[block.is_counted()])

    cells = engine.accumulate(data.source, occupied, _Cells, row_work=_ROW_WORK, keys=True).result()
    return Groups(tuple(labels), cells), replace(slots, cells=cells)
