"""The E-step over a source, by row or by group."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_expit

from fastreg._data import Block, Source, mask_empty_trials
from fastreg._engine import Engine, passes
from fastreg._engine.engine import Sum
from fastreg._engine.lanes import Total
from fastreg._kernels.mixture import Moments, normalise, parts
from fastreg._mixture.membership import log_softmax
from fastreg._mixture.model import Mixture
from fastreg._typing import Floats

_SHORT_PASS = 4e8  # multiply-adds
_SMALL_TABLE = 1 << 19  # values of the groups' table, up to which each lane can have its own


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A mixture's likelihood on some rows.

    What runs on each block is a plain function, so that a Dask task does not carry the source.
    """

    engine: Engine
    source: Source
    model: Mixture
    weight: float  # of all the rows
    group_inputs: Floats | None = None  # of the membership model, with a column for each group
    n_masked: int = 0  # the rows without weight or trials

    @property
    def row_weight(self) -> float:
        return self.weight / (self.source.n_rows - self.n_masked)

    def collect(
        self, summarise: Callable[[Block], Total], work: float, *, keys: bool = False
    ) -> Total:
        """One pass. Rows without trials say nothing of membership either, so they lose weight."""
        return self.engine.collect(
            self.source, lambda block: summarise(mask_empty_trials(block)), row_work=work, keys=keys
        )

    def row_work(self, params: Floats) -> float:
        basis = self.model.basis
        n_terms = basis.n_dense + min(4 * basis.n_sparse, 24)
        each = 50 + 4 * n_terms + n_terms**2 / 2 + 200 * (self.model.split(params)[2].shape[2] - 1)
        work = float(12 * n_terms + params.shape[0] * params.shape[1] * each)
        # A block costs several times the usual Python, so short passes are cut into fewer.
        return work / 4 if work * self.source.n_rows < _SHORT_PASS else work

    def moments(self, params: Floats) -> Moments:
        """The E-step of a batch of mixtures: one pass, or two with groups."""
        if self.group_inputs is None:
            summarise = partial(_row_moments, self.engine, self.model, params)
            return self.collect(summarise, self.row_work(params))
        responsibilities, log_likelihood, log_prior = self.group_posterior(params)
        total = self.group_moments(params, responsibilities, log_prior)
        total.log_likelihood = log_likelihood.sum(axis=1)
        return total

    def group_moments(self, params: Floats, responsibilities: Floats, log_prior: Floats) -> Moments:
        """The sums of an M-step, given each group's responsibilities."""
        assert self.group_inputs is not None
        summarise = partial(_group_moments, self.engine, self.model, params, responsibilities)
        total = self.collect(summarise, self.row_work(params), keys=True)
        gate, membership = self.model.split(params)[2], self.model.membership
        total.membership = membership.moments(gate, self.group_inputs, responsibilities, log_prior)
        return total

    def group_posterior(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        """Each group's responsibilities, log-likelihood and log prior."""
        assert self.group_inputs is not None
        model, joint = self.model, self._group_densities(params, self.group_inputs.shape[1])
        log_prior = model.membership.log_prior(model.split(params)[2], self.group_inputs)
        joint += log_prior
        return joint, normalise(joint), log_prior

    def _group_densities(self, params: Floats, n_groups: int) -> Floats:
        shape, work = (*params.shape[:2], n_groups), self.row_work(params)
        if (size := math.prod(shape)) > _SMALL_TABLE or self.model.outliers:
            densities = partial(_densities_with_outliers, self.engine, self.model, params)
            return self.group_sums(size // n_groups, densities, work).reshape(shape)
        add = partial(_add_group_densities, self.engine, self.model, params)
        total: Sum[Floats] = self.engine.fold(
            self.source,
            lambda: Sum(np.zeros(shape)),
            add,
            row_work=work,
            summary_bytes=8 * size,
            keys=True,
        )
        return total.value

    def group_sums(self, width: int, values: Callable[[Block], Floats], work: float) -> Floats:
        assert self.group_inputs is not None
        by = "group", self.group_inputs.shape[1]
        return passes.keyed_array(self.engine, self.source, values, width, by=by, work=work)


def row_densities(engine: Engine, model: Mixture, params: Floats, block: Block) -> Floats:
    if block.y is None:
        return np.zeros((*params.shape[:2], block.n_rows))
    return engine.mixture_kernels.log_densities(block, model.basis, model.components(params))


def row_evidence(
    engine: Engine, model: Mixture, params: Floats, block: Block
) -> tuple[Floats, Floats | None]:
    """The log densities with any gross errors, and under each component, the chance of one."""
    densities = row_densities(engine, model, params, block)
    if not model.outliers:
        return densities, None
    with np.errstate(all="ignore"):
        return model.outliers.contaminate(densities, model.log_odds(params), block)


def _densities_with_outliers(
    engine: Engine, model: Mixture, params: Floats, block: Block
) -> Floats:
    return row_evidence(engine, model, params, block)[0]


def _add_group_densities(
    engine: Engine, model: Mixture, params: Floats, total: Sum[Floats], block: Block
) -> None:
    if block.y is not None:
        block, components = mask_empty_trials(block), model.components(params)
        engine.mixture_kernels.add_group_densities(total.value, block, model.basis, components)


def row_membership(
    engine: Engine, model: Mixture, params: Floats, block: Block
) -> tuple[Floats, Floats | None, Floats]:
    """Each row's chance of each component, of a gross error under each, and its log-likelihood."""
    membership = model.membership
    with np.errstate(all="ignore"):
        joint, gross = row_evidence(engine, model, params, block)
        joint += membership.log_prior(model.split(params)[2], membership.inputs(block))
        return joint, gross, normalise(joint)


def row_posterior(
    engine: Engine, model: Mixture, params: Floats, block: Block
) -> tuple[Floats, Floats]:
    """Each row's responsibilities and log-likelihood, with or without its y.

    What the responsibilities lack of 1 is the outlier component's.
    """
    shares, gross, log_likelihood = row_membership(engine, model, params, block)
    return shares if gross is None else shares * (1 - gross), log_likelihood


def _row_moments(engine: Engine, model: Mixture, params: Floats, block: Block) -> Moments:
    components, gate = model.components(params), model.split(params)[2]
    total, membership = Moments.zeros(components.coef.shape, engine.kernels.zeros), model.membership
    if model.has_constant_weights and (model.has_scale or not model.outliers):
        log_prior = membership.log_prior(gate, np.empty(0))
        joint = _with_outliers(model, params, log_prior, block) if model.outliers else log_prior
        engine.mixture_kernels.add_moments(total, block, model.basis, components, joint[..., 0])
        total.membership = total.counts[..., None].copy()
        if model.outliers:
            total.membership += total.outliers[:, None, None] * np.exp(log_prior)
        return total
    with np.errstate(all="ignore"):
        for _, part in parts(block, gate.size // 2 + 1):
            inputs = membership.inputs(part)
            log_prior = membership.log_prior(gate, inputs)
            shares = np.empty((*gate.shape[:2], part.n_rows))
            shares[:] = log_prior
            if model.outliers:
                shares = _with_outliers(model, params, shares, part)
            engine.mixture_kernels.add_moments(total, part, model.basis, components, shares)
            if model.outliers:  # a gross error says nothing of its row's component
                shares = shares[:, :-1] + shares[:, -1:] * np.exp(log_softmax(log_prior, axis=1))
            if part.weights is not None:
                shares *= part.weights
            sums = membership.moments(gate, inputs, shares, log_prior)
            total.membership = total.membership + sums
    return total


def _with_outliers(model: Mixture, params: Floats, log_prior: Floats, block: Block) -> Floats:
    """The log priors, then the outlier component's with its log density, as kernels take them."""
    assert model.outliers
    log_odds = model.log_odds(params)[:, None, None]
    # Local priors sum to the density of X.
    gross = normalise(log_prior.copy())[:, None] + log_odds + model.outliers.log_density(block)
    return np.asarray(np.concatenate([log_prior, gross], axis=1) + log_expit(-log_odds))


def _group_moments(
    engine: Engine, model: Mixture, params: Floats, responsibilities: Floats, block: Block
) -> Moments:
    components, add = model.components(params), engine.mixture_kernels.add_given_moments
    total = Moments.zeros(components.coef.shape, engine.kernels.zeros)
    if not model.outliers:
        add(total, block, model.basis, components, responsibilities, block.keys["group"][0])
        return total
    for _, part in parts(block, components.sigma.size):
        shares = responsibilities.take(part.keys["group"][0], axis=2)
        densities = row_densities(engine, model, params, part)
        gross = shares * model.outliers.contaminate(densities, model.log_odds(params), part)[1]
        total.outliers += gross.sum(axis=1) @ part.row_weights()
        add(total, part, model.basis, components, shares - gross)
    return total


def group_inputs(engine: Engine, source: Source, model: Mixture, n_groups: int) -> Floats:
    """The membership model's inputs for each group, whose rows must agree on them."""
    if model.has_constant_weights:
        return np.empty((0, n_groups))
    membership = model.membership

    def with_squares(block: Block) -> Floats:
        inputs = membership.inputs(block)
        return np.vstack([inputs, np.square(inputs).sum(axis=0)])

    width, by = membership.n_scores + 1, ("group", n_groups)
    sums = passes.keyed_array(engine, source, with_squares, width, by=by, work=500)
    means = sums / sums[0]  # the first input is the intercept
    if (means[-1] - np.square(means[:-1]).sum(axis=0) > 1e-10 * means[-1]).any():
        raise ValueError(
            "concomitant varies within a group, but a group has one membership. Give all its rows "
            "the same values, such as their mean."
        )
    return np.asarray(means[:-1])
