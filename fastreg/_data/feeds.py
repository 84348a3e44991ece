"""Choose the feed for what the user passed as X."""

from __future__ import annotations

from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data.batches import Batches
from fastreg._data.dataset import Feed, MemoryFeed
from fastreg._data.partitions import PartitionFeed, is_dask
from fastreg._data.stream import BatchFeed, QueryFeed


def feed_of(X: Any) -> Feed:
    if type(X) is np.ndarray:
        return MemoryFeed(X)
    if isinstance(X, Batches):
        return BatchFeed(X)
    if is_polars_lazyframe(X):
        return QueryFeed(X)
    return PartitionFeed(X) if is_dask(X) else MemoryFeed(X)
