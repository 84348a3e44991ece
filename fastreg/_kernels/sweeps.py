"""What the descent kernels read and carry. A sweep is sequential, so it has no summary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fastreg._data import Basis, Block, SparseRows
from fastreg._families import Family
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

# The last four values of a window's row. NORM is the sum of the row's squared terms.
Y, WEIGHT, OFFSET, NORM = range(-4, 0)
# A lazy factor is multiplied out before it can underflow or overflow.
FACTOR_RANGE = 1e100

# Writes a window's rows, with three to spare, from the tiles at ascending starts; and counts them.
Gather = Callable[[Floats, Integers], int]


def padded(n_dense: int) -> int:
    """The room for the dense terms, in a row and in every vector of coefficients."""
    return -(-n_dense // 4) * 4


@dataclass(frozen=True, eq=False)
class Window:
    """Scaled rows, stored one after another, and the order in which to visit them."""

    rows: Floats  # (n_rows, padded(n_dense) + 4)
    sparse: SparseRows | None
    order: Integers


class AveragedState(NamedTuple):
    """The state of averaged stochastic descent, which `sweep_runs` changes in place."""

    coef: Floats
    average: Floats
    # Rows visited; that count when the deferred updates were last applied, and the sum of the
    # steps since; the sum and the largest of the rows' curvatures h‖x‖².
    counters: Floats


VISITED, APPLIED_AT, PENDING_STEP, TOTAL_CURVATURE, MOST_CURVATURE = range(5)


class Schedule(NamedTuple):
    """How `sweep_runs` steps.

    Rows come in runs. Within a run, each row's loss is replaced by its quadratic expansion at
    the run's first coefficients, which for least squares changes nothing. Each batch then moves
    the coefficients by −Σ sᵢ rᵢ xᵢ, where sᵢ = min(step, 1 / (batch_size · hᵢ‖xᵢ‖²)) cannot
    overshoot. In plain steps hᵢ is the most curvature that the row can have: one that depended
    on its outcome would bias the gradient.

    With a `snapshot`, this is SVRG: the expansion is there, `coef` is the distance from it, and
    `full_gradient` replaces every row's gradient at the snapshot.

    Updates that touch all coefficients (the full gradient, the penalty and the average) are
    deferred, and applied once in `period` rows, so that the cost follows the non-zeros.
    """

    step: float  # after t rows it is step / √(1 + decay · t)
    decay: float
    batch_size: int
    period: int
    last: int  # the count of visited rows at which the epoch ends
    penalty: Floats  # one row's share of the penalty's diagonal Hessian
    snapshot: Floats  # both empty for plain steps
    full_gradient: Floats


def run_rows(batch_size: int) -> int:
    """Whole batches, about a tile of them."""
    return batch_size * max(TILE_ROWS // batch_size, 1)


class BatchState(NamedTuple):
    """The state of `sweep_batches`, in which a batch may go on into the next window."""

    coef: Floats  # a row for each output
    gradient: Floats
    # Rows visited; rows in the unfinished batch; the sparse coefficients' deferred shrinkage.
    counters: Floats


IN_BATCH, FACTOR = 1, 2


class ConstantStep(NamedTuple):
    """The textbook update: coef ← shrink · coef − rate · the mean of wᵢ rᵢ xᵢ over a batch."""

    rate: float
    shrink: float
    intercept: int  # 1 if the first term is spared the shrinking
    batch_size: int
    last: int


class OnlineState(NamedTuple):
    """The state of `sweep_terms`, which it changes in place.

    A row x with slope r moves each term by −t w x `solve_by_term`(r), where the term's curvature is
    its floor plus a share of Σ t w h x² over its earlier rows. The damping t is that of an
    implicit step, so no row overshoots. In a batch, each row answers for the others' moves too.
    """

    # For each term: its coefficient in each output, that sum for each class, Σ w x², and the count
    # of its non-zeros. Two classes share one sum.
    terms: Floats
    steps: Floats  # for each term: its penalty, its floor, and scratch
    total_curvature: Floats  # Σ t w h, for each class
    n_dense: int


SQUARES, COUNT = -2, -1
PENALTY, FLOOR, SCRATCH = range(3)
# Newton's own step would forget early errors too slowly where terms are correlated.
STEP_OVER_NEWTONS = 2.0


def count_curvatures(n_outputs: int) -> int:
    """One for each class, but two classes share theirs, and least squares has one."""
    return n_outputs + (n_outputs > 1)


def count_outputs(n_curvatures: int) -> int:
    return max(n_curvatures - 1, 1)


def solve_by_term(penalty: Floats, curvatures: Floats, gradient: Floats) -> Floats:
    """H⁻¹g for each term by itself, along the last axis. A term without curvature gets zero.

    With K classes, g lacks the first. H is the penalty plus diag(e) − eeᵀ / Σe without that class,
    where e is K / (K − 1) times each class's curvature: exact if all classes are equally likely.
    """
    if len(gradient) == 1:
        total = penalty + curvatures
        return np.asarray(gradient / np.where(total > 0, total, np.inf))
    e = len(curvatures) / len(gradient) * curvatures
    inverse = 1 / np.where(penalty + e[1:] > 0, penalty + e[1:], np.inf)
    shares = e[1:] * inverse  # Sherman and Morrison's formula follows
    rest = e[0] + penalty * shares.sum(axis=0)
    common = np.einsum("kj,kj->j", shares, gradient) / np.where(rest > 0, rest, np.inf)
    return np.asarray(inverse * gradient + shares * common)


class OnlineKernels(Protocol):
    def count_entries(self, terms: Floats, window: Window) -> int:
        """Add to the sparse terms' `SQUARES` and `COUNT`, and return the number of non-zeros."""

    def sweep_terms(
        self, state: OnlineState, window: Window, family: Family, batch_size: int
    ) -> None:
        """Descend through a window, with a step for each term. No row may repeat a column."""


class DescentKernels(Protocol):
    def gatherer(self, block: Block, basis: Basis, scale: Floats) -> Gather:
        """What fills the windows of a block, on any thread. `scale` covers the padded terms.

        The caller keeps the block alive meanwhile.
        """

    def sweep_runs(
        self, state: AveragedState, window: Window, family: Family, schedule: Schedule
    ) -> None:
        """Descend through a window with steps that cannot overshoot, and average the path."""

    def sweep_batches(
        self, state: BatchState, window: Window, family: Family, rule: ConstantStep
    ) -> None:
        """Descend through a window by the textbook update."""
