"""Coordinates for a column with a large origin, such as a timestamp, beside levels.

Without a penalty, such a term loses its origin times the indicator of its cell, wherever the other
terms span that indicator. A dense term's indicator is the constant, which levels can span too.

A penalty on the raw coefficients already ties each level's own intercept and slope. But every level
then has a column, and only the penalty resolves their redundancy, so rounding at the size of the
origin would swamp it. The first level's column therefore becomes the sum over the levels less the
term that the sum repeats, which is zero; or, where there is no such term, less the origin.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastreg._data.block import Block
from fastreg._data.coordinates.basis import Basis, Entries, Recoding, entries_of
from fastreg._data.terms.design import Design
from fastreg._typing import Floats, Integers

_LARGE_RATIO = 100  # of an origin to the spread: its square is a variance inflation factor
_LARGE_CONSTANT = 1e3  # for a column whose spread the sample does not show
_LARGE_BESIDE_PENALTY = 1e6  # whatever the spread


@dataclass(frozen=True, eq=False)
class _Grid:
    """A term's columns: an axis for each factor, the first varying fastest."""

    name: str
    start: int  # among the basis's terms
    widths: dict[str, int]
    reduced: dict[str, bool]  # for each categorical factor, whether it lacks its first level
    inputs: frozenset[str] = frozenset()  # the numeric columns that it reads

    @cached_property
    def numeric(self) -> frozenset[str]:
        return frozenset(self.widths.keys() - self.reduced.keys())

    @cached_property
    def strides(self) -> dict[str, int]:
        return dict(zip(self.widths, np.cumprod([1, *self.widths.values()]).tolist(), strict=False))

    def positions(self, axes: Sequence[str]) -> Integers:
        """Of the columns along these axes, at the start of the others."""
        found = np.array([self.start])
        for axis in axes:
            found = np.add.outer(np.arange(self.widths[axis]) * self.strides[axis], found).ravel()
        return found

    def groups(self) -> list[Integers]:
        """For each product of the numeric factors, its columns in all the cells."""
        cells = self.positions(list(self.reduced)) - self.start
        return [first + cells for first in self.positions(sorted(self.numeric)) if len(cells)]

    def spans(self, contrasts: set[str]) -> bool:
        """Whether it spans the products of these factors' indicators, but for first levels."""
        needed = {axis for axis, reduced in self.reduced.items() if reduced}
        return not self.numeric and needed <= contrasts <= self.reduced.keys()


def can_need_origins(design: Design, basis: Basis) -> bool:
    """Whether there are terms that the basis's own shift does not reach."""
    if not basis.n_sparse:
        return False
    factors = (factor for term in design.sparse_terms for factor in term.factors)
    crossed = any(factor.column not in design.levels for factor in factors)
    return crossed or (not basis.intercept and basis.n_dense > 0)


def find_origins(design: Design, basis: Basis, sample: Block, penalised: bool) -> Floats:
    """Each term's median in `sample` if that is large beside its spread, and otherwise zero."""
    origins = np.zeros(basis.size)
    if basis.degree > 1 or design.terms is None:
        return origins
    terms = _sampled_terms(basis, sample)
    for grid in _grids(design, basis):
        if grid.numeric and (grid.reduced or not (basis.intercept or penalised)):
            for group in grid.groups():
                origins[group] = _large_medians(terms, group, penalised)
    return origins


def terms_with_large_origins(design: Design, basis: Basis, sample: Block) -> list[str]:
    """Those that the basis has not dealt with in full. Of a sparse matrix, the dense columns."""
    terms = _sampled_terms(replace(basis, degree=1), sample)
    if design.terms is None:
        named = [
            (name, np.array([k])) for k, name in enumerate(design.dense_names, basis.intercept)
        ]
    else:
        grids = _grids(design, basis)
        left = [grid for grid in grids if grid.numeric and not _is_centred(grid, grids, basis)]
        named = [(grid.name, group) for grid in left for group in grid.groups()]
    large = (name for name, group in named if np.any(_large_medians(terms, group, False)))
    return list(dict.fromkeys(large))


def recoded(basis: Basis, design: Design, origins: Floats, penalised: bool) -> Basis:
    """The basis with these origins, as far as its terms allow."""
    basis = replace(basis, recoding=None)
    if not origins.any():
        return basis
    grids = _grids(design, basis)
    parts = [
        part
        for grid in grids
        if origins[grid.positions(list(grid.widths))].any()
        for part in (_sums(grid, grids, origins) if penalised else _indicators(grid, grids))
    ]
    if not parts:
        return basis
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    values *= origins[columns] != 0
    entries = entries_of(sparse.csr_array((values, (rows, columns)), shape=(basis.size,) * 2))
    scale = np.ones(basis.size) if penalised else -origins
    return replace(basis, recoding=Recoding(origins, penalised, entries, scale))


def with_new_levels(basis: Basis, design: Design, positions: Integers) -> Basis:
    """A penalised basis, whose terms have `positions` among those of a wider design."""
    earlier, basis = basis.recoding, replace(basis, n_sparse=design.n_sparse)
    if earlier is None:
        return basis
    origins = np.zeros(basis.size)
    origins[positions] = earlier.origins
    for grid in _grids(design, basis):
        for group in grid.groups():
            origins[group] = origins[group[0]]
    return recoded(basis, design, origins, penalised=True)


def _grids(design: Design, basis: Basis) -> list[_Grid]:
    grids = [_Grid("", 0, {}, {})] if basis.intercept else []
    for term, span in zip(design.terms or (), design.spans, strict=True):
        widths, reduced = {}, {}
        for factor in term.factors:
            is_categorical = factor.column in design.levels
            axis = f"levels of {factor.column}" if is_categorical else f"values of {factor.name}"
            widths[axis] = design.width(factor)
            if is_categorical:
                reduced[axis] = factor.reduced
        if len(widths) == len(term.factors):
            read = frozenset(name for factor in term.factors for name in factor.columns)
            start, inputs = basis.intercept + span.start, read.difference(design.levels)
            grids.append(_Grid(term.name, start, widths, reduced, inputs))
    return grids


def _is_centred(grid: _Grid, grids: list[_Grid], basis: Basis) -> bool:
    """Whether every term of its inputs is shifted, and none is a further power or product."""
    has_origins = basis.recoding is not None and not basis.recoding.penalised
    return all(
        (basis.intercept and not other.reduced)
        or (has_origins and other.numeric == grid.numeric and bool(_indicators(other, grids)))
        for other in grids
        if other.inputs & grid.inputs
    )


class _NonZeros(NamedTuple):
    """Values by column. SciPy's matrices would cost a small fit more than its passes."""

    starts: Integers
    values: Floats


def _sampled_terms(basis: Basis, sample: Block) -> _NonZeros:
    part = sample.sparse
    assert part is not None
    dense = np.hstack([np.ones((sample.n_rows, int(basis.intercept))), sample.dense.to_array()])
    n_dense, entries = dense.shape[1], slice(part.indptr[0], part.indptr[-1])
    columns = np.append(np.tile(np.arange(n_dense), len(dense)), part.indices[entries] + n_dense)
    values = np.append(dense.ravel(), part.values[entries])
    columns, values = columns[values != 0], values[values != 0]
    counts = np.bincount(columns, minlength=n_dense + part.n_columns)
    return _NonZeros(np.append(0, counts.cumsum()), values[columns.argsort(kind="stable")])


def _large_medians(terms: _NonZeros, group: Integers, penalised: bool) -> Floats | float:
    """Each column's median, zeros aside, or all zero. A column without values gets the group's."""
    counts = terms.starts[group + 1] - terms.starts[group]
    columns = np.repeat(np.arange(len(group)), counts)
    values = terms.values[
        np.arange(len(columns)) + (terms.starts[group + 1] - counts.cumsum())[columns]
    ]
    if not len(values) or not np.isfinite(values).all():
        return 0.0
    middle = np.sort(values)[len(values) // 2]
    medians = np.full(len(counts), middle)
    middles = (counts.cumsum() - (counts + 1) // 2)[counts > 0]
    medians[counts > 0] = values[np.lexsort((values, columns))][middles]

    least = _LARGE_CONSTANT
    with np.errstate(over="ignore"):
        for centre in (middle, medians[columns]):  # the spread within cells, if there is any
            if (deviations := np.abs(values - centre)).any():
                least = _LARGE_RATIO * np.median(deviations[deviations > 0])
    if penalised:
        return float(middle) if abs(middle) > min(least, _LARGE_BESIDE_PENALTY) else 0.0
    return medians if abs(middle) > least else 0.0


def _indicators(target: _Grid, grids: list[_Grid]) -> list[Entries]:
    """Each column's indicator as a combination of terms. Empty if they do not span it.

    A first level's indicator is one less the others. Multiplied out, that gives a product for each
    subset of the factors that have their first level.
    """
    always = {axis for axis, reduced in target.reduced.items() if reduced}
    optional = sorted(target.reduced.keys() - always)
    subsets = (part for size in range(len(optional) + 1) for part in combinations(optional, size))
    parts = []
    for contrasts in map(always.union, subsets):
        source = next((grid for grid in grids if grid.spans(contrasts)), None)
        if source is None:
            return []
        axes = {axis: _identity(target.widths[axis]) for axis in target.numeric}
        axes |= {axis: _summed(source.widths[axis]) for axis in source.reduced.keys() - contrasts}
        for axis in contrasts:
            levels = np.arange(1, target.widths[axis] + target.reduced[axis])
            rows, ones = levels - source.reduced[axis], np.ones(len(levels))
            axes[axis] = (
                (rows, levels - 1, ones)
                if target.reduced[axis]
                else (np.tile(rows, 2), np.append(levels, 0 * levels), np.append(ones, -ones))
            )
        parts.append(_product(source, target, axes))
    return parts


def _sums(target: _Grid, grids: list[_Grid], origins: Floats) -> Iterator[Entries]:
    """What turns first levels' columns into sums over the levels, less a lower term."""
    alike = (grid for grid in grids if grid.numeric == target.numeric)
    margins = [grid for grid in alike if grid.reduced.keys() < target.reduced.keys()]
    margins.sort(key=lambda grid: -len(grid.reduced))
    done = np.zeros(len(origins), dtype=bool)
    for margin in margins + [grid for grid in grids if not grid.widths]:
        kept = {axis: _identity(target.widths[axis]) for axis in (*target.numeric, *margin.reduced)}
        summed = {axis: _summed(target.widths[axis]) for axis in target.widths.keys() - kept.keys()}
        rows, columns, values = _product(target, target, kept | summed)
        yield rows, columns, values * (~done[columns] & (rows != columns))
        rows, columns, values = _product(margin, target, kept)
        yield rows, columns, -values * ~done[columns] * (1 if margin.widths else origins[columns])
        done[columns] = True


def _product(source: _Grid, target: _Grid, axes: dict[str, Entries]) -> Entries:
    """The Kronecker product of a matrix for each axis, from one term's columns to another's.

    Along an axis that the source lacks, its column is repeated.
    """
    rows, columns, values = np.array([source.start]), np.array([target.start]), np.ones(1)
    for axis, (along_source, along_target, factors) in axes.items():
        rows = np.add.outer(rows, along_source * source.strides.get(axis, 0)).ravel()
        columns = np.add.outer(columns, along_target * target.strides.get(axis, 0)).ravel()
        values = np.multiply.outer(values, factors).ravel()
    return rows, columns, values


def _identity(width: int) -> Entries:
    return np.arange(width), np.arange(width), np.ones(width)


def _summed(width: int) -> Entries:
    return np.arange(width), np.zeros(width, dtype=np.int64), np.ones(width)
