"""Transforms learn the same from lazy rows as from rows in memory, in bounded memory."""

import tracemalloc

import numpy as np
import pytest
from data_kinds import LAZY, frame_of
from numpy.testing import assert_allclose

from fastreg import Batches, LinearRegression
from fastreg._data import Reading, read_training
from fastreg._data.formula import streamed_quantiles

pytest.importorskip("formulaic")

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 300))
ROWS = {
    "x": np.where(np.arange(300) % 41 == 3, np.nan, X),
    "z": np.sort(Z.round(1)),
    "g": RNG.choice(["a", "b"], 300),
    "y": np.where(np.arange(300) < 100, np.nan, np.sin(X) + RNG.normal(size=300)),  # a whole batch
    "w": RNG.integers(0, 4, 300) / 2,
}
TERMS = [
    "center(x):g + scale(z) + standardize(x * z) + scale(x**2, center=z)",
    "poly(scale(x), 3) + scale(poly(z, 2))",
    "bs(x, df=5) + ns(z, df=3, boundary_knots=[-0.2, 1])",
    "cr(z, df=3, constraints='center') + cut(x, 3) + center(g == 'a')",
    "bs(x, df=5, lower_bound=-1, upper_bound=1, extrapolation='clip') + cc(z, df=3) - 1",
]


@pytest.mark.filterwarnings("ignore:The formula's cut")
@pytest.mark.parametrize(
    ("terms", "kind", "weight_kind"),
    [*zip(TERMS * 2, LAZY * 4, ["precision", "frequency"] * 5, strict=False)],
)
def test_the_fit_is_that_in_memory(terms, kind, weight_kind):
    found, expected = (
        LinearRegression(formula=f"y ~ {terms}", missing="drop", weight_kind=weight_kind).fit(
            frame_of(each, ROWS), sample_weight="w"
        )
        for each in (kind, "arrow")
    )
    assert found.param_names_.tolist() == expected.param_names_.tolist()
    assert_allclose(found.params_, expected.params_, rtol=1e-9)


@pytest.mark.parametrize("way", ["plain", "counted", "distinct"])
@pytest.mark.parametrize("n_rows", [1, 64, 128, 3000])
def test_quantiles_are_exact_over_many_passes(way, n_rows, monkeypatch):
    for name, value in {"MOST_CELLS": 64, "MOST_VALUES": 64, "LANDMARK_STEP": 8}.items():
        monkeypatch.setattr(streamed_quantiles, name, value)
    rng, levels = np.random.default_rng(n_rows), np.linspace(0, 1, 8)
    kinds = [rng.standard_cauchy(n_rows), 1e9 + rng.normal(size=n_rows) / 1e6, np.arange(n_rows)]
    for x in (*kinds, rng.normal(size=n_rows).round(1), rng.permuted(kinds, axis=0)[0]):
        counts = rng.integers(1, 4, n_rows) if way == "counted" else np.ones(n_rows, int)

        def fold(function, x=x * 1.0, counts=counts * 1.0):
            parts = np.array_split(np.arange(n_rows), 7)
            total, *others = (function(x[part], counts[part]) for part in parts)
            for other in others:
                total.merge(other)
            return total

        found = streamed_quantiles.quantiles_in_passes(fold, levels, way == "distinct")
        expected = np.quantile(np.unique(x) if way == "distinct" else x.repeat(counts), levels)
        assert_allclose(found, expected, rtol=1e-15, atol=1e-15)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr("fastreg._data.readers.stream.SAMPLE_ROWS", 1000)
    monkeypatch.setattr(streamed_quantiles, "MOST_CELLS", 1 << 11)
    monkeypatch.setattr(streamed_quantiles, "MOST_VALUES", 1 << 14)

    def peak(n_batches):
        def batches():
            for seed in range(n_batches):
                yield dict(zip("xy", np.random.default_rng(seed).random((2, 4000)), strict=True))

        tracemalloc.start()
        read_training(Batches(batches), None, Reading(formula="y ~ ns(x, 3) + cr(x, df=3)"))
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(50) < peak(10) + 40 * 4000 * 8 / 4


def test_an_iterator_that_cannot_start_again_is_refused():
    once = iter([{"x": X, "y": Z}] * 2)
    with pytest.raises(ValueError, match="other rows than on its first pass"):
        LinearRegression(formula="y ~ scale(x)").fit(Batches(lambda: once))


@pytest.mark.parametrize(
    ("formula", "message"),
    [("z ~ scale(x)", r"'x'\) contains NaN at row 3"), ("z ~ bs(log(w - 1), df=4)", "NaN at row")],
)
def test_a_bad_value_is_named(formula, message):
    with pytest.raises(ValueError, match=message):
        LinearRegression(formula=formula).fit(frame_of("batches", ROWS))
