from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import LAYOUTS, assert_close, design_matrix, problems, random_values
from scipy.special import expit
from sklearn.preprocessing import PolynomialFeatures

from fastreg._data import DTYPES, Basis, Block, Columns, Monomials
from fastreg._families import LINEAR, LOGISTIC
from fastreg._kernels import load_kernels, load_part
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._kernels.sweeps import (
    AveragedState,
    BatchState,
    ConstantStep,
    Schedule,
    Window,
    padded,
)

FAMILIES = st.sampled_from([LINEAR, LOGISTIC])
BATCH_SIZES = st.sampled_from([1, 1, 3, 64, 200])


def window_of(block, basis):
    """The rows in a random order, built without the kernels, and their padded design matrix."""
    X = design_matrix(block, basis)
    X = np.insert(X, [basis.n_dense] * (padded(basis.n_dense) - basis.n_dense), 0, axis=1)
    X[:, : basis.n_dense] /= np.maximum(np.abs(X[:, : basis.n_dense]).max(axis=0), 1)
    weights = np.ones(len(X)) if block.weights is None else block.weights
    offset = np.zeros(len(X)) if block.offset is None else block.offset
    norms = (X**2).sum(axis=1)
    rows = np.column_stack([X[:, : padded(basis.n_dense)], block.y, weights, offset, norms])
    order = np.random.default_rng(len(X)).permutation(len(X))
    return Window(np.ascontiguousarray(rows), block.sparse, order), X


@given(problem=problems(), skip=st.booleans())
def test_gather_writes_scaled_rows(backend, problem, skip):
    block, basis, _ = problem
    block, basis = replace(block, sparse=None), replace(basis, n_sparse=0)
    starts = np.arange(0, block.n_rows, TILE_ROWS * (1 + skip))
    taken = np.flatnonzero(np.isin(np.arange(block.n_rows) // TILE_ROWS * TILE_ROWS, starts))
    scale = np.linspace(1, 2, padded(basis.n_dense))
    out = np.full((len(taken) + 3, len(scale) + 4), np.nan)
    assert load_part(backend, "descent").gatherer(block, basis, scale)(out, starts) == len(taken)

    terms = design_matrix(block, basis)[taken] * scale[: basis.n_dense]
    expected = window_of(block, basis)[0].rows[taken]
    expected[:, : basis.n_dense], expected[:, -1] = terms, (terms**2).sum(axis=1)
    assert_close(out[: len(taken)], expected)


@given(
    problem=problems(), family=FAMILIES, size=BATCH_SIZES, shrink=st.sampled_from([1, 0.9, 0.01])
)
def test_sweep_batches_is_the_textbook_loop(backend, problem, family, size, shrink):
    block, basis, _ = problem
    window, X = window_of(block, basis)
    y, weights, offset, _ = window.rows[:, -4:].T
    expected, rate = np.linspace(-1, 1, X.shape[1]), 0.02
    batch = BatchState(
        expected[None].copy(), np.zeros((1, len(expected))), np.array([0.0, 0.0, 1.0])
    )
    for rows in np.split(window.order, range(size, len(X), size)):
        eta = X[rows] @ expected + offset[rows]
        errors = weights[rows] * ((eta if family == LINEAR else expit(eta)) - y[rows])
        expected[basis.intercept :] *= shrink
        expected -= rate * errors @ X[rows] / len(rows)

    rule = ConstantStep(rate, float(shrink), int(basis.intercept), size, len(X))
    for order in np.array_split(window.order, min(2, len(X))):  # a batch may span the two
        load_part(backend, "descent").sweep_batches(
            batch, replace(window, order=order), family, rule
        )
    assert_close(batch.coef[0], expected)


@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("n_inputs", range(16, 20))
def test_long_rows_are_gathered_like_any_others(n_inputs, intercept, dtype):
    pytest.importorskip("numba")
    rng = np.random.default_rng(0)
    X = random_values(rng, (140, 30), dtype)[:, 3 : 3 + n_inputs]
    (y, weights) = rng.random((2, 140))
    block = Block(Columns.of(X), y=y, weights=weights)
    basis = Basis(intercept, rng.random(n_inputs))
    scale, starts = rng.random(padded(basis.n_dense)), np.array([0, TILE_ROWS])
    found, expected = np.full((2, 143, len(scale) + 4), np.nan)
    load_part("numba", "descent").gatherer(block, basis, scale)(found, starts)
    load_part("numpy", "descent").gatherer(block, basis, scale)(expected, starts)
    assert_close(found[:140], expected[:140])


def walk_through(backend, window, family, schedule, start):
    walk = AveragedState(start.copy(), start.copy(), np.zeros(5))
    load_part(backend, "descent").sweep_runs(walk, window, family, schedule)
    return walk


@given(problem=problems(), family=FAMILIES, size=BATCH_SIZES, anchored=st.booleans())
def test_compiled_sweep_runs_equals_its_twin(problem, family, size, anchored):
    pytest.importorskip("numba")
    window, X = window_of(*problem[:2])
    start, anchor, drift = np.random.default_rng(0).normal(size=(3, X.shape[1])) / 3
    anchoring = (anchor, drift) if anchored else (np.empty(0), np.empty(0))
    schedule = Schedule(0.1 / size, 0.01, size, 200, len(X), start**2 / 10, *anchoring)
    expected = walk_through("numpy", window, family, schedule, start)
    found = walk_through("numba", window, family, schedule, start)
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(actual, wanted, 1e-10)


@given(problem=problems())
def test_a_least_squares_run_is_per_sample_descent_that_never_overshoots(backend, problem):
    window, X = window_of(*problem[:2])
    y, weights, offset, norms = window.rows[:, -4:].T
    expected, nothing = np.zeros(X.shape[1]), np.empty(0)
    schedule = Schedule(0.3, 0.0, 1, len(X), len(X), expected.copy(), nothing, nothing)
    walk = walk_through(backend, window, LINEAR, schedule, expected)
    for i in window.order:
        step = 0.3 / max(0.3 * weights[i] * norms[i], 1)
        expected -= step * weights[i] * (X[i] @ expected + offset[i] - y[i]) * X[i]
    assert_close(walk.coef, expected, 1e-10)


@given(
    n_rows=st.sampled_from([1, 5, 40]),
    terms=st.builds(Monomials, st.integers(1, 6), st.integers(1, 4), st.booleans(), st.booleans()),
    dtype=st.sampled_from(DTYPES),
    layout=st.sampled_from(sorted(LAYOUTS.keys() - {"columns"})),
)
def test_expand_equals_scikit_learn(backend, n_rows, terms, dtype, layout):
    X = LAYOUTS[layout](random_values(np.random.default_rng(0), (n_rows, terms.n_inputs), dtype))
    out = np.empty((n_rows, terms.size))
    assert load_kernels(backend).expand(out, X, int(terms.bias), terms.runs())
    peer = PolynomialFeatures(
        terms.degree, include_bias=terms.bias, interaction_only=terms.distinct
    )
    assert_close(out, peer.fit_transform(X.astype(float)))
