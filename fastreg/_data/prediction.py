"""Apply a function of the rows to new data, eagerly or lazily as the data is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from scipy.sparse import csr_array

from fastreg._data.batches import Batches
from fastreg._data.block import Block, Columns, SparseRows
from fastreg._data.checks import TOO_LARGE, NonFinite, has_empty_rows, inputs_of
from fastreg._data.dataset import Opening
from fastreg._data.encoding import Encoder
from fastreg._data.extrapolation import warn_of_extrapolation
from fastreg._data.graphs import Opaque, is_dask
from fastreg._data.memory import MemorySource, dtype_with_nan
from fastreg._data.partitions import PartitionFeed
from fastreg._data.queries import select
from fastreg._data.source import BlockSource, Source
from fastreg._data.stream import BatchFeed, QueryFeed
from fastreg._typing import Array

_ROW, _RESULT = "__fastreg_row", "__fastreg_result"


@dataclass(frozen=True)
class Prediction:
    opening: Opening
    encoder: Encoder
    function: Callable[[Source], Array]
    names: Sequence[str]

    def of(self, X: Any) -> Any:
        if isinstance(X, Batches):
            tables = BatchFeed(X, with_y=False).tables(self.opening)
            parts = [self._of_all_rows(MemorySource(table, self.encoder)) for table in tables]
            return np.concatenate(parts) if parts else self._of_no_rows()
        if is_polars_lazyframe(X):
            return self._of_query(X)
        if is_dask(X):
            return self._of_partitions(PartitionFeed(X))
        table = self.opening.table(X)
        if not self.encoder.drop:
            try:  # empty rows are sought only once a value turns out to be missing
                return self._of_kept_rows(MemorySource(table, self.encoder, [table.n_rows]))
            except ValueError:
                if not has_empty_rows(table, inputs_of(self.encoder)):
                    raise
        return self._of_all_rows(MemorySource(table, self.encoder))

    def _of_all_rows(self, source: MemorySource) -> Array:
        return source.scatter(self._of_kept_rows(source))

    def _of_kept_rows(self, source: MemorySource) -> Array:
        warn_of_extrapolation(source)
        try:
            return self.function(source) if source.n_rows else self._of_no_rows()
        except NonFinite:
            pass
        source.search_non_finite()
        raise ValueError(TOO_LARGE)

    def _of_no_rows(self) -> Array:
        """An empty result, whose dtype and shape come from a made-up row."""
        design, concomitant = self.encoder.design, self.encoder.concomitant
        n_sparse = len(design.sparse_names)
        block = Block(
            Columns.of(np.zeros((1, len(design.dense_names)))),
            SparseRows.of(csr_array((1, n_sparse))) if n_sparse else None,
        )
        if concomitant is not None:
            width = len(concomitant.dense_names) + len(concomitant.sparse_names)
            block = replace(block, designs={"concomitant": Block(Columns.of(np.zeros((1, width))))})
        with np.errstate(all="ignore"):
            return self.function(BlockSource(block))[:0]

    def _of_query(self, query: Any) -> Any:
        import polars as pl

        schema = query.collect_schema()
        QueryFeed(query).first(self.opening)
        # Categories as text, because other threads add to their mapping while a batch is read.
        text = {name: pl.String for name in schema if isinstance(schema[name], pl.Categorical)}
        inputs = select([_ROW, *schema], self.opening.columns(list(schema)), text)
        empty = self._of_no_rows()
        dtype = pl.String if empty.dtype.kind in "OU" else pl.Series(empty.ravel()).dtype
        # The fields are numbered, because Polars would take some names for patterns.
        fields = {str(place): name for place, name in enumerate(self.names)}
        result = pl.struct(_ROW, *inputs).map_batches(
            _QueryBatch(self, dtype), pl.Struct(dict.fromkeys(fields, dtype)), is_elementwise=True
        )
        with_result = query.with_row_index(_ROW).with_columns(result.alias(_RESULT))
        return with_result.with_columns(
            pl.col(_RESULT).struct.field(field).alias(name) for field, name in fields.items()
        ).drop(_ROW, _RESULT)

    def _of_partitions(self, feed: PartitionFeed) -> Any:
        import dask
        import dask.array

        opening, alignment = feed.split(self.opening)
        empty = self._of_no_rows()
        empty = empty.astype(dtype_with_nan(empty.dtype)) if self.encoder.drop else empty
        shared = Opaque(replace(self, opening=opening.opening), opening, empty.dtype)
        if feed.is_frame:
            meta = _labelled(empty, feed.X._meta.index, self.names)
            return alignment.map_frame(partial(_of_partition, shared), meta)
        parts = [
            dask.delayed(_of_partition)(shared, place, *piece)
            for place, piece in enumerate(alignment.pieces())
        ]
        arrays = [
            dask.array.from_delayed(part, (length, *empty.shape[1:]), empty.dtype)
            for part, length in zip(parts, feed.X.chunks[0], strict=True)
        ]
        return dask.array.concatenate(arrays)


@dataclass(frozen=True)
class _QueryBatch:
    prediction: Prediction
    dtype: Any

    def __call__(self, batch: Any) -> Any:
        import polars as pl

        prediction, frame = self.prediction, batch.struct.unnest()
        # A frame without columns may lose its rows too.
        table = prediction.opening.table(frame.drop(_ROW) if frame.width > 1 else frame)
        table.row_numbers = frame[_ROW]
        source = MemorySource(table, prediction.encoder)
        values = prediction._of_kept_rows(source).reshape(source.n_rows, len(prediction.names))
        columns = {str(place): column for place, column in enumerate(values.T)}
        result = pl.DataFrame(columns, schema=dict.fromkeys(columns, self.dtype))
        if source.n_rows < table.n_rows:
            places = pl.Series(source.scatter(np.arange(source.n_rows)), nan_to_null=True)
            result = result.select(pl.all().gather(places.cast(pl.UInt32)))
            result = result.fill_null(np.nan) if self.dtype.is_float() else result
        return result.to_struct()


def _of_partition(shared: Opaque, index: int, *piece: Any) -> Any:
    prediction, opening, dtype = shared.values
    table = opening.table(index, *piece)
    source = MemorySource(table, prediction.encoder)
    dtype = dtype if source.n_rows == table.n_rows else dtype_with_nan(dtype)
    values = prediction._of_all_rows(source).astype(dtype, copy=False)
    is_frame = table.predictors.is_frame
    return _labelled(values, piece[0].index, prediction.names) if is_frame else values


def _labelled(values: Array, index: Any, names: Sequence[str]) -> Any:
    import pandas as pd

    dtype = object if values.dtype.kind in "OU" else values.dtype
    if values.ndim == 1:
        return pd.Series(values, index, dtype, names[0])
    return pd.DataFrame(values, index, list(names), dtype)
