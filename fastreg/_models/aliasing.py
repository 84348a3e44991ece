"""What a fit with aliased columns does not identify, and the warnings for asking it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Basis, Block, BlockSource, Layout, Source, map_rows
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._inference.names import listing, names_by_term
from fastreg._inference.null_space import NullSpace, Select, predictors
from fastreg._inference.wald import named_positions
from fastreg._models.base import Finish, Model, predict_rows, raise_warnings
from fastreg._models.reporting import Inference
from fastreg._typing import Array, Floats, Integers, Mask
from fastreg.exceptions import RankWarning

NOT_IDENTIFIED = "These depend on a coefficient that the data does not identify"


@dataclass(frozen=True, eq=False)
class RowCheck:
    """Finds the rows that break a dependency among the training rows' columns."""

    space: NullSpace
    basis: Basis
    select: Select = predictors

    def __call__(self, engine: Engine, block: Block) -> Mask:
        part = self.select(block)
        if part is None:
            return np.zeros(block.n_rows, dtype=bool)
        return self.space.moves_rows(engine, part, self.basis) & (block.row_weights() > 0)


@dataclass(frozen=True, eq=False)
class _Checked:
    """A function of a source in memory, which warns of the rows that a check finds."""

    function: Callable[[Source], Array]
    settings: Model
    check: Callable[[Engine, Block], Mask]
    work: float  # of the check, for one row
    warning: Callable[[int], Warning]
    blank: bool  # whether those rows get NaN

    def __call__(self, source: Source) -> Array:
        result = self.function(source)
        if isinstance(source, BlockSource):  # the made-up row that gives a lazy result its type
            return result
        with self.settings._running(source.n_rows * self.work) as engine:
            found = engine.per_row(source, partial(self.check, engine), row_work=self.work)
        if found.any():
            raise_warnings([self.warning(int(found.sum()))])
            if self.blank:
                result[found] = np.nan
        return result


class Aliasing(Inference):
    """A fit that leaves out collinear columns. If it did, `_null_space` has the dependencies."""

    def _space(self, name: str = "_null_space") -> NullSpace | None:
        stored = vars(self).get(name)
        return None if stored is None else NullSpace(*stored)

    def _row_checks(self) -> list[RowCheck]:
        space = self._space()
        return [] if space is None else [RowCheck(without_vectors(space), self._basis)]

    def _checked(
        self,
        function: Callable[[Source], Array],
        check: Callable[[Engine, Block], Mask],
        warning: Callable[[int], Warning],
        blank: bool,
    ) -> Callable[[Source], Array]:
        settings = Model(backend=self.backend, n_threads=self.n_threads)
        return _Checked(function, settings, check, self._check_work(), warning, blank)

    def _check_work(self) -> float:
        return row_work(self._basis, 8, hessian=False)

    def _estimable(
        self, function: Callable[[Source], Array], blank: bool = False
    ) -> Callable[[Source], Array]:
        """`function`, with a warning for the rows whose result the data does not identify."""
        for check in self._row_checks():
            warning = partial(_rows_warning, self._aliased_listing())
            function = self._checked(function, check, warning, blank)
        return function

    def _warn_of_rows(self, engine: Engine, source: Source) -> None:
        """The same warning from one pass over any source, for results that are not by row."""
        for check in self._row_checks():
            found = engine.map(source, partial(_count, check, engine), row_work=self._check_work())
            if count := sum(found):
                raise_warnings([_rows_warning(self._aliased_listing(), count)])

    def _aliased_listing(self) -> str:
        return listing(self.aliased_)

    def _predictor(
        self, finish: Finish, covariance: Floats | None = None, coef: Floats | None = None
    ) -> Callable[[Source], Array]:
        self._check_fitted()
        settings = Model(backend=self.backend, n_threads=self.n_threads)
        coef = self._coef if coef is None else coef
        return partial(predict_rows, settings, self._basis, coef, covariance, finish)

    def _apply(
        self,
        X: Any,
        finish: Finish,
        names: Sequence[str],
        *,
        covariance: Floats | None = None,
        coef: Floats | None = None,
        **vectors: Any,
    ) -> Any:
        function = self._estimable(self._predictor(finish, covariance, coef))
        return map_rows(self._layout.schema, X, function, names, **vectors)

    def _check_identified(
        self, names: Sequence[str], involved: Integers, rows: Floats | None
    ) -> None:
        if (space := self._space()) is None:
            return
        layout, size = self._layout, len(self.param_names_)
        if names:  # a term's hypothesis covers its aliased columns too, so they cannot move
            named = np.zeros(size, dtype=bool)
            named[named_positions(layout, names, named)] = True
            aliased = layout.from_public(np.isin(self.param_names_, self.aliased_))
            space = space.spanned_by(~layout.from_public(named)[aliased])
        values = layout.to_public(space.raw_probes(self._basis))[:, involved % size]
        moved = space.moves(values)
        if rows is not None:
            outputs = involved // size
            parts = (values @ (rows * (outputs == k)).T for k in np.unique(outputs))
            moved &= rows[np.any([space.moves(part) for part in parts], axis=0)].any(axis=0)
        if moved.any():
            tested = listing(self.param_names_[np.unique(involved[moved] % size)].tolist())
            message = (
                f"The data does not identify this hypothesis on {tested}. It is tested with "
                f"{listing(self.aliased_)} held at 0, and another order of the columns or levels "
                "would give another answer."
            )
            raise_warnings([RankWarning(message)])


def without_vectors(space: NullSpace) -> NullSpace:
    """All that a check of rows needs, and so all that travels to Dask's workers."""
    return space._replace(vectors=space.vectors[:0])


def _count(check: RowCheck, engine: Engine, block: Block) -> int:
    return int(check(engine, block).sum())


def _rows_warning(aliased: str, count: int) -> Warning:
    return RankWarning(
        f"The data does not identify the prediction for {count:,} row(s): they fall in an empty "
        "cell, or break a dependency that held among the columns of the fit. Their results take "
        f"the coefficients that were left out to be 0, and have no interval: {aliased}."
    )


def dependent_names(layout: Layout, basis: Basis, space: NullSpace) -> list[str]:
    """The coefficients that are not identified."""
    return names_by_term(layout, space.moves(space.raw_probes(basis)))


def rank_warning(aliased: Sequence[str], dependent: Sequence[str]) -> RankWarning:
    message = (
        "These columns are constant or combinations of earlier ones, and were left out: "
        f"{listing(aliased)}."
    )
    left_out = set(aliased)
    if others := [name for name in dependent if name not in left_out]:
        message += (
            " These are in the same dependencies, so they are not identified either, and their "
            f"estimates take up the effects of those left out: {listing(others, 40)}."
        )
    return RankWarning(message)
