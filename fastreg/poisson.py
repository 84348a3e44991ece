"""Poisson regression."""

from dataclasses import dataclass
from typing import Any, Self

from fastreg._data import Dataset, Layout
from fastreg._families import POISSON, Family
from fastreg._glm_base import GeneralizedLinearModel
from fastreg._mean_base import Regressor
from fastreg._parameters import check_counts
from fastreg._solvers.survey_glm import GlmSurveySums


@dataclass(kw_only=True, repr=False, eq=False)
class PoissonRegression(Regressor, GeneralizedLinearModel):
    """Regression of counts with a log link, with standard errors.

    Classical errors take the variance to equal the mean. Where counts vary more, as they often do,
    use a robust `cov_type`; y then need not be whole.

    Parameters
    ----------
    alpha : float, default=0
        Adds ``alpha / 2 * ‖coef‖²`` to the summed negative log-likelihood. The intercept is left
        alone. A penalised fit has no standard errors.
    l1_ratio, standardize, penalty_factor
        Make the penalty a lasso or an elastic net, as in `LinearRegression`.
    absorb : str, int, list or array, optional
        Factors whose effects are fitted but not listed, as in `LinearRegression`.
    cov_type, hac_lags, weight_kind
        Its standard errors and weights, as in `LinearRegression`.
    max_iter : int, default=100
        The most Newton iterations.
    tol : float, default=1e-8
        The fit stops when a step changes the linear predictor by less, in root mean square.
    fit_intercept, degree, formula, categorical_features, missing, unknown_levels
        The model's terms, as in `LinearRegression`.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    params_, param_names_ : ndarray of shape (n_params,)
        The coefficients and their names, the intercept first.
    coef_ : ndarray of shape (n_terms,)
    intercept_ : float
    stderr_, pvalues_ : ndarray of shape (n_params,)
        Only without a penalty, as is `cov_`.
    cov_ : ndarray of shape (n_params, n_params)
    deviance_, null_deviance_ : float
        Of the model, and of the intercept and offset alone.
    log_likelihood_, aic_, bic_, df_resid_ : float
        Only without a penalty.
    absorbed_ : dict
        Only with absorbed effects: each factor's `levels` and `effects`.
    separated_ : list of str
        The columns whose coefficients have no finite optimum, and so no standard error.
    converged_ : bool
    n_iter_ : int
    aliased_, n_obs_, n_dropped_, n_features_in_, feature_names_in_, backend_
        As in `LinearRegression`.

    Examples
    --------
    >>> from fastreg import PoissonRegression
    >>> model = PoissonRegression().fit([[0], [0], [1], [1]], [1, 3, 7, 9])
    >>> model.predict([[0], [1]]).round(3)
    array([2., 8.])
    """

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, sample_weight, cluster
            As in `LinearRegression.fit`. With a frame, each row vector may be a column's name.
        y : array of shape (n_rows,) or str, optional
            The counts. A formula, or batches of pairs, supply their own.
        offset : array of shape (n_rows,) or str, optional
            The logarithm of each row's exposure.

        Returns
        -------
        self
        """
        roles = {"weights": sample_weight, "offset": offset, "cluster": cluster}
        if self._absorbs:
            return self._fit_absorbed(X, y, **roles)
        if self._is_elastic_net:
            return self._fit_elastic_net(X, y, **roles)
        sums = GlmSurveySums(self._runtime, self.degree, POISSON)
        return self._fit_family(*self._prepare(X, y, summary=sums, **roles))

    def _prepare(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout, Family]:
        data, layout = self._read_checked(X, y, POISSON, **roles)
        check_counts(data)
        return data, layout, POISSON

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
