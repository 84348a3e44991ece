import mpmath
import numpy as np
import pytest
from data_kinds import frame_of
from scipy.special import expit, logit
from textbook import with_ones

from fastreg import LogisticRegression
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning


def newton_step(model, X, y, trials=1, offset=0):
    """The step that Firth's modified score asks for, in standard errors."""
    X = with_ones(X)
    p = expit(X @ model.params_ + offset)
    W = trials * p * (1 - p)
    inverse = np.linalg.inv(X.T @ (W[:, None] * X))
    leverage = W * ((X @ inverse) * X).sum(axis=1)
    np.testing.assert_allclose(model.stderr_, np.sqrt(inverse.diagonal()), rtol=1e-8)
    return inverse @ X.T @ (y - trials * p + leverage * (0.5 - p)) / model.stderr_


def test_a_saturated_model_adds_half_to_each_cell(backend):
    successes, trials = np.array([0, 3, 7, 1]), np.array([5, 9, 7, 1])
    model = LogisticRegression(firth=True, fit_intercept=False, backend=backend)
    model.fit(np.eye(4), successes, trials=trials)
    np.testing.assert_allclose(model.params_, logit((successes + 0.5) / (trials + 1)), rtol=1e-9)


def test_the_penalised_likelihood_is_stationary_in_high_precision(backend):
    x, y = [-3, -2, -1, 1, 2, 4], [0, 0, 0, 1, 1, 1]

    def penalised(a, b):
        p = [1 / (1 + mpmath.exp(-a - b * value)) for value in x]
        m = [sum(q * (1 - q) * v**k for q, v in zip(p, x, strict=True)) for k in range(3)]
        likelihood = sum(mpmath.log(q if hit else 1 - q) for q, hit in zip(p, y, strict=True))
        return likelihood + mpmath.log(m[0] * m[2] - m[1] ** 2) / 2

    def gradient(a, b):
        return [mpmath.diff(penalised, (a, b), order) for order in ((1, 0), (0, 1))]

    with mpmath.workdps(30):
        expected = [float(value) for value in mpmath.findroot(gradient, (0, 0.7))]
    model = LogisticRegression(firth=True, backend=backend).fit(np.c_[x], y)
    np.testing.assert_allclose(model.params_, expected, rtol=1e-8)
    assert model.converged_
    assert not model.separated_
    assert "Firth" in str(model.summary())


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "noise"),
    [(20, 1, 0), (30, 12, 0), (200, 5, 0), (200, 5, 1), (20_000, 3, 0), (20_000, 3, 1)],
)
def test_the_modified_score_vanishes(backend, n_rows, n_columns, noise):
    rng = np.random.default_rng(3)
    X, offset = rng.normal(size=(n_rows, n_columns)), rng.normal(size=n_rows) / 4
    y = X.sum(axis=1) + noise * rng.logistic(size=n_rows) > 0.5
    model = LogisticRegression(firth=True, backend=backend).fit(X, y, offset=offset)
    assert np.abs(newton_step(model, X, y, offset=offset)).max() < 1e-8


def test_weights_and_trials_equal_repeated_rows(backend):
    x, successes, trials = np.arange(5.0), np.uint8([0, 0, 2, 30, 4]), np.uint8([3, 1, 4, 30, 4])
    weights = np.uint8([1, 2, 0, 10, 1])
    counts = np.r_[successes, trials - successes] * np.tile(weights, 2).astype(int)
    X, y = np.tile(x, 2)[:, None], np.repeat([1, 0], 5)
    model = LogisticRegression(firth=True, backend=backend)
    expected = model.fit(np.repeat(X, counts, axis=0), np.repeat(y, counts)).conf_int()
    np.testing.assert_allclose(model.fit(X, y, counts).conf_int(), expected, rtol=1e-7)
    model.fit(X[:5], successes, weights, trials=trials)
    np.testing.assert_allclose(model.conf_int(), expected, rtol=1e-7)


@pytest.mark.parametrize("kind", ["pandas", "lazy", "dask"])
def test_it_cures_what_the_warning_names(kind):
    rng = np.random.default_rng(4)
    x, rare = np.round(rng.normal(0, 100, 200)), np.arange(200) < 5
    y = (rng.logistic(x / 100) > 0) & ~rare
    columns = {"x": x + 1.7e12, "g": np.where(rare, "rare", "common"), "copy": x * 1e-8, "y": y}
    with pytest.warns(SeparationWarning, match=r"'g\[rare\]'.*firth=True.*alpha"):
        LogisticRegression().fit(frame_of("pandas", columns).drop(columns="copy"), "y")
    with pytest.warns(RankWarning, match="copy"):
        model = LogisticRegression(firth=True).fit(frame_of(kind, columns), "y")
    expected = LogisticRegression(firth=True).fit(np.c_[x, rare], y)
    assert np.abs(newton_step(expected, np.c_[x, rare], y)).max() < 1e-8
    np.testing.assert_allclose(model.conf_int()[1:3], expected.conf_int()[1:], rtol=1e-6)


def test_refusals():
    X, y = np.c_[np.arange(6)], np.arange(6)
    with pytest.raises(ValueError, match="multinomial"):
        LogisticRegression(firth=True).fit(X, y % 3)
    with pytest.raises(ValueError, match="choose one"):
        LogisticRegression(firth=True, alpha=1).fit(X, y % 2)
    with pytest.raises(ValueError, match="far too small"):
        LogisticRegression(firth=True).fit(X, y % 2).with_covariance(X, y % 2, cov_type="HC0")
    with pytest.warns(ConvergenceWarning):
        LogisticRegression(firth=True, max_iter=1).fit(X, y > 2)
