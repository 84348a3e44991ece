"""Each family's weighted loss, with its first and second derivatives in the linear predictor.

`eta` and the first derivative have a row per output. The second has a row for each pair of
outputs a ≥ b, in the order of `numpy.tril_indices`.
"""

import numpy as np

from fastreg._kernels.reference.tile import Tile
from fastreg._kernels.summaries import Family
from fastreg._typing import Floats


def gaussian(tile: Tile, eta: Floats) -> tuple[float, Floats, Floats]:
    error = eta - tile.y
    slope = tile.weights * error
    return float(np.vdot(slope, error)) / 2, slope, tile.weights[None]


def binomial(tile: Tile, eta: Floats) -> tuple[float, Floats, Floats]:
    # Both probabilities come from the smaller odds, so that neither is rounded against 1.
    odds = np.exp(-np.abs(eta))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    trials, successes = tile.weights * tile.trials, tile.weights * tile.y
    against = np.where(eta >= 0, trials - successes, -successes)
    slope = against - np.copysign(smaller, eta + 0.0) * trials
    loss = np.vdot(trials, np.log1p(odds)) + np.vdot(against, eta)
    return float(loss), slope, trials * larger * smaller


def poisson(tile: Tile, eta: Floats) -> tuple[float, Floats, Floats]:
    mean, count = tile.weights * np.exp(np.minimum(eta, 709.0)), tile.weights * tile.y
    return float(np.sum(mean - count * eta)), mean - count, mean


def multinomial(tile: Tile, eta: Floats) -> tuple[float, Floats, Floats]:
    top = np.maximum(eta.max(axis=0), 0.0)
    baseline, odds = np.exp(-top), np.exp(eta - top)
    total = baseline + odds.sum(axis=0)
    probability = odds / total
    observed = tile.y == np.arange(1, len(eta) + 1)[:, None]
    loss = tile.weights @ (np.log(total) + top - (observed * eta).sum(axis=0))
    # Where a probability is above ½, one less it is the sum of the others, which does not cancel.
    is_minor = probability <= 0.5
    others = np.where(is_minor, 1 - probability, baseline / total + (is_minor * probability).sum(0))
    a, b = np.tril_indices(len(eta))
    curvature = probability[a] * np.where((a == b)[:, None], others[b], -probability[b])
    slope = np.where(observed, -others, probability)
    return float(loss), tile.weights * slope, tile.weights * curvature


ROW_FUNCTIONS = {
    Family.GAUSSIAN: gaussian,
    Family.BINOMIAL: binomial,
    Family.POISSON: poisson,
    Family.MULTINOMIAL: multinomial,
}
