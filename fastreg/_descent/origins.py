"""Terms that lie far from zero, where the basis's shift does not reach: slopes by level, mostly.

At r times its spread from zero, such a term is nearly its level's indicator. Its slope then has
1 / r² of the curvature that descent credits it with, and seems converged when it is not. A
`Recoding` cures that for most designs. For the others, the stopping rule must be stricter.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastreg._data import (
    Basis,
    Block,
    Dataset,
    Design,
    Recoding,
    Term,
    can_need_origins,
    counted,
    counted_sample,
    recoded,
)
from fastreg._descent.scaling import sample_rows
from fastreg._typing import Floats, Integers

# Of a term's values to their spread. At the first, the default tol hides about 1e-6 of the loss.
_HARMLESS_RATIO, _LARGEST_RATIO = 100.0, 1e16
_BLOCK_ROWS = 1 << 16

_Cells = tuple[tuple[str, bool], ...]  # the categorical factors, and whether each is reduced


class Origins(NamedTuple):
    """What a fit does about its far terms."""

    recoding: Recoding | None = None
    inflation: float = 1.0  # a factor by which the loss above the minimum may be understated
    column: str | None = None  # the farthest, if there is any

    @classmethod
    def of(cls, data: Dataset, basis: Basis, alpha: float, *, automatic: bool) -> Origins:
        design = data.schema.design
        if design.terms is None or not can_need_origins(design, basis):
            return cls()
        if not (far := _far_terms(data, basis)):
            return cls()
        term, _, ratio, _ = max(far, key=lambda each: each.ratio)
        if len(design.terms) == 1 and not (basis.intercept or _has_relatives(design, term)):
            return cls()  # a row has one entry, so nothing is collinear
        column = ":".join(sorted(_numeric(design, term)))
        if not automatic:  # which may also stop within sampling error, with no margin to spare
            return cls(None, ratio**2, column)
        recoding = None
        if basis.degree == 1:
            recoding, most = _recoding(data, basis, far, alpha)
            ratio = min(ratio, most)
        return cls(recoding, max(ratio / _HARMLESS_RATIO, 1.0) ** 2, column)


class _FarTerm(NamedTuple):
    term: Term
    span: Integers  # among the basis's terms
    ratio: float
    spread: float


def _far_terms(data: Dataset, basis: Basis) -> list[_FarTerm]:
    design, found = data.schema.design, []
    columns, values = _entries(counted_sample(data, sample_rows(basis.n_dense)), basis)
    for term, own in zip(design.terms or (), design.spans, strict=True):
        start, stop = basis.intercept + own.start, basis.intercept + own.stop
        is_own = (start <= columns) & (columns < stop)
        if _numeric(design, term) and (spread := _spread(columns[is_own], values[is_own])):
            ratio = min(float(np.median(np.abs(values[is_own]))) / spread, _LARGEST_RATIO)
            found.append(_FarTerm(term, np.arange(start, stop), ratio, spread))
    return [each for each in found if each.ratio > _HARMLESS_RATIO]


def _recoding(
    data: Dataset, basis: Basis, far: list[_FarTerm], alpha: float
) -> tuple[Recoding | None, float]:
    """The recoding, and the largest ratio that the terms can seem to have after it."""
    design, origins, means = data.schema.design, np.zeros(basis.size), _means(data, basis)
    for each in far:
        origins[each.span] = means[each.span]
    is_plain = not any(_has_relatives(design, each.term) for each in far)
    if not alpha and (centring := recoded(basis, design, origins, penalised=False).recoding):
        is_centred = all(np.isin(each.span, centring.combinations[1]).any() for each in far)
        return centring, 1.0 if is_plain and is_centred else math.inf
    # The form for a penalty needs no indicators, so it also serves a design that has none.
    left = 1.0
    for _, span, _, spread in far:
        own = np.sort(means[span][means[span] != 0]) if means[span].any() else np.ones(1)
        origins[span] = own[len(own) // 2]
        left = max(left, float(own[-1] - own[0]) / spread)  # of the levels' own periods
    summing = recoded(basis, design, origins, penalised=True).recoding
    by_cells: dict[_Cells, list[Integers]] = {}
    for term, span, *_ in far:
        by_cells.setdefault(_cells(design, term), []).append(span)
    for cells, spans in by_cells.items():
        if cells and len(spans) > 1 and len(set(map(len, spans))) == 1:
            summing = _less_the_largest(summing, origins, spans)
    is_one_column = len({_numeric(design, each.term) for each in far}) == 1
    if not is_plain or not (is_one_column or len(by_cells) == 1):
        return summing, math.inf
    if len(by_cells) == 1 and len(design.sparse_terms) == len(far) and basis.intercept:
        return summing, left
    # Only indicators can now cancel the origin, and the penalty gives those some curvature.
    return summing, max(left, math.sqrt(data.totals.weight / alpha)) if alpha else math.inf


def _less_the_largest(summing: Recoding | None, origins: Floats, spans: list[Integers]) -> Recoding:
    """A level's slopes are nearly collinear, so all but one lose their origin by way of that one.

    It has the largest origin, which keeps the penalty nearly diagonal.
    """
    parts = [summing.combinations] if summing else []
    largest, *others = sorted(spans, key=lambda span: -abs(origins[span[0]]))
    for span in others:
        is_slope = ~np.isin(span, summing.combinations[1] if summing else [])
        rows, columns = largest[is_slope], span[is_slope]
        parts.append((rows, columns, -origins[columns] / origins[rows]))
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return Recoding(origins, True, (rows, columns, values), np.ones(len(origins)))


def _cells(design: Design, term: Term) -> _Cells:
    return tuple((each.name, each.reduced) for each in term.factors if each.column in design.levels)


def _numeric(design: Design, term: Term) -> frozenset[str]:
    return frozenset(factor.name for factor in term.factors if factor.column not in design.levels)


def _has_relatives(design: Design, term: Term) -> bool:
    """Whether levels are crossed with further powers or products of the term's columns."""

    def inputs(term: Term) -> set[str]:
        return {name for factor in term.factors for name in factor.columns} - design.levels.keys()

    if any(design.width(each) > 1 for each in term.factors if each.column not in design.levels):
        return True
    others = (other for other in design.sparse_terms if inputs(other) & inputs(term))
    return any(_numeric(design, other) != _numeric(design, term) for other in others)


def _entries(block: Block, basis: Basis) -> tuple[Integers, Floats]:
    """The columns and the values that the shift does not reach, but for zeros, which pad rows."""
    assert block.sparse is not None
    part, n_columns = block.sparse.trimmed(), block.dense.n_columns
    columns, values = part.indices + (basis.intercept + n_columns), part.values
    if not basis.intercept:
        columns = np.append(np.tile(np.arange(n_columns), block.n_rows), columns)
        values = np.append(block.dense.to_array(), values)
    return columns[values != 0], values[values != 0]


def _spread(columns: Integers, values: Floats) -> float:
    """Of a term's values: within its columns, if they show any. Zero if there is none at all."""
    if not len(values) or not np.isfinite(values).all():
        return 0.0
    _, firsts, places = np.unique(columns, return_index=True, return_inverse=True)
    with np.errstate(over="ignore"):
        for reference in (values[firsts][places], values[0]):
            if (gaps := np.abs(values - reference)).any():
                return float(np.median(gaps[gaps > 0]))
    return 0.0


def _means(data: Dataset, basis: Basis) -> Floats:
    """One pass, as each level may have a period of its own."""
    first, sums, counts = np.zeros((3, basis.size))
    with np.errstate(all="ignore"):
        for block in data.source.blocks(_BLOCK_ROWS):
            columns, values = _entries(counted(block), basis)
            # By way of one of its values, so that a constant column becomes zero.
            is_new = counts[columns] == 0
            first[columns[is_new]] = values[is_new]
            sums += np.bincount(columns, values - first[columns], basis.size)
            counts += np.bincount(columns, minlength=basis.size)
        if not np.isfinite(sums).all():
            data.refuse_non_finite()
        return np.asarray(first + sums / np.maximum(counts, 1))
