"""Batches without a success, or without a failure, under the default vague intercept."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastreg import BayesianLogisticRegression as Bayes

N = 1000
NORMAL = np.random.default_rng(0).normal(size=(N, 10))
TABLES = {
    "levels": pd.DataFrame({"shop": list("vwxyz") * (N // 5)}),
    "ten columns": NORMAL,
    "large units": NORMAL[:, :2] * [15, 1e5] + [40, 1.7e9],
}


@pytest.mark.parametrize("outcome", [0, 1])
@pytest.mark.parametrize("table", TABLES)
def test_the_unseen_outcome_is_rare_and_later_rows_can_show_it(backend, table, outcome):
    X, rng = TABLES[table], np.random.default_rng(1)
    model = Bayes(backend=backend).partial_fit(X, np.full(N, outcome))
    assert model.predict_proba(X)[:, 1 - outcome].mean() < 0.01
    assert np.median(abs(model.predict_interval(X) - outcome).max(axis=1)) < 0.02
    assert np.quantile(abs(model.sample_proba(X, 100, random_state=0) - outcome), 0.95) < 0.01
    model.set_params(predictive="quadrature")
    assert model.predict_proba(X)[:, 1 - outcome].sum() == pytest.approx(0.5)

    rare = rng.random((10, N)) < 0.02
    for day in rare:
        model.partial_fit(X, np.where(day, 1 - outcome, outcome))
    assert model.predict_proba(X)[:, 1 - outcome].mean() == pytest.approx(rare.mean(), rel=0.15)


def test_counts_weights_and_rows_agree():
    X, zeros = NORMAL[:10, :2], np.zeros(10, int)
    rows = Bayes().partial_fit(X.repeat(50, axis=0), zeros.repeat(50))
    for name in ("trials", "sample_weight"):
        model = Bayes().partial_fit(X, zeros, **{name: np.full(10, 50)})
        assert_allclose(model.params_, rows.params_, rtol=1e-6, atol=1e-8)
        assert_allclose(model.cov_, rows.cov_, rtol=1e-6, atol=1e-8)


def test_a_batch_after_everything_is_forgotten():
    X = NORMAL[:, :2]
    model = Bayes(forgetting=0.5).fit(X, NORMAL[:, 2] > 0)
    assert model.partial_fit(X, np.zeros(N, bool), steps=100).predict_proba(X)[:, 1].mean() < 0.01


def test_failures_never_raise_a_low_prior():
    model = Bayes(prior_mean={"Intercept": -20}, intercept_alpha=0.04)
    assert model.partial_fit(NORMAL[:10, :1], np.zeros(10, int)).intercept_ <= -20
