"""Generated formulas against patsy, and generated expressions against the interpreter's promise."""

import warnings
from random import Random

import numpy as np
import pytest
from data_kinds import design_of
from hypothesis import given, settings
from hypothesis import strategies as st

from fastreg._data import Expression, Reading, read_training

pd = pytest.importorskip("pandas")
patsy = pytest.importorskip("patsy")
pytest.importorskip("formulaic")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({name: RNG.uniform(1, 3, 200) for name in "yuv"}).assign(
    g=RNG.choice(list("pqr"), 200), k=RNG.integers(2, size=200)
)
SEEDED = settings(derandomize=True, database=None, deadline=None)

NAMES = st.sampled_from(
    ["1", "0", ".", "C", "I", "log", "in", "\u00b5", "\u03bc", "log(u)", "u:v", "u", "v", "a.b"]
) | st.text("ab1 .~+-*:|()[]{}'\"\\²é%^#\n", min_size=1, max_size=4)
FACTORS = ["{u}", "{v}", "{g}", "C({k})", "np.log({u})", "I({u} * {v} ** 2)", "center({v} ** 3)"]
SUMS = st.recursive(
    st.sampled_from(FACTORS),
    lambda sums: (
        st.builds("{} {} {}".format, sums, st.sampled_from("++*:/"), sums)
        | st.builds("({} + {})".format, sums, sums)
        | st.builds("({} + {})**2".format, sums, sums)
    ),
    max_leaves=5,
)
ENDS = st.sampled_from(["", " - 1", " + 0", " - {u}", " - {g}:{v}"])


def rank(*matrices):
    return np.linalg.matrix_rank(np.hstack(matrices), tol=1e-8)


@settings(SEEDED, max_examples=60)
@given(SUMS, SUMS, ENDS, st.lists(NAMES, min_size=5, max_size=5, unique=True), st.randoms())
def test_the_terms_span_what_patsys_do(first, second, end, names, random):
    right = f"{first} + {second} + C({{k}}):{{v}}{end}"
    quoted = {
        plain: random.choice([f"`{name}`", f"Q({name!r})"])
        for plain, name in zip(FRAME, names, strict=True)
    }
    formula = ("{y} ~ " + right).format(**quoted)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In a formula|The formula removes")
        dataset = read_training(FRAME.set_axis(names, axis=1), None, Reading(formula=formula))
    ours = np.c_[np.ones((200, int(dataset.schema.intercept))), design_of(dataset)]
    theirs = np.asarray(patsy.dmatrix(right.format(**{name: name for name in FRAME}), FRAME))
    assert rank(ours) == rank(theirs) == rank(ours, theirs)
    assert ours.shape == theirs.shape
    assert len(set(dataset.schema.names)) == len(dataset.schema.names)


OPERANDS = "u v u `v` 0 1 2 -1 .5 1e999 1j 'a' 'center' None True [] [2,1.5] np.pi u.v ..."
FUNCTIONS = "I Q C log exp10 power clip where bs cr cc poly scale center standardize np.abs eval"
KEYWORDS = "df degree knots raw center ddof constraints extrapolation lower_bound _state out"
OPERATORS = "+ - * / // % ** ^ & | < == @ , :"


def expression(random, depth):
    def pick(words):
        return random.choice(words.split())

    def inner():
        return expression(random, random.randrange(depth))

    if not depth:
        return pick(OPERANDS) if random.random() < 0.95 else "9" * 400
    if random.random() < 0.3:
        return f"{random.choice(['', '', '-', '~'])}({inner()} {pick(OPERATORS)} {inner()})"
    arguments = [random.choice(["u", inner()]), *(inner() for _ in range(random.randrange(4) // 2))]
    arguments += [f"{pick(KEYWORDS)}={inner()}" for _ in range(random.randrange(5) // 2)]
    return f"{pick(FUNCTIONS)}({', '.join(arguments)})"


def outcome(function, *arguments):
    """The result, or the message of a refusal. Any other exception or warning fails the test."""
    try:
        return function(*arguments)
    except ValueError as error:
        return str(error)


def test_an_expression_gives_columns_or_a_clear_error():
    def numbers(name):
        return FRAME.get(name, FRAME.y).to_numpy()

    def evaluate(code):
        untrained = Expression(code)
        return untrained.trained(numbers, None, numbers).evaluate(lambda name: numbers(name)[:7])

    random, n_results = Random(0), 0
    for _ in range(1500):
        code = expression(random, random.randint(1, 3))
        result = outcome(evaluate, code)
        if isinstance(result, str):
            assert "formula" in result, code
        else:
            assert {(part.shape, part.dtype.name) for part in result} == {((7,), "float64")}, code
            n_results += 1
    assert n_results > 50


@settings(SEEDED, max_examples=150)
@given(st.lists(st.sampled_from([*"uvgy012.~+-*/:^|()[]{}`' ,", "log(", "C(", "%in%"]), max_size=8))
def test_any_text_is_read_or_refused(tokens):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "In a formula|The formula")
        result = outcome(read_training, FRAME, None, Reading(formula="y ~ " + "".join(tokens)))
    assert not isinstance(result, str) or "formula" in result or "no column" in result
