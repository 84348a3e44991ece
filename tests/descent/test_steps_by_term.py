"""Descent on many sparse columns, and with three or more classes."""

import copy
import pickle
import re
import tracemalloc

import joblib
import numpy as np
import pytest
from data_kinds import EAGER, LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn import linear_model
from sklearn.metrics import log_loss
from wide_data import batches, documents

from fastreg import (
    Batches,
    GradientDescentClassifier,
    GradientDescentRegressor,
    LinearRegression,
    LogisticRegression,
)
from fastreg.exceptions import DivergenceError, SeparationWarning

X, Y = documents(0, 400, 600)


def three_classes(seed, n_rows=400):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, 3))
    scores = columns @ rng.normal(size=(3, 3)) / 2 + rng.gumbel(size=(n_rows, 3))
    return columns, np.array(["a", "b", "c"])[scores.argmax(axis=1)]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("batch_size", [1, 32, None])
def test_a_wide_fit_is_the_ridge_fit(backend, batch_size, intercept):
    options = {
        "alpha": 1.0,
        "batch_size": batch_size,
        "backend": backend,
        "fit_intercept": intercept,
    }
    weights = np.arange(400) % 3
    exact = linear_model.LogisticRegression(tol=1e-12, solver="newton-cg", fit_intercept=intercept)
    model = GradientDescentClassifier(**options, tol=1e-8, random_state=0).fit(X, Y, weights)
    assert_allclose(model.coef_, exact.fit(X, Y, weights).coef_, atol=1e-5)
    exact = linear_model.Ridge(1.0, fit_intercept=intercept).fit(X.toarray(), Y, weights)
    model = GradientDescentRegressor(**options, tol=1e-8, random_state=0).fit(X, Y, weights)
    assert_allclose(model.coef_, exact.coef_, atol=1e-6)
    assert_allclose(model.intercept_, exact.intercept_, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("seed", range(2))
def test_one_epoch_and_a_stream_learn_as_much_as_scikit_learns(seed, n_classes, alpha):
    pytest.importorskip("numba")
    columns, y = documents(seed, 12_000, 1 << 16, n_classes)
    peer = linear_model.SGDClassifier(loss="log_loss", alpha=alpha / 1e4 or 1e-4, random_state=0)
    stream = GradientDescentClassifier(alpha=alpha, random_state=0)
    for batch in batches(columns[:10_000], y[:10_000], 500):
        for model in (peer, stream):
            model.partial_fit(*batch, classes=np.arange(n_classes))
    epoch = GradientDescentClassifier(alpha=alpha, max_iter=1, tol=None, random_state=0)
    epoch.fit(columns[:10_000], y[:10_000])
    theirs, *ours = (
        log_loss(y[10_000:], each.predict_proba(columns[10_000:])) for each in (peer, stream, epoch)
    )
    assert max(ours) < theirs + 0.02


@pytest.mark.parametrize("alpha", [0.0, 3.0])
@pytest.mark.parametrize("seed", range(4))
def test_softmax_converges_to_logistic_regression(backend, seed, alpha):
    columns, y = three_classes(seed)
    columns = columns * [1, 1e4, 1e-3] + [0, 0, 50]
    exact = LogisticRegression(alpha=alpha).fit(columns, y)
    model = GradientDescentClassifier(alpha=alpha, tol=1e-8, backend=backend, random_state=0)
    model.fit(columns, y)
    for name in ("params_", "coef_", "intercept_"):
        assert getattr(model, name).shape == getattr(exact, name).shape
        assert_allclose(getattr(model, name), getattr(exact, name), rtol=1e-4, atol=1e-8)
    assert_allclose(model.decision_function(columns), exact.decision_function(columns), atol=1e-5)
    assert "c against a" in str(model.summary())


def test_wide_softmax_meets_the_optimality_conditions(backend):
    columns, y = documents(1, 400, 600, n_classes=5)
    model = GradientDescentClassifier(alpha=0.3, tol=1e-8, backend=backend, random_state=0).fit(
        columns, y
    )
    errors = np.eye(5)[y] - softmax(columns @ model.coef_.T + model.intercept_, axis=1)
    assert_allclose((columns.T @ errors).T[1:], 0.3 * model.coef_[1:], atol=1e-5)
    assert_allclose(errors.sum(axis=0), 0, atol=1e-5)


def test_softmax_with_a_constant_step(backend):
    columns, y = three_classes(0)
    options = {"alpha": 20.0, "backend": backend, "record_path": True, "random_state": 0}
    exact = LogisticRegression(alpha=20.0).fit(columns, y).params_
    model = GradientDescentClassifier(**options, learning_rate=0.5, batch_size=None).fit(columns, y)
    assert_allclose(model.params_, exact, atol=1e-3)
    assert model.params_path_.shape == (model.n_iter_, 2, 4)
    model.set_params(learning_rate=0.05, batch_size=20).fit(columns, y, coef_init=exact + 1)
    assert_allclose(model.params_, exact, atol=0.15)
    with pytest.raises(DivergenceError):
        model.set_params(learning_rate=1e4).fit(columns, y)


def test_softmax_names_separation_and_refuses_an_offset():
    columns, y = np.arange(30.0)[:, None], np.arange(30) // 10
    with pytest.warns(SeparationWarning):
        GradientDescentClassifier(random_state=0).fit(columns, y)
    with pytest.raises(ValueError, match="offset needs two classes"):
        GradientDescentClassifier(random_state=0).fit(columns, y, offset=np.ones(30))


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_many_levels_and_classes_in_every_kind_of_frame(kind):
    numbers, y = three_classes(2, 900)
    table = {"x": numbers[:, 0], "shop": [f"shop {k}" for k in np.arange(900) * 7 % 150], "y": y}
    exact = LogisticRegression(alpha=1.0).fit(frame_of("pandas", table), "y")
    model = GradientDescentClassifier(alpha=1.0, batch_size=30, random_state=0).fit(
        frame_of(kind, table), "y"
    )
    assert_array_equal(model.param_names_, exact.param_names_)
    assert_allclose(model.params_, exact.params_, atol=1e-3)


def test_a_stream_of_matrices_gives_the_same_fit():
    model = GradientDescentClassifier(alpha=1.0, tol=1e-8, batch_size=20, random_state=0)
    expected = model.fit(X, Y).params_
    assert_allclose(model.fit(Batches(lambda: batches(X, Y, 70))).params_, expected, atol=1e-5)


def test_updates_ignore_units_repeated_entries_and_the_backend(backend):
    def streamed(columns, backend=backend, weight=1.0):
        model = GradientDescentClassifier(random_state=0, backend=backend)
        for rows, y in batches(columns, Y, 100):
            model.partial_fit(rows, y, sample_weight=weight)
        return model.predict_proba(columns)

    rare = X[:, X.getnnz(axis=0) < 40]  # repeats count towards holding a column dense
    halves = (rare.data.repeat(2) / 2, rare.indices.repeat(2), 2 * rare.indptr)
    expected = streamed(X, "numpy")
    assert_allclose(streamed(X * 1e8), expected, atol=1e-9)
    assert_allclose(streamed(X, weight=1e-6), expected, atol=1e-9)
    assert_allclose(streamed(sparse.csr_array(halves, rare.shape)), streamed(rare), atol=1e-9)


@pytest.mark.parametrize("kind", [GradientDescentClassifier, GradientDescentRegressor])
def test_a_failed_update_and_a_copy_change_nothing(backend, kind):
    def begun():
        return kind(alpha=1.0, random_state=0, backend=backend).partial_fit(X[:50], Y[:50])

    model, bad = begun(), X[50:100].copy()
    bad.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 49"):
        model.partial_fit(bad, Y[50:100])
    for twin in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.partial_fit(X[100:150], Y[100:150]).partial_fit(X[150:200], Y[150:200])
    assert_array_equal(model.params_, begun().params_)
    assert_array_equal(*(each.partial_fit(X[:9], Y[:9]).params_ for each in (model, begun())))


def test_levels_may_grow_past_those_that_share_a_step():
    rng = np.random.default_rng(0)
    effects, shops = rng.normal(size=400), np.arange(8000) % np.repeat([20, 100, 400, 400], 2000)
    y = effects[shops] + rng.normal(0, 0.1, 8000)
    model = GradientDescentRegressor(
        alpha=0.01, categorical_features=["shop"], record_path=True, random_state=0, batch_size=4
    )
    for shop, values in batches(shops, y, 2000):
        model.partial_fit({"shop": shop}, values)
    assert model.score({"shop": np.arange(400)}, effects) > 0.98
    assert model.params_path_.shape == (4, 401)
    assert not model.params_path_[0, 21:].any()


def test_the_path_and_the_progress_bar_show_the_mean_loss_with_the_whole_penalty(capsys):
    model = GradientDescentClassifier(alpha=2.0, record_path=True, verbose=True, random_state=0)
    model.partial_fit(X[:300], Y[:300]).partial_fit(X[300:], Y[300:])
    expected = log_loss(Y[300:], model.predict_proba(X[300:])) + np.square(model.coef_).sum() / 400
    assert model.loss_path_[-1] == pytest.approx(expected, rel=1e-12)
    model.fit(X, Y), model.fit(X[:, :5].toarray(), Y)
    shown = [float(loss) for loss in re.findall(r"loss ([\d.]+)", capsys.readouterr().err)]
    assert 0.3 < min(shown) <= max(shown) < 2


def test_a_start_is_forgotten_where_only_the_penalty_decides():
    model = GradientDescentClassifier(alpha=1.0, tol=1e-8, batch_size=None, random_state=0)
    expected = model.fit(X, Y).params_
    assert_allclose(model.fit(X, Y, coef_init=np.ones(601)).params_, expected, atol=1e-5)


def test_an_update_and_a_prediction_allocate_nothing_as_long_as_the_model(backend):
    wide = sparse.csr_array((X.data, X.indices * 1700, X.indptr), (400, 1 << 20))
    model = GradientDescentClassifier(alpha=1.0, backend=backend, random_state=0).partial_fit(
        wide[:40], Y[:40]
    )
    model.partial_fit(wide[:40], Y[:40]).predict_proba(wide[:9])
    tracemalloc.start()
    for rows in batches(wide[:120], Y[:120], 40):
        few = model.partial_fit(*rows).predict_proba(wide[:9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20  # four bytes for each column are reserved, but not touched
    assert_allclose(few[:, 1], 1 / (1 + np.exp(-wide[:9] @ model.coef_[0] - model.intercept_)))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_dense_term_at_all(backend, n_classes):
    columns, y = documents(0, 200, 600, n_classes)
    rare = columns[:, columns.getnnz(axis=0) < 50]
    options = {"alpha": 1.0, "fit_intercept": False}
    model = GradientDescentClassifier(**options, backend=backend, tol=1e-8, random_state=0).fit(
        rare, y
    )
    assert_allclose(model.params_, LogisticRegression(**options).fit(rare, y).params_, atol=1e-6)
    nothing = sparse.csr_array((1, rare.shape[1]))
    assert_allclose(model.partial_fit(nothing, y[:1]).predict_proba(nothing), 1 / n_classes)


@pytest.mark.parametrize(("origin", "spread"), [(1.7e9, 86400), (2010, 10), (1e5, 3)])
def test_slopes_by_level_ignore_an_origin(origin, spread):
    pytest.importorskip("formulaic")
    rng, options = np.random.default_rng(0), {"batch_size": 50, "random_state": 0}
    g, z = rng.integers(150, size=3000), rng.random(3000)
    y = rng.normal(size=150)[g] + 3 * rng.normal(size=150)[g] * z + rng.normal(size=3000)
    table = {"g": g, "t": origin + spread * z, "y": y}
    model = GradientDescentRegressor(formula="y ~ C(g) * t", **options).fit(table)
    exact = LinearRegression(formula="y ~ C(g) * t").fit(table | {"t": z})
    assert_allclose(model.predict(table), exact.predict(table | {"t": z}), atol=1e-2)

    table |= {"g": g % 3, "y": np.digitize(rng.logistic(3 * z * (g % 3 - 1)), [-1, 1])}
    model = GradientDescentClassifier(formula="y ~ t * C(g)", **options).fit(table)
    exact = LogisticRegression(formula="y ~ t * C(g)").fit(table)
    assert_allclose(model.predict_proba(table), exact.predict_proba(table), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16, 22))
def test_two_first_rows_that_are_alike_do_not_spoil_a_stream(seed):
    rng, model = np.random.default_rng(seed), GradientDescentClassifier(random_state=0)
    columns = rng.normal(size=(300, 2))
    y = np.digitize(2 * columns[:, 0] + 0.3 * rng.normal(size=300), [-1, 1])
    columns[:, 1] = np.exp(2 * columns[:, 1]) if seed % 2 else columns[:, 1]
    columns[1:4, 1] = columns[0, 1] + np.array([0.005, 0.002, -0.001])
    for row in batches(columns, y, 1):
        model.partial_fit(*row, classes=[0, 1, 2])
    assert log_loss(y, model.predict_proba(columns)) < np.log(3) / 2


def test_a_level_whose_outcomes_are_all_alike_is_separated():
    shop, y = np.arange(3000) % 150, np.arange(3000) // 150 % 3 == 0
    model = GradientDescentClassifier(categorical_features=["shop"], batch_size=50, random_state=0)
    assert model.fit({"shop": shop}, y).converged_
    with pytest.warns(SeparationWarning, match="Some sparse columns or levels"):
        model.fit({"shop": shop}, y & (shop != 7))


def test_a_model_that_joblib_maps_from_a_file_goes_on(tmp_path):
    model = GradientDescentRegressor(random_state=0, batch_size=50).partial_fit(X, Y)
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(mapped.partial_fit(X, Y).params_, model.partial_fit(X, Y).params_)
