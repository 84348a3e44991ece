"""Named columns, on every kind of frame."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pytest
from data_kinds import (
    EAGER,
    LAZY,
    columns_of,
    computed,
    design_of,
    frame_of,
    keys_of,
    reloaded,
    vector_of,
)
from numpy.testing import assert_array_equal

from fastreg._data import Reading, map_rows, read_more, read_training
from fastreg._families import LOGISTIC

REAL = Reading()
ROWS = {
    "country": ["FR", "DE", "FR", "DE", "FR", "AT"],  # the reference comes in the last batch
    "price": [1.5, 2.5, 3.5, 4.5, 5.5, 6.5],
    "member": [True, False, True, True, False, False],
    "user": ["u2", "u1", "u2", "u3", "u1", "u3"],
    "w": [1, 2, 3, 4, 5, 6],
    "y": ["no", "yes", "yes", "no", "no", "yes"],
}


@pytest.fixture(params=EAGER + LAZY)
def kind(request):
    return request.param


def read(kind, columns, reading=REAL, **arguments):
    n_rows = len(next(iter(columns.values())))
    return read_training(
        frame_of(kind, {"y": [1.0] * n_rows, **columns}), "y", reading, **arguments
    )


def test_named_vectors_are_not_predictors(kind):
    dataset = read(
        kind, ROWS, Reading(LOGISTIC.distribution, classes=True), weights="w", cluster="user"
    )
    schema = dataset.schema
    assert schema.feature_names_in == ("country", "price", "member")
    assert schema.names == ("country[DE]", "country[FR]", "price", "member")
    assert schema.terms["country"] == (2, 3)
    country = np.array(ROWS["country"])
    expected = np.column_stack([country == "DE", country == "FR", ROWS["price"], ROWS["member"]])
    assert_array_equal(design_of(dataset), expected)
    assert schema.classes.tolist() == ["no", "yes"]
    assert_array_equal(vector_of(dataset, "y"), [0, 1, 1, 0, 0, 1])
    assert_array_equal(dataset.totals.class_weights, [10, 11])
    assert_array_equal(keys_of(dataset), [[1, 0, 1, 2, 0, 2]])
    assert_array_equal(dataset.sample(100, keys=True).keys["cluster"], [[1, 0, 1, 2, 0, 2]])


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"all_levels": True}, "g[a] g[b] h[c] h[d] month"),
        ({"fit_intercept": False}, "g[a] g[b] h[d] month"),
        ({"categorical_features": {"g": "b", "month": 12}}, "g[a] h[d] month[2]"),
        ({"categorical_features": ["month"]}, "g[b] h[d] month[12]"),
    ],
)
def test_which_levels_get_a_column(kind, options, names):
    columns = {"g": ["a", "b", "a"], "h": ["c", "c", "d"], "month": [12, 2, 2]}
    assert read(kind, columns, Reading(**options)).schema.names == tuple(names.split())


def test_the_reference_is_the_first_declared_level_that_occurs():
    pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    sizes, order = ["L", "M", "S", "M"], ["XS", "S", "M", "L"]
    declared = pd.DataFrame({"size": pd.Categorical(sizes, order), "y": 1.0})
    enum = pl.DataFrame({"size": sizes, "y": 1.0}, {"size": pl.Enum(order), "y": float})
    for frame in (declared, pa.table(declared), enum, enum.lazy()):
        dataset = read_training(frame, "y", REAL)
        assert dataset.schema.names == ("size[M]", "size[L]")
        assert_array_equal(design_of(dataset), [[0, 1], [1, 0], [0, 0], [1, 0]])
    undeclared = enum.cast({"size": pl.String}).cast({"size": pl.Categorical})
    for frame in (undeclared, undeclared.lazy()):
        assert_array_equal(design_of(read_training(frame, "y", REAL)).argmax(axis=0), [1, 2])


def test_intervals_and_dates_are_labels_too():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"age": pd.cut([1, 50, 7, 50], [0, 5, 10, 100]), "y": 1.0})
    frame["day"] = pd.to_datetime(["2020-01-02", "2020-01-01"] * 2)
    schema = read_training(frame, "y", Reading(categorical_features=["day"])).schema
    assert schema.names[:2] == ("age[(5, 10]]", "age[(10, 100]]")
    loaded = reloaded(schema)
    expected = [[0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 1, 0]]
    assert_array_equal(map_rows(loaded, frame, columns_of, []), expected)


def test_nulls_are_missing_and_clusters_stay_aligned(kind):
    columns = {
        "count": [1, None, 3, 4, 5, 6, 7],
        "money": [Decimal("0.5"), Decimal(1), None, Decimal(2), Decimal(3), Decimal(4), Decimal(5)],
        "g": ["a", "only when dropped", "a", None, "b", "a", "b"],
        "flag": [True, True, True, True, False, True, None],
        "day": [datetime.date(2020, 1, day) if day else None for day in (9, 1, 2, 3, 4, 0, 5)],
    }
    if kind == "dask":  # Dask turns objects into strings
        columns.update(money=[0.5, 1, None, 2, 3, 4, 5], flag=[1, 1, 1, 1, 0, 1, None])
    dataset = read(kind, columns, Reading(missing="drop"), cluster="day")
    assert dataset.totals.n_dropped == 5
    assert_array_equal(design_of(dataset), [[1, 0.5, 0, 1], [5, 3, 1, 0]])
    assert_array_equal(keys_of(dataset), [[1, 0]])
    assert_array_equal(dataset.scatter(np.array([8, 9])), [8, *[np.nan] * 3, 9, np.nan, np.nan])
    names = list("abcd")
    predicted = computed(
        map_rows(dataset.schema, frame_of(kind, columns), columns_of, names), names
    )
    assert_array_equal(predicted[:, 0], [1, np.nan, np.nan, np.nan, 5, 6, np.nan])


def test_missing_values_are_named(kind):
    place = "row 1 of partition 2" if kind == "dask" else "row 5"
    with pytest.raises(ValueError, match=rf"column 'g'\) contains NaN or null at {place}\."):
        read(kind, {"g": [*"ababa", None]})
    with pytest.raises(ValueError, match=rf"column 'x'\) contains NaN at {place}\."):
        read(kind, {"x": [1, 2, 3, 4, 5, None]}).refuse_non_finite()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3"], "numbers as strings, such as '1,5'"),
        (["1.5", "N/A", "-2e3"], "numbers as strings.*beside 'N/A'"),
        ([datetime.datetime(2020, 1, day) for day in (1, 2, 3)], "neither numbers nor labels"),
        ([f"id{row}" for row in range(100)], "100 different strings in 100 rows"),
    ],
)
def test_doubtful_columns_are_refused_unless_declared(kind, values, message):
    with pytest.raises(ValueError, match=f"column 'odd'.*{message}.*categorical_features"):
        read(kind, {"odd": values})
    declared = read(kind, {"odd": values}, Reading(categorical_features=["odd"]))
    assert_array_equal(design_of(declared).sum(axis=0), np.ones(len(values) - 1))


def test_many_levels_cost_one_entry_a_row():
    levels = np.arange(20_000) % 5000
    dataset = read("polars", {"g": [f"g{level:04}" for level in levels]})
    block = dataset.source.slice(0, 20_000)
    assert (block.dense.n_columns, block.sparse.n_columns) == (0, 4999)
    assert_array_equal(block.sparse.indices, np.maximum(levels - 1, 0))


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "arrow-chunked"])
def test_numeric_columns_are_views(kind):
    values = np.arange(30_000.0)
    frame = frame_of(kind, {"x": values, "y": values})
    owner = frame["x"].to_numpy() if kind == "pandas" else values
    for block in read_training(frame, "y", REAL).source.blocks(1 << 20):
        assert np.shares_memory(block.dense.arrays[0], owner)


def test_a_series_is_matched_by_position():
    pd = pytest.importorskip("pandas")
    dataset = read_training(pd.DataFrame({"x": [1, 2]}), pd.Series([7, 8], index=[1, 0]), REAL)
    assert_array_equal(vector_of(dataset, "y"), [7, 8])


def test_prediction_matches_columns_and_levels_by_label(kind):
    training = {"g": ["a", "b", "c"], "x": [1.0, 2.0, 3.0]}
    schema = read("pandas", training).schema
    new = {"other": ["?"] * 3, "x": [7, 8, 9], "g": ["c", "c", "b"]}
    names = ["p", "q", "r"]
    for copy in (pickle.loads(pickle.dumps(schema)), reloaded(schema)):
        result = map_rows(copy, frame_of(kind, new), columns_of, names)
        assert_array_equal(computed(result, names), [[7, 0, 1], [8, 0, 1], [9, 1, 0]])
    if kind == "lazy":
        assert result.collect_schema().names() == [*new, *names]
    with pytest.raises(ValueError, match=r"column 'g'\) has the level 'z' at row .*unknown_levels"):
        computed(map_rows(schema, frame_of(kind, {**new, "g": [*"acz"]}), columns_of, names), names)
    with pytest.raises(ValueError, match="no column 'g'"):
        map_rows(schema, frame_of(kind, {"x": [1, 2, 3]}), columns_of, names)


def first_labels(source):
    return np.array(["low", "high"])[(columns_of(source)[:, 0] > 1).astype(int)]


def test_predicted_labels_with_incomplete_rows(kind):
    schema = read("pandas", {"x": [1.0]}, Reading(missing="drop")).schema
    result = map_rows(schema, frame_of(kind, {"x": [1.0, None, 2.0]}), first_labels, ["label"])
    low, missing, high = computed(result, ["label"]).ravel()
    assert (low, high) == ("low", "high")
    assert not isinstance(missing, str)


def test_an_unknown_level_has_no_column_and_is_reported():
    reading = Reading(formula="y ~ C(g) + x:C(g)", unknown_levels="prior", all_levels=True)
    schema = read("pandas", {"g": ["a", "b"], "x": [1.0, 2.0]}, reading).schema
    dataset = read_more(schema, frame_of("polars", {"g": ["z", "b"], "x": [3.0, 4.0]}))
    assert_array_equal(design_of(dataset), [[0, 0, 0, 0], [0, 1, 0, 4]])
    assert schema.unseen_terms == ("C(g)", "x:C(g)")
    assert_array_equal(dataset.sample(2).unseen.to_scipy().toarray(), [[1, 3], [0, 0]])


def test_an_offset_given_by_name_is_read_again(kind):
    schema = read(kind, {"x": [1, 2, 3], "time": [4, 5, 6]}, offset="time").schema
    again = read_more(schema, frame_of(kind, {"time": [7, 8, 9], "x": [1, 2, 3]}))
    assert_array_equal(vector_of(again, "offset"), [7, 8, 9])


def test_a_later_batch_keeps_the_reference_and_adds_levels(kind):
    first = read(kind, {"g": ["b", "c", "c"]}).schema
    later = read(kind, {"g": ["a", "c", "a"]}, previous=first)
    assert later.schema.names == ("g[c]", "g[a]")
    assert_array_equal(design_of(later), [[0, 1], [1, 0], [0, 1]])


def test_concomitant_columns_are_dense_dummies(kind):
    columns = {"x": [1, 2, 3], "g": ["b", "a", "c"], "z": [4, 5, 6]}
    dataset = read(kind, columns, concomitant=["g", "z"])
    assert dataset.schema.names == ("x",)
    assert dataset.schema.designs["concomitant"].names == ("g[b]", "g[c]", "z")
    for rows in (dataset, read_more(dataset.schema, frame_of(kind, columns))):
        parts = [block.designs["concomitant"].dense.to_array() for block in rows.source.blocks(2)]
        assert_array_equal(np.vstack(parts), [[1, 0, 4], [0, 0, 5], [0, 1, 6]])


def test_variables_know_their_levels_and_places(kind):
    dataset = read(kind, {"g": ["a", "b", "a"], "x": [1, 2, 3]})
    g, x = dataset.schema.variables
    assert (g.levels, x.levels, x.position) == (("a", "b"), None, 0)


def test_frames_and_arrays_mix_by_position_with_a_warning():
    frame = frame_of("pandas", {"a": [1.0], "b": [2.0]})
    with pytest.warns(UserWarning, match="fitted with feature names"):
        result = map_rows(read_training(frame, [1], REAL).schema, [[3, 4]], columns_of, [])
    assert_array_equal(result, [[3, 4]])
    with pytest.warns(UserWarning, match="fitted without feature names"):
        result = map_rows(read_training([[3, 4]], [1], REAL).schema, frame, columns_of, [])
    assert_array_equal(result, [[1, 2]])
