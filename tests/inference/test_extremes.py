"""Weights, offsets and units near the ends of float64: the right answer, or a clear error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg._inference.distributions import critical_value

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(200, 2)), RNG.uniform(0.5, 2, 200)
Y = (X[:, 0] > RNG.logistic(size=200)).astype(float)
LOGARITHMIC = [
    LogisticRegression,
    PoissonRegression,
    fastreg.BayesianLogisticRegression,
    fastreg.GradientDescentClassifier,
]
OTHERS = [LinearRegression, fastreg.GradientDescentRegressor, fastreg.RegressionMixture]


@pytest.mark.parametrize("estimator", LOGARITHMIC + OTHERS)
@pytest.mark.parametrize(
    ("unit", "message"), [(1e300, "must not exceed"), (1e-300, "is too small")]
)
def test_weights_past_the_limits_are_refused(estimator, unit, message):
    with pytest.raises(ValueError, match=f"sample_weight {message}"):
        estimator().fit(X, Y, unit * WEIGHTS)


@pytest.mark.parametrize("estimator", [LinearRegression, LogisticRegression, PoissonRegression])
@pytest.mark.parametrize("unit", [1e-99, 1e99])
def test_weights_within_the_limits_have_no_unit(backend, estimator, unit):
    model = estimator(cov_type="HC3", backend=backend)
    expected = model.fit(X, Y, WEIGHTS).conf_int()
    assert_allclose(model.fit(X, Y, unit * WEIGHTS).conf_int(), expected, rtol=1e-8)


@pytest.mark.parametrize("estimator", LOGARITHMIC)
@pytest.mark.parametrize("offset", [1e300, -1e300])
def test_an_offset_past_the_limit_is_refused(estimator, offset):
    with pytest.raises(ValueError, match=r"offset is a logarithm.* at row 199"):
        estimator().fit(X, Y, offset=np.append(np.zeros(199), offset))


@pytest.mark.parametrize("exposure", [100, 1e4])
def test_an_exposure_without_its_logarithm_is_named(backend, exposure):
    with pytest.raises(ValueError, match="logarithm of an exposure"):
        PoissonRegression(backend=backend).fit(X, Y, offset=np.append(np.ones(199), exposure))


@pytest.mark.parametrize("unit", [1e-12, 1e-100, 1e100])
def test_poisson_rates_in_any_unit(backend, unit):
    model = PoissonRegression(cov_type="HC0", backend=backend)
    expected = model.fit(X, Y).conf_int() + np.log([[unit], [1], [1]])
    assert_allclose(model.fit(X, Y * unit).conf_int(), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "x_unit", "y_unit"),
    [
        (LinearRegression(), 1, 1e-170),
        (LinearRegression(), 1e120, 1e-120),
        (LinearRegression(), 1e-120, 1e120),
        (LinearRegression(cov_type="HC0"), 1e-120, 1e-120),
        (PoissonRegression(cov_type="HC0"), 1, 1e-170),
    ],
)
def test_a_variance_that_float64_cannot_hold_is_refused(model, x_unit, y_unit):
    with pytest.raises(ValueError, match=r"float64\. Rescale"):
        model.fit(X * x_unit, Y * y_unit)


@pytest.mark.parametrize("count", [1e16, 1e20, 1e90])
def test_students_t_becomes_the_normal(count):
    assert critical_value(0.95, count) == pytest.approx(1.959963984540054, rel=1e-12)
