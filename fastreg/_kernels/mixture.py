"""What the mixture kernels read and write. They work on a batch of mixtures at once.

Arrays start with the axes (n_starts, n_components), so that many starts share one call.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastreg._kernels.summaries import OVERHANG
from fastreg._typing import Floats

FAMILIES = ("gaussian", "student_t", "logistic", "poisson")


@dataclass(frozen=True, eq=False)
class Components:
    """The regressions of each mixture, in working coordinates."""

    family: str
    coef: Floats  # (n_starts, n_components, n_terms)
    sigma: Floats  # (n_starts, n_components); 1 where the family has no scale
    df: float = 0.0  # of Student's t


@dataclass(eq=False)
class Moments:
    """The sums of an E-step. Each row counts by its weight times its responsibility, wη.

    The family gives each row a residual r and a curvature c: 1 for a Gaussian, the expected
    precision for Student's t, and the variance otherwise. Its slope s is c·r, or y less its mean.
    """

    log_likelihood: Floats  # (n_starts,)
    counts: Floats  # Σ wη
    squares: Floats  # Σ wη·s·r
    padded_gradient: Floats
    lower: Floats
    membership: Floats  # the membership model's own sums, which kernels leave alone

    @classmethod
    def zeros(cls, components: Components) -> Moments:
        batch, size = components.sigma.shape, components.coef.shape[2] + OVERHANG
        shapes = batch[:1], batch, batch, (*batch, size), (*batch, size, size), ()
        return cls(*map(np.zeros, shapes))

    def merge(self, other: Moments) -> None:
        self.log_likelihood += other.log_likelihood
        self.counts += other.counts
        self.squares += other.squares
        self.padded_gradient += other.padded_gradient
        self.lower += other.lower
        self.membership = self.membership + other.membership

    @property
    def gradient(self) -> Floats:
        """Σ wη·s·x."""
        return self.padded_gradient[..., :-OVERHANG]

    def gram(self) -> Floats:
        """Σ wη·c·x xᵀ, as a new symmetric array."""
        lower = self.lower[..., :-OVERHANG, :-OVERHANG]
        terms = np.arange(lower.shape[-1])
        return np.where(terms[:, None] >= terms, lower, lower.swapaxes(-1, -2))


@dataclass(eq=False)
class Uncertainty:
    """What is lost by not knowing each row's component.

    A component's scores are the derivatives of its log density and log prior in its own parameters.
    `lower` sums their covariance under the responsibilities: Louis's missing information.
    """

    entropy: float
    lower: Floats  # (n_components, n_components, n_scores, n_scores), padded; the blocks a ≥ b

    @classmethod
    def zeros(cls, n_components: int, n_scores: int) -> Uncertainty:
        size = n_scores + OVERHANG
        return cls(0.0, np.zeros((n_components, n_components, size, size)))

    def merge(self, other: Uncertainty) -> None:
        self.entropy += other.entropy
        self.lower += other.lower

    @property
    def blocks(self) -> Floats:
        return self.lower[..., :-OVERHANG, :-OVERHANG]

    def matrix(self) -> Floats:
        """The symmetric whole, shape (n_components, n_scores, n_components, n_scores)."""
        blocks = self.blocks
        below = np.tri(len(blocks), dtype=bool)[:, :, None, None]
        return np.where(below, blocks, blocks.transpose(1, 0, 3, 2)).transpose(0, 2, 1, 3).copy()
