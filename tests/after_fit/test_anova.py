"""Tests of nested fits."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from after_fit_data import table
from numpy.testing import assert_allclose
from scipy import stats

import fastreg
from fastreg import GeneralizedLinearRegression as Generalized
from fastreg import LinearRegression, LogisticRegression, PoissonRegression, anova

DATA = table()
NESTED = ["1", "a", "a + b + g"]


def linear(terms, data=DATA, y="y", **options):
    return LinearRegression(formula=f"{y} ~ {terms}", **options).fit(data)


@pytest.mark.parametrize("nested", [NESTED, ["0 + a", "a", "a * g"]])
def test_f_tests_agree_with_statsmodels(nested):
    ours = [LinearRegression(formula=f"y ~ {t}").fit(DATA, sample_weight="w") for t in nested]
    theirs = [smf.wls(f"y ~ {terms}", DATA, weights=DATA["w"]).fit() for terms in nested]
    expected, found = sm.stats.anova_lm(*theirs), anova(*ours).to_frame()
    assert_allclose(found[["df_resid", "deviance"]], expected[["df_resid", "ssr"]])
    assert_allclose(found["statistic"], expected["F"])
    # As in R, every test has the largest model's degrees of freedom.
    pvalue = stats.f.sf(expected["F"], expected["df_diff"], theirs[-1].df_resid)
    assert_allclose(found["pvalue"], pvalue)
    assert_allclose(anova(ours[::-1]).table_["pvalue"][1:], pvalue[:0:-1])


@pytest.mark.parametrize(
    ("kind", "y", "peer"),
    [(LogisticRegression, "event", smf.logit), (PoissonRegression, "count", smf.poisson)],
)
def test_likelihood_ratios_agree_with_statsmodels(kind, y, peer):
    found = anova(*(kind(formula=f"{y} ~ {terms}").fit(DATA) for terms in NESTED)).table_
    statistic = 2 * np.diff([peer(f"{y} ~ {terms}", DATA).fit(disp=0).llf for terms in NESTED])
    assert_allclose(found["statistic"][1:], statistic)
    assert_allclose(found["pvalue"][1:], stats.chi2.sf(statistic, [1, 3]))


def test_classes_count_in_the_degrees_of_freedom():
    models = [LogisticRegression(formula=f"choice ~ {t}").fit(DATA) for t in ("1", "a + b")]
    theirs = sm.MNLogit(DATA["choice"], sm.add_constant(DATA[["a", "b"]])).fit(disp=0)
    assert_allclose(anova(*models).table_["pvalue"][1], theirs.llr_pvalue, rtol=1e-5)


def test_a_dispersion_gives_f_and_an_estimated_theta_a_likelihood_ratio():
    def pvalue(y, **options):
        models = [Generalized(formula=f"{y} ~ {t}", **options).fit(DATA) for t in NESTED[1:]]
        return anova(*models).table_["pvalue"][1]

    family = sm.families.Gamma(sm.families.links.Log())
    small, large = (
        smf.glm(f"amount ~ {t}", DATA, family=family).fit(tol=1e-13) for t in NESTED[1:]
    )
    statistic = (small.deviance - large.deviance) / 3 / large.scale
    assert_allclose(
        pvalue("amount", family="gamma", link="log"), stats.f.sf(statistic, 3, 235), 1e-5
    )
    small, large = (smf.negativebinomial(f"spread ~ {t}", DATA).fit(disp=0) for t in NESTED[1:])
    expected = stats.chi2.sf(2 * (large.llf - small.llf), 3)
    assert_allclose(pvalue("spread", family="negative_binomial"), expected, rtol=1e-4)


def test_absorbed_effects_are_tested_as_dummies():
    theirs = [smf.ols(f"y ~ {t}", DATA).fit() for t in ("a", "a + C(firm)", "a + b + C(firm)")]
    found = anova(linear("a"), linear("a | firm"), linear("a + b | firm"))
    assert_allclose(found.table_["statistic"], sm.stats.anova_lm(*theirs)["F"])
    assert not found.notes


@pytest.mark.parametrize(
    ("cause", "models"),
    [
        ("two or more", lambda: [linear("a")]),
        ("have 240 and 239", lambda: [linear("a"), linear("a + b", DATA[1:])]),
        ("differ in y", lambda: [linear("a", DATA[:-1]), linear("a + b", DATA[1:])]),
        ("differ in y", lambda: [linear("a"), linear("a + b", y="amount")]),
        ("differ in y", lambda: [linear("0 + a"), linear("a + b", y="amount")]),
        ("differ in y", lambda: [linear("a"), linear("a | firm", y="amount")]),
        ("differ in y", lambda: [linear("a + offset(b)"), linear("a + b", y="log(amount)")]),
        ("differ in y", lambda: [linear("0 + a"), linear("a | firm", y="amount")]),
        (
            "differ in y",
            lambda: [
                LogisticRegression(formula=f).fit(DATA.assign(other=DATA["event"].to_numpy()[::-1]))
                for f in ("other ~ a", "event ~ a + b")
            ],
        ),
        ("as many coefficients", lambda: [linear("a"), linear("b")]),
        ("fits worse", lambda: [linear("a"), linear("w + shift")]),
        ("penalty", lambda: [linear("a"), linear("a + b", alpha=1)]),
        ("not fitted", lambda: [linear("a"), LinearRegression()]),
        ("different weights", lambda: [linear("a"), linear("a + b").fit(DATA, None, "w")]),
        (
            "one outcome",
            lambda: [linear("a"), LinearRegression().fit(DATA[["a"]], DATA[["y", "w"]])],
        ),
        ("one family", lambda: [linear("a"), PoissonRegression(formula="count ~ a + b").fit(DATA)]),
        ("Firth", lambda: [LogisticRegression(formula="event ~ a", firth=True).fit(DATA)] * 2),
        (
            "differ in y",
            lambda: [PoissonRegression(formula=f).fit(DATA) for f in ("count ~ 1", "spread ~ a")],
        ),
    ],
)
def test_what_cannot_be_compared_is_refused(cause, models):
    with pytest.raises(ValueError, match=cause):
        anova(*models())


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="model 2 is BayesianLinearRegression"):
        anova(linear("a"), fastreg.BayesianLinearRegression(formula="y ~ a + b").fit(DATA))


@pytest.mark.parametrize("kind", [LinearRegression, PoissonRegression])
def test_different_offsets_warn_since_they_may_be_nested(kind):
    def fit(terms, offset=None):
        return kind(formula=f"count ~ {terms}").fit(DATA, offset=offset)

    for pair in [(fit("a"), fit("a + b", "shift")), (fit("a + offset(b / 5)"), fit("a + b"))]:
        with pytest.warns(UserWarning, match="different offsets"):
            pvalue = anova(*pair).table_["pvalue"][1]
    assert kind is PoissonRegression or np.isclose(pvalue, pair[1].wald_test("b = 0.2").pvalue)
    assert not anova(fit("a + offset(shift)"), fit("a + b", DATA["shift"].to_numpy())).notes


def test_doubts_are_stated():
    arrays = [LinearRegression().fit(DATA[c].to_numpy(), DATA["y"]) for c in (["w"], ["a", "b"])]
    assert "all the smaller's columns" in anova(arrays).notes[0]
    with pytest.warns(UserWarning, match="only the smaller has 'w'"):
        anova(linear("w"), linear("a + b"))
    with pytest.warns(UserWarning, match="ignore cov_type='HC1'"):
        anova(linear("a"), linear("a + b", cov_type="HC1"))
    assert "can reproduce 'log(w)'" in anova(linear("log(w)"), linear("w + a")).notes[0]
    counts = [PoissonRegression(formula=f"spread ~ {t}").fit(DATA) for t in NESTED]
    assert "overdispersion" in anova(*counts).notes[0]
