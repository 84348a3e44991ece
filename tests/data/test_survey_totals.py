"""The survey's totals of many rows, which it tallies and sums in parts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from fastreg._data import Reading, read_training
from fastreg._data.tables import survey
from fastreg._families import LOGISTIC, POISSON

RNG = np.random.default_rng(0)
N_ROWS = 45_000
X, TRIALS, WEIGHTS = np.zeros((N_ROWS, 1)), RNG.integers(0, 9, N_ROWS), RNG.integers(0, 4, N_ROWS)
COUNTS = RNG.binomial(TRIALS, 0.4)


@pytest.fixture(autouse=True)
def short_parts(monkeypatch):
    monkeypatch.setattr(survey, "_PART_ROWS", 10_000)


@pytest.mark.parametrize("weights", [None, WEIGHTS / 4])
@pytest.mark.parametrize("dtype", ["i8", "u1", "f4", "f8"])
def test_the_constants_of_counts(dtype, weights):
    y, w = COUNTS.astype(dtype), np.ones(N_ROWS) if weights is None else weights
    totals = read_training(X, y, Reading(POISSON.distribution), weights=weights).totals
    assert_allclose(totals.response, w @ COUNTS)
    assert_allclose(totals.log_constant, w @ (stats.poisson.logpmf(COUNTS, 1) + 1))
    at_best = w @ stats.poisson.logpmf(COUNTS, COUNTS)
    assert_allclose(totals.log_constant + totals.saturated, at_best)

    roles = {"weights": weights, "trials": TRIALS.astype(dtype)}
    totals = read_training(X, y, Reading(LOGISTIC.distribution), **roles).totals
    at_best = w @ stats.binom.logpmf(COUNTS, TRIALS, COUNTS / TRIALS.clip(min=1))
    assert_allclose(totals.log_constant + totals.saturated, at_best)
    assert totals.n_rows == np.count_nonzero(w * TRIALS)


def test_a_fraction_is_not_rounded():
    y = np.append(COUNTS[1:], 0.5)
    assert read_training(X, y, Reading(POISSON.distribution)).totals.response == y.sum()


@pytest.mark.parametrize(
    "y", [np.sort(COUNTS), COUNTS + 0.0, np.sort(COUNTS > 0), -COUNTS.clip(0, 1)]
)
def test_classes_that_begin_late(y):
    data = read_training(X, y, Reading(LOGISTIC.distribution, classes=True), weights=WEIGHTS)
    classes, codes = np.unique(y, return_inverse=True)
    assert_array_equal(data.schema.classes, classes)
    assert_array_equal(data.totals.class_weights, np.bincount(codes, WEIGHTS))


def test_the_first_bad_row_is_named():
    y = COUNTS.copy()
    y[[25_000, 44_999]] = -1
    with pytest.raises(ValueError, match="negative, but is -1 at row 25000"):
        read_training(X, y, Reading(POISSON.distribution))
