import mpmath
import numpy as np
import pytest
from data_kinds import computed, frame_of
from numpy.testing import assert_allclose
from sklearn.datasets import make_regression
from sklearn.utils.estimator_checks import parametrize_with_checks
from textbook import with_ones

from fastreg import LinearRegression

sm = pytest.importorskip("statsmodels.api")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3))
    return X, X @ [1, 0.2, 0] + rng.normal(size=120) * np.exp(X[:, 1] / 2), rng.uniform(1, 3, 120)


def test_the_worked_example(backend):
    X, y = make_regression(1000, 2, n_informative=2, noise=1, bias=10, random_state=42)
    model = LinearRegression(backend=backend).fit(X, y)
    assert_allclose(model.params_, [10.00156877, 40.74650082, 6.62076534], rtol=0, atol=5e-9)
    assert_allclose(model.stderr_, [0.03123574, 0.03242909, 0.03072431], rtol=0, atol=5e-9)
    assert model.sigma_ == pytest.approx(0.98562573, abs=5e-9)


def assert_agrees(model, peer):
    assert_allclose(model.params_, peer.params, rtol=1e-8)
    assert_allclose(model.stderr_, peer.bse, rtol=1e-8)
    assert_allclose(model.pvalues_, peer.pvalues, rtol=1e-7)
    assert_allclose(model.conf_int(0.9), peer.conf_int(0.1), rtol=1e-7)
    found = model.summary().to_dict()["statistics"]
    expected = {"r2": peer.rsquared, "r2_adj": peer.rsquared_adj, "sigma": peer.scale**0.5}
    expected |= {"f_statistic": peer.fvalue, "f_pvalue": peer.f_pvalue, "log_likelihood": peer.llf}
    expected |= {"aic": peer.aic + 2, "bic": peer.bic + np.log(peer.nobs)}  # sigma counts
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-8)


def test_longley_agrees_with_statsmodels(backend):
    longley = sm.datasets.longley.load()
    model = LinearRegression(backend=backend).fit(longley.exog, longley.endog)
    assert_agrees(model, sm.OLS(longley.endog, sm.add_constant(longley.exog)).fit())


def test_longley_has_ten_digits_under_hc3(backend):
    longley = sm.datasets.longley.load()
    with mpmath.workdps(60):
        X, y = mpmath.matrix(with_ones(longley.exog).tolist()), mpmath.matrix(list(longley.endog))
        influence = (X.T * X) ** -1 * X.T
        params, hat = influence * y, X * influence
        left_out = [(y - X * params)[i] / (1 - hat[i, i]) for i in range(16)]
        stderr = [float(mpmath.norm(influence[j, :] * mpmath.diag(left_out))) for j in range(7)]
    model = LinearRegression(cov_type="HC3", backend=backend).fit(longley.exog, longley.endog)
    assert_allclose(model.params_, [float(value) for value in params], rtol=1e-10)
    assert_allclose(model.stderr_, stderr, rtol=1e-10)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"])
@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_fits_agree_with_statsmodels(data, cov_type, intercept):
    X, y, weights = data
    cluster = np.arange(120) % 13 if cov_type == "cluster" else None
    keywords = {"cluster": {"groups": cluster}, "HAC": {"maxlags": 4}}.get(cov_type, {})
    model = LinearRegression(
        cov_type=cov_type, hac_lags=keywords.get("maxlags"), fit_intercept=intercept
    ).fit(X, y, weights, cluster=cluster)
    peer = sm.WLS(y, with_ones(X) if intercept else X, weights)
    assert_agrees(model, peer.fit(cov_type=cov_type, cov_kwds=keywords, use_t=True))


def test_two_way_clusters_agree_with_statsmodels(data):
    X, y, _ = data
    cluster = np.column_stack([np.arange(120) % 30, np.arange(120) // 3 % 25])
    peer = sm.OLS(y, with_ones(X)).fit(cov_type="cluster", cov_kwds={"groups": cluster}, use_t=True)
    assert_agrees(LinearRegression(cov_type="cluster").fit(X, y, cluster=cluster), peer)


def assert_same_intervals(found, expected):
    """By centre and width: a limit near zero would magnify the error of old SciPy's quantiles."""
    assert_allclose(found @ [[1, -1], [1, 1]], expected @ [[1, -1], [1, 1]], rtol=1e-8)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_intervals_agree_with_statsmodels(backend, data, cov_type):
    X, y, weights = data
    model = LinearRegression(cov_type=cov_type, backend=backend).fit(X, y, weights)
    peer = sm.WLS(y, with_ones(X), weights).fit(cov_type=cov_type, use_t=True)
    expected = peer.get_prediction(with_ones(X), weights=weights)
    found = model.predict_interval(X, 0.8, kind="confidence")
    assert_same_intervals(found, expected.conf_int(alpha=0.2))
    found = model.predict_interval(X, sample_weight=weights)
    assert_same_intervals(found, expected.conf_int(obs=True))


def test_prediction_intervals_and_weights(data):
    X, y, weights = data
    model = LinearRegression().fit(X, y, weights)
    with pytest.raises(ValueError, match="pass sample_weight"):
        model.predict_interval(X)
    with pytest.raises(ValueError, match="above 0"):
        model.predict_interval(X, sample_weight=-weights)
    with pytest.raises(ValueError, match="kind must be"):
        model.predict_interval(X, kind="mean")
    with pytest.raises(ValueError, match="level must lie"):
        model.predict_interval(X, 95, kind="confidence")
    counts = weights.astype(int)
    repeated = LinearRegression().fit(X.repeat(counts, axis=0), y.repeat(counts))
    model = LinearRegression(weight_kind="frequency").fit(X, y, counts)
    assert_allclose(model.predict_interval(X), repeated.predict_interval(X))


@pytest.mark.parametrize("kind", ["polars", "lazy", "batches", "dask"])
def test_intervals_for_every_kind_of_source(data, kind):
    X, y, weights = data
    columns = {"x": X[:, 0], "g": np.where(X[:, 1] > 0, "b", "a"), "o": X[:, 2], "w": weights}
    model = LinearRegression().fit(frame_of("pandas", columns), y, "w", offset="o")
    found = model.predict_interval(frame_of(kind, columns), sample_weight="w")
    design = with_ones(np.column_stack([X[:, 0], X[:, 1] > 0]))
    expected = sm.WLS(y - X[:, 2], design, weights).fit().get_prediction(design, weights=weights)
    assert_allclose(computed(found, ["lower", "upper"]), expected.conf_int(obs=True) + X[:, 2:])


def test_a_nearly_exact_fit_has_the_right_errors(backend, data):
    X, noise, _ = data
    X, noise = np.round(64 * X), np.round(1024 * noise) / 1024
    y = X @ [1, 2, 3] + noise * 2.0**-25  # R² is about 1 − 1e-20
    for cov_type in ("nonrobust", "HC1"):
        model = LinearRegression(cov_type=cov_type, backend=backend).fit(X, y)
        expected = LinearRegression(cov_type=cov_type).fit(X, noise)
        assert_allclose(model.sigma_, expected.sigma_ * 2.0**-25, rtol=1e-10)
        # Each residual is rounded at the size of y, which leaves it six digits.
        assert_allclose(model.stderr_, expected.stderr_ * 2.0**-25, rtol=1e-6)


@pytest.mark.parametrize("slope", [0, 2])
def test_an_exact_fit_has_a_summary(slope):
    X = np.arange(6.0)[:, None]
    model = LinearRegression().fit(X, 1 + slope * X[:, 0])
    assert model.summary().to_dict()["statistics"]["sigma"] < 1e-14
    assert model.with_covariance(X, 1 + slope * X[:, 0], cov_type="HC3").stderr_.max() < 1e-14


@parametrize_with_checks([LinearRegression()])
@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
def test_estimator_checks(estimator, check):
    check(estimator)
