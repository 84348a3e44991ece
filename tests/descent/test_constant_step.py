"""A numeric `learning_rate`: the textbook update, and what happens when it is too large."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import make_regression

from fastreg import (
    GradientDescentClassifier,
    GradientDescentRegressor,
    LinearRegression,
    LogisticRegression,
)
from fastreg.exceptions import ConvergenceWarning, DivergenceError, SeparationWarning

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3)) * (RNG.random((150, 3)) < [1, 0.3, 0.3])
REAL = X @ [1, -2, 0.5] + 1 + RNG.normal(size=150)
WEIGHTS, OFFSET = RNG.random(150) * 5, RNG.normal(size=150)
MODELS = [(GradientDescentRegressor, REAL), (GradientDescentClassifier, REAL > 1)]


def test_the_worked_example_in_two_columns(backend):
    X, y = make_regression(1000, 2, n_informative=2, noise=1, bias=10, random_state=42)
    model = GradientDescentRegressor(
        batch_size=None, learning_rate=0.1, max_iter=100, tol=None, backend=backend
    )
    assert_allclose(
        model.fit(X, y).params_, [10.00156877, 40.74650082, 6.62076534], atol=1e-6, rtol=0
    )


def test_the_worked_example_of_a_path(backend):
    X, y = make_regression(100, 1, n_informative=1, noise=0, bias=0, random_state=42)
    model = GradientDescentRegressor(
        batch_size=None, learning_rate=0.1, max_iter=100, tol=None, backend=backend
    )
    model.set_params(fit_intercept=False, record_path=True).fit(X, y, coef_init=[-5])
    expected = [2.73384129, 9.18803147, 14.57430322, 41.74109966]
    assert_allclose(model.params_path_[[0, 1, 2, 99], 0], expected, rtol=0, atol=1e-8)
    assert_allclose(model.loss_path_, ((y - model.params_path_ @ X.T) ** 2).mean(axis=1), 1e-6)
    assert model.n_iter_ == 100


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1, 32, None])
@pytest.mark.parametrize(("kind", "y"), MODELS)
def test_the_update_is_the_textbook_one(backend, kind, y, size, convert):
    model = kind(batch_size=size, learning_rate=0.03, alpha=4, max_iter=3, tol=None, shuffle=False)
    start = np.array([0.5, 0, 1, -1])
    model.set_params(backend=backend).fit(convert(X), y, WEIGHTS, offset=OFFSET, coef_init=start)

    design, theta, size = np.column_stack([np.ones(150), X]), start.copy(), size or 150
    for first in 3 * list(range(0, 150, size)):
        rows = slice(first, first + size)
        eta = design[rows] @ theta + OFFSET[rows]
        errors = WEIGHTS[rows] / WEIGHTS.mean() * ((eta if y is REAL else expit(eta)) - y[rows])
        gradient = errors @ design[rows] / len(eta) + 4 * theta * [0, 1, 1, 1] / WEIGHTS.sum()
        theta -= 0.03 * (2 if y is REAL else 1) * gradient
    assert_allclose(model.params_, theta, rtol=1e-11)


@pytest.mark.parametrize(("kind", "y"), MODELS)
def test_partial_fits_make_an_epoch(kind, y):
    whole = kind(learning_rate=0.02, max_iter=1, tol=None, shuffle=False).fit(X, y)
    parts = kind(learning_rate=0.02, shuffle=False)
    for rows in np.split(np.arange(150), [20, 21, 90]):
        parts.partial_fit(X[rows], y[rows])
    assert_allclose(parts.params_, whole.params_, rtol=1e-12)
    assert (parts.n_obs_, parts.n_iter_) == (150, 4)


def test_the_penalty_of_partial_fit_is_spread_over_the_weight_so_far():
    model = GradientDescentRegressor(batch_size=None, learning_rate=0.1, alpha=30.0)
    theta = model.partial_fit(X[:100], REAL[:100]).params_
    design = np.column_stack([np.ones(50), X[100:]])
    gradient = 2 * (design @ theta - REAL[100:]) @ design / 50 + 2 * 30 * theta * [0, 1, 1, 1] / 150
    assert_allclose(model.partial_fit(X[100:], REAL[100:]).params_, theta - 0.1 * gradient)


@pytest.mark.parametrize("tol", [None, 1e-5])
@pytest.mark.parametrize("size", [1, 10, None])
@pytest.mark.parametrize(("kind", "y"), MODELS)
def test_too_large_a_step_suggests_one_that_works(backend, kind, y, size, tol):
    model = kind(batch_size=size, learning_rate=1.0, max_iter=20, tol=tol, random_state=0)
    with pytest.raises(DivergenceError, match="learning_rate=1 is too large") as caught:
        model.set_params(backend=backend).fit(100 * X, y)
    assert not hasattr(model, "params_")
    step = float(re.search(r"Try learning_rate=([^,]+),", str(caught.value))[1])
    model.set_params(learning_rate=step, tol=None, record_path=True).fit(100 * X, y)
    assert model.loss_path_[-1] < (np.mean(y**2) if y is REAL else np.log(2))


def test_a_step_just_past_the_limit_is_caught():
    design = np.column_stack([np.ones(150), X])
    limit = 1 / np.linalg.eigvalsh(design.T @ design / 150)[-1]
    model = GradientDescentRegressor(batch_size=None, learning_rate=0.99 * limit)
    assert_allclose(model.fit(X, REAL).params_, np.linalg.lstsq(design, REAL, None)[0], atol=1e-4)
    with pytest.raises(DivergenceError):
        model.set_params(learning_rate=1.001 * limit, tol=None).fit(X, REAL)


def test_slow_divergence_across_partial_fits_is_caught_and_changes_nothing():
    model, before = GradientDescentRegressor(batch_size=None, learning_rate=1.1), None
    with pytest.raises(DivergenceError):  # noqa: PT012
        for _ in range(50):
            before = model.partial_fit(X, REAL).params_
    assert model.params_ is before


@pytest.mark.parametrize("size", [1, 16])
@pytest.mark.parametrize(("kind", "y"), MODELS)
def test_the_suggested_step_settles_within_sampling_error(kind, y, size):
    model = kind(batch_size=size, learning_rate=1e4, random_state=0)
    with pytest.raises(DivergenceError) as caught:
        model.fit(X, y)
    step = float(re.search(r"Try learning_rate=([^,]+),", str(caught.value))[1])
    assert model.set_params(learning_rate=step).fit(X, y).converged_
    exact = (LinearRegression if y is REAL else LogisticRegression)().fit(X, y)
    error = model.params_ - exact.params_
    assert error @ np.linalg.solve(exact.cov_, error) < 4  # the mean of χ² with four terms


@pytest.mark.parametrize(("kind", "y", "step"), [(*MODELS[0], 0.08), (*MODELS[1], 2.0)])
def test_steps_that_hover_beyond_sampling_error_are_not_called_converged(kind, y, step):
    model = kind(learning_rate=step, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Lower learning_rate"):
        model.fit(np.tile(X, (4, 1)), np.tile(y, 4))
    assert not model.converged_


@pytest.mark.parametrize("size", [1, None])
def test_a_step_too_small_for_some_columns_is_not_called_converged(size):
    model = GradientDescentRegressor(batch_size=size, learning_rate=1e-10, max_iter=50)
    with pytest.warns(ConvergenceWarning, match='learning_rate="auto"'):
        model.set_params(random_state=0).fit(X * [1, 1, 1e4], REAL)
    assert not model.converged_


def test_one_noisy_term_does_not_hide_among_many_quiet_ones():
    rng = np.random.default_rng(0)
    quiet, loud, y = (
        rng.normal(size=(2000, 60)) / 5,
        rng.normal(size=(2000, 1)),
        rng.normal(size=2000),
    )
    columns = np.hstack([quiet, 3 * loud])
    model = GradientDescentRegressor(batch_size=50, learning_rate=0.06, shuffle=False)
    with pytest.warns(ConvergenceWarning):
        model.fit(columns, y)
    exact = LinearRegression().fit(columns, y)
    error = model.params_ - exact.params_
    assert error @ np.linalg.solve(exact.cov_, error) < 62
    assert abs(error[-1]) > 2 * exact.stderr_[-1]


@pytest.mark.parametrize("seed", range(3))
def test_noisy_steps_on_separable_classes_are_not_called_converged(seed):
    model = GradientDescentClassifier(learning_rate=1.0, max_iter=200, random_state=seed)
    with pytest.warns((ConvergenceWarning, SeparationWarning)):
        model.fit(X, X @ [1, -2, 0.5] > 0)
    assert not model.converged_
