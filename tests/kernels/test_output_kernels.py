"""The kernels of what follows a fit, against the design matrix and SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import FAMILIES, assert_close, design_matrix, name_of, problems
from scipy.special import expit, log_expit, log_softmax, softmax

from fastreg._data import Basis, Block, Columns
from fastreg._families import LINEAR, LOGISTIC, MULTINOMIAL, POISSON
from fastreg._kernels import load_kernels, outputs
from fastreg._kernels.outputs import Output
from fastreg._kernels.summaries import Gram

MEANS = {LINEAR: lambda eta: eta, LOGISTIC: expit, POISSON: np.exp}


def predictors(block, basis, coef):
    return design_matrix(block, basis) @ coef.T + (
        0 if block.offset is None else block.offset[:, None]
    )


def written(backend, problem, output, covariance=None):
    block, basis, coef = problem
    order = "F" if output.kind == outputs.INVERSE else "C"
    out = np.empty((block.n_rows, *output.shape(len(coef))), order=order)
    succeeded = load_kernels(backend).write_outputs(out, block, basis, coef, output, covariance)
    return out if succeeded else None


def column_of(eta):
    return Block(Columns.of(np.array(eta)[:, None])), Basis(False, np.zeros(1)), np.ones((1, 1))


@pytest.mark.parametrize("family", [LOGISTIC, MULTINOMIAL], ids=name_of)
@given(data=st.data())
def test_the_outputs_of_classifiers(backend, family, data):
    problem = data.draw(problems(family))
    odds = np.pad(predictors(*problem), ((0, 0), (1, 0)))
    for kind, expected in {
        outputs.LOG_ODDS: odds[:, 1] if family == LOGISTIC else odds,
        outputs.LIKELIEST: odds.argmax(axis=1),
        outputs.PROBABILITIES: softmax(odds, axis=1),
        outputs.LOG_PROBABILITIES: log_softmax(odds, axis=1),
    }.items():
        assert_close(written(backend, problem, Output(kind, family.link)), expected)


@pytest.mark.parametrize("family", MEANS, ids=name_of)
@given(problem=problems())
def test_means_limits_and_averages(backend, family, problem):
    mean, eta, X = MEANS[family], predictors(*problem)[:, 0], design_matrix(*problem[:2])
    root = np.random.default_rng(0).normal(size=(X.shape[1],) * 2) / X.shape[1] ** 2
    variance, covariance = ((X @ root) ** 2).sum(axis=1), root @ root.T
    plain, limits = Output(outputs.MEAN, family.link), Output(outputs.LIMITS, family.link, 2, 0.5)
    assert_close(written(backend, problem, plain), mean(eta))
    averaged = mean(eta / np.sqrt(1 + np.pi * variance / 8))
    assert_close(written(backend, problem, plain, covariance), averaged)
    ends = eta[:, None] + np.outer(np.sqrt(variance + 0.5), [-2, 2])
    assert_close(written(backend, problem, limits, covariance), mean(ends))
    complement, value, slope, again = written(
        backend, problem, replace(plain, kind=outputs.INVERSE)
    ).T
    assert_close([complement, value, again], [1 - mean(eta), mean(eta), eta])
    assert_close(slope, (mean(eta + 1e-6) - mean(eta - 1e-6)) / 2e-6, 1e-8)


def test_tails_keep_their_relative_accuracy(backend):
    eta = np.r_[0, np.geomspace(1e-18, 349, 150), -np.geomspace(1e-18, 349, 150)]
    for kind, function in {
        outputs.PROBABILITIES: expit,
        outputs.LOG_PROBABILITIES: log_expit,
    }.items():
        found = written(backend, column_of(eta), Output(kind, LOGISTIC.link))
        np.testing.assert_allclose(found, function(np.outer(eta, [-1, 1])), rtol=2e-15)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # with the JIT off, NumPy does the arithmetic
def test_values_out_of_range_are_reported(backend):
    mean, limits = (Output(kind, LOGISTIC.link, 1) for kind in (outputs.MEAN, outputs.LIMITS))
    for value in (np.nan, np.inf, -800):
        assert written(backend, column_of([*np.zeros(200), value]), mean) is None
    assert written(backend, column_of([1e300]), Output(outputs.MEAN, LINEAR.link)) == 1e300
    for variance in (-1.0, np.inf):
        for output in (mean, limits):
            assert written(backend, column_of([1.0]), output, np.full((1, 1), variance)) is None


@given(problems(LOGISTIC), st.sampled_from([1, 3, 19, 29]))
def test_means_are_summed_under_each_set_of_coefficients(backend, problem, count):
    block, basis, coef = problem
    coefs = coef * np.random.default_rng(0).normal(size=(count, basis.size))
    means, gradients = np.ones((count, 1)), np.ones((count, 1, 1, basis.size))
    load_kernels(backend).add_means(means, gradients, block, basis, LOGISTIC.link, coefs[:, None])
    each, weights = expit(predictors(block, basis, coefs)).T, block.row_trials()
    assert_close(means[:, 0], 1 + each @ weights)
    assert_close(
        gradients[:, 0, 0], 1 + (weights * each * (1 - each)) @ design_matrix(block, basis)
    )


@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
@given(data=st.data())
def test_scores_are_summed_in_one_reading(backend, family, data):
    block, basis, coef = data.draw(problems(family))
    kernels, X = load_kernels(backend), design_matrix(block, basis)
    loss, slope, _ = load_kernels("numpy").row_derivatives(block, basis, family, coef)
    places = np.random.default_rng(0).integers(9, size=block.n_rows)
    table, expected = np.ones((2, 9, *coef.shape))
    np.add.at(expected, places, slope.T[:, :, None] * X[:, None])
    assert_close(kernels.add_keyed_scores(table, places, block, basis, family, coef), loss)
    assert_close(table, expected)
    if len(coef) == 1:
        total = Gram.zeros(1, 0, basis.size, kernels.zeros)
        kernels.add_score_products(total, block, basis, family, coef)
        assert_close(total.loss, loss)
        assert_close(total.matrices()[0], (slope * X.T) @ (slope * X.T).T)
