"""The base class of Bayesian estimators: their priors, updates, intervals and draws."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._base import Model, NoInferenceError
from fastreg._bayes.draws import draw_coef, draw_means
from fastreg._bayes.laplace import Posterior, PosteriorProblem
from fastreg._bayes.mean_field import Outcome
from fastreg._bayes.prediction import PosteriorFit
from fastreg._bayes.prior import DEFAULT_ALPHA
from fastreg._data import Basis, Dataset, Layout
from fastreg._engine import Runtime, row_work
from fastreg._inference import Summary
from fastreg._inference.contrast import Contrast, contrast_of, posterior_estimates
from fastreg._inference.distributions import interval
from fastreg._mean_base import Classifier
from fastreg._parameters import (
    MAX_COEFFICIENTS,
    check_level,
    check_matrix_size,
    check_number,
    generator_of,
)
from fastreg._typing import Floats


def _stderr(model: "PosteriorModel") -> Floats:
    fit = model._fit
    return np.sqrt(fit.layout.to_public(fit.raw_variances()) * model._noise_variance)


def _alpha(model: "PosteriorModel") -> Floats:
    fit = model._fit
    return fit.layout.to_public(fit.prior_precision())[fit.basis.intercept :].copy()


@dataclass(kw_only=True, repr=False, eq=False)
class PosteriorModel(Model):
    """A model whose `params_`, `stderr_` and `cov_` describe a posterior."""

    alpha: Any = DEFAULT_ALPHA
    prior_mean: Any = 0.0
    forgetting: float = 1.0

    if TYPE_CHECKING:
        _fit: PosteriorFit = field(init=False)
        stderr_: Floats = field(init=False)
        alpha_: float | Floats = field(init=False)
        log_evidence_: float = field(init=False)

    _DERIVED = Model._DERIVED | {"stderr_": _stderr, "alpha_": _alpha}
    _has_frequency_weights = True

    @property
    def cov_(self) -> Floats:
        """The posterior covariance of `params_`."""
        self._require_inference("cov_")
        fit = self._fit
        covariance = fit.layout.public_covariance(fit.basis, fit.covariance())
        return np.multiply(covariance, self._noise_variance, out=covariance, where=covariance != 0)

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
        return interval(self.params_, self.stderr_, level, self._fit.df)

    def contrast(
        self, combination: Any, *, level: float = 0.95, exponentiate: bool = False
    ) -> Contrast:
        """The posterior of linear combinations of the coefficients, such as two levels' difference.

        Parameters
        ----------
        combination, level, exponentiate
            As in `LinearRegression.contrast`.

        Returns
        -------
        Contrast
            With `estimate`, `stderr`, and the credible limits `lower` and `upper`.
        """
        fit, options = self._fit, self._table_options(level, exponentiate)

        def variances(rows: Floats) -> Floats:
            return fit.variances_of(rows) * self._noise_variance

        found = posterior_estimates(fit, self.params_, self.stderr_, variances, combination)
        return contrast_of(fit, found, [""], tests=False, **options)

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
        fit = self._fit
        draws = draw_coef(fit, n_samples, generator_of(random_state))
        return fit.layout.to_public(fit.basis.to_raw(draws.T).T)

    @property
    def _noise_variance(self) -> float:
        return self._fit.noise.variance if self._fit.noise else 1.0

    def _require_inference(self, name: str) -> None:
        self._check_fitted()
        if name == "cov_" and (size := self._fit.basis.size) > MAX_COEFFICIENTS:
            raise NoInferenceError(
                f"There is no cov_ for {size:,} coefficients: the limit is {MAX_COEFFICIENTS:,}. "
                "stderr_ has the roots of its diagonal."
            )

    def _sample_means(self, X: Any, n_samples: int, random_state: Any, **roles: Any) -> Any:
        runtime, generator = Runtime("numpy", self.n_threads), generator_of(random_state)
        result = draw_means(self._fit, runtime, X, n_samples, generator, **roles)
        return result.T if hasattr(result, "dtype") else result  # frames keep a row for each row

    def _posterior_summary(
        self,
        title: str,
        level: float,
        exponentiate: bool,
        terms: Any,
        first: dict[str, Any],
        last: dict[str, Any],
    ) -> Summary:
        tables = self._tables(level, exponentiate, terms, tests=False)
        alpha = {} if np.ndim(self.alpha_) else {"alpha": self.alpha_}
        statistics = first | alpha | {"log_evidence": self.log_evidence_} | last
        note = "Estimates, standard errors and intervals describe the posterior."
        return self._summary(title, tables, statistics, [note])

    def _check_forgetting(self) -> None:
        check_number("forgetting", self.forgetting, positive=True)
        if self.forgetting > 1:
            raise ValueError(f"forgetting must be at most 1, not {self.forgetting!r}.")

    @contextmanager
    def _problem(
        self, data: Dataset, layout: Layout, basis: Basis, n_passes: int, *limits: Any
    ) -> Iterator[PosteriorProblem]:
        """For a full covariance. `limits` are `max_iter` and `tol`."""
        check_matrix_size(basis.size)
        work = n_passes * data.source.n_rows * row_work(basis)
        with self._runtime.engine(work, basis.size) as engine:
            yield PosteriorProblem(engine, data, layout, basis, *limits)

    def _draft_posterior(
        self, fit: PosteriorFit, problem: PosteriorProblem, found: Posterior | Outcome, alpha: Any
    ) -> Self:
        """Results that would cost more than the update are worked out when they are read."""
        is_lazy = not isinstance(found, Posterior) or found.of_few_rows
        draft = self._draft(fit, problem.data, problem.engine, None if is_lazy else fit.params())
        if alpha is not None and not hasattr(alpha, "keys") and not np.ndim(alpha):
            draft.alpha_ = float(alpha)
        draft.log_evidence_, draft.converged_ = found.log_evidence, found.converged
        draft.n_iter_ = np.array([found.n_iter]) if isinstance(self, Classifier) else found.n_iter
        return draft

    def _draft_update(
        self, fit: PosteriorFit, problem: PosteriorProblem, found: Posterior | Outcome
    ) -> Self:
        # An array has an entry for any new level too, so it is derived anew.
        draft = self._draft_posterior(fit, problem, found, vars(self).get("alpha_"))
        draft.n_obs_ += self.n_obs_
        draft.n_dropped_ += self.n_dropped_
        return draft
