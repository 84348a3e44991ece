"""The kernels of `fit_by`, against plain matrix products and exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from fastreg._data import Block, Columns, SparseRows
from fastreg._kernels.grouped import RowForm, load_grouped

pytestmark = pytest.mark.jit_off
N_ROWS, NO_PRODUCTS = 140, np.empty((0, 3), dtype=np.int64)


def rows_of(size, rng):
    """A block with two sparse columns among the dense ones, its form, and its rows."""
    rows = rng.normal(size=(N_ROWS, size))
    rows[:, 0], places = 1.0, 1 + rng.permutation(size - 2)
    sparse, dense = places[:2], places[2:]
    rows[:, sparse] *= rng.random((N_ROWS, 2)) < 0.5
    parts = Columns.of(rows[:, dense]), SparseRows.of(csr_array(rows[:, sparse]))
    offset, weights = np.ones(N_ROWS), rng.integers(3, size=N_ROWS)
    block = Block(*parts, rows[:, -1] + offset, weights, offset)
    rows[:, -1] = block.y - offset
    return block, RowForm(size, True, dense, sparse, NO_PRODUCTS), rows


@pytest.mark.parametrize("size", [4, 7, 12, 13, 18])
def test_moments_about_each_groups_first_row(size, backend):
    kernels, rng = load_grouped(backend), np.random.default_rng(size)
    (block, form, rows), slots = rows_of(size, rng), rng.integers(3, size=N_ROWS)
    table, shift, seen = kernels.new_table(4, size), kernels.new_shifts(4, size), np.zeros(4, bool)
    kernels.add_moments(table, shift, seen, slots, block, form)
    kernels.add_outer(table, slots, rows, rows)
    assert seen.tolist() == [True, True, True, False]
    for group in range(3):
        own, weights = rows[slots == group], block.weights[slots == group]
        origin = own[weights > 0][0].copy()
        origin[[0, *form.sparse]] = 0.0
        assert_array_equal(shift[group, :size], origin)
        expected = (own - origin).T * weights @ (own - origin) + own.T @ own
        assert_allclose(table[group][kernels.positions(size)], expected, atol=1e-11)


def test_working_rows_lose_nothing_to_cancellation(backend):
    rng, size = np.random.default_rng(0), 6
    (block, form, rows), slots = rows_of(size, rng), np.arange(N_ROWS)
    shift = np.zeros((N_ROWS, size))
    shift[:, form.inputs] = rng.normal(size=(N_ROWS, 2))
    transform = np.triu(rng.normal(size=(N_ROWS, size, size)))
    transform[:, 0, 1:] -= np.einsum("ij,ijk->ik", rows - shift, transform)[:, 1:]
    exact = np.vectorize(Fraction, otypes=[object])
    expected = ((exact(rows) - exact(shift))[:, :, None] * exact(transform)).sum(axis=1)
    found = load_grouped(backend).working_rows(slots, block, form, shift, transform)
    assert_allclose(found, expected.astype(float), 1e-15, 1e-29)
