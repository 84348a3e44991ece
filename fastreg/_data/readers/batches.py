"""Rows that come from the user's own iterator, and their reader."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data.columns.column import to_native
from fastreg._data.readers.base import MemoryReader, with_types
from fastreg._data.readers.stream import StreamReader, require_names
from fastreg._data.tables.prediction import RowFunction
from fastreg._data.tables.request import Request
from fastreg._data.tables.table import Table
from fastreg._typing import Array


class Batches:
    """Data that is read batch by batch, and read again on each pass of a fit.

    Pass it as `X`. Only a few batches are in memory at once, and the fit is that of all their rows
    together.

    Parameters
    ----------
    make_iterator : callable
        Takes no arguments. Each call yields the same rows again, in any order: either as frames,
        with `y` and the other row vectors given by column name, or as `(X, y)` pairs.

    Examples
    --------
    >>> import numpy as np
    >>> from fastreg import Batches, LinearRegression
    >>> def pairs():
    ...     for start in (0, 10, 20):
    ...         x = np.arange(start, start + 10.0)
    ...         yield x[:, None], 2 * x + 1
    >>> LinearRegression().fit(Batches(pairs)).params_.round(6)
    array([1., 2.])
    """

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                "Batches takes a function that returns a new iterator on each call, because a fit "
                f"reads its data several times, not a {type(make_iterator).__name__}."
            )
        self.make_iterator = make_iterator

    def __repr__(self) -> str:
        return f"Batches({self.make_iterator!r})"


class BatchReader(StreamReader):
    reuses_memory = True

    def __init__(self, batches: Batches, on_rows: Callable[[int], None] | None = None) -> None:
        self.on_rows, self._batches = on_rows, batches
        self._peeked: Iterator[tuple[Any, Any]] | None = None  # the pass that `_first` began

    def names(self) -> Sequence[str] | None:
        return MemoryReader(self._first[0]).names()

    def head(self, request: Request) -> Table:
        def afresh() -> Iterator[Table]:
            self._peeked = None
            yield from self.tables(request)

        return with_types(request, _open(request, *self._first), afresh())

    def tables(self, request: Request, with_y: bool = True) -> Generator[Table, None, None]:
        pairs, self._peeked = self._peeked or self._pairs(), None
        has_y, first_row = None, 0
        for X, y in pairs:
            if has_y is not None and has_y != (y is not None):
                raise ValueError("Some of the batches are (X, y) pairs, and others are not.")
            has_y, table = y is not None, _open(request, X, y if with_y else None)
            table.first_row, first_row = first_row, first_row + table.n_rows
            yield table

    def map_rows(self, request: Request, function: RowFunction) -> Array:
        parts = [function.of_table(table) for table in self.tables(request, with_y=False)]
        return np.concatenate(parts) if parts else function.of_no_rows()

    @cached_property
    def _first(self) -> tuple[Any, Any]:
        """The first batch, from the iterator with which the next pass goes on."""
        pairs = self._pairs()
        if (first := next(pairs, None)) is None:
            raise ValueError("X has no rows: its iterator yielded none.")
        self._peeked = chain([first], pairs)
        return first

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        for batch in self._batches.make_iterator():
            if isinstance(batch, list) and batch and len(getattr(batch[0], "shape", ())) == 2:
                batch = tuple(batch)
            if isinstance(batch, tuple) and len(batch) != 2:
                raise ValueError(
                    f"A batch must be a frame or an (X, y) pair, not a tuple of {len(batch)}. "
                    "For other row vectors, yield frames and give their columns' names."
                )
            X, y = batch if isinstance(batch, tuple) else (batch, None)
            if is_polars_lazyframe(X):
                raise TypeError(
                    "A batch must be in memory, but is a LazyFrame. Collect each one, or join "
                    "them with polars.concat and pass that query in place of Batches."
                )
            if not np.shape(X) or np.shape(X)[0]:
                yield X, y


def _open(request: Request, X: Any, y: Any) -> Table:
    require_names(request, "Batches")
    if y is None:
        return request.open(X)
    if "y" in request.given:
        raise ValueError("The batches are (X, y) pairs, so neither y nor a formula may name y.")
    return replace(request, given={"y": (to_native(y),), **request.given}).open(X)
