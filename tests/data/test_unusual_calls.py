"""Rarely written formulas, where warnings point, and results whose order is unknown."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from fastreg import LinearRegression, LogisticRegression, RegressionMixture

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.uniform(1, 2, (80, 4)), columns=["a", "b", "c", "y"])


def fit(formula, frame=FRAME, **arguments):
    model = LinearRegression(formula=formula, backend="numpy", weight_kind="frequency")
    return model.fit(frame, **arguments)


def line(x, y):
    return np.polyfit(x, y, 1)[::-1]


def test_only_the_first_of_chained_exponents_counts():
    pairs = ["Intercept", "a", "b", "c", "a:b", "a:c", "b:c"]
    assert list(fit("y ~ (a + b + c)**2**1").param_names_) == pairs
    with pytest.warns(UserWarning, match="one number"):
        assert list(fit("y ~ (a + b + c)^2^2").param_names_) == pairs


def test_a_sum_is_a_response():
    assert_allclose(fit("a + b + y ~ .").params_, line(FRAME.c, FRAME.a + FRAME.b + FRAME.y))


def test_a_classifier_warns_of_successes_plus_failures():
    frame = FRAME.assign(won=np.arange(80) % 2, lost=1)
    with pytest.warns(UserWarning, match="trials"):
        LogisticRegression(formula="won + lost ~ a", backend="numpy").fit(frame)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("scale(a, center=b)", (FRAME.a - FRAME.b) / np.sqrt(sum((FRAME.a - FRAME.b) ** 2) / 79)),
        ("scale(a, b, c)", (FRAME.a - FRAME.b) / FRAME.c),
        ("standardize(a, rescale=c)", (FRAME.a - FRAME.a.mean()) / FRAME.c),
    ],
)
@pytest.mark.parametrize("weights", [None, np.ones(80)])
def test_a_centre_or_a_scale_for_each_row(term, expected, weights):
    pytest.importorskip("formulaic")
    model = fit(f"y ~ {term}", sample_weight=weights)
    intercept, slope = line(expected, FRAME.y)
    assert_allclose(model.params_, [intercept, slope])
    assert_allclose(model.predict(FRAME[::-3]), intercept + slope * expected[::-3])


@pytest.mark.parametrize("term", ["scale(a, ddof=b)", "bs(a, knots=b)"])
def test_other_options_cannot_be_columns(term):
    with pytest.raises(ValueError, match="column 'b'"):
        fit(f"y ~ {term}")


@pytest.mark.parametrize("extrapolation", ["raise", "na"])
@pytest.mark.parametrize("spline", ["bs(a, df=3", "cr(a, df=3, constraints='center'"])
def test_a_strict_spline_accepts_rows_of_weight_zero(spline, extrapolation):
    pytest.importorskip("formulaic")
    frame = FRAME.assign(y=3 * FRAME.a)
    formula = f"y ~ {spline}, extrapolation={extrapolation!r})"
    with pytest.warns(UserWarning, match="every row"):
        model = fit(formula, frame, sample_weight=1.0 * (frame.a < 1.8))
    assert_allclose(model.predict(frame), frame.y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: fit("y ~ a**2"),
        lambda: fit("y ~ g", FRAME.assign(g=["Nice", "NICE"] * 40)),
        lambda: fit("y ~ a").predict(FRAME[["a"]].to_numpy()),
        lambda: fit("~ a", y=FRAME[["y"]]),
    ],
)
def test_warnings_point_at_the_caller(call):
    with pytest.warns(UserWarning, match=".") as caught:
        call()
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("first_is_full", [False, True])
def test_a_wide_sparse_matrix_is_refused_before_its_columns_are_counted(first_is_full):
    columns = np.arange(80) * (not first_is_full)
    X = csr_array((FRAME.a, columns, np.arange(81)), shape=(80, 2**25))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"33,554,43\d"):
            LinearRegression(backend="numpy").fit(X, FRAME.y)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def test_draws_for_a_shuffled_frame_warn_of_their_order():
    dd = pytest.importorskip("dask.dataframe")
    frame = FRAME.assign(y=1e4 * FRAME.a + 9 * (np.arange(80) % 2) + FRAME.y, k=np.arange(80) % 7)
    model = RegressionMixture(formula="y ~ a", backend="numpy", random_state=0).fit(frame)
    shuffled = dd.from_pandas(frame, npartitions=2).shuffle("k")
    with pytest.warns(UserWarning, match="persist"):
        model.sample(shuffled)
    held = shuffled.persist()
    assert_allclose(model.sample(held, random_state=0), held.y.compute(), atol=50)


@pytest.mark.parametrize("weights", [np.nan, 0.0, -1.0, "unknown"])
def test_a_mixture_counts_each_row_once_where_the_named_weights_are_unusable(weights):
    rng, group = np.random.default_rng(0), np.arange(120) // 3
    x = rng.normal(size=120)
    frame = pd.DataFrame({"x": x, "y": x * (group % 2) + rng.normal(size=120) / 3, "g": group})
    model = RegressionMixture(formula="y ~ x", backend="numpy", n_init=2, random_state=0)
    model.fit(frame.assign(w=2), sample_weight="w", group="g")
    for method in (model.score, model.responsibilities):
        with pytest.warns(UserWarning, match="'w'.*counts once"):
            found = method(frame.assign(w=weights))
        assert_allclose(found, method(frame.assign(w=1)))


@pytest.mark.parametrize("weights", [np.nan, 0.0, "unknown"])
def test_new_rows_are_scored_though_the_named_weights_are_unusable(weights):
    model = fit("y ~ a", FRAME.assign(w=2), sample_weight="w")
    with pytest.warns(UserWarning, match="'w'.*counts once"):
        score = model.score(FRAME.assign(w=weights))
    assert_allclose(score, np.corrcoef(FRAME.a, FRAME.y)[0, 1] ** 2)
