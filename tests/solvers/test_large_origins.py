"""A column with a large origin beside levels: against the centred column, or against mpmath."""

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastreg
from fastreg import (
    BayesianLogisticRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
    RegressionMixture,
)
from fastreg.exceptions import RankWarning

# The origin, and the step between values. Every value is exact in float64.
CLOCKS = {
    "years": (2000.0, 0.125),
    "s": (1.7e9, 30.0),
    "ms": (1.7e12, 1e3),
    "ns": (1.7e18, 2.0**30),
}
FORMULAS = ["g * t", "g + g:t", "0 + g + t", "0 + g + g:t", "g * h * t", "0 + t + g:h + h:t"]


def table(clock="s", n_rows=360, n_levels=3):
    """The rows, and the same rows with t centred."""
    rng, (origin, step) = np.random.default_rng(1), CLOCKS[clock]
    g, ticks = np.arange(n_rows) % n_levels, rng.integers(-60, 60, n_rows)
    eta = ticks / 60 * (1 - g % 3) + 0.3 * (g % 2)
    centred = pd.DataFrame(
        {
            "g": pd.Categorical([f"g{level:03}" for level in g]),
            "h": rng.choice(["u", "v"], n_rows),
            "t": step * ticks,
            "x": rng.normal(size=n_rows),
            "y": eta + rng.normal(size=n_rows),
            "won": 1 * (rng.logistic(eta) > 0),
            "count": rng.poisson(np.exp(eta)),
            "kind": np.digitize(rng.logistic(eta), [-0.7, 0.7]),
        }
    )
    return centred.assign(t=centred.t + origin), centred


def raw_terms(model, rows):
    """The design matrix, from the names of the coefficients."""

    def factor(name):
        column, _, level = name.rstrip("]").partition("[")
        if name == "Intercept":
            return np.ones(len(rows))
        return np.asarray(rows[column] == level if level else rows[column], dtype=float)

    names = model.param_names_
    return np.transpose([np.prod(list(map(factor, name.split(":"))), axis=0) for name in names])


def slopes(model):
    return np.array(["t" in name.split(":") for name in model.param_names_])


def assert_same_slopes(model, expected, rtol=1e-7):
    assert model.aliased_ == expected.aliased_
    for name in ("params_", "stderr_"):
        found, wanted = (getattr(each, name)[..., slopes(model)] for each in (model, expected))
        assert_allclose(found, wanted, rtol=rtol)


@pytest.mark.parametrize(
    ("formula", "clock"), [(formula, "s") for formula in FORMULAS]
    + [("g * h * t", "ns"), ("g + g:t", "ms"), ("0 + g + t", "ns"), ("g * t", "years")],
)  # fmt: skip
def test_least_squares(formula, clock):
    rows, centred = table(clock)
    model, expected = (LinearRegression(formula=f"y ~ {formula}").fit(d) for d in (rows, centred))
    assert_same_slopes(model, expected)
    assert_allclose(model.predict_interval(rows), expected.predict_interval(centred), atol=1e-9)
    assert_allclose(raw_terms(model, rows) @ model.params_, model.predict(rows), atol=1e-6)
    effects, wanted = model.marginal_effects(rows), expected.marginal_effects(centred)
    assert_allclose(effects.estimate, wanted.estimate, rtol=1e-7)
    assert_allclose(effects.stderr, wanted.stderr, rtol=1e-7)
    for names in (model.param_names_[slopes(model)], model.param_names_):
        found, wanted = (each.wald_test(list(names)).statistic for each in (model, expected))
        assert_allclose(found, wanted, rtol=1e-7)


@pytest.mark.parametrize("formula", ["g + g:t", "0 + g + t"])
def test_the_raw_covariance(formula):
    rows, _ = table()
    model = LinearRegression(formula=f"y ~ {formula}").fit(rows)
    with mpmath.workdps(60):
        X = mpmath.matrix(raw_terms(model, rows))
        inverse = np.array(((X.T * X) ** -1).tolist(), dtype=float)
    assert_allclose(model.stderr_, model.sigma_ * np.sqrt(inverse.diagonal()), rtol=1e-9)
    wanted = (model.params_[1] / model.stderr_[1]) ** 2
    assert_allclose(model.wald_test([model.param_names_[1]]).statistic, wanted, rtol=1e-9)


@pytest.mark.parametrize("formula", ["g * t", "0 + g + t"])
@pytest.mark.parametrize(
    ("estimator", "response", "options"),
    [
        (LogisticRegression, "won", {}),
        (LogisticRegression, "won", {"firth": True}),
        (LogisticRegression, "kind", {}),
        (PoissonRegression, "count", {"cov_type": "HC3"}),
    ],
)
def test_generalised_linear_models(formula, estimator, response, options, backend):
    rows, centred = table("ms")
    options = options | {"formula": f"{response} ~ {formula}", "backend": backend}
    model, expected = (estimator(**options).fit(d) for d in (rows, centred))
    assert_same_slopes(model, expected, rtol=1e-6)
    assert_allclose(model.log_likelihood_, expected.log_likelihood_)


def test_mixtures():
    rows, centred = table()
    gap = 9 * (np.arange(len(rows)) % 5 < 2)
    model, expected = (
        RegressionMixture(formula="y ~ g * t", n_init=2, random_state=0, backend="numpy").fit(
            d.assign(y=d.y + gap)
        )
        for d in (rows, centred)
    )
    for name in ("params_", "stderr_"):
        found, wanted = (getattr(each, name)[:, slopes(model)] for each in (model, expected))
        assert_allclose(found, wanted, rtol=1e-4)


def test_many_levels_with_periods_of_their_own_in_a_stream_with_clusters():
    rows, centred = table(n_rows=1500, n_levels=150)
    rows["t"] += 2e6 * rows.g.cat.codes
    options = {"formula": "y ~ g + g:t", "cov_type": "cluster"}
    rows["firm"] = centred["firm"] = np.arange(1500) % 47
    stream = pl.from_pandas(rows.astype({"g": str})).lazy()
    model, expected = (
        LinearRegression(**options).fit(d, cluster="firm") for d in (stream, centred)
    )
    assert_same_slopes(model, expected)


def test_without_a_formula_or_an_intercept_an_unseen_level_adds_nothing(tmp_path, backend):
    rows, centred = table()
    options = {"fit_intercept": False, "unknown_levels": "prior", "backend": backend}
    model, expected = (LinearRegression(**options).fit(d[["t", "g"]], d.y) for d in (rows, centred))
    assert_same_slopes(model, expected)
    model.save(tmp_path / "model")
    new = pd.DataFrame({"t": [1.7e9, 1.7e9, 0], "g": ["g001", "other", "g002"]})
    found = fastreg.load(tmp_path / "model").predict(new)
    assert_allclose(found, raw_terms(model, new) @ model.params_, rtol=1e-9)


@pytest.mark.parametrize("n_early", [1, 2])
@pytest.mark.parametrize("formula", FORMULAS[:5])
def test_updates_with_new_levels(formula, n_early):
    rows, centred = table(n_levels=4)
    rows, is_late = rows.astype({"g": str}), (rows.g.cat.codes >= n_early) | (rows.index > 300)
    model = LinearRegression(formula=f"y ~ {formula}").fit(rows[~is_late])
    model.partial_fit(rows[is_late])
    assert_same_slopes(model, LinearRegression(formula=f"y ~ {formula}").fit(centred))
    assert_allclose(raw_terms(model, rows) @ model.params_, model.predict(rows), atol=1e-6)


@pytest.mark.parametrize("formula", ["region + g * t", "size + g + g:t", "0 + size + g + t"])
def test_an_aliased_level_keeps_a_raw_coefficient_of_zero(formula):
    rows, centred = table(n_levels=4)
    codes = rows.g.cat.codes
    nested = {"region": np.where(codes < 2, "east", "west"), "size": 0.3 + 0.7 * codes**2}
    rows, centred = rows.assign(**nested), centred.assign(**nested)
    with pytest.warns(RankWarning) as caught:
        model, expected = (
            LinearRegression(formula=f"y ~ {formula}").fit(d) for d in (rows, centred)
        )
    assert_same_slopes(model, expected)
    assert "centre" not in str(caught[0].message)
    assert not model.params_[np.isin(model.param_names_, model.aliased_)].any()
    assert_allclose(raw_terms(model, rows) @ model.params_, expected.predict(centred), atol=1e-6)


def test_rounding_is_not_taken_for_a_slope():
    rows, _ = table()
    constant = np.where(rows.h == "u", 1.7e9, np.nextafter(1.7e9, 2e9))
    rows["t"] = rows.t.where(rows.g != "g001", constant)
    with pytest.warns(RankWarning):
        assert LinearRegression(formula="y ~ g + g:t").fit(rows).aliased_ == ["g[g001]:t"]


def exact_ridge(X, y, penalties, new):
    with mpmath.workdps(90):
        X = mpmath.matrix(X)
        coef = mpmath.lu_solve(X.T * X + mpmath.diag(penalties), X.T * mpmath.matrix(y))
        return np.array(list(coef), dtype=float), np.array(list(mpmath.matrix(new) * coef), float)


@pytest.mark.parametrize(
    ("formula", "clock"),
    [(formula, "s") for formula in FORMULAS[:5]] + [("g * t", "ns"), ("g + g:t", "ms")],
)
def test_ridge_penalises_the_raw_coefficients(formula, clock):
    rows = table(clock, n_rows=48)[0].astype({"g": str})
    new = rows[:4].assign(g=["g000", "g001", "g002", "other"])
    options = {"formula": f"y ~ {formula}", "alpha": 0.5, "unknown_levels": "prior"}
    model, is_late = LinearRegression(**options).fit(rows), rows.g == "g002"
    updated = LinearRegression(**options).fit(rows[~is_late]).partial_fit(rows[is_late])
    penalties = 0.5 * (model.param_names_ != "Intercept")
    coef, predicted = exact_ridge(
        raw_terms(model, rows), rows.y.tolist(), penalties, raw_terms(model, new)
    )
    for each in (model, updated):
        assert_allclose(each.predict(new), predicted, rtol=1e-7)
        assert_allclose(
            each.params_[slopes(model)],
            coef[slopes(model)],
            atol=1e-7 * abs(coef[slopes(model)]).max(),
        )


@pytest.mark.parametrize("formula", ["g * t", "g + g:t", "0 + g + t"])
def test_the_posterior_is_that_of_the_prior_on_raw_coefficients(formula):
    rows, _ = table("ms", n_rows=60)
    model = BayesianLogisticRegression(formula=f"won ~ {formula}", alpha=0.5, intercept_alpha=0.1)
    X, chance = (
        raw_terms(model.fit(rows), rows),
        model.set_params(predictive="map").predict_proba(rows)[:, 1],
    )
    with mpmath.workdps(90):
        terms, prior = mpmath.matrix(X), 0.5 * mpmath.eye(X.shape[1])
        if model.param_names_[0] == "Intercept":
            means = mpmath.ones(1, len(X)) * terms / len(X)
            prior[0, 0] = 0
            prior += 0.1 * means.T * means
        weighted = mpmath.matrix(
            [[mpmath.mpf(p * (1 - p)) * x for x in row] for p, row in zip(chance, X, strict=True)]
        )
        covariance = (terms.T * weighted + prior) ** -1
        # The mode is the fixed point of iteratively reweighted least squares.
        working = chance * (1 - chance) * np.log(chance / (1 - chance)) + rows.won - chance
        eta = np.array(
            list(terms * (covariance * (terms.T * mpmath.matrix(working.tolist())))), float
        )
        variances = np.array(covariance.tolist(), dtype=float).diagonal()
    assert_allclose(chance, expit(eta), rtol=1e-6)
    assert_allclose(model.stderr_, np.sqrt(variances), rtol=1e-6)


@pytest.mark.parametrize("formula", ["g * h * t", "g + g:t"])
def test_new_levels_join_at_their_raw_prior(formula, monkeypatch):
    """With years, plain coordinates still have enough digits to compare with."""
    rows = table("years", n_rows=90)[0].astype({"g": str})
    is_late, new = rows.g == "g002", rows[:2].assign(g=["g001", "other"], t=[2000, 1])

    def results():
        model = BayesianLogisticRegression(
            formula=f"won ~ {formula}", alpha=50, prior_mean=1e-4, forgetting=0.7
        )
        model.fit(rows[~is_late]).partial_fit(rows[is_late])
        draws = model.sample_proba(new, 20_000, random_state=0)
        exact = [model.params_, model.stderr_, model.log_evidence_, model.predict_interval(new)]
        return model._fit.basis.recoding, exact, draws.std(axis=0)

    recoding, found, spread = results()
    monkeypatch.setattr("fastreg._data.coordinates.origins._LARGE_RATIO", np.inf)
    plain, expected, expected_spread = results()
    assert recoding is not None
    assert plain is None
    for each, wanted in zip(found, expected, strict=True):
        assert_allclose(each, wanted, rtol=1e-5, atol=1e-8)
    assert_allclose(spread, expected_spread, rtol=0.03)


@pytest.mark.parametrize(
    ("formula", "alpha"),
    [("g * t * x", 0), ("g:t", 0), ("g * (t + I(t**2))", 0), ("0 + g + t", 1e-14)],
)
def test_what_cannot_be_shifted_gets_the_advice_to_centre(formula, alpha):
    with pytest.warns(RankWarning, match="centre the column"):
        LinearRegression(formula=f"y ~ {formula}", alpha=alpha).fit(table("ms")[0])


@pytest.mark.parametrize("alpha", [0, 1])
def test_ordinary_columns_are_left_alone(alpha):
    rows = table()[0].assign(height=lambda d: 170 + 7 * d.x)
    model = LinearRegression(formula="y ~ 0 + g * (height + won) + h:count", alpha=alpha).fit(rows)
    assert model._fit.basis.recoding is None
