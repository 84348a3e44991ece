"""What the penalty needs of each fold's rows: their weight, and the spread of each term."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Block, BlockSource
from fastreg._elastic_net.rows import Rows, by_fold
from fastreg._elastic_net.sums import SummedRows, of_training_rows, sum_by_fold
from fastreg._engine import row_work
from fastreg._engine.engine import Sum
from fastreg._kernels.summaries import Additive
from fastreg._kernels.terms import load
from fastreg._typing import Array, Floats

_CONSTANT = 1e-13  # a variance below this share of the mean square is rounding
_VALUES_AT_ONCE = 1 << 19


@dataclass(eq=False)
class Moments(Additive):
    """For each fold, Σ w x and Σ w x² of every term. A row's w is its weight times its trials."""

    sums: Floats
    squares: Floats
    n_entries: Floats  # of each sparse term, in all the rows; taken only for wide models

    @classmethod
    def of(cls, rows: Rows, is_wide: bool) -> Moments:
        if is_wide:
            return _of_many_terms(rows)
        if isinstance(rows, SummedRows):
            grams = list(rows.grams)
        else:
            sums = sum_by_fold(rows, np.zeros(rows.basis.size), _weighted_by_trials)
            grams = [each.lower for each in sums]
        sums_and_squares = np.array([(gram[:, 0], gram.diagonal()) for gram in grams])
        return cls(sums_and_squares[:, 0], sums_and_squares[:, 1], np.empty(0))

    @property
    def weights(self) -> Floats:
        return self.sums[:, 0]

    def spread(self, held_out: int) -> tuple[Floats, Floats]:
        """The terms' mean squares and standard deviations, in the rows outside a fold."""
        sums, squares = (of_training_rows(each, held_out) for each in (self.sums, self.squares))
        mean_squares = squares / sums[0]
        variances = mean_squares - (sums / sums[0]) ** 2
        return mean_squares, np.sqrt(np.where(variances > _CONSTANT * mean_squares, variances, 0))


def _weighted_by_trials(block: Block) -> Block:
    return block if block.trials is None else replace(block, weights=block.row_trials())


def _of_many_terms(rows: Rows) -> Moments:
    basis, shape = rows.basis, (max(rows.n_folds, 1), rows.basis.size)

    def add(total: Moments, block: Block) -> None:
        step = max(_VALUES_AT_ONCE // (basis.n_dense + 4), 1)
        for fold, own in by_fold(block, rows.n_folds > 0):
            for part in BlockSource(own).blocks(step):
                with np.errstate(all="ignore"):  # the fit reports what is not finite
                    tile, weights = load(part, basis), part.row_trials()[None]
                    tile.add_transposed(total.sums[fold : fold + 1], weights)
                    tile.squared().add_transposed(total.squares[fold : fold + 1], weights)
        if block.sparse:
            total.n_entries += np.bincount(block.sparse.trimmed().indices, minlength=basis.n_sparse)

    return rows.engine.fold(
        rows.source,
        lambda: Moments(np.zeros(shape), np.zeros(shape), np.zeros(basis.n_sparse)),
        add,
        row_work=4 * row_work(basis, hessian=False),
        summary_bytes=16 * shape[0] * basis.size,
        keys=rows.n_folds > 0,
    )


def outcomes_by_fold(rows: Rows, n_classes: int) -> tuple[Floats, Floats]:
    """Each fold's saturated log-likelihood; and its total of each class, or else of y."""
    distribution, count = rows.family.distribution, rows.n_folds

    def summarise(block: Block) -> Sum[Array]:
        assert block.y is not None
        folds, weights = block.keys["fold"][0], block.row_weights()
        if n_classes:
            cells = folds.astype(np.intp) * (n_classes + 1) + 1 + block.y.astype(np.intp)
            return Sum(np.bincount(cells, weights, count * (n_classes + 1)).reshape(count, -1))
        y = block.y.astype(np.float64)
        columns = [distribution.constants(y, block.trials)[1], np.abs(y)]
        if distribution.has_classes:
            columns.append((1.0 if block.trials is None else block.trials) - y)
        return Sum(np.array([np.bincount(folds, weights * each, count) for each in columns]).T)

    totals = rows.engine.collect(rows.source, summarise, row_work=400, keys=True).value
    return totals[:, 0], totals[:, 1:]
