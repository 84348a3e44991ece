"""Passes over a whole source: Gram matrices, keyed sums, derivatives and predictions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from fastreg._data import (
    Basis,
    Block,
    NonFinite,
    PartitionSource,
    Source,
    mask_empty_trials,
    sampled_tiles,
    whole_block,
)
from fastreg._engine.engine import Engine, Summaries
from fastreg._engine.in_place import derivatives_in_place, rows_per_lane
from fastreg._engine.keyed import ArrayValues, EveryCell, KeyedSums, OccupiedCells, RowValues, Shape
from fastreg._families import Family
from fastreg._kernels.mixture import parts
from fastreg._kernels.summaries import TILE_ROWS, Derivatives, Gram, Residuals
from fastreg._typing import Floats

_SMALL_TABLE = 1 << 21  # values
_GATHERED_VALUES = 1 << 19


def row_work(basis: Basis, n_outputs: int = 1, *, hessian: bool = True) -> float:
    """Roughly what one row costs, in multiply-adds; reading a value counts as sixteen."""
    n_terms = basis.n_dense + min(4 * basis.n_sparse, 24)
    n_matrices = hessian * n_outputs * (n_outputs + 1) // 2 + (basis.rotation is not None)
    return 100 * n_outputs + (12 + 4 * n_outputs) * n_terms + n_matrices * n_terms**2 / 2


class Weighting(NamedTuple):
    """What a block's rows count for in a Gram pass. Either array may have no rows."""

    weights: Floats  # (n_weights, n_rows), of any sign
    targets: Floats  # (n_targets, n_rows)
    loss: float = 0.0


def gram(
    engine: Engine,
    source: Source,
    basis: Basis,
    weigh: Callable[[Block], Weighting],
    *,
    weights: int = 0,
    targets: int = 0,
    by: tuple[str, int] | None = None,
    work: float = 0.0,
    select: Callable[[Block], Block] | None = None,
) -> list[Gram]:
    """Xᵀ diag(w) X and Xᵀ t, for the numbers of `weights` and `targets` that `weigh` gives.

    The result has one summary; or, `by` a key's role and its number of labels, one for each.
    `work` is what `weigh` costs a row, and the rows' own weights count only through it.
    `select` picks another design of a block than its main one.
    """
    role, n_labels = by or (None, 1)

    def start() -> Summaries[Gram]:
        shape = weights, targets, basis.size
        return Summaries(Gram.zeros(*shape, engine.kernels.zeros) for _ in range(n_labels))

    def add(totals: Summaries[Gram], block: Block) -> None:
        for key, rows in by_key(block, role) if role else [(0, block)]:
            for _, part in parts(rows, weights + targets):
                weighting, terms = weigh(part), select(part) if select else part
                engine.kernels.add_products(totals[key], terms, basis, *weighting[:2])
                totals[key].loss += weighting.loss

    return engine.fold(
        source,
        start,
        add,
        row_work=work + max(weights, 1) * row_work(basis, hessian=weights > 0),
        summary_bytes=8 * n_labels * basis.size * (weights * basis.size + targets),
        keys=by is not None,
    )


def by_key(block: Block, role: str) -> Iterator[tuple[int, Block]]:
    """Copies of the rows of each label in turn, without keys, few enough to stay in the cache."""
    counts = np.bincount(codes := block.keys[role][0])
    order = codes.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")  # a radix sort
    step = max(_GATHERED_VALUES // (block.dense.n_columns + 4) // TILE_ROWS, 2) * TILE_ROWS
    ends, rest = counts.cumsum(), replace(block, keys={})
    for key in np.flatnonzero(counts).tolist():
        for start in range(ends[key] - counts[key], ends[key], step):
            yield key, rest.take(order[start : min(start + step, ends[key])])


def is_small_table(n_keys: Sequence[int], width: int) -> bool:
    """Whether a dense row for every cell takes little room, or no more than a Gram matrix."""
    return math.prod(n_keys) * width <= max(_SMALL_TABLE, width**2)


def _table(source: Source, shape: Shape, n_keys: Sequence[int]) -> type[KeyedSums]:
    # Few of all the pairs of labels occur, and few of all the labels in one partition.
    all_occur = len(n_keys) == 1 and not isinstance(source, PartitionSource)
    is_small = is_small_table(n_keys, shape.n_outputs * shape.size)
    return EveryCell if all_occur or is_small else OccupiedCells


def keyed_sums(
    engine: Engine,
    source: Source,
    values: Callable[[Block], RowValues | EveryCell],
    shape: Shape,
    n_keys: Sequence[int],
    *,
    work: float,
) -> KeyedSums:
    """The sums of the rows' `values` in each cell of keys that have `n_keys` labels.

    Threads find the values, which are added in row order to a table that is held once.
    """
    start = partial(_table(source, shape, n_keys), shape, n_keys)
    return cast("KeyedSums", engine.accumulate(source, values, start, row_work=work, keys=True))


def keyed_array(
    engine: Engine,
    source: Source,
    values: Callable[[Block], Floats],
    width: int,
    *,
    by: tuple[str, int],
    work: float,
    select: Callable[[Block], Block] | None = None,
) -> Floats:
    """The weighted sums of `width` values a row, `by` a key as in `gram`: (width, n_labels).

    Rows without trials have no weight. `select` picks rows of a block, and may recode their key.
    """
    (role, n_labels), shape = by, Shape(1, width, width, "F")
    is_full = _table(source, shape, [n_labels]) is EveryCell

    def weighted(part: Block) -> Floats:
        columns = values(part).reshape(width, -1)
        return columns if part.weights is None else columns * part.weights

    def of_block(block: Block) -> ArrayValues | EveryCell:
        block = mask_empty_trials(select(block) if select else block)
        with np.errstate(all="ignore"):
            if is_full and n_labels <= block.n_rows:  # a table for each block lets the threads add
                table = EveryCell(shape, [n_labels])
                for _, part in parts(block, width):
                    table.add(ArrayValues(part.keys[role], weighted(part)))
                return table
            columns = np.empty((width, block.n_rows))
            for span, part in parts(block, width):
                columns[:, span] = weighted(part)
            return ArrayValues(block.keys[role], columns)

    labels, sums = keyed_sums(engine, source, of_block, shape, [n_labels], work=work).result()
    if len(labels) == n_labels:
        return sums.dense.T
    result = np.zeros((width, n_labels))
    result[:, labels] = sums.dense.T
    return result


def derivatives(
    engine: Engine,
    source: Source,
    basis: Basis,
    family: Family,
    coef: Floats,
    *,
    hessian: bool = True,
    every: int = 1,
    offset: bool = True,
) -> Derivatives:
    """The loss at `coef` (n_outputs, n_terms), with its gradient and Hessian."""
    work, size = row_work(basis, len(coef), hessian=hessian), 8 * coef.size ** (1 + hessian)
    # NumPy's calls are too slow for short lanes, and a recoding would copy the whole block.
    whole = whole_block(source) if engine.backend == "numba" and basis.recoding is None else None
    if whole and (lane_rows := rows_per_lane(whole.n_rows, work, size, every)):
        return derivatives_in_place(
            engine,
            whole if offset else replace(whole, offset=None),
            basis,
            family,
            coef,
            hessian=hessian,
            every=every,
            row_work=work,
            lane_rows=lane_rows,
        )
    source, every = sampled_tiles(source, TILE_ROWS, every)
    return engine.fold(
        source,
        lambda: Derivatives.zeros(len(coef), basis.size, hessian, engine.kernels.zeros),
        lambda total, block: engine.kernels.add_derivatives(
            total, block if offset else replace(block, offset=None), basis, family, coef, every
        ),
        row_work=work,
        summary_bytes=size,
        every=every,
    )


def residuals(engine: Engine, source: Source, basis: Basis, high: Floats, low: Floats) -> Residuals:
    """The least-squares residuals at `high + low`, in compensated sums."""
    return engine.fold(
        source,
        lambda: Residuals.zeros(basis.size),
        lambda total, block: engine.kernels.add_residuals(total, block, basis, high, low),
        row_work=4 * row_work(basis, hessian=False),
        summary_bytes=16 * basis.size,
    )


def finite_projection(
    engine: Engine, block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
) -> tuple[Floats, Floats]:
    """A block's linear predictors and their variances. Raises `NonFinite` for bad input."""
    eta, variance = engine.kernels.project(block, basis, coef, covariance)
    if not np.isfinite(eta).all():
        raise NonFinite
    return eta, variance
