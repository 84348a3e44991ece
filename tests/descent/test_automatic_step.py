"""`learning_rate="auto"` reaches the optimum, whatever the columns' units and the rows' order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

from fastreg import (
    Batches,
    GradientDescentClassifier,
    GradientDescentRegressor,
    LinearRegression,
    LogisticRegression,
)
from fastreg.exceptions import ConvergenceWarning, SeparationWarning

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12_000, 4))
ETA = X @ [1, -0.7, 0.4, 0] - 0.5
REAL, BINARY = RNG.normal(ETA), RNG.logistic(ETA) > 0
MODELS = [
    pytest.param(GradientDescentRegressor, LinearRegression, REAL, id="regressor"),
    pytest.param(GradientDescentClassifier, LogisticRegression, BINARY, id="classifier"),
]
FEW = X[:600]
# Columns, parameters, and further arguments of `fit`.
CASES = {
    "a column times 1e4": (FEW * [1e4, 1, 1, 1e-8], {}, {}),
    "timestamps": (np.column_stack([1.7e12 + np.arange(600), FEW]), {}, {}),
    "nearly collinear": (FEW + 1e3 * FEW[:, :1], {}, {}),
    "no intercept": (FEW + 100, {"fit_intercept": False}, {}),
    "heavy tails": (np.exp(3 * FEW), {}, {}),
    "cubic": (FEW[:, :2] + 5, {"degree": 3}, {}),
    "cubic ridge": (FEW[:, :2] + 5, {"degree": 3, "alpha": 2.0}, {}),
    "ridge": (FEW * [1e3, 1, 1e-2, 1], {"alpha": 30.0}, {}),
    "weights": (FEW, {"alpha": 1e6}, {"sample_weight": 1e5 * RNG.integers(4, size=600)}),
    "offset": (FEW, {}, {"offset": RNG.normal(5, 1, 600)}),
    "sparse": (sparse.random(600, 200, 0.02, "csr", random_state=0), {"alpha": 0.5}, {}),
    "many columns": (RNG.normal(3, 1, (600, 140)), {"alpha": 10.0}, {}),
}


def linear_predictor(model, X, **offset):
    return getattr(model, "decision_function", model.predict)(X, **offset)


def distance(model, exact):
    """In standard errors."""
    return np.abs((model.params_ - exact.params_) / exact.stderr_).max()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("kind", "exact_kind", "y"), MODELS)
def test_defaults_reach_the_exact_fit(backend, kind, exact_kind, y, case):
    columns, parameters, arguments = CASES[case]
    offset = {"offset": arguments.get("offset")}
    exact = exact_kind(**parameters).fit(columns, y[:600], **arguments)
    for size in (1, 16, None):
        model = kind(
            batch_size=size, random_state=0, backend=backend, record_path=True, **parameters
        )
        assert model.fit(columns, y[:600], **arguments).converged_
        expected = linear_predictor(exact, columns, **offset)
        assert_allclose(linear_predictor(model, columns, **offset), expected, rtol=1e-3, atol=1e-3)
        assert (np.diff(model.loss_path_) <= 1e-12).all()


@pytest.mark.parametrize(("kind", "exact_kind", "y"), MODELS)
def test_sorted_rows_are_as_good_as_shuffled_ones(backend, kind, exact_kind, y, monkeypatch):
    monkeypatch.setattr("fastreg._descent.rows._WINDOW_BYTES", 1 << 18)
    exact, order = exact_kind().fit(X, y), np.argsort(y, kind="stable")
    rows, y = X[order], y[order]
    model = kind(random_state=0, backend=backend)
    assert distance(model.fit(rows, y), exact) < 0.01
    stream = Batches(lambda: zip(np.split(rows, 6), np.split(y, 6), strict=True))
    assert distance(model.fit(stream), exact) < 0.01
    assert distance(model.set_params(shuffle=False).fit(rows, y), exact) < 0.01
    assert distance(model.set_params(shuffle=True, max_iter=1, tol=None).fit(rows, y), exact) < 6


@pytest.mark.parametrize("outlier", [1e6, -1e6])
@pytest.mark.parametrize("n_rows", [600, 12_000])
@pytest.mark.parametrize(("kind", "exact_kind", "y"), MODELS)
def test_an_outlier_in_or_outside_the_sample(kind, exact_kind, y, n_rows, outlier):
    columns = X[:n_rows].copy()
    columns[101, 0] = outlier
    exact = exact_kind(backend="numpy").fit(columns, y[:n_rows])
    assert distance(kind(random_state=0, backend="numpy").fit(columns, y[:n_rows]), exact) < 0.05


@pytest.mark.parametrize(("scale", "level"), [(1e-9, 0), (1e9, 0), (1e-3, 1e9)])
def test_the_units_of_y_do_not_matter(scale, level):
    y = level + scale * REAL[:600]
    assert distance(GradientDescentRegressor().fit(FEW, y), LinearRegression().fit(FEW, y)) < 0.01


def test_exact_fits_and_redundant_columns_converge():
    columns = np.column_stack([FEW, FEW[:, 0], np.full(600, 0.1)])
    model = GradientDescentRegressor(random_state=0)
    assert_allclose(model.fit(columns, ETA[:600]).predict(columns), ETA[:600], atol=1e-7)
    assert model.coef_[-1] == 0
    assert_allclose(model.fit(FEW, np.full(600, 0.3)).params_, [0.3, 0, 0, 0, 0], atol=1e-14)
    wide = RNG.normal(size=(20, 50))
    assert_allclose(model.fit(wide, REAL[:20]).predict(wide), REAL[:20], atol=1e-6)


def test_separation_warns_and_still_predicts():
    with pytest.warns(SeparationWarning, match="alpha"):
        model = GradientDescentClassifier(random_state=0).fit(FEW, ETA[:600] > 0)
    assert not model.converged_
    assert model.score(FEW, ETA[:600] > 0) == 1


def test_max_iter_warns_unless_tol_is_none():
    model = GradientDescentClassifier(max_iter=2, tol=1e-12, random_state=0)
    with pytest.warns(ConvergenceWarning, match="2 epochs"):
        model.fit(FEW, BINARY[:600])
    assert model.set_params(tol=None, max_iter=30).fit(FEW, BINARY[:600]).n_iter_ == 30
    assert distance(model, LogisticRegression().fit(FEW, BINARY[:600])) < 1e-6


def test_the_path_holds_the_loss_and_changes_nothing():
    model = GradientDescentClassifier(alpha=3.0, random_state=0)
    unrecorded = model.fit(FEW, BINARY[:600]).params_
    assert not hasattr(model, "loss_path_")
    path = model.set_params(record_path=True).fit(FEW, BINARY[:600]).params_path_
    assert path.shape == (model.n_iter_, 5)
    assert_array_equal(path[-1], unrecorded)
    signed = (path[:, :1] + path[:, 1:] @ FEW.T) * (2 * BINARY[:600] - 1)
    losses = -np.log(expit(signed)).sum(axis=1) + 1.5 * (path[:, 1:] ** 2).sum(axis=1)
    assert_allclose(model.loss_path_, losses / 600)


@pytest.mark.parametrize(("kind", "exact_kind", "y"), MODELS)
def test_coef_init_near_or_far(kind, exact_kind, y):
    exact = exact_kind().fit(FEW + 9, y[:600])
    model = kind(random_state=0).fit(FEW + 9, y[:600], coef_init=exact.params_)
    assert model.n_iter_ == 1
    assert distance(model.fit(FEW + 9, y[:600], coef_init=np.full(5, 1e3)), exact) < 0.01


@pytest.mark.parametrize("size", [1, 32])
@pytest.mark.parametrize(("kind", "exact_kind", "y"), MODELS)
def test_partial_fit_comes_within_sampling_error(backend, kind, exact_kind, y, size):
    columns = X * [1e4, 1, 1e-3, 1] + [0, 1.7e9, 0, 0]
    model = kind(batch_size=size, random_state=0, backend=backend)
    classes = {"classes": [False, True]}
    for rows in np.split(np.arange(len(X)), [1, 2, 3, 10, *range(100, len(X), 500)]):
        model.partial_fit(columns[rows], y[rows], **(classes if y is BINARY else {}))
    assert distance(model, exact_kind().fit(columns, y)) < 4


@pytest.mark.parametrize(("kind", "exact_kind", "y"), MODELS)
def test_the_same_bits_at_every_thread_count(backend, kind, exact_kind, y, monkeypatch):
    monkeypatch.setattr("fastreg._descent.rows._WINDOW_BYTES", 1 << 16)
    model = kind(max_iter=2, tol=None, random_state=0, backend=backend)
    one, *more = (model.set_params(n_threads=count).fit(X, y).params_ for count in (1, 2, 7))
    assert_array_equal(more, [one, one])
    assert (model.set_params(random_state=1).fit(X, y).params_ != one).all()
