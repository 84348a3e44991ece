"""Poisson regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

from fastreg._base import GeneralizedLinearModel, Regressor
from fastreg._families import POISSON
from fastreg._parameters import check_counts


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
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default="nonrobust"
        Classical standard errors; or ones that are robust to unequal variances, to correlation
        within the clusters given to `fit`, or to correlation between nearby rows (Newey-West).
    hac_lags : int, optional
        How many rows apart errors may be correlated. Required by "HAC".
    weight_kind : {"precision", "frequency"}, default="precision"
        Whether a weight is a row's inverse variance, or stands for that many equal rows.
    max_iter : int, default=100
        The most Newton iterations.
    tol : float, default=1e-8
        The fit stops when a step changes the linear predictor by less, in root mean square.
    fit_intercept : bool, default=True
        Whether to add a constant term, named "Intercept".
    degree : int, default=1
        The degree of the polynomial terms of the numeric columns. Not with a formula or sparse X.
    formula : str, optional
        Such as ``"y ~ x * C(g)"``, for a frame.
    categorical_features : list or dict, optional
        Further columns to treat as categorical, or a dict from column to reference level.
    missing : {"raise", "drop"}, default="raise"
        What to do with a row that lacks a value.
    unknown_levels : {"raise", "prior"}, default="raise"
        Whether a level that the fit did not see is an error, or adds nothing to a prediction.
    backend : {"auto", "numba", "numpy"}, default="auto"
        "auto" uses NumPy where the work is too small to repay loading the compiled kernels.
    n_threads : int, optional
        All usable cores by default. The results do not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.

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
    separated_ : list of str
        The columns whose coefficients have no finite optimum, and so no standard error.
    converged_ : bool
    n_iter_ : int
    aliased_ : list of str
        The columns left out as constant or collinear: coefficient 0, standard error NaN.
    n_obs_, n_dropped_ : int
        The rows of positive weight (or the sum of frequency weights), and the incomplete rows.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had named columns.
    backend_ : str
        The backend that was used.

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
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            The predictors, of shape (n_rows, n_columns). With a frame, each argument below may be
            a column's name; without a formula, every other column is a predictor.
        y : array of shape (n_rows,) or str, optional
            The counts. A formula, or batches of pairs, supply their own.
        sample_weight : array of shape (n_rows,) or str, optional
            Not negative; see `weight_kind`. A row of weight zero is as good as absent.
        offset : array of shape (n_rows,) or str, optional
            The logarithm of each row's exposure.
        cluster : array of shape (n_rows,) or (n_rows, 2), str, or list of two, optional
            Labels of any type, in any row order, for ``cov_type="cluster"``.

        Returns
        -------
        self
        """
        data, layout = self._read_checked(
            X, y, POISSON, weights=sample_weight, offset=offset, cluster=cluster
        )
        check_counts(data)
        return self._fit_family(data, layout, POISSON)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
