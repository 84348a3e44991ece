"""Each row's loss and derivatives against mpmath's, and the compiled ones against NumPy's."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg._families import Family
from fastreg._families.choice import LINKS
from fastreg._kernels.reference.families import row_function

mp = pytest.importorskip("mpmath")
pytestmark = pytest.mark.jit_off
MEANS = {
    "identity": lambda eta: eta,
    "log": mp.exp,
    "logit": lambda eta: 1 / (1 + mp.exp(-eta)),
    "probit": mp.ncdf,
    "cloglog": lambda eta: -mp.expm1(-mp.exp(eta)),
    "inverse": lambda eta: 1 / eta,
    "sqrt": lambda eta: eta**2,
}
# Every link and every distribution is composed at least once.
COMPOSED = [
    ("normal", "probit", 0, 0.3, [-2.0, 0.7]),
    ("normal", "cloglog", 0, 0.3, [-2.0, 0.7]),
    ("normal", "logit", 0, 0.3, [-2.0, 0.7]),
    ("binomial", "identity", 0, 1, [1e-9, 0.6]),
    ("poisson", "sqrt", 0, 3, [0.1, 40.0]),
    ("tweedie", "inverse", 1.3, 2.5, [1e-8, 0.3, 1e8]),
    ("tweedie", "inverse", 3, 2.5, [1e-8, 0.3]),
    *(("negative_binomial", "log", theta, y, [-9.0, 3.0]) for theta in (0.1, 1e9) for y in (0, 7)),
    ("negative_binomial", "log", 2, 1e12, [27.0]),
]
FUSED = [
    *(("binomial", "probit", 0, y, [-35.0, -9, -1e-3, 0, 0.4, 6, 30]) for y in (0, 1)),
    *(("binomial", "cloglog", 0, y, [-200.0, -9, -0.3, 0.1, 2, 6]) for y in (0, 1)),
    *(("tweedie", "log", p, 2.5, [-18.0, 0.9, 18]) for p in (1, 1 + 1e-9, 1.5, 2 - 1e-9, 2, 3.5)),
    ("tweedie", "log", 1.9, 0, [-300.0, 2]),
]
CASES = pytest.mark.parametrize(("name", "link", "parameter", "y", "etas"), COMPOSED + FUSED)


def definition(name, parameter, y, mean):
    """The loss, and the variance."""
    y, p = mp.mpf(y), mp.mpf(parameter)
    if name == "normal":
        return (y - mean) ** 2 / 2, 1
    if name == "binomial":
        return -mp.log(mean if y else 1 - mean), mean * (1 - mean)
    if name == "poisson":
        return mean - y * mp.log(mean), mean
    if name == "negative_binomial":
        own = y * mp.log(y / mean) if y else 0
        return own - (y + p) * mp.log((y + p) / (mean + p)), mean + mean**2 / p
    p += mp.mpf(10) ** -60
    own = y ** (2 - p) / ((1 - p) * (2 - p))
    return own - y * mean ** (1 - p) / (1 - p) + mean ** (2 - p) / (2 - p), mean**p


def exact(name, link, parameter, y, eta):
    """The loss, its slope, and the expected and observed curvatures."""
    with mp.workdps(450):
        eta, h = mp.mpf(eta), mp.mpf(10) ** -40
        means = [MEANS[link](eta + k * h) for k in (-1, 0, 1)]
        (down, _), (loss, variance), (up, _) = (definition(name, parameter, y, m) for m in means)
        expected = ((means[2] - means[0]) / (2 * h)) ** 2 / variance
        observed = (up - 2 * loss + down) / h**2
        return [float(each) for each in (loss, (up - down) / (2 * h), expected, observed)]


def assert_exact(found, *case):
    *terms, observed = exact(*case)
    assert_allclose(found[:3], terms, rtol=2e-12)
    assert_allclose(found[3], observed, rtol=1e-10, atol=1e-14 * max(map(abs, terms[1:])))


@CASES
def test_numpy_rows(name, link, parameter, y, etas):
    family, one = Family.named(name, link, parameter), np.ones(1)
    for eta in etas:
        with np.errstate(all="ignore"):
            rows = [
                row_function(replace(family, observed=observed))(eta * one, y * one, one, one)
                for observed in (False, True)
            ]
        assert_exact(np.ravel([*rows[0], rows[1][2]]), name, link, parameter, y, eta)


@pytest.fixture(scope="module")
def compiled():
    """Calls a pair's compiled row function, which Python cannot call directly."""
    numba = pytest.importorskip("numba")
    from fastreg._kernels.compiled.pairs import pair_function

    callers = {}

    def call(family, *arguments):
        if family.name not in callers:
            row = pair_function(family)
            callers[family.name] = numba.njit(lambda a, b, c, d: row(a, b, c, d))  # noqa: PLW0108
        with np.errstate(all="ignore"):
            return callers[family.name](*np.array([*arguments, family.distribution.parameter]))

    return call


@CASES
def test_compiled_rows(compiled, name, link, parameter, y, etas):
    for eta in etas:
        found = compiled(Family.named(name, link, parameter), eta, y, 1)
        assert_exact(found, name, link, parameter, y, eta)


@pytest.mark.parametrize(
    ("name", "link", "eta"),
    [("binomial", "identity", 1.1), ("poisson", "sqrt", -1), ("tweedie", "inverse", -1)],
)
def test_a_mean_out_of_range_has_no_loss(compiled, name, link, eta):
    family, one = Family.named(name, link, 1.5), np.ones(1)
    for y in (0, 1):
        with np.errstate(all="ignore"):
            assert np.isnan(row_function(family)(eta * one, y * one, one, one)[0])
        assert np.isnan(compiled(family, eta, y, 1)[0])


def test_every_link_has_a_case():
    assert {link for _, link, *_ in COMPOSED} == set(LINKS)
