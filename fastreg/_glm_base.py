"""The base class of the estimators that Newton's method fits."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._absorb.fitted import fit_within, without_aliased
from fastreg._absorb.newton import SEPARATING_EFFECTS, fit_absorbed_glm, starting_rows
from fastreg._absorb.within import NOT_CONVERGED, absorb
from fastreg._absorb_base import AbsorbingModel
from fastreg._data import Basis, Dataset, Layout
from fastreg._elastic_net.fitted import Result
from fastreg._elastic_net_base import ElasticNetModel
from fastreg._engine import Engine, row_work
from fastreg._families import Family, Normal
from fastreg._fit import Absorption, LikelihoodFit
from fastreg._inference import Summary, covariance, prediction
from fastreg._inference.dispersion import overdispersion
from fastreg._inference.names import listing
from fastreg._mean_base import Classifier
from fastreg._parameters import (
    check_integer,
    check_matrix_size,
    check_number,
)
from fastreg._solvers.coordinates import first_basis
from fastreg._solvers.glm import GlmFit, deviance, fit_glm, null_loss
from fastreg._solvers.null_space import null_space_of_rows
from fastreg.exceptions import ConvergenceWarning, SeparationWarning

_TYPICAL_ITERATIONS = 6  # of Newton's method
_SHORT_PANEL = 20  # trials for each absorbed effect, below which the bias is above some 5%


@dataclass(kw_only=True, repr=False, eq=False)
class GeneralizedLinearModel(AbsorbingModel, ElasticNetModel):
    """Any family, fitted by Newton's method."""

    max_iter: int = 100
    tol: float = 1e-8

    if TYPE_CHECKING:
        deviance_: float = field(init=False)
        null_deviance_: float = field(init=False)
        separated_: list[str] = field(init=False)

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """The table of coefficients, with the fit's statistics and warnings.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Show odds ratios or rate ratios, and their intervals.
        terms : str or list of str, optional
            Show only these coefficients, terms or variables.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        title, notes = self._headings()
        tables = self._tables(level, exponentiate, terms)
        statistics = {
            "deviance": self.deviance_,
            "null_deviance": self.null_deviance_,
            **self._statistics(),
            "n_iter": int(np.ravel(self.n_iter_)[0]),
            "converged": self.converged_,
        }
        if not self._fit.is_penalised:
            notes += [*self._fit.notes, *covariance.summary_notes(self._fit)]
        return self._summary(title, tables, statistics, notes)

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> Any:
        """A confidence interval for each row's mean, or probability of the second class.

        It is symmetric in the linear predictor, so under a log link it stays above 0, and under a
        logit link between 0 and 1.

        Parameters
        ----------
        X, offset
            As in `predict`.
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains the columns `lower` and `upper` instead, and Dask input stays lazy.
        """
        fit = self._finite_fit("predict_interval", level)
        if len(fit.coef) > 1:
            raise ValueError(
                f"predict_interval needs two classes, but the model has {len(self.classes_)}. "
                "marginal_effects gives each class's average responses, with intervals."
            )
        return prediction.predict_interval(fit, self._runtime, X, level, offset=offset)

    def _headings(self) -> tuple[str, list[str]]:
        """The summary's title, and notes on how to read it."""
        return f"{self._fit.family.distribution.name.capitalize()} regression", []

    def _solve(
        self, engine: Engine, data: Dataset, layout: Layout, basis: Basis, family: Family
    ) -> GlmFit:
        penalty, order = self._ridge(basis), layout.order
        return fit_glm(
            engine, data, basis, family, penalty, order, max_iter=self.max_iter, tol=self.tol
        )

    def _newton_limits(self) -> tuple[int, float]:
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        return self.max_iter, self.tol

    def _complete_elastic_net(self, draft: Self, result: Result) -> list[Warning]:
        rows, data = result.fitter.rows, result.fitter.data
        if rows.family.is_linear:
            draft.deviance_, draft.null_deviance_ = result.fitter.sums_of_squares(result.coef)
        else:
            draft.deviance_ = deviance(data.totals, draft._fit.loss)
            draft.null_deviance_ = deviance(data.totals, null_loss(rows.engine, data, rows.family))
        draft.separated_ = result.separated
        return []

    def _fit_family(
        self,
        data: Dataset,
        layout: Layout,
        family: Family,
        n_outputs: int = 1,
        separation_remedy: str = "Set alpha above 0",
        iteration_passes: int = 1,
    ) -> Self:
        self._newton_limits()
        basis, _ = first_basis(data, layout.degree, self.alpha > 0)
        check_matrix_size(n_outputs * basis.size)
        n_passes = _TYPICAL_ITERATIONS * iteration_passes
        work = n_passes * data.source.n_rows * row_work(basis, n_outputs)
        with self._runtime.engine(work, n_outputs * basis.size) as engine:
            found = self._solve(engine, data, layout, basis, family)
            family = found.family or family
            if found.on_edge and self.cov_type != "nonrobust":
                raise ValueError(f"There are no robust errors. {_on_edge(family)}")
            fit = self._fit_of(found, engine, data, layout, family)
            draft, warnings = self._draft_with_errors(fit, data, engine)
            null = null_loss(engine, data, family)
        warnings += self._describe(draft, found, data, null, separation_remedy)
        return self._publish(draft, warnings)

    @property
    def _estimates_theta(self) -> bool:
        return False

    def _absorbed_draft(
        self, data: Dataset, layout: Layout, family: Family
    ) -> tuple[Self, list[Warning]]:
        max_iter, tol = self._newton_limits()
        if family.is_linear:
            return super()._absorbed_draft(data, layout, family)
        with self._absorbing_engine(data, layout, 3 * _TYPICAL_ITERATIONS) as engine:
            starting = starting_rows(data, family)
            within = absorb(
                engine, data, layout.degree, self._has_frequency_weights, family, starting
            )
            within, point, warnings = without_aliased(engine, within, layout)
            start = fit_within(engine, within, layout, point, {}).solution
            limits: dict[str, Any] = {"max_iter": max_iter, "tol": tol}
            result = fit_absorbed_glm(
                engine, within, start, family, estimates_theta=self._estimates_theta, **limits
            )
            found, family = result.found, result.found.family or family
            fit = self._fit_of(found, engine, result.data, layout, family, within.absorption)
            draft, more = self._draft_of_within(fit, result.data, engine, within, result.absorbed)
            kept = within.through(within.census.rows)
            null = null_loss(
                engine, replace(kept, schema=replace(kept.schema, intercept=True)), family
            )
        if not result.is_solved:
            found = replace(found, converged=True)  # more iterations would not help
            more.append(ConvergenceWarning(NOT_CONVERGED))
        if result.effects_separate:
            more.append(SeparationWarning(SEPARATING_EFFECTS))
        more += self._describe(draft, found, result.data, null, "Drop the rows that they predict")
        draft.converged_ = result.found.converged
        return draft, warnings + more + _short_panel_warnings(draft._fit)

    def _set_absorbed_squares(self, rss: float, tss: float) -> None:
        self.deviance_, self.null_deviance_, self.separated_ = rss, tss, []
        self._complete()

    def _describe(
        self, draft: Self, found: GlmFit, data: Dataset, null: float, separation_remedy: str
    ) -> list[Warning]:
        """Give the draft the results of the search, and return any warnings of them."""
        fit, family = draft._fit, draft._fit.family
        draft.separated_ = fit.names_of(np.asarray(found.separated.any(axis=0)))
        draft.n_iter_ = np.array([found.n_iter]) if isinstance(self, Classifier) else found.n_iter
        draft.converged_ = found.converged
        draft.deviance_ = deviance(data.totals, found.loss)
        draft.null_deviance_ = deviance(data.totals, null)
        warnings = draft._complete()
        if found.on_edge:
            warnings.append(ConvergenceWarning(_on_edge(family)))
        elif draft.separated_:
            cause = "Some outcomes are predicted perfectly"
            if isinstance(family.distribution, Normal):
                cause = f"The {family.link.name} link cannot reach the mean of some rows"
            message = (
                f"{cause}, so {listing(draft.separated_)} have no finite estimate and no standard "
                f"error. {separation_remedy}, or merge or drop the columns or levels."
            )
            warnings.append(SeparationWarning(message))
        elif not found.converged:
            message = (
                f"The fit did not converge in {found.n_iter} iterations. Raise max_iter or tol."
            )
            if not self.alpha and not fit.absorption:
                message += " Huge coefficients are a sign of separation, which alpha cures."
            if not family.is_convex:
                message += (
                    f" Some means may be heading for the boundary of what the {family.link.name} "
                    "link can reach."
                )
            if data.schema.has_offset and not family.link.has_units:
                message += " Check that offset is a logarithm, and not the exposure itself."
            warnings.append(ConvergenceWarning(message))
        return warnings

    def _complete(self) -> list[Warning]:
        """Give a draft the results that depend on its family, and return any warnings of them."""
        fit = self._fit
        if not fit.is_penalised:
            self._set_likelihood(fit.totals.log_constant - fit.loss, fit.n_estimated)
        return []

    def _fit_of(
        self,
        found: GlmFit,
        engine: Engine,
        data: Dataset,
        layout: Layout,
        family: Family,
        absorption: Absorption | None = None,
    ) -> LikelihoodFit:
        """The solver's result, with the diagnostics that an unpenalised fit takes from the rows."""
        estimate, space, ratio = found.estimate, None, None
        if not (self.alpha or absorption or estimate.active.all()):
            space = null_space_of_rows(engine, data, estimate.basis, estimate.active)
        is_final = found.converged or found.separated.any()
        is_counts = (
            family.distribution.name in ("poisson", "binomial") and not data.schema.has_labels
        )
        if not self.alpha and is_final and is_counts:
            ratio = overdispersion(
                data,
                estimate,
                family,
                found.loss,
                self._has_frequency_weights,
                absorption.rank if absorption else 0,
            )
        return LikelihoodFit(
            parameters=self._parameters(),
            layout=layout,
            family=family,
            basis=estimate.basis,
            coef=estimate.coef,
            null_space=space,
            factor=estimate.factor,
            totals=data.totals,
            loss=found.loss,
            separated=None if self.alpha else found.separated,
            overdispersion=ratio,
            absorption=absorption,
        )


def _on_edge(family: Family) -> str:
    edge = "0 or 1" if family.distribution.has_classes else "0"
    return (
        f"The {family.link.name} link cannot keep every mean in range: the fit has run into the "
        f"boundary, where some row's mean is {edge if family.link.is_increasing else 'infinite'}. "
        "The coefficients may not be the best there, and the standard errors do not hold. Use the "
        "default link."
    )


def _short_panel_warnings(fit: LikelihoodFit) -> list[Warning]:
    assert fit.absorption is not None
    totals = fit.totals
    n_trials = totals.trials * fit.n_obs / totals.weight
    if not fit.family.distribution.has_classes or n_trials >= _SHORT_PANEL * fit.absorption.rank:
        return []
    message = (
        f"There are only {n_trials / fit.absorption.rank:.1f} outcomes for each absorbed effect, "
        "so the coefficients are biased away from zero, however many levels there are: the "
        "incidental-parameter problem. With T outcomes for each, the bias is roughly 1 / (T − 1) "
        "of a coefficient. A linear probability model or a conditional logit does not have it."
    )
    return [UserWarning(message)]
