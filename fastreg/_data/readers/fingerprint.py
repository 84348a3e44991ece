"""A checksum that tells whether two passes saw the same rows, in whatever order."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fastreg._data.block import Block
from fastreg._data.columns.column import Column, chunks
from fastreg._data.columns.labels import Labels, plain
from fastreg._data.deferred import DeferredBlock
from fastreg._data.tables import Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Floats

CHANGED = (
    "X yielded other rows than on its first pass ({}). This fit reads its data several times, "
    "so every pass must give the same rows: make a new iterator on each call, seed anything "
    "random, and do not write to the files meanwhile."
)
REORDERED = (
    "X yielded its rows in another order than on its first pass, as a join, a grouping or a "
    'shuffle may. For cov_type="HAC", sort the rows by time as the last step. For select_penalty, '
    "whose random folds go by position, pass a column of labels as `fold`."
)
# Not exact: the order of the sums varies, and so may the last bits of a query's derived columns.
_TOLERANCE = 1e-11
# Sums in float32 round differently on each pass: row by row, which averages out over the rows, and
# alike in all the rows, where they share one total.
_ROW_ROUNDING, _SHARED_ROUNDING = 3e-5, 3e-7
_FLOAT32 = ("float32", "float")  # as NumPy, pandas, Polars and Arrow name it
_PLACEHOLDER = -0.6180339887498949  # for what is not finite
_VALUES_AT_ONCE = 1 << 18
_ORDER_STEP = 61  # every 61st row is checked for order
_MOST_WAITING = 3  # tables, beyond which the reading thread sums them itself


@dataclass
class Fingerprint:
    """Σ x·(y + π) for each column x: it changes with a value, and with the pairing to y."""

    stable_codes: bool = False  # whether a category has the same code on every pass
    aggregated: bool | None = None  # whether the values are sums; if unknown, float32 ones may be
    is_first: bool = True
    in_order: bool = True  # whether their order is noted too
    n_rows: int = 0
    sums: Any = 0.0
    magnitudes: Any = 0.0  # the sums of absolute values, on the first pass
    squares: Any = 0.0  # the sums of squares, on the first pass
    rounded: bool = False  # whether the values may have float32 rounding errors
    order_sums: Any = 0.0  # a sum that depends on the order of the rows, and its magnitude

    def again(self, in_order: bool) -> Fingerprint:
        return Fingerprint(self.stable_codes, is_first=False, in_order=in_order)

    def add(self, table: Table, schema: Schema) -> None:
        predictors = table.predictors
        width = 1 if predictors.is_frame or predictors.is_sparse else len(predictors.names)
        with np.errstate(all="ignore"):
            for rows in chunks(table.n_rows, max(_VALUES_AT_ONCE // width, 1)):
                self._add(table, schema, rows)
        self.n_rows += table.n_rows

    def merge(self, other: Fingerprint) -> None:
        """Add the sums of later rows, but not their number."""
        for name in ("sums", "magnitudes", "squares", "order_sums"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self.rounded |= other.rounded

    def require_same(self, later: Fingerprint) -> None:
        if later.n_rows != self.n_rows:
            raise ValueError(CHANGED.format(f"{later.n_rows:,} rows after {self.n_rows:,}"))
        read = slice(np.size(later.sums))  # the keys come last, and not every pass reads them
        with np.errstate(invalid="ignore"):
            rounding = _ROW_ROUNDING * np.sqrt(self.squares) + _SHARED_ROUNDING * self.magnitudes
            allowed = _TOLERANCE * self.magnitudes + (rounding if self.rounded else 0)
            if np.any(np.abs(later.sums - np.ravel(self.sums)[read]) > np.ravel(allowed)[read]):
                raise ValueError(CHANGED.format("as many rows, but with other values"))
        if later.in_order:
            (order_sums, magnitudes), (later_sums, _) = self.order_sums, later.order_sums
            tolerance = _ROW_ROUNDING if self.rounded else _TOLERANCE
            if np.any(abs(later_sums - order_sums) > tolerance * magnitudes):
                raise ValueError(REORDERED)

    def _add(self, table: Table, schema: Schema, rows: slice) -> None:
        parts = []
        for design, predictors in table.parts(schema):
            if predictors.is_numeric_matrix and not design.levels:
                matrix = predictors.native[rows]
                parts.append(csr_array(matrix) if predictors.is_sparse else matrix)
            else:
                parts += [self._numbers(predictors.column(name), rows) for name in design.inputs]
        vectors = {role: self._numbers(column, rows) for role, column in table.vectors.items()}
        parts += vectors.values()
        parts += [self._numbers(column, rows) for column in chain(*table.keys.values())]
        y = vectors["y"] if "y" in vectors else np.zeros(rows.stop - rows.start)
        multipliers = np.add(_finite(y), np.pi, dtype=np.float64)
        sums = _dots(multipliers, parts)
        self.sums = self.sums + sums
        if self.in_order:
            self._add_order(self.n_rows + rows.start, [multipliers, *parts[:1]])
        if self.is_first:
            # Only their order of magnitude matters, so some of the rows will do.
            step = 1 + len(multipliers) // 1024
            multipliers = step * np.abs(multipliers[::step])
            some = [abs(part[::step]) for part in parts]
            self.magnitudes = self.magnitudes + np.abs(_dots(multipliers, some)) + np.abs(sums)
            self.rounded = self.rounded or self._may_be_rounded(table, parts)
            if self.rounded:
                squares = [part.astype(np.float64) ** 2 for part in some]
                self.squares = self.squares + np.abs(_dots(multipliers**2 / step, squares))

    def _may_be_rounded(self, table: Table, parts: Sequence[Any]) -> bool:
        if self.aggregated is not None:
            return self.aggregated
        # Columns too, since one with nulls, or inside an expression, is read as float64.
        columns = table.predictors.opened.values()
        return any(part.dtype == np.float32 for part in parts) or any(
            column.type_name.lower() in _FLOAT32 for column in columns
        )

    def _add_order(self, first: int, columns: Sequence[Any]) -> None:
        """Weigh the first rows, and a few of the later ones, by their places in the pass."""
        stop = first + len(columns[0])
        later = max(-(-first // _ORDER_STEP), _ORDER_STEP) * _ORDER_STEP
        places = np.r_[first : min(stop, _ORDER_STEP**2), later:stop:_ORDER_STEP].astype(np.intp)
        factors, parts = np.sin(places), [column[places - first] for column in columns]
        order_sums = np.hstack([_dot(factors, part) for part in parts])
        sizes = np.hstack([_dot(np.abs(factors), abs(part)) for part in parts])
        self.order_sums = self.order_sums + np.array([order_sums, np.abs(sizes)])

    def _numbers(self, column: Column, rows: slice) -> Array:
        if column.kind == "number":
            return column.numbers(rows)
        codes, dictionary = column.factorize(rows)
        if self.stable_codes and column.kind == "category":
            return codes
        if codes.max() < 0:
            return np.full(len(codes), np.nan)
        present = np.flatnonzero(np.bincount(codes + 1)[1:])
        labels = plain(dictionary.take(present))
        hashes = np.full(present[-1] + 2, np.nan)
        if labels.dtype.kind in "mM":  # a unit may differ from batch to batch
            hashes[present] = labels.astype(f"{labels.dtype.kind}8[us]").astype(np.int64)
        else:
            hashes[present] = [
                zlib.crc32(name.encode(errors="replace")) for name in Labels(labels).names()
            ]
        return hashes[codes]


class FingerprintQueue:
    """Leaves each table's sums to a thread that loads a block, and adds them up in order."""

    def __init__(self, total: Fingerprint, schema: Schema, reuses_memory: bool) -> None:
        self._total, self._empty, self._schema = total, replace(total), schema
        self._most_waiting = 0 if reuses_memory else _MOST_WAITING
        self._waiting: deque[tuple[Table, Fingerprint, Future[Fingerprint]]] = deque()
        self._results: deque[Future[Fingerprint]] = deque()

    def add(self, table: Table) -> None:
        self._results.append(Future())
        part = replace(self._empty, n_rows=self._total.n_rows)
        self._waiting.append((table, part, self._results[-1]))
        self._total.n_rows += table.n_rows
        if len(self._waiting) > self._most_waiting:
            self._sum_one()
        while self._results and self._results[0].done():
            self._total.merge(self._results.popleft().result())

    def helping(self, block: DeferredBlock) -> DeferredBlock:
        """The same block, whose loading also sums a table if one is waiting."""

        def load() -> Block:
            self._sum_one()
            return block.load()

        return block._replace(load=load)

    def finish(self) -> Fingerprint:
        while self._waiting:
            self._sum_one()
        while self._results:
            self._total.merge(self._results.popleft().result())
        return self._total

    def _sum_one(self) -> None:
        try:
            table, part, result = self._waiting.popleft()
        except IndexError:
            return
        try:
            part.add(table, self._schema)
        except Exception as error:  # raised in its turn, so that the first bad row is the one named
            result.set_exception(error)
        else:
            result.set_result(part)


def _dots(multipliers: Floats, parts: Sequence[Any]) -> Floats:
    """The dot product with each column of some vectors, matrices and sparse matrices."""
    sums = [_dot(multipliers, part) for part in parts]
    if not np.isfinite(joined := np.concatenate(sums, axis=None)).all():
        for position, part in enumerate(parts):
            if not np.isfinite(sums[position]).all():
                sums[position] = _dot(multipliers, _finite(part))
        joined = np.concatenate(sums, axis=None)
    return joined


def _dot(multipliers: Floats, values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        return values.T @ multipliers
    # Not BLAS, whose threads would spin beside the kernels'.
    return np.einsum("i,i...->...", multipliers, values.astype(np.float64, copy=False))


def _finite(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        values = values.copy()
        values.data = _finite(values.data)
        return values
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values
    return np.where(finite, values, np.float64(_PLACEHOLDER))
