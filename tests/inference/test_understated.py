"""Robust errors that miss part of a variance keep their value, unless nothing of it is left."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastreg import LinearRegression, PoissonRegression


def panel():
    rng = np.random.default_rng(0)
    firm = np.repeat(np.arange(12), 10)
    return pd.DataFrame({"firm": firm, "x": rng.normal(size=120), "y": rng.poisson(3, 120)})


def test_fixed_effects_keep_their_clustered_errors():
    frame = panel()
    X = np.column_stack([np.ones(120), np.eye(12)[frame.firm, 1:], frame.x])
    residuals = frame.y.to_numpy() - X @ np.linalg.pinv(X) @ frame.y.to_numpy()
    influence = (np.linalg.pinv(X) * residuals).reshape(13, 12, 10).sum(axis=2)
    expected = np.sqrt(np.square(influence).sum(axis=1) * 12 / 11 * 119 / 107)
    model = LinearRegression(formula="y ~ C(firm) + x", cov_type="cluster")
    assert_allclose(model.fit(frame, cluster="firm").stderr_, expected, rtol=1e-6)
    assert "own levels" in str(model.summary())
    assert np.isfinite(model.marginal_effects(frame).stderr).all()

    model.fit(frame.assign(x=np.arange(120) % 10), cluster="firm")  # balanced, so nothing is left
    assert np.isnan(model.stderr_[1:-1]).all()


def test_intervals_beside_fixed_effects_are_given_with_a_warning():
    model = PoissonRegression(formula="y ~ C(firm) + x", cov_type="cluster")
    model.fit(panel(), cluster="firm")
    with pytest.warns(UserWarning, match="too narrow"):
        assert np.isfinite(model.predict_interval(panel())).all()


def test_a_difference_from_an_arm_without_events():
    frame = pd.DataFrame({"treated": np.repeat([0, 1], 100), "y": 1.0 * (np.arange(200) >= 175)})
    with pytest.warns(UserWarning, match="y is constant"):
        model = LinearRegression(formula="y ~ treated", cov_type="HC0").fit(frame)
    error = np.sqrt(0.25 * 0.75 / 100)
    assert_allclose(model.stderr_, [np.nan, error])
    assert_allclose(model.marginal_effects(frame).stderr, error)
    with pytest.warns(UserWarning, match="p-value too small"):
        assert_allclose(model.wald_test("treated").statistic, (0.25 / error) ** 2)
    with pytest.warns(UserWarning, match="cannot test"):
        assert np.isnan(model.wald_test("Intercept").pvalue)


@pytest.mark.parametrize(("level", "named"), [("a", "'Intercept'"), ("z", r"'g\[z\]'")])
@pytest.mark.parametrize("errors", [{"cov_type": "HC1"}, {"cov_type": "HAC", "hac_lags": 2}])
def test_the_only_row_of_a_level(level, named, errors):
    frame = panel().assign(g=[level, *(["m", "n"] * 60)[1:]])
    with pytest.warns(UserWarning, match=f"{named}.*only row of a level"):
        model = LinearRegression(formula="y ~ x + g", **errors).fit(frame)
    assert_allclose(model.stderr_**2, model.cov_.diagonal())
    others = LinearRegression(formula="y ~ x + g", **errors).fit(frame[1:])
    contrast = [0, 0, 1, 0] if level == "z" else [0, 0, -1, 1]
    assert_allclose(model.wald_test(contrast).pvalue, others.pvalues_[2], rtol=0.02)
    with pytest.warns(UserWarning, match="means of 1 row.*no interval"):
        limits = model.predict_interval(frame[:3], kind="confidence")
    assert np.isnan(limits[:, 0]).tolist() == [True, False, False]
    assert np.isfinite(model.predict_interval(frame)).all()
