"""A source yields the same rows, in blocks, on every pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from fastreg._data.block import Block


class Source(Protocol):
    @property
    def n_rows(self) -> int:
        """The rows of one pass, those of weight zero included."""

    @property
    def in_memory(self) -> bool:
        """Whether a pass is cheap to start. Otherwise reading dominates, and passes are dear."""

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        """One pass, in blocks of 1 to `max_rows` rows. `keys` asks for `Block.keys` too."""


@dataclass(frozen=True)
class BlockSource:
    """Rows that one block already holds."""

    block: Block
    in_memory = True

    @property
    def n_rows(self) -> int:
        return self.block.n_rows

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        if 0 < self.n_rows <= max_rows:
            yield self.block
            return
        for start in range(0, self.n_rows, max_rows):
            yield self.block.slice(start, start + max_rows)
