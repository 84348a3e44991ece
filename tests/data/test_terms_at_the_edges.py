"""Computed levels at infinities and rounding, and advice for what R would take."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastreg import LinearRegression, RegressionMixture

DATA = pd.DataFrame(
    {"a": [0.1, 0.3, 0.1, 0.5, 2, 4], "k": [0.2, 0, 0.2, 0, 0, 1], "y": [1.0, 2, 3, 5, 7, 12]}
)


def fit(formula, data=DATA, **options):
    return LinearRegression(formula=formula, **options).fit(data)


def test_a_computed_infinity_lies_in_an_interval_that_ends_there():
    model = fit("y ~ 0 + cut(a / k, [0, 1, Inf])", missing="drop")
    assert_allclose(model.params_, [(1 + 3) / 2, (2 + 5 + 7 + 12) / 4])
    with pytest.raises(ValueError, match="infinity"):
        fit("y ~ cut(a, [0, 1, Inf])", DATA.replace({"a": {4: np.inf}}), missing="drop")


def test_levels_are_rounded_as_in_r():
    model = fit("y ~ 0 + C(a + k)")
    assert_allclose(model.params_, [2, 5, 7, 12])
    assert model.param_names_[0] == "C(a + k)[0.3]"
    with pytest.raises(ValueError, match="last digits"):
        fit("y ~ C(k % 2)", DATA.assign(k=2**60 + np.arange(6)))


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ a + (1 | k)", "no random effects"),
        ("y ~ as.factor(k)", r"write C\(g\)"),
        ("cbind(y, k) ~ a", "pass trials"),
        ("y ~ ifelse(a > 1, a, 0)", "write where"),
        ("y ~ relevel(k, 1)", "Treatment"),
        ("y ~ I(k %in% c(0, 1))", "join comparisons"),
        ("y ~ I(a %/% 2)", "write //"),
        ("y ~ scale(a, scale=FALSE)", "write False"),
    ],
)
def test_what_only_r_takes_gets_advice(formula, advice):
    with pytest.raises(ValueError, match=advice):
        fit(formula)


def test_a_formula_in_place_of_y_gets_advice():
    with pytest.raises(ValueError, match="parameter of the estimator"):
        LinearRegression().fit(DATA, "y ~ a")


def test_assigning_without_the_response_warns():
    model = RegressionMixture(1, formula="y ~ a").fit(DATA)
    with pytest.warns(UserWarning, match="There is no y"):
        model.assign(DATA.drop(columns="y"))
