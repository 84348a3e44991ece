"""Find the levels, drop those that say nothing of the coefficients, and count what is left."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._absorb.rows import KeptRows, block_of
from fastreg._data import Absorbed, Basis, Block, Dataset, Totals, concatenate, counted
from fastreg._engine import Engine
from fastreg._engine.engine import Sum
from fastreg._families import Family, LocationScale
from fastreg._kernels.absorb import MIXED, UNSEEN
from fastreg._memory import check_memory
from fastreg._typing import Array, Floats, Integers, Mask

MAX_LEVELS = 100_000_000
KEPT = np.iinfo(np.int32).max  # the round of a level that is never dropped
_TABLES_HELD = 5
_ROW_WORK = 200


@dataclass(frozen=True, eq=False)
class Census:
    rows: KeptRows
    totals: Totals  # of the rows that are kept
    present: Mask  # the levels that have such rows
    nested: list[bool]  # for each factor, whether it is so in some column of clusters
    rounds: Integers  # in which each level was dropped
    sides: Array  # −1 or 1 for a level whose outcomes all lie at that end of their range
    singletons: Block | None  # the rows that were alone in a level


def find_levels(engine: Engine, data: Dataset, width: int) -> Absorbed:
    """Takes a pass if a factor is crossed. Refuses more levels than `width` columns allow."""
    assert data.schema.absorbed is not None
    absorbed = replace(data.schema.absorbed, labels=data.key_labels["absorb"], effects=None)
    crossed = {name: own for name, own in absorbed.factors.items() if len(own) > 1}
    for name, places in crossed.items():
        if math.prod(absorbed.shape(places)) >= 2**63:
            raise ValueError(f"{name} has over 2⁶³ possible cells. Join its labels in one column.")

    def add(found: _Cells, block: Block) -> None:
        key, is_counted = block.keys["absorb"], block.is_counted()
        found.merge(_Cells([[absorbed.cell_numbers(p, key)[is_counted]] for p in crossed.values()]))

    cells = {}
    if crossed:
        start = lambda: _Cells([[] for _ in crossed])  # noqa: E731
        found = engine.fold(data.source, start, add, row_work=_ROW_WORK, keys=True)
        cells = dict(zip(crossed, map(_distinct, found.parts), strict=True))
    absorbed = replace(absorbed, cells=tuple(map(cells.get, absorbed.factors)))
    _check_size(sum(absorbed.sizes), width)
    return absorbed


def _check_size(n_levels: int, width: int) -> None:
    remedy = "Absorb fewer levels, or use fewer terms: a categorical can be absorbed too."
    if n_levels > MAX_LEVELS:
        raise ValueError(
            f"There are {n_levels:,} levels to absorb. The limit is {MAX_LEVELS:,}. {remedy}"
        )
    what = f"Absorbing {n_levels:,} levels from {width:,} columns"
    check_memory(what, 8.0 * _TABLES_HELD * n_levels * (width + 2), remedy)


@dataclass
class _Cells:
    parts: list[list[Integers]]  # for each crossed factor

    def merge(self, other: _Cells) -> None:
        for mine, theirs in zip(self.parts, other.parts, strict=True):
            mine += theirs
            if mine and sum(map(len, mine)) > 2 * len(mine[0]) + (1 << 18):
                mine[:] = [_distinct(mine)]
                _check_size(len(mine[0]), 1)


def _distinct(parts: list[Integers]) -> Integers:
    cells = np.sort(np.concatenate(parts))
    return np.concatenate([cells[:1], cells[1:][cells[1:] != cells[:-1]]])


def open_ends(family: Family) -> list[int]:
    """The ends of y's range that a mean reaches only as its linear predictor goes to infinity."""
    link, means = family.link, family.distribution.means
    ends = [] if link.has_units else zip((-1, 1), link.means, means, strict=True)
    return [side for side, reach, end in ends if reach == end and math.isfinite(end)]


@dataclass(eq=False)
class _Tally:
    # By level: its rows; those away from each open end; perhaps the sums of its rows' levels.
    sums: Floats
    owners: Integers  # (n_cluster_columns, n_levels)
    clusters: list[Mask]  # those that have a kept row
    totals: Totals

    def merge(self, other: _Tally) -> None:
        self.sums += other.sums
        differ = (self.owners != other.owners) & (other.owners != UNSEEN)
        self.owners[differ] = np.where(self.owners == UNSEEN, other.owners, MIXED)[differ]
        self.clusters = list(map(np.logical_or, self.clusters, other.clusters))
        self.totals = self.totals.merge(other.totals)


def take_census(
    engine: Engine, data: Dataset, absorbed: Absorbed, family: Family, frequency: bool
) -> Census:
    """One pass, and more only if levels are dropped."""
    rows, ends, n_levels = (
        KeptRows(engine.backend, absorbed),
        open_ends(family),
        sum(absorbed.sizes),
    )
    rounds, sides = np.full(n_levels, KEPT, dtype=np.int32), np.zeros(n_levels, dtype=np.int8)
    n_rounds = 0
    while True:
        tally = _tally(engine, data, rows, family, frequency)
        counts = tally.sums[:, 0]
        single, is_alike = np.flatnonzero(counts == 1), np.zeros(n_levels, dtype=bool)
        for column, side in enumerate(ends, 1):
            found = (counts > 1) & (tally.sums[:, column] == 0)
            sides[found], is_alike = side, is_alike | found
        if not len(single) and not is_alike.any():
            break
        rounds[single] = rounds[is_alike] = n_rounds = n_rounds + 1
        if rows.dropped is not None and not is_alike.any():
            n_rounds = _peel(counts, tally.sums[:, 1 + len(ends) :], single, rounds, n_rounds)
        rows = replace(rows, dropped=rounds < KEPT)
    if not counts.any():
        alike = ", or in a level whose outcomes are all alike" * bool(ends)
        raise ValueError(
            f"No row is left to fit: each is alone in an absorbed level{alike}, once the others of "
            "that kind are dropped. Absorb columns that have fewer levels."
        )
    nested = [bool((tally.owners[:, span] != MIXED).all(axis=1).any()) for span in absorbed.spans]
    n_keys = {key: sizes for key, sizes in data.totals.n_keys.items() if key != "absorb"}
    if rows.dropped is None:
        totals = replace(data.totals, n_keys=n_keys)
        return Census(rows, totals, counts > 0, nested, rounds, sides, None)
    sizes = tuple(int(mask.sum()) for mask in tally.clusters)
    totals = replace(
        tally.totals,
        n_dropped=data.totals.n_dropped,
        weighted=data.totals.weighted,
        n_keys=n_keys | ({"cluster": sizes} if sizes else {}),
    )
    if len(data.totals.class_weights):
        totals.class_weights = np.array([totals.trials - totals.response, totals.response])
    rows = replace(rows, clusters=tuple((m.cumsum() - 1).clip(min=0) for m in tally.clusters))
    alone = partial(_singletons, rows, rounds, sides)
    blocks = engine.collect(data.source, alone, row_work=_ROW_WORK, keys=True).value
    singletons = concatenate(blocks) if blocks else None
    return Census(rows, totals, counts > 0, nested, rounds, sides, singletons)


def _tally(
    engine: Engine, data: Dataset, rows: KeptRows, family: Family, frequency: bool
) -> _Tally:
    ends, n_levels, is_repeat = (
        open_ends(family),
        sum(rows.absorbed.sizes),
        rows.dropped is not None,
    )
    n_clusters, width = data.totals.n_keys.get("cluster", ()), len(ends)
    width += len(rows.absorbed.sizes) * is_repeat
    basis = Basis(False, np.zeros(width))

    def start() -> _Tally:
        owners = np.full((len(n_clusters), n_levels), UNSEEN, dtype=np.int32)
        clusters = [np.zeros(count * is_repeat, dtype=bool) for count in n_clusters]
        return _Tally(np.zeros((n_levels, 1 + width)), owners, clusters, Totals())

    def add(tally: _Tally, block: Block) -> None:
        block, levels = rows.open(block)
        y: Any = block.y
        is_counted = None if block.weights is None and block.trials is None else block.is_counted()
        copies: Any = is_counted
        if frequency and block.weights is not None:  # a repeated row is not alone
            copies = copies * (1.0 + (block.weights > 1))
        most = 1 if block.trials is None else block.trials
        columns = [y > 0 if side < 0 else y < most for side in ends] + list(levels) * is_repeat
        values = block_of(columns, block.n_rows, copies)
        rows.kernels.add_level_sums(tally.sums, np.zeros(width), levels, values, basis)
        for column, codes in enumerate(block.keys.get("cluster", ())):
            own = codes if is_counted is None else np.where(is_counted, codes, UNSEEN)
            rows.kernels.note_clusters(tally.owners[column], levels, own)
            if is_repeat:
                tally.clusters[column][own[own >= 0]] = True
        if is_repeat:
            tally.totals = tally.totals.merge(_totals(block, family))

    size = 8 * n_levels * (width + 2)
    return engine.fold(data.source, start, add, row_work=_ROW_WORK, summary_bytes=size, keys=True)


def _totals(block: Block, family: Family) -> Totals:
    vectors = Block(
        block_of([], block.n_rows).dense, None, block.y, block.weights, None, block.trials
    )
    rows = counted(vectors)
    weights = rows.row_weights()
    totals = Totals(rows.n_rows, weight=float(weights.sum()), trials=float(rows.row_trials().sum()))
    totals.log_weight = float(np.log(weights).sum())
    if rows.n_rows and rows.y is not None and not family.is_linear:
        totals.response = float(weights @ rows.y)
        if not isinstance(family.distribution, LocationScale):
            constants, saturated = family.distribution.constants(rows.y, rows.trials)
            totals.log_constant, totals.saturated = (
                float(weights @ constants),
                float(weights @ saturated),
            )
    return totals


def _peel(counts: Floats, partners: Floats, single: Integers, rounds: Integers, last: int) -> int:
    """Follow chains of singletons without a pass: a lone row's levels are its level's sums."""
    while True:
        levels = np.unique(partners[single].astype(np.intp), axis=0)
        for own in levels.T:
            np.subtract.at(counts, own, 1)
            np.subtract.at(partners, own, levels)
        if not len(single := np.unique(levels[counts[levels] == 1])):
            return last
        rounds[single] = last = last + 1


def _singletons(rows: KeptRows, rounds: Integers, sides: Array, block: Block) -> Sum[list[Block]]:
    levels = rows.levels(block)
    own = rounds.take(levels)
    is_cause = (own == own.min(axis=0)) & (own < KEPT) & (sides.take(levels) == 0)
    found = np.flatnonzero(is_cause.any(axis=0) & block.is_counted())
    return Sum([block.take(found)] if len(found) else [])
