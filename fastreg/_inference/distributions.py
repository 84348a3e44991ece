"""Student's t and Fisher's F, which with infinite degrees of freedom are the normal and χ²."""

import math

import numpy as np
from scipy.special import betaln, chdtrc, fdtrc, ndtr, ndtri, stdtr, stdtrit

from fastreg._typing import Floats


def critical_value(level: float, df: float) -> float:
    """The half-width, in standard errors, of an interval that covers with probability `level`."""
    tail = (1 - level) / 2
    if math.isinf(df):
        return -float(ndtri(tail))
    if not df > 0:
        return math.nan
    # Older versions of SciPy invert the distribution to eight digits only: a Newton step follows.
    t = float(stdtrit(df, tail))
    log_density = -float(betaln(df / 2, 0.5)) - math.log(df) / 2
    log_density -= (df + 1) / 2 * math.log1p(t * t / df)
    return (float(stdtr(df, t)) - tail) / math.exp(log_density) - t


def standard_error(variance: Floats, indefinite: bool) -> Floats:
    """A negative variance is a rounded zero, unless the covariance can be indefinite."""
    return np.sqrt(np.where(variance < 0, np.nan if indefinite else 0.0, variance))


def standardised(estimate: Floats, stderr: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has no error
        return estimate / stderr


def two_sided_pvalue(statistic: Floats, df: float) -> Floats:
    below = -np.abs(statistic)
    return np.asarray(2 * (ndtr(below) if math.isinf(df) else stdtr(df, below)))


def joint_pvalue(statistic: float, n_restrictions: int, df: float) -> float:
    """Of an F statistic, or of a χ² one if `df` is infinite."""
    if math.isinf(df):
        return float(chdtrc(n_restrictions, statistic))
    return float(fdtrc(n_restrictions, df, statistic))


def interval(estimate: Floats, stderr: Floats, level: float, df: float) -> Floats:
    """The lower and upper limits, along a new last axis."""
    margin = critical_value(level, df) * stderr
    return np.stack([estimate - margin, estimate + margin], axis=-1)
