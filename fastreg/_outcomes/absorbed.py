"""Many outcomes with absorbed effects: each is residualised, and has effects of its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastreg._absorb.within import Within, absorb
from fastreg._data import Absorbed, Block, Columns, Dataset
from fastreg._engine import Engine
from fastreg._fit import LeastSquaresFit
from fastreg._outcomes.reading import ROLE


def absorb_outcomes(engine: Engine, data: Dataset, degree: int, frequency: bool) -> Within:
    within = absorb(engine, data, degree, frequency, prepare=_less_offset)
    alone = within.census.singletons
    return replace(within, census=replace(within.census, singletons=alone and _less_offset(alone)))


def outcome_effects(within: Within, fits: Sequence[LeastSquaresFit]) -> Absorbed:
    spans, combination = within.stack.spans, np.zeros((len(within.noise), len(fits)))
    combination[spans["X"]] = -np.array([fit.solution.params for fit in fits]).T
    combination[spans[ROLE]] = np.eye(len(fits))
    return within.effects(combination)


def _less_offset(block: Block) -> Block:
    if block.offset is None:
        return block
    with np.errstate(all="ignore"):
        net = np.subtract(block.designs[ROLE].dense.to_array(), block.offset[:, None], dtype=float)
    return replace(block, y=net[:, 0], offset=None, designs={ROLE: Block(Columns.of(net))})
