"""Encoded blocks that a fit keeps between its passes."""

from collections.abc import Callable, Hashable

from fastreg._data.block import Block

_MOST_BYTES = 128 << 20
_FEW_BYTES = 16 << 20


class BlockCache:
    """What it holds changes no result, so threads may race for the last of its room."""

    def __init__(self, n_rows: int, row_bytes: int) -> None:
        self.blocks: dict[Hashable, Block] = {}
        self._row_bytes, self._room = row_bytes, _MOST_BYTES
        # Fresh memory costs more than encoding, and least squares makes one pass only.
        self._n_passes_to_wait = 0 if n_rows * row_bytes <= _FEW_BYTES else 2

    def begin_pass(self) -> None:
        self._n_passes_to_wait -= 1

    @property
    def is_in_use(self) -> bool:
        return self._n_passes_to_wait <= 0

    @property
    def is_open(self) -> bool:
        return self.is_in_use and self._room > 0

    def get(self, key: Hashable, encode: Callable[[], Block]) -> Block:
        if block := self.blocks.get(key):
            return block
        block = encode()
        if self.is_open:
            self._room -= block.n_rows * self._row_bytes
            self.blocks[key] = block
        return block
