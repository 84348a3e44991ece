"""A dict, or a list of dicts, as X."""

import numpy as np
import pytest
from data_kinds import frame_of
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import (
    Batches,
    LinearRegression,
    LogisticRegression,
    PolynomialFeatures,
    RegressionMixture,
)
from fastreg._data import Labels
from fastreg._data.columns import labels

RNG = np.random.default_rng(0)
COLUMNS = {
    "x": RNG.normal(size=40).tolist(),
    "city": RNG.choice(["Oslo", "東京"], 40).tolist(),
    "flag": (RNG.random(40) < 0.5).tolist(),
    "y": RNG.integers(2, size=40).tolist(),
}
ROWS = [dict(zip(COLUMNS, row, strict=True)) for row in zip(*COLUMNS.values(), strict=True)]


@pytest.mark.parametrize("formula", [None, "y ~ x * city + I(x**2) + flag"])
@pytest.mark.parametrize("kind", [LinearRegression, LogisticRegression])
def test_dicts_are_read_as_a_frame_is(kind, formula):
    frame = frame_of("pandas", COLUMNS)
    model = kind(formula=formula).fit(frame, "y")
    expected = model.predict_interval(frame)
    for form in (COLUMNS, ROWS, tuple(ROWS), Batches(lambda: [ROWS[:9], ROWS[9:]])):
        assert_allclose(kind(formula=formula).fit(form, "y").params_, model.params_)
        assert_allclose(model.predict_interval(form), expected)
    assert_allclose(
        model.predict_interval(dict(reversed(ROWS[3].items()), more=None)), expected[3:4]
    )
    assert_allclose(model.predict_interval(ROWS[3] | {"x": [ROWS[3]["x"]] * 2}), expected[[3, 3]])


def test_other_estimators_take_them():
    assert_array_equal(
        PolynomialFeatures().fit_transform({"a": [2], "b": 5}), [[1, 2, 5, 4, 10, 25]]
    )
    mixture = RegressionMixture(1).fit(ROWS, "y")
    assert_allclose(mixture.predict(ROWS[0]), LinearRegression().fit(ROWS, "y").predict(ROWS[:1]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"x": 1, "city": "Oslo"}, "no column 'flag'"),
        ([ROWS[0], {"x": 1, "flag": True}], "'city'.* null at row 1"),
        (ROWS[0] | {"x": None}, "'x'.* NaN at row 0"),
        (ROWS[0] | {"x": "1.5"}, "'x'.* must hold numbers"),
        ([ROWS[0], ROWS[0] | {"x": "n/a"}], "'x'.* must hold numbers"),
        (ROWS[0] | {"x": [1, 2], "flag": [True]}, "'flag' has 1 values, and 'x' has 2"),
        (ROWS[0] | {"x": {"0": 1.0}}, "'x'.* not a dict"),
        (ROWS[0] | {"city": "Bern"}, "level 'Bern'"),
        ([ROWS[0], 3], "has a int at row 1"),
    ],
)
def test_bad_dicts_are_named(rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        LinearRegression().fit(ROWS, "y").predict(rows)


@pytest.mark.parametrize("unused", [[], ["a", "b", "c"], {"a": 1}])
def test_an_unused_key_may_hold_anything(unused):
    model = LinearRegression().fit(ROWS, "y")
    assert_array_equal(
        model.predict(ROWS[0] | {"tags": unused}), model.predict(ROWS[0]), strict=True
    )


def test_dicts_are_not_matched_by_position():
    with pytest.raises(ValueError, match="fitted without named columns"):
        LinearRegression().fit(np.eye(3)[:, :2], [1, 2, 4]).predict({"x1": 0, "x0": 1})


def test_an_absent_key_can_be_dropped():
    model = LinearRegression(missing="drop").fit([{"x": 3.0, "y": 9}, *ROWS], "y")
    assert model.n_dropped_ == 1
    assert_allclose(model.coef_[0], LinearRegression().fit(ROWS, "y").coef_[0])


def test_labels_whose_hashes_collide_are_told_apart(monkeypatch):
    monkeypatch.setattr(labels, "hash", len, raising=False)
    known = Labels(np.array(["ab", "c", "de", "fg"], dtype=object))
    first, second = (known.extended(Labels(np.array([new], dtype=object))) for new in ("hi", "j"))
    one, other = (first.extended(Labels(np.array([new], dtype=object))) for new in ("k", "lm"))
    sought = np.array(["fg", "hi", "ab", "j", "k", "lm"], dtype=object)
    assert second.find(sought).tolist() == [3, -2, 0, 4, -2, -2]
    assert one.find(sought).tolist() == [3, 4, 0, -2, 5, -2]
    assert other.find(sought).tolist() == [3, 4, 0, -2, -2, 5]
