"""Each family's weighted loss over a tile, with its first and second derivatives in η.

The first derivative replaces η. The second has a row for each pair of outputs a ≥ b.
"""

import math

from fastreg._kernels.compiled.elementary import exp, log
from fastreg._kernels.compiled.jit import exact, inner
from fastreg._kernels.compiled.micro import copy, fill
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Tile, Y
from fastreg._kernels.summaries import TILE_ROWS, Family
from fastreg._typing import Floats


@inner
def gaussian(tile: Tile, eta: Floats, curvature: Floats, unit: bool) -> float:
    loss = 0.0
    for i in range(TILE_ROWS):
        error = eta[0, i] - tile.vectors[Y, i]
        eta[0, i] = tile.vectors[WEIGHTS, i] * error
        loss += eta[0, i] * error
    copy(curvature[0], tile.vectors[WEIGHTS])
    return loss / 2


@inner
def binomial(tile: Tile, eta: Floats, curvature: Floats, unit: bool) -> float:
    vectors, odds = tile.vectors, tile.work[0]
    for i in range(TILE_ROWS):
        odds[i] = exp(-abs(eta[0, i]))
    loss, product = 0.0, 1.0
    for i in range(TILE_ROWS):
        # Both probabilities come from the smaller odds, so that neither is rounded against 1.
        larger = 1 / (1 + odds[i])
        trials = vectors[WEIGHTS, i] * vectors[TRIALS, i]
        successes = vectors[WEIGHTS, i] * vectors[Y, i]
        expected, positive = trials * odds[i] * larger, eta[0, i] >= 0
        against = difference(trials if positive else 0.0, successes)
        loss += against * eta[0, i]
        product *= 1 + odds[i]
        eta[0, i] = difference(against, expected if positive else -expected)
        curvature[0, i] = expected * larger
    if unit:
        return loss + math.log(product)
    for i in range(TILE_ROWS):
        loss += vectors[WEIGHTS, i] * vectors[TRIALS, i] * log(1 + odds[i])
    return loss


@exact
def difference(a: float, b: float) -> float:
    """A − b, kept from being merged with the sums around it."""
    return a - b


@inner
def poisson(tile: Tile, eta: Floats, curvature: Floats, unit: bool) -> float:
    loss = 0.0
    for i in range(TILE_ROWS):
        weight = tile.vectors[WEIGHTS, i]
        mean, count = weight * exp(eta[0, i]), weight * tile.vectors[Y, i]
        loss += mean - count * eta[0, i]
        eta[0, i], curvature[0, i] = mean - count, mean
    return loss


@inner
def multinomial(tile: Tile, eta: Floats, curvature: Floats, unit: bool) -> float:
    y, weights = tile.vectors[Y], tile.vectors[WEIGHTS]
    top, total, observed = tile.work[0], tile.work[1], tile.work[2]
    fill(top, 0.0)
    fill(observed, 0.0)
    for a in range(len(eta)):
        for i in range(TILE_ROWS):
            top[i] = max(top[i], eta[a, i])
            observed[i] += eta[a, i] if y[i] == a + 1 else 0.0
    fill(total, 0.0)
    for a in range(len(eta) + 1):
        odds = eta[a] if a < len(eta) else tile.work[3]
        if a == len(eta):
            fill(odds, 0.0)  # the baseline class
        for i in range(TILE_ROWS):
            odds[i] = exp(odds[i] - top[i])
            total[i] += odds[i]
    loss = 0.0
    for i in range(TILE_ROWS):
        loss += weights[i] * (log(total[i]) + difference(top[i], observed[i]))
        total[i] = 1 / total[i]
    # Where a probability is above ½, one less it is the sum of the others, which does not cancel.
    minor = observed
    fill(minor, 0.0)
    for a in range(len(eta) + 1):
        odds = eta[a] if a < len(eta) else tile.work[3]
        for i in range(TILE_ROWS):
            odds[i] *= total[i]
            minor[i] += odds[i] if odds[i] <= 0.5 else 0.0
    for a in range(len(eta) - 1, -1, -1):  # downwards, as class a needs the classes below it
        for b in range(a):
            row = curvature[a * (a + 1) // 2 + b]
            for i in range(TILE_ROWS):
                row[i] = -weights[i] * eta[a, i] * eta[b, i]
        row = curvature[a * (a + 3) // 2]
        for i in range(TILE_ROWS):
            probability = eta[a, i]
            others = 1 - probability if probability <= 0.5 else minor[i]
            row[i] = weights[i] * probability * others
            eta[a, i] = weights[i] * (-others if y[i] == a + 1 else probability)
    return loss


# `unit` says that every row of the tile has weight 1 and one trial.
ROW_FUNCTIONS = {
    Family.GAUSSIAN: gaussian,
    Family.BINOMIAL: binomial,
    Family.POISSON: poisson,
    Family.MULTINOMIAL: multinomial,
}
