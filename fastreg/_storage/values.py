"""Python values as JSON. What JSON lacks is an object with one key: a tag that begins with "$"."""

import datetime
import math
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fastreg._storage.fields import UnknownNameError
from fastreg._typing import Array

_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
# Each tag's type, how it becomes a simpler value, and how it comes back. Subclasses come first.
_SIMPLE: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$float": (float, str, float),  # NaN and the infinities
    "$decimal": (Decimal, str, Decimal),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
    "$datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "$date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "$time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "$timedelta": (
        datetime.timedelta,
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    "$tuple": (tuple, list, tuple),
    "$set": (set, partial(sorted, key=repr), set),
    "$frozenset": (frozenset, partial(sorted, key=repr), frozenset),
    "$range": (range, lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    "$random_state": (
        np.random.RandomState,
        lambda generator: generator.get_state(legacy=False),
        lambda state: _random_state(state),  # noqa: PLW0108 - defined below
    ),
    "$generator": (
        np.random.Generator,
        lambda generator: generator.bit_generator.state,
        lambda state: np.random.Generator(_bit_generator(state)),
    ),
}


def encode(value: Any, arrays: list[Array]) -> Any:
    """Arrays of numbers are appended to `arrays`, and named by their position."""
    if isinstance(value, np.generic):
        item = float(value) if isinstance(value, np.floating) else value.item()
        return {"$scalar": [value.dtype.str, encode(item, arrays)]}
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    for tag, (kind, simplify, _) in _SIMPLE.items():
        if isinstance(value, kind):
            return {tag: encode(simplify(value), arrays)}
    if _is_read_by_label(value):
        return _encode_mapping(dict(value), arrays)
    if hasattr(value, "__array__"):
        return _encode_array(np.asarray(value), arrays)
    if isinstance(value, Collection):
        return [encode(item, arrays) for item in value]
    raise TypeError(f"a {type(value).__qualname__} has no saved form")


def decode(saved: Any, array: Callable[[int], Array]) -> Any:
    if isinstance(saved, list):
        return [decode(item, array) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if not any(key.startswith("$") for key in saved):
        return {key: decode(item, array) for key, item in saved.items()}
    ((tag, contents),) = saved.items()
    contents = decode(contents, array)
    if tag in _SIMPLE:
        return _SIMPLE[tag][2](contents)
    match tag:
        case "$pairs":
            return dict(contents)
        case "$array":
            return array(contents)
        case "$upper":
            return lapack.dtpttr(*contents)[0]
        case "$scalar":
            dtype, item = contents
            return np.array(item, dtype)[()]
        case "$strings":
            return np.array(contents, dtype=object)
        case "$objects":
            shape, items = contents
            return np.fromiter(items, object, len(items)).reshape(shape)
    raise UnknownNameError(tag)


def _encode_mapping(values: dict[Any, Any], arrays: list[Array]) -> dict[str, Any]:
    if not all(type(key) is str and not key.startswith("$") for key in values):
        return {"$pairs": encode([list(pair) for pair in values.items()], arrays)}
    encoded = {}
    for name, value in values.items():
        try:
            encoded[name] = encode(value, arrays)
        except TypeError as error:
            raise TypeError(f"in {name}, {error}") from None
    return encoded


def _encode_array(array: Array, arrays: list[Array]) -> dict[str, Any]:
    if array.dtype.hasobject:
        items = array.ravel().tolist()
        if array.ndim == 1 and all(type(item) is str for item in items):
            return {"$strings": items}
        return {"$objects": [list(array.shape), encode(items, arrays)]}
    if _is_upper_factor(array):
        return {"$upper": [len(array), _encode_array(lapack.dtrttp(array)[0], arrays)]}
    arrays.append(array)
    return {"$array": len(arrays) - 1}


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
