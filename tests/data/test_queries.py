"""Polars queries that fail half way, round differently on each run, or have awkward names."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import Batches, LinearRegression, LogisticRegression, PolynomialFeatures

pl = pytest.importorskip("polars")

RNG = np.random.default_rng(0)
ROWS = pl.DataFrame({"x": RNG.normal(size=600), "y": RNG.normal(size=600)})


def source(passes):
    """A query whose n-th run yields the frames of `passes(n)`."""
    from polars.io.plugins import register_io_source

    runs = itertools.count()

    def read(columns, predicate, n_rows, batch_size):
        for frame in passes(next(runs)):
            yield frame.select(columns or frame.columns)

    return register_io_source(read, schema=next(iter(passes(-1))).schema)


# Older versions of Polars report the error only when their iterator is deleted.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1}])
@pytest.mark.parametrize("method", ["fit", "score"])
def test_a_query_that_fails_half_way_raises_its_error(failing, method):
    def passes(run):
        yield ROWS[:300]
        if run in failing:
            raise OSError("the disk is gone")
        yield ROWS[300:]

    model = LinearRegression(cov_type="HC0").fit(ROWS, "y")  # which reads twice
    with pytest.raises((OSError, pl.exceptions.PolarsError), match=r"disk is gone|before the end"):
        getattr(model, method)(source(passes), "y")


@pytest.mark.parametrize("n_batches", [0, 2])
def test_batches_that_just_end_are_not_all_the_rows(n_batches, monkeypatch):
    def cut_short(query, **options):
        return itertools.islice(query.collect().iter_slices(200), n_batches)

    monkeypatch.setattr(pl.LazyFrame, "collect_batches", cut_short)
    with pytest.raises(OSError, match="before the end"):
        LinearRegression().fit(ROWS.lazy(), "y")


def summed(run, change=0.0):
    """Float32 totals of 40 groups, added up in another order on each run."""
    values = np.random.default_rng(1).normal(1, 3, size=(2, 40, 2000)).astype(np.float32)
    x, y = values[..., np.random.default_rng(run + 1).permutation(2000)].cumsum(axis=2)[..., -1]
    x[7] *= 1 + change * (run > 0)
    return [pl.DataFrame({"x": x, "y": y, "g": np.arange(40)})]


def totals(kind, change):
    if kind == "batches":
        runs = itertools.count()
        return Batches(lambda: [summed(next(runs), change)[0].drop("g")])
    query = source(lambda run: summed(run, change)).group_by("g").agg(pl.all().sum()).sort("g")
    return query.drop("g").cast(pl.Float64 if kind == "widened" else pl.Float32)


@pytest.mark.parametrize("kind", ["query", "widened", "batches"])
@pytest.mark.parametrize("options", [{"cov_type": "HC0"}, {"cov_type": "HAC", "hac_lags": 2}])
def test_float32_totals_may_round_but_not_change(kind, options):
    rows = summed(0)[0].cast(pl.Float64)
    model = LinearRegression(**options).fit(totals(kind, 0), "y")
    assert_allclose(model.params_, np.polyfit(rows["x"], rows["y"], 1)[::-1], rtol=1e-3)
    with pytest.raises(ValueError, match="other values"):
        LinearRegression(**options).fit(totals(kind, 1e-3), "y")


def test_float32_that_is_only_read_must_be_the_same():
    rows = ROWS.cast(pl.Float32)
    changed = rows.with_columns(rows["x"].clone().scatter(5, rows["x"][5] + 1e-5))
    with pytest.raises(ValueError, match="other values"):
        LinearRegression(cov_type="HC0").fit(source(lambda run: [changed if run else rows]), "y")


@pytest.mark.parametrize("name", ["*", "^g$", "^.*$", "^($", ""])
@pytest.mark.parametrize("kind", ["text", "category", "number", "boolean"])
def test_a_name_is_not_a_pattern(name, kind):
    values = {
        "text": pl.Series(["u", "v", None] * 200),
        "category": pl.Series(["u", "v", None] * 200, dtype=pl.Categorical),
        "number": pl.Series([1.0, 3.0, None] * 200),
        "boolean": pl.Series([True, False, None] * 200),
    }[kind]
    plain = pl.DataFrame({"h": values, "g": ROWS["x"], "y": ROWS["y"]})
    query = pl.LazyFrame({name: values, "g": ROWS["x"], "y": ROWS["y"]})
    expected = LinearRegression(missing="drop").fit(plain, "y")
    model = LinearRegression(missing="drop").fit(query, "y")
    assert_allclose(model.params_, expected.params_)
    scored = model.predict(query).collect()
    assert scored.columns == [name, "g", "y", "prediction"]
    assert_allclose(scored["prediction"], expected.predict(plain))


def test_nor_is_the_name_of_a_result():
    labels = np.array(["*", "^a$", ".*$"])[np.arange(600) % 3]
    rows = pl.DataFrame({"x": ROWS["x"].clone().scatter(3, None), "*": labels})
    model = LogisticRegression(missing="drop").fit(rows.lazy(), "*")
    scored = model.predict_proba(rows.lazy()).collect()
    assert scored.columns == ["x", "*", "proba_*", "proba_.*$", "proba_^a$"]
    assert_allclose(np.transpose(scored.get_columns()[2:]), model.predict_proba(rows))

    rows = pl.DataFrame({"^a": ROWS["x"], "b$": ROWS["y"], "*": ROWS["y"] + 1})
    powers = PolynomialFeatures(2).fit(rows)
    terms = powers.transform(rows.lazy()).collect()
    columns = [terms.get_column(name) for name in powers.get_feature_names_out()]
    assert_allclose(np.transpose(columns), powers.transform(rows))
