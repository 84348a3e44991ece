"""A table of terms is a value, although its versions share an array."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastreg._term_table import TermTable


@given(seed=st.integers(0, 999))
def test_every_version_that_is_held_keeps_its_rows(seed):
    rng = np.random.default_rng(seed)
    held = [(TermTable(np.zeros((20, 2))), np.zeros((20, 2)))]
    for _ in range(40):
        table, expected = held[rng.integers(len(held)) if rng.random() < 0.3 else -1]
        if rng.random() < 0.3:
            new = rng.integers(len(expected) + 1)
            positions = np.delete(np.arange(len(expected) + 1), new)
            row = rng.random((1, 2))
            table = table.widened(positions, len(expected) + 1, lambda _, row=row: row)
            expected = np.insert(expected, new, row, axis=0)
        else:
            terms, expected = rng.choice(len(expected), 3, replace=False), expected.copy()
            expected[terms] = rng.random((3, 2))
            table = table.updated(terms, table.take(terms), expected[terms])
        held = [*(each for each in held if rng.random() < 0.7), (table, expected)]
    for table, expected in held:
        assert_array_equal(table.take(np.arange(len(expected))), expected)
        assert_array_equal(table.column(1), expected[:, 1])
