"""Bayesian logistic regression: a Gaussian posterior to predict from, update and sample."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._base import Classifier
from fastreg._bayes.averages import AVERAGES
from fastreg._bayes.fitted import BayesianFit, averaging, credible_limits, draw_coef, draw_means
from fastreg._bayes.laplace import PosteriorProblem
from fastreg._bayes.prior import DEFAULT_ALPHA
from fastreg._bayes.updating import first_fit, next_fit
from fastreg._data import Basis, Dataset, Layout, recall
from fastreg._engine import Runtime, row_work
from fastreg._families import LOGISTIC
from fastreg._inference import Summary
from fastreg._inference.distributions import interval
from fastreg._inference.prediction import PredictionRule, Transform
from fastreg._parameters import (
    check_choice,
    check_classes,
    check_integer,
    check_level,
    check_matrix_size,
    check_number,
    generator_of,
)
from fastreg._solvers.coordinates import continued_basis, first_basis
from fastreg._solvers.survey_glm import GlmSurveySums
from fastreg._typing import Floats

_TYPICAL_PASSES = {"laplace": 6, "variational": 30}
_TYPICAL_FITS_TO_LEARN = 3  # alpha="auto"
_PREDICTIVES = (*AVERAGES, "map")


@dataclass(kw_only=True, repr=False, eq=False)
class BayesianLogisticRegression(Classifier):
    """Binary logistic regression with a Gaussian prior, and a Gaussian posterior.

    Parameters
    ----------
    alpha : float, array, dict or "auto", default=0.1
        The prior precision of every coefficient but the intercept. An array has a value for each,
        in the order of `coef_`. A dict's keys name columns, terms or coefficients, and the rest
        get 0.1. "auto" learns one value from the first data, and keeps it.
    prior_mean : float, array or dict, default=0
        The prior mean of those coefficients. An array shaped like `params_`, or the key
        "Intercept", gives the intercept's too.
    intercept_alpha : float, default=1e-4
        The prior precision of the linear predictor at the first data's column means.
    method : {"laplace", "variational"}, default="laplace"
        A Gaussian at the mode, or the one that maximises Jaakkola and Jordan's bound.
    predictive : {"probit", "quadrature", "map"}, default="probit"
        How probabilities are averaged over the posterior: in closed form, approximately; by
        numerical integration; or not at all. It can be changed without fitting again.
    forgetting : float, default=1.0
        The share of what it has learned that the model keeps at each step of `partial_fit`.
    max_iter : int, default=100
        The most iterations of one solve.
    tol : float, default=1e-8
        Stop when a step would change the linear predictor by less, in root mean square.
    fit_intercept, degree, formula, categorical_features, missing
        The model's terms, as in `LinearRegression`. Every level gets a coefficient.
    unknown_levels : {"prior", "raise"}, default="prior"
        Under "prior", a level that the model has not seen adds its prior variance to a
        prediction, and nothing to its mean.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    params_, stderr_ : ndarray of shape (n_params,)
        The posterior's means and standard deviations, the intercept first.
    cov_ : ndarray of shape (n_params, n_params)
        The posterior's covariance.
    param_names_ : ndarray of shape (n_params,)
    coef_ : ndarray of shape (1, n_coefficients)
    intercept_ : ndarray of shape (1,)
    alpha_ : float or ndarray of shape (n_coefficients,)
        The prior precision: an array if `alpha` is an array or a dict.
    log_evidence_ : float
        The log probability of all the outcomes so far, given the model: Laplace's approximation,
        or the variational lower bound.
    classes_ : ndarray of shape (2,)
    n_obs_, n_dropped_ : int
        The rows used, and those left out as incomplete, over all updates.
    n_iter_ : ndarray of shape (1,)
    converged_ : bool
        Both of the last fit or update.
    n_features_in_, feature_names_in_, backend_
        As in `LinearRegression`.
    """

    predictive: str = "probit"
    alpha: Any = DEFAULT_ALPHA
    prior_mean: Any = 0.0
    intercept_alpha: float = 1e-4
    method: str = "laplace"
    forgetting: float = 1.0
    max_iter: int = 100
    tol: float = 1e-8
    unknown_levels: str = "prior"

    if TYPE_CHECKING:
        _fit: BayesianFit = field(init=False)
        stderr_: Floats = field(init=False)
        alpha_: float | Floats = field(init=False)
        log_evidence_: float = field(init=False)

    _has_frequency_weights = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> Self:
        """Find the posterior, starting from the prior.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
        y : array or str, optional
            Two classes; or, with `trials`, counts of successes. With a frame, this and each other
            row vector may be a column's name.
        sample_weight : array or str, optional
            How many times each row counts.
        offset : array or str, optional
            Added to the linear predictor.
        trials : array or str, optional
            The number of trials behind each count in y.

        Returns
        -------
        self
        """
        data, layout = self._read_checked(X, y, weights=sample_weight, offset=offset, trials=trials)
        check_classes(data, binary=True, each_present=trials is None)
        return self._begin(data, layout)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        steps: float = 1,
    ) -> Self:
        """Update with more rows, taking the last posterior as the prior.

        New levels join at their prior. The rows may all have the same outcome.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As in `fit`. An offset or trials that were given by name are read again.
        classes : array of shape (2,), optional
            Needed only if the first call sees a single label, and that is neither 0 nor 1.
        steps : float, default=1
            The time since the last update. The posterior first falls back towards the prior,
            keeping the share ``forgetting ** steps`` of what it has learned.

        Returns
        -------
        self
        """
        check_number("steps", steps)
        read = partial(self._read_checked, X, y, weights=sample_weight, offset=offset)
        if self.__sklearn_is_fitted__():
            self._check_unchanged("alpha", "prior_mean", "intercept_alpha")
            known = self._fit.schema
            trials = recall(known, X, "trials", trials)
            return self._update(*read(trials=trials, classes=classes, previous=known), steps)

        data, layout = read(trials=trials, classes=classes)
        seen = data.schema.classes
        if classes is None and seen is not None and seen.tolist() in ([0], [1]):
            data, layout = read(trials=trials, classes=np.arange(2).astype(seen.dtype))
        check_classes(data, binary=True, each_present=False)
        return self._begin(data, layout)

    @property
    def cov_(self) -> Floats:
        """The posterior covariance of `params_`."""
        fit = self._fit
        return fit.layout.public_covariance(fit.basis, fit.posterior.covariance)

    def conf_int(self, level: float = 0.95) -> Floats:
        """A credible interval for each coefficient, with equal tails.

        Parameters
        ----------
        level : float, default=0.95
            The posterior probability of each interval.

        Returns
        -------
        ndarray of shape (n_params, 2)
        """
        check_level(level)
        self._check_fitted()
        return interval(self.params_, self.stderr_, level, math.inf)

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """Posterior means, standard deviations and credible intervals, with the evidence.

        Parameters
        ----------
        level : float, default=0.95
            The posterior probability of each interval.
        exponentiate : bool, default=False
            Show odds ratios.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `to_dict()`.
        """
        tables = self._tables(level, exponentiate, tests=False)
        statistics = {
            "method": self._fit.parameters["method"],
            **({} if np.ndim(self.alpha_) else {"alpha": self.alpha_}),
            "log_evidence": self.log_evidence_,
            "n_iter": self.n_iter_[0],
            "converged": self.converged_,
        }
        note = "Estimates, standard errors and intervals describe the posterior."
        return self._summary("Bayesian logistic regression", tables, statistics, [note])

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> Any:
        """A credible interval for each row's probability of the second class.

        Parameters
        ----------
        X, offset
            As in `predict`.
        level : float, default=0.95
            The posterior probability of the interval, with equal tails.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains the columns `lower` and `upper` instead.
        """
        check_level(level)
        return self._predict(credible_limits(self._fit, level), X, ["lower", "upper"], offset)

    def sample_params(self, n_samples: int = 1, *, random_state: Any = None) -> Floats:
        """Draw `params_` from the posterior.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        ndarray of shape (n_samples, n_params)
        """
        draws = draw_coef(self._fit, n_samples, generator_of(random_state))
        return replace(self._fit, coef=draws).raw_coef()

    def sample_proba(
        self, X: Any, n_samples: int = 1, *, random_state: Any = None, offset: Any = None
    ) -> Any:
        """Each row's probability of the second class, under coefficients drawn from the posterior.

        The rows share each draw, as Thompson sampling needs. Each unseen level gets a draw of its
        own. Nothing is compiled, whatever the backend.

        Parameters
        ----------
        X, offset
            As in `predict`.
        n_samples : int, default=1
        random_state : int, Generator or RandomState, optional
            The same seed gives the same draws as in `sample_params`.

        Returns
        -------
        ndarray of shape (n_samples, n_rows)
            A LazyFrame gains the columns `sample_0`, `sample_1`, ... instead, and a Dask frame
            gives a frame of them.
        """
        runtime = Runtime("numpy", self.n_threads)
        result = draw_means(self._fit, runtime, X, offset, n_samples, generator_of(random_state))
        return result.T if hasattr(result, "dtype") else result  # frames keep a row for each row

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _rule(self, transform: Transform) -> PredictionRule:
        check_choice("predictive", self.predictive, _PREDICTIVES)
        if self.predictive == "map":
            return super()._rule(transform)
        return averaging(self._fit, self.predictive, transform)

    def _read_checked(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout]:
        check_number("intercept_alpha", self.intercept_alpha, positive=True)
        check_choice("method", self.method, _TYPICAL_PASSES)
        check_choice("predictive", self.predictive, _PREDICTIVES)
        check_number("forgetting", self.forgetting, positive=True)
        if self.forgetting > 1:
            raise ValueError(f"forgetting must be at most 1, not {self.forgetting!r}.")
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        if "previous" not in roles:
            roles["summary"] = GlmSurveySums(self._runtime, self.degree, LOGISTIC, has_totals=True)
        return self._read(X, y, LOGISTIC.distribution, all_levels=True, **roles)

    @contextmanager
    def _problem(
        self, data: Dataset, layout: Layout, basis: Basis, n_fits: int = 1
    ) -> Iterator[PosteriorProblem]:
        check_matrix_size(basis.size)
        work = n_fits * _TYPICAL_PASSES[self.method] * data.source.n_rows * row_work(basis)
        with self._runtime.engine(work, basis.size) as engine:
            yield PosteriorProblem(engine, data, layout, basis, self.max_iter, self.tol)

    def _begin(self, data: Dataset, layout: Layout) -> Self:
        basis, _ = first_basis(data, layout.degree, penalised=True)
        n_fits = _TYPICAL_FITS_TO_LEARN if isinstance(self.alpha, str) else 1
        with self._problem(data, layout, basis, n_fits) as problem:
            fit, alpha, warnings = first_fit(problem, self._parameters())
            draft = self._draft_posterior(fit, problem)
        if not hasattr(alpha, "keys") and not np.ndim(alpha):
            draft.alpha_ = float(alpha)
        return self._publish(draft, warnings)

    def _update(self, data: Dataset, layout: Layout, steps: float) -> Self:
        last = self._fit
        trials = {role: name for role, name in last.schema.columns.items() if role == "trials"}
        columns = {**trials, **layout.schema.columns}
        schema = replace(layout.schema, has_labels=last.schema.has_labels, columns=columns)
        layout = replace(layout, schema=schema)
        positions = layout.positions_of(last.layout)
        basis = continued_basis(last.basis, data, positions, penalised=True)
        with self._problem(data, layout, basis) as problem:
            fit, warnings = next_fit(problem, self._parameters(), last, positions, steps)
            draft = self._draft_posterior(fit, problem)
        draft.n_obs_ += self.n_obs_
        draft.n_dropped_ += self.n_dropped_
        draft.log_evidence_ += self.log_evidence_
        if not np.ndim(self.alpha_):
            draft.alpha_ = self.alpha_
        return self._publish(draft, warnings)

    def _draft_posterior(self, fit: BayesianFit, problem: PosteriorProblem) -> Self:
        layout, basis, posterior = fit.layout, fit.basis, fit.posterior
        draft = self._draft(fit, problem.data, problem.engine, fit.raw_coef()[0])
        draft.stderr_ = np.sqrt(layout.to_public(basis.variances_to_raw(posterior.covariance)))
        draft.alpha_ = layout.to_public(fit.prior.precision)[basis.intercept :].copy()
        draft.log_evidence_ = posterior.log_evidence
        draft.n_iter_, draft.converged_ = np.array([posterior.n_iter]), posterior.converged
        return draft
