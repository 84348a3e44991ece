import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks
from textbook import with_ones

from fastreg import PoissonRegression

sm = pytest.importorskip("statsmodels.api")


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HAC"])
def test_randhie_agrees_with_statsmodels(backend, cov_type):
    data, lags = sm.datasets.randhie.load(), 5 if cov_type == "HAC" else None
    X, y = data.exog, data.endog
    model = PoissonRegression(cov_type=cov_type, hac_lags=lags, backend=backend).fit(X, y)
    robust = {"cov_type": cov_type} | ({"cov_kwds": {"maxlags": lags}} if lags else {})
    peer = sm.Poisson(y, sm.add_constant(X)).fit(disp=0, tol=1e-13, **robust)
    assert_allclose(model.params_, peer.params, rtol=1e-8)
    assert_allclose(model.stderr_, peer.bse, rtol=1e-8)
    found = [model.log_likelihood_, model.aic_, model.bic_]
    assert_allclose(found, [peer.llf, peer.aic, peer.bic], rtol=1e-8)


def test_rates_agree_with_statsmodels(backend):
    rng = np.random.default_rng(0)
    X, offset, counts = rng.normal(size=(90, 2)), rng.normal(size=90), rng.integers(1, 4, 90)
    y = rng.poisson(np.exp(1 + X[:, 0] / 2 + offset))
    model = PoissonRegression(weight_kind="frequency", backend=backend)
    model.fit(X, y, counts, offset=offset)
    peer = sm.GLM(y, with_ones(X), sm.families.Poisson(), offset=offset, freq_weights=counts)
    peer = peer.fit(method="newton", tol=1e-13)
    found = [model.log_likelihood_, model.deviance_, model.null_deviance_, model.df_resid_]
    assert_allclose(found, [peer.llf, peer.deviance, peer.null_deviance, peer.df_resid], rtol=1e-8)
    expected = peer.get_prediction(with_ones(X), offset=offset).conf_int()
    assert_allclose(model.predict_interval(X, offset=offset), expected, rtol=1e-8)
    summary = model.summary(exponentiate=True)
    assert "rate ratio" in str(summary)
    assert_allclose(summary.to_dict()["coefficients"]["upper"], np.exp(peer.conf_int()[:, 1]))


@pytest.mark.parametrize(("y", "message"), [([0, 0, 0], "zero"), ([1, 2, -1], "negative.*row 2")])
def test_counts_that_have_no_fit_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        PoissonRegression().fit([[0], [1], [2]], y)


@parametrize_with_checks([PoissonRegression()])
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.SeparationWarning")
def test_estimator_checks(estimator, check):
    check(estimator)
