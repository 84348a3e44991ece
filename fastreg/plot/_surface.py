"""The picture of a classifier over two of its columns."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

from fastreg._base import Model
from fastreg._mean_base import Classifier
from fastreg._typing import Floats
from fastreg.bayes import BayesianLogisticRegression
from fastreg.glm import GeneralizedLinearRegression
from fastreg.plot import _canvas as canvas
from fastreg.plot._rows import Points, fitted, outcome_of, through

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 201
_WANTED = "a classifier or a binomial model"
_USUAL = (0.1, 0.25, 0.5, 0.75, 0.9)  # each has three times the odds of the last
_DARK_ORANGE = "#A86500"  # for points without an edge, which their own band would swallow
# From the first class's blue to the second's orange.
_BAND_COLOURS = ("#8FC1DE", "#BAD9EB", "#E3EFF7", "#FDF3DE", "#F8E0AC", "#F3CB75")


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

    The contours are at 0.25, 0.5 and 0.75; but where a class is rare, or the probabilities vary
    little, contours and bands lie about the mean probability. The two part only for a Bayesian
    model, whose predictions average over its posterior. Three or more classes each get the region
    where they are likeliest.

    Parameters
    ----------
    model : classifier or binomial model, or a Pipeline that ends in one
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
    final = fitted(model, Model, _WANTED)
    has_classes = final._fit.family.distribution.has_classes
    if not (has_classes and isinstance(final, GeneralizedLinearRegression)):
        fitted(model, Classifier, _WANTED)
    labels = [canvas.class_name(name) for name in getattr(final, "classes_", (0, 1))]
    points = Points.of(model, X, y, vectors)
    names = points.choose(features, 2, "features")
    ax, columns = canvas.axes(ax, height=4.6), [points.values[name] for name in names]
    across = _span(columns[0]) if ax.get_autoscalex_on() else ax.get_xlim()
    up = _span(columns[1]) if ax.get_autoscaley_on() else ax.get_ylim()

    def probabilities(classifier: Any, mesh: Sequence[Floats]) -> Floats:
        grid = {name: values.ravel() for name, values in zip(names, mesh, strict=True)}
        method = classifier.predict_proba if isinstance(final, Classifier) else classifier.predict
        with np.errstate(all="ignore"):
            found = points.on_grid(through(model, method), grid, slice(None)).T
        return np.reshape(found if found.ndim > 1 else [1 - found, found], (-1, _GRID, _GRID))

    classes = np.round(outcome_of(points.block)).astype(int)
    shares = np.bincount(classes, minlength=len(labels)) / len(classes)
    is_rare = shares < canvas.RARE / (len(labels) - 1)
    try:
        mesh = _mesh(across, up)
        predictive = probabilities(final, mesh)
    except ValueError:  # a transform, such as a logarithm, is not defined beyond the data
        mesh = _mesh(*((values.min(), values.max()) for values in columns))
        predictive = probabilities(final, mesh)
    if len(predictive) == 2:
        levels = _levels(_at_points(mesh, predictive[1], columns))
        colours: Sequence[Any] = _BAND_COLOURS
        if not is_rare.any() and not levels[0] < 0.5 < levels[-1]:  # one class leads throughout
            k, shades = int(levels[0] >= 0.5), np.linspace(0.05, 0.55, len(colours))
            colours = [(canvas.COLOURS[k], shade) for shade in (shades if k else shades[::-1])]
        bands = ax.contourf(*mesh, predictive[1], levels=(0, *levels, 1), colors=colours)
        spacing = "proportional" if levels == _USUAL else "uniform"
        bar = ax.figure.colorbar(bands, ax=ax, spacing=spacing, format="{x:.10g}")
        held = ",\nother predictors held fixed" * (len(points.variables) > 2)
        bar.set_label(f"Probability of class {labels[1]}{held}", **canvas.PLAIN)
        plug_in, title = predictive, ", ".join(f"{level:.10g}" for level in levels[1:-1])
        if isinstance(final, BayesianLogisticRegression):
            plug_in = probabilities(copy.copy(final).set_params(predictive="map"), mesh)
            title = f"Plug-in {title}"
        _contours(ax, mesh, plug_in[1], levels[1:-1], title)
        if 0.5 not in levels[1:-1]:
            _contours(ax, mesh, predictive[1], [0.5], "0.5", "solid")
    else:
        for k, own in enumerate(predictive):
            lead = own - np.delete(predictive, k, axis=0).max(axis=0)
            ax.contourf(*mesh, lead, levels=[0, 1], colors=[canvas.series(k)["color"]], alpha=0.2)
            _contours(ax, mesh, lead, [0.0])

    for k, name in enumerate(labels):
        own = classes == k
        style: dict[str, Any] = {"label": f"Class {name}", "edgecolors": "black"}
        if is_rare[k]:  # large, opaque and on top, or the crowd would hide it
            crowd, size = int(own.sum()), 24 / max(own.sum() / 100, 1) ** 0.5
            style |= {"s": size, "alpha": 1, "linewidths": 0.6, "zorder": 2}
        else:
            crowd = len(classes)
            style["linewidths"] = 0.4 * (crowd <= 1000 and not is_rare.any())
            if k == 1 and not style["linewidths"]:
                style["color"] = _DARK_ORANGE
        canvas.scatter(ax, columns[0][own], columns[1][own], k, crowd, **style)
    ax.set(xlim=across, ylim=up)
    canvas.label(ax, *canvas.told_apart(names))
    canvas.legend(ax)
    return ax


def _span(values: Floats) -> tuple[float, float]:
    room = np.ptp(values) / 10 or 0.5
    return values.min() - room, values.max() + room


def _mesh(*spans: tuple[float, float]) -> Sequence[Floats]:
    return np.meshgrid(*(np.linspace(low, high, _GRID) for low, high in spans))


def _at_points(mesh: Sequence[Floats], heights: Floats, columns: Sequence[Floats]) -> Floats:
    """The height of the node beside each point."""
    across, up = (
        np.abs(nodes - values[:, None]).argmin(axis=1)
        for nodes, values in zip((mesh[0][0], mesh[1][:, 0]), columns, strict=True)
    )
    return np.asarray(heights[up, across])


def _levels(probabilities: Floats) -> tuple[float, ...]:
    """Five round edges of bands, at even steps of the odds, that tell these probabilities apart."""
    found = np.clip(probabilities, 1e-9, 1 - 1e-9)
    crossed = sum(found.min() < level < found.max() for level in _USUAL)
    if canvas.RARE <= found.mean() <= 1 - canvas.RARE and crossed > 1:
        return _USUAL
    step = min(np.log(3), np.ptp(logit(found)) / 6)
    exact = expit(logit(found.mean()) + step * np.arange(-2, 3))
    for digits in range(1, 5):
        # Near 1, it is the complement whose digits matter.
        places = digits - 1 - np.floor(np.log10(np.minimum(exact, 1 - exact))).astype(int)
        levels = tuple(round(float(p), int(n)) for p, n in zip(exact, places, strict=True))
        if np.abs(logit(levels) - logit(exact)).max() < step / 3:
            return levels
    return _USUAL  # a flat surface


def _contours(
    ax: Axes,
    mesh: Sequence[Floats],
    heights: Floats,
    levels: Sequence[float],
    title: str = "",
    style: str = "dashed",
) -> None:
    if crossed := [level for level in levels if heights.min() < level < heights.max()]:
        ax.contour(*mesh, heights, crossed, colors="black", linestyles=style, linewidths=1)
        if title:
            ax.plot([], [], linestyle=style, color="black", linewidth=1, label=title)
