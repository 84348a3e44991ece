"""The picture of a mixture's lines over one of its columns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._families import Link
from fastreg._typing import Floats, Mask
from fastreg.mixture import RegressionMixture
from fastreg.plot import _canvas as canvas
from fastreg.plot._rows import Points, fitted, outcome_of, through

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 201


def mixture(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    feature: str | int | None = None,
    ax: Axes | None = None,
    **vectors: Any,
) -> Axes:
    """The points coloured by their likeliest component, and each component's mean over them.

    With other predictors or an offset, the points are partial residuals: each is moved to where
    its component would have it at its line's values of those. Gross errors are grey crosses. Under
    `membership="local"` a line spans only its own points.

    Parameters
    ----------
    model : RegressionMixture
    X, y
        As in `fit`. At most 10,000 rows are drawn, spread evenly over all.
    feature : str or int, optional
        The numeric column along the horizontal axis; by default the first. Each line holds the
        others at the means of its points, and categoricals at their reference level.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **vectors
        `group`, `concomitant`, `offset`, `trials` or `sample_weight`, as in `fit`.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, RegressionMixture, "a RegressionMixture")
    points = Points.of(model, X, y, vectors)
    (name,) = points.choose(None if feature is None else [feature], 1, "feature")
    predictor = final._fit.predictor()
    with predictor.engine(final._runtime, points.data.source) as engine:
        predictor = predictor.with_groups(engine, points.data)
        is_gross = predictor.likeliest(engine, points.block) < 0
        components = predictor.likeliest_regression(engine, points.block)
        fitted_means = predictor.means(engine, points.block)
    x, outcome = points.values[name], outcome_of(points.block).copy()
    is_partial = len(points.variables) > 1 or points.block.offset is not None
    predict, ax = through(model, final.predict_components), canvas.axes(ax)
    for k, weight in enumerate(final.weights_):
        rows = components == k
        own = rows & ~is_gross
        among = own if own.any() else slice(None)
        if is_partial and rows.any():
            on_line = points.on_grid(predict, {name: x[rows]}, among)[:, k]
            outcome[rows] = _moved(
                final._fit.family.link, outcome[rows], fitted_means[rows, k], on_line
            )
        canvas.scatter(ax, x[own], outcome[own], k, len(x))
        span = x[among] if final._fit.parameters["membership"] == "local" else x
        grid = np.linspace(span.min(), span.max(), _GRID)
        title = f"Component {k} ({100 * weight:.3g}%)"
        style = {**canvas.series(k), "markevery": [], "linewidth": 2, "path_effects": _outline()}
        ax.plot(grid, points.on_grid(predict, {name: grid}, among)[:, k], label=title, **style)
    shown = outcome[np.isfinite(outcome)]
    if final._fit.model.outliers:
        shown = _draw_gross_errors(ax, x, outcome, is_gross, final.outlier_weight_)
    if len(shown) and (room := np.ptp(shown) / 15):  # a steep line would squeeze the points
        ax.set_ylim(shown.min() - room, shown.max() + room)
    y_name = _outcome_name(final, y) + ", other predictors held fixed" * is_partial
    canvas.label(ax, canvas.shortened(name), y_name)
    canvas.legend(ax)
    return ax


def _moved(link: Link, outcome: Floats, mean: Floats, to: Floats) -> Floats:
    """The outcomes, shifted on the link's scale by as much as their means are."""
    with np.errstate(all="ignore"):
        shifted = link.mean(link(outcome) + (link(to) - link(mean)))
    return np.where(np.isnan(shifted), outcome, shifted)  # a mean at the edge of its range


def _draw_gross_errors(ax: Axes, x: Floats, y: Floats, is_gross: Mask, weight: float) -> Floats:
    """Returns the heights that the axes should show: not those that would flatten the lines."""
    others = y[np.isfinite(y) & (~is_gross | is_gross.all())]
    is_near = np.abs(y - (others.min() + others.max()) / 2) <= 1.5 * np.ptp(others)
    title = f"Outliers ({100 * weight:.3g}%)"
    if n_far := np.count_nonzero(is_gross & ~is_near):
        title += f", {n_far:,} off the scale"
    style = {
        "color": canvas.GREY,
        "marker": "x",
        "linewidths": 0.7,
        "s": 14,
        "alpha": 0.8,
        "label": title,
    }
    canvas.scatter(ax, x[is_gross], y[is_gross], 0, len(x), **style)
    return np.asarray(y[is_near])


def _outline() -> list[Any]:
    """A white edge, which keeps a line visible over points of its own colour."""
    from matplotlib.patheffects import withStroke

    return [withStroke(linewidth=4, foreground="white")]


def _outcome_name(model: RegressionMixture, y: Any) -> str:
    response = model._fit.schema.formula_response
    own = None if hasattr(y, "chunks") else getattr(y, "name", None)  # a Dask array's is a key
    names = y, own, getattr(response, "code", response), "y"
    return canvas.shortened(next(name for name in names if isinstance(name, str) and name))
