"""Where EM starts: at lines through a few random rows, and at rearrangements of a good mixture."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from fastreg._kernels.mixture import Moments
from fastreg._mixture.membership import Local
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers

_NARROWEST = 0.02  # of the parent's sigma
_BATCH_VALUES = 1 << 18


def random_starts(
    sample: SearchSample, pooled: Floats, n_starts: int, n_components: int, rng: np.random.Generator
) -> Floats:
    """Equal weights, and components of all widths. `pooled` is the fit of one component."""
    parents = np.zeros(n_starts * n_components, dtype=np.intp)
    seeds = _new_components(sample, pooled[0], np.ones((1, sample.n_units)), parents, rng)
    starts = seeds.reshape(n_starts, n_components, -1)
    _, sigma, gate = sample.model.split(starts)
    gate[..., 0] = 0.0
    # Equal widths favour no line; unequal ones find a tight component inside a wide one.
    alike = slice(None, None, 1 if sample.model.equal_variance else 2)
    sigma[alike] = sigma[alike].max(axis=1, keepdims=True)
    return starts


def rearrangements(
    sample: SearchSample, pooled: Floats, best: Floats, n_starts: int, rng: np.random.Generator
) -> Floats:
    """Split and merge: one component gives up its rows to the others, and starts again elsewhere.

    It takes some of another component's rows, which may start again too, or the worst-fitted ones.
    """
    model, n_components = sample.model, best.shape[1]
    responsibilities, fit = (values[0] for values in sample.posterior(best))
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

    seeds = _new_components(sample, parents, pools, np.concatenate([sources, sources]), rng)
    model.split(seeds)[2][:, 0] -= math.log(2)
    starts = np.repeat(best, n_starts, axis=0)
    split = index[1::3]
    starts[split, sources[split]] = seeds[n_starts + split]
    starts[index, replaced] = seeds[:n_starts]
    if model.equal_variance:
        model.split(starts)[1][:] = widths[0]
    return starts


def _new_components(
    sample: SearchSample, parents: Floats, pools: Floats, chosen: Integers, rng: np.random.Generator
) -> Floats:
    """For each chosen parent, a fit to a few units, drawn with the probabilities in its `pools`."""
    batch = max(_BATCH_VALUES // (sample.block.n_rows + sample.model.basis.size**2), 1)
    chances = pools
    if not sample.block.keys:  # heavy rows are drawn more often, as their copies would be
        chances = pools * (1 + sample.block.row_weights() / sample.likelihood.row_weight)
    cumulative = np.cumsum(chances / chances.sum(axis=1, keepdims=True))
    batches = (chosen[first : first + batch] for first in range(0, len(chosen), batch))
    return np.vstack([_fit_few(sample, parents, pools, cumulative, part, rng) for part in batches])


def _fit_few(
    sample: SearchSample,
    parents: Floats,
    pools: Floats,
    cumulative: Floats,
    chosen: Integers,
    rng: np.random.Generator,
) -> Floats:
    model, block, n_units, n_seeds = sample.model, sample.block, sample.n_units, len(chosen)
    membership, seeds = model.membership, parents[chosen]
    # Some subsets just determine a line. The others are larger, and shrink towards the pool.
    fewest = math.ceil(model.rank * (1 if model.has_scale else 3) * n_units / block.n_rows)
    exact = rng.random(n_seeds) < (0.5 if model.rank > 4 else 0.8)
    sizes = np.where(exact, fewest, fewest + rng.choice(2 * fewest + 1, n_seeds))
    background = np.where(exact, 1e-4, 0.1) * fewest / pools.sum(axis=1)[chosen]
    given = pools[chosen] * background[:, None]
    owners = np.repeat(np.arange(n_seeds), sizes)
    drawn = np.searchsorted(cumulative, chosen[owners] + rng.random(len(owners))) % n_units
    given[owners, drawn] = 1.0

    inputs = membership.inputs(block) if isinstance(membership, Local) else None
    local = np.flatnonzero(rng.random(n_seeds) < (0.0 if inputs is None else 0.7))
    if inputs is not None:
        centres = drawn[np.cumsum(sizes)[local] - 1]
        given[local] = 1e-6 * given[local] + _neighbourhoods(sample, inputs, centres, rng)

    engine, components = sample.likelihood.engine, model.components(seeds[None])
    moments = Moments.zeros(components.coef.shape, engine.kernels.zeros)
    by_row = sample.by_row(given)[None]
    engine.mixture_kernels.add_given_moments(moments, block, model.basis, components, by_row)
    coef, sigma, gate = model.split(seeds)
    fitted_coef, fitted_sigma = replace(model, equal_variance=False).regress(seeds[None], moments)
    coef[:] = fitted_coef[0]
    if model.has_scale:
        sigma *= _NARROWEST ** rng.random(n_seeds)
        sigma[local] = fitted_sigma[0, local]
        np.maximum(sigma, model.floor.max(), out=sigma)
    if inputs is not None and len(local):
        sums = membership.moments(gate[local], inputs, given[local] * block.row_weights(), gate)
        gate[local, 1:] = membership.maximise(gate[local], sums)[:, 1:]
    return seeds


def _neighbourhoods(
    sample: SearchSample, inputs: Floats, centres: Integers, rng: np.random.Generator
) -> Floats:
    """For each centre, which rows are among its nearest in X and y together."""
    y = np.asarray(sample.block.y, dtype=np.float64)
    points = np.vstack([inputs, (y - y.mean()) / (y.std() or 1.0)])
    distance = np.square(points).sum(axis=0) - 2 * points[:, centres].T @ points
    sizes = len(y) * rng.uniform(0.02, 0.2, len(centres)) + 2 * (len(points) + sample.model.rank)
    ranks = np.minimum(sizes.astype(np.intp), len(y) - 1)
    return np.asarray(distance <= np.sort(distance)[np.arange(len(centres)), ranks, None], float)
