"""Row vectors and predictions stay with the rows of a Dask X."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import LinearRegression, PoissonRegression
from fastreg._data.readers.alignment import _shuffles

dask = pytest.importorskip("dask")
pd = pytest.importorskip("pandas")
dd = pytest.importorskip("dask.dataframe")

N_ROWS = 360
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(RNG.normal(size=(N_ROWS, 8)), columns=[*"ab", *"opqrst"]).assign(
    id=RNG.permutation(N_ROWS),
    shop=RNG.integers(12, size=N_ROWS),
    w=RNG.uniform(1, 2, N_ROWS),
    y=lambda rows: RNG.poisson(np.exp(1 + rows.a / 2 + rows.o / 2)),
)
SHOPS = pd.DataFrame({"shop": range(12), "area": np.linspace(1, 2, 12)})
MODEL = PoissonRegression(backend="numpy").fit(ROWS[["a", "b"]], ROWS.y, offset=ROWS.o)


def merged(frame):
    shops = SHOPS if isinstance(frame, pd.DataFrame) else dd.from_pandas(SHOPS, npartitions=2)
    return frame.merge(shops, on="shop")


def filtered(frame):
    return frame[frame.p > -0.5]


STEPS = {
    "as read": lambda frame: frame,
    "filtered": filtered,
    "merged": merged,
    "merged and filtered": lambda frame: filtered(merged(frame).assign(p=lambda f: f.p * f.area)),
    "indexed with ties": lambda frame: (
        frame.set_index("shop", drop=False).rename_axis(None)
        if isinstance(frame, pd.DataFrame)
        else frame.assign(label=frame.shop).set_index("label")
    ),
    "empty partitions": lambda frame: frame[(frame.row >= 130) & (frame.row < 260)],
}


@pytest.fixture(autouse=True)
def _one_thread():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    for part, start in enumerate(range(0, N_ROWS, 90)):
        rows = ROWS.assign(row=ROWS.index)[start : start + 90]
        rows.to_csv(folder / f"{part}.csv", index=False)
        rows.to_parquet(folder / f"{part}.parquet", index=False)
    return folder


@pytest.fixture(params=[pytest.param("csv", marks=pytest.mark.slow), "parquet"])
def frame(request, folder):
    """Four files, in each of which the index starts again."""
    paths = sorted(map(str, folder.glob(f"*.{request.param}")))
    return getattr(dd, f"read_{request.param}")(paths)


def clustered_fit(rows):
    model = LinearRegression(cov_type="cluster", backend="numpy")
    return model.fit(rows[["a", "b"]], rows.y - rows.o, rows.w, cluster=rows.shop)


def expected(rows):
    return np.exp(MODEL.intercept_ + rows[["a", "b"]].to_numpy() @ MODEL.coef_ + rows.o.to_numpy())


@pytest.mark.parametrize("step", STEPS)
def test_a_fit_pairs_selections_from_one_frame(frame, step):
    model = clustered_fit(STEPS[step](frame))
    in_memory = clustered_fit(STEPS[step](ROWS.assign(row=ROWS.index)))
    assert_allclose(model.params_, in_memory.params_, rtol=1e-9)
    assert_allclose(model.stderr_, in_memory.stderr_, rtol=1e-9)


@pytest.mark.parametrize("step", STEPS)
def test_predictions_can_be_assigned_to_their_frame(frame, step):
    frame = STEPS[step](frame)
    for X, offset in [(frame, "o"), (frame[["a", "b"]], frame.o)]:
        scored = frame.assign(mean=MODEL.predict(X, offset=offset))
        for rows in (scored.compute(), scored[["row", "mean"]].compute()):
            assert_allclose(rows["mean"], expected(ROWS.loc[rows.row]))


@pytest.mark.parametrize("step", ["as read", "shuffled"])
def test_predictions_from_every_column_beside_a_selection(frame, step):
    frame = frame.shuffle("shop") if step == "shuffled" else frame
    in_memory = ROWS.assign(row=ROWS.index)
    model = LinearRegression().fit(in_memory, ROWS.a)
    scored = frame.assign(copy=model.predict(frame))[["a", "copy"]]
    assert len(_shuffles(scored.optimize())) == (step == "shuffled")
    rows = scored.compute()
    assert_allclose(rows["copy"], rows.a, atol=1e-9)


@pytest.mark.parametrize("step", ["as read", "empty partitions"])
@pytest.mark.parametrize("kind", ["list", "series", "array", "array of unknown length"])
def test_other_vectors_are_matched_by_position(frame, step, kind):
    frame, rows = STEPS[step](frame), STEPS[step](ROWS.assign(row=ROWS.index))
    offset = {
        "list": rows.o.tolist,
        "series": lambda: dd.from_pandas(rows.o, npartitions=4),
        "array": lambda: dd.from_pandas(rows.o, npartitions=3).to_dask_array(lengths=True),
        "array of unknown length": frame.o.to_dask_array,
    }[kind]()
    model = PoissonRegression(backend="numpy").fit(frame[["a", "b"]], frame.y, offset=offset)
    in_memory = PoissonRegression(backend="numpy").fit(rows[["a", "b"]], rows.y, offset=rows.o)
    assert_allclose(model.params_, in_memory.params_, rtol=1e-7)
    means = MODEL.predict(frame, offset=offset)
    assert_allclose(frame.assign(mean=means).compute()["mean"], expected(rows))
    assert_allclose(means.compute(), expected(rows))


def test_arrays_made_from_a_frame(frame):
    X, y = frame[["a", "b", "p", "q", "r", "s", "t"]], frame.y
    model = LinearRegression().fit(X.to_dask_array(), y.to_dask_array())
    assert_allclose(model.params_, LinearRegression().fit(ROWS[list(X)], ROWS.y).params_)


def test_a_vector_of_another_length_is_refused(frame):
    with pytest.raises(ValueError, match="X has 360 rows, but offset has 361"):
        MODEL.predict(frame, offset=np.zeros(361))
    with pytest.raises(ValueError, match="X has 360 rows, but y has 300"):
        LinearRegression().fit(frame[["a"]], dd.from_pandas(ROWS.y[:300], npartitions=4))


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("kind", ["local", "arrays", "unshuffled", "ties"])
def test_an_order_that_cannot_be_known_is_reported(frame, method, kind):
    with dask.config.set({"dataframe.shuffle.method": method}):
        shuffled = frame.shuffle("shop")
        X, y = {
            "local": lambda: (shuffled[["a"]], ROWS.y),
            "arrays": lambda: (shuffled[["a"]].to_dask_array(), shuffled.y.to_dask_array()),
            "unshuffled": lambda: (shuffled[["a"]], frame.y),
            "ties": lambda: (frame.set_index("shop")[["a"]], ROWS.y),
        }[kind]()
        with pytest.raises(UserWarning, match="X and y are matched by position"):
            LinearRegression().fit(X, y)


@pytest.mark.parametrize("kind", ["persisted", "one array", "repartitioned", "sorted"])
def test_a_shuffle_whose_order_is_shared_or_fixed(frame, kind):
    shuffled = frame.shuffle("shop")
    if kind == "persisted":
        shuffled = shuffled.persist()
        X, y = shuffled[["a"]].to_dask_array(), shuffled.y.compute()
    elif kind == "one array":
        both = shuffled[["a", "y"]].to_dask_array()
        X, y = both[:, :1], both[:, 1]
    elif kind == "repartitioned":
        X, y = shuffled[["a"]].repartition(npartitions=2), shuffled.y
    else:
        X, y = frame.set_index("id")[["a"]], ROWS.sort_values("id").y
    assert_allclose(LinearRegression().fit(X, y).params_, np.polyfit(ROWS.a, ROWS.y, 1)[::-1])


def test_the_configuration_is_left_alone(frame):
    seen = []

    def note(part):
        seen.append(dask.config.get("optimization.fuse.delayed", None))
        return part

    LinearRegression().fit(frame.map_partitions(note, meta=frame._meta)[["a", "y"]], "y")
    assert set(seen) == {dask.config.get("optimization.fuse.delayed", None)}


def test_each_partition_is_read_in_the_task_that_summarises_it(frame):
    from dask.callbacks import Callback

    results = []
    with Callback(posttask=lambda key, result, *state: results.append(result)):
        LinearRegression().fit(frame[["a", "b"]], frame.y, frame.w)
    assert results
    assert not any(isinstance(result, pd.DataFrame | pd.Series) for result in results)
