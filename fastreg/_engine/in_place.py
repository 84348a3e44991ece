"""The derivatives of rows that are read in place, with no Python between one lane and the next.

Each thread makes a few long calls of the kernel, which takes lanes from a shared counter. So lanes
can be short enough for many cores. They are summed in order, as in any other pass.
"""

import math

from fastreg._data import Basis, Block
from fastreg._engine.engine import Engine
from fastreg._engine.lanes import cut_rows
from fastreg._engine.threads import Team
from fastreg._families import Family
from fastreg._kernels.summaries import TILE_ROWS, Derivatives, LaneDerivatives
from fastreg._typing import Floats

# Work is counted in multiply-adds.
_LANE_WORK = 1e6
_THREAD_WORK = 3e5  # what it costs, under the GIL, to give one more thread its call
_CALL_WORK = 1e9  # more would keep Ctrl-C waiting
_WORK_PER_BYTE = 1500  # of a lane's summary, which one thread zeroes and adds
_USUAL_LANES = 256
_SUMMARY_BUDGET = 4 << 20  # bytes


def rows_per_lane(n_rows: int, row_work: float, summary_bytes: int, every: int) -> int | None:
    """None where the pass is small, or its summaries are too large to hold for all the lanes."""
    least, work = cut_rows(n_rows, row_work, 0, every).n_lanes, n_rows / every * row_work
    if least == 1:
        return None
    affordable = min(_SUMMARY_BUDGET, work / _WORK_PER_BYTE) / (summary_bytes + 1)
    n_lanes = min(max(least, _USUAL_LANES), work / _LANE_WORK, affordable)
    step = TILE_ROWS * every
    return math.ceil(n_rows / n_lanes / step) * step if n_lanes >= least else None


def derivatives_in_place(
    engine: Engine,
    block: Block,
    basis: Basis,
    family: Family,
    coef: Floats,
    *,
    hessian: bool,
    every: int,
    row_work: float,
    lane_rows: int,
) -> Derivatives:
    kernels, work = engine.kernels, block.n_rows / every * row_work
    lanes = LaneDerivatives.zeros(block.n_rows, lane_rows, coef.shape, hessian, kernels.zeros)
    sum_lanes = kernels.lane_summer(lanes, block, basis, family, coef, every)
    most_lanes = math.ceil(_CALL_WORK / work * len(lanes.loss))
    # On n threads a pass takes work / n + n · a thread's work: the root minimises that.
    n_threads = min(engine.n_threads, len(lanes.loss), math.ceil(math.sqrt(work / _THREAD_WORK)))
    team = Team(engine.n_threads, n_threads)

    def take_lanes(index: int, _: int) -> None:
        while team.needs(index) and (n_rows := sum_lanes(most_lanes)):
            advance(n_rows)

    with engine.watching(block.n_rows) as advance:
        team.run(take_lanes, iter(range(n_threads)))
    return lanes.total()
