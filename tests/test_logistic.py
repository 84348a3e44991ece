import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.utils.estimator_checks import parametrize_with_checks
from textbook import response, with_ones

from fastreg import LogisticRegression
from fastreg.exceptions import SeparationWarning

sm = pytest.importorskip("statsmodels.api")


@pytest.fixture(scope="module")
def fair():
    data = sm.datasets.fair.load()
    return data.exog, data.endog > 0


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_fair_agrees_with_statsmodels(backend, fair, cov_type):
    X, y = fair
    model = LogisticRegression(cov_type=cov_type, backend=backend).fit(X, y)
    peer = sm.Logit(y, sm.add_constant(X)).fit(disp=0, tol=1e-13, cov_type=cov_type)
    assert_allclose(model.params_, peer.params, rtol=1e-8)
    assert_allclose(model.stderr_, peer.bse, rtol=1e-8)
    assert_allclose(model.pvalues_, peer.pvalues, rtol=1e-6)
    found = [model.log_likelihood_, model.aic_, model.bic_, model.null_deviance_]
    assert_allclose(found, [peer.llf, peer.aic, peer.bic, -2 * peer.llnull], rtol=1e-8)
    odds = model.summary(exponentiate=True).to_dict()["coefficients"]
    assert_allclose(odds["estimate"], np.exp(peer.params), rtol=1e-8)
    assert_allclose(np.c_[odds["lower"], odds["upper"]], np.exp(peer.conf_int()), rtol=1e-8)


def test_counts_with_an_offset_agree_with_statsmodels(backend):
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(80, 2)), rng.normal(size=80)
    y, trials = response("binomial", X[:, 0] + offset, rng).values()
    model = LogisticRegression(backend=backend).fit(X, y, offset=offset, trials=trials)
    peer = sm.GLM(np.c_[y, trials - y], with_ones(X), sm.families.Binomial(), offset=offset)
    peer = peer.fit(method="newton", tol=1e-13)
    assert_allclose(model.conf_int(), peer.conf_int(), rtol=1e-8)
    found = [model.log_likelihood_, model.deviance_, model.null_deviance_]
    assert_allclose(found, [peer.llf, peer.deviance, peer.null_deviance], rtol=1e-8)
    expected = peer.get_prediction(with_ones(X), offset=offset).conf_int(alpha=0.1)
    assert_allclose(model.predict_interval(X, 0.9, offset=offset), expected, rtol=1e-8)


def test_multinomial_agrees_with_statsmodels(backend, fair):
    X, y = fair[0].drop(columns="religious"), fair[0]["religious"]
    model = LogisticRegression(backend=backend).fit(X, y)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-13)
    assert_allclose(model.params_, peer.params.T, rtol=1e-8)
    assert_allclose(model.stderr_, peer.bse.T, rtol=1e-8)
    assert_allclose(model.predict_proba(X), peer.predict(), rtol=1e-8)
    assert model.aic_ == pytest.approx(peer.aic, rel=1e-10)
    assert not model.coef_[0].any()
    assert "4.0 against 1.0" in str(model.summary())
    with pytest.raises(ValueError, match="two classes"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="offset needs two classes"):
        model.fit(X, y, offset=y)


def test_separation_is_reported_once_and_still_predicts(backend):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X.sum(axis=1) > 0
    with pytest.warns(SeparationWarning, match="'x0', 'x1'.*firth=True or alpha") as caught:
        model = LogisticRegression(backend=backend).fit(X, y)
    assert len(caught) == 1
    assert not model.converged_
    assert np.isfinite(model.params_).all()
    assert np.isnan(model.stderr_[1:]).all()
    assert (model.predict(X) == y).all()
    assert "SeparationWarning" in str(model.summary())
    with pytest.raises(ValueError, match="no standard error"):
        model.wald_test("x0")
    with pytest.raises(ValueError, match="separated"):
        model.predict_interval(X)


def test_a_linear_predictor_of_minus_100_is_no_separation(backend):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=300), -100, -120]
    y = rng.logistic(x) > 0
    model = LogisticRegression(backend=backend, cov_type="HC3").fit(x[:, None], y)
    expected = LogisticRegression(cov_type="HC3").fit(x[:300, None], y[:300])
    assert_allclose(model.conf_int(), expected.conf_int(), rtol=1e-8)


def test_sorted_rows_and_a_rare_level_reach_the_optimum(backend):
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120_000, 8))
    y = np.sort(rng.random(len(X)) < 0.2)
    X[:, 0] += y
    rare = np.isin(np.arange(len(X)), [1000, 1001, len(X) - 1000])
    frame = pd.DataFrame(X).add_prefix("x").assign(level=pd.Categorical(rare))
    model = LogisticRegression(backend=backend).fit(frame, y)
    design = with_ones(np.column_stack([X, rare]))
    step = model.cov_ @ design.T @ (y - expit(design @ model.params_))
    assert np.abs(step / model.stderr_).max() < 1e-8


_NO_OPTIMUM = "Its data has more columns than rows, and so no maximum-likelihood estimate."


@parametrize_with_checks(
    [LogisticRegression()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": _NO_OPTIMUM
        for kind in ("dense", "sparse")
    },
)
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning")
def test_estimator_checks(estimator, check):
    check(estimator)
