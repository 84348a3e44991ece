"""Separation on small, awkward data, against a linear programme."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import null_space
from scipy.optimize import linprog
from sklearn.datasets import load_digits
from textbook import ESTIMATORS, response, with_ones

from fastreg._solvers.start import choose_start
from fastreg.exceptions import SeparationWarning

HARD = [178, 205, 214, 313, 372, 391, 405]
BEYOND_ROUNDING = [28, 51, 408, 495]


def problem(seed):
    rng, family = np.random.default_rng(seed), ["logistic", "multinomial", "poisson"][seed % 3]
    n = rng.choice([15, 30, 80])
    x = rng.normal(size=n) if seed % 2 else rng.integers(-2, 3, n)
    X = np.c_[x, rng.random(n) < 0.15, rng.random(n) < 0.3, rng.standard_cauchy(n).round(2)]
    eta = X @ (rng.normal(size=4) * [1, 1, 1, 0.1]) * rng.choice([0.5, 2, 5])
    if family == "logistic":
        return family, X, (rng.logistic(eta) > 0).astype(int)
    if family == "poisson":
        return family, X, rng.poisson(np.exp(np.clip(eta - 1, -30, 8)))
    return family, X, (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1)


def unbounded(family, X, y):
    """The coefficients that are left free by the margins which no direction can raise."""
    if family == "poisson":
        margins = np.vstack([-X, X[y > 0]])
    else:
        y = np.unique(y, return_inverse=True)[1]
        unit = np.eye(y.max() + 1)[:, 1:]
        margins = np.vstack([np.kron(unit[c] - unit, x) for x, c in zip(X, y, strict=True)])
    m, p = margins.shape
    bounds = [(None, None)] * p + [(0, 1)] * m
    gains = linprog(
        np.repeat([0, -1], [p, m]), np.c_[-margins, np.eye(m)], np.zeros(m), bounds=bounds
    )
    return np.abs(null_space(margins[gains.x[p:] < 0.5])).sum(axis=1) > 1e-8


def diagnose(seed, backend):
    family, X, y = problem(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = ESTIMATORS[family](backend=backend).fit(X, y)
    expected = unbounded(family, with_ones(X), y)
    assert [warning.category for warning in caught] == [SeparationWarning] * int(expected.any())
    return np.isnan(model.stderr_).ravel(), expected


def seeds(count):
    """A range of seeds and the known hard ones, wherever X has full rank and y varies."""
    reason = "a finite optimum whose probabilities round to 0 or 1 is taken for separation"
    for seed in sorted({*range(count), *HARD, *BEYOND_ROUNDING}):
        marks = [pytest.mark.slow] * (20 <= seed < count)
        marks += [pytest.mark.xfail(reason=reason, strict=True)] * (seed in BEYOND_ROUNDING)
        _, X, y = problem(seed)
        if np.ptp(y) and np.linalg.matrix_rank(with_ones(X)) > X.shape[1]:
            yield pytest.param(seed, marks=marks)


@pytest.mark.parametrize("seed", list(seeds(120)))
def test_exactly_the_unbounded_coefficients_are_named(backend, seed):
    np.testing.assert_array_equal(*diagnose(seed, backend))


@pytest.mark.parametrize("seed", BEYOND_ROUNDING)
def test_no_unbounded_coefficient_is_missed_where_too_many_are_named(backend, seed):
    found, expected = diagnose(seed, backend)
    assert found[expected].all()
    assert not found.all()


@pytest.mark.parametrize("far", [1e4, 1e9])
def test_an_outlier_does_not_share_the_blame(backend, far):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=500), np.arange(500) < 5])
    y = (X[:, 0] > rng.logistic(size=500)) & (X[:, 1] == 0)
    X[-1, 0], y[-1] = far, True
    with pytest.warns(SeparationWarning):
        model = ESTIMATORS["logistic"](backend=backend).fit(X, y)
    expected = ESTIMATORS["logistic"]().fit(X[5:-1, :1], y[5:-1]).stderr_
    np.testing.assert_allclose(model.stderr_, [*expected, np.nan], rtol=1e-6)


@pytest.mark.parametrize("gap", [1e-3, 1e-6, 1e-8])
@pytest.mark.parametrize("family", ["logistic", "poisson", "multinomial"])
def test_a_near_copy_does_not_hide_the_separating_column(backend, family, gap):
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=500), np.arange(500) < 25
    X = np.column_stack([x, level, level + gap * rng.normal(size=500)])
    with pytest.warns(SeparationWarning):
        model = ESTIMATORS[family](backend=backend).fit(X, response(family, x, rng)["y"] * ~level)
    assert model.separated_ == ["x1"]


def test_separated_rows_leave_no_trace_in_the_other_errors(backend):
    x, y = np.tile([-1.0, -1, 1, 1], 100), np.tile([0, 1], 200)
    separated = np.arange(400) < 40
    X = np.column_stack([x * np.where(separated, 1e4, 1), separated])
    with pytest.warns(SeparationWarning):
        model = ESTIMATORS["logistic"](backend=backend).fit(X, y * ~separated)
    np.testing.assert_allclose(model.stderr_, [2 / 360**0.5, 2 / 360**0.5, np.nan], rtol=1e-5)


@pytest.mark.parametrize("coef", [-715, -800])
def test_a_step_so_long_that_the_curvature_underflows(backend, monkeypatch, coef):
    def far_start(*arguments):
        start = choose_start(*arguments)
        return start._replace(point=start.objective.at(np.array([0, 1.0, coef])), exact=False)

    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=500), np.arange(500) < 5])
    y, model = (X[:, 0] > rng.logistic(size=500)) & (X[:, 1] == 0), ESTIMATORS["logistic"]
    expected = model().fit(X[5:, :1], y[5:]).stderr_
    monkeypatch.setattr("fastreg._solvers.glm.choose_start", far_start)
    with pytest.warns(SeparationWarning):
        found = model(backend=backend).fit(X, y).stderr_
    np.testing.assert_allclose(found, [*expected, np.nan], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_reference", [False, True])
def test_a_rare_level_that_the_other_columns_already_predict(backend, convert, is_reference):
    rng = np.random.default_rng(0)
    x, rare = np.sort(rng.normal(size=400_000)), np.arange(400_000) >= 399_994
    levels = np.eye(2)[rng.integers(2, size=len(x))] * ~rare[:, None]
    X = np.column_stack([x, levels[:, 0], levels[:, 1] if is_reference else rare])
    with pytest.warns(SeparationWarning):
        model = ESTIMATORS["logistic"](backend=backend).fit(convert(X), rng.logistic(30 * x) > 0)
    assert model.separated_ == (["Intercept", "x1", "x2"] if is_reference else ["x2"])


@pytest.mark.slow
def test_complete_separation_of_many_classes_leaves_no_standard_error():
    X, y = load_digits(return_X_y=True)
    with pytest.warns(SeparationWarning):
        model = ESTIMATORS["multinomial"]().fit(X[:, X.any(axis=0)], y)
    assert (model.predict(X[:, X.any(axis=0)]) == y).all()
    assert np.isnan(model.stderr_).all()


def test_rows_that_an_offset_misfits_are_not_taken_for_separated_ones(backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y, model = X[:, 1] > rng.logistic(size=200), ESTIMATORS["logistic"](backend=backend)
    expected = model.fit(X, y).params_ - [0, 0, 1000]
    np.testing.assert_allclose(model.fit(X, y, offset=1000 * X[:, 1]).params_, expected)
