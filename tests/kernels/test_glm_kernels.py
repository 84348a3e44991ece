from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import COMPOSED, FAMILIES, assert_close, design_matrix, name_of, problems
from scipy.sparse import csr_array
from scipy.special import expit

from fastreg._data import Basis, Block, Columns, SparseRows
from fastreg._families import LINEAR, LOGISTIC, MULTINOMIAL
from fastreg._kernels import load_kernels
from fastreg._kernels.summaries import TILE_ROWS, Derivatives, Gram, LaneDerivatives, Residuals


def derivatives(backend, block, basis, family, coef, every=1, hessian=True):
    total = Derivatives.zeros(len(coef), basis.size, hessian, load_kernels(backend).zeros)
    load_kernels(backend).add_derivatives(total, block, basis, family, coef, every)
    return total


def assert_same(actual, expected):
    assert_close(actual.loss, expected.loss)
    assert_close(actual.gradient, expected.gradient)
    assert_close(actual.hessian(), expected.hessian())


@pytest.mark.parametrize("family", FAMILIES + COMPOSED, ids=name_of)
@given(data=st.data())
def test_compiled_derivatives_equal_their_twin(family, data):
    pytest.importorskip("numba")
    block, basis, coef = data.draw(problems(family))
    expected = derivatives("numpy", block, basis, family, coef)
    assert_same(derivatives("numba", block, basis, family, coef), expected)
    alone = derivatives("numba", block, basis, family, coef, hessian=False)
    assert_close(alone.gradient, expected.gradient)


@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
@settings(max_examples=6)
@given(data=st.data())
def test_derivatives_equal_finite_differences(backend, family, data):
    block, basis, coef = data.draw(problems(family))
    step = 1e-6 * np.random.default_rng(0).normal(size=coef.shape)
    here, up, down = (
        derivatives(backend, block, basis, family, coef + k * step) for k in (0, 1, -1)
    )
    assert_close((up.loss - down.loss) / 2e-6, np.vdot(here.gradient, step) / 1e-6, 1e-6)
    assert_close(
        (up.gradient - down.gradient).ravel() / 2e-6, here.hessian() @ step.ravel() / 1e-6, 1e-6
    )


@given(problem=problems(), cut=st.floats(0, 1))
def test_merged_blocks_equal_the_normal_equations_of_the_whole(backend, problem, cut):
    block, basis, coef = problem
    middle = int(cut * block.n_rows)
    total = derivatives(backend, block.slice(0, middle), basis, LINEAR, coef)
    total.merge(derivatives(backend, block.slice(middle, block.n_rows), basis, LINEAR, coef))

    X = design_matrix(block, basis)
    weights = np.ones(len(X)) if block.weights is None else block.weights
    error = X @ coef[0] + (0 if block.offset is None else block.offset) - block.y
    assert_close(total.loss, weights @ error**2 / 2)
    assert_close(total.gradient[0], X.T @ (weights * error))
    assert_close(total.hessian(), X.T @ (weights[:, None] * X))


@given(problems(), st.integers(0, 2), st.integers(0, 3))
def test_products_with_any_weights_and_targets(backend, problem, n_weights, n_targets):
    block, basis, _ = problem
    rng, kernels, X = np.random.default_rng(0), load_kernels(backend), design_matrix(block, basis)
    weights, targets = (rng.normal(size=(n, block.n_rows)) for n in (n_weights, n_targets))
    total = Gram.zeros(n_weights, n_targets, basis.size, kernels.zeros)
    kernels.add_products(total, block, basis, weights, targets)
    assert_close(total.moments, targets @ X)
    for matrix, row in zip(total.matrices(), weights, strict=True):
        assert_close(matrix, X.T @ (row[:, None] * X))


@pytest.mark.parametrize("width", [*range(1, 20), 111, 112, 117, 251])
@pytest.mark.parametrize("weighted", [False, True])
def test_gram_matrix_at_every_edge_of_a_register_tile(backend, width, weighted):
    rng = np.random.default_rng(width)
    X, shift = rng.normal(size=(TILE_ROWS + 2, width)), rng.normal(size=width)
    weights = rng.normal(size=len(X)) if weighted else None
    X = X.astype(np.float32) if width % 2 == weighted else X
    block, basis = Block(Columns.of(X), weights=weights), Basis(False, shift)
    total = derivatives(backend, block, basis, LINEAR, np.zeros((1, width)))
    assert_close(total.hessian(), (X - shift).T * (weights if weighted else 1) @ (X - shift))


def test_wide_blocks_of_several_outputs_stay_apart(backend):
    rng = np.random.default_rng(0)
    X, levels = rng.normal(size=(40, 114)), csr_array(rng.poisson(0.4, (40, 3)))
    block = Block(Columns.of(X), SparseRows.of(levels), y=rng.integers(3, size=40))
    basis = Basis(True, np.zeros(114), n_sparse=3)
    total = derivatives(backend, block, basis, MULTINOMIAL, np.zeros((2, basis.size)))
    terms = design_matrix(block, basis)
    assert_close(total.hessian(), np.kron(np.eye(2) / 3 - 1 / 9, terms.T @ terms))


@pytest.mark.parametrize("width", [300, 1000])
@pytest.mark.parametrize("weighted", [False, True])
def test_gradient_of_rows_too_long_for_a_whole_tile(backend, width, weighted):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(150, width)), rng.normal(size=width) / 20
    y, offset, weights = rng.integers(2, size=150), *rng.random((2, 150))
    block = Block(Columns.of(X), y=y, weights=weights if weighted else None, offset=offset)
    basis = Basis(False, np.zeros(width))
    total = derivatives(backend, block, basis, LOGISTIC, coef[None], hessian=False)
    eta, weights = X @ coef + offset, block.row_weights()
    assert_close(total.loss, weights @ (np.logaddexp(0, eta) - y * eta))
    assert_close(total.gradient[0], weights * (expit(eta) - y) @ X)


@settings(max_examples=10)
@given(problem=problems(LOGISTIC), every=st.integers(2, 3))
def test_thinning_counts_one_tile_in_so_many(backend, problem, every):
    block, basis, coef = problem
    rows = np.flatnonzero(np.arange(block.n_rows) // TILE_ROWS % every == 0)
    expected = derivatives("numpy", block.take(rows), basis, LOGISTIC, coef)
    assert_same(derivatives(backend, block, basis, LOGISTIC, coef, every), expected)


@settings(max_examples=10)
@given(problem=problems(MULTINOMIAL), every=st.integers(1, 2), hessian=st.booleans())
def test_lanes_are_each_taken_once(backend, problem, every, hessian):
    (block, basis, coef), kernels = problem, load_kernels(backend)
    shape = block.n_rows, every * TILE_ROWS, coef.shape, hessian
    lanes = LaneDerivatives.zeros(*shape, kernels.zeros)
    sum_lanes = kernels.lane_summer(lanes, block, basis, MULTINOMIAL, coef, every)
    first = min(block.n_rows, every * TILE_ROWS)
    assert [sum_lanes(1), sum_lanes(99), sum_lanes(99)] == [first, block.n_rows - first, 0]
    total, expected = lanes.total(), derivatives("numpy", block, basis, MULTINOMIAL, coef, every)
    assert_close(total.loss, expected.loss)
    assert_close(total.gradient, expected.gradient)
    if hessian:
        assert_close(total.hessian(), expected.hessian())


@pytest.mark.parametrize("eta", [-600.0, -40.0, 0.0, -0.0, 40.0, 600.0])
def test_logistic_tails_keep_their_relative_accuracy(backend, eta):
    mpmath = pytest.importorskip("mpmath")
    block = Block(Columns.of(np.array([[eta]])), y=np.array([eta > 0]))
    total = derivatives(backend, block, Basis(False, np.zeros(1)), LOGISTIC, np.ones((1, 1)))
    smaller = float(1 / (1 + mpmath.exp(abs(eta))))
    assert total.gradient[0, 0] == pytest.approx(-abs(eta) * smaller, rel=1e-14, abs=0)
    assert total.hessian()[0, 0] == pytest.approx(
        eta**2 * smaller * (1 - smaller), rel=1e-14, abs=0
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's own, with the JIT off
@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_reaches_the_summary(backend, family, value):
    X = np.ones((TILE_ROWS + 1, 2))
    X[-1, 1] = value
    block = Block(Columns.of(X), y=np.zeros(len(X)), weights=np.arange(len(X))[::-1])
    coef = np.zeros((1 + (family == MULTINOMIAL), 3))
    total = derivatives(backend, block, Basis(True, np.zeros(2)), family, coef, hessian=False)
    assert not np.isfinite(total.gradient).all()


@given(problem=problems(MULTINOMIAL) | problems())
def test_projection_and_its_variance(backend, problem):
    block, basis, coef = problem
    root = np.random.default_rng(0).normal(size=(basis.size, basis.size))
    eta, variance = load_kernels(backend).project(block, basis, coef, root @ root.T)
    X = design_matrix(block, basis)
    assert_close(eta, coef @ X.T + (0 if block.offset is None else block.offset))
    assert_close(variance, np.square(X @ root).sum(axis=1))


@settings(max_examples=10)
@given(problem=problems())
def test_residuals_agree_with_the_gaussian_derivatives(backend, problem):
    block, basis, coef = problem
    basis, total = replace(basis, rotation=None), Residuals.zeros(basis.size)
    load_kernels(backend).add_residuals(total, block, basis, coef[0], 0 * coef[0])
    expected = derivatives("numpy", block, basis, LINEAR, coef)
    assert_close(total.sum_of_squares, 2 * expected.loss)
    assert_close(total.high + total.low, -expected.gradient[0])


def test_residuals_have_twice_the_working_precision(backend):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(TILE_ROWS + 9, 3)), rng.random(TILE_ROWS + 9)
    high, low = rng.normal(size=3), 1e-17 * rng.normal(size=3)
    y, total = X @ high + rng.normal(size=len(X)), Residuals.zeros(3)
    block = Block(Columns.of(X), y=y, weights=weights)
    load_kernels(backend).add_residuals(total, block, Basis(False, np.zeros(3)), high, low)

    exact = np.vectorize(Fraction, otypes=[object])
    expected = exact(X).T @ (exact(weights) * (exact(y) - exact(X) @ (exact(high) + exact(low))))
    assert np.abs(exact(total.high) + exact(total.low) - expected).max() < 1e-27
