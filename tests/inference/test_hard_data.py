"""Numbers as users really have them, through each estimator's public results."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import ESTIMATORS, response

from fastreg.exceptions import RankWarning

pytestmark = pytest.mark.parametrize("family", ["linear", "logistic", "poisson"])


def problem(family, n_rows=1000):
    rng = np.random.default_rng(6)
    X = np.column_stack([rng.permutation(n_rows) % 1000, rng.random(n_rows) < 0.4])
    return X, response(family, X @ [0.001, -0.5], rng)["y"]


@pytest.mark.slow
def test_a_million_float32_rows(backend, family):
    X, y = problem(family, 1_000_000)
    single = np.float32((X + np.random.default_rng(0).normal(size=X.shape)) * [1 / 3, 1])
    found, expected = (
        ESTIMATORS[family](cov_type="HC1", backend=backend).fit(rows, y).conf_int()
        for rows in (single, single.astype(float))
    )
    assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize(("origin", "units"), [(1.7e12, [1, 1]), (0, [1e8, 1]), (0, [1, 1e-8])])
def test_origins_and_units(backend, family, cov_type, origin, units):
    X, y = problem(family)
    moved = X * units + [origin, 0]
    model = ESTIMATORS[family](cov_type=cov_type, backend=backend).fit(moved, y)
    expected = ESTIMATORS[family](cov_type=cov_type).fit(X, y)
    assert_allclose(model.conf_int()[1:].T * units, expected.conf_int()[1:].T, rtol=1e-9)
    assert_allclose(model.predict_interval(moved), expected.predict_interval(X), atol=1e-9)


@pytest.mark.parametrize(
    "extra", [lambda X: 1 - X[:, 1], lambda X: X[:, 0], lambda X: 0 * X[:, 0] + 7]
)
def test_an_aliased_column_is_as_if_absent(family, extra):
    X, y = problem(family)
    wider = np.column_stack([X, extra(X)])
    with pytest.warns(RankWarning, match="'x2'"):
        model = ESTIMATORS[family](cov_type="HC1").fit(wider, y)
    expected = ESTIMATORS[family](cov_type="HC1").fit(X, y)
    assert_allclose(model.stderr_, [*expected.stderr_, np.nan])
    assert_allclose(model.predict_interval(wider), expected.predict_interval(X))
    names = ["Intercept", "x1"]
    with warnings.catch_warnings(action="ignore", category=RankWarning):  # not always identified
        found = model.wald_test(names)
    assert found.statistic == pytest.approx(expected.wald_test(names).statistic)
    assert model.summary().statistics == pytest.approx(expected.summary().statistics)


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning")
def test_more_columns_than_rows(family):
    X = np.random.default_rng(0).normal(size=(4, 6))
    with pytest.warns(RankWarning, match="'x3', 'x4', 'x5'"):
        model = ESTIMATORS[family]().fit(X, [0, 1, 1, 0])
    assert_allclose(model.predict(X), [0, 1, 1, 0], atol=1e-8)
    assert "RankWarning" in str(model.summary())


def test_integer_powers_do_not_overflow(backend, family):
    X, y = problem(family)
    whole = X[:, :1].astype(np.int16) * 30
    model = ESTIMATORS[family](degree=5, fit_intercept=False, cov_type="HC0", backend=backend)
    expected = model.fit(whole.astype(float), y).conf_int()
    assert_allclose(model.fit(whole, y).conf_int(), expected, rtol=1e-9)


def test_bad_input_is_named_and_changes_nothing(family):
    X, y = problem(family)
    model = ESTIMATORS[family](cov_type="HC3").fit(X, y)
    before, last = str(model.summary()), np.arange(1000) == 999
    cases = [
        ((X + np.where(last[:, None], [0, np.nan], 0), y), r"column 1\) contains NaN at row 999"),
        ((X + np.where(last[:, None], [np.inf, 0], 0), y), r"column 0\) .* infinity .* row 999"),
        ((X, np.where(last, np.nan, y)), "y contains NaN.* row 999"),
        ((X, y, np.where(last, -1, 1)), "sample_weight must not be negative"),
        ((X, y, np.zeros(1000)), "zero weight"),
        ((X[:0], y[:0]), "no rows"),
        ((X, y[1:]), "inconsistent numbers"),
    ]
    if family == "logistic":
        cases.append(((X, 0 * y), "only one class"))
    for arguments, message in cases:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match=r"21,084,251 coefficients.*limit is"):
        model.set_params(degree=3).fit(np.zeros((1000, 500)), y)
    assert str(model.summary()) == before
