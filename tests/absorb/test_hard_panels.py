"""Aliased terms, large origins, weak connections, separation and limits."""

import numpy as np
import pytest
from absorb.panels import assert_same, panel, pd, without_singletons
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import spsolve

from fastreg import (
    Batches,
    GeneralizedLinearRegression,
    LinearRegression,
    LogisticRegression,
    PoissonRegression,
)
from fastreg._absorb import census, system
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

KINDS = [(LinearRegression, "y"), (PoissonRegression, "count")]


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_terms_that_the_effects_explain_are_named(backend, kind, y):
    table = panel(0).assign(
        age=lambda t: 0.1 * t.c - np.sqrt(t.a), rest=lambda t: t.a / 3 - t.x, one=1
    )
    with pytest.warns(RankWarning, match=r"explain these.*age.*one.*earlier ones.*rest"):
        model = kind(formula=f"{y} ~ age + x + rest + one + z | a + c", backend=backend).fit(table)
    assert model.aliased_ == ["age", "rest", "one"]
    assert_array_equal(model.params_[[0, 2, 3]], 0)
    assert np.isnan(model.stderr_[[0, 2, 3]]).all()
    plain = kind(formula=f"{y} ~ x + z | a + c").fit(table)
    assert_same(plain, model)
    assert_allclose(model.predict(table), plain.predict(table))


def test_the_later_of_a_level_and_a_number_is_aliased():
    table = panel(0).assign(top=lambda t: (t.g == "top") + t.a)
    with pytest.warns(RankWarning):
        assert LinearRegression(formula="y ~ g + top | a").fit(table).aliased_ == ["top"]


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_origins_and_units_change_nothing(backend, kind, y):
    table = panel(1).assign(x=lambda t: np.round(100 * t.x))
    moved = table.assign(x=table.x + 1.7e12 + 1e6 * table.a, z=table.z * 1e-8)
    model, other = (
        kind(formula=f"{y} ~ x + z | a + b", backend=backend).fit(t) for t in (table, moved)
    )
    assert_allclose(other.params_ * [1, 1e-8], model.params_, rtol=1e-8)
    assert_allclose(other.stderr_ * [1, 1e-8], model.stderr_, rtol=1e-8)
    assert_allclose(other.predict(moved), model.predict(table), rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("kind", "y"), KINDS)
def test_nearly_collinear_terms(kind, y):
    table = panel(2).assign(z=lambda t: t.x + 1e-5 * t.z)
    absorbed, full = (
        kind(formula=f"{y} ~ x + g + z {rest}", cov_type="HC1").fit(table)
        for rest in ("| a", "+ C(a)")
    )
    assert_same(absorbed, full, rtol=1e-6)
    assert absorbed.wald_test(["x", "z"]).statistic == pytest.approx(
        full.wald_test(["x", "z"]).statistic, 1e-4
    )
    assert_allclose(absorbed.predict(table), full.predict(table), atol=1e-7)


def test_an_exact_fit_has_a_tiny_sigma():
    table = panel(3).assign(y=lambda t: 2 * t.x + t.a - t.c)
    model = LinearRegression(formula="y ~ x | a + c").fit(table)
    assert model.params_[0] == pytest.approx(2, rel=1e-12)
    assert 0 <= model.sigma_ < 1e-9


def movers(n_employers, reach, n_stays=2):
    """Each worker has two employers, so far apart on a line, and each employer has a few."""
    rng = np.random.default_rng(0)
    first = np.repeat(np.arange(n_employers - 1), 3)
    second = np.minimum(first + 1, n_employers - 1)
    if reach > 1:
        second[::3] = rng.integers(n_employers, size=n_employers - 1)
    employer = np.column_stack([first, second] * n_stays).ravel()
    worker = np.repeat(np.arange(len(first)), 2 * n_stays)
    x = rng.normal(size=len(worker)) + employer / 50
    y = x + np.sqrt(employer) + rng.normal(size=len(worker))
    return pd.DataFrame({"worker": worker, "employer": employer, "x": x, "y": y})


@pytest.mark.parametrize("reach", [1, 1000])
def test_weak_and_strong_connections(reach):
    table = movers(1500, reach).assign(old=lambda t: np.sin(t.employer) + t.worker / 99)
    with pytest.warns(RankWarning, match="old"):
        model = LinearRegression(formula="y ~ x + old | worker + employer").fit(table)
    rows = np.arange(len(table))
    levels = [
        sparse.csc_matrix((np.ones(len(rows)), (rows, table[c]))) for c in ("worker", "employer")
    ]
    design = sparse.hstack([table[["x"]].to_numpy(), levels[0], levels[1][:, 1:]], format="csc")
    coef = spsolve((design.T @ design).tocsc(), design.T @ table.y.to_numpy(), "MMD_AT_PLUS_A")
    assert model.converged_
    assert model.params_[0] == pytest.approx(coef[0], rel=1e-8)
    assert_allclose(model.predict(table), design @ coef, atol=1e-6)


@pytest.mark.parametrize("kind", [LinearRegression, PoissonRegression])
def test_effects_that_do_not_converge_warn(monkeypatch, kind):
    monkeypatch.setattr(system, "_MOST_ENVELOPE", 0)
    monkeypatch.setattr(system, "MOST_ITERATIONS", 3)
    options = {"max_iter": 3} if kind is PoissonRegression else {}
    with pytest.warns(ConvergenceWarning, match="absorbed effects did not converge"):
        model = kind(formula="abs(y) ~ x | worker + employer", **options).fit(movers(700, 1))
    assert not model.converged_


def test_a_long_chain_of_singletons_takes_few_passes():
    chain = pd.DataFrame({"a": 1000 + np.arange(600) // 2, "c": 1000 + np.arange(1, 601) // 2})
    table = pd.concat([panel(0)[["a", "c", "x", "y"]], chain.assign(x=1.0, y=np.arange(600.0))])
    calls = []
    batches = Batches(lambda: calls.append(1) or iter([table]))
    model = LinearRegression(formula="y ~ x | a + c").fit(batches)
    assert model.n_obs_ == 400
    assert len(calls) < 10
    assert_allclose(model.predict(table)[400:], np.arange(600.0), atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "y"), [(PoissonRegression, "count"), (LogisticRegression, "event")]
)
def test_separation_names_its_columns(kind, y):
    table = panel(5, sizes=(8, 3, 2))
    table.loc[table.g == "top", y] = 0
    with pytest.warns(SeparationWarning, match=r"g\[top\]"):
        model = kind(formula=f"{y} ~ x + g | a + b").fit(table)
    rest = kind(formula=f"{y} ~ x + g | a + b").fit(table[table.g != "top"])
    assert model.separated_ == ["g[top]"]
    assert np.isnan(model.stderr_[2])
    assert_allclose(model.params_[:2], rest.params_, rtol=1e-6)


def test_means_that_span_many_orders_of_magnitude():
    table = panel(6)
    rate = np.exp(table.a / 9 - 1 + table.x)
    table["count"] = np.random.default_rng(0).poisson(rate) + (table.c == 0)
    absorbed, full = (
        PoissonRegression(formula=f"count ~ x {r}").fit(table) for r in ("| a + b", "+ C(a) + b")
    )
    assert_same(absorbed, full)
    assert_allclose(absorbed.predict(table), full.predict(table), rtol=1e-5)


def test_an_optimum_on_the_boundary_warns():
    table = panel(7)
    table.loc[table.a == 0, "count"] = 0
    model = GeneralizedLinearRegression(
        formula="count ~ x | a", family="poisson", link="identity", max_iter=20
    )
    with pytest.warns(ConvergenceWarning):
        assert not model.fit(table).converged_


def test_short_binary_panels_warn_of_their_bias():
    model = LogisticRegression(formula="event ~ x | a")
    with pytest.warns(UserWarning, match="incidental-parameter"):
        model.fit(panel(0, sizes=(80, 2, 2)))
    assert not model.fit(panel(0, sizes=(8, 2, 2))).summary().warnings


def test_too_many_levels_are_refused(monkeypatch):
    table = pd.DataFrame({"a": np.arange(60_000) // 2, "x": 1.0, "y": 1.0})
    with pytest.raises(ValueError, match="absorb"):
        LinearRegression(formula="y ~ x + C(a)").fit(table)
    monkeypatch.setattr(census, "MAX_LEVELS", 1000)
    with pytest.raises(ValueError, match=r"30,000 levels to absorb\. The limit is 1,000"):
        LinearRegression(formula="y ~ x | a").fit(table)


def test_the_bits_do_not_depend_on_the_threads(backend):
    table = panel(0, 150_000, (20_000, 300, 2))
    one, three = (
        PoissonRegression(
            formula="count ~ x | a + b", cov_type="cluster", backend=backend, n_threads=n, tol=1e-3
        ).fit(table, cluster="a")
        for n in (1, 3)
    )
    assert_array_equal(one.params_, three.params_)
    assert_array_equal(one.cov_, three.cov_)
    assert_array_equal(one.absorbed_["a"].effects, three.absorbed_["a"].effects)


@pytest.mark.parametrize(
    ("kind", "y"), [(PoissonRegression, "count"), (LogisticRegression, "event")]
)
def test_effects_that_separate_across_two_factors_warn(kind, y):
    table = panel(0, 1500)
    table["c"] += 10 * (table.a > 70)
    bridges = table[table.a > 70][:30].assign(c=0, **{y: 0})
    model = kind(formula=f"{y} ~ x + z | a + c")
    expected = model.fit(table).params_
    with pytest.warns(SeparationWarning, match="several factors together"):
        model.fit(pd.concat([table, bridges], ignore_index=True))
    assert_allclose(model.params_, expected, rtol=1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_a_level_does_not_overshoot_to_where_the_loss_levels_off(seed):
    rng, table = np.random.default_rng(seed), panel(seed)
    table["y"] = rng.wald(np.exp(rng.normal(0, 3, 25)[table.a // 7] + table.x), 1.0)
    options = {"family": "inverse_gaussian", "link": "log", "backend": "numpy", "max_iter": 1000}
    absorbed = GeneralizedLinearRegression(formula="y ~ x | a + b", **options).fit(table)
    full = GeneralizedLinearRegression(formula="y ~ x + C(a) + b", **options).fit(table)
    assert absorbed.deviance_ == pytest.approx(full.deviance_, rel=1e-8)


def test_redundant_levels_are_counted_whatever_the_order_of_the_factors():
    table = panel(0, 900).assign(cell=lambda table: table.a * 4 + table.c)
    table = without_singletons(table, ["cell"])
    model = LinearRegression(formula="y ~ x | a + c + cell").fit(table)
    assert model.df_resid_ == len(table) - table.cell.nunique() - 1


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning", "ignore:There are only")
@pytest.mark.parametrize("kind", [PoissonRegression, LogisticRegression])
def test_predictions_sum_to_the_outcomes_in_levels_that_were_dropped_in_turn(kind):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"a": rng.integers(150, size=400), "x": rng.normal(size=400)})
        table["b"] = table.a // 7 * 3 + rng.integers(3, size=400)
        table["y"] = rng.binomial(1, 0.4, 400)
        model = kind(formula="y ~ x | a + b", backend="numpy").fit(table)
        means = (
            model.predict(table) if kind is PoissonRegression else model.predict_proba(table)[:, 1]
        )
        for factor in "ab":
            assert_allclose((table.y - means).groupby(table[factor]).sum(), 0, atol=1e-5)


def test_iterations_with_a_factor_stop_where_only_rounding_is_left():
    """The system is singular, and its rounding errors lie just above the tolerance."""
    laplacian = np.diag([1.0, 2, 2, 1]) - np.eye(4, k=1) - np.eye(4, k=-1)
    effects = np.array([[-3.0], [0], [1], [2]])
    found, residual = np.zeros((4, 1)), laplacian @ effects + 1e-11
    inverse = np.linalg.inv(laplacian + 1e-10 * np.eye(4))
    arguments = laplacian.dot, found, residual, np.ones(4), np.array([1e-22]), inverse.dot, 100
    assert system._conjugate_gradients(*arguments, is_factored=True)
    assert_allclose(found - found.mean(), effects, atol=1e-8)
