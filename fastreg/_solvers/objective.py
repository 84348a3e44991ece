"""What the solvers minimise, a family's loss over a source plus a penalty, and what they find."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastreg._data import Basis, Source
from fastreg._engine import Engine, passes
from fastreg._families import Family
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats, Mask


@dataclass(frozen=True, eq=False)
class Point:
    """The objective at some coefficients. Vectors hold one output's terms after another's."""

    coef: Floats
    loss: float
    value: float  # with the penalty, as are the derivatives
    gradient: Floats
    hessian: Floats | None

    @property
    def is_finite(self) -> bool:
        curvature = 0.0 if self.hessian is None else sum(self.hessian.diagonal().tolist())
        return math.isfinite(self.value + curvature) and bool(np.isfinite(self.gradient).all())

    def without_hessian(self) -> Point:
        return Point(self.coef, self.loss, self.value, self.gradient, None)


class Sample(NamedTuple):
    """Some of the rows: one tile in `every` of a source in memory."""

    source: Source
    every: int = 1

    @property
    def n_rows(self) -> float:
        return self.source.n_rows / self.every


@dataclass(frozen=True, eq=False)
class Objective:
    engine: Engine
    source: Source
    basis: Basis
    family: Family
    penalty: Penalty | None = None  # of the unrotated coefficients
    every: int = 1  # count one tile of rows in this many
    sample: Sample | None = None  # where a pass over all the rows is far slower
    offset: bool = True  # whether the rows' offsets count
    shows_loss: bool = True  # on the progress bar

    def at(self, coef: Floats, *, hessian: bool = True) -> Point:
        """One pass."""
        matrix = coef.reshape(-1, self.basis.size)
        total = passes.derivatives(
            self.engine,
            self.source,
            self.basis,
            self.family,
            matrix,
            hessian=hessian,
            every=self.every,
            offset=self.offset,
        )
        value, gradient, second = total.loss, total.gradient, total.hessian() if hessian else None
        if self.working_penalty is not None:
            extra, slope = self.working_penalty.at(matrix)
            value, gradient = value + extra, gradient + slope
            if second is not None:
                self.working_penalty.add_hessian(second)
        if self.every == 1 and self.shows_loss:
            self.engine.show_loss(value)
        return Point(coef, total.loss, value, gradient.ravel(), second)

    def observing(self) -> Objective:
        """With the observed information as its Hessian, where that differs and is always positive.

        Newton's method then converges quadratically, and Fisher's scoring only linearly.
        """
        family = self.family
        if family.is_canonical or not family.is_convex:
            return self
        return replace(self, family=replace(family, observed=True))

    def expecting(self) -> Objective:
        """With the expected information as its Hessian."""
        return replace(self, family=replace(self.family, observed=False))

    def penalty_at(self, coef: Floats) -> float:
        penalty = self.working_penalty
        return 0.0 if penalty is None else penalty.at(coef.reshape(-1, self.basis.size))[0]

    def second_order_change(self, coef: Floats, step: Floats) -> Floats:
        """The sample's estimate of the gradient's second-order change along `step`."""
        assert self.sample is not None
        (source, every), engine = self.sample, self.engine.unwatched()
        sampled = Objective(engine, source, self.basis, self.family, every=every)
        back, here, ahead = (
            sampled.at(coef + k * step, hessian=False).gradient for k in (-1, 0, 1)
        )
        with np.errstate(invalid="ignore", over="ignore"):
            return ((back + ahead) / 2 - here) * (self.source.n_rows / self.sample.n_rows)

    @cached_property
    def working_penalty(self) -> Penalty | None:
        return self.penalty and self.penalty.rotated(self.basis)

    def rotate(self, coef: Floats) -> Floats:
        """Working coefficients from unrotated ones, for every output."""
        return self.basis.rotate(coef.reshape(-1, self.basis.size).T).T.ravel()

    def unrotate(self, coef: Floats) -> Floats:
        return self.basis.unrotate(coef.reshape(-1, self.basis.size).T).T.ravel()


@dataclass(frozen=True, eq=False)
class Estimate:
    basis: Basis
    coef: Floats  # (n_outputs, n_terms)
    factor: Cholesky  # of the objective's Hessian there, over `coef.ravel()`

    @property
    def active(self) -> Mask:
        """Which terms are estimated, and not aliased."""
        return self.factor.active[: self.basis.size]

    @property
    def rank(self) -> int:
        """The number of estimated coefficients, over all outputs."""
        return len(self.factor.upper)

    def raw(self) -> Floats:
        """The coefficients of the raw terms, shape (n_outputs, n_terms)."""
        return self.basis.to_raw(self.coef.T).T

    def log_determinant(self) -> float:
        """Of the Hessian in the unrotated coefficients."""
        rotation = self.basis.rotation
        jacobian = 0.0 if rotation is None else float(np.log(abs(rotation.diagonal())).sum())
        return self.factor.log_determinant() + 2 * jacobian
