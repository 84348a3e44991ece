"""Empty and dropped rows beside formulas, lazy data and narwhals."""

import narwhals
import numpy as np
import pytest
from data_kinds import frame_of
from numpy.testing import assert_allclose

from fastreg import LinearRegression, LogisticRegression

COLUMNS = {"x": [1, None, 2, 3, 4, 5], "y": [0, None, 1, 0, 1, 1]}


@pytest.mark.parametrize("kind", ["lazy", "dask"])
def test_unread_columns_of_lazy_data_decide_what_is_empty(kind):
    model = LinearRegression(formula="y ~ x")
    assert model.fit(frame_of(kind, COLUMNS | {"note": COLUMNS["x"]})).n_dropped_ == 1
    with pytest.raises(ValueError, match="contains NaN"):
        model.fit(frame_of(kind, COLUMNS | {"note": range(6)}))


def test_transforms_learn_without_empty_rows():
    model = LinearRegression(formula="y ~ center(x)").fit(frame_of("pandas", COLUMNS))
    assert_allclose(model.params_, [0.6, 0.2])


def test_whole_number_classes_on_dask_are_nan_in_empty_rows():
    model = LogisticRegression().fit(frame_of("polars", COLUMNS), "y")
    assert np.flatnonzero(model.predict(frame_of("dask", COLUMNS)).compute().isna()) == [1]


def test_a_reference_level_keeps_the_levels_of_dropped_rows():
    X = frame_of("pandas", {"g": list("aabbc"), "y": [1, 3, 5, 7, None]})
    model = LinearRegression(missing="drop", categorical_features={"g": "b"}).fit(X, "y")
    assert_allclose(model.predict(X), [2, 2, 6, 6, np.nan])


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "lazy"])
def test_narwhals_frames_are_fitted_by_name(kind):
    model = LinearRegression().fit(narwhals.from_native(frame_of(kind, COLUMNS)), "y")
    assert list(model.param_names_) == ["Intercept", "x"]
    assert_allclose(model.params_, [0, 0.2], atol=1e-12)
