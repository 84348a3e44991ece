import numpy as np
import pytest
from data_kinds import frame_of
from numpy.testing import assert_allclose

from fastreg._data import Basis, Reading, read_training
from fastreg._engine import Engine
from fastreg._engine.passes import Weighting, gram


def weigh(block):
    return Weighting(np.array([block.y, block.y**2]), block.y[None], block.n_rows)


@pytest.mark.parametrize("kind", ["polars", "batches", "dask"])
@pytest.mark.parametrize("by", [None, 3])
def test_a_gram_pass_for_all_rows_and_for_each_key(backend, kind, by):
    rng = np.random.default_rng(0)
    (x, y), key = rng.normal(size=(2, 500)), rng.integers(3, size=500)
    frame = frame_of(kind, {"x": x, "y": y, "key": key})
    source = read_training(frame, "y", Reading(), cluster="key").source
    engine, basis = Engine(backend, 2), Basis(True, np.zeros(1))
    totals = gram(engine, source, basis, weigh, weights=2, targets=1, by=by and ("cluster", by))
    assert len(totals) == (by or 1)
    for label, total in enumerate(totals):
        rows = key == label if by else key >= 0
        X, w = np.column_stack([np.ones(500), x])[rows], y[rows]
        assert_allclose(total.matrices(), [X.T * w @ X, X.T * w**2 @ X])
        assert_allclose(total.moments, [w @ X])
        assert total.loss == rows.sum()
