"""A mixture's form, and its M-step.

Parameters are arrays of shape (n_starts, n_components, ·): coefficients, sigma, then the gate. With
an outlier component, its log odds come last, in every component's row; their mean counts.
"""

from dataclasses import dataclass

import numpy as np

from fastreg._data import Basis
from fastreg._families import Family, LocationScale
from fastreg._kernels.mixture import Components, Moments
from fastreg._mixture.membership import LEAST_COUNT, Constant
from fastreg._mixture.outliers import FIRST_LOG_ODDS, Uniform
from fastreg._solvers.conditioning import EPSILON
from fastreg._typing import Floats, Mask

_LONGEST_STEP = 2.0  # in the linear predictor of counts, as a root mean square


@dataclass(frozen=True, eq=False)
class Mixture:
    family: Family
    equal_variance: bool
    membership: Constant
    basis: Basis
    active: Mask  # the terms that are not aliased
    mean_square: Floats  # of each term
    floor: Floats  # the least sigma, of all components or of each
    rounding: float  # the size of y's rounding errors
    outliers: Uniform | None = None

    @property
    def has_scale(self) -> bool:
        return isinstance(self.family.distribution, LocationScale)

    @property
    def has_constant_weights(self) -> bool:
        return type(self.membership) is Constant

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.active))

    @property
    def n_scores(self) -> int:
        """The coordinates of one component in a Newton step, with log sigma for sigma."""
        return self.basis.size + 1 + self.membership.n_scores + bool(self.outliers)

    @property
    def gate(self) -> slice:
        """Where the gate lies among a component's parameters, or among its coordinates."""
        return slice(self.basis.size + 1, -1 if self.outliers else None)

    def n_parameters(self, n_components: int) -> int:
        sigmas = self.has_scale * (1 if self.equal_variance else n_components)
        gates = n_components * self.membership.n_scores - self.membership.n_shared
        return n_components * self.rank + sigmas + gates + bool(self.outliers)

    def split(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of the coefficients, the sigmas and the gates."""
        size = self.basis.size
        return params[..., :size], params[..., size], params[..., self.gate]

    def join(
        self, coef: Floats, sigma: Floats, gate: Floats, log_odds: Floats | float = FIRST_LOG_ODDS
    ) -> Floats:
        """`log_odds`, one for each mixture, are those of any outlier component."""
        parts = [coef, sigma[..., None], gate]
        if self.outliers:
            parts.append(np.full(sigma.shape[::-1], log_odds).T[..., None])
        return np.concatenate(parts, axis=-1)

    def log_odds(self, params: Floats) -> Floats:
        """Of the outlier component, in each mixture."""
        return np.asarray(params[..., -1].mean(axis=-1))

    def components(self, params: Floats) -> Components:
        coef, sigma, _ = self.split(params)
        return Components(self.family, coef, sigma)

    def is_on_floor(self, params: Floats) -> Mask:
        return np.asarray(self.has_scale & (self.split(params)[1] <= self.floor * (1 + 1e-9)))

    def relative_rounding(self, params: Floats) -> Floats:
        """The rounding error of each component's residuals, over its sigma."""
        coef, sigma, _ = self.split(params)
        return np.asarray((self.rounding + EPSILON * np.abs(coef) @ self.mean_square**0.5) / sigma)

    def length(self, params: Floats, step: Floats) -> float:
        """The largest change that a step makes to one mixture, in sigmas or in logarithms."""
        size, n_dense = self.basis.size, self.basis.n_dense
        scaled = np.abs(step)
        scaled[:, :n_dense] *= self.mean_square[:n_dense] ** 0.5
        scaled[:, :size] /= self.split(params[0])[1][:, None]
        return float(scaled.max())

    def maximise(self, params: Floats, moments: Moments) -> Floats:
        """The M-step."""
        gate = self.membership.maximise(self.split(params)[2], moments.membership)
        if not self.outliers:
            return self.join(*self.regress(params, moments), gate)
        counts = moments.outliers, moments.counts.sum(axis=1)
        log_odds = self.outliers.maximise(self.log_odds(params), *counts)
        return self.join(*self.regress(params, moments), gate, log_odds)

    def regress(self, params: Floats, moments: Moments) -> tuple[Floats, Floats]:
        """New coefficients and sigmas. For counts this is one Newton step, which may overshoot."""
        coef, sigma, _ = self.split(params)
        gram, gradient = self.solvable_gram(moments), moments.gradient * self.active
        step = np.linalg.solve(gram, gradient[..., None])[..., 0]
        explained = np.einsum("skj,skj->sk", step, gradient)
        if self.has_scale:
            # Where nearly all of the squares cancel, the next iteration finds what is left.
            squares = np.maximum(moments.squares - explained, 1e-12 * moments.squares)
            counts = np.maximum(moments.counts, LEAST_COUNT)
            if self.equal_variance:
                variance = squares.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
            else:
                variance = np.where(counts > LEAST_COUNT, squares / counts, sigma**2)
            sigma = np.maximum(np.sqrt(variance), self.floor + 0 * sigma)
        else:
            length = np.sqrt(step**2 @ self.mean_square)
            step /= np.maximum(length / _LONGEST_STEP, 1)[..., None]
        return coef + step, sigma

    def solvable_gram(self, moments: Moments) -> Floats:
        """The Gram matrices, with a ridge for terms that are nearly zero in a component's rows.

        It shortens steps, and leaves the optimum where it is.
        """
        gram = moments.gram()
        if not self.active.all():
            gram *= self.active & self.active[:, None]
        diagonal = np.einsum("...ii->...i", gram)
        typical = 1e-15 * moments.counts[..., None] + LEAST_COUNT
        diagonal += 1e-13 * diagonal + typical * self.mean_square + np.finfo(float).tiny
        return gram

    def moved(self, params: Floats, step: Floats) -> Floats:
        """One mixture after a step of shape (n_components, n_scores)."""
        (coef, sigma, gate), (of_coef, of_sigma, of_gate) = self.split(params[0]), self.split(step)
        sigma = np.maximum(sigma * np.exp(of_sigma.clip(-5, 5)), self.floor)
        gate, log_odds = self.membership.moved(gate, of_gate), 0.0
        if self.outliers:
            log_odds = self.outliers.moved(float(self.log_odds(params[0])), step[0, -1])
        return self.join(coef + of_coef, sigma, gate, log_odds)[None]
