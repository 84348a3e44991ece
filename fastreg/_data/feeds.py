"""Choose the feed for what the user passed as X."""

from __future__ import annotations

from typing import Any

from fastreg._data.dataset import Feed, MemoryFeed


def feed_of(X: Any) -> Feed:
    return MemoryFeed(X)
