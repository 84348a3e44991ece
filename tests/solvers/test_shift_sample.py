"""Columns are shifted by the rows that count, however few those are."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from fastreg import LinearRegression, LogisticRegression
from fastreg.exceptions import RankWarning


def test_rows_without_trials_do_not_set_the_shift():
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=(500, 1)), 3 * (np.arange(500) % 5 == 0)
    y, kept = rng.binomial(trials, 0.4), trials > 0
    expected = LogisticRegression().fit(x[kept], y[kept], trials=trials[kept])
    x[~kept] = 1e13
    assert_allclose(LogisticRegression().fit(x, y, trials=trials).params_, expected.params_)


@pytest.mark.parametrize("container", [pl.DataFrame, pl.LazyFrame])
def test_weighted_rows_that_an_even_sample_misses(container):
    time, y, weight = np.zeros((3, 40_000))
    kept, steps = slice(20_001, 20_011), np.arange(10.0)
    time[kept], y[kept], weight[kept] = 1.7e12 + steps, 1e9 + steps**2, 1
    frame = container({"time": time, "y": y, "weight": weight})
    model = LinearRegression().fit(frame, "y", sample_weight="weight")
    assert_allclose(model.coef_, [9])
    assert_allclose(model.r2_, np.corrcoef(steps, steps**2)[0, 1] ** 2)


def test_a_warning_reaches_a_caller_whose_globals_have_no_name():
    names = {"model": LinearRegression(), "X": np.ones((3, 1)), "y": np.arange(3.0)}
    with pytest.warns(RankWarning):
        eval("model.fit(X, y)", names)
