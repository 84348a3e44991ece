"""Compare runs on the same rows: rank them, join those at one optimum, and stop the worse ones."""

from dataclasses import dataclass, replace

import numpy as np

from fastreg._mixture.likelihood import Likelihood
from fastreg._mixture.runs import LEAST_GAIN, Runs, iterate
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Mask

SAME = 0.05  # log-likelihoods this close, in rows' weights, belong to one optimum
_NEAR = 0.1  # runs this close, in sigmas and in logarithms, are on their way to one optimum
_MANY_ROWS = 16384
_STAGES = 5, 7, 10, 14  # iterations, after each of which the worse runs stop
_FEWEST = 4
_PATIENCE = 12  # a run goes on while so many steps like its last would reach the leader


@dataclass(frozen=True, eq=False)
class Race:
    sample: SearchSample
    max_iter: int
    whole: Likelihood | None = None  # if the runs are on all the rows, and not on the sample
    least_gain: float = LEAST_GAIN

    @property
    def likelihood(self) -> Likelihood:
        return self.whole or self.sample.likelihood

    def iterate(self, runs: Runs, n_iter: int) -> Runs:
        return iterate(self.likelihood, runs, min(n_iter, self.max_iter), self.least_gain)

    def is_moving(self, runs: Runs) -> Mask:
        return runs.is_moving(self.likelihood, self.least_gain)

    def gaps(self, runs: Runs, leader: Runs) -> Floats:
        """How far each run is below the leader, in rows' weights."""
        gaps = leader.log_likelihood[0] - runs.log_likelihood
        return np.asarray(gaps / self.likelihood.row_weight)

    def ranked(self, runs: Runs) -> Runs:
        """The sound ones first, by their likelihood less the penalty for chance lines."""
        flaws = self.sample.degenerate(runs.params, runs.counts, self.whole).max(axis=1)
        merit = runs.log_likelihood - self.sample.narrowness_penalty(runs.params, runs.counts)
        return runs[np.lexsort((-merit, flaws, np.isinf(merit)))]

    def matches(self, runs: Runs, one: Runs) -> Mask:
        """Which runs are at the same optimum as `one`, in any order of the components."""
        model, size = self.sample.model, self.sample.model.basis.size
        tied = np.abs(self.gaps(runs, one)) < SAME
        scale = np.ones(size)
        scale[: model.basis.n_dense] = model.mean_square[: model.basis.n_dense] ** 0.5
        coef, sigma, _ = model.split(runs.params)
        # Optima are further apart on many rows, where an iteration is also dearer.
        nearness = _NEAR * (2 if self.likelihood.source.n_rows > _MANY_ROWS else 1)
        near = np.ones(len(runs), dtype=bool)
        for own, width, count in zip(*model.split(one.params[0])[:2], one.counts[0], strict=True):
            ratios = np.abs(np.log(sigma / width)) + np.abs(np.log(runs.counts / count)) / 2
            lengths = (np.abs(coef - own) * scale).max(axis=2) / width
            if not (near := near & (np.maximum(ratios, lengths) < nearness).any(axis=1)).any():
                break
        moving = self.is_moving(runs) | self.is_moving(one)
        return np.asarray(np.where(moving, near, tied))

    def distinct(self, runs: Runs, limit: int) -> Runs:
        """The best `limit` runs that differ. Each takes the starts of those that match it."""
        runs = self.ranked(runs)
        kept: list[int] = []
        left, n_starts = np.ones(len(runs), dtype=bool), runs.n_starts.copy()
        while left.any() and len(kept) < limit:
            kept.append(first := int(left.argmax()))
            same = left & self.matches(runs, runs[first : first + 1])
            same[first] = True
            n_starts[first], left = runs.n_starts[same].sum(), left & ~same
        return replace(runs, n_starts=n_starts)[np.array(kept, dtype=np.intp)]

    def halve(self, runs: Runs, known: Runs | None = None, length: int = 1) -> Runs:
        """Successive halving, for optima that are not yet `known`."""
        limit, known = len(runs), runs[:0] if known is None else known
        for n_iter in _STAGES:
            limit = max(-(-2 * limit // 5), _FEWEST)
            runs = self.distinct(self._new(self.iterate(runs, length * n_iter), known), limit)
            if not self.is_moving(runs).any():
                break
        return runs

    def pursue(self, runs: Runs, n_iter: int, known: Runs, *, finish: bool = False) -> Runs:
        """Iterate the runs that are not at a `known` optimum, and may yet overtake the leader.

        With `finish`, those that cannot are taken to their optima too.
        """
        for _ in range(0, min(n_iter, self.max_iter), 3):
            if not self.is_moving(runs).any():
                break
            runs = self.distinct(self._new(self.iterate(runs, 3), known), len(runs))
            if len(runs) and not finish:
                leader = self.ranked(Runs.joined(known[:1], runs[:1]))
                reach = _PATIENCE * np.abs(runs.gain) / self.likelihood.row_weight
                runs = runs[~self.is_moving(runs) | ~(self.gaps(runs, leader) > reach + 1)]
        return runs

    def _new(self, runs: Runs, known: Runs) -> Runs:
        """The runs that match no known optimum. The starts of the others are added to its own."""
        for index in range(len(known)):
            one = known[index : index + 1]
            same = self.matches(runs, one) & ~(self.gaps(runs, one) < -1)
            known.n_starts[index] += runs.n_starts[same].sum()
            runs = runs[~same]
        return runs
