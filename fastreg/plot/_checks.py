"""Pictures that compare a model's predictions with the outcomes, in one pass over all rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._base import Classifier, Model
from fastreg._data import Block, Dataset, NonFinite
from fastreg._engine import Engine, passes
from fastreg._engine.engine import Summaries
from fastreg._families import Distribution, LocationScale
from fastreg._fit import Fit, LikelihoodFit
from fastreg._inference.prediction import Rule, naming_non_finite
from fastreg._mixture.fitted import MixtureFit, MixturePredictor
from fastreg._parameters import check_integer
from fastreg._typing import Floats
from fastreg.plot import _canvas as canvas
from fastreg.plot._rows import MOST_POINTS, fitted, outcome_of, read

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Z = 1.959963984540054  # of a 95% interval
_EXTREMES = 50
_RESIDUAL_BINS = 30
_ROWS_PER_BIN = 20

# A block's predicted means and what they are compared with, with a row for each curve.
Comparison = Callable[[Block], tuple[Floats, Floats]]


def residuals(model: Any, X: Any, y: Any = None, *, ax: Axes | None = None, **vectors: Any) -> Axes:
    """Residuals against fitted values, with their means in bins of about equally many rows.

    All but least squares get Pearson residuals. A mixture's row is compared with its likeliest
    component.

    Parameters
    ----------
    model : any model but a classifier of three or more classes, or a Pipeline that ends in one
    X, y
        As in `fit`. The bins hold all rows. Of more than 10,000, a sample is drawn, and the 50
        largest residuals are ringed.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **vectors
        `sample_weight`, `offset`, `trials`, `group` or `concomitant`, as in `fit`.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, Model)
    if isinstance(final, Classifier) and len(final.classes_) > 2:
        raise ValueError("Residuals need a number or two classes. For more, use plot.calibration.")
    data, distribution = read(model, X, y, vectors), final._fit.family.distribution
    precision_weights = final._fit.parameters.get("weight_kind") == "precision"
    with _comparing(final, data) as (engine, compare):
        compare = partial(_pearson, distribution, precision_weights, compare)
        sample, (bins,) = _in_bins(engine, final._fit, data, compare, _RESIDUAL_BINS)
        (means,), (errors,) = compare(sample)

    ax, drawn = canvas.axes(ax), sample.is_counted()
    ax.axhline(0, color=canvas.GREY, linewidth=1)
    canvas.scatter(ax, means[drawn], errors[drawn], 0, drawn.sum())
    if sample.n_rows < data.source.n_rows:
        rings: dict[str, Any] = {"facecolors": "none", "edgecolors": canvas.COLOURS[0], "s": 14}
        ax.scatter(*bins.extremes, linewidths=0.6, label="Largest of all rows", **rings)
    centres, heights, _ = bins.means()
    ax.plot(centres, heights, markersize=4, label="Mean in a bin", **canvas.series(1))
    across = "Predicted probability" if distribution.has_classes else "Fitted value"
    up = "Residual" if isinstance(distribution, LocationScale) else "Pearson residual"
    canvas.label(ax, across, up)
    canvas.legend(ax)
    return ax


def calibration(
    model: Any, X: Any, y: Any = None, *, n_bins: int = 10, ax: Axes | None = None, **vectors: Any
) -> Axes:
    """How often a class occurs against its predicted probability, with 95% Wilson intervals.

    Three or more classes get a curve each.

    Parameters
    ----------
    model : classifier or binomial model, or a Pipeline that ends in one
    X, y
        As in `fit`; best, rows that the fit did not see. All are counted.
    n_bins : int, default=10
        The most bins. Each holds about equally many rows, and about 20 at least.
    ax : matplotlib Axes, optional
        By default, those of a new figure.
    **vectors
        `sample_weight`, `offset` or `trials`, as in `fit`.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, Model, "a classifier")
    if not isinstance(final._fit, LikelihoodFit) or not final._fit.family.distribution.has_classes:
        fitted(model, Classifier, "a classifier")
    check_integer("n_bins", n_bins)
    data = read(model, X, y, vectors)
    with _comparing(final, data) as (engine, compare):
        _, curves = _in_bins(engine, final._fit, data, compare, n_bins)

    ax = canvas.axes(ax, height=4.6)
    classes = getattr(final, "classes_", [1])
    for k, (name, bins) in enumerate(zip(classes[-len(curves) :], curves, strict=True)):
        predicted, observed, count = bins.means()
        spread = _Z * np.sqrt(observed * (1 - observed) * count + _Z**2 / 4)
        limits = (observed * count + _Z**2 / 2 + np.outer([-1, 1], spread)) / (count + _Z**2)
        title = f"Class {canvas.class_name(name)}"
        ax.plot(predicted, observed, markersize=5, label=title, **canvas.series(k))
        ax.vlines(predicted, *limits, color=canvas.series(k)["color"], linewidth=1)
    top = min(max(ax.dataLim.x1, ax.dataLim.y1), 1.0)  # a rare class keeps to a corner
    ax.plot([0, top], [0, top], "--", color=canvas.GREY, linewidth=1, zorder=1, label="Perfect")
    canvas.label(ax, "Predicted probability", "Observed share")
    canvas.legend(ax)
    return ax


@contextmanager
def _comparing(model: Model, data: Dataset) -> Iterator[tuple[Engine, Comparison]]:
    fit, work = model._fit, data.source.n_rows * _row_work(model._fit)
    with model._runtime.engine(work) as engine, naming_non_finite(data):
        if isinstance(fit, MixtureFit):
            mixture = fit.predictor().with_groups(engine, data)
            yield engine, partial(_with_component, engine, mixture)
        else:
            yield engine, partial(_with_mean, engine, model._rule(fit.family.link.mean))


def _row_work(fit: Fit) -> float:
    return passes.row_work(fit.basis, len(fit.coef), hessian=False)


def _with_mean(engine: Engine, rule: Rule, block: Block) -> tuple[Floats, Floats]:
    means = rule.of_block(engine, block)
    if len(means) > 1:
        return means, (np.arange(len(means))[:, None] == block.y).astype(np.float64)
    return means, outcome_of(block)[None]


def _with_component(
    engine: Engine, mixture: MixturePredictor, block: Block
) -> tuple[Floats, Floats]:
    own = mixture.likeliest_regression(engine, block)
    means = mixture.means(engine, block)[np.arange(block.n_rows), own]
    return means[None], outcome_of(block)[None]


def _pearson(
    distribution: Distribution, precision_weights: bool, compare: Comparison, block: Block
) -> tuple[Floats, Floats]:
    means, outcomes = compare(block)
    if isinstance(distribution, LocationScale):
        return means, outcomes - means
    variance = distribution.variance(means, 1 - means)
    has_units = distribution.has_dispersion and not distribution.has_classes
    variance = np.maximum(variance, 1e-300 if has_units else 1e-16)
    precision = _trials(block, weighted=precision_weights) / variance
    return means, (outcomes - means) * np.sqrt(precision)


def _trials(block: Block, *, weighted: bool) -> Floats:
    return (block if weighted else replace(block, weights=None)).row_trials()


@dataclass
class _Bins:
    """Weighted sums for the bins of one curve, and its points that lie furthest from zero."""

    sums: Floats  # of w, w x, w y and w² over the trials, for each bin; a repeat has w = 1
    extremes: Floats

    @classmethod
    def of(cls, block: Block, repeats: bool, edges: Floats, x: Floats, y: Floats) -> _Bins:
        if not np.isfinite(y).all():
            raise NonFinite
        weights, places = block.row_trials(), np.searchsorted(edges, x, side="right")
        factors = 1.0, x, y, 1.0 if repeats else block.row_weights()
        sums = [np.bincount(places, weights * factor, len(edges) + 1) for factor in factors]
        return cls(np.array(sums), _furthest(np.array([x[weights > 0], y[weights > 0]])))

    def merge(self, other: _Bins) -> None:
        self.sums += other.sums
        self.extremes = _furthest(np.hstack([self.extremes, other.extremes]))

    def means(self) -> tuple[Floats, Floats, Floats]:
        """Of x and of y in the occupied bins, and the effective number of trials behind them."""
        weight, x, y, squares = self.sums[:, self.sums[0] > 0]
        return x / weight, y / weight, weight**2 / squares


def _furthest(points: Floats) -> Floats:
    if points.shape[1] <= _EXTREMES:
        return points
    return points[:, np.argpartition(np.abs(points[1]), -_EXTREMES)[-_EXTREMES:]]


def _edges(x: Floats, counts: Floats, n_bins: int) -> Floats:
    """The quantiles of x, each repeated as `counts` says, that begin the later bins."""
    order = np.argsort(x)
    below = np.arange(1, n_bins) * counts.sum() / n_bins
    ranks = np.searchsorted(counts[order].cumsum(), below, side="right")
    return np.asarray(x[order].take(ranks, mode="clip"))


def _in_bins(
    engine: Engine, fit: Fit, data: Dataset, compare: Comparison, n_bins: int
) -> tuple[Block, Summaries[_Bins]]:
    """A sample of the rows, which places the bins' edges, and the sums over all rows."""
    keys, repeats = bool(data.totals.n_keys), fit.has_frequency_weights
    sample = data.sample(MOST_POINTS, keys=keys)
    counts = _trials(sample, weighted=repeats)
    n_bins = int(min(n_bins, max(counts.sum() // _ROWS_PER_BIN, 2)))
    edges = [_edges(means, counts, n_bins) for means in compare(sample)[0]]

    def summarise(block: Block) -> Summaries[_Bins]:
        curves = zip(edges, *compare(block), strict=True)
        return Summaries(_Bins.of(block, repeats, *curve) for curve in curves)

    return sample, engine.collect(data.source, summarise, row_work=_row_work(fit), keys=keys)
