"""The dispersion, and whether counts vary more than a Poisson or binomial model says.

For that test the deviance will not do: its mean is above the degrees of freedom where counts are
near 1, and far below them where they are rare. It is a score test on a sample of the rows. Each
squared residual is compared with an unbiased estimate of its variance from the same row, which is y
for a Poisson count, so that one rare event cannot raise the alarm.
"""

import math

import numpy as np
from scipy.special import chdtrc

from fastreg._data import Basis, Block, Dataset, Source, Totals, counted_sample
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Sum
from fastreg._families import Family
from fastreg._kernels.outputs import linear_predictors
from fastreg._solvers.glm import deviance
from fastreg._solvers.objective import Estimate
from fastreg._typing import Floats

_LEAST_ROWS, _MOST_ROWS = 511, 4095  # of the sample
_ROWS_PER_COPY = 3  # testing so many rows in place costs as much as copying one and testing it
_LEAST_DISPERSION = 1.25  # at which errors are a tenth too small
_SIGNIFICANCE = 1e-3


def estimate_dispersion(
    engine: Engine, source: Source, basis: Basis, family: Family, coef: Floats, df: float
) -> float:
    """Pearson's Σ w (y − μ)² / V(μ) at some working coefficients, over `df`. One pass."""
    if not df > 0:
        return math.nan

    def of_block(block: Block) -> Sum[float]:
        _, (slope,), (curvature,) = engine.kernels.row_derivatives(
            block, basis, family, coef.reshape(1, -1)
        )
        # The link's slope cancels between the squared score and the expected information.
        with np.errstate(all="ignore"):
            ratio = np.divide(slope, curvature, out=curvature, where=curvature > 0)
            return Sum(float(np.einsum("i,i", slope, ratio)))

    return engine.collect(source, of_block, row_work=row_work(basis, hessian=False)).value / df


def check_variances(dispersion: float, factors: Floats) -> None:
    """Refuse classical variances, the dispersion times `factors`, that float64 cannot hold."""
    if dispersion > 0 and (np.abs(math.log10(dispersion) + np.log10(factors)) > 300).any():
        raise ValueError(
            "y and a column are in units so far apart that the variance of its coefficient is "
            "outside the range of float64. Rescale them."
        )


def _sample_size(totals: Totals, family: Family) -> int:
    """The fewer events a row has, the more rows the test needs."""
    events = totals.response
    if family.distribution.has_classes:
        events = min(events, totals.trials - events)
    wanted = _LEAST_ROWS * totals.weight / max(events, 1e-300)
    return int(min(max(wanted, _LEAST_ROWS), _MOST_ROWS))


def overdispersion(
    data: Dataset,
    estimate: Estimate,
    family: Family,
    loss: float,
    frequency: bool,
    n_absorbed: int = 0,
) -> float | None:
    """The variance of y over the model's, if it is clearly and materially above 1."""
    n_obs = data.totals.weight if frequency else data.totals.n_rows
    if n_obs <= (rank := estimate.rank + n_absorbed):
        return None
    shrinkage = 1 - rank / n_obs  # of the residuals' squares, by the fit
    is_suspect = deviance(data.totals, loss) > _LEAST_DISPERSION * (n_obs - rank)
    n_rows = _MOST_ROWS if is_suspect else _sample_size(data.totals, family)

    def test(max_rows: int) -> float | None:
        return _score_test(counted_sample(data, max_rows), estimate, family, shrinkage, frequency)

    if n_rows == _MOST_ROWS:
        return test(n_rows)
    # Both samples must agree, and the larger gives the estimate. The cheaper one goes first.
    if data.totals.n_rows <= min(_ROWS_PER_COPY * n_rows, _MOST_ROWS):
        found = test(_MOST_ROWS)
        return found and test(n_rows) and found
    return test(n_rows) and test(_MOST_ROWS)


def _score_test(
    rows: Block, estimate: Estimate, family: Family, shrinkage: float, frequency: bool
) -> float | None:
    y, copies = np.asarray(rows.y, dtype=np.float64), np.ones(rows.n_rows)
    trials: Floats | float = 1.0 if rows.trials is None else rows.trials.astype(np.float64)
    with np.errstate(all="ignore"):
        # A precision multiplies a row's exposure or trials; a frequency repeats the row.
        if rows.weights is not None and frequency:
            copies = rows.row_weights()
        elif rows.weights is not None:
            y, trials = y * rows.weights, trials * rows.row_weights()
        (eta,) = linear_predictors(rows, estimate.basis, estimate.coef)
        each, complement, _ = family.link.inverse(eta)
        variance = trials * family.distribution.variance(each, complement)
        residual = y - trials * each
        skew: Floats | float = 1.0
        pairs = copies
        if family.distribution.has_classes:
            used = np.zeros(len(y), dtype=bool) if rows.trials is None else rows.trials > 1
            skew, pairs = (complement - each)[used], (copies * np.maximum(1 - 1 / trials, 0))[used]
            copies, variance, residual = copies[used], variance[used], residual[used]
        # Pearson's weights for large counts, and equal ones for small counts.
        scale = 1 / (1 + variance)
        share = variance * scale
        expected = copies @ share
        excess = copies @ ((residual / shrinkage - skew) * residual * scale) - expected
        noise = 2 * (pairs @ (share * share)) / shrinkage
    if not (noise > 0 and excess >= (_LEAST_DISPERSION - 1) * expected):
        return None
    # A χ² with the statistic's variance. Rare counts have few pairs of events, and so a long tail.
    df = noise / 2
    significant = chdtrc(df, df + excess) < _SIGNIFICANCE
    return float(1 + excess / expected) if significant else None
