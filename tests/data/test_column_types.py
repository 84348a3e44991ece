"""Arrow's encodings, narwhals' wrappers, large categoricals and untidy sparse matrices."""

import uuid
from decimal import Decimal

import narwhals
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from fastreg import Batches, LinearRegression, PolynomialFeatures
from fastreg._data import Columns, spread
from fastreg._data.columns import labels
from fastreg._data.columns.column import as_column

pa, pd, pl = map(pytest.importorskip, ["pyarrow", "pandas", "polars"])
pc = pytest.importorskip("pyarrow.compute")

Y = np.random.default_rng(0).normal(size=600)


def assert_same_fit(column, values, **options):
    """Against the same values as plain Python objects, and with some rows dropped."""
    y = np.where(np.arange(600) % 7 == 0, np.nan, Y)
    plain, table = pd.DataFrame({"c": pd.Series(values, dtype=object)}), pa.table({"c": column})
    expected = LinearRegression(missing="drop", **options).fit(plain, y)
    for X in (table, Batches(lambda: [(table[:250], y[:250]), (table[250:], y[250:])])):
        model = LinearRegression(missing="drop", **options).fit(X, y if X is table else None)
        assert list(model.param_names_) == list(expected.param_names_)
        assert model.n_dropped_ == expected.n_dropped_
        assert_allclose(model.predict(X), expected.predict(plain), atol=1e-12)


@pytest.mark.parametrize(
    "levels", [["a", None, "b", "a"], [1.0, np.nan, 2.0, 1.0], [None, 3, 3, 5]], ids=str
)
def test_dictionaries_with_nulls_and_repeats(levels):
    codes = [None if row % 11 == 0 else row % 4 for row in range(300)]
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), pa.array(order))
        for order in (levels, levels[::-1])
    ]
    column = pa.chunked_array(chunks)
    assert_same_fit(column, column.to_pylist(), categorical_features="c")


def test_chunks_have_more_labels_together_than_their_indices_count():
    codes = pa.array(np.arange(300) % 90, pa.int8())
    column = pa.chunked_array(
        pa.DictionaryArray.from_arrays(codes, [f"{part}{code:02}" for code in range(90)])
        for part in "ab"
    )
    assert_same_fit(column, column.to_pylist())


@pytest.mark.parametrize("declared", [None, "c"])
@pytest.mark.parametrize("name", ["decimal32", "decimal64", "decimal128"])
def test_decimals(name, declared):
    if not hasattr(pa, name):
        pytest.skip(f"this pyarrow has no {name}")
    values = [Decimal("1.25"), None, Decimal("-3.50"), Decimal("2.00"), Decimal("2.00")] * 120
    assert_same_fit(
        pa.array(values, getattr(pa, name)(5, 2)), values, categorical_features=declared
    )


@pytest.mark.parametrize(
    "runs", [[1.5, None, 4.0], [3, 1, 2], ["u", "v", None], [True, False, None]]
)
def test_run_ends(runs):
    values = [value for value in runs * 41 for _ in range(5)]
    assert_same_fit(pc.run_end_encode(pa.array(values))[3:603], values[3:603])


@pytest.mark.parametrize("name", ["uuid", "binary_view", "string_view"])
def test_identifiers_as_levels(name):
    if not hasattr(pa, name):
        pytest.skip(f"this pyarrow has no {name}")
    if name.endswith("_view") and pa.cpp_version_info.major < 18:
        pytest.skip("pyarrow 17 cannot cast views")
    values = [b"a" * 16, None, b"b" * 16, b"c" * 16] * 150
    column = pa.array(values, getattr(pa, name)())
    if name != "string_view":
        with pytest.raises(ValueError, match="neither numbers nor labels"):
            LinearRegression().fit(pa.table({"c": column}), Y)
    if name == "uuid":
        values = [value and uuid.UUID(bytes=value) for value in values]
    assert_same_fit(column, values, categorical_features="c")


def test_lists_are_no_labels():
    with pytest.raises(ValueError, match="must hold labels, but has the type list"):
        LinearRegression(categorical_features="c").fit(pa.table({"c": [[1], [2]] * 300}), Y)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_narwhals_frames_are_matched_by_name_in_prediction(make):
    columns = {"a": Y, "b": Y**2, "y": 3 * Y - Y**2}
    model = LinearRegression().fit(make(columns), "y")
    frame = narwhals.from_native(make(columns))
    assert_allclose(model.predict(frame.select("b", "a")), columns["y"], atol=1e-12)
    model = LinearRegression().fit(make({"a": Y, "b": Y**2}), frame["y"])
    assert_allclose(model.coef_, [3, -1])


@pytest.mark.parametrize("shared", [True, False])
def test_batches_do_not_each_read_all_declared_levels(monkeypatch, shared):
    declared = pd.Index([f"k{number}" for number in range(5000)][::-1])
    frame = pd.DataFrame({"g": pd.Categorical(["k7", "k8", "k9"] * 200, declared), "y": Y})

    def batches():
        for start in range(0, 600, 20):
            batch = frame[start : start + 20]
            own = batch.g.cat.rename_categories(list(declared))
            yield batch if shared else batch.assign(g=own)

    sizes, plain = [], labels.plain
    monkeypatch.setattr(labels, "plain", lambda values: sizes.append(len(values)) or plain(values))
    model = LinearRegression().fit(Batches(batches), "y")
    assert list(model.param_names_) == ["Intercept", "g[k8]", "g[k7]"]
    assert_allclose(model.intercept_, Y[2::3].mean())
    assert sum(sizes) < 5 * len(declared)


@pytest.mark.parametrize("make", [sparse.csr_array, sparse.csc_array, sparse.csr_matrix])
@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64])
def test_unsorted_and_repeated_entries(make, dtype):
    indices = np.random.default_rng(1).integers(5, size=1800)
    X = sparse.csr_array((np.ones(1800, dtype), indices.copy(), np.arange(0, 1801, 3)), (600, 5))
    dense, X = X.toarray().astype(float), make(X)
    before = X.indices.copy()
    model = LinearRegression(fit_intercept=False).fit(X, Y)
    assert_allclose(model.predict(X), dense @ np.linalg.lstsq(dense, Y, rcond=None)[0], atol=1e-12)
    terms = PolynomialFeatures(3).fit(X)
    powers = np.prod(dense[:, None] ** terms.powers_, axis=2)
    assert_allclose(terms.transform(X).toarray(), powers)
    assert np.array_equal(X.indices, before)


@pytest.mark.parametrize("estimator", [LinearRegression(), PolynomialFeatures()])
@pytest.mark.parametrize("width", [2**31 - 1, 2**31, 2**40])
def test_too_wide_a_sparse_matrix(estimator, width):
    X = sparse.coo_array(([1.0, 2.0], ([0, 1], [0, width - 1])), shape=(2, width))
    with pytest.raises(ValueError, match=f"{width:,} columns"):
        estimator.fit(X, [0, 1])


def test_offsets_where_the_default_integer_has_32_bits(monkeypatch):
    arange = np.arange
    monkeypatch.setattr(np, "arange", lambda *ends, dtype=np.int32: arange(*ends, dtype=dtype))
    far_apart = np.lib.stride_tricks.as_strided(Y, (1, 5), (8, 2**30))  # never read
    addresses = Columns.of(far_apart).locations()[:, 0].tolist()
    assert addresses == [Y.ctypes.data + column * 2**30 for column in range(5)]
    assert (spread(10**8, 1000) // 10**5).tolist() == list(range(1000))


@pytest.mark.parametrize("container", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["query", "dask"])
def test_set_output_computes_lazy_input(container, kind):
    frame = pd.DataFrame({"a": [2.0, 3.0], "b": [5.0, 7.0]})
    if kind == "query":
        X = pl.from_pandas(frame).lazy()
    else:
        X = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    terms = PolynomialFeatures().set_output(transform=container).fit_transform(X)
    assert type(terms).__module__.startswith(container)
    assert list(terms.columns) == ["1", "a", "b", "a^2", "a b", "b^2"]
    assert_allclose(terms.to_numpy(), [[1, 2, 5, 4, 10, 25], [1, 3, 7, 9, 21, 49]])


@pytest.mark.parametrize("name", ["x", "a*", "*", "^x$"])
def test_a_polars_series_is_renamed_only_if_its_name_is_a_pattern(name):
    series = pl.Series(name, [1, None, 3])
    column = as_column(series, "X")
    assert (column.native is series) == (name in ("x", "a*"))
    assert_allclose(column.numbers(slice(0, 3)), [1, np.nan, 3])
