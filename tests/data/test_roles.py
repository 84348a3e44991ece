"""Several keys and a further design in one fit."""

import numpy as np
import pytest
from data_kinds import LAZY, frame_of
from numpy.testing import assert_array_equal

from fastreg._data import Reading, concatenate, read_training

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
