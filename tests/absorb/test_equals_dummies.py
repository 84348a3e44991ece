"""Absorbing gives the fit that has a dummy for each level."""

import json

import numpy as np
import pytest
from absorb.panels import assert_same, dummies, panel, pd, without_singletons
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg
from fastreg import (
    GeneralizedLinearRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)

pytestmark = pytest.mark.filterwarnings("ignore:There are only .* outcomes for each")

FACTORS = {
    "a": "C(a)",
    "b + a": "b + C(a)",
    "a + b + c": "C(a) + b + C(c)",
    "a + b:c": "C(a) + b:C(c)",
}
LIKELIHOOD = "log_likelihood_", "aic_", "bic_"


@given(
    seed=st.integers(0, 10**6),
    factors=st.sampled_from(list(FACTORS)),
    terms=st.sampled_from(["x", "g + x * z", "x:g + I(z**2)"]),
    weights=st.sampled_from([None, "w", "copies"]),
    offset=st.sampled_from([None, "shift"]),
    cov_type=st.sampled_from(["nonrobust", "HC0", "HC1", "cluster", "HAC"]),
)
def test_least_squares(backend, seed, factors, terms, weights, offset, cov_type):
    table, roles = panel(seed), {"sample_weight": weights, "offset": offset}
    options = {
        "backend": backend,
        "cov_type": cov_type,
        "hac_lags": 3 if cov_type == "HAC" else None,
    }
    options["weight_kind"] = "frequency" if weights == "copies" else "precision"
    cluster = "cluster" if cov_type == "cluster" else None
    absorbed, full = (
        LinearRegression(formula=formula, **options).fit(table, cluster=cluster, **roles)
        for formula in (f"y ~ {terms} | {factors}", f"y ~ {terms} + {FACTORS[factors]}")
    )
    assert_same(absorbed, full, ("sigma_", "r2_", "r2_adj_", *LIKELIHOOD))
    assert_allclose(absorbed.predict(table), full.predict(table), atol=1e-8)
    bare = LinearRegression(formula=f"y ~ {FACTORS[factors]}").fit(table, **roles)
    assert absorbed.r2_within_ == pytest.approx(1 - (1 - full.r2_) / (1 - bare.r2_))


GENERALISED = [
    (PoissonRegression, "count", {}),
    (LogisticRegression, "event", {}),
    (LogisticRegression, "event", {"class_weight": {0: 1, 1: 2}}),
    (LogisticRegression, "successes", {}),
    (GeneralizedLinearRegression, "y", {}),
    (GeneralizedLinearRegression, "amount", {"family": "gamma"}),
    (GeneralizedLinearRegression, "amount", {"link": "log"}),
    (GeneralizedLinearRegression, "level", {"family": "gamma", "link": "identity"}),
    (GeneralizedLinearRegression, "level", {"family": "gamma", "link": "inverse"}),
    (GeneralizedLinearRegression, "level", {"family": "inverse_gaussian"}),
    (GeneralizedLinearRegression, "count", {"family": "tweedie", "power": 1.5}),
    (GeneralizedLinearRegression, "count", {"family": "quasipoisson"}),
    (GeneralizedLinearRegression, "count", {"family": "negative_binomial"}),
    (GeneralizedLinearRegression, "successes", {"family": "binomial", "link": "probit"}),
    (GeneralizedLinearRegression, "successes", {"family": "quasibinomial", "link": "cloglog"}),
]


def check_generalised(backend, case, seed, factors, cov_type, weights):
    (kind, y, options), table = case, panel(seed, sizes=(10, 6, 2))
    roles = {"sample_weight": weights, "offset": None if "link" in options else "shift"}
    roles |= {"trials": "trials"} if y == "successes" else {}
    cluster = "cluster" if cov_type == "cluster" else None
    absorbed, full = (
        kind(
            formula=f"{y} ~ x + g + z {rest}",
            backend=backend,
            cov_type=cov_type,
            tol=1e-10,
            **options,
        ).fit(table, cluster=cluster, **roles)
        for rest in (f"| {factors}", f"+ {FACTORS[factors]}")
    )
    extra = [name for name in ("dispersion_", "theta_") if hasattr(full, name)]
    assert absorbed.converged_
    assert_same(absorbed, full, ("deviance_", "null_deviance_", *LIKELIHOOD, *extra), rtol=1e-6)
    method = "predict_proba" if kind is LogisticRegression else "predict"
    assert_allclose(getattr(absorbed, method)(table), getattr(full, method)(table), rtol=1e-6)
    assert absorbed.score(table) == pytest.approx(full.score(table))


@pytest.mark.parametrize("case", GENERALISED, ids=lambda case: f"{case[1]}{case[2]}")
def test_every_family(case):
    check_generalised("numpy", case, 0, "b + a", "HC1", "w")


@given(
    case=st.sampled_from(GENERALISED[:4]),
    seed=st.integers(0, 10**6),
    factors=st.sampled_from(list(FACTORS)),
    cov_type=st.sampled_from(["nonrobust", "HC1", "cluster"]),
    weights=st.sampled_from([None, "w"]),
)
def test_counts_and_classes(backend, case, seed, factors, cov_type, weights):
    check_generalised(backend, case, seed, factors, cov_type, weights)


@pytest.mark.filterwarnings("ignore:The data does not identify the prediction")
@given(seed=st.integers(0, 10**6))
def test_sparse_designs_with_singletons_and_components(backend, seed):
    table, rng = panel(seed, 120), np.random.default_rng(seed)
    part = rng.integers(3, size=120)
    table["a"], table["c"] = (
        rng.integers(15, size=120) + 20 * part,
        rng.integers(8, size=120) + 20 * part,
    )
    model = LinearRegression(formula="y ~ x | a + c", backend=backend).fit(table)
    kept = without_singletons(table, "ac")
    design = np.column_stack([table.x, dummies(table, "ac")])
    coef = np.linalg.lstsq(design, table.y, rcond=1e-10)[0]
    assert model.n_obs_ == len(kept)
    assert model.summary().to_dict()["statistics"].get("n_singletons", 0) == 120 - len(kept)
    assert model.df_resid_ == 120 - np.linalg.matrix_rank(design)
    assert_allclose(model.params_, coef[:1], rtol=1e-8)
    assert_allclose(model.predict(table), design @ coef, atol=1e-8)


def test_a_factor_nested_in_the_clusters_adds_one_constant(backend):
    table = panel(1).assign(state=lambda t: t.a // 14)
    for cluster in ("a", "state", ["state", "cluster"]):
        options = {"cov_type": "cluster", "backend": backend}
        model = LinearRegression(formula="y ~ x | a + b", **options).fit(table, cluster=cluster)
        within = dummies(table, "ab")
        x, y = (v - within @ np.linalg.lstsq(within, v, rcond=None)[0] for v in (table.x, table.y))
        plain = LinearRegression(fit_intercept=False, **options)
        plain.fit(x.to_frame(), y, cluster=table[cluster])
        assert_allclose(model.stderr_, plain.stderr_ * np.sqrt((400 - 1) / (400 - 1 - 6)))


@pytest.mark.filterwarnings("ignore:Robust errors")
def test_nested_dummies_get_a_note():
    table = panel(1).assign(state=lambda t: t.a // 14)
    model = LinearRegression(formula="y ~ x + C(a)", cov_type="cluster")
    for cluster, has_note in {"a": True, "state": True, "cluster": False}.items():
        notes = model.fit(table, cluster=cluster).summary().notes
        assert any("Absorbing" in note for note in notes) == has_note


def test_levels_whose_counts_are_all_zero_are_dropped(backend):
    table = panel(2)
    table.loc[table.a < 14, "count"] = 0
    table.loc[0, ["a", "count"]] = 1001, 3
    table.loc[1, ["a", "count"]] = 1002, 0
    kept = table[table.a.between(14, 1000)]
    options = {"cov_type": "cluster", "backend": backend}
    model = PoissonRegression(formula="count ~ x | a + b", **options).fit(table, cluster="a")
    full = PoissonRegression(formula="count ~ x + C(a) + b", **options).fit(kept, cluster="a")
    assert_same(model, full, ("deviance_", "null_deviance_", *LIKELIHOOD))
    statistics = model.summary().to_dict()["statistics"]
    assert (statistics["n_singletons"], statistics["n_alike"]) == (2, (table.a < 14).sum())
    assert statistics["n_clusters"] == 23
    predicted = model.predict(table)
    assert_allclose(predicted[:2], [3, 0], atol=1e-9)
    assert_allclose(predicted[table.a < 14], 0, atol=1e-300)
    assert np.isneginf(model.absorbed_["a"].effects[[0, 1, -1]]).all()


def test_alike_levels_are_dropped_in_turn(backend):
    table = panel(3, sizes=(8, 5, 2))
    table.loc[table.b == "group 0", "event"] = 1
    table.loc[table.a == 0, "event"] = 0  # without which group 0 is all ones
    kept = table[(table.a > 0) & (table.b != "group 0")]
    model = LogisticRegression(formula="event ~ x | a + b", backend=backend).fit(table)
    full = LogisticRegression(formula="event ~ x + C(a) + b").fit(kept)
    assert_same(model, full, ("deviance_", "null_deviance_"))
    dropped = table.drop(kept.index)
    assert_allclose(model.predict_proba(dropped)[:, 1], dropped.event, atol=1e-300)


def test_a_repeated_row_is_no_singleton_and_a_weightless_one_is_absent():
    table = panel(4, 60, (20, 3, 2))
    table.loc[:3, "a"], table.loc[:3, "copies"] = [501, 502, 503, 503], [2, 1, 1, 0]
    model = LinearRegression(formula="y ~ x | a + b:c", weight_kind="frequency", cov_type="HC1")
    expanded = LinearRegression(formula=model.formula, cov_type="HC1")
    expanded.fit(table.loc[table.index.repeat(table.copies)])
    assert_same(model.fit(table, sample_weight="copies"), expanded, ("r2_", "aic_"))


@pytest.mark.parametrize("name", ["fatalities", "poisson_trade", "singletons"])
def test_against_fixest(reference_dir, backend, name):
    path = reference_dir / "models" / f"absorb_{name}"
    case, table = json.loads(path.with_suffix(".json").read_text()), pd.read_csv(f"{path}.csv")
    expected = case["expected"]
    model = getattr(fastreg, case["estimator"])(backend=backend, **case["parameters"]).fit(table)
    assert list(model.param_names_) == list(expected["params"])
    assert_allclose(model.params_, list(expected["params"].values()), rtol=1e-7)
    for attribute, value in expected["attributes"].items():
        assert getattr(model, attribute) == pytest.approx(value, rel=1e-7)
    for cov_type, stderr in expected["stderr"].items():
        cluster = case["cluster"] if cov_type == "cluster" else None
        other = model.with_covariance(table, cov_type=cov_type, cluster=cluster)
        assert_allclose(other.stderr_, list(stderr.values()), rtol=1e-7)
