"""The outlier component: with probability ε, a row's y is a gross error, uniform over y's range.

So each component's density f becomes (1 − ε) f + ε u. An error strikes rows, not groups, and is
independent of the membership model. Its one parameter is the log odds of ε.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from fastreg._data import Block, Dataset
from fastreg._data.block import counted
from fastreg._engine import Engine
from fastreg._families import Distribution, Family, LocationScale
from fastreg._kernels.mixture import NEGLIGIBLE
from fastreg._typing import Array, Floats

FIRST_LOG_ODDS = -3.0
NO_OUTLIERS = -40.0  # the log odds that stand for a weight of zero
_FEWEST = 0.01  # outliers expected in all the rows; fewer are on their way to none


@dataclass(frozen=True)
class Uniform:
    """Over the range of y less its offset, over that of a count, or from 0 to a row's trials.

    A new y beyond that range has the same density, so that it is an outlier too.
    """

    distribution: Distribution
    low: float
    high: float
    n_rows: int  # of the fit

    @classmethod
    def of(cls, engine: Engine, data: Dataset, distribution: Distribution) -> Self:
        has_scale = isinstance(distribution, LocationScale)

        def extremes(block: Block) -> _Extremes:
            block = counted(block)
            y = np.asarray(block.y, dtype=np.float64)
            y = y - block.offset if has_scale and block.offset is not None else y
            return _Extremes(y.min(initial=np.inf), y.max(initial=-np.inf))

        found = engine.collect(data.source, extremes, row_work=50)
        if not found.low < found.high:
            raise ValueError(
                "outliers=True spreads gross errors over y's range, but y is constant."
            )
        return cls(distribution, float(found.low), float(found.high), data.totals.n_rows)

    def robust_start(self, sample: Block, family: Family) -> tuple[float, float]:
        """A flat line and a sigma, from medians: the rows far from a start pass for errors."""
        y = np.asarray(sample.y, dtype=np.float64)
        if not isinstance(self.distribution, LocationScale):
            y = family.link((y + 0.5) / (1 if sample.trials is None else sample.trials + 1.0))
        y = y if sample.offset is None else y - sample.offset
        middle = float(np.median(y))
        distances = np.abs(y - middle)
        spread = 3 * float(np.median(distances) or distances.mean() or 1.0)
        return middle, spread if isinstance(self.distribution, LocationScale) else 1.0

    def limits(self, offset: Array | None, trials: Array | None) -> tuple[Floats, Floats]:
        """The least and the greatest gross error, of all rows or of each."""
        if self.distribution.has_classes:
            return np.zeros(1), np.ones(1) if trials is None else trials.astype(np.float64)
        shifts = isinstance(self.distribution, LocationScale) and offset is not None
        shift = np.asarray(offset, dtype=np.float64) if shifts else np.zeros(1)
        return self.low + shift, self.high + shift

    def log_density(self, block: Block) -> Floats:
        """Of all rows or of each. Like the kernels', it lacks the term that depends on y alone."""
        if isinstance(self.distribution, LocationScale):
            return np.array([-math.log(self.high - self.low)])
        assert block.y is not None
        low, high = self.limits(None, block.trials)
        y = block.y if block.weights is None else np.where(block.is_counted(), block.y, 0)
        return -np.log1p(high - low) - self.distribution.constants(y, block.trials)[0]

    def draw(self, rng: np.random.Generator, block: Block) -> Array:
        low, high = self.limits(block.offset, block.trials)
        if isinstance(self.distribution, LocationScale):
            return rng.uniform(low, high, block.n_rows)
        return rng.integers(low.astype(np.int64), high.astype(np.int64) + 1, block.n_rows)

    def contaminate(
        self, densities: Floats, log_odds: Floats, block: Block
    ) -> tuple[Floats, Floats]:
        """The log densities with gross errors, and under each component, the chance of one."""
        log_odds = log_odds[:, None, None]
        if block.y is None:
            return densities, np.broadcast_to(expit(log_odds), densities.shape)
        gross = log_odds + self.log_density(block)
        # Several times faster than `logaddexp`, and never subnormal.
        odds = np.exp(np.maximum(-np.abs(gross - densities), NEGLIGIBLE))
        either = np.maximum(densities, gross) + np.log(1 + odds)
        chance = np.where(gross > densities, 1.0, odds) / (1 + odds)
        return either + log_expit(-log_odds), chance

    def maximise(self, log_odds: Floats, outliers: Floats, others: Floats) -> Floats:
        """The M-step. It stops short of zero, which EM could not leave once the lines narrow."""
        found = np.log(outliers + 1e-300) - np.log(others + 1e-300)
        return np.asarray(found.clip(np.minimum(log_odds, self._least), -NO_OUTLIERS / 2))

    def moved(self, log_odds: float, step: float) -> float:
        """Towards a maximum at zero, Newton's steps in the log odds stay between −1 and −½."""
        if log_odds <= self._least and step < -0.5:
            return NO_OUTLIERS
        return max(log_odds + min(max(step, -5.0), 5.0), NO_OUTLIERS)

    @property
    def _least(self) -> float:
        return math.log(_FEWEST / self.n_rows)


@dataclass
class _Extremes:
    low: float
    high: float

    def merge(self, other: Self) -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
