"""The passes of an elastic net, each of which serves several fits with different folds held out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastreg._data import (
    Basis,
    Block,
    BlockSource,
    Columns,
    Source,
    SparseRows,
    concatenate,
    whole_block,
)
from fastreg._elastic_net.quadratic import ColumnCurvature, Curvature, GramCurvature
from fastreg._engine import Engine, row_work
from fastreg._engine.engine import Sum, Summaries
from fastreg._engine.passes import by_key
from fastreg._families import Family
from fastreg._kernels.paths import Gradients
from fastreg._kernels.summaries import Derivatives
from fastreg._typing import Floats, Integers

NO_FOLD = -1
MOST_GRAM_TERMS = 2048
_MOST_COEFFICIENTS = 1 << 23  # of all the fits that one pass evaluates
_MOST_PREDICTORS = 120
_MOST_KEPT_FOLDS = 1 << 20


class Trial(NamedTuple):
    coef: Floats  # one output's terms after another's
    held_out: int


class Point(NamedTuple):
    """The loss of the rows outside a fold, without the penalty."""

    coef: Floats
    loss: float
    gradient: Floats


@dataclass(frozen=True, eq=False)
class Rows:
    engine: Engine
    source: Source
    basis: Basis
    family: Family
    n_outputs: int
    n_folds: int  # 0 without cross-validation
    terms: Integers | None = None  # where those of `basis` lie among the source's, unless all

    @property
    def size(self) -> int:
        return self.n_outputs * self.basis.size

    @property
    def hessian_cost(self) -> float:
        """In gradients of one fit, in a pass that serves several."""
        work = self.source.n_rows * row_work(self.basis, self.n_outputs)
        if self.size > MOST_GRAM_TERMS or not self.source.in_memory or work < 1e7:
            return 1.0
        return 2 + self.n_outputs * self.basis.n_dense / 8

    def evaluate(self, trials: Sequence[Trial]) -> list[Point]:
        points: list[Point] = []
        for part in self._in_groups(len(trials)):
            total = self._gradients(trials[part])
            gradients = np.ascontiguousarray(total.gradient).reshape(len(total.loss), -1)
            points += map(Point, (each.coef for each in trials[part]), total.loss, gradients)
        return points

    def curvatures(self, trials: Sequence[Trial]) -> Sequence[Curvature]:
        if self.size > MOST_GRAM_TERMS and self.terms is None and self.basis.degree == 1:
            return [self._column_curvature(trial) for trial in trials]
        rows, family = self, self.family
        if family.is_convex and not family.is_canonical:
            rows = replace(self, family=replace(family, observed=True))
        return [GramCurvature(self.engine, hessian) for hessian in rows.hessians(trials)]

    def hessians(self, trials: Sequence[Trial]) -> list[Floats]:
        kernels, shape = self.engine.kernels, (self.n_outputs, self.basis.size)

        def add(totals: Summaries[Derivatives], block: Block) -> None:
            block = self.select(block)
            for total, (coef, fold) in zip(totals, trials, strict=True):
                model = self.basis, self.family, coef.reshape(shape)
                kernels.add_derivatives(total, _without(block, fold), *model)

        totals = self.engine.fold(
            self.source,
            lambda: Summaries(Derivatives.zeros(*shape, True, kernels.zeros) for _ in trials),
            add,
            row_work=len(trials) * row_work(self.basis, self.n_outputs),
            summary_bytes=8 * len(trials) * self.size**2,
            keys=self.n_folds > 0,
        )
        return [np.ascontiguousarray(total.hessian()) for total in totals]

    def held_out_losses(self, paths: Sequence[sparse.csr_array]) -> Floats:
        """Each fold's loss under each row of the path that was fitted without it."""
        used = np.unique(np.concatenate([path.indices for path in paths]) % self.basis.size)
        used = np.union1d(used, [0]) if self.basis.degree == 1 else np.arange(self.basis.size)
        rows, paths = self.restricted(used), [path[:, self.positions(used)] for path in paths]
        parts = rows._in_groups(paths[0].shape[0], len(paths))
        return np.hstack(
            [rows._losses_by_fold([p[part].toarray() for p in paths]) for part in parts]
        )

    def positions(self, terms: Integers) -> Integers:
        """Of some terms' coefficients, for every output."""
        return np.add.outer(self.basis.size * np.arange(self.n_outputs), terms).ravel()

    def restricted(self, terms: Integers) -> Rows:
        """With some of the terms, in ascending order from the intercept on."""
        if len(terms) == self.basis.size:
            return self
        n_dense = int(terms.searchsorted(self.basis.n_dense))
        basis = Basis(True, self.basis.shift[terms[1:n_dense] - 1], 1, len(terms) - n_dense)
        return replace(self, basis=basis, terms=terms)

    def with_kept_folds(self) -> Rows:
        """The same, where passes over an array need not find each row's fold again."""
        whole = whole_block(self.source)
        if not (whole and self.n_folds and whole.n_rows <= _MOST_KEPT_FOLDS):
            return self
        folds = self.engine.unwatched().per_row(
            self.source, lambda block: block.keys["fold"][0], row_work=100, keys=True
        )
        return replace(self, source=BlockSource(replace(whole, keys={"fold": (folds,)})))

    def held(self) -> Rows:
        """The same, from a copy in memory."""
        work, keys = row_work(self.basis, hessian=False), self.n_folds > 0
        parts = self.engine.collect(
            self.source, lambda block: Sum([self.select(block)]), row_work=work, keys=keys
        )
        source = BlockSource(concatenate(parts.value))
        return replace(self, engine=self.engine.unwatched(), source=source, terms=None)

    def select(self, block: Block) -> Block:
        if self.terms is None:
            return block
        dense, part, n_dense = block.dense, None, self.basis.n_dense
        columns = self.terms[1:n_dense] - 1
        if self.basis.n_sparse:
            assert block.sparse is not None
            wanted = self.terms[n_dense:] - 1 - dense.n_columns
            part = SparseRows.of(block.sparse.to_scipy(copy=False)[:, wanted])
        if isinstance(dense.arrays, tuple) and len(columns):
            dense = Columns(tuple(dense.arrays[j] for j in columns), dense.start, dense.stop)
        else:
            dense = Columns.of(dense.to_array()[:, columns])
        return replace(block, dense=dense, sparse=part, unseen=None)

    def _in_groups(self, n_fits: int, n_copies: int = 1) -> Iterator[slice]:
        most = min(_MOST_COEFFICIENTS // (n_copies * self.size), _MOST_PREDICTORS // self.n_outputs)
        return (slice(start, start + max(most, 1)) for start in range(0, n_fits, max(most, 1)))

    def _work(self, n_fits: int) -> float:
        return (1 + n_fits / 4) * row_work(self.basis, self.n_outputs, hessian=False)

    def _gradients(self, trials: Sequence[Trial]) -> Gradients:
        engine, count = self.engine, len(trials)
        coefs = np.array([trial.coef for trial in trials]).reshape(count, self.n_outputs, -1)
        model = self.basis, self.family, coefs, np.array([trial.held_out for trial in trials])
        shape = count * self.n_outputs, self.basis.size
        return engine.fold(
            self.source,
            lambda: Gradients(np.zeros(count), engine.kernels.zeros(shape, 1)),
            lambda total, block: engine.path_kernels.add_gradients(
                total, self.select(block), *model
            ),
            row_work=self._work(count),
            summary_bytes=8 * coefs.size,
            keys=self.n_folds > 0,
        )

    def _losses_by_fold(self, coefs: Sequence[Floats]) -> Floats:
        engine, count = self.engine, len(coefs[0])

        def add(total: Sum[Floats], block: Block) -> None:
            for fold, rows in by_key(self.select(block), "fold"):
                own = coefs[fold].reshape(count, self.n_outputs, -1), np.full(count, NO_FOLD)
                sums = Gradients(total.value[fold], engine.kernels.zeros((0, self.basis.size), 1))
                engine.path_kernels.add_gradients(sums, rows, self.basis, self.family, *own)

        def start() -> Sum[Floats]:
            return Sum(np.zeros((len(coefs), count)))

        return engine.fold(self.source, start, add, row_work=self._work(count), keys=True).value

    def _column_curvature(self, trial: Trial) -> ColumnCurvature:
        assert isinstance(self.source, BlockSource)
        block, count = _without(self.source.block, trial.held_out), self.n_outputs
        model = self.basis, self.family, trial.coef.reshape(count, -1)
        weights, (a, b) = np.empty((count, count, block.n_rows)), np.tril_indices(count)
        weights[a, b] = weights[b, a] = self.engine.kernels.row_derivatives(block, *model)[2]
        return ColumnCurvature(self.engine, self._columns, weights)

    @cached_property
    def _columns(self) -> sparse.csc_array:
        assert isinstance(self.source, BlockSource)
        block = self.source.block
        dense = np.column_stack([np.ones(block.n_rows), block.dense.to_array() - self.basis.shift])
        parts = [dense, *([block.sparse.to_scipy(copy=False)] if block.sparse else [])]
        columns = sparse.csc_array(sparse.hstack(list(map(sparse.csc_array, parts)), format="csc"))
        columns.sum_duplicates()
        return columns


def _without(block: Block, fold: int) -> Block:
    if fold == NO_FOLD:
        return block
    return replace(block, weights=block.row_weights() * (block.keys["fold"][0] != fold))


def by_fold(block: Block, has_folds: bool) -> Iterator[tuple[int, Block]]:
    """Without cross-validation, all the rows are one fold."""
    return by_key(block, "fold") if has_folds else iter([(0, block)])
