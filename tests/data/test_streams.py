"""Rows that are read again on each pass."""

import itertools

import numpy as np
import pytest
from data_kinds import columns_of, design_of, frame_of, keys_of, matrix_of, vector_of
from numpy.testing import assert_array_equal
from scipy import sparse

from fastreg._data import Batches, Reading, map_rows, read_training
from fastreg._data.readers import partitions, stream
from fastreg._families import LOGISTIC

REAL = Reading()
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 2)), RNG.integers(0, 3, 300)
G = RNG.choice(["a", "b", "c"], 300)


def changing(first, later):
    calls = itertools.count()
    return Batches(lambda: later if next(calls) else first)


def as_frame(X, y, g=G):
    return frame_of("polars", {"a": X[:, 0], "b": X[:, 1], "g": g[: len(y)], "y": y})


ONE_VALUE = X.copy()
ONE_VALUE[7, 1] += 1e-4
CHANGES = {
    "fewer rows": (X[1:], Y[1:]),
    "more rows": (np.vstack([X, X]), np.tile(Y, 2)),
    "one value": (ONE_VALUE, Y),
    "another pairing": (X, Y[::-1]),
    "a new class": (X, Y + 5),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_other_rows_on_a_later_pass_are_an_error(change, convert):
    later_X, later_y = CHANGES[change]
    batches = changing([(convert(X), Y)], [(convert(later_X), later_y)])
    with pytest.raises(ValueError, match="other rows than on its first pass"):
        design_of(read_training(batches, None, Reading(LOGISTIC.distribution, classes=True)))


@pytest.mark.parametrize("levels", [G[::-1], np.where(G == "c", "new", G)])
def test_other_levels_on_a_later_pass_are_an_error(levels, tmp_path):
    pl = pytest.importorskip("polars")
    as_frame(X, Y).write_csv(tmp_path / "rows.csv")
    from_file = read_training(pl.scan_csv(tmp_path / "rows.csv"), "y", REAL)
    as_frame(X, Y, levels).write_csv(tmp_path / "rows.csv")
    from_batches = read_training(changing([as_frame(X, Y)], [as_frame(X, Y, levels)]), "y", REAL)
    for dataset in (from_file, from_batches):
        with pytest.raises(ValueError, match="other rows"):
            design_of(dataset)


def test_an_exhausted_iterator_is_an_error():
    once = iter([(X, Y)])
    with pytest.raises(ValueError, match="0 rows after 300"):
        design_of(read_training(Batches(lambda: once), None, REAL))
    with pytest.raises(TypeError, match="new iterator on each call"):
        Batches(once)


def test_order_and_batch_sizes_may_change():
    frame = as_frame(X * [1e12, 1e-12], Y)
    shuffled = frame.sample(fraction=1, shuffle=True, seed=0)
    dataset = read_training(changing([frame], list(shuffled.iter_slices(17))), "y", REAL)
    assert_array_equal(vector_of(dataset, "y"), shuffled["y"])


def test_an_iterator_may_refill_its_arrays():
    def refill():
        buffer, y = np.empty((100, 2)), np.empty(100)
        for start in (0, 100, 200):
            buffer[:], y[:] = X[start : start + 100], Y[start : start + 100]
            yield buffer, y

    dataset = read_training(Batches(refill), None, REAL)
    assert_array_equal(np.vstack([*map(matrix_of, list(dataset.source.blocks(100)))]), X)
    assert_array_equal(matrix_of(dataset.sample(300)), X)


def test_files_whose_levels_differ(tmp_path):
    pl = pytest.importorskip("polars")
    frame = as_frame(X, Y).sort("g", descending=True)
    for place, part in enumerate([frame[:0], *frame.partition_by("g")]):
        part.write_parquet(tmp_path / f"{place}.parquet")
    dataset = read_training(pl.scan_parquet(tmp_path / "*.parquet"), "y", REAL)
    assert dataset.schema.names == ("a", "b", "g[b]", "g[c]")
    assert_array_equal(design_of(dataset)[:, 2:], frame["g"].to_numpy()[:, None] == ["b", "c"])


@pytest.mark.parametrize("kind", ["lazy", "batches"])
def test_separate_vectors_are_refused(kind):
    with pytest.raises(ValueError, match="sample_weight must be the name of a column"):
        read_training(frame_of(kind, {"x": X[:, 0], "y": Y}), "y", REAL, weights=np.ones(300))


@pytest.mark.parametrize("kind", ["batches", "dask"])
def test_the_sample_is_bounded_and_even(kind, monkeypatch):
    monkeypatch.setattr(stream, "SAMPLE_ROWS", 500)
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 500)
    rows = np.arange(20_000.0)
    if kind == "dask":
        column = pytest.importorskip("dask.array").from_array(rows, ((5000, 2000, 13_000),))
        dataset = read_training(column[:, None], column, REAL)
    else:
        parts = np.split(rows, [3, 10, 5000, *range(6000, 20_000, 70)])
        dataset = read_training(Batches(lambda: ((p[:, None], p) for p in parts)), None, REAL)
    sample = dataset.sample(10**6)
    assert 150 <= sample.n_rows <= 500
    assert_array_equal(sample.y, matrix_of(sample)[:, 0])
    counts = np.histogram(sample.y, 4, (0, 20_000))[0]
    assert counts.min() > 0.8 * counts.max()


def test_dask_arrays_line_up_with_vectors_chunked_otherwise():
    da = pytest.importorskip("dask.array")
    keys = np.column_stack([Y, Y > 0])
    dataset = read_training(
        da.from_array(X, (70, 1)),
        da.from_array(Y, 60),
        REAL,
        weights=Y + 1,
        cluster=da.from_array(keys, (300, 1)),
    )
    assert_array_equal(design_of(dataset), X)
    assert_array_equal(vector_of(dataset, "y"), Y)
    assert_array_equal(vector_of(dataset, "weights"), Y + 1)
    assert_array_equal(keys_of(dataset), keys.T)
    lazy = map_rows(dataset.schema, da.from_array(X, 128), columns_of, ["a", "b"])
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), X)


def test_dask_frames_take_series_and_arrays():
    frame = frame_of("dask", {"a": X[:, 0], "g": G, "y": Y})
    kept = frame[frame["y"] > 0]
    dataset = read_training(
        kept[["a"]], kept["y"], REAL, offset=X[Y > 0, 1], cluster=kept[["g", "y"]]
    )
    assert_array_equal(vector_of(dataset, "y"), Y[Y > 0])
    assert_array_equal(vector_of(dataset, "offset"), X[Y > 0, 1])
    assert dataset.totals.n_keys == {"cluster": (3, 2)}


def test_partitions_that_change_are_an_error():
    da = pytest.importorskip("dask.array")
    noisy = da.from_array(X, 100).map_blocks(lambda part: part + RNG.random(), dtype=float)
    with pytest.raises(ValueError, match="other rows"):
        design_of(read_training(noisy, Y, REAL))


@pytest.mark.parametrize(
    ("orders", "names"),
    [(["bc", "ac"], ("g[b]", "g[c]")), (["cb", "cab"], ("g[b]", "g[a]"))],
)
def test_batches_that_declare_different_levels(orders, names):
    pd = pytest.importorskip("pandas")
    frames = [pd.DataFrame({"g": pd.Categorical([*order], [*order]), "y": 1}) for order in orders]
    dataset = read_training(Batches(lambda: frames), "y", REAL)
    assert dataset.schema.names == names
    expected = [[f"g[{level}]" == name for name in names] for level in "".join(orders)]
    assert_array_equal(design_of(dataset), expected)
