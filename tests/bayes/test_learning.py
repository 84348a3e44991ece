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
from scipy.optimize import minimize_scalar
from scipy.special import expit

from fastreg import BayesianLogisticRegression as Bayes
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


@pytest.mark.parametrize("slopes", [[1.5, 0.45], [0.45, 1.5], [1.5, 0], [0, 1.5]])
@pytest.mark.parametrize("units", [[1e5, 1], [1, 1e-5]])
def test_auto_takes_the_higher_of_two_peaks(slopes, units):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 2))
    y, rows = 1 * (rng.logistic(rows @ slopes) > 0), rows * units
    highest = max(Bayes(alpha=a).fit(rows, y).log_evidence_ for a in np.logspace(-12, 12, 25))
    assert Bayes(alpha="auto").fit(rows, y).log_evidence_ >= highest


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
    evidence = [Bayes(alpha="auto", degree=d).fit(x, y).log_evidence_ for d in range(1, 6)]
    assert np.argmax(evidence) + 1 == 2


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
    start = Bayes().fit(X, y)._posterior
    monkeypatch.setattr("fastreg.bayes.fit_laplace", lambda *_: start)  # at any max_iter
    model = Bayes(method="variational", alpha=alpha)
    bounds = [model.set_params(max_iter=n).fit(X, y).log_evidence_ for n in [*range(1, 12), 100]]
    assert model.converged_
    assert bounds[-1] > bounds[0]
    assert all(later >= earlier - 1e-10 for earlier, later in pairwise(bounds))
