"""Starts for a mixture of few groups, by simulated annealing over their partitions.

A large group pulls its component towards itself, so EM seldom lets it leave. Here a group's move
is judged with both components refitted, which needs only each group's Gram matrix. For counts and
Student's t, that is the weighted one of IRLS at the best mixture so far.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import xlogy

from fastreg._data import Block
from fastreg._engine import Engine
from fastreg._kernels.mixture import Moments
from fastreg._mixture.likelihood import Likelihood, row_evidence
from fastreg._mixture.model import Mixture
from fastreg._mixture.runs import Runs
from fastreg._typing import Floats, Integers

_MOST_GROUPS = 256
_MOST_CHAINS = 32
_SWEEP_WORK = 1.5e6  # multiply-adds of one sweep of all the chains
_STEPS = 1500  # of a chain, in 8 to 30 sweeps over the groups
_TEMPERATURES = 0.4, 0.05  # the first and last, in log-likelihood for each row of a group
_RIDGE = 1e-10


def annealed_starts(
    likelihood: Likelihood, best: Runs, limit: int, rng: np.random.Generator
) -> Runs:
    """Starts from the chains' best `limit` partitions; none without groups, or with very many."""
    model, inputs, n_components = likelihood.model, likelihood.group_inputs, best.params.shape[1]
    if inputs is None or not 1 < n_components < (n_groups := inputs.shape[1]) <= _MOST_GROUPS:
        return best[:0]
    work = n_groups * n_components * (100 + model.rank**3 / 6)
    if not (n_chains := int(min(_SWEEP_WORK / work, _MOST_CHAINS))):
        return best[:0]
    labels = rng.integers(n_components, size=(n_chains, n_groups))
    reached = _Groups.of(likelihood, best.params).anneal(labels, n_components, rng)
    ranks = np.round((reached.max() - reached) / likelihood.row_weight, 3)
    _, chains, counts = np.unique(ranks, return_index=True, return_counts=True)
    shares = _members(labels[chains[:limit]], n_components) + 1e-9
    starts = np.repeat(best.params, len(shares), axis=0)
    for _ in range(1 if model.has_scale else 4):  # an M-step for counts is one Newton step
        log_prior = model.membership.log_prior(model.split(starts)[2], inputs)
        starts = model.maximise(starts, likelihood.group_moments(starts, shares, log_prior))
    return Runs.at(starts, counts[:limit])


@dataclass(frozen=True, eq=False)
class _Groups:
    model: Mixture
    grams: Floats  # of each group's terms and response, with the response last
    sizes: Floats  # the weight of each group's rows
    fewest: float  # the least weight that supports a sigma

    @classmethod
    def of(cls, likelihood: Likelihood, best: Floats) -> _Groups:
        model = likelihood.model
        own = best[:, likelihood.group_posterior(best)[0][0].argmax(axis=0)]
        summarise = partial(_own_moments, likelihood.engine, model, own)
        sums = likelihood.collect(summarise, likelihood.row_work(best), keys=True)
        cross, squares = sums.gradient[0, :, None], sums.squares[0, :, None, None]
        grams = np.block([[sums.gram()[0], cross.swapaxes(1, 2)], [cross, squares]])
        coef, active = model.split(own[0])[0], np.append(model.active, True)
        # From residuals about each group's own line to residuals about one line for all.
        shift = np.tile(np.eye(len(active)), (len(grams), 1, 1))
        shift[:, :-1, -1] = coef - coef.mean(axis=0)
        grams = (shift.swapaxes(1, 2) @ grams @ shift)[:, active][:, :, active]
        fewest = 2 * (model.rank + 1) * min(likelihood.row_weight, 1.0)
        return cls(model, grams, sums.counts[0], fewest)

    def anneal(self, labels: Integers, n_components: int, rng: np.random.Generator) -> Floats:
        """Gibbs sampling of each chain's labels, in place, as the temperature falls to zero.

        Returns the log-likelihood of each chain's last partition, up to a constant.
        """
        chains, n_groups = np.arange(len(labels)), len(self.grams)
        cooling = np.geomspace(*_TEMPERATURES, np.clip(_STEPS // n_groups, 8, 30))
        ridge = np.diag(_RIDGE * self.grams.sum(axis=0).diagonal() + 1e-300)
        for temperature in np.append(cooling, [0, 0]) * self.sizes.mean():
            members = _members(labels, n_components)
            grams = np.tensordot(members, self.grams, 1) + ridge
            sizes, counts = members @ self.sizes, members.sum(axis=2)
            variance = self._pooled_variance(grams)
            fit = self._log_likelihoods(grams, sizes, counts, variance)
            for group in rng.permutation(n_groups):
                # The group leaves its own component, and joins each of the others.
                sign = np.ones_like(fit)
                sign[chains, labels[:, group]] = -1
                toggled = (
                    grams + sign[..., None, None] * self.grams[group],
                    sizes + sign * self.sizes[group],
                    counts + sign,
                )
                new_fit = self._log_likelihoods(*toggled, variance)
                noise = temperature * rng.gumbel(size=fit.shape)
                chosen = (sign * (new_fit - fit) + noise).argmax(axis=1)
                moved = np.flatnonzero(chosen != labels[:, group])
                changed = np.tile(moved, 2), np.append(labels[moved, group], chosen[moved])
                for old, new in zip((grams, sizes, counts, fit), (*toggled, new_fit), strict=True):
                    old[changed] = new[changed]
                labels[:, group] = chosen
        fit = self._log_likelihoods(grams, sizes, counts, self._pooled_variance(grams))
        return np.asarray(fit.sum(axis=1))

    def _pooled_variance(self, grams: Floats) -> Floats:
        return np.asarray(_squares(grams).sum(axis=1, keepdims=True) / self.sizes.sum())

    def _log_likelihoods(
        self, grams: Floats, sizes: Floats, counts: Floats, variance: Floats
    ) -> Floats:
        """Each component's term of the classification likelihood, given the pooled variance."""
        squares, least = _squares(grams), self.model.floor.max() ** 2
        if not self.model.has_scale:
            deviance = squares
        elif self.model.equal_variance:
            variance = variance.clip(min=least)
            deviance = squares / variance + sizes * np.log(variance)
        else:  # too few rows would fit exactly, so they get twice the pooled sigma
            own = np.where(sizes < self.fewest, 4 * variance, squares / sizes.clip(min=self.fewest))
            deviance = sizes * np.log(own.clip(min=least))
        return np.asarray(xlogy(counts, counts) - deviance / 2)


def _own_moments(engine: Engine, model: Mixture, own: Floats, block: Block) -> Moments:
    """The sums of each group, under its own component."""
    total = Moments.zeros(model.split(own)[0].shape, lambda shape, _: np.zeros(shape))
    order = np.argsort(codes := block.keys["group"][0], kind="stable")
    groups, firsts = np.unique(codes[order], return_index=True)
    for group, rows in zip(groups, np.split(order, firsts[1:]), strict=False):
        part, params = block.take(rows), own[:, [group]]
        sums = Moments.zeros((1, 1, model.basis.size), engine.kernels.zeros)
        gross = row_evidence(engine, model, params, part)[1] if model.outliers else None
        shares = np.ones((1, 1, len(rows))) if gross is None else 1 - gross
        component = model.components(params)
        engine.mixture_kernels.add_given_moments(sums, part, model.basis, component, shares)
        for name in ("counts", "squares", "gradient", "lower"):
            getattr(total, name)[0, group] = getattr(sums, name)[0, 0]
    return total


def _members(labels: Integers, n_components: int) -> Floats:
    return np.asarray(labels[:, None] == np.arange(n_components)[:, None], dtype=np.float64)


def _squares(grams: Floats) -> Floats:
    """The residual sum of squares of a fit to each Gram matrix."""
    cross = grams[..., :-1, -1:]
    explained = (cross * np.linalg.solve(grams[..., :-1, :-1], cross)).sum(axis=(-2, -1))
    return np.asarray(grams[..., -1, -1] - explained)
