"""Several keys and a further design in one fit."""

import pickle

import numpy as np
import pytest
from data_kinds import LAZY, frame_of
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import RegressionMixture, load
from fastreg._data import Reading, concatenate, read_more, read_training

ROWS = {
    "y": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
    "x": [6.0, 5.0, 4.0, 3.0, 2.0, 1.0],
    "firm": [*"baabcc"],
    "year": [2001, 2000, 2001, 2000, 2000, 2001],
    "user": [*"uuvvwz"],
    "age": [20.0, 20.0, 30.0, 30.0, 40.0, 50.0],
}


@pytest.mark.parametrize("kind", ["pandas", "arrow", *LAZY])
def test_each_role_keeps_its_own_columns(kind):
    roles = {"group": "user", "cluster": ["firm", "year"], "concomitant": "age"}
    data = read_training(frame_of(kind, ROWS), "y", Reading(), **roles)
    assert data.schema.names == ("x",)
    assert data.totals.n_keys == {"cluster": (3, 2), "group": (4,)}
    for block in concatenate([*data.source.blocks(4, keys=True)]), data.sample(6, keys=True):
        assert_array_equal(block.keys["cluster"], [[1, 0, 0, 1, 2, 2], [1, 0, 1, 0, 0, 1]])
        assert_array_equal(block.keys["group"], [[0, 0, 1, 1, 2, 3]])
        assert_array_equal(block.designs["concomitant"].dense.to_array(), np.c_[ROWS["age"]])


@pytest.mark.parametrize("kind", ["array", "pandas", *LAZY])
def test_an_empty_concomitant_is_the_intercept_alone(kind, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = np.where(rng.random(300) < 0.3, 6 + x, -x) + 0.3 * rng.normal(size=300)
    rows = (x[:, None], y) if kind == "array" else (frame_of(kind, {"x": x, "y": y}), "y")
    options = {"random_state": 0, "backend": "numpy"}
    model = RegressionMixture(membership="logit", **options).fit(*rows, concomitant=[])
    constant = RegressionMixture(**options).fit(*rows)
    assert model.log_likelihood_ == pytest.approx(constant.log_likelihood_, abs=1e-4)
    assert model.aic_ == pytest.approx(constant.aic_, abs=1e-3)
    model.save(tmp_path / "model")
    new = x[:5, None] if kind == "array" else frame_of("pandas", {"x": x[:5]})
    assert_allclose(load(tmp_path / "model").predict(new), constant.predict(new), atol=1e-2)


def test_a_partitions_survey_leaves_the_fitted_levels_behind():
    labels = [f"level {number}" for number in range(5000)]
    frame = frame_of("pandas", {"y": np.arange(5000.0), "label": labels})
    schema = read_training(frame, "y", Reading(categorical_features=["label"])).schema
    source = read_more(schema, frame_of("dask", frame[:6].to_dict("list")), "y").source
    assert b"level 4999" not in pickle.dumps((source.survey, source.sampled))
