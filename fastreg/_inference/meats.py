"""The meat of the sandwich for each of several residuals on the same terms, from one pass."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Basis, Block, Dataset
from fastreg._engine import Engine
from fastreg._engine.engine import Summaries
from fastreg._engine.keyed import ScoredBlock, SplitRows
from fastreg._engine.passes import Weighting, gram, is_small_table, keyed_sums, row_work
from fastreg._inference.sandwich import (
    MOST_SERIES_TERMS,
    left_by_leverage,
    score_shape,
)
from fastreg._inference.scores import Series
from fastreg._typing import Floats

_MOST_TABLE_BYTES = 256 << 20  # of the clusters' sums. More take a pass for each share of them.


@dataclass(frozen=True, eq=False)
class Scores:
    """As much of some fits as their scores need, since a Dask task carries it."""

    engine: Engine
    basis: Basis
    count: int
    slopes: Callable[[Block], Floats]  # each w r, of shape (count, n_rows)
    # For HC2 and HC3: S in the leverage w xᵀ S x. One for all the residuals, or one for each.
    inverses: Sequence[Floats] = ()

    @property
    def work(self) -> float:
        return self.count * row_work(self.basis)

    def of(self, block: Block, chosen: slice = slice(None)) -> ScoredBlock:
        return ScoredBlock(self.engine.kernels, block, self.basis, 0.0, self.slopes(block)[chosen])


def sum_meats(scores: Scores, data: Dataset, parameters: Mapping[str, Any]) -> list[Floats]:
    """Those of the `cov_type` among an estimator's parameters, without the factors in n − p."""
    cov_type, frequency = parameters["cov_type"], parameters["weight_kind"] == "frequency"
    with np.errstate(invalid="ignore", over="ignore"):
        if cov_type == "cluster":
            meats = _by_cluster(scores, data)
        elif cov_type == "HAC":
            meats = _over_time(scores, data, int(parameters["hac_lags"]), frequency)
        else:
            meats = _by_row(scores, data, cov_type, frequency)
    if not all(math.isfinite(meat.trace()) for meat in meats):
        data.refuse_non_finite()
    return meats


def _by_row(scores: Scores, data: Dataset, cov_type: str, frequency: bool) -> list[Floats]:
    engine, basis = scores.engine, scores.basis

    def weigh(block: Block) -> Weighting:
        squares, weights = scores.slopes(block), block.row_weights()
        with np.errstate(over="ignore", invalid="ignore"):
            squares *= squares
            if frequency:  # w rows, each with a w-th of the slope
                squares /= np.where(weights > 0, weights, 1.0)
                weights = np.sign(weights)
            if cov_type in ("HC2", "HC3"):
                project = partial(engine.kernels.project, block, basis, np.empty((0, basis.size)))
                leverage = weights * np.array([project(each)[1] for each in scores.inverses])
                squares /= left_by_leverage(leverage, cov_type) ** (1 + (cov_type == "HC3"))
        return Weighting(squares, squares[:0])

    return gram(engine, data.source, basis, weigh, weights=scores.count)[0].matrices()


def _by_cluster(scores: Scores, data: Dataset) -> list[Floats]:
    n_keys, basis = data.totals.n_keys["cluster"], scores.basis
    one = score_shape(basis, 1, is_small_table(n_keys, basis.size))
    n_cells = min(math.prod(n_keys), data.totals.n_rows)
    step, meats = max(_MOST_TABLE_BYTES // (8 * n_cells * max(one.width, 1)), 1), []
    for first in range(0, scores.count, step):
        count = min(step, scores.count - first)
        scored = partial(scores.of, chosen=slice(first, first + count))
        shape = replace(one, n_outputs=count)
        total = keyed_sums(scores.engine, data.source, scored, shape, n_keys, work=scores.work)
        cells, table = total.result()
        for k in range(count):
            dense = np.ascontiguousarray(table.dense[:, k * one.width : (k + 1) * one.width])
            rest = (
                None if table.rest is None else table.rest[:, k * one.n_rest : (k + 1) * one.n_rest]
            )
            sums, meat = SplitRows(dense, rest), one.zero_gram()
            sums.add_gram(meat, (-1) ** (len(n_keys) - 1) * len(cells) / (len(cells) - 1))
            if len(n_keys) == 2:
                for places, size in zip(np.divmod(cells, n_keys[1]), n_keys, strict=True):
                    sums.summed(places, size).add_gram(meat, size / (size - 1))
            meats.append(meat)
    return meats


class _EachSeries(Summaries[Series]):
    def add(self, rows: ScoredBlock) -> None:
        with np.errstate(invalid="ignore", over="ignore"):
            for series, slope in zip(self, rows.slope, strict=True):
                series.add(replace(rows, slope=slope[None]))


def _over_time(scores: Scores, data: Dataset, lags: int, frequency: bool) -> list[Floats]:
    engine, shape = scores.engine, score_shape(scores.basis, 1, scores.basis.n_sparse <= 8 * lags)

    def start() -> _EachSeries:
        return _EachSeries(Series(shape, lags, frequency) for _ in range(scores.count))

    def of_block(block: Block) -> _EachSeries:
        (series := start()).add(scores.of(block))
        return series

    if max(shape.size * math.sqrt(scores.count), lags) <= MOST_SERIES_TERMS:
        total = engine.collect(data.in_order(), of_block, row_work=scores.work)
    else:
        total = engine.accumulate(data.in_order(), scores.of, start, row_work=scores.work)
    return [series.result() for series in total]
