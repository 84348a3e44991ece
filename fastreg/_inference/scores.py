"""Newey and West's sum of the rows' scores: each output's slope times the row's terms."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from fastreg._engine.keyed import ScoredBlock, Shape, SplitRows
from fastreg._typing import Floats, Integers

_VALUES_AT_ONCE = 1 << 17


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
        width = self.shape.n_outputs * self.shape.width
        step = max(_VALUES_AT_ONCE // (width + 1), 1024, self.lags)
        if weights is not None or self.shape.n_rest:
            growth = self.lags if weights is None else min(int(weights.max()), self.lags)
            step = max(step // (growth + 1), 1 if weights is not None else self.lags, 1)
        for start in range(0, rows.block.n_rows, step):
            part = rows.slice(start, start + step)
            n_rows, counted = part.block.n_rows, part.counted()
            scores = self.shape.sums(part, np.arange(n_rows), n_rows)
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
            _moving_sums(SplitRows.stack(end), self.lags + 1).add_gram(self.gram)
        self.gram /= self.lags + 1
        return self.gram

    def _append(self, scores: SplitRows) -> None:
        if not len(scores):
            return
        if len(self._head) < self.lags:
            self._head = SplitRows.stack([self._head, scores[: self.lags - len(self._head)]])
        joined = SplitRows.stack([self._tail, scores])
        if len(joined) > self.lags:
            _moving_sums(joined, self.lags + 1).add_gram(self.gram)
        self._tail = joined[np.arange(max(len(joined) - self.lags, 0), len(joined))]

    def _repeated(self, scores: SplitRows, weights: Floats) -> SplitRows:
        """A row for each repeat, up to a window's worth: further ones fill whole windows."""
        counts, span = weights.astype(np.float64), self.lags + 1
        if (fractional := counts != np.floor(counts)).any():
            raise ValueError(
                'Under cov_type="HAC" a frequency weight is a run of equal rows, so it must be a '
                f"whole number, not {counts[fractional][0]}."
            )
        if len(long := np.flatnonzero(counts > span)):
            factors = span * np.sqrt(counts[long] - span) / counts[long]
            _picked(scores, long, factors).add_gram(self.gram)
        rows = np.repeat(np.arange(len(scores)), np.minimum(counts, span).astype(np.intp))
        return _picked(scores, rows, 1 / counts[rows])


def _picked(scores: SplitRows, rows: Integers, factors: Floats) -> SplitRows:
    """The given rows, each times its factor."""
    entries = factors, rows, np.arange(len(rows) + 1)
    return scores.combined(sparse.csr_array(entries, shape=(len(rows), len(scores))))


def _moving_sums(scores: SplitRows, span: int) -> SplitRows:
    """The sum of every `span` consecutive rows."""
    running = np.cumsum(scores.dense, axis=0)
    dense = running[span - 1 :].copy()
    dense[1:] -= running[:-span]
    if scores.rest is None:
        return SplitRows(dense, None)
    band = sparse.dia_array((np.ones((span, len(scores))), range(span)), (len(dense), len(scores)))
    return SplitRows(dense, band.tocsr() @ scores.rest)
