"""Read a Polars query batch by batch, and add predictions to it. Importing this imports Polars."""

import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import polars as pl

from fastreg._data.columns.column import private_categorical
from fastreg._data.readers.base import RowFunction
from fastreg._data.readers.fingerprint import Fingerprint
from fastreg._data.readers.stream import StreamReader
from fastreg._data.tables import MemorySource, Request, Table

_AGGREGATION = re.compile(r"AGGREGATE|[._](sum|mean|std|var|product|skew|kurtosis|cov|corr\w*)\(")
_IS_END, _ROW, _RESULT = "__fastreg_is_end", "__fastreg_row", "__fastreg_result"
_BATCH_VALUES = 1 << 22
_SHORTEST_CHUNK = 16_384


class QueryReader(StreamReader):
    def names(self) -> list[str]:
        return list(self._dtypes)

    def head(self, request: Request) -> Table:
        request.require_names("a LazyFrame")
        return request.open(self._dtypes.to_frame())

    def fingerprint(self) -> Fingerprint:
        # Polars adds up rows in another order on each run.
        aggregated = bool(_AGGREGATION.search(self.X.explain(optimized=False)))
        return Fingerprint(stable_codes=True, aggregated=aggregated)

    def tables(self, request: Request) -> Generator[Table, None, None]:
        self.head(request)
        names, first_row = request.columns(self.names()), 0
        query = self.X.select(_select(self._dtypes, names, self._coded[0]))
        with closing(_batches(query, min(_BATCH_VALUES // len(names) + 1, 1 << 18))) as batches:
            for frame in chain.from_iterable(map(_contiguous, batches)):
                table = request.open(frame)
                table.first_row, first_row = first_row, first_row + table.n_rows
                yield table

    def map_rows(self, request: Request, function: RowFunction) -> Any:
        self.head(request)
        dtypes = self._dtypes
        # Categories as text, because other threads add to their mapping while a batch is read.
        text = {name: pl.String for name in dtypes if isinstance(dtypes[name], pl.Categorical)}
        inputs = _select([_ROW, *dtypes], request.columns(self.names()), text)
        empty = function.of_no_rows()
        dtype = pl.String if empty.dtype.kind in "OU" else pl.Series(empty.ravel()).dtype
        # The fields are numbered, because Polars would take some names for patterns.
        fields = {str(place): name for place, name in enumerate(function.names)}
        struct = pl.Struct(dict.fromkeys(fields, dtype))
        of_batch = partial(_map_batch, request, function, dtype)
        result = pl.struct(_ROW, *inputs).map_batches(of_batch, struct, is_elementwise=True)
        with_result = self.X.with_row_index(_ROW).with_columns(result.alias(_RESULT))
        return with_result.with_columns(
            pl.col(_RESULT).struct.field(field).alias(name) for field, name in fields.items()
        ).drop(_ROW, _RESULT)

    @cached_property
    def _dtypes(self) -> Any:
        return self.X.collect_schema()

    @cached_property
    def _coded(self) -> tuple[dict[str, Any], Any]:
        """Categorical dtypes that code the text inside the query, on Polars' threads.

        Polars forgets codes with their last series, so an empty frame keeps them between passes.
        """
        dtypes = self._dtypes
        coded = {name: private_categorical() for name in dtypes if dtypes[name] == pl.String}
        return coded, pl.Schema({**dtypes, **coded}).to_frame()


def _map_batch(request: Request, function: RowFunction, dtype: Any, batch: Any) -> Any:
    frame = batch.struct.unnest()
    # A frame without columns may lose its rows too.
    table = request.open(frame.drop(_ROW) if frame.width > 1 else frame)
    table.row_numbers = frame[_ROW]
    source = MemorySource(table, function.schema)
    values = function.of_kept_rows(source).reshape(source.n_rows, len(function.names))
    columns = {str(place): column for place, column in enumerate(values.T)}
    result = pl.DataFrame(columns, schema=dict.fromkeys(columns, dtype))
    if source.n_rows < table.n_rows:
        places = pl.Series(source.scatter(np.arange(source.n_rows)), nan_to_null=True)
        result = result.select(pl.all().gather(places.cast(pl.UInt32)))
        result = result.fill_null(np.nan) if dtype.is_float() else result
    return result.to_struct()


def _select(available: Iterable[str], names: Sequence[str], dtypes: Mapping[str, Any]) -> list[Any]:
    """Columns, some of them cast. By position: Polars takes "*" and "^a$" for patterns."""
    positions = {name: position for position, name in enumerate(available)}
    columns = ((pl.nth(positions[name]), dtypes.get(name)) for name in names)
    return [column if dtype is None else column.cast(dtype) for column, dtype in columns]


def _batches(query: Any, n_rows: int) -> Generator[Any, None, None]:
    """The query's rows, and then an error if it failed.

    `collect_batches` can end early without one, so a last row is added to mark the true end.
    `sink_batches` reports errors, but hangs if its callback waits for other work in Polars.
    """
    last_row = query.collect_schema().to_frame().lazy().select(pl.all().first())  # of nulls
    marked = pl.concat(
        [query.with_columns(**{_IS_END: False}), last_row.with_columns(**{_IS_END: True})]
    )
    batches, ended = marked.collect_batches(chunk_size=n_rows), False
    try:
        for batch in batches:
            if batch.height:
                ended = batch.drop_in_place(_IS_END)[-1]
                yield batch.slice(0, batch.height - 1) if ended else batch
    finally:
        del batches  # a traceback would keep it, and the batches that it has read ahead
    if not ended:
        query.sink_batches(lambda _: False)  # raises the cause, if it fails again
        raise OSError(
            "Polars stopped before the end of the query's rows. If its files have changed since "
            "it was made, scan them again."
        )


def _contiguous(frame: Any) -> list[Any]:
    """A frame's rows in frames whose columns are contiguous, and so can be read in place."""
    if frame.n_chunks() * _SHORTEST_CHUNK > frame.height:
        return [frame.rechunk()] if frame.height else []
    edges = pairwise([0, *accumulate(frame.to_series().chunk_lengths())])
    return [frame.slice(start, stop - start) for start, stop in edges if stop > start]
