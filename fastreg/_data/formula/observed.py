"""The training rows as a transform sees them, and their form in memory."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from fastreg._data.columns.column import CHUNK_ROWS, chunks
from fastreg._data.encoder import Encoder, Workers
from fastreg._data.formula.inputs import Input, Read
from fastreg._data.formula.quantiles import quantiles, weighted_quantiles
from fastreg._typing import Array, Floats

Bound = TypeVar("Bound")


class Observed(ABC):
    """A transform's first argument in the training rows."""

    @property
    @abstractmethod
    def encoder(self) -> Encoder: ...

    @abstractmethod
    def extremes(self) -> list[float]:
        """The least and the greatest value, if there is any."""

    @abstractmethod
    def within(self, lower: float, upper: float) -> Observed: ...

    @abstractmethod
    def size(self) -> Any: ...

    @abstractmethod
    def sum(self, function: Callable[[Floats], Any]) -> Any:
        """Over the rows, which are the last axis of what `function` gives."""

    @abstractmethod
    def quantiles(self, levels: Floats, distinct: bool = False) -> Floats:
        """Of the rows, each as often as it counts; or of the `distinct` values."""

    def finite_extremes(self) -> list[float]:
        if not np.isfinite(ends := self.extremes()).all():
            raise ValueError("its argument is NaN or infinite in some rows.")
        return ends


class TrainingRows(Protocol):
    @property
    def encoder(self) -> Encoder: ...

    def load(self, keys: Sequence[Input]) -> Read:
        """Check these inputs, and give their first row."""

    def observer(self, bind: Callable[[Read], Bound]) -> Callable[[Callable[..., Any]], Observed]:
        """What observes `select(bind(part))` in the parts of the rows, for any `select`."""

    def any(self, holds: Callable[[Read], Any]) -> bool:
        """Whether this holds for some part of the rows."""


@dataclass
class HeldRows:
    """Rows in memory, each taken `counts` times."""

    read: Read
    counts: Floats | None
    workers: Workers
    _inputs: dict[Input, Array] = field(default_factory=dict)

    @property
    def encoder(self) -> Encoder:
        return self.workers.encoder

    def load(self, keys: Sequence[Input]) -> Read:
        self._inputs = {key: self.read(key) for key in keys}
        return self._part(slice(0, 1))

    def observer(self, bind: Callable[[Read], Bound]) -> Callable[[Callable[..., Any]], Observed]:
        n_rows = max(map(len, self._inputs.values()), default=1)
        # Each part holds the GIL for a while, so they grow more slowly in number than the rows.
        parts = list(chunks(n_rows, max(CHUNK_ROWS, 100 * math.isqrt(n_rows))))
        bound, counts = self.workers.map(lambda rows: bind(self._part(rows)), parts), None
        if self.counts is not None:
            scaled = self.counts / least_count(self.counts.mean())
            counts = [scaled[rows] for rows in parts]
        return lambda select: _Parts([*map(select, bound)], counts, self.workers)

    def any(self, holds: Callable[[Read], Any]) -> bool:
        return bool(holds(self.read))

    def _part(self, rows: slice) -> Read:
        return lambda key: self._inputs[key][rows]


def least_count(mean_weight: float) -> float:
    """The weight of one row. Small weights could add up to fewer rows than a variance needs."""
    return min(mean_weight, 1.0)


@dataclass(frozen=True)
class _Parts(Observed):
    parts: list[Floats]
    counts: list[Floats] | None  # how often each row is taken
    workers: Workers

    @property
    def encoder(self) -> Encoder:
        return self.workers.encoder

    def extremes(self) -> list[float]:
        ends = self.workers.map(lambda x: (x.min(), x.max()), [x for x in self.parts if len(x)])
        return [np.min(ends), np.max(ends)] if ends else []

    def within(self, lower: float, upper: float) -> Observed:
        def select(k: int) -> tuple[Floats, Any]:
            x, counts = self.parts[k], self.counts and self.counts[k]
            if (inside := (x >= lower) & (x <= upper)).all():
                return x, counts
            return x[inside], self.counts and self.counts[k][inside]

        parts, counts = zip(*self.workers.map(select, range(len(self.parts))), strict=True)
        return replace(self, parts=list(parts), counts=self.counts and list(counts))

    def size(self) -> Any:
        return np.float64(sum(map(np.sum, self.counts) if self.counts else map(len, self.parts)))

    def sum(self, function: Callable[[Floats], Any]) -> Any:
        def of_part(k: int) -> Any:
            values = function(self.parts[k])
            return np.sum(values * self.counts[k] if self.counts else values, axis=-1)

        return np.sum(self.workers.map(of_part, range(len(self.parts))), axis=0)

    def quantiles(self, levels: Floats, distinct: bool = False) -> Floats:
        if self.counts and not distinct:
            x, counts = np.concatenate(self.parts), np.concatenate(self.counts)
            return weighted_quantiles(x, counts, levels)
        return quantiles(self.parts, levels, self.workers, distinct)
