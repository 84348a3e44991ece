"""How a variable changes the terms: through its levels, a formula's functions, or a polynomial."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastreg._data import Basis, Block, InputRows, Reach, Schema, Variable
from fastreg._engine import Engine
from fastreg._families import Link
from fastreg._kernels.summaries import Gram
from fastreg._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class Levels:
    """Sums of μ, and their gradients, with every row at each of a variable's levels in turn.

    Rows at the last level serve for all of them, under coefficients in which each level's take
    the last one's place. Where the terms do not allow that, the rows are encoded at each level.
    """

    basis: Basis
    coef: Floats
    reach: Reach
    is_shared: bool  # whether the last level's rows serve for all; otherwise the rest is empty
    terms: Integers  # those that the variable reaches
    levels: Integers  # of each of them
    twins: Integers  # the same terms at the last level
    coefs: Floats  # (n_levels, n_outputs, n_terms)

    @classmethod
    def of(cls, schema: Schema, basis: Basis, coef: Floats, variable: Variable) -> Self:
        reach = Reach.of(schema, variable.name)
        if basis.recoding is not None or reach.is_compared:  # a recoding gives each its origins
            none = np.empty(0, dtype=np.intp)
            return cls(basis, coef, reach, False, none, none, none, coef[:0])
        levels, twins = reach.levels()
        terms, twins = terms_of(basis, reach.columns), terms_of(basis, twins)
        coefs = np.repeat(coef[None], len(variable.levels or ()), axis=0)
        coefs[:, :, terms] = 0.0
        coefs[levels, :, twins] = coef[:, terms].T
        return cls(basis, coef, reach, True, terms, levels, twins, coefs)

    def add(
        self, engine: Engine, link: Link, rows: InputRows, values: Floats, gradients: Floats
    ) -> None:
        add_means, basis = engine.kernels.add_means, self.basis
        if self.is_shared:
            block = rows.at_level(self.reach, len(values) - 1)
            add_means(values, gradients, block, basis, link, self.coefs)
            return
        for level in range(len(values)):
            block, own = rows.at_level(self.reach, level), slice(level, level + 1)
            add_means(values[own], gradients[own], block, basis, link, self.coef[None])

    def contrasts(self, values: Floats, gradients: Floats) -> tuple[Floats, Floats]:
        """Of each level with the first. `gradients` is overwritten."""
        if self.is_shared:
            moved = gradients[self.levels, :, :, self.twins]
            gradients[..., self.terms] = 0.0
            gradients[self.levels, :, :, self.terms] = moved
        return values[1:] - values[0], gradients[1:] - gradients[0]


@dataclass(frozen=True, eq=False)
class Differences:
    """The derivative of a formula's terms in a numeric variable."""

    basis: Basis
    coef: Floats
    reach: Reach
    terms: Integers
    reached: Basis  # of those terms alone

    @classmethod
    def of(cls, schema: Schema, basis: Basis, coef: Floats, variable: Variable) -> Self:
        find = Reach.of if basis.recoding is None else Reach.of_all_terms  # which it mixes
        reach = find(schema, variable.name)
        n_dense = len(reach.design.dense_names)
        reached = Basis(False, np.zeros(n_dense), n_sparse=len(reach.columns) - n_dense)
        return cls(basis, coef, reach, terms_of(basis, reach.columns), reached)

    def step(self, engine: Engine, rows: InputRows, slopes: Floats, gradient: Floats) -> Floats:
        """Each row's ∂η/∂v. Adds Σ μ′ ∂x/∂v to the gradient."""
        block, intercept = rows.derivative(self.reach), self.basis.intercept
        if self.basis.recoding is not None:
            block = self.basis.recoding.of_derivatives(intercept).apply(block, intercept)
        sums = moments(engine, block, self.reached, slopes.reshape(-1, rows.n_rows))
        gradient[:, :, self.terms] += sums.reshape(*slopes.shape[:2], -1)
        step = engine.kernels.project(block, self.reached, self.coef[:, self.terms])[0]
        if self.reach.of_offset:
            step = step + rows.derivative(self.reach.of_offset).dense.to_array().T
        return step


@dataclass(frozen=True, eq=False)
class Powers:
    """The derivative of a polynomial's terms in a variable: multiples of lower terms."""

    basis: Basis
    coef: Floats
    linear: int  # the variable's own term
    terms: Integers  # the products that hold it
    lower: Integers  # the same without one factor of it
    powers: Integers

    @classmethod
    def of(
        cls, terms: dict[tuple[int, ...], int], basis: Basis, coef: Floats, position: int
    ) -> Self:
        """`terms` gives each monomial's place."""
        found = []
        for factors, term in terms.items():
            if position in factors and len(factors) > 1:
                at = factors.index(position)
                lower = terms[factors[:at] + factors[at + 1 :]]
                found.append((term, lower, factors.count(position)))
        return cls(basis, coef, terms[position,], *np.array(found).T)

    def step(self, engine: Engine, rows: Block) -> Floats:
        """Each row's ∂η/∂v."""
        coef = np.zeros(self.coef.shape)
        coef[:, self.lower] = self.powers * self.coef[:, self.terms]
        step = engine.kernels.project(Block(rows.dense, rows.sparse), self.basis, coef)[0]
        return np.asarray(step + self.coef[:, [self.linear]])

    def complete(self, gradient: Floats, slopes: Floats, moments: Floats) -> None:
        """Add Σ μ′ ∂x/∂v, from Σ μ′ and Σ μ′ x."""
        gradient[:, :, self.linear] += slopes
        gradient[:, :, self.terms] += self.powers * moments[:, :, self.lower]


def terms_of(basis: Basis, columns: Integers) -> Integers:
    """The basis's term for each of some columns of [dense, sparse]."""
    n_inputs = len(basis.shift)
    return columns + np.where(columns < n_inputs, basis.intercept, basis.n_dense - n_inputs)


def moments(engine: Engine, block: Block, basis: Basis, targets: Floats) -> Floats:
    """Xᵀ t for each of the targets."""
    total = Gram.zeros(0, len(targets), basis.size, engine.kernels.zeros)
    engine.kernels.add_products(total, block, basis, targets[:0], targets)
    return total.moments
