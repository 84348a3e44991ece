"""Whether counts vary more than a Poisson or binomial model says.

The deviance will not do: its mean is above the degrees of freedom where counts are near 1, and far
below them where they are rare. This is a score test on a sample of the rows. Each squared residual
is compared with an unbiased estimate of its variance from the same row, which is y for a Poisson
count, so that one rare event cannot raise the alarm.
"""

import numpy as np
from scipy.special import chdtrc

from fastreg._data import Block, Dataset, Totals, counted_sample
from fastreg._families import Family
from fastreg._kernels.terms import tiles
from fastreg._solvers.glm import deviance
from fastreg._solvers.objective import Estimate

_LEAST_ROWS, _MOST_ROWS = 511, 4095  # of the sample
_LEAST_DISPERSION = 1.25  # at which errors are a tenth too small
_SIGNIFICANCE = 1e-3


def _sample_size(totals: Totals, family: Family) -> int:
    """The fewer events a row has, the more rows the test needs."""
    events = totals.response
    if family.distribution.has_classes:
        events = min(events, totals.trials - events)
    wanted = _LEAST_ROWS * totals.weight / max(events, 1e-300)
    return int(min(max(wanted, _LEAST_ROWS), _MOST_ROWS))


def overdispersion(
    data: Dataset, estimate: Estimate, family: Family, loss: float, frequency: bool
) -> float | None:
    """The variance of y over the model's, if it is clearly and materially above 1."""
    n_obs = data.totals.weight if frequency else data.totals.n_rows
    if n_obs <= estimate.rank:
        return None
    shrinkage = 1 - estimate.rank / n_obs  # of the residuals' squares, by the fit
    is_suspect = deviance(data.totals, loss) > _LEAST_DISPERSION * (n_obs - estimate.rank)
    n_rows = _MOST_ROWS if is_suspect else _sample_size(data.totals, family)
    found = _score_test(counted_sample(data, n_rows), estimate, family, shrinkage, frequency)
    if found and n_rows < _MOST_ROWS:  # confirm it, and estimate it better
        return _score_test(counted_sample(data, _MOST_ROWS), estimate, family, shrinkage, frequency)
    return found


def _score_test(
    rows: Block, estimate: Estimate, family: Family, shrinkage: float, frequency: bool
) -> float | None:
    excess = expected = noise = 0.0
    with np.errstate(all="ignore"):
        for _, tile in tiles(rows, estimate.basis):
            eta = tile.times(estimate.coef)[0] + tile.offset
            # A precision multiplies a row's exposure or trials; a frequency repeats the row.
            copies, size = (tile.weights, 1.0) if frequency else (1.0, tile.weights)
            used = tile.weights > 0
            each, complement, _ = family.link.inverse(eta)
            trials = size * tile.trials
            mean, variance = trials * each, trials * family.distribution.variance(each, complement)
            skew = pairs = np.ones(1)
            if family.distribution.has_classes:
                skew, pairs = complement - each, np.maximum(1 - 1 / trials, 0)
                used &= tile.trials > 1
            residual = size * tile.y - mean
            gap = residual**2 / shrinkage - variance - skew * residual
            # Pearson's weights for large counts, and equal ones for small counts.
            share = variance / (1 + variance)
            excess += np.sum(copies * gap / (1 + variance), where=used)
            expected += np.sum(copies * share, where=used)
            noise += np.sum(copies * 2 * pairs * share**2, where=used) / shrinkage
    if not (noise > 0 and excess >= (_LEAST_DISPERSION - 1) * expected):
        return None
    # A χ² with the statistic's variance. Rare counts have few pairs of events, and so a long tail.
    df = noise / 2
    significant = chdtrc(df, df + excess) < _SIGNIFICANCE
    return float(1 + excess / expected) if significant else None
