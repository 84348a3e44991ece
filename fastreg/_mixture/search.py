"""Find the best optimum: random starts on a few rows, then moves that are judged on many.

The effort follows the difficulty. Where the components are well apart and the starts agree, there
are no moves. Otherwise the leader is improved level by level and split by split; then rounds of new
starts and random moves, each on other rows, look for optima of other shapes. Where the groups are
few, simulated annealing moves them between the components.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastreg._engine.progress import show_stage
from fastreg._mixture.levels import Levels
from fastreg._mixture.moves import Merges, Splits, promising_moves, random_moves
from fastreg._mixture.partitions import annealed_starts
from fastreg._mixture.race import Race
from fastreg._mixture.runs import Runs
from fastreg._mixture.sample import SearchSample
from fastreg._mixture.seeds import random_starts
from fastreg._typing import Floats

_STARTS_PER_COMPONENT = 12
_START_WORK = 1e8  # of one EM step of all the starts; costly models get fewer, and rely on splits
_FEWEST_STARTS = 6
_FIRST_ROWS = 1024
_CONSENSUS = 5  # starts that agree
_DECISIVE = 10  # a lead on the first rows that the others are unlikely to reverse
_APART = 0.4  # the `Merges.least_worth` of components that are well apart
_NEAR_MISS = 15  # a level's move that loses less may gain once the other parameters adapt
_FEW_ROWS = 8192  # up to here, a run on all the rows costs little more than one on a sample
_MOST_ITERATIONS = 150
_LEAST_GAIN_IF_TINY = 1e-6
_MOST_OPTIMA = 12
_MOST_ANNEALINGS = 3
_FEWEST_ROUNDS = 4  # before a collapsed component is accepted


@dataclass(frozen=True, eq=False)
class Plan:
    sample: SearchSample  # the one that every fit draws
    pooled: Floats  # the fit of one component
    n_components: int
    n_init: int | None
    max_iter: int
    rng: np.random.Generator

    @property
    def first_rows(self) -> int:
        return max(_FIRST_ROWS, 40 * self.n_components * (self.sample.model.rank + 1))

    @property
    def is_tiny(self) -> bool:
        """Whether iterations are cheap, and no further rows will correct a choice."""
        return self.sample.share == 1 and self.sample.block.n_rows <= _FIRST_ROWS

    @property
    def usual_starts(self) -> int:
        basis, n_rows = self.sample.model.basis, min(self.first_rows, self.sample.block.n_rows)
        row_work = 100 + (basis.n_dense + min(basis.n_sparse, 12)) ** 2 / 2
        affordable = _START_WORK / (n_rows * self.n_components * row_work)
        most = _STARTS_PER_COMPONENT * (self.n_components + 2 * self.is_tiny)
        return int(np.clip(affordable, _FEWEST_STARTS, most))

    @property
    def n_starts(self) -> int:
        return self.n_init or self.usual_starts

    def race(self, sample: SearchSample) -> Race:
        return Race(sample, self.max_iter)

    def random_runs(self, sample: SearchSample, count: int) -> Runs:
        return Runs.at(random_starts(sample, self.pooled, count, self.n_components, self.rng), 1)

    def first_runs(self) -> tuple[Runs, bool]:
        """The best distinct runs from random starts, and whether they leave no doubt."""
        small, n_starts = self.sample.thinned(self.first_rows), self.n_starts
        show_stage(small.likelihood.engine.progress, f"search, {n_starts:,} starts")
        race = self.race(small)
        runs = race.halve(self.random_runs(small, n_starts), length=1 + self.is_tiny)
        best = runs[:1]
        is_clear = self.n_components == 1 or (
            best.n_starts[0] >= max(min(_CONSENSUS, n_starts), n_starts // 8, 2)
            and (race.gaps(runs[1:], best) > _DECISIVE).all()
            and not small.degenerate(best.params, best.counts).any()
            and Merges.of(small, best.params).least_worth > _APART
        )
        return runs, bool(is_clear)


class Search:
    """The search on a sample that is as large as memory allows, and often all the rows."""

    def __init__(self, plan: Plan, sample: SearchSample, first: Runs) -> None:
        self._plan, self._sample, self._race = plan, sample, plan.race(sample)
        self._levels = Levels.of(sample, plan.rng)
        self._effort = plan.n_starts / plan.usual_starts
        self._is_cheap = sample.block.n_rows <= _FEW_ROWS
        self._first, self._optima = first, first[:0]

    def run(self) -> Runs:
        """The distinct optima, the best first."""
        self._show("search, best starts")
        self._admit(self._first[: math.ceil(2 * max(self._effort, 1) ** 0.5)], self._is_cheap)
        is_settled = self._improve()
        is_confirmed = self._optima.n_starts[0] > 1 or not self._is_cheap
        if not (is_settled and is_confirmed) or self._effort > 1 or self._plan.is_tiny:
            self._run_rounds()
        self._anneal()
        return self._optima

    def _run_rounds(self) -> None:
        # The rounds in a row that may find nothing, and the agreeing starts that spare one.
        patience, n_agreeing = (6.0, 8.0) if self._is_cheap else (4.5, 2.0)
        patience, n_agreeing = patience * self._effort**0.75, n_agreeing * max(self._effort, 1)
        failures = 0
        for index in range(max(math.ceil(2 * patience), _FEWEST_ROUNDS)):
            self._show(f"search, round {index + 1}")
            leader = self._optima[:1]
            runs = self._explore(on_all=self._is_cheap and index % 3 == 1)
            self._admit(runs[: 2 + self._is_cheap], self._is_cheap or len(self._optima) == 1)
            failures += 1
            if self._has_replaced(leader):
                self._improve()
                failures = 0 if abs(self._race.gaps(leader, self._optima)[0]) > 0.5 else failures
            is_spent = failures and failures + self._optima.n_starts[0] / n_agreeing >= patience
            if is_spent and (index + 1 >= _FEWEST_ROUNDS or self._is_sound()):
                break

    def _anneal(self) -> None:
        """Add the best partitions of the groups, until several chains agree on the leader."""
        for _ in range(math.ceil(_MOST_ANNEALINGS * self._effort)):
            leader = self._optima[:1]
            starts = annealed_starts(self._sample.likelihood, leader, 12, self._plan.rng)
            if not len(starts):
                break
            self._show("search, partitions of the groups")
            before = self._optima.n_starts[0]
            self._add(self._race.distinct(self._race.iterate(starts, 2), 4))
            if self._has_replaced(leader):
                before = 0
                self._improve()
            if self._optima.n_starts[0] - before >= _CONSENSUS * self._effort:
                break

    def _show(self, title: str) -> None:
        show_stage(self._sample.likelihood.engine.progress, title)

    def _is_sound(self) -> bool:
        return not self._sample.degenerate(self._optima.params[:1], self._optima.counts[:1]).any()

    def _has_replaced(self, leader: Runs) -> bool:
        return not self._race.matches(leader, self._optima[:1])[0]

    def _explore(self, on_all: bool) -> Runs:
        """The best new runs on random rows, from random starts and from moves of the leader.

        Each round's rows favour other optima by chance, which varies what the rounds find.
        """
        plan, rows, n_rows = self._plan, self._sample, 3 * self._plan.first_rows // 2
        if rows.block.n_rows > 1.2 * n_rows and not on_all:
            rows = rows.drawn(n_rows, plan.rng)
        n_starts = min(plan.usual_starts, plan.n_starts, _STARTS_PER_COMPONENT * plan.n_components)
        race, count = plan.race(rows), max(n_starts // 3, 3)
        known = race.iterate(Runs.at(self._optima.params[:3]), 16)
        moves = Runs.at(random_moves(rows, plan.pooled, known.params[:1], count, plan.rng))
        runs = race.halve(
            Runs.joined(plan.random_runs(rows, count), moves), known, 1 + plan.is_tiny
        )
        self._optima.n_starts[: len(known)] += known.n_starts
        return runs

    def _admit(self, runs: Runs, finish: bool) -> None:
        """Take runs from other rows to their optima on these, with their rare levels set right."""
        plan, sample, runs = self._plan, self._sample, runs.restarted()
        if len(self._levels):
            runs = self._race.pursue(runs, 1, self._optima, finish=True).restarted()
            for params in runs.params[:, None]:
                rare = sample.block.n_rows / 8
                steps, gains = self._levels.alternatives(params, plan.pooled, plan.rng, rare)
                sample.model.split(params)[0][:] += steps[gains > 0].sum(axis=0)
        self._add(runs, finish)

    def _add(self, runs: Runs, finish: bool = False) -> None:
        runs = self._race.pursue(runs, _MOST_ITERATIONS, self._optima, finish=finish)
        self._optima = self._race.distinct(Runs.joined(self._optima, runs), _MOST_OPTIMA)
        # EM all but stops on a plateau, which may yet lead to a collapsed component.
        strict = replace(self._race, least_gain=_LEAST_GAIN_IF_TINY)
        for _ in range(3):
            if self._plan.is_tiny and strict.is_moving(self._optima)[0]:
                leader = strict.iterate(self._optima[:1], _MOST_ITERATIONS // 2)
                self._optima = self._race.distinct(
                    Runs.joined(leader, self._optima[1:]), _MOST_OPTIMA
                )
        if self._sample.share == 1:
            self._sample.likelihood.engine.show_loss(-self._optima.log_likelihood[0])

    def _improve(self) -> bool:
        """Make the moves that promise a gain, until none does.

        Returns whether the components are well apart, and none of them would gain by a split.
        """
        plan, sample = self._plan, self._sample
        for _ in range(2 * plan.n_components + 2):
            leader = self._optima[:1]
            splits = Splits.of(sample, leader.params, plan.rng)
            merges = Merges.of(sample, leader.params)
            moves = promising_moves(sample, leader.params, splits, merges)
            self._add(Runs.at(np.vstack([moves, self._level_moves(leader.params)])))
            if not self._has_replaced(leader):
                break
        return not splits.gains.any() and merges.least_worth > _APART

    def _level_moves(self, best: Floats) -> Floats:
        """Starts with one of the best moves of a level each, and one with all that gain."""
        steps, gains = self._levels.alternatives(best, self._plan.pooled, self._plan.rng)
        chosen = steps[gains > -_NEAR_MISS * self._sample.likelihood.row_weight][:3]
        if np.count_nonzero(gains > 0) > 1:
            chosen = np.vstack([chosen, steps[gains > 0].sum(axis=0)[None]])
        starts = np.repeat(best, len(chosen), axis=0)
        self._sample.model.split(starts)[0][:] += chosen
        return starts
