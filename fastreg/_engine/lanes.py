"""How a pass is cut into lanes (partial sums) and blocks, and how the lanes are merged.

All of it depends on the data's shape alone, so results have the same bits at every thread count.
"""

import math
import threading
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from fastreg._data import DeferredBlock
from fastreg._kernels.summaries import TILE_ROWS

# Work is counted in multiply-adds, of which a core does about 2e7 in a millisecond.
_LEAST_WORK = 1e7  # less would not repay handing a lane to a thread
_MOST_WORK = 4e8  # in one block: more would keep Ctrl-C waiting
_SERIAL_WORK = 4e6  # a lane's Python, under the GIL, in caches that the kernel has just emptied
_USUAL_LANES = 16
_WORK_PER_BYTE = 128  # of a lane's summary, which must be zeroed and merged
_MOST_ROWS = 1 << 18
MOST_STREAM_BLOCKS = 32  # that are read but not yet summarised
_SUMMARY_BUDGET = 256 << 20  # bytes


class Mergeable(Protocol):
    def merge(self, other: Self, /) -> None:
        """Add, in place, the summary of the rows that come next."""


Total = TypeVar("Total", bound=Mergeable)


class Cut(NamedTuple):
    n_lanes: int  # about
    lane_rows: int
    block_rows: int


def cut_rows(n_rows: int, row_work: float, summary_bytes: int = 0, every: int = 1) -> Cut:
    """Lanes and blocks of nearly equal size, in whole tiles, of which one in `every` is read."""
    if n_rows * row_work < _LEAST_WORK:
        return Cut(1, _MOST_ROWS * every, _MOST_ROWS * every)
    n_read = n_rows / every
    least_blocks = max(n_read * row_work / _MOST_WORK, n_read / _MOST_ROWS)
    n_lanes = _count_lanes(n_read * row_work, least_blocks, summary_bytes)
    lane_rows = n_read / n_lanes
    block_rows = math.ceil(lane_rows / math.ceil(least_blocks / n_lanes) / TILE_ROWS) * TILE_ROWS
    return Cut(n_lanes, math.ceil(lane_rows / block_rows) * block_rows * every, block_rows * every)


def _count_lanes(work: float, least_blocks: float, summary_bytes: int) -> int:
    # With a core for each lane, a pass takes work / n + n · serial work: the root minimises that.
    best = _USUAL_LANES * max(math.sqrt(work / _SERIAL_WORK) // _USUAL_LANES, 1)
    count = max(min(round(work / _LEAST_WORK), best), math.ceil(least_blocks))
    if count < 2:
        return 1
    if summary_bytes:  # a `Tree` of 2ᵏ lanes holds k summaries, beside those of the threads
        depth = min(_SUMMARY_BUDGET / summary_bytes / 2, 32)
        count = max(min(count, work / _WORK_PER_BYTE / summary_bytes, 2**depth), 2)
    return 2 * int((count + 1) / 2)


def count_stream_lanes(work: float, summary_bytes: int) -> int:
    """A stream deals its blocks to the lanes in turn, so all their summaries are held at once."""
    affordable = min(_SUMMARY_BUDGET, work / _WORK_PER_BYTE) / (summary_bytes + 1)
    return int(min(max(affordable, 2), MOST_STREAM_BLOCKS))


Lane = list[tuple[int, DeferredBlock]]  # consecutive blocks, each with its first row


def lanes_of(blocks: Iterable[DeferredBlock], lane_rows: int) -> Iterator[Lane]:
    lane, start = [], 0
    for block in blocks:
        lane.append((start, block))
        start += block.n_rows
        if start // lane_rows > lane[0][0] // lane_rows:
            yield lane
            lane = []
    if lane:
        yield lane


class Tree(Generic[Total]):
    """Merges the lanes in pairs, and the pairs in pairs, on the thread that completes a pair."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unpaired: dict[tuple[int, int], Total] = {}  # by first lane and number of lanes

    def add(self, lane: int, total: Total) -> None:
        size = 1
        while True:
            with self._lock:
                other = self._unpaired.pop((lane ^ size, size), None)
                if other is None:
                    self._unpaired[lane, size] = total
                    return
            total, other = (other, total) if lane & size else (total, other)
            total.merge(other)
            lane, size = lane & ~size, 2 * size

    def total(self) -> Total | None:
        """The summary of all the lanes, once they are added; or None if there are none."""
        totals = [self._unpaired.pop(key) for key in sorted(self._unpaired)]
        for other in totals[1:]:
            totals[0].merge(other)
        return totals[0] if totals else None
