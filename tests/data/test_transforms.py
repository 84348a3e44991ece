"""What a formula's transforms learn, against formulaic on the rows that the weights stand for."""

import numpy as np
import pytest
from data_kinds import columns_of, design_of, reloaded
from numpy.testing import assert_allclose

from fastreg._data import Reading, map_rows, read_training
from fastreg._families import LOGISTIC

pd = pytest.importorskip("pandas")
formulaic = pytest.importorskip("formulaic")

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 6, 40)
FRAME = pd.DataFrame({"y": 0, "x": np.where(COUNTS, RNG.uniform(1, 9, 40), 99), "n": COUNTS})
KEPT = FRAME[COUNTS > 0]
TERMS = [
    "center(x)",
    "scale(log(x))",
    "scale(x, center=False)",
    "standardize(x, center=2)",
    "poly(x, 3)",
    "poly(center(x), 2, raw=True)",
    "bs(x, df=7)",
    "bs(x, df=3)",
    "bs(x, 4, degree=1, include_intercept=True)",
    "bs(x, df=5, lower_bound=2, upper_bound=8, extrapolation='clip')",
    "scale(bs(x, df=4))",
    "cr(x, df=4, constraints='center')",
    "cc(x, df=4, constraints='center')",
    "cs(x, df=4)",
]


def learned(term, frame=FRAME, frequency=False, **vectors):
    reading = Reading(LOGISTIC.distribution, formula=f"y ~ {term}", frequency_weights=frequency)
    return map_rows(
        reloaded(read_training(frame, None, reading, **vectors).schema), KEPT, columns_of, []
    )


def expected(term, rows):
    return formulaic.model_matrix(f"0 + {term}", rows).model_spec.get_model_matrix(KEPT)


@pytest.mark.parametrize("term", TERMS)
def test_only_frequencies_repeat_rows_and_zeros_remove_them(term):
    once = expected(term, KEPT)
    assert_allclose(learned(term, weights="n"), once, atol=1e-12)
    assert_allclose(learned(term, trials="n"), once, atol=1e-12)
    repeated = expected(term, FRAME.loc[FRAME.index.repeat(COUNTS)].reset_index())
    assert_allclose(learned(term, frequency=True, weights="n"), repeated, atol=1e-12)


def test_huge_and_tiny_frequencies():
    centred = KEPT.x - np.average(KEPT.x, weights=KEPT.n)
    deviation = np.sqrt(np.average(centred**2, weights=KEPT.n))
    huge = learned("scale(x) + bs(x, df=5)", frequency=True, weights=1e15 * COUNTS)
    assert_allclose(huge[:, 0], centred / deviation)
    tiny = learned("scale(x) + bs(x, df=5)", frequency=True, weights=(COUNTS > 0) / 1024)
    assert_allclose(tiny, expected("scale(x) + bs(x, df=5)", KEPT), atol=1e-12)


@pytest.mark.parametrize(("weight", "message"), [(0, "zero"), (-1, "negative"), (np.nan, "NaN")])
def test_bad_weights_are_blamed_and_not_the_transform(weight, message):
    with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
        learned("bs(x, df=5)", frequency=True, weights=np.full(40, weight))


def test_knots_are_sorted():
    dataset = read_training(KEPT, None, Reading(formula="y ~ bs(x, knots=[7, 3, 5])"))
    assert_allclose(design_of(dataset), expected("bs(x, knots=[3, 5, 7])", KEPT), atol=1e-14)
