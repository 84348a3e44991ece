"""Rows without weight or trials change nothing, whatever they hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone

import fastreg

rng = np.random.default_rng(0)
X, OFFSET, TRIALS = rng.normal(size=(200, 2)), rng.normal(size=200) / 10, np.full(200, 20)
ETA = rng.choice([-1, 1], 200) * (1 + X[:, 0]) + X[:, 1]
RESPONSES = {
    "real": 3 * ETA + rng.normal(size=200),
    "class": rng.binomial(1, expit(ETA)),
    "count": rng.poisson(np.exp(ETA / 2 + 1)),
    "successes": rng.binomial(TRIALS, expit(ETA)),
}


def mixture(**options):
    return fastreg.RegressionMixture(2, n_init=4, random_state=0, backend="numpy", **options)


def assert_unmoved(model, response, by, n_masked=600):
    y = RESPONSES[response]
    counts = {"trials": TRIALS} if response == "successes" else {}
    expected = clone(model).fit(X, y, offset=OFFSET, **counts)

    def padded(values, wild):
        return np.concatenate([np.full((n_masked, *values.shape[1:]), wild), values])

    masks = {name: padded(values, 20) for name, values in counts.items()}
    masks[by] = padded(counts.get(by, np.ones(len(y))), 0)
    wild_y = 1e12 if response in ("real", "count") else 0
    found = clone(model).fit(
        padded(X, 1e12), padded(y, wild_y), offset=padded(OFFSET, -9999), **masks
    )
    for name in ("coef_", "intercept_", "stderr_", "membership_params_"):
        if name in vars(expected):
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-4, atol=1e-4)
    return found, expected


CASES = [
    (fastreg.LinearRegression(), "real"),
    (fastreg.LogisticRegression(), "class"),
    (fastreg.PoissonRegression(), "count"),
    (fastreg.GradientDescentRegressor(random_state=0), "real"),
    (fastreg.GradientDescentClassifier(random_state=0), "class"),
    (mixture(), "real"),
    (mixture(family="poisson"), "count"),
]
COUNTED = [
    fastreg.LogisticRegression(),
    fastreg.LogisticRegression(firth=True),
    fastreg.BayesianLogisticRegression(),
    fastreg.BayesianLogisticRegression(method="variational"),
    mixture(family="logistic"),
    mixture(family="logistic", membership="local"),
]


@pytest.mark.parametrize(("model", "response"), CASES)
def test_rows_of_weight_zero(model, response):
    assert_unmoved(model, response, "sample_weight")


@pytest.mark.parametrize("by", ["sample_weight", "trials"])
@pytest.mark.parametrize("model", COUNTED)
def test_masked_rows_of_counts(model, by):
    assert_unmoved(model, "successes", by)


@pytest.mark.slow
def test_rows_that_count_are_found_where_a_sample_misses_them(backend):
    model = fastreg.PoissonRegression(backend=backend)
    assert_unmoved(model, "count", "sample_weight", n_masked=1_500_000)


@pytest.mark.parametrize(
    "model", [fastreg.LogisticRegression(weight_kind="frequency"), mixture(family="logistic")]
)
def test_rows_without_trials_are_not_observations(model):
    found, expected = assert_unmoved(model, "successes", "trials")
    assert found.bic_ == pytest.approx(expected.bic_)
