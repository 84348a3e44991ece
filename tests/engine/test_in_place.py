"""Passes whose kernel takes its own lanes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg._data import Basis, Block, BlockSource, Columns
from fastreg._engine import Engine, passes
from fastreg._engine.in_place import rows_per_lane
from fastreg._families import LINEAR

pytest.importorskip("numba")


@pytest.mark.parametrize("every", [1, 3])
def test_any_number_of_threads_gives_the_same_bits(every):
    rng = np.random.default_rng(0)
    X, y, offset = rng.normal(size=(400_001, 4)), *rng.normal(size=(2, 400_001))
    source, basis = BlockSource(Block(Columns.of(X), y=y, offset=offset)), Basis(False, np.zeros(4))
    assert len(X) / rows_per_lane(len(X), passes.row_work(basis), 128, every) > 16
    one, *others = (
        passes.derivatives(
            Engine("numba", n), source, basis, LINEAR, np.zeros((1, 4)), every=every, offset=False
        )
        for n in (1, 2, 64)
    )
    read = np.arange(len(X)) // 128 % every == 0
    assert_allclose(one.hessian(), X[read].T @ X[read], rtol=1e-10)
    assert_allclose(one.gradient[0], -y[read] @ X[read], rtol=1e-10)
    for other in others:
        assert other.loss == one.loss
        assert_array_equal(other.gradient, one.gradient)
        assert_array_equal(other.hessian(), one.hessian())


@pytest.mark.parametrize("n_rows", [10**6, 10**8, 10**10])
@pytest.mark.parametrize("n_terms", [2, 50, 1000])
def test_the_lanes_memory_is_bounded(n_rows, n_terms):
    size = 8 * n_terms**2
    lane_rows = rows_per_lane(n_rows, passes.row_work(Basis(False, np.zeros(n_terms))), size, 1)
    assert lane_rows is None or n_rows / lane_rows * size <= 4 << 20
