"""Split and merge: one component gives up its rows to the others, and starts again elsewhere."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastreg._mixture.runs import Runs, iterate
from fastreg._mixture.sample import SearchSample
from fastreg._mixture.seeds import new_components, random_starts
from fastreg._typing import Floats, Integers

_SPLIT_ROWS = 60  # for each coefficient
_SPLIT_STARTS = 6
_HOPE = 8  # how many times its own gain a split may bring once all the components adapt


@dataclass(frozen=True, eq=False)
class Splits:
    """Each component's best split in two, as fitted to its own rows alone."""

    halves: Floats  # (n_components, 2, ·)
    gains: Floats  # on all the sample's rows, beyond what fitting noise would gain

    @classmethod
    def of(cls, sample: SearchSample, best: Floats, rng: np.random.Generator) -> Self:
        pairs = zip(best[0], sample.posterior(best)[0], strict=True)
        halves, gains = zip(*(_split(sample, *pair, rng) for pair in pairs), strict=True)
        return cls(np.array(halves), np.array(gains))


def _split(
    sample: SearchSample, parent: Floats, shares: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    model, twins = sample.model, np.array([[parent, parent]])
    halves, gain, log_weight = twins[0].copy(), 0.0, model.split(parent)[2][0]
    if shares.sum() > 2 and sample.by_row(shares).sum() > 4 * (model.rank + 1):
        rows = sample.drawn(max(_SPLIT_ROWS * (model.rank + 1), 512), rng, shares)
        starts = random_starts(rows, twins[:, :1], _SPLIT_STARTS, 2, rng)
        runs = iterate(rows.likelihood, Runs.at(np.vstack([twins, starts])), 6)
        unsplit, runs = runs.log_likelihood[0], runs[1:]
        runs = iterate(rows.likelihood, runs[np.argsort(-runs.log_likelihood)[:3]], 14)
        gains = runs.log_likelihood - unsplit - rows.narrowness_penalty(runs.params, runs.counts)
        gains[rows.degenerate(runs.params, runs.counts).any(axis=1)] = -np.inf
        if np.isfinite(gains.max()):
            noise = (2 * model.n_scores + 4) * rows.likelihood.row_weight
            halves = runs.params[gains.argmax()]
            gain = max(gains.max() - noise, 0.0) * sample.share / rows.share
    gate = model.split(halves)[2]
    gate[:, 0] += log_weight - np.logaddexp(*gate[:, 0])
    return halves, gain


@dataclass(frozen=True, eq=False)
class Merges:
    """For each component, the cheapest way to do without it, before the others adapt."""

    partners: Integers  # the component that shares most of its rows
    merged: Floats  # what that one becomes, (n_components, ·)
    losses: Floats  # of log-likelihood
    least_worth: float  # the least loss for each row, of the smaller of the pair

    @classmethod
    def of(cls, sample: SearchSample, best: Floats) -> Self:
        model, weights, size = sample.model, sample.unit_weights, sample.model.basis.size
        log_shares = sample.log_shares(best)
        shares = np.exp(log_shares.clip(min=-100))
        counts, overlap = shares @ weights, (shares * weights) @ shares.T
        np.fill_diagonal(overlap, -1.0)
        partners = (overlap / np.sqrt(counts)).argmax(axis=1)
        own, merged = counts / (counts + counts[partners]), best[0, partners]
        merged[:, : size + 1] += own[:, None] * (best[0] - merged)[:, : size + 1]
        model.split(merged)[2][:, 0] -= np.log1p(-own.clip(max=1 - 1e-12))

        log_shares -= sample.log_densities(best)
        losses = np.empty(len(counts))
        for k, density in enumerate(sample.log_densities(merged[None])):
            pair, share = [k, partners[k]], counts[k] / counts.sum()
            joined = np.exp((log_shares[pair] + density).clip(-100, 100)) - shares[pair]
            losses[k] = -np.log((1 + joined.sum(axis=0)).clip(min=1e-12)) @ weights
            dropped = -np.log((1 - shares[k]).clip(min=1e-12) / (1 - share + 1e-12)) @ weights
            if dropped < losses[k]:  # all the others share its rows
                losses[k], merged[k] = dropped, best[0, partners[k]]
        rows = shares @ sample.unit_sizes
        return cls(partners, merged, losses, (losses / np.minimum(rows, rows[partners])).min())


def promising_moves(sample: SearchSample, best: Floats, splits: Splits, merges: Merges) -> Floats:
    """Starts in which the best splits replace the components that are missed least.

    One has the first such move, and another has all that promise a gain.
    """
    start, free = best[0].copy(), np.ones(best.shape[1], dtype=bool)
    starts: list[Floats] = []
    for k in np.argsort(-splits.gains):
        if not (free[k] and splits.gains[k] > 0):
            continue
        free[k] = False
        losses = np.where(free & free[merges.partners], merges.losses, np.inf)
        if not starts:
            losses = np.where(free, merges.losses, np.inf)
        if losses[spare := losses.argmin()] > (2 if starts else _HOPE) * splits.gains[k]:
            free[k] = True
            continue
        start[merges.partners[spare]] = merges.merged[spare]
        start[[k, spare]] = splits.halves[k]
        free[[spare, merges.partners[spare]]] = False
        starts.append(start.copy())
    moved = np.reshape(starts[:1] + starts[1:][-1:], (-1, *start.shape))
    if sample.model.equal_variance:
        sample.model.split(moved)[1][:] = sample.model.split(best)[1]
    return moved


def random_moves(
    sample: SearchSample, pooled: Floats, best: Floats, n_starts: int, rng: np.random.Generator
) -> Floats:
    """One component starts again: on another's rows, which may start again too, or on the worst."""
    model, n_components = sample.model, best.shape[1]
    responsibilities, fit = sample.posterior(best)
    fit = fit * sample.unit_weights / sample.unit_sizes
    ranks = min(len(fit) // 200 + 3, len(fit) - 1), len(fit) // 30
    worst = [fit <= np.partition(fit, rank)[rank] for rank in ranks]
    pools = np.vstack([responsibilities, *worst]) + 1e-12
    for_outliers = np.repeat(pooled[0], len(worst), axis=0)
    _, sigma, gate = model.split(for_outliers)
    sigma[:], gate[:, 0] = np.median(model.split(best)[1]), model.split(best)[2][..., 0].max() - 2
    parents = np.vstack([best[0], for_outliers])

    # Components that share their rows with others, or have few, are the best ones to replace.
    own = np.square(responsibilities).sum(axis=1)
    redundancy = 1.05 - own / pools[:n_components].sum(axis=1) + (own == own.min()) / 4
    replaced = rng.choice(n_components, n_starts, p=redundancy / redundancy.sum())
    # A component that covers two lines is wide.
    widths = model.split(best[0])[1]
    sources = rng.choice(n_components, n_starts, p=widths / widths.sum())
    index = np.arange(n_starts)
    sources[::3] = n_components + index[::3] // 3 % len(worst)

    seeds = new_components(sample, parents, pools, np.concatenate([sources, sources]), rng)
    model.split(seeds)[2][:, 0] -= math.log(2)
    starts = np.repeat(best, n_starts, axis=0)
    split = index[1::3]
    starts[split, sources[split]] = seeds[n_starts + split]
    starts[index, replaced] = seeds[:n_starts]
    if model.equal_variance:
        model.split(starts)[1][:] = widths[0]
    return starts
