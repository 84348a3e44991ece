"""Sums of the rows' scores, by cluster or over a moving window.

A row's score is its share of the gradient: each output's slope times the row's terms. Where sparse
terms are many, their scores stay sparse, so that the cost follows the non-zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from fastreg._data import Basis, Block
from fastreg._kernels import Kernels
from fastreg._typing import Floats, Integers, Mask

_LEAST_WAITING = 1 << 18  # rows or entries that are worth sorting together
_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False)
class Scores:
    """Rows of scores: every output's leading terms in `dense`, and the others in `rest`."""

    dense: Floats
    rest: sparse.csr_array | None

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> Scores:
        return Scores(self.dense[rows], None if self.rest is None else self.rest[rows])

    @classmethod
    def stack(cls, parts: Sequence[Scores]) -> Scores:
        rests = [part.rest for part in parts if part.rest is not None]
        rest = sparse.csr_array(sparse.vstack(rests, format="csr")) if rests else None
        return cls(np.concatenate([part.dense for part in parts]), rest)

    def combined(self, matrix: Any) -> Scores:
        """The product of a sparse matrix with these rows."""
        return Scores(
            matrix @ self.dense, None if self.rest is None else (matrix @ self.rest).tocsr()
        )

    def summed(self, places: Integers, count: int) -> Scores:
        """`count` rows, each the sum of those that have its place."""
        entries = np.ones(len(self)), places, np.arange(len(self) + 1)
        return self.combined(sparse.csc_array(entries, shape=(count, len(self))))

    def moving_sums(self, span: int) -> Scores:
        """The sum of every `span` consecutive rows."""
        running = np.cumsum(self.dense, axis=0)
        dense = running[span - 1 :].copy()
        dense[1:] -= running[:-span]
        if self.rest is None:
            return Scores(dense, None)
        band = sparse.dia_array((np.ones((span, len(self))), range(span)), (len(dense), len(self)))
        return Scores(dense, band.tocsr() @ self.rest)

    def add_gram(self, total: Floats, factor: float = 1.0) -> None:
        """Add a multiple of Σ s sᵀ, whose columns are those of `dense`, then those of `rest`."""
        width = self.dense.shape[1]
        total[:width, :width] += factor * (self.dense.T @ self.dense)
        if self.rest is not None:
            cross = factor * (self.rest.T @ self.dense)
            total[width:, :width] += cross
            total[:width, width:] += cross.T
            pairs = (self.rest.T @ self.rest).tocoo()
            total[width + pairs.row, width + pairs.col] += factor * pairs.data


@dataclass(frozen=True)
class Shape:
    """How scores are held: of each output's `size` terms, the first `width` are dense."""

    n_outputs: int
    size: int
    width: int

    @property
    def n_rest(self) -> int:
        return self.n_outputs * (self.size - self.width)

    def zeros(self, n_rows: int) -> Scores:
        rest = sparse.csr_array((n_rows, self.n_rest)) if self.n_rest else None
        return Scores(np.zeros((n_rows, self.n_outputs * self.width)), rest)

    def zero_gram(self) -> Floats:
        return np.zeros((self.n_outputs * self.size,) * 2)

    def by_output(self, gram: Floats) -> Floats:
        """A Gram matrix of scores, in the order of the coefficients."""
        if self.n_outputs == 1 or not self.n_rest:
            return gram
        is_rest = np.tile(np.arange(self.size) >= self.width, self.n_outputs)
        places = is_rest.argsort(kind="stable").argsort()
        return gram[np.ix_(places, places)]


@dataclass(frozen=True, eq=False)
class ScoredBlock:
    """A block with its loss, and each row's slope of it in the linear predictors."""

    kernels: Kernels
    block: Block
    basis: Basis
    loss: float
    slope: Floats  # (n_outputs, n_rows)

    def counted(self) -> Mask:
        """A row without weight or trials is as good as absent."""
        counted = np.ones(self.block.n_rows, dtype=bool)
        for values in (self.block.weights, self.block.trials):
            if values is not None:
                counted &= values > 0
        return counted

    def cells(self, n_keys: Sequence[int]) -> Integers:
        """Each row's cluster, or pair of clusters, as one number."""
        keys = self.block.keys["cluster"]
        return keys[0] if len(keys) == 1 else keys[0].astype(np.int64) * n_keys[1] + keys[1]

    def slice(self, start: int, stop: int) -> ScoredBlock:
        block, slope = self.block.slice(start, stop), self.slope[:, start:stop]
        return ScoredBlock(self.kernels, block, self.basis, 0.0, slope)

    def add_dense(self, dense: Floats, places: Integers) -> None:
        table = dense.reshape(len(dense), len(self.slope), -1)
        self.kernels.add_scores(table, places, self.block, self.basis, self.slope)

    def rest(self, places: Integers, count: int) -> sparse.coo_array:
        """The sparse terms' scores, in the rows that `places` gives."""
        terms = self.basis.recode(self.block).sparse
        assert terms is not None
        entries, n_outputs = terms.to_scipy().tocoo(), len(self.slope)
        entries.eliminate_zeros()
        values = self.slope[:, entries.row] * entries.data
        columns = entries.col + self.basis.n_sparse * np.arange(n_outputs)[:, None]
        return sparse.coo_array(
            (values.ravel(), (np.tile(places[entries.row], n_outputs), columns.ravel())),
            shape=(count, n_outputs * self.basis.n_sparse),
        )

    def summed(self, shape: Shape, places: Integers, count: int) -> Scores:
        dense = np.zeros((count, shape.n_outputs * shape.width))
        self.add_dense(dense, places)
        return Scores(dense, self.rest(places, count).tocsr() if shape.n_rest else None)


class EveryCell:
    """A table with a row for every cluster, or for every possible pair, added to in place."""

    def __init__(self, shape: Shape, n_keys: Sequence[int]) -> None:
        self.shape, self.n_keys, self.loss = shape, n_keys, 0.0
        self._table = shape.zeros(int(np.prod(n_keys)))
        self._occupied = np.full(len(self._table), len(n_keys) == 1)
        self._waiting: list[sparse.coo_array] = []
        self._n_waiting = 0

    def add(self, rows: ScoredBlock) -> None:
        self.loss += rows.loss
        cells = rows.cells(self.n_keys)
        rows.add_dense(self._table.dense, cells)
        if len(self.n_keys) > 1:
            self._occupied[cells[rows.counted()]] = True
        if self._table.rest is not None:
            self._wait(rows.rest(cells, len(self._table)))

    def merge(self, other: EveryCell) -> None:
        self.loss += other.loss
        self._table.dense[:] += other._table.dense
        self._occupied |= other._occupied
        if other._table.rest is not None:
            for entries in (other._table.rest.tocoo(), *other._waiting):
                self._wait(entries)

    def result(self) -> tuple[Integers, Scores]:
        """The occupied cells, and their scores."""
        self._settle()
        cells = np.flatnonzero(self._occupied)
        return cells, self._table if self._occupied.all() else self._table[cells]

    def _wait(self, entries: sparse.coo_array) -> None:
        assert self._table.rest is not None
        self._waiting.append(entries)
        self._n_waiting += entries.nnz
        if self._n_waiting > _LEAST_WAITING + (self._table.rest.nnz + len(self._table)) // 2:
            self._settle()

    def _settle(self) -> None:
        if self._waiting and (rest := self._table.rest) is not None:
            parts = [(part.data, part.row, part.col) for part in self._waiting]
            values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
            rest = rest + sparse.csr_array((values, (rows, columns)), shape=rest.shape)
            self._table, self._waiting, self._n_waiting = Scores(self._table.dense, rest), [], 0


class OccupiedCells:
    """A table with a row for each cell that occurs. Parts wait, so that sorting is amortised."""

    def __init__(self, shape: Shape, n_keys: Sequence[int]) -> None:
        self.shape, self.n_keys, self.loss = shape, n_keys, 0.0
        self._parts: list[tuple[Integers, Scores]] = []
        self._n_rows = 0

    def add(self, rows: ScoredBlock) -> None:
        self.loss += rows.loss
        step = _LEAST_WAITING * 4 // (self.shape.n_outputs * self.shape.width + 1) + 1
        for start in range(0, rows.block.n_rows, step):
            part = rows.slice(start, start + step)
            cells, places = np.unique(part.cells(self.n_keys), return_inverse=True)
            sums = part.summed(self.shape, places, len(cells))
            occupied = np.flatnonzero(np.bincount(places[part.counted()]))
            self._wait(cells[occupied], sums if len(occupied) == len(cells) else sums[occupied])

    def merge(self, other: OccupiedCells) -> None:
        self.loss += other.loss
        self._wait(*other.result())

    def result(self) -> tuple[Integers, Scores]:
        """The occupied cells, and their scores."""
        if len(self._parts) > 1:
            cells = np.concatenate([cells for cells, _ in self._parts])
            # With `return_index` the sort is stable, and so merges the parts' sorted runs.
            cells, _, places = np.unique(cells, return_index=True, return_inverse=True)
            stacked, self._parts = Scores.stack([sums for _, sums in self._parts]), []
            self._parts, self._n_rows = [(cells, stacked.summed(places, len(cells)))], len(cells)
        return self._parts[0]

    def __getstate__(self) -> dict[str, Any]:
        self.result()  # a row for each cell is all that need travel
        return self.__dict__

    def _wait(self, cells: Integers, sums: Scores) -> None:
        self._parts.append((cells, sums))
        self._n_rows += len(cells)
        least = _LEAST_WAITING * 4 // (sums.dense.shape[1] + 1)
        if self._n_rows > 2 * len(self._parts[0][0]) + least:
            self.result()


@dataclass(eq=False)
class Series:
    """Σ m mᵀ, over the sums m of every `lags + 1` consecutive scores.

    Two rows l apart share `lags + 1 − l` windows: these are Bartlett's weights. The first and last
    `lags` rows are kept, for the windows that straddle two summaries.
    """

    shape: Shape
    lags: int
    repeats: bool  # whether a weight stands for that many consecutive rows
    loss: float = 0.0
    gram: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.gram = self.shape.zero_gram()
        self._head = self._tail = self.shape.zeros(0)

    def add(self, rows: ScoredBlock) -> None:
        self.loss += rows.loss
        weights = rows.block.weights if self.repeats else None
        step = max(
            _VALUES_AT_ONCE // (self.shape.n_outputs * self.shape.width + 1), 1024, self.lags
        )
        if weights is not None or self.shape.n_rest:
            growth = self.lags if weights is None else min(int(weights.max()), self.lags)
            step = max(step // (growth + 1), 1 if weights is not None else self.lags, 1)
        for start in range(0, rows.block.n_rows, step):
            part = rows.slice(start, start + step)
            n_rows, counted = part.block.n_rows, part.counted()
            scores = part.summed(self.shape, np.arange(n_rows), n_rows)
            scores = scores if counted.all() else scores[np.flatnonzero(counted)]
            if weights is not None:
                scores = self._repeated(scores, weights[start : start + step][counted])
            self._append(scores)

    def merge(self, other: Series) -> None:
        self.loss += other.loss
        self.gram += other.gram
        self._append(other._head)
        if len(other._head) == self.lags:
            self._tail = other._tail

    def result(self) -> Floats:
        """Newey and West's sum, once the windows that overhang either end are counted."""
        padding = self.shape.zeros(self.lags)
        for end in ([padding, self._head], [self._tail, padding]):
            Scores.stack(end).moving_sums(self.lags + 1).add_gram(self.gram)
        self.gram /= self.lags + 1
        return self.gram

    def _append(self, scores: Scores) -> None:
        if not len(scores):
            return
        if len(self._head) < self.lags:
            self._head = Scores.stack([self._head, scores[: self.lags - len(self._head)]])
        joined = Scores.stack([self._tail, scores])
        if len(joined) > self.lags:
            joined.moving_sums(self.lags + 1).add_gram(self.gram)
        self._tail = joined[np.arange(max(len(joined) - self.lags, 0), len(joined))]

    def _repeated(self, scores: Scores, weights: Floats) -> Scores:
        """A row for each repeat, up to a window's worth: further ones fill whole windows."""
        counts, span = weights.astype(np.float64), self.lags + 1
        if (fractional := counts != np.floor(counts)).any():
            raise ValueError(
                'Under cov_type="HAC" a frequency weight is a run of equal rows, so it must be a '
                f"whole number, not {counts[fractional][0]}."
            )
        if len(long := np.flatnonzero(counts > span)):
            _picked(scores, long, span * np.sqrt(counts[long] - span) / counts[long]).add_gram(
                self.gram
            )
        rows = np.repeat(np.arange(len(scores)), np.minimum(counts, span).astype(np.intp))
        return _picked(scores, rows, 1 / counts[rows])


def _picked(scores: Scores, rows: Integers, factors: Floats) -> Scores:
    """The given rows, each times its factor."""
    entries = factors, rows, np.arange(len(rows) + 1)
    return scores.combined(sparse.csr_array(entries, shape=(len(rows), len(scores))))
