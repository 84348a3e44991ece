"""Average marginal effects, and their gradients in the coefficients, from one pass.

With means μ(η) and s = ∂η/∂v, a variable's effect is the average of μ′ s, and its gradient that of
μ″ s x + μ′ ∂x/∂v. A level's effect is the change in the average of μ from the reference level.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from fastreg._data import (
    Basis,
    Block,
    InputRows,
    PartitionSource,
    Schema,
    Source,
    Variable,
    input_rows,
    merge_in_tree,
    monomials,
)
from fastreg._data.perturbation import Reach
from fastreg._engine import Engine, Runtime, passes
from fastreg._families import Link, Mean
from fastreg._fit import LikelihoodFit
from fastreg._kernels.outputs import INVERSE, Output
from fastreg._kernels.summaries import Additive, Gram
from fastreg._typing import Floats, Integers

_VALUES_AT_ONCE = 1 << 18
_LEAST_ROWS = 256
_MOST_TARGETS = 8  # of one reading of a block
_DIFFERENCES_WORK = 2000  # for a row's derivative in one variable


def average_effects(
    runtime: Runtime, source: Source, fit: LikelihoodFit, variables: list[Variable]
) -> tuple[Floats, Floats]:
    """The effects (n_means, n_effects), and their gradients in the working coefficients."""
    basis, coef = replace(fit.basis, rotation=None), fit.basis.unrotate(fit.coef.T).T
    averages = _Averages(fit.schema, basis, coef, fit.family.link, variables)
    # The rows of the fit say whether it loaded the compiled kernels, which far more rows repay too.
    n_rows = min(source.n_rows, max(fit.totals.n_rows, source.n_rows / 16))
    with runtime.engine(n_rows * averages.row_work) as engine:
        if len(coef) > 1:  # the work is in products with a row for each pair of classes: BLAS's
            engine = replace(engine, backend="numpy")
        if isinstance(source, PartitionSource):
            worker = Engine(engine.backend, 1)
            total = merge_in_tree(source.map(lambda part: averages.sums(worker, part)))
        else:
            total = averages.sums(engine, source)
    effects, gradients = averages.finish(total)
    gradients = fit.basis.rotate_rows(gradients.reshape(-1, basis.size))
    return effects.T, gradients.reshape(*effects.shape, coef.size).swapaxes(0, 1)


@dataclass(eq=False)
class _Sums(Additive):
    weight: float
    slopes: Floats  # Σ μ′: (n_means, n_outputs)
    moments: Floats  # Σ μ′ x, for polynomials: (n_means, n_outputs, n_terms)
    values: Floats  # (n_rows, n_means)
    gradients: Floats  # (n_rows, n_means, n_outputs, n_terms)


@dataclass(frozen=True, eq=False)
class _Averages:
    """The sums have a row for each of the `_common_steps`, then each variable's own.

    A variable that enters only as itself moves η by its coefficients, the same in every row.
    """

    schema: Schema
    basis: Basis
    coef: Floats
    link: Link
    variables: list[Variable]

    @cached_property
    def row_work(self) -> float:
        n_sums = (self._n_rows + 2) * self._n_means * len(self.coef)
        work = n_sums * passes.row_work(self.basis, hessian=False) / 2
        return work + _DIFFERENCES_WORK * len(self._reaches)

    @cached_property
    def _most_rows(self) -> int:
        """Of a block. Encoding again costs much for each block, so then they are longer."""
        n_factors = self._n_means * len(self.coef)
        if self._reaches:
            n_rows = 8 * _VALUES_AT_ONCE // (self.basis.n_dense + 24 + 4 * n_factors)
        else:
            n_rows = _VALUES_AT_ONCE // (8 + 2 * min(self._n_rows, _MOST_TARGETS) + 2 * n_factors)
        return max(n_rows, _LEAST_ROWS)

    def sums(self, engine: Engine, source: Source) -> _Sums:
        shape = self._n_rows, self._n_means, *self.coef.shape

        def start() -> _Sums:
            return _Sums(0.0, *map(np.zeros, (shape[1:3], shape[1:], shape[:2], shape)))

        def add(total: _Sums, rows: Block) -> None:
            assert isinstance(rows, InputRows)
            with np.errstate(all="ignore"):
                self._add(engine, total, rows)

        inputs = input_rows(source, self._most_rows)
        size = 8 * self._n_rows * self._n_means * self.coef.size
        return engine.fold(inputs, start, add, row_work=self.row_work, summary_bytes=size)

    def finish(self, total: _Sums) -> tuple[Floats, Floats]:
        values, gradients = [total.values[:0]], [total.gradients[:0]]
        n_common, n_plain = len(self._common_steps), 0
        for variable, own in zip(self.variables, self._own_rows, strict=True):
            value, gradient = total.values[own], total.gradients[own]
            if variable.levels:
                gradient = self._at_own_levels(variable, gradient)
                value, gradient = value[1:] - value[0], gradient[1:] - gradient[0]
            elif self._is_plain(variable):
                step = self.coef[None, :, self._term(variable)]
                value = step @ total.slopes.T
                if n_common == len(self.coef):
                    gradient = np.tensordot(step, total.gradients[:n_common], 1)
                else:
                    gradient, n_plain = total.gradients[[n_plain]], n_plain + 1
            if not variable.levels and variable.position is not None:
                gradient[0, :, :, self._term(variable)] += total.slopes
                terms, lower, powers = self._powers(variable)
                gradient[0][:, :, terms] += powers * total.moments[:, :, lower]
            values.append(value)
            gradients.append(gradient)
        return np.concatenate(values) / total.weight, np.concatenate(gradients) / total.weight

    def _add(self, engine: Engine, total: _Sums, rows: InputRows) -> None:
        weights = rows.row_trials()
        eta, mean = self._inverse(engine, rows)
        first = weights * mean.slope.reshape(-1, *eta.shape)
        total.weight += weights.sum()
        total.slopes += first.sum(axis=2)

        def targets() -> Iterator[tuple[Floats, Floats]]:
            """Each sum, with the factors of the rows' terms in it."""
            if self.basis.degree > 1:
                yield total.moments, first
            for row, step in self._steps(engine, total, rows, first):
                total.values[row] += (first * step).sum(axis=(1, 2))
                yield total.gradients[row], weights * self.link.slope_change(eta, mean, step)

        waiting = targets()
        while batch := list(islice(waiting, _MOST_TARGETS if len(eta) == 1 else 1)):
            factors = np.concatenate([each.reshape(-1, rows.n_rows) for _, each in batch])
            moments = np.split(_moments(engine, rows, self.basis, factors), len(batch))
            for (sums, _), part in zip(batch, moments, strict=True):
                sums += part.reshape(sums.shape)
        for variable, own in zip(self.variables, self._own_rows, strict=True):
            if variable.levels:
                self._add_levels(engine, total.values[own], total.gradients[own], rows, variable)

    def _inverse(self, engine: Engine, rows: Block) -> tuple[Floats, Mean]:
        if len(self.coef) == 1:
            out, output = np.empty((rows.n_rows, 4)), Output(INVERSE, self.link)
            if engine.kernels.write_outputs(out, rows, self.basis, self.coef, output):
                complement, mean, slope, eta = out.T[:, None]
                return eta, Mean(mean, complement, slope)
        eta = passes.finite_projection(engine, rows, self.basis, self.coef)[0]
        eta = np.where(rows.row_weights() > 0, eta, 0.0)
        return eta, self.link.inverse(eta)

    def _steps(
        self, engine: Engine, total: _Sums, rows: InputRows, first: Floats
    ) -> Iterator[tuple[int, Floats]]:
        """Each row of the sums that has a step in η, and that step.

        Where a formula gives the step, this adds μ′ ∂x/∂v to the gradient.
        """
        yield from enumerate(self._common_steps[:, :, None])
        project, basis = engine.kernels.project, self.basis
        for variable, own in zip(self.variables, self._own_rows, strict=True):
            if variable.levels or self._is_plain(variable):
                continue
            if variable.position is not None:  # a monomial's derivative is a lower monomial
                (terms, lower, powers), coef = self._powers(variable), np.zeros(self.coef.shape)
                coef[:, lower] = powers * self.coef[:, terms]
                step = project(Block(rows.dense, rows.sparse), basis, coef)[0]
                yield own.start, step + self.coef[:, [self._term(variable)]]
                continue
            reach = self._reaches[variable.name]
            block, terms = rows.derivative(reach), self._terms_of(reach.columns)
            if basis.recoding is not None:
                block = basis.recoding.of_derivatives(basis.intercept).apply(block, basis.intercept)
            n_dense = block.dense.n_columns
            plain = Basis(False, np.zeros(n_dense), n_sparse=len(terms) - n_dense)
            moments = _moments(engine, block, plain, first.reshape(-1, rows.n_rows))
            total.gradients[own.start][:, :, terms] += moments.reshape(*first.shape[:2], -1)
            yield own.start, project(block, plain, self.coef[:, terms])[0]

    def _add_levels(
        self, engine: Engine, values: Floats, gradients: Floats, rows: InputRows, variable: Variable
    ) -> None:
        reach, add_means = self._reaches[variable.name], engine.kernels.add_means
        if self.basis.recoding is None:
            block, coefs = rows.at_level(reach, len(values) - 1), self._level_coefs[variable.name]
            add_means(values, gradients, block, self.basis, self.link, coefs)
            return
        for level in range(len(values)):  # each level has its own origins
            block, own = rows.at_level(reach, level), slice(level, level + 1)
            add_means(values[own], gradients[own], block, self.basis, self.link, self.coef[None])

    @cached_property
    def _level_coefs(self) -> dict[str, Floats]:
        """For each level, the coefficients that give its η from the rows at the last level."""
        found = {}
        for variable in self.variables:
            if variable.levels:
                terms, levels, twins = self._level_terms(variable)
                coefs = found[variable.name] = np.repeat(self.coef[None], len(variable.levels), 0)
                coefs[:, :, terms] = 0.0
                coefs[levels, :, twins] = self.coef[:, terms].T
        return found

    def _at_own_levels(self, variable: Variable, gradients: Floats) -> Floats:
        """The gradients in the coefficients, from those in the `_level_coefs`."""
        if self.basis.recoding is None:
            terms, levels, twins = self._level_terms(variable)
            moved = gradients[levels, :, :, twins]
            gradients[..., terms] = 0.0
            gradients[levels, :, :, terms] = moved
        return gradients

    def _level_terms(self, variable: Variable) -> tuple[Integers, Integers, Integers]:
        reach = self._reaches[variable.name]
        levels, twins = reach.levels
        return self._terms_of(reach.columns), levels, self._terms_of(twins)

    @cached_property
    def _reaches(self) -> dict[str, Reach]:
        """Of the variables whose terms must be encoded again. A recoding mixes all the terms."""
        of_number = Reach.of if self.basis.recoding is None else Reach.of_all_terms
        return {
            each.name: (Reach.of if each.levels else of_number)(self.schema, each.name)
            for each in self.variables
            if each.levels or each.position is None
        }

    @cached_property
    def _common_steps(self) -> Floats:
        """A unit step in each output serves all the plain variables, unless they are fewer."""
        terms = [self._term(each) for each in self.variables if self._is_plain(each)]
        return self.coef[:, terms].T if len(terms) < len(self.coef) else np.eye(len(self.coef))

    @cached_property
    def _own_rows(self) -> list[slice]:
        spans, row = [], len(self._common_steps)
        for variable in self.variables:
            count = len(variable.levels) if variable.levels else not self._is_plain(variable)
            spans.append(slice(row, row := row + count))
        return spans

    @property
    def _n_rows(self) -> int:
        return int(self._own_rows[-1].stop) if self.variables else 0

    @cached_property
    def _n_means(self) -> int:
        return len(self.link.mean(np.ones((len(self.coef), 1))))

    def _is_plain(self, variable: Variable) -> bool:
        return not variable.levels and variable.position is not None and self.basis.degree == 1

    def _term(self, variable: Variable) -> int:
        assert variable.position is not None
        return int(self._terms_of(np.array(variable.position)))

    def _terms_of(self, columns: Integers) -> Integers:
        """The basis's term for each of some columns of [dense, sparse]."""
        basis, n_inputs = self.basis, len(self.basis.shift)
        return columns + np.where(columns < n_inputs, basis.intercept, basis.n_dense - n_inputs)

    def _powers(self, variable: Variable) -> tuple[Integers, Integers, Integers]:
        """The products that hold a variable, the same without one factor of it, and its powers."""
        found = [
            (term, self._monomials[factors[:at] + factors[at + 1 :]], factors.count(position))
            for factors, term in self._monomials.items()
            if (position := variable.position) in factors
            for at in [factors.index(position)]
            if len(factors) > 1
        ]
        terms, lower, powers = np.array(found, dtype=np.intp).reshape(-1, 3).T
        return terms, lower, powers

    @cached_property
    def _monomials(self) -> dict[tuple[int, ...], int]:
        basis = self.basis
        terms = monomials(len(basis.shift), basis.degree) if basis.degree > 1 else ()
        return {factors: term for term, factors in enumerate(terms, basis.intercept)}


def _moments(engine: Engine, block: Block, basis: Basis, targets: Floats) -> Floats:
    """Xᵀ t for each of the targets."""
    total = Gram.zeros(0, len(targets), basis.size, engine.kernels.zeros)
    engine.kernels.add_products(total, block, basis, targets[:0], targets)
    return total.moments
