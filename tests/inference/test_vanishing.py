"""Robust variances that are too small by construction give no p-value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import LinearRegression, LogisticRegression, PoissonRegression


def panel(n_states, n_years, repeats=1):
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(n_states * n_years * repeats) // repeats, n_years)
    frame = pd.DataFrame({"state": state, "year": year, "x": rng.normal(size=len(state))})
    return frame.assign(y=rng.poisson(2, len(state)), won=rng.integers(2, size=len(state)))


def without_errors(model):
    return model.param_names_[np.isnan(model.pvalues_)].tolist()


@pytest.mark.parametrize("covariate", ["", " + x"])
@pytest.mark.parametrize(
    ("estimator", "y"),
    [(LinearRegression, "y"), (PoissonRegression, "y"), (LogisticRegression, "won")],
)
def test_clusters_nested_in_saturated_terms(estimator, y, covariate):
    frame = panel(2, 2, 40)
    model = estimator(formula=f"{y} ~ C(state) * C(year){covariate}", cov_type="cluster")
    with pytest.warns(UserWarning, match="within one cluster"):
        model.fit(frame, cluster="state")
    assert "C(state)[1]" in without_errors(model)
    assert covariate or len(without_errors(model)) == 4
    assert "f_pvalue" not in model.summary().statistics


@pytest.mark.parametrize("shape", [(30, 6), (12, 20)], ids=["many states", "many years"])
def test_a_single_treated_cluster(shape, tmp_path):
    frame = panel(*shape)
    model = LinearRegression(formula="y ~ C(state) + C(year) + law + x", cov_type="cluster")
    frame["law"] = 1.0 * (frame.state == 4) * (frame.year > 2)
    with pytest.warns(UserWarning, match="'law'.*single treated cluster"):
        model.fit(frame, cluster="state").save(tmp_path / "model")
    model = fastreg.load(tmp_path / "model")
    effects = model.marginal_effects(frame, variables=["law", "x"])
    assert np.isnan(effects.stderr).tolist() == [True, False]
    with pytest.warns(UserWarning, match="cannot test"):
        assert np.isnan(model.wald_test("law").pvalue)
    assert_allclose(model.wald_test("x").pvalue, model.pvalues_[-1])
    classical = model.with_covariance(frame, cov_type="nonrobust")
    assert not without_errors(classical)
    assert "too small" not in str(classical.summary())

    frame["law"] = 1.0 * (frame.state % 2) * (frame.year > 2)
    model.fit(frame, cluster="state")  # fixed effects are ordinary: a note, and no warning
    assert all(name.startswith(("Intercept", "C(state)")) for name in without_errors(model))
    assert "own levels" in str(model.summary())


@pytest.mark.parametrize("n_columns", [3, 30, 250])
def test_fewer_clusters_than_columns_is_no_alarm(n_columns):
    rng = np.random.default_rng(n_columns)
    X, y = rng.normal(size=(600, n_columns)), rng.normal(size=600)
    model = LinearRegression(cov_type="cluster")
    assert not without_errors(model.fit(X, y, cluster=np.arange(600) % 4))
    X[:, 1] = np.arange(600) % 4 != 2
    with pytest.warns(UserWarning, match="'x1'"):
        model.fit(X, y, cluster=np.arange(600) % 4)
