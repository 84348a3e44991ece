"""Apply a function of the rows to a table of new data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from fastreg._data.block import Block, BlockSource, Columns, Source, SparseRows
from fastreg._data.columns.column import CHUNK_ROWS
from fastreg._data.tables.checks import TOO_LARGE, NonFinite
from fastreg._data.tables.memory import MemorySource
from fastreg._data.tables.table import Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array
from fastreg._warnings import warn


@dataclass(frozen=True)
class RowFunction:
    """Gives a value, or a row of values called `names`, for each row of a source."""

    schema: Schema
    function: Callable[[Source], Array]  # raises `NonFinite` to have the cause found and reported
    names: Sequence[str]

    def of_table(self, table: Table) -> Array:
        """With NaN for the rows that are dropped."""
        source = MemorySource(table, self.schema)
        return source.scatter(self.of_kept_rows(source))

    def of_kept_rows(self, source: MemorySource) -> Array:
        _warn_of_extrapolation(source)
        with suppress(NonFinite):
            return self.function(source) if source.n_rows else self.of_no_rows()
        source.search_non_finite()
        raise ValueError(TOO_LARGE)

    def of_no_rows(self) -> Array:
        """An empty result, whose dtype and shape come from a made-up row."""
        schema, n_sparse = self.schema, len(self.schema.sparse_names)
        block = Block(
            _zeros(len(schema.dense_names)),
            SparseRows.of(csr_array((1, n_sparse))) if n_sparse else None,
            designs={
                role: Block(_zeros(other.n_columns)) for role, other in schema.designs.items()
            },
        )
        with np.errstate(all="ignore"):
            return self.function(BlockSource(block))[:0]


def _zeros(n_columns: int) -> Columns:
    return Columns.of(np.zeros((1, n_columns)))


def _warn_of_extrapolation(source: MemorySource) -> None:
    for name, expression in source.schema.design.expressions.items():
        for rows in source.row_chunks(CHUNK_ROWS) if expression.spline_ranges else ():
            if bounds := expression.exceeded_range(partial(source.table.numbers, rows)):
                warn(
                    f"Some rows lie outside the range of {name}, {bounds[0]:g} to {bounds[1]:g}, "
                    "so their predictions are extrapolated and may be far off. To accept that, "
                    "give the spline extrapolation='extend'; 'clip' holds it level."
                )
                break
