"""Passes over Dask partitions. Each is summarised where it lies, so only summaries travel.

Everything that a task needs is in its graph, so the scheduler can run it again if a worker dies.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TypeVar

from fastreg._data import PartitionSource, Source, compute, merge_in_tree

Result = TypeVar("Result")

_PARTITIONS_AT_ONCE = 32  # whose results wait in this process


def summarise_partitions(
    source: PartitionSource, summarise: Callable[[Source], Result], *, keys: bool = False
) -> Result:
    """The partitions' summaries, merged in a tree that keeps their order."""
    total: Result = merge_in_tree(source.map(summarise, keys=keys))
    return total


def map_partitions(
    source: PartitionSource, function: Callable[[Source], list[Result]], *, keys: bool = False
) -> Generator[Result, None, None]:
    """Each partition's results, in order."""
    tasks = source.map(function, keys=keys)
    for start in range(0, len(tasks), _PARTITIONS_AT_ONCE):
        for results in compute(*tasks[start : start + _PARTITIONS_AT_ONCE]):
            yield from results
