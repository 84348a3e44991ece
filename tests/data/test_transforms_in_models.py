"""Which estimators count weights as rows in a transform, and when a spline warns."""

import numpy as np
import pytest
from data_kinds import frame_of
from numpy.testing import assert_allclose

import fastreg

pd = pytest.importorskip("pandas")
pytest.importorskip("formulaic")

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.uniform(1, 9, 60), "y": RNG.integers(2, size=60), "n": RNG.integers(4, size=60)}
)
FORMULA = "y ~ scale(x) + bs(x**2, df=3, degree=1)"


@pytest.mark.parametrize(
    "model",
    [
        fastreg.LinearRegression(formula=FORMULA, weight_kind="frequency"),
        fastreg.LogisticRegression(formula=FORMULA, weight_kind="frequency"),
        fastreg.PoissonRegression(formula=FORMULA, weight_kind="frequency"),
        fastreg.BayesianLogisticRegression(formula=FORMULA),
        fastreg.RegressionMixture(1, formula=FORMULA, random_state=0),
    ],
)
def test_frequencies_give_the_fit_of_the_repeated_rows(model):
    expected = model.fit(FRAME.loc[FRAME.index.repeat(FRAME.n)]).coef_
    assert_allclose(model.fit(FRAME, sample_weight="n").coef_, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["pandas", "arrow", "batches", "lazy"])
@pytest.mark.parametrize("term", ["bs(log(x), df=4)", "cr(x, df=4, constraints='center')"])
def test_a_spline_warns_beyond_its_range_only(kind, term):
    def predict(x):
        result = model.predict(frame_of(kind, {"x": x}))
        return result.collect() if kind == "lazy" else result

    model = fastreg.LinearRegression(formula=f"y ~ {term}").fit(FRAME)
    predict(FRAME.x)
    model.marginal_effects(FRAME)
    with pytest.warns(UserWarning, match="outside the range"):
        predict([2.0, 3.0, 0.5])


@pytest.mark.parametrize(
    ("term", "step"),
    [("bs(x, df=4, extrapolation='clip')", 50), ("cc(x, df=3) - 1", np.ptp(FRAME.x.to_numpy()))],
)
def test_a_spline_that_is_defined_everywhere_does_not_warn(term, step):
    model = fastreg.LinearRegression(formula=f"y ~ {term}").fit(FRAME)
    beyond, end = model.predict(pd.DataFrame({"x": FRAME.x.max() + np.array([step, 0])}))
    assert_allclose(beyond, end)


@pytest.mark.parametrize("spline", ["bs(log(x), df=5", "cr(log(x), df=3, constraints='center'"])
def test_frequencies_count_where_a_spline_clips_an_infinite_value(spline):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.index >= 9, 0), n=FRAME.n + 1)
    formula = f"y ~ {spline}, lower_bound=0, extrapolation='clip')"
    model = fastreg.LinearRegression(formula=formula, weight_kind="frequency")
    expected = model.fit(frame.loc[frame.index.repeat(frame.n)]).params_
    assert_allclose(model.fit(frame, sample_weight="n").params_, expected)


@pytest.mark.parametrize("degree", [0, 1])
def test_a_spline_of_no_number_is_refused(degree, backend):
    formula = f"y ~ bs(log(x), df=3, degree={degree})"
    model = fastreg.LinearRegression(formula=formula, backend=backend).fit(FRAME)
    negative = FRAME.assign(x=FRAME.x.where(FRAME.index != 7, -1))
    for method in model.predict, model.fit:
        with pytest.raises(ValueError, match="NaN at row 7"):
            method(negative)
