"""Bayesian linear regression: an exact posterior to predict from, update and sample."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from fastreg._bayes.conjugate import first_conjugate, next_conjugate
from fastreg._bayes.fitted import BayesianFit
from fastreg._bayes.prediction import credible_limits
from fastreg._data import Dataset, Layout
from fastreg._families import LINEAR
from fastreg._inference import Summary
from fastreg._mean_base import Regressor
from fastreg._parameters import check_choice, check_level, check_matrix_size, check_number
from fastreg._posterior_base import PosteriorModel
from fastreg._solvers.coordinates import continued_basis, first_basis
from fastreg._solvers.survey_sums import SurveySums, surveyed_point


@dataclass(kw_only=True, repr=False, eq=False)
class BayesianLinearRegression(Regressor, PosteriorModel):
    """Linear regression with a Gaussian prior and an unknown noise variance, σ².

    The prior scales with σ, whose logarithm has a flat prior. So the posterior is exact
    (normal-inverse-gamma), and its mean is the ridge fit with the same `alpha`.

    Parameters
    ----------
    alpha : float, array, dict or "auto", default=0.1
        σ² over the prior variance of every coefficient but the intercept, in the forms that
        `BayesianLogisticRegression` takes. "auto" learns one value from the first data.
    prior_mean : float, array or dict, default=0
        As in `BayesianLogisticRegression`.
    intercept_alpha : float, default=0
        The same ratio for the mean of y at the first data's column means. Zero is a flat prior,
        under which the origin of y does not matter.
    forgetting : float, default=1.0
        The share of each earlier row's weight that is kept at each step of `partial_fit`.
    fit_intercept, degree, formula, categorical_features, missing, unknown_levels
        The model's terms, as in `BayesianLogisticRegression`.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    params_, stderr_ : ndarray of shape (n_params,)
        The centres and scales of the posterior, which is Student's t. The intercept is first.
    cov_ : ndarray of shape (n_params, n_params)
        Its scale matrix. Its covariance is ``df_resid_ / (df_resid_ - 2)`` times that.
    sigma_, df_resid_ : float
        The estimate of σ, and the degrees of freedom. Until y has varied, `sigma_` is infinite.
    log_evidence_ : float
        The log density of all the outcomes so far, at the weights that forgetting has left them.
    coef_ : ndarray of shape (n_coefficients,)
    intercept_ : float
    n_iter_, converged_ : int, bool
        Always 1 and True.
    param_names_, alpha_, n_obs_, n_dropped_, n_features_in_, feature_names_in_, backend_
        As in `BayesianLogisticRegression`.

    Examples
    --------
    >>> model = BayesianLinearRegression(alpha=1).fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.partial_fit([[4]], [9]).params_.round(3)
    array([1.182, 1.909])
    """

    intercept_alpha: float = 0.0
    unknown_levels: str = "prior"

    if TYPE_CHECKING:
        _fit: BayesianFit = field(init=False)
        sigma_: float = field(init=False)
        df_resid_: float = field(init=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Find the posterior, starting from the prior.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
        y : array or str, optional
            With a frame, this and each other row vector may be a column's name.
        sample_weight : array or str, optional
            How many times each row counts.
        offset : array or str, optional
            A known part of the mean.

        Returns
        -------
        self
        """
        sums = SurveySums(self._runtime, self.degree)
        data, layout = self._read_checked(X, y, weights=sample_weight, offset=offset, summary=sums)
        basis, sample = first_basis(data, layout.degree, penalised=True)
        check_matrix_size(basis.size)
        basis, surveyed = surveyed_point(data, basis, sample)
        with self._problem(data, layout, basis, 1) as problem:
            fit, alpha, warnings = first_conjugate(problem, self._parameters(), sample, surveyed)
            draft = self._draft_posterior(fit, problem, fit.posterior, alpha)
        return self._publish(draft._with_noise(), warnings)

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        steps: float = 1,
    ) -> Self:
        """Update with more rows. Without forgetting, that equals one fit of all the rows.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. New levels join at their prior.
        steps : float, default=1
            The time since the last update. Earlier rows keep the share ``forgetting ** steps`` of
            their weight.

        Returns
        -------
        self
        """
        check_number("steps", steps)
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, offset=offset)
        self._check_unchanged("alpha", "prior_mean", "intercept_alpha")
        last, roles = self._fit, {"weights": sample_weight, "offset": offset}
        data, layout = self._read_checked(X, y, previous=last.schema, **roles)
        positions = layout.positions_of(last.layout)
        basis = continued_basis(last.basis, data, positions, penalised=True)
        with self._problem(data, layout, basis, 1) as problem:
            fit, warnings = next_conjugate(problem, self._parameters(), last, positions, steps)
            draft = self._draft_update(fit, problem, fit.posterior)
        return self._publish(draft._with_noise(), warnings)

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """Posterior means, scales and credible intervals, with the evidence.

        Parameters
        ----------
        level : float, default=0.95
            The posterior probability of each interval.
        exponentiate : bool, default=False
            Show exp(coefficient) and its interval, as suits a logarithm as the response.
        terms : str or list of str, optional
            Show only these coefficients, terms or variables.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        self._check_fitted()
        noise = {"sigma": self.sigma_, "df_resid": self.df_resid_}
        return self._posterior_summary(
            "Bayesian linear regression", level, exponentiate, terms, noise, {}
        )

    def predict_interval(
        self, X: Any, level: float = 0.95, *, kind: str = "prediction", offset: Any = None
    ) -> Any:
        """A credible interval for each row's y, or for its mean.

        Parameters
        ----------
        X, offset
            As in `predict`.
        level : float, default=0.95
            The posterior probability of the interval, with equal tails.
        kind : {"prediction", "confidence"}, default="prediction"
            For a new y, or for the mean of y.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains the columns `lower` and `upper` instead.
        """
        check_level(level)
        check_choice("kind", kind, ("prediction", "confidence"))
        rule = credible_limits(self._fit, level, with_noise=kind == "prediction")
        return self._predict(rule, X, ["lower", "upper"], offset)

    def sample_mean(
        self,
        X: Any,
        n_samples: int = 1,
        *,
        random_state: Any = None,
        offset: Any = None,
        group: Any = None,
    ) -> Any:
        """Each row's mean of y, under coefficients drawn from the posterior.

        Parameters
        ----------
        X, n_samples, random_state, offset, group
            As in `BayesianLogisticRegression.sample_proba`.

        Returns
        -------
        ndarray of shape (n_samples, n_rows)
            A LazyFrame gains the columns `sample_0`, `sample_1`, ... instead.
        """
        return self._sample_means(X, n_samples, random_state, offset=offset, group=group)

    def _read_checked(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout]:
        check_number("intercept_alpha", self.intercept_alpha)
        self._check_forgetting()
        return self._read(X, y, LINEAR.distribution, all_levels=True, **roles)

    def _with_noise(self) -> Self:
        self.sigma_, self.df_resid_ = math.sqrt(self._noise_variance), self._fit.df
        return self
