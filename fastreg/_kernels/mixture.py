"""What the mixture kernels read and write. They work on a batch of mixtures at once.

Arrays start with the axes (n_starts, n_components), so that many starts share one call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from fastreg._data import Basis, Block, BlockSource
from fastreg._families import Family
from fastreg._kernels.summaries import Additive, Allocator
from fastreg._typing import Floats, Integers

NEGLIGIBLE = -230.0  # lower log odds count as none, which keeps products from going subnormal
LARGEST_TERM = 2e130  # of a loss or slope: it can be squared, so a responsibility of 0 cancels it
_VALUES_IN_CACHE = 1 << 16
_FEWEST_ROWS = 256


@dataclass(frozen=True, eq=False)
class Components:
    """The regressions of each mixture, in working coordinates."""

    family: Family
    coef: Floats  # (n_starts, n_components, n_terms)
    sigma: Floats  # (n_starts, n_components); 1 where the family has no scale


@dataclass(eq=False)
class Moments(Additive):
    """The sums of an E-step. Each row counts by its weight times its responsibility, wη.

    The family gives each row a residual r and a curvature c: 1 for a Gaussian, the expected
    precision for Student's t, and the variance otherwise. Its slope s is c·r, or y less its mean.
    """

    log_likelihood: Floats  # (n_starts,)
    counts: Floats  # Σ wη
    outliers: Floats  # the same for the outlier component, (n_starts,)
    squares: Floats  # Σ wη·s·r
    gradient: Floats  # Σ wη·s·x
    lower: Floats
    membership: Floats  # the membership model's own sums, which kernels leave alone

    @classmethod
    def zeros(cls, shape: tuple[int, ...], zeros: Allocator) -> Moments:
        """`shape` is that of the components' coefficients."""
        scalars = map(np.zeros, (shape[:1], shape[:2], shape[:1], shape[:2]))
        return cls(*scalars, zeros(shape, 1), zeros((*shape, shape[2]), 2), np.zeros(()))  # type: ignore[call-arg]

    def gram(self) -> Floats:
        """Σ wη·c·x xᵀ, as a new symmetric array."""
        lower = self.lower
        terms = np.arange(lower.shape[-1])
        return np.where(terms[:, None] >= terms, lower, lower.swapaxes(-1, -2))


@dataclass(eq=False)
class Uncertainty(Additive):
    """The entropy and the information that are due to each row's component being unobserved.

    A component's scores are the derivatives of its log density and log prior in its own parameters.
    `lower` sums their covariance under the responsibilities: Louis's missing information.
    """

    entropy: float
    lower: Floats  # (n_components, n_components, n_scores, n_scores); the blocks a ≥ b

    @classmethod
    def zeros(cls, n_components: int, n_scores: int, zeros: Allocator) -> Uncertainty:
        return cls(0.0, zeros((n_components, n_components, n_scores, n_scores), 2))

    def add(self, own: Sequence[Any], responsibilities: Floats, weights: Floats) -> None:
        """Add rows, or groups, with the given scores for each component."""
        shares = responsibilities * weights
        self.entropy -= float(np.vdot(shares, np.log(responsibilities + 1e-300)))
        for a, share in enumerate(shares):
            for b in range(a + 1):
                covariance = share * ((a == b) - responsibilities[b])
                add_outer(self.lower[a, b], own[a], covariance, own[b])

    def matrix(self) -> Floats:
        """The symmetric whole, shape (n_components, n_scores, n_components, n_scores)."""
        blocks = self.lower
        below = np.tri(len(blocks), dtype=bool)[:, :, None, None]
        return np.where(below, blocks, blocks.transpose(1, 0, 3, 2)).transpose(0, 2, 1, 3).copy()


class MixtureKernels(Protocol):
    def log_densities(self, block: Block, basis: Basis, components: Components) -> Floats:
        """Each component's log density of each y, shape (n_starts, n_components, n_rows)."""

    def add_group_densities(
        self, total: Floats, block: Block, basis: Basis, components: Components
    ) -> None:
        """Add each row's weighted log densities to its group's, on the last axis of `total`."""

    def add_moments(
        self, total: Moments, block: Block, basis: Basis, components: Components, log_prior: Floats
    ) -> None:
        """Add the E-step of a batch of mixtures, fused with the sums that their M-step needs.

        `log_prior` is (n_starts, n_components). With a third axis for the rows, it is contiguous,
        and is overwritten by the responsibilities. One entry more than there are components is
        the outlier component's, which has no regression: its log prior plus its log density.
        """

    def add_given_moments(
        self,
        total: Moments,
        block: Block,
        basis: Basis,
        components: Components,
        responsibilities: Floats,
        groups: Integers | None = None,
    ) -> None:
        """Add the M-step's sums under given responsibilities: each row's, or its group's."""

    def add_uncertainty(
        self,
        total: Uncertainty,
        block: Block,
        basis: Basis,
        components: Components,
        log_prior: Floats,
    ) -> None:
        """Add the entropy and the missing information of one mixture with constant weights."""

    def row_scores(
        self, block: Block, basis: Basis, components: Components, membership: Floats
    ) -> list[Any]:
        """For each component of the first mixture, a dense or sparse matrix with a column a row.

        Its rows are the derivatives in the coefficients, in log sigma, and then `membership`'s.
        """


def parts(block: Block, width: int) -> Iterator[tuple[slice, Block]]:
    """The block in parts, and where each lies, so that `width` values a row stay in cache."""
    step = max(_VALUES_IN_CACHE // width, _FEWEST_ROWS)
    for index, part in enumerate(BlockSource(block).blocks(step)):
        yield slice(index * step, (index + 1) * step), part


def normalise(joint: Floats) -> Floats:
    """Turn log odds into probabilities over the last axis but one. Returns the log of their sum."""
    top = joint.max(axis=-2, keepdims=True)
    joint -= top
    possible = ~(joint < NEGLIGIBLE)
    np.exp(np.maximum(joint, NEGLIGIBLE, out=joint), out=joint)
    joint *= possible
    total = joint.sum(axis=-2, keepdims=True)
    joint /= total
    return np.asarray(top + np.log(total))[..., 0, :]


def add_outer(total: Floats, left: Any, weights: Floats, right: Any) -> None:
    """Add L diag(weights) Rᵀ, for dense or sparse L and R."""
    product = (left * weights) @ right.T
    if sparse.issparse(product):
        product = product.tocoo()
        total[product.row, product.col] += product.data
    else:
        total += product
