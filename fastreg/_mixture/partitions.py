"""Starts for a mixture of few groups, by simulated annealing over their partitions.

A large group pulls its component towards itself, so EM seldom lets it leave. Here a group's move
is judged with both components refitted, which needs only each group's Gram matrix. For counts and
Student's t, that is the weighted one of IRLS at the best mixture so far.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from fastreg._kernels.mixture import Moments
from fastreg._mixture.model import Mixture
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers

_MOST_GROUPS = 256
_MOST_CHAINS = 32
_SWEEP_WORK = 1.5e6  # multiply-adds of one sweep of all the chains
_STEPS = 1500  # of a chain, in 8 to 30 sweeps over the groups
_TEMPERATURES = 0.4, 0.05  # the first and last, in log-likelihood for each row of a group
_RIDGE = 1e-10


def annealed_starts(sample: SearchSample, best: Floats, rng: np.random.Generator) -> Floats:
    """A start from each chain's partition; none without groups, or with very many."""
    model, n_groups, n_components = sample.model, sample.n_units, best.shape[1]
    work = n_groups * n_components * (100 + model.rank**3 / 6)
    n_chains = int(min(_SWEEP_WORK / work, _MOST_CHAINS))
    if not (sample.block.keys and 1 < n_components < n_groups <= _MOST_GROUPS and n_chains):
        return best[:0]
    labels = rng.integers(n_components, size=(n_chains, n_groups))
    _Groups.of(sample, best).anneal(labels, n_components, rng)
    shares, starts = _members(labels, n_components) + 1e-9, np.repeat(best, n_chains, axis=0)
    likelihood = sample.likelihood
    assert likelihood.group_inputs is not None
    for _ in range(1 if model.has_scale else 4):  # an M-step for counts is one Newton step
        log_prior = model.membership.log_prior(model.split(starts)[2], likelihood.group_inputs)
        starts = model.maximise(starts, likelihood.group_moments(starts, shares, log_prior))
    return starts


@dataclass(frozen=True, eq=False)
class _Groups:
    model: Mixture
    grams: Floats  # of each group's terms and response, with the response last
    sizes: Floats  # the weight of each group's rows
    fewest: float  # the least weight that supports a sigma

    @classmethod
    def of(cls, sample: SearchSample, best: Floats) -> _Groups:
        model, block, engine = sample.model, sample.block, sample.likelihood.engine
        own = best[:, sample.posterior(best)[0].argmax(axis=0)]
        coef, active = model.split(own[0])[0], np.append(model.active, True)
        grams = np.empty((sample.n_units, len(active), len(active)))
        for group, gram in enumerate(grams):
            rows = block.take(np.flatnonzero(block.keys["group"][0] == group))
            sums = Moments.zeros((1, 1, model.basis.size), engine.kernels.zeros)
            component, shares = model.components(own[:, [group]]), np.ones((1, 1, rows.n_rows))
            engine.mixture_kernels.add_given_moments(sums, rows, model.basis, component, shares)
            gradient = sums.gradient[0]
            gram[:] = np.block([[sums.gram()[0, 0], gradient.T], [gradient, sums.squares]])
        # From residuals about each group's own line to residuals about one line for all.
        shift = np.tile(np.eye(len(active)), (len(grams), 1, 1))
        shift[:, :-1, -1] = coef - coef.mean(axis=0)
        grams = (shift.swapaxes(1, 2) @ grams @ shift)[:, active][:, :, active]
        fewest = 2 * (model.rank + 1) * min(sample.likelihood.row_weight, 1.0)
        return cls(model, grams, sample.unit_sizes, fewest)

    def anneal(self, labels: Integers, n_components: int, rng: np.random.Generator) -> None:
        """Gibbs sampling of each chain's labels, in place, as the temperature falls to zero."""
        chains, n_groups = np.arange(len(labels)), len(self.grams)
        cooling = np.geomspace(*_TEMPERATURES, np.clip(_STEPS // n_groups, 8, 30))
        ridge = np.diag(_RIDGE * self.grams.sum(axis=0).diagonal() + 1e-300)
        for temperature in np.append(cooling, [0, 0]) * self.sizes.mean():
            members = _members(labels, n_components)
            grams = np.tensordot(members, self.grams, 1) + ridge
            sizes, counts = members @ self.sizes, members.sum(axis=2)
            variance = _squares(grams).sum(axis=1, keepdims=True) / self.sizes.sum()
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

    def _log_likelihoods(
        self, grams: Floats, sizes: Floats, counts: Floats, variance: Floats
    ) -> Floats:
        """Each component's term of the classification likelihood, given the pooled variance."""
        squares, least = _squares(grams), self.model.floor.max() ** 2
        if not self.model.has_scale:
            deviance = squares
        elif self.model.equal_variance:
            deviance = squares / variance.clip(min=least)
        else:  # too few rows would fit exactly, so they get twice the pooled sigma
            own = np.where(sizes < self.fewest, 4 * variance, squares / sizes.clip(min=self.fewest))
            deviance = sizes * np.log(own.clip(min=least))
        return np.asarray(xlogy(counts, counts) - deviance / 2)


def _members(labels: Integers, n_components: int) -> Floats:
    return np.asarray(labels[:, None] == np.arange(n_components)[:, None], dtype=np.float64)


def _squares(grams: Floats) -> Floats:
    """The residual sum of squares of a fit to each Gram matrix."""
    cross = grams[..., :-1, -1:]
    explained = (cross * np.linalg.solve(grams[..., :-1, :-1], cross)).sum(axis=(-2, -1))
    return np.asarray(grams[..., -1, -1] - explained)
