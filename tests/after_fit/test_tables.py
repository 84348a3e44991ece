"""Tables as frames, Markdown and LaTeX, shortened, and side by side."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from after_fit_data import table
from numpy.testing import assert_allclose

import fastreg
from fastreg import LinearRegression, LogisticRegression, compare

DATA = table()
AWKWARD = ["a|b", "$x$ & 5%", "<b>#1</b>", "_a_ **b**", "[c](d)", r"\input{e}", "f^2~`g`", "h\ni"]


def linear(formula, **options):
    return LinearRegression(formula=formula, **options).fit(DATA)


def markdown_rows(text):
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [
        [cell.strip() for cell in re.findall(r"((?:\\.|[^\\|])*)\|", line[1:])] for line in lines
    ]


REPORTS = {
    "summary": lambda: linear("y ~ a + g").summary(),
    "classes": lambda: LogisticRegression(formula="choice ~ a").fit(DATA).summary(),
    "outcomes": lambda: LinearRegression(formula="~ a").fit(DATA, ["y", "w"]).summary(),
    "iv": lambda: fastreg.IVRegression(formula="y ~ a | b ~ z").fit(DATA).summary(),
    "effects": lambda: linear("y ~ a * g").marginal_effects(DATA),
    "contrast": lambda: linear("y ~ a + b").contrast("a - b"),
    "vif": lambda: linear("y ~ a + b").vif(),
    "anova": lambda: fastreg.anova(linear("y ~ a"), linear("y ~ a + b")),
    "compare": lambda: compare([linear("y ~ a"), linear("y ~ a + b")]),
    "groups": lambda: fastreg.fit_by(LinearRegression(formula="y ~ a"), DATA, by=["g", "event"]),
    "penalty": lambda: fastreg.select_penalty(
        LinearRegression(formula="y ~ a", l1_ratio=1), DATA, alphas=[2.0], random_state=0
    ),
    "mixture": lambda: fastreg.select_mixture(
        fastreg.RegressionMixture(formula="y ~ a"), DATA, n_components=[1]
    ),
}


@pytest.mark.parametrize("kind", REPORTS)
def test_every_table_exports_all_of_its_rows(kind):
    report = REPORTS[kind]()
    frame, other = report.to_frame(), report.to_frame("polars")
    assert list(frame) == other.columns
    numbers = frame.select_dtypes(float)
    assert_allclose(numbers, other.select(list(numbers)).to_numpy())
    for text in (report.to_markdown(), report.to_latex()):
        assert all(f"{value:.6g}" in text for value in numbers.iloc[:, 0].dropna())
    latex = report.to_latex()
    for columns, body in re.findall(r"\\begin\{tabular\}\{(\w+)\}(.*?)\\end", latex, re.DOTALL):
        rows = [line for line in body.splitlines() if line.endswith(r"\\")]
        assert {row.count(" & ") + 1 for row in rows} == {len(columns)}
    with pytest.raises(ValueError, match="library"):
        report.to_frame("arrow")


def test_a_summarys_frame_has_statsmodels_numbers():
    frame, theirs = linear("y ~ g + a").summary().to_frame(), smf.ols("y ~ g + a", DATA).fit()
    expected = np.c_[theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int()]
    assert list(frame) == ["name", "estimate", "stderr", "statistic", "pvalue", "lower", "upper"]
    assert_allclose(frame.iloc[:, 1:], expected)


def test_names_stay_text():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 8)), columns=AWKWARD)
    model = LinearRegression(fit_intercept=False).fit(X, DATA["y"])
    for report in (model.summary(), model.contrast(AWKWARD), model.vif(), compare({"<i>": model})):
        assert list(report.to_frame()["name"]) == AWKWARD
        assert "<b>" not in report._repr_html_()
        assert "<i>" not in report._repr_html_() + report.to_markdown()
        cells = [row[0] for row in markdown_rows(report.to_markdown())[2:10]]
        assert not any(re.search(r"[<$*_`~]|]\(", re.sub(r"\\.", "", cell)) for cell in cells)
        unescaped = [html.unescape(re.sub(r"\\(.)", r"\1", cell)) for cell in cells]
        assert unescaped == [*AWKWARD[:-1], r"h\ni"]
        lines = report.to_latex().split("\\hline\n")[2].splitlines()
        assert [line.split(" & ")[0] for line in lines] == [
            r"a\textbar{}b",
            r"\$x\$ \& 5\%",
            r"\textless{}b\textgreater{}\#1\textless{}/b\textgreater{}",
            r"\_a\_ **b**",
            "{}[c](d)",
            r"\textbackslash{}input\{e\}",
            r"f\textasciicircum{}2\textasciitilde{}\textasciigrave{}g\textasciigrave{}",
            r"h\textbackslash{}ni",
        ]


def test_digits_round_the_estimates():
    model = LinearRegression().fit([[0], [1], [2], [3]], [1000, 3000, 4000, 8000])
    assert markdown_rows(compare([model]).to_markdown(digits=2))[3] == ["x0", "2200 (424)"]
    assert "x0 & 2200 & 424.3 &" in model.summary().to_latex(digits=4)


def test_a_long_table_prints_short_and_exports_whole():
    data = table(n=1500).assign(shop=[f"s{k % 300:03}" for k in range(1500)])
    summary = LinearRegression(formula="y ~ a + shop + b + g + shop:w").fit(data).summary()
    for text in (repr(summary), summary._repr_html_()):
        assert "293 more rows" in text
        assert all(name in text for name in ("shop[s001]", "shop[s299]", "g[north]", "to_frame"))
        assert "s150" not in text
    assert len(repr(summary).splitlines()) < 40
    assert len(summary.to_frame()) == 604
    assert "shop[s150]" in summary.to_markdown()
    assert "shop[s150]" in summary.to_latex()
    wide = LinearRegression().fit(np.random.default_rng(0).normal(size=(1500, 120)), data["y"])
    assert "71 more rows" in repr(wide.summary())


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(formula="y ~ a + g + b"),
        LogisticRegression(formula="choice ~ a + g + b"),
        fastreg.GeneralizedLinearRegression(formula="amount ~ a + g + b", family="gamma"),
        fastreg.IVRegression(formula="y ~ a + g | b ~ z"),
        fastreg.BayesianLinearRegression(formula="y ~ a + g + b"),
        fastreg.BayesianLogisticRegression(formula="event ~ a + g + b"),
        fastreg.GradientDescentRegressor(formula="y ~ a + g + b"),
        fastreg.RegressionMixture(formula="y ~ a + g + b", n_components=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_summary_shows_the_chosen_terms(model):
    whole = model.fit(DATA).summary().to_frame()
    chosen = model.summary(terms=["b", "g"]).to_frame()
    expected = ["b", *(name for name in model.param_names_ if name.startswith("g["))]
    assert list(chosen["name"][: len(expected)]) == expected
    assert not {"a", "Intercept"} & {*chosen["name"]}
    assert len(chosen.merge(whole)) == len(chosen)
    for terms in ("c", [], 3):
        with pytest.raises(ValueError, match="term"):
            model.summary(terms=terms)


def test_a_summary_says_when_r_squared_is_uncentred():
    for formula, is_uncentred in {"y ~ 0 + a": True, "y ~ a": False, "y ~ a | firm": False}.items():
        assert ("uncentred" in repr(linear(formula).summary())) == is_uncentred


def test_compare_aligns_the_models_by_name():
    models = {"short": linear("y ~ b"), "long": linear("y ~ a + b | firm", cov_type="HC1")}
    frame = compare(models).to_frame().set_index("name")
    theirs = smf.ols("y ~ a + b + C(firm)", DATA).fit(cov_type="HC1")
    assert list(frame.index) == ["Intercept", "b", "a"]
    assert_allclose(frame["estimate_long"], [np.nan, *theirs.params[["b", "a"]]])
    assert_allclose(frame["stderr_long"], [np.nan, *theirs.bse[["b", "a"]]])
    rows = {row[0]: row[1:] for row in markdown_rows(compare(models, terms="a").to_markdown())}
    assert rows["a"] == ["", f"{theirs.params['a']:.6g} ({theirs.bse['a']:.6g})"]
    assert "b" not in rows
    assert rows["Absorbed"] == ["", "firm"]
    assert rows["Covariance"] == ["nonrobust", "HC1"]


def test_compare_matches_spellings_and_says_what_is_not_comparable():
    both = compare([linear("y ~ g * a"), linear("y ~ a * C(g)")]).to_frame()
    assert_allclose(both["estimate_1"], both["estimate_2"])
    text = repr(compare([linear("y ~ g"), linear("w ~ 0 + C(g, Treatment('south'))")]))
    assert "Model 2: The model has no intercept" in text
    assert "different reference levels of g" in text
    assert re.search(r"Response +y +w", text)


def test_compare_takes_any_kind_of_model():
    many = LinearRegression(formula="~ a").fit(DATA, ["y", "w"])
    classes = LogisticRegression(formula="choice ~ a").fit(DATA)
    ridge = linear("y ~ a", alpha=9)
    frame = compare([many, classes, ridge]).to_frame().set_index("name")
    assert frame.loc["a", "estimate_1: w"] == many.params_[1, 1]
    assert frame.loc["foot against bus: a", "stderr_2"] == classes.stderr_[1, 1]
    assert frame.loc["a", "estimate_3"] == ridge.coef_[0]
    assert frame["stderr_3"].isna().all()


def test_compare_refuses_what_is_not_fitted_models():
    model = linear("y ~ a")
    for error, cause, arguments in [
        (TypeError, "a list or a dict", {"models": model}),
        (TypeError, "Model 2 is str", {"models": [model, "y ~ a"]}),
        (ValueError, "empty", {"models": []}),
        (ValueError, "not fitted", {"models": [LinearRegression()]}),
        (ValueError, "must differ", {"models": {1: model, "1": model}}),
        (ValueError, "any of the models", {"models": [model], "terms": "b"}),
    ]:
        with pytest.raises(error, match=cause):
            compare(**arguments)
