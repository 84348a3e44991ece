"""What a pass folds rows into. Kernels add to a summary in place, and summaries merge."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fastreg._compensated import two_sum
from fastreg._typing import Floats

TILE_ROWS = 128
# The compiled kernels write whole register blocks, which may overhang the last term by this much.
OVERHANG = 3
_MIRRORED_ROWS = 256
_LOWER = np.tri(_MIRRORED_ROWS, dtype=bool)


class Family(IntEnum):
    """The loss of one row, as a function of its linear predictor η."""

    GAUSSIAN = 0  # ½ (y − η)²
    BINOMIAL = 1  # trials · log(1 + e^η) − y η
    POISSON = 2  # e^η − y η
    MULTINOMIAL = 3  # log(1 + Σₖ e^ηₖ) − η_y, where class 0 has η = 0


@dataclass(eq=False)
class Derivatives:
    """A weighted sum of losses, with its gradient and, if asked for, its Hessian."""

    loss: float
    gradient: Floats  # (n_outputs, n_terms)
    # Valid in the lower triangle of each lower n_terms × n_terms block; empty if not asked for.
    lower: Floats

    @classmethod
    def zeros(cls, n_outputs: int, n_terms: int, hessian: bool) -> Derivatives:
        size = n_outputs * n_terms + OVERHANG if hessian else 0
        return cls(0.0, np.zeros((n_outputs, n_terms)), np.zeros((size, size)))

    def merge(self, other: Derivatives) -> None:
        self.loss += other.loss
        self.gradient += other.gradient
        self.lower += other.lower

    def hessian(self) -> Floats:
        """The symmetric Hessian over `gradient.ravel()`, completed in place."""
        size, n_terms = self.gradient.size, self.gradient.shape[1]
        matrix = self.lower[:size, :size]
        for row in range(n_terms, size, n_terms):
            for column in range(0, row, n_terms):
                mirror_lower(matrix[row : row + n_terms, column : column + n_terms])
        return mirror_lower(matrix)


def mirror_lower(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, without a temporary of the matrix's size."""
    for start in range(0, len(matrix), _MIRRORED_ROWS):
        stop = start + _MIRRORED_ROWS
        square = matrix[start:stop, start:stop]
        square[:] = np.where(_LOWER[: len(square), : len(square)], square, square.T)
        matrix[start:stop, stop:] = matrix[stop:, start:stop].T
    return matrix


@dataclass(eq=False)
class Residuals:
    """Σ w r², and Xᵀ W r to twice the working precision, as the sum of a high and a low part."""

    sum_of_squares: float
    high: Floats
    low: Floats

    @classmethod
    def zeros(cls, n_terms: int) -> Residuals:
        return cls(0.0, np.zeros(n_terms), np.zeros(n_terms))

    def merge(self, other: Residuals) -> None:
        self.sum_of_squares += other.sum_of_squares
        self.high, error = two_sum(self.high, other.high)
        self.low = self.low + other.low + error
