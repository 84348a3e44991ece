"""Random starts, and new components that are fitted to a few random rows."""

import math
from dataclasses import replace

import numpy as np

from fastreg._kernels.mixture import Moments
from fastreg._mixture.likelihood import row_evidence
from fastreg._mixture.membership import Local
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers

_NARROWEST = 0.02  # of the parent's sigma
_BATCH_VALUES = 1 << 18


def random_starts(
    sample: SearchSample, pooled: Floats, n_starts: int, n_components: int, rng: np.random.Generator
) -> Floats:
    """Equal weights, and components of all widths. `pooled` is the fit of one component."""
    model, parents = sample.model, np.zeros(n_starts * n_components, dtype=np.intp)
    seeds = new_components(sample, pooled[0], np.ones((1, sample.n_units)), parents, rng)
    starts = seeds.reshape(n_starts, n_components, -1)
    coef, sigma, gate = model.split(starts)
    gate[..., 0] = 0.0
    # Equal widths favour no line; unequal ones find a tight component inside a wide one.
    alike = slice(None, None, 1 if model.equal_variance else 2)
    sigma[alike] = sigma[alike].max(axis=1, keepdims=True)
    # Few rows cannot determine many coefficients, so some starts stay near the pooled fit.
    if model.rank > 4:
        centre, spread, _ = model.split(pooled[0])
        coef[::2] = centre + 0.2 * (coef[::2] - centre)
        sigma[::2] = spread
        if model.basis.intercept:
            shifts = 0.5 * spread * rng.normal(size=sigma[::2].shape)
            coef[::2, :, 0] += shifts / model.mean_square[0] ** 0.5
    return starts


def new_components(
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
    if model.outliers:  # a gross error would outweigh the drawn units, however small its share
        gross = row_evidence(engine, model, parents[None], block)[1]
        assert gross is not None
        by_row = by_row * (1 - gross[:, chosen] * (by_row < 1))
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
