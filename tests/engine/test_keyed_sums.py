import numpy as np
import pytest
from data_kinds import frame_of
from numpy.testing import assert_allclose

from fastreg._data import Reading, read_training
from fastreg._engine import Engine, passes
from fastreg._engine.keyed import ArrayValues, Shape

KINDS = ["polars", "batches", "dask"]


@pytest.fixture(params=["every cell", "occupied cells"], autouse=True)
def storage(request, monkeypatch):
    if request.param == "occupied cells":
        monkeypatch.setattr(passes, "_SMALL_TABLE", 0)
        monkeypatch.setattr("fastreg._engine.keyed._LEAST_BUFFERED", 10)


def powers(block):
    return np.array([block.y, block.y**2])


def source_of(kind, y, w, **keys):
    frame = frame_of(kind, {"x": y, "y": y, "w": w, **keys})
    return read_training(frame, "y", Reading(), weights="w", cluster=list(keys)).source


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_labels", [3, 400])
def test_weighted_sums_of_the_selected_rows(kind, n_labels):
    rng = np.random.default_rng(0)
    (y, w), key = rng.uniform(size=(2, 500)), np.arange(500) % n_labels

    def without_label_1(block):
        return block.take(np.flatnonzero(block.keys["cluster"][0] != 1))

    source, engine = source_of(kind, y, w, key=key), Engine("numpy", 2)
    sums = passes.keyed_array(
        engine, source, powers, 2, by=("cluster", n_labels), work=1, select=without_label_1
    )
    assert_allclose(sums, [np.bincount(key, (key != 1) * w * y**power) for power in (1, 2)])


@pytest.mark.parametrize("kind", KINDS)
def test_two_keys_give_the_pairs_that_occur(kind):
    y, a, b = np.random.default_rng(0).uniform(size=500), np.arange(500) % 4, np.arange(500) % 6
    source = source_of(kind, y, np.ones(500), a=a, b=b)

    def values(block):
        return ArrayValues(block.keys["cluster"], powers(block))

    table = passes.keyed_sums(Engine("numpy", 2), source, values, Shape(1, 2, 2), (4, 6), work=1)
    cells, sums = table.result()
    assert cells.tolist() == np.unique(6 * a + b).tolist()
    assert_allclose(sums.dense.T, [np.bincount(6 * a + b, y**power)[cells] for power in (1, 2)])
