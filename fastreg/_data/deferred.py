"""Blocks that are encoded by the thread that reads them, and not by the one that lists them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple

from fastreg._data.block import Block, Source
from fastreg._data.encoder import NUMPY_ENCODER, Encoder


class DeferredBlock(NamedTuple):
    n_rows: int
    load: Callable[[], Block]  # on any thread, also after later blocks have been listed


class DeferringSource(ABC):
    """A source whose rows must be encoded, which need not hold up the listing of its blocks."""

    @abstractmethod
    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        """What `blocks` yields, not yet encoded."""

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        with closing(self.deferred(max_rows, NUMPY_ENCODER, keys=keys)) as blocks:
            for block in blocks:
                yield block.load()


def deferred_blocks(
    source: Source, max_rows: int, encoder: Encoder, *, keys: bool = False
) -> Generator[DeferredBlock, None, None]:
    """One pass over any source."""
    if isinstance(source, DeferringSource):
        yield from source.deferred(max_rows, encoder, keys=keys)
        return
    blocks = source.blocks(max_rows, keys=keys)
    try:
        for block in blocks:
            yield ready(block)
    finally:
        if isinstance(blocks, Generator):
            blocks.close()  # a traceback would keep a reader, and its buffers, alive


def ready(block: Block) -> DeferredBlock:
    return DeferredBlock(block.n_rows, lambda: block)
