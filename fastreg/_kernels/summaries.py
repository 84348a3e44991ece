"""What a pass folds rows into. Kernels add to a summary in place, and summaries merge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastreg._compensated import two_sum
from fastreg._typing import Floats

TILE_ROWS = 128
_SPARE_ROWS = 4
_MIRRORED_ROWS = 256
_LOWER = np.tri(_MIRRORED_ROWS, dtype=bool)

# A backend's `zeros`: the shape, and how many of the last axes run over the terms.
Allocator = Callable[[tuple[int, ...], int], Floats]


class Additive:
    """A summary whose fields each add up over the rows, or are summaries themselves."""

    def merge(self, other: Self) -> None:
        fields = vars(self)
        for name, value in vars(other).items():
            if isinstance(value, Additive):
                fields[name].merge(value)
            else:
                fields[name] += value


@dataclass(eq=False)
class Derivatives(Additive):
    """A weighted sum of losses, with its gradient and, if asked for, its Hessian."""

    loss: float
    gradient: Floats  # (n_outputs, n_terms)
    # Valid in the lower triangle of each lower n_terms × n_terms block; empty if not asked for.
    lower: Floats

    @classmethod
    def zeros(cls, n_outputs: int, n_terms: int, hessian: bool, zeros: Allocator) -> Derivatives:
        size = n_outputs * n_terms if hessian else 0
        return cls(0.0, zeros((n_outputs, n_terms), 1), zeros((size, size), 2))

    def hessian(self) -> Floats:
        """The symmetric Hessian over `gradient.ravel()`, completed in place."""
        size, n_terms = self.gradient.size, self.gradient.shape[1]
        matrix = self.lower
        for row in range(n_terms, size, n_terms):
            for column in range(0, row, n_terms):
                mirror_lower(matrix[row : row + n_terms, column : column + n_terms])
        return mirror_lower(matrix)


@dataclass(frozen=True, eq=False)
class LaneDerivatives:
    """`Derivatives` for each lane, a range of `lane_rows` rows, along a first axis."""

    lane_rows: int
    loss: Floats
    gradient: Floats  # with spare rows, so that no two threads write to one cache line
    lower: Floats

    @classmethod
    def zeros(
        cls, n_rows: int, lane_rows: int, shape: tuple[int, ...], hessian: bool, zeros: Allocator
    ) -> LaneDerivatives:
        (n_outputs, n_terms), n_lanes = shape, -(-n_rows // lane_rows)
        size = n_outputs * n_terms if hessian else 0
        gradient = zeros((n_lanes, n_outputs + _SPARE_ROWS, n_terms), 1)
        return cls(lane_rows, np.zeros(n_lanes), gradient, zeros((n_lanes, size, size), 2))

    def total(self) -> Derivatives:
        with np.errstate(all="ignore"):  # the solvers look for what is not finite
            gradient = self.gradient[:, :-_SPARE_ROWS].sum(axis=0)
            return Derivatives(float(self.loss.sum()), gradient, self.lower.sum(axis=0))


@dataclass(eq=False)
class Gram(Additive):
    """Xᵀ diag(w) X for each of some weights w, and Xᵀ t for each of some targets t."""

    lower: Floats  # (n_weights, n_terms, n_terms), valid in the lower triangles
    moments: Floats  # (n_targets, n_terms)
    loss: float = 0.0  # whatever else the caller sums over the rows

    @classmethod
    def zeros(cls, n_weights: int, n_targets: int, n_terms: int, zeros: Allocator) -> Gram:
        return cls(zeros((n_weights, n_terms, n_terms), 2), zeros((n_targets, n_terms), 1))

    def matrices(self) -> list[Floats]:
        """The symmetric matrices, completed in place."""
        return [mirror_lower(matrix) for matrix in self.lower]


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
