"""Average marginal effects, and their gradients in the coefficients, from one pass.

With means μ(η) and s = ∂η/∂v, a variable's effect is the average of μ′ s, and its gradient that of
μ″ s x + μ′ ∂x/∂v. A level's effect is the change in the average of μ from the reference level.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice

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
from fastreg._engine import Engine, Runtime, passes
from fastreg._families import Link, Mean
from fastreg._fit import LikelihoodFit
from fastreg._inference.changes import Differences, Levels, Powers, moments, terms_of
from fastreg._kernels.outputs import INVERSE, Output
from fastreg._kernels.summaries import Additive
from fastreg._typing import Floats

_VALUES_AT_ONCE = 1 << 18
_LEAST_ROWS = 256
_MOST_TARGETS = 8  # of one reading of a block
_ENCODING_WORK = 2000  # for a row's terms under the changes of one variable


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


class _Averages:
    """The sums have a row for each of the common `steps`, then those of the other variables.

    A plain variable, which enters only as itself, moves η by its coefficients in every row.
    """

    def __init__(
        self, schema: Schema, basis: Basis, coef: Floats, link: Link, variables: list[Variable]
    ) -> None:
        self.basis, self.coef, self.link = basis, coef, link
        n_outputs = len(coef)
        self.n_means = 1 if n_outputs == 1 else n_outputs + 1
        is_plain = [each.position is not None and basis.degree == 1 for each in variables]
        plain = [each.position for each in compress(variables, is_plain)]
        self.plain_terms = terms_of(basis, np.array(plain, dtype=np.intp))
        # A unit step in each output serves all the plain variables, unless they are fewer.
        self.steps = np.eye(n_outputs) if len(plain) >= n_outputs else coef[:, self.plain_terms].T

        products = monomials(len(basis.shift), basis.degree) if basis.degree > 1 else ()
        terms = {factors: term for term, factors in enumerate(products, basis.intercept)}
        self.others: list[tuple[slice, Levels | Differences | Powers]] = []
        self.n_sums, self.n_encoded = len(self.steps), 0
        for variable in compress(variables, np.logical_not(is_plain)):
            own = slice(self.n_sums, self.n_sums + len(variable.levels or [None]))
            if variable.position is not None:
                self.others.append((own, Powers.of(terms, basis, coef, variable.position)))
            else:
                kind = Levels if variable.levels else Differences
                self.others.append((own, kind.of(schema, basis, coef, variable)))
            self.n_sums, self.n_encoded = own.stop, self.n_encoded + (variable.position is None)
        counts = [len(each.levels) - 1 if each.levels else 1 for each in variables]
        self.is_plain = np.repeat(np.array(is_plain, dtype=bool), counts)  # of each effect

    @property
    def row_work(self) -> float:
        n_targets = (self.n_sums + 2) * self.n_means * len(self.coef)
        work = n_targets * passes.row_work(self.basis, hessian=False) / 2
        return work + _ENCODING_WORK * self.n_encoded

    def sums(self, engine: Engine, source: Source) -> _Sums:
        shape = self.n_sums, self.n_means, *self.coef.shape

        def start() -> _Sums:
            return _Sums(0.0, *map(np.zeros, (shape[1:3], shape[1:], shape[:2], shape)))

        def add(total: _Sums, rows: Block) -> None:
            assert isinstance(rows, InputRows)
            with np.errstate(all="ignore"):
                self._add(engine, total, rows)

        inputs, size = input_rows(source, self._most_rows()), 8 * math.prod(shape)
        return engine.fold(inputs, start, add, row_work=self.row_work, summary_bytes=size)

    def finish(self, total: _Sums) -> tuple[Floats, Floats]:
        """The effects (n_effects, n_means), and their gradients."""
        values, gradients = (
            np.empty((len(self.is_plain), *sums.shape[1:]))
            for sums in (total.values, total.gradients)
        )
        plain, others = np.flatnonzero(self.is_plain), np.flatnonzero(~self.is_plain)
        steps, common = self.coef[:, self.plain_terms].T, total.gradients[: len(self.steps)]
        values[plain] = steps @ total.slopes.T
        gradients[plain] = (
            np.tensordot(steps, common, 1) if len(common) == len(self.coef) else common
        )
        gradients[plain, :, :, self.plain_terms] += total.slopes
        for own, change in self.others:
            value, gradient = total.values[own], total.gradients[own]
            if isinstance(change, Levels):
                value, gradient = change.contrasts(value, gradient)
            elif isinstance(change, Powers):
                change.complete(gradient[0], total.slopes, total.moments)
            places, others = others[: len(value)], others[len(value) :]
            values[places], gradients[places] = value, gradient
        gradients /= total.weight
        return values / total.weight, gradients

    def _most_rows(self) -> int:
        """Of a block. Encoding again costs much for each block, so then they are longer."""
        n_factors = self.n_means * len(self.coef)
        if self.n_encoded:
            n_rows = 8 * _VALUES_AT_ONCE // (self.basis.n_dense + 24 + 4 * n_factors)
        else:
            n_rows = _VALUES_AT_ONCE // (8 + 2 * min(self.n_sums, _MOST_TARGETS) + 2 * n_factors)
        return max(n_rows, _LEAST_ROWS)

    def _add(self, engine: Engine, total: _Sums, rows: InputRows) -> None:
        is_weighted = rows.weights is not None or rows.trials is not None
        weights = rows.row_trials() if is_weighted else None
        eta, mean = self._inverse(engine, rows)
        slopes = _weighted(mean.slope.reshape(-1, *eta.shape), weights)
        total.weight += rows.n_rows if weights is None else weights.sum()
        total.slopes += slopes.sum(axis=2)

        def steps() -> Iterator[tuple[int, Floats]]:
            yield from enumerate(self.steps[:, :, None])
            for own, change in self.others:
                if isinstance(change, Powers):
                    yield own.start, change.step(engine, rows)
                elif isinstance(change, Differences):
                    yield own.start, change.step(engine, rows, slopes, total.gradients[own.start])

        def targets() -> Iterator[tuple[Floats, Floats]]:
            """Each sum, with the factors of the rows' terms in it."""
            if self.basis.degree > 1:
                yield total.moments, slopes
            for row, step in steps():
                if row >= len(self.steps):
                    total.values[row] += np.einsum("abi,bi->a", slopes, step)
                bends = self.link.slope_change(eta, mean, step)
                yield total.gradients[row], _weighted(bends, weights)

        waiting = targets()
        while batch := list(islice(waiting, _MOST_TARGETS if len(eta) == 1 else 1)):
            factors = [each.reshape(-1, rows.n_rows) for _, each in batch]
            joined = factors[0] if len(batch) == 1 else np.concatenate(factors)
            found = moments(engine, rows, self.basis, joined).reshape(-1, *total.moments.shape)
            for (sums, _), part in zip(batch, found, strict=True):
                sums += part
        for own, change in self.others:
            if isinstance(change, Levels):
                change.add(engine, self.link, rows, total.values[own], total.gradients[own])

    def _inverse(self, engine: Engine, rows: Block) -> tuple[Floats, Mean]:
        if len(self.coef) == 1 and engine.backend != "numpy":
            out, output = np.empty((rows.n_rows, 4), order="F"), Output(INVERSE, self.link)
            if engine.kernels.write_outputs(out, rows, self.basis, self.coef, output):
                complement, mean, slope, eta = out.T[:, None]
                return eta, Mean(mean, complement, slope)
        eta = passes.finite_projection(engine, rows, self.basis, self.coef)[0]
        eta = eta if rows.weights is None else np.where(rows.weights > 0, eta, 1.0)
        return eta, self.link.inverse(eta)


def _weighted(values: Floats, weights: Floats | None) -> Floats:
    return values if weights is None else values * weights
