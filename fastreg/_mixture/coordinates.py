"""A mixture's working coordinates, from one pass over all the rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Basis, Block, Dataset, mask_empty_trials
from fastreg._engine import Engine, row_work
from fastreg._families import LINEAR
from fastreg._kernels.mixture import Components, Moments
from fastreg._mixture.membership import Constant, Local, Logit
from fastreg._solvers.cholesky import cholesky
from fastreg._solvers.conditioning import condition, whitened
from fastreg._solvers.null_space import Select, predictors
from fastreg._solvers.objective import Objective, Point
from fastreg._typing import Floats, Integers, Mask


def _numeric(block: Block) -> Block:
    return Block(block.dense, weights=block.weights)


def concomitant_of(block: Block) -> Block | None:
    design = block.designs.get("concomitant")
    return None if design is None else replace(design, weights=block.weights)


@dataclass(frozen=True, eq=False)
class _Squares(Objective):
    """Least squares on part of each block, by the mixture's kernel: no other need be compiled."""

    select: Select = predictors

    def at(self, coef: Floats, *, hessian: bool = True) -> Point:
        engine, basis, select = self.engine, self.basis, self.select
        components = Components(LINEAR, coef.reshape(1, 1, -1), np.ones((1, 1)))

        def summarise(block: Block) -> Moments:
            total = Moments.zeros(components.coef.shape, engine.kernels.zeros)
            rows = select(mask_empty_trials(block))
            engine.mixture_kernels.add_moments(total, rows, basis, components, np.zeros((1, 1)))
            return total

        total = engine.collect(self.source, summarise, row_work=row_work(basis) - 50)
        loss = float(total.squares[0, 0]) / 2
        return Point(coef, loss, loss, -total.gradient[0, 0], total.gram()[0, 0])


def coordinates(
    engine: Engine,
    data: Dataset,
    basis: Basis,
    order: Integers | None = None,
    select: Select = predictors,
) -> tuple[Basis, Mask, Floats]:
    """A well-conditioned basis, its terms that are not aliased, and their mean products."""
    objective = _Squares(engine, data.source, basis, LINEAR, select=select)
    point = objective.at(np.zeros(basis.size))
    if not point.is_finite:
        data.refuse_non_finite()
    conditioned, point, active = condition(objective, point, order)
    assert point.hessian is not None
    return conditioned.basis, active, point.hessian / data.totals.weight


def membership_model(kind: str, engine: Engine, data: Dataset, sample: Block) -> Constant:
    if kind == "constant":
        return Constant()
    select: Select = concomitant_of if kind == "logit" else _numeric
    basis = Basis.around(select(sample), intercept=True)
    basis, active, products = coordinates(engine, data, basis, select=select)
    basis = whitened(basis, cholesky(products / products[0, 0], active), active)
    if kind == "logit":
        return Logit(basis, active)
    active[0] = False
    if not active.any():
        raise ValueError('membership="local" needs a numeric column of X that varies.')
    return Local(basis, active)


def resolution(y: Floats) -> float:
    """The least sigma at which a density does not overstate the chance of a rounded y."""
    gaps = np.diff(np.unique(y))
    if not 0 < len(gaps) < 0.8 * len(y):  # constant, or with too few ties to matter
        return 0.0
    return float(np.sort(gaps)[len(gaps) // 10]) / math.sqrt(2 * math.pi)
