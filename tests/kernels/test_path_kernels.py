from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import FAMILIES, assert_close, name_of, problems
from scipy import sparse

from fastreg._kernels import load_kernels, load_part
from fastreg._kernels.paths import Coordinates, Gradients, SparseColumns
from fastreg._kernels.summaries import Derivatives


@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
@given(data=st.data(), n_fits=st.integers(1, 5))
def test_each_fit_gets_the_gradient_of_its_own_rows(backend, family, data, n_fits):
    block, basis, coef = data.draw(problems(family))
    rng = np.random.default_rng(n_fits)
    folds, held_out = rng.integers(3, size=block.n_rows), rng.integers(-1, 3, size=n_fits)
    coefs = coef * rng.integers(-1, 2, size=(n_fits, 1, 1))
    shape = n_fits * len(coef), basis.size
    total = Gradients(np.zeros(n_fits), load_kernels(backend).zeros(shape, 1))
    keyed = replace(block, keys={"fold": (folds,)})
    load_part(backend, "paths").add_gradients(total, keyed, basis, family, coefs, held_out)
    for k, fold in enumerate(held_out):
        own = replace(block, weights=block.row_weights() * (folds != fold))
        expected = Derivatives.zeros(*coef.shape, False, load_kernels("numpy").zeros)
        load_kernels("numpy").add_derivatives(expected, own, basis, family, coefs[k])
        assert_close(total.loss[k], expected.loss)
        assert_close(total.gradient.reshape(coefs.shape)[k], expected.gradient)


@given(st.integers(0, 1000), st.integers(1, 2), st.sampled_from([1, 3, 500]))
def test_both_forms_of_descent_take_the_twins_steps(backend, seed, n_outputs, n_sweeps):
    rng, size = np.random.default_rng(seed), 5 * n_outputs
    X = rng.normal(size=(30, 5)) * (rng.random((30, 5)) < 0.6) * [1, 1, 1, 1, 0]
    roots = rng.normal(size=(n_outputs, 4, 30))
    curvature = np.einsum("aki,bki->abi", roots, roots)
    hessian = np.einsum("abi,ij,ik->ajbk", curvature, X, X).reshape(size, size)
    gradient, matrix = hessian @ rng.normal(size=size), sparse.csc_array(X)
    l1, l2 = rng.choice([0, 20, 60, np.inf], size), rng.choice([0.0, 5.0], size)
    columns = SparseColumns(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    twin, by_gram, by_columns = (
        Coordinates(np.zeros(size), gradient.copy(), hessian.diagonal(), l1, l2) for _ in range(3)
    )
    is_done = load_part("numpy", "paths").descend_gram(twin, hessian, 1e-11, n_sweeps)
    load_part(backend, "paths").descend_gram(by_gram, hessian, 1e-11, n_sweeps)
    load_part(backend, "paths").descend_columns(by_columns, columns, curvature, 1e-11, n_sweeps)
    assert_close(by_gram.coef, twin.coef, 1e-10)
    assert_close(by_columns.coef, twin.coef, 1e-10)
    assert is_done or n_sweeps < 500
    if is_done:
        pull, used = gradient + hessian @ twin.coef + l2 * twin.coef, twin.coef != 0
        assert_close(pull[used], -l1[used] * np.sign(twin.coef[used]), 1e-9)
        assert (abs(pull) <= l1 + 1e-9).all()
