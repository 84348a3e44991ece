"""Decide which columns are categorical, and how they are coded once their levels are known."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import prod
from numbers import Integral
from typing import Any

import numpy as np

from fastreg._data.columns.column import as_array
from fastreg._data.columns.labels import UNKNOWN, Labels
from fastreg._data.columns.predictors import Predictors, no_such_column
from fastreg._data.columns.text import refuse_unlikely_labels
from fastreg._data.formula.parsing import Factor, Term
from fastreg._data.terms.design import MAX_COLUMNS, Design

_MAX_DENSE_INPUTS = 256
_MANY_COLUMNS, _FEWEST_DENSE_ENTRIES = 1000, 8
_COUNTED_AT_ONCE = 1 << 18
_MAX_COMPUTED_COLUMNS = 1 << 16
_MAX_SUBTERMS = 1 << 10  # as many as ten categoricals have, in a term without its margins
_NO_LEVELS = Labels(np.empty(0))


@dataclass(frozen=True)
class Draft(Design):
    """A design before the survey. Its categorical columns are known, but their levels are empty."""

    references: Mapping[str, Any] = field(default_factory=dict)  # by column; None for the first
    undeclared: Collection[str] = ()  # categorical only because they hold text
    earlier: Design | None = None  # the design of the fit that this one continues

    @classmethod
    def of(
        cls,
        predictors: Predictors,
        names: Sequence[str],
        declared: Mapping[str, Any],
        terms: tuple[Term, ...] | None = None,
    ) -> Draft:
        """Of some columns, each as itself unless a formula gives `terms`."""
        if predictors.is_sparse:
            if declared:
                raise ValueError("categorical_features cannot be used with a sparse matrix.")
            return cls(names, False, dense_inputs=_mostly_non_zero(predictors.native))
        if not predictors.is_frame and not declared:
            return cls(names, False)
        levels, undeclared = {}, []
        for name in names:
            column = predictors.column(name)
            kind = column.kind if predictors.is_frame else "number"
            if name in declared or kind in ("text", "category"):
                levels[name] = _NO_LEVELS
                if name not in declared and kind == "text":
                    undeclared.append(name)
            elif kind == "other":
                raise ValueError(
                    f"{column.title} has the type {column.type_name}, which is neither numbers nor "
                    "labels. Convert it to a number (a date to days since some origin, say), list "
                    "it in categorical_features, or leave it out."
                )
        if terms is not None:
            factors = [factor for term in terms for factor in term.factors]
            levels |= {str(f.column): _NO_LEVELS for f in factors if f.has_computed_levels}
            coded = {factor.column for factor in factors}  # any text may be compared
            undeclared = [name for name in undeclared if name in coded]
        elif levels:
            terms = tuple(Term(name, (Factor(name, name),)) for name in names)
        labelled, headings = predictors.labelled, predictors.headings
        return cls(names, labelled, terms, levels, None, headings, declared, undeclared)

    @classmethod
    def continuing(cls, old: Design) -> Draft:
        levels = dict.fromkeys(old.levels, _NO_LEVELS)
        return cls(old.inputs, old.labelled, old.terms, levels, None, old.headings, earlier=old)

    def complete(
        self,
        title: str,
        found: Mapping[str, Labels],
        n_observations: int,
        intercept: bool = True,
        all_levels: bool = False,
    ) -> Design:
        """The design with the levels that the survey `found`."""
        if self.earlier is not None:
            return self.earlier.extended(found)
        for name in self.undeclared:
            refuse_unlikely_labels(
                f"{title} (column {name!r})", found[name].names(), n_observations
            )
        levels = {
            name: _reference_first(name, found[name], self.references.get(name))
            for name in self.levels
        }
        terms = self.terms
        if terms and levels and not all_levels:
            terms = without_redundancy(terms, levels, intercept)
        design = Design(self.inputs, self.labelled, terms, levels, self.dense_inputs, self.headings)
        _refuse_wide_terms(design)
        return design


def declared_categoricals(features: Any, names: Sequence[str]) -> dict[str, Any]:
    """`categorical_features` as a dict from a column's name to its reference level, or None."""
    if not isinstance(features, Mapping):
        features = [features] if isinstance(features, str | Integral) else list(features)
        if features and all(isinstance(flag, bool | np.bool_) for flag in features):
            if len(features) != len(names):
                raise ValueError(
                    f"categorical_features has {len(features)} flags for {len(names)} columns."
                )
            features = np.flatnonzero(features).tolist()
        features = dict.fromkeys(features)
    declared = {}
    for key, reference in features.items():
        name = names[int(key)] if isinstance(key, Integral) and 0 <= int(key) < len(names) else key
        if name not in names:
            raise ValueError(no_such_column("X", name, names, "categorical_features"))
        declared[name] = reference
    return declared


def _refuse_wide_terms(design: Design) -> None:
    n_computed = 0
    for term in design.terms or ():
        if expanded := [factor for factor in term.factors if factor.column is None]:
            n_computed += prod(map(design.width, expanded))
        if n_computed > _MAX_COMPUTED_COLUMNS:
            raise ValueError(
                f"With {term.name}, the formula computes {n_computed:,} columns for each row; "
                f"the limit is {_MAX_COMPUTED_COLUMNS:,}."
            )
        if (width := design.term_width(term)) > MAX_COLUMNS:
            raise ValueError(
                f"The term {term.name} has {width:,} columns; the limit is {MAX_COLUMNS:,}."
            )


def _reference_first(name: str, levels: Labels, reference: Any) -> Labels:
    if reference is None:
        return levels
    position = levels.find(as_array([reference]))[0]
    if position == UNKNOWN:
        raise ValueError(
            f"The reference level {reference!r} does not occur in the column {name!r}, whose "
            f"levels begin {levels.values[:10].tolist()}."
        )
    order = [position, *np.delete(np.arange(len(levels)), position)]
    return Labels(levels.values[order], levels.dropped)


def without_redundancy(
    terms: Sequence[Term], categorical: Collection[str], intercept: bool
) -> tuple[Term, ...]:
    """Drop the levels that earlier terms span.

    A term with all its levels spans one subterm for each subset of its categorical factors: the
    product of that subset's contrasts. It keeps the subterms that are new, and joins two of them
    wherever they make up a factor with all its levels.
    """
    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    coded = []
    for term in terms:
        labels = [str(factor.column) for factor in term.factors if factor.column in categorical]
        numeric = {factor.name for factor in term.factors if factor.column not in categorical}
        subterms: list[dict[str, bool]] = []  # from a column to whether it is reduced
        for size in range(len(labels) + 1):
            for subset in combinations(labels, size):
                if (key := frozenset(numeric.union(subset))) not in spanned:
                    spanned.add(key)
                    subterms.append(dict.fromkeys(subset, True))
            if len(subterms) > _MAX_SUBTERMS:
                raise ValueError(
                    f"The term {term.name} crosses too many categoricals ({len(labels)}). "
                    "Join their labels into one column."
                )
        while joined := _join_two(subterms):
            subterms = joined
        for subterm in subterms:
            factors = tuple(
                replace(factor, reduced=subterm.get(str(factor.column), False))
                for factor in term.factors
                if factor.column in subterm or factor.column not in categorical
            )
            coded.append(Term(term.name, factors))
    return tuple(coded)


def _join_two(subterms: list[dict[str, bool]]) -> list[dict[str, bool]] | None:
    """Replace a subterm, and its product with a reduced factor, by that with the full factor."""
    for short, long in combinations(subterms, 2):
        extra = long.items() - short.items()
        if len(extra) == 1 and len(long) == len(short) + 1:
            ((name, reduced),) = extra
            if reduced:
                rest = [subterm for subterm in subterms if subterm is not short]
                return [{**long, name: False} if subterm is long else subterm for subterm in rest]
    return None


def _mostly_non_zero(matrix: Any) -> tuple[int, ...]:
    """The columns to hold dense, because only dense columns are shifted to keep their digits."""
    if matrix.shape[1] > max(8 * matrix.nnz, _COUNTED_AT_ONCE):  # perhaps too wide for any fit
        columns, counts = np.unique(matrix.indices[: matrix.nnz], return_counts=True)
    else:
        columns, counts = None, np.zeros(matrix.shape[1], dtype=np.int64)
        step = max(_COUNTED_AT_ONCE, matrix.shape[1])
        for start in range(0, matrix.nnz, step):
            counts += np.bincount(matrix.indices[start : start + step], minlength=len(counts))
    # In a first batch of a few documents, any word is in half of them.
    least = _FEWEST_DENSE_ENTRIES if matrix.shape[1] > _MANY_COLUMNS else 0
    full = np.flatnonzero(counts > max(matrix.shape[0] // 2, least))
    fullest = full[np.argsort(-counts[full], kind="stable")[:_MAX_DENSE_INPUTS]]
    return tuple(sorted((fullest if columns is None else columns[fullest]).tolist()))
