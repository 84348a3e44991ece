"""Compare two models, or the answers of one with those on record."""

import copy
import dataclasses

import numpy as np
from sklearn.base import BaseEstimator

from fastreg._term_table import TermTable


def assert_identical(found, expected, path="model"):
    """Equal in type and in every bit, all the way down."""
    assert type(found) is type(expected), path
    if isinstance(expected, BaseEstimator):
        assert_identical(found.get_params(deep=False), expected.get_params(deep=False), path)
        for name in vars(expected).keys() - {"_fitted_names"}:
            assert_identical(getattr(found, name), vars(expected)[name], f"{path}.{name}")
    elif isinstance(expected, TermTable):
        assert_identical(*(each.take(np.arange(each.shape[0])) for each in (found, expected)), path)
    elif dataclasses.is_dataclass(expected):
        for name in (
            field.name for field in dataclasses.fields(expected) if field.init and field.compare
        ):
            assert_identical(getattr(found, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, dict):
        assert_identical(list(found), list(expected), path)
        for key, value in expected.items():
            assert_identical(found[key], value, f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair, path)
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), path
        if expected.dtype == object:
            assert_identical(found.tolist(), expected.tolist(), path)
        else:
            assert found.tobytes() == expected.tobytes(), path
    elif isinstance(expected, np.random.RandomState | np.random.Generator):
        assert copy.deepcopy(found).normal() == copy.deepcopy(expected).normal()
    else:
        assert found == expected or repr(found) == repr(expected), path


def assert_agrees(found, recorded, rtol, path=""):
    """Plain values. A dict may have gained keys, and a number may be off by rounding."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert key in found, f"{path}/{key}"
            assert_agrees(found[key], value, rtol, f"{path}/{key}")
    elif _is_numeric(recorded):
        size = np.abs(recorded, where=np.isfinite(recorded), out=np.zeros(np.shape(recorded)))
        assert np.shape(found) == np.shape(recorded), path
        atol = rtol * size.max(initial=0) / 100
        assert np.allclose(found, recorded, rtol, atol, equal_nan=True), (path, found, recorded)
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), (path, found, recorded)
        for pair in zip(found, recorded, strict=True):
            assert_agrees(*pair, rtol, path)
    else:
        assert found == recorded, (path, found, recorded)


def _is_numeric(value):
    if isinstance(value, list):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, float)
