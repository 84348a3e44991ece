"""The base class of the estimator that fits many outcomes at once."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._absorb.fitted import before_absorbing, for_raw_rows, without_aliased
from fastreg._absorb_base import AbsorbingModel
from fastreg._data import Dataset, Layout, Schema
from fastreg._elastic_net_base import ElasticNetModel
from fastreg._engine import Engine
from fastreg._fit import LeastSquaresFit
from fastreg._inference.covariance import check_rows, errors_of
from fastreg._inference.estimability import OfSource, rank_warnings
from fastreg._least_squares_base import LeastSquaresModel
from fastreg._memory import check_memory
from fastreg._outcomes.absorbed import absorb_outcomes, outcome_effects
from fastreg._outcomes.fitted import (
    BY_OUTCOME,
    OutcomesFit,
    check_same_solution,
    merged_warnings,
    with_covariances,
)
from fastreg._outcomes.reading import (
    ROLE,
    outcome_names,
    outcome_roles,
    read_outcomes,
    without_outcomes,
)
from fastreg._outcomes.solver import fit_outcomes, outcome_work
from fastreg._parameters import check_matrix_size
from fastreg._solvers.coordinates import first_basis, with_origin_advice
from fastreg._solvers.null_space import null_space_of_least_squares
from fastreg._typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class ManyOutcomesModel(LeastSquaresModel, AbsorbingModel, ElasticNetModel):
    """Each outcome gets a draft of its own, and their results are stacked."""

    if TYPE_CHECKING:
        _fit: LeastSquaresFit = field(init=False)

    @property
    def _outcomes(self) -> OutcomesFit | None:
        """The fit, if it has many outcomes."""
        fit = vars(self).get("_fit")
        return fit if isinstance(fit, OutcomesFit) else None

    def _fit_outcomes(self, X: Any, y: Any, **roles: Any) -> Self:
        if self._is_elastic_net:
            raise ValueError(
                "Many outcomes cannot go with l1_ratio, standardize or penalty_factor: each "
                "would follow a path of its own. Fit them one by one, or use the plain ridge."
            )
        data, layout, _ = self._prepare(X, y, **roles)
        layout = replace(layout, schema=without_outcomes(layout.schema))
        names, labelled = outcome_names(data), data.schema.designs[ROLE].labelled
        return self._publish(*self._draft_of_outcomes(data, layout, names, labelled))

    def _draft_of_outcomes(
        self, data: Dataset, layout: Layout, names: Sequence[str], labelled: bool
    ) -> tuple[Self, list[Warning]]:
        check_matrix_size(layout.size)
        n_matrices = 0 if self.alpha else 2 if self.cov_type == "nonrobust" else 4
        check_memory(
            f"{len(names):,} outcomes of {layout.size:,} coefficients",
            8 * len(names) * layout.size * (n_matrices * layout.size + 8),
            "Fit fewer outcomes at a time.",
        )
        each = self._absorbed_outcomes if layout.schema.absorbed else self._plain_outcomes
        drafts, raised = zip(*each(data, layout, len(names)), strict=True)
        results = vars(drafts[0])
        results["_fit"] = OutcomesFit.of([draft._fit for draft in drafts], names, labelled)
        for name in filter(results.__contains__, BY_OUTCOME):
            results[name] = np.array([vars(draft)[name] for draft in drafts])
        return drafts[0], merged_warnings(names, raised)

    def _plain_outcomes(
        self, data: Dataset, layout: Layout, count: int
    ) -> Iterator[tuple[Self, list[Warning]]]:
        """Each one's draft and warnings."""
        basis, sample = first_basis(data, layout.degree, self.alpha > 0)
        work = data.source.n_rows * outcome_work(basis, count)
        with self._runtime.engine(work, basis.size) as engine:
            penalty = self._ridge(basis)
            solutions, inverse = fit_outcomes(engine, data, basis, sample, penalty, layout.order)
            fits = [self._fit_of_solution(data, layout, solution) for solution in solutions]
            df_resid = min(self._checked_df_resid(fit, inverse) for fit in fits)
            if fits[0].aliased and not self.alpha:
                space = null_space_of_least_squares(engine, data, solutions[0], None)
                fits = [replace(fit, null_space=space) for fit in fits]
            fits = with_covariances(engine, data, fits)
        shared = with_origin_advice(rank_warnings(fits[0]), data, fits[0].estimate, self.alpha > 0)
        for fit in fits:
            draft, own = self._draft_of_outcome(fit, data, engine, inverse)
            draft.n_iter_, draft.converged_ = 1, True
            draft._complete_least_squares(df_resid)
            yield draft, shared + own

    def _absorbed_outcomes(
        self, data: Dataset, layout: Layout, count: int
    ) -> Iterator[tuple[Self, list[Warning]]]:
        with self._absorbing_engine(data, layout, 4 + count) as engine:
            within = absorb_outcomes(engine, data, layout.degree, self._has_frequency_weights)
            within, _, shared = without_aliased(engine, within, layout)
            rows, absorption = within.data, within.absorption
            solutions, inverse = fit_outcomes(engine, rows, within.basis, rows.sample(1))
            fits = [
                replace(self._fit_of_solution(rows, layout, s), absorption=absorption)
                for s in solutions
            ]
            fits = with_covariances(engine, rows, fits)
        absorbed = outcome_effects(within, fits)
        for place, fit in enumerate(fits, within.stack.spans[ROLE].start):
            self._checked_df_resid(fit, inverse)
            draft, own = self._draft_of_outcome(fit, rows, engine, inverse)
            draft._fit = for_raw_rows(draft._fit, within, absorbed)
            draft.n_iter_, draft.converged_, draft.df_resid_ = 1, within.converged, fit.df_resid
            rss, tss = fit.solution.rss, fit.solution.tss
            draft.r2_within_ = within.r_squared(place, rss, tss)
            draft._set_absorbed_squares(rss, float(within.squares[place]))
            yield draft, within.warnings + shared + own

    def _draft_of_outcome(
        self, fit: LeastSquaresFit, data: Dataset, engine: Engine, inverse: Floats
    ) -> tuple[Self, list[Warning]]:
        draft, warnings = self._draft(fit, data, engine, fit.params()), list[Warning]()
        draft.n_obs_, draft.aliased_ = fit.n_obs, list(fit.aliased)
        if not fit.is_penalised:
            errors = errors_of(fit, inverse.copy())
            draft._fit = replace(fit, covariance=errors.fit.covariance)
            draft.cov_, draft.stderr_, warnings = errors[1:]
        return draft, warnings

    def _by_outcome(self) -> list[Self]:
        """An estimator for each of many outcomes."""
        assert self._outcomes
        models, results = [], vars(self)
        for position, fit in enumerate(self._outcomes.fits):
            own = {name: results[name][position] for name in BY_OUTCOME if name in results}
            models.append(copy.copy(self))
            vars(models[-1]).update(own, _fit=fit)
        return models

    def _single_fits(self) -> Sequence[LeastSquaresFit]:
        return self._outcomes.fits if self._outcomes else [self._fit]

    def _output_names(self, prefix: str) -> list[str]:
        return [f"{prefix}_{name}" for name in self._outcomes.names] if self._outcomes else [prefix]

    def _diagnosed_rows(
        self, X: Any, function: OfSource, roles: dict[str, Any]
    ) -> tuple[Schema, Any, OfSource, dict[str, Any]]:
        if not ((fit := self._outcomes) and "y" in roles):
            return super()._diagnosed_rows(X, function, roles)
        schema, X, given = outcome_roles(fit.schema, fit.names, fit.labelled, X, roles["y"])
        return schema, X, function, roles | given

    def _with_covariance(
        self, X: Any, y: Any, cov_type: str, hac_lags: int | None, cluster: Any, **roles: Any
    ) -> Self:
        """Many outcomes are solved again, which shows whether each of them is the fit's own."""
        if not (fit := self._outcomes):
            return super()._with_covariance(X, y, cov_type, hac_lags, cluster, **roles)
        self._require_inference("with_covariance")
        model, parameters = copy.copy(self), {"cov_type": cov_type, "hac_lags": hac_lags}
        vars(model).update(fit.parameters | parameters | vars(self._runtime))
        model._check_parameters(cluster)
        schema, labels = before_absorbing(fit.schema, model.absorb)
        roles |= labels | {"cluster": cluster}
        data = read_outcomes(schema, fit.names, fit.labelled, X, y, **roles)
        check_rows(model._parameters(), data)
        draft, warnings = model._draft_of_outcomes(
            data, Layout(schema, fit.layout.degree), fit.names, fit.labelled
        )
        assert draft._outcomes
        for before, now in zip(fit.fits, draft._outcomes.fits, strict=True):
            check_same_solution(before, now)
        return model._publish(draft, warnings)
