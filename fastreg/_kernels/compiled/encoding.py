"""A table's per-row work: the codes of text, sparse rows of levels, and spline bases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastreg._data import SparseRows
from fastreg._data.columns.column import Column, Rows, count_rows, rows_at
from fastreg._data.columns.labels import UNKNOWN, Labels
from fastreg._data.encoder import CubicPieces, Encoder, Recurrence, Slot
from fastreg._kernels.compiled.jit import exact, kernel
from fastreg._kernels.compiled.micro import use_widest_vectors
from fastreg._kernels.compiled.text import hash_table, look_up, read_4, read_8
from fastreg._kernels.compiled.tile import Sparse, entries, open_sparse, read_only, scratch
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Array, Floats, Integers

_RUN = TILE_ROWS  # rows that are worked on together, in the first-level cache
_MOST_SKIPPED = 8  # rows read for each that is wanted; a sparser choice is gathered first
_ONE = int(np.float64(1).view(np.int64))


@dataclass(frozen=True)
class CompiledEncoder(Encoder):
    fewest_strings: int = 1024  # fewer would not repay locating them

    def codes(self, labels: Labels, column: Column, rows: Rows) -> Integers:
        if (codes := self._looked_up(labels, column, rows)) is None:
            return super().codes(labels, column, rows)
        if codes.min() == UNKNOWN:
            rest = np.flatnonzero(codes == UNKNOWN)
            local, dictionary = column.factorize(rows_at(rows, rest))
            if dictionary.strings() is None:  # among strings, other objects are spelled out
                return super().codes(labels, column, rows)
            codes[rest] = labels.recode(local, dictionary)
        return codes

    def match(self, labels: Labels, column: Column, rows: Rows) -> Integers:
        codes = self._looked_up(labels, column, rows)
        return super().match(labels, column, rows) if codes is None else codes

    def _looked_up(self, labels: Labels, column: Column, rows: Rows) -> Integers | None:
        if not column.has_strings or count_rows(rows) < self.fewest_strings:
            return None
        span = rows if isinstance(rows, slice) else slice(int(rows[0]), int(rows[-1]) + 1)
        if count_rows(span) > _MOST_SKIPPED * count_rows(rows) or not (strings := column.strings):
            return None
        if not (table := hash_table(labels)):
            return None
        codes = look_up(table, strings, span)
        return codes if isinstance(rows, slice) else codes.take(rows - span.start)

    def interleave(self, slots: Sequence[Slot]) -> tuple[Integers, Floats]:
        n_rows = len(slots[0].cells)
        cells = [np.ascontiguousarray(slot.cells, dtype=np.int32) for slot in slots]
        values = [None if slot.values is None else _floats(slot.values) for slot in slots]
        table = [
            (codes.ctypes.data, slot.least, slot.column, 0 if each is None else each.ctypes.data)
            for slot, codes, each in zip(slots, cells, values, strict=True)
        ]
        indices, data = np.empty(n_rows * len(slots), np.int32), np.empty(n_rows * len(slots))
        _interleave(np.array(table, dtype=np.int64), n_rows, indices, data)
        return indices, data

    def split(self, rows: SparseRows, held: Integers) -> tuple[Floats, SparseRows]:
        dense = np.zeros((len(rows.indptr) - 1, len(held)))
        rest = Sparse(
            np.empty_like(rows.indptr), np.empty_like(rows.indices), np.empty_like(rows.values)
        )
        count = _split(open_sparse(rows), read_only(held), dense, rest)
        others = rest.indices[:count], rest.values[:count]
        return dense, SparseRows(rest.indptr, *others, rows.n_columns - len(held))

    def merge_repeats(self, rows: SparseRows) -> SparseRows:
        repeats = _has_repeats(open_sparse(rows), np.empty(rows.n_columns, np.int64))
        return super().merge_repeats(rows) if repeats else rows

    def renumber(self, indices: Integers, n_columns: int) -> tuple[Integers, Integers]:
        places, columns = np.empty(n_columns, np.int32), np.empty(len(indices), np.int64)
        count = _renumber(read_only(indices), places, columns, found := np.empty_like(indices))
        return found, columns[:count]

    def b_spline(self, x: Floats, recurrence: Recurrence, first: int) -> Floats:
        n_functions = len(recurrence.intervals)
        out = np.empty((n_functions - first, len(x)))
        _b_spline(_floats(x), *recurrence, scratch(n_functions + 1), out)
        return out

    def cubic_spline(self, x: Floats, pieces: CubicPieces) -> Floats:
        out, places = np.empty((len(pieces.values), len(x))), np.empty(_RUN, dtype=np.uint64)
        knots, values, curvatures = map(_floats, pieces)
        _cubic_spline(_floats(x), knots, values, curvatures, places, scratch(4), out)
        return out


ENCODER = CompiledEncoder()


def _floats(values: Array) -> Floats:
    """A contiguous view that Numba gives one type, whether or not the array may be written."""
    view = np.ascontiguousarray(values, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@kernel
def _interleave(slots: Integers, n_rows: int, indices: Integers, data: Floats) -> None:
    n_slots = len(slots)
    for start in range(0, n_rows, _RUN):
        for slot in range(n_slots):
            cells, least, column, values = slots[slot]
            for row in range(start, min(start + _RUN, n_rows)):
                cell, entry = read_4(cells + 4 * row) - least, np.uintp(row * n_slots + slot)
                value = np.int64(read_8(values + 8 * row) if values else _ONE).view(np.float64)
                indices[entry] = column + max(cell, 0)
                data[entry] = _times(value, np.float64(cell >= 0))


@kernel
def _split(given: Sparse, held: Integers, dense: Floats, rest: Sparse) -> int:
    # Twice the number of held columns before an entry's, plus one if its own is held.
    ranks = rest.indices
    for start in range(0, len(ranks), 8 * _RUN):
        run, columns = ranks[start : start + 8 * _RUN], given.indices[start : start + 8 * _RUN]
        for entry in range(len(run)):
            run[entry] = 0
        for column in held:
            for entry in range(len(run)):
                run[entry] += np.int32(columns[entry] > column) + np.int32(columns[entry] >= column)
    count = rest.indptr[0] = 0
    for row in range(len(dense)):
        for entry in entries(given, row):
            rank, value = ranks[entry], given.values[entry]
            rest.indices[np.uintp(count)] = given.indices[entry] - (rank >> 1)
            rest.values[np.uintp(count)] = value
            count += 1 - (rank & 1)
            if rank & 1:
                dense[row, np.uintp(rank >> 1)] += value
        rest.indptr[row + 1] = count
    return count


@kernel
def _has_repeats(given: Sparse, latest: Integers) -> bool:
    """`latest` may start with any values, since each is checked against the entry that it names."""
    for row in range(len(given.indptr) - 1):
        first = given.indptr[row]
        for entry in range(first, given.indptr[row + 1]):
            column = given.indices[np.uintp(entry)]
            before, latest[np.uintp(column)] = latest[np.uintp(column)], entry
            if (first <= before) & (before < entry) and given.indices[before] == column:
                return True
    return False


@kernel
def _renumber(indices: Integers, places: Integers, columns: Integers, found: Integers) -> int:
    for entry in range(len(indices)):
        places[np.uintp(indices[entry])] = len(indices)
    count = 0
    for entry in range(len(indices)):
        column = np.uintp(indices[entry])
        found[entry] = places[column] = place = min(places[column], count)
        columns[np.uintp(count)] = indices[entry]
        count += place == count
    return count


@exact
def _times(first: float, second: float) -> float:
    return first * second


@kernel
def _b_spline(
    x: Floats, intervals: Floats, targets: Integers, steps: Floats, basis: Floats, out: Floats
) -> None:
    use_widest_vectors()
    first = len(intervals) - len(out)
    for start in range(0, len(x), _RUN):
        run = x[start : start + _RUN]
        for k in range(len(intervals)):
            lower, upper, row = intervals[k, 0], intervals[k, 1], basis[k]
            for i in range(len(run)):
                row[i] = (run[i] >= lower) & (run[i] < upper)
        for step in range(len(targets)):
            _raise_degree(run, basis[targets[step]], basis[targets[step] + 1], steps[step])
        for k in range(len(out)):
            target, row = out[k, start:], basis[first + k]
            for i in range(len(run)):
                target[i] = row[i]


@exact
def _raise_degree(x: Floats, row: Floats, following: Floats, step: Floats) -> None:
    left, rise, right, fall, constant = step[0], step[1], step[2], step[3], step[4]
    for i in range(len(x)):
        row[i] = (x[i] - left) * rise * row[i] + ((right - x[i]) * fall + constant) * following[i]


@kernel
def _cubic_spline(
    x: Floats,
    knots: Floats,
    values: Floats,
    curvatures: Floats,
    places: Integers,
    weights: Floats,
    out: Floats,
) -> None:
    use_widest_vectors()
    for start in range(0, len(x), _RUN):
        run = x[start : start + _RUN]
        _weigh_knots(run, knots, places, weights)
        for spline in range(len(out)):
            target = out[spline, start : start + _RUN]
            _combine(places, weights, values[spline], curvatures[spline], target)


@exact
def _weigh_knots(x: Floats, knots: Floats, places: Integers, weights: Floats) -> None:
    """Find each row's interval, and the weights of the values and curvatures at its ends."""
    for i in range(len(x)):
        places[i], weights[0, i], weights[1, i] = 0, knots[0], knots[1]
    for k in range(1, len(knots) - 1):
        left, right = knots[k], knots[k + 1]
        for i in range(len(x)):
            beyond = x[i] > left
            places[i] += np.uint64(beyond)
            weights[0, i] = left if beyond else weights[0, i]
            weights[1, i] = right if beyond else weights[1, i]
    for i in range(len(x)):
        width = weights[1, i] - weights[0, i]
        before, after = (weights[1, i] - x[i]) / width, (x[i] - weights[0, i]) / width
        scale = width * width * (1 / 6)
        weights[0, i], weights[1, i] = before, after
        weights[2, i] = ((before * before if before > 0 else 0.0) - 1) * before * scale
        weights[3, i] = ((after * after if after > 0 else 0.0) - 1) * after * scale


@exact
def _combine(
    places: Integers, weights: Floats, values: Floats, curvatures: Floats, out: Floats
) -> None:
    for i in range(len(out)):
        k, following = places[i], places[i] + np.uint64(1)
        straight = weights[0, i] * values[k] + weights[1, i] * values[following]
        bent = weights[2, i] * curvatures[k] + weights[3, i] * curvatures[following]
        out[i] = straight + bent
