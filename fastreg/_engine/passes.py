"""The kernels of models with a linear predictor, as passes over a whole source."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastreg._data import Block, NonFinite, Source
from fastreg._data.basis import Basis
from fastreg._engine.engine import Engine
from fastreg._kernels.summaries import Derivatives, Family, Residuals
from fastreg._typing import Array, Floats


def row_work(basis: Basis, n_outputs: int = 1, *, hessian: bool = True) -> float:
    """Roughly what one row costs, in multiply-adds; reading a value counts as sixteen."""
    n_terms = basis.n_dense + min(4 * basis.n_sparse, 24)
    n_matrices = hessian * n_outputs * (n_outputs + 1) // 2 + (basis.rotation is not None)
    return 100 * n_outputs + (12 + 4 * n_outputs) * n_terms + n_matrices * n_terms**2 / 2


def derivatives(
    engine: Engine,
    source: Source,
    basis: Basis,
    family: Family,
    coef: Floats,
    *,
    hessian: bool = True,
    every: int = 1,
    offset: bool = True,
) -> Derivatives:
    """The loss at `coef` (n_outputs, n_terms), with its gradient and Hessian."""
    return engine.fold(
        source,
        lambda: Derivatives.zeros(len(coef), basis.size, hessian),
        lambda total, block: engine.kernels.add_derivatives(
            total, block if offset else replace(block, offset=None), basis, family, coef, every
        ),
        row_work=row_work(basis, len(coef), hessian=hessian),
        summary_bytes=8 * coef.size ** (1 + hessian),
        every=every,
    )


def residuals(engine: Engine, source: Source, basis: Basis, high: Floats, low: Floats) -> Residuals:
    """The least-squares residuals at `high + low`, in compensated sums."""
    return engine.fold(
        source,
        lambda: Residuals.zeros(basis.size),
        lambda total, block: engine.kernels.add_residuals(total, block, basis, high, low),
        row_work=4 * row_work(basis, hessian=False),
        summary_bytes=16 * basis.size,
    )


def finite_projection(
    engine: Engine, block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
) -> tuple[Floats, Floats]:
    """A block's linear predictors and their variances. Raises `NonFinite` for bad input."""
    eta, variance = engine.kernels.project(block, basis, coef, covariance)
    if not np.isfinite(eta).all():
        raise NonFinite
    return eta, variance


def predictions(
    engine: Engine,
    source: Source,
    basis: Basis,
    coef: Floats,
    covariance: Floats | None,
    finish: Callable[[Block, Floats, Floats], Array],
) -> Array:
    """What `finish` makes of each block, its linear predictors and their variances."""
    return engine.per_row(
        source,
        lambda block: finish(block, *finite_projection(engine, block, basis, coef, covariance)),
        row_work=row_work(basis, len(coef), hessian=covariance is not None),
    )
