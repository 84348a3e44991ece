"""The compiled encoder against its NumPy form, bit for bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastreg._data import NUMPY_ENCODER, Expression, Labels
from fastreg._data.columns.column import as_column
from fastreg._data.encoder import Slot

pytest.importorskip("numba")

# Every length up to three words, and long labels that differ only in their middle.
LABELS = [
    *("abcdefghijklmnopqrstuvwxyz"[:size] for size in range(26)),
    *(f"the same start {k} and the same end" for k in range(9)),
    *("aab", "abb", "a\0", "aaaa", "aaaaa", "São Paulo", "東京"),
]
STRANGERS = ["the same start x and the same end", "aaaaaa", "b", "Sao Paulo", "京都"]


@pytest.fixture
def encoder():
    from fastreg._kernels.compiled.encoding import CompiledEncoder

    return CompiledEncoder(fewest_strings=1)


def text_column(kind, values):
    if kind == "objects":
        return np.array([value for value in values for _ in range(2)], dtype=object)[::2]
    if kind == "pandas":
        return pytest.importorskip("pandas").array(values, dtype="string[python]")
    if kind == "polars":
        pl = pytest.importorskip("polars")
        return pl.concat([pl.Series(values[:77]), pl.Series(values[77:])], rechunk=False)
    pa = pytest.importorskip("pyarrow")
    if kind == "string_view" and pa.cpp_version_info.major < 18:
        pytest.skip("pyarrow 17 cannot cast views")
    parts = values[:77], [], values[77:]
    return pa.chunked_array([pa.array(["", *part], getattr(pa, kind)())[1:] for part in parts])


@pytest.mark.parametrize(
    "kind", ["objects", "pandas", "polars", "string", "large_string", "string_view"]
)
@pytest.mark.parametrize("rows", [slice(0, 300), slice(13, 211), np.arange(5, 290, 3)])
def test_text_gets_the_position_of_its_label(encoder, kind, rows):
    choices = [*LABELS, *STRANGERS, None]
    values = [choices[k] for k in np.random.default_rng(0).permutation(300) % len(choices)]
    column, labels = as_column(text_column(kind, values), "x"), Labels(np.array(LABELS, object))
    positions = {None: -1} | {label: k for k, label in enumerate(LABELS)}
    expected = np.array([positions.get(value, -2) for value in values])[rows]
    assert_array_equal(encoder.codes(labels, column, rows), expected)
    assert_array_equal(NUMPY_ENCODER.codes(labels, column, rows), expected)
    is_ascii = np.array([value is not None and value.isascii() for value in values])[rows]
    assert_array_equal(encoder.match(labels, column, rows)[is_ascii], expected[is_ascii])


def test_other_objects_among_strings_are_spelled_out(encoder):
    column = as_column(np.array(["a", 1, "1", 2.5], dtype=object), "x")
    labels = Labels(np.array(["1", "a"], dtype=object))
    assert encoder.codes(labels, column, slice(0, 4)).tolist() == [1, 0, 0, -2]


def test_sparse_rows(encoder):
    rng = np.random.default_rng(0)
    cells, values = rng.integers(-2, 5, (3, 300), dtype=np.int32), rng.normal(size=600)[::2]
    values[:20] = np.nan
    slots = [
        Slot(cells[0], 1, 0, None),
        Slot(cells[1], 0, 4, values),
        Slot(cells[2], 2, 9, cells[0]),
    ]
    for found, expected in zip(
        encoder.interleave(slots), NUMPY_ENCODER.interleave(slots), strict=True
    ):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    "code",
    [
        "bs(x, df=6)",
        "bs(x, degree=0, knots=[0, 1], include_intercept=True)",
        "bs(x, degree=2, knots=[0, 0, 1], extrapolation='zero')",
        "cr(x, df=3)",
        "cr(x, df=5, constraints='center')",
        "cc(x, df=4)",
    ],
)
def test_splines(encoder, code):
    x = np.random.default_rng(0).normal(size=300)
    expression = Expression(code).trained(lambda _: x, None, lambda _: x)
    new = np.append(2 * x, [0, 1, x.min(), x.max()])
    found = expression.evaluate(lambda _: new, encoder)
    assert_array_equal(found, expression.evaluate(lambda _: new))
