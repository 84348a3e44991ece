"""Contrasts, and the text that they and Wald tests are written in."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from after_fit_data import table
from numpy.testing import assert_allclose
from scipy import stats

import fastreg
from fastreg import LinearRegression, LogisticRegression, PoissonRegression
from fastreg.exceptions import RankWarning

DATA = table()
TERMS = "g + a + b"  # in statsmodels' order
ROWS = np.array([[0, 0, 0, 1, -2], [1, 0, 1, 0.5, 0], [0, -1, 1, 0, 0]])
TEXTS = ["a - 2 * b", "Intercept + g[south] + a / 2", "g[south] - g[north]"]


@pytest.fixture(scope="module")
def model():
    return LinearRegression(formula=f"y ~ {TERMS}").fit(DATA)


def assert_same(ours, theirs):
    assert_allclose(ours.estimate, theirs.effect, rtol=1e-7)
    assert_allclose(ours.stderr, theirs.sd, rtol=1e-6)
    assert_allclose(ours.pvalue, theirs.pvalue, rtol=1e-5)
    assert_allclose(np.c_[ours.lower, ours.upper], theirs.conf_int(0.1), rtol=1e-5)


@pytest.mark.parametrize("given", [TEXTS, ", ".join(TEXTS), ROWS, ROWS.tolist()])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_least_squares_agrees_with_statsmodels(given, cov_type):
    ours = LinearRegression(formula=f"y ~ {TERMS}", cov_type=cov_type).fit(DATA)
    theirs = smf.ols(f"y ~ {TERMS}", DATA).fit(cov_type=cov_type, use_t=True)
    assert_same(ours.contrast(given, level=0.9), theirs.t_test(ROWS))


@pytest.mark.parametrize(
    ("kind", "y", "family"),
    [(LogisticRegression, "event", "Binomial"), (PoissonRegression, "count", "Poisson")],
)
def test_generalised_models_agree_with_statsmodels(kind, y, family):
    ours = kind(formula=f"{y} ~ {TERMS}").fit(DATA)
    theirs = smf.glm(f"{y} ~ {TERMS}", DATA, family=getattr(sm.families, family)()).fit(tol=1e-13)
    assert_same(ours.contrast(TEXTS, level=0.9), theirs.t_test(ROWS))
    ratios = ours.contrast(TEXTS, exponentiate=True)
    assert_allclose(ratios.upper, np.exp(theirs.t_test(ROWS).conf_int()[:, 1]), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "row", "constant"),
    [
        ("a-b", [0, 0, 0, 1, -1], 0),
        ("-(a + b) / 2", [0, 0, 0, -0.5, -0.5], 0),
        ("b * 1e-1 + .5*a + a", [0, 0, 0, 1.5, 0.1], 0),
        ("2 * (a - 1) == b + 3", [0, 0, 0, 2, -1], -5),
        ("(Intercept) - -`g[north]`", [1, 1, 0, 0, 0], 0),
        ("g[ south ] = 0.25", [0, 0, 1, 0, 0], -0.25),
    ],
)
def test_text_is_read_as_arithmetic(model, text, row, constant):
    row, found = np.array(row), model.contrast(text)
    assert_allclose(found.estimate, [row @ model.params_ + constant])
    assert_allclose(found.stderr, [np.sqrt(row @ model.cov_ @ row)])
    test = model.wald_test(text)
    assert_allclose([test.df, test.pvalue], [1, found.pvalue[0]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a * b", "not linear"),
        ("1 / a", "not linear"),
        ("a / 0", "divides by zero"),
        ("a - a", "does not depend"),
        ("1e999 * a", "finite"),
        ("a +", "ends too soon"),
        ("", "ends too soon"),
        ("(a - b", "ends too soon"),
        ("a - b)", "out of place"),
        ("a - c", "'c' is neither"),
        ("g - a", "several coefficients"),
        ("g[south] - g[east]", "reference level"),
        ("(" * 1000 + "a", "too deeply nested"),
        ("__import__('os')", "is neither"),
    ],
)
def test_other_text_is_refused(model, text, cause):
    for method in (model.contrast, model.wald_test):
        with pytest.raises(ValueError, match=cause):
            method(text)


def test_a_matrix_must_fit_and_a_test_needs_independent_rows(model):
    with pytest.raises(ValueError, match="each of the 5 coefficients"):
        model.contrast([1, -1])
    with pytest.raises(ValueError, match="are zero"):
        model.contrast([0, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="follow from others"):
        model.wald_test("a = b, 2 * a = 2 * b")
    assert len(model.contrast("a = b, 2 * a = 2 * b").estimate) == 2


def test_spaces_that_tell_names_apart_count():
    X = pd.DataFrame(DATA[["a", "b", "w", "z"]].to_numpy(), columns=["a", " a", "", " 1"])
    model = LinearRegression().fit(X, DATA["y"])
    assert_allclose(model.contrast(list(X)).estimate, model.coef_)
    data = DATA.replace({"g": {"east": "De Kalb", "north": "DeKalb"}})
    model = LinearRegression(formula="y ~ C(g)").fit(data)
    with pytest.raises(ValueError, match="reference level"):
        model.contrast("g[south] - g[De Kalb]")
    assert model.wald_test("factor(g)") == model.wald_test("g[DeKalb], g[south]")


def test_a_list_keeps_its_length_and_a_value_is_given_once(model):
    assert list(model.contrast(["a", "a - b", "a"]).names) == ["a", "a - b", "a"]
    with pytest.raises(ValueError, match="own right side"):
        model.wald_test("a = 1", 1)


def test_equations_are_tested_jointly(model):
    theirs = smf.ols(f"y ~ {TERMS}", DATA).fit().f_test("a = b = 0.1, g[T.north]")
    ours = model.wald_test(["a = b = 0.1", "g[north]"])
    assert_allclose([ours.statistic, ours.pvalue], [theirs.fvalue, theirs.pvalue])


def test_names_may_hold_operators_and_digits():
    names = ["a-b", "a", "b", "2", "cost, net (£)"]
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 5)), columns=names)
    model = LinearRegression().fit(X, DATA["y"])
    joined, a, b, two, cost = model.coef_
    found = model.contrast(["a-b", "a - b", "`a`-b", "2", "2.0 * `2` - cost, net (£)"])
    assert_allclose(found.estimate, [joined, a - b, a - b, two, 2 * two - cost])
    with pytest.raises(ValueError, match="a number or a column"):
        model.contrast("2 * a")


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("bs(a,df=4)", [1, 2, 3, 4]),
        ("a", [1, 2, 3, 4]),
        ("bs( a, df = 4 )[2]", [2]),
        ("b", [5]),
        ("I(b**2)", [6]),
        ("I(b^2)", [6]),
        ("g : b", [9, 10]),
    ],
)
def test_a_term_matches_whatever_its_spelling(name, columns):
    model = LinearRegression(formula="y ~ bs(a, df=4) + b + I(b**2) + g + b:g").fit(DATA)
    expected = model.wald_test(np.eye(11)[columns])
    assert_allclose(model.wald_test(name).statistic, expected.statistic)
    assert list(model.contrast(name).names) == list(model.param_names_[columns])
    assert model.summary(terms=name).to_dict()["coefficients"]["name"] == list(
        model.param_names_[columns]
    )


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ t + I(t**2)", "y ~ 0 + g + g:t"])
def test_a_prediction_at_a_timestamp_keeps_its_digits(formula):
    data = DATA.assign(t=(1e6 if "**" in formula else 1.7e9) + np.arange(240.0))
    model, t = LinearRegression(formula=formula).fit(data), data["t"].to_numpy()
    levels = pd.get_dummies(data["g"]).to_numpy(float)
    X = np.vander(t, len(model.params_), increasing=True)
    X = np.c_[levels, levels * t[:, None]] if "g" in formula else X
    with mpmath.workdps(80):
        exact, y = mpmath.matrix(X), mpmath.matrix(data["y"].tolist())
        inverse, row = (exact.T * exact) ** -1, exact[7, :]
        estimate, variance = (row * inverse * exact.T * y)[0], (row * inverse * row.T)[0]
    found = model.contrast(X[7])
    assert_allclose(found.estimate, float(estimate), rtol=1e-6)
    assert_allclose(found.stderr, model.sigma_ * float(variance) ** 0.5, rtol=1e-6)


def test_text_stands_for_each_class_component_and_outcome():
    classes = LogisticRegression(formula="choice ~ a + b").fit(DATA)
    mixture = fastreg.RegressionMixture(formula="count ~ a + b", family="poisson", random_state=0)
    for model in (classes, mixture.fit(DATA.assign(count=DATA["count"] + 9 * DATA["event"]))):
        rows, found = np.kron(np.eye(2), [0, 1, -1]), model.contrast("a - b")
        assert_allclose(found.estimate, (rows @ model.params_.ravel())[:, None])
        assert_allclose(found.stderr[:, 0] ** 2, np.diag(rows @ model.cov_[:6, :6] @ rows.T))
        assert model.contrast(rows[0] - rows[1]).estimate.shape == (1,)
    assert list(classes.contrast("a").to_frame()["group"]) == [
        "car against bus",
        "foot against bus",
    ]
    many = LinearRegression(formula=f"~ {TERMS}").fit(DATA, ["y", "amount"])
    alone = smf.ols(f"amount ~ {TERMS}", DATA).fit()
    assert_same(many.contrast(TEXTS, level=0.9)[1], alone.t_test(ROWS))


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(formula="y ~ a + b | firm"),
        fastreg.IVRegression(formula="y ~ a | b ~ z"),
        LogisticRegression(formula="event ~ a + b", firth=True),
        fastreg.BayesianLinearRegression(formula="y ~ a + b + g"),
        fastreg.BayesianLogisticRegression(formula="event ~ a + b + g"),
        fastreg.BayesianLogisticRegression(formula="event ~ a + b + g", covariance="diagonal"),
    ],
    ids=["absorbed", "iv", "firth", "bayes-linear", "bayes-logistic", "diagonal"],
)
def test_every_covariance_is_followed(model):
    model.fit(DATA.assign(a=DATA["a"] + 3))
    row = np.linspace(1, -2, len(model.params_))
    found, stderr = model.contrast(row), np.sqrt(row @ model.cov_ @ row)
    assert_allclose([found.estimate[0], found.stderr[0]], [row @ model.params_, stderr])
    critical = stats.t.ppf(0.975, getattr(model, "df_resid_", np.inf))
    critical = stats.norm.ppf(0.975) if hasattr(model, "classes_") else critical
    assert_allclose(found.upper - found.estimate, critical * stderr)
    assert (found.pvalue is None) == hasattr(model, "log_evidence_")


def test_what_the_data_does_not_identify_gets_no_error():
    with pytest.warns(RankWarning):
        model = LinearRegression(formula="y ~ a + b + I(a + b)").fit(DATA)
    with pytest.raises(ValueError, match="no standard error"):
        model.contrast("I(a + b)")
    with pytest.warns(RankWarning, match="does not identify"):
        assert np.isnan(model.contrast("a + b").stderr).all()
    reduced = smf.ols("y ~ a + b", DATA).fit().t_test("a - b, a")
    assert_same(model.contrast("a - b, a + I(a + b)", level=0.9), reduced)


@pytest.mark.parametrize("model", [LinearRegression(alpha=1), fastreg.GradientDescentRegressor()])
def test_a_model_without_errors_says_why(model):
    with pytest.raises(AttributeError, match="There is no contrast"):
        model.fit(DATA[["a", "b"]], DATA["y"]).contrast("a - b")


def test_a_level_that_was_meant_as_alpha_warns(model):
    with pytest.warns(UserWarning, match=r"a 5% interval.*pass 0\.95"):
        limits = model.conf_int(0.05)
    assert_allclose(limits, smf.ols(f"y ~ {TERMS}", DATA).fit().conf_int(0.95))
