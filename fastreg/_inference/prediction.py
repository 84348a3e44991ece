"""What a fit predicts for rows, with intervals; and how well it does, as a score."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from fastreg._data import (
    NUMPY_ENCODER,
    Basis,
    Block,
    Dataset,
    NonFinite,
    Source,
    map_rows,
    used_terms,
    without_effects,
)
from fastreg._engine import Engine, Runtime, passes
from fastreg._engine.engine import Sum
from fastreg._engine.lanes import Total
from fastreg._families import LINEAR, Link, Normal
from fastreg._fit import Covariance, Fit, LikelihoodFit, OnlineFit
from fastreg._inference.distributions import critical_value, interval, standard_error
from fastreg._inference.estimability import Checked, check_work, checking_rows, warn_of_rows
from fastreg._inference.vanishing import is_withheld, vanishing_cause
from fastreg._kernels.outputs import LIMITS, Output, likeliest
from fastreg._solvers.glm import deviance, null_loss, null_model
from fastreg._solvers.least_squares import net_response
from fastreg._solvers.objective import Objective
from fastreg._typing import Array, Floats, Mask

# From linear predictors of shape (n_outputs, n_rows) to a value, or a row of values, for each row.
Transform = Callable[[Floats], Array]
_TERMS_PER_ROW = 64  # beyond, finding the terms that are used costs less than gathering them all


class Rule(Protocol):
    def of_block(self, engine: Engine, block: Block) -> Array: ...

    def of_source(self, runtime: Runtime, source: Source) -> Array:
        """A value, or a row of values, for each row of a source in memory."""


@dataclass(frozen=True, eq=False)
class PredictionRule:
    """Applies `finish` to each block, its linear predictors, and their variances. It pickles.

    An `output` says the same to a kernel, which then serves all but the blocks that have extreme
    values, weights or unseen levels.
    """

    basis: Basis
    coef: Floats
    finish: Callable[[Block, Floats, Floats], Array]
    covariance: Floats | None = None
    output: Output | None = None
    labels: Array | None = None  # of the classes, where the output is the likeliest one

    def of_block(self, engine: Engine, block: Block) -> Array:
        projection = passes.finite_projection(engine, block, self.basis, self.coef, self.covariance)
        return self.finish(block, *projection)

    def of_source(self, runtime: Runtime, source: Source) -> Array:
        work = passes.row_work(self.basis, len(self.coef), hessian=self.covariance is not None)
        with runtime.quiet().engine(source.n_rows * work) as engine:
            if self.output is None:
                return engine.per_row(source, partial(self.of_block, engine), row_work=work)
            shape = source.n_rows, *self.output.shape(len(self.coef))
            result = np.empty(shape, np.float64 if self.labels is None else self.labels.dtype)
            engine.visit(source, partial(self._write, engine, result), row_work=work)
            return result

    def _write(self, engine: Engine, result: Array, rows: slice, block: Block) -> None:
        assert self.output is not None
        out = result[rows]
        values = out if self.labels is None else np.empty(len(out))
        model = self.basis, self.coef, self.output, self.covariance
        is_ordinary = block.weights is None and (block.unseen is None or self.covariance is None)
        if not (is_ordinary and engine.kernels.write_outputs(values, block, *model)):
            values[:] = self.of_block(engine, block)
        if self.labels is not None:
            self.labels.take(values.astype(np.intp), out=out, mode="clip")  # "raise" would buffer


@dataclass(frozen=True, eq=False)
class FittedRule:
    """The rule that `build` makes of a fit; for an online fit and few rows, of the terms in use."""

    fit: Fit
    build: Callable[[Any, int], Rule]  # from the fit and the number of rows

    def of_block(self, engine: Engine, block: Block) -> Array:
        return self.build(self.fit, block.n_rows).of_block(engine, block)

    def of_source(self, runtime: Runtime, source: Source) -> Array:
        fit = self.fit
        if isinstance(fit, OnlineFit) and _TERMS_PER_ROW * source.n_rows < fit.basis.n_sparse:
            used = used_terms(source, fit.basis, NUMPY_ENCODER)
            fit, source = fit.restricted(used), used.source
        return self.build(fit, source.n_rows).of_source(runtime, source)


def plug_in(fit: Fit, transform: Transform, labels: Array | None = None) -> Rule:
    """The rule that takes the coefficients as known."""
    return FittedRule(fit, partial(_plug_in_rule, transform, labels))


def _plug_in_rule(transform: Transform, labels: Array | None, fit: Fit, n_rows: int) -> Rule:
    output = transform if isinstance(transform, Output) else None
    return PredictionRule(fit.basis, fit.coef, partial(_plug_in, transform), None, output, labels)


@contextmanager
def naming_non_finite(data: Dataset) -> Iterator[None]:
    """Turn a kernel's `NonFinite` into an error that names the row and the column."""
    try:
        yield
    except NonFinite:
        data.refuse_non_finite()


def predict_interval(
    fit: LikelihoodFit, runtime: Runtime, X: Any, level: float, noise: float = 0.0, **roles: Any
) -> Any:
    """Symmetric in the linear predictor, which has a further variance `noise` at weight 1."""
    covariance = fit.covariance
    finish = partial(_limits, fit.family.link, level, fit.df, covariance.is_two_way, noise)
    link, critical = fit.family.link, critical_value(level, fit.df)
    output = Output(LIMITS, link, critical, noise) if link.is_increasing else None
    rule = PredictionRule(fit.basis, fit.coef, finish, fit.working_covariance(), output)
    function = checking_rows(fit, runtime, partial(rule.of_source, runtime), blank=True)
    # A new row's own error outweighs what robust errors miss.
    if covariance.missed is not None and not noise:
        for wholly in (True, False):
            check = partial(_misses_variance, fit.basis, covariance, wholly)
            warning = partial(_missed_warning, covariance.n_clusters, wholly)
            function = Checked(function, runtime, check, check_work(fit), warning, blank=wholly)
    return map_rows(fit.schema, X, function, ["lower", "upper"], **roles)


def _limits(
    link: Link,
    level: float,
    df: float,
    indefinite: bool,
    noise: float,
    block: Block,
    eta: Floats,
    variance: Floats,
) -> Floats:
    weights = 1.0 if block.weights is None else block.weights.astype(np.float64)
    if not np.all((weights > 0) & np.isfinite(weights)):
        raise ValueError("sample_weight must be finite and above 0 for a prediction interval.")
    stderr = standard_error(variance + noise / weights, indefinite)
    with np.errstate(over="ignore"):
        return link.limits(interval(eta[0], stderr, level, df))


def _plug_in(transform: Transform, block: Block, eta: Floats, variance: Floats) -> Array:
    return transform(eta)


def _misses_variance(
    basis: Basis, covariance: Covariance, wholly: bool, engine: Engine, block: Block
) -> Mask:
    excess, variance = (
        engine.kernels.project(block, basis, np.empty((0, basis.size)), matrix)[1]
        for matrix in (covariance.missed, covariance.robust)
    )
    return np.asarray((excess > 0) & (is_withheld(excess, variance, False) == wholly))


def _missed_warning(n_clusters: tuple[int, ...], wholly: bool, count: int) -> Warning:
    result = "they have no interval" if wholly else "their intervals may be too narrow"
    return UserWarning(
        f"Robust errors miss variance of the means of {count:,} row(s), so {result}. "
        f"{vanishing_cause(n_clusters)}"
    )


@dataclass
class SumsOfSquares:
    """Weighted sums of squares of y, about its mean and about the predictions."""

    weight: float
    mean: float
    total: float
    residual: float

    @classmethod
    def of(cls, link: Link, block: Block, eta: Floats) -> SumsOfSquares:
        y, weights = np.asarray(block.y, dtype=np.float64), block.row_weights()
        weight = weights.sum()
        centre = y[0] + weights @ (y - y[0]) / weight if weight else 0.0
        squares = (float(weights @ (y - fitted) ** 2) for fitted in (centre, link.mean(eta[0])))
        return cls(weight, centre, *squares)

    def merge(self, other: SumsOfSquares) -> None:
        """Chan's update, which has no cancellation."""
        share = other.weight / (self.weight + other.weight) if other.weight else 0.0
        self.total += other.total + (other.mean - self.mean) ** 2 * self.weight * share
        self.mean += (other.mean - self.mean) * share
        self.weight += other.weight
        self.residual += other.residual


def r_squared(fit: Fit, runtime: Runtime, data: Dataset) -> float:
    return r_squared_of(
        summarise_predictions(fit, runtime, data, partial(SumsOfSquares.of, fit.family.link))
    )


def r_squared_of(squares: SumsOfSquares) -> float:
    if not squares.total:
        return float(squares.residual == 0)
    return float(1 - squares.residual / squares.total)


def deviance_explained(fit: Fit, runtime: Runtime, data: Dataset) -> float:
    """One less the rows' deviance over that of their own best intercept, beside any offset."""
    family, totals = fit.family, data.totals
    plain = without_effects(data)  # the baseline has the user's offset alone
    if family.is_linear:
        squares = summarise_predictions(fit, runtime, data, _net_squares)
        if plain is not data:
            squares.total = summarise_predictions(fit, runtime, plain, _net_squares).total
        return r_squared_of(squares)
    is_gaussian = isinstance(family.distribution, Normal)
    if is_gaussian and not data.schema.has_offset:
        return r_squared(fit, runtime, data)
    if data.sample(1).y is None:
        raise ValueError("score needs y.")
    with runtime.engine(data.source.n_rows * passes.row_work(fit.basis, hessian=False)) as engine:
        point = Objective(engine, data.source, fit.basis, family).at(fit.coef[0], hessian=False)
        if not point.is_finite:
            data.source.search_non_finite()
            return -math.inf  # some row's mean is out of range
        warn_of_rows(fit, engine, data.source)
        residual, mean = deviance(totals, point.loss), totals.response / totals.trials
        if not family.can_fit(mean):
            return math.nan if is_gaussian else 0.0  # no intercept is best
        with_intercept = replace(plain, schema=replace(data.schema, intercept=True))
        null = deviance(totals, null_loss(engine, with_intercept, family))
    rounding = 1e-14 * abs(totals.saturated) + 1e-28 * null_model(family, totals)[1]
    return 1 - residual / null if null > rounding else float(residual <= rounding)


def _net_squares(block: Block, eta: Floats) -> SumsOfSquares:
    offset = 0.0 if block.offset is None else block.offset
    return SumsOfSquares.of(LINEAR.link, replace(block, y=net_response(block)), eta - offset)


def accuracy(fit: Fit, runtime: Runtime, data: Dataset) -> float:
    return float(summarise_predictions(fit, runtime, data, _correct).value / data.totals.trials)


def _correct(block: Block, eta: Floats) -> Sum[float]:
    y, predicted = np.asarray(block.y), likeliest(eta)
    right = y == predicted if block.trials is None else np.where(predicted, y, block.trials - y)
    return Sum(float(block.row_weights() @ right))


def summarise_predictions(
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
