"""Small updates of a full posterior, and a Thompson draw for each request."""

import numpy as np
import pytest
from data_kinds import LAZY, computed, frame_of
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit, logit

from fastreg import BayesianLinearRegression, BayesianLogisticRegression
from fastreg._bayes.few_rows import FewRows
from fastreg._solvers.cholesky import Cholesky

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 15))
Y = RNG.logistic(X[:, 0]) > 0
TABLE = {"advert": RNG.choice(list("abc"), 200), "price": X[:, 0] + 3, "y": Y}
MODELS = {
    "full": BayesianLogisticRegression,
    "diagonal": lambda **options: BayesianLogisticRegression(covariance="diagonal", **options),
    "linear": BayesianLinearRegression,
}


def linear_predictors(model, rows, n_samples=1, **options):
    if isinstance(model, BayesianLinearRegression):
        return model.sample_mean(rows, n_samples, **options)
    return logit(model.sample_proba(rows, n_samples, **options))


@pytest.mark.parametrize(("n_rows", "trials"), [(1, 1), (1, 5000), (6, 1), (6, 300)])
def test_a_small_update_is_laplaces_and_inverts_no_matrix(monkeypatch, n_rows, trials):
    model = BayesianLogisticRegression().fit(X, Y)
    mean, precision, before = model.params_, np.linalg.inv(model.cov_), model.log_evidence_
    rows, counts = np.column_stack([np.ones(n_rows), X[:n_rows]]), trials * ~Y[:n_rows]

    def objective(coef):
        eta, pull = rows @ coef + 0.2, precision @ (coef - mean)
        value = (trials * np.logaddexp(0, eta) - counts * eta).sum() + pull @ (coef - mean) / 2
        return value, rows.T @ (trials * expit(eta) - counts) + pull

    def hessian(coef):
        means = expit(rows @ coef + 0.2)
        return precision + rows.T * (trials * means * (1 - means)) @ rows

    mode = minimize(objective, mean, jac=True, hess=hessian, method="trust-exact", tol=1e-11)
    with monkeypatch.context() as patch:
        patch.delattr(Cholesky, "inverse"), patch.delattr(Cholesky, "of")
        model.partial_fit(X[:n_rows], counts, trials=trials, offset=0.2)
        few = model.predict_interval(X[:2], offset=0)
    assert_allclose(model.params_, mode.x, atol=1e-7)
    assert_allclose(model.cov_, np.linalg.inv(hessian(mode.x)), atol=1e-8)
    volume = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(hessian(mode.x))[1]
    assert model.log_evidence_ - before == pytest.approx(volume / 2 - mode.fun, abs=1e-6)
    assert_allclose(few, model.predict_interval(X, offset=0)[:2], 1e-11)


@pytest.mark.parametrize("options", [{}, {"degree": 3}, {"formula": "y ~ advert * price"}])
def test_small_updates_equal_general_ones(monkeypatch, options):
    def streamed():
        model = BayesianLogisticRegression(**options).fit(TABLE | {"price": X[:, 0] + 300}, "y")
        for row in range(30):
            advert = "abcdef"[row % 6]
            model.partial_fit({"advert": advert, "price": X[row, 1] + 300, "y": Y[row]}, "y")
        return model.predict_interval(TABLE | {"price": X[:, 0] + 300, "advert": "e"})

    found = streamed()
    monkeypatch.setattr(FewRows, "of", lambda *_: None)
    assert_allclose(found, streamed(), 1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_each_request_has_its_own_draw_from_the_posterior(name):
    model = MODELS[name](alpha=4.0).fit(TABLE, "y")
    candidates = {"advert": ["a", "a", "b", "new"], "price": [3.0, 3.0, 1.0, 3.0]}
    requests = {key: values * 4000 for key, values in candidates.items()}
    requests["request"] = np.arange(16_000) // 4
    own = linear_predictors(model, requests, 2, group="request", random_state=0).reshape(2, -1, 4)
    shared = linear_predictors(model, candidates, 4000, random_state=1)

    assert_allclose(own[..., 0], own[..., 1])
    for weights in [*np.eye(4), [1, 0, -1, 0]]:
        assert stats.ks_2samp(own[0] @ weights, shared @ weights).pvalue > 1e-3
    for pair in (own[0, 1:, 3], own[0, :-1, 3]), own[..., 0]:
        assert abs(np.corrcoef(pair)[0, 1]) < 4 / np.sqrt(4000)


def test_diagonal_draws_are_those_of_sample_params_or_of_the_prior():
    model = MODELS["diagonal"](alpha=4.0).fit(TABLE, "y")
    params = model.sample_params(9000, random_state=0)
    rows = {"advert": ["c", "x", "y"], "price": 2}
    drawn = (
        linear_predictors(model, rows, 9000, random_state=0) - (params @ [1, 0, 0, 0, 2])[:, None]
    )
    assert_allclose(drawn[:, 0], params[:, 3], atol=1e-9)
    assert_allclose(np.cov(drawn[:, 1:].T), np.eye(2) / 4, atol=0.015)
    assert_allclose(np.cov(params.T), model.cov_, atol=0.05 * model.cov_.max())
    with pytest.raises(ValueError, match="level 'x'"):
        MODELS["diagonal"](unknown_levels="raise").fit(TABLE, "y").sample_proba(rows)


@pytest.mark.parametrize("kind", LAZY)
@pytest.mark.parametrize("name", ["full", "diagonal"])
def test_a_request_keeps_its_draw_across_partitions(name, kind):
    model = MODELS[name]().fit(TABLE, "y")
    rows = {"advert": list("abcxy") * 6, "price": X[:30, 0], "request": list("pqr") * 10}
    expected = model.sample_proba(rows, 2, group="request", random_state=0)
    found = model.sample_proba(frame_of(kind, rows), 2, group="request", random_state=0)
    found = computed(found, ["sample_0", "sample_1"])
    assert_allclose(found if kind == "batches" else found.T, expected)


@pytest.mark.parametrize("name", MODELS)
def test_requests_of_an_array(name):
    model, rows = MODELS[name]().fit(X, Y), X[[0, 0, 0]]
    (drawn,) = linear_predictors(model, rows, group=[7, 5, 7], random_state=0)
    assert drawn[0] == pytest.approx(drawn[2]) != drawn[1]
    with pytest.raises(ValueError, match="NaN or null at row 0"):
        linear_predictors(model, rows * np.nan, group=[7, 5, 7])
