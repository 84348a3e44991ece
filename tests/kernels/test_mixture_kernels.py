"""The compiled mixture kernels equal their twins, and the twins equal the definitions."""

import os
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import assert_close, design_matrix, problems
from scipy import stats
from scipy.special import logsumexp, softmax

from fastreg._families import LINEAR, LOGISTIC, Family
from fastreg._kernels import load_kernels, load_part
from fastreg._kernels.mixture import Components, Moments, Uncertainty
from fastreg._kernels.reference import mixture as reference
from fastreg._kernels.reference import zeros
from fastreg.mixture import FAMILIES

# Starts and components. The last takes two batches of sparse sums, and minutes without the JIT.
BATCHES = [(1, 1), (1, 2), (2, 2), (1, 5), (7, 5)][
    : 3 if os.environ.get("NUMBA_DISABLE_JIT") else 5
]


@st.composite
def mixtures(draw, family):
    """A block, a basis, a batch of mixtures, and log priors for each row."""
    block, basis, _ = draw(problems(LOGISTIC if family == "logistic" else LINEAR))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    batch = draw(st.sampled_from(BATCHES))
    coef = rng.normal(size=(*batch, basis.size)) / basis.size / basis.degree
    has_scale = family in ("gaussian", "student_t")
    sigma = 10 ** rng.uniform(-1.5, 0.5, batch) if has_scale else np.ones(batch)
    log_prior = rng.normal(size=(*batch, block.n_rows))
    return block, basis, Components(Family.named(*FAMILIES[family], 3.5), coef, sigma), log_prior


def results(backend, block, basis, components, log_prior):
    kernels, zeros = load_part(backend, "mixture"), load_kernels(backend).zeros
    totals = [Moments.zeros(components.coef.shape, zeros) for _ in range(6)]
    shared, by_row, fixed, grouped, outlying, outlying_by_row = totals
    groups, by_group = np.arange(block.n_rows) % 3, np.zeros((*components.sigma.shape, 3))
    kernels.add_group_densities(
        by_group, replace(block, keys={"group": (groups,)}), basis, components
    )
    given = np.exp(np.resize(log_prior, by_group.shape))
    kernels.add_given_moments(grouped, block, basis, components, given, groups)
    with_outliers = np.concatenate([log_prior, log_prior[:, :1] - 3], axis=1)
    kernels.add_moments(outlying, block, basis, components, with_outliers[..., 0])
    kernels.add_moments(outlying_by_row, block, basis, components, with_outliers)
    kernels.add_moments(shared, block, basis, components, log_prior[..., 0])
    responsibilities = log_prior.copy()
    kernels.add_moments(by_row, block, basis, components, responsibilities)
    kernels.add_given_moments(fixed, block, basis, components, np.exp(log_prior))
    first = replace(components, coef=components.coef[:1], sigma=components.sigma[:1])
    lost = Uncertainty.zeros(log_prior.shape[1], basis.size + 2, zeros)
    kernels.add_uncertainty(lost, block, basis, first, log_prior[:1, :, 0])
    found = [kernels.log_densities(block, basis, components), responsibilities]
    found += [by_group, with_outliers, outlying.outliers, outlying_by_row.outliers]
    for total in totals:
        found += [total.log_likelihood, total.counts, total.squares, total.gradient, total.gram()]
    return [*found, np.array(lost.entropy), lost.matrix()]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=12)
@given(data=st.data())
def test_each_kernel_equals_its_twin(family, data):
    pytest.importorskip("numba")
    problem = data.draw(mixtures(family))
    pairs = zip(results("numba", *problem), results("numpy", *problem), strict=True)
    for found, expected in pairs:
        assert_close(found, expected, 1e-10)


@settings(max_examples=12)
@given(mixtures("gaussian"))
def test_the_twin_follows_the_definitions_and_blocks_merge(problem):
    block, basis, components, log_prior = problem
    X, weights = design_matrix(block, basis), 1.0 if block.weights is None else block.weights
    residual = block.y - components.coef @ X.T - (0.0 if block.offset is None else block.offset)
    joint = log_prior[..., :1] + stats.norm.logpdf(residual, scale=components.sigma[..., None])
    shares = softmax(joint, axis=1) * weights

    total, rest, half = (
        Moments.zeros(components.coef.shape, zeros),
        Moments.zeros(components.coef.shape, zeros),
        block.n_rows // 2,
    )
    reference.add_moments(total, block.slice(0, half), basis, components, log_prior[..., 0])
    reference.add_moments(rest, block.slice(half, 999), basis, components, log_prior[..., 0])
    total.merge(rest)
    assert_close(total.log_likelihood, (logsumexp(joint, axis=1) * weights).sum(axis=1), 1e-10)
    assert_close(total.counts, shares.sum(axis=2), 1e-10)
    assert_close(total.squares, (shares * residual**2).sum(axis=2), 1e-10)
    assert_close(total.gradient, shares * residual @ X, 1e-10)
    assert_close(total.gram(), np.einsum("skn,ni,nj->skij", shares, X, X), 1e-10)
