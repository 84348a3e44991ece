"""Every kind of X, the estimators' interface, and their errors."""

import _thread
import threading
import tracemalloc

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastreg import GradientDescentClassifier, GradientDescentRegressor, LinearRegression

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
CITY = np.sort(RNG.choice(["b", "c", "d"], 300))
REAL = X @ [1, -1] + (CITY == "c") + RNG.normal(size=300)
COLUMNS = {"u": X[:, 0], "city": CITY, "v": X[:, 1], "w": RNG.random(300), "y": REAL}
KINDS = [GradientDescentRegressor, GradientDescentClassifier]


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame(kind):
    frame, eager = frame_of(kind, COLUMNS), frame_of("pandas", COLUMNS)
    exact = LinearRegression().fit(eager, "y", "w")
    model = GradientDescentRegressor(random_state=0).fit(frame, "y", "w")
    assert_array_equal(model.param_names_, exact.param_names_)
    assert_allclose(model.params_, exact.params_, atol=1e-4)

    model.set_params(learning_rate=0.05, batch_size=7, shuffle=False, max_iter=1, tol=None)
    expected = model.fit(eager, "y", "w", coef_init=np.arange(5)).params_
    assert_allclose(model.fit(frame, "y", "w", coef_init=np.arange(5)).params_, expected, 1e-12)


def test_coef_init_and_the_path_are_in_the_order_of_params():
    model = GradientDescentRegressor(learning_rate=1e-12, max_iter=2, tol=None, record_path=True)
    model.fit(frame_of("pandas", COLUMNS), "y", "w", coef_init=[1, 2, 3, 4, 5])
    assert_allclose(model.params_path_, [[1, 2, 3, 4, 5]] * 2)


@pytest.mark.parametrize("learning_rate", ["auto", 0.01])
def test_new_levels_join_a_partial_fit(learning_rate):
    frame = frame_of("pandas", COLUMNS).drop(columns="w")
    model = GradientDescentRegressor(learning_rate=learning_rate, record_path=True, random_state=0)
    first = model.partial_fit(frame[CITY != "d"], "y").params_
    for _ in range(40):
        model.partial_fit(frame, "y")
    assert_array_equal(model.params_path_[0], np.insert(first, 3, 0))
    assert len(model.loss_path_) == model.n_iter_ == 41
    assert_allclose(model.params_, LinearRegression().fit(frame, "y").params_, atol=0.3)


def test_classes_may_be_declared():
    model = GradientDescentClassifier()
    with pytest.raises(ValueError, match="one class"):
        model.partial_fit(X[:3], ["a"] * 3)
    before = model.partial_fit(X[:3], ["a"] * 3, classes=["b", "a"]).params_
    assert model.predict(X[:3]).tolist() == ["a"] * 3
    with pytest.raises(ValueError, match="'c'"):
        model.partial_fit(X[:2], ["a", "c"])
    with pytest.raises(ValueError, match="learning_rate was 'auto'"):
        model.set_params(learning_rate=0.1).partial_fit(X[:2], ["a", "b"])
    assert model.params_ is before


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "options", [{}, {"learning_rate": 0.01, "batch_size": 99}, {"batch_size": None}]
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_value_that_is_not_finite_is_named(backend, kind, options, value):
    columns = np.tile(X, (30, 1))  # more rows than the sample that gives the scales
    y, bad, vector = np.tile(REAL > 0, 30), columns.copy(), np.zeros(9000)
    bad[8999, 1] = vector[8999] = value
    model = kind(backend=backend, max_iter=1, tol=None, **options)
    for call in (model.fit, model.fit(columns, y).partial_fit):
        with pytest.raises(ValueError, match=r"column 1\) contains .* at row 8999"):
            call(bad, y)
        with pytest.raises(ValueError, match=r"offset.* at row 8999"):
            call(columns, y, offset=vector)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"learning_rate": "optimal"}, {}, 'learning_rate must be "auto" or a number'),
        ({"learning_rate": 0}, {}, "learning_rate must be finite and above 0"),
        ({"batch_size": 0}, {}, "batch_size must be at least 1"),
        ({"max_iter": 0}, {}, "max_iter must be at least 1"),
        ({"degree": 1000}, {}, "501,501 terms. The limit is 100,000"),
        ({}, {"coef_init": [1, 2]}, r"shaped like params_, \(3,\)"),
        ({}, {"coef_init": [1, 2, np.nan]}, "coef_init must be finite"),
    ],
)
def test_bad_arguments_are_named(parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        GradientDescentRegressor(**parameters).fit(X, REAL, **arguments)


def test_the_summary_says_that_there_is_no_inference():
    model = GradientDescentClassifier(random_state=0).fit(X, REAL > 0)
    report = model.summary(exponentiate=True).to_dict()
    assert_allclose(report["coefficients"]["estimate"], np.exp(model.params_))
    assert "no inference" in report["notes"][0]
    with pytest.raises(AttributeError, match="use LogisticRegression"):
        model.stderr_  # noqa: B018


def test_verbose_shows_the_loss_and_changes_nothing(capsys):
    model = GradientDescentRegressor(max_iter=1, tol=None, random_state=0)
    quiet = model.fit(X, REAL).params_
    assert_array_equal(model.set_params(verbose=True).fit(X, REAL).params_, quiet)
    assert f"loss {np.mean((model.predict(X) - REAL) ** 2):.10g}" in capsys.readouterr().err


@pytest.mark.slow
def test_a_million_sparse_columns():
    n_rows, n_columns = 10_000, 1_000_000
    entries = np.ones(10 * n_rows), RNG.integers(n_columns, size=10 * n_rows)
    columns = sparse.csr_array((*entries, np.arange(0, 10 * n_rows + 1, 10)), (n_rows, n_columns))
    y = RNG.normal(size=n_rows)
    model = GradientDescentRegressor(alpha=1.0, random_state=0).fit(columns, y)
    assert_allclose(columns.T @ (y - model.predict(columns)), model.coef_, atol=1e-3)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_square_of_the_columns():
    columns = RNG.normal(size=(200, 10_000))
    tracemalloc.start()
    GradientDescentRegressor(alpha=1.0, backend="numpy", max_iter=2, tol=None).fit(
        columns, REAL[:200]
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 10_000**2 / 8


@pytest.mark.slow
def test_ctrl_c_stops_a_fit_and_the_next_one_works(backend):
    columns, y = np.tile(X, (1000, 1)), np.tile(REAL, 1000)
    model = GradientDescentRegressor(max_iter=2, tol=None, random_state=0, backend=backend)
    before = model.fit(columns, y).params_
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(max_iter=10**9).fit(columns, y)
    assert model.params_ is before
    assert_array_equal(model.set_params(max_iter=2).fit(columns, y).params_, before)


def expected_failures(estimator):
    reason = "Its classes are separable, so there is no optimum for the two fits to share."
    names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(names, reason) if hasattr(estimator, "predict_proba") else {}


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning")
@parametrize_with_checks([kind() for kind in KINDS], expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
