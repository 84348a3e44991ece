"""The training rows of a transform, where they are lazy: each question about them is a pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._data.encoder import NUMPY_ENCODER, Encoder
from fastreg._data.formula.inputs import Input, Read
from fastreg._data.formula.observed import Bound, Observed, least_count
from fastreg._data.formula.streamed_quantiles import Fold, quantiles_in_passes
from fastreg._typing import Array, Floats

# One pass: it merges what a function gives for each part of the rows, or is None if there are none.
Pass = Callable[[Callable[[Read, Floats | None], Any]], Any]


@dataclass
class _Reduced:
    value: Any
    combine: Callable[[Any, Any], Any]

    def merge(self, other: _Reduced) -> None:
        self.value = self.combine(self.value, other.value)


@dataclass
class _Census:
    first: dict[Input, Array]
    n_rows: int
    weight: float

    def merge(self, other: _Census) -> None:
        self.n_rows += other.n_rows
        self.weight += other.weight


@dataclass
class StreamedRows:
    fold: Pass
    keys: Sequence[Input]  # all that will be loaded
    encoder: Encoder = NUMPY_ENCODER

    @cached_property
    def census(self) -> _Census | None:
        def count(read: Read, counts: Floats | None) -> _Census:
            inputs = {key: read(key) for key in self.keys}
            n_rows = len(inputs[self.keys[0]])
            first = {key: values[:1].copy() for key, values in inputs.items()}
            return _Census(first, n_rows, n_rows if counts is None else counts.sum())

        return self.fold(count)  # type: ignore[no-any-return]

    def load(self, keys: Sequence[Input]) -> Read:
        assert self.census
        return self.census.first.__getitem__

    def observer(self, bind: Callable[[Read], Bound]) -> Callable[[Callable[..., Any]], Observed]:
        assert self.census
        unit = least_count(self.census.weight / self.census.n_rows)

        def fold_of(select: Callable[[Bound], Floats]) -> Fold:
            return lambda function: self.fold(
                lambda read, n: function(select(bind(read)), None if n is None else n / unit)
            )

        size = self.census.weight / unit
        return lambda select: _Passes(fold_of(select), size)

    def any(self, holds: Callable[[Read], Any]) -> bool:
        return bool(self.fold(lambda read, _: _Reduced(bool(holds(read)), max)).value)


@dataclass(frozen=True)
class _Passes(Observed):
    fold: Fold
    total: float | None  # the size, if it is known

    @property
    def encoder(self) -> Encoder:
        return NUMPY_ENCODER

    def extremes(self) -> list[float]:
        def ends(x: Floats, _: Any) -> _Reduced:
            return _Reduced([x.min(initial=np.inf), (-x).min(initial=np.inf)], np.minimum)

        lower, upper = np.multiply(self.fold(ends).value, [1, -1])
        return [] if lower > upper else [lower, upper]

    def within(self, lower: float, upper: float) -> Observed:
        def select(x: Floats, counts: Floats | None) -> tuple[Floats, Floats | None]:
            inside = (x >= lower) & (x <= upper)
            return x[inside], None if counts is None else counts[inside]

        def fold(function: Callable[[Floats, Floats | None], Any]) -> Any:
            return self.fold(lambda *part: function(*select(*part)))

        return replace(self, fold=fold, total=None)

    def size(self) -> Any:
        return self.sum(np.ones_like) if self.total is None else np.float64(self.total)

    def sum(self, function: Callable[[Floats], Any]) -> Any:
        def of_part(x: Floats, counts: Floats | None) -> _Reduced:
            values = function(x)
            return _Reduced(np.sum(values if counts is None else values * counts, axis=-1), np.add)

        return self.fold(of_part).value

    def quantiles(self, levels: Floats, distinct: bool = False) -> Floats:
        return quantiles_in_passes(self.fold, levels, distinct)
