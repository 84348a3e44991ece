"""BayesianLinearRegression, against the closed forms of the normal-inverse-gamma posterior."""

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.integrate import quad
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastreg import BayesianLinearRegression
from fastreg.exceptions import ConvergenceWarning

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) + np.array([0, 5, -2])
Y = 3 + X @ [1, -0.5, 0] + RNG.normal(size=60)
TABLE = {"u": X[:, 0], "arm": np.repeat(list("abcdef"), 10), "v": X[:, 1], "y": Y}


def closed_form(X, y, weights, alpha, prior_mean=0.0):
    """The mean, the scale matrix, σ² and the degrees of freedom, under a flat intercept."""
    design = np.column_stack([np.ones(len(X)), X])
    precision = np.diag([0, *alpha * np.ones(X.shape[1])])
    centre = np.append(0, prior_mean * np.ones(X.shape[1]))
    covariance = np.linalg.inv(design.T * weights @ design + precision)
    mean = covariance @ (design.T @ (weights * y) + precision @ centre)
    squares = weights @ (y - design @ mean) ** 2 + (mean - centre) @ precision @ (mean - centre)
    df = weights.sum() - 1
    return mean, squares / df * covariance, squares / df, df


def assert_same(model, expected, rtol=1e-9):
    for name in ("params_", "cov_", "sigma_", "df_resid_", "log_evidence_"):
        assert_allclose(getattr(model, name), getattr(expected, name), rtol, 1e-12, err_msg=name)


def test_the_posterior_and_its_intervals(backend):
    weights, alpha, offset = np.arange(60) % 3 * 1.0, np.array([1, 2, 30.0]), X[:, 0] ** 2
    model = BayesianLinearRegression(alpha=alpha, prior_mean=0.2, backend=backend)
    model.fit(X, Y + offset, weights, offset=offset)
    mean, scale, variance, df = closed_form(X, Y, weights, alpha, 0.2)
    assert_allclose(model.params_, mean, 1e-10)
    assert_allclose(model.cov_, scale, 1e-10)
    assert_allclose([model.sigma_**2, model.df_resid_], [variance, df], 1e-10)
    assert_allclose(model.conf_int(0.9).T, stats.t.interval(0.9, df, mean, scale.diagonal() ** 0.5))
    row = np.append(1, X[0])
    for kind, noise in ("confidence", 0), ("prediction", variance):
        expected = stats.t.interval(0.9, df, row @ mean + 2, np.sqrt(row @ scale @ row + noise))
        assert_allclose(model.predict_interval(X[:1], 0.9, kind=kind, offset=2)[0], expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_mean_is_ridges(form):
    wide = np.where(np.random.default_rng(1).random((60, 90)) < 0.2, 1.0, 0.0)
    model, ridge = BayesianLinearRegression(alpha=2).fit(form(wide), Y), Ridge(2).fit(wide, Y)
    assert_allclose(model.params_, [ridge.intercept_, *ridge.coef_], atol=1e-11)


@pytest.mark.parametrize("intercept_alpha", [0.3, 1e-7])
def test_the_evidence_is_the_integral_over_the_noise(intercept_alpha):
    centred = X[:12] - X[:12].mean(axis=0)
    covariance = np.eye(12) + centred @ centred.T / 2 + 1 / intercept_alpha

    def density(log_variance):
        return stats.multivariate_normal(cov=np.exp(log_variance) * covariance).pdf(Y[:12])

    expected = np.log(quad(density, -6, 9, epsabs=0, epsrel=1e-7)[0])
    model = BayesianLinearRegression(alpha=2, intercept_alpha=intercept_alpha).fit(X[:12], Y[:12])
    assert model.log_evidence_ == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [1, 7, 25])
@pytest.mark.parametrize("intercept", [True, False])
def test_updates_equal_one_fit(backend, size, intercept):
    options = {"alpha": {"arm": 2.0}, "fit_intercept": intercept, "backend": backend}
    model = BayesianLinearRegression(**options, categorical_features="arm")
    for start in range(0, 60, size):
        model.partial_fit({k: v[start : start + size] for k, v in TABLE.items()}, "y")
    expected = BayesianLinearRegression(**options).fit(TABLE, "y")
    assert_same(model, expected)
    assert_allclose(
        model.predict_interval(TABLE | {"arm": "z"}),
        expected.predict_interval(TABLE | {"arm": "z"}),
    )


def test_forgetting_weighs_rows_by_their_age():
    model = BayesianLinearRegression(alpha=5, prior_mean=1, forgetting=0.8)
    for rows, steps in zip(np.split(np.arange(60), 3), (1, 2, 0.5), strict=True):
        model.partial_fit(X[rows], Y[rows], steps=steps)
    weights = 0.8 ** np.repeat([2.5, 0.5, 0], 20)
    assert_same(model, BayesianLinearRegression(alpha=5, prior_mean=1).fit(X, Y, weights))
    model.partial_fit(X[:9], Y[:9], steps=1e9)
    assert_same(model, BayesianLinearRegression(alpha=5, prior_mean=1).fit(X[:9], Y[:9]))


@pytest.mark.parametrize("kind", EAGER + LAZY)
def test_every_kind_of_frame(kind):
    frame, twice = frame_of(kind, TABLE), BayesianLinearRegression().fit(TABLE, "y", 2.0)
    assert_same(BayesianLinearRegression().fit(frame, "y").partial_fit(frame, "y"), twice)


def test_origins_and_the_units_of_y_do_not_matter():
    x = np.arange(60.0)[:, None]
    expected, y = BayesianLinearRegression().fit(x, Y.round(2)), Y.round(2)
    far = BayesianLinearRegression().fit(x[:30] + 1.7e12, y[:30] + 1e6)
    for row in range(30, 60):
        far.partial_fit(x[[row]] + 1.7e12, y[[row]] + 1e6)
    assert_allclose(far.predict_interval(x + 1.7e12) - 1e6, expected.predict_interval(x), 1e-7)
    assert_allclose(BayesianLinearRegression().fit(x, y * 1e-40).stderr_, expected.stderr_ * 1e-40)


def test_a_nearly_exact_fit_keeps_its_tiny_sigma():
    noise = 1e-9 * np.random.default_rng(1).normal(size=60)
    model = BayesianLinearRegression(alpha=1e-30).fit(X, X @ [1, 2, 3] + noise)
    assert model.sigma_**2 == pytest.approx(closed_form(X, noise, np.ones(60), 0)[2], rel=1e-4)


@pytest.mark.parametrize("units", [1, 1e5, [1e-4, 1, 1e4]])
def test_alpha_maximises_the_evidence(units):
    model = BayesianLinearRegression(alpha="auto").fit(X * units, Y)
    for alpha in [*(model.alpha_ * np.array([0.99, 1.01])), *10.0 ** np.arange(-12, 16)]:
        other = BayesianLinearRegression(alpha=alpha).fit(X * units, Y)
        assert other.log_evidence_ < model.log_evidence_
    assert (
        model.partial_fit(X * units, Y).alpha_
        == BayesianLinearRegression(alpha="auto").fit(X * units, Y).alpha_
    )


def test_alpha_without_an_effect_is_named():
    with pytest.warns(ConvergenceWarning, match="no upper limit"):
        BayesianLinearRegression(alpha="auto").fit([[0], [0], [1], [1]], [0, 1, 0, 1])


@pytest.mark.parametrize("n_rows", [1, 2, 10])
def test_alpha_is_not_learned_from_rows_that_seem_to_have_no_noise(n_rows):
    rng = np.random.default_rng(19)
    columns = rng.normal(size=(510, 20))
    y = columns @ rng.normal(size=20) * 2 / 20**0.5 + rng.normal(size=510)
    with pytest.warns(ConvergenceWarning, match="fitted exactly"):
        model = BayesianLinearRegression(alpha="auto").fit(columns[:n_rows], y[:n_rows])
    assert model.alpha_ == 0.1


def test_weights_that_sum_to_one_are_named():
    with pytest.warns(UserWarning, match="too few rows"):
        BayesianLinearRegression().fit(X, Y, np.full(60, 1 / 60))


@pytest.mark.slow
def test_intervals_cover():
    rng, hits = np.random.default_rng(1), []
    for _ in range(1500):
        sigma = np.exp(rng.normal(0, 3))
        columns, truth = rng.normal(size=(7, 3)), np.append(100, rng.normal(0, sigma / 2, 3))
        means = 100 + columns @ truth[1:]
        y = means + rng.normal(0, sigma, 7)
        model = BayesianLinearRegression(alpha=4).fit(columns[:6], y[:6])
        limits = [
            model.conf_int(0.9)[1],
            *(
                model.predict_interval(columns[6:], 0.9, kind=kind)[0]
                for kind in ("confidence", "prediction")
            ),
        ]
        hits.append(
            [
                low < value < high
                for (low, high), value in zip(limits, (truth[1], means[6], y[6]), strict=True)
            ]
        )
    assert_allclose(np.mean(hits, axis=0), 0.9, atol=3 * np.sqrt(0.09 / 1500))


def test_draws_follow_students_t():
    model = BayesianLinearRegression().fit(X[:6], Y[:6])
    draws = model.sample_params(20_000, random_state=0)
    assert stats.kstest((draws[:, 1] - model.params_[1]) / model.stderr_[1], "t", [5]).pvalue > 1e-3
    means = model.sample_mean(X[:2], 20_000, random_state=0)
    assert_allclose(means, draws[:, :1] + draws[:, 1:] @ X[:2].T, atol=1e-9)


def test_until_y_varies_intervals_are_infinite_and_draws_explore():
    model, arms = BayesianLinearRegression(), {"arm": ["a", "b", "new"]}
    for arm in "aab":
        model.partial_fit({"arm": arm, "reward": 0.3}, "reward")
        assert_array_equal(model.predict_interval(arms), [[-np.inf, np.inf]] * 3)
        assert len(set(model.sample_mean(arms, 99, random_state=0).argmax(axis=1))) == 3
    assert "inf" in str(model.summary())
    assert np.isfinite(model.partial_fit({"arm": "a", "reward": 1}, "reward").stderr_).all()


@pytest.mark.parametrize("n_rows", [1, 30])
def test_bad_input_is_named_and_changes_nothing(n_rows):
    model = BayesianLinearRegression().fit(X, Y)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.partial_fit(X[:n_rows], np.full(n_rows, np.nan))
    with pytest.raises(ValueError, match="too large"):
        model.partial_fit(X[:n_rows] * 1e200, Y[:n_rows])
    assert_same(model, BayesianLinearRegression().fit(X, Y), rtol=0)


@parametrize_with_checks([BayesianLinearRegression()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
