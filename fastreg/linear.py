"""Least squares."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastreg._data import Dataset, Layout, Totals, counted_sample
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._families import LINEAR
from fastreg._inference import Summary
from fastreg._inference.distributions import joint_pvalue
from fastreg._inference.null_space import NullSpace, null_space_of_least_squares
from fastreg._models.base import split_params
from fastreg._models.frequentist import Frequentist, information_criteria
from fastreg._models.outcomes import Regressor
from fastreg._models.parameters import check_choice, check_matrix_size
from fastreg._solvers.coordinates import continued_basis
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.least_squares import (
    Earlier,
    LeastSquares,
    add_rows,
    effective_rank,
    fit_least_squares,
)
from fastreg._typing import Floats


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(Regressor, Frequentist):
    """Least squares, with standard errors.

    Ordinary data takes one pass. Badly conditioned data takes a few more, and keeps its digits.

    Parameters
    ----------
    alpha : float, default=0
        Adds ``alpha / 2 * ‖coef‖²`` to half the residual sum of squares. The intercept is left
        alone. A penalised fit has no standard errors.
    cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}, default="nonrobust"
        Classical standard errors; or ones that are robust to unequal variances, to correlation
        within the clusters given to `fit`, or to correlation between nearby rows (Newey-West).
    hac_lags : int, optional
        How many rows apart errors may be correlated. Required by "HAC".
    weight_kind : {"precision", "frequency"}, default="precision"
        Whether a weight is a row's inverse variance, or stands for that many equal rows.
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
    sigma_ : float
        The standard deviation of an error of weight 1.
    r2_, r2_adj_ : float
        R², and R² adjusted for the number of terms. Uncentred without an intercept.
    df_resid_ : float
        The observations, less the estimated coefficients (their effective number if penalised).
    log_likelihood_, aic_, bic_ : float
        Only without a penalty. Sigma counts as a parameter.
    n_iter_, converged_ : int, bool
        Always 1 and True.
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
    >>> from fastreg import LinearRegression
    >>> model = LinearRegression().fit([[0], [1], [2], [3]], [1, 3, 4, 8])
    >>> model.params_.round(3), model.stderr_.round(3)
    (array([0.7, 2.2]), array([0.794, 0.424]))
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
            The response. A formula, or batches of pairs, supply their own.
        sample_weight : array of shape (n_rows,) or str, optional
            Not negative; see `weight_kind`. A row of weight zero is as good as absent.
        offset : array of shape (n_rows,) or str, optional
            A known part of the mean.
        cluster : array of shape (n_rows,) or (n_rows, 2), str, or list of two, optional
            Labels of any type, in any row order, for ``cov_type="cluster"``.

        Returns
        -------
        self
        """
        data, layout = self._read_checked(
            X, y, LINEAR.distribution, cluster, weights=sample_weight, offset=offset
        )
        basis, sample = self._shifted_basis(data)
        check_matrix_size(basis.size)
        with self._running(data.source.n_rows * row_work(basis), basis.size) as engine:
            fit = fit_least_squares(engine, data, basis, sample, self._ridge(basis), layout.order)
            return self._publish(data, layout, engine, *fit)

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Add rows to the fit. The result is that of one fit to all the rows so far.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. Categorical columns may bring new levels.

        Returns
        -------
        self
        """
        if self.cov_type != "nonrobust":
            raise ValueError(
                f"partial_fit cannot give cov_type={self.cov_type!r}: robust errors need every "
                "row's residual at the final coefficients, and earlier rows are not kept. Fit "
                'with cov_type="nonrobust", then pass all the rows to with_covariance.'
            )
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, offset=offset)
        self._check_unchanged("alpha", "weight_kind")
        data, layout = self._read_checked(
            X,
            y,
            LINEAR.distribution,
            weights=sample_weight,
            offset=offset,
            previous=self._layout.schema,
        )
        positions = layout.positions_of(self._layout)
        basis = continued_basis(self._basis, data, positions, self._is_penalised())
        check_matrix_size(basis.size)
        earlier = Earlier(self._solution, self._totals.weight, self.alpha, positions)
        sample = counted_sample(data)
        with self._running(data.source.n_rows * row_work(basis), basis.size) as engine:
            fit = add_rows(engine, data, basis, sample, earlier, layout.order)
            data = replace(data, totals=self._totals.merge(data.totals))
            return self._publish(data, layout, engine, *fit, self._space())

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """The table of coefficients, with the fit's statistics and warnings.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Show exp(coefficient) and its interval, as suits a logarithm as the response.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `to_dict()`.
        """
        tables = self._tables(level, exponentiate, None)
        statistics = self._statistics("r2", "r2_adj", "sigma")
        statistics |= self._overall_test()
        return self._summary("Linear regression", statistics, tables, self._covariance_notes())

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        kind: str = "prediction",
        sample_weight: Any = None,
        offset: Any = None,
    ) -> Any:
        """An interval for each row's y, or for its mean.

        Parameters
        ----------
        X, offset
            As in `predict`.
        level : float, default=0.95
            The probability that an interval covers.
        kind : {"prediction", "confidence"}, default="prediction"
            For a new y, whose error is taken to be normal with standard deviation `sigma_` under
            every `cov_type`; or for the mean of y.
        sample_weight : array of shape (n_rows,) or str, optional
            The new rows' precisions. A prediction interval needs them if the fit had precisions.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains the columns `lower` and `upper` instead, and Dask input stays lazy.
        """
        self._require_inference("predict_interval")
        check_choice("kind", kind, ("prediction", "confidence"))
        if kind == "confidence":
            return self._intervals(X, level, offset=offset)
        if self._settings["weight_kind"] == "frequency":
            sample_weight = None  # it counts rows, and says nothing of one row's error
        elif sample_weight is None and self._totals.weighted:
            raise ValueError(
                "The fit had precision weights, so a new row's variance depends on its weight: "
                'pass sample_weight, or ask for kind="confidence".'
            )
        return self._intervals(X, level, noise=self.sigma_**2, weights=sample_weight, offset=offset)

    @property
    def _estimate(self) -> Estimate:
        return self._solution.estimate  # type: ignore[no-any-return]

    @property
    def _loss(self) -> float:
        return float(self._solution.rss) / 2

    def _classical(self) -> Floats:
        return float(self.sigma_**2) * super()._classical()

    def _degrees_of_freedom(self) -> float:
        counts = vars(self).get("_n_clusters")
        return float(min(counts) - 1 if counts else self.df_resid_)

    def _overall_test(self) -> dict[str, float]:
        """The F test that every slope is zero, where there is one."""
        fit, first = self._solution, int(self._basis.intercept)
        n_slopes, df = fit.estimate.rank - first, self._degrees_of_freedom()
        if self._why_no_inference() or n_slopes < 1 or not (df > 0 and fit.rss and fit.tss):
            return {}
        if self._sandwich is None:
            statistic = max(fit.tss - fit.rss, 0.0) / n_slopes / self.sigma_**2
        else:
            slopes = first + np.flatnonzero(~np.isnan(self.cov_.diagonal()[first:]))
            if np.isnan(self.stderr_[slopes]).any():
                return {}
            try:
                statistic = self._test(slopes, None, np.zeros(n_slopes)).statistic
            except np.linalg.LinAlgError:  # too few clusters for so many slopes
                return {}
        return {"f_statistic": statistic, "f_pvalue": joint_pvalue(statistic, n_slopes, df)}

    def _publish(
        self,
        data: Dataset,
        layout: Layout,
        engine: Engine,
        fit: LeastSquares,
        inverse: Floats,
        earlier: NullSpace | None = None,
    ) -> Self:
        estimate, n_obs = fit.estimate, self._count(data.totals)
        df_resid = n_obs - effective_rank(estimate, inverse, self.alpha)
        variance = fit.rss / df_resid if df_resid > 0 else math.nan
        if variance > 0 and not self.alpha:
            _check_range(variance, inverse.diagonal()[estimate.active])
        classical = partial(np.multiply, variance, inverse, out=inverse)
        weight = data.totals.weight
        space = partial(null_space_of_least_squares, engine, data.source, fit, weight, earlier)
        attributes, notes = self._estimate_attributes(
            data,
            layout,
            engine,
            estimate,
            LINEAR,
            classical,
            np.zeros(1, dtype=bool),
            space,
        )
        params = layout.to_public(fit.params)
        attributes["intercept_"], attributes["coef_"] = split_params(params, data.schema.intercept)
        r2 = 1 - fit.rss / fit.tss if fit.tss else math.nan
        attributes |= {
            "_solution": fit,
            "params_": params,
            "n_iter_": 1,
            "converged_": True,
            "sigma_": math.sqrt(variance),
            "df_resid_": df_resid,
            "r2_": r2,
            "r2_adj_": (
                1 - variance / fit.tss * (n_obs - data.schema.intercept) if fit.tss else math.nan
            ),
        }
        if not self.alpha:
            log_likelihood = self._log_likelihood(fit.rss, data.totals)
            attributes |= information_criteria(log_likelihood, estimate.rank + 1, n_obs)
        return self._commit(attributes, notes)

    def _log_likelihood(self, rss: float, totals: Totals) -> float:
        n_obs = self._count(totals)
        if not rss:
            return math.inf
        log_precision = totals.log_weight if self.weight_kind == "precision" else 0.0
        return (log_precision - n_obs * (math.log(2 * math.pi * rss / n_obs) + 1)) / 2


def _check_range(variance: float, factors: Floats) -> None:
    if (np.abs(math.log10(variance) + np.log10(factors)) > 300).any():
        raise ValueError(
            "y and a column are in units so far apart that the variance of its coefficient is "
            "outside the range of float64. Rescale them."
        )
