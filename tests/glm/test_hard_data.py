"""Units, exact fits, boundaries, separation and bad input."""

import numpy as np
import pytest
from glm_cases import draw, oracle, ours, pair_id
from numpy.testing import assert_allclose
from textbook import with_ones

from fastreg import GeneralizedLinearRegression
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

EXPONENTS = {"identity": 1, "inverse": -1, "sqrt": 0.5, "log": 0}
SCALED = ["gaussian", "gamma", "inverse_gaussian", "tweedie", "quasipoisson"]
USUAL = [("gaussian", "log"), ("gamma", "identity"), ("tweedie", "log"), ("binomial", "cloglog")]


@pytest.mark.parametrize("unit", [1e-8, 1e8])
@pytest.mark.parametrize("link", EXPONENTS)
@pytest.mark.parametrize("family", SCALED)
def test_other_units_of_y_rescale_the_fit(family, link, unit):
    X, y, roles = draw(family, link)
    factor, offset = unit ** EXPONENTS[link], roles["offset"]
    base = ours(family, link, cov_type="HC1").fit(X, y, offset=offset)
    model = ours(family, link, cov_type="HC1").fit(X, y * unit, offset=offset * factor)
    assert_allclose(model.coef_, base.coef_ * factor, rtol=1e-8)
    assert_allclose(model.stderr_, base.stderr_ * factor, rtol=1e-8)
    assert_allclose(model.predict(X, offset=offset * factor), unit * base.predict(X, offset=offset))
    assert_allclose(model.deviance_ / model.dispersion_, base.deviance_ / base.dispersion_)
    assert_allclose(model.null_deviance_ / model.deviance_, base.null_deviance_ / base.deviance_)


@pytest.mark.parametrize("link", EXPONENTS)
@pytest.mark.parametrize("family", ["gaussian", "gamma", "tweedie"])
def test_a_nearly_exact_fit_has_the_right_tiny_dispersion(family, link):
    X, y, _ = draw(family, link)
    fit = oracle(family, link, with_ones(X), y)
    # Residuals of this shape have no score, so the coefficients stay.
    model = ours(family, link).fit(X, fit.mu + 1e-10 * (y - fit.mu))
    assert model.converged_
    assert_allclose(model.params_, fit.params, rtol=1e-11)
    assert_allclose([model.dispersion_, model.deviance_ / 397], 1e-20 * fit.scale, rtol=1e-4)


@pytest.mark.parametrize("pair", USUAL, ids=pair_id)
def test_timestamps_duplicates_and_rows_without_weight(pair):
    X, y, _ = draw(*pair)
    X = np.round(500 * X)
    expected = ours(*pair).fit(X[5:], y[5:])
    X[:5] = 1e6  # where the mean is out of range, or overflows
    with pytest.warns(RankWarning, match="x2"):
        model = ours(*pair).fit(X[:, [0, 1, 1]] + [1.7e12, 0, 0], y, np.arange(len(y)) >= 5)
    assert_allclose(model.coef_[:2], expected.coef_, rtol=1e-8)
    assert_allclose(model.stderr_[1:3], expected.stderr_[1:], rtol=1e-8)


@pytest.mark.parametrize("pair", USUAL, ids=pair_id)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_value_that_is_not_finite_is_named(pair, fit_intercept):
    X, y, _ = draw(*pair)
    model = ours(*pair, fit_intercept=fit_intercept).fit(X := X + 3, y)
    X[-1, 1] = np.nan
    for call in (model.score, model.fit):
        with pytest.raises(ValueError, match=r"NaN.*row 399"):
            call(X, y)


@pytest.mark.parametrize(
    "pair",
    [
        ("binomial", "probit"),
        ("binomial", "cloglog"),
        ("binomial", "log"),
        ("quasibinomial", "logit"),
        ("quasipoisson", "log"),
        ("tweedie", "log"),
        ("negative_binomial", "log"),
    ],
    ids=pair_id,
)
@pytest.mark.parametrize("seed", range(3))
def test_a_level_of_one_outcome_is_separated(pair, seed):
    X, y, _ = draw(*pair, seed=seed)
    flag = np.arange(len(y)) < 5
    y[flag] = seed == 1 and pair[1] != "log"
    with pytest.warns(SeparationWarning, match="x2"):
        model = ours(*pair).fit(np.column_stack([X, flag]), y)
    expected = ours(*pair).fit(X[5:], y[5:])
    assert model.separated_ == ["x2"]
    assert_allclose(model.params_[:3], expected.params_, rtol=1e-6)
    unscaled = expected.stderr_ * np.sqrt(model.dispersion_ / expected.dispersion_)
    assert_allclose(model.stderr_, [*unscaled, np.nan], rtol=1e-5)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_complete_separation_and_a_far_row_that_is_none(link):
    X, y, _ = draw("binomial", link)
    with pytest.warns(SeparationWarning):
        assert "x0" in ours("binomial", link).fit(X, X[:, 0] > 0).separated_
    expected = ours("binomial", link).fit(X, y)
    model = ours("binomial", link).fit(np.vstack([X, [-1e3, 0], [1e3, 0]]), [*y, 0, 1])
    assert_allclose([model.params_, model.stderr_], [expected.params_, expected.stderr_], 1e-7)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("poisson", "identity", [0, 0, 0, 1, 4, 9]),
        ("poisson", "sqrt", [0, 0, 0, 0, 4, 30]),
        ("tweedie", "identity", [0, 0, 0, 1, 4, 9]),
        ("negative_binomial", "identity", [0, 0, 0, 1, 4, 9]),
        ("binomial", "log", [0, 1, 0, 1, 1, 1]),
        ("binomial", "identity", [0, 0, 1, 0, 1, 1]),
    ],
)
def test_an_optimum_on_the_boundary_is_reported(family, link, y):
    with pytest.warns(ConvergenceWarning, match="boundary"):
        model = ours(family, link).fit(np.arange(6.0)[:, None], y)
    assert not model.converged_


def test_a_level_that_the_log_link_cannot_reach_is_reported():
    with pytest.warns(SeparationWarning, match="log link cannot reach.*x0"):
        ours("gaussian", "log").fit([[0], [0], [1], [1]], [5, 6, -1, -2])


def test_an_offset_that_puts_the_constant_out_of_range():
    X, y, _ = draw("poisson", "identity")
    base = ours("poisson", "identity").fit(X, y)
    model = ours("poisson", "identity").fit(X, y, offset=100 + 50 * X[:, 0])
    assert_allclose(np.add(model.params_, [100, 50, 0]), base.params_, rtol=1e-7)
    X, y, _ = draw("binomial", "identity")
    model = ours("binomial", "identity").fit(X, y, offset=3 * X[:, 0])
    assert_allclose(
        np.add(model.params_, [0, 3, 0]), ours("binomial", "identity").fit(X, y).params_
    )
    assert model.null_deviance_ == np.inf


def test_intervals_end_where_the_link_does():
    X, y = np.arange(6.0)[:, None], [1, 3, 1, 6, 2, 9]
    inverse = ours("gamma", "inverse").fit(X, y)
    (lower, upper), (mean,) = inverse.predict_interval([[5.5]])[0], inverse.predict([[5.5]])
    assert 0 < lower < mean < upper == np.inf
    assert ours("gamma", "sqrt").fit(X, y).predict_interval([[-3]])[0, 0] == 0
    assert ours("gamma", "identity").fit(X, y).score([[1], [-50]], [1, 2]) == -np.inf


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"family": "gamma"}, [1, 0, 2], r"above 0 .*tweedie.* is 0 at row 1"),
        ({"family": "inverse_gaussian"}, [1, 2, -2], r"above 0 .* at row 2"),
        ({"family": "tweedie", "power": 2.5}, [1, 0, 2], r"above 0 .* at row 1"),
        ({"family": "tweedie", "power": 1.5}, [1, -1, 2], r"not be negative.* at row 1"),
        ({"family": "negative_binomial"}, [1, 2, -1], r"not be negative.* at row 2"),
        ({"family": "quasibinomial"}, [0.5, 1.5, 0], r"not exceed trials.* at row 1"),
        ({"family": "poisson", "link": "logit"}, [0, 0, 2], r"logit link to reach it.* row 2"),
        ({"link": "log"}, [1, -5, 2], r"log link to reach it.* at row 1"),
        ({"link": "probit"}, [0.5, 7, 2], r"probit link to reach it.* at row 1"),
        ({"link": "inverse"}, [1, -3, 2], "inverse link cannot reach the mean of y, 0"),
        ({"link": "log"}, [1, np.inf, 2], "row 1"),
        ({"family": "gamma", "link": "identity", "fit_intercept": False}, [1, 2, 3], r"at row \d"),
        ({"family": "tweedie", "power": 1.5}, [0, 0, 0], "Every value of y is zero"),
        ({"family": "gamma"}, [1e200, 2e200, 3e200], "too large or too small"),
        ({"family": "binomial"}, [1, 1, 1], "only one class"),
        ({"family": "tweedie", "power": 0.5}, [1, 2, 3], "between 0 and 1"),
        ({"family": "tweedie", "power": -1}, [1, 2, 3], "at least 0"),
        ({"family": "tweedie"}, [1, 2, 3], "needs power"),
        ({"family": "gamma", "power": 1.5}, [1, 2, 3], "would ignore it"),
        ({"family": "poisson", "theta": 1.5}, [1, 2, 3], "would ignore it"),
        ({"family": "negative_binomial", "theta": 0}, [1, 2, 3], "theta must be"),
        ({"family": "negative_binomial", "theta": "ml"}, [1, 2, 3], "theta must be"),
        ({"family": "beta"}, [1, 2, 3], "family must be one of"),
        ({"link": "softmax"}, [1, 2, 3], "link must be one of"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, y, message):
    with pytest.raises(ValueError, match=message):
        GeneralizedLinearRegression(**options).fit([[-1], [1], [2]], y)


def test_trials_need_a_binomial_family():
    with pytest.raises(ValueError, match="only the binomial families"):
        ours("poisson", "log").fit([[0], [1]], [1, 2], trials=[3, 3])
