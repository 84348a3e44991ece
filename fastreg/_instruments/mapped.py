"""The same rows, with a function applied to each block by the thread or worker that reads it."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from fastreg._data import (
    Block,
    BlockSource,
    DeferredBlock,
    DeferringSource,
    Encoder,
    PartitionSource,
    Source,
    deferred_blocks,
)
from fastreg._data.readers.stream import StreamSource

Change = Callable[[Block], Block]


def mapped(source: Source, change: Change) -> Any:
    """A lazy source keeps its kind, by which passes know it. It must not be mapped already."""
    if isinstance(source, BlockSource):
        return BlockSource(change(source.block))
    if not isinstance(source, StreamSource | PartitionSource):
        return _InMemory(source, change)
    kind = _Stream if isinstance(source, StreamSource) else _Partitions
    return kind(**{each.name: getattr(source, each.name) for each in fields(source)}, change=change)


def on_mapped(function: Callable[[Source], Any], change: Change, source: Source) -> Any:
    return function(mapped(source, change))


def _changed(
    blocks: Generator[DeferredBlock, None, None], change: Change
) -> Generator[DeferredBlock, None, None]:
    with closing(blocks):
        for block in blocks:
            yield block._replace(load=partial(lambda load: change(load()), block.load))


@dataclass(frozen=True)
class _InMemory(DeferringSource):
    source: Any
    change: Change
    in_memory = True

    @property
    def n_rows(self) -> int:
        return int(self.source.n_rows)

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        return _changed(deferred_blocks(self.source, max_rows, encoder, keys=keys), self.change)

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        return self.change(self.source.sample(max_rows, keys=keys))

    def search_non_finite(self) -> None:
        self.source.search_non_finite()


@dataclass(frozen=True)
class _Lazy:
    change: Change = field(kw_only=True)

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        return _changed(self._plain().deferred(max_rows, encoder, keys=keys), self.change)

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        return self.change(self._plain().sample(max_rows, keys=keys))

    def search_non_finite(self) -> None:
        self._plain().search_non_finite()

    def _plain(self) -> Any:
        kind = type(self).__bases__[1]
        return kind(**{each.name: getattr(self, each.name) for each in fields(kind)})


@dataclass(frozen=True)
class _Stream(_Lazy, StreamSource): ...


@dataclass(frozen=True)
class _Partitions(_Lazy, PartitionSource):
    def map(self, function: Callable[..., Any], *, keys: bool = False) -> list[Any]:
        return super().map(partial(on_mapped, function, self.change), keys=keys)
