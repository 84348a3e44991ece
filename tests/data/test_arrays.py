"""Arrays, sparse matrices and their row vectors."""

import math
import tracemalloc

import numpy as np
import pytest
from data_kinds import columns_of, design_of, keys_of, matrix_of, vector_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

from fastreg._data import Reading, map_rows, read_training
from fastreg._families import LOGISTIC, POISSON
from fastreg._storage.schema import write_schema

REAL, CLASS = Reading(), Reading(LOGISTIC.distribution, classes=True)
X = np.arange(60.0).reshape(20, 3) % 7
Y = np.arange(20) % 2


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


LAYOUTS = {
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "big-endian": lambda array: array.astype(">f8"),
    "float16": lambda array: array.astype("f2"),
    "int8": lambda array: array.astype("i1"),
    "unaligned": unaligned,
}


@pytest.mark.parametrize(
    "convert", [*LAYOUTS.values(), np.ndarray.tolist, lambda array: array.astype(object)]
)
def test_any_layout_gives_the_same_rows(convert):
    dataset = read_training(convert(X), convert(Y * 1.0), CLASS, weights=convert(Y + 1.0))
    assert_array_equal(design_of(dataset, max_rows=7), X)
    assert_array_equal(vector_of(dataset, "y"), Y)
    assert_array_equal(dataset.totals.class_weights, [10, 20])
    assert_array_equal(matrix_of(dataset.source.slice(5, 9)), X[5:9])


@pytest.mark.parametrize("layout", [*LAYOUTS, "memory-mapped", "boolean", "dropping"])
def test_arrays_are_never_copied_whole(layout, tmp_path):
    large, y = np.ones((400_000, 10)), np.arange(400_000) % 2 + 5
    if layout == "memory-mapped":
        np.save(tmp_path / "X.npy", large)
        large = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif layout == "dropping":
        large[::1000, 0] = np.nan
    else:
        large = large.astype(bool) if layout == "boolean" else LAYOUTS[layout](large)
    tracemalloc.start()
    try:
        reading = Reading(
            LOGISTIC.distribution, classes=True, missing="drop" if layout == "dropping" else "raise"
        )
        dataset = read_training(large, y, reading)
        n_rows = sum(block.n_rows for block in dataset.source.blocks(1 << 20))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert n_rows == 400_000 - dataset.totals.n_dropped
    assert peak < 8e6


def test_zero_one_labels_and_numbers_pass_through_as_views():
    block = next(read_training(X, Y, CLASS).source.blocks(100))
    assert np.shares_memory(block.y, Y)
    assert np.shares_memory(block.dense.to_array(), X)


@pytest.mark.parametrize(
    "classes",
    [[-1, 1], [False, True], ["no", "yes"], [2.0, 5.0, 7.0], list(range(-3, 30)), [1, 10**15]],
)
def test_classes_are_sorted_and_coded_by_position(classes):
    codes = np.sort(np.arange(70_000) % len(classes))[::-1]  # the first class comes late
    dataset = read_training(np.ones((70_000, 1)), np.array(classes)[codes], CLASS)
    assert_array_equal(dataset.schema.classes, np.array(classes), strict=True)
    assert_array_equal(vector_of(dataset, "y"), codes)
    assert_array_equal(dataset.totals.class_weights, np.bincount(codes))


def test_declared_classes_allow_a_batch_with_one():
    first = read_training(X, np.full(20, "b"), CLASS, classes=["b", "a"])
    assert_array_equal(first.totals.class_weights, [0, 20])
    assert_array_equal(vector_of(first, "y"), 1)
    with pytest.raises(ValueError, match=r"label 'c'.*not among the classes"):
        read_training(X, np.full(20, "c"), CLASS, previous=first.schema)
    with pytest.raises(ValueError, match="not the same"):
        read_training(X, np.full(20, "a"), CLASS, classes=["a", "c"], previous=first.schema)


@pytest.mark.parametrize("scale", [1, 500])
def test_totals_of_counts_and_successes(scale):
    y, weights = np.arange(20) % 5 * scale, np.arange(20) % 3 * 0.5
    totals = read_training(X, y, Reading(POISSON.distribution), weights=weights).totals
    assert totals.n_rows == 13
    assert_allclose([totals.weight, totals.response], [weights.sum(), weights @ y])
    assert_allclose(totals.log_weight, 7 * math.log(0.5))
    assert_allclose(totals.log_constant, -weights @ [math.lgamma(count + 1) for count in y])
    assert_allclose(totals.saturated + totals.log_constant, weights @ stats.poisson.logpmf(y, y))

    trials = y + np.arange(20) % 4
    totals = read_training(
        X, y, Reading(LOGISTIC.distribution), weights=weights, trials=trials
    ).totals
    assert totals.n_rows == np.count_nonzero(weights * trials)
    assert_allclose(totals.trials, weights @ trials)
    best = stats.binom.logpmf(y, trials, y / np.maximum(trials, 1))
    assert_allclose(totals.saturated + totals.log_constant, weights @ best)
    assert totals.merge(totals).trials == 2 * totals.trials


def with_value(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("reading", "arguments", "message"),
    [
        (REAL, {"X": X[:, 0]}, "Expected a 2D array"),
        (REAL, {"X": X + 1j}, "Complex data"),
        (REAL, {"X": X[:0], "y": Y[:0]}, "no rows"),
        (REAL, {"X": X[:, :0]}, r"0 feature\(s\)"),
        (REAL, {"y": None}, "requires y to be passed"),
        (REAL, {"y": Y[1:]}, "X has 20 rows, but y has 19"),
        (REAL, {"y": X}, "y should be a 1d array"),
        (REAL, {"y": "price"}, "not a frame"),
        (REAL, {"weights": Y - 0.5}, "sample_weight must not be negative, but is -0.5 at row 0"),
        (REAL, {"weights": 0 * Y}, "zero weight: sample_weight"),
        (REAL, {"weights": with_value(Y, -1, np.nan)}, "sample_weight contains NaN at row 19"),
        (REAL, {"offset": with_value(Y, 3, -np.inf)}, "offset contains infinity.* at row 3"),
        (REAL, {"cluster": X}, "one or two columns"),
        (REAL, {"cluster": with_value(Y, 4, np.nan)}, "cluster contains NaN or null at row 4"),
        (CLASS, {"y": Y / 2}, "Unknown label type: continuous"),
        (CLASS, {"y": with_value(Y, 7, np.nan)}, "y contains NaN or null at row 7"),
        (CLASS, {"y": with_value(Y, 7, np.inf)}, "y contains infinity"),
        (CLASS, {"y": ["a", np.nan] * 10}, "y contains NaN or null at row 1"),
        (Reading(POISSON.distribution), {"y": -Y}, "y must not be negative, but is -1 at row 1"),
        (Reading(LOGISTIC.distribution), {"y": 3 * Y, "trials": 2}, "y must not exceed trials"),
        (Reading(missing="drop"), {"X": X * np.nan}, "All 20 rows"),
    ],
)
def test_bad_input_is_named(reading, arguments, message):
    arguments = {"X": X, "y": Y, **arguments}
    with pytest.raises(ValueError, match=message):
        read_training(reading=reading, **arguments)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, np.ma.masked_invalid])
def test_the_search_names_row_and_column(convert):
    large = with_value(np.ones((300_000, 3)), (-1, 2), np.nan)
    with pytest.raises(ValueError, match=r"column '?x?2'?\) contains NaN at row 299999"):
        read_training(convert(large), large[:, 0], REAL).refuse_non_finite()
    with pytest.raises(ValueError, match=r"y contains infinity \(inf\) at row 2"):
        read_training(convert(X), with_value(Y, 2, np.inf), REAL).refuse_non_finite()
    with pytest.raises(ValueError, match="too large"):
        read_training(convert(X * 1e300), Y, REAL).refuse_non_finite()


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_one_mask_drops_rows_from_everything(convert):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 50, (150_000, 5)).astype(float)
    values[rng.random(values.shape) < 0.02] = np.nan
    values[65_536:131_072, 0] = np.nan
    kept = values[~np.isnan(values).any(axis=1)]
    reading = Reading(missing="drop")
    y, weights, keys = values.T[2:]
    dataset = read_training(convert(values[:, :2]), y, reading, weights=weights, cluster=keys)
    assert dataset.totals.n_dropped == len(values) - len(kept)
    assert_array_equal(design_of(dataset), kept[:, :2])
    assert_array_equal(vector_of(dataset, "weights"), kept[:, 3])
    assert_array_equal(keys_of(dataset)[0], kept[:, 4] - 1)
    assert_array_equal(dataset.source.slice(50_000, 70_000).y, kept[50_000:70_000, 2])
    expected = np.where(np.isnan(values).any(axis=1), np.nan, y)
    assert_array_equal(dataset.scatter(kept[:, 2]), expected)
    assert np.isfinite(matrix_of(dataset.sample(255))).all()


@pytest.mark.parametrize(
    "form", [np.column_stack, tuple, lambda pair: list(zip(*pair, strict=True))]
)
def test_two_key_columns(form):
    first, second = np.arange(20) // 5 * 10**12, np.arange(20) % 3 - 7
    dataset = read_training(X, Y, REAL, cluster=form([first, second]))
    assert dataset.totals.n_keys == {"cluster": (4, 3)}
    assert_array_equal(keys_of(dataset), [first // 10**12, second + 7])
    assert next(dataset.source.blocks(5)).keys == {}


def test_a_cluster_of_zero_weight_does_not_count():
    keys = np.arange(20) // 5
    dataset = read_training(X, Y, REAL, cluster=keys, weights=keys != 1)
    assert dataset.totals.n_keys == {"cluster": (3,)}
    assert_array_equal(keys_of(dataset)[0][keys != 1], np.repeat([0, 1, 2], 5))


@pytest.mark.parametrize("max_rows", [1, 255, 9_000, 10_000, 20_000])
def test_samples_are_spread_over_all_rows(max_rows):
    rows = np.arange(10_000.0)
    sample = read_training(rows[:, None], rows, REAL).sample(max_rows)
    assert 0.85 * min(max_rows, 10_000) <= sample.n_rows <= max_rows
    assert_array_equal(sample.y, matrix_of(sample)[:, 0])
    assert np.diff([-1, *sample.y, 10_000]).max() <= 2 * math.ceil(10_000 / max_rows)
    assert np.diff(sample.y).min(initial=1) > 0


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_mostly_non_zero_columns_of_a_sparse_matrix_become_dense(form):
    values = np.zeros((20, 5), dtype=np.float32)
    values[:, 1], values[1:, 3], values[2, 0], values[5, 4] = 1e6, 2, 3, 4
    dataset = read_training(sparse.csr_array(values).asformat(form), Y, REAL)
    schema = dataset.schema
    assert schema.dense_names == ("x1", "x3")
    assert list(schema.sparse_names) == ["x0", "x2", "x4"]
    assert [variable.position for variable in schema.variables] == [2, 0, 3, 1, 4]
    assert_array_equal(design_of(dataset, max_rows=3), values)
    assert_array_equal(map_rows(schema, values, columns_of, [])[:, schema.design.order], values)


def test_a_million_sparse_columns_need_no_names():
    matrix = sparse.csr_array((np.ones(20), np.arange(20) * 50_000, np.arange(21)), (20, 10**6))
    dataset = read_training(matrix, Y, REAL)
    assert dataset.schema.sparse_names[-1] == "x999999"
    assert len(str(write_schema(dataset.schema))) < 1000
    assert np.shares_memory(next(dataset.source.blocks(100)).sparse.values, matrix.data)


def test_array_columns_can_be_declared_categorical():
    dataset = read_training(X[:4], Y[:4], Reading(categorical_features={1: 4}))
    assert dataset.schema.names == ("x0", "x1[0]", "x1[1]", "x1[3]", "x2")
    assert_array_equal(design_of(dataset)[:, 1:4], X[:4, 1:2] == [0, 1, 3])


def test_prediction_checks_the_columns_and_the_offset():
    schema = read_training(X, Y, Reading(estimator_name="Model"), offset=Y).schema
    with pytest.raises(ValueError, match="X has 2 features, but Model is expecting 3 features"):
        map_rows(schema, X[:, :2], columns_of, [], offset=Y)
    with pytest.raises(ValueError, match="pass `offset`"):
        map_rows(schema, X, columns_of, [])
    with pytest.raises(ValueError, match=r"\(column 1\) contains infinity \(inf\) at row 19"):
        map_rows(schema, with_value(X, (19, 1), np.inf), columns_of, [], offset=Y)
    assert_array_equal(map_rows(schema, sparse.csr_array(X), columns_of, [], offset=Y), X)
