"""A family's weighted loss over a tile, with its first and expected second derivatives in η.

The first derivative replaces η. The second has a row for each pair of outputs a ≥ b, or a single
row of scratch where it is not wanted. `unit` says that every row of the tile has weight 1 and one
trial. The common canonical pairs are here. Any other comes from `pairs.py`, and also leaves its
observed second derivative in `tile.work[OBSERVED]`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastreg._families import Family
from fastreg._kernels.compiled import links
from fastreg._kernels.compiled.elementary import exp, log
from fastreg._kernels.compiled.jit import bind, exact, inner, kernel
from fastreg._kernels.compiled.micro import copy, fill, use_widest_vectors
from fastreg._kernels.compiled.pairs import pair_function, tweedie_log
from fastreg._kernels.compiled.tile import TRIALS, WEIGHTS, Tile, Y
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats

RowDerivatives = tuple[float, float, float]  # the loss, the slope and the curvature of one row

OBSERVED = 1

inverse_link, of_pair = links.identity, tweedie_log  # bound for each family


def _with_expected(eta: float, y: float, trials: float, parameter: float) -> RowDerivatives:
    loss, slope, expected, _ = of_pair(eta, y, trials, parameter)
    return loss, slope, expected


of_row = _with_expected  # bound for each family


def _with_observed(
    tile: Tile, eta: Floats, curvature: Floats, unit: bool, parameter: float
) -> float:
    use_widest_vectors()
    vectors, losses, observed = tile.vectors, tile.work[0], tile.work[OBSERVED]
    for i in range(TILE_ROWS):
        y, trials = vectors[Y, i], vectors[TRIALS, i]
        terms = of_pair(eta[0, i], y, trials, parameter)
        losses[i], eta[0, i], curvature[0, i], observed[i] = terms
    for row in (losses, eta[0], curvature[0], observed):
        for i in range(0 if unit else TILE_ROWS):  # rows that do not count may be out of range
            weight = vectors[WEIGHTS, i]
            row[i] = weight * row[i] if weight * vectors[TRIALS, i] else 0.0
    total = 0.0
    for i in range(TILE_ROWS):
        total += losses[i]
    return total


def _row_by_row(tile: Tile, eta: Floats, curvature: Floats, unit: bool, parameter: float) -> float:
    use_widest_vectors()
    vectors, losses = tile.vectors, tile.work[0]
    for i in range(TILE_ROWS):
        y, trials = vectors[Y, i], vectors[TRIALS, i]
        losses[i], eta[0, i], curvature[0, i] = of_row(eta[0, i], y, trials, parameter)
    # A row of weight zero, such as a tile's padding, may lie outside the link's range. Testing for
    # it in the loop above would keep that from vectorising.
    for i in range(0 if unit else TILE_ROWS):
        weight = vectors[WEIGHTS, i]
        losses[i] = weight * (losses[i] if weight else 0.0)
        eta[0, i] = weight * (eta[0, i] if weight else 0.0)
        curvature[0, i] = weight * (curvature[0, i] if weight else 0.0)
    total = 0.0
    for i in range(TILE_ROWS):
        total += losses[i]
    return total


@exact
def difference(a: float, b: float) -> float:
    """The difference a − b, which fast-math may not reassociate with the sums around it."""
    return a - b


@inner
def poisson_row(eta: float, y: float, trials: float, parameter: float) -> RowDerivatives:
    mean = exp(eta)
    return mean - y * eta, mean - y, mean


@inner
def from_odds(eta: float, odds: float, successes: float, trials: float) -> RowDerivatives:
    """The logistic loss but for its term trials · log(1 + odds), where odds = exp(−|η|)."""
    # Both probabilities come from the smaller odds, so that neither is rounded against 1.
    larger = 1 / (1 + odds)
    expected, positive = trials * odds * larger, eta >= 0
    against = difference(trials if positive else 0.0, successes)
    return (
        against * eta,
        difference(against, expected if positive else -expected),
        expected * larger,
    )


@inner
def logistic_row(eta: float, y: float, trials: float, parameter: float) -> RowDerivatives:
    odds = exp(-abs(eta))
    loss, slope, curvature = from_odds(eta, odds, y, trials)
    return loss + trials * log(1 + odds), slope, curvature


@inner
def logistic(tile: Tile, eta: Floats, curvature: Floats, unit: bool, parameter: float) -> float:
    """Without weights, one logarithm of a product serves the whole tile."""
    use_widest_vectors()
    vectors, odds = tile.vectors, tile.work[0]
    for i in range(TILE_ROWS):
        odds[i] = exp(-abs(eta[0, i]))
    total, product = 0.0, 1.0
    for i in range(TILE_ROWS):
        weight = vectors[WEIGHTS, i]
        successes, trials = weight * vectors[Y, i], weight * vectors[TRIALS, i]
        loss, eta[0, i], curvature[0, i] = from_odds(eta[0, i], odds[i], successes, trials)
        total += loss
        product *= 1 + odds[i]
    if unit:
        return total + math.log(product)
    for i in range(TILE_ROWS):
        total += vectors[WEIGHTS, i] * vectors[TRIALS, i] * log(1 + odds[i])
    return total


@inner
def linear(tile: Tile, eta: Floats, curvature: Floats, unit: bool, parameter: float) -> float:
    use_widest_vectors()
    loss = 0.0
    for i in range(TILE_ROWS):
        error = eta[0, i] - tile.vectors[Y, i]
        eta[0, i] = tile.vectors[WEIGHTS, i] * error
        loss += eta[0, i] * error
    copy(curvature[0], tile.vectors[WEIGHTS])
    return loss / 2


@inner
def multinomial(tile: Tile, eta: Floats, curvature: Floats, unit: bool, parameter: float) -> float:
    use_widest_vectors()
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
    has_pairs = len(curvature) >= len(eta)
    for a in range(len(eta) - 1, -1, -1):  # downwards, as class a needs the classes below it
        for b in range(a if has_pairs else 0):
            row = curvature[a * (a + 1) // 2 + b]
            for i in range(TILE_ROWS):
                row[i] = -weights[i] * eta[a, i] * eta[b, i]
        row = curvature[a * (a + 3) // 2 if has_pairs else 0]
        for i in range(TILE_ROWS):
            probability = eta[a, i]
            others = 1 - probability if probability <= 0.5 else minor[i]
            row[i] = weights[i] * probability * others
            eta[a, i] = weights[i] * (-others if y[i] == a + 1 else probability)
    return loss


FUSED_ROWS = {"binomial_logit": logistic_row, "poisson_log": poisson_row}
FUSED_TILES = {
    "gaussian_identity": linear,
    "binomial_logit": logistic,
    "multinomial_softmax": multinomial,
}


def row_function(family: Family) -> Callable[[float, float, float, float], RowDerivatives]:
    if family.name in FUSED_ROWS:
        return FUSED_ROWS[family.name]
    return inner(bind(_with_expected, of_pair=pair_function(family)))


def tile_function(family: Family) -> Callable[[Tile, Floats, Floats, bool, float], float]:
    if family.name in FUSED_TILES:
        return FUSED_TILES[family.name]
    if family.name in FUSED_ROWS:
        return inner(bind(_row_by_row, of_row=FUSED_ROWS[family.name]))
    return inner(bind(_with_observed, of_pair=pair_function(family)))


def _slope(eta: Floats, y: float, slopes: Floats) -> int:
    eta[0] = inverse_link(eta[0])[0]
    slopes[0] = eta[0] - y
    return 1


@inner
def softmax_slopes(eta: Floats, y: float, slopes: Floats) -> int:
    top = 0.0
    for k in range(len(eta)):
        top = max(top, eta[k])
    total = exp(-top)
    for k in range(len(eta)):
        eta[k] = exp(eta[k] - top)
        total += eta[k]
    for k in range(len(eta)):
        eta[k] /= total
        slopes[k] = eta[k] - (y == k + 1)
    return len(eta)


def row_slopes(family: Family) -> Callable[[Floats, float, Floats], int]:
    """For one row under a canonical link: η becomes the means, and the slopes are those less y.

    The function returns the number of outputs, so that loops over just one are compiled away.
    """
    if family.link.name == "softmax":
        return softmax_slopes
    return inner(bind(_slope, inverse_link=getattr(links, family.link.name)))


@dataclass(frozen=True)
class ByFamily:
    """A kernel for each family: `function`, with its global `of_family` bound to `choose`'s."""

    function: Callable[..., Any]
    choose: Callable[[Family], Callable[..., Any]] = tile_function
    kernels: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def __getitem__(self, family: Family) -> Callable[..., Any]:
        if family.name not in self.kernels:
            special = kernel(bind(self.function, of_family=self.choose(family)))
            self.kernels.setdefault(family.name, special)
        return self.kernels[family.name]
