"""The base classes of maximum-likelihood estimators, which have standard errors and tests."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._base import Classifier, Model
from fastreg._data import Basis, Dataset, Layout, read_more, with_class_weights
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._fit import LikelihoodFit
from fastreg._inference import Summary, covariance, prediction
from fastreg._inference.dispersion import overdispersion
from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._inference.effects import MarginalEffects, marginal_effects
from fastreg._inference.estimability import rank_warnings
from fastreg._inference.names import listing
from fastreg._inference.wald import WaldTest, hypothesis_test
from fastreg._parameters import (
    check_choice,
    check_cov_type,
    check_integer,
    check_level,
    check_matrix_size,
    check_number,
)
from fastreg._solvers.coordinates import first_basis, with_origin_advice
from fastreg._solvers.glm import GlmFit, deviance, fit_glm, null_loss
from fastreg._solvers.null_space import null_space_of_rows
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats
from fastreg.exceptions import ConvergenceWarning, SeparationWarning

_TYPICAL_ITERATIONS = 6  # of Newton's method
_PENALISED = (
    "A penalty biases the coefficients, so a fit with alpha above 0 has no standard errors or "
    "tests. Set alpha=0 to have them."
)


@dataclass(kw_only=True, repr=False, eq=False)
class LikelihoodModel(Model):
    """A maximum-likelihood model, whose `stderr_` and `cov_` describe sampling error."""

    if TYPE_CHECKING:
        stderr_: Floats = field(init=False)
        cov_: Floats = field(init=False)
        log_likelihood_: float = field(init=False)
        aic_: float = field(init=False)
        bic_: float = field(init=False)
        aliased_: list[str] = field(init=False)

    @property
    def pvalues_(self) -> Floats:
        """Two-sided p-values for each coefficient being zero, shaped like `params_`."""
        stderr = self.stderr_
        return two_sided_pvalue(standardised(self.params_, stderr), self._fit.df)

    def conf_int(self, level: float = 0.95) -> Floats:
        """An interval for each coefficient: the estimate, give or take some standard errors.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        ndarray of shape (*params_.shape, 2)
            The lower and upper limits.
        """
        check_level(level)
        stderr = self.stderr_
        return interval(self.params_, stderr, level, self._fit.df)

    def wald_test(self, restriction: Any, value: Any = 0) -> WaldTest:
        """Test several linear restrictions on the coefficients jointly.

        Parameters
        ----------
        restriction : str, list of str, or array of shape (n_restrictions, params_.size)
            Names from `param_names_`; terms, such as "country" for all of that column's levels;
            or the matrix R of the hypothesis ``R @ params_.ravel() == value``. Where `params_`
            has several rows, a name stands for its coefficient in each.
        value : float or array of shape (n_restrictions,), default=0
            What the hypothesis says that they equal.

        Returns
        -------
        WaldTest
            With `statistic` (F for a linear model, else χ²), `df` (the number of restrictions),
            `pvalue`, and F's `df_denominator`.
        """
        return hypothesis_test(self._fit, self.params_, self.stderr_, self.cov_, restriction, value)

    def _set_likelihood(self, log_likelihood: float, n_parameters: int) -> None:
        self.log_likelihood_ = log_likelihood
        self.aic_ = 2 * n_parameters - 2 * log_likelihood
        self.bic_ = math.log(self.n_obs_) * n_parameters - 2 * log_likelihood


@dataclass(kw_only=True, repr=False, eq=False)
class LinearModel(LikelihoodModel):
    """Least squares or a generalised linear model: with standard errors, or with a penalty."""

    cov_type: str = "nonrobust"
    hac_lags: int | None = None
    weight_kind: str = "precision"
    alpha: float = 0.0

    if TYPE_CHECKING:
        _fit: LikelihoodFit = field(init=False)
        df_resid_: float = field(init=False)

    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        variables: Any = None,
        level: float = 0.95,
    ) -> MarginalEffects:
        """How the mean of y, or each probability, responds to each variable, averaged over rows.

        A numeric variable's effect is the derivative, through every term that it enters. A level's
        is the change from giving all the rows the reference level to giving them that one.

        Parameters
        ----------
        X, offset
            The rows to average over, as in `predict`.
        sample_weight : array or str, optional
            It weighs the average.
        variables : str or list of str, optional
            Columns of X; all by default. Each level costs as much as a prediction of all the rows.
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        MarginalEffects
            With `names`, `estimate` and `stderr`, the last by the delta method from the model's
            covariance. It prints as a table, and has `to_dict()`.
        """
        fit = self._finite_fit("marginal_effects", level)
        roles = {"weights": sample_weight, "offset": offset}
        return marginal_effects(fit, self._runtime, X, variables, level, **roles)

    def with_covariance(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        cov_type: str,
        hac_lags: int | None = None,
        cluster: Any = None,
        offset: Any = None,
    ) -> Self:
        """A copy of the model with other standard errors, without refitting.

        Parameters
        ----------
        X, y, sample_weight, offset
            The data of the fit, in any row order. Other data is refused.
        cov_type, hac_lags
            As the estimator's parameters.
        cluster
            As in `fit`.

        Returns
        -------
        estimator
            As if it had been fitted with this `cov_type`.
        """
        roles = {"weights": sample_weight, "offset": offset}
        return self._with_covariance(X, y, cov_type, hac_lags, cluster, **roles)

    def _with_covariance(
        self, X: Any, y: Any, cov_type: str, hac_lags: int | None, cluster: Any, **roles: Any
    ) -> Self:
        self._require_inference("with_covariance")
        fit, model = self._fit, copy.copy(self)
        if roles.get("trials") is not None and not fit.schema.has_trials:
            raise ValueError("trials was given, but the model was fitted without it.")
        fit = replace(fit, parameters=fit.parameters | {"cov_type": cov_type, "hac_lags": hac_lags})
        vars(model).update(fit.parameters | vars(self._runtime))
        model._check_parameters(cluster)
        data = read_more(fit.schema, X, y, cluster=cluster, **roles)
        data = with_class_weights(data, model._class_weight)
        model._fit, model.cov_, model.stderr_, warnings = covariance.other_standard_errors(
            fit, self._runtime, data
        )
        model._warn(warnings)
        return model

    def _why_no_inference(self) -> str | None:
        return _PENALISED if self._fit.is_penalised else None

    def _finite_fit(self, method: str, level: float) -> LikelihoodFit:
        """The fit, for a method that gives intervals from all of its coefficients."""
        self._require_inference(method)
        fit = self._fit
        if fit.separated is not None and fit.separated.any():
            names = listing(fit.names_of(np.asarray(fit.separated.any(axis=0))))
            raise ValueError(
                f"{method} needs every coefficient, but the fit is separated: there is no finite "
                f"estimate for {names}. Its warning gives the remedies."
            )
        check_level(level)
        return fit

    @property
    def _has_frequency_weights(self) -> bool:
        return self.weight_kind == "frequency"

    def _check_parameters(self, cluster: Any) -> None:
        check_number("alpha", self.alpha)
        check_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        check_cov_type(self.cov_type, self.hac_lags, cluster)
        if self.alpha and self.cov_type != "nonrobust":
            raise ValueError(f'cov_type="{self.cov_type}" cannot be used here. {_PENALISED}')

    def _read_checked(self, X: Any, y: Any, family: Family, **roles: Any) -> tuple[Dataset, Layout]:
        self._check_parameters(roles.get("cluster"))
        data, layout = self._read(X, y, family.distribution, all_levels=self.alpha > 0, **roles)
        if self.cov_type != "nonrobust":
            covariance.check_rows(self._parameters(), data)
        return data, layout

    def _ridge(self, basis: Basis) -> Penalty | None:
        return Penalty.ridge(basis, self.alpha) if self.alpha else None

    def _draft_with_errors(
        self, fit: LikelihoodFit, data: Dataset, engine: Engine, inverse: Floats | None = None
    ) -> tuple[Self, list[Warning]]:
        """`inverse`, the Hessian's if it is at hand, is overwritten."""
        draft = self._draft(fit, data, engine, fit.params())
        draft.n_obs_, draft.aliased_ = fit.n_obs, list(fit.aliased)
        warnings = with_origin_advice(rank_warnings(fit), data, fit.estimate, fit.is_penalised)
        if not fit.is_penalised:
            draft._fit, draft.cov_, draft.stderr_, more = covariance.standard_errors(
                fit, engine, data, inverse
            )
            draft.df_resid_ = fit.df_resid
            warnings += more
        return draft, warnings

    def _statistics(self) -> dict[str, Any]:
        """For the summary: the likelihood's, and how the errors or the penalty were chosen."""
        fit = self._fit
        weights = {"weight_kind": fit.parameters["weight_kind"]} if fit.totals.weighted else {}
        if fit.is_penalised:
            return weights | {"alpha": fit.parameters["alpha"]}
        likelihood = {
            "df_resid": self.df_resid_,
            "log_likelihood": self.log_likelihood_,
            "aic": self.aic_,
            "bic": self.bic_,
        }
        return likelihood | weights | covariance.summary_statistics(fit)


@dataclass(kw_only=True, repr=False, eq=False)
class GeneralizedLinearModel(LinearModel):
    """Any family, fitted by Newton's method."""

    max_iter: int = 100
    tol: float = 1e-8

    if TYPE_CHECKING:
        deviance_: float = field(init=False)
        null_deviance_: float = field(init=False)
        separated_: list[str] = field(init=False)

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """The table of coefficients, with the fit's statistics and warnings.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Show odds ratios or rate ratios, and their intervals.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `to_dict()`.
        """
        title, table_titles, notes = self._headings()
        tables = self._tables(level, exponentiate, table_titles)
        statistics = {
            "deviance": self.deviance_,
            "null_deviance": self.null_deviance_,
            **self._statistics(),
            "n_iter": int(np.ravel(self.n_iter_)[0]),
            "converged": self.converged_,
        }
        return self._summary(title, tables, statistics, notes + covariance.summary_notes(self._fit))

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> Any:
        """A confidence interval for each row's expected count, or probability of the second class.

        It is symmetric in the linear predictor, so a count stays above 0, and a probability
        between 0 and 1.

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

    def _headings(self) -> tuple[str, list[str], list[str]]:
        """The summary's title, that of each table, and notes on how to read them."""
        return f"{self._fit.family.distribution.name.capitalize()} regression", [""], []

    def _solve(
        self, engine: Engine, data: Dataset, layout: Layout, basis: Basis, family: Family
    ) -> GlmFit:
        penalty, order = self._ridge(basis), layout.order
        return fit_glm(
            engine, data, basis, family, penalty, order, max_iter=self.max_iter, tol=self.tol
        )

    def _fit_family(
        self,
        data: Dataset,
        layout: Layout,
        family: Family,
        n_outputs: int = 1,
        separation_remedy: str = "Set alpha above 0",
        iteration_passes: int = 1,
    ) -> Self:
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        basis, _ = first_basis(data, layout.degree, self.alpha > 0)
        check_matrix_size(n_outputs * basis.size)
        n_passes = _TYPICAL_ITERATIONS * iteration_passes
        work = n_passes * data.source.n_rows * row_work(basis, n_outputs)
        with self._runtime.engine(work, n_outputs * basis.size) as engine:
            found = self._solve(engine, data, layout, basis, family)
            fit = self._fit_of(found, engine, data, layout, family)
            draft, warnings = self._draft_with_errors(fit, data, engine)
            null = null_loss(engine, data, family)
        draft.separated_ = fit.names_of(np.asarray(found.separated.any(axis=0)))
        draft.n_iter_ = np.array([found.n_iter]) if isinstance(self, Classifier) else found.n_iter
        draft.converged_ = found.converged
        draft.deviance_ = deviance(data.totals, found.loss)
        draft.null_deviance_ = deviance(data.totals, null)
        if not self.alpha:
            draft._set_likelihood(data.totals.log_constant - found.loss, found.estimate.rank)
        if draft.separated_:
            message = (
                f"Some outcomes are predicted perfectly, so {listing(draft.separated_)} have no "
                f"finite estimate and no standard error. {separation_remedy}, or merge or drop "
                "the columns or levels."
            )
            warnings.append(SeparationWarning(message))
        elif not found.converged:
            message = (
                f"The fit did not converge in {found.n_iter} iterations. Raise max_iter or tol."
            )
            if not self.alpha:
                message += " Huge coefficients are a sign of separation, which alpha cures."
            if data.schema.has_offset:
                message += " Check that offset is a logarithm, and not the exposure itself."
            warnings.append(ConvergenceWarning(message))
        return self._publish(draft, warnings)

    def _fit_of(
        self, found: GlmFit, engine: Engine, data: Dataset, layout: Layout, family: Family
    ) -> LikelihoodFit:
        """The solver's result, with the diagnostics that an unpenalised fit takes from the rows."""
        estimate, space, ratio = found.estimate, None, None
        if not self.alpha and not estimate.active.all():
            space = null_space_of_rows(engine, data, estimate.basis, estimate.active)
        is_final = found.converged or found.separated.any()
        if not self.alpha and is_final and not data.schema.has_labels:
            ratio = overdispersion(data, estimate, family, found.loss, self._has_frequency_weights)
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
        )
