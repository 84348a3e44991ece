"""Warnings for what a fit with aliased columns does not identify: terms, rows and hypotheses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastreg._data import Block, BlockSource, Design, Source
from fastreg._engine import Engine, Runtime, row_work
from fastreg._fit import Fit
from fastreg._inference.names import listing, named_positions, names_by_term
from fastreg._solvers.null_space import RowCheck
from fastreg._typing import Array, Floats, Integers, Mask
from fastreg._warnings import warn
from fastreg.exceptions import RankWarning

OfSource = Callable[[Source], Array]


@dataclass(frozen=True, eq=False)
class Checked:
    """A function of a source in memory, which warns of the rows that a check finds."""

    function: OfSource
    runtime: Runtime
    check: Callable[[Engine, Block], Mask]
    work: float  # of the check, for one row
    warning: Callable[[int], Warning]
    blank: bool  # whether those rows get NaN

    def __call__(self, source: Source) -> Array:
        result = self.function(source)
        if isinstance(source, BlockSource):  # the made-up row that gives a lazy result its type
            return result
        with self.runtime.quiet().engine(source.n_rows * self.work) as engine:
            found = engine.per_row(source, partial(self.check, engine), row_work=self.work)
        if found.any():
            warn(self.warning(int(found.sum())))
            if self.blank:
                result[found] = np.nan
        return result


def check_work(fit: Fit) -> float:
    return row_work(fit.basis, 8, hessian=False)


def checking_rows(fit: Fit, runtime: Runtime, function: OfSource, blank: bool = False) -> OfSource:
    """`function`, with a warning for the rows whose result the data does not identify."""
    for check in fit.row_checks():
        warning = partial(_rows_warning, listing(fit.left_out()))
        function = Checked(function, runtime, check, check_work(fit), warning, blank)
    return function


def warn_of_rows(fit: Fit, engine: Engine, source: Source) -> None:
    """The same warning from one pass over any source, for results that are not by row."""
    for check in fit.row_checks():
        found = engine.map(source, partial(_count, check, engine), row_work=check_work(fit))
        if count := sum(found):
            warn(_rows_warning(listing(fit.left_out()), count))


def warn_of_hypothesis(
    fit: Fit, names: Sequence[str], involved: Integers, rows: Floats | None
) -> None:
    """Warn if the data cannot answer a test, given by `names` or by `rows`."""
    if (space := fit.null_space) is None:
        return
    layout, size = fit.layout, fit.basis.size
    if names:  # a term's hypothesis covers its aliased columns too, so they cannot move
        named = np.zeros(size, dtype=bool)
        named[named_positions(layout, names, named)] = True
        space = space.spanned_by(~layout.from_public(named)[~fit.active])
    values = layout.to_public(space.raw_probes(fit.basis))[:, involved % size]
    moved = space.moves(values)
    if rows is not None:
        outputs = involved // size
        parts = (values @ (rows * (outputs == k)).T for k in np.unique(outputs))
        moved &= rows[np.any([space.moves(part) for part in parts], axis=0)].any(axis=0)
    if moved.any():
        tested = listing(layout.names()[np.unique(involved[moved] % size)].tolist())
        warn(
            f"The data does not identify this hypothesis on {tested}. It is tested with "
            f"{listing(fit.aliased)} held at 0, and another order of the columns or levels "
            "would give another answer.",
            RankWarning,
        )


def rank_warnings(fit: Fit, other_dependent: Sequence[str] = ()) -> list[Warning]:
    """Names the aliased columns, and those that are in a dependency with them."""
    if not (aliased := fit.left_out()):
        return []
    message = (
        "These columns are constant or combinations of earlier ones, and were left out: "
        f"{listing(aliased)}."
    )
    dependent, left_out = list(other_dependent), set(aliased)
    if (space := fit.null_space) is not None:
        dependent[:0] = names_by_term(fit.layout, space.moves(space.raw_probes(fit.basis)))
    if others := [name for name in dependent if name not in left_out]:
        message += (
            " These are in the same dependencies, so they are not identified either, and their "
            f"estimates take up the effects of those left out: {listing(others, 40)}."
        )
    return [RankWarning(message + spline_remedy(fit.schema.design, aliased))]


def spline_remedy(design: Design, left_out: Sequence[str]) -> str:
    """A further sentence, if a spline lost its last column because it repeats a constant."""
    for name, expression in design.expressions.items():
        calls = expression.calls("cr", "cs", "cc")
        is_free = any(all(k.arg != "constraints" for k in call.keywords) for call in calls)
        if is_free and any(name + expression.suffixes[-1] in each for each in left_out):
            return (
                f" The columns of {name} add up to a constant, which the model has already: give "
                "it constraints='center', or use ns()."
            )
    return ""


def _count(check: RowCheck, engine: Engine, block: Block) -> int:
    return int(check(engine, block).sum())


def _rows_warning(aliased: str, count: int) -> Warning:
    return RankWarning(
        f"The data does not identify the prediction for {count:,} row(s): they fall in an empty "
        "cell, or break a dependency that held among the columns of the fit. Their results take "
        f"the coefficients that were left out to be 0, and have no interval: {aliased}."
    )
