"""How the user's columns become the dense and the sparse columns of a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from fastreg._data.columns.column import Column
from fastreg._data.columns.labels import Labels
from fastreg._data.columns.predictors import Numbered
from fastreg._data.formula.computed import ComputedLevels
from fastreg._data.formula.expression import Expression
from fastreg._data.formula.parsing import Factor, Term
from fastreg._typing import Integers

MAX_COLUMNS = 1 << 24


class Crossing(NamedTuple):
    """A term's factors, each with its stride among the term's columns."""

    numeric: list[tuple[Factor, int]]
    categorical: list[tuple[Factor, int]]
    width: int


@dataclass(frozen=True)
class Design:
    """The columns of a model: first the dense terms, then the sparse ones, which have levels."""

    inputs: Sequence[str]  # the columns that are read
    labelled: bool  # whether the user named them
    terms: tuple[Term, ...] | None = None  # None if every input enters as itself
    # Of the inputs that have labels, even if they are only compared with text, and of `computed`.
    levels: dict[str, Labels] = field(default_factory=dict)
    dense_inputs: tuple[int, ...] | None = None  # of a sparse matrix: the columns held dense
    headings: tuple[str, ...] = ()  # of a frame whose columns' names are not strings

    def suffixes(self, factor: Factor) -> Sequence[str]:
        if factor.column in self.levels:
            return [f"[{name}]" for name in self.levels[factor.column].names()[factor.reduced :]]
        return factor.expression.suffixes if factor.expression else ("",)

    def width(self, factor: Factor) -> int:
        if factor.column in self.levels:
            return len(self.levels[factor.column]) - factor.reduced
        return len(self.suffixes(factor))

    def term_width(self, term: Term) -> int:
        return prod(map(self.width, term.factors))

    @cached_property
    def dense_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms or () if not self._is_sparse(term))

    @cached_property
    def sparse_terms(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms or () if self._is_sparse(term))

    @cached_property
    def crossings(self) -> tuple[list[Crossing], list[Crossing]]:
        """Of the dense terms, and of the sparse ones."""
        return [*map(self._crossing, self.dense_terms)], [*map(self._crossing, self.sparse_terms)]

    @cached_property
    def dense_names(self) -> tuple[str, ...]:
        if self.terms is not None:
            return tuple(self._names(self.dense_terms))
        if self.dense_inputs is None:
            return tuple(self.inputs)
        return tuple(self.inputs[position] for position in self.dense_inputs)

    @cached_property
    def sparse_names(self) -> Sequence[str]:
        if self.dense_inputs is not None:
            return Numbered(len(self.inputs), self.dense_inputs)
        return tuple(self._names(self.sparse_terms)) if self.terms else ()

    @cached_property
    def n_sparse(self) -> int:
        """The length of `sparse_names`, which are slow to make for many levels."""
        if self.dense_inputs is not None:
            return len(self.inputs) - len(self.dense_inputs)
        return sum(map(self.term_width, self.sparse_terms))

    @property
    def n_columns(self) -> int:
        return len(self.dense_names) + self.n_sparse

    def extended(self, found: Mapping[str, Labels]) -> Design:
        """With any new levels after the known ones. It is this design itself if there is none."""
        levels = self.levels | {name: self.levels[name].extended(found[name]) for name in found}
        return self if levels == self.levels else replace(self, levels=levels)

    def indicators(self) -> Integers | None:
        """For each sparse column with a numeric factor, the one without it, or −1. None if none."""
        crossings = self.crossings[1]
        starts = np.cumsum([0, *(crossing.width for crossing in crossings)])
        found = None
        for (own, start), (plain, first) in product(zip(crossings, starts, strict=False), repeat=2):
            strides = {(each.column, each.reduced): stride for each, stride in plain.categorical}
            factors = {(each.column, each.reduced): (each, step) for each, step in own.categorical}
            if own.numeric and not plain.numeric and strides.keys() == factors.keys():
                found = np.full(self.n_sparse, -1) if found is None else found
                cells = np.arange(own.width)
                parts = (
                    cells // step % self.width(each) * strides[key]
                    for key, (each, step) in factors.items()
                )
                found[start : start + own.width] = first + sum(parts)
        return found

    def columns_among(self, other: Design, places: Mapping[str, Integers]) -> Integers:
        """Where the sparse columns lie among those of a design with the same terms.

        `places` has the position of each level among the other's. A negative one gives −1.
        """
        parts, start = [np.empty(0, dtype=np.intp)], 0
        for term in self.sparse_terms:
            cells, stride = np.array([start]), 1
            for factor in term.factors:
                if factor.column in places:
                    own = places[str(factor.column)][factor.reduced :, None] - factor.reduced
                else:
                    own = np.arange(self.width(factor))[:, None]
                cells, earlier = cells + stride * own, cells
                if min(own.min(initial=0), earlier.min(initial=0)) < 0:
                    cells[(own < 0) | (earlier < 0)] = -1
                cells = cells.ravel()
                stride *= other.width(factor)
            parts.append(cells)
            start += stride
        return np.concatenate(parts)

    @property
    def names(self) -> tuple[str, ...]:
        """The columns' names in public order."""
        names = (*self.dense_names, *self.sparse_names)
        return names if self.order is None else tuple(names[position] for position in self.order)

    @cached_property
    def spans(self) -> list[range]:
        """Where each term's columns lie in [dense, sparse]."""
        starts = {False: 0, True: len(self.dense_names)}
        spans = []
        for term in self.terms or ():
            part = self._is_sparse(term)
            spans.append(range(starts[part], starts[part] + self.term_width(term)))
            starts[part] = spans[-1].stop
        return spans

    @cached_property
    def order(self) -> Integers | None:
        """Public column k is column `order[k]` of [dense, sparse]. None for the identity."""
        order: Integers
        if self.dense_inputs:
            held = np.arange(len(self.dense_inputs))
            order = np.insert(
                np.arange(len(held), len(self.inputs)), self.dense_inputs - held, held
            )
        elif self.levels:
            order = np.concatenate([np.arange(span.start, span.stop) for span in self.spans])
        else:
            return None
        return None if np.array_equal(order, np.arange(len(order))) else order

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        """Those of a formula's factors that are computed, by name."""
        factors = (factor for term in self.terms or () for factor in term.factors)
        return {factor.name: factor.expression for factor in factors if factor.expression}

    @cached_property
    def categoricals(self) -> dict[str, Factor]:
        """A factor for each of the `levels` that have coefficients."""
        factors = (factor for term in self.terms or () for factor in term.factors)
        return {str(factor.column): factor for factor in factors if factor.column in self.levels}

    @cached_property
    def computed(self) -> dict[str, Expression]:
        """The categoricals that a formula computes, such as `cut(age, 3)`."""
        return {name: f.expression for name, f in self.categoricals.items() if f.expression}

    def labels(self, name: str, find: Callable[[str], Column]) -> Column:
        """The column behind one of the `levels`, where `find` gives the inputs."""
        if name in self.computed:
            return ComputedLevels.of(self.computed[name], find, f"The formula's {name}")
        return find(name)

    def _crossing(self, term: Term) -> Crossing:
        numeric, categorical, stride = list[tuple[Factor, int]](), list[tuple[Factor, int]](), 1
        for factor in term.factors:
            (categorical if factor.column in self.levels else numeric).append((factor, stride))
            stride *= self.width(factor)
        return Crossing(numeric, categorical, stride)

    def _is_sparse(self, term: Term) -> bool:
        return any(factor.column in self.levels for factor in term.factors)

    def _names(self, terms: Sequence[Term]) -> Iterator[str]:
        for term in terms:
            parts = [
                [factor.name + suffix for suffix in self.suffixes(factor)]
                for factor in reversed(term.factors)
            ]
            yield from (":".join(reversed(names)) for names in product(*parts))
