"""The kernels of absorbed effects, against products with dummies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastreg._data import Basis, Block, Columns
from fastreg._kernels import load_part
from fastreg._kernels.absorb import MIXED, UNSEEN

pytestmark = pytest.mark.jit_off


@pytest.mark.parametrize("n_factors", [1, 2, 3])
def test_sums_and_subtraction(backend, n_factors):
    kernels, rng, n_rows = load_part(backend, "absorb"), np.random.default_rng(0), 263
    levels = rng.integers(5, size=(n_factors, n_rows)) + 5 * np.arange(n_factors)[:, None]
    levels, dummies = levels.astype(np.int32), np.eye(5 * n_factors)[levels].sum(axis=0)
    X, weights = rng.normal(size=(n_rows, 3)).astype(np.float32), rng.random(n_rows)
    block, basis = Block(Columns.of(X), weights=weights), Basis(False, rng.normal(size=3))
    shifted = X - basis.shift

    sums, squares = np.zeros((5 * n_factors, 4)), np.zeros(3)
    kernels.add_level_sums(sums, squares, levels, block, basis)
    assert_allclose(sums, dummies.T * weights @ np.column_stack([np.ones(n_rows), shifted]))
    assert_allclose(squares, weights @ shifted**2)

    out, effects = np.empty((3, n_rows)), rng.normal(size=(5 * n_factors, 3))
    kernels.subtract_effects(out, effects, levels, block, basis)
    assert_allclose(out.T, shifted - dummies @ effects)


def test_pairs_and_clusters(backend):
    kernels = load_part(backend, "absorb")
    levels = np.array([[0, 0, 1, 1, 2], [3, 3, 3, 4, 4]], dtype=np.int32)
    table = np.zeros((3, 2))
    kernels.add_pairs(table, *levels, 3, np.empty(0))
    kernels.add_pairs(table, *levels, 3, np.arange(5.0) * 10)
    assert_array_equal(table, [[12, 0], [21, 31], [0, 41]])

    owners = np.full(5, UNSEEN, dtype=np.int32)
    kernels.note_clusters(owners, levels, np.array([7, 7, 8, 8, UNSEEN]))
    assert_array_equal(owners, [7, 8, UNSEEN, MIXED, 8])
