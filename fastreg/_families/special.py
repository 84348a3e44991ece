"""Special functions, in forms that do not cancel. `compiled/elementary.py` has some twins."""

import math

import numpy as np
from scipy.special import digamma, gammaln, zeta

from fastreg._typing import Floats

_ASYMPTOTIC = 30.0  # from here, five terms of Stirling's series are exact
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66}


def logrel(x: Floats) -> Floats:
    """The ratio log(x) / (x − 1), which is 1 at 1. The rounding of x near 1 barely moves it."""
    return np.divide(np.log(x), x - 1, out=np.ones(np.shape(x)), where=x != 1)


def gamma_remainder(x: Floats) -> Floats:
    """What Stirling's formula leaves of log Γ(x), beyond x log x − x."""
    near, far = np.minimum(x, _ASYMPTOTIC), np.maximum(x, _ASYMPTOTIC)
    series = sum(b / (k * (k - 1)) * far ** (1 - k) for k, b in _BERNOULLI.items())
    direct = gammaln(near) - near * np.log(near) + near
    return np.where(x < _ASYMPTOTIC, direct, np.log(2 * math.pi / far) / 2 + series)


def gamma_remainder_slopes(x: Floats) -> Floats:
    """Its first two derivatives, ψ(x) − log x and ψ′(x) − 1 / x, of a vector."""
    inverse, near = 1 / np.maximum(x, _ASYMPTOTIC), x < _ASYMPTOTIC
    square, slopes = inverse * inverse, np.zeros((2, len(x)))
    for k, b in reversed(_BERNOULLI.items()):
        slopes = (slopes + np.array([[-b / k], [b]])) * square
    slopes[0] -= inverse / 2
    slopes[1] = slopes[1] * inverse + square / 2
    slopes[:, near] = digamma(x[near]) - np.log(x[near]), zeta(2, x[near]) - 1 / x[near]
    return slopes
