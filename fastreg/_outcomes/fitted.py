"""The fits of many outcomes as one value; their score, and their summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastreg._data import Block, Dataset, NonFinite, Totals
from fastreg._engine import Engine, Runtime
from fastreg._engine.engine import Summaries
from fastreg._families import LINEAR
from fastreg._fit import Fit, LeastSquaresFit
from fastreg._inference import Summary
from fastreg._inference.covariance import check_same_loss, check_same_totals
from fastreg._inference.meats import Scores, sum_meats
from fastreg._inference.names import listing
from fastreg._inference.prediction import (
    PredictionRule,
    SumsOfSquares,
    r_squared_of,
    summarise_predictions,
)
from fastreg._inference.sandwich import covariance_from_meat
from fastreg._inference.table import statistic_row
from fastreg._outcomes.solver import of_outcome, outcome_kernels
from fastreg._typing import Floats, Mask

# The estimator's results that have an entry for each outcome.
BY_OUTCOME = """params_ coef_ intercept_ stderr_ cov_ sigma_ r2_ r2_adj_ r2_within_ log_likelihood_
aic_ bic_""".split()
_IN_TITLES = ("r2", "sigma", "f_pvalue")


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomesFit(Fit):
    """Its `coef` has a row for each of the `fits`, which share their rows and their terms."""

    fits: tuple[LeastSquaresFit, ...]
    names: tuple[str, ...]
    labelled: bool  # whether the user named the outcomes

    @classmethod
    def of(cls, fits: Sequence[LeastSquaresFit], names: Sequence[str], labelled: bool) -> Self:
        first, coef = fits[0], np.vstack([fit.coef for fit in fits])
        shared = first.parameters, first.layout, first.family, first.basis, coef, first.null_space
        return cls(*shared, fits=tuple(fits), names=tuple(names), labelled=labelled)

    @property
    def df(self) -> float:
        return self.fits[0].df

    @property
    def active(self) -> Mask:
        return self.fits[0].active

    @property
    def is_penalised(self) -> bool:
        return self.fits[0].is_penalised

    @property
    def totals(self) -> Totals:
        return self.fits[0].totals

    def raw_coef(self) -> Floats:
        return np.vstack([fit.raw_coef() for fit in self.fits])


def with_covariances(
    engine: Engine, data: Dataset, fits: Sequence[LeastSquaresFit]
) -> list[LeastSquaresFit]:
    """With the covariances of their `cov_type`, from one pass."""
    first, coef = fits[0], np.vstack([fit.coef for fit in fits])
    if (cov_type := first.parameters["cov_type"]) == "nonrobust":
        return list(fits)
    meats = [coef[:0]] * len(fits)
    if first.active.any():
        inverses = [first.factor.inverse()] if cov_type in ("HC2", "HC3") else []
        slopes = partial(outcome_kernels(engine).weighted_residuals, basis=first.basis, coef=coef)
        scores = Scores(engine, first.basis, len(fits), slopes, inverses)
        meats = sum_meats(scores, data, first.parameters)
    return [
        replace(fit, covariance=covariance_from_meat(fit, meat, fit.loss, fit.totals))
        for fit, meat in zip(fits, meats, strict=True)
    ]


def check_same_solution(before: LeastSquaresFit, now: LeastSquaresFit) -> None:
    """Refuse rows on which the earlier coefficients would have another loss."""
    check_same_totals(before, now.totals)
    check_same_loss(before, now.loss)
    moved = before.basis.from_raw(before.solution.params - now.solution.params)
    check_same_loss(before, now.loss + before.factor.squared_norm(moved) / 2)


def merged_warnings(names: Sequence[str], raised: Sequence[Sequence[Warning]]) -> list[Warning]:
    """Each once. One that does not hold for every outcome says for which."""
    found: dict[tuple[type[Warning], str], list[str]] = {}
    for name, warnings in zip(names, raised, strict=True):
        for warning in warnings:
            found.setdefault((type(warning), str(warning)), []).append(name)
    return [
        kind(text if len(some) == len(names) else f"For the outcomes {listing(some)}: {text}")
        for (kind, text), some in found.items()
    ]


def prediction_rule(fit: OutcomesFit) -> PredictionRule:
    return PredictionRule(fit.basis, fit.coef, _predictions)


def _predictions(block: Block, eta: Floats, variance: Floats | None = None) -> Floats:
    effects = block.designs.get("effects")
    return eta.T if effects is None else eta.T + effects.dense.to_array()


def mean_r_squared(fit: OutcomesFit, runtime: Runtime, data: Dataset) -> float:
    return float(
        np.mean([*map(r_squared_of, summarise_predictions(fit, runtime, data, _sums_of_squares))])
    )


def _sums_of_squares(block: Block, eta: Floats) -> Summaries[SumsOfSquares]:
    found: Summaries[SumsOfSquares] = Summaries()
    for position, fitted in enumerate(_predictions(block, eta).T):
        own: Any = of_outcome(block, position)
        if not np.isfinite(own.y).all():
            raise NonFinite
        found.append(SumsOfSquares.of(LINEAR.link, own, fitted[None]))
    return found


class OutcomesSummary(Summary):
    """Statistics that differ are arrays. In print, the chief ones head the outcomes' tables."""

    @classmethod
    def of(cls, fit: OutcomesFit, each: Sequence[Summary]) -> Self:
        statistics: dict[str, Any] = {}
        for key in dict.fromkeys(key for summary in each for key in summary.statistics):
            values = [summary.statistics.get(key, np.nan) for summary in each]
            differs = key.startswith("f_") or f"{key}_" in BY_OUTCOME
            statistics[key] = np.array(values) if differs else values[0]
        tables = [
            replace(one.tables[0], title=name) for one, name in zip(each, fit.names, strict=True)
        ]
        notes = [*dict.fromkeys(note for summary in each for note in summary.notes)]
        if statistics.get("n_dropped"):
            notes.append("A row that lacks one outcome is dropped for all of them.")
        return cls(each[0].title, statistics | {"outcomes": len(each)}, tables, notes, fit.warnings)

    def _shown(self) -> Summary:
        statistics, tables = self.statistics, []
        for position, table in enumerate(self.tables):
            own = {key: statistics[key][position] for key in _IN_TITLES if key in statistics}
            cells = ", ".join(" ".join(statistic_row(key, [each])) for key, each in own.items())
            tables.append(replace(table, title=f"{table.title}: {cells}"))
        shared = {key: each for key, each in statistics.items() if not isinstance(each, np.ndarray)}
        return Summary(self.title, shared, tables, self.notes, self.warnings)
