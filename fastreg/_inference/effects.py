"""Average marginal effects, and their gradients in the coefficients, from one pass.

With means μ(η) and s = ∂η/∂v, a variable's effect is the average of μ′ s, and its gradient that of
μ″ s x + μ′ ∂x/∂v. A level's effect is the change in the average of μ from the reference level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastreg._data import (
    Basis,
    Change,
    InputRows,
    NonFinite,
    PartitionSource,
    Source,
    Variable,
    input_rows,
    monomials,
)
from fastreg._engine.dask import summarise_partitions
from fastreg._families import Family
from fastreg._inference.summary import Summary
from fastreg._kernels.terms import Tile, load
from fastreg._solvers.estimate import Estimate
from fastreg._typing import Array, Floats

_VALUES_AT_ONCE = 1 << 17


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalEffects(Summary):
    """Average marginal effects. They print and render as a table, and have `to_dict()`.

    Attributes
    ----------
    names : ndarray of shape (n_effects,)
        Each numeric variable, and each level of a categorical one but its reference.
    estimate, stderr : ndarray of shape (n_effects,) or (n_classes, n_effects)
    """

    names: Array
    estimate: Floats
    stderr: Floats


def effect_names(variables: Sequence[Variable]) -> list[str]:
    return [
        f"{variable.name}{suffix}"
        for variable in variables
        for suffix in (
            [f"[{name}]" for name in variable.level_names[1:]] if variable.levels else [""]
        )
    ]


def average_effects(
    source: Source, estimate: Estimate, family: Family, variables: Sequence[Variable]
) -> tuple[Floats, Floats]:
    """The effects (n_means, n_effects), and their gradients in the working coefficients."""
    basis = replace(estimate.basis, rotation=None)
    averages = _Averages(
        basis, estimate.basis.unrotate(estimate.coef.T).T, family, tuple(variables)
    )
    is_lazy = isinstance(source, PartitionSource)
    total = summarise_partitions(source, averages.sums) if is_lazy else averages.sums(source)  # type: ignore[arg-type]
    effects, gradients = averages.finish(total)
    gradients = estimate.basis.rotate_rows(gradients.reshape(-1, basis.size))
    return effects.T, gradients.reshape(*effects.shape, estimate.coef.size).swapaxes(0, 1)


@dataclass(eq=False)
class _Sums:
    weight: float
    values: Floats  # (n_rows, n_means)
    gradients: Floats  # (n_rows, n_means, n_outputs, n_terms)

    def merge(self, other: _Sums) -> None:
        self.weight += other.weight
        self.values += other.values
        self.gradients += other.gradients

    def add(self, row: int, tile: Tile, factors: Floats) -> None:
        """Add Xᵀ times `factors`, of shape (n_means, n_outputs, n_rows), to a gradient."""
        gradient = self.gradients[row].reshape(-1, self.gradients.shape[-1])
        tile.add_transposed(gradient, factors.reshape(len(gradient), -1))


@dataclass(frozen=True, eq=False)
class _Averages:
    """The sums have a row for a unit step in each output, then those that `_own_rows` counts.

    A variable that enters only as itself moves η by its coefficient, so the unit steps serve all.
    """

    basis: Basis
    coef: Floats
    family: Family
    variables: tuple[Variable, ...]

    def sums(self, source: Source) -> _Sums:
        n_outputs = len(self.coef)
        n_means = len(self.family.link.mean(np.ones((n_outputs, 1))))
        shape = n_outputs + sum(map(self._own_rows, self.variables)), n_means
        total = _Sums(0.0, np.zeros(shape), np.zeros((*shape, *self.coef.shape)))
        width = self.basis.n_dense + 4 + n_means * n_outputs
        with np.errstate(all="ignore"):
            for piece in input_rows(source, max(_VALUES_AT_ONCE // width, 256)):
                self._add(total, piece)
        return total

    def finish(self, total: _Sums) -> tuple[Floats, Floats]:
        values, gradients = total.values / total.weight, total.gradients / total.weight
        row = n_outputs = len(self.coef)
        effects, slopes = [values[:0]], [gradients[:0]]
        for variable in self.variables:
            own = slice(row, row := row + self._own_rows(variable))
            if variable.levels:
                effects.append(values[own][1:] - values[own][0])
                slopes.append(gradients[own][1:] - gradients[own][0])
            elif own.stop > own.start:
                effects.append(values[own])
                slopes.append(gradients[own])
            else:
                term = self._term(variable)
                step = self.coef[None, :, term]
                effects.append(step @ values[:n_outputs])
                slopes.append(np.tensordot(step, gradients[:n_outputs], 1))
                slopes[-1][0, :, :, term] += values[:n_outputs].T
        return np.concatenate(effects), np.concatenate(slopes)

    def _own_rows(self, variable: Variable) -> int:
        if variable.levels:
            return len(variable.levels)
        return int(variable.position is None or self.basis.degree > 1)

    def _term(self, variable: Variable) -> int:
        assert variable.position is not None
        position, n_inputs = variable.position, len(self.basis.shift)
        if position < n_inputs:
            return self.basis.intercept + position
        return self.basis.n_dense + position - n_inputs

    def _add(self, total: _Sums, piece: InputRows) -> None:
        tile = load(piece.block(), self.basis)
        weights, eta = tile.weights * tile.trials, self._predictor(tile)
        total.weight += weights.sum()
        link = self.family.link
        mean = link.inverse(eta)
        first = weights * mean.slope.reshape(-1, *eta.shape)

        def add_step(row: int, step: Floats) -> None:
            total.values[row] += (first * step).sum(axis=(1, 2))
            total.add(row, tile, weights * link.slope_change(eta, mean, step))

        for row, unit in enumerate(np.eye(len(eta))):
            add_step(row, unit[:, None])
        row = len(eta)
        for variable in self._with_own_rows:
            for level in range(self._own_rows(variable)):
                if variable.levels:
                    changed = load(piece.block(Change(variable.name, level=level)), self.basis)
                    at_level, _, slope = link.inverse(self._predictor(changed))
                    total.values[row] += at_level @ weights
                    total.add(row, changed, slope * weights)
                else:
                    derivative = self._derivative(piece, tile, variable)
                    add_step(row, derivative.times(self.coef))
                    total.add(row, derivative, first)
                row += 1

    @cached_property
    def _with_own_rows(self) -> list[Variable]:
        return [variable for variable in self.variables if self._own_rows(variable)]

    def _predictor(self, tile: Tile) -> Floats:
        eta = tile.times(self.coef) + tile.offset
        if not np.isfinite(eta).all():
            raise NonFinite
        return np.where(tile.weights > 0, eta, 0.0)

    def _derivative(self, piece: InputRows, tile: Tile, variable: Variable) -> Tile:
        """The derivative of each term in a variable."""
        basis = self.basis
        if variable.position is None:
            recoding = basis.recoding and basis.recoding.of_derivatives(basis.intercept)
            unshifted = replace(basis, shift=0 * basis.shift, recoding=recoding)
            result = load(piece.derivative(variable.name), unshifted)
            result.dense[:, : basis.intercept] = 0.0
            return result
        dense = np.zeros(tile.dense.shape, order="F")
        for factors, term in self._monomials.items():
            if power := factors.count(variable.position):
                at = factors.index(variable.position)
                others = factors[:at] + factors[at + 1 :]
                dense[:, term] = power * tile.dense[:, self._monomials[others]] if others else 1.0
        return replace(tile, dense=dense, sparse=None)

    @cached_property
    def _monomials(self) -> dict[tuple[int, ...], int]:
        terms = monomials(len(self.basis.shift), self.basis.degree)
        return {factors: term for term, factors in enumerate(terms, self.basis.intercept)}
