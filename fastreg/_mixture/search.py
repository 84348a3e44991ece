"""Find the best optimum on a sample: short EM runs from many starts, then split and merge."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastreg._kernels.mixture import Moments
from fastreg._mixture.climb import Runs, iterate
from fastreg._mixture.likelihood import row_evidence
from fastreg._mixture.membership import Local
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers

SAME = 0.05  # log-likelihoods this close, in rows' weights, belong to one optimum
CLOSE = 5.0  # a gap on the sample that all the rows may reverse
_STAGES = ((5, 3), (8, 3), (12, 1))  # iterations, and the factor by which the starts are then cut
_CONSENSUS = 5  # where so many starts agree, only more rows will show anything new
_FIRST_ROWS = 1024
_FINALISTS = 6
_NARROWEST = 0.02  # of the parent's sigma
_BATCH_VALUES = 1 << 18


def gaps_to_best(sample: SearchSample, runs: Runs) -> Floats:
    """How far the first run is from each, in rows' weights."""
    gaps = np.abs(runs.log_likelihood[0] - runs.log_likelihood)
    return np.asarray(gaps / sample.likelihood.row_weight)


@dataclass(frozen=True, eq=False)
class MultiStart:
    pooled: Floats  # the fit of one component
    n_components: int
    n_starts: int
    effort: int  # multiplies the iterations, and the rounds of moves that may fail
    max_iter: int
    rng: np.random.Generator

    def run(self, sample: SearchSample) -> tuple[Runs, int]:
        """The distinct runs, the best first, and how many starts agree on that one.

        Most of the work is done on part of the sample; the whole shows the small components.
        """
        size = self.n_components * (sample.model.rank + 1)
        small = sample.thinned(max(_FIRST_ROWS, 40 * size))
        starts = _random_starts(small, self.pooled, self.n_starts, self.n_components, self.rng)
        first = self._short_runs(small, starts)
        n_agreeing = np.count_nonzero(gaps_to_best(small, first) <= 2 * SAME)
        if small is not sample and n_agreeing >= _CONSENSUS:
            runs = self._distinct(small, first)
        else:  # those that stopped early may agree, or be best
            first = self._iterate(small, first, 25)
            runs = self._rearrange(small, first, self.effort + self.n_components // 4)
        before = after = runs[:3]
        if small is not sample:
            after = self._iterate(sample, Runs.at(before.params), 12)
            runs = self._rearrange(sample, after, self.effort)
        # A close run that stopped early may be converging to the same optimum.
        n_close = np.count_nonzero(gaps_to_best(sample, runs) < CLOSE)
        runs = Runs.joined(self._iterate(sample, runs[:n_close], 25), runs[n_close:])
        runs = self._distinct(sample, runs)

        # A start agrees if it reached, on its own rows, an optimum that led to the final one.
        tolerance = 2 * SAME if small is sample else 1.0
        led_to_best = gaps_to_best(sample, Runs.joined(runs[:1], after))[1:] < tolerance
        origins = before.log_likelihood[led_to_best]
        gaps = np.abs(first.log_likelihood[:, None] - origins) / small.likelihood.row_weight
        return runs, max(int((gaps <= 2 * SAME).any(axis=1).sum()), 1)

    def _iterate(self, sample: SearchSample, runs: Runs, n_iter: int) -> Runs:
        return iterate(sample.likelihood, runs, min(n_iter * self.effort, self.max_iter))

    def _short_runs(self, sample: SearchSample, starts: Floats) -> Runs:
        """All the starts, the best first. The worse ones stop early."""
        runs, stopped = Runs.at(starts), []
        for n_iter, thinning in _STAGES:
            runs = self._rank(sample, self._iterate(sample, runs, n_iter))
            n_kept = -(-len(runs) // thinning)
            stopped.append(runs[n_kept:])
            runs = runs[:n_kept]
        # A start that stopped early may yet end in a spike, so it cannot rank first.
        return Runs.joined(runs, *stopped[::-1])

    def _rank(self, sample: SearchSample, runs: Runs) -> Runs:
        flaws = sample.degenerate(runs.params, runs.counts).max(axis=1)
        penalised = runs.log_likelihood - sample.narrowness_penalty(runs.params, runs.counts)
        return runs[np.lexsort((-penalised, flaws, np.isinf(penalised)))]

    def _distinct(self, sample: SearchSample, runs: Runs) -> Runs:
        runs, kept = self._rank(sample, runs), [0]
        values, same = runs.log_likelihood, SAME * sample.likelihood.row_weight
        for index in range(1, len(runs)):
            if len(kept) < _FINALISTS and same < abs(values[index] - values[kept[-1]]) < np.inf:
                kept.append(index)
        return runs[np.array(kept)]

    def _rearrange(self, sample: SearchSample, runs: Runs, most_failures: int) -> Runs:
        """The best distinct runs, once so many rounds in a row have found no better one."""
        runs, failures = self._distinct(sample, runs), 0
        n_moves = min(self.n_starts, 6 * self.n_components + 24 * (self.effort - 1))
        for _ in range(3 * self.n_components + most_failures):
            best = self._iterate(sample, runs[:1], 12)
            starts = _rearrangements(sample, self.pooled, best.params, n_moves, self.rng)
            runs = Runs.joined(best, runs[1:], self._short_runs(sample, starts))
            runs = self._distinct(sample, runs)
            change = abs(runs.log_likelihood[0] - best.log_likelihood[0])
            failures = 0 if change > sample.likelihood.row_weight else failures + 1
            if failures == most_failures:
                break
        return runs


def _random_starts(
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


def _rearrangements(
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
