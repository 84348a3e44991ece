"""95% intervals cover the truth in 95% of simulated data sets, within sampling error."""

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit, ndtr
from scipy.stats import poisson
from textbook import ESTIMATORS, response

from fastreg import LinearRegression, LogisticRegression, PoissonRegression

pytestmark = pytest.mark.slow
REPEATS, SLOPE = 500, 0.5


def assert_covers(trial):
    """`trial(rng)` gives an interval and the truth."""
    rng = np.random.default_rng(7)
    share = np.mean([low <= truth <= high for (low, high), truth in map(trial, [rng] * REPEATS)])
    assert abs(share - 0.95) < 3 * (0.95 * 0.05 / REPEATS) ** 0.5


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("linear", {"cov_type": "HC3"}),
        ("binomial", {}),
        ("poisson", {}),
        ("multinomial", {"cov_type": "HC1"}),
        ("logistic", {"firth": True}),
    ],
)
def test_independent_rows(family, parameters):
    def trial(rng):
        x = rng.normal(size=300)
        model = ESTIMATORS[family](**parameters).fit(x[:, None], **response(family, SLOPE * x, rng))
        return model.conf_int().reshape(-1, 2)[1], SLOPE

    assert_covers(trial)


def test_clustered_counts():
    def trial(rng):
        cluster = rng.integers(200, size=1000)
        x, noise = (rng.normal(size=(2, 200))[:, cluster] + rng.normal(size=(2, 1000))) / 2**0.5
        y = poisson.ppf(ndtr(noise), np.exp(SLOPE * x))
        model = PoissonRegression(cov_type="cluster").fit(x[:, None], y, cluster=cluster)
        return model.conf_int()[1], SLOPE

    assert_covers(trial)


def test_two_way_clusters():
    def trial(rng):
        firm, year = rng.integers(80, size=(2, 1500))
        effects = rng.normal(size=(2, 2, 80))
        x, noise = effects[0][:, firm] + effects[1][:, year] + rng.normal(size=(2, 1500))
        model = LinearRegression(cov_type="cluster")
        return model.fit(x[:, None], SLOPE * x + noise, cluster=[firm, year]).conf_int()[1], SLOPE

    assert_covers(trial)


def test_a_long_series():
    # Bartlett's weights understate the variance, by a share that falls as rows and lags grow.
    def trial(rng):
        x, noise = lfilter([1], [1, -0.6], rng.normal(size=(2, 12_000)))
        model = LinearRegression(cov_type="HAC", hac_lags=60).fit(x[:, None], SLOPE * x + noise)
        return model.conf_int()[1], SLOPE

    assert_covers(trial)


def test_a_new_row_of_a_small_fit():
    def trial(rng):
        x = rng.normal(size=(8, 1))
        y = SLOPE * x[:, 0] + rng.normal(size=8)
        return LinearRegression().fit(x[1:], y[1:]).predict_interval(x[:1])[0], y[0]

    assert_covers(trial)


def test_a_marginal_effect():
    x = np.linspace(-2, 3, 400)[:, None]
    p = expit(x - x**2 / 4)

    def trial(rng):
        model = LogisticRegression(degree=2).fit(x, rng.binomial(1, p[:, 0]))
        table = model.marginal_effects(x).to_dict()["coefficients"]
        return (table["lower"][0], table["upper"][0]), np.mean(p * (1 - p) * (1 - x / 2))

    assert_covers(trial)
