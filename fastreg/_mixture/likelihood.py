"""The E-step over a source, by row or by group."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastreg._data import Block, Source, mask_empty_trials
from fastreg._engine import Engine, passes
from fastreg._engine.engine import Sum, Total
from fastreg._kernels.mixture import Moments, normalise, parts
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
        each = 50 + 4 * n_terms + n_terms**2 / 2 + 200 * (params.shape[2] - basis.size - 2)
        work = float(12 * n_terms + params.shape[0] * params.shape[1] * each)
        # A block costs several times the usual Python, so short passes are cut into fewer.
        return work / 4 if work * self.source.n_rows < _SHORT_PASS else work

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
        model, joint = self.model, self._group_densities(params, self.group_inputs.shape[1])
        log_prior = model.membership.log_prior(model.split(params)[2], self.group_inputs)
        joint += log_prior
        return joint, normalise(joint), log_prior

    def _group_densities(self, params: Floats, n_groups: int) -> Floats:
        shape, work = (*params.shape[:2], n_groups), self.row_work(params)
        if (size := math.prod(shape)) > _SMALL_TABLE:
            densities = partial(row_densities, self.engine, self.model, params)
            return self.group_sums(size // n_groups, densities, work).reshape(shape)
        add = partial(_add_group_densities, self.engine, self.model, params)
        return self.engine.fold(
            self.source,
            lambda: Sum(np.zeros(shape)),
            add,
            row_work=work,
            summary_bytes=8 * size,
            keys=True,
        ).value

    def group_sums(self, width: int, values: Callable[[Block], Floats], work: float) -> Floats:
        assert self.group_inputs is not None
        by = "group", self.group_inputs.shape[1]
        return passes.keyed_array(self.engine, self.source, values, width, by=by, work=work)


def row_densities(engine: Engine, model: Mixture, params: Floats, block: Block) -> Floats:
    if block.y is None:
        return np.zeros((*params.shape[:2], block.n_rows))
    return engine.mixture_kernels.log_densities(block, model.basis, model.components(params))


def _add_group_densities(
    engine: Engine, model: Mixture, params: Floats, total: Sum[Floats], block: Block
) -> None:
    if block.y is not None:
        block, components = mask_empty_trials(block), model.components(params)
        engine.mixture_kernels.add_group_densities(total.value, block, model.basis, components)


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
    engine.mixture_kernels.add_given_moments(
        total, block, model.basis, components, responsibilities, block.keys["group"][0]
    )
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
