"""Predictions and outcomes, summed in bins of the prediction in one pass over all rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastreg._base import Model
from fastreg._data import Block, Dataset, NonFinite
from fastreg._engine import Engine, passes
from fastreg._engine.engine import Summaries
from fastreg._families import LocationScale
from fastreg._fit import Fit
from fastreg._inference.prediction import Rule, naming_non_finite
from fastreg._mixture.fitted import MixtureFit, MixturePredictor
from fastreg._typing import Floats
from fastreg.plot._rows import MOST_POINTS, outcome_of

_Z = 1.959963984540054  # of a 95% interval
_EXTREMES = 50
_ROWS_PER_BIN = 20

# A block's predicted means and what they are compared with, with a row for each curve.
Comparison = Callable[[Block], tuple[Floats, Floats]]


@contextmanager
def comparing(model: Model, data: Dataset) -> Iterator[tuple[Engine, Comparison]]:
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


def trials_of(block: Block, *, weighted: bool) -> Floats:
    return (block if weighted else replace(block, weights=None)).row_trials()


def sample_of(data: Dataset) -> Block:
    return data.sample(MOST_POINTS, keys=bool(data.totals.n_keys))


@dataclass
class Bins:
    """Weighted sums for the bins of one curve, and its points that lie furthest from zero."""

    # Over each bin's trials, of w, w x, w y, w², w² r and w² r², where r = y − x and a repeat has
    # w = 1; and the weight of those whose y is neither 0 nor 1.
    sums: Floats
    extremes: Floats

    @classmethod
    def of(cls, block: Block, repeats: bool, edges: Floats, x: Floats, y: Floats) -> Bins:
        if not np.isfinite(y).all():
            raise NonFinite
        weights, places = block.row_trials(), np.searchsorted(edges, x, side="right")
        again = 1.0 if repeats else block.row_weights()
        # A row's trials vary together, so it is their summed residual that is squared.
        squares = again * trials_of(block, weighted=False) * (y - x) ** 2
        factors = 1.0, x, y, again, again * (y - x), squares, (y != 0) & (y != 1)
        sums = [np.bincount(places, weights * factor, len(edges) + 1) for factor in factors]
        return cls(np.array(sums), _furthest(np.array([x[weights > 0], y[weights > 0]])))

    def merge(self, other: Bins) -> None:
        self.sums += other.sums
        self.extremes = _furthest(np.hstack([self.extremes, other.extremes]))

    def means(self) -> tuple[Floats, Floats]:
        """Of x and of y, in the occupied bins."""
        weight, x, y = self.sums[:3, self.sums[0] > 0]
        return x / weight, y / weight

    def typical(self) -> float:
        """The mean of x over all rows."""
        return float(self.sums[1].sum() / self.sums[0].sum())

    def limits(self, model: Model) -> Floats:
        """The lower and the upper ends of a 95% interval for each mean of y."""
        weight, _, _, squares, first, second, others = self.sums[:, self.sums[0] > 0]
        (predicted, observed), count = self.means(), weight**2 / squares
        distribution, gap = model._fit.family.distribution, observed - predicted
        sides = np.array([[-_Z], [_Z]])
        with np.errstate(all="ignore"):
            # The rows' own scatter, since the model's variance is one of the things in doubt.
            scatter = np.maximum(second - 2 * gap * first + gap**2 * squares, 0)
            variance = np.where(count > 1, scatter / weight**2 * count / (count - 1), np.nan)
            if (is_level := isinstance(distribution, LocationScale)) and others.any():
                return np.asarray(observed + sides * np.sqrt(variance))
            if is_level or distribution.has_classes:  # Wilson's interval
                if distribution.has_dispersion and others.any():
                    count = np.where((own := observed * (1 - observed) / variance) > 0, own, count)
                spread = sides * np.sqrt(observed * (1 - observed) * count + _Z**2 / 4)
                return np.asarray((observed * count + _Z**2 / 2 + spread) / (count + _Z**2))
            # Wilson's idea, for a variance in proportion to the mean. Zeros alone have no scatter.
            assumed = distribution.variance(predicted, predicted) / (predicted * weight)
            assumed *= getattr(model, "dispersion_", 1.0)
            ratio = np.where(observed > 0, variance / observed, assumed)
            half = _Z**2 * ratio / 2
            return np.asarray(observed + half + sides * np.sqrt(ratio * (observed + half / 2)))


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


def in_bins(
    engine: Engine,
    fit: Fit,
    data: Dataset,
    sample: Block,
    compare: Comparison,
    n_bins: int,
    *,
    follow_events: bool = False,
) -> Summaries[Bins]:
    """The sums over all rows, in bins that hold equally many of the sample's.

    With `follow_events`, the bins are narrower where more events are expected.
    """
    keys, repeats = bool(data.totals.n_keys), fit.has_frequency_weights
    counts = trials_of(sample, weighted=repeats) * sample.is_counted()
    n_bins = int(min(n_bins, max(counts.sum() // _ROWS_PER_BIN, 2)))
    curves = compare(sample)[0]
    if follow_events:
        events = np.abs(curves[0])
        if fit.family.distribution.has_classes:
            events = np.minimum(events, 1 - events)
        counts = counts * (events * counts.sum() + events @ counts)
    edges = [_edges(means, counts, n_bins) for means in curves]

    def summarise(block: Block) -> Summaries[Bins]:
        curves = zip(edges, *compare(block), strict=True)
        return Summaries(Bins.of(block, repeats, *curve) for curve in curves)

    return engine.collect(data.source, summarise, row_work=_row_work(fit), keys=keys)
