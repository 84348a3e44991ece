"""Where descent begins."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastreg._data import Basis, Dataset, counted_sample
from fastreg._descent.problem import State
from fastreg._descent.scaling import MOST_MIXED, sample_rows
from fastreg._families import Family
from fastreg._solvers.glm import null_model
from fastreg._typing import Floats


def first_state(
    data: Dataset,
    basis: Basis,
    family: Family,
    alpha: float,
    raw_coef: Floats | None,
    *,
    automatic: bool,
) -> State:
    """A constant step starts at zero on the raw columns; an automatic one at the mean of y.

    `basis` is not shifted.
    """
    sample = counted_sample(data, sample_rows(len(basis.shift)))
    weights = sample.row_weights()
    # Shifted powers would tie the penalty into a matrix, which many terms cannot afford.
    unaffordable = alpha > 0 and basis.degree > 1 and basis.n_dense > MOST_MIXED
    shifted = automatic and basis.intercept and not unaffordable
    with np.errstate(all="ignore"):  # bad input shows in the first pass
        shares = weights / (weights.sum() or 1.0)
        if shifted:  # to the means, by way of one row, so that a constant column becomes zero
            rows = sample.dense.to_array()
            origin = rows[weights.argmax()].astype(float)
            basis = replace(basis, shift=origin + shares @ (rows - origin))
        offset = np.zeros(sample.n_rows) if sample.offset is None else sample.offset.astype(float)
        coef, null_loss = np.zeros(basis.size), math.log(2)
        if family.is_linear:
            assert sample.y is not None
            residuals = sample.y - offset
            constant = shares @ residuals if automatic and basis.intercept else 0.0
            null_loss = float(shares @ (residuals - constant) ** 2)
        else:
            constant = null_model(family, data.totals)[0][0] - shares @ offset
        coef[: automatic and basis.intercept] = constant
        if raw_coef is not None:
            coef = basis.from_raw(raw_coef)
    return State(basis, coef, coef, null_loss)
