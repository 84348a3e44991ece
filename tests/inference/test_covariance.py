import datetime

import numpy as np
import pytest
from data_kinds import frame_of
from scipy import sparse
from textbook import (
    COVARIANCES,
    ESTIMATORS,
    assert_same_covariance,
    options,
    response,
    sandwich,
    slow,
    with_ones,
)

from fastreg import Batches, LinearRegression, LogisticRegression, PoissonRegression
from fastreg._inference import sandwich as robust
from fastreg.exceptions import RankWarning, SeparationWarning

families = pytest.mark.parametrize("family", ESTIMATORS)
covariances = pytest.mark.parametrize("covariance", COVARIANCES)


def problem(family, n_rows=300, n_clusters=(60, 40)):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows, 2))
    clusters = [rng.integers(count, size=n_rows) for count in n_clusters]
    return rng, X, clusters, response(family, X @ [0.5, -0.3], rng)


def fit(family, covariance, X, clusters, vectors, **parameters):
    chosen, arguments = options(covariance, clusters)
    return ESTIMATORS[family](**chosen, **parameters).fit(X, **vectors, **arguments)


@families
@covariances
def test_the_textbook_formula(backend, family, covariance):
    rng, X, clusters, vectors = problem(family)
    vectors["sample_weight"] = rng.uniform(0.5, 2, len(X))
    if family != "multinomial":
        vectors["offset"] = rng.normal(0, 0.2, len(X))
    model = fit(family, covariance, X, clusters, vectors, backend=backend)
    expected = sandwich(family, covariance, with_ones(X), model.params_, clusters, **vectors)
    assert_same_covariance(model.cov_, expected)


@pytest.mark.parametrize("family", ["linear", "binomial", "multinomial"])
@pytest.mark.parametrize("covariance", ["nonrobust", *COVARIANCES])
def test_frequency_weights_equal_repeated_rows(backend, family, covariance):
    rng, X, clusters, vectors = problem(family)
    counts = rng.choice(np.uint8([0, 1, 2, 4, 9]), len(X), p=[0.3, 0.3, 0.2, 0.1, 0.1])
    counts[clusters[0] == 7] = 0
    rows = np.repeat(np.arange(len(X)), counts)
    repeated = {name: values[rows] for name, values in vectors.items()}
    expected = fit(family, covariance, X[rows], [labels[rows] for labels in clusters], repeated)
    vectors["sample_weight"] = counts
    model = fit(family, covariance, X, clusters, vectors, weight_kind="frequency", backend=backend)
    assert_same_covariance(model.cov_, expected.cov_)
    np.testing.assert_allclose(model.conf_int(), expected.conf_int(), atol=1e-9)
    assert (model.n_obs_, model.bic_) == (expected.n_obs_, pytest.approx(expected.bic_))


@covariances
def test_rows_of_weight_zero_are_absent(covariance):
    rng, X, clusters, vectors = problem("poisson")
    kept = rng.random(len(X)) < 0.8
    X[~kept] = 1e4
    weights = kept * rng.uniform(1, 2, len(X))
    vectors["sample_weight"] = weights
    model = fit("poisson", covariance, X, clusters, vectors)
    vectors = {name: values[kept] for name, values in vectors.items()}
    expected = fit("poisson", covariance, X[kept], [labels[kept] for labels in clusters], vectors)
    assert_same_covariance(model.cov_, expected.cov_)


@pytest.fixture
def small_tables(monkeypatch):
    """Take, on little data, the routes of millions of clusters and thousands of levels."""
    monkeypatch.setattr("fastreg._engine.passes._SMALL_TABLE", 0)
    monkeypatch.setattr(robust, "FEW_SPARSE_TERMS", 0)
    monkeypatch.setattr("fastreg._engine.keyed._LEAST_BUFFERED", 100)


@pytest.mark.parametrize("family", ["linear", *slow("multinomial")])
@pytest.mark.parametrize("covariance", ["HC3", "cluster", "two-way", "HAC"])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_scores_equal_dense_ones(backend, small_tables, family, covariance, weighted):
    rng, X, clusters, vectors = problem(family, 2500, (2000, 1500))
    X = np.hstack([X, rng.normal(size=(len(X), 26)) * (rng.random((len(X), 26)) < 0.08)])
    if weighted:
        vectors["sample_weight"] = rng.integers(6, size=len(X))
    parameters = {"backend": backend, "weight_kind": "frequency"}
    model = fit(family, covariance, sparse.csr_array(X), clusters, vectors, **parameters)
    assert model._fit.basis.n_sparse == 26
    assert_same_covariance(
        model.cov_, fit(family, covariance, X, clusters, vectors, **parameters).cov_
    )
    if not weighted:
        expected = sandwich(family, covariance, with_ones(X), model.params_, clusters, **vectors)
        assert_same_covariance(model.cov_, expected)


@pytest.mark.parametrize("kind", ["pandas", "lazy", *slow("batches", "dask")])
@pytest.mark.parametrize("covariance", ["HC2", "cluster", "two-way", "HAC"])
def test_every_kind_of_source(small_tables, kind, covariance):
    rng, X, clusters, vectors = problem("logistic")
    level, gaps = rng.integers(3, size=len(X)), np.arange(len(X)) % 17 == 3
    names = [None if gap else f"firm {code}" for gap, code in zip(gaps, clusters[0], strict=True)]
    columns = {"level": np.array(list("abc"))[level], "x": X[:, 0], "firm": names, **vectors}
    columns |= {"z": np.where(gaps, np.nan, X[:, 1]), "year": clusters[1]}
    parameters = {"missing": "drop", "formula": "y ~ level + x + z"}
    model = fit("logistic", covariance, frame_of(kind, columns), ["firm", "year"], {}, **parameters)
    design = with_ones(np.column_stack([level == 1, level == 2, X]))[~gaps]
    clusters, y = [labels[~gaps] for labels in clusters], vectors["y"][~gaps]
    assert_same_covariance(
        model.cov_, sandwich("logistic", covariance, design, model.params_, clusters, y=y)
    )


@pytest.mark.parametrize("rows", [1, 2, 3, 4])
def test_a_series_in_pieces_shorter_than_its_lags(rows):
    array = pytest.importorskip("dask.array")
    _, X, _, vectors = problem("linear", 14)
    y = vectors["y"]
    batches = Batches(lambda: ((X[i : i + rows], y[i : i + rows]) for i in range(0, 14, rows)))
    for data in ((batches,), (array.from_array(X, (rows, 2)), y)):
        model = LinearRegression(cov_type="HAC", hac_lags=3).fit(*data)
        expected = sandwich("linear", "HAC", with_ones(X), model.params_, None, y=y)
        assert_same_covariance(model.cov_, expected)


def test_hac_without_lags_is_hc0():
    _, X, _, vectors = problem("linear")
    model = LinearRegression(cov_type="HAC", hac_lags=0).fit(X, **vectors)
    assert_same_covariance(model.cov_, LinearRegression(cov_type="HC0").fit(X, **vectors).cov_)


@pytest.mark.parametrize("n_rows", [40, 20_000])
def test_only_hac_refuses_rows_whose_order_changes(n_rows):
    rng, X, _, vectors = problem("logistic", n_rows)

    def shuffled():
        for rows in np.array_split(rng.permutation(n_rows), 3):
            yield X[rows], vectors["y"][rows]

    model = LogisticRegression(cov_type="HC1").fit(Batches(shuffled))
    assert_same_covariance(model.cov_, LogisticRegression(cov_type="HC1").fit(X, **vectors).cov_)
    with pytest.raises(ValueError, match="another order"):
        LogisticRegression(cov_type="HAC", hac_lags=2).fit(Batches(shuffled))


@pytest.mark.parametrize(
    "relabel",
    [
        lambda codes: [f"c{code}" for code in codes],
        lambda codes: codes * 10**15 - 7,
        lambda codes: codes / 7,
        lambda codes: np.datetime64("2020-01-01") + codes,
        lambda codes: [datetime.date(2000 + code, 1, 1) for code in codes],
    ],
)
def test_cluster_labels_of_any_type(relabel):
    _, X, clusters, vectors = problem("linear")
    model = LinearRegression(cov_type="cluster").fit(X, **vectors, cluster=relabel(clusters[0]))
    assert_same_covariance(model.cov_, fit("linear", "cluster", X, clusters, vectors).cov_)


def test_nested_clusters_give_the_coarser_ones():
    _, X, (fine, _), vectors = problem("poisson")
    model = fit("poisson", "two-way", X, [fine, fine // 30], vectors)
    assert_same_covariance(model.cov_, fit("poisson", "cluster", X, [fine // 30], vectors).cov_)


@covariances
def test_timestamps_units_and_aliasing(backend, covariance):
    _, X, clusters, vectors = problem("linear")
    X[:, 0] = np.round(100 * X[:, 0])
    expected = fit("linear", covariance, X, clusters, vectors)
    hard = np.column_stack([X[:, 0] + 1.7e12, X[:, 0], X[:, 1] * 1e-8])
    with pytest.warns(RankWarning, match="x1"):
        model = fit("linear", covariance, hard, clusters, vectors, backend=backend)
    np.testing.assert_allclose(model.stderr_[1:], expected.stderr_[[1, 1, 2]] * [1, np.nan, 1e8])


@covariances
def test_nearly_collinear_columns(backend, covariance):
    _, X, clusters, vectors = problem("linear")
    close = np.column_stack([X[:, 0], X[:, 0] + 2.0**-20 * X[:, 1]])
    model = fit("linear", covariance, close, clusters, vectors, backend=backend)
    expected = fit("linear", covariance, X, clusters, vectors)
    np.testing.assert_allclose(model.stderr_[2], expected.stderr_[2] * 2.0**20, rtol=1e-8)


@pytest.mark.parametrize("covariance", ["HC3", "two-way", "HAC"])
@pytest.mark.slow
def test_the_same_bits_at_any_thread_count(backend, covariance):
    _, X, clusters, vectors = problem("linear", 150_000)
    one, many = (
        fit("linear", covariance, X, clusters, vectors, backend=backend, n_threads=count)
        for count in (1, 7)
    )
    np.testing.assert_array_equal(one.cov_, many.cov_)


@pytest.mark.parametrize("covariance", ["HC3", "HAC"])
def test_one_more_pass(covariance):
    _, X, _, vectors = problem("linear")
    calls = []
    batches = Batches(lambda: calls.append(1) or [(X, vectors["y"])])
    LinearRegression().fit(batches)
    classical = len(calls)
    fit("linear", covariance, batches, None, {})
    assert len(calls) == 2 * classical + 1


@families
@pytest.mark.parametrize("covariance", ["nonrobust", "HC3", "two-way", "HAC"])
def test_with_covariance_equals_a_refit(family, covariance):
    rng, X, clusters, vectors = problem(family)
    vectors["sample_weight"] = rng.uniform(1, 2, len(X))
    original = fit(family, "cluster", X, clusters, vectors)
    before = str(original.summary())
    parameters, arguments = options(covariance, clusters)
    model = original.with_covariance(X, **vectors, **parameters, **arguments)
    expected = fit(family, covariance, X, clusters, vectors)
    assert_same_covariance(model.cov_, expected.cov_, 1e-12)
    assert str(model.summary()) == str(expected.summary())
    assert model.get_params() == expected.get_params()
    assert str(original.summary()) == before


@pytest.mark.parametrize("covariance", ["HC1", "cluster"])
def test_an_offset_far_larger_than_the_residuals(covariance):
    _, X, clusters, vectors = problem("linear")
    y, offset = np.round(8 * vectors["y"]), 1.7e12 + np.arange(len(X))
    model = LinearRegression().fit(X, y + offset, offset=offset)
    parameters, arguments = options(covariance, clusters)
    model = model.with_covariance(X, y + offset, offset=offset, **parameters, **arguments)
    assert_same_covariance(model.cov_, fit("linear", covariance, X, clusters, {"y": y}).cov_)


def test_with_covariance_after_partial_fit():
    _, X, clusters, vectors = problem("linear")
    y = vectors["y"]
    model = LinearRegression().partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    model = model.with_covariance(X[::-1], y[::-1], cov_type="HC2")
    assert_same_covariance(model.cov_, fit("linear", "HC2", X, clusters, vectors).cov_)


@pytest.mark.parametrize("family", ["linear", "logistic", "poisson"])
def test_with_covariance_refuses_other_data(family):
    _, X, _, vectors = problem(family)
    y, bad = vectors["y"], X.copy()
    bad[-1, 1] = np.nan
    model = ESTIMATORS[family]().fit(X, y)
    for data, message in [
        ((X[1:], y[1:]), "total of rows is 299, not 300"),
        ((X, y, np.full(300, 2)), "total of weight"),
        ((X, y[::-1]), "fits it differently"),
        ((X,), "needs y"),
        ((bad, y), "NaN at row 299"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.with_covariance(*data, cov_type="HC3")


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"cov_type": "hc1"}, {}, "cov_type must be one of"),
        ({"cov_type": "cluster"}, {}, "needs `cluster`"),
        ({"cov_type": "HAC"}, {}, "needs `hac_lags`"),
        ({"cov_type": "HAC", "hac_lags": -1}, {}, "at least 0"),
        ({"cov_type": "HAC", "hac_lags": 300}, {}, "below the 300 observations"),
        ({"hac_lags": 2}, {}, "would ignore"),
        ({"cov_type": "HC1"}, {"cluster": np.arange(300)}, "would ignore"),
        ({"cov_type": "HC1", "alpha": 1.0}, {}, "penalty biases"),
        ({"cov_type": "cluster"}, {"cluster": np.ones(300)}, "single cluster"),
        ({"cov_type": "cluster"}, {"cluster": [np.arange(300), np.ones(300)]}, "single cluster"),
        ({"cov_type": "cluster"}, {"cluster": np.ones((300, 3))}, "one or two columns"),
        ({"cov_type": "cluster"}, {"cluster": np.arange(299)}, "cluster has 299"),
        ({"cov_type": "cluster"}, {"cluster": np.r_[0:299, np.nan]}, "row 299"),
        (
            {"cov_type": "HAC", "hac_lags": 1, "weight_kind": "frequency"},
            {"sample_weight": np.full(300, 1.5)},
            "whole number, not 1.5",
        ),
    ],
)
def test_unsound_requests_are_refused_and_change_nothing(parameters, arguments, message):
    _, X, _, vectors = problem("poisson")
    model = PoissonRegression().fit(X, **vectors)
    before = str(model.summary())
    with pytest.raises(ValueError, match=message):
        model.set_params(**parameters).fit(X, **vectors, **arguments)
    assert str(model.summary()) == before


@pytest.mark.parametrize("family", ["linear", "poisson"])
@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_leverage_one_is_refused(backend, family, cov_type):
    _, X, _, vectors = problem(family)
    X[:, 1] = np.arange(len(X)) == vectors["y"].argmax()
    with pytest.raises(ValueError, match="leverage 1"):
        fit(family, cov_type, X, None, vectors, backend=backend)


def test_no_residuals_and_partial_fit_are_refused():
    with pytest.raises(ValueError, match="leave none"):
        LinearRegression(cov_type="HC0").fit([[0], [1]], [1, 3])
    with pytest.raises(ValueError, match="with_covariance"):
        LinearRegression(cov_type="HC0").partial_fit([[0], [1], [2]], [1, 3, 4])


@pytest.mark.parametrize("covariance", ["HC0", "HC3"])
def test_separation_leaves_the_other_robust_errors(covariance):
    _, X, _, vectors = problem("logistic")
    rare = (vectors["y"] == 0) & (np.arange(len(X)) < 12)
    with pytest.warns(SeparationWarning, match="x2"):
        model = fit("logistic", covariance, np.column_stack([X, rare]), None, vectors)
    expected = fit("logistic", covariance, X[~rare], None, {"y": vectors["y"][~rare]})
    np.testing.assert_allclose(model.stderr_, [*expected.stderr_, np.nan], rtol=1e-6)
    with pytest.warns(SeparationWarning):
        model = fit("logistic", covariance, X, None, {"y": X.sum(axis=1) > 0.5})
    assert np.isnan(model.stderr_).all()
