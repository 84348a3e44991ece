"""Newton's method: the exact optimum whatever the start, and separation diagnosed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from textbook import slow

from fastreg import LogisticRegression, PoissonRegression
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

pd = pytest.importorskip("pandas")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_optimal(model, X, y, weights=1.0):
    """The score is zero, and the covariance is the inverse of the Hessian at that point."""
    X = np.column_stack([np.ones(len(X)), X])
    eta = X @ model.params_
    if isinstance(model, PoissonRegression):
        mean = curvature = np.exp(eta)
    else:
        mean, curvature = expit(eta), expit(eta) * expit(-eta)
    weighted = X * np.sqrt(weights * curvature)[:, None]
    root = np.linalg.inv(np.linalg.qr(weighted, mode="r"))
    stderr = np.linalg.norm(root, axis=1)
    assert model.converged_
    assert_allclose(root @ root.T @ (X.T @ (weights * (y - mean))) / stderr, 0, atol=1e-7)
    assert_allclose(model.stderr_, stderr, rtol=1e-8)


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "rare column",
        *slow("sorted by y", "sorted by x", "rare outcome", "outlier", "weights"),
    ],
)
def test_a_sampled_start_leads_to_the_optimum_of_all_rows(backend, rng, kind):
    X = rng.normal(size=(150_000, 8))
    weights = rng.lognormal(0, 2, len(X)) if kind == "weights" else None
    if kind == "rare column":
        X[:, 7] = np.arange(len(X)) // 12 == 20  # between the sampled runs of rows
    y = X @ np.linspace(-1, 0.2, 8) - 9 * (kind == "rare outcome") > rng.logistic(size=len(X))
    if kind == "outlier":
        X[200, 0], y[200] = 1e5, True
    if kind.startswith("sorted"):
        order = np.argsort(y if kind.endswith("y") else X[:, 0], kind="stable")
        X, y = X[order], y[order]
    model = LogisticRegression(backend=backend).fit(X, y, weights)
    assert_optimal(model, X, y, 1.0 if weights is None else weights)


def test_an_outlier_outside_the_sample_does_not_overflow_a_poisson_fit(backend, rng):
    X = rng.normal(size=(200_000, 6))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    X[200, 0] = 5000
    assert_optimal(PoissonRegression(backend=backend).fit(X, y), X, y)


def test_aliasing_is_judged_on_all_rows(backend, rng):
    X = rng.normal(size=(150_000, 8))
    y = X[:, 0] > rng.logistic(size=len(X))
    X[:, 6], X[:, 7] = X[:, 5], X[:, 4]
    X[130:250, 6] = rng.normal(size=120)
    with pytest.warns(RankWarning):
        assert LogisticRegression(backend=backend).fit(X, y).aliased_ == ["x7"]


def test_poisson_means_over_many_orders_of_magnitude(backend, rng):
    X = np.column_stack([np.linspace(0, 25, 200), rng.normal(size=200)])
    y = rng.poisson(np.exp(X @ [1, 0.1] - 3))
    assert_optimal(PoissonRegression(backend=backend).fit(X, y), X, y)


def test_the_line_search_holds_where_bare_newton_diverges(backend):
    x, y, offset = np.zeros((4, 1)), [0, 1, 0, 1], np.array([-30.0, -30, 5, 5])
    x[:2] = 1
    model = LogisticRegression(fit_intercept=False, backend=backend).fit(x, y, offset=offset)
    assert model.params_[0] == pytest.approx(30, rel=1e-12)


@pytest.mark.parametrize("n_rows", [20, 3000])
def test_complete_separation(backend, rng, n_rows):
    X = rng.normal(size=(n_rows, 2))
    y = X[:, 0] + X[:, 1] > 0.3
    with pytest.warns(SeparationWarning, match="'x0', 'x1'.*firth=True.*alpha") as caught:
        model = LogisticRegression(backend=backend).fit(X, y)
    assert len(caught) == 1
    assert not model.converged_
    assert np.isfinite(model.params_).all()
    assert np.isnan(model.stderr_).all()
    assert (model.predict(X) == y).all()


@pytest.mark.parametrize("estimator", [LogisticRegression, PoissonRegression])
@pytest.mark.parametrize("n_rows", [200, *slow(300_000)])
@pytest.mark.parametrize(
    ("level", "separated"), [("z", ["g[z]"]), ("a", ["Intercept", "g[b]", "g[c]"])]
)
def test_a_small_level_without_events(backend, rng, estimator, n_rows, level, separated):
    frame = pd.DataFrame({"x": rng.normal(size=n_rows), "g": rng.choice(["b", "c"], n_rows)})
    y = (frame.x > rng.logistic(size=n_rows)).to_numpy(int, copy=True)
    frame.loc[n_rows - 5 :, "g"], y[-5:] = level, 0
    with pytest.warns(SeparationWarning):
        model = estimator(backend=backend).fit(frame, y)
    assert model.separated_ == separated
    assert np.isnan(model.stderr_).tolist() == [name in separated for name in model.param_names_]
    others = estimator(backend=backend).fit(frame[:-5], y[:-5])
    assert model.params_[1] == pytest.approx(others.params_[1], rel=1e-8)
    assert model.stderr_[1] == pytest.approx(others.stderr_[1], rel=1e-8)


def test_a_class_that_one_level_never_has(backend, rng):
    X = np.column_stack([rng.normal(size=300), np.arange(300) < 20])
    y = np.where(X[:, 1], np.arange(300) % 2, rng.integers(3, size=300))
    with pytest.warns(SeparationWarning, match="'x1'"):
        model = LogisticRegression(backend=backend).fit(X, y)
    assert np.isnan(model.stderr_).tolist() == [[False] * 3, [False, False, True]]


@pytest.mark.parametrize("far", [1e2, 1e5, 1e8, 1e12])
def test_no_false_alarm_where_the_linear_predictor_is_merely_large(backend, rng, far):
    x = rng.normal(size=(500, 1))
    y = x[:, 0] > rng.logistic(size=500)
    model = LogisticRegression(backend=backend).fit(np.vstack([x, [[-far]]]), np.append(y, False))
    assert_optimal(model, x, y)


def test_no_false_alarm_where_the_classes_barely_overlap(backend):
    x = np.linspace(-1, 1, 2000)[:, None]
    y = x[:, 0] > 0
    y[[999, 1000]] = True, False
    assert_optimal(LogisticRegression(backend=backend).fit(x, y), x, y)


@pytest.mark.parametrize("alpha", [1e-6, 1.0])
def test_a_penalty_cures_separation(backend, alpha):
    x = np.linspace(-1, 1, 20)
    model = LogisticRegression(alpha=alpha, backend=backend).fit(x[:, None], x > 0)
    slope = model.params_[1]
    assert model.converged_
    assert np.abs(x) @ expit(-np.abs(x) * slope) == pytest.approx(alpha * slope, rel=1e-8)


def test_too_few_iterations_warn(backend, rng):
    X = rng.normal(size=(100, 2))
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        model = LogisticRegression(max_iter=2, backend=backend).fit(
            X, X[:, 0] > rng.logistic(size=100)
        )
    assert not model.converged_
