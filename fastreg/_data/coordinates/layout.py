"""How a model's terms are named and ordered for its users."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastreg._data.coordinates.basis import Basis
from fastreg._data.coordinates.powers import monomial_name, monomials
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Floats, Integers

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Layout:
    """Kernels see the dense terms before the sparse ones; users see them in their columns' order.

    With polynomial terms the two orders are the same.
    """

    schema: Schema
    degree: int

    @cached_property
    def order(self) -> Integers | None:
        """Public term k is the basis's term `order[k]`. None for the identity."""
        order = self.schema.design.order
        if order is None or self.degree > 1:
            return None
        return np.concatenate([[0], order + 1]) if self.schema.intercept else order

    @property
    def n_dense(self) -> int:
        n_inputs = len(self.schema.dense_names)
        return self.schema.intercept + math.comb(n_inputs + self.degree, self.degree) - 1

    @property
    def size(self) -> int:
        return self.n_dense + self.schema.design.n_sparse

    def term_names(self) -> list[str]:
        """In the basis's order."""
        schema, dense = self.schema, self.schema.dense_names
        if self.degree > 1:
            dense = tuple(monomial_name(term, dense) for term in monomials(len(dense), self.degree))
        return [INTERCEPT] * schema.intercept + [*dense, *schema.sparse_names]

    def names(self) -> Array:
        """In public order."""
        return self.to_public(np.array(self.term_names(), dtype=object))

    def to_public(self, values: Array) -> Array:
        """Put the last axis, which runs over the basis's terms, in public order."""
        return values if self.order is None else values[..., self.order]

    def from_public(self, values: Array) -> Array:
        return values if self.order is None else values[..., np.argsort(self.order)]

    def public_covariance(self, basis: Basis, covariance: Floats) -> Floats:
        """The covariance of `params_.ravel()`, from that of the working coefficients."""
        if not basis.size:  # absorbed effects alone
            return covariance
        raw = basis.covariance_to_raw(covariance)
        if self.order is None:
            return raw
        order = self.to_public(np.arange(len(raw)).reshape(-1, basis.size)).ravel()
        return np.asarray(raw[np.ix_(order, order)])

    def positions_of(self, earlier: Layout) -> Integers:
        """Where the terms of an earlier layout, whose levels lead this one's, are in this one."""
        design, n_dense = earlier.schema.design, self.n_dense
        if not design.levels or design is self.schema.design:
            return np.arange(self.size)
        places = {name: np.arange(len(levels)) for name, levels in design.levels.items()}
        columns = design.columns_among(self.schema.design, places)
        return np.append(np.arange(n_dense), n_dense + columns)
