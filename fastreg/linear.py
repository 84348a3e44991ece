"""Least squares."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from sklearn.utils.metaestimators import available_if

from fastreg._absorb_base import ABSORBED_UPDATE
from fastreg._data import Dataset, Layout, counted_sample
from fastreg._elastic_net.fitted import ElasticNetFit, Result
from fastreg._engine import row_work
from fastreg._families import LINEAR, Family
from fastreg._fit import LeastSquaresFit
from fastreg._inference import Summary
from fastreg._inference.covariance import summary_notes, uncentred_notes
from fastreg._inference.prediction import predict_interval
from fastreg._inference.wald import overall_test
from fastreg._mean_base import Regressor
from fastreg._outcomes.fitted import (
    OutcomesSummary,
    mean_r_squared,
    prediction_rule,
)
from fastreg._outcomes.reading import (
    as_outcomes,
    read_outcomes,
)
from fastreg._outcomes_base import ManyOutcomesModel
from fastreg._parameters import check_choice, check_matrix_size
from fastreg._solvers.coordinates import continued_basis
from fastreg._solvers.least_squares import (
    Earlier,
    add_rows,
)
from fastreg._solvers.survey_sums import SurveySums, surveyed_point


@dataclass(kw_only=True, repr=False, eq=False)
class LinearRegression(Regressor, ManyOutcomesModel):
    """Least squares, with standard errors.

    Ordinary data takes one pass. Badly conditioned data takes a few more, and keeps its digits.

    Many outcomes share their passes. Then `params_`, `coef_`, `intercept_`, `stderr_`, `pvalues_`,
    `cov_`, `sigma_`, R² and the likelihood's results gain a first axis, over the outcomes; and
    `wald_test`, `contrast`, `predict_interval` and `marginal_effects` return a list, of each one's
    result.

    Parameters
    ----------
    alpha : float, default=0
        Adds ``alpha / 2 * ‖coef‖²`` to half the residual sum of squares. The intercept is left
        alone. A penalised fit has no standard errors.
    l1_ratio : float, default=0
        From 0, the ridge, to 1, the lasso. The penalty is then
        ``alpha * Σ f * (l1_ratio * |s * coef| + (1 - l1_ratio) / 2 * (s * coef)²)``.
    standardize : bool, default=False
        Whether s is each term's weighted standard deviation, or 1. `coef_` keeps its units.
    penalty_factor : array of shape (n_terms,) or dict, optional
        Each term's f: 1 by default, 0 to leave it free. A dict goes by column, term or coefficient.
    absorb : str, int, list or array, optional
        Factors whose effects are fitted but not listed: columns by name or position, "a:b" for a
        crossed one, or vectors of labels. A formula gives them after a bar: ``"y ~ x | a + b"``.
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
    r2_within_ : float
        Only with absorbed effects: the R² of what they leave unexplained.
    absorbed_ : dict
        Only with absorbed effects: each factor's `levels` and `effects`.
    df_resid_ : float
        The observations, less the estimated coefficients (their effective number if penalised).
    log_likelihood_, aic_, bic_ : float
        Only without a penalty. Sigma counts as a parameter.
    n_iter_, converged_ : int, bool
        Always 1 and True, but for a lasso or an elastic net.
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

    if TYPE_CHECKING:
        _fit: LeastSquaresFit = field(init=False)
        sigma_: float = field(init=False)
        r2_: float = field(init=False)
        r2_adj_: float = field(init=False)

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
        y : array of shape (n_rows,) or (n_rows, n_outcomes), frame, str or list of str, optional
            The response, or several. A formula with a left side, or batches of pairs, supply
            their own.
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
        roles = {"weights": sample_weight, "offset": offset, "cluster": cluster}
        X, outcomes = as_outcomes(X, y)
        if outcomes:
            return self._fit_outcomes(X, **outcomes, **roles)
        if self._absorbs:
            return self._fit_absorbed(X, y, **roles)
        if self._is_elastic_net:
            return self._fit_elastic_net(X, y, **roles)
        sums = SurveySums(self._runtime, self.degree)
        data, layout, _ = self._prepare(X, y, summary=sums, **roles)
        return self._fit_least_squares(data, layout)

    def _takes_more_rows(self) -> bool:
        if self.l1_ratio or self.standardize or self.penalty_factor is not None:
            return not self.alpha
        return not isinstance(vars(self).get("_fit"), ElasticNetFit)

    @available_if(_takes_more_rows)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Add rows to the fit. The result is that of one fit to all the rows so far.

        A lasso or an elastic net lacks this method: pass `Batches` to `fit`, which reads them once.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. Categorical columns may bring new levels.

        Returns
        -------
        self
        """
        if self._absorbs:
            raise ValueError(ABSORBED_UPDATE)
        if self.cov_type != "nonrobust":
            raise ValueError(
                f"partial_fit cannot give cov_type={self.cov_type!r}: robust errors need every "
                "row's residual at the final coefficients, and earlier rows are not kept. Fit "
                'with cov_type="nonrobust", then pass all the rows to with_covariance.'
            )
        X, outcomes = as_outcomes(X, y)
        if outcomes or self._outcomes:
            raise ValueError(
                "partial_fit takes one outcome. For many, pass the batches to fit, as Batches."
            )
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, offset=offset)
        self._check_unchanged("alpha", "weight_kind")
        last = self._fit
        sums = SurveySums(self._runtime, self.degree, shift=last.basis.shift)
        data, layout = self._read_checked(
            X, y, LINEAR, weights=sample_weight, offset=offset, previous=last.schema, summary=sums
        )
        positions = layout.positions_of(last.layout)
        basis = continued_basis(last.basis, data, positions, self.alpha > 0)
        check_matrix_size(basis.size)
        earlier = Earlier(last.solution, last.totals.weight, self.alpha, positions)
        sample = counted_sample(data)
        basis, point = surveyed_point(data, basis, sample)
        with self._runtime.engine(data.source.n_rows * row_work(basis), basis.size) as engine:
            found = add_rows(engine, data, basis, sample, earlier, layout.order, point)
            data = replace(data, totals=last.totals.merge(data.totals))
            return self._publish_solution(data, layout, engine, *found, last.null_space)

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
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            A LazyFrame gains the column `prediction` instead, or `prediction_<outcome>` for each
            of many. Dask input stays lazy.
        """
        if not (fit := self._outcomes):
            return super().predict(X, offset=offset)
        return self._predict(prediction_rule(fit), X, self._output_names("prediction"), offset)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The coefficient of determination, R², of the predictions; of many outcomes, its mean.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`.

        Returns
        -------
        float
        """
        if not (fit := self._outcomes):
            return super().score(X, y, sample_weight, offset=offset)
        roles = {"weights": sample_weight, "offset": offset}
        data = read_outcomes(fit.schema, fit.names, fit.labelled, X, y, **roles)
        return mean_r_squared(fit, self._runtime, data)

    def wald_test(self, restriction: Any, value: Any = 0) -> Any:  # noqa: D102 - inherited
        if self._outcomes:
            return [each.wald_test(restriction, value) for each in self._by_outcome()]
        return super().wald_test(restriction, value)

    def contrast(  # noqa: D102 - inherited
        self, combination: Any, *, level: float = 0.95, exponentiate: bool = False
    ) -> Any:
        options: dict[str, Any] = {"level": level, "exponentiate": exponentiate}
        if self._outcomes:
            return [
                replace(each.contrast(combination, **options), title=f"Contrasts for {name}")
                for each, name in zip(self._by_outcome(), self._outcomes.names, strict=True)
            ]
        return super().contrast(combination, **options)

    def marginal_effects(  # noqa: D102 - inherited
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        variables: Any = None,
        level: float = 0.95,
    ) -> Any:
        options = {"offset": offset, "variables": variables, "level": level}
        if self._outcomes:
            return [
                each.marginal_effects(X, sample_weight, **options) for each in self._by_outcome()
            ]
        return super().marginal_effects(X, sample_weight, **options)

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """The table of coefficients, with the fit's statistics and warnings.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Show exp(coefficient) and its interval, as suits a logarithm as the response.
        terms : str or list of str, optional
            Show only these coefficients, terms or variables.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        if outcomes := self._outcomes:
            summaries = [
                each.summary(level, exponentiate, terms=terms) for each in self._by_outcome()
            ]
            return OutcomesSummary.of(outcomes, summaries)
        fit, tables = self._fit, self._tables(level, exponentiate, terms)
        statistics = {"r2": self.r2_, "r2_adj": self.r2_adj_, "sigma": self.sigma_}
        statistics |= self._statistics()
        notes = uncentred_notes(fit)
        if not fit.is_penalised:
            statistics |= overall_test(fit, self.stderr_, self.cov_)
            notes += summary_notes(fit)
        return self._summary("Linear regression", tables, statistics, notes)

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
        if self._outcomes:
            options = {"kind": kind, "sample_weight": sample_weight, "offset": offset}
            return [each.predict_interval(X, level, **options) for each in self._by_outcome()]
        fit = self._finite_fit("predict_interval", level)
        check_choice("kind", kind, ("prediction", "confidence"))
        if kind == "confidence" or fit.has_frequency_weights:
            sample_weight = None  # a frequency says nothing of one row's error
        elif sample_weight is None and fit.totals.weighted:
            raise ValueError(
                "The fit had precision weights, so a new row's variance depends on its weight: "
                'pass sample_weight, or ask for kind="confidence".'
            )
        noise = self.sigma_**2 if kind == "prediction" else 0.0
        return predict_interval(
            fit, self._runtime, X, level, noise, weights=sample_weight, offset=offset
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = not self._is_elastic_net
        return tags

    def _prepare(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout, Family]:
        return *self._read_checked(X, y, LINEAR, **roles), LINEAR

    @property
    def _is_least_squares(self) -> bool:
        return True

    def _complete_elastic_net(self, draft: Self, result: Result) -> list[Warning]:
        df_resid = draft.n_obs_ - result.fitter.effective_size(result.coef, self.alpha)
        draft._set_variance(*result.fitter.sums_of_squares(result.coef), df_resid)
        return []

    def _set_variance(self, rss: float, tss: float, df_resid: float) -> None:
        variance, df_total = rss / df_resid if df_resid > 0 else math.nan, self.n_obs_
        df_total -= self._fit.schema.intercept
        self.sigma_, self.df_resid_ = math.sqrt(variance), df_resid
        self.r2_ = 1 - rss / tss if tss else math.nan
        self.r2_adj_ = 1 - variance / tss * df_total if tss else math.nan

    def _complete_least_squares(self, df_resid: float) -> None:
        fit = self._fit
        self._set_variance(fit.solution.rss, fit.solution.tss, df_resid)
        if not fit.is_penalised:
            self._set_likelihood(_log_likelihood(fit), fit.estimate.rank + 1)


def _log_likelihood(fit: LeastSquaresFit) -> float:
    if not (rss := fit.solution.rss):
        return math.inf
    log_precision = 0.0 if fit.has_frequency_weights else fit.totals.log_weight
    return (log_precision - fit.n_obs * (math.log(2 * math.pi * rss / fit.n_obs) + 1)) / 2
