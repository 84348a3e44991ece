"""What a fit predicts for each row."""

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.mixture import parts
from fastreg._kernels.outputs import LIMITS, Output, linear_predictors, probit
from fastreg._kernels.terms import project
from fastreg._typing import Floats


def write_outputs(
    out: Floats,
    block: Block,
    basis: Basis,
    coef: Floats,
    output: Output,
    covariance: Floats | None = None,
) -> bool:
    with np.errstate(all="ignore"):
        for rows, part in parts(block, len(coef) + 1):
            if covariance is None:
                eta = linear_predictors(part, basis, coef)
            else:
                eta, variance = project(part, basis, coef, covariance)
                if not (variance.min() >= 0 and variance.max() < np.inf):
                    return False
                if output.kind == LIMITS:
                    margin = output.critical * np.sqrt(variance + output.noise)
                    eta = np.vstack([eta - margin, eta + margin])
                else:
                    eta = probit(eta, variance)
            if not np.abs(eta).max() <= output.farthest:
                return False
            out[rows] = output(eta)
    return True
