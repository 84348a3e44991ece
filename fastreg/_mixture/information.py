"""The observed information of the whole likelihood, by Louis's identity.

It is the information if every component were known, which the E-step's moments give, less the
covariance of the scores under the responsibilities, which takes one more pass.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array, issparse, vstack
from scipy.special import entr, expit

from fastreg._data import Block
from fastreg._engine import Engine, passes
from fastreg._families import LocationScale
from fastreg._kernels.mixture import Moments, Uncertainty, add_outer, parts
from fastreg._kernels.summaries import Additive
from fastreg._mixture.likelihood import Likelihood, row_evidence, row_membership
from fastreg._mixture.membership import LEAST_COUNT
from fastreg._mixture.model import Mixture
from fastreg._mixture.outliers import NO_OUTLIERS
from fastreg._typing import Floats, Integers, Mask

_FLAT = 1e-9  # a smaller share of the complete information cannot be told from rounding
_EMPTY = 1e-14  # a component with a smaller share of the rows is left where it is
_SLOWEST = 0.02  # a sample cannot measure a smaller share
_GROUPS_IN_CACHE = 4096
_GROUP_VALUES = 1 << 20  # of the groups' scores, held at once


@dataclass(frozen=True, eq=False)
class Information:
    """The information I over the free parameters, diagonalised beside the complete one, C.

    Its directions V have VᵀCV = 1 and VᵀIV = diag(shares). EM converges at the rate 1 − share.
    """

    directions: Floats  # (n_components · n_scores, n_free); tied parameters have equal rows
    shares: Floats
    free: Mask  # (n_components, n_scores)
    weights: Floats  # the mean prior of each component
    weight_gradient: Floats  # theirs, (n_components, n_components · n_scores)
    entropy: float

    @property
    def is_curved(self) -> bool:
        """Whether this is clearly a maximum in every direction."""
        return bool(self.shares.min(initial=1.0) > 1e-4)

    def step(self, gradient: Floats, damping: float = 0.0) -> tuple[Floats, float]:
        """Newton's step, uphill even at a saddle, and the gain that it predicts."""
        along = gradient.ravel() @ self.directions
        length = along / (np.abs(self.shares) + damping + _FLAT)
        return (self.directions @ length).reshape(gradient.shape), float(along @ length) / 2

    def beyond_em(self, gradient: Floats) -> Floats:
        """What Newton's step adds to EM's, but no more than many EM steps would."""
        stretch = 1 / self.shares.clip(_SLOWEST, 1.0) - 1
        along = gradient.ravel() @ self.directions
        return np.asarray(self.directions @ (along * stretch)).reshape(gradient.shape)

    def covariance_root(self) -> tuple[Floats, Mask]:
        """R with R Rᵀ = I⁻¹, and the parameters along which the likelihood is flat or no maximum.

        Products of R keep a small variance beside a nearly infinite one, and those of I⁻¹ do not.
        """
        curved = self.shares > 100 * _FLAT
        squares = np.square(self.directions)
        flat = squares[:, ~curved].sum(axis=1) > 1e-6 * squares.sum(axis=1)
        root = self.directions[:, curved] / np.sqrt(self.shares[curved])
        return root.reshape(*self.free.shape, root.shape[1]), flat.reshape(self.free.shape)


def gradient_of(model: Mixture, params: Floats, moments: Moments) -> Floats:
    """The log-likelihood's gradient, shape (n_components, n_scores)."""
    _, sigma, gate = model.split(params[0])
    of_gate, _ = model.membership.derivatives(gate, moments.membership[0])
    of_sigma = moments.squares[0] / sigma**2 - moments.counts[0]
    of_outliers = 0.0
    if model.outliers:  # the components share it, so each gets an equal part
        log_odds, others = model.log_odds(params[0]), moments.counts.sum()
        of_outliers = (moments.outliers[0] * expit(-log_odds) - others * expit(log_odds)) / len(
            gate
        )
    return model.join(moments.gradient[0] / sigma[:, None] ** 2, of_sigma, of_gate, of_outliers)


def observed_information(likelihood: Likelihood, params: Floats, moments: Moments) -> Information:
    model, n_components = likelihood.model, params.shape[1]
    size, n_scores = model.basis.size, model.n_scores
    _, sigma, gate = model.split(params[0])
    missing = _missing(likelihood, params)
    observed, complete = -missing.uncertainty.matrix(), np.zeros((n_components, n_scores) * 2)

    of_gates = model.membership.derivatives(gate, moments.membership[0])[1]
    gates = np.zeros((n_components, model.membership.n_scores) * 2)
    for k, gram in enumerate(model.solvable_gram(moments)[0]):
        own, count = complete[k, :, k], max(moments.counts[0, k], LEAST_COUNT)
        own[:size, :size], own[size, size] = gram / sigma[k] ** 2, 2 * count
        ridge = (1e-12 * of_gates[k, 0, 0] + LEAST_COUNT) * np.eye(len(of_gates[k]))
        own[model.gate, model.gate] = gates[k, :, k] = of_gates[k] + ridge
        # Away from the optimum, the complete information is not the expected one.
        cross = 2 * moments.gradient[0, k] / sigma[k] ** 2
        observed[k, size, k, :size] += cross
        observed[k, :size, k, size] += cross
        observed[k, size, k, size] += 2 * (moments.squares[0, k] / sigma[k] ** 2 - count)
    coupling = missing.coupling.reshape(gates.shape)
    complete[:, model.gate, :, model.gate] -= coupling
    if model.outliers:
        log_odds, n_rows = model.log_odds(params[0]), moments.counts.sum() + moments.outliers[0]
        complete[0, -1, 0, -1] = n_rows * expit(log_odds) * expit(-log_odds)
    observed += complete
    weight_gradient = np.zeros((n_components, n_components, n_scores))
    weight_gradient[..., model.gate] = (gates - coupling)[:, 0] / moments.membership[0, :, 0].sum()

    free = _free(model, params, moments)
    kept, tied = free.copy(), [size] * model.equal_variance + [-1] * bool(model.outliers)
    for j in tied:
        kept[1:, j] = False
        for matrix in (observed, complete):
            matrix[0, j] = matrix[:, j].sum(axis=0)
            matrix[:, :, 0, j] = matrix[..., j].sum(axis=2)
    directions = np.zeros((n_components, n_scores, kept.sum()))
    shares, directions[kept] = _diagonalise(observed[kept][:, kept], complete[kept][:, kept])
    directions[:, tied] = directions[0, tied]
    return Information(
        directions.reshape(free.size, -1),
        shares,
        free,
        of_gates[:, 0, 0] / of_gates[:, 0, 0].sum(),
        weight_gradient.reshape(n_components, -1),
        missing.uncertainty.entropy,
    )


def _diagonalise(observed: Floats, complete: Floats) -> tuple[Floats, Floats]:
    scale = 1 / np.sqrt(complete.diagonal())
    for matrix in (observed, complete):
        matrix *= scale
        matrix *= scale[:, None]
    np.fill_diagonal(complete, 1 + 1e-13)
    shares, directions = eigh(observed, complete, overwrite_a=True, overwrite_b=True)
    return shares, directions * scale[:, None]


def _free(model: Mixture, params: Floats, moments: Moments) -> Mask:
    size, n_shared = model.basis.size, model.membership.n_shared
    free = np.ones((params.shape[1], model.n_scores), dtype=bool)
    free[:, :size] = model.active
    free[:, size] = model.has_scale & ~model.is_on_floor(params[0])
    free[model.membership.is_flat(model.split(params[0])[2]), size + 1 + n_shared :] = False
    free[moments.counts[0] < _EMPTY * moments.counts.sum()] = False
    free[moments.counts[0].argmax(), size + 1 : size + 1 + n_shared] = False
    if model.outliers:
        free[:, -1] = model.log_odds(params[0]) > NO_OUTLIERS + 1
    return free


@dataclass(eq=False)
class _Missing(Additive):
    uncertainty: Uncertainty
    coupling: Floats

    @classmethod
    def zeros(cls, engine: Engine, model: Mixture, n_components: int) -> _Missing:
        size = n_components * model.membership.n_scores
        uncertainty = Uncertainty.zeros(n_components, model.n_scores, engine.kernels.zeros)
        return cls(uncertainty, np.zeros((size, size)))


def _missing(likelihood: Likelihood, params: Floats) -> _Missing:
    engine, model = likelihood.engine, likelihood.model
    work = likelihood.row_work(params) * params.shape[1]
    by_group = None
    if likelihood.group_inputs is None:
        total = likelihood.collect(partial(_of_rows, engine, model, params), work)
    else:
        by_group = likelihood.group_posterior(params)[0]
        total = _of_groups(likelihood, params, by_group[0])
    distribution = model.family.distribution
    spread = distribution.precision_variance if isinstance(distribution, LocationScale) else 0.0
    if spread or model.outliers:
        summarise = partial(_within_components, engine, model, params, spread, by_group)
        total.uncertainty.merge(likelihood.collect(summarise, work, keys=by_group is not None))
    return total


def _scores(
    engine: Engine, model: Mixture, params: Floats, block: Block, of_gates: Floats
) -> list[Any]:
    """As the kernels' `row_scores`, but of the densities with any gross errors."""
    own = engine.mixture_kernels.row_scores(block, model.basis, model.components(params), of_gates)
    if not model.outliers:
        return own
    gross = row_evidence(engine, model, params, block)[1]
    assert gross is not None
    n_own, weight = model.basis.size + 1, expit(model.log_odds(params[0]))
    return [
        _stacked(scores[:n_own] * (1 - chance), scores[n_own:], chance[None] - weight)
        for scores, chance in zip(own, gross[0], strict=True)
    ]


def _stacked(*rows: Any) -> Any:
    return csr_array(vstack([*map(csr_array, rows)])) if issparse(rows[0]) else np.vstack(rows)


def _of_rows(engine: Engine, model: Mixture, params: Floats, block: Block) -> _Missing:
    membership, gate = model.membership, model.split(params[0])[2]
    kernels, components = engine.mixture_kernels, model.components(params)
    total = _Missing.zeros(engine, model, len(gate))
    if model.has_constant_weights and not model.outliers:
        log_prior = membership.log_prior(gate[None], np.empty(0))[..., 0]
        kernels.add_uncertainty(total.uncertainty, block, model.basis, components, log_prior)
        weight = block.n_rows if block.weights is None else block.weights.sum(dtype=np.float64)
        total.coupling += membership.coupling(gate, np.empty(0), np.array(weight))
        return total
    for _, part in parts(block, len(gate) * (model.basis.n_dense + membership.n_scores)):
        inputs, weights = membership.inputs(part), part.row_weights()
        own = _scores(engine, model, params, part, membership.scores(gate, inputs))
        total.uncertainty.add(own, row_membership(engine, model, params, part)[0][0], weights)
        total.coupling += membership.coupling(gate, inputs, weights)
    return total


def _of_groups(likelihood: Likelihood, params: Floats, responsibilities: Floats) -> _Missing:
    """A group's scores are sums over its rows. They are gathered for some groups at a time."""
    model, inputs = likelihood.model, likelihood.group_inputs
    assert inputs is not None
    membership, gate = model.membership, model.split(params[0])[2]
    n_components, n_groups = responsibilities.shape
    total = _Missing.zeros(likelihood.engine, model, n_components)
    total.coupling += membership.coupling(gate, inputs, np.ones(n_groups))
    uncertain = np.flatnonzero(responsibilities.max(axis=0) < 1)
    width = n_components * (model.n_scores - membership.n_scores)
    step = max(_GROUP_VALUES, 2 * responsibilities.size) // width + 1
    for first in range(0, len(uncertain), step):
        groups = uncertain[first : first + step]
        sums = _group_scores(likelihood, params, groups, n_groups)
        for start in range(0, len(groups), _GROUPS_IN_CACHE):
            span = slice(start, start + _GROUPS_IN_CACHE)
            some, ones = groups[span], np.ones(len(groups[span]))
            of_gate = membership.scores(gate, inputs[:, some]) * ones
            before, after = np.split(sums[..., span], [model.gate.start], axis=1)
            own = list(np.concatenate([before, of_gate, after], axis=1))
            total.uncertainty.add(own, responsibilities[:, some], ones)
        del sums
    return total


def _group_scores(
    likelihood: Likelihood, params: Floats, groups: Integers, n_groups: int
) -> Floats:
    """The scores of some groups in all but the gate: (n_components, ·, groups)."""
    engine, model, n_components = likelihood.engine, likelihood.model, params.shape[1]
    places = np.full(n_groups, -1, dtype=np.int32)
    places[groups] = np.arange(len(groups))
    no_gate = np.empty((n_components, 0, 1))

    def select(block: Block) -> Block:
        codes = places[block.keys["group"][0]]
        return replace(block, keys={"group": (codes,)}).take(np.flatnonzero(codes >= 0))

    def values(part: Block) -> Floats:
        own = _scores(engine, model, params, part, no_gate)
        return np.vstack([matrix.toarray() if issparse(matrix) else matrix for matrix in own])

    width, by = n_components * (model.n_scores - model.membership.n_scores), ("group", len(groups))
    sums = passes.keyed_array(
        engine, likelihood.source, values, width, by=by, work=1000 * width, select=select
    )
    return sums.reshape(n_components, -1, len(groups))


def _within_components(
    engine: Engine,
    model: Mixture,
    params: Floats,
    spread: float,
    by_group: Floats | None,
    block: Block,
) -> Uncertainty:
    """What stays unobserved where a row's component is known: more missing information.

    That is whether it is a gross error; and its precision, since Student's t is a Gaussian whose
    precision is latent, with the relative variance `spread`.
    """
    n_components, size = params.shape[1], model.basis.size
    components, ones = model.components(params), np.ones((n_components, 1, 1))
    total = Uncertainty.zeros(n_components, model.n_scores, engine.kernels.zeros)
    for _, part in parts(block, n_components * (model.basis.n_dense + 2)):
        if by_group is None:
            shares, gross, _ = row_membership(engine, model, params, part)
        else:
            shares = by_group[..., part.keys["group"][0]]
            gross = row_evidence(engine, model, params, part)[1] if model.outliers else None
        weights = part.row_weights()
        clean = shares[0] if gross is None else shares[0] * (1 - gross[0])
        scores = engine.mixture_kernels.row_scores(part, model.basis, components, ones)
        for k, own in enumerate(scores):
            lower = total.lower[k, k]
            if spread:
                outer = _outer(own, clean[k] * weights * spread)
                # The part of log sigma's score that depends on the precision: the score plus 1.
                outer[size] += outer[size + 1]
                outer[:, size] += outer[:, size + 1]
                lower[: size + 1, : size + 1] += outer[:-1, :-1]
            if gross is not None:  # an error has none of the scores, and 1 more in the log odds
                outer, at = _outer(own, clean[k] * weights * gross[0, k]), [*range(size + 1), -1]
                outer[-1] *= -1
                outer[:, -1] *= -1
                lower[np.ix_(at, at)] += outer
        if gross is not None:
            # Without groups, the errors of all the components are one class.
            errors = (shares * gross)[0]
            errors = errors.sum(axis=0, keepdims=True) if by_group is None else errors
            classes = entr(clean).sum(axis=0) + entr(errors).sum(axis=0)
            total.entropy += float((classes - entr(shares[0]).sum(axis=0)) @ weights)
    return total


def _outer(scores: Any, weights: Floats) -> Floats:
    total = np.zeros((scores.shape[0],) * 2)
    add_outer(total, scores, weights, scores)
    return total
