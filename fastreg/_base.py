"""The estimators' base classes, and every method that several estimators share.

An estimator reads its parameters, calls a solver, and publishes a `Fit` as `_fit`. Its fitted
attributes are declared to mypy alone: as real fields, they would break `dataclasses.asdict` and the
repr of a user's dataclass. A fit assigns them on a draft, which replaces the earlier results in one
step, so that a failed fit changes nothing.
"""

import copy
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastreg._data import Basis, Dataset, Layout, Reading, map_rows, read_more, read_training
from fastreg._engine import Engine, Runtime, row_work, table_workers
from fastreg._engine.progress import progress_bar
from fastreg._families import Distribution, Family
from fastreg._fit import Fit, LikelihoodFit
from fastreg._inference import ReportTable, Summary, coefficient_table, covariance, prediction
from fastreg._inference.dispersion import overdispersion
from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._inference.effects import MarginalEffects, marginal_effects
from fastreg._inference.estimability import checking_rows, rank_warnings
from fastreg._inference.names import listing
from fastreg._inference.prediction import PredictionRule, Transform
from fastreg._inference.wald import WaldTest, hypothesis_test
from fastreg._kernels import BACKENDS, outputs
from fastreg._parameters import (
    check_choice,
    check_cov_type,
    check_flag,
    check_integer,
    check_level,
    check_matrix_size,
    check_number,
)
from fastreg._solvers.coordinates import first_basis, with_origin_advice
from fastreg._solvers.glm import GlmFit, deviance, fit_glm, null_loss
from fastreg._solvers.null_space import null_space_of_rows
from fastreg._solvers.penalty import Penalty
from fastreg._storage import save
from fastreg._typing import Array, Floats
from fastreg._warnings import warn
from fastreg.exceptions import ConvergenceWarning, SeparationWarning

_TYPICAL_ITERATIONS = 6  # of Newton's method
_INFERENCE = frozenset(
    "stderr_ cov_ pvalues_ log_likelihood_ aic_ bic_ conf_int wald_test predict_interval "
    "marginal_effects with_covariance".split()
)
_PENALISED = (
    "A penalty biases the coefficients, so a fit with alpha above 0 has no standard errors or "
    "tests. Set alpha=0 to have them."
)


class NoInferenceError(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr` says no."""


@cache
def _parameter_names(kind: Any) -> list[str]:
    return [item.name for item in fields(kind) if item.init]


class Saveable:
    """An estimator that has a binding in `_storage`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a file that `fastreg.load` reads.

        The file holds the parameters and the results: no pickle, and no training rows. It appears
        whole or not at all, so a failed save leaves an earlier file as it was.

        Parameters
        ----------
        path : str or path-like
            Used as it is. The customary suffix is ".fastreg".
        """
        check_is_fitted(self)
        save(self, path)

    def _restore(self, attributes: dict[str, Any]) -> None:
        """Replace all that an earlier fit or file has set."""
        stale = set(vars(self).get("_fitted_names", ())) - attributes.keys()
        vars(self).update(attributes, _fitted_names=tuple(attributes))
        for name in stale:
            vars(self).pop(name, None)


@dataclass(kw_only=True, repr=False, eq=False)
class Model(Saveable, BaseEstimator):
    """Any regression."""

    fit_intercept: bool = True
    degree: int = 1
    formula: str | None = None
    categorical_features: Any = None
    missing: str = "raise"
    unknown_levels: str = "raise"
    backend: str = "auto"
    n_threads: int | None = None
    verbose: bool = False

    if TYPE_CHECKING:
        _fit: Fit = field(init=False)
        params_: Floats = field(init=False)
        param_names_: Array = field(init=False)
        coef_: Floats = field(init=False)
        intercept_: Any = field(init=False)
        n_iter_: Any = field(init=False)
        converged_: bool = field(init=False)
        n_obs_: float = field(init=False)
        n_dropped_: int = field(init=False)
        n_features_in_: int = field(init=False)
        feature_names_in_: Array = field(init=False)
        classes_: Array = field(init=False)
        backend_: str = field(init=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.degree == 1
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    if not TYPE_CHECKING:  # which would accept any name

        def __getattr__(self, name):
            """Say why a result is missing. So any use of `_fit` checks that there is one."""
            if name == "_fit" or name in _INFERENCE:
                self._require_inference(name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _require_inference(self, name: str) -> None:
        self._check_fitted()
        if reason := self._why_no_inference():
            raise NoInferenceError(f"There is no {name}. {reason}")

    def _why_no_inference(self) -> str | None:
        """A sentence or two, with the remedy, for a fitted model that has no standard errors."""
        return None

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call `fit` first.")

    def _check_unchanged(self, *names: str) -> None:
        """Refuse to go on with a fit if these parameters, or those of its terms, have changed."""
        for name in ("fit_intercept", "degree", "formula", "categorical_features", *names):
            if not np.array_equal(getattr(self, name), before := self._fit.parameters[name]):
                raise ValueError(
                    f"{name} was {before!r} when the fit began, so partial_fit cannot go on with "
                    "another value. Set it back, or call fit."
                )

    def _parameters(self) -> dict[str, Any]:
        kind: type = type(self)
        return {name: getattr(self, name) for name in _parameter_names(kind)}

    @property
    def _runtime(self) -> Runtime:
        return Runtime(self.backend, self.n_threads, self.verbose)

    @property
    def _has_frequency_weights(self) -> bool:
        """Whether a row of weight w stands for w rows."""
        return False

    def _read(
        self, X: Any, y: Any, distribution: Distribution, *, all_levels: bool, **roles: Any
    ) -> tuple[Dataset, Layout]:
        """Check the shared parameters and survey the data. `roles` go to `read_training`."""
        check_flag("fit_intercept", self.fit_intercept)
        check_integer("degree", self.degree)
        check_choice("backend", self.backend, BACKENDS)
        if self.n_threads is not None:
            check_integer("n_threads", self.n_threads)
        previous = roles.get("previous")
        has_trials = roles.get("trials") is not None or (previous and previous.classes is None)
        reading = Reading(
            distribution,
            distribution.has_classes and not has_trials,
            self.formula,
            self.categorical_features,
            self.missing,
            self.unknown_levels,
            all_levels,
            bool(self.fit_intercept),
            type(self).__name__,
            self._has_frequency_weights,
        )
        roles["workers_for"] = partial(table_workers, self._runtime)
        with progress_bar(self.verbose) as bar:
            data = read_training(X, y, reading, on_rows=bar.advance if bar else None, **roles)
        if self.degree > 1 and self.formula is not None:
            raise ValueError("degree cannot be used with a formula: write the powers in it.")
        if self.degree > 1 and data.schema.sparse_names and not data.schema.terms:
            raise ValueError("degree cannot be used with sparse X: pass it as a dense array.")
        return data, Layout(data.schema, int(self.degree))

    def _draft(self, fit: Fit, data: Dataset, engine: Engine, params: Floats) -> Self:
        """An object with no parameters, which has the results that all models share."""
        draft, schema = object.__new__(type(self)), fit.schema
        draft._fit, draft.params_, draft.param_names_ = fit, params, fit.layout.names()
        draft.n_obs_, draft.n_dropped_ = data.totals.n_rows, data.totals.n_dropped
        draft.n_features_in_, draft.backend_ = schema.n_features_in, engine.backend
        if schema.feature_names_in is not None:
            draft.feature_names_in_ = np.array(schema.feature_names_in, dtype=object)
        if schema.classes is not None:
            draft.classes_ = schema.classes
        elif isinstance(self, Classifier):  # of counts of successes
            draft.classes_ = np.arange(2)
        if isinstance(self, Classifier):  # a row for two classes, and otherwise one for each
            params = params[None] if params.ndim == 1 else np.pad(params, ((1, 0), (0, 0)))
        constant = params[..., 0].copy() if schema.intercept else np.zeros(params.shape[:-1])
        draft.intercept_, draft.coef_ = constant[()], params[..., schema.intercept :].copy()
        return draft

    def _publish(self, draft: Self, warnings: Sequence[Warning] = ()) -> Self:
        """Raise the fit's warnings, then take the draft's results as this model's own."""
        draft._warn(warnings)
        self._restore(vars(draft))
        return self

    def _warn(self, warnings: Sequence[Warning]) -> None:
        """The fit keeps them, for `summary` to repeat."""
        for warning in warnings:
            warn(warning)
            text = f"{type(warning).__name__}: {warning}"
            self._fit = replace(self._fit, warnings=(*self._fit.warnings, text))

    def _output(self, kind: int) -> outputs.Output:
        return outputs.Output(kind, self._fit.family.link)

    def _rule(self, transform: Transform) -> PredictionRule:
        """How a function of the linear predictors is predicted."""
        return PredictionRule.plug_in(self._fit, transform)

    def _predict(self, rule: PredictionRule, X: Any, names: Sequence[str], offset: Any) -> Any:
        """`names` are the result's columns, if X is lazy."""
        fit, runtime = self._fit, self._runtime
        function = checking_rows(fit, runtime, partial(rule.of_source, runtime))
        return map_rows(fit.schema, X, function, names, offset=offset)

    def _tables(
        self, level: float, exponentiate: bool, titles: Sequence[str] = ("",), tests: bool = True
    ) -> list[ReportTable]:
        """A table for each row of `params_`."""
        fit, stderr = self._fit, vars(self).get("stderr_")
        check_level(level)
        check_flag("exponentiate", exponentiate)
        return [
            coefficient_table(
                self.param_names_,
                np.atleast_2d(self.params_)[row],
                None if stderr is None else np.atleast_2d(stderr)[row],
                level=level,
                df=fit.df,
                tests=tests,
                ratio=fit.family.link.ratio if exponentiate else None,
                title=title,
            )
            for row, title in enumerate(titles)
        ]

    def _summary(
        self,
        title: str,
        tables: Sequence[ReportTable],
        statistics: dict[str, Any],
        notes: Sequence[str] = (),
    ) -> Summary:
        """Adds the counts of rows, the reason for having no inference, and the fit's warnings."""
        counts = {"n_obs": self.n_obs_} | (
            {"n_dropped": self.n_dropped_} if self.n_dropped_ else {}
        )
        if reason := self._why_no_inference():
            notes = [*notes, reason]
        return Summary(title, counts | statistics, tables, notes, self._fit.warnings)


class Regressor(RegressorMixin, Model):
    """A model of a number."""

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the mean of y.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            Columns and levels are matched by label.
        offset : array or str, optional
            Needed if the fit was given one as an array.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        return self._predict(self._rule(self._output(outputs.MEAN)), X, ["prediction"], offset)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`.

        Returns
        -------
        float
        """
        data = read_more(self._fit.schema, X, y, weights=sample_weight, offset=offset)
        return prediction.r_squared(self._fit, self._runtime, data)


class Classifier(ClassifierMixin, Model):
    """A model of a class, through the log odds of each other class against the first."""

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The log odds against the first class.

        Parameters
        ----------
        X, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows,) for two classes, else (n_rows, n_classes)
        """
        names = ["decision"] if len(self._fit.coef) == 1 else self._class_columns("decision")
        return self._predict(self._rule(self._output(outputs.LOG_ODDS)), X, names, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the likeliest class.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            Columns and levels are matched by label.
        offset : array or str, optional
            Needed if the fit was given one as an array.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        rule = PredictionRule.plug_in(self._fit, self._output(outputs.LIKELIEST), self.classes_)
        return self._predict(rule, X, ["prediction"], offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each class.

        Parameters
        ----------
        X, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A LazyFrame gains a column `proba_<class>` for each class instead.
        """
        rule = self._rule(self._output(outputs.PROBABILITIES))
        return self._predict(rule, X, self._class_columns("proba"), offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`, accurate however small the probability.

        Parameters
        ----------
        X, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        rule = self._rule(self._output(outputs.LOG_PROBABILITIES))
        return self._predict(rule, X, self._class_columns("log_proba"), offset)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The share of rows, or of trials, whose class is predicted correctly.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As in `fit`.

        Returns
        -------
        float
        """
        roles = {"weights": sample_weight, "offset": offset, "trials": trials}
        data = read_more(self._fit.schema, X, y, new_classes=True, **roles)
        return prediction.accuracy(self._fit, self._runtime, data)

    def _class_columns(self, prefix: str) -> list[str]:
        return [f"{prefix}_{label}" for label in self.classes_]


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
        params = fit.raw_coef()
        draft = self._draft(fit, data, engine, params[0] if len(params) == 1 else params)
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
