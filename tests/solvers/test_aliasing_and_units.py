"""What holds for every maximum-likelihood model: aliased columns are named, units do not matter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg.exceptions import RankWarning

pd = pytest.importorskip("pandas")
N = 400


@pytest.fixture(params=["linear", "logistic", "multinomial", "poisson"])
def case(request, backend):
    """A function that fits the model to given columns, and the three columns behind its y."""
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.normal(size=(N, 2)), rng.integers(2, size=N)])
    eta = X @ [0.5, -0.5, 0.4]
    estimator, y = {
        "linear": (LinearRegression, eta + rng.normal(size=N)),
        "logistic": (LogisticRegression, eta > rng.logistic(size=N)),
        "multinomial": (LogisticRegression, np.digitize(eta + rng.logistic(size=N), [-1, 1])),
        "poisson": (PoissonRegression, rng.poisson(np.exp(eta))),
    }[request.param]
    return lambda X, **options: estimator(backend=backend, **options).fit(X, y), X


@pytest.mark.parametrize(
    "make_extra",
    [
        lambda X: X[:, 0],
        lambda X: 1 - X[:, 2],
        lambda X: 0.1 * X[:, 0] - 1e3 * X[:, 1] + 7,
        lambda X: 1.7e9 + 1e-3 * X[:, 0],
        lambda X: np.full(N, 0.3),
        lambda X: np.where(X[:, 0] > 0, 0.1 + 0.2, 0.3),
        lambda X: np.zeros(N),
    ],
    ids=["duplicate", "dummies", "sum", "rounded copy", "constant", "rounded constant", "zero"],
)
def test_an_aliased_column_is_named_and_the_rest_is_as_without_it(case, make_extra):
    fit, X = case
    last = np.random.default_rng(2).normal(size=N)
    with pytest.warns(RankWarning, match="'x3'"):
        model = fit(np.column_stack([X, make_extra(X), last]))
    without = fit(np.column_stack([X, last]))
    assert model.aliased_ == ["x3"]
    assert (model.params_[..., 4] == 0).all()
    assert np.isnan(model.stderr_[..., 4]).all()
    assert_allclose(np.delete(model.params_, 4, axis=-1), without.params_, rtol=1e-9)
    assert_allclose(np.delete(model.stderr_, 4, axis=-1), without.stderr_, rtol=1e-9)
    assert model.aic_ == pytest.approx(without.aic_, rel=1e-12)


def test_powers_of_a_dummy_are_aliased(case):
    fit, X = case
    x, dummy = X[:, 0] + 3, X[:, 2] + 1
    with pytest.warns(RankWarning):
        model = fit(np.column_stack([x, dummy]), degree=2)
    assert model.aliased_ == ["x1^2"]
    expected = fit(np.column_stack([x, dummy, x**2, x * dummy]))
    assert_allclose(model.params_[..., :5], expected.params_, rtol=1e-9)


@pytest.mark.parametrize(
    ("columns", "aliased"),
    [("x g z", ["z"]), ("x z g", ["g[c]"]), ("g x h", ["h[v]"]), ("h g x", ["g[c]"])],
)
def test_the_later_column_goes_whether_numeric_or_categorical(case, columns, aliased):
    fit, X = case
    codes = np.arange(N) % 3
    frame = pd.DataFrame({"x": X[:, 0], "g": np.array(list("abc"))[codes], "z": 0.1 * codes})
    frame = frame.assign(h=np.array(list("uuv"))[codes])[columns.split()]
    with pytest.warns(RankWarning):
        model = fit(frame)
    assert model.aliased_ == aliased
    dummies = {f"{name}[{level}]": frame.get(name) == level for name, level in ("gb", "gc", "hv")}
    kept = [name for name in model.param_names_[1:] if name not in aliased]
    expected = fit(frame.assign(**dummies)[kept].to_numpy(float))
    assert_allclose(
        model.params_[..., ~np.isin(model.param_names_, aliased)], expected.params_, 1e-9
    )


def test_sparse_dummies_that_sum_to_one(case):
    fit, _ = case
    dummies = np.eye(5)[np.arange(N) % 5]
    with pytest.warns(RankWarning, match="'x4'"):
        model = fit(sparse.csr_array(dummies))
    assert_allclose(model.params_[..., :5], fit(dummies[:, :4]).params_, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("units", [[1e8, 1e-8, 1], [1e-8, 5e4, 1e8], [1e100, 1e-100, 1]])
@pytest.mark.parametrize("intercept", [True, False])
def test_units_only_rescale_the_fit(case, units, intercept):
    fit, X = case
    model, expected = fit(X * units, fit_intercept=intercept), fit(X, fit_intercept=intercept)
    assert_allclose(model.params_ * ([1] * intercept + units), expected.params_, rtol=1e-10)
    assert_allclose(model.stderr_ * ([1] * intercept + units), expected.stderr_, rtol=1e-10)


def test_an_origin_moves_only_the_intercept(case):
    fit, X = case
    X = np.round(300 * X)
    model, expected = fit(X + 1.7e12), fit(X)
    assert_allclose(model.params_[..., 1:], expected.params_[..., 1:], rtol=1e-10)
    assert_allclose(model.stderr_[..., 1:], expected.stderr_[..., 1:], rtol=1e-10)
    assert_allclose(model.predict(X + 1.7e12), expected.predict(X), rtol=1e-10)


def test_nearly_collinear_columns_give_the_fit_of_their_difference(case):
    fit, X = case
    a, b = np.round(64 * X[:, :2].T) / 64
    model, expected = fit(np.column_stack([a, a + b / 2**27])), fit(np.column_stack([a, b]))
    assert_allclose(model.params_[..., 2] / 2**27, expected.params_[..., 2], rtol=1e-7)
    assert_allclose(model.stderr_[..., 2] / 2**27, expected.stderr_[..., 2], rtol=1e-7)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, N // 2 + 1, N - 1])
def test_a_non_finite_value_is_located(case, value, row):
    fit, X = case
    model = fit(X)
    X[row, 1] = value
    for use in (fit, model.predict):
        with pytest.raises(ValueError, match=rf"(?=.*row {row}\b)(?=.*(x1|column 1))"):
            use(X)


def test_values_whose_squares_overflow_are_refused(case):
    fit, X = case
    with pytest.raises(ValueError, match="too large"):
        fit(X * 1e200)


def test_a_column_whose_squares_underflow_is_not_fitted_wrongly(case):
    fit, X = case
    with pytest.raises(ValueError, match="too small"):
        fit(X * [1, 1e-158, 1])


def test_an_oversized_model_is_refused_with_its_size(case):
    fit, _ = case
    with pytest.raises(ValueError, match=r"(21,084,251|42,168,502) coefficients.*limit is"):
        fit(np.zeros((N, 500)), degree=3)
