"""Quantiles of each row's predictive mixture, by root finding on its distribution function.

Arrays have a row for each component, and a column for each row of X or one for all.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from fastreg._families import Distribution, LocationScale
from fastreg._typing import Floats, Integers

_MOST_STEPS = 600  # enough to bisect any bracket
_LARGEST_RATE = 1e150  # its square root and its sums are finite


@dataclass(frozen=True, eq=False)
class Predictive:
    distribution: Distribution
    shares: Floats
    means: Floats
    sigma: Floats
    trials: Floats  # this and the others have the last axis only
    # The outlier component's share and range.
    gross: Floats
    low: Floats
    high: Floats

    def interval(self, level: float) -> Floats:
        """Equal tails, shape (n_rows, 2). Rows with a NaN mean get NaN."""
        tail = (1 - level) / 2
        with np.errstate(all="ignore"):
            if not isinstance(self.distribution, LocationScale):
                return np.column_stack([self._count_quantile(p) for p in (tail, 1 - tail)])
            # The upper limit is the mirror image's lower one, where a small tail keeps its digits.
            form = self.distribution, self.shares, -self.means, self.sigma, self.trials
            mirrored = Predictive(*form, self.gross, -self.high, -self.low)
            return np.column_stack([self._lower_quantile(tail), -mirrored._lower_quantile(tail)])

    def _lower_quantile(self, p: float) -> Floats:
        """Newton's method, with bisection wherever a step would leave the bracket."""
        own = self.means + self.sigma * self._standard_quantile(np.array(p))
        uniform = np.where(self.gross > 0, self.low + p * (self.high - self.low), own[0])
        left, right = np.minimum(own.min(axis=0), uniform), np.maximum(own.max(axis=0), uniform)
        # Where one component alone fills the tail. If they lie apart, that is the answer.
        alone = self.means + self.sigma * self._standard_quantile(p / self.shares)
        right = np.fmin(right, np.fmin.reduce(alone, axis=0))
        result, rows = right.copy(), np.flatnonzero(~np.isnan(left))
        slack = 1e-6 * (np.abs(own - self.means) + self.sigma).max(axis=0)  # for inexact inverses
        left, right = left - slack, right + slack
        for _ in range(_MOST_STEPS):
            if not len(rows):
                break
            at = result[rows]
            below, density = self._cdf_and_density(at, rows)
            left[rows], right[rows] = np.where(below < p, (at, right[rows]), (left[rows], at))
            step = at + (p - below) / density
            middle = (left[rows] + right[rows]) / 2
            done = (np.abs(below - p) <= 1e-11 * p) | (step == at)
            done |= (middle <= left[rows]) | (middle >= right[rows])
            inside = (left[rows] < step) & (step < right[rows])
            rows = rows[~done]
            result[rows] = np.where(inside, step, middle)[~done]
        return np.asarray(result)

    def _standard_quantile(self, p: Floats) -> Floats:
        df = self.distribution.parameter
        return np.where(p < 1, special.stdtrit(df, p) if df else special.ndtri(p), np.nan)

    def _cdf_and_density(self, at: Floats, rows: Integers) -> tuple[Floats, Floats]:
        distribution, df = self.distribution, self.distribution.parameter
        assert isinstance(distribution, LocationScale)
        shares, means, gross, low, high = _of_rows(
            rows, self.shares, self.means, self.gross, self.low, self.high
        )
        z, place = (at - means) / self.sigma, (at - low) / (high - low)
        below = (shares * (special.stdtr(df, z) if df else special.ndtr(z))).sum(axis=0)
        density = shares / self.sigma * np.exp(distribution.log_peak - distribution.standard(z)[0])
        flat = gross / (high - low) * (np.abs(place - 0.5) < 0.5)
        return below + gross * place.clip(0, 1), density.sum(axis=0) + flat

    def _count_quantile(self, p: float) -> Floats:
        """The least count whose distribution function reaches p. Chebyshev's bound brackets it."""
        rates = np.minimum(self.means, _LARGEST_RATE)
        means = np.where(self.shares > 0, rates, 0 * rates) * self.trials
        reach = np.sqrt(means / min(p, 1 - p))
        left, right = np.floor((means - reach).min(axis=0)), np.ceil((means + reach).max(axis=0))
        left = np.where(self.gross > 0, 0 * left, left).clip(min=0) - 1
        right = np.maximum(right, np.ceil(self.high) * (self.gross > 0))
        rows = np.arange(len(left))
        for _ in range(_MOST_STEPS):
            middle = np.floor((left[rows] + right[rows]) / 2)
            is_open = (left[rows] < middle) & (middle < right[rows])
            if not len(rows := rows[is_open]):
                break
            at = middle[is_open]
            short = self._count_cdf(at, rows, rates) < p
            left[rows], right[rows] = np.where(short, (at, right[rows]), (left[rows], at))
        return np.where(right > _LARGEST_RATE / 2, np.inf, right)

    def _count_cdf(self, at: Floats, rows: Integers, rates: Floats) -> Floats:
        shares, rates, trials, gross, low, high = _of_rows(
            rows, self.shares, rates, self.trials, self.gross, self.low, self.high
        )
        if self.distribution.has_classes:
            below = np.where(at < trials, special.betainc(trials - at, at + 1, 1 - rates), 1.0)
        else:
            below = special.pdtr(at, rates)
        place = (at - low + 1) / (high - low + 1)
        return np.asarray((shares * below).sum(axis=0) + gross * place.clip(0, 1))


def _of_rows(rows: Integers, *arrays: Floats) -> list[Floats]:
    return [array if array.shape[-1] == 1 else array[..., rows] for array in arrays]
