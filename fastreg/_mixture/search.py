"""Find the best optimum on a sample: short EM runs from many starts, then split and merge."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastreg._mixture.climb import Runs, iterate
from fastreg._mixture.sample import SearchSample
from fastreg._mixture.starts import random_starts, rearrangements
from fastreg._typing import Floats

SAME = 0.05  # log-likelihoods this close, in rows' weights, belong to one optimum
CLOSE = 5.0  # a gap on the sample that all the rows may reverse
_STAGES = ((5, 3), (8, 3), (12, 1))  # iterations, and the factor by which the starts are then cut
_CONSENSUS = 5  # where so many starts agree, only more rows will show anything new
_FIRST_ROWS = 1024
_FINALISTS = 6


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
        starts = random_starts(small, self.pooled, self.n_starts, self.n_components, self.rng)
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
            starts = rearrangements(sample, self.pooled, best.params, n_moves, self.rng)
            runs = Runs.joined(best, runs[1:], self._short_runs(sample, starts))
            runs = self._distinct(sample, runs)
            change = abs(runs.log_likelihood[0] - best.log_likelihood[0])
            failures = 0 if change > sample.likelihood.row_weight else failures + 1
            if failures == most_failures:
                break
        return runs
