"""The E-step over a source, by row or by group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastreg._data import Block, Source, mask_empty_trials
from fastreg._engine import Engine, passes
from fastreg._engine.engine import Total
from fastreg._kernels.mixture import Moments, normalise, parts
from fastreg._mixture.model import Mixture
from fastreg._typing import Floats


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
        each = 50 + 4 * n_terms + n_terms**2 / 2 + 200 * (params.shape[2] - basis.size - 2)
        return float(12 * n_terms + params.shape[0] * params.shape[1] * each)

    def moments(self, params: Floats) -> Moments:
        """The E-step of a batch of mixtures: one pass, or two with groups."""
        work = self.row_work(params)
        if self.group_inputs is None:
            return self.collect(partial(_row_moments, self.engine, self.model, params), work)
        responsibilities, log_likelihood, log_prior = self.group_posterior(params)
        summarise = partial(_group_moments, self.engine, self.model, params, responsibilities)
        total = self.collect(summarise, work, keys=True)
        gate, membership = self.model.split(params)[2], self.model.membership
        total.membership = membership.moments(gate, self.group_inputs, responsibilities, log_prior)
        total.log_likelihood = log_likelihood.sum(axis=1)
        return total

    def group_posterior(self, params: Floats) -> tuple[Floats, Floats, Floats]:
        """Each group's responsibilities, log-likelihood and log prior."""
        assert self.group_inputs is not None
        model, (n_starts, n_components, _) = self.model, params.shape
        densities = partial(row_densities, self.engine, model, params)
        joint = self.group_sums(n_starts * n_components, densities, self.row_work(params))
        joint = joint.reshape(n_starts, n_components, -1)
        log_prior = model.membership.log_prior(model.split(params)[2], self.group_inputs)
        joint += log_prior
        return joint, normalise(joint), log_prior

    def group_sums(self, width: int, values: Callable[[Block], Floats], work: float) -> Floats:
        assert self.group_inputs is not None
        by = "group", self.group_inputs.shape[1]
        return passes.keyed_array(self.engine, self.source, values, width, by=by, work=work)


def row_densities(engine: Engine, model: Mixture, params: Floats, block: Block) -> Floats:
    if block.y is None:
        return np.zeros((*params.shape[:2], block.n_rows))
    return engine.mixture_kernels.log_densities(block, model.basis, model.components(params))


def row_posterior(
    engine: Engine, model: Mixture, params: Floats, block: Block
) -> tuple[Floats, Floats]:
    """Each row's responsibilities and log-likelihood, with or without its y."""
    membership = model.membership
    with np.errstate(all="ignore"):
        joint = row_densities(engine, model, params, block)
        joint += membership.log_prior(model.split(params)[2], membership.inputs(block))
        return joint, normalise(joint)


def _row_moments(engine: Engine, model: Mixture, params: Floats, block: Block) -> Moments:
    components, gate = model.components(params), model.split(params)[2]
    total, membership = Moments.zeros(components.coef.shape, engine.kernels.zeros), model.membership
    if model.has_constant_weights:
        log_prior = membership.log_prior(gate, np.empty(0))[..., 0]
        engine.mixture_kernels.add_moments(total, block, model.basis, components, log_prior)
        total.membership = total.counts[..., None].copy()
        return total
    with np.errstate(all="ignore"):
        for _, part in parts(block, gate.size // 2):
            inputs = membership.inputs(part)
            log_prior = membership.log_prior(gate, inputs)
            shares = log_prior.copy()
            engine.mixture_kernels.add_moments(total, part, model.basis, components, shares)
            if part.weights is not None:
                shares *= part.weights
            sums = membership.moments(gate, inputs, shares, log_prior)
            total.membership = total.membership + sums
    return total


def _group_moments(
    engine: Engine, model: Mixture, params: Floats, responsibilities: Floats, block: Block
) -> Moments:
    components = model.components(params)
    total = Moments.zeros(components.coef.shape, engine.kernels.zeros)
    for _, part in parts(block, components.sigma.size):
        given = responsibilities.take(part.keys["group"][0], axis=2)
        engine.mixture_kernels.add_given_moments(total, part, model.basis, components, given)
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
