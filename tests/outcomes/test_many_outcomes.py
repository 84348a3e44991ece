"""Many outcomes in one fit, against a loop over them, which other tests hold to statsmodels."""

import pickle
import warnings

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model

import fastreg
from fastreg import Batches, LinearRegression, plot
from fastreg._inference import meats
from fastreg.exceptions import RankWarning

NAMES = ["a", "b", "c", "d"]
RESULTS = "params_ coef_ intercept_ sigma_ r2_ r2_adj_".split()
INFERENCE = "stderr_ pvalues_ log_likelihood_ aic_ bic_".split()


def arrays(n=300, p=5, k=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, X @ rng.normal(size=(p, k)) + rng.normal(size=(n, k)) * (1 + X[:, :1] ** 2), rng


def table(n=300, levels=3):
    X, Y, rng = arrays(n)
    return {
        "g": np.char.add("g", rng.integers(levels, size=n).astype(str)).tolist(),
        "x": X[:, 0],
        "firm": rng.integers(40, size=n),
        "w": rng.integers(4, size=n).astype(float),
        "o": X[:, 1],
        **dict(zip(NAMES, Y.T, strict=True)),
    }


def assert_equals_loop(X, Y, options, rtol=1e-9, **roles):
    many = LinearRegression(**options).fit(X, Y, **roles)
    for k, y in enumerate(Y if isinstance(Y, list) else Y.T):
        one = LinearRegression(**options).fit(X, y, **roles)
        for name in RESULTS + INFERENCE * (not one.alpha):
            found, expected = getattr(many, name)[k], getattr(one, name)
            assert_allclose(
                found, expected, rtol * (1e3 if name == "pvalues_" else 1), err_msg=name
            )
        assert (many.n_obs_, many.aliased_) == (one.n_obs_, one.aliased_)
        assert many.df_resid_ == pytest.approx(one.df_resid_)
    return many


def covariances(rng, n):
    yield from (({"cov_type": kind}, {}) for kind in ("nonrobust", "HC0", "HC1", "HC2", "HC3"))
    yield {"cov_type": "HAC", "hac_lags": 3}, {}
    yield {"cov_type": "cluster"}, {"cluster": rng.integers(30, size=n)}
    yield {"cov_type": "cluster"}, {"cluster": rng.integers(30, size=(n, 2))}


@pytest.mark.parametrize("weight_kind", [None, "precision", "frequency"])
def test_every_covariance(backend, weight_kind):
    X, Y, rng = arrays()
    roles = (
        {"sample_weight": rng.integers(4, size=300), "offset": X[:, 0] ** 2} if weight_kind else {}
    )
    for options, cluster in covariances(rng, 300):
        options |= {"backend": backend, "weight_kind": weight_kind or "precision"}
        many = assert_equals_loop(X, Y, options, **roles, **cluster)
        assert_allclose(np.diagonal(many.cov_, axis1=1, axis2=2), many.stderr_**2)


def test_many_levels_stay_sparse(backend):
    X, Y, rng = arrays(900)
    levels = sparse.csr_array(np.eye(31)[rng.integers(31, size=900), 1:])
    for options, cluster in covariances(rng, 900):
        options |= {"backend": backend}
        assert_equals_loop(sparse.hstack([sparse.csr_array(X), levels]), Y, options, **cluster)


def test_a_large_table_of_clusters_is_summed_in_shares(monkeypatch):
    X, Y, rng = arrays()
    monkeypatch.setattr(meats, "_MOST_TABLE_BYTES", 3 * 8 * 30 * 6)
    assert_equals_loop(X, Y, {"cov_type": "cluster"}, cluster=rng.integers(30, size=300))


@pytest.mark.parametrize(
    "options", [{"alpha": 3.0}, {"degree": 3}, {"fit_intercept": False}, {"alpha": 1, "degree": 2}]
)
def test_the_shared_parameters(backend, options):
    X, Y, _ = arrays(p=2, k=7)
    assert_equals_loop(X + 3, np.asfortranarray(Y, np.float32), options | {"backend": backend})


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("design", ["origin", "collinear", "aliased", "scaled"])
def test_hard_data(backend, design, seed):
    X, Y, rng = arrays(seed=seed)
    X[:, 1] = {
        "origin": 1.7e12 + np.arange(300),
        "collinear": X[:, 0] + 1e-7 * X[:, 1],
        "aliased": 2 * X[:, 0],
        "scaled": 1e8 * X[:, 1],
    }[design]
    Y[:, 1] += 1e12
    Y[:, 2] = (X - X[0]) @ rng.normal(size=5) / X[:, 1].std() + 1e-9 * rng.normal(size=300)
    Y[:, 3] *= 1e-8
    assert_equals_loop(X, Y, {"backend": backend}, rtol=1e-7)


def test_a_timestamp_beside_levels(backend):
    columns = table() | {"x": 1.7e12 + np.arange(300)}
    options = {"formula": "~ g * x", "backend": backend, "cov_type": "HC1"}
    assert_equals_loop(frame_of("pandas", columns), NAMES, options)


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
def test_absorbed_effects(backend, cov_type, tmp_path):
    frame = frame_of("pandas", table())
    frame.loc[:2, "firm"], frame.loc[:2, "w"] = [100, 101, 102], 1  # singletons
    frame = frame.assign(size=np.sqrt(frame["firm"]), a=1e9 * frame["a"], x=frame["x"] + 1e6)
    options = {"formula": "~ x + size | firm + g", "cov_type": cov_type, "backend": backend}
    roles = {
        "sample_weight": "w",
        "offset": "o",
        "cluster": "firm" if cov_type == "cluster" else None,
    }
    many = assert_equals_loop(frame, NAMES, options, **roles)
    many.save(tmp_path / "model")
    loaded, each = fastreg.load(tmp_path / "model"), [LinearRegression(**options) for _ in NAMES]
    for k, one in enumerate(each):
        one.fit(frame, NAMES[k], **roles)
        assert_allclose(loaded.predict(frame)[:, k], one.predict(frame), rtol=1e-7)
        assert_allclose(loaded.absorbed_["firm"].effects[k], one.absorbed_["firm"].effects)
        assert loaded.r2_within_[k] == pytest.approx(one.r2_within_)
    scores = [one.score(frame, name) for one, name in zip(each, NAMES, strict=True)]
    assert loaded.score(frame) == pytest.approx(np.mean(scores))
    assert repr(loaded.summary()) == repr(many.summary())
    other = {"cov_type": "HAC", "hac_lags": 2, "sample_weight": "w"}
    expected = each[1].with_covariance(frame, "b", **other).stderr_
    assert_allclose(loaded.with_covariance(frame, **other).stderr_[1], expected)


def test_absorbed_effects_alone_are_the_means(backend):
    frame = frame_of("pandas", table())
    model = LinearRegression(formula="~ 1 | g", cov_type="HC1", backend=backend)
    model.fit(frame, frame.columns[-4:])
    assert_allclose(model.predict(frame), frame.groupby("g")[NAMES].transform("mean"))
    assert model.stderr_.shape == (4, 0)


def test_a_constant_outcome_spoils_no_other():
    X, Y, _ = arrays()
    Y[:, 1] = 7
    model = LinearRegression(cov_type="HC1").fit(X, Y)
    assert_array_equal(model.params_[1], [7, 0, 0, 0, 0, 0])
    assert np.isnan(model.r2_[1])
    assert_allclose(model.params_[0], LinearRegression().fit(X, Y[:, 0]).params_)
    assert len(model.summary().tables) == 4


def test_aliased_columns_get_one_warning():
    X, Y, _ = arrays()
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        model = LinearRegression().fit(X[:, [0, 1, 0]], Y)
    assert [each.category for each in raised] == [RankWarning]
    with pytest.warns(RankWarning, match="does not identify the prediction"):
        model.predict(X[:, :3])


def test_the_shapes_and_the_score_are_scikit_learns(backend):
    X, Y, rng = arrays()
    weights, ours = rng.random(300), LinearRegression(backend=backend).fit(X, Y.tolist())
    theirs = linear_model.LinearRegression().fit(X, Y)
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.intercept_, theirs.intercept_)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert ours.score(X, Y, weights) == pytest.approx(theirs.score(X, Y, weights))
    assert ours.conf_int().shape == (4, 6, 2)
    assert ours.fit(X, Y[:, 0]).predict(X).shape == (300,)


@pytest.mark.parametrize("formula", ["~ x * g", "~ x | g"])
@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_table(kind, formula):
    columns, options = table(), {"formula": formula, "cov_type": "cluster"}
    roles, frame = {"sample_weight": "w", "offset": "o"}, frame_of(kind, columns)
    expected = assert_equals_loop(
        frame_of("arrow", columns), NAMES, options, cluster="firm", **roles
    )
    model = LinearRegression(**options).fit(frame, NAMES, cluster="firm", **roles)
    assert_allclose(model.stderr_, expected.stderr_)
    predicted = computed(model.predict(frame), [f"prediction_{name}" for name in NAMES])
    assert_allclose(predicted, expected.predict(frame_of("arrow", columns)))
    assert model.score(frame) == pytest.approx(expected.score(frame, NAMES[::-1]))


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "dask"])
def test_a_frame_of_outcomes(kind):
    columns = table()
    X, Y = (frame_of(kind, {name: columns[name] for name in each}) for each in ("xg", NAMES))
    model = LinearRegression().fit(X, Y)
    expected = LinearRegression(formula="~ x + g").fit(frame_of("arrow", columns), NAMES)
    assert_allclose(model.params_, expected.params_)
    reordered = frame_of(kind, {name: columns[name] for name in NAMES[::-1]})
    assert model.score(X, reordered) == pytest.approx(model.r2_.mean())


def test_pairs_and_dask_arrays():
    (X, Y, _), starts = arrays(), []

    def pairs():
        starts.append(1)
        return ((X[start : start + 70], Y[start : start + 70]) for start in range(0, 300, 70))

    options = {"cov_type": "HAC", "hac_lags": 2}
    expected, model = LinearRegression(**options).fit(X, Y), LinearRegression(**options)
    assert_allclose(model.fit(Batches(pairs)).stderr_, expected.stderr_)
    assert len(starts) == 3  # the survey, the fit and the scores
    assert model.score(Batches(pairs)) == pytest.approx(expected.score(X, Y))
    split = pytest.importorskip("dask.array").from_array
    assert_allclose(model.fit(split(X, (70, 5)), split(Y, (110, 2))).stderr_, expected.stderr_)


def test_the_bits_do_not_depend_on_the_threads(backend):
    X, Y, _ = arrays(60_000)
    options = {"backend": backend, "cov_type": "HC1"}
    one, three = (LinearRegression(n_threads=n, **options).fit(X, Y) for n in (1, 3))
    assert_array_equal(one.params_, three.params_)
    assert_array_equal(one.cov_, three.cov_)


def test_the_other_methods_answer_for_each_outcome():
    frame = frame_of("pandas", table())
    many, one = (LinearRegression(formula="~ x * g").fit(frame, y) for y in (NAMES, "c"))
    assert many.wald_test("g")[2].pvalue == pytest.approx(one.wald_test("g").pvalue)
    assert_allclose(many.predict_interval(frame)[2], one.predict_interval(frame))
    assert_allclose(many.marginal_effects(frame)[2].stderr, one.marginal_effects(frame).stderr)
    options = {"cov_type": "cluster", "cluster": "firm"}
    found = many.with_covariance(frame[::-1], **options)
    assert_allclose(found.stderr_[2], one.with_covariance(frame, "c", **options).stderr_)
    assert (found.cov_type, many.cov_type) == ("cluster", "nonrobust")
    for other in (frame.assign(d=frame["d"] + 1), frame[1:]):
        with pytest.raises(ValueError, match="needs the data of the fit"):
            many.with_covariance(other, cov_type="HC1")


def test_the_summary_has_a_table_for_each_outcome():
    frame = frame_of("pandas", table()).rename(columns={"b": "<b>"})
    frame.loc[3, "d"] = np.nan
    model = LinearRegression(formula="~ x", missing="drop").fit(frame, ["a", "<b>", "d"])
    summary = model.summary()
    assert summary.to_dict()["coefficients"]["group"] == ["a", "a", "<b>", "<b>", "d", "d"]
    assert summary.to_dict()["statistics"]["r2"] == model.r2_.tolist()
    assert f"d: R-squared {model.r2_[2]:.7g}" in repr(summary)
    assert "dropped for all" in repr(summary)
    assert "<b>" not in summary._repr_html_()


@pytest.mark.parametrize("options", [{"cov_type": "HC3"}, {"alpha": 2.0}])
def test_saving(tmp_path, options):
    frame = frame_of("pandas", table())
    model = LinearRegression(formula="~ x + g", **options).fit(frame, NAMES, offset="o")
    model.save(tmp_path / "model")
    for loaded in (fastreg.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict(frame), model.predict(frame))
        assert loaded.score(frame) == model.score(frame)
        assert repr(loaded.summary()) == repr(model.summary())


def test_what_is_refused(backend):
    (X, Y, _), frame = arrays(), frame_of("pandas", table())
    model, bad = LinearRegression(backend=backend).fit(X, Y), Y.copy()
    bad[-1, 2] = np.nan
    for message, call in {
        r"column 2\) contains NaN at row 299": lambda: model.fit(X, bad),
        r"\) contains NaN at row 299": lambda: model.score(X, bad),
        "inconsistent numbers of samples": lambda: model.fit(X, Y[1:]),
        "'g' has labels": lambda: model.fit(frame, ["a", "g"]),
        "'a' more than once": lambda: model.fit(frame, ["a", "a"]),
        "'e'": lambda: model.fit(frame, ["a", "e"]),
        "4 outcomes, but y has 2": lambda: model.score(X, Y[:, :2]),
        "a column for each": lambda: model.score(X, Y[:, 0]),
        "partial_fit takes one outcome": lambda: model.partial_fit(X, Y[:, 0]),
        "as Batches": lambda: LinearRegression().partial_fit(X, Y),
        "one by one": lambda: LinearRegression(alpha=1, l1_ratio=1).fit(X, Y),
        "leave the left side": lambda: LinearRegression(formula="a ~ x").fit(frame, NAMES),
        "no stderr_": lambda: LinearRegression(alpha=1).fit(X, Y).stderr_,
        "others do not": lambda: model.fit(Batches(lambda: [(X, Y), (X, Y[:, 0])])),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_pictures_of_rows_refuse_many_outcomes():
    pytest.importorskip("matplotlib")
    X, Y, _ = arrays()
    model = LinearRegression().fit(X, Y)
    with pytest.raises(ValueError, match="shows one outcome, but the model has 4"):
        plot.residuals(model, X, Y)
