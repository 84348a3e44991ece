"""Encoded blocks that a fit keeps between its passes."""

from collections.abc import Callable, Hashable

from fastreg._data.block import Block

MOST_BYTES = 128 << 20
_FEW_BYTES = 16 << 20


class BlockCache:
    """What it holds changes no result, so threads may race for the last of its room."""

    def __init__(self, total_bytes: int, row_bytes: int) -> None:
        """`total_bytes` is what all the rows would take; zero keeps nothing."""
        self.blocks: dict[Hashable, Block] = {}
        self._row_bytes, self._room = row_bytes, MOST_BYTES if total_bytes else 0
        # Fresh memory costs more than encoding, and many fits make one pass only.
        self._seen: set[Hashable] | None = set() if total_bytes > _FEW_BYTES else None

    @property
    def has_room(self) -> bool:
        return self._room > 0

    def get(self, key: Hashable, encode: Callable[[], Block]) -> Block:
        if block := self.blocks.get(key):
            return block
        block = encode()
        if self.has_room and (self._seen is None or key in self._seen):
            self._room -= block.n_rows * self._row_bytes
            self.blocks[key] = block
        elif self.has_room and self._seen is not None:
            self._seen.add(key)
        return block
