"""Formulas, against the matrices that formulaic itself builds."""

import numpy as np
import pytest
from data_kinds import EAGER, LAZY, columns_of, design_of, frame_of, reloaded, vector_of
from numpy.testing import assert_allclose

from fastreg._data import Reading, map_rows, read_training

formulaic = pytest.importorskip("formulaic")

RNG = np.random.default_rng(0)
ROWS = {
    "y": RNG.uniform(1, 2, 60),
    "x": RNG.uniform(1, 2, 60),
    "my z": RNG.integers(1, 100, 60).astype(np.int8),
    "a": RNG.choice(["p", "q", "r"], 60),
    "b": RNG.choice(["s", "t"], 60),
    "month": RNG.choice([2, 11, 12], 60),
    "unused": [[1]] * 60,
}
STATELESS = [
    "y ~ x * C(a)",
    "y ~ x:C(a) + `my z`",
    "y ~ C(a):C(b)",
    "y ~ a * b * x",
    "y ~ a + a:b + x:a:C(month)",
    "y ~ 0 + a + b",
    "y ~ a:b - 1",
    "np.log(y) ~ log(x) + I(x**2):b + x:`my z` + I(x > 1.5)",
]
STATEFUL = [
    "y ~ bs(x, df=5) + a",
    "y ~ poly(x, 3):b + center(`my z`)",
    "y ~ a:cr(x, df=3) + scale(log(x))",
    "y ~ cc(x, df=4) + standardize(x)",
]


def read(kind, formula, rows=ROWS, **options):
    return read_training(frame_of(kind, rows), None, Reading(formula=formula, **options))


def without_intercept(matrix):
    return matrix.drop(columns="Intercept", errors="ignore").to_numpy(float)


@pytest.mark.parametrize(
    ("kind", "formula"),
    [("pandas", formula) for formula in STATELESS + STATEFUL]
    + [(kind, STATELESS[index]) for kind in EAGER[2:] + LAZY for index in (3, -1)],
)
def test_the_columns_are_formulaics(kind, formula):
    y, expected = formulaic.model_matrix(formula, frame_of("pandas", ROWS))
    dataset = read(kind, formula)
    assert dataset.schema.intercept == ("Intercept" in expected)
    assert_allclose(design_of(dataset), without_intercept(expected), atol=1e-14)
    assert_allclose(vector_of(dataset, "y"), y.to_numpy().ravel())


@pytest.mark.parametrize("formula", STATEFUL)
def test_saved_transforms_replay_on_new_rows(formula):
    frame = frame_of("pandas", ROWS)
    expected = without_intercept(formulaic.model_matrix(formula, frame).rhs)
    schema = reloaded(read("pandas", formula).schema)
    result = map_rows(schema, frame[:5].drop(columns="y"), columns_of, [])
    assert_allclose(
        result[:, slice(None) if schema.design.order is None else schema.order], expected[:5]
    )


def test_names_terms_and_variables():
    schema = read("pandas", "y ~ `my z` + x * C(a, Treatment('q'))").schema
    assert schema.names == ("my z", "x", "C(a)[p]", "C(a)[r]", "x:C(a)[p]", "x:C(a)[r]")
    assert schema.terms["x:C(a)"] == (4, 5)
    assert [variable.position for variable in schema.variables] == [0, None, None]


def test_a_dot_stands_for_the_unclaimed_columns():
    frame = frame_of("polars", {name: ROWS[name] for name in ("y", "x", "month", "b")})
    dataset = read_training(frame, None, Reading(formula="y ~ ."), weights="month")
    assert dataset.schema.names == ("x", "b[t]")


def test_transforms_learn_from_the_kept_rows():
    rows = {"y": [1, None, 1, 1], "x": [1, 100, 3, None]}
    assert_allclose(design_of(read("pandas", "y ~ center(x)", rows, missing="drop")), [[-1], [1]])


def test_what_is_not_finite_is_traced_to_its_cause():
    with pytest.raises(ValueError, match=r"formula's log\(x\)\) contains infinity.* at row 1"):
        read("pandas", "y ~ log(x)", {"y": [1, 1], "x": [1, 0]}).refuse_non_finite()
    dataset = read("pandas", "y ~ I(x > 0)", {"y": [1, 1], "x": [1, None]})
    assert np.isnan(design_of(dataset)[1, 0])


@pytest.mark.parametrize(
    ("kind", "formula", "message"),
    [
        ("pandas", "y ~ x +", "cannot be read"),
        ("pandas", "y ~ nothing", "no column 'nothing'"),
        ("pandas", "y ~ x ~ a", "one response"),
        ("pandas", "~ x", "requires y"),
        ("pandas", "y ~ log(a)", "needs numbers"),
        ("pandas", "y ~ C(a, contr.sum)", "Only treatment coding"),
        ("pandas", "y ~ C(a, Treatment('z'))", "reference level 'z'"),
        ("pandas", "y ~ month + C(month):x", "both inside C"),
        ("pandas", "y ~ np.log(x, x)", "cannot use"),
    ],
)
def test_bad_formulas_are_explained(kind, formula, message):
    with pytest.raises(ValueError, match=message):
        read(kind, formula)


def test_a_spline_goes_on_beyond_the_training_range():
    interpolate = pytest.importorskip("scipy.interpolate")
    schema = read("pandas", "y ~ bs(x, df=3)", {"y": [1] * 4, "x": [0, 1, 2, 3]}).schema
    expected = interpolate.BSpline([0] * 4 + [3] * 4, np.eye(4), 3)([-1, 4])[:, 1:]
    with pytest.warns(UserWarning, match=r"outside the range of bs\(x, df=3\), 0 to 3"):
        result = map_rows(schema, frame_of("polars", {"x": [-1, 4]}), columns_of, [])
    assert_allclose(result, expected)
