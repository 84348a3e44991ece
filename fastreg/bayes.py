"""Bayesian logistic regression: a Gaussian posterior to predict from, update and sample."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastreg._bayes.averages import AVERAGES
from fastreg._bayes.diagonal import DiagonalFit, first_diagonal, next_diagonal
from fastreg._bayes.laplace import PosteriorProblem
from fastreg._bayes.mean_field import NODE_WORK
from fastreg._bayes.prediction import averaging, credible_limits
from fastreg._bayes.updating import first_fit, next_fit, unconverged
from fastreg._data import Basis, Dataset, Layout, Schema, recall
from fastreg._engine import row_work
from fastreg._families import LOGISTIC
from fastreg._inference import Summary
from fastreg._inference.prediction import Rule, Transform
from fastreg._mean_base import Classifier
from fastreg._parameters import (
    check_choice,
    check_classes,
    check_integer,
    check_level,
    check_number,
    checked_raw_basis,
)
from fastreg._posterior_base import PosteriorModel
from fastreg._solvers.coordinates import continued_basis, first_basis
from fastreg._solvers.survey_glm import GlmSurveySums

_TYPICAL_PASSES = {"laplace": 6, "variational": 30}
_TYPICAL_DIAGONAL_PASSES = 10
_TYPICAL_FITS_TO_LEARN = 3  # alpha="auto"
_PREDICTIVES = (*AVERAGES, "map")


@dataclass(kw_only=True, repr=False, eq=False)
class BayesianLogisticRegression(Classifier, PosteriorModel):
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
        The prior precision of the linear predictor at the first data's column means. With a
        diagonal covariance, that point has no level.
    method : {"laplace", "variational"}, default="laplace"
        A Gaussian at the mode, or the one that maximises Jaakkola and Jordan's bound.
    covariance : {"full", "diagonal"}, default="full"
        "diagonal" keeps a mean and a variance for each coefficient, so there may be millions, and
        an update costs its non-zeros. It is mean-field variational Bayes, whatever `method` says,
        and is overconfident where columns are correlated. Its prior lets no term move the log odds
        by much more than 4, whatever `alpha` and `intercept_alpha` allow.
    predictive : {"probit", "quadrature", "map"}, default="probit"
        How probabilities are averaged over the posterior: in closed form, approximately; by
        numerical integration; or not at all. It can be changed without fitting again.
    forgetting : float, default=1.0
        The share of what it has learned that the model keeps at each step of `partial_fit`.
    max_iter : int, default=100
        The most iterations of one solve. With a diagonal covariance, each has ten cheap steps.
    tol : float, default=1e-8
        Stop when a step would change the linear predictor by less, in root mean square.
    class_weight : dict or "balanced", optional
        As in `LogisticRegression`. `partial_fit` needs a dict.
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
        The posterior's covariance, for up to 20,000 coefficients.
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
    intercept_alpha: float = 1e-4
    method: str = "laplace"
    covariance: str = "full"
    max_iter: int = 100
    tol: float = 1e-8
    unknown_levels: str = "prior"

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
        self._check_class_weight_of_update()
        read = partial(self._read_checked, X, y, weights=sample_weight, offset=offset)
        if self.__sklearn_is_fitted__():
            self._check_unchanged("alpha", "prior_mean", "intercept_alpha", "covariance")
            known = self._fit.schema
            trials = recall(known, X, "trials", trials)
            return self._update(*read(trials=trials, classes=classes, previous=known), steps)

        data, layout = read(trials=trials, classes=classes)
        seen = data.schema.classes
        if classes is None and seen is not None and seen.tolist() in ([0], [1]):
            data, layout = read(trials=trials, classes=np.arange(2).astype(seen.dtype))
        check_classes(data, binary=True, each_present=False)
        return self._begin(data, layout)

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """Posterior means, standard deviations and credible intervals, with the evidence.

        Parameters
        ----------
        level : float, default=0.95
            The posterior probability of each interval.
        exponentiate : bool, default=False
            Show odds ratios.
        terms : str or list of str, optional
            Show only these coefficients, terms or variables.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        is_full = self._fit.parameters["covariance"] == "full"
        method = (
            {"method": self._fit.parameters["method"]} if is_full else {"covariance": "diagonal"}
        )
        search = {"n_iter": self.n_iter_[0], "converged": self.converged_}
        title = "Bayesian logistic regression"
        return self._posterior_summary(title, level, exponentiate, terms, method, search)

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

    def sample_proba(
        self,
        X: Any,
        n_samples: int = 1,
        *,
        random_state: Any = None,
        offset: Any = None,
        group: Any = None,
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
            Without `group`, the same seed gives the same draws as in `sample_params`.
        group : array or str, optional
            The request that each row belongs to. Each request then gets draws of its own.

        Returns
        -------
        ndarray of shape (n_samples, n_rows)
            A LazyFrame gains the columns `sample_0`, `sample_1`, ... instead, and a Dask frame
            gives a frame of them.
        """
        return self._sample_means(X, n_samples, random_state, offset=offset, group=group)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _rule(self, transform: Transform) -> Rule:
        check_choice("predictive", self.predictive, _PREDICTIVES)
        if self.predictive == "map":
            return super()._rule(transform)
        return averaging(self._fit, self.predictive, transform)

    def _read_checked(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout]:
        check_number("intercept_alpha", self.intercept_alpha, positive=True)
        check_choice("method", self.method, _TYPICAL_PASSES)
        check_choice("predictive", self.predictive, _PREDICTIVES)
        check_choice("covariance", self.covariance, ("full", "diagonal"))
        self._check_forgetting()
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        if "previous" not in roles and self.covariance == "full":
            roles["summary"] = GlmSurveySums(self._runtime, self.degree, LOGISTIC, has_totals=True)
        return self._read(X, y, LOGISTIC.distribution, all_levels=True, **roles)

    def _begin(self, data: Dataset, layout: Layout) -> Self:
        parameters = self._parameters()
        n_fits = _TYPICAL_FITS_TO_LEARN if isinstance(self.alpha, str) else 1
        if self.covariance == "diagonal":
            basis = checked_raw_basis(data, layout)
            with self._diagonal_problem(data, layout, basis) as problem:
                diagonal, found, alpha, warnings = first_diagonal(problem, parameters)
            warnings += [unconverged(found.n_iter)] * (not found.converged)
            return self._publish(self._draft_posterior(diagonal, problem, found, alpha), warnings)
        basis, _ = first_basis(data, layout.degree, penalised=True)
        n_passes = n_fits * _TYPICAL_PASSES[self.method]
        with self._problem(data, layout, basis, n_passes, self.max_iter, self.tol) as problem:
            fit, alpha, warnings = first_fit(problem, parameters)
            draft = self._draft_posterior(fit, problem, fit.posterior, alpha)
        return self._publish(draft, warnings)

    def _update(self, data: Dataset, layout: Layout, steps: float) -> Self:
        last, parameters = self._fit, self._parameters()
        layout = _continued(last.schema, layout)
        if isinstance(last, DiagonalFit):
            basis = replace(last.basis, n_sparse=layout.schema.design.n_sparse)
            with self._diagonal_problem(data, layout, basis, self.n_obs_) as problem:
                diagonal, found = next_diagonal(problem, parameters, last, steps)
            draft = self._draft_update(diagonal, problem, found)
            warnings = [] if found.converged else [unconverged(found.n_iter)]
        else:
            positions, n_passes = layout.positions_of(last.layout), _TYPICAL_PASSES[self.method]
            basis = continued_basis(last.basis, data, positions, penalised=True)
            with self._problem(data, layout, basis, n_passes, self.max_iter, self.tol) as problem:
                fit, warnings = next_fit(problem, parameters, last, positions, steps)
                draft = self._draft_update(fit, problem, fit.posterior)
        draft.log_evidence_ += self.log_evidence_
        return self._publish(draft, warnings)

    @contextmanager
    def _diagonal_problem(
        self, data: Dataset, layout: Layout, basis: Basis, n_earlier: float = 0
    ) -> Iterator[PosteriorProblem]:
        """Once the rows so far would have repaid loading the compiled kernels, they are used."""
        work = _TYPICAL_DIAGONAL_PASSES * (NODE_WORK + 2 * row_work(basis, hessian=False))
        now, earlier = data.source.n_rows * work, n_earlier * work
        with self._runtime.engine(now, interpreted=earlier) as engine:
            yield PosteriorProblem(engine, data, layout, basis, self.max_iter, self.tol)


def _continued(last: Schema, layout: Layout) -> Layout:
    """An update's layout, which reads y as the first fit did, and any trials by their name."""
    trials = {role: name for role, name in last.columns.items() if role == "trials"}
    if not trials and last.has_labels == layout.schema.has_labels:
        return layout
    columns = {**trials, **layout.schema.columns}
    return Layout(
        replace(layout.schema, has_labels=last.has_labels, columns=columns), layout.degree
    )
