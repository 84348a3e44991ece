import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import FAMILIES, assert_close, design_matrix, name_of, problems

from fastreg._families import MULTINOMIAL
from fastreg._kernels import load_kernels
from fastreg._kernels.summaries import Derivatives


@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
@given(data=st.data())
def test_the_rows_derivatives_add_up_to_the_blocks(backend, family, data):
    block, basis, coef = data.draw(problems(family))
    loss, slope, curvature = load_kernels(backend).row_derivatives(block, basis, family, coef)
    total = Derivatives.zeros(len(coef), basis.size, True, load_kernels("numpy").zeros)
    load_kernels("numpy").add_derivatives(total, block, basis, family, coef)
    X, hessian = design_matrix(block, basis), total.hessian().reshape(*coef.shape, *coef.shape)
    assert_close(loss, total.loss)
    assert_close(slope @ X, total.gradient)
    for a, b, row in zip(*np.tril_indices(len(coef)), curvature, strict=True):
        assert_close(X.T @ (row[:, None] * X), hessian[a, :, b])


@given(problems(MULTINOMIAL), st.booleans())
def test_scores_are_added_at_their_places(backend, problem, with_sparse):
    block, basis, coef = problem
    rng, width = np.random.default_rng(0), basis.size if with_sparse else basis.n_dense
    slope = rng.normal(size=(len(coef), block.n_rows))
    places = rng.integers(9, size=block.n_rows, dtype=np.int32)
    table, expected = np.ones((2, 9, len(coef), width))
    load_kernels(backend).add_scores(table, places, block, basis, slope)
    np.add.at(expected, places, slope.T[:, :, None] * design_matrix(block, basis)[:, None, :width])
    assert_close(table, expected)
