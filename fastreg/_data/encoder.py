"""The per-row work of encoding, in NumPy. The compiled backend overrides it, with the same bits."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from fastreg._data.block import SparseRows
from fastreg._data.columns.column import Column, Rows
from fastreg._data.columns.labels import Labels
from fastreg._typing import Array, Floats, Integers

Item = TypeVar("Item")
Result = TypeVar("Result")


class Slot(NamedTuple):
    """One entry of each sparse row."""

    cells: Integers  # int32; a row whose cell is below `least` stores zero times its value
    least: int
    column: int  # of the cell `least`
    values: Array | None  # None for ones


class Recurrence(NamedTuple):
    """Cox and de Boor's recurrence, which starts from the indicators of the knots' intervals."""

    intervals: Floats  # the lower and the upper end for each function
    targets: Integers  # the function that each step replaces, from itself and the next one
    steps: Floats  # (left, rise, right, fall, constant), for the two weights in `Encoder.b_spline`


class CubicPieces(NamedTuple):
    """Cubic splines by their values and second derivatives, each of shape (n_splines, n_knots)."""

    knots: Floats
    values: Floats
    curvatures: Floats


class Encoder:
    def codes(self, labels: Labels, column: Column, rows: Rows) -> Integers:
        """The position of each row's label, `MISSING` or `UNKNOWN`."""
        return labels.recode(*column.factorize(rows))

    def match(self, labels: Labels, column: Column, rows: Rows) -> Integers:
        """As `codes`, for text; but a backend may leave any row `UNKNOWN`."""
        return labels.recode(*column.factorize(rows))

    def interleave(self, slots: Sequence[Slot]) -> tuple[Integers, Floats]:
        """The indices and the values of CSR rows."""
        shape = len(slots[0].cells), len(slots)
        indices, data = np.empty(shape, dtype=np.int32), np.empty(shape)
        for slot, (cells, least, column, values) in enumerate(slots):
            np.add(np.maximum(cells, least), column - least, out=indices[:, slot])
            if values is None:
                data[:, slot] = cells >= least
                continue
            with np.errstate(invalid="ignore"):  # the fit reports what is not finite
                np.multiply(values, cells >= least, out=data[:, slot], dtype=np.float64)
        return indices.ravel(), data.ravel()

    def split(self, rows: SparseRows, held: Integers) -> tuple[Floats, SparseRows]:
        """Some ascending columns as a dense array, and the others. `rows` is trimmed."""
        n_before = held.searchsorted(rows.indices).astype(np.int32)
        is_held = np.append(held, -1)[n_before] == rows.indices
        starts = np.flatnonzero(is_held).searchsorted(rows.indptr)
        parts = (rows.values[is_held], n_before[is_held], starts)
        shape = (len(starts) - 1, len(held))
        others = (rows.indices - n_before)[~is_held], rows.values[~is_held]
        rest = SparseRows(rows.indptr - starts, *others, rows.n_columns - len(held))
        return csr_array(parts, shape).toarray(), rest

    def merge_repeats(self, rows: SparseRows) -> SparseRows:
        """With one entry for each column of a row, as anything that squares them needs."""
        merged = rows.to_scipy()
        merged.sum_duplicates()
        return rows if merged.nnz == rows.indptr[-1] - rows.indptr[0] else SparseRows.of(merged)

    def renumber(self, indices: Integers, n_columns: int) -> tuple[Integers, Integers]:
        """Each index's place among the distinct ones, and those in order of first appearance."""
        places = np.empty(n_columns, dtype=np.int32)  # never zeroed, so its length costs nothing
        indices, entries = indices.astype(np.intp), np.arange(len(indices), dtype=np.int32)
        places[indices] = len(indices)
        np.minimum.at(places, indices, entries)
        columns = indices[places.take(indices) == entries]
        places[columns] = entries[: len(columns)]
        return places.take(indices), columns

    def b_spline(self, x: Floats, recurrence: Recurrence, first: int) -> Floats:
        """The basis functions from the `first` on, shape (n_functions, n_rows)."""
        lower, upper = recurrence.intervals.T[:, :, None]
        basis = np.zeros((len(lower) + 1, len(x)))
        basis[:-1] = (x >= lower) & (x < upper)
        for k, step in zip(recurrence.targets.tolist(), recurrence.steps.tolist(), strict=True):
            left, rise, right, fall, constant = step
            basis[k] = (x - left) * rise * basis[k] + ((right - x) * fall + constant) * basis[k + 1]
        return basis[first:-1]

    def cubic_spline(self, x: Floats, pieces: CubicPieces) -> Floats:
        """Shape (n_splines, n_rows). Beyond the knots, the splines are straight lines."""
        knots, values, curvatures = pieces
        k = np.searchsorted(knots[1:-1], x)
        width = knots[k + 1] - knots[k]
        before, after = (knots[k + 1] - x) / width, (x - knots[k]) / width
        scale = width * width * (1 / 6)
        bend_before = (np.maximum(before, 0) ** 2 - 1) * before * scale
        bend_after = (np.maximum(after, 0) ** 2 - 1) * after * scale
        straight = before * values[:, k] + after * values[:, k + 1]
        bent = bend_before * curvatures[:, k] + bend_after * curvatures[:, k + 1]
        return np.asarray(straight + bent)


NUMPY_ENCODER = Encoder()


@dataclass(frozen=True)
class Workers:
    """The kernels and the threads for what a fit does with a table before its first pass."""

    encoder: Encoder = NUMPY_ENCODER
    map_in_order: Callable[[Any, Any], Iterable[Any]] = map

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        def quietly(item: Item) -> Result:
            with np.errstate(all="ignore"):  # which each thread must set for itself
                return function(item)

        return list((self.map_in_order if len(items) > 1 else map)(quietly, items))


THIS_THREAD = Workers()
