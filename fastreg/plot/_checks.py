"""Pictures that compare a model's predictions with the outcomes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._base import Model
from fastreg._data import Block, Dataset
from fastreg._families import Distribution, LocationScale
from fastreg._mean_base import Classifier
from fastreg._parameters import check_integer
from fastreg._typing import Floats
from fastreg.mixture import RegressionMixture
from fastreg.plot import _canvas as canvas
from fastreg.plot._bins import Bins, Comparison, comparing, in_bins, sample_of, trials_of
from fastreg.plot._rows import fitted, outcome_of, read

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_BINS, _MOST_BINS = 5, 30
_EVENTS_PER_BIN = 10


def residuals(model: Any, X: Any, y: Any = None, *, ax: Axes | None = None, **vectors: Any) -> Axes:
    """Residuals against fitted values, with their means in bins of about equally many rows.

    All but least squares get Pearson residuals. A mixture's row is compared with its likeliest
    component. Where y is 0 or 1, or nine tenths of it is zero, single residuals only form bands:
    then just the bins' means of y less its prediction are drawn, with 95% intervals.

    Parameters
    ----------
    model : any model but a classifier of three or more classes, or a Pipeline that ends in one
    X, y
        As in `fit`. The bins hold all rows. Of more than 10,000, a sample is drawn, and the 50
        largest residuals are ringed.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **vectors
        `sample_weight`, `offset`, `trials`, `group`, `concomitant` or `endogenous`, as in `fit`.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, Model)
    if isinstance(final, Classifier) and len(final.classes_) > 2:
        raise ValueError("Residuals need a number or two classes. For more, use plot.calibration.")
    data, distribution = read(model, X, y, vectors), final._fit.family.distribution
    sample = sample_of(data)
    n_events = None if isinstance(final, RegressionMixture) else _n_events(final, data, sample)
    if n_events is None:
        ax = _each_residual(final, data, sample, ax)
        up = "Residual" if isinstance(distribution, LocationScale) else "Pearson residual"
    else:
        n_bins = int(np.clip(n_events // _EVENTS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
        ax = _binned_residuals(final, data, sample, n_bins, ax)
        up = "Observed − predicted, mean in a bin"
    canvas.label(ax, "Predicted probability" if distribution.has_classes else "Fitted value", up)
    canvas.legend(ax, place="best" if n_events is None else "above")
    return ax


def _n_events(model: Model, data: Dataset, sample: Block) -> float | None:
    """About how many rows have the rarer outcome. None unless single residuals would form bands."""
    counts = trials_of(sample, weighted=model._fit.has_frequency_weights) * sample.is_counted()
    y, single = outcome_of(sample)[counts > 0], sample.trials is None or sample.trials.max() <= 1
    zeros, others = counts[counts > 0] @ (y == 0), counts[counts > 0] @ (y != 0)
    if (single and np.isin(y, (0, 1)).all()) or others <= canvas.RARE * (zeros + others):
        return float(min(zeros, others) * data.source.n_rows / sample.n_rows)
    return None


def _each_residual(model: Model, data: Dataset, sample: Block, ax: Axes | None) -> Axes:
    fit = model._fit
    precision_weights = fit.parameters.get("weight_kind") == "precision"
    with comparing(model, data) as (engine, compare):
        compare = partial(_pearson, fit.family.distribution, precision_weights, compare)
        (bins,) = in_bins(engine, fit, data, sample, compare, _MOST_BINS)
        (means,), (errors,) = compare(sample)

    ax, drawn = canvas.axes(ax), sample.is_counted()
    ax.axhline(0, color=canvas.GREY, linewidth=1)
    canvas.scatter(ax, means[drawn], errors[drawn], 0, drawn.sum())
    if sample.n_rows < data.source.n_rows:
        rings: dict[str, Any] = {"facecolors": "none", "edgecolors": canvas.COLOURS[0], "s": 14}
        ax.scatter(*bins.extremes, linewidths=0.6, label="Largest of all rows", **rings)
    ax.plot(*bins.means(), markersize=4, label="Mean in a bin", **canvas.series(1))
    _spread_out(ax, "x", model, bins, means[drawn])
    return ax


def _binned_residuals(
    model: Model, data: Dataset, sample: Block, n_bins: int, ax: Axes | None
) -> Axes:
    with comparing(model, data) as (engine, compare):
        (bins,) = in_bins(engine, model._fit, data, sample, compare, n_bins, follow_events=True)
    predicted, observed = bins.means()
    errors, limits = observed - predicted, bins.limits(model) - predicted

    ax = canvas.axes(ax)
    ax.axhline(0, color=canvas.GREY, linewidth=1)
    misses = (limits[0] > 0) | (limits[1] < 0)
    for k, (own, verb) in enumerate([(~misses, "covers"), (misses, "misses")]):
        if own.any():
            style, title = canvas.series(k), f"95% interval {verb} zero"
            ax.plot(predicted[own], errors[own], ls="", markersize=4, label=title, **style)
            ax.vlines(predicted[own], *limits[:, own], color=style["color"], linewidth=1)
    _spread_out(ax, "x", model, bins, predicted)
    return ax


def _spread_out(ax: Axes, which: str, model: Model, bins: Bins, means: Floats) -> bool:
    """Probabilities are spread out only for a rare class: otherwise both ends matter alike."""
    if not model._fit.family.distribution.has_classes or bins.typical() < canvas.RARE:
        return canvas.spread_out(ax, which, means)
    if which == "x" and bins.typical() > 1 - canvas.RARE and 0 < means.min() < means.max() < 1:
        ax.set_xscale("logit")
        ax.xaxis.set_major_formatter("{x:.10g}")
        ax.xaxis.set_minor_formatter("")
    return False


def _pearson(
    distribution: Distribution, precision_weights: bool, compare: Comparison, block: Block
) -> tuple[Floats, Floats]:
    means, outcomes = compare(block)
    if isinstance(distribution, LocationScale):
        return means, outcomes - means
    variance = distribution.variance(means, 1 - means)
    has_units = distribution.has_dispersion and not distribution.has_classes
    variance = np.maximum(variance, 1e-300 if has_units else 1e-16)
    precision = trials_of(block, weighted=precision_weights) / variance
    return means, (outcomes - means) * np.sqrt(precision)


def calibration(
    model: Any, X: Any, y: Any = None, *, n_bins: int = 10, ax: Axes | None = None, **vectors: Any
) -> Axes:
    """The observed share or mean against the predicted one, in bins, with 95% intervals.

    Three or more classes get a curve each. A prediction includes its offset.

    Parameters
    ----------
    model : any model but a mixture, or a Pipeline that ends in one
    X, y
        As in `fit`; best, rows that the fit did not see. All are counted.
    n_bins : int, default=10
        The most bins. Each holds about equally many rows, and about 20 at least.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **vectors
        `sample_weight`, `offset`, `trials` or `endogenous`, as in `fit`.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, Model)
    if isinstance(final, RegressionMixture):
        raise TypeError(
            "This picture needs one regression, but a RegressionMixture has one for each "
            "component. Use plot.mixture or plot.residuals."
        )
    check_integer("n_bins", n_bins)
    data = read(model, X, y, vectors)
    with comparing(final, data) as (engine, compare):
        curves = in_bins(engine, final._fit, data, sample_of(data), compare, n_bins)

    ax, titles = canvas.axes(ax, height=4.6), ["Mean in a bin, with 95% interval"]
    if has_classes := final._fit.family.distribution.has_classes:
        classes = getattr(final, "classes_", [1])[-len(curves) :]
        titles = [f"Class {canvas.class_name(name)}" for name in classes]
    for k, (title, bins) in enumerate(zip(titles, curves, strict=True)):
        predicted, observed = bins.means()
        ax.plot(predicted, observed, markersize=5, label=title, **canvas.series(k))
        ax.vlines(predicted, *bins.limits(final), color=canvas.series(k)["color"], linewidth=1)
    ends = min(ax.dataLim.extents), max(ax.dataLim.extents)
    if len(curves) == 1 and _spread_out(ax, "xy", final, bins, predicted):
        ends = predicted.min(), predicted.max()
    ax.plot(ends, ends, "--", color=canvas.GREY, linewidth=1, zorder=1, label="Perfect")
    if has_classes:
        canvas.label(ax, "Predicted probability", "Observed share")
    else:
        canvas.label(ax, "Predicted mean", "Observed mean")
    canvas.legend(ax)
    return ax
