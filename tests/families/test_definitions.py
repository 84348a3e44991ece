"""Links and distributions equal their definitions, and fused pairs equal the composed ones."""

import numpy as np
import pytest
from kernel_cases import assert_close, name_of
from numpy.testing import assert_allclose
from scipy import stats

from fastreg._data import Basis, Block, Columns
from fastreg._families import LINEAR, LOGISTIC, POISSON, Family, Link
from fastreg._kernels import load_kernels
from fastreg._kernels.reference.families import composed

pytestmark = pytest.mark.jit_off
RNG = np.random.default_rng(0)
TRIALS = RNG.integers(1, 6, size=40).astype(float)
Y = RNG.binomial(TRIALS.astype(int), 0.4).astype(float)


@pytest.mark.parametrize("link", [kind() for kind in Link.__subclasses__()], ids=name_of)
def test_a_link_inverts_and_differentiates(link):
    eta, step = np.random.default_rng(0).uniform(0.5, 2, (2, 1 + (link.name == "softmax"), 20))
    here, up, down = (link.inverse(eta + k * 1e-6 * step) for k in (0, 1, -1))
    assert_allclose(link(here.value), eta)
    assert_allclose(link.mean(eta), here.value)
    assert_allclose(here.complement, 1 - here.value)
    along = (here.slope.reshape(-1, *eta.shape) * step).sum(axis=1)
    assert_close((up.value - down.value) / 2e-6, along, 1e-8)
    assert_close((up.slope - down.slope) / 2e-6, link.slope_change(eta, here, step), 1e-8)


@pytest.mark.parametrize(
    ("family", "oracle"),
    [(LOGISTIC, lambda mean: stats.binom(TRIALS, mean)), (POISSON, stats.poisson)],
    ids=["binomial", "poisson"],
)
def test_a_distribution_of_counts_equals_scipys(family, oracle):
    distribution, mean = family.distribution, np.linspace(0.05, 0.95, len(Y))
    trials = TRIALS if distribution.has_classes else np.ones(len(Y))
    constant, saturated = distribution.constants(Y, trials)
    loss = distribution.loss(Y, trials, mean, 1 - mean)
    assert_close(constant - loss, oracle(mean).logpmf(Y))
    assert_close(constant + saturated, oracle(Y / trials).logpmf(Y))
    assert_close(trials * distribution.variance(mean, 1 - mean), oracle(mean).var())


@pytest.mark.parametrize(("name", "oracle"), [("gaussian", stats.norm), ("student_t", stats.t(3))])
def test_a_standard_density_equals_scipys(name, oracle):
    distribution, z = Family.named(name, "identity", 3.0).distribution, np.linspace(-30, 30, 41)
    assert_close(distribution.log_peak - distribution.standard(z)[0], oracle.logpdf(z))


@pytest.mark.parametrize("family", [LINEAR, LOGISTIC, POISSON], ids=name_of)
def test_a_fused_pair_equals_the_composed_one(backend, family):
    eta, weights = np.linspace(-30, 30, len(Y)), np.arange(len(Y)) % 3 / 2
    trials = TRIALS if family.distribution.has_classes else np.ones(len(Y))
    block = Block(Columns.of(eta[:, None]), y=Y, weights=weights, trials=trials)
    kernels, basis = load_kernels(backend), Basis(False, np.zeros(1))
    loss, (slope,), (curvature,) = kernels.row_derivatives(block, basis, family, np.ones((1, 1)))
    expected = composed(family, eta, Y, weights, trials)
    assert_allclose(loss, expected[0].sum(), rtol=1e-12)
    assert_allclose([slope, curvature], expected[1:], rtol=1e-12)
