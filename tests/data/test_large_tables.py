"""Tables that are long enough for the threads to code their text and learn their transforms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import LinearRegression, LogisticRegression
from fastreg._data import Expression, Reading, Workers, concatenate, read_training, sampled_tiles
from fastreg._data.formula.quantiles import quantiles
from fastreg._data.tables import cache, preparation

pd = pytest.importorskip("pandas")

N_ROWS = 40_000
RNG = np.random.default_rng(0)
NAMES = np.array([*(f"level {k}" for k in range(9)), "Zürich", "a rare one, seen late"], object)
CODES = np.where(np.arange(N_ROWS) % 9000 == 8999, 10, RNG.integers(10, size=N_ROWS))
X = RNG.normal(size=N_ROWS)
Y = X + CODES + RNG.normal(size=N_ROWS)


@pytest.fixture(params=["objects", "polars", "arrow"])
def frame_of(request):
    if request.param == "objects":
        return lambda **columns: pd.DataFrame(
            {name: pd.Series(values, dtype=values.dtype) for name, values in columns.items()}
        )
    library = pytest.importorskip("polars" if request.param == "polars" else "pyarrow")
    make = library.DataFrame if request.param == "polars" else library.table
    return lambda **columns: make({name: values.tolist() for name, values in columns.items()})


def least_squares(kept=np.s_[:]):
    design = np.column_stack([X, CODES[:, None] == np.arange(len(NAMES))])[kept]
    return design @ np.linalg.lstsq(design, Y[kept], rcond=None)[0]


@pytest.mark.parametrize("most_bytes", [1 << 30, 60_000], ids=["all coded", "some coded"])
def test_text_is_fitted_as_its_dummies(frame_of, backend, monkeypatch, most_bytes):
    monkeypatch.setattr(preparation, "_MOST_BYTES", most_bytes)
    frame = frame_of(x=X, g=NAMES[CODES])
    one, three = (LinearRegression(backend=backend, n_threads=n).fit(frame, Y) for n in (1, 3))
    assert one.param_names_[2:].tolist() == [f"g[{name}]" for name in sorted(NAMES)[1:]]
    assert_array_equal(one.params_, three.params_)
    assert_allclose(three.predict(frame), least_squares(), atol=1e-9)


def test_missing_text_is_dropped_or_named(frame_of, backend):
    text = NAMES[CODES]
    text[[23_456, 39_000]] = None
    frame, kept = frame_of(x=X, g=text), pd.notna(text)
    model = LinearRegression(backend=backend, n_threads=3, missing="drop").fit(frame, Y)
    assert_array_equal(np.isnan(predicted := model.predict(frame)), ~kept)
    assert_allclose(predicted[kept], least_squares(kept), atol=1e-9)
    with pytest.raises(ValueError, match=r"'g'.* null at row 23456"):
        model.set_params(missing="raise").fit(frame, Y)


def test_the_first_unseen_level_is_named(frame_of, backend):
    text = NAMES[CODES]
    model = LinearRegression(backend=backend, n_threads=3).fit(frame_of(x=X, g=text), Y)
    text[[23_456, 39_000]] = "level 77", "level 88"
    with pytest.raises(ValueError, match="'level 77' at row 23456"):
        model.predict(frame_of(x=X, g=text))


def test_classes_and_clusters_of_text_count_as_their_codes(frame_of, backend):
    classes, clusters = (Y > 5).astype(int), np.arange(N_ROWS) // 7
    frame = frame_of(x=X, y=NAMES[classes], g=np.char.mod("firm %d", clusters).astype(object))
    model = LogisticRegression(backend=backend, n_threads=3, cov_type="cluster")
    expected = model.fit(X[:, None], classes, cluster=clusters).cov_
    assert_allclose(model.fit(frame, "y", cluster="g").cov_, expected, rtol=1e-9)


def test_a_number_far_down_a_column_of_strings_is_spelled_out(backend):
    text = np.array(["a", "b", "c", "1"], dtype=object)[CODES % 4]
    expected = LinearRegression(backend=backend).fit(pd.DataFrame({"g": text}), Y).params_
    text[30_000 + np.argmax(text[30_000:] == "1")] = 1
    found = LinearRegression(backend=backend).fit(pd.DataFrame({"g": text}), Y).params_
    assert_allclose(found, expected)


@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("x", [X, np.sort(X), X.round(), X.clip(min=0), np.ones(9)])
def test_quantiles_of_parts(x, distinct):
    levels, parts = np.linspace(0, 1, 12), [*np.array_split(x, 70), x[:0]]
    expected = np.quantile(np.unique(x) if distinct else x, levels)
    assert_allclose(quantiles(parts, levels, Workers(), distinct), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "code",
    [
        "scale(x)",
        "poly(x, 4)",
        "poly(x, 3, raw=True)",
        "bs(exp(x), df=6, extrapolation='extend')",
        "bs(np.maximum(x, 0), df=8, extrapolation='extend')",  # knots on the lower bound
        "bs(np.minimum(x, 0), df=8, extrapolation='extend')",
        "bs(np.floor(x), df=5, degree=0, extrapolation='clip')",
        "bs(x, df=5, degree=2, lower_bound=-1, upper_bound=1, extrapolation='zero')",
        "cr(x, df=5, constraints='center')",
        "cr(np.floor(x), df=4, upper_bound=2, extrapolation='zero')",
        "cc(x, df=2)",
        "cc(x, df=5, lower_bound=-1, upper_bound=1, constraints='center')",
    ],
)
def test_transforms_agree_with_formulaic_also_beyond_their_range(code):
    formulaic = pytest.importorskip("formulaic")
    x, new = np.append(X, X[:30_000] + 0.5), np.append(3 * X[:200], [-1, 0, 1])
    specification = formulaic.model_matrix(f"0 + {code}", pd.DataFrame({"x": x})).model_spec
    expected = specification.get_model_matrix(pd.DataFrame({"x": new})).to_numpy()
    found = Expression(code).trained(lambda _: x, None, lambda _: x).evaluate(lambda _: new)
    assert_allclose(np.transpose(found), expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("few_bytes", [0, 1 << 30], ids=["kept later", "kept at once"])
def test_passes_of_any_cut_and_sampled_tiles_give_the_same_rows(monkeypatch, few_bytes):
    monkeypatch.setattr(cache, "_FEW_BYTES", few_bytes)
    monkeypatch.setattr(cache, "_MOST_BYTES", 500_000)
    kept = np.arange(N_ROWS) % 11 > 0
    frame = pd.DataFrame({"x": np.where(kept, X, np.nan), "g": CODES, "y": Y})
    reading = Reading(formula="y ~ 0 + I(2 * x) + C(g)", missing="drop")
    source = read_training(frame, None, reading).source
    expected = np.column_stack([2 * X, CODES, Y])[kept]

    def rows(blocks):
        block = concatenate(list(blocks))
        return np.column_stack([block.dense.to_array(), block.sparse.indices, block.y])

    for max_rows in 9000, 5000, 5000, 999, 30_000:
        assert_array_equal(rows(source.blocks(max_rows)), expected)
        assert max(block.n_rows for block in source.blocks(max_rows)) <= max_rows
        assert_array_equal(rows([source.slice(4000, 4100)]), expected[4000:4100])
    for every in 3, 8, 8:
        sample, step = sampled_tiles(source, 128, every)
        tiles = expected[np.arange(len(expected)) // 128 % every == 0]
        assert (sample.n_rows, step) == (len(tiles), 1)
        assert_array_equal(rows(sample.blocks(1000)), tiles)


def test_classes_of_fixed_width_keep_their_type():
    y = np.where(Y > 5, "high", "low")
    model = LogisticRegression(backend="numpy").fit(pd.DataFrame({"x": X}), y)
    assert model.classes_.dtype == y.dtype
