"""Each link's inverse at one η: μ, 1 − μ and dμ/dη."""

from fastreg._kernels.compiled.elementary import exp
from fastreg._kernels.compiled.jit import in_order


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
