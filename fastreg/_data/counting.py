"""The rows that count: those whose weight and trials are both above zero."""

from __future__ import annotations

import math
from dataclasses import replace

from fastreg._data.basis import counted
from fastreg._data.block import Block
from fastreg._data.dataset import Dataset
from fastreg._data.encoding import concatenate
from fastreg._data.memory import spread
from fastreg._data.survey import CHUNK_ROWS

_FEWEST_ROWS = 16  # that a sample must keep; otherwise a pass looks for more


def mask_empty_trials(block: Block) -> Block:
    """The same rows, with a weight of zero for those that have no trials."""
    if block.trials is None or block.trials.all():
        return block
    return replace(block, weights=block.row_weights() * (block.trials > 0))


def counted_sample(data: Dataset, max_rows: int = 255) -> Block:
    """Up to `max_rows` rows that count, spread over all of them. Always the same ones."""
    n_counted, n_rows = data.totals.n_rows, data.source.n_rows
    if n_counted == n_rows:
        return data.sample(max_rows)
    block = counted(data.sample(min(max_rows * n_rows // n_counted, CHUNK_ROWS)))
    if block.n_rows < min(_FEWEST_ROWS, max_rows // 2 + 1, n_counted):
        parts = map(counted, data.source.blocks(CHUNK_ROWS))
        block = concatenate([_thinned(part, part.n_rows * max_rows / n_counted) for part in parts])
    return _thinned(block, max_rows)


def _thinned(block: Block, max_rows: float) -> Block:
    return block.take(spread(block.n_rows, math.ceil(max_rows)))
