"""The rows on which starts are compared, and the test for spikes: spurious narrow components."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fastreg._data import Block, BlockSource, Dataset, concatenate, spread
from fastreg._engine import Engine
from fastreg._engine.engine import Sum
from fastreg._mixture.likelihood import Likelihood, row_evidence, row_posterior
from fastreg._mixture.membership import log_softmax
from fastreg._mixture.model import Mixture
from fastreg._typing import Array, Floats, Integers, Mask

_FEWEST_GROUPS = 128  # in a sample; their rows are thinned if they are too many
_TIGHT = 0.01  # of the largest sigma
_NARROW = 0.1  # of the largest sigma: a small component so narrow may be there by chance
_ABSENT = 1e4  # taken from a log weight, to leave a component out
_ORDINARY = 4.0  # real components' sigmas often differ by such a factor, so it costs nothing
_GOLDEN = 0.6180339887498949  # its multiples modulo 1 are evenly spread, with no period


@dataclass(frozen=True, eq=False)
class SearchSample:
    """Rows of positive weight, in memory. Its units are its groups, if any, or else its rows."""

    block: Block
    likelihood: Likelihood
    share: float  # of all the rows

    @classmethod
    def of(cls, whole: Likelihood, block: Block, n_rows: int) -> SearchSample:
        """`block` holds some of the `n_rows` rows of `whole`."""
        inputs = whole.group_inputs
        if inputs is not None:
            groups, codes = np.unique(block.keys["group"][0], return_inverse=True)
            block, inputs = replace(block, keys={"group": (codes,)}), inputs[:, groups]
        engine, weight = whole.engine, float(block.row_weights().sum())
        likelihood = Likelihood(engine, BlockSource(block), whole.model, weight, inputs)
        return cls(block, likelihood, min(block.n_rows / n_rows, 1.0))

    @property
    def model(self) -> Mixture:
        return self.likelihood.model

    @property
    def n_units(self) -> int:
        inputs = self.likelihood.group_inputs
        return self.block.n_rows if inputs is None else inputs.shape[1]

    @property
    def _least_weight(self) -> float:
        return min(self.likelihood.row_weight, 1.0)

    def with_model(self, model: Mixture) -> SearchSample:
        return replace(self, likelihood=replace(self.likelihood, model=model))

    def thinned(self, max_rows: int) -> SearchSample:
        if (n_rows := self.block.n_rows) <= max_rows:
            return self
        block = _some_rows(max_rows / n_rows, self.n_units, self.likelihood.row_weight, self.block)
        return SearchSample.of(self.likelihood, block, round(n_rows / self.share))

    def drawn(
        self, max_rows: int, rng: np.random.Generator, shares: Floats | float = 1.0
    ) -> SearchSample:
        """About `max_rows` random rows. They stand for the given share of each unit."""
        block, chances = self.block, np.broadcast_to(shares, self.n_units)
        if block.keys:
            wanted = min(max_rows / self.by_row(chances).sum(), 1.0)
            of_groups = min(max(wanted, _FEWEST_GROUPS / chances.sum()), 1.0)
            rows = np.flatnonzero(self.by_row(_systematic(chances * of_groups, rng)))
            part = block.take(rows[_systematic(np.full(len(rows), wanted / of_groups), rng)])
        else:  # half of the draws go by weight, as in `draw_rows`
            sizes = (1 + block.row_weights() / self.likelihood.row_weight) / 2
            wanted = min(max_rows / (chances @ sizes), 1.0)
            if wanted == 1:
                sizes = np.maximum(sizes, 1.0)
            rows = np.flatnonzero(_systematic(chances * sizes * wanted, rng))
            part = block.take(rows)
            if block.weights is not None:
                times = np.maximum(1 / sizes[rows], chances[rows] * wanted)
                part = replace(part, weights=part.row_weights() * times)
        return replace(SearchSample.of(self.likelihood, part, 1), share=self.share * wanted)

    def by_row(self, by_unit: Array) -> Array:
        return by_unit.take(self.block.keys["group"][0], axis=-1) if self.block.keys else by_unit

    @cached_property
    def unit_weights(self) -> Floats:
        """How often each unit's term counts in the log-likelihood."""
        return np.ones(self.n_units) if self.block.keys else self.block.row_weights()

    @cached_property
    def unit_sizes(self) -> Floats:
        """The weight of each unit's rows."""
        weights = self.block.row_weights()
        if not self.block.keys:
            return weights
        return np.asarray(np.bincount(self.block.keys["group"][0], weights), dtype=np.float64)

    def posterior(self, params: Floats) -> tuple[Floats, Floats]:
        """Each unit's responsibilities and log-likelihood, under one mixture."""
        likelihood = self.likelihood
        if likelihood.group_inputs is None:
            both = row_posterior(likelihood.engine, self.model, params, self.block)
        else:
            both = likelihood.group_posterior(params)[:2]
        return both[0][0], both[1][0]

    def log_densities(self, params: Floats) -> Floats:
        """Each unit's log density under each component of one mixture."""
        block, engine = self.block, self.likelihood.engine
        by_row = row_evidence(engine, self.model, params, block)[0][0]
        if not block.keys:
            return np.asarray(by_row)
        groups = block.keys["group"][0]
        return np.array([np.bincount(groups, row) for row in by_row * block.row_weights()])

    def log_shares(self, params: Floats) -> Floats:
        """The logarithms of one mixture's responsibilities, however small they are."""
        model, inputs = self.model, self.likelihood.group_inputs
        inputs = model.membership.inputs(self.block) if inputs is None else inputs
        joint = self.log_densities(params)
        joint += model.membership.log_prior(model.split(params)[2], inputs)[0]
        return log_softmax(joint, axis=0)

    def degenerate(
        self, params: Floats, counts: Floats, whole: Likelihood | None = None
    ) -> Integers:
        """For each component: 0 if it is sound, 1 if too few rows support it, and 2 for a spike.

        `counts` are those of the sample, or of the likelihood `whole`.
        """
        model, likelihood = self.model, whole or self.likelihood
        _, sigma, gate = model.split(params)
        rows, width = counts / self._least_weight, sigma / sigma.max(axis=1, keepdims=True)
        few, spike = rows < 2 * (model.rank + 1), width < _TIGHT
        for start in np.flatnonzero((spike & ~few).any(axis=1)):
            # A row that is alone of its kind in the sample stands for others like it.
            once = 1 / self.share if whole else 1.0
            worth = np.where(self._copies == 1, once, 1 / self._copies)
            distinct = self.by_row(self.posterior(params[start, None])[0]) @ worth
            spike[start] &= np.minimum(distinct, rows[start]) < 10 * (model.rank + 1)
        n_rows = likelihood.source.n_rows - likelihood.n_masked
        suspect = (width < _NARROW) & (rows < 3 * self._chance_rows(n_rows)) & ~few & ~spike
        for start, k in zip(*np.nonzero(suspect), strict=True):
            pair = np.repeat(params[start, None], 2, axis=0)
            model.split(pair)[2][1, k, 0] -= _ABSENT
            gain = -np.diff(likelihood.moments(pair).log_likelihood)[0] / self._least_weight
            # Any `rank` rows determine a line, and the best of N lines gains about log N by chance.
            few[start, k] = gain < math.log(max(math.comb(n_rows, model.rank), 1))
        return np.where(spike | model.membership.is_flat(gate), 2, few)

    def narrowness_penalty(self, params: Floats, counts: Floats) -> Floats:
        """What each mixture's log-likelihood loses for components that are both small and narrow.

        The narrower a line, the more ways there are to place it, and a wide search finds one that
        some rows lie along by chance. This is the logarithm of that number: Occam's factor.
        """
        sigma, unit = self.model.split(params)[1], self._least_weight
        narrowness = np.log(sigma.max(axis=1, keepdims=True) / (_ORDINARY * sigma)).clip(min=0)
        small = counts / unit < self._chance_rows(self.block.n_rows)
        return np.asarray(unit * (self.model.rank + 1) * (small * narrowness).sum(axis=1))

    def _chance_rows(self, n_rows: int) -> float:
        """About the most rows that a search of `n_rows` finds along a narrow line by chance."""
        return (self.model.rank + 1) * max(10, 2 * math.log(n_rows))

    @cached_property
    def _copies(self) -> Integers:
        """How often each row occurs, by its y and an arbitrary combination of its terms."""
        block, model = self.block, self.model
        mix = np.sin(np.arange(1, model.basis.size + 1)) / np.sqrt(model.mean_square)
        combined = (block.dense.to_array() - model.basis.shift) * mix[: len(model.basis.shift)]
        keys = combined.sum(axis=1)
        if block.sparse is not None:
            keys += block.sparse.to_scipy() @ mix[model.basis.n_dense :]
        _, kinds, counts = np.unique(
            keys + 1j * np.asarray(block.y), return_inverse=True, return_counts=True
        )
        return np.asarray(counts[kinds])


def _systematic(chances: Floats, rng: np.random.Generator) -> Mask:
    """A draw with the given chances, whose size is within 1 of their sum, and at least 1."""
    order = rng.permutation(len(chances))
    edges = np.cumsum(np.minimum(chances[order], 1.0))
    drawn = np.empty(len(chances), dtype=bool)
    drawn[order] = np.diff(np.floor(edges / min(edges[-1], 1.0) + rng.random()), prepend=0) > 0
    return drawn


def draw_rows(engine: Engine, data: Dataset, max_rows: int) -> Block:
    """About `max_rows` rows of positive weight, as a copy. Groups stay whole where they can."""
    totals = data.totals
    if not totals.n_keys and not totals.weighted and totals.n_rows == data.source.n_rows:
        block = data.sample(max_rows)
        return block.take(np.arange(block.n_rows))
    n_groups = totals.n_keys["group"][0] if totals.n_keys else 0
    draw = partial(_some_rows, max_rows / totals.n_rows, n_groups, totals.weight / totals.n_rows)
    drawn = engine.collect(
        data.source, lambda block: Sum([draw(block)]), row_work=500, keys=bool(n_groups)
    )
    return concatenate(drawn.value)


def _some_rows(share: float, n_groups: int, row_weight: float, block: Block) -> Block:
    kept = block.is_counted()
    if block.keys:
        group_share = min(max(share, _FEWEST_GROUPS / n_groups), 1.0)
        kept &= block.keys["group"][0] * _GOLDEN % 1 < group_share
        share /= group_share
    rows = np.flatnonzero(kept)
    if block.weights is None or block.keys or share >= 1 or not len(rows):
        return block.take(rows[spread(len(rows), int(np.ceil(share * len(rows))))])
    # A few heavy rows can be a whole component, so half of the draws go by weight.
    chances = (1 + block.weights[rows].astype(np.float64) / row_weight) / 2
    edges = np.cumsum(chances)
    draws = np.arange(np.ceil(share * edges[-1]))
    points = (draws + draws * _GOLDEN % 1) * (edges[-1] / len(draws))
    drawn, times = np.unique(np.searchsorted(edges[:-1], points), return_counts=True)
    block = block.take(rows[drawn])
    return replace(block, weights=block.row_weights() * times / chances[drawn])
