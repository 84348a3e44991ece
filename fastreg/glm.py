"""Generalised linear models: any family with any link."""

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastreg._data import Basis, Dataset, Layout, read_more
from fastreg._elastic_net.fitted import Result
from fastreg._engine import Engine
from fastreg._families import Family, NegativeBinomial, Normal
from fastreg._families.choice import DEFAULT_LINKS, LINKS, choose_family
from fastreg._fit import Absorption, LeastSquaresFit, LikelihoodFit
from fastreg._glm_base import GeneralizedLinearModel
from fastreg._inference.dispersion import estimate_dispersion
from fastreg._inference.effects import MarginalEffects, marginal_effects
from fastreg._inference.likelihood import gain_over_poisson, log_likelihood, totals_under
from fastreg._inference.prediction import deviance_explained
from fastreg._least_squares_base import LeastSquaresModel
from fastreg._mean_base import Regressor
from fastreg._parameters import check_choice, check_number
from fastreg._solvers.conditioning import LEAST_SQUARE
from fastreg._solvers.glm import GlmFit, null_model
from fastreg._solvers.least_squares import effective_rank
from fastreg._solvers.survey_glm import GlmSurveySums
from fastreg._solvers.survey_sums import SurveySums
from fastreg._solvers.theta import estimate_theta, fit_with_theta, log_change

_FIRST_THETA = 1.0
_THETA_PASSES = 4  # how many times as many the search for θ takes
_CLEAR_GAIN = 2.706 / 2  # in log-likelihood: a test at 5% of a parameter on its boundary
_TITLES = {
    "inverse_gaussian": "Inverse Gaussian",
    "quasipoisson": "Quasi-Poisson",
    "quasibinomial": "Quasi-binomial",
    "negative_binomial": "Negative binomial",
}


@dataclass(kw_only=True, repr=False, eq=False)
class GeneralizedLinearRegression(Regressor, GeneralizedLinearModel, LeastSquaresModel):
    """Regression of a mean through a link, with a variance that depends on the mean.

    Parameters
    ----------
    family : str, default="gaussian"
        "gaussian", "gamma", "inverse_gaussian", "tweedie", "poisson", "quasipoisson",
        "negative_binomial", "binomial" or "quasibinomial".
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse" or "sqrt". By default the
        identity for "gaussian", the logit for the binomial families, and otherwise the log.
    power : float, optional
        Required by "tweedie", whose variance is the mean to this power: 0, or at least 1. From 1
        to below 2, y may have exact zeros.
    theta : float or "auto", default="auto"
        For "negative_binomial", whose variance is ``μ + μ² / theta``. "auto" estimates it by
        maximum likelihood.
    alpha : float, default=0
        Adds ``alpha / 2 * ‖coef‖²`` to half the deviance. The intercept is left alone. A
        penalised fit has no standard errors.
    l1_ratio, standardize, penalty_factor
        Make the penalty a lasso or an elastic net, as in `LinearRegression`.
    absorb : str, int, list or array, optional
        Factors whose effects are fitted but not listed, as in `LinearRegression`.
    cov_type, hac_lags, weight_kind
        Its standard errors and weights, as in `LinearRegression`.
    max_iter : int, default=100
        The most Newton iterations.
    tol : float, default=1e-8
        The fit stops when a step changes the linear predictor by less, in root mean square. Under
        the identity, inverse and sqrt links, it is the mean's relative change.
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
        Only without a penalty, as is `cov_`. Tests use t where the dispersion is estimated.
    cov_ : ndarray of shape (n_params, n_params)
    dispersion_ : float
        Pearson's χ² over the residual degrees of freedom; 1 for "poisson", "negative_binomial"
        and "binomial".
    theta_ : float
        Only for "negative_binomial". Infinite if the counts show no overdispersion.
    deviance_, null_deviance_ : float
        Of the model, and of the intercept and offset alone. Not divided by the dispersion.
    log_likelihood_, aic_, bic_, df_resid_ : float
        Only without a penalty. The first three are NaN for "tweedie" and the quasi families.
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
    >>> from fastreg import GeneralizedLinearRegression
    >>> model = GeneralizedLinearRegression(family="gamma").fit([[0], [0], [1], [1]], [1, 3, 6, 10])
    >>> model.predict([[0], [1]]).round(3), round(model.dispersion_, 4)
    (array([2., 8.]), 0.3125)
    """

    family: str = "gaussian"
    link: str | None = None
    power: float | None = None
    theta: float | str = "auto"

    if TYPE_CHECKING:
        dispersion_: float = field(init=False)
        theta_: float = field(init=False)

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
            The response: for the binomial families a number from 0 to 1, or with `trials` the
            number of successes. A formula, or batches of pairs, supply their own.
        offset : array of shape (n_rows,) or str, optional
            A known part of the linear predictor: under a log link, the logarithm of an exposure.
        trials : array of shape (n_rows,) or str, optional
            For the binomial families, the number of trials in each row.

        Returns
        -------
        self
        """
        roles = {"weights": sample_weight, "offset": offset, "trials": trials, "cluster": cluster}
        if self._absorbs:
            return self._fit_absorbed(X, y, **roles)
        if self._is_elastic_net:
            return self._fit_elastic_net(X, y, **roles)
        family, sums = self._chosen_family(), None
        if family.is_linear:
            sums = SurveySums(self._runtime, self.degree)
        elif family.is_convex and not family.is_bounded:
            sums = GlmSurveySums(self._runtime, self.degree, family)
        data, layout, family = self._prepare(X, y, summary=sums, **roles)
        if family.is_linear:
            self._newton_limits()
            return self._fit_least_squares(data, layout)
        passes = _THETA_PASSES if self._estimates_theta else 1
        return self._fit_family(data, layout, family, iteration_passes=passes)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The share of the rows' deviance that the model explains.

        The baseline is the intercept that fits these rows best, beside any offset.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As in `fit`.

        Returns
        -------
        float
            At most 1. Minus infinity if a predicted mean is outside the family's range.
        """
        fit, roles = self._fit, {"weights": sample_weight, "offset": offset, "trials": trials}
        _check_trials(fit.family, trials)
        return deviance_explained(fit, self._runtime, read_more(fit.schema, X, y, **roles))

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
        """How the mean responds to each variable, averaged over rows.

        Parameters
        ----------
        X, sample_weight, offset, variables, level
            As in `LinearRegression.marginal_effects`.
        trials : array or str, optional
            They weigh the average too.

        Returns
        -------
        MarginalEffects
        """
        fit = self._finite_fit("marginal_effects", level)
        _check_trials(fit.family, trials)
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
        GeneralizedLinearRegression
        """
        roles = {"weights": sample_weight, "offset": offset, "trials": trials}
        return self._with_covariance(X, y, cov_type, hac_lags, cluster, **roles)

    @property
    def _estimates_theta(self) -> bool:
        return self.family == "negative_binomial" and isinstance(self.theta, str)

    def _chosen_family(self) -> Family:
        check_choice("family", self.family, DEFAULT_LINKS)
        if self.link is not None:
            check_choice("link", self.link, LINKS)
        _check_power(self.family, self.power)
        if isinstance(self.theta, str):
            check_choice("theta", self.theta, ["auto"])
            parameter = _FIRST_THETA if self._estimates_theta else self.power or 0
        elif self.family != "negative_binomial":
            raise ValueError(_ignored("theta", self.family, "negative_binomial"))
        elif (parameter := self.theta) != math.inf:  # which an earlier fit may have found
            check_number("theta", parameter, positive=True)
        return choose_family(self.family, self.link, float(parameter))

    def _prepare(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout, Family]:
        family = self._chosen_family()
        _check_trials(family, roles.get("trials"))
        data, layout = self._read_checked(X, y, family, numeric_y=True, **roles)
        distribution, mean = family.distribution, data.totals.response / data.totals.trials
        if family.is_linear:
            return data, layout, family
        if family.can_fit(mean):
            _check_size(family, data)
            return data, layout, family
        if isinstance(distribution, Normal) and family.link.is_increasing:
            # A stricter survey names the first row that is out of reach.
            strict = replace(family, distribution=replace(distribution, within=family.link))
            self._read_checked(X, y, strict, **roles | {"summary": None})
        if distribution.has_classes:
            outcome = "success" if mean else "failure"
            raise ValueError(f"y has only one class: every trial is a {outcome}.")
        if mean == 0 and distribution.means[0] == 0:
            raise ValueError("Every value of y is zero, so no mean can be estimated.")
        raise ValueError(f"The {family.link.name} link cannot reach the mean of y, {mean:g}.")

    def _solve(
        self, engine: Engine, data: Dataset, layout: Layout, basis: Basis, family: Family
    ) -> GlmFit:
        if not self._estimates_theta:
            return super()._solve(engine, data, layout, basis, family)
        penalty, order = self._ridge(basis), layout.order
        return fit_with_theta(
            engine, data, basis, family, penalty, order, max_iter=self.max_iter, tol=self.tol
        )

    def _fit_of(
        self,
        found: GlmFit,
        engine: Engine,
        data: Dataset,
        layout: Layout,
        family: Family,
        absorption: Absorption | None = None,
    ) -> LikelihoodFit:
        fit = super()._fit_of(found, engine, data, layout, family, absorption)
        estimate = found.estimate
        if family.distribution.has_dispersion:
            rank: float = fit.n_estimated
            if self.alpha:
                rank = effective_rank(estimate, estimate.factor.inverse(), self.alpha)
            model = estimate.basis, family, estimate.coef
            pearson = estimate_dispersion(engine, data.source, *model, fit.n_obs - rank)
            return replace(fit, pearson=pearson)
        if self._estimates_theta:
            fit = replace(
                fit.with_own_support(), totals=totals_under(engine, data, family.distribution)
            )
            is_finite = math.isfinite(family.distribution.parameter)
            if is_finite and gain_over_poisson(engine, data, fit) < _CLEAR_GAIN:
                note = (
                    "The counts show no clear overdispersion, so theta is poorly determined. "
                    'family="poisson" fits about as well.'
                )
                return replace(fit, notes=(note,))
        return fit

    def _complete_least_squares(self, df_resid: float) -> None:
        assert isinstance(self._fit, LeastSquaresFit)
        solution, self.separated_ = self._fit.solution, []
        self.deviance_, self.null_deviance_ = float(solution.rss), float(solution.tss)
        self._complete()
        self.dispersion_ = self.deviance_ / df_resid if df_resid > 0 else math.nan

    def _complete(self) -> list[Warning]:
        fit = self._fit
        distribution, name = fit.family.distribution, fit.parameters["family"]
        has_theta = isinstance(distribution, NegativeBinomial)
        estimates_theta = has_theta and isinstance(fit.parameters["theta"], str)
        self.dispersion_ = float(fit.dispersion)
        if has_theta:
            self.theta_ = distribution.parameter
        if not fit.is_penalised:
            value = math.nan if name == "tweedie" else log_likelihood(fit)
            n_others = distribution.has_dispersion or estimates_theta
            self._set_likelihood(value, fit.n_estimated + n_others)
        return _theta_warnings(fit.family) if estimates_theta else []

    @property
    def _is_least_squares(self) -> bool:
        return self._chosen_family().is_linear

    def _likelier_family(self, result: Result) -> Family | None:
        if not self._estimates_theta:
            return None
        rows, before = result.fitter.rows, result.fitter.rows.family.distribution.parameter
        theta = estimate_theta(rows.engine, rows.source, rows.basis, rows.family, result.coef)
        # A huge θ is known to few digits, so the change is measured in 1 / θ too.
        change = log_change(theta, before)
        is_settled = min(change, 100 * abs(1 / theta - 1 / before)) <= max(self.tol, 1e-10)
        return None if is_settled else rows.family.with_parameter(theta)

    def _complete_elastic_net(self, draft: Self, result: Result) -> list[Warning]:
        super()._complete_elastic_net(draft, result)
        rows, draft.dispersion_ = result.fitter.rows, 1.0
        if rows.family.distribution.has_dispersion:
            df = draft.n_obs_ - result.fitter.effective_size(result.coef, self.alpha)
            model = rows.basis, rows.family, result.coef
            if not rows.family.is_linear:
                draft.dispersion_ = estimate_dispersion(rows.engine, rows.source, *model, df)
            else:
                draft.dispersion_ = draft.deviance_ / df if df > 0 else math.nan
        if self.family == "negative_binomial":
            draft.theta_ = rows.family.distribution.parameter
        return _theta_warnings(rows.family) if self._estimates_theta else []

    def _headings(self) -> tuple[str, list[str]]:
        name, link = self._fit.parameters["family"], self._fit.family.link.name
        return f"{_TITLES.get(name, name.capitalize())} regression, {link} link", []

    @property
    def _ratio(self) -> str:
        """Under a log link, the exponentials are ratios of whatever the family's mean is."""
        link, distribution = self._fit.family.link, self._fit.family.distribution
        if link.name != "log" or distribution.code_name in ("poisson", "negative_binomial"):
            return link.ratio
        return "risk ratio" if distribution.has_classes else "mean ratio"

    def _statistics(self) -> dict[str, Any]:
        own = {"dispersion": self.dispersion_}
        if (power := self._fit.parameters["power"]) is not None:
            own["power"] = power
        if hasattr(self, "theta_"):
            own["theta"] = self.theta_
        statistics = super()._statistics()
        if math.isnan(statistics.get("aic", 0.0)):
            del statistics["log_likelihood"], statistics["aic"], statistics["bic"]
        return own | statistics

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.family != "gaussian" or self.link in ("log", "sqrt")
        return tags


def _theta_warnings(family: Family) -> list[Warning]:
    message = (
        "The counts show no overdispersion, so theta_ is infinite and the fit is the Poisson "
        'one. Use family="poisson", or "quasipoisson" if they vary less than that.'
    )
    return [UserWarning(message)] if math.isinf(family.distribution.parameter) else []


def _ignored(name: str, family: str, owner: str) -> str:
    return f'{name} was given, but family="{family}" would ignore it. Set family="{owner}".'


def _check_power(family: str, power: Any) -> None:
    if family != "tweedie":
        if power is not None:
            raise ValueError(_ignored("power", family, "tweedie"))
        return
    if power is None:
        raise ValueError('family="tweedie" needs power, such as 1.5 for amounts with exact zeros.')
    check_number("power", power)
    if 0 < power < 1:
        raise ValueError(
            f"power must be 0 or at least 1, not {power!r}: no Tweedie distribution has a power "
            "between 0 and 1."
        )


def _check_size(family: Family, data: Dataset) -> None:
    with np.errstate(all="ignore"):
        information = null_model(family, data.totals)[1]
    if not LEAST_SQUARE < information < math.inf:
        raise ValueError(
            "y is too large or too small to compute with: its variance is outside the range of "
            "float64. Rescale it."
        )


def _check_trials(family: Family, trials: Any) -> None:
    if trials is not None and not family.distribution.has_classes:
        raise ValueError(
            "trials was given, but only the binomial families have them. For an exposure, use "
            "offset or sample_weight."
        )
