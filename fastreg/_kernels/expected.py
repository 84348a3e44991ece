"""The kernel of a diagonal posterior: the logistic loss, averaged over the coefficients.

Each row's linear predictor is Gaussian, and the average is Gauss and Hermite's sum. The curvature h
is twice that sum's derivative in the variance, so that the derivatives belong to one function
even where the Gaussian is too wide for the nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.summaries import Additive
from fastreg._typing import Floats

NODES = np.array(np.polynomial.hermite_e.hermegauss(8))  # and their weights
NODES[1] /= NODES[1].sum()
# Below this standard deviation that derivative cancels, and the mean curvature equals it.
NARROW = 0.05


@dataclass(eq=False)
class Expected(Additive):
    loss: float
    sums: Floats  # for each term: the gradient, Σ h x² and Σ h x


class ExpectedKernels(Protocol):
    def expectation(self, block: Block, basis: Basis) -> Callable[[Floats, Expected], None]:
        """What adds a block's sums, given a row of each coefficient's mean and variance.

        No row may repeat a column. The caller keeps the block alive.
        """
