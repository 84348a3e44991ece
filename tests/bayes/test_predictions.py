"""Averages over the posterior, intervals, and draws."""

import subprocess
import sys

import numpy as np
import pytest
from bayes.truth import simulate, with_ones
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, log_expit, logit, ndtri

from fastreg import BayesianLogisticRegression as Bayes
from fastreg._bayes.averages import probit, quadrature

X, Y = simulate()
COLUMNS = {"g": np.random.default_rng(1).choice(["a", "b"], 300), "x": X[:, 0], "y": Y}


@pytest.mark.slow
@pytest.mark.parametrize("deviation", [1e-8, 0.3, 1.49, 1.51, 4, 30, 1e3, 1e8])
def test_quadrature_is_the_integral_at_any_variance(deviation):
    mp = pytest.importorskip("mpmath")
    means = np.array([-0.2, -3.0, -25.0, -2 * deviation, -min(deviation**2 / 2, 5 * deviation)])

    def integral(mean):
        centres = [(mean, deviation), (min(mean + deviation**2, 0), min(deviation, 4))]
        cuts = sorted({at + k * scale for at, scale in centres for k in (-14, -4, -1, 1, 4, 14)})
        height = mp.npdf(centres[1][0], mean, deviation) / (1 + mp.exp(-centres[1][0]))
        with mp.workdps(20):
            scaled = mp.quad(
                lambda t: mp.npdf(t, mean, deviation) / (1 + mp.exp(-t)) / height,
                cuts,
                method="gauss-legendre",
            )
        return float(scaled * height)

    found = quadrature(means, np.full(5, deviation**2))
    assert_allclose(expit(found), [integral(mean) for mean in means], rtol=1e-8)
    assert_array_equal(quadrature(-means, np.full(5, deviation**2)), -found)


def test_quadrature_without_variance_and_far_in_the_tail():
    means = np.array([-900.0, -1.0, 0.0, 40.0])
    assert_allclose(quadrature(means, np.zeros(4)), means, atol=1e-14)
    assert_allclose(log_expit(quadrature(means[:1], np.array([100.0]))), -850)


def test_the_probit_rule_is_within_0_018_of_the_integral():
    deviation, ratio = np.meshgrid(np.geomspace(0.01, 1e4, 60), np.linspace(0, 6, 120))
    arguments = (ratio * (1 + deviation)).ravel(), deviation.ravel() ** 2
    assert 0.017 < abs(expit(probit(*arguments)) - expit(quadrature(*arguments))).max() < 0.018


@pytest.mark.parametrize("predictive", ["map", "probit", "quadrature"])
def test_every_prediction_follows_the_rule(backend, predictive):
    offset = X[:, 1] / 3
    model = Bayes(predictive=predictive, backend=backend).fit(X[:40], Y[:40], offset=offset[:40])
    design = with_ones(X)
    mean, variance = design @ model.params_ + offset, ((design @ model.cov_) * design).sum(axis=1)
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    expected = {
        "map": expit(mean),
        "probit": expit(mean / np.sqrt(1 + np.pi * variance / 8)),
        "quadrature": expit(mean[:, None] + np.sqrt(variance)[:, None] * nodes)
        @ weights
        / weights.sum(),
    }[predictive]
    proba = np.column_stack([1 - expected, expected])
    assert_allclose(model.predict_proba(X, offset=offset), proba)
    assert_allclose(model.predict_log_proba(X, offset=offset), np.log(proba))
    assert_allclose(model.decision_function(X, offset=offset), logit(expected))
    assert_array_equal(model.predict(X, offset=offset), expected > 0.5)
    limits = mean[:, None] + np.sqrt(variance)[:, None] * ndtri([0.1, 0.9])
    assert_allclose(model.predict_interval(X, 0.8, offset=offset), expit(limits))


def test_an_unseen_level_carries_the_priors_variance():
    pytest.importorskip("formulaic")
    model = Bayes(formula="y ~ x * g", alpha={"g": 2.0, "x:g": 5.0}).fit(
        frame_of("pandas", COLUMNS)
    )
    new = frame_of("pandas", {"g": ["new"], "x": [-3.0]})
    row = np.array([1, -3.0, 0, 0, 0, 0])
    mean, deviation = row @ model.params_, np.sqrt(row @ model.cov_ @ row + 1 / 2 + 9 / 5)
    assert_allclose(logit(model.predict_interval(new))[0], mean + deviation * ndtri([0.025, 0.975]))
    draws = logit(model.sample_proba(new, 20_000, random_state=0))
    assert draws.mean() == pytest.approx(mean, abs=0.03 * deviation)
    assert draws.std() == pytest.approx(deviation, rel=0.02)

    model.set_params(unknown_levels="raise").fit(frame_of("pandas", COLUMNS))
    for method in (model.predict_proba, model.sample_proba):
        with pytest.raises(ValueError, match="level 'new'"):
            method(new)


def test_draws_have_the_posteriors_mean_and_covariance():
    model = Bayes().fit(frame_of("pandas", COLUMNS), "y")
    draws = model.sample_params(40_000, random_state=0)
    white = np.linalg.solve(np.linalg.cholesky(model.cov_), (draws - model.params_).T)
    assert_allclose(white.mean(axis=1), 0, atol=0.02)
    assert_allclose(np.cov(white), np.eye(4), atol=0.03)


@pytest.mark.parametrize("seed", [int, np.random.default_rng, np.random.RandomState])
def test_the_rows_share_each_draw(seed):
    model = Bayes().fit(X, Y, offset=X[:, 0])
    expected = expit(model.sample_params(3, random_state=seed(5)) @ with_ones(X).T + X[:, 0])
    assert_allclose(model.sample_proba(X, 3, random_state=seed(5), offset=X[:, 0]), expected)
    assert (model.sample_params() != model.sample_params()).all()
    assert model.sample_proba(X[:7], offset=X[:7, 0]).shape == (1, 7)


@pytest.mark.parametrize("seed", ["a", -1, 1.5])
def test_a_bad_seed_is_named(seed):
    with pytest.raises((TypeError, ValueError), match="random_state must be"):
        Bayes().fit(X, Y).sample_params(random_state=seed)


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_each_unseen_level_has_one_draw_of_its_own(kind):
    model = Bayes(missing="drop").fit(frame_of("pandas", COLUMNS), "y")
    new = frame_of(kind, {"g": ["a", "n", "m", "n", None, "b"], "x": [1.0] * 6})
    draws = model.sample_proba(new, 2, random_state=0)
    draws = computed(draws, ["sample_0", "sample_1"]).T if kind in ("lazy", "dask") else draws
    known = model.sample_params(2, random_state=0) @ np.array([[1, 1, 0, 1], [1, 0, 1, 1]]).T
    assert_allclose(draws[:, [0, 5]], expit(known))
    assert_array_equal(draws[:, 1], draws[:, 3])
    assert (draws[:, 1] != draws[:, 2]).all()
    assert np.isnan(draws[:, 4]).all()


@pytest.mark.slow
def test_sampling_from_a_saved_file_never_imports_numba(tmp_path, backend):
    Bayes(backend=backend).fit(X, Y).save(tmp_path / "model")
    script = (
        "import sys, numpy, fastreg;"
        "fastreg.load('model').sample_proba(numpy.ones((100, 3)), 10_000);"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
