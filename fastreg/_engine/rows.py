"""A pass whose threads write each row's values straight into the result."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from fastreg._data import Block, DeferredBlock, DeferringSource, Encoder, Source, deferred_blocks
from fastreg._engine.engine import Engine
from fastreg._typing import Array

Write = Callable[[Array, Block], None]  # fills the block's part of the result

_FEW_ROWS, _LITTLE_WORK = 1 << 14, 1e7  # too little for threads


def fill_rows(engine: Engine, source: Source, out: Array, write: Write, *, row_work: float) -> None:
    """`out` has a row for each of a source in memory."""
    if source.n_rows <= _FEW_ROWS and source.n_rows * row_work < _LITTLE_WORK:
        start = 0
        for block in engine.blocks(source, _FEW_ROWS):
            write(out[start : (start := start + block.n_rows)], block)
        return
    for _ in engine.map(_Written(source, out, write), lambda _: None, row_work=row_work):
        pass


@dataclass(frozen=True, eq=False)
class _Written(DeferringSource):
    """The blocks of a source, each written out by the thread that loads it."""

    source: Source
    out: Array
    write: Write
    in_memory = True

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        start = 0
        with closing(deferred_blocks(self.source, max_rows, encoder, keys=keys)) as blocks:
            for block in blocks:
                rows = slice(start, start := start + block.n_rows)
                yield DeferredBlock(block.n_rows, partial(self._load, block, rows))

    def _load(self, deferred: DeferredBlock, rows: slice) -> Block:
        block = deferred.load()
        self.write(self.out[rows], block)
        return block
