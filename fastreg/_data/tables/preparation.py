"""What the threads find out once about a fit's table, so that its survey and passes need not."""

from collections.abc import Callable
from functools import partial
from threading import Lock
from typing import Any
from uuid import uuid4

import numpy as np

from fastreg._data.columns.codes import MISSING, Dictionary
from fastreg._data.columns.column import CHUNK_ROWS, Column, Rows, chunks, rows_at
from fastreg._data.columns.labels import UNKNOWN, Labels
from fastreg._data.encoder import Encoder, Workers
from fastreg._data.tables.table import Table
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Integers

_FIRST_ROWS = 1 << 11  # whose labels are found before the threads start
_MOST_BYTES = 64 << 20  # of codes, and again of the mask. Later rows are read on every pass.


def prepare(table: Table, schema: Schema, workers_for: Callable[[int], Workers]) -> None:
    """Code the columns of text, and mark the rows that are dropped."""
    if not table.n_rows or not (table.predictors.is_frame or schema.design.levels):
        return
    workers = table.workers = workers_for(table.n_rows)
    coded = _replace_text(table, schema, workers.encoder)
    if coded and table.n_rows > _FIRST_ROWS:
        n_coded = min(table.n_rows, _MOST_BYTES // (4 * len(coded)))
        kept = [np.empty(n_coded, dtype=np.int32) for _ in coded]
        tasks = [(k, rows) for rows in chunks(n_coded, _step(n_coded)) for k in range(len(coded))]
        workers.map(lambda task: coded[task[0]].write(kept[task[0]], task[1]), tasks)
        for column, codes in zip(coded, kept, strict=True):
            column.keep(codes)
    if schema.missing == "drop" and table.n_rows <= _MOST_BYTES:
        masks = workers.map(partial(table.incomplete, schema), list(chunks(table.n_rows)))
        table.dropped = np.concatenate(masks)


def _step(n_rows: int) -> int:
    """Few tasks, since each holds the GIL for a while, but enough for many threads."""
    return min(max(n_rows // 16, CHUNK_ROWS // 2), 4 * CHUNK_ROWS) + 1


class CodedText(Column):
    """A column of text, whose codes refer to one dictionary that any thread may extend."""

    kind = "text"
    has_strings = False

    def __init__(self, column: Column, encoder: Encoder) -> None:
        super().__init__(column, column.title)
        self._encoder, self._lock = encoder, Lock()
        self._positions: dict[str, int] = {}
        self._labels: list[str] = []
        self._searched = Labels(np.empty(0, dtype=object))  # the first so many labels
        self._n_missed = 0
        self._dictionary = Dictionary(partial(_objects, self._labels), token=uuid4())
        self._codes: Integers = np.empty(0, dtype=np.int32)  # of the first rows
        # In sorted order, the codes are usually the positions among the levels too.
        local, dictionary = column.factorize(slice(0, min(len(column), _FIRST_ROWS)))
        self._has_only_strings = (labels := dictionary.strings()) is not None
        if labels is not None:
            self._add(sorted(labels), _FIRST_ROWS)
            self._codes = self._add(labels, 0).take(local)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple(self.native.__reduce__())

    def take(self, rows: Integers) -> Column:
        return self.native.take(rows)  # type: ignore[no-any-return]

    def write(self, out: Integers, rows: slice) -> None:
        if self._has_only_strings and (codes := self._find(rows)) is not None:
            out[rows] = codes
        else:
            self._has_only_strings = False

    def keep(self, codes: Integers) -> None:
        if self._has_only_strings:
            self._codes = codes
        if len(self._codes) == len(self):  # a million labels' indexes take 100 MB
            self._positions, self._searched = {}, Labels(_objects([]))

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        end = rows.stop if isinstance(rows, slice) else rows[-1] + 1 if len(rows) else 0
        if self._has_only_strings and end <= len(self._codes):
            return self._codes[rows], self._dictionary
        if self._has_only_strings and (codes := self._find(rows)) is not None:
            return codes, self._dictionary
        return self.native.factorize(rows)  # type: ignore[no-any-return]

    def _find(self, rows: Rows) -> Integers | None:
        """None if these rows hold objects that are not strings."""
        codes = self._encoder.match(self._searched, self.native, rows)
        if codes.min() == UNKNOWN:
            rest = np.flatnonzero(codes == UNKNOWN)
            local, dictionary = self.native.factorize(rows_at(rows, rest))
            if (labels := dictionary.strings()) is None:
                return None
            codes[rest] = self._add(labels, len(rest)).take(local)
        return codes

    def _add(self, labels: list[str], n_rows: int) -> Integers:
        """The codes of some rows' labels, and then `MISSING`."""
        with self._lock:
            positions = self._positions
            for label in [label for label in labels if label not in positions]:
                positions[label] = len(self._labels)
                self._labels.append(label)
            # A new hash table costs about as much as missing so many rows in the old one.
            self._n_missed += n_rows
            if len(self._searched) < len(positions) <= self._n_missed:
                self._searched, self._n_missed = Labels(_objects(self._labels)), 0
            return np.array([*map(positions.get, labels), MISSING], dtype=np.int32)


def _objects(labels: list[str], size: int = 0) -> Array:
    return np.array(labels[:], dtype=object)


def _replace_text(table: Table, schema: Schema, encoder: Encoder) -> list[CodedText]:
    """Give the table a `CodedText` for each column of text that is read as labels."""
    coded: dict[Column, CodedText] = {}

    def replaced(column: Column) -> Column:
        if column.has_strings and column not in coded:
            coded[column] = CodedText(column, encoder)
        return coded.get(column, column)

    for design, predictors in table.parts(schema):
        names = [name for name in design.levels if name not in design.computed]
        predictors.opened |= {name: replaced(predictors.column(name)) for name in names}
    table.keys = {role: tuple(map(replaced, key)) for role, key in table.keys.items()}
    if schema.has_labels and "y" in table.vectors:
        table.vectors["y"] = replaced(table.vectors["y"])
    return list(coded.values())
