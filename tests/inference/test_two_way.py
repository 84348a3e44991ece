"""Year dummies with clusters by firm and year, whose covariance is not positive semi-definite."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from textbook import with_ones

from fastreg import LinearRegression

ROWS = np.arange(60)
FIRM, YEAR = CLUSTERS = list(np.divmod(ROWS, 5))
X = np.column_stack([np.sin(ROWS**2) + FIRM % 3, np.eye(5)[YEAR, 1:]])
Y = X[:, 0] + 2 * np.cos(ROWS**3) + np.sin(FIRM)
# R: diag(sandwich::vcovCL(lm(y ~ x + factor(year)), cluster = ~ firm + year))
VARIANCES = np.array(
    [
        -0.0099257727886,
        0.078068460147,
        0.020148344341,
        -0.32589046062,
        -0.11943399515,
        0.049329434777,
    ]
)


def root(variance):
    return np.sqrt(np.where(variance < 0, np.nan, variance))


@pytest.fixture
def model(backend):
    with pytest.warns(UserWarning, match="negative variance.*'Intercept', 'x2', 'x3'") as caught:
        model = LinearRegression(cov_type="cluster", backend=backend).fit(X, Y, cluster=CLUSTERS)
    assert len(caught) == 1
    return model


def test_the_variances_are_those_of_r(model):
    assert_allclose(model.cov_.diagonal(), VARIANCES, rtol=1e-9)
    assert_allclose(model.stderr_, root(VARIANCES), rtol=1e-9)
    assert (np.isnan(model.pvalues_) == (VARIANCES < 0)).all()
    assert "f_statistic" not in model.summary().statistics


@pytest.mark.parametrize("restriction", [*np.eye(6), *(np.eye(6)[3] - np.eye(6)[[0, 2, 4, 5]])])
def test_a_restriction_needs_only_its_own_variance(model, restriction):
    if (variance := restriction @ model.cov_ @ restriction) > 0:
        expected = (restriction @ model.params_) ** 2 / variance
        assert model.wald_test(restriction).statistic == pytest.approx(expected)
    else:
        with pytest.raises(ValueError, match="negative variance"):
            model.wald_test(restriction)


def test_intervals_and_effects_need_only_their_own_variances(model):
    variance = ((with_ones(X) @ model.cov_) * with_ones(X)).sum(axis=1)
    assert 0 < (variance < 0).sum() < len(X)
    t = 2.7764451051978  # with 4 degrees of freedom
    for kind, noise in (("confidence", 0), ("prediction", model.sigma_**2)):
        width = np.diff(model.predict_interval(X, kind=kind))[:, 0]
        assert_allclose(width, 2 * t * root(variance + noise))
    effects = model.marginal_effects(X)
    assert_allclose(effects.stderr, root(VARIANCES[1:]))
    assert "'x2', 'x3'" in effects.notes[0]


def test_the_warning_follows_the_covariance(model):
    one_way = model.with_covariance(X, Y, cov_type="cluster", cluster=FIRM)
    assert not one_way.summary().warnings
    with pytest.warns(UserWarning, match="negative variance"):
        again = one_way.with_covariance(X, Y, cov_type="cluster", cluster=CLUSTERS)
    assert str(again.summary()) == str(model.summary())


def test_rows_can_be_added_once_clustered_errors_are_replaced():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    model = LinearRegression(cov_type="cluster").fit(X[:40], y[:40], cluster=np.arange(40) % 8)
    model = model.with_covariance(X[:40], y[:40], cov_type="nonrobust").partial_fit(X[40:], y[40:])
    np.testing.assert_allclose(model.stderr_, LinearRegression().fit(X, y).stderr_)
