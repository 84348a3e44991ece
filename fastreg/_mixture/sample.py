"""The rows on which starts are compared, and the test for spikes: spurious narrow components."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fastreg._data import Block, BlockSource, Dataset, concatenate, spread
from fastreg._engine import Engine
from fastreg._engine.engine import Sum
from fastreg._mixture.likelihood import Likelihood, row_posterior
from fastreg._mixture.model import Mixture
from fastreg._typing import Floats, Integers, Mask

_FEWEST_GROUPS = 128  # in a sample; their rows are thinned if they are too many
_TIGHT = 0.01  # of the largest sigma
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
        engine, weight = whole.engine.unwatched(), float(block.row_weights().sum())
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
    def many_rows(self) -> int:
        """A component with this many rows is too large to be a chance alignment."""
        return 10 * (self.model.rank + 1)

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

    def by_row(self, by_unit: Floats) -> Floats:
        return by_unit.take(self.block.keys["group"][0], axis=-1) if self.block.keys else by_unit

    def posterior(self, params: Floats) -> tuple[Floats, Floats]:
        """Each unit's responsibilities, and its log-likelihood for each of its rows."""
        likelihood = self.likelihood
        if likelihood.group_inputs is None:
            return row_posterior(likelihood.engine, self.model, params, self.block)
        responsibilities, log_likelihood, _ = likelihood.group_posterior(params)
        sizes = np.bincount(self.block.keys["group"][0], self.block.row_weights())
        return responsibilities, log_likelihood / sizes

    def degenerate(self, params: Floats, counts: Floats, *, of_all: bool = False) -> Integers:
        """For each component: 0 if it is sound, 1 if it holds too few rows, and 2 for a spike.

        `counts` are those of the sample or, with `of_all`, of all the rows.
        """
        model = self.model
        _, sigma, gate = model.split(params)
        few = counts / self._least_weight < 2 * (model.rank + 1)
        spike: Mask = sigma < _TIGHT * sigma.max(axis=1, keepdims=True)
        for start in np.flatnonzero((spike & ~few).any(axis=1)):
            # A row that is alone of its kind in the sample stands for others like it.
            once = 1 / self.share if of_all else 1.0
            worth = np.where(self._copies == 1, once, 1 / self._copies)
            distinct = self.by_row(self.posterior(params[start, None])[0][0]) @ worth
            spike[start] &= distinct < self.many_rows
        return np.where(spike | model.membership.is_flat(gate), 2, few)

    def narrowness_penalty(self, params: Floats, counts: Floats) -> Floats:
        """What each mixture's log-likelihood loses for components that are both small and narrow.

        The narrower a line, the more ways there are to place it, and a wide search finds one that
        some rows lie along by chance. This is the logarithm of that number: Occam's factor.
        """
        sigma, unit = self.model.split(params)[1], self._least_weight
        narrowness = np.log(sigma.max(axis=1, keepdims=True) / (_ORDINARY * sigma)).clip(min=0)
        small = counts / unit < self.many_rows
        return np.asarray(unit * (self.model.rank + 1) * (small * narrowness).sum(axis=1))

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
