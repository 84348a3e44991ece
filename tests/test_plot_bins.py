"""The numbers in calibration curves and binned residuals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

import fastreg
from fastreg import plot

pytest.importorskip("matplotlib")
from matplotlib.figure import Figure

RNG = np.random.default_rng(0)
X, YEARS = RNG.normal(size=(400, 1)), RNG.uniform(0.5, 3, 400)
COUNTS = RNG.poisson(YEARS * np.exp(X[:, 0] / 2) * RNG.gamma(2, 0.5, 400))
Z = stats.norm.ppf(0.975)


def drawn(picture, *arguments, **options):
    """The points' x, y, lower and upper limits, from left to right."""
    ax = picture(*arguments, ax=Figure().subplots(), **options)
    points = np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() != "None"])
    limits = np.vstack([part.get_segments() for part in ax.collections])[..., 1]
    return np.hstack([points, limits])[np.argsort(points[:, 0])].T


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson"},
        {"family": "negative_binomial"},
        {"family": "tweedie", "power": 1.5},
        {"family": "gamma"},
        {"family": "poisson", "alpha": 5.0, "l1_ratio": 1},
    ],
)
def test_means_respect_offsets_and_weights(options):
    y, weights = COUNTS + (options["family"] == "gamma"), 1.0 + np.arange(400) % 3
    vectors = {"offset": np.log(YEARS), "sample_weight": weights}
    model = fastreg.GeneralizedLinearRegression(**options).fit(X, y, **vectors)
    predicted, observed, *limits = drawn(plot.calibration, model, X, y, n_bins=4, **vectors)

    means = model.predict(X, offset=np.log(YEARS))
    means, y, w = (each[np.argsort(means)].reshape(4, -1) for each in (means, y, weights))
    assert_allclose([predicted, observed], [np.average(each, 1, w) for each in (means, y)])
    centred = y - means - (observed - predicted)[:, None]
    count = w.sum(1) ** 2 / (w**2).sum(1)
    variance = ((w * centred) ** 2).sum(1) / w.sum(1) ** 2 * count / (count - 1)
    for sign, limit in zip([-1, 1], limits, strict=True):  # where the score test just rejects
        assert_allclose((limit - observed) / np.sqrt(variance * limit / observed), sign * Z)


def test_frequency_weights_are_repeated_counts():
    repeats = 1 + np.arange(400) % 3
    model = fastreg.PoissonRegression(weight_kind="frequency").fit(X, COUNTS, repeats)
    assert_allclose(
        drawn(plot.calibration, model, X, COUNTS, sample_weight=repeats),
        drawn(plot.calibration, model, X.repeat(repeats, axis=0), COUNTS.repeat(repeats)),
    )


def test_a_bin_of_zeros_has_poisson_s_interval():
    model = fastreg.PoissonRegression().fit(X, COUNTS)
    _, _, lower, upper = drawn(plot.calibration, model, X, 0 * COUNTS, n_bins=4)
    assert_allclose([lower, upper], [[0] * 4, [Z**2 / 100] * 4], atol=1e-15)


def test_instrumented_means_have_the_usual_standard_errors():
    price = YEARS + X[:, 0] ** 2
    model = fastreg.IVRegression().fit(X, COUNTS, endogenous=price, instruments=YEARS)
    found = drawn(plot.calibration, model, X, COUNTS, endogenous=price, n_bins=2)
    means = model.predict(X, endogenous=price)
    means, y = (each[np.argsort(means)].reshape(2, -1) for each in (means, COUNTS))
    half = Z * stats.sem(y - means, axis=1)
    assert_allclose(found, [means.mean(1), y.mean(1), y.mean(1) - half, y.mean(1) + half])


@pytest.mark.parametrize("kind", [fastreg.LogisticRegression, fastreg.LinearRegression])
def test_a_rare_outcome_gets_binned_residuals(kind):
    sizes, events = np.array([4000, 1000, 500]), np.array([8, 17, 30])
    x = np.repeat([0.0, 1, 2], sizes)[:, None]
    y = np.concatenate([np.arange(n) < k for n, k in zip(sizes, events, strict=True)]).astype(int)
    model = kind().fit(x, y)
    means = getattr(model, "predict_proba", model.predict)([[0], [1], [2]]).reshape(3, -1)[:, -1]
    limits = np.array(proportion_confint(events, sizes, method="wilson"))
    expected = [means, events / sizes - means, *(limits - means)]
    assert_allclose(drawn(plot.residuals, model, x, y), expected)


def test_only_a_rare_class_gets_a_logarithmic_axis():
    x = RNG.normal(size=(5000, 1))
    for cut, scale in (6, "symlog"), (1.5, "linear"), (-6, "logit"):
        y = 2 * x[:, 0] + RNG.logistic(size=5000) > cut
        model = fastreg.LogisticRegression().fit(x, y)
        assert plot.residuals(model, x, y, ax=Figure().subplots()).get_xscale() == scale
