"""The base classes of maximum-likelihood estimators, which have standard errors and tests."""

import copy
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from fastreg._absorb.fitted import fit_within, for_raw_rows, linear_effects, without_aliased
from fastreg._absorb.within import Within, absorb
from fastreg._base import Classifier, Model
from fastreg._data import (
    Absorbed,
    Basis,
    Dataset,
    Layout,
    LevelEffects,
    RandomFolds,
    read_more,
    split_absorbed,
    with_class_weights,
)
from fastreg._elastic_net.fitted import ElasticNetFit, Result
from fastreg._elastic_net.path import Fitter, Settings
from fastreg._elastic_net.penalty import check_elastic_net, penalty_factors
from fastreg._elastic_net.sums import FoldSurveySums
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._families.distributions import normal_log_likelihood
from fastreg._fit import LikelihoodFit
from fastreg._inference import covariance
from fastreg._inference.dispersion import check_variances
from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._inference.effects import MarginalEffects, marginal_effects
from fastreg._inference.estimability import rank_warnings
from fastreg._inference.names import listing
from fastreg._inference.wald import WaldTest, hypothesis_test
from fastreg._parameters import (
    check_choice,
    check_cov_type,
    check_level,
    check_matrix_size,
    check_number,
    checked_raw_basis,
)
from fastreg._solvers.coordinates import with_origin_advice
from fastreg._solvers.penalty import Penalty
from fastreg._solvers.survey_sums import SurveySums
from fastreg._typing import Floats

_DESCENT_IN_PYTHON = 2e4  # what NumPy spends on each coefficient of a fit, in multiply-adds
_MOST_TURNS = 50
ABSORBED_UPDATE = (
    "partial_fit cannot go with absorbed effects: new rows change the residuals of the earlier "
    "ones, which are not kept. Pass the batches to fit, as Batches."
)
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
            With `statistic` (F where the dispersion is estimated, else χ²), `df` (the number of
            restrictions), `pvalue`, and F's `df_denominator`.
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
    l1_ratio: float = 0.0
    standardize: bool = False
    penalty_factor: Any = None
    absorb: Any = None

    if TYPE_CHECKING:
        _fit: LikelihoodFit = field(init=False)
        df_resid_: float = field(init=False)
        r2_within_: float = field(init=False)

    @property
    def absorbed_(self) -> dict[str, LevelEffects]:
        """For each absorbed factor, its `levels` and their `effects`."""
        fit = self._fit
        if fit.schema.absorbed is None:
            raise AttributeError("There is no absorbed_: the model absorbs no effects.")
        if "absorbed_" not in fit.derived:
            fit.derived["absorbed_"] = fit.schema.absorbed.by_factor()
        return cast("dict[str, LevelEffects]", fit.derived["absorbed_"])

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
        if fit.schema.absorbed:
            return model._absorb_again(X, y, cluster=cluster, **roles)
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
        if fit.absorption and not (
            method == "marginal_effects" and fit.family.link.name == "identity"
        ):
            raise ValueError(
                f"{method} needs the covariance of the absorbed effects, which is never formed. "
                "Enter the factors as categorical terms to have it."
            )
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
        check_elastic_net(self.l1_ratio, self.standardize)
        check_choice("weight_kind", self.weight_kind, ("precision", "frequency"))
        check_cov_type(self.cov_type, self.hac_lags, cluster)
        if self._absorbs:
            self._check_absorbing()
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

    def _absorb_again(self, X: Any, y: Any, **roles: Any) -> Self:
        """For `with_covariance`. The residualised columns are not kept, so this fits anew."""
        fit, known = self._fit, self._fit.schema.absorbed
        assert known is not None
        if None in known.columns:
            roles["absorb"] = Absorbed.of(self.absorb, fit.schema.feature_names_in)[1]
        schema = replace(fit.schema, absorbed=Absorbed(known.columns, known.factors))
        data = with_class_weights(read_more(schema, X, y, **roles), self._class_weight)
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
        rss, within_tss = float(fit.solution.rss), float(fit.solution.tss)
        is_explained = within_tss <= within.noise[-1] ** 2
        draft.r2_within_ = math.nan if is_explained else 1 - rss / within_tss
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

    @property
    def _is_elastic_net(self) -> bool:
        """Whether there is a penalty, and it is not the plain ridge."""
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

    def _newton_limits(self) -> tuple[int, float]:
        """The most iterations, and the tolerance."""
        return 100, 1e-8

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
        for _ in range(_MOST_TURNS):
            fitter = Fitter(engine, data, layout, family, settings)
            result = Result(fitter, fitter.follow([self.alpha])[0], 0)
            if not result.converged or (likelier := self._likelier_family(result)) is None:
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
