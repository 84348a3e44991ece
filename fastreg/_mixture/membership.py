"""The membership models: how likely each component is before y is seen.

A model's parameters are its `gate`, with the axes (n_starts, n_components, ·); the first entry is
a log weight. A unit is a row or a group. Newton's steps, scores and information have `n_scores`
coordinates for each component, and take the gate of one mixture.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.terms import load
from fastreg._typing import Floats, Mask

LEAST_COUNT = 1e-100  # keeps the sums of an emptied component usable
_LONGEST_STEP = 3.0  # in the log odds, as a root mean square
_LEAST_VARIANCE = 1e-10  # of a local component's X, relative to that of all rows


def log_softmax(values: Floats, axis: int) -> Floats:
    """SciPy's, without the checks that cost more than a small array does."""
    shifted = values - values.max(axis=axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True)))


@dataclass(frozen=True, eq=False)
class Constant:
    """The same weights for every unit."""

    @property
    def n_scores(self) -> int:
        return 1

    @property
    def n_shared(self) -> int:
        """How many of the first coordinates can change alike in every component to no effect."""
        return 1

    def neutral(self) -> Floats:
        """The gate of a component that favours no unit."""
        return np.zeros(self.n_scores)

    def inputs(self, block: Block) -> Floats:
        """What membership depends on, with a column for each row."""
        return np.empty((0, block.n_rows))

    def log_prior(self, gate: Floats, inputs: Floats) -> Floats:
        """Shape (n_starts, n_components, n_units), or 1 for the units."""
        return log_softmax(gate[..., :1], axis=-2)

    def moments(self, gate: Floats, inputs: Floats, shares: Floats, log_prior: Floats) -> Floats:
        """The sums for an M-step, the count first. `shares` are weighted responsibilities."""
        return np.asarray(shares.sum(axis=-1, keepdims=True))

    def maximise(self, gate: Floats, moments: Floats) -> Floats:
        counts = np.maximum(moments[..., :1], LEAST_COUNT)
        return np.asarray(np.log(counts / counts.sum(axis=-2, keepdims=True)))

    def scores(self, gate: Floats, inputs: Floats) -> Floats:
        """The derivatives of each log prior, less what all share: (n_components, ·, n_units)."""
        return np.ones((len(gate), 1, 1))

    def derivatives(self, gate: Floats, moments: Floats) -> tuple[Floats, Floats]:
        """The gradient, and each component's information before `coupling` is taken off."""
        expected = moments[:, 0].sum() * np.exp(log_softmax(gate[:, :1], axis=0))
        return moments[:, :1] - expected, expected[..., None]

    def coupling(self, gate: Floats, inputs: Floats, weights: Floats) -> Floats:
        """The information that is lost to the weights' summing to one, over all coordinates."""
        mean = np.zeros((len(gate), self.n_scores))
        mean[:, 0] = np.exp(log_softmax(gate[:, 0], axis=0))
        return np.asarray(weights.sum() * np.outer(mean, mean))

    def moved(self, gate: Floats, step: Floats) -> Floats:
        return gate + step

    def is_flat(self, gate: Floats) -> Mask:
        """Which components have collapsed in X."""
        return np.zeros(gate.shape[:-1], dtype=bool)

    def public(self, gate: Floats) -> Floats:
        """The parameters as users see them: here, the log odds against the first component."""
        return np.asarray(gate - gate[0])


@dataclass(frozen=True, eq=False)
class Logit(Constant):
    """A multinomial logit on the concomitant columns, which `basis` makes orthonormal."""

    basis: Basis
    active: Mask

    @property
    def n_scores(self) -> int:
        return int(self.active.sum())

    @property
    def n_shared(self) -> int:
        return self.n_scores

    def inputs(self, block: Block) -> Floats:
        return load(block.designs["concomitant"], self.basis).dense.T[self.active]

    def log_prior(self, gate: Floats, inputs: Floats) -> Floats:
        return log_softmax(gate @ inputs, axis=-2)

    def moments(self, gate: Floats, inputs: Floats, shares: Floats, log_prior: Floats) -> Floats:
        expected = np.exp(log_prior) * shares.sum(axis=-2, keepdims=True)
        sums = [shares @ inputs.T, *(expected @ (inputs * row).T for row in inputs)]
        return np.concatenate(sums, axis=-1)

    def maximise(self, gate: Floats, moments: Floats) -> Floats:
        """Newton's step without the coupling, which can only shorten it."""
        gradient, information = self.derivatives(gate, moments)
        ridge = (1e-10 * information[..., :1, :1] + LEAST_COUNT) * np.eye(self.n_scores)
        step = np.linalg.solve(information + ridge, gradient[..., None])[..., 0]
        length = np.linalg.norm(step, axis=-1, keepdims=True).max(axis=-2, keepdims=True)
        return np.asarray(gate + step / np.maximum(length / _LONGEST_STEP, 1))

    def scores(self, gate: Floats, inputs: Floats) -> Floats:
        return np.broadcast_to(inputs, (len(gate), *inputs.shape))

    def derivatives(self, gate: Floats, moments: Floats) -> tuple[Floats, Floats]:
        sums = moments.reshape(*gate.shape[:-1], -1, self.n_scores)
        return sums[..., 0, :] - sums[..., 1, :], sums[..., 1:, :]

    def coupling(self, gate: Floats, inputs: Floats, weights: Floats) -> Floats:
        mean = (np.exp(self.log_prior(gate, inputs))[:, None] * inputs).reshape(gate.size, -1)
        return np.asarray((mean * weights) @ mean.T)

    def public(self, gate: Floats) -> Floats:
        coef = np.zeros((self.basis.size, len(gate)))
        coef[self.active] = (gate - gate[0]).T
        return self.basis.to_raw(coef).T


@dataclass(frozen=True, eq=False)
class Local(Constant):
    """A Gaussian over the numeric columns, which `basis` whitens.

    A gate holds the log weight, the mean and the covariance LLᵀ. Steps are taken where the
    component is standard: the mean moves by Lδ, and L by LΔ/2 for a symmetric Δ.
    """

    basis: Basis
    active: Mask  # of the basis's terms, but for its intercept

    @property
    def n_inputs(self) -> int:
        return int(self.active.sum())

    @property
    def n_scores(self) -> int:
        return math.comb(self.n_inputs + 2, 2)

    def neutral(self) -> Floats:
        return np.concatenate([np.zeros(1 + self.n_inputs), np.eye(self.n_inputs).ravel()])

    def inputs(self, block: Block) -> Floats:
        return load(Block(block.dense), self.basis).dense.T[self.active]

    def log_prior(self, gate: Floats, inputs: Floats) -> Floats:
        root, standard = self._standardise(gate, inputs)
        assert self.basis.rotation is not None
        log_volume = np.log(np.einsum("...ii->...i", root)).sum(axis=-1, keepdims=True)
        log_volume += np.log(self.basis.rotation.diagonal()[self.active]).sum()
        distance = np.einsum("...in,...in->...n", standard, standard)
        level = super().log_prior(gate, inputs) - log_volume
        return np.asarray(level - (distance + self.n_inputs * math.log(2 * math.pi)) / 2)

    def moments(self, gate: Floats, inputs: Floats, shares: Floats, log_prior: Floats) -> Floats:
        _, standard = self._standardise(gate, inputs)
        weighted = standard * shares[..., None, :]
        second = weighted @ standard.swapaxes(-1, -2)
        return self._pack(shares.sum(axis=-1, keepdims=True), weighted.sum(axis=-1), second)

    def maximise(self, gate: Floats, moments: Floats) -> Floats:
        mean, covariance = self._unpack(gate)
        root = np.linalg.cholesky(covariance)
        first, second = self._unpack(moments / np.maximum(moments[..., :1], LEAST_COUNT))
        spread = root @ (second - first[..., None] * first[..., None, :]) @ root.swapaxes(-1, -2)
        mean = mean + (root @ first[..., None])[..., 0]
        return self._pack(super().maximise(gate, moments), mean, _floored(spread))

    def scores(self, gate: Floats, inputs: Floats) -> Floats:
        _, standard = self._standardise(gate, inputs)
        i, j = np.triu_indices(self.n_inputs)
        diagonal = (i == j)[:, None]
        second = (standard[:, i] * standard[:, j] - diagonal) / (1 + diagonal)
        return np.concatenate([np.ones_like(standard[:, :1]), standard, second], axis=1)

    def derivatives(self, gate: Floats, moments: Floats) -> tuple[Floats, Floats]:
        """The information is the expected one, which at an optimum is the observed one."""
        of_weight, expected = super().derivatives(gate, moments)
        first, second = self._unpack(moments)
        i, j = np.triu_indices(self.n_inputs)
        of_spread = (second[:, i, j] - moments[:, :1] * (i == j)) / (1 + (i == j))
        scale = np.concatenate([np.ones(1 + self.n_inputs), 1 / (1 + (i == j))])
        return np.hstack([of_weight, first, of_spread]), expected * np.diag(scale)

    def moved(self, gate: Floats, step: Floats) -> Floats:
        mean, covariance = self._unpack(gate)
        root, change = np.linalg.cholesky(covariance), np.zeros(covariance.shape)
        i, j = np.triu_indices(self.n_inputs)
        change[:, i, j] = change[:, j, i] = step[:, 1 + self.n_inputs :]
        mean = mean + (root @ step[:, 1 : 1 + self.n_inputs, None])[..., 0]
        root = root + root @ change / 2
        return self._pack(gate[:, :1] + step[:, :1], mean, _floored(root @ root.swapaxes(1, 2)))

    def is_flat(self, gate: Floats) -> Mask:
        return np.asarray(np.linalg.eigvalsh(self._unpack(gate)[1])[..., 0] < 2 * _LEAST_VARIANCE)

    def public(self, gate: Floats) -> Floats:
        """The means, then the upper triangle of the covariance."""
        mean, covariance = self._unpack(gate)
        assert self.basis.rotation is not None
        upper = self.basis.rotation[np.ix_(self.active, self.active)]
        centre = self.basis.shift[self.active[1:]] + self.basis.rotation[0, self.active]
        i, j = np.triu_indices(self.n_inputs)
        return np.hstack([centre + mean @ upper, (upper.T @ covariance @ upper)[:, i, j]])

    def _standardise(self, gate: Floats, inputs: Floats) -> tuple[Floats, Floats]:
        mean, covariance = self._unpack(gate)
        root = np.asarray(np.linalg.cholesky(covariance), dtype=np.float64)
        return root, np.linalg.inv(root) @ (inputs - mean[..., None])

    def _unpack(self, packed: Floats) -> tuple[Floats, Floats]:
        size = self.n_inputs
        matrix = packed[..., 1 + size :].reshape(*packed.shape[:-1], size, size)
        return packed[..., 1 : 1 + size], matrix

    @staticmethod
    def _pack(first: Floats, vector: Floats, matrix: Floats) -> Floats:
        return np.concatenate([first, vector, matrix.reshape(*matrix.shape[:-2], -1)], axis=-1)


def _floored(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(np.nan_to_num(covariance))
    least = np.maximum(_LEAST_VARIANCE, 1e-14 * values[..., -1:])
    return np.asarray(vectors * np.maximum(values, least)[..., None, :] @ vectors.swapaxes(-1, -2))
