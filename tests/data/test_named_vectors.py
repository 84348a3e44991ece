"""Frequency weights and groups that a fit was given by name are read again."""

import numpy as np
import pytest
from data_kinds import computed, frame_of
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn.base import clone

import fastreg

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

RNG = np.random.default_rng(0)
SHOP, X = np.arange(120) // 4, RNG.normal(size=120)
COLUMNS = {
    "x": X,
    "y": X * (SHOP % 2) * 2 + RNG.normal(size=120),
    "won": 1 * (RNG.logistic(X) > 0),
    "how many": RNG.integers(6, size=120) * (SHOP > 0),
    "shop": SHOP,
}
FRAME = pd.DataFrame(COLUMNS)
EXPANDED = FRAME.loc[FRAME.index.repeat(FRAME["how many"])].drop(columns="how many")
FREQUENTIST = [fastreg.LinearRegression, fastreg.LogisticRegression, fastreg.PoissonRegression]


@pytest.mark.parametrize("kind", ["pandas", "lazy", "dask"])
@pytest.mark.parametrize("estimator", FREQUENTIST)
def test_frequencies_count_after_the_fit(estimator, kind):
    model, frame = estimator(formula="won ~ x", weight_kind="frequency"), frame_of(kind, COLUMNS)
    found, expected = clone(model).fit(FRAME, sample_weight="how many"), model.fit(EXPANDED)
    assert_allclose(found.score(frame), expected.score(EXPANDED))
    assert_allclose(found.score(frame, sample_weight=1), expected.score(FRAME))
    assert_allclose(found.score(EXPANDED), expected.score(EXPANDED))
    assert_allclose(
        found.marginal_effects(frame).estimate, expected.marginal_effects(EXPANDED).estimate
    )
    assert_allclose(
        found.with_covariance(frame, cov_type="HC1").stderr_,
        expected.with_covariance(EXPANDED, cov_type="HC1").stderr_,
    )


def test_precisions_are_not_read_unasked():
    model = fastreg.LinearRegression(formula="y ~ x").fit(FRAME, sample_weight="how many")
    assert model.score(FRAME) == model.score(FRAME.drop(columns="how many"))


@pytest.mark.parametrize(
    "model",
    [
        fastreg.LinearRegression(formula="won ~ x", weight_kind="frequency"),
        fastreg.BayesianLogisticRegression(formula="won ~ x"),
    ],
)
def test_updates_read_them_after_a_save(model, tmp_path):
    clone(model).fit(FRAME, sample_weight="how many").save(tmp_path / "model")
    found = fastreg.load(tmp_path / "model").partial_fit(EXPANDED).partial_fit(FRAME)
    expected = clone(model).fit(EXPANDED).partial_fit(EXPANDED).partial_fit(EXPANDED)
    assert_allclose(found.params_, expected.params_, rtol=1e-6)


@pytest.mark.parametrize("kind", ["pandas", "lazy", "dask"])
def test_a_group_pools_its_weighted_evidence(kind):
    model = fastreg.RegressionMixture(formula="y ~ x", random_state=0)
    model.fit(FRAME, sample_weight="how many", group="shop")
    means = model.intercept_ + X[:, None] * model.coef_.T
    rows = stats.norm.logpdf(COLUMNS["y"][:, None], means, model.sigma_)
    evidence = (COLUMNS["how many"][:, None] * rows).reshape(30, 4, 2).sum(axis=1)
    found = model.responsibilities(frame_of(kind, COLUMNS))
    expected = softmax(evidence + np.log(model.weights_), axis=1)[SHOP]
    assert_allclose(computed(found, ["responsibility_0", "responsibility_1"]), expected, atol=1e-12)
    assert_allclose(model.score(FRAME) * len(EXPANDED), model.log_likelihood_)
    alone = softmax(rows + np.log(model.weights_), axis=1)
    assert_allclose(model.responsibilities(FRAME.drop(columns="shop")), alone)
