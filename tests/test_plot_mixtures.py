"""Partial residuals, gross errors and the second axis, in the pictures of mixtures."""

from dataclasses import replace

import numpy as np
import pytest
from data_kinds import frame_of
from mixture_cases import CASES, Case, fit, lines
from numpy.testing import assert_allclose, assert_array_equal

from fastreg import RegressionMixture, plot, select_mixture

pytest.importorskip("matplotlib")
from matplotlib.figure import Figure


def points(ax):
    return [np.asarray(part.get_offsets()).T for part in ax.collections]


@pytest.mark.parametrize("kind", ["pandas", "lazy"])
def test_points_keep_their_residuals_from_the_drawn_lines(kind):
    X, y, _ = CASES["gaussian"].draw()
    codes = np.arange(360) % 3
    columns = {"a": X[:, 0], "b": X[:, 1], "c": np.array(list("pqr"))[codes], "y": y + 20 * codes}
    frame = frame_of("pandas", columns)
    model = fit(frame, "y", init=np.hstack([Case.COEF, [[20, 40]] * 2]), n_init=1)
    ax = plot.mixture(model, frame_of(kind, columns), "y", feature="b", ax=Figure().subplots())
    labels, means = model.assign(frame, "y"), model.predict_components(frame)
    for k, (x, height) in enumerate(points(ax)):
        residuals = (columns["y"] - means[:, k])[labels == k]
        assert_allclose(height - np.interp(x, *ax.lines[k].get_data()), residuals, atol=1e-9)
    assert ax.get_ylabel() == "y, other predictors held fixed"


def test_a_formulas_offset_moves_with_the_axis():
    X, y, _ = CASES["gaussian"].draw()
    frame = frame_of("pandas", {"a": X[:, 0], "other": X[:, 1], "y": y})
    model = RegressionMixture(1, formula="y ~ a + offset(3 * a)").fit(frame)
    grid, line = plot.mixture(model, frame, ax=Figure().subplots()).lines[0].get_data()
    assert_allclose(line, np.polyval(np.polyfit(X[:, 0], y, 1), grid), atol=1e-7)
    model = RegressionMixture(1, formula="y ~ a + offset(a * other)").fit(frame)
    with pytest.raises(ValueError, match="mixes an axis"):
        plot.mixture(model, frame, ax=Figure().subplots())


def test_counts_keep_their_ratios_to_the_drawn_lines():
    X, y, arguments = CASES["poisson"].draw()
    model = CASES["poisson"].fit(init=Case.COEF, n_init=1)
    ax = plot.mixture(model, X, y, ax=Figure().subplots(), **arguments)
    labels, means = model.assign(X, y, **arguments), model.predict_components(X, **arguments)
    for k, (x, height) in enumerate(points(ax)):
        grid, line = ax.lines[k].get_data()
        ratios = height / np.exp(np.interp(x, grid, np.log(line)))
        assert_allclose(ratios, (y / means[:, k])[labels == k])


def test_gross_errors_are_marked_and_do_not_flatten_the_lines():
    X, y, _ = lines(300, [0.6, 0.4])
    y[:3] = 110, 1e6, -3e6
    model = fit(X, y, outliers=True)
    ax = plot.mixture(model, X, y, ax=Figure().subplots())
    assert_array_equal(points(ax)[2][1], y[:3])
    assert 110 < ax.get_ylim()[1] < 130
    assert ax.get_legend().get_texts()[-1].get_text().endswith("2 off the scale")
    residuals = points(plot.residuals(model, X, y, ax=Figure().subplots()))[0][1]
    assert_allclose(residuals[:3], y[:3] - model.predict_components(X[:3])[:, 0])


@pytest.mark.parametrize("criterion", ["bic", "icl"])
def test_the_criterion_that_chose_fills_its_axis(criterion):
    X, y, _ = lines(100, [0.6, 0.4])
    estimator = RegressionMixture(n_init=2, random_state=0, backend="numpy")
    with pytest.warns(UserWarning, match="largest n_components"):
        result = select_mixture(estimator, X, y, n_components=[1, 2], criterion=criterion)
    values = {"bic": [1000.0, 990.0], "aic": [998.0, 985.0], "icl": [3000.0, 2980.0]}
    ax = plot.selection(replace(result, table_=result.table_ | values), ax=Figure().subplots())
    assert np.ptp(values[criterion]) > 0.4 * np.ptp(ax.get_ylim())
    drawn = {line.get_label(): line for each in ax.figure.axes for line in each.lines}
    assert drawn[criterion.upper()].axes is ax
    for name, expected in values.items():
        (line,) = (line for label, line in drawn.items() if label.startswith(name.upper()))
        assert_array_equal(line.get_ydata(), expected)
