"""The kernels of wide models: steps by term, the expected loss, and renumbering."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import assert_close, design_matrix, problems, random_sparse
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax

from fastreg._data import NUMPY_ENCODER
from fastreg._families import LINEAR, LOGISTIC, MULTINOMIAL
from fastreg._kernels import load_part
from fastreg._kernels.encoding import load_encoder
from fastreg._kernels.expected import Expected
from fastreg._kernels.sweeps import (
    BatchState,
    ConstantStep,
    OnlineState,
    Window,
    padded,
    solve_by_term,
)


def merged(block):
    return replace(block, sparse=block.sparse and NUMPY_ENCODER.merge_repeats(block.sparse))


def window_of(block, basis):
    X = design_matrix(block, basis)
    rows = np.zeros((len(X), padded(basis.n_dense) + 4))
    rows[:, : basis.n_dense] = X[:, : basis.n_dense]
    rows[:, -4], rows[:, -3] = block.y, block.row_weights()
    rows[:, -2] = 0.0 if block.offset is None else block.offset
    return Window(rows, block.sparse, np.random.default_rng(0).permutation(len(X))), X


def first_state(basis, coef):
    n_outputs, rng = len(coef), np.random.default_rng(0)
    n_curvatures = n_outputs + (n_outputs > 1)
    terms = np.column_stack([*coef, rng.random((basis.size, n_curvatures + 2))])
    return OnlineState(terms, rng.random((basis.size, 3)), np.zeros(n_curvatures), basis.n_dense)


@pytest.mark.parametrize("family", [LINEAR, LOGISTIC, MULTINOMIAL], ids=lambda each: each.name)
@given(data=st.data(), batch_size=st.sampled_from([1, 1, 5, 1000]))
def test_compiled_steps_by_term_equal_their_twin(family, data, batch_size):
    pytest.importorskip("numba")
    block, basis, coef = data.draw(problems(family))
    window, _ = window_of(merged(block.slice(0, 40)), basis)
    states = {backend: first_state(basis, coef) for backend in ("numpy", "numba")}
    counts = set()
    for backend, state in states.items():
        kernels = load_part(backend, "online")
        counts.add(kernels.count_entries(state.terms[basis.n_dense :], window))
        kernels.sweep_terms(state, window, family, batch_size)
    assert len(counts) == 1
    assert_close(states["numba"].terms, states["numpy"].terms, 1e-10)
    assert_close(states["numba"].total_curvature, states["numpy"].total_curvature, 1e-10)


@given(problem=problems())
def test_a_least_squares_step_is_the_proximal_one(backend, problem):
    block, basis, coef = problem
    block = merged(block.slice(0, 1))
    (window, (x,)), state = window_of(block, basis), first_state(basis, coef)
    y, weight, offset, _ = window.rows[0, -4:]
    metric = np.diag(state.steps[:, :2].sum(axis=1) + state.terms[:, 1] / 2)
    pull = metric @ coef[0] + weight * (y - offset) * x
    load_part(backend, "online").sweep_terms(state, window, LINEAR, 1)
    assert_close(state.terms[:, 0], np.linalg.solve(metric + weight * np.outer(x, x), pull), 1e-9)


@pytest.mark.parametrize("n_classes", [3, 7])
@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_solving_by_term_is_exact_for_equally_likely_classes(n_classes, penalty):
    share, gradient = 1 / n_classes, np.random.default_rng(0).normal(size=(n_classes - 1, 1))
    hessian = 5 * (share * np.eye(n_classes - 1) - share**2) + penalty * np.eye(n_classes - 1)
    curvatures = np.full((n_classes, 1), 5 * share * (1 - share))
    found = solve_by_term(np.array([penalty]), curvatures, gradient)
    assert_close(found, np.linalg.solve(hessian, gradient))


@given(problem=problems(MULTINOMIAL), size=st.sampled_from([1, 7]))
def test_constant_softmax_steps_are_the_textbook_loop(backend, problem, size):
    block, basis, coef = problem
    window, X = window_of(block.slice(0, 40), basis)
    y, weights = window.rows[:, -4], window.rows[:, -3]
    padding = [basis.n_dense] * (padded(basis.n_dense) - basis.n_dense)
    start = np.ascontiguousarray(np.insert(coef, padding, 0, axis=1))
    state = BatchState(start, 0 * start, np.array([0.0, 0.0, 1.0]))
    for rows in np.split(window.order, range(size, len(X), size)):
        means = softmax(np.pad(coef @ X[rows].T, ((1, 0), (0, 0))), axis=0)
        errors = weights[rows] * (means - (np.arange(len(means))[:, None] == y[rows]))[1:]
        coef[:, basis.intercept :] *= 0.9
        coef -= 0.02 * errors @ X[rows] / len(rows)
    rule = ConstantStep(0.02, 0.9, int(basis.intercept), size, len(X))
    load_part(backend, "descent").sweep_batches(state, window, MULTINOMIAL, rule)
    assert_close(state.coef, np.insert(coef, padding, 0, axis=1), 1e-11)


@given(problem=problems(LOGISTIC), spread=st.sampled_from([0.0, 1e-3, 0.4]))
def test_the_expected_loss_is_the_gaussian_integral(backend, problem, spread):
    block, basis, (mean,) = problem
    block = merged(block)
    X, trials, y = design_matrix(block, basis), block.row_trials(), block.row_weights() * block.y
    variance = spread**2 / np.maximum(np.square(X).max(axis=0), 1) / basis.size
    z = np.linspace(-9, 9, 181)[:, None]
    density = np.exp(-(z[:, 0] ** 2) / 2) / np.exp(-(z**2) / 2).sum()
    eta = X @ mean + (0 if block.offset is None else block.offset) + z * np.sqrt(X**2 @ variance)
    slope = density @ (trials * expit(eta) - y)
    curvature = density @ (trials * expit(eta) * expit(-eta))

    total = Expected(0.0, np.zeros((basis.size, 3)))
    load_part(backend, "expected").expectation(block, basis)(
        np.column_stack([mean, variance]), total
    )
    assert_close(total.loss, (density @ (trials * np.logaddexp(0, eta) - y * eta)).sum(), 1e-8)
    assert_close(total.sums.T, [slope @ X, curvature @ X**2, curvature @ X], 1e-7)


@given(seed=st.integers(0, 99), n_rows=st.sampled_from([1, 9, 800]), n_held=st.integers(1, 6))
def test_splitting_merging_and_renumbering_keep_the_matrix(backend, seed, n_rows, n_held):
    rng, encoder = np.random.default_rng(seed), load_encoder(backend)
    rows, held = random_sparse(rng, n_rows, 6), np.sort(rng.choice(6, n_held, replace=False))
    matrix = rows.to_scipy().toarray()

    dense, rest = encoder.split(rows, held.astype(np.int32))
    assert_close(dense, matrix[:, held])
    assert rest.n_columns == 6 - n_held
    assert_close(rest.to_scipy().toarray(), np.delete(matrix, held, axis=1))

    once = encoder.merge_repeats(rows)
    assert len(once.indices) == np.count_nonzero(matrix)
    assert_close(once.to_scipy().toarray(), matrix)
    assert encoder.merge_repeats(once) is once

    places, columns = encoder.renumber(rows.indices, 6)
    assert columns.tolist() == list(dict.fromkeys(rows.indices.tolist()))
    assert_array_equal(columns[places], rows.indices)
