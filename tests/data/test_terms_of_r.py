"""Offsets, comparisons with text, computed levels and `ns`, against what R gives."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, computed, frame_of
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg import LinearRegression, LogisticRegression, PoissonRegression

pd = pytest.importorskip("pandas")

IN_R = json.loads(Path(__file__).with_name("terms_in_r.json").read_text())


def rows(first, last, stretch=1.0):
    """As in terms_in_r.R."""
    i = np.arange(first, last + 1)
    x, age = stretch * (10 * np.abs(np.sin(1.3 * i)) ** 1.5 - 2), 18 + i * 37 % 63
    region = np.array(["north", "south", "west"])[(i * i + i // 4) % 3]
    y, exposure = 3 + np.sin(x) + age / 30 + (region == "south") + np.cos(i * i), np.cos(0.7 * i)
    columns = {"x": x, "age": age, "year": 1985 + i * 11 % 31, "region": region, "y": y}
    columns |= {"exposure": 1.5 + exposure, "claims": np.floor(y * (1.5 + exposure))}
    return columns | {"tied": np.maximum(x, 0.5), "mode": np.where(abs(x - 3) < 2.5, 3, x)}


ROWS, NEW = rows(1, 200), rows(201, 206, 1.6)
FRAME = pd.DataFrame(ROWS)
MIXED = "ns(x, df=3) + cut(age, 3) + C(year > 2000) + I(region == 'south') + offset(log(exposure))"
# The same terms from columns that are computed beforehand.
PLAIN = "ns(x, df=3) + band + late + south"
WIDE = FRAME.assign(
    band=pd.cut(FRAME.age, 3).astype(str),
    late=pd.Categorical(FRAME.year > 2000),
    south=1.0 * (FRAME.region == "south"),
    logged=np.log(FRAME.exposure),
    site=np.arange(200) % 7,
    half=np.arange(200) // 100,
    won=FRAME.claims > 6,
)


@pytest.mark.parametrize("formula", IN_R)
def test_coefficients_and_predictions_are_those_of_r(formula, tmp_path):
    kind = PoissonRegression if formula.startswith("claims") else LinearRegression
    model, expected = kind(formula=formula, missing="drop"), IN_R[formula]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "So many values are 0.5 that a knot")
        model.fit(FRAME).save(tmp_path / "model")
    assert_allclose(model.params_, expected["coef"], rtol=1e-9)
    for each in (model, fastreg.load(tmp_path / "model")):
        assert_allclose(each.predict(NEW), expected["predicted"], rtol=1e-9)
    levels = model._fit.schema.design.levels
    found = [label for name in levels if "cut" in name for label in levels[name].names()]
    assert found == expected["levels"]


@pytest.mark.parametrize("kind", [*EAGER, *LAZY])
def test_every_kind_of_frame_gives_the_same_fit(kind):
    model = PoissonRegression(formula=f"claims ~ {MIXED}").fit(frame_of(kind, ROWS))
    expected = PoissonRegression(formula=f"claims ~ {PLAIN}").fit(WIDE, offset="logged")
    assert_allclose(model.params_, expected.params_, rtol=1e-9)
    assert_allclose(model.null_deviance_, expected.null_deviance_)
    predicted = computed(model.predict(frame_of(kind, ROWS)), ["prediction"])
    assert_allclose(predicted.ravel(), expected.predict(WIDE), rtol=1e-9)
    found = model.marginal_effects(frame_of(kind, ROWS))
    effects = expected.marginal_effects(WIDE)
    assert_allclose(found.estimate[:4], effects.estimate[:4])
    assert_allclose(found.stderr[:4], effects.stderr[:4])


MODELS = {
    "robust": (LinearRegression, "y ~ {}", {"cov_type": "HC3"}),
    "absorbed": (PoissonRegression, "claims ~ {} | factor(site)", {}),
    "lasso": (LogisticRegression, "won ~ {}", {"alpha": 1.0, "l1_ratio": 1}),
    "gamma": (fastreg.GeneralizedLinearRegression, "y ~ {}", {"family": "gamma"}),
    "instruments": (fastreg.IVRegression, "y ~ {} | tied ~ mode + site", {}),
    "bayes": (fastreg.BayesianLogisticRegression, "won ~ {}", {}),
    "conjugate": (fastreg.BayesianLinearRegression, "y ~ {}", {}),
    "descent": (fastreg.GradientDescentRegressor, "y ~ {}", {"random_state": 0, "max_iter": 3}),
    "mixture": (fastreg.RegressionMixture, "y ~ {}", {"random_state": 0, "n_init": 1}),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_every_model_takes_the_terms(name, tmp_path):
    kind, formula, options = MODELS[name]
    model = kind(formula=formula.format(MIXED), **options).fit(WIDE)
    expected = kind(formula=formula.format(PLAIN), **options).fit(WIDE, offset="logged")
    model.save(tmp_path / "model")
    model = fastreg.load(tmp_path / "model")
    assert_allclose(model.params_, expected.params_)
    assert_allclose(model.predict(WIDE), expected.predict(WIDE))
    assert_allclose(model.score(WIDE), expected.score(WIDE))
    if name in ("bayes", "conjugate", "descent"):
        model, expected = (each.partial_fit(WIDE[:50]) for each in (model, expected))
        assert_allclose(model.predict(WIDE), expected.predict(WIDE))


@pytest.mark.filterwarnings("ignore::fastreg.exceptions.RankWarning")
@pytest.mark.parametrize("terms", [MIXED, "x + I(region == 'south')"])
def test_groups_take_the_terms_where_one_lacks_a_level(terms, tmp_path):
    frame = WIDE[(WIDE.half == 0) | ((WIDE.region != "west") & (WIDE.age < 55))]
    model = LinearRegression(formula="y ~ " + terms.replace("ns(x, df=3)", "x"))
    model.formula = model.formula.replace("age, 3", "age, [0, 40, 60, 80]")
    fastreg.fit_by(model, frame, by="half").save(tmp_path / "fits")
    fits, own = fastreg.load(tmp_path / "fits"), frame[frame.half == 1]
    assert_allclose(fits[1].params_, model.fit(own).params_)
    assert_allclose(fits.predict(own), model.predict(own))


def test_cross_validation_reads_the_offset():
    from sklearn.model_selection import cross_val_predict

    model = PoissonRegression(formula="claims ~ x + offset(log(exposure))")
    plain, later = PoissonRegression(formula="claims ~ x"), WIDE[100:]
    expected = plain.fit(WIDE[:100], offset="logged").predict(later)
    assert_allclose(cross_val_predict(model, WIDE, WIDE.claims, cv=2)[100:], expected)
    options = {"alphas": [1.0, 30.0], "fold": "site"}
    found = fastreg.select_penalty(
        model.set_params(l1_ratio=1), frame_of("lazy", WIDE.to_dict("list")), **options
    )
    expected = fastreg.select_penalty(
        plain.set_params(l1_ratio=1), WIDE, offset="logged", **options
    )
    assert_allclose(found.table_["deviance"], expected.table_["deviance"])


@pytest.mark.parametrize("given", ["x", ROWS["x"]])
def test_an_offset_that_is_passed_adds_to_the_formulas(given):
    model = LinearRegression(formula="y ~ age + offset(exposure)").fit(FRAME, offset=given)
    total = ROWS["x"] + ROWS["exposure"]
    expected = LinearRegression(formula="y ~ age").fit(FRAME, offset=total)
    assert_allclose(model.predict(FRAME, offset=given), expected.predict(FRAME, offset=total))
    if isinstance(given, str):
        assert_allclose(model.predict(FRAME), expected.predict(FRAME, offset=total))
    else:
        with pytest.raises(ValueError, match="pass `offset` here too"):
            model.predict(FRAME)
    with pytest.raises(ValueError, match="no column 'exposure'"):
        model.predict(FRAME[["age", "x"]], offset=given)


@pytest.mark.parametrize("terms", [". + offset(log(exposure))", ". - exposure + offset(exposure)"])
def test_a_dot_leaves_out_the_offsets_columns(terms):
    model = LinearRegression(formula=f"y ~ {terms}").fit(FRAME[["y", "x", "exposure"]])
    assert model.param_names_.tolist() == ["Intercept", "x"]
    model = fastreg.IVRegression(formula=f"y ~ {terms} | tied ~ mode".replace("- exposure", ""))
    model.fit(FRAME[["y", "x", "exposure", "tied", "mode"]])
    assert model.param_names_.tolist() == ["Intercept", "x", "tied"]


def test_effects_are_those_of_the_predictions():
    terms = "ns(x, df=3) + age * I(region == 'west') + C(region == 'south'):age"
    offset = "offset(log(age) + (region != 'north') * x / 9)"
    model = PoissonRegression(formula=f"claims ~ {terms} + {offset}").fit(FRAME)

    def mean(**changes):
        return model.predict(FRAME.assign(**changes)).mean()

    expected = {
        name: (mean(**{name: FRAME[name] + 1e-5}) - mean(**{name: FRAME[name] - 1e-5})) / 2e-5
        for name in ("x", "age")
    }
    expected |= {f"region[{r}]": mean(region=r) - mean(region="north") for r in ("south", "west")}
    effects = model.marginal_effects(FRAME)
    assert dict(zip(effects.names, effects.estimate, strict=True)) == pytest.approx(expected, 1e-7)


def test_computed_levels_have_effects_of_their_own():
    model = LinearRegression(formula="y ~ age + C(age > 40) + cut(x, [-Inf, 0, Inf])").fit(FRAME)
    effects = model.marginal_effects(FRAME)
    assert effects.names.tolist() == model.param_names_[1:].tolist()
    assert_allclose(effects.estimate, model.params_[1:])
    assert_allclose(effects.stderr, model.stderr_[1:])
    assert model.marginal_effects(FRAME, variables="x").names.tolist() == [
        "cut(x, [-Inf, 0, Inf])[(0,Inf]]"
    ]


def _text_columns():
    pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    yield from (
        lambda d, t=t: pd.DataFrame(d).astype({"g": t}) for t in (object, "string", "category")
    )
    for dtype in (pl.String, pl.Categorical, pl.Enum(["b", "a", "`c`"])):
        yield lambda d, t=dtype: pl.DataFrame(d).cast({"g": t})
        yield lambda d, t=dtype: pl.LazyFrame(d).cast({"g": t})
    yield pa.table
    yield lambda d: pa.table(d | {"g": pa.array(d["g"]).dictionary_encode()})
    yield dict
    yield lambda d: [dict(zip(d, row, strict=True)) for row in zip(*d.values(), strict=True)]


def test_a_comparison_keeps_missing_text_missing():
    columns = {"g": [None, "a", "b", "`c`", "b", None, "a"], "y": [9.0, 1, 5, 6, 7, 9, 3]}
    for make in _text_columns():
        model = LinearRegression(formula='y ~ I(g != "a" | g == "`c`")', missing="drop")
        predicted = computed(model.fit(make(columns)).predict(make(columns)), ["prediction"])
        assert_allclose(predicted.ravel(), [np.nan, 2, 6, 6, 6, np.nan, 2])
        assert model.param_names_[1] == "I((g != 'a') | (g == '`c`'))"
        with pytest.raises(ValueError, match=r"'g'\) contains NaN or null at row 0"):
            model.set_params(missing="raise").fit(make(columns))


def test_a_comparison_takes_any_text():
    frame = FRAME.assign(code=np.arange(200).astype(str))  # too many, and too numeric, for levels
    model = LinearRegression(formula="y ~ I(code == '7')").fit(frame)
    assert_allclose(model.predict({"code": ["7", "new"]}), np.cumsum(model.params_)[::-1])
    with pytest.raises(ValueError, match=r"'code'\) contains NaN at row 1"):
        model.predict(pd.DataFrame({"code": ["7", None], "x": 1}))
    with pytest.raises(ValueError, match="with the text '7', but it has the type int"):
        model.predict({"code": [7]})
    model.partial_fit(frame.assign(code="later"))
    with pytest.warns(UserWarning, match="looks for 'South', which no row has"):
        LinearRegression(formula="y ~ I(region == 'South' | x > 0)").fit(FRAME)


def test_a_response_may_compare_text():
    model = LogisticRegression(formula="region == 'south' ~ y").fit(FRAME)
    assert_allclose(model.params_, LogisticRegression(formula="south ~ y").fit(WIDE).params_)


def test_computed_levels_are_named_and_take_a_reference():
    band = "cut(`age`, [0, 40, 99], ['a', 'b'])"
    terms = f"C(year // 10, Treatment(200)) + factor({band}, Treatment('b'))"
    model = LinearRegression(formula=f"y ~ {terms} + factor(region) + C(region)").fit(FRAME)
    assert model.param_names_[1:].tolist() == [
        "C(year // 10)[198]",
        "C(year // 10)[199]",
        "C(year // 10)[201]",
        "C(cut(age, [0, 40, 99], ['a', 'b']))[a]",
        "C(region)[south]",
        "C(region)[west]",
    ]
    with pytest.raises(ValueError, match=r"C\(year // 10\) has the level 203 at row 0"):
        model.predict(FRAME.assign(year=2030))


@pytest.mark.parametrize("unknown_levels", ["raise", "prior"])
@pytest.mark.parametrize("breaks", ["3", "[0, 40, 80]"])
def test_a_value_outside_the_breaks_has_no_level(breaks, unknown_levels):
    model = LinearRegression(formula=f"y ~ cut(age, {breaks})", unknown_levels=unknown_levels)
    with pytest.raises(ValueError, match="no level at row 1: its value lies in none"):
        model.fit(FRAME).predict({"age": [30, 81]})
    model.set_params(missing="drop").fit(FRAME)
    assert_array_equal(np.isnan(model.predict({"age": [30, 81, None]})), [False, True, True])
    with pytest.raises(ValueError, match="contains infinity"):
        model.predict({"age": [30, np.inf]})


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x * offset(age)", "can only be added"),
        ("y ~ x - offset(age)", "can only be added"),
        ("y ~ I(offset(age))", "must be the outer call"),
        ("y ~ offset(age, x)", "takes one expression"),
        ("y ~ offset(scale(x))", "cannot learn"),
        ("y ~ offset(region)", "must hold numbers"),
        ("y ~ offset(log(age - 18))", r"offset \(log\(age - 18\)\) contains infinity"),
        ("offset(y) ~ x", "response cannot be"),
        ("cut(y, [0, 5, 9]) ~ x", "response cannot be"),
        ("y ~ I(age == '40')", "has no text"),
        ("y ~ I(region == 1)", "needs numbers"),
        ("y ~ I(region > 'north')", "needs numbers"),
        ("y ~ C(ns(x, 2))", "several columns"),
        ("y ~ C(log(x))", "no level at row .*not finite"),
        ("y ~ cut(age, [18, 40, 80])", "include_lowest=True"),
        ("y ~ I(2 * cut(age, 3))", "gives levels"),
        ("y ~ cut(age)", "missing a required argument: 'breaks'"),
        ("y ~ cut(age, 1)", "at least 2"),
        ("y ~ cut(age, [0, 0, 99])", "different numbers"),
        ("y ~ cut(age, [0, x])", "uses the column 'x'"),
        ("y ~ cut(age, 3, labels=['a'])", "a list of 3"),
        ("y ~ ns(x, df=3, knots=[1])", "not both"),
        ("y ~ ns(x, knots=[99])", "between the boundary knots"),
        ("y ~ ns(x, df=0)", "at least 1"),
        ("y ~ ns(log(x), df=3)", "NaN or infinite"),
        ("y ~ ns(mode, df=30)", "too few distinct values"),
    ],
)
def test_mistakes_are_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression(formula=formula).fit(FRAME)


def test_an_offset_is_refused_where_it_has_no_meaning():
    for kind in (LogisticRegression, fastreg.GradientDescentClassifier):
        with pytest.raises(ValueError, match="offset needs two classes"):
            kind(formula="region ~ x + offset(y)").fit(FRAME)
    with pytest.raises(ValueError, match="first part"):
        fastreg.IVRegression(formula="y ~ x | tied ~ mode + offset(age)").fit(FRAME)


@pytest.mark.parametrize("spline", ["cr(x, df=4{})", "cc(x, df=4{})", "cr(x, df=4{}) | region"])
def test_a_spline_that_repeats_the_intercept_gives_the_remedy(spline):
    pytest.importorskip("formulaic")
    with pytest.warns(fastreg.exceptions.RankWarning, match="give it constraints='center'"):
        LinearRegression(formula="y ~ " + spline.format("")).fit(FRAME)
    LinearRegression(formula="y ~ " + spline.format(", constraints='center'")).fit(FRAME)


def test_many_outcomes_share_the_formulas_offset():
    model = LinearRegression(formula=f"~ {MIXED}").fit(WIDE, ["y", "claims"])
    expected = LinearRegression(formula=f"claims ~ {MIXED}").fit(WIDE)
    assert_allclose(model.predict(WIDE)[:, 1], expected.predict(WIDE))


def test_a_level_may_be_a_number_in_the_offset():
    model = LinearRegression(formula="y ~ C(half) + offset(2 * half)").fit(WIDE)
    assert_allclose(model.marginal_effects(WIDE).estimate, model.params_[1] + 2)
