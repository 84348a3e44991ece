"""Which cache lines of the next tile to fetch, while the arithmetic on this one goes on."""

from functools import lru_cache

import numpy as np

from fastreg._kernels.compiled.micro import CACHE_LINE, FETCHED_LINES
from fastreg._typing import Integers

NO_RUNS = np.empty((0, 2), dtype=np.int64)
_LEAST_VALUES = 1 << 15  # fewer are in the cache already
_RUN_BYTES = FETCHED_LINES * CACHE_LINE
_MOST_STRIDE = 16  # bytes for each value; past that, a span holds mostly other data


def runs_to_fetch(columns: Integers, n_rows: int, height: int) -> Integers:
    """The address and row stride of each run of adjacent lines in the first `height` rows.

    `columns` locates the four row vectors and the inputs. Memory serves such runs fastest.
    """
    if n_rows * len(columns) < _LEAST_VALUES:
        return NO_RUNS
    sources, offsets = _places(columns[:, 1].tobytes(), height)
    return np.asarray(columns.take(sources) + offsets)


@lru_cache(maxsize=16)
def _places(row_strides: bytes, height: int) -> tuple[Integers, Integers]:
    strides = np.frombuffer(row_strides, np.int64)
    most = np.full(len(strides), _MOST_STRIDE)
    most[4:5] *= len(strides) - 4  # where inputs are stored row by row, the first spans them all
    counts = ((strides > 0) & (strides <= most)) * -(-height * strides // _RUN_BYTES)
    columns = np.arange(len(strides)).repeat(counts)
    # Each span from its end, since `load_rows` fetches the start.
    offsets = _RUN_BYTES * (counts.cumsum()[columns] - np.arange(len(columns)) - 1)
    return np.stack([3 * columns, 3 * columns + 1], 1), np.stack([offsets, 0 * offsets], 1)
