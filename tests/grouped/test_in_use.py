"""`fit_by` on every kind of data and key, its results, its files and its refusals."""

import datetime
import pickle
import zipfile
from decimal import Decimal

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastreg
from fastreg import (
    Batches,
    BayesianLogisticRegression,
    GeneralizedLinearRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    _memory,
    fit_by,
)
from fastreg.exceptions import RankWarning, SeparationWarning

pd = pytest.importorskip("pandas")


def columns(n=600):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    return {
        "shop": rng.choice(["b", "a", "c"], n),
        "year": rng.choice([2021, 2020], n),
        "x": x,
        "kind": rng.choice(["u", "v", "w"], n),
        "y": rng.poisson(np.exp(0.5 * x)),
    }


def least_squares(X, y, labels):
    design = np.column_stack([np.ones(len(y)), X])
    masks = (labels == key for key in np.unique(labels))
    return [np.linalg.lstsq(design[mask], y[mask], rcond=None)[0] for mask in masks]


@pytest.mark.parametrize("kind", EAGER + LAZY)
@pytest.mark.parametrize("estimator", [LinearRegression, PoissonRegression])
def test_every_kind_of_frame(kind, estimator):
    values = columns()
    values["kind"][(values["shop"] == "b") & (values["kind"] == "u")] = "v"
    values["x"] = [None if row % 50 == 7 else x for row, x in enumerate(values["x"])]
    values["shop"] = [None if row == 3 else shop for row, shop in enumerate(values["shop"])]
    whole, X = pd.DataFrame(values).dropna(), frame_of(kind, values)
    options = {"missing": "drop", "cov_type": "HC1", "backend": "numpy"}
    with pytest.warns(RankWarning, match=r"2 of 6 groups \(\('b', 2020\), \('b', 2021\)\) lack"):
        fits = fit_by(estimator(**options), X, "y", by=["shop", "year"])
    predicted = computed(fits.predict(X), ["prediction"]).ravel()
    assert np.isnan(predicted).sum() == fits.n_dropped_ == 13
    for position, (key, rows) in enumerate(whole.groupby(["shop", "year"])):
        own = estimator(**options).fit(rows[["x", "kind"]], rows["y"])
        assert fits.keys_[position] == key
        assert_allclose(fits[key].params_, own.params_, 1e-7)
        assert_allclose(fits[key].stderr_, own.stderr_, 1e-6)
        assert_allclose(predicted[rows.index], own.predict(rows), 1e-7)


def test_dask_arrays_and_clusters():
    da = pytest.importorskip("dask.array")
    values = columns()
    X, y, labels = values["x"][:, None], values["y"], values["year"]
    firms, model = np.arange(600) % 20, LinearRegression(cov_type="cluster")
    lazy = [da.from_array(each, chunks=250) for each in (X, y, labels, firms)]
    fits = fit_by(model, *lazy[:2], by=lazy[2], cluster=lazy[3])
    own = model.fit(X[labels == 2020], y[labels == 2020], cluster=firms[labels == 2020])
    assert_allclose([fits.params_[0], fits.stderr_[0]], [own.params_, own.stderr_], 1e-10)
    assert_allclose(fits.predict(lazy[0], by=lazy[2]).compute(), fits.predict(X, by=labels))


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, sparse.csr_array, lambda X: X.astype(">f4"), np.ndarray.tolist]
)
@pytest.mark.parametrize("width", [2, 15])
def test_every_kind_of_matrix(convert, width, backend):
    rng = np.random.default_rng(1)
    X = rng.integers(1, 9, (700, width)) * (rng.random((700, width)) < np.linspace(0.2, 1, width))
    y, labels = rng.normal(size=700), rng.integers(3, size=700)
    fits = fit_by(LinearRegression(backend=backend), convert(X * 1.0), y, by=labels)
    assert_allclose(fits.params_, least_squares(X, y, labels), atol=1e-12)
    assert_allclose(fits[1].params_, fits.params_[1])


@pytest.mark.parametrize(
    "keys",
    [
        [-5, 0, 2**40],
        [-0.5, 0.25, 7.0],
        [False, True],
        ["$x$", "<b>", "é"],
        [datetime.date(2020, 1, day) for day in (1, 2, 30)],
        list(pd.to_datetime(["2020-01-01 10:00", "2021-01-01 00:00"])),
    ],
)
def test_labels_of_any_type(keys, tmp_path):
    values = columns()
    X, codes = values["x"][:, None], np.arange(600)[::-1] % len(keys)
    labels = [keys[code] for code in codes]
    fit_by(LinearRegression(), X, values["y"], by=labels).save(tmp_path / "fits")
    fits, expected = fastreg.load(tmp_path / "fits"), least_squares(X, values["y"], codes)
    assert_allclose(fits.params_, expected)
    for found in keys, fits:
        assert_allclose([fits[key].params_ for key in found], expected)
    assert_allclose(fits.predict(X, by=labels)[0], fits[labels[0]].predict(X)[0])
    assert ("other" in fits, 3 in fits, keys[0] in fits) == (False, False, True)
    pytest.importorskip("polars")
    assert len(fits.to_frame()) == len(fits.to_frame("polars")) == len(keys)


def test_keys_are_sorted_and_have_rows_that_count():
    frame = pd.DataFrame(columns()).drop(columns=["kind", "year"])
    labels = frame["shop"].to_numpy(dtype=str)
    frame["shop"] = pd.Categorical(labels, ["z", "c", "b", "a"])
    with pytest.warns(UserWarning, match=r"1 group\(s\) \('b'\) have only rows"):
        fits = fit_by(LinearRegression(), frame, "y", by="shop", sample_weight=labels != "b")
    assert fits.keys_.tolist() == ["a", "c"]
    assert_allclose(fits.params_, least_squares(frame["x"], frame["y"], labels)[::2])


@pytest.mark.parametrize("kind", EAGER + LAZY)
@pytest.mark.parametrize("column", ["x", "w"])
def test_groups_without_rows_that_count_are_named(kind, column, tmp_path):
    values = columns() | {"w": np.ones(600)}
    gone = (values["shop"] == "b") & (values["year"] == 2020)
    values[column][gone | (np.arange(600) < 9)] = np.nan if column == "x" else 0
    model = LinearRegression(formula="y ~ x", missing="drop", backend="numpy")
    with pytest.warns(UserWarning, match=r"^1 group\(s\) \(\('b', 2020\)\) have only rows"):
        fits = fit_by(model, frame_of(kind, values), by=["shop", "year"], sample_weight="w")
    fits["a", 2020].save(tmp_path / "one")
    assert len(fits) == 5
    assert fastreg.load(tmp_path / "one").n_dropped_ == (None if column == "x" else 0)


@pytest.mark.parametrize("kind", ["pandas", "lazy"])
@pytest.mark.parametrize("by", [["shop"], ["shop", "year"]])
@pytest.mark.parametrize("estimator", [LinearRegression, PoissonRegression])
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
def test_levels_of_weightless_rows(kind, by, estimator):
    values = columns()
    shop, level = values["shop"], values["kind"]
    gone = (shop == "b") & ((values["year"] == 2020) | (len(by) == 1))
    level[(shop != "c") & ~gone & (level == "w")] = "v"  # no group may take it from those rows
    values["w"] = 1.0 * ~(gone | ((shop == "c") & (level == "u")))
    model = estimator(formula="y ~ x + kind", backend="numpy")
    fits = fit_by(model, frame_of(kind, values), by=by, sample_weight="w")
    for key, rows in pd.DataFrame(values)[~gone].groupby(by):
        own = model.fit(rows, sample_weight="w")
        assert_array_equal(fits[key].param_names_, own.param_names_)
        assert_allclose([fits[key].params_, fits[key].stderr_], [own.params_, own.stderr_], 1e-6)
        assert_allclose(
            [fits[key].predict(rows), fits.predict(rows)], [own.predict(rows)] * 2, 1e-6
        )


def test_a_ridge_warns_of_a_level_that_the_group_lacked():
    frame = pd.DataFrame(columns()).rename(columns={"shop": "group"})
    rows = frame[(frame["group"] != "a") | (frame["kind"] != "w")]
    model = LinearRegression(formula="y ~ x + kind", alpha=5.0)
    fits = fit_by(model, rows, by="group")
    fits.predict(rows)
    with pytest.warns(RankWarning, match=f"for {len(frame) - len(rows)} row"):
        fits.predict(frame)
    model.set_params(unknown_levels="prior")
    fits, new = fit_by(model, rows, by="group"), frame.drop(rows.index)
    assert_allclose(fits.predict(new), model.fit(rows[rows["group"] == "a"]).predict(new))


@pytest.mark.parametrize("kind", ["zone", "date", "period", "interval", "decimal", "whole"])
def test_the_documented_merges(kind):
    frame = pd.DataFrame(columns())
    times = pd.to_datetime(frame["year"].astype(str))
    column, convert = {
        "zone": (times.dt.tz_localize("Asia/Tokyo"), lambda c: c.dt.tz_convert(None)),
        "date": (times.dt.date, pd.to_datetime),
        "period": (times.dt.to_period("M"), lambda c: c.astype(str)),
        "interval": (pd.cut(frame["year"], 2), lambda c: c.astype(str)),
        "decimal": (frame["year"].map(Decimal) / 10, lambda c: c.astype(table["key"].dtype)),
        "whole": (frame["year"].map(Decimal), lambda c: c.astype(table["key"].dtype)),
    }[kind]
    model, weights = LinearRegression(formula="y ~ x"), frame.index > 9
    fits = fit_by(model, frame.assign(key=column), by="key", sample_weight=weights)
    table = fits.to_frame()
    merged = frame[["year"]].assign(key=convert(column)).merge(table, how="left", on="key")
    counts = frame[weights].value_counts("year")
    assert_array_equal(merged["n_obs"], frame["year"].map(counts))
    assert fits[column[0]].n_obs_ == counts[frame["year"][0]]


def test_three_columns_and_the_frame():
    frame = pd.DataFrame(columns())
    fits = fit_by(LinearRegression(), frame, "y", by=["shop", "year", "kind"])
    table, groups = fits.to_frame(), frame.groupby(["shop", "year", "kind"])
    names = "shop year kind Intercept x stderr_Intercept stderr_x n_obs converged"
    assert list(table) == names.split()
    assert list(fits) == list(groups.groups) == list(table.iloc[:, :3].itertuples(index=False))
    assert_allclose(
        table[["Intercept", "x"]], least_squares(frame["x"], frame["y"], groups.ngroup())
    )
    assert_array_equal(table["n_obs"], groups.size())
    assert_array_equal(table["stderr_x"], fits.stderr_[:, 1])


def test_lanes_merge_to_the_same_bits(backend):
    rng = np.random.default_rng(2)
    labels = np.sort(rng.integers(50, size=120_000)) ^ rng.integers(2, size=120_000)
    x, noise = rng.integers(1000, size=len(labels)), rng.normal(size=len(labels))
    X, y = (x + 1e11 * labels)[:, None], x * 0.01 + noise
    one, three = (
        fit_by(LinearRegression(backend=backend, n_threads=n), X, y, by=labels) for n in (1, 3)
    )
    assert_array_equal([one.params_, one.stderr_], [three.params_, three.stderr_])
    assert_allclose(one.params_[:, 1], np.array(least_squares(x, y, labels))[:, 1], 1e-11)


def test_least_squares_reads_a_stream_twice():
    frame, starts = pd.DataFrame(columns()), []

    def batches():
        starts.append(None)
        return (frame[start : start + 100] for start in range(0, 600, 100))

    fit_by(LinearRegression(), Batches(batches), "y", by="shop")
    assert len(starts) == 2  # the survey, and the keyed pass


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(cov_type="HC1"),
        LogisticRegression(alpha=1.0),
        GeneralizedLinearRegression(family="tweedie", power=1.5),
    ],
)
def test_saving(model, tmp_path):
    frame = pd.DataFrame(columns())
    if isinstance(model, LogisticRegression):
        frame["y"] = np.where(frame["y"] > 0, "yes", "no")
    fits = fit_by(model, frame, "y", by=["shop", "year"])
    fits.save(tmp_path / "all")
    fits["a", 2020].save(tmp_path / "one")
    text = str(fits["a", 2020].summary())
    assert str(fastreg.load(tmp_path / "one").summary()) == text
    for other in fastreg.load(tmp_path / "all"), pickle.loads(pickle.dumps(fits)):
        assert other.to_frame().equals(fits.to_frame())
        assert_array_equal(other.predict(frame), fits.predict(frame))
        assert str(other["a", 2020].summary()) == text
    assert not hasattr(model, "params_")
    assert hasattr(fits, "stderr_") != bool(model.alpha)

    with zipfile.ZipFile(tmp_path / "all") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"degree": 1', b'"degree": 2'))
    with pytest.raises(ValueError, match="is damaged"):
        fastreg.load(tmp_path / "bad")


def test_probabilities_and_updates():
    frame = pd.DataFrame(columns())
    rows = frame[frame["shop"] == "a"].drop(columns="shop")
    updated = fit_by(LinearRegression(), frame, "y", by="shop")["a"].partial_fit(rows[:50], "y")
    assert_allclose(
        updated.stderr_, LinearRegression().fit(pd.concat([rows, rows[:50]]), "y").stderr_
    )
    fits = fit_by(LogisticRegression(), frame.drop(columns="y"), frame["y"] > 0, by="shop")
    own = LogisticRegression().fit(rows.drop(columns="y"), rows["y"] > 0)
    assert_allclose(fits.predict_proba(frame)[rows.index], own.predict_proba(rows), 1e-7)


@pytest.mark.parametrize("kind", ["pandas", "lazy"])
def test_a_group_without_a_fit_has_no_class(kind):
    values = columns()
    values["y"] = np.where((values["y"] > 0) & (values["shop"] != "a"), "yes", "no")
    with pytest.warns(SeparationWarning, match="one class"):
        fits = fit_by(LogisticRegression(), X := frame_of(kind, values), "y", by="shop")
    predicted = computed(fits.predict(X), ["prediction"]).ravel()
    assert_array_equal(pd.isna(predicted), values["shop"] == "a")


def test_new_rows_that_cannot_be_predicted():
    frame = pd.DataFrame(columns())
    fits, new = fit_by(LinearRegression(), frame, "y", by="shop"), frame[:2].assign(shop=["a", "q"])
    with pytest.raises(ValueError, match=r"The group 'q', at row 1.*was not in the fit"):
        fits.predict(new)
    with pytest.raises(ValueError, match=r"missing|NaN"):
        fits.predict(new.assign(shop=["a", None]))
    with pytest.raises(ValueError, match="NaN"):
        fits.predict(new.assign(shop="a", x=[0, np.nan]))
    with pytest.raises(KeyError):
        fits["q"]
    lenient = fit_by(LinearRegression(unknown_levels="prior"), frame, "y", by="shop")
    assert np.isnan(lenient.predict(new)).tolist() == [False, True]
    with pytest.raises(ValueError, match="pass `by`"):
        fit_by(LinearRegression(), frame[["x"]], frame["y"], by=frame["shop"]).predict(frame[["x"]])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LinearRegression(alpha=1, l1_ratio=1), {}, "l1_ratio"),
        (LinearRegression(cov_type="HAC", hac_lags=1), {}, "HAC"),
        (LinearRegression(cov_type="cluster"), {"cluster": ["year", "kind"]}, "two columns"),
        (LinearRegression(cov_type="cluster"), {}, "cluster"),
        (LinearRegression(), {"trials": 3}, "no argument 'trials'"),
        (LinearRegression(), {"by": "shops"}, "shops"),
        (LinearRegression(), {"by": None}, "by must be"),
        (LinearRegression(), {"by": np.arange(3)}, "inconsistent.* but by has 3"),
        (LinearRegression(absorb="year"), {}, "absorbed effects"),
        (PoissonRegression(formula="y ~ x | year"), {}, "absorbed effects"),
        (LinearRegression(), {"by": ["shop", "year", "x", "kind", "y"]}, "the limit is 4"),
        (LinearRegression, {}, "not a class"),
        (BayesianLogisticRegression(), {}, "not a BayesianLogisticRegression"),
        (LogisticRegression(), {}, "two classes"),
        (LogisticRegression(firth=True), {}, "firth"),
        (LogisticRegression(class_weight="balanced"), {}, "balanced"),
        (PoissonRegression(max_iter=0), {}, "max_iter"),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_by(model, pd.DataFrame(columns()), "y", **{"by": "shop"} | options)


@pytest.mark.parametrize("form", ["names", "frame", "array"])
def test_several_outcomes_are_refused(form):
    frame = pd.DataFrame(columns())
    both = frame[["y", "year"]]
    y = {"names": ["y", "year"], "frame": both, "array": both.to_numpy()}[form]
    with pytest.raises(ValueError, match="fit_by takes one outcome"):
        fit_by(LinearRegression(), frame, y, by="shop")


@pytest.mark.parametrize("column", ["x", "y", "shop"])
def test_a_missing_value_is_named(column, backend):
    frame = pd.DataFrame(columns()).astype({"y": float})
    frame.loc[599, column] = None
    with pytest.raises(ValueError, match="row 599"):
        fit_by(LinearRegression(backend=backend), frame, "y", by="shop")


def test_too_many_groups_for_the_memory(monkeypatch):
    monkeypatch.setattr(_memory, "usable_memory", lambda: 4e9)
    X = sparse.eye(20_000, 300, format="csr")
    with pytest.raises(ValueError, match=r"20,000 groups with 301 coefficients.* 4\.0 GB"):
        fit_by(LinearRegression(), X, np.ones(20_000), by=np.arange(20_000))
