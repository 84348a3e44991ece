"""The base classes of maximum-likelihood estimators, which have standard errors and tests."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._base import Model
from fastreg._data import (
    Basis,
    Dataset,
    Layout,
    read_more,
    with_class_weights,
)
from fastreg._elastic_net.fitted import ElasticNetFit
from fastreg._elastic_net.penalty import check_elastic_net
from fastreg._engine import Engine
from fastreg._families import Family
from fastreg._fit import LikelihoodFit
from fastreg._inference import covariance
from fastreg._inference.collinearity import VarianceInflation, variance_inflation_of
from fastreg._inference.contrast import Contrast, contrast_of, sampling_estimates
from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._inference.effects import MarginalEffects, marginal_effects
from fastreg._inference.estimability import rank_warnings
from fastreg._inference.names import listing
from fastreg._inference.wald import WaldTest, hypothesis_test
from fastreg._parameters import (
    check_choice,
    check_cov_type,
    check_level,
    check_number,
)
from fastreg._solvers.coordinates import with_origin_advice
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats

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
            Names from `param_names_`; terms or variables, such as "country" for all of that
            column's levels; equations, such as ``"a = 2 * b"``; or the matrix R of the hypothesis
            ``R @ params_.ravel() == value``. Where `params_` has several rows, text stands for
            its restriction in each.
        value : float or array of shape (n_restrictions,), default=0
            What the hypothesis says that they equal.

        Returns
        -------
        WaldTest
            With `statistic` (F where the dispersion is estimated, else χ²), `df` (the number of
            restrictions), `pvalue`, and F's `df_denominator`.
        """
        return hypothesis_test(self._fit, self.params_, self.stderr_, self.cov_, restriction, value)

    def contrast(
        self, combination: Any, *, level: float = 0.95, exponentiate: bool = False
    ) -> Contrast:
        """Estimate linear combinations of the coefficients, each with its error and interval.

        Parameters
        ----------
        combination : str, list of str, or array of shape (n_contrasts, params_.size)
            Such as ``"a - 2 * b"``, or anything else that `wald_test` takes. An equation stands for
            its left side less its right.
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Give the estimates and limits as odds ratios or rate ratios.

        Returns
        -------
        Contrast
            With `estimate`, `stderr`, `lower`, `upper` and `pvalue`. It prints as a table.
        """
        self._require_inference("contrast")
        fit, options = self._fit, self._table_options(level, exponentiate)
        found = sampling_estimates(fit, self.params_, self.stderr_, self.cov_, combination)
        return contrast_of(fit, found, self._row_titles(), **options)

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
    l1_ratio: float = 0.0
    standardize: bool = False
    penalty_factor: Any = None
    absorb: Any = None

    if TYPE_CHECKING:
        _fit: LikelihoodFit = field(init=False)
        df_resid_: float = field(init=False)
        r2_within_: float = field(init=False)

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
            covariance. It prints and exports as a summary does.
        """
        fit = self._finite_fit("marginal_effects", level)
        roles = {"weights": sample_weight, "offset": offset}
        return marginal_effects(fit, self._runtime, X, variables, level, **roles)

    def vif(self) -> VarianceInflation:
        """How many times each coefficient's variance exceeds what uncorrelated columns would give.

        It comes from the classical covariance under every `cov_type`, as in R's `car::vif`.

        Returns
        -------
        VarianceInflation
            With `names`, `vif`, and `term_vif` for terms of several columns. It prints as a table.
        """
        self._require_inference("vif")
        fit = self._single_fits()[0]
        self._check_one_predictor(fit, "vif")
        self._check_not_separated(fit, "vif")
        return variance_inflation_of(fit)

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
        return model._errors_again(fit, X, y, cluster=cluster, **roles)

    def _errors_again(self, fit: LikelihoodFit, X: Any, y: Any, **roles: Any) -> Self:
        """Complete the copy that `with_covariance` returns. `fit` has the new `cov_type`."""
        data = read_more(fit.schema, X, y, **roles)
        data = with_class_weights(data, self._class_weight)
        self._fit, self.cov_, self.stderr_, warnings = covariance.other_standard_errors(
            fit, self._runtime, data
        )
        self._warn(warnings)
        return self

    def _why_no_inference(self) -> str | None:
        return _PENALISED if self._fit.is_penalised else None

    def _finite_fit(self, method: str, level: float) -> LikelihoodFit:
        """The fit, for a method that gives intervals from all of its coefficients."""
        self._require_inference(method)
        fit = self._fit
        if method == "marginal_effects" and fit.family.link.name == "identity":
            self._check_not_separated(fit, method)  # absorbed effects drop out of them
        else:
            self._check_whole_covariance(fit, method)
        check_level(level)
        return fit

    def _single_fits(self) -> Sequence[LikelihoodFit]:
        """One for each outcome."""
        return [self._fit]

    def _check_whole_covariance(self, fit: LikelihoodFit, method: str) -> None:
        if fit.absorption:
            raise ValueError(
                f"{method} needs the covariance of the absorbed effects, which is never formed. "
                "Enter the factors as categorical terms to have it."
            )
        self._check_not_separated(fit, method)

    def _check_not_separated(self, fit: LikelihoodFit, method: str) -> None:
        if fit.separated is not None and fit.separated.any():
            names = listing(fit.names_of(np.asarray(fit.separated.any(axis=0))))
            raise ValueError(
                f"{method} needs every coefficient, but the fit is separated: there is no finite "
                f"estimate for {names}. Its warning gives the remedies."
            )

    def _check_one_predictor(self, fit: LikelihoodFit, method: str) -> None:
        if len(fit.coef) > 1:
            raise ValueError(
                f"{method} needs two classes, but the model has {len(self.classes_)}. Fit one "
                "class against another to have it."
            )

    @property
    def _has_frequency_weights(self) -> bool:
        return self.weight_kind == "frequency"

    def _check_parameters(self, cluster: Any) -> None:
        check_number("alpha", self.alpha)
        check_elastic_net(self.l1_ratio, self.standardize)
        check_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        check_cov_type(self.cov_type, self.hac_lags, cluster)
        self._check_combination()

    def _check_combination(self) -> None:
        """Refuse parameters that are valid alone, but not together."""
        if self.alpha and self.cov_type != "nonrobust":
            raise ValueError(f'cov_type="{self.cov_type}" cannot be used here. {_PENALISED}')

    def _prepare(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout, Family]:
        """Check the parameters, survey and check the rows, and choose their family."""
        raise NotImplementedError

    def _read_checked(self, X: Any, y: Any, family: Family, **roles: Any) -> tuple[Dataset, Layout]:
        self._check_parameters(roles.get("cluster"))
        data, layout = self._read(X, y, family.distribution, all_levels=self.alpha > 0, **roles)
        if self.cov_type != "nonrobust":
            covariance.check_rows(self._parameters(), data)
        return data, layout

    def _ridge(self, basis: Basis) -> Penalty | None:
        return Penalty.ridge(basis, self.alpha) if self.alpha else None

    def _newton_limits(self) -> tuple[int, float]:
        """The most iterations, and the tolerance."""
        return 100, 1e-8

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
            names = ["alpha", *["l1_ratio", "standardize"] * isinstance(fit, ElasticNetFit)]
            return weights | {name: fit.parameters[name] for name in names}
        likelihood = {
            "df_resid": self.df_resid_,
            "log_likelihood": self.log_likelihood_,
            "aic": self.aic_,
            "bic": self.bic_,
        }
        if absorption := fit.absorption:
            counts = {"n_singletons": absorption.n_singletons, "n_alike": absorption.n_alike}
            within = {"r2_within": self.r2_within_} if fit.family.is_linear else {}
            likelihood = within | {name: n for name, n in counts.items() if n} | likelihood
        return likelihood | weights | covariance.summary_statistics(fit)
