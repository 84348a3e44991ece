"""A slope for each level, of a column that lies far from zero."""

import numpy as np
import pytest

from fastreg import GradientDescentRegressor

STOPS_SHORT = pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="a crossed column that is far from zero stops the descent short, without a warning",
)


@pytest.mark.parametrize(
    ("n_levels", "formula", "origin"),
    [
        (10, "y ~ g * x", 1e2),
        (200, "y ~ g + g:x", 1e2),
        (200, "y ~ g * x", 1e6),
        pytest.param(10, "y ~ g * x", 1e6, marks=STOPS_SHORT),
        pytest.param(200, "y ~ g + g:x", 1e6, marks=STOPS_SHORT),
    ],
)
def test_the_fit_is_that_of_a_line_for_each_level(n_levels, formula, origin):
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    levels, x = rng.integers(n_levels, size=10_000), rng.normal(size=10_000)
    intercepts, slopes = rng.normal(size=(2, n_levels))
    y = intercepts[levels] + slopes[levels] * x + rng.normal(size=10_000)
    each = (levels == level for level in range(n_levels))
    least = sum(np.polyfit(x[rows], y[rows], 1, full=True)[1][0] for rows in each)

    frame = pd.DataFrame({"g": pd.Categorical(levels), "x": x + origin, "y": y})
    model = GradientDescentRegressor(formula=formula, random_state=0).fit(frame)
    assert np.square(y - model.predict(frame)).sum() == pytest.approx(least, rel=1e-4)
