"""The base class of the estimators that can absorb effects."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from fastreg._absorb.fitted import (
    before_absorbing,
    fit_within,
    for_raw_rows,
    linear_effects,
    without_aliased,
)
from fastreg._absorb.within import Within, absorb
from fastreg._data import (
    Absorbed,
    Basis,
    Dataset,
    Layout,
    LevelEffects,
    read_more,
    split_absorbed,
    with_class_weights,
)
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._families.distributions import normal_log_likelihood
from fastreg._fit import LikelihoodFit
from fastreg._inference import covariance
from fastreg._inference.dispersion import check_variances
from fastreg._likelihood_base import LinearModel
from fastreg._parameters import (
    check_matrix_size,
)

ABSORBED_UPDATE = (
    "partial_fit cannot go with absorbed effects: new rows change the residuals of the earlier "
    "ones, which are not kept. Pass the batches to fit, as Batches."
)


@dataclass(kw_only=True, repr=False, eq=False)
class AbsorbingModel(LinearModel):
    """What `absorb`, or factors after a bar in the formula, add to a linear model."""

    @property
    def absorbed_(self) -> dict[str, LevelEffects]:
        """For each absorbed factor, its `levels` and their `effects`."""
        fit = self._fit
        if fit.schema.absorbed is None:
            raise AttributeError("There is no absorbed_: the model absorbs no effects.")
        if "absorbed_" not in fit.derived:
            fit.derived["absorbed_"] = fit.schema.absorbed.by_factor()
        return cast("dict[str, LevelEffects]", fit.derived["absorbed_"])

    @property
    def _absorbs(self) -> bool:
        return self._formula_and_absorb()[1] is not None

    def _formula_and_absorb(self) -> tuple[Any, Any]:
        formula, factors = split_absorbed(self.formula)
        is_empty = self.absorb is None or (
            isinstance(self.absorb, list | tuple) and not self.absorb
        )
        if factors and not is_empty:
            raise ValueError("The formula has factors after a bar, so absorb must be left out.")
        return formula, factors or (None if is_empty else self.absorb)

    def _check_combination(self) -> None:
        if self._absorbs:
            self._check_absorbing()
        super()._check_combination()

    def _check_absorbing(self) -> None:
        if self.alpha:
            raise ValueError(
                "Absorbed effects cannot be used with a penalty (alpha, or select_penalty). Enter "
                "the factors as categorical terms, which penalty_factor can leave unpenalised."
            )
        if self.cov_type in ("HC2", "HC3"):
            raise ValueError(
                f'cov_type="{self.cov_type}" cannot be used with absorbed effects: it needs each '
                "row's leverage, and so the covariance of the effects, which is never formed. Use "
                '"HC1" or "cluster", or enter the factors as categorical terms.'
            )

    def _check_unchanged(self, *names: str) -> None:
        if self._absorbs or self._fit.schema.absorbed:
            raise ValueError(ABSORBED_UPDATE)
        super()._check_unchanged(*names)

    def _fit_absorbed(self, X: Any, y: Any, **roles: Any) -> Self:
        return self._publish(*self._absorbed_draft(*self._prepare(X, y, **roles)))

    def _errors_again(self, fit: LikelihoodFit, X: Any, y: Any, **roles: Any) -> Self:
        """The residualised columns are not kept, so with absorbed effects this fits anew."""
        if not fit.schema.absorbed:
            return super()._errors_again(fit, X, y, **roles)
        schema, labels = before_absorbing(fit.schema, self.absorb)
        data = with_class_weights(read_more(schema, X, y, **roles | labels), self._class_weight)
        if data.sample(1).y is None:
            raise ValueError("with_covariance needs y.")
        covariance.check_rows(self._parameters(), data)
        layout = replace(fit.layout, schema=schema)
        draft, warnings = self._absorbed_draft(data, layout, fit.family)
        covariance.check_same_fit(fit, draft._fit)
        return self._publish(draft, warnings)

    def _absorbing_engine(
        self, data: Dataset, layout: Layout, n_passes: int = 4
    ) -> AbstractContextManager[Engine]:
        check_matrix_size(layout.size)
        work = n_passes * data.source.n_rows * row_work(Basis(False, np.zeros(layout.size)))
        return self._runtime.engine(work, layout.size)

    def _absorbed_draft(
        self, data: Dataset, layout: Layout, family: Family
    ) -> tuple[Self, list[Warning]]:
        with self._absorbing_engine(data, layout) as engine:
            within = absorb(engine, data, layout.degree, self._has_frequency_weights)
            within, point, warnings = without_aliased(engine, within, layout)
            fit = fit_within(engine, within, layout, point, self._parameters())
            check_variances(fit.dispersion, fit.factor.inverse().diagonal()[fit.active])
            absorbed = linear_effects(within, fit.solution.params)
            draft, more = self._draft_of_within(fit, within.data, engine, within, absorbed)
        rss = float(fit.solution.rss)
        draft.r2_within_ = within.r_squared(-1, rss, float(fit.solution.tss))
        draft.n_iter_, draft.converged_ = 1, within.converged
        draft._set_absorbed_squares(rss, float(within.squares[-1]))
        return draft, within.warnings + warnings + more

    def _draft_of_within(
        self, fit: LikelihoodFit, data: Dataset, engine: Engine, within: Within, absorbed: Absorbed
    ) -> tuple[Self, list[Warning]]:
        """From the fit of the residualised rows, `data`."""
        fit, cov, stderr, warnings = covariance.standard_errors(fit, engine, data)
        fit = for_raw_rows(fit, within, absorbed)
        draft = self._draft(fit, data, engine, fit.params())
        draft.n_obs_, draft.aliased_, draft.df_resid_ = fit.n_obs, list(fit.aliased), fit.df_resid
        draft.cov_, draft.stderr_ = cov, stderr
        return draft, warnings

    def _set_absorbed_squares(self, rss: float, tss: float) -> None:
        """Give a draft the results of least squares, which count the effects as dummies would."""
        fit = self._fit
        vars(self).update(
            sigma_=math.sqrt(fit.dispersion),
            r2_=1 - rss / tss if tss else math.nan,
            r2_adj_=1 - fit.dispersion / tss * (fit.n_obs - 1) if tss else math.nan,
        )
        constant = 0.0 if fit.has_frequency_weights else fit.totals.log_weight / 2
        self._set_likelihood(constant + normal_log_likelihood(rss, fit.n_obs), fit.n_estimated + 1)
