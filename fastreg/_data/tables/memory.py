"""The source of a table in memory. What cannot be read in place is encoded segment by segment."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastreg._data.block import Block, BlockSource, Source, concatenate, spread
from fastreg._data.columns.column import CHUNK_ROWS, Rows, chunks, count_rows
from fastreg._data.deferred import DeferredBlock, DeferringSource, ready
from fastreg._data.encoder import NUMPY_ENCODER, Encoder
from fastreg._data.tables.cache import BlockCache
from fastreg._data.tables.encoding import are_in_place, encode, is_in_place, key_codes, with_keys
from fastreg._data.tables.table import Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Integers

_SEGMENT_BYTES = 2 << 20  # of copies, in one segment
_KEY_BYTES = 64 << 20
_SPARSE_SAMPLE = 8  # rows for each that is read
_SHORTEST_CHUNK = 4096  # shorter chunks of a column are copied together, not visited one by one


class MemorySource(DeferringSource):
    """The kept rows of a table, with random access."""

    in_memory = True

    def __init__(
        self, table: Table, schema: Schema, kept: Sequence[int] | None = None, cache: bool = False
    ) -> None:
        """`kept` counts the kept rows of each `CHUNK_ROWS`, if that is known already."""
        self.table, self.schema = table, schema
        self._options = kept, cache
        if kept is None and table.may_skip_rows(schema):
            kept = [count_rows(table.kept_rows(schema, chunk)) for chunk in chunks(table.n_rows)]
        self.n_rows: int = table.n_rows if kept is None else sum(kept)
        # Where each chunk starts among the kept rows. Empty if all the rows are kept.
        self._kept_edges = [0, *accumulate(kept)] if kept and self.n_rows < table.n_rows else []
        self._last_chunk: tuple[int, Integers] | None = None
        keeps = cache and self._is_slow_to_encode()
        self._cache = BlockCache(self.n_rows, self._copied_bytes_per_row) if keeps else None
        self._keys: dict[str, tuple[Integers, ...]] = {}  # see `keep_keys`
        self._kept_cut: list[int] | None = None  # the edges of the blocks in the cache
        in_place = not self._kept_edges and is_in_place(table, schema)
        self._whole = encode(table, schema, slice(0, self.n_rows)) if in_place else None

    def with_schema(self, schema: Schema) -> MemorySource:
        """The same rows, encoded in another way."""
        return MemorySource(self.table, schema, *self._options)

    def through(self, schema: Schema) -> MemorySource:
        """With another `transform` of the same blocks, so that both share what is cached."""
        source = copy.copy(self)
        source.schema = schema
        return source

    def keep_keys(self, encoder: Encoder) -> None:
        """Code the keys once for all the passes, if their codes take little room."""
        labels, table = self.schema.key_labels, self.table
        if 4 * self.n_rows * sum(map(len, labels.values())) > _KEY_BYTES:
            return
        # Every key has the labels of the rows that count, so a column in two roles is coded once.
        wanted = {
            (c, role == "by"): own
            for role in labels
            for c, own in zip(table.keys[role], labels[role], strict=True)
        }
        kept = {each: np.empty(self.n_rows, dtype=np.int32) for each in wanted}

        def write(part: Any) -> None:
            rows = self._rows(part.start, part.stop)
            for (column, exact), own in wanted.items():
                kept[column, exact][part] = key_codes(own, column, rows, encoder, exact)

        table.workers.map(write, list(chunks(self.n_rows, 2 * CHUNK_ROWS)))
        self._keys = {
            role: tuple(kept[c, role == "by"] for c in table.keys[role]) for role in labels
        }

    def take(self, rows: Integers | None, encoder: Encoder) -> Block:
        """Some rows, in ascending order, or all."""
        found = self._rows(0, self.n_rows) if rows is None else self._table_rows(rows)
        return encode(self.table, self.schema, found, encoder=encoder)

    def held_as(self, block: Block) -> MemorySource:
        """Every pass reads this block. A search for bad values still reads the whole table."""
        source = copy.copy(self)
        source._whole, source.n_rows = block, block.n_rows
        source.search_non_finite = self.search_non_finite  # type: ignore[method-assign]
        return source

    @property
    def n_sparse_entries(self) -> int:
        """Roughly."""
        predictors, design = self.table.predictors, self.schema.design
        if predictors.is_sparse:
            return int(predictors.native.nnz)
        return self.n_rows * (len(design.sparse_terms) if design.terms else design.n_sparse)

    @property
    def encoded_bytes(self) -> int:
        """Roughly what it takes to encode all the rows at once."""
        return 24 * self.n_sparse_entries + 8 * self.n_rows * len(self.schema.dense_names)

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        max_rows = min(max_rows, self.schema.most_rows or max_rows)
        if self._whole is not None and not (keys and (self.table.keys or self.schema.random_folds)):
            yield from map(ready, BlockSource(self._whole).blocks(max_rows))
            return
        if cache := self._cache:
            cache.begin_pass()
            if cache.is_in_use and self._kept_cut is None:  # later passes find these blocks
                self._kept_cut = self._cut(max_rows)
        for segment in pairwise(self._kept_cut or self._cut(max_rows)):
            for start, stop in pairwise([*_starts(*segment, max_rows), segment[1]]):
                load = partial(self._load, segment, start, stop, encoder, keys)
                yield DeferredBlock(stop - start, load)

    def slice(self, start: int, stop: int) -> Block:
        """The rows `start:stop`, without their keys."""
        if self._whole is not None:
            return self._whole.slice(start, stop)
        stop, edges = min(stop, self.n_rows), self._kept_cut or [0]
        index = bisect_right(edges, start)
        if self._cache and index < len(edges) and start < stop <= edges[index]:
            first, end = edges[index - 1 : index + 1]
            if self._cache.is_open or (first, end) in self._cache.blocks:
                return self._encoded(first, end, NUMPY_ENCODER).slice(start - first, stop - first)
        return encode(self.table, self.schema, self._rows(start, stop))

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        predictors, n_rows = self.table.predictors, self.n_rows
        if self._whole is not None and not keys:
            if n_rows < 8 * max_rows or self._whole.sparse:
                return self._whole.thinned(max_rows)
            # An odd step sees both kinds of rows where two alternate.
            return self._whole.every(-(-n_rows // max_rows) | 1)
        rows = self._table_rows(spread(n_rows, max_rows))
        # In parts, because indexing a sparse matrix or a chunked column may copy much of it.
        n_parts = 1 if predictors.is_frame else max(-(-len(rows) // CHUNK_ROWS), 1)
        blocks = [encode(self.table, self.schema, part) for part in np.array_split(rows, n_parts)]
        block = blocks[0] if n_parts == 1 else concatenate(blocks)
        return self._finished(block, rows, NUMPY_ENCODER, keys)

    def search_non_finite(self) -> None:
        """Raise for the first value that is not finite, or that a formula makes so, as log(0)."""
        step = max(1, 4 * _SEGMENT_BYTES // (8 * self._entries_per_row() + 8))
        for rows in self.row_chunks(step):
            self.table.refuse_non_finite_inputs(self.schema, rows)
            for name, expression in self.schema.design.expressions.items():
                for key in expression.inputs:
                    self.table.finite_input(rows, key)
                for values in expression.evaluate(partial(self.table.numbers, rows)):
                    self.table.refuse_non_finite(values, f"X (the formula's {name})", rows, "")

    def scatter(self, values: Array) -> Array:
        """Results for the kept rows as results for all rows, with NaN for the dropped ones."""
        if not self._kept_edges:
            return values
        dtype = dtype_with_nan(values.dtype)
        scattered = np.full((self.table.n_rows, *values.shape[1:]), np.nan, dtype=dtype)
        for start, stop in pairwise(self._kept_edges):
            scattered[self._rows(start, stop)] = values[start:stop]
        return scattered

    def row_chunks(self, step: int) -> Iterator[Rows]:
        """Where each `step` of the kept rows lie in the table."""
        return (self._rows(chunk.start, chunk.stop) for chunk in chunks(self.n_rows, step))

    def _table_rows(self, rows: Integers) -> Integers:
        """Where some kept rows, in ascending order, lie in the table."""
        if not self._kept_edges:
            return rows
        edges = self._kept_edges
        groups = np.split(rows, np.searchsorted(rows, edges[1:-1]))
        parts = [self._kept_of(k)[group - edges[k]] for k, group in enumerate(groups) if len(group)]
        return np.concatenate(parts) if parts else rows

    def _rows(self, start: int, stop: int) -> Rows:
        """Where the kept rows `start:stop` lie in the table."""
        if not self._kept_edges:
            return np.s_[start:stop]
        rows = self._table_rows(np.arange(start, stop, dtype=np.int64))
        unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return np.s_[int(rows[0]) : int(rows[-1]) + 1] if unbroken else rows

    def _kept_of(self, chunk: int) -> Integers:
        last = self._last_chunk
        if last is None or last[0] != chunk:
            start = chunk * CHUNK_ROWS
            rows: Any = np.s_[start : min(start + CHUNK_ROWS, self.table.n_rows)]
            if self._kept_edges[chunk + 1] - self._kept_edges[chunk] < count_rows(rows):
                rows = self.table.kept_rows(self.schema, rows)
            last = self._last_chunk = chunk, np.r_[rows].astype(np.int64, copy=False)
        return last[1]

    def _is_slow_to_encode(self) -> bool:
        design, y = self.schema.design, self.table.vectors.get("y")
        if self.schema.absorbed and not (design.levels or design.expressions):
            return False  # its blocks are mostly views, which a cache would only pin to one cut
        if design.terms or design.dense_inputs:
            return True
        return y is not None and y.kind == "text" and self._copied_bytes_per_row == 8

    def _load(
        self, segment: tuple[int, int], start: int, stop: int, encoder: Encoder, keys: bool
    ) -> Block:
        if segment != (start, stop) and self._cache and (whole := self._cache.blocks.get(segment)):
            block = whole.slice(start - segment[0], stop - segment[0])
        else:
            block = self._encoded(start, stop, encoder)
        if not (keys or self.schema.absorbed):
            return block
        if self._keys:
            roles = self._keys if keys else self.schema.constant_keys
            kept = {role: tuple(codes[start:stop] for codes in self._keys[role]) for role in roles}
            block = replace(block, keys=kept)
            return self.schema.transform(block) if self.schema.transform else block
        rows, random = self._rows(start, stop), self.schema.random_folds
        block = self._finished(block, rows, encoder, keys)
        if random is None:
            return block
        if random.of_clusters is not None:
            folds = random.of_clusters[block.keys["fold"][0]]
        elif clusters := self.table.keys.get("fold"):
            folds = random.of_labels(clusters[0], rows)
        else:
            folds = random.of_positions(self.table.first_kept + start, stop - start)
        return replace(block, keys={**block.keys, "fold": (folds,)})

    def _finished(self, block: Block, rows: Rows, encoder: Encoder, keys: bool) -> Block:
        schema = self.schema
        if keys or schema.constant_keys:
            labels = schema.key_labels if keys else schema.constant_keys
            block = with_keys(block, self.table, schema, rows, encoder, labels)
        return schema.transform(block) if schema.transform else block

    def _encoded(self, start: int, stop: int, encoder: Encoder) -> Block:
        def encoded() -> Block:
            return encode(self.table, self.schema, self._rows(start, stop), encoder=encoder)

        return self._cache.get((start, stop), encoded) if self._cache else encoded()

    @cached_property
    def _segment_rows(self) -> int:
        """The most that are encoded at once."""
        # A frame costs some microseconds for each column of each segment, and a formula more.
        shortest = _SHORTEST_CHUNK // 2 if self.table.predictors.is_frame else 16
        size = _SEGMENT_BYTES * (4 if self._cache or self.schema.design.terms else 1)
        return min(max(size // self._copied_bytes_per_row, shortest), 2 * CHUNK_ROWS)

    def _cut(self, max_rows: int) -> list[int]:
        """Where the segments start, and the last one ends."""
        step = min(max_rows, self._segment_rows)
        breaks = pairwise(self._kept_edges or self._chunk_edges or [0, self.n_rows])
        return [*(edge for part in breaks for edge in _starts(*part, step)), self.n_rows]

    @cached_property
    def _chunk_edges(self) -> list[int] | None:
        """Where any column's chunks end, or None if they are too short to follow."""
        predictors = self.table.predictors
        edges = {0, self.n_rows}
        for name in self.schema.design.inputs if predictors.is_frame else ():
            edges.update(predictors.column(name).boundaries())
        return sorted(edges) if len(edges) <= 2 + self.n_rows // _SHORTEST_CHUNK else None

    def _entries_per_row(self) -> int:
        predictors, design = self.table.predictors, self.schema.design
        if predictors.is_sparse and design.dense_inputs is not None:
            entries = 3 * predictors.native.nnz // max(predictors.n_rows, 1)
            return int(entries) + len(design.dense_inputs)
        return max(len(design.inputs), len(design.dense_names))

    @cached_property
    def _copied_bytes_per_row(self) -> int:
        predictors, design = self.table.predictors, self.schema.design
        n_copied = self._entries_per_row()
        if not self._kept_edges and predictors.is_frame and self._chunk_edges:
            plain = design.dense_names if design.terms else design.inputs
            names = predictors.positions.keys() & plain
            n_copied -= sum(predictors.column(name).in_place_by_chunk for name in names)
        elif not self._kept_edges and are_in_place(design, predictors):
            n_copied = 0
        n_copied += len(design.sparse_terms) + 1
        return 8 * (n_copied + sum(other.n_columns for other in self.schema.designs.values()))


@dataclass(frozen=True)
class _Runs(DeferringSource):
    """The first `length` rows of every `period`."""

    source: MemorySource
    length: int
    period: int
    in_memory = True

    @property
    def n_rows(self) -> int:
        n_periods, rest = divmod(self.source.n_rows, self.period)
        return n_periods * self.length + min(rest, self.length)

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        assert not keys
        if cache := self.source._cache:
            cache.begin_pass()
        for rows in chunks(self.n_rows, min(max_rows, self.source._segment_rows)):
            key = self.length, self.period, rows.start, rows.stop
            load = partial(self._encoded, rows, encoder)
            # A dense sample is read once, and would take the room of the whole passes.
            keeps = self.period >= _SPARSE_SAMPLE * self.length
            yield DeferredBlock(
                count_rows(rows), partial(cache.get, key, load) if cache and keeps else load
            )

    def _encoded(self, rows: slice, encoder: Encoder) -> Block:
        source, first = self.source, rows.start // self.length
        starts = np.arange(first, -(-rows.stop // self.length), dtype=np.int64) * self.period
        kept = (starts[:, None] + np.arange(self.length)).ravel()
        kept = kept[rows.start - first * self.length :][: count_rows(rows)]
        return encode(source.table, source.schema, source._table_rows(kept), encoder=encoder)


def whole_block(source: Source) -> Block | None:
    """All the rows as one block, if they can be read in place."""
    if isinstance(source, MemorySource):
        return source._whole
    return source.block if isinstance(source, BlockSource) else None


def sampled_tiles(source: Source, tile_rows: int, every: int) -> tuple[Source, int]:
    """A source and a step that read one tile in `every`, without encoding the other tiles."""
    if isinstance(source, MemorySource) and source.schema.absorbed:
        return source, every
    if every > 1 and isinstance(source, MemorySource) and source.schema.design.terms is not None:
        return _Runs(source, tile_rows, tile_rows * every), 1
    return source, every


def _starts(start: int, stop: int, step: int) -> list[int]:
    """Of the fewest equal parts of a range that are no longer than `step`."""
    n_parts = -(-(stop - start) // step)
    return [start + (stop - start) * part // n_parts for part in range(n_parts)]


def dtype_with_nan(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.kind == "f" else np.dtype(float if dtype.kind in "iub" else object)
