"""Residualise a data set's columns on the absorbed effects, and recover the effects."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fastreg._absorb.census import KEPT, Census, find_levels, take_census
from fastreg._absorb.components import (
    Linked,
    centre_components,
    pair_components,
    rank,
    with_singletons,
)
from fastreg._absorb.rows import Residualiser, Stack, unchanged
from fastreg._absorb.sums import LevelSums, summary_bytes, table_limit
from fastreg._absorb.system import solve_levels
from fastreg._data import (
    Absorbed,
    Basis,
    Block,
    Dataset,
    Effects,
    MemorySource,
    counted_sample,
    transformed,
)
from fastreg._engine import Engine
from fastreg._families import LINEAR, Family
from fastreg._fit import Absorption
from fastreg._solvers.conditioning import EPSILON, check_underflow
from fastreg._typing import Floats, Integers, Mask
from fastreg.exceptions import ConvergenceWarning

FAR = 1000.0  # stands for an infinite effect: its exponential is beyond float64
_FARTHEST = 1e9
NOT_CONVERGED = (
    "The absorbed effects did not converge, since their levels are connected by very few rows or "
    "by very unequal weights. The estimates may be inaccurate. Absorb fewer factors, or keep the "
    "well-connected levels."
)


@dataclass(frozen=True, eq=False)
class Within:
    raw: Dataset  # as it was read
    census: Census
    residualiser: Residualiser
    absorption: Absorption
    weights: Floats  # of each level
    squares: Floats  # of each column about its mean, before it is residualised
    noise: Floats  # the norm of the errors that residualising may leave in each column
    linked: Linked
    converged: bool

    @cached_property
    def data(self) -> Dataset:
        """The residualised rows. Dropped ones have no weight, and are not in the totals."""
        return self.through(self.residualiser)

    @property
    def stack(self) -> Stack:
        return self.residualiser.stack

    @property
    def basis(self) -> Basis:
        """For the terms of `data`."""
        return Basis(False, np.zeros(self.stack.terms.size))

    @property
    def warnings(self) -> list[Warning]:
        return [] if self.converged else [ConvergenceWarning(NOT_CONVERGED)]

    def r_squared(self, column: int, rss: float, tss: float) -> float:
        """Of what the effects leave of one of the stack's columns. NaN if they leave nothing."""
        return 1 - rss / tss if tss > self.noise[column] ** 2 else math.nan

    def through(self, transform: Callable[[Block], Block] | None) -> Dataset:
        data = transformed(self.raw, transform, len(self.noise))
        return Dataset(replace(data.schema, intercept=False), data.source, self.census.totals)

    def without(self, aliased: Mask) -> Within:
        """In which some of the stack's columns are exactly zero."""
        zeroed = self.residualiser.zeroed | aliased
        return replace(self, residualiser=replace(self.residualiser, zeroed=zeroed))

    def effects(self, combination: Floats) -> Absorbed:
        """Those of the stack's columns times a matrix, which has a column for each outcome.

        They go with the terms of `stack.terms`.
        """
        stack, alone = self.stack, self.census.singletons
        targets = np.empty((0, combination.shape[1]))
        if alone is not None:
            targets = (stack.of(alone).dense.to_array() - stack.shift) @ combination
        values = self.residualiser.effects @ combination
        return self.completed(values, targets, stack.shift[:, None] * combination)

    def completed(self, values: Floats, targets: Floats, shifts: Floats) -> Absorbed:
        """From the kept levels' effects, and the sum of effects that fits each singleton.

        Both lack the sum of `shifts`, which has a row for each of the stack's columns.
        """
        census, absorbed = self.census, self.census.rows.absorbed
        spans, n_kept = absorbed.spans, len(self.stack.terms.shift)
        n_kept *= self.stack.terms.degree == 1
        constant, origin = shifts[n_kept:].sum(axis=0), shifts[:n_kept].sum(axis=0)
        centre_components(values, self.weights, spans, self.linked)
        means = np.array([self.weights[s] @ values[s] / self.weights[s].sum() for s in spans])
        typical = np.zeros(means.shape)
        typical[0] = means.sum(axis=0) + constant
        for span, mean, centre in zip(spans, means, typical, strict=True):
            values[span] += centre - mean
            values[span][~census.present[span]] = centre
        infinite = census.sides != 0
        alone: Integers = np.empty((len(spans), 0), dtype=np.intp)
        if census.singletons is not None:
            alone = census.rows.levels(census.singletons)
        _fit_dropped(census, alone, values, targets + constant, infinite)
        components = with_singletons(self.linked, spans, alone, infinite)
        return replace(absorbed, effects=Effects(values, typical, origin, infinite, components))


def absorb(
    engine: Engine,
    data: Dataset,
    degree: int = 1,
    frequency: bool = False,
    family: Family = LINEAR,
    prepare: Callable[[Block], Block] = unchanged,
) -> Within:
    """Two passes, and more if levels are dropped. `prepare` may change y and the weights."""
    stack = Stack.around(prepare(counted_sample(data)), degree)
    width, limit = len(stack.shift), table_limit(data.source)
    if isinstance(data.source, MemorySource):
        data.source.keep_keys(engine.encoder)
    absorbed = find_levels(engine, data, width)
    read = transformed(data, None, width)
    census = take_census(engine, read, absorbed, family, frequency)
    rows, spans = census.rows, absorbed.spans

    def add(total: LevelSums, block: Block) -> None:
        block, levels = rows.open(block)
        total.add(rows.kernels, levels, stack.of(prepare(block)), stack.basis)

    start, size = partial(LevelSums, rows, width, limit), summary_bytes(rows, width, limit)
    work = 100 + 30 * width * len(spans)
    total = engine.fold(read.source, start, add, row_work=work, summary_bytes=size)
    if not np.isfinite(total.squares).all():
        data.refuse_non_finite()
    weights, sums, pairs = total.sums[:, 0].copy(), total.sums[:, 1:], total.matrices()
    weight, overall = weights[spans[0]].sum(), sums[spans[0]].sum(axis=0)
    check_underflow(total.squares[(total.squares > 0) | (overall != 0)])
    solution = solve_levels(spans, weights, pairs, sums, total.squares)
    squares = np.maximum(total.squares - overall * (overall / weight), 0.0)
    noise = solution.accuracy * np.sqrt(total.squares)
    noise += 8 * EPSILON * np.sqrt(weight) * np.abs(stack.shift)  # rounded before the shift

    present = [census.present[span] for span in spans]
    linked = {
        (a, b): pair_components(each, present[a], present[b]) for (a, b), each in pairs.items()
    }
    sizes = [int(np.count_nonzero(each)) for each in present]
    free = [factor for factor, is_nested in enumerate(census.nested) if not is_nested]
    n_singletons = 0 if census.singletons is None else census.singletons.n_rows
    absorption = Absorption(
        n_levels=tuple(sizes),
        rank=rank(range(len(sizes)), sizes, linked),
        cluster_rank=max(rank(free, sizes, linked), 1),
        n_singletons=n_singletons,
        n_alike=data.totals.n_rows - census.totals.n_rows - n_singletons,
    )
    if 1 in census.totals.n_keys.get("cluster", ()):
        raise ValueError("The rows that are kept lie in a single cluster, but two are needed.")
    zeroed = np.zeros(width, dtype=bool)
    residualiser = Residualiser(rows, stack, solution.effects, zeroed, prepare=prepare)
    found = weights, squares, noise, linked, solution.converged
    return Within(data, census, residualiser, absorption, *found)


def _fit_dropped(
    census: Census, levels: Integers, values: Floats, targets: Floats, infinite: Mask
) -> None:
    """In place, from the singletons' `levels`. Earlier drops depend on later ones, so go back."""
    rounds = np.where(census.sides[levels] == 0, census.rounds[levels], KEPT)
    own, when = levels[rounds.argmin(axis=0), np.arange(len(targets))], rounds.min(axis=0)
    is_far, alike = np.isinf(targets[:, 0]), np.flatnonzero(census.sides)
    infinite[own[is_far]] = True
    # Within a round, levels whose outcomes are alike come first.
    turns = np.concatenate([-2.0 * census.rounds[alike], 1 - 2.0 * when])
    order = np.argsort(turns, kind="stable")
    for turn in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1):
        if len(turn) and turn[0] < len(alike):  # these outweigh the other effects of their rows
            size = min(FAR + (len(levels) - 1) * np.abs(values).max(), _FARTHEST)
            values[alike[turn]] = size * census.sides[alike[turn], None]
            continue
        rows = turn - len(alike)
        others = values[levels[:, rows]].sum(axis=0) - values[own[rows]]
        far = np.sign(targets[rows]) * (FAR + np.abs(others))
        values[own[rows]] = np.where(is_far[rows, None], far, targets[rows] - others)
