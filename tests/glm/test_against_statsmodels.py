"""Every family and link against statsmodels' GLM, and what follows a fit."""

import numpy as np
import pytest
from glm_cases import PAIRS, draw, oracle, ours, pair_id
from numpy.testing import assert_allclose
from scipy import stats
from textbook import with_ones

from fastreg import LinearRegression

sm = pytest.importorskip("statsmodels.api")
SOME = [
    ("gaussian", "log"),
    ("gamma", "log"),
    ("gamma", "inverse"),
    ("inverse_gaussian", "log"),
    ("tweedie", "log"),
    ("quasipoisson", "sqrt"),
    ("negative_binomial", "log"),
    ("binomial", "probit"),
    ("quasibinomial", "cloglog"),
]


def assert_same_fit(model, expected):
    assert model.converged_
    assert_allclose(model.params_, expected.params, rtol=1e-7)
    assert_allclose(model.stderr_, expected.bse, rtol=1e-7)
    assert_allclose(model.pvalues_, expected.pvalues, rtol=1e-5, atol=1e-300)
    assert_allclose([model.deviance_, model.dispersion_], [expected.deviance, expected.scale])


@pytest.mark.parametrize("pair", PAIRS, ids=pair_id)
def test_a_pair_with_weights_and_an_offset(pair):
    X, y, roles = draw(*pair)
    model, expected = ours(*pair).fit(X, y, **roles), oracle(*pair, with_ones(X), y, **roles)
    assert_same_fit(model, expected)
    null = oracle(*pair, np.ones((len(y), 1)), y, **roles).deviance
    assert_allclose(model.null_deviance_, null)
    assert_allclose(model.score(X, y, **roles), 1 - expected.deviance / null)
    assert_allclose(model.predict(X, offset=roles["offset"]), expected.mu, rtol=1e-7)


@pytest.mark.parametrize("pair", PAIRS, ids=pair_id)
def test_a_pair_without_an_intercept(pair):
    X, y, _ = draw(*pair)
    X = np.column_stack([X + 2, np.where(X[:, 0] > 0, 1.0, 1.1)])
    assert_same_fit(ours(*pair, fit_intercept=False).fit(X, y), oracle(*pair, X, y))


@pytest.mark.slow
@pytest.mark.parametrize(
    "pair",
    [("gamma", "log"), ("tweedie", "log"), ("negative_binomial", "log"), ("binomial", "probit")],
    ids=pair_id,
)
def test_the_compiled_kernels(pair):
    """Of the pairs that `python -m fastreg compile` makes anyway."""
    pytest.importorskip("numba")
    X, y, roles = draw(*pair)
    model = ours(*pair, backend="numba").fit(X, y, **roles)
    assert_same_fit(model, expected := oracle(*pair, with_ones(X), y, **roles))
    assert_allclose(model.predict(X, offset=roles["offset"]), expected.mu, rtol=1e-7)


@pytest.mark.slow
def test_the_effects_of_levels_avoid_the_inverse_links_pole(backend):
    """Rows of weight zero, and a tile's padding, must not be put at η = 0."""
    X, y, _ = draw("gamma", "inverse")
    X, weights = np.column_stack([X, X[:, 0] > X[:, 1]]), np.arange(len(y)) % 3
    model = ours("gamma", "inverse", categorical_features=[2]).fit(X, y)
    eta = with_ones(X[:, :2]) @ model.params_[:3]
    expected = np.average(1 / (eta + model.params_[3]) - 1 / eta, weights=weights)
    effects = model.set_params(backend=backend).marginal_effects(X, weights)
    assert_allclose(effects.estimate[2], expected, rtol=1e-10)
    assert np.isfinite(effects.stderr).all()


@pytest.mark.parametrize("power", [0, 1, 1 + 1e-9, 1.05, 1.95, 2 - 1e-9, 2, 2 + 1e-9, 3, 4.5])
def test_a_tweedie_power(power):
    X, y, roles = draw("gamma", "log")
    nearest = round(power, 6)  # statsmodels' deviance cancels near 1 and 2
    expected = oracle("tweedie", "log", with_ones(X), y, power=nearest, **roles)
    model = ours("tweedie", "log", power=power).fit(X, y, **roles)
    assert_same_fit(model, expected)
    assert np.isnan([model.log_likelihood_, model.aic_, model.bic_]).all()
    assert "aic" not in model.summary().statistics


@pytest.mark.parametrize("pair", SOME, ids=pair_id)
def test_robust_errors_follow_their_definitions(pair):
    X, y, roles = draw(*pair)
    design, n, clusters = with_ones(X), len(y), np.arange(len(y)) % 20
    fit = oracle(*pair, design, y, **roles)
    scores, bread = fit.model.score_obs(fit.params, scale=1.0), fit.cov_params() / fit.scale
    curvature = fit.model.hessian_factor(fit.params, scale=1.0, observed=False)
    left = 1 - curvature * np.einsum("ij,jk,ik->i", design, bread, design)
    sums = np.array([scores[clusters == k].sum(axis=0) for k in range(20)])
    lagged = scores[1:].T @ scores[:-1] / 2
    meats = {
        "HC0": scores.T @ scores,
        "HC1": scores.T @ scores * n / (n - 3),
        "HC2": scores.T / left @ scores,
        "HC3": scores.T / left**2 @ scores,
        "cluster": sums.T @ sums * 20 / 19,
        "HAC": scores.T @ scores + lagged + lagged.T,
    }
    plain = ours(*pair).fit(X, y, **roles)
    for cov_type, meat in meats.items():
        options = {"cov_type": cov_type, "hac_lags": 1 if cov_type == "HAC" else None}
        given = roles | {"cluster": clusters if cov_type == "cluster" else None}
        direct = ours(*pair, **options).fit(X, y, **given)
        for model in (direct, plain.with_covariance(X, y, **options, **given)):
            assert_allclose(model.cov_, bread @ meat @ bread, rtol=1e-6)
    with pytest.raises(ValueError, match="needs the data of the fit"):
        plain.with_covariance(X, y[::-1], cov_type="HC0", **roles)


@pytest.mark.parametrize("pair", SOME, ids=pair_id)
def test_tests_intervals_and_effects(pair):
    X, y, _ = draw(*pair)
    model, fit = ours(*pair).fit(X, y), oracle(*pair, with_ones(X), y)
    assert_allclose(model.conf_int(0.9), fit.conf_int(0.1), rtol=1e-6)
    test = model.wald_test(["x0", "x1"])
    expected = fit.wald_test(np.eye(3)[1:], use_f=fit.use_t, scalar=True)
    assert_allclose([test.statistic, test.pvalue], [expected.statistic, expected.pvalue], 1e-5)

    link, design = fit.family.link, with_ones(X)
    spread = np.sqrt(np.einsum("ij,jk,ik->i", design, fit.cov_params(), design))
    quantiles = (stats.t(fit.df_resid) if fit.use_t else stats.norm).ppf([0.025, 0.975])
    limits = link.inverse((design @ fit.params)[:, None] + spread[:, None] * quantiles)
    assert_allclose(model.predict_interval(X), np.sort(limits, axis=1), rtol=1e-6)

    def effects(params):
        return link.inverse_deriv(design @ params).mean() * params[1:]

    steps = 1e-6 * np.eye(3)
    jacobian = np.array([effects(fit.params + h) - effects(fit.params - h) for h in steps]) / 2e-6
    found = model.marginal_effects(X)
    assert_allclose(found.estimate, effects(fit.params), rtol=1e-6)
    assert_allclose(found.stderr**2, np.diag(jacobian.T @ fit.cov_params() @ jacobian), rtol=1e-5)


@pytest.mark.parametrize("pair", SOME, ids=pair_id)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_frequency_weights_give_the_fit_of_the_repeated_rows(pair, cov_type):
    X, y, _ = draw(*pair)
    copies = np.arange(len(y)) % 4
    options = {"cov_type": cov_type} | ({"theta": "auto"} if pair[0][0] == "n" else {})
    short = ours(*pair, weight_kind="frequency", **options).fit(X, y, copies)
    long = ours(*pair, **options).fit(X.repeat(copies, axis=0), y.repeat(copies))
    for name in "params_ stderr_ pvalues_ dispersion_ null_deviance_ aic_ bic_".split():
        assert_allclose(getattr(short, name), getattr(long, name), rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "negative_binomial"])
def test_the_likelihood_follows_rs_conventions(family):
    X, y, roles = draw(family, "log")
    weights = roles["sample_weight"]
    model = ours(family, "log").fit(X, y, weights)
    mean, phi = model.predict(X), model.deviance_ / weights.sum()
    if family == "gaussian":
        expected = stats.norm(mean, np.sqrt(model.deviance_ / len(y) / weights)).logpdf(y).sum()
    elif family == "gamma":
        expected = weights @ stats.gamma(1 / phi, scale=mean * phi).logpdf(y)
    elif family == "inverse_gaussian":
        expected = weights @ stats.invgauss(mean * phi, scale=1 / phi).logpdf(y)
    else:
        expected = weights @ stats.nbinom(model.theta, model.theta / (model.theta + mean)).logpmf(y)
    assert_allclose(model.log_likelihood_, expected, rtol=1e-12)
    assert_allclose(model.aic_, 2 * (3 + (family != "negative_binomial")) - 2 * expected)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log"])
def test_successes_among_trials(link):
    X, _, _ = draw("binomial", link)
    rng, trials = np.random.default_rng(1), np.arange(len(X)) % 7
    y, used = rng.binomial(trials, rng.beta(2, 4 + X[:, 0])), trials > 0
    share = y[used] / trials[used]
    for family in ("quasibinomial", "binomial"):
        model = ours(family, link).fit(X, y, trials=trials)
        assert_same_fit(model, oracle(family, link, with_ones(X[used]), share, trials[used]))
    assert_allclose(model.log_likelihood_, stats.binom(trials, model.predict(X)).logpmf(y).sum())
    assert 'family="quasibinomial"' in model.summary().notes[0]


@pytest.mark.parametrize("pair", SOME, ids=pair_id)
def test_a_ridge_fit_balances_the_score(pair):
    X, y, roles = draw(*pair)
    model, fit = ours(*pair, alpha=5.0).fit(X, y, **roles), oracle(*pair, with_ones(X), y, **roles)
    assert_allclose(fit.model.score(model.params_, 1.0), [0, *5 * model.coef_], atol=1e-7)
    assert not hasattr(model, "stderr_")
    assert model.summary().statistics["dispersion"] > 0


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC2"}, {"alpha": 1e-3}])
def test_the_gaussian_default_is_least_squares_to_the_last_bit(options):
    x = 1e3 + np.arange(50.0)[:, None]
    y = 1 + x[:, 0] ** 3 + 1e-3 * np.cos(x[:, 0])
    model = ours("gaussian", None, degree=3, **options).fit(x, y)
    expected = LinearRegression(degree=3, backend="numpy", **options).fit(x, y)
    assert (model.params_ == expected.params_).all()
    assert_allclose(model.dispersion_, expected.sigma_**2, rtol=1e-14)
    if "alpha" not in options:
        assert (model.stderr_ == expected.stderr_).all()
        assert_allclose(model.aic_, expected.aic_, rtol=1e-14)
