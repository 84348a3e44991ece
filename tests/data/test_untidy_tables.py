"""Tables as people type and export them: empty rows and columns, and variant spellings."""

import pickle

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of, reloaded
from numpy.testing import assert_allclose

from fastreg import LinearRegression, LogisticRegression, PoissonRegression

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
CLEAN = {
    "x": RNG.normal(size=60).tolist(),
    "g": ["u", "v", "w"] * 20,
    "y": RNG.integers(2, size=60).astype(float).tolist(),
}
IS_EMPTY = np.isin(np.arange(64), [0, 30, 62, 63])


def with_empty_rows(values):
    remaining = iter(values)
    return [None if empty else next(remaining) for empty in IS_EMPTY]


@pytest.mark.parametrize("kind", EAGER + LAZY)
@pytest.mark.parametrize(
    ("estimator", "names"), [(LinearRegression, "xy"), (PoissonRegression, "xgy")]
)
def test_empty_rows_are_skipped_and_predict_nan(kind, estimator, names):
    clean = pd.DataFrame({name: CLEAN[name] for name in names})
    X = frame_of(kind, {name: with_empty_rows(CLEAN[name]) for name in names})
    model, expected = estimator().fit(X, "y"), estimator().fit(clean, "y")
    assert (model.n_obs_, model.n_dropped_) == (60, 4)
    assert_allclose(model.params_, expected.params_)
    predicted = computed(model.predict(X), ["prediction"]).ravel()
    assert np.array_equal(np.isnan(predicted), IS_EMPTY)
    assert_allclose(predicted[~IS_EMPTY], expected.predict(clean))
    assert_allclose(model.score(X, "y"), expected.score(clean, "y"))


@pytest.mark.parametrize("present", ["y", "sample_weight", "offset", "cluster"])
def test_a_row_with_a_value_in_a_row_vector_is_not_empty(present):
    X = pd.DataFrame({"x": with_empty_rows(CLEAN["x"])})
    vectors = {"y": with_empty_rows(CLEAN["y"]), present: np.arange(1.0, 65.0)}
    model = LinearRegression(cov_type="cluster" if present == "cluster" else "nonrobust")
    with pytest.raises(ValueError, match="contains NaN at row 0"):
        model.fit(X, **vectors)


@pytest.mark.parametrize("kind", [*EAGER, "batches"])
def test_a_row_with_a_value_in_an_unused_column_is_not_empty(kind):
    columns = {name: with_empty_rows(CLEAN[name]) for name in "xy"} | {"note": [[1]] * 64}
    with pytest.raises(ValueError, match="contains NaN at row 0"):
        LinearRegression(formula="y ~ x").fit(frame_of(kind, columns))


def test_arrays_have_no_empty_rows():
    x, y = (np.array(with_empty_rows(CLEAN[name]), dtype=float) for name in "xy")
    with pytest.raises(ValueError, match="contains NaN at row 0"):
        LinearRegression().fit(x[:, None], y)


@pytest.mark.parametrize("kind", EAGER + LAZY)
@pytest.mark.parametrize("missing", ["raise", "drop"])
@pytest.mark.parametrize("dtype", ["float64", "string"])
def test_an_empty_column_is_named(kind, missing, dtype):
    nulls = pytest.importorskip("pyarrow").nulls(60, dtype)
    with pytest.raises(ValueError, match=r"'spare'.* is empty"):
        LinearRegression(missing=missing).fit(frame_of(kind, CLEAN | {"spare": nulls}), "y")


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_a_level_of_dropped_rows_alone_is_missing(kind):
    X = frame_of(kind, {"g": list("aacbbd"), "y": [1, 3, None, 5, 7, None]})
    model = LinearRegression(missing="drop").fit(X, "y")
    assert list(model.param_names_) == ["Intercept", "g[b]"]
    assert_allclose(
        computed(model.predict(X), ["prediction"]).ravel(), [2, 2, np.nan, 6, 6, np.nan]
    )
    with pytest.raises(ValueError, match="level 'e'"):
        model.predict(pd.DataFrame({"g": ["e"]}))


def test_levels_of_dropped_rows_are_saved_and_can_be_learned():
    frame = pd.DataFrame({"g": list("aacbbd"), "y": [1, 3, None, 5, 7, None]})
    model = pickle.loads(pickle.dumps(LinearRegression(missing="drop").fit(frame, "y")))
    assert reloaded(model._fit.schema).design.levels["g"].dropped.names() == ["c", "d"]
    model.partial_fit(pd.DataFrame({"g": ["c"], "y": [9]}), "y")
    assert_allclose(model.predict(frame), [2, 2, 9, 6, 6, np.nan])
    model = LinearRegression(missing="drop", unknown_levels="prior").fit(frame, "y")
    assert_allclose(model.predict(frame), [2, 2, 2, 6, 6, 2])


@pytest.mark.parametrize(
    "pair",
    [
        ("Lyon", "lyon"),
        ("Lyon", "Lyon,"),
        ("Lyon", '"Lyon"'),
        ("Lyon", "\uff2cyon"),
        ("Orléans", "Orleans"),
        ("Saint-Malo", "Saint Malo"),
        ("L'Isle", "L\u2019Isle"),
        ("USA", "U.S.A."),
        ("No", "no"),
    ],
)
def test_variant_spellings_are_kept_apart_with_a_warning(pair):
    frame = pd.DataFrame({"g": [*pair, "other"] * 20})
    with pytest.warns(UserWarning, match="spellings of one"):
        assert len(LinearRegression().fit(frame, CLEAN["x"]).params_) == 3
    with pytest.warns(UserWarning, match="y has the labels"):
        LogisticRegression().fit(np.array(CLEAN["x"])[:, None], frame.g)
    LinearRegression(categorical_features="g").fit(frame, CLEAN["x"])


@pytest.mark.parametrize(
    "levels",
    ["A+ A A-", "C C++ C#", "AA Aa aa", "a b c A B C", "v1.5 v15 v1-5", "<5y >5y 5y", "かき がき"],
)
def test_labels_that_differ_in_meaning_get_no_warning(levels):
    frame = pd.DataFrame({"g": np.resize(levels.split(), 60)})
    assert len(LinearRegression().fit(frame, CLEAN["x"]).params_) == len(levels.split())


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["x;y"], "separator: try ';'"),
        (["x\ty"], r"separator: try '\\t'"),
        (['x,"y"'], "separator: try ','"),
        (["x y"], "separator: try ' '"),
        (["size", " m2|y"], r"separator: try '\|'"),
        (["Rents in 2024", "Unnamed: 1"], "lines above its header"),
        (["x", "y\r1.5", "2"], "carriage returns"),
        (["x", "log y"], r"'log y'\.$"),
    ],
)
def test_a_misread_header_is_explained(names, advice):
    with pytest.raises(ValueError, match=advice):
        LinearRegression().fit(pd.DataFrame(dict.fromkeys(names, CLEAN["x"])), "y")
