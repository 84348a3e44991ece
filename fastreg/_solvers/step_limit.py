"""Limit how far one step moves any row's linear predictor, where the loss levels off.

The inverse Gaussian's does so as μ grows. A step far past a few rows' optimum then still lowers the
loss, so a line search accepts it, and it ends where no gradient or curvature leads back.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Basis, Block, Source
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Sum
from fastreg._families import Family
from fastreg._typing import Floats


@dataclass
class StepLimit:
    """It doubles whenever it binds, so a step passes an optimum by at most the way there."""

    bound: float = 4.0

    def share(self, change: float) -> float:
        """How much to take of a step that would change some row by this much."""
        if not change > self.bound:
            return 1.0
        self.bound *= 2
        return self.bound / 2 / change


def levels_off(family: Family) -> bool:
    """Under the other links, η has y's units, and Fisher's steps do not overshoot so."""
    return not (family.is_convex or family.link.has_units)


def largest_changes(
    engine: Engine,
    source: Source,
    basis: Basis,
    steps: Floats,
    select: Callable[[Block], Block] = lambda block: block,
) -> Floats:
    """For each step in the coefficients, the most that it changes the η of a row that counts."""

    def of_block(block: Block) -> Sum[list[Floats]]:
        changes = engine.kernels.project(replace(select(block), offset=None), basis, steps)[0]
        return Sum([np.abs(changes).max(axis=1, where=block.is_counted(), initial=0.0)])

    work = row_work(basis, len(steps), hessian=False)
    return np.asarray(np.max(engine.collect(source, of_block, row_work=work).value, axis=0))
