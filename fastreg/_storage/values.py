"""Python values as JSON. What JSON lacks is an object with one key, its tag."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from decimal import Decimal
from enum import Enum
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastreg._storage.tags import ESTIMATORS, RECORDS
from fastreg._typing import Array

_PLACES = ESTIMATORS | RECORDS
_TAGS = {place: tag for tag, place in _PLACES.items()}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
# Each tag's type, how it becomes a simpler value, and how it comes back. Subclasses come first.
_SIMPLE: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, str, float),  # NaN and the infinities
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "frozenset": (frozenset, list, frozenset),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    "random_state": (
        np.random.RandomState,
        lambda generator: generator.get_state(legacy=False),
        lambda state: _random_state(state),  # noqa: PLW0108 - defined below
    ),
    "generator": (
        np.random.Generator,
        lambda generator: generator.bit_generator.state,
        lambda state: np.random.Generator(_bit_generator(state)),
    ),
}


class UnknownNameError(LookupError):
    """The file names a type, a field or a parameter that this version does not have."""


@dataclass
class Writer:
    """Arrays of numbers are set aside in `arrays`, each once, and named by their position."""

    arrays: list[Array] = field(default_factory=list)
    _positions: dict[int, int] = field(default_factory=dict)

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if tag := _TAGS.get(f"{type(value).__module__}:{type(value).__qualname__}"):
            return {tag: self._contents(tag, value)}
        if isinstance(value, np.generic):
            item = float(value) if isinstance(value, np.floating) else value.item()
            return {"scalar": [value.dtype.str, self.encode(item)]}
        if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        for tag, (kind, simplify, _) in _SIMPLE.items():
            if isinstance(value, kind):
                return {tag: self.encode(simplify(value))}
        if _is_read_by_label(value):
            value = dict(value)
            if all(type(key) is str for key in value):
                return {"dict": self._named(value)}
            return {"pairs": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        if isinstance(value, Collection):
            return [self.encode(item) for item in value]
        raise TypeError(f"a {type(value).__qualname__} has no saved form")

    def _contents(self, tag: str, value: Any) -> Any:
        if tag in ESTIMATORS:
            return {
                "parameters": self._named(value.get_params(deep=False)),
                "state": self._named(value._saved_state()),
            }
        if isinstance(value, Enum):
            return value.name
        return self._named({f.name: getattr(value, f.name) for f in fields(value) if f.init})

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        encoded = {}
        for name, value in values.items():
            try:
                encoded[name] = self.encode(value)
            except TypeError as error:
                raise TypeError(f"in {name}, {error}") from None
        return encoded

    def _array(self, array: Array) -> dict[str, Any]:
        if array.dtype.hasobject:
            return {"objects": [list(array.shape), self.encode(array.ravel().tolist())]}
        if _is_upper_factor(array):
            return {"upper": [len(array), self._array(lapack.dtrttp(array)[0])]}
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._positions[id(array)]}


@dataclass
class Reader:
    array: Callable[[int], Array]

    def decode(self, saved: Any) -> Any:
        if isinstance(saved, list):
            return [self.decode(item) for item in saved]
        if not isinstance(saved, dict):
            return saved
        ((tag, contents),) = saved.items()
        if tag in _SIMPLE:
            return _SIMPLE[tag][2](self.decode(contents))
        if tag in _PLACES:
            return self._instance(tag, contents)
        match tag:
            case "dict":
                return self._named(contents)
            case "pairs":
                return dict(self.decode(contents))
            case "array":
                return self.array(contents)
            case "upper":
                return lapack.dtpttr(*self.decode(contents))[0]
            case "scalar":
                dtype, item = self.decode(contents)
                return np.array(item, dtype)[()]
            case "objects":
                shape, items = self.decode(contents)
                return np.fromiter(items, object, len(items)).reshape(shape)
        raise UnknownNameError(tag)

    def _instance(self, tag: str, contents: Any) -> Any:
        kind = resolve_name(_PLACES[tag])
        if tag in ESTIMATORS:
            estimator = self._built(kind, tag, contents["parameters"])
            estimator._restore(self._named(contents["state"]))
            return estimator
        return kind[contents] if issubclass(kind, Enum) else self._built(kind, tag, contents)

    def _built(self, kind: Callable[..., Any], tag: str, arguments: dict[str, Any]) -> Any:
        if unknown := arguments.keys() - signature(kind).parameters.keys():
            raise UnknownNameError(f"{tag}.{min(unknown)}")
        return kind(**self._named(arguments))

    def _named(self, saved: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(value) for name, value in saved.items()}


def _is_read_by_label(value: Any) -> bool:
    """A mapping, or a Series such as a prior takes: not a mask, nor a list of columns."""
    if not (hasattr(value, "keys") and hasattr(value, "dtype")):
        return hasattr(value, "keys")
    return value.dtype.kind != "b" and all(isinstance(label, str) for label in dict(value))


def _is_upper_factor(array: Array) -> bool:
    """Whether it is a triangle as LAPACK leaves one, so that half of it restores every bit."""
    is_square = array.ndim == 2 and len(array) == array.shape[1] > 1
    if not (is_square and array.dtype == np.float64 and array.flags.f_contiguous):
        return False
    return not np.tril(array.view(np.int64), -1).any()


def _bit_generator(state: dict[str, Any]) -> Any:
    generator = _BIT_GENERATORS[state["bit_generator"]]()
    generator.state = state
    return generator


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)  # for the normal variate that it may hold in reserve
    return generator
