"""Checks of the estimators' parameters, and of the size of the problem that they imply."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

MAX_COEFFICIENTS = 20_000
MAX_POLYNOMIAL_TERMS = 100_000
_MATRICES_HELD = 6


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_flag(name: str, value: Any) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")


def check_integer(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value!r}.")


def check_number(name: str, value: Any, *, positive: bool = False) -> None:
    """A finite number that is at least zero, or above it."""
    if isinstance(value, bool) or not isinstance(value, float | int | Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value) or value < 0 or (positive and value == 0):
        bound = "above" if positive else "at least"
        raise ValueError(f"{name} must be finite and {bound} 0, not {value!r}.")


def check_level(level: Any) -> None:
    check_number("level", level)
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")


def check_polynomial_size(n_inputs: int, degree: int, n_terms: int) -> None:
    if degree > 1 and n_terms > MAX_POLYNOMIAL_TERMS:
        count = f"{n_terms:,}" if n_terms <= 10**18 else "over 1e18"
        raise ValueError(
            f"{n_inputs:,} columns at degree {degree} make {count} terms. The limit is "
            f"{MAX_POLYNOMIAL_TERMS:,}. Use fewer columns or a lower degree."
        )


def check_matrix_size(n_coefficients: int) -> None:
    """Refuse a model whose Hessian is too large, before anything is allocated."""
    limit, reason = MAX_COEFFICIENTS, ""
    if n_coefficients > 1000 and hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if (fitting := math.isqrt(memory // (8 * _MATRICES_HELD))) < limit:
            limit, reason = fitting, f" with this machine's {memory / 1e9:.0f} GB of memory"
    if n_coefficients > limit:
        raise ValueError(
            f"The model has {n_coefficients:,} coefficients, so each of its matrices would take "
            f"{8 * n_coefficients**2 // 10**8 / 10:,} GB. The limit is {limit:,} coefficients"
            f"{reason}. Use fewer columns or levels, a lower degree, or gradient descent."
        )


def generator_of(random_state: Any) -> np.random.Generator:
    """A legacy `RandomState` seeds a generator, and moves on, as scikit-learn expects."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31, size=4, dtype=np.int64)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise type(error)(
            "random_state must be an integer of at least 0, a Generator, a RandomState or None, "
            f"not {random_state!r}."
        ) from None
