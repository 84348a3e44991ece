"""The base class of the estimators that take a lasso or an elastic net."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastreg._data import (
    Dataset,
    Layout,
    RandomFolds,
)
from fastreg._elastic_net.fitted import Result
from fastreg._elastic_net.path import Fitter, Settings
from fastreg._elastic_net.penalty import check_elastic_net, penalty_factors
from fastreg._elastic_net.sums import FoldSurveySums
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._influence_base import InfluenceModel
from fastreg._mean_base import Classifier
from fastreg._parameters import (
    check_number,
    checked_raw_basis,
)
from fastreg._solvers.survey_sums import SurveySums

_DESCENT_IN_PYTHON = 2e4  # what NumPy spends on each coefficient of a fit, in multiply-adds
_MOST_TURNS = 50


@dataclass(kw_only=True, repr=False, eq=False)
class ElasticNetModel(InfluenceModel):
    """What `l1_ratio`, `standardize` and `penalty_factor` add to a linear model."""

    @property
    def _is_elastic_net(self) -> bool:
        """Whether there is a penalty, and it is not the plain ridge."""
        check_number("alpha", self.alpha)
        check_elastic_net(self.l1_ratio, self.standardize)
        is_plain = not (self.l1_ratio or self.standardize) and self.penalty_factor is None
        return bool(self.alpha) and not is_plain

    @property
    def _is_least_squares(self) -> bool:
        return False

    def _fold_sums(self, folds: RandomFolds | None) -> FoldSurveySums | None:
        """What the survey of lazy rows can sum for an elastic net."""
        if not self._is_least_squares:
            return None
        return FoldSurveySums(SurveySums(self._runtime, self.degree), folds)

    def _elastic_net_settings(self, layout: Layout) -> Settings:
        factors = penalty_factors(self.penalty_factor, layout)
        return Settings(float(self.l1_ratio), self.standardize, factors, *self._newton_limits())

    def _elastic_net_engine(
        self, data: Dataset, layout: Layout, family: Family, n_fits: int
    ) -> AbstractContextManager[Engine]:
        basis = checked_raw_basis(data, layout)
        work = data.source.n_rows * row_work(basis) * (1 if family.is_linear else 6 + n_fits / 4)
        return self._runtime.engine(work, interpreted=_DESCENT_IN_PYTHON * n_fits * basis.size)

    def _fit_elastic_net(self, X: Any, y: Any, **roles: Any) -> Self:
        data, layout, family = self._prepare(X, y, summary=self._fold_sums(None), **roles)
        with self._elastic_net_engine(data, layout, family, 1) as engine:
            return self._publish_elastic_net(self._solve_elastic_net(engine, data, layout, family))

    def _solve_elastic_net(
        self, engine: Engine, data: Dataset, layout: Layout, family: Family
    ) -> Result:
        """In turns with the family's parameter, if that is estimated."""
        settings = self._elastic_net_settings(layout)
        for turn in range(_MOST_TURNS):
            fitter = Fitter(engine, data, layout, family, settings)
            result = Result(fitter, fitter.follow([self.alpha])[0], 0)
            has_failed = turn > 0 and not (result.converged or result.separated)
            if has_failed or (likelier := self._likelier_family(result)) is None:
                return result
            family = likelier
        return replace(result, path=replace(result.path, converged=np.array([False])))

    def _likelier_family(self, result: Result) -> Family | None:
        """With a new estimate of its parameter. None if that is given, or has settled."""
        return None

    def _publish_elastic_net(self, result: Result) -> Self:
        fit, fitter = result.fit(self._parameters()), result.fitter
        draft = self._draft(fit, fitter.data, fitter.rows.engine, fit.params())
        draft.n_obs_, draft.aliased_, draft.converged_ = fit.n_obs, result.aliased, result.converged
        draft.n_iter_ = np.array([result.n_iter]) if isinstance(self, Classifier) else result.n_iter
        return self._publish(draft, result.warnings() + self._complete_elastic_net(draft, result))

    def _complete_elastic_net(self, draft: Self, result: Result) -> list[Warning]:
        """Give the draft this estimator's own results, and return any warnings of them."""
        raise NotImplementedError
