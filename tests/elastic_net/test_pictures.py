from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from penalised_cases import draw

from fastreg import LinearRegression, LogisticRegression, plot, select_penalty

pd = pytest.importorskip("pandas")
Figure = pytest.importorskip("matplotlib.figure").Figure


def test_the_path_has_a_line_for_each_coefficient_and_keeps_names_as_text():
    X, y = draw("linear", n_columns=10)
    frame = pd.DataFrame(X, columns=[r"$\nonsense$", "_hidden", *"abcdefgh"])
    result = select_penalty(LinearRegression(l1_ratio=1), frame, y, alphas=9, random_state=0)
    ax = plot.path(result, ax=Figure().subplots())
    *lines, chosen = ax.lines
    assert {tuple(line.get_ydata()) for line in lines} == set(map(tuple, result.path_.T[1:]))
    assert chosen.get_xdata()[0] == result.best_.alpha
    labels = [text.get_text().strip() for text in ax.get_legend().get_texts()]
    assert {r"$\nonsense$", "_hidden"} <= set(labels)
    ax.figure.savefig(BytesIO())


def test_the_curve_is_the_tables_and_classes_are_named():
    X, y = draw("multinomial")
    labels = np.array(["low", "mid", "top"])[y]
    result = select_penalty(LogisticRegression(l1_ratio=1), X, labels, alphas=6, random_state=0)
    curve = plot.selection(result, ax=Figure().subplots()).lines[0]
    assert_array_equal(curve.get_data(), [result.table_["alpha"], result.table_["deviance"]])
    assert plot.path(result, ax=Figure().subplots()).lines[0].get_label() == "x0 (top)"
    with pytest.raises(TypeError, match="select_penalty's result"):
        plot.path(result.best_)
