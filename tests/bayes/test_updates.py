"""`partial_fit`: the last posterior as the prior, forgetting, and new levels."""

import pickle

import numpy as np
import pytest
from bayes.truth import (
    assert_posterior,
    laplace,
    posterior_of,
    prior_precision,
    simulate,
    with_ones,
)
from data_kinds import LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.special import expit

from fastreg import BayesianLogisticRegression as Bayes

X, Y = simulate(400)


@pytest.mark.parametrize(
    ("forgetting", "steps"), [(1.0, 1), (0.8, 1), (0.8, 2.5), (0.5, 0), (0.5, 5000)]
)
def test_an_update_follows_the_formula(backend, forgetting, steps):
    options = {"alpha": 2.0, "intercept_alpha": 0.5, "prior_mean": 0.3, "forgetting": forgetting}
    model = Bayes(backend=backend, **options).partial_fit(X[:200], Y[:200])
    model.partial_fit(X[200:] + 1, Y[200:], steps=steps)

    origin = prior_precision(X[:200], 2.0, 0.5)
    centre = np.r_[-0.3 * X[:200].mean(axis=0).sum(), 0.3, 0.3, 0.3]
    first, kept = laplace(with_ones(X[:200]), Y[:200], origin, centre), forgetting**steps
    precision = kept * first.precision + (1 - kept) * origin
    pull = kept * first.precision @ first.mean + (1 - kept) * origin @ centre
    second = laplace(with_ones(X[200:] + 1), Y[200:], precision, np.linalg.solve(precision, pull))
    assert_posterior(model, second)
    assert model.log_evidence_ == pytest.approx(first.log_evidence + second.log_evidence, abs=1e-7)
    assert model.n_obs_ == 400


def test_an_update_in_rotated_coordinates():
    close = np.column_stack([X[:, 0], X[:, 0] + 1e-3 * X[:, 1]]) * 1e3
    model = Bayes(forgetting=0.9).fit(close[:200], Y[:200])
    assert model._fit.basis.rotation is not None
    origin = prior_precision(close[:200])
    first = laplace(with_ones(close[:200]), Y[:200], origin)
    precision = 0.9 * first.precision + 0.1 * origin
    mean = np.linalg.solve(precision, 0.9 * first.precision @ first.mean)
    second = laplace(with_ones(close[200:]), Y[200:], precision, mean)
    assert_posterior(model.partial_fit(close[200:], Y[200:]), second)
    assert model.log_evidence_ == pytest.approx(first.log_evidence + second.log_evidence, abs=1e-6)


@pytest.mark.parametrize("kind", ["pandas", "polars", *LAZY])
def test_new_levels_join_at_their_prior(kind):
    rng = np.random.default_rng(0)
    g = np.r_[rng.choice(["b", "c"], 200), rng.choice(["a", "c"], 200)]
    columns = {"g": g, "h": rng.choice(["u", "v"], 400), "x": X[:, 0], "y": Y}
    model = Bayes(alpha={"g": 3.0}, prior_mean={"g": 0.4})
    for rows in (slice(200), slice(200, None)):
        model.partial_fit(frame_of(kind, {key: v[rows] for key, v in columns.items()}), "y")
    assert model.param_names_[1:].tolist() == ["g[b]", "g[c]", "g[a]", "h[u]", "h[v]", "x"]
    assert_array_equal(model.alpha_, [3, 3, 3, 0.1, 0.1, 0.1])

    coded = [g[:, None] == ["b", "c"], columns["h"][:, None] == ["u", "v"], X[:, 0], g == "a"]
    design = with_ones(np.column_stack(coded))
    origin = prior_precision(design[:200, 1:-1], [3, 3, 0.1, 0.1, 0.1])
    first = laplace(design[:200, :-1], Y[:200], origin, [-0.4, 0.4, 0.4, 0, 0, 0])
    order = [0, 1, 2, 6, 3, 4, 5]
    precision = block_diag(first.precision, 3.0)[np.ix_(order, order)]
    second = laplace(design[200:, order], Y[200:], precision, np.r_[first.mean, 0.4][order])
    assert_posterior(model, second)
    assert model.log_evidence_ == pytest.approx(first.log_evidence + second.log_evidence, abs=1e-7)


def test_a_learned_alpha_is_kept_and_given_to_new_levels():
    rng = np.random.default_rng(0)
    g = rng.integers(8, size=400)
    first = {"g": g, "y": rng.logistic(g / 2 - 2) > 0}
    model = Bayes(alpha="auto", categorical_features=["g"]).fit(frame_of("pandas", first), "y")
    alpha = model.alpha_
    fixed = Bayes(alpha=alpha, categorical_features=["g"]).fit(frame_of("pandas", first), "y")
    later = frame_of("pandas", first | {"g": g + 3})
    assert_posterior(model.partial_fit(later, "y"), posterior_of(fixed.partial_fit(later, "y")))
    assert model.alpha_ == alpha


def test_a_confident_posterior_then_a_batch_that_contradicts_it(backend):
    x = np.linspace(-3, 3, 40)[:, None]
    trials = np.full(40, 1000)
    y = np.round(trials * expit(12 * x[:, 0]))
    model = Bayes(backend=backend).fit(x, y, trials=trials)
    first = laplace(with_ones(x), y, prior_precision(x), trials=trials)
    model.partial_fit(30 * x, 50 * (trials - y), trials=50 * trials)
    second = laplace(with_ones(30 * x), 50 * (trials - y), first.precision, first.mean, 50 * trials)
    assert_posterior(model, second, 1e-6)
    assert model.coef_[0, 0] < 0


@pytest.mark.slow
def test_thousands_of_updates_with_a_feature_that_is_rarely_seen():
    rng, model = np.random.default_rng(0), Bayes(alpha=0.5, forgetting=0.95)
    for day in range(2001):
        rows = rng.normal(size=(20, 2)) * [1, day % 1000 == 1]
        model.partial_fit(rows, rng.logistic(rows @ [1, 2]) > 0)
        if day % 1000 == 1:
            assert model.stderr_[2] < 1
    assert model.stderr_[2] == pytest.approx(0.5**-0.5, rel=1e-9)
    assert abs(model.params_[2]) < 1e-9
    assert abs(model.params_[1] - 1) < 3 * model.stderr_[1] < 0.6
    assert np.linalg.eigvalsh(model.cov_).min() > 0


@pytest.mark.parametrize("dtype", [int, bool, float])
def test_days_without_a_success(dtype):
    none, origin = np.zeros(200, dtype), prior_precision(X[:200], 0.1, 0.5)
    model = Bayes(intercept_alpha=0.5).partial_fit(X[:200], none)
    expected = laplace(with_ones(X[:200]), 0 * Y[:200], origin)
    assert_posterior(model, expected)
    assert model.classes_.tolist() == [0, 1]
    assert model.classes_.dtype == dtype
    for y in (Y[200:].astype(dtype), none):
        expected = laplace(with_ones(X[200:]), y * 1, expected.precision, expected.mean)
        assert_posterior(model.partial_fit(X[200:], y), expected)


def test_labels_and_counts_may_alternate():
    labels = np.array(["no", "yes"])
    with pytest.raises(ValueError, match="only one class"):
        Bayes().partial_fit(X, labels[0 * Y])
    model, plain = Bayes().partial_fit(X, labels[0 * Y], classes=labels), Bayes()
    model.partial_fit(X, Y, trials=np.ones(400)).partial_fit(X, labels[Y])
    plain.partial_fit(X, 0 * Y, trials=np.ones(400)).partial_fit(X, Y).partial_fit(X, Y)
    assert_posterior(model, posterior_of(plain))
    assert model.partial_fit(X, Y, trials=np.ones(400)).score(X, labels[Y]) > 0.6


def test_counts_without_their_trials_are_refused():
    model = Bayes().fit(X, 2 * Y, trials=3 + Y)
    with pytest.raises(ValueError, match="none were given"):
        model.partial_fit(X, 2 * Y)


def test_trials_and_an_offset_by_name_are_read_again():
    frame = frame_of("pandas", {"x": X[:, 0], "y": Y, "n": 3 + Y, "o": X[:, 1]})
    named = {"trials": "n", "offset": "o"}
    model, explicit = (Bayes().fit(frame, "y", **named) for _ in range(2))
    model.partial_fit(frame, "y").partial_fit(frame, "y")
    explicit.partial_fit(frame, "y", **named).partial_fit(frame, "y", **named)
    assert_array_equal(model.params_, explicit.params_)


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        ({}, {"X": np.where(X > 5, np.nan, X)}, "NaN"),
        ({}, {"X": X[:, :2]}, "expecting 3 features"),
        ({}, {"y": 2 * Y}, "label 2"),
        ({}, {"y": 2 * Y, "trials": np.ones(400)}, "must not exceed trials"),
        ({}, {"steps": -1}, "steps must be"),
        ({"alpha": np.array([1, 2, 4])}, {}, "alpha was"),
        ({"prior_mean": {"x0": 1}}, {}, "prior_mean was"),
        ({"categorical_features": [0]}, {}, "categorical_features was"),
    ],
)
def test_a_failed_update_changes_nothing(change, arguments, message):
    model = Bayes(alpha=np.array([1, 2, 3]), forgetting=0.5).fit(X, Y).set_params(**change)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": X, "y": Y} | arguments)
    assert pickle.dumps(model) == before
    assert_allclose(model.alpha_, [1, 2, 3])
