"""Joint tests of linear restrictions on the coefficients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from fastreg._data.layout import Layout
from fastreg._inference.distributions import joint_pvalue
from fastreg._typing import Floats, Mask

_SINGULAR = 1e-11  # share of a combination's variance that the others leave unexplained


@dataclass(frozen=True)
class WaldTest:
    """The result of a joint test.

    Attributes
    ----------
    statistic : float
        F for a linear model, and χ² for the others.
    df : int
        The number of restrictions.
    pvalue : float
    df_denominator : float
        F's second degrees of freedom. Infinite for χ².
    """

    statistic: float
    df: int
    pvalue: float
    df_denominator: float


def wald_test(distance: Floats, covariance: Floats, df: float) -> WaldTest:
    """Test that estimates with this covariance, which is overwritten, have mean zero."""
    variance, count = covariance.diagonal(), len(distance)
    if not variance.any():  # an exact fit
        statistic = math.inf if distance.any() else math.nan
    else:
        scale = np.sqrt(np.where(variance > 0, variance, 1.0))
        covariance /= scale
        covariance /= scale[:, None]
        upper, failed = lapack.dpotrf(covariance.T, overwrite_a=True)
        if failed or not upper.diagonal().min() ** 2 > _SINGULAR:
            raise np.linalg.LinAlgError(
                f"The covariance of these {count} restrictions is not positive definite, so they "
                "have no joint test. With robust errors, that happens when there are too few "
                "clusters, or too few rows in a level, for so many restrictions."
            )
        whitened = solve_triangular(upper, distance / scale, trans="T", check_finite=False)
        statistic = float(whitened @ whitened) / (1 if math.isinf(df) else count)
    return WaldTest(statistic, count, joint_pvalue(statistic, count, df), df)


def orthonormal(rows: Floats, value: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The same restrictions, rows · θ = value, with rows that are orthonormal on θ / scale.

    Raw coefficients can be correlated to within rounding, where these combinations are not.
    """
    Q, R = qr((rows * scale).T, mode="economic", check_finite=False)
    return Q.T / scale, solve_triangular(R, value, trans="T", check_finite=False)


def check_independent(rows: Floats) -> None:
    balanced = rows / np.maximum(np.abs(rows).max(axis=0), 1e-300)
    balanced /= np.maximum(np.abs(balanced).max(axis=1, keepdims=True), 1e-300)
    if np.linalg.matrix_rank(balanced) < len(rows):
        raise ValueError("Some rows of restriction are zero, or follow from others: drop them.")


def named_positions(layout: Layout, wanted: Sequence[str], aliased: Mask) -> list[int]:
    """The public positions of parameters and terms. A term leaves out its aliased columns."""
    schema = layout.schema
    position = {name: index for index, name in enumerate(layout.names())}
    columns = (*schema.dense_names, *schema.sparse_names)
    found = []
    for name in wanted:
        term = schema.terms.get(name, schema.terms.get(f"C({name})"))
        if name in position:
            found.append(position[name])
        elif term:
            members = [position[columns[column]] for column in term]
            found += [member for member in members if not aliased[member]] or members
        else:
            raise ValueError(f"{name!r} is neither in param_names_ nor a term of the model.")
    return list(dict.fromkeys(found))
