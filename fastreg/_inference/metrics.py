"""How well a fit predicts some rows, from one pass: R² and accuracy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastreg._data import Block, Dataset, NonFinite
from fastreg._engine import Runtime, passes
from fastreg._engine.engine import Total
from fastreg._families import Link
from fastreg._fit import Fit
from fastreg._inference.estimability import warn_of_rows
from fastreg._inference.prediction import likeliest, mean, naming_non_finite
from fastreg._kernels.summaries import Additive
from fastreg._typing import Floats


@dataclass
class Sum(Additive):
    value: float


@dataclass
class _SumsOfSquares:
    """Weighted sums of squares of y, about its mean and about the predictions."""

    weight: float
    mean: float
    total: float
    residual: float

    @classmethod
    def of(cls, link: Link, block: Block, eta: Floats) -> _SumsOfSquares:
        y, weights = np.asarray(block.y, dtype=np.float64), block.row_weights()
        weight = weights.sum()
        centre = y[0] + weights @ (y - y[0]) / weight if weight else 0.0
        squares = (float(weights @ (y - fitted) ** 2) for fitted in (centre, mean(link, eta)))
        return cls(weight, centre, *squares)

    def merge(self, other: _SumsOfSquares) -> None:
        """Chan's update, which has no cancellation."""
        share = other.weight / (self.weight + other.weight) if other.weight else 0.0
        self.total += other.total + (other.mean - self.mean) ** 2 * self.weight * share
        self.mean += (other.mean - self.mean) * share
        self.weight += other.weight
        self.residual += other.residual


def r_squared(fit: Fit, runtime: Runtime, data: Dataset) -> float:
    squares = _compare(fit, runtime, data, partial(_SumsOfSquares.of, fit.family.link))
    if not squares.total:
        return float(squares.residual == 0)
    return float(1 - squares.residual / squares.total)


def accuracy(fit: Fit, runtime: Runtime, data: Dataset) -> float:
    return float(_compare(fit, runtime, data, _correct).value / data.totals.trials)


def _correct(block: Block, eta: Floats) -> Sum:
    y, predicted = np.asarray(block.y), likeliest(eta)
    right = y == predicted if block.trials is None else np.where(predicted, y, block.trials - y)
    return Sum(float(block.row_weights() @ right))


def _compare(
    fit: Fit, runtime: Runtime, data: Dataset, summarise: Callable[[Block, Floats], Total]
) -> Total:
    """One pass that summarises each block beside its linear predictors."""
    basis, coef = fit.basis, fit.coef
    work = passes.row_work(basis, len(coef), hessian=False)
    with runtime.engine(data.source.n_rows * work) as engine, naming_non_finite(data):

        def compare(block: Block) -> Total:
            eta = passes.finite_projection(engine, block, basis, coef)[0]
            if block.y is None:
                raise ValueError("score needs y.")
            if not np.isfinite(block.y).all():
                raise NonFinite
            return summarise(block, eta)

        total = engine.collect(data.source, compare, row_work=work)
        warn_of_rows(fit, engine, data.source)
        return total
