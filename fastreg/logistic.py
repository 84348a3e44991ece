"""Logistic regression: binary, binomial and multinomial."""

from dataclasses import dataclass
from typing import Any, Self

from fastreg._data import Basis, Dataset, Layout
from fastreg._engine import Engine
from fastreg._families import LOGISTIC, MULTINOMIAL, Family
from fastreg._glm_base import GeneralizedLinearModel
from fastreg._inference.effects import MarginalEffects, marginal_effects
from fastreg._mean_base import Classifier
from fastreg._parameters import check_class_count, check_classes, check_flag, check_no_offset
from fastreg._solvers.firth import fit_firth
from fastreg._solvers.glm import GlmFit
from fastreg._solvers.survey_glm import GlmSurveySums


@dataclass(kw_only=True, repr=False, eq=False)
class LogisticRegression(Classifier, GeneralizedLinearModel):
    """Logistic regression by Newton's method, with standard errors.

    It fits two classes, counts of successes, or, with three or more classes, the log odds of each
    against the first. Unlike scikit-learn's, it has no penalty by default.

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
    class_weight : dict or "balanced", optional
        Multiplies `sample_weight`, by class. "balanced" gives each class the same total weight.
    firth : bool, default=False
        Whether to penalise by Jeffreys' prior, which removes most of the small-sample bias and
        gives finite estimates under separation. For two classes, with classical errors.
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
    classes_ : ndarray of shape (n_classes,)
    params_ : ndarray of shape (n_params,) or (n_classes - 1, n_params)
        The coefficients, the intercept first.
    param_names_ : ndarray of shape (n_params,)
    coef_ : ndarray of shape (1, n_terms) or (n_classes, n_terms)
        With three or more classes, the first has a row of zeros.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    stderr_, pvalues_ : ndarray
        Shaped like `params_`. Only without a penalty, as is `cov_`.
    cov_ : ndarray of shape (params_.size, params_.size)
    deviance_, null_deviance_ : float
        Of the model, and of the intercept and offset alone.
    log_likelihood_, aic_, bic_, df_resid_ : float
        Only without a penalty.
    absorbed_ : dict
        Only with absorbed effects: each factor's `levels` and `effects`.
    separated_ : list of str
        The columns whose coefficients have no finite optimum, and so no standard error.
    converged_ : bool
    n_iter_ : ndarray of shape (1,)
    aliased_, n_obs_, n_dropped_, n_features_in_, feature_names_in_, backend_
        As in `LinearRegression`.

    Examples
    --------
    >>> from fastreg import LogisticRegression
    >>> model = LogisticRegression().fit([[0], [1]], [10, 20], trials=[40, 40])
    >>> model.params_.round(3), model.stderr_.round(3)
    (array([-1.099,  1.099]), array([0.365, 0.483]))
    """

    firth: bool = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        cluster: Any = None,
        trials: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X, sample_weight, cluster
            As in `LinearRegression.fit`. With a frame, each row vector may be a column's name.
        y : array of shape (n_rows,) or str, optional
            The class, or with `trials` the number of successes.
            A formula, or batches of pairs, supply their own.
        offset : array of shape (n_rows,) or str, optional
            A known part of the log odds. For two classes only.
        trials : array of shape (n_rows,) or str, optional
            The number of trials in each row.

        Returns
        -------
        self
        """
        roles = {"weights": sample_weight, "offset": offset, "trials": trials, "cluster": cluster}
        if self._absorbs:
            return self._fit_absorbed(X, y, **roles)
        if self._is_elastic_net:
            return self._fit_elastic_net(X, y, **roles)
        sums = GlmSurveySums(self._runtime, self.degree, LOGISTIC)
        data, layout, family = self._prepare(X, y, summary=sums, **roles)
        if family is LOGISTIC:
            remedy, passes = "Set firth=True or alpha above 0", 4 if self.firth else 1
            return self._fit_family(data, layout, family, 1, remedy, iteration_passes=passes)
        remedy = "Set alpha above 0 (firth=True serves two classes only)"
        return self._fit_family(data, layout, family, len(data.totals.class_weights) - 1, remedy)

    def _prepare(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout, Family]:
        data, layout = self._read_checked(X, y, LOGISTIC, **roles)
        n_classes = len(check_classes(data, binary=False))
        check_class_count(n_classes, data.totals.n_rows)
        if n_classes == 2:
            return data, layout, LOGISTIC
        if data.schema.absorbed:
            raise ValueError(
                f"Absorbed effects need two classes, but y has {n_classes}: each level would have "
                "an effect on every class. Enter the factors as categorical terms."
            )
        check_no_offset(data, n_classes)
        if self.firth:
            raise ValueError(
                f"firth=True needs two classes, but y has {n_classes}: multinomial fits do not "
                "support it. Set alpha above 0 instead."
            )
        return data, layout, MULTINOMIAL

    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        variables: Any = None,
        level: float = 0.95,
    ) -> MarginalEffects:
        """How each probability responds to each variable, averaged over rows.

        Parameters
        ----------
        X, sample_weight, offset, variables, level
            As in `LinearRegression.marginal_effects`.
        trials : array or str, optional
            They weigh the average too.

        Returns
        -------
        MarginalEffects
            With three or more classes, `estimate` and `stderr` have a row for each.
        """
        fit = self._finite_fit("marginal_effects", level)
        roles = {"weights": sample_weight, "offset": offset, "trials": trials}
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
        trials: Any = None,
    ) -> Self:
        """A copy of the model with other standard errors, without refitting.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            The data of the fit, in any row order. Other data is refused.
        cov_type, hac_lags, cluster
            As in `LinearRegression.with_covariance`.

        Returns
        -------
        LogisticRegression
        """
        roles = {"weights": sample_weight, "offset": offset, "trials": trials}
        return self._with_covariance(X, y, cov_type, hac_lags, cluster, **roles)

    def _headings(self) -> tuple[str, list[str]]:
        fit, (baseline, other, *more) = self._fit, self.classes_
        if more:
            return "Multinomial logistic regression", []
        title = "Logistic regression" + " with Firth's correction" * bool(fit.parameters["firth"])
        return title, [f"The odds are those of {other} against {baseline}."] * fit.schema.has_labels

    def _check_parameters(self, cluster: Any) -> None:
        super()._check_parameters(cluster)
        check_flag("firth", self.firth)
        if self.firth and self._absorbs:
            raise ValueError(
                "firth=True cannot be used with absorbed effects: it needs each row's leverage, "
                "and so the covariance of the effects. Enter the factors as categorical terms."
            )
        if self.firth and self.alpha:
            raise ValueError("firth and alpha are two penalties for one purpose: choose one.")
        if self.firth and self.cov_type != "nonrobust":
            raise ValueError(
                f'firth=True cannot be used with cov_type="{self.cov_type}": robust errors come '
                "from residuals, which all but vanish where Firth's correction is needed, so they "
                "would be far too small."
            )

    def _solve(
        self, engine: Engine, data: Dataset, layout: Layout, basis: Basis, family: Family
    ) -> GlmFit:
        if not self.firth:
            return super()._solve(engine, data, layout, basis, family)
        return fit_firth(engine, data, basis, layout.order, max_iter=self.max_iter, tol=self.tol)
