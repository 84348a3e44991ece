"""`select_penalty`, against scikit-learn and against a loop over the folds."""

import json

import numpy as np
import pytest
from data_kinds import LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from penalised_cases import KINDS, deviances, draw, linear_predictors, table, violation
from sklearn.base import clone
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

import fastreg
from fastreg import Batches, LinearRegression, LogisticRegression, select_penalty
from fastreg._data import Labels, RandomFolds

pytestmark = pytest.mark.filterwarnings("ignore:The deviance is still falling")
LASSO = LinearRegression(l1_ratio=1)
ON_TABLE = {
    "linear": LinearRegression(formula="y ~ x + z + g + side", l1_ratio=0.9, standardize=True),
    "logistic": LogisticRegression(formula="b ~ x + z + g", l1_ratio=0.9, standardize=True),
}


def assert_same(result, expected):
    assert_allclose(result.path_, expected.path_, atol=1e-7)
    for name, values in expected.table_.items():
        assert_allclose(result.table_[name], values, rtol=1e-5 if "stderr" in name else 1e-7)


def in_batches(columns, size):
    frame, passes = frame_of("pandas", columns), []

    def batches():
        passes.append(size)
        step = size + 7 * len(passes)  # so that no two passes are batched alike
        return (frame[start : start + step] for start in range(0, len(frame), step))

    return Batches(batches), passes


def test_the_lasso_agrees_with_scikit_learn(backend):
    (X, y), fold = draw("linear", n_columns=15), np.arange(200) % 5
    result = select_penalty(clone(LASSO).set_params(backend=backend), X, y, alphas=20, fold=fold)
    alphas = result.table_["alpha"]
    peer = LassoCV(alphas=alphas / 200, cv=PredefinedSplit(fold), tol=1e-13, max_iter=10**5)
    peer.fit(X, y)
    assert_allclose(alphas[[0, -1]], abs(X.T @ (y - y.mean())).max() * np.array([1, 1e-4]))
    assert_allclose(result.table_["deviance"], peer.mse_path_.mean(axis=1))
    assert_allclose(result.table_["deviance_stderr"], peer.mse_path_.std(axis=1) / 2)
    assert_allclose(result.best_.alpha, 200 * peer.alpha_)
    assert_allclose(result.best_.coef_, peer.coef_, rtol=1e-8)
    assert_array_equal(result.table_["n_nonzero"], np.count_nonzero(result.path_[:, 1:], axis=1))
    assert result.table_["n_nonzero"][0] == 0 < result.table_["n_nonzero"][1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_columns", [6, 400])
def test_it_equals_a_loop_over_the_folds(backend, kind, n_columns):
    (X, y), rng = draw(kind, 150, n_columns), np.random.default_rng(1)
    weights, fold = rng.integers(4, size=150) / 2, rng.integers(3, size=150)
    offset = np.zeros(150) if kind == "multinomial" else rng.normal(size=150) / 4

    def roles(rows):
        return {"sample_weight": weights[rows]} | ({"offset": offset[rows]} if offset.any() else {})

    model = KINDS[kind](l1_ratio=0.8, standardize=True, backend=backend)
    alphas = [20.0, 9.0, 4.0]
    result = select_penalty(model, X, y, alphas=alphas[::-1], fold=fold, **roles(slice(None)))
    means, totals = np.empty((3, 3)), np.bincount(fold, weights)
    for place, alpha in enumerate(alphas):
        whole = clone(model).set_params(alpha=alpha)
        whole.params_ = result.path_[place]
        assert violation(whole, X, y, weights, offset) < 1e-8
        for k in range(3):
            own, held = (
                clone(model).set_params(alpha=alpha * (1 - totals[k] / totals.sum())),
                fold == k,
            )
            own.fit(X[~held], y[~held], **roles(~held))
            eta = linear_predictors(own, X[held], offset=offset[held])
            means[k, place] = np.average(deviances(own, eta, y[held]), weights=weights[held])
    mean = np.average(means, axis=0, weights=totals)
    assert_allclose(result.table_["deviance"], mean, rtol=1e-6)
    variance = np.average((means - mean) ** 2, axis=0, weights=totals) / 2
    assert_allclose(result.table_["deviance_stderr"], np.sqrt(variance), rtol=1e-4)
    assert_array_equal(result.best_.params_, result.path_[mean.argmin()])


def test_the_rule_of_one_standard_error():
    result = select_penalty(LASSO, *draw("linear"), rule="1se", random_state=0)
    alpha, deviance, stderr, _ = result.table_.values()
    least = deviance.argmin()
    assert result.best_.alpha == alpha[deviance <= deviance[least] + stderr[least]].max()
    assert result.best_.alpha > alpha[least]
    assert LASSO.alpha == 0
    assert "best" in repr(result)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_the_alphas_run_from_no_fit_to_a_full_one_in_any_unit(l1_ratio, unit):
    X, y = draw("linear")
    model = LinearRegression(l1_ratio=l1_ratio, standardize=True)
    path = select_penalty(model, X, unit * y, alphas=10, random_state=0).path_[:, 1:] / unit
    assert_allclose(path[0], 0, atol=0.01)
    assert_allclose(path[-1], LinearRegression().fit(X, y).coef_, atol=0.01)


def test_a_nearly_exact_fit_keeps_the_digits_of_its_deviance():
    (X, y), model = draw("linear"), LinearRegression(l1_ratio=1, penalty_factor={0: 0})
    plain, steep = (
        select_penalty(model, X, y + slope * X[:, 0], alphas=[20, 2], random_state=0).table_
        for slope in (0, 1e7)
    )
    assert_allclose(steep["deviance"], plain["deviance"], rtol=1e-6)


def test_newtons_folds_on_a_dask_frame_are_those_in_memory():
    frames = (frame_of(kind, table()) for kind in ("dask", "pandas"))
    assert_same(
        *(select_penalty(ON_TABLE["logistic"], X, alphas=2, random_state=0) for X in frames)
    )


def test_a_ridge_path_has_the_plain_ridge_fits():
    X, y = draw("linear")
    result = select_penalty(LinearRegression(), X, y, alphas=[50, 5], random_state=0)
    assert_allclose(result.path_[0], LinearRegression(alpha=50).fit(X, y).params_, rtol=1e-10)


@pytest.mark.parametrize("name", ON_TABLE)
@pytest.mark.parametrize("kind", LAZY)
@pytest.mark.parametrize(
    "folds", [{"fold": "part"}, {"cluster": "firm", "random_state": 3}], ids=str
)
def test_lazy_rows_give_the_result_of_a_frame(name, kind, folds):
    options = {"alphas": 4, "sample_weight": "w", **folds}
    expected = select_penalty(ON_TABLE[name], frame_of("pandas", table()), **options)
    assert_same(select_penalty(ON_TABLE[name], frame_of(kind, table()), **options), expected)


@pytest.mark.parametrize("name", ON_TABLE)
@pytest.mark.parametrize("size", [30, 250])
def test_random_folds_do_not_depend_on_batches_or_dropped_rows(name, size):
    columns, options = table(), {"alphas": 5, "random_state": 0}
    columns["x"][::11] = np.nan
    expected = select_penalty(ON_TABLE[name], frame_of("pandas", columns).dropna(), **options)
    model = clone(ON_TABLE[name]).set_params(missing="drop")
    assert_same(select_penalty(model, in_batches(columns, size)[0], **options), expected)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("folds", [{}, {"fold": "part"}, {"cluster": "firm"}], ids=str)
def test_least_squares_reads_a_stream_once(folds, intercept):
    columns = table(70_000)  # in several runs, with a late level and late folds
    model = clone(ON_TABLE["linear"]).set_params(fit_intercept=intercept)
    batches, passes = in_batches(columns, 9000)
    result = select_penalty(model, batches, alphas=5, random_state=0, **folds)
    assert len(passes) == 1
    frame = frame_of("pandas", columns)
    assert_same(result, select_penalty(model, frame, alphas=5, random_state=0, **folds))


def test_least_squares_reads_each_partition_once():
    array = pytest.importorskip("dask.array")
    (X, y), reads = draw("linear", 900), []
    lazy = array.from_array(X, chunks=(300, 8)).map_blocks(
        lambda part: reads.append(len(part)) or part, meta=X[:0]
    )
    result = select_penalty(LASSO, lazy, array.from_array(y, chunks=300), random_state=0)
    assert sum(reads) <= 900 + 300  # the first is also read for the columns' types
    assert_same(result, select_penalty(LASSO, X, y, random_state=0))


def test_a_stream_in_a_new_order_needs_fold():
    frame, rng = frame_of("pandas", table()), np.random.default_rng(0)
    shuffled = Batches(lambda: [frame.iloc[rng.permutation(len(frame))]])
    with pytest.raises(ValueError, match="`fold`"):
        select_penalty(ON_TABLE["logistic"], shuffled, alphas=3)
    expected = select_penalty(ON_TABLE["logistic"], frame, alphas=3, fold="part")
    assert_same(select_penalty(ON_TABLE["logistic"], shuffled, alphas=3, fold="part"), expected)


def test_random_folds_are_even_and_follow_no_period():
    folds = RandomFolds(5, 1).of_positions(0, 10_000)
    assert_array_equal(np.bincount(folds), 2000)
    assert_array_equal(RandomFolds(5, 1).of_positions(123, 77), folds[123:200])
    assert 0.15 < np.mean(folds == RandomFolds(5, 2).of_positions(0, 10_000)) < 0.25
    for period in (2, 5, 10):
        assert_allclose(np.bincount(folds[::period]) * period, 2000, rtol=0.25)


@pytest.mark.parametrize("n_clusters", [7, 120])
def test_random_folds_keep_clusters_whole(n_clusters):
    X, y = draw("linear", 600)
    cluster = np.array([f"firm {k % n_clusters:03}" for k in range(600)], dtype=object)
    seed = int(np.random.default_rng(4).integers(1 << 63))
    folds = RandomFolds(5, seed).over(Labels(np.unique(cluster)))[0].of_clusters
    assert np.bincount(folds).min() >= n_clusters // 10 + 1
    expected = select_penalty(LASSO, X, y, alphas=4, fold=folds[np.arange(600) % n_clusters])
    assert_same(select_penalty(LASSO, X, y, alphas=4, cluster=cluster, random_state=4), expected)


def test_it_says_when_the_alphas_end_too_soon():
    with pytest.warns(UserWarning, match="still falling"):
        select_penalty(LASSO, *draw("linear"), alphas=[100, 80, 60], random_state=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 0}, "alphas must be at least 1"),
        ({"alphas": 0.5}, "a count or a list"),
        ({"alphas": [1, 0]}, "above 0"),
        ({"alphas": 10**6}, "the limit is 10,000"),
        ({"cv": 1}, "cv must be at least 2"),
        ({"cv": 500}, "only 200 rows"),
        ({"cv": PredefinedSplit([0, 1])}, "Pass your own as `fold`"),
        ({"fold": np.zeros(200)}, "single label"),
        ({"fold": np.zeros(20)}, "inconsistent numbers"),
        ({"cluster": np.arange(200) % 3}, "only 3 clusters"),
        ({"cluster": np.arange(200), "fold": np.arange(200)}, "one of them"),
        ({"rule": "2se"}, "rule must be one of"),
        ({"weight": np.ones(200)}, "weight"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        select_penalty(LASSO, *draw("linear"), **options)


def test_data_that_cannot_be_validated_is_refused():
    X, y = draw("multinomial")
    with pytest.raises(ValueError, match="class 3 lies in one fold"):
        select_penalty(LogisticRegression(l1_ratio=1), X, np.append(y[1:], 3))
    for model in (LASSO, KINDS["poisson"](), fastreg.GeneralizedLinearRegression(family="gamma")):
        with pytest.raises(ValueError, match="y is constant"):
            select_penalty(model, X, np.full(200, 3.0))
    with pytest.raises(TypeError, match="not RegressionMixture"):
        select_penalty(fastreg.RegressionMixture(), X, y)


@pytest.mark.parametrize("name", ["lasso_boston", "elastic_net_pima"])
def test_it_agrees_with_glmnet(reference_dir, backend, name):
    case = json.loads((reference_dir / "models" / f"{name}.json").read_text())
    frame = pytest.importorskip("polars").read_csv(
        reference_dir / "models" / f"{name}.csv", infer_schema_length=None
    )
    model, expected = getattr(fastreg, case["estimator"])(**case["parameters"]), case["expected"]
    for rule in ("min", "1se"):
        result = select_penalty(
            model.set_params(backend=backend), frame, rule=rule, **case["select"]
        )
        assert result.best_.alpha == expected[f"alpha_{rule}"]
    assert_allclose(result.path_, expected["path"], rtol=1e-6)
    for column in ("deviance", "deviance_stderr"):
        assert_allclose(result.table_[column], expected[column], rtol=1e-7)
