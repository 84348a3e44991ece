"""The kernels of many outcomes, against dense matrix products."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from fastreg._data import Basis, Block, Columns, SparseRows
from fastreg._kernels import load_kernels, load_part
from fastreg._kernels.outcomes import OutcomeSums
from fastreg._kernels.summaries import Gram


@pytest.mark.jit_off
@pytest.mark.parametrize(("n_dense", "n_outcomes"), [(0, 2), (3, 3), (9, 7)])
@pytest.mark.parametrize("plain", [False, True])
def test_the_sums_and_the_residuals(backend, n_dense, n_outcomes, plain):
    rng, n_rows, n_sparse = np.random.default_rng(0), 140, 0 if plain else 3
    dense, Y = rng.normal(size=(n_rows, n_dense)), rng.normal(size=(n_rows, n_outcomes))
    levels = rng.normal(size=(n_rows, n_sparse)).clip(min=0)
    weights, offset = (np.ones(n_rows), np.zeros(n_rows)) if plain else rng.random((2, n_rows))
    roles = {"sparse": SparseRows.of(csr_array(levels)), "weights": weights, "offset": offset}
    designs = {"outcomes": Block(Columns.of(Y))}
    block = Block(Columns.of(dense), designs=designs, **{} if plain else roles)
    basis = Basis(True, rng.normal(size=n_dense), n_sparse=n_sparse)
    X = np.column_stack([np.ones(n_rows), dense - basis.shift, levels])
    coef = rng.normal(size=(n_outcomes, basis.size))
    residuals = Y.T - offset - coef @ X.T

    kernels, zeros = load_part(backend, "outcomes"), load_kernels(backend).zeros
    total = OutcomeSums(Gram.zeros(1, n_outcomes, basis.size, zeros), np.zeros(n_outcomes))
    kernels.add_outcomes(total, block, basis, coef)
    assert_allclose(total.gram.matrices()[0], X.T * weights @ X)
    assert_allclose(total.gram.moments, residuals * weights @ X)
    assert_allclose(total.squares, residuals**2 @ weights)
    assert_allclose(kernels.weighted_residuals(block, basis, coef), residuals * weights)
