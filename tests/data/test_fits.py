"""Every kind of X gives the fit of the same rows in memory."""

import os
import re
import signal
import threading
import time
from decimal import Decimal

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone

from fastreg import (
    Batches,
    BayesianLogisticRegression,
    GradientDescentClassifier,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    RegressionMixture,
)
from fastreg._data.readers import stream

RNG = np.random.default_rng(0)
N_ROWS = 900
X = RNG.normal(size=N_ROWS)
LEVELS = np.sort(RNG.choice(["a", "b", "c"], N_ROWS))[::-1]  # the reference comes last
DUMMIES = np.column_stack([X, LEVELS == "b", LEVELS == "c"])
COUNTS = RNG.poisson(np.exp(DUMMIES @ [0.3, -0.5, 0.2]))
WEIGHTS = RNG.uniform(0.5, 2, N_ROWS)
MODELS = {
    "linear": (LinearRegression, COUNTS + X),
    "logistic": (LogisticRegression, np.where(COUNTS > 0, "some", "none")),
    "multinomial": (LogisticRegression, np.minimum(COUNTS, 2)),
    "poisson": (PoissonRegression, COUNTS),
}


def assert_same_fit(model, expected):
    assert_allclose(model.params_, expected.params_, rtol=1e-9)
    assert_allclose(model.stderr_, expected.stderr_, rtol=1e-9)
    assert_allclose(model.log_likelihood_, expected.log_likelihood_, rtol=1e-12)
    assert model.n_obs_ == expected.n_obs_


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", [*EAGER, *LAZY])
def test_frames_equal_dense_dummies(kind, name, backend):
    estimator, y = MODELS[name]
    expected = estimator(backend=backend).fit(DUMMIES, y, WEIGHTS)
    frame = frame_of(kind, {"x": X, "g": LEVELS, "w": WEIGHTS, "y": y})
    model = estimator(backend=backend).fit(frame, "y", "w")
    assert list(model.param_names_) == ["Intercept", "x", "g[b]", "g[c]"]
    assert_same_fit(model, expected)
    assert_allclose(model.score(frame, "y", "w"), expected.score(DUMMIES, y, WEIGHTS), rtol=1e-9)
    predicted = computed(model.predict(frame), ["prediction"]).ravel()
    if estimator is LogisticRegression:
        assert_array_equal(predicted, expected.predict(DUMMIES))
    else:
        assert_allclose(predicted, expected.predict(DUMMIES), rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["sparse", "memory-mapped", "pairs", "dask"])
def test_matrices_equal_the_array(kind, name, backend, tmp_path):
    estimator, y = MODELS[name]
    matrix, given = sparse.csr_array(DUMMIES), y
    if kind == "memory-mapped":
        np.save(tmp_path / "X.npy", DUMMIES)
        matrix = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif kind == "pairs":
        parts = np.split(np.arange(N_ROWS), [1, 1, 500])
        matrix, given = Batches(lambda: ((DUMMIES[rows], y[rows]) for rows in parts)), None
    elif kind == "dask":
        matrix = pytest.importorskip("dask.array").from_array(DUMMIES, (90, 2))
    model = estimator(backend=backend).fit(matrix, given)
    assert_same_fit(model, estimator(backend=backend).fit(DUMMIES, y))


@pytest.mark.parametrize("kind", ["pandas", *LAZY])
def test_a_formula_with_missing_values_equals_statsmodels(kind):
    pytest.importorskip("formulaic")
    smf = pytest.importorskip("statsmodels.formula.api")
    columns = {"x": np.where(X > 1.5, np.nan, X), "g": LEVELS, "w": WEIGHTS, "y": COUNTS}
    formula = "y ~ x * C(g) + np.log(w)"
    expected = smf.poisson(formula, frame_of("pandas", columns)).fit(disp=False, tol=1e-12)
    params = expected.params.rename(lambda name: name.replace("[T.", "["))
    model = PoissonRegression(formula=formula, missing="drop").fit(frame_of(kind, columns))
    assert model.n_dropped_ == np.count_nonzero(X > 1.5)
    assert_allclose(model.params_, params[model.param_names_], rtol=1e-8)
    predicted = computed(model.predict(frame_of(kind, columns)), ["prediction"]).ravel()
    assert_array_equal(np.isnan(predicted), X > 1.5)
    assert_allclose(predicted[X <= 1.5], expected.predict(), rtol=1e-8)


def test_a_query_whose_order_changes_after_a_join(tmp_path):
    pl = pytest.importorskip("polars")
    rows = pl.DataFrame({"x": X, "id": np.unique(LEVELS, return_inverse=True)[1], "y": COUNTS})
    rows.write_parquet(tmp_path / "rows.parquet", row_group_size=100)
    names = pl.LazyFrame({"id": [0, 1, 2], "g": ["a", "b", "c"]})
    query = pl.scan_parquet(tmp_path / "rows.parquet").join(names, on="id").drop("id")
    query = query.sort(pl.int_range(pl.len()).shuffle())
    model = PoissonRegression().fit(query, "y")
    assert_same_fit(model, PoissonRegression().fit(DUMMIES, COUNTS))
    model.predict(query).sink_parquet(tmp_path / "scored.parquet")
    scored = pl.read_parquet(tmp_path / "scored.parquet")
    assert_allclose(scored["prediction"], model.predict(scored))


@pytest.mark.parametrize("kind", ["polars", *LAZY])
def test_a_bad_value_in_the_last_row_is_named(kind):
    columns = {"x": np.append(X[1:], np.inf), "y": COUNTS}
    row = "row 299 of partition 2" if kind == "dask" else "row 899"
    message = rf"column 'x'\) contains infinity \(inf\) at {row}\."
    with pytest.raises(ValueError, match=message):
        LinearRegression().fit(frame_of(kind, columns), "y")
    model = LinearRegression().fit(frame_of(kind, {"x": X, "y": COUNTS}), "y")
    with pytest.raises(ValueError, match=message):
        computed(model.predict(frame_of(kind, columns)), ["prediction"])


def test_a_class_that_the_fit_did_not_see_scores_as_a_miss():
    model = LogisticRegression().fit(DUMMIES, COUNTS > 0)
    y = np.where(X > 1, -5, COUNTS > 0)
    assert model.score(DUMMIES, y) == np.mean(model.predict(DUMMIES) == y)


def test_progress_shows_the_pass_its_rows_and_the_loss(capsys):
    frame = frame_of("batches", {"x": X, "y": COUNTS})
    PoissonRegression().fit(frame, "y").predict(frame)
    assert capsys.readouterr() == ("", "")
    model = PoissonRegression(verbose=True).fit(frame, "y")
    printed = capsys.readouterr()
    assert "survey: 900 rows" in printed.err
    last = printed.err.splitlines()[-1]
    loss = re.fullmatch(r"pass \d+: 100%.* 900/900 .* rows/s, loss (.*)\]", last)[1]
    mean = model.predict(frame)
    assert_allclose(float(loss), np.sum(mean - COUNTS * np.log(mean)))


@pytest.mark.parametrize("interrupted_pass", [1, 2])
def test_ctrl_c_stops_a_stream_and_the_next_fit_works(interrupted_pass):
    opened, closed = [], []

    def pairs():
        opened.append(threading.current_thread())
        try:
            for start in range(0, N_ROWS, 100):
                if len(opened) == interrupted_pass and start == 500:
                    signal.raise_signal(signal.SIGINT)
                yield DUMMIES[start : start + 100], COUNTS[start : start + 100]
        finally:
            closed.append(start)

    model = PoissonRegression()
    with pytest.raises(KeyboardInterrupt):
        model.fit(Batches(pairs))
    assert closed[-1] == 500
    assert not hasattr(model, "params_")
    assert_same_fit(model.fit(Batches(pairs)), PoissonRegression().fit(DUMMIES, COUNTS))


@pytest.mark.slow
def test_ctrl_c_stops_a_query_from_reading_on():
    pl = pytest.importorskip("polars")
    frame, n_read = pl.DataFrame({"x": np.tile(X, 100), "y": np.tile(COUNTS, 100)}), [0]

    def source(with_columns, *_):
        for n_read[0] in range(100_000):
            if n_read[0] == 20:
                os.kill(os.getpid(), signal.SIGINT)
            yield frame.select(with_columns or frame.columns)

    query = pl.io.plugins.register_io_source(source, schema=frame.schema)
    with pytest.raises(KeyboardInterrupt):
        LinearRegression().fit(query, "y")
    time.sleep(0.5)
    assert n_read[0] < 200
    assert LinearRegression().fit(frame.lazy(), "y").n_obs_ == frame.height


@pytest.mark.parametrize("n_rare", [0, 12])
def test_many_rows_with_levels_reach_the_optimum(n_rare, backend):
    """Enough rows that a sample guides the fit, unless it misses a level."""
    rng = np.random.default_rng(1)
    x, level = rng.normal(size=100_000), rng.integers(30, size=100_000)
    level[240 : 240 + n_rare] = 30
    y = rng.logistic(size=len(x)) < x + np.sin(level) / 2
    model = LogisticRegression(categorical_features=[1], backend=backend)
    model.fit(np.column_stack([x, level]), y)
    dummies = sparse.csr_array((np.ones(len(x)), (np.arange(len(x)), level)))[:, 1:]
    design = sparse.hstack([np.column_stack([np.ones(len(x)), x]), dummies], format="csr")
    mean = expit(design @ model.params_)
    covariance = np.linalg.inv((design.T @ design.multiply((mean * (1 - mean))[:, None])).toarray())
    assert_allclose(covariance @ (design.T @ (y - mean)), 0, atol=1e-11)
    assert_allclose(model.stderr_, np.sqrt(covariance.diagonal()), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LogisticRegression, PoissonRegression])
def test_a_long_stream_is_read_three_times_and_equals_the_exact_fit(estimator, monkeypatch):
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 40_000)
    rng, opened = np.random.default_rng(2), []
    rows = rng.normal(size=(300_000, 5))
    y = rng.poisson(np.exp(rows @ np.linspace(-0.5, 0.5, 5)))
    y = y > 0 if estimator is LogisticRegression else y

    def pairs():
        opened.append(True)
        return zip(np.split(rows, 6), np.split(y, 6), strict=True)

    model = estimator(backend="numpy").fit(Batches(pairs))
    assert len(opened) == 3
    assert_same_fit(model, estimator(backend="numpy", tol=1e-12).fit(rows, y))


@pytest.mark.parametrize("kind", LAZY)
@pytest.mark.parametrize(
    "model",
    [
        BayesianLogisticRegression(),
        LogisticRegression(firth=True),
        GradientDescentClassifier(batch_size=None),
        GradientDescentClassifier(shuffle=False, learning_rate=0.01, max_iter=2, tol=None),
    ],
    ids=repr,
)
def test_other_solvers_equal_their_fit_in_memory(model, kind):
    columns = {"x": np.where(X > 2, np.nan, X), "g": LEVELS, "y": COUNTS > 0}
    expected = clone(model).set_params(missing="drop").fit(frame_of("pandas", columns), "y")
    found = clone(expected).fit(frame_of(kind, columns), "y")
    assert_allclose(found.params_, expected.params_, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("kind", LAZY)
def test_a_mixture_reaches_the_same_optimum(kind):
    columns = {"x": X, "g": LEVELS, "y": np.where(COUNTS > 1, 5 + X, -2 * X) + WEIGHTS}
    expected = RegressionMixture(n_init=2, random_state=0).fit(frame_of("pandas", columns), "y")
    found = clone(expected).fit(frame_of(kind, columns), "y")
    assert abs(found.log_likelihood_ - expected.log_likelihood_) < 2 * expected.tol
    assert np.abs((found.params_ - expected.params_) / expected.stderr_).max() < 1e-3


@pytest.mark.parametrize("kind", ["polars", *LAZY])
def test_dropped_rows_leave_the_clusters_aligned(kind):
    cluster, kept = np.arange(N_ROWS) % 40, np.abs(X) < 1.5
    labels = [None if x <= -1.5 else f"c{code}" for x, code in zip(X, cluster, strict=True)]
    frame = frame_of(kind, {"x": np.where(X >= 1.5, np.nan, X), "c": labels, "y": COUNTS})
    model = PoissonRegression(cov_type="cluster", missing="drop")
    expected = clone(model).fit(X[kept, None], COUNTS[kept], cluster=cluster[kept])
    assert_same_fit(model.fit(frame, "y", cluster="c"), expected)


def test_an_iterator_may_refill_the_array_under_its_frames():
    pd = pytest.importorskip("pandas")
    rows = np.column_stack([DUMMIES, COUNTS])

    def refill():
        buffer = np.empty((100, 4))
        for part in np.split(rows, 9):
            buffer[:] = part
            yield pd.DataFrame(buffer, columns=list("abcy"), copy=False)

    model, expected = LinearRegression().fit(Batches(refill), "y"), LinearRegression()
    assert_same_fit(model, expected.fit(DUMMIES, COUNTS))


@pytest.mark.parametrize("kind", ["batches", "dask"])
@pytest.mark.parametrize("blank", [None, np.nan])
def test_a_column_that_is_blank_in_the_first_rows_takes_its_later_type(kind, blank):
    frame = frame_of("pandas", {"x": X, "g": LEVELS, "y": COUNTS})
    parts = [frame[:3].assign(g=blank, x=None), frame[:0].astype(object), frame]
    data = Batches(lambda: parts)
    if kind == "dask":
        dd = pytest.importorskip("dask.dataframe")
        data = dd.from_map(lambda part: part, parts, meta=frame[:0], enforce_metadata=False)
    model = LinearRegression(missing="drop").fit(data, "y")
    assert_same_fit(model, LinearRegression().fit(DUMMIES, COUNTS))


@pytest.mark.parametrize("kind", ["huge", "decimal", "int128", "nanoseconds", "uint64"])
def test_clusters_that_differ_in_their_last_digit_stay_apart(kind):
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    cluster = np.arange(N_ROWS) % 40
    huge = [10**20 + code for code in cluster.tolist()]
    labels = {
        "huge": np.array(huge),
        "decimal": pl.Series([Decimal(label) for label in huge]),
        "int128": pl.Series(huge, dtype=pl.Int128),
        "nanoseconds": pd.to_datetime(cluster + 10**18, utc=True),
        "uint64": cluster.astype(np.uint64) + np.uint64(2**63),
    }[kind]
    model = LinearRegression(cov_type="cluster")
    expected = clone(model).fit(DUMMIES, COUNTS, cluster=cluster)
    assert_same_fit(model.fit(DUMMIES, COUNTS, cluster=labels), expected)


@pytest.mark.parametrize(
    ("y", "message"),
    [(1, "the name of a column as a string, not int"), (["b"], "name alone: 'b', not a list")],
)
def test_a_column_that_is_named_wrongly_is_told_how(y, message):
    frame = pytest.importorskip("pandas").DataFrame({"a": [1, 2, 4], "b": [1, 3, 2]})
    with pytest.raises(ValueError, match=message):
        LinearRegression().fit(frame, y)


@pytest.mark.parametrize("kind", [*EAGER, *LAZY])
def test_an_intercept_alone_predicts_every_row(kind):
    pytest.importorskip("formulaic")
    frame = frame_of(kind, {"y": [1.0, 2, 3, 4, 5, 9]})
    predicted = LinearRegression(formula="y ~ 1").fit(frame).predict(frame)
    assert_allclose(computed(predicted, ["prediction"]).ravel(), [4] * 6)


def test_a_batch_cannot_be_a_query():
    query = pytest.importorskip("polars").LazyFrame({"x": [1, 2, 4], "y": [1, 3, 2]})
    with pytest.raises(TypeError, match=r"is a LazyFrame. Collect each one"):
        LinearRegression().fit(Batches(lambda: [query]), "y")


def test_numbered_columns_in_another_order_are_refused():
    frame = pytest.importorskip("pandas").DataFrame({2021: [1, 2, 4, 7], 2020: [3, 1, 4, 1]})
    y = 2 * frame[2021] - frame[2020]
    model = LinearRegression().fit(frame, y)
    assert_allclose(model.predict(frame), y)
    assert_allclose(model.predict(frame.to_numpy()), y)
    with pytest.raises(ValueError, match="columns in another order"):
        model.predict(frame[[2020, 2021]])
    with pytest.raises(ValueError, match="columns in another order"):
        LinearRegression().fit(Batches(lambda: [(frame, y), (frame[[2020, 2021]], y)]))
