"""Average marginal effects, and their gradients in the coefficients, from one pass.

With means μ(η) and s = ∂η/∂v, a variable's effect is the average of μ′ s, and its gradient that of
μ″ s x + μ′ ∂x/∂v. A level's effect is the change in the average of μ from the reference level.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._data import (
    Basis,
    Change,
    InputRows,
    NonFinite,
    PartitionSource,
    Schema,
    Source,
    Variable,
    input_rows,
    merge_in_tree,
    monomials,
    read_more,
)
from fastreg._families import Link
from fastreg._fit import LikelihoodFit, count_observations
from fastreg._inference.covariance import (
    NEGATIVE_VARIANCE,
    UNDERSTATED_VARIANCE,
    VANISHING_VARIANCE,
    summary_statistics,
)
from fastreg._inference.distributions import standard_error
from fastreg._inference.names import listing
from fastreg._inference.prediction import naming_non_finite
from fastreg._inference.summary import Summary, coefficient_table
from fastreg._inference.vanishing import is_withheld
from fastreg._kernels.summaries import Additive
from fastreg._kernels.terms import Tile, load
from fastreg._typing import Array, Floats

_VALUES_AT_ONCE = 1 << 17
_NOT_IDENTIFIED = (
    "These depend on a coefficient that the data does not identify, so they are arbitrary and "
    "have no error"
)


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


def marginal_effects(
    fit: LikelihoodFit, X: Any, variables: Any, level: float, **roles: Any
) -> MarginalEffects:
    """With standard errors by the delta method."""
    chosen, covariance = _variables(fit.schema, variables), fit.covariance
    data = read_more(fit.schema, X, **roles)
    with naming_non_finite(data):
        effects, gradients = _average_effects(data.source, fit, chosen)
    variance = ((gradients @ fit.working_covariance()) * gradients).sum(axis=-1)
    # An effect that no estimated coefficient moves is that of an aliased column.
    unknown = ~gradients[..., fit.factor.active].any(axis=-1)
    if fit.null_space is not None:
        unknown |= fit.null_space.moves_gradients(gradients)
    excess = np.zeros(unknown.shape)
    if covariance.missed is not None:
        excess = ((gradients @ covariance.missed) * gradients).sum(axis=-1) * ~unknown
    vanishing = is_withheld(excess, variance, covariance.withholds_understated)
    stderr = np.where(unknown | vanishing, np.nan, standard_error(variance, covariance.is_two_way))

    names = np.array(
        [name for variable in chosen for name in _effect_names(variable)], dtype=object
    )
    causes = {
        _NOT_IDENTIFIED: unknown & bool(fit.aliased),
        VANISHING_VARIANCE: vanishing,
        UNDERSTATED_VARIANCE: (excess > 0) & ~vanishing,
        NEGATIVE_VARIANCE: np.isnan(stderr) & ~unknown & ~vanishing,
    }
    notes = [
        f"{cause}: {listing(names[marked.any(axis=0)].tolist())}."
        for cause, marked in causes.items()
        if marked.any()
    ]
    is_single = len(effects) == 1
    titles = [""] if is_single else [f"P({label})" for label in np.asarray(fit.schema.classes)]
    tables = [
        coefficient_table(names, effect, error, level=level, df=fit.df, title=title)
        for effect, error, title in zip(effects, stderr, titles, strict=True)
    ]
    n_obs = count_observations(data.totals, fit.has_frequency_weights)
    return MarginalEffects(
        "Average marginal effects",
        {"n_obs": n_obs} | summary_statistics(fit),
        tables,
        notes=notes,
        warnings=fit.warnings,
        names=names,
        estimate=effects[0] if is_single else effects,
        stderr=stderr[0] if is_single else stderr,
    )


def _variables(schema: Schema, wanted: Any) -> list[Variable]:
    known = {variable.name: variable for variable in schema.variables}
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"variables has {listing(unknown)}, but the model's are {listing(list(known))}."
        )
    return [known[name] for name in names]


def _effect_names(variable: Variable) -> list[str]:
    levels = variable.level_names[1:] if variable.levels else None
    return [variable.name] if levels is None else [f"{variable.name}[{name}]" for name in levels]


def _average_effects(
    source: Source, fit: LikelihoodFit, variables: list[Variable]
) -> tuple[Floats, Floats]:
    """The effects (n_means, n_effects), and their gradients in the working coefficients."""
    basis, coef = replace(fit.basis, rotation=None), fit.basis.unrotate(fit.coef.T).T
    averages = _Averages(basis, coef, fit.family.link, variables)
    if isinstance(source, PartitionSource):
        effects, gradients = averages.finish(merge_in_tree(source.map(averages.sums)))
    else:
        effects, gradients = averages.finish(averages.sums(source))
    gradients = fit.basis.rotate_rows(gradients.reshape(-1, basis.size))
    return effects.T, gradients.reshape(*effects.shape, coef.size).swapaxes(0, 1)


@dataclass(eq=False)
class _Sums(Additive):
    weight: float
    values: Floats  # (n_rows, n_means)
    gradients: Floats  # (n_rows, n_means, n_outputs, n_terms)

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
    link: Link
    variables: list[Variable]

    def sums(self, source: Source) -> _Sums:
        n_outputs = len(self.coef)
        n_means = len(self.link.mean(np.ones((n_outputs, 1))))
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
        link, mean = self.link, self.link.inverse(eta)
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
