"""Formulas mean what they mean in R, or say why not."""

import numpy as np
import pytest
from data_kinds import design_of, reloaded, vector_of
from numpy.testing import assert_allclose

import fastreg
from fastreg._data import Reading, read_training

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.uniform(1, 2, (30, 4)), columns=list("yabc"))
WIDE = pd.DataFrame(RNG.uniform(1, 2, (5, 601)), columns=["y", *(f"x{i}" for i in range(600))])
AWKWARD = [
    *("1", "0", ".", "l", "log", "C", "Q", "np", "class", "None", "__column_0", "a.b", "2020"),
    *("m²", "\u00b5g", "ﬁt", "a b", " a", "a~b", "a|b", "a:b", "a+b", "(a", "it's", 'a"', "a\\"),
]


def read(formula, frame=FRAME):
    return read_training(frame, None, Reading(formula=formula))


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a:b + c", "1 c a:b"),
        ("b:a + a * b", "1 a b b:a"),
        ("(a + b + c)^2 - b:a", "1 a b c a:c b:c"),
        ("(a + b)**1000000000", "1 a b a:b"),
        ("(a + b) / c", "1 a b a:b:c"),
        ("a + b %in% c", "1 a c:b"),
        ("a * b %in% c", "1 a c:b a:c:b"),
        ("(0 + a) + b", "a b"),
        ("0 + a + 1", "1 a"),
        ("-1 + a - 0", "1 a"),
        (". - y - (b + Q('c'))", "1 a"),
        ("log(a) + log(`a`) + log(Q('a')) + Q('b') + b", "1 log(a) b"),
        ("a + log(b) - log( `b` )", "1 a"),
    ],
)
def test_terms_follow_rs_rules(right, terms):
    schema = read(f"y ~ {right}").schema
    assert ["1"] * schema.intercept + list(schema.names) == terms.split()


@pytest.mark.parametrize("name", AWKWARD)
def test_any_name_can_be_quoted(name):
    frame = FRAME.rename(columns={"c": name})
    for quoted in (f"`{name}`", f"Q({name!r})"):
        assert read(f"log({quoted}) ~ .", frame).schema.names == ("y", "a", "b")
        assert read(f"y ~ . - {quoted}", frame).schema.names == ("a", "b")
        dataset = read(f"y ~ {quoted} + log({quoted} + `a`)", frame)
        assert dataset.schema.intercept
        assert_allclose(design_of(dataset), np.c_[FRAME.c, np.log(FRAME.c + FRAME.a)])
        assert reloaded(dataset.schema).design.terms[1].factors[0].columns == (name, "a")
    assert read("y ~ .", frame).schema.names == ("a", "b", name)


@pytest.mark.parametrize("name", ["Sepal.Length", "yield", "\u00b5g", "m²", "__column_0"])
def test_a_name_that_r_takes_needs_no_quotes(name):
    dataset = read(f"y ~ log({name} * `a`)", FRAME.rename(columns={"c": name}))
    assert_allclose(design_of(dataset)[:, 0], np.log(FRAME.c * FRAME.a))


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("y - a", FRAME.y - FRAME.a),
        ("y / a", FRAME.y / FRAME.a),
        ("-y^2 * a", -(FRAME.y**2) * FRAME.a),
        ("(y + a) / 2 + 1", (FRAME.y + FRAME.a) / 2 + 1),
        ("y > 1.5 & a < 1.5", (FRAME.y > 1.5) & (FRAME.a < 1.5)),
        ("!(y > 1.2) | a > 1.5", (FRAME.y <= 1.2) | (FRAME.a > 1.5)),
    ],
)
def test_the_left_side_is_arithmetic(left, expected):
    dataset = read(f"{left} ~ .")
    assert_allclose(vector_of(dataset, "y"), expected)
    assert dataset.schema.names == ("b", "c")


@pytest.mark.parametrize(
    ("name", "term", "expected"),
    [("exp(a)", "exp(a)", np.exp(FRAME.a)), ("a:b", "a:b", FRAME.a * FRAME.b)],
)
def test_a_column_and_a_term_of_one_name_stay_apart(name, term, expected):
    dataset = read(f"y ~ `{name}` + {term}", FRAME.rename(columns={"c": name}))
    assert dataset.schema.names == (f"`{name}`", term)
    assert_allclose(design_of(dataset), np.c_[FRAME.c, expected])


def test_expressions_that_differ_in_backticks_stay_apart():
    dataset = read("y ~ I(`a + b`) + I(a + b)", FRAME.rename(columns={"c": "a + b"}))
    assert_allclose(design_of(dataset), np.c_[FRAME.c, FRAME.a + FRAME.b])


@pytest.mark.parametrize(
    ("right", "message", "names"),
    [
        ("a + a^2", r"I\(a\^2\)", "a"),
        ("a * a", r"I\(a\*\*2\)", "a"),
        ("a:a", r"I\(a\*\*2\)", "a"),
        (". - (a + d)", "removes d", "b c"),
        (". - C(a)", r"removes C\(a\)", "a b c"),
        ("-a + b", "removes a", "b"),
        ("a * y", "response", "a a:y"),
    ],
)
def test_a_term_without_effect_gets_a_warning(right, message, names):
    with pytest.warns(UserWarning, match=message):
        assert list(read(f"y ~ {right}").schema.names) == names.split()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 0", "nothing to fit"),
        ("y ~ 2 * a", "number 2 is not a term"),
        ("y ~ 1:a", "not 0 or 1"),
        ("y ~ a^0.5", "whole number"),
        ("y ~ a b", "backticks"),
        ("y ~ log(a", r"\) is missing"),
        ("y ~ `a", "never closed"),
        ("y ~ a | b", "one right-hand side"),
        ("y ~ C(a, Treatment(b))", "text in quotes"),
        ("y ~ I([a, b])", "a number for each row"),
        ("y ~ I(a + [1, 2])", "a list"),
        ("y ~ I(a - a.mean())", r"cannot use a.mean\(\)"),
        ("y ~ scale(a, ddof=b)", "Only its first argument"),
        ("y ~ poly(a, 10**9)", "at most 100,"),
        ("y ~ bs(a, df=1000000000)", "at most 5000,"),
        ("y ~ bs(a, 50):bs(b, 50):bs(c, 50)", "computes 125,000 columns"),
        pytest.param("y ~ " + "(" * 300 + "a" + ")" * 300, "nested too deeply", id="brackets"),
        pytest.param(f"y ~ I({'+'.join('a' * 600)})", "too long", id="600 operands"),
        pytest.param(f"y ~ I({'+'.join('a' * 9000)})", "too long", id="9000 operands"),
    ],
)
def test_what_has_no_meaning_or_no_end_is_refused(formula, message):
    pytest.importorskip("formulaic")
    with pytest.raises(ValueError, match=message):
        design_of(read(formula))


def test_long_sums():
    assert read("y ~ " + " + ".join(WIDE.columns[1:]), WIDE).schema.names == (*WIDE.columns[1:],)
    total = design_of(read(f"y ~ I({' + '.join(WIDE.columns[1:201])})", WIDE))
    assert_allclose(total[:, 0], WIDE.iloc[:, 1:201].sum(axis=1))


def test_too_many_products_are_refused():
    with pytest.raises(ValueError, match="too many terms"):
        read("y ~ .**20", WIDE)
    with pytest.raises(ValueError, match="too many categoricals"):
        read("y ~ " + ":".join(f"C(x{i})" for i in range(30)), WIDE)


def test_counts_are_observations_to_the_identifier_rule():
    names = [f"shop {first}{second}" for first in "abcdef" for second in "abcdef"]
    frame = pd.DataFrame({"shop": names, "sales": 3, "visits": 40})
    model = fastreg.LogisticRegression().fit(frame, "sales", trials="visits")
    assert_allclose(model.predict_proba(frame)[:, 1], 3 / 40)
    counted = Reading(frequency_weights=True)
    assert len(read_training(frame, "sales", counted, weights="visits").schema.names) == 35
    with pytest.raises(ValueError, match="identifier"):
        read_training(frame, "sales", Reading(), weights="visits")
