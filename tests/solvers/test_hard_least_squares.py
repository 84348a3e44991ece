"""Data on which least squares goes wrong elsewhere. Exact answers come from rational arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastreg import LinearRegression
from fastreg._engine import Engine
from fastreg.exceptions import RankWarning

mpmath = pytest.importorskip("mpmath")


def exact_fit(X, y, degree=1, intercept=True, alpha=0):
    """Coefficients, standard errors and sigma from the normal equations at 120 digits."""
    with mpmath.workdps(120):
        rows = [[mpmath.mpf(float(v)) ** k for k in range(1, degree + 1) for v in row] for row in X]
        A, b = mpmath.matrix([[1] * intercept + row for row in rows]), mpmath.matrix(y.tolist())
        ridge = mpmath.diag([0] * intercept + [alpha] * (A.cols - intercept))
        inverse = (A.T * A + ridge) ** -1
        coef = inverse * (A.T * b)
        sigma = mpmath.norm(b - A * coef) / mpmath.sqrt(A.rows - A.cols)
        stderr = [sigma * mpmath.sqrt(inverse[j, j]) for j in range(A.cols)]
        return np.array(list(coef), dtype=float), np.array(stderr, dtype=float), float(sigma)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def passes(monkeypatch):
    made, fold = [], Engine.fold
    monkeypatch.setattr(Engine, "fold", lambda *a, **k: made.append(1) or fold(*a, **k))
    return made


@pytest.mark.parametrize("noise", [1e3, 1.0, 1e-2])
def test_ordinary_data_takes_one_pass(backend, rng, passes, noise):
    X = rng.normal(size=(5000, 8)).cumsum(axis=1) * 10.0 ** np.arange(-4, 4) + 100
    y = X[:, 3:5] @ [3, 0.2] + 50 + noise * rng.normal(size=5000)
    LinearRegression(backend=backend).fit(X, y)
    assert len(passes) == 1


@pytest.mark.parametrize(("degree", "low", "high"), [(5, 0, 20), (10, -9, -3), (3, 1990, 2020)])
@pytest.mark.parametrize("noise", [1e-3, 1e5])
def test_high_polynomials_have_ten_digits(backend, rng, degree, low, high, noise):
    x = rng.uniform(low, high, (60, 1))
    y = np.sin(x[:, 0]) + noise * rng.normal(size=60)
    model = LinearRegression(degree=degree, backend=backend).fit(x, y)
    coef, stderr, _ = exact_fit(x, y, degree)
    assert_allclose(model.params_, coef, rtol=1e-10)
    assert_allclose(model.stderr_, stderr, rtol=1e-9)


def test_nearly_singular_columns_keep_their_rank(backend, rng):
    x = rng.uniform(-9, -3, (80, 1))
    X, y = x ** np.arange(1, 11), np.tanh(x[:, 0] + 6) + 0.003 * rng.normal(size=80)
    model = LinearRegression(backend=backend).fit(X, y)
    coef, stderr, _ = exact_fit(X, y)
    assert_allclose(model.params_, coef, rtol=1e-7)
    assert_allclose(model.stderr_, stderr, rtol=1e-7)


def test_small_coefficients_under_huge_residuals(backend):
    x = np.arange(21.0)[:, None]
    # Sixth differences are orthogonal to every quintic, so the coefficients are exactly 1.
    residual = np.convolve(np.arange(15) % 4 * 3001.0, [1, -6, 15, -20, 15, -6, 1])
    model = LinearRegression(degree=5, backend=backend).fit(
        x, (x ** np.arange(6)).sum(1) + residual
    )
    assert_allclose(model.params_, 1, rtol=1e-12)


@pytest.mark.parametrize("noise", [1e-3, 1e-6, 1e-10, 1e-14])
def test_a_nearly_exact_fit_has_the_right_sigma(backend, rng, noise):
    X = rng.integers(-1000, 1000, (100, 3)) / 512
    y = X @ [1, -2, 3] + 5 + noise * rng.normal(size=100)
    sigma = LinearRegression(backend=backend).fit(X, y).sigma_
    assert sigma == pytest.approx(exact_fit(X, y)[2], rel=1e-9, abs=0)


@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_fit_has_sigma_zero(backend, slope):
    x = np.arange(50.0)[:, None]
    model = LinearRegression(backend=backend).fit(x, slope * x[:, 0] + 3)
    assert_allclose(model.params_, [3, slope], rtol=1e-15)
    assert 0 <= model.sigma_ < 1e-20


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("dtype", [float, np.int64])
def test_timestamps(backend, rng, degree, dtype):
    t = np.arange(1000)[:, None]
    y, stamps = 0.01 * t[:, 0] + rng.normal(size=1000), (t + 1_700_000_000_000).astype(dtype)
    model = LinearRegression(degree=degree, backend=backend).fit(stamps, y)
    expected = np.polynomial.Polynomial.fit(t[:, 0], y, degree)
    assert model.coef_[-1] == pytest.approx(expected.convert().coef[-1], rel=1e-9)
    assert_allclose(model.predict(stamps), expected(t[:, 0]), atol=1e-10)


def test_timestamps_beside_a_column_of_ones(backend, rng):
    X = np.column_stack([np.ones(100), 1.7e12 + 10 * np.arange(100)])
    y = rng.normal(size=100)
    model = LinearRegression(fit_intercept=False, backend=backend).fit(X, y)
    coef, stderr, _ = exact_fit(X, y, intercept=False)
    assert_allclose(model.params_, coef, rtol=1e-10)
    assert_allclose(model.stderr_, stderr, rtol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("degree", "origin"), [(1, 0), (1, 1e9), (3, 5), (2, 1e6)])
def test_the_shift_does_not_change_the_penalty(backend, rng, intercept, degree, origin):
    x, y = origin + rng.normal(size=(40, 1)), rng.normal(size=40)
    model = LinearRegression(alpha=3, degree=degree, fit_intercept=intercept, backend=backend)
    assert_allclose(model.fit(x, y).params_, exact_fit(x, y, degree, intercept, 3)[0], rtol=1e-9)


def test_integer_powers_do_not_overflow(backend, rng):
    x, y = rng.integers(0, 127, (50, 1)).astype(np.int8), rng.normal(size=50)
    model = LinearRegression(degree=4, backend=backend).fit(x, y)
    assert_allclose(model.params_, exact_fit(x, y, 4)[0], rtol=1e-10)


@pytest.mark.slow
def test_float32_rows_are_summed_in_float64(backend, rng):
    X = (rng.normal(size=(1_000_000, 2)) * [1, 100]).astype(np.float32)
    y = (X @ [1, 0.01] + rng.normal(size=len(X))).astype(np.float32)
    wide = np.column_stack([np.ones(len(X)), X])
    expected = np.linalg.solve(wide.T @ wide, wide.T @ y)
    assert_allclose(LinearRegression(backend=backend).fit(X, y).params_, expected, rtol=1e-10)


def test_more_columns_than_rows(backend, rng):
    X, y = rng.normal(size=(6, 40)), rng.normal(size=6)
    with pytest.warns(RankWarning, match="'x5', 'x6'"):
        model = LinearRegression(backend=backend).fit(X, y)
    assert model.aliased_ == [f"x{j}" for j in range(5, 40)]
    assert_allclose(model.params_[:6], np.linalg.solve(np.c_[np.ones(6), X[:, :5]], y), rtol=1e-10)
    assert np.isnan(model.sigma_)


@pytest.mark.parametrize("alpha", [0, 2.5])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
def test_partial_fit_equals_one_fit(backend, rng, alpha, convert):
    X = rng.normal(size=(300, 4)) * (rng.random((300, 4)) < 0.3)
    X[:150, 1], X[:100, 3] = 0, X[:100, 2]  # aliased in the first batches only
    y, weights = X @ [1, 2, 3, 4] + 7 + rng.normal(size=300), rng.random(300)
    whole = LinearRegression(alpha=alpha, backend=backend).fit(X, y, weights)
    parts = LinearRegression(alpha=alpha, backend=backend)
    for rows in np.split(np.arange(300), [1, 3, 100, 150, 151]):
        parts.partial_fit(convert(X[rows]), y[rows], weights[rows])
    names = ["params_", "sigma_", "r2_", "r2_adj_", "n_obs_"]
    for name in names + ([] if alpha else ["cov_", "log_likelihood_"]):
        assert_allclose(getattr(parts, name), getattr(whole, name), rtol=1e-10)


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
def test_partial_fit_on_timestamps_one_row_at_a_time(backend, rng):
    x = 1.7e12 + 1000.0 * np.arange(60)[:, None]
    y, model = rng.normal(size=60), LinearRegression(degree=2, backend=backend)
    for row in range(60):
        model.partial_fit(x[row : row + 1], y[row : row + 1])
    coef, stderr, _ = exact_fit(x, y, 2)
    assert_allclose(model.params_, coef, rtol=1e-9)
    assert_allclose(model.stderr_, stderr, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.parametrize("degree", [4, 6])
def test_partial_fit_after_first_rows_whose_coefficients_are_huge(backend, rng, degree):
    x = np.append(np.linspace(1, 100, 8), rng.uniform(1, 1e4, 52))[:, None]
    y = np.log(x[:, 0]) + 0.1 * rng.normal(size=60)
    model = LinearRegression(degree=degree, backend=backend)
    model.partial_fit(x[:8], y[:8]).partial_fit(x[8:], y[8:])
    assert_allclose(model.params_, exact_fit(x, y, degree)[0], rtol=1e-9)


def test_partial_fit_refuses_a_changed_penalty(rng):
    model = LinearRegression().fit(rng.normal(size=(9, 2)), rng.normal(size=9))
    with pytest.raises(ValueError, match="alpha was 0"):
        model.set_params(alpha=1).partial_fit(np.ones((1, 2)), [1])
