"""One fit: the Laplace posterior, its priors and its checks."""

import numpy as np
import pytest
import sklearn
from bayes.truth import (
    assert_posterior,
    laplace,
    posterior_of,
    prior_precision,
    simulate,
    with_ones,
)
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, ndtri
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastreg import BayesianLogisticRegression as Bayes
from fastreg.exceptions import ConvergenceWarning, RankWarning

X, Y = simulate()
LEVELS = np.random.default_rng(1).choice(["a", "b", "c"], len(Y))
COLUMNS = {"x": X[:, 0], "g": LEVELS, "z": X[:, 1], "y": Y}
CODED = np.column_stack([X[:, 0], LEVELS[:, None] == ["a", "b", "c"], X[:, 1]])
VARIANTS = [{}, {"alpha": "auto"}, {"method": "variational"}]


def test_the_worked_example(backend):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(0, 1, (25, 2)), rng.normal(2, 1, (25, 2))])
    labels, cubic = np.repeat([0, 1], 25), PolynomialFeatures(3).fit(points).transform
    model = Bayes(alpha=0.1, fit_intercept=False, backend=backend).fit(cubic(points), labels)
    expected = laplace(cubic(points), labels, 0.1 * np.eye(10))
    assert_posterior(model, expected)

    axis = np.linspace(-2, 4, 41)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    features = cubic(grid)
    mean, variance = features @ expected.mean, ((features @ expected.cov) * features).sum(axis=1)
    predictive = model.predict_proba(features)[:, 1]
    plug_in = model.set_params(predictive="map").predict_proba(features)[:, 1]
    assert_allclose(plug_in, expit(mean), atol=1e-8)
    assert_allclose(predictive, expit(mean / np.sqrt(1 + np.pi * variance / 8)), atol=1e-8)
    assert_array_equal(plug_in > 0.5, predictive > 0.5)
    pull = abs(plug_in - 0.5) - abs(predictive - 0.5)
    distance = np.linalg.norm(grid[:, None] - points, axis=2).min(axis=1)
    assert (pull > 0).all()
    assert pull[distance > 1.5].mean() > 2 * pull[distance < 0.3].mean()


@pytest.mark.parametrize("intercept_alpha", [1e-4, 30.0])
def test_counts_weights_and_an_offset(backend, intercept_alpha):
    rng = np.random.default_rng(2)
    trials, weights = rng.integers(0, 9, 300), rng.integers(0, 4, 300)
    offset, y = rng.normal(size=300), rng.binomial(trials, expit(X[:, 0] - 2))
    model = Bayes(alpha=3.0, intercept_alpha=intercept_alpha, backend=backend)
    model.fit(X, y, weights, offset=offset, trials=trials)
    rows = np.repeat(np.arange(300), weights)
    prior = prior_precision(X[rows], 3.0, intercept_alpha, trials[rows])
    expected = laplace(with_ones(X[rows]), y[rows], prior, 0.0, trials[rows], offset[rows])
    assert_posterior(model, expected)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence, abs=1e-7)
    assert_array_equal(model.classes_, [0, 1])


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame_gives_each_level_a_coefficient(kind):
    frame = frame_of(kind, COLUMNS)
    model = Bayes().fit(frame, "y")
    assert model.param_names_.tolist() == ["Intercept", "x", "g[a]", "g[b]", "g[c]", "z"]
    assert_posterior(model, laplace(with_ones(CODED), Y, prior_precision(CODED)))
    if kind != "lazy":  # whose rows may come in any order
        expected = Bayes().fit(CODED, Y).predict_interval(CODED)
        assert_allclose(computed(model.predict_interval(frame), ["lower", "upper"]), expected)


@pytest.mark.parametrize("kind", LAZY)
@pytest.mark.parametrize("options", VARIANTS[1:], ids=str)
def test_streams_learn_what_arrays_do(kind, options):
    model = Bayes(**options).fit(frame_of(kind, COLUMNS), "y")
    assert_posterior(model, posterior_of(Bayes(**options).fit(CODED, Y)), 1e-5)


def test_sparse_matrices_formulas_and_degree(backend):
    model = Bayes(backend=backend, intercept_alpha=2.0)
    expected = laplace(with_ones(CODED), Y, prior_precision(CODED, intercept_alpha=2.0))
    assert_posterior(model.fit(sparse.csr_array(CODED), Y), expected)
    powers = PolynomialFeatures(2, include_bias=False).fit_transform(X)
    expected = laplace(with_ones(powers), Y, prior_precision(powers, intercept_alpha=2.0))
    assert_posterior(model.set_params(degree=2).fit(X, Y), expected)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence, abs=1e-7)

    pytest.importorskip("formulaic")
    model = Bayes(formula="y ~ x * g", alpha={"x:g": 5}, backend=backend)
    crossed = np.column_stack([CODED[:, :4], CODED[:, :1] * CODED[:, 1:4]])
    expected = laplace(with_ones(crossed), Y, prior_precision(crossed, [0.1] * 4 + [5] * 3))
    assert_posterior(model.fit(frame_of("pandas", COLUMNS)), expected)


@pytest.mark.parametrize(
    ("alpha", "prior_mean"),
    [
        ([1, 2, 9, 2, 0.1], [0.5, 0, 0, -1, 0]),
        ({"g[b]": 9, "x": 1, "g": 2}, {0: 0.5, "g[c]": -1}),
    ],
)
def test_a_prior_for_each_coefficient(alpha, prior_mean):
    model = Bayes(alpha=alpha, prior_mean=prior_mean, intercept_alpha=4.0)
    model.fit(frame_of("pandas", COLUMNS), "y")
    precisions, means = np.array([1, 2, 9, 2, 0.1]), np.array([0.5, 0, 0, -1, 0])
    centre = np.r_[-CODED.mean(axis=0) @ means, means]
    expected = laplace(with_ones(CODED), Y, prior_precision(CODED, precisions, 4.0), centre)
    assert_posterior(model, expected)
    assert_array_equal(model.alpha_, precisions)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence, abs=1e-7)


def test_a_prior_mean_shaped_like_params_includes_the_intercept():
    params = np.array([-2.0, 1.0, 0.5, -1.0])
    model = Bayes(alpha=1e14, intercept_alpha=1e14, prior_mean=params).fit(X, Y)
    assert_allclose(model.params_, params, rtol=1e-9)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_timestamps_bend_neither_slopes_nor_intervals(backend, options):
    rng = np.random.default_rng(3)
    rows = np.column_stack([np.arange(1000.0), rng.normal(size=1000)])
    y, stamps = rng.logistic(rows @ [0.004, 1] - 2) > 0, rows + np.array([1.7e12, 0])
    near, far = (
        Bayes(backend=backend, forgetting=0.9, **options)
        .fit(part[:600], y[:600])
        .partial_fit(part[600:], y[600:])
        for part in (rows, stamps)
    )
    assert_allclose(far.conf_int()[1:], near.conf_int()[1:], rtol=1e-9)
    assert_allclose(far.predict_interval(stamps), near.predict_interval(rows), rtol=1e-9)
    draws = near.sample_proba(rows, random_state=0)
    assert_allclose(far.sample_proba(stamps, random_state=0), draws, rtol=1e-9)
    assert far.log_evidence_ == pytest.approx(near.log_evidence_)


@pytest.mark.parametrize("alpha", [0.1, 1e-6])
def test_the_prior_settles_what_the_rows_cannot(alpha):
    """Separation, a duplicate, a constant, and more columns than rows: nothing is dropped."""
    awkward = np.column_stack([X[:, 0], X[:, 0], np.full(300, 7.0)])
    for rows, y in [(X, X[:, 0] > 1), (awkward, Y), simulate(8, 20)]:
        expected = laplace(with_ones(rows), y * 1, prior_precision(rows, alpha))
        assert_posterior(Bayes(alpha=alpha).fit(rows, y), expected, 1e-5)


def test_large_duplicates_keep_the_prior_between_them():
    model = Bayes().fit(1e8 * X[:, [0, 0]], Y)
    assert_allclose(model.stderr_[1:], np.sqrt(0.5 / 0.1), rtol=1e-6)
    alone = Bayes(alpha=0.05).fit(1e8 * X[:, :1], Y)
    assert_allclose(
        model.predict_interval(1e8 * X[:, [0, 0]]),
        alone.predict_interval(1e8 * X[:, :1]),
        rtol=1e-6,
    )
    with pytest.warns(RankWarning, match="rounding decides the posterior: 'x0', 'x1'"):
        Bayes().fit(1e15 * X[:, [0, 0]], Y)


def test_billions_of_trials_leave_levels_and_intercept_apart():
    trials, rates = np.full(3, 1e10), np.array([0.01, 0.02, 0.04])
    frame = frame_of("pandas", {"g": ["a", "b", "c"]})
    model = Bayes(categorical_features=["g"]).fit(frame, trials * rates, trials=trials)
    margin = ndtri(0.975) * np.sqrt(rates * (1 - rates) / trials)
    assert_allclose(np.ptp(model.predict_interval(frame), axis=1), 2 * margin, rtol=1e-4)
    assert_allclose(model.stderr_[1:], np.sqrt(1 / 0.3), rtol=1e-4)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_many_rows_give_the_same_bits_on_any_number_of_threads(options):
    rows, y = simulate(40_000, 12)
    one, *others = (Bayes(backend="numpy", n_threads=n, **options).fit(rows, y) for n in (1, 7))
    for other in others:
        assert_array_equal(other.params_, one.params_)
        assert_array_equal(other.cov_, one.cov_)


@pytest.mark.slow
def test_a_sampled_start_ends_at_the_mode_of_all_rows(backend):
    rows, y = simulate(120_000, 16)
    order = np.argsort(y, kind="stable")
    model = Bayes(alpha=500.0, intercept_alpha=50.0, backend=backend).fit(rows[order], y[order])
    design, prior = with_ones(rows), prior_precision(rows, 500.0, 50.0)
    proba = expit(design @ model.params_)
    hessian = design.T * (proba * (1 - proba)) @ design + prior
    step = np.linalg.solve(hessian, design.T @ (proba - y) + prior @ model.params_)
    assert abs(step).max() < 1e-8
    assert_allclose(model.stderr_, np.sqrt(np.linalg.inv(hessian).diagonal()), rtol=1e-7)


def test_the_summary_has_credible_intervals_and_no_tests():
    model = Bayes().fit(X, Y)
    report = model.summary(0.9, exponentiate=True).to_dict()
    assert report["statistics"]["log_evidence"] == model.log_evidence_
    assert "pvalue" not in report["coefficients"]
    upper = model.params_ + ndtri(0.95) * model.stderr_
    assert_allclose(report["coefficients"]["upper"], np.exp(upper))
    assert_allclose(model.conf_int(0.9)[:, 1], upper)
    assert "odds ratio" in str(model.summary(exponentiate=True))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"alpha": 0}, ValueError, "alpha must be finite and above 0"),
        ({"alpha": "automatic"}, ValueError, 'alpha must be "auto"'),
        ({"alpha": None}, TypeError, 'alpha must be "auto"'),
        ({"alpha": [1, 2]}, ValueError, "the model has 3 coefficients"),
        ({"alpha": [1, 2, 3, 4]}, ValueError, "set intercept_alpha"),
        ({"alpha": {"price": 1}}, ValueError, "key 'price', which names no column"),
        ({"alpha": {"x0": [1, 2]}}, ValueError, "must be one number"),
        ({"alpha": {"x0": "auto"}}, ValueError, "must be one number"),
        ({"prior_mean": np.nan}, ValueError, "prior_mean must be finite"),
        ({"intercept_alpha": 0}, ValueError, "intercept_alpha must be finite and above 0"),
        ({"method": "mcmc"}, ValueError, "method must be one of"),
        ({"predictive": "exact"}, ValueError, "predictive must be one of"),
        ({"forgetting": 1.5}, ValueError, "forgetting must be at most 1"),
        ({"forgetting": 0}, ValueError, "forgetting must be finite and above 0"),
    ],
)
def test_bad_parameters_are_named(options, error, message):
    model = Bayes(**options)
    with pytest.raises(error, match=message):
        model.fit(X, Y)
    with pytest.raises(NotFittedError):
        model.cov_  # noqa: B018


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_bad_data_is_named(fit_intercept):
    model, spoiled = Bayes(fit_intercept=fit_intercept), X.copy()
    spoiled[-1, 2] = np.inf
    with pytest.raises(ValueError, match="row 299"):
        model.fit(spoiled, Y)
    with pytest.raises(ValueError, match="too large to compute"):
        model.fit(X * 1e200, Y)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(X, 0 * Y)
    with pytest.raises(ValueError, match="Only binary"):
        model.fit(X, np.arange(300) % 3)


@pytest.mark.parametrize("options", VARIANTS, ids=str)
def test_stopping_early_warns(options):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not Bayes(max_iter=1, tol=1e-14, **options).fit(X, Y).converged_


def expected_failures(_):
    reason = "scikit-learn 1.6 gives its two fits different binary labels."
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, reason) if sklearn.__version__.startswith("1.6") else {}


@parametrize_with_checks(
    [Bayes(), Bayes(covariance="diagonal")], expected_failed_checks=expected_failures
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
