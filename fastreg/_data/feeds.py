"""Choose the feed for what the user passed as X."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data.batches import Batches
from fastreg._data.columns import to_native
from fastreg._data.dataset import Feed, MemoryFeed
from fastreg._data.partitions import PartitionFeed, is_dask
from fastreg._data.stream import BatchFeed, QueryFeed


def feed_of(X: Any, on_rows: Callable[[int], None] | None = None) -> Feed:
    if type(X) is np.ndarray:
        return MemoryFeed(X)
    X = to_native(X)
    if isinstance(X, Batches):
        return BatchFeed(X, on_rows)
    if is_polars_lazyframe(X):
        return QueryFeed(X, on_rows)
    return PartitionFeed(X) if is_dask(X) else MemoryFeed(X)
