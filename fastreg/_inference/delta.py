"""The standard errors of functions of the coefficients, from their gradients."""

import numpy as np

from fastreg._fit import LikelihoodFit
from fastreg._inference.covariance import (
    NEGATIVE_VARIANCE,
    UNDERSTATED_VARIANCE,
    VANISHING_VARIANCE,
)
from fastreg._inference.distributions import standard_error
from fastreg._inference.names import listing
from fastreg._inference.vanishing import is_withheld
from fastreg._typing import Array, Floats

_NOT_IDENTIFIED = (
    "These depend on a coefficient that the data does not identify, so they are arbitrary and "
    "have no error"
)


def delta_errors(fit: LikelihoodFit, gradients: Floats, names: Array) -> tuple[Floats, list[str]]:
    """With notes on those that are missing or doubtful.

    `gradients`, in the working coefficients, has shape (n_tables, len(names), n_coefficients).
    """
    covariance = fit.covariance
    variance = quadratic_forms(gradients, fit.working_covariance())
    # A function that no estimated coefficient moves is that of an aliased column.
    unknown = ~gradients[..., fit.factor.active].any(axis=-1)
    if fit.null_space is not None:
        unknown |= fit.null_space.moves_gradients(gradients)
    excess = np.zeros(unknown.shape)
    if covariance.missed is not None:
        excess = quadratic_forms(gradients, covariance.missed) * ~unknown
    vanishing = is_withheld(excess, variance, covariance.withholds_understated)
    stderr = np.where(unknown | vanishing, np.nan, standard_error(variance, covariance.is_two_way))
    causes = {
        _NOT_IDENTIFIED: unknown & bool(fit.aliased),
        VANISHING_VARIANCE: vanishing,
        UNDERSTATED_VARIANCE: (excess > 0) & ~vanishing,
        NEGATIVE_VARIANCE: (variance < 0) & np.isnan(stderr) & ~unknown & ~vanishing,
    }
    return stderr, [
        f"{cause}: {listing(names[marked.any(axis=0)].tolist())}."
        for cause, marked in causes.items()
        if marked.any()
    ]


def quadratic_forms(rows: Floats, matrix: Floats) -> Floats:
    """xᵀ M x for each x along the last axis."""
    return np.asarray(((rows @ matrix) * rows).sum(axis=-1))
