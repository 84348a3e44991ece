"""Pictures of a model over one or two of its columns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._base import Classifier
from fastreg._families import Link
from fastreg._typing import Array, Floats, Mask
from fastreg.bayes import BayesianLogisticRegression
from fastreg.mixture import RegressionMixture
from fastreg.plot import _canvas as canvas
from fastreg.plot._rows import Points, fitted, is_pipeline, outcome_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 201
_CONTOURS = (0.25, 0.5, 0.75)
_BANDS = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
# From the first class's blue to the second's orange.
_BAND_COLOURS = ("#8FC1DE", "#BAD9EB", "#E3EFF7", "#FDF3DE", "#F8E0AC", "#F3CB75")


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
    predict, ax = _through(model, final.predict_components), canvas.axes(ax)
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


def decision_surface(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Sequence[str | int] | None = None,
    ax: Axes | None = None,
    **vectors: Any,
) -> Axes:
    """The points, over bands of predicted probability and the plug-in contours, dashed.

    The contours are at 0.25, 0.5 and 0.75. They part from the bands only for a Bayesian model,
    whose predictions average over its posterior. Three or more classes each get the region where
    they are likeliest.

    Parameters
    ----------
    model : classifier, or a Pipeline that ends in one
    X, y
        As in `fit`. At most 10,000 rows are drawn, spread evenly over all.
    features : pair of str or int, optional
        The numeric columns along the axes; by default the first two. The others are held at their
        means, and categoricals at their reference level.
    ax : matplotlib Axes, optional
        By default, those of a new figure. Limits that are already set are kept and filled.
    **vectors
        `offset`, `trials` or `sample_weight`, as in `fit`. A row of trials shows its majority.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, Classifier, "a classifier")
    points = Points.of(model, X, y, vectors)
    names = points.choose(features, 2, "features")
    ax, columns = canvas.axes(ax, height=4.6), [points.values[name] for name in names]
    across = _span(columns[0]) if ax.get_autoscalex_on() else ax.get_xlim()
    up = _span(columns[1]) if ax.get_autoscaley_on() else ax.get_ylim()

    def probabilities(classifier: Classifier, mesh: Sequence[Floats]) -> Floats:
        grid = {name: values.ravel() for name, values in zip(names, mesh, strict=True)}
        with np.errstate(all="ignore"):
            found = points.on_grid(_through(model, classifier.predict_proba), grid, slice(None))
        return found.T.reshape(-1, _GRID, _GRID)

    try:
        mesh = _mesh(across, up)
        predictive = probabilities(final, mesh)
    except ValueError:  # a transform, such as a logarithm, is not defined beyond the data
        mesh = _mesh(*((values.min(), values.max()) for values in columns))
        predictive = probabilities(final, mesh)
    if len(predictive) == 2:
        bands = ax.contourf(*mesh, predictive[1], levels=_BANDS, colors=_BAND_COLOURS)
        title = f"Probability of class {canvas.class_name(final.classes_[1])}"
        ax.figure.colorbar(bands, ax=ax, spacing="proportional").set_label(title, **canvas.PLAIN)
        plug_in, title = predictive, "0.25, 0.5, 0.75"
        if isinstance(final, BayesianLogisticRegression):
            plug_in = probabilities(copy.copy(final).set_params(predictive="map"), mesh)
            title = f"Plug-in {title}"
        _dashed(ax, mesh, plug_in[1], _CONTOURS)
        ax.plot([], [], "--", color="black", linewidth=1, label=title)
    else:
        for k, own in enumerate(predictive):
            lead = own - np.delete(predictive, k, axis=0).max(axis=0)
            ax.contourf(*mesh, lead, levels=[0, 1], colors=[canvas.series(k)["color"]], alpha=0.2)
            _dashed(ax, mesh, lead, [0.0])

    classes = np.round(outcome_of(points.block))
    for k, name in enumerate(final.classes_):
        own, title = classes == k, f"Class {canvas.class_name(name)}"
        edges = {"edgecolors": "black", "linewidths": 0.4 * (len(classes) <= 1000)}
        canvas.scatter(ax, columns[0][own], columns[1][own], k, len(classes), label=title, **edges)
    ax.set(xlim=across, ylim=up)
    canvas.label(ax, *map(canvas.shortened, names))
    canvas.legend(ax)
    return ax


def _through(model: Any, method: Callable[..., Array]) -> Callable[..., Array]:
    """A method of a pipeline's last step, behind the earlier ones."""
    if is_pipeline(model) and len(model) > 1:
        return lambda X, **vectors: method(model[:-1].transform(X), **vectors)
    return method


def _span(values: Floats) -> tuple[float, float]:
    room = np.ptp(values) / 10 or 0.5
    return values.min() - room, values.max() + room


def _mesh(*spans: tuple[float, float]) -> Sequence[Floats]:
    return np.meshgrid(*(np.linspace(low, high, _GRID) for low, high in spans))


def _dashed(ax: Axes, mesh: Sequence[Floats], heights: Floats, levels: Sequence[float]) -> None:
    if crossed := [level for level in levels if heights.min() < level < heights.max()]:
        ax.contour(*mesh, heights, crossed, colors="black", linestyles="dashed", linewidths=1)


def _outline() -> list[Any]:
    """A white edge, which keeps a line visible over points of its own colour."""
    from matplotlib.patheffects import withStroke

    return [withStroke(linewidth=4, foreground="white")]


def _outcome_name(model: RegressionMixture, y: Any) -> str:
    response = model._fit.schema.formula_response
    own = None if hasattr(y, "chunks") else getattr(y, "name", None)  # a Dask array's is a key
    names = y, own, getattr(response, "code", response), "y"
    return canvas.shortened(next(name for name in names if isinstance(name, str) and name))
