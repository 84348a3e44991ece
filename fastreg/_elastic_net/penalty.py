"""The elastic net's parameters, and the penalty that they put on each coefficient."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fastreg._data import Layout
from fastreg._parameters import check_flag, check_number
from fastreg._typing import Floats, Integers, Mask


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """Σ l1ⱼ |βⱼ| + ½ l2ⱼ βⱼ². An infinite l1 holds a coefficient at zero."""

    l1: Floats
    l2: Floats

    @classmethod
    def of(cls, l1_ratio: float, factors: Floats, scales: Floats, held: Mask) -> ElasticNet:
        """At α = 1."""
        held = held | np.isinf(factors)
        weights = np.where(held, 0.0, factors) * scales
        return cls(np.where(held, np.inf, l1_ratio * weights), (1 - l1_ratio) * weights * scales)

    @property
    def is_free(self) -> Mask:
        return np.asarray((self.l1 == 0) & (self.l2 == 0))

    def times(self, alpha: float) -> ElasticNet:
        """An infinite α leaves the free coefficients alone to be fitted."""
        if math.isinf(alpha):
            return ElasticNet(np.where(self.is_free, 0.0, np.inf), np.zeros(len(self.l2)))
        return ElasticNet(alpha * self.l1, alpha * self.l2)

    def take(self, positions: Integers) -> ElasticNet:
        return ElasticNet(self.l1[positions], self.l2[positions])

    def at(self, coef: Floats) -> float:
        used = coef.nonzero()[0]
        sizes = np.abs(coef[used])
        return float(sizes @ (self.l1[used] + self.l2[used] * sizes / 2))

    def change(self, start: Floats, end: Floats) -> float:
        """Summed term by term, so that a tiny step keeps its digits."""
        moved = (start != end).nonzero()[0]
        before, after = np.abs(start[moved]), np.abs(end[moved])
        return float((after - before) @ (self.l1[moved] + self.l2[moved] * (after + before) / 2))

    def violations(self, coef: Floats, gradient: Floats) -> Floats:
        """How far each coefficient is from its optimality condition, given the loss's gradient."""
        pull = np.abs(gradient + self.l2 * coef + np.copysign(self.l1, coef))
        return np.where(coef != 0, pull, np.maximum(np.abs(gradient) - self.l1, 0.0))


def check_elastic_net(l1_ratio: Any, standardize: Any) -> None:
    check_flag("standardize", standardize)
    check_number("l1_ratio", l1_ratio)
    if l1_ratio > 1:
        raise ValueError(f"l1_ratio must lie from 0 (ridge) to 1 (lasso), not be {l1_ratio!r}.")


def penalty_factors(given: Any, layout: Layout) -> Floats:
    """One for each of the basis's terms but the intercept."""
    intercept = layout.schema.intercept
    size = layout.size - intercept
    if given is None:
        return np.ones(size)
    labels = list(given.keys()) if hasattr(given, "keys") else [None]
    if isinstance(given, Mapping) or all(isinstance(label, str) for label in labels):
        return _by_label(dict(given), layout)[intercept:]
    values = _checked(given)
    if values.shape != (size,):
        raise ValueError(
            f"penalty_factor needs a number for each of the {size:,} entries of coef_, but has "
            f"shape {values.shape}. A dict by column covers all of a column's levels."
        )
    return layout.from_public(np.append([0.0] * intercept, values))[intercept:]


def _checked(given: Any) -> Floats:
    try:
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"penalty_factor must hold numbers, not {given!r}.") from None
    if not (values >= 0).all():
        raise ValueError(f"penalty_factor must be at least 0, but has {values.min()}.")
    return values


def _by_label(given: dict[Any, Any], layout: Layout) -> Floats:
    """A coefficient's name overrides its term's, and that its column's."""
    if (values := _checked(list(given.values()))).ndim != 1:
        raise ValueError("penalty_factor, as a dict, needs one number for each key.")
    names = {name: position for position, name in enumerate(layout.term_names())}
    found = [_positions(label, layout, names) for label in given]
    factors = np.ones(layout.size)
    for k in sorted(range(len(found)), key=lambda k: -len(found[k])):
        factors[found[k]] = values[k]
    return factors


def _positions(label: Any, layout: Layout, names: dict[str, int]) -> list[int]:
    """Of the terms that are made of this column alone; or else of the term or coefficient."""
    schema, inputs = layout.schema, layout.schema.design.inputs
    if headings := schema.design.headings:  # a frame whose columns' names are not strings
        label = inputs[headings.index(str(label))] if str(label) in headings else label
    elif isinstance(label, Integral) and 0 <= int(label) < len(inputs):
        label = inputs[int(label)]
    own = [
        term.name
        for term in schema.design.terms or ()
        if term.name.replace(" ", "") == str(label).replace(" ", "")
        or {name for f in term.factors for name in f.columns} == {label}
    ]
    n_inputs = len(schema.dense_names)
    found = {
        column + (schema.intercept if column < n_inputs else layout.n_dense - n_inputs)
        for name in own
        for column in schema.terms[name]
    }
    if label in names and names[label] >= schema.intercept:
        found.add(names[label])
    if not found:
        raise ValueError(
            f"penalty_factor has the key {label!r}, which is not a penalised column, term or "
            f"coefficient of the model. Its coefficients begin {list(layout.names()[:10])}."
        )
    return sorted(found)
