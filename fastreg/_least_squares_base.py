"""The base class of the estimators that fit least squares, by the solver that refines it."""

from dataclasses import dataclass, replace
from typing import Self

from fastreg._data import Dataset, Layout
from fastreg._engine import Engine, row_work
from fastreg._families import LINEAR
from fastreg._fit import LeastSquaresFit
from fastreg._inference.dispersion import check_variances
from fastreg._likelihood_base import LinearModel
from fastreg._parameters import check_matrix_size
from fastreg._solvers.coordinates import first_basis
from fastreg._solvers.least_squares import (
    LeastSquares,
    effective_rank,
    fit_least_squares,
)
from fastreg._solvers.null_space import NullSpace, null_space_of_least_squares
from fastreg._solvers.survey_sums import surveyed_point
from fastreg._typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class LeastSquaresModel(LinearModel):
    """One outcome, with at most a ridge penalty."""

    def _fit_least_squares(self, data: Dataset, layout: Layout) -> Self:
        basis, sample = first_basis(data, layout.degree, self.alpha > 0)
        check_matrix_size(basis.size)
        basis, point = surveyed_point(data, basis, sample)
        with self._runtime.engine(data.source.n_rows * row_work(basis), basis.size) as engine:
            penalty = self._ridge(basis)
            found = fit_least_squares(engine, data, basis, sample, penalty, layout.order, point)
            return self._publish_solution(data, layout, engine, *found)

    def _publish_solution(
        self,
        data: Dataset,
        layout: Layout,
        engine: Engine,
        solution: LeastSquares,
        inverse: Floats,
        earlier: NullSpace | None = None,
    ) -> Self:
        fit = self._fit_of_solution(data, layout, solution)
        df_resid = self._checked_df_resid(fit, inverse)
        if fit.aliased and not self.alpha:
            space = null_space_of_least_squares(engine, data, solution, earlier)
            fit = replace(fit, null_space=space)
        draft, warnings = self._draft_with_errors(fit, data, engine, inverse)
        draft.n_iter_, draft.converged_ = 1, True
        draft._complete_least_squares(df_resid)
        return self._publish(draft, warnings)

    def _fit_of_solution(
        self, data: Dataset, layout: Layout, solution: LeastSquares
    ) -> LeastSquaresFit:
        estimate = solution.estimate
        return LeastSquaresFit(
            parameters=self._parameters(),
            layout=layout,
            family=LINEAR,
            basis=estimate.basis,
            coef=estimate.coef,
            factor=estimate.factor,
            totals=data.totals,
            loss=float(solution.rss) / 2,
            solution=solution,
        )

    def _checked_df_resid(self, fit: LeastSquaresFit, inverse: Floats) -> float:
        if not self.alpha:
            check_variances(fit.dispersion, inverse.diagonal()[fit.active])
        return fit.n_obs - effective_rank(fit.estimate, inverse, self.alpha)

    def _complete_least_squares(self, df_resid: float) -> None:
        """Give a draft this estimator's own results. Under a penalty, `df_resid` is effective."""
        raise NotImplementedError
