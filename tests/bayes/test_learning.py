"""The evidence, a learned alpha, and the variational bound."""

from itertools import pairwise

import numpy as np
import pytest
from bayes.truth import (
    assert_posterior,
    jaakkola_jordan,
    laplace,
    posterior_of,
    prior_precision,
    simulate,
    with_ones,
)
from data_kinds import frame_of
from scipy.optimize import minimize_scalar
from scipy.special import expit

from fastreg import BayesianLogisticRegression as Bayes
from fastreg._bayes import evidence, variational
from fastreg._engine import Engine
from fastreg.exceptions import ConvergenceWarning

X, Y = simulate()


@pytest.mark.parametrize(
    ("rows", "y"),
    [simulate(), simulate(60, 12), (X * 1e-3, Y), (X * [1e3, 1, 1], Y), (X, 1 * (X[:, 0] > 1))],
    ids=["plain", "few rows", "small units", "mixed units", "separated"],
)
def test_auto_finds_the_largest_evidence(backend, rows, y):
    def posterior(log_alpha):
        return laplace(with_ones(rows), y, prior_precision(rows, np.exp(log_alpha)))

    model = Bayes(alpha="auto", backend=backend).fit(rows, y)
    here = np.log(model.alpha_)
    best = minimize_scalar(lambda at: -posterior(at).log_evidence, bounds=(here - 2, here + 3))
    assert here == pytest.approx(best.x, abs=1e-3)
    assert model.log_evidence_ == pytest.approx(-best.fun, abs=1e-6)
    assert_posterior(model, posterior(here), 1e-6)


@pytest.mark.parametrize("scale", [1e-8, 1e-4, 1e8])
def test_auto_follows_the_columns_units(scale):
    expected = Bayes(alpha="auto").fit(X, Y).alpha_ * scale**2
    assert Bayes(alpha="auto").fit(X * scale, Y).alpha_ == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore:The learned alpha")
@pytest.mark.parametrize("slopes", [[1.5, 0.45], [0.45, 1.5], [1.5, 0], [0, 1.5]])
@pytest.mark.parametrize("units", [[1e5, 1], [1, 1e-5]])
def test_auto_takes_the_higher_of_two_peaks(slopes, units):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 2))
    y, rows = 1 * (rng.logistic(rows @ slopes) > 0), rows * units
    highest = max(Bayes(alpha=a).fit(rows, y).log_evidence_ for a in np.logspace(-12, 12, 25))
    assert Bayes(alpha="auto").fit(rows, y).log_evidence_ >= highest


@pytest.mark.filterwarnings("ignore:These rows show no effect")
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_large"), [(20, 25, 0), (20, 60, 0), (60, 60, 0), (30, 25, 4)]
)
def test_auto_with_rows_that_separate(n_rows, n_columns, n_large):
    """The evidence is far from its quadratic form, and can have a low peak at a weak prior."""
    rows, y = simulate(n_rows, n_columns)
    rows[:, :n_large] *= 1e6
    model = Bayes(alpha="auto").fit(rows, y)
    highest = max(Bayes(alpha=a).fit(rows, y).log_evidence_ for a in np.logspace(-3, 17, 21))
    assert model.log_evidence_ >= highest - 2e-3


def test_auto_finds_the_same_peak_without_an_eigendecomposition(monkeypatch):
    rows, y = simulate(300, 12)
    rows += 3 * rows[:, :1]
    expected = Bayes(alpha="auto").fit(rows, y).alpha_
    monkeypatch.setattr(evidence, "_MOST_AXES", 0)
    monkeypatch.delattr(np.linalg, "eigh")
    assert Bayes(alpha="auto").fit(rows, y).alpha_ == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", ["pandas", pytest.param("dask", marks=pytest.mark.slow)])
def test_auto_names_the_effects_that_a_column_in_large_units_flattens(backend, kind):
    rng = np.random.default_rng(0)
    x, noise, *large = rng.normal(size=(6, 2000))
    columns = {"x": x, "noise": noise, "y": rng.logistic(0.4 * x + sum(large) / 2) > 0}
    frame = frame_of(kind, columns | {f"ms{i}": 1e9 * ms for i, ms in enumerate(large)})
    with pytest.warns(ConvergenceWarning, match="rows show an effect: 'x'. One alpha"):
        model = Bayes(alpha="auto", backend=backend).fit(frame, "y")
    assert abs(model.params_[1]) < 1e-9
    assert model.log_evidence_ > Bayes(alpha=5.0, backend=backend).fit(frame, "y").log_evidence_


def test_a_lucky_click_on_a_rare_level_is_not_such_an_effect():
    views, clicks = np.r_[[10_000] * 4, 1, 2], np.r_[5, 10, 20, 40, 1, 2]
    model = Bayes(alpha="auto", categorical_features=[0])
    assert "Warning" not in str(model.fit(np.arange(6)[:, None], clicks, trials=views).summary())


@pytest.mark.parametrize("scale", [1e-3, 1e-6])
def test_the_variational_search_finds_the_effects_of_small_columns(scale):
    model = Bayes(method="variational", alpha="auto")
    expected = model.fit(X, Y).coef_ / scale
    np.testing.assert_allclose(model.fit(X * scale, Y).coef_, expected, rtol=1e-4)


def test_columns_too_small_to_tell_leave_alpha_at_the_hyperpriors_mean():
    model = Bayes(method="variational", alpha="auto").fit(X * 1e-12, 1 * (np.arange(300) < 99))
    assert model.alpha_ == pytest.approx(1e-2 / 1e-4, rel=1e-3)


@pytest.mark.parametrize("trials", [None, np.full(300, 5)])
def test_a_variational_start_from_one_outcome_warns(trials):
    with pytest.warns(ConvergenceWarning, match="all have the same outcome"):
        Bayes(method="variational").partial_fit(X, 0 * Y, trials=trials)
    Bayes(method="variational").fit(X, Y, trials=trials).partial_fit(X, 0 * Y, trials=trials)


def test_auto_takes_few_extra_passes(monkeypatch):
    passes, fold = [], Engine.fold
    monkeypatch.setattr(Engine, "fold", lambda *a, **k: passes.append(1) or fold(*a, **k))
    rows, y = simulate(5000, 10)
    Bayes().fit(rows, y)
    fixed = len(passes)
    Bayes(alpha="auto").fit(rows, y)
    assert len(passes) - 2 * fixed <= 8


def test_auto_says_when_the_rows_show_no_effect():
    rows, y = np.repeat(X, 2, axis=0), np.tile([0, 1], len(X))
    with pytest.warns(ConvergenceWarning, match="no effect of any column"):
        model = Bayes(alpha="auto").fit(rows, y)
    assert 1e4 < model.alpha_ < np.inf
    assert model.converged_


def test_the_evidence_picks_the_true_degree():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    y = rng.logistic(x[:, 0] - x[:, 0] ** 2 + 1) > 0
    heights = [Bayes(alpha="auto", degree=d).fit(x, y).log_evidence_ for d in range(1, 6)]
    assert np.argmax(heights) + 1 == 2


def test_the_variational_posterior_is_the_textbook_one(backend):
    model = Bayes(method="variational", alpha=2.0, backend=backend).fit(X, Y)
    expected = jaakkola_jordan(with_ones(X), Y, prior_precision(X, 2.0), n_rounds=200)
    assert_posterior(model, expected, 1e-6)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence, abs=1e-7)
    assert (model.stderr_ < Bayes(alpha=2.0).fit(X, Y).stderr_).all()


def test_so_is_that_under_a_hyperprior(backend):
    model = Bayes(method="variational", alpha="auto", fit_intercept=False, backend=backend)
    expected = jaakkola_jordan(X, Y, hyperprior=(1e-2, 1e-4), n_rounds=200)
    assert_posterior(model.fit(X, Y), expected, 1e-6)
    assert model.alpha_ == pytest.approx(expected.alpha, rel=1e-6)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence, abs=1e-7)


def test_variational_counts_weights_and_offsets_are_expanded_rows():
    model, trials = Bayes(method="variational"), 1 + np.arange(300) % 3
    rows = np.repeat(np.arange(300), 2 * trials)
    expected = posterior_of(model.fit(X[rows], Y[rows], offset=X[rows, 0] ** 2))
    model.fit(X, Y * trials, np.full(300, 2), trials=trials, offset=X[:, 0] ** 2)
    assert_posterior(model, expected, 1e-6)
    # An offset along a column is a shift of that column's prior.
    moved = Bayes(method="variational", fit_intercept=False, prior_mean=[2, 0, 0]).fit(X, Y)
    model.set_params(fit_intercept=False).fit(X, Y, offset=2 * X[:, 0])
    np.testing.assert_allclose(model.params_ + np.array([2, 0, 0]), moved.params_, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The fit did not converge")
@pytest.mark.parametrize("alpha", [0.1, "auto"])
@pytest.mark.parametrize("outcome", ["rare", "separated"])
def test_the_bound_never_falls(monkeypatch, alpha, outcome):
    rare = np.random.default_rng(0).random(300) < expit(X[:, 0] - 5)
    y = rare if outcome == "rare" else X[:, 0] > 1
    start = Bayes().fit(X, y)._fit.posterior  # the same at any max_iter
    monkeypatch.setattr("fastreg._bayes.updating.fit_laplace", lambda *_: start)
    monkeypatch.setattr(variational, "maximise_evidence", lambda *_: evidence.Learned(start, 0.1))
    model = Bayes(method="variational", alpha=alpha)
    bounds = [model.set_params(max_iter=n).fit(X, y).log_evidence_ for n in [*range(1, 12), 100]]
    assert model.converged_
    assert bounds[-1] > bounds[0]
    assert all(later >= earlier - 1e-10 for earlier, later in pairwise(bounds))
