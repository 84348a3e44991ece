"""The kernels for the residuals of many outcomes, which are the design "outcomes" of a block."""

from dataclasses import dataclass
from typing import Protocol

from fastreg._data import Basis, Block
from fastreg._kernels.summaries import Additive, Gram
from fastreg._typing import Floats


@dataclass(eq=False)
class OutcomeSums(Additive):
    gram: Gram  # Xᵀ W X, and Xᵀ W r for each outcome
    squares: Floats  # Σ w r² for each outcome


class OutcomeKernels(Protocol):
    """`coef` has a row for each outcome. A residual is r = (y − offset) − xᵀ coef."""

    def add_outcomes(self, total: OutcomeSums, block: Block, basis: Basis, coef: Floats) -> None:
        """Add the block's sums."""

    def weighted_residuals(self, block: Block, basis: Basis, coef: Floats) -> Floats:
        """Each w r, of shape (n_outcomes, n_rows)."""
