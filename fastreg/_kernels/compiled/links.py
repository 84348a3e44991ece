"""Each link's inverse at one η: μ, 1 − μ and μ′. Its `_second` gives μ″ from η and those."""

import math

from fastreg._kernels.compiled.elementary import exp
from fastreg._kernels.compiled.jit import in_order
from fastreg._kernels.compiled.special import exprel, log_normal_density, mills_ratio, vanishing_exp


@in_order
def identity(eta: float) -> tuple[float, float, float]:
    return eta, 1 - eta, 1.0


@in_order
def log(eta: float) -> tuple[float, float, float]:
    mean = exp(eta)
    return mean, 1 - mean, mean


@in_order
def logit(eta: float) -> tuple[float, float, float]:
    odds = exp(-eta)
    mean = 1 / (1 + odds)
    return mean, odds * mean, odds * mean * mean


@in_order
def probit(eta: float) -> tuple[float, float, float]:
    density = vanishing_exp(log_normal_density(eta))
    tail = density * mills_ratio(abs(eta))
    return tail if eta < 0 else 1 - tail, 1 - tail if eta < 0 else tail, density


@in_order
def cloglog(eta: float) -> tuple[float, float, float]:
    hazard = exp(eta)
    survival = vanishing_exp(-hazard)
    return hazard * exprel(-hazard) if hazard < 1 else 1 - survival, survival, hazard * survival


@in_order
def inverse(eta: float) -> tuple[float, float, float]:
    mean = 1 / eta
    return mean, 1 - mean, -mean * mean


@in_order
def sqrt(eta: float) -> tuple[float, float, float]:
    root = 0.0 if eta < 0 else eta
    return root * root, 1 - root * root, 2 * root


@in_order
def identity_second(eta: float, mean: float, complement: float, slope: float) -> float:
    return 0.0


@in_order
def log_second(eta: float, mean: float, complement: float, slope: float) -> float:
    return mean


@in_order
def logit_second(eta: float, mean: float, complement: float, slope: float) -> float:
    return slope * (complement - mean)


@in_order
def probit_second(eta: float, mean: float, complement: float, slope: float) -> float:
    return -eta * slope


@in_order
def cloglog_second(eta: float, mean: float, complement: float, slope: float) -> float:
    return slope * (1 - exp(eta))


@in_order
def inverse_second(eta: float, mean: float, complement: float, slope: float) -> float:
    return -2 * mean * slope


@in_order
def sqrt_second(eta: float, mean: float, complement: float, slope: float) -> float:
    """NaN tells a fit that η has left the link's domain."""
    return math.nan if eta < 0 else 2.0
