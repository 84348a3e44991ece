"""How often a fit reads lazy rows, and that fewer reads cost it no accuracy."""

from itertools import cycle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from fastreg import (
    Batches,
    BayesianLogisticRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)
from fastreg._data.readers import partitions, runs, stream
from fastreg.exceptions import RankWarning, SeparationWarning

pd = pytest.importorskip("pandas")
KINDS = ["batches", "query", "dask"]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    """So that a few thousand rows make several runs, and outgrow the sample."""
    monkeypatch.setattr(runs, "FIRST_ROWS", 200)
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 10_000)
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 10_000)


def table(n_rows):
    """The reference level of g, and one of h, first occur in the last tenth of the rows."""
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, n_rows))
    late = np.arange(n_rows) >= 0.9 * n_rows
    g = np.where(late & (rng.random(n_rows) < 0.5), "a", rng.choice(["b", "c", "d"], n_rows))
    h = np.where(late & (rng.random(n_rows) < 0.5), "v", rng.choice(["u", "w"], n_rows))
    eta = 0.5 * x - 0.3 * z + 0.4 * (g == "a") - 0.2 * (h == "w")
    columns = {"x": 50 + x, "z": z, "g": g, "h": h, "w": rng.integers(3, size=n_rows)}
    return pd.DataFrame(
        columns | {"y": 900 + eta + rng.normal(size=n_rows), "count": rng.poisson(np.exp(eta))}
    )


def counting(frame, kind="batches", n_parts=10):
    """The frame as lazy rows, and a list that grows each time that its last part is read."""
    edges, reads = np.linspace(0, len(frame), n_parts + 1).astype(int), []

    def part(index):
        if index == n_parts - 1:
            reads.append(index)
        return frame[edges[index] : edges[index + 1]]

    if kind == "batches":
        return Batches(lambda: map(part, range(n_parts))), reads
    if kind == "dask":
        dd = pytest.importorskip("dask.dataframe")
        return dd.from_map(part, range(n_parts), meta=frame[:0]), reads
    pl = pytest.importorskip("polars")

    def scan(columns, *_):
        return (pl.from_pandas(part(i))[columns or list(frame)] for i in range(n_parts))

    return pl.io.plugins.register_io_source(scan, schema=pl.from_pandas(frame).schema), reads


def n_reads(model, frame, y=None, kind="batches", rtol=1e-9, n_parts=10, **roles):
    """Of a fit that must equal the one in memory."""
    model = model.set_params(backend="numpy") if model.backend == "auto" else model
    rows, reads = counting(frame, kind, n_parts)
    expected = clone(model).fit(frame, y, **roles)
    model.fit(rows, y, **roles)
    assert_array_equal(model.param_names_, expected.param_names_)
    assert_allclose(model.params_, expected.params_, rtol=rtol, atol=1e-12)
    for name in ("stderr_", "r2_", "log_likelihood_", "null_deviance_", "log_evidence_", "n_obs_"):
        if hasattr(expected, name):
            assert_allclose(getattr(model, name), getattr(expected, name), rtol=rtol)
    return len(reads)


ROWS, LONG = table(3000), table(40_000)


@pytest.mark.parametrize("kind", KINDS)
def test_least_squares_reads_once(kind, backend):
    frame = ROWS.drop(columns="count").assign(z=ROWS["z"].where(ROWS.index % 7 > 0))
    model = LinearRegression(missing="drop", backend=backend)
    assert n_reads(model, frame, "y", kind, sample_weight="w") == 1
    kept = frame.dropna()
    dummies = pd.get_dummies(kept[["x", "z", "g", "h"]], drop_first=True, dtype=float)
    roots = np.sqrt(kept["w"].to_numpy())
    design = np.column_stack([np.ones(len(kept)), dummies]) * roots[:, None]
    assert_allclose(model.params_, np.linalg.lstsq(design, kept["y"] * roots, None)[0], rtol=1e-8)


@pytest.mark.parametrize("kind", ["batches", "dask"])
@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ z * g + g:h + np.log(x)"},
        {"formula": "count ~ 0 + g + z:h"},
        {"formula": "y ~ z:g:h + C(w)", "alpha": 3.0},
        {"degree": 2, "categorical_features": {"g": "c"}},
    ],
    ids=str,
)
def test_any_terms_take_one_read(options, kind):
    pytest.importorskip("formulaic")
    y = None if "formula" in options else "y"
    assert n_reads(LinearRegression(**options), ROWS, y, kind, offset="w") == 1


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_pairs_in_one_buffer_take_one_read(convert):
    X, y, calls = ROWS[["x", "z", "count"]].to_numpy(), ROWS["y"].to_numpy(), []

    def pairs():
        calls.append(None)
        buffer = np.empty((50, 4))
        for start in range(0, len(y), 50):
            buffer[:] = np.column_stack([X, y])[start : start + 50]
            yield convert(buffer[:, :3]), buffer[:, 3]

    expected = np.linalg.lstsq(np.column_stack([np.ones(len(y)), X]), y, None)[0]
    assert_allclose(LinearRegression().fit(Batches(pairs)).params_, expected, rtol=1e-8)
    assert len(calls) == 1


def test_more_rows_are_added_in_one_read():
    model = LinearRegression(weight_kind="frequency").fit(ROWS[:1000], "y", "w")
    once = iter([ROWS[1000:2000], ROWS[2000:]])
    model.partial_fit(Batches(lambda: once), "y")
    expected = clone(model).fit(ROWS, "y", "w")
    order = list(map(list(model.param_names_).index, ["x", "z", "count"]))
    assert_allclose(model.params_[order], expected.params_[[1, 2, -1]], rtol=1e-9)
    assert_allclose([model.sigma_, model.r2_], [expected.sigma_, expected.r2_], rtol=1e-10)


FIRST = ROWS.index < 300
HARD = {
    "sorted by x": (ROWS.sort_values("x"), 1),
    "sorted by y": (ROWS.sort_values("y"), 1),
    "sorted by level": (ROWS.sort_values("g", ascending=False), 1),
    "timestamps": (ROWS.assign(x=1.7e12 + ROWS.index), 1),
    "far first x, without weight": (ROWS.assign(x=ROWS["x"] + 1e9 * FIRST, w=1 - FIRST), 2),
    "far first y, with little weight": (
        ROWS.assign(y=ROWS["y"] + 1e7 * FIRST, w=np.where(FIRST, 1e-16, 1)),
        2,
    ),
    "nearly exact": (ROWS.assign(y=ROWS["x"] + 1e-7 * ROWS["y"]), 3),
    "nearly collinear": (ROWS.assign(z=ROWS["x"] + 1e-6 * ROWS["z"]), 4),
}


@pytest.mark.parametrize("case", HARD)
def test_hard_rows_keep_their_digits(case):
    frame, most_reads = HARD[case]
    frame = frame.drop(columns=["g", "h"]) if "nearly" in case else frame
    assert n_reads(LinearRegression(), frame, "y", sample_weight="w") <= most_reads


def test_a_constant_column_is_left_out():
    with pytest.warns(RankWarning, match="count"):
        n_reads(LinearRegression(), ROWS.assign(count=0.1), "y")


def test_too_many_levels_take_a_second_read(monkeypatch):
    monkeypatch.setattr(runs, "MOST_TERMS", 10)
    assert n_reads(LinearRegression(), ROWS, "y") == 2


def test_an_iterator_that_cannot_restart_gives_all_its_rows_or_an_error():
    def once(frame):
        parts = iter([frame[:100], frame[100:200], frame[200:]])
        return Batches(lambda: parts)

    assert LinearRegression().fit(once(ROWS), "y").n_obs_ == len(ROWS)
    with pytest.raises(ValueError, match="0 rows after 3,000"):
        LinearRegression(cov_type="HC1").fit(once(ROWS), "y")
    # Finding the type of a blank column uses up batches.
    blank = ROWS.assign(z=ROWS["z"].where(ROWS.index >= 100))
    with pytest.raises(ValueError, match="other rows"):
        LinearRegression(missing="drop").fit(once(blank), "y")


def test_the_threads_change_no_bit():
    rows = counting(LONG.drop(columns="y"))[0]
    for model in LinearRegression(backend="numpy"), PoissonRegression(backend="numpy"):
        one, three = (clone(model).set_params(n_threads=n).fit(rows, "count") for n in (1, 3))
        assert_array_equal(one.params_, three.params_)


NEWTON = {
    "logistic": (LogisticRegression(), 1),
    "multinomial": (LogisticRegression(), 2),
    "ridge": (LogisticRegression(alpha=2.0), 1),
    "poisson": (PoissonRegression(), None),
    "laplace": (BayesianLogisticRegression(), 1),
}


def counts(frame, most):
    return frame.drop(columns="y").assign(count=frame["count"].clip(upper=most))


@pytest.mark.parametrize(("name", "kind"), list(zip(NEWTON, cycle(KINDS))))
def test_newtons_method_reads_three_times(name, kind):
    model, most = NEWTON[name]
    # Partitions are all summed at the estimate from the first, which should have the common levels.
    frame = counts(LONG[::-1] if kind == "dask" else LONG, most).reset_index(drop=True)
    assert n_reads(clone(model), frame, "count", kind, 1e-8, 4, sample_weight="w") == 3


@pytest.mark.parametrize(("kind", "intercept"), [("batches", True), ("dask", False)])
def test_an_exposure_takes_no_more_reads(kind, intercept):
    frame = counts(ROWS, None).drop(columns="x")
    frame.loc[frame["w"] == 0, "z"] = 1e4
    model = PoissonRegression(fit_intercept=intercept)
    assert n_reads(model, frame, "count", kind, 1e-8, sample_weight="w", offset="z") == 2


@pytest.mark.parametrize("name", NEWTON)
def test_rows_that_fit_in_the_sample_are_read_twice(name):
    model, most = NEWTON[name]
    assert n_reads(clone(model), counts(ROWS, most), "count", rtol=1e-8) == 2


@pytest.mark.parametrize("column", ["count", "x", "g"])
@pytest.mark.parametrize("name", ["logistic", "poisson"])
def test_sorted_rows_reach_the_optimum(name, column):
    model, most = NEWTON[name]
    frame = counts(LONG, most).sort_values(column, kind="stable")
    reads = n_reads(clone(model), frame, "count", rtol=1e-8)
    assert column == "count" or reads <= 4


def test_a_separated_level_in_the_last_rows_is_named():
    frame, model = counts(LONG, 1), LogisticRegression(backend="numpy")
    frame.loc[frame.index[-5:], ["h", "count"]] = "x", 0
    with pytest.warns(SeparationWarning):
        assert model.fit(counting(frame)[0], "count").separated_ == ["h[x]"]
