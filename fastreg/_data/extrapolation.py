"""Warn of predictions that lie beyond the range of a formula's splines."""

from __future__ import annotations

from functools import partial

from fastreg._data.columns import Rows
from fastreg._data.memory import MemorySource
from fastreg._data.survey import CHUNK_ROWS
from fastreg._typing import Array
from fastreg._warnings import warn


def warn_of_extrapolation(source: MemorySource) -> None:
    for name, expression in source.encoder.design.splines.items():
        for start in range(0, source.n_rows, CHUNK_ROWS):
            rows = source.rows(start, min(start + CHUNK_ROWS, source.n_rows))
            if bounds := expression.exceeded_range(partial(_read, source, rows)):
                warn(
                    f"Some rows lie outside the range of {name}, {bounds[0]:g} to {bounds[1]:g}, "
                    "so their predictions are extrapolated and may be far off. To accept that, "
                    "give the spline extrapolation='extend'; 'clip' holds it level."
                )
                break


def _read(source: MemorySource, rows: Rows, name: str) -> Array:
    return source.table.predictors.column(name).numbers(rows)
