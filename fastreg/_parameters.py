"""Checks of the estimators' parameters, and of the problem that they and the data imply."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastreg._data import Basis, Dataset, Layout
from fastreg._memory import ALWAYS_FITS, check_memory, gigabytes, usable_memory
from fastreg._typing import Array
from fastreg._warnings import warn

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")
MAX_COEFFICIENTS = 20_000
MAX_POLYNOMIAL_TERMS = 100_000
_MATRICES_HELD = 6
_BYTES_PER_COEFFICIENT = 80.0
_MOST_RARE_CLASSES = 1000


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
    if level <= 0.1:  # statsmodels takes one less the level
        warn(
            f"level={level:g} asks for a {100 * level:g}% interval. For a {100 - 100 * level:g}% "
            f"one, pass {1 - level:g}: the level is the probability of covering."
        )


def check_cov_type(cov_type: Any, hac_lags: Any, cluster: Any) -> None:
    check_choice("cov_type", cov_type, COV_TYPES)
    for name, value, owner, place in (
        ("cluster", cluster, "cluster", "an argument of fit"),
        ("hac_lags", hac_lags, "HAC", "a parameter of the estimator"),
    ):
        if value is None and cov_type == owner:
            raise ValueError(f'cov_type="{owner}" needs `{name}`, {place}.')
        if value is not None and cov_type != owner:
            raise ValueError(
                f'`{name}` was given, but cov_type is "{cov_type}", which would ignore it. '
                f'Set cov_type="{owner}".'
            )
    if hac_lags is not None:
        check_integer("hac_lags", hac_lags, least=0)


def check_polynomial_size(n_inputs: int, degree: int, n_terms: int) -> None:
    if degree > 1 and n_terms > MAX_POLYNOMIAL_TERMS:
        count = f"{n_terms:,}" if n_terms <= 10**18 else "over 1e18"
        raise ValueError(
            f"{n_inputs:,} columns at degree {degree} make {count} terms. The limit is "
            f"{MAX_POLYNOMIAL_TERMS:,}. Use fewer columns or a lower degree."
        )


def checked_raw_basis(data: Dataset, layout: Layout, n_outputs: int = 1) -> Basis:
    """The unshifted basis of a model that holds no Hessian, unless it has too many terms."""
    schema, shift = data.schema, np.zeros(len(data.schema.dense_names))
    basis = Basis(schema.intercept, shift, layout.degree, schema.design.n_sparse)
    check_polynomial_size(len(shift), basis.degree, basis.n_dense)
    size = n_outputs * basis.size
    check_memory(f"{size:,} coefficients", _BYTES_PER_COEFFICIENT * size, "Use fewer columns.")
    return basis


def check_matrix_size(n_coefficients: int) -> None:
    """Refuse a model whose Hessian is too large, before anything is allocated."""
    limit, reason = MAX_COEFFICIENTS, ""
    if 8 * _MATRICES_HELD * n_coefficients**2 > ALWAYS_FITS:
        memory = usable_memory()
        if (fitting := math.sqrt(memory / (8 * _MATRICES_HELD))) < limit:
            limit, reason = int(fitting), f" in the {gigabytes(memory)} that this process may use"
    if n_coefficients > limit:
        raise ValueError(
            f"The model has {n_coefficients:,} coefficients, so each of its matrices would take "
            f"{8 * n_coefficients**2 // 10**8 / 10:,} GB. The limit is {limit:,} coefficients"
            f"{reason}. Use fewer columns or levels, a lower degree, or gradient descent; or "
            'BayesianLogisticRegression(covariance="diagonal"). Linear and generalised linear '
            "models can absorb a categorical that is only controlled for: list it in absorb."
        )


def check_counts(data: Dataset) -> None:
    if not data.totals.response:
        raise ValueError("Every count in y is zero, so no rate can be estimated.")


def check_classes(data: Dataset, *, binary: bool, each_present: bool = True) -> Array:
    """The classes of y, which are 0 and 1 for counts of successes."""
    classes, totals = data.schema.classes, data.totals
    if classes is None:
        classes = np.arange(2)
        weights = np.array([totals.trials - totals.response, totals.response])
    else:
        weights = totals.class_weights
    if binary and len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} classes: use "
            "LogisticRegression, which fits them all."
        )
    if len(classes) < 2 or (each_present and np.count_nonzero(weights) < 2):
        only = classes[weights.argmax()]
        raise ValueError(f"y has only one class, {only}, among the rows of positive weight.")
    if each_present and not weights.all():
        raise ValueError(f"The class {classes[weights.argmin()]} has no row of positive weight.")
    return classes


def check_no_offset(data: Dataset, n_classes: int) -> None:
    if data.schema.has_offset:
        raise ValueError(
            f"offset needs two classes, but y has {n_classes}: one number for each row "
            "does not say which classes' odds it moves."
        )


def check_class_count(n_classes: int, n_rows: int) -> None:
    """A multinomial Hessian costs each row a number for each pair of classes."""
    if n_classes > max(_MOST_RARE_CLASSES, n_rows // 2):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, so it looks like an identifier or a "
            f"measurement. The limit is {_MOST_RARE_CLASSES:,} classes, or one for every two rows. "
            "Choose another outcome, or merge the rare classes."
        )
    check_memory(f"A fit of {n_classes:,} classes", 1000 * n_classes**2, "Merge the rare classes.")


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
