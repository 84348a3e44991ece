"""Predictions and robust errors where the rows make several blocks, or a kernel gives up."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit

from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg._data.columns.predictors import Predictors
from fastreg._inference import sandwich


def test_threads_fill_one_result_and_extreme_rows_keep_their_values(backend):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 2))
    labels = np.where(X[:300, 0] > rng.logistic(size=300), "yes", "no")
    model = LogisticRegression(backend="numpy").fit(X[:300], labels)
    X[-2:, 0] = 5000, -5000
    odds = np.outer(X @ model.coef_[0] + model.intercept_, [-1, 1])
    found = model.set_params(backend=backend, n_threads=3).predict_proba(X)
    assert_allclose(found, expit(odds), rtol=1e-12)
    assert_allclose(model.predict_log_proba(X), log_expit(odds), rtol=1e-12)
    assert_array_equal(model.predict(X), np.where(odds[:, 1] > 0, "yes", "no"))
    assert_array_equal(model.set_params(n_threads=1).predict_proba(X), found)
    X[150_000, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 150000"):
        model.predict_proba(X)


def test_a_mean_that_overflows_is_infinite(backend):
    model = PoissonRegression(backend="numpy").fit([[0], [1], [2]], [1, 3, 9])
    with pytest.warns(RuntimeWarning, match="overflow"):
        found = model.set_params(backend=backend).predict([[3], [1000], [-1000]])
    assert_allclose(found, [27, np.inf, 0], rtol=1e-7)


def test_the_robust_errors_of_many_classes(backend):
    rng, n_rows = np.random.default_rng(0), 1500
    x, y = rng.normal(size=(n_rows, 1)), rng.integers(10, size=n_rows)
    model = LogisticRegression(backend="numpy").fit(x, y)
    errors = model.predict_proba(x)[:, 1:] - (y[:, None] == np.arange(1, 10))
    scores = (errors[:, :, None] * np.c_[np.ones(n_rows), x][:, None]).reshape(n_rows, -1)
    found = model.set_params(backend=backend).with_covariance(x, y, cov_type="HC0").cov_
    assert_allclose(found, model.cov_ @ scores.T @ scores @ model.cov_, atol=1e-12)


@pytest.mark.parametrize("held_once", [False, True])
def test_sums_by_cluster_and_over_time_span_blocks(backend, held_once, monkeypatch):
    if held_once:
        monkeypatch.setattr(sandwich, "_LANE_TABLE_BYTES", 0)
        monkeypatch.setattr(sandwich, "MOST_SERIES_TERMS", 0)
    rng, n_rows = np.random.default_rng(0), 150_000
    x, y, cluster = rng.normal(size=(n_rows, 1)), rng.normal(size=n_rows), np.arange(n_rows) % 70
    X = np.c_[np.ones(n_rows), x]
    bread = np.linalg.inv(X.T @ X)
    scores = (X * (y - X @ bread @ X.T.dot(y))[:, None]) @ bread
    sums = np.column_stack([np.bincount(cluster, column) for column in scores.T])
    lagged = scores[1:].T @ scores[:-1]
    model = LinearRegression(backend=backend, n_threads=3).fit(x, y)
    clustered = model.with_covariance(x, y, cov_type="cluster", cluster=cluster).cov_
    assert_allclose(clustered, sums.T @ sums * 70 / 69 * (n_rows - 1) / (n_rows - 2), rtol=1e-8)
    over_time = model.with_covariance(x, y, cov_type="HAC", hac_lags=1).cov_
    assert_allclose(over_time, scores.T @ scores + (lagged + lagged.T) / 2, rtol=1e-8)


def test_effects_do_not_depend_on_which_thread_wraps_a_column(monkeypatch):
    """Threads that wrap an array's column at once each get their own object, and drop it."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=500), rng.integers(3, size=(500, 4))]
    y = X[:, 0] + X[:, 1] - X[:, 2] > rng.logistic(size=500)
    model = LogisticRegression(categorical_features=[1, 2, 3, 4], backend="numpy").fit(X, y)
    expected = model.predict_proba(X).prod(axis=1).mean() * model.coef_[0, 0]
    column = Predictors.column

    def losing_the_race(self, *arguments):
        found = column(self, *arguments)
        self.opened.clear()
        return found

    monkeypatch.setattr(Predictors, "column", losing_the_race)
    assert_allclose(model.marginal_effects(X, variables="x0").estimate, expected)
