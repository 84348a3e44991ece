"""Mixtures of regressions."""

import copy
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import RegressorMixin, clone

from fastreg._data import Dataset, Layout
from fastreg._engine import Engine, row_work
from fastreg._families import Family
from fastreg._fit import count_observations
from fastreg._inference import Summary, coefficient_table
from fastreg._likelihood_base import LikelihoodModel
from fastreg._mixture import checks, fitted, report
from fastreg._mixture.finish import MixtureSolution
from fastreg._mixture.fit import Options, fit_mixture
from fastreg._mixture.fitted import MixturePredictor
from fastreg._mixture.inference import diagnose, estimates, membership_names
from fastreg._mixture.restart import plain_labels, start_from
from fastreg._mixture.start import Start, read_start
from fastreg._parameters import check_level, generator_of
from fastreg._solvers.coordinates import first_basis
from fastreg._typing import Array, Floats
from fastreg.exceptions import ConvergenceWarning

FAMILIES = checks.FAMILIES
_PASSES_PER_START = 40  # with its share of the splits and merges


@dataclass(kw_only=True, repr=False, eq=False)
class RegressionMixture(RegressorMixin, LikelihoodModel):
    """A mixture of regressions: each row, or group of rows, follows one of several.

    Many starts are raced, and the best sound one is taken to the maximum of the likelihood.

    Parameters
    ----------
    n_components : int, default=2
    family : {"gaussian", "student_t", "logistic", "poisson"}, default="gaussian"
        The distribution of y within a component.
    df : float, default=4
        The degrees of freedom of "student_t".
    equal_variance : bool, default=False
        Whether all components share one sigma.
    membership : {"constant", "logit", "local"}, default="constant"
        The components' probabilities before y is seen: the same for all; a multinomial logit on
        `concomitant`; or from a Gaussian over the numeric columns for each component, which turns
        lines into segments.
    outliers : bool, default=False
        Add a component for gross errors, uniform over the range of y. It takes single rows, also
        out of groups.
    n_init : int or "auto", default="auto"
        The number of random starts. Rounds of moves follow, and more starts add rounds.
    init : RegressionMixture, array or dict, optional
        One start, in place of the search: a fitted mixture with the same terms; a label for each
        row, where -1 or NaN is none; an array shaped like `params_`; or a dict with that as
        "params" and, optionally, "sigma" and "weights".
    max_iter : int, default=500
        The most iterations on all the rows.
    tol : float, default=1e-10
        Stop when the log-likelihood is estimated to be this near its maximum.
    random_state : int, Generator or RandomState, optional
    fit_intercept, degree, formula, categorical_features, missing, unknown_levels
        The model's terms, as in `LinearRegression`.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    params_, stderr_, pvalues_ : ndarray of shape (n_components, n_params)
        The intercept first. Components are sorted by weight, the largest first. Standard errors
        come from the observed information of the whole likelihood.
    cov_ : ndarray
        The covariance of `params_.ravel()`.
    param_names_ : ndarray of shape (n_params,)
    coef_ : ndarray of shape (n_components, n_coefficients)
    intercept_ : ndarray of shape (n_components,)
    weights_, weights_stderr_ : ndarray of shape (n_components,)
        The components' shares of the rows, or of the groups. They sum to 1 less `outlier_weight_`.
    outlier_weight_ : float
        With `outliers=True`, the share of the rows that are gross errors.
    sigma_, sigma_stderr_ : ndarray of shape (n_components,)
        The scales of the Gaussian and Student-t families.
    membership_params_, membership_stderr_ : ndarray of shape (n_components, n_membership_params)
        The coefficients of the log odds against the first component. Under "local", the means of
        the numeric columns, then the upper triangle of their covariance.
    membership_names_ : ndarray of shape (n_membership_params,)
    log_likelihood_, aic_, bic_, icl_ : float
        ICL is BIC plus twice the entropy of the responsibilities.
    optima_ : structured ndarray of shape (n_optima,)
        The distinct optima that the search reached on all the rows, this fit's first. Each has a
        `log_likelihood`, the `count` of runs that ended there, and whether it is `degenerate`.
    n_agreeing_starts_ : int
        The count of the first of `optima_`.
    n_iter_, converged_ : int, bool
    aliased_, n_obs_, n_dropped_, n_features_in_, feature_names_in_, backend_
        As in `LinearRegression`.
    """

    n_components: int = field(default=2, kw_only=False)
    family: str = "gaussian"
    df: float = 4.0
    equal_variance: bool = False
    membership: str = "constant"
    outliers: bool = False
    n_init: int | str = "auto"
    init: Any = None
    max_iter: int = 500
    tol: float = 1e-10
    random_state: Any = None

    if TYPE_CHECKING:
        _fit: fitted.MixtureFit = field(init=False)
        weights_: Floats = field(init=False)
        weights_stderr_: Floats = field(init=False)
        sigma_: Floats = field(init=False)
        sigma_stderr_: Floats = field(init=False)
        membership_params_: Floats = field(init=False)
        membership_stderr_: Floats = field(init=False)
        membership_names_: Array = field(init=False)
        outlier_weight_: float = field(init=False)
        optima_: Array = field(init=False)
        icl_: float = field(init=False)
        n_agreeing_starts_: int = field(init=False)

    _has_frequency_weights = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Self:
        """Fit the mixture.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
        y : array or str
            With a frame, this and each argument below may name a column.
        sample_weight : array or str, optional
            Frequencies: a weight of 2 is the row twice.
        group : array or str, optional
            Rows with one label share a component, in whatever order they come.
        concomitant : array, frame, str or list of str, optional
            The predictors of `membership="logit"`. They must be constant within a group.
        offset : array or str, optional
            Added to every component's linear predictor.
        trials : array or str, optional
            For the logistic family: y then counts the successes in this many trials.

        Returns
        -------
        self
        """
        roles = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        return self._publish(*self._solve(X, y, sample_weight, **roles))

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """The fit's statistics, and a table for each component.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Show the coefficients as odds ratios or rate ratios.
        terms : str or list of str, optional
            Show only these coefficients, terms or variables.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        fit, membership = self._fit, self._fit.parameters["membership"]
        titles, tables = self._row_titles(), self._tables(level, exponentiate, terms)
        table = partial(coefficient_table, level=level, tests=False)
        names, weights, stderr = titles, self.weights_, self.weights_stderr_
        if fit.model.outliers:
            names, weights = [*titles, "Outliers"], np.append(weights, self.outlier_weight_)
            stderr = np.append(stderr, fit.outlier_weight_stderr)
        tables.append(table(names, weights, stderr, title="Weights"))
        if fit.model.has_scale:
            tables.append(table(titles, self.sigma_, self.sigma_stderr_, title="Sigmas"))
        is_logit = membership == "logit"
        for k in range(is_logit, 0 if membership == "constant" else len(titles)):
            title = f"Log odds of component {k} against 0" if is_logit else f"X in component {k}"
            row = self.membership_params_[k], self.membership_stderr_[k]
            tables.append(table(self.membership_names_, *row, title=title, tests=is_logit))
        statistics = {
            **({"n_groups": fit.n_groups} if fit.n_groups else {}),
            "n_components": len(titles),
            "family": fit.parameters["family"],
            "membership": membership,
            "log_likelihood": self.log_likelihood_,
            "aic": self.aic_,
            "bic": self.bic_,
            "icl": self.icl_,
            "n_iter": self.n_iter_,
            "converged": self.converged_,
            "n_agreeing_starts": self.n_agreeing_starts_,
        }
        optima = vars(self).get("optima_")  # older files lack them
        return self._summary(
            "Mixture of regressions", tables, statistics, report.notes(fit, optima)
        )

    def _row_titles(self) -> list[str]:
        return [f"Component {k}" for k in range(len(self.params_))]

    def responsibilities(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """The probability of each component, for each row.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
        y : array or str, optional
            Without it, the membership model answers alone. A formula's is read if X has it.
        group : array or str, optional
            Rows with one label pool their evidence. The labels need not be those of the fit.
            A column that the fit was given by name is read again, if X has it.
        concomitant, offset, trials : optional
            As in `fit`. Those that it was given by name are read again.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            With `outliers=True`, a last column is the probability of a gross error. A LazyFrame
            gains the columns `responsibility_0`, ... instead. Dask input stays lazy.
        """
        names = [f"responsibility_{k}" for k in range(len(self._fit.coef))]
        names += ["responsibility_outlier"] * bool(self._fit.model.outliers)
        roles = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        answer = MixturePredictor.responsibilities
        return fitted.answer_rows(self._fit, self._runtime, answer, names, X, y=y, **roles)

    def assign(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """The likeliest component of each row, or -1 for the outlier component.

        Parameters
        ----------
        X, y, group, concomitant, offset, trials
            As in `responsibilities`.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `component` instead.
        """
        roles = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        answer = MixturePredictor.likeliest
        found = fitted.answer_rows(self._fit, self._runtime, answer, ["component"], X, y=y, **roles)
        fitted.warn_unless_assignable(self._fit, X, y)
        return found

    def log_density(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """Each row's term of the log-likelihood: the log density, or probability, of y given X.

        A group's term is shared equally by its rows. Under `membership="local"` the density is
        that of X and y together, or of X alone if y is left out.

        Parameters
        ----------
        X, y, group, concomitant, offset, trials
            As in `responsibilities`.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `log_density` instead.
        """
        roles = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        answer = MixturePredictor.log_density
        return fitted.answer_rows(
            self._fit, self._runtime, answer, ["log_density"], X, y=y, **roles
        )

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The mean of `log_density`. On held-out rows or groups, it compares mixtures fairly.

        Parameters
        ----------
        X, y, sample_weight, group, concomitant, offset, trials
            As in `fit`.

        Returns
        -------
        float
        """
        roles = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        return fitted.mean_log_density(self._fit, self._runtime, X, y, sample_weight, **roles)

    def predict(
        self, X: Any, *, responsibilities: Any = None, concomitant: Any = None, offset: Any = None
    ) -> Any:
        """The mixture's mean of y; for the logistic family, the probability of a success.

        Gross errors are left out of it.

        Parameters
        ----------
        X, concomitant, offset
            As in `responsibilities`.
        responsibilities : array of shape (n_rows, n_components) or (n_components,), optional
            The components' probabilities, such as a customer's from past purchases. By default,
            those of the membership model.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        if responsibilities is None:
            roles = {"concomitant": concomitant, "offset": offset}
            mean = MixturePredictor.mean
            return fitted.predict_rows(self._fit, self._runtime, mean, ["prediction"], X, **roles)
        means = self.predict_components(X, offset=offset)
        return fitted.mean_given(self._fit, means, responsibilities)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        *,
        responsibilities: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """An interval for each row's y: two quantiles of the mixture, with equal tails.

        It takes the parameters as known, and spans any gap between the components. Counts get
        whole numbers, so their intervals cover at least `level`.

        Parameters
        ----------
        X, responsibilities, concomitant, offset
            As in `predict`. Gross errors are included, unless `responsibilities` gives them none.
        level : float, default=0.95
            The probability that an interval covers.
        trials : array or str, optional
            The logistic family needs them: its limits are numbers of successes.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains the columns `lower` and `upper` instead, and Dask input stays lazy.
        """
        fit, roles = self._fit, {"concomitant": concomitant, "offset": offset, "trials": trials}
        check_level(level)
        return fitted.predict_interval(fit, self._runtime, X, level, responsibilities, **roles)

    def predict_components(self, X: Any, *, offset: Any = None) -> Any:
        """Each component's mean of y.

        Parameters
        ----------
        X, offset
            As in `responsibilities`.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            A LazyFrame gains the columns `prediction_0`, ... instead.
        """
        fit, means = self._fit, MixturePredictor.means
        names = [f"prediction_{k}" for k in range(len(fit.coef))]
        return fitted.predict_rows(fit, self._runtime, means, names, X, offset=offset)

    def sample(
        self,
        X: Any,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
        random_state: Any = None,
    ) -> Array:
        """Draw a component for each row, or for each group, and then each row's y.

        Parameters
        ----------
        X, group, concomitant, offset, trials
            As in `responsibilities`.
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        ndarray of shape (n_rows,)
            For the logistic family, the number of successes.
        """
        roles = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        rng = generator_of(random_state)
        return fitted.draw_outcomes(self._fit, self._runtime, X, rng, **roles)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters. A mixture in `init` is a value, whose own parameters are not listed.

        Parameters
        ----------
        deep : bool, default=True
            Has no effect.

        Returns
        -------
        dict
        """
        return super().get_params(deep=False)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. With `init=self`, later fits start from the fit as it is now.

        Parameters
        ----------
        **params
            Those of the constructor.

        Returns
        -------
        self
        """
        if params.get("init") is self:  # a copy, so that no estimator contains itself
            params["init"] = copy.copy(self).set_params(init=None)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        if not isinstance(self.init, RegressionMixture):
            return super().__sklearn_clone__()
        # A clone of `init` would not be fitted. A shallow copy stays as it is if that is refitted.
        without = clone(copy.copy(self).set_params(init=None))
        return without.set_params(init=copy.copy(self.init))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the score is a log density, not R²
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def _solve(
        self, X: Any, y: Any, sample_weight: Any = None, **roles: Any
    ) -> tuple[Self, list[Warning]]:
        """A draft, and the warnings to raise if it is published."""
        parameters = self._parameters()
        checks.check_search(parameters)
        family = checks.checked_family(parameters)
        checks.check_roles(parameters, roles.get("concomitant"), roles.get("trials"))
        data, layout = self._read(
            X, y, family.distribution, all_levels=False, weights=sample_weight, **roles
        )
        checks.check_data(parameters, data)
        basis, _ = first_basis(data, layout.degree, penalised=False)
        size = checks.checked_size(parameters, data, basis.size)
        options = Options(
            int(self.n_components),
            family,
            bool(self.equal_variance),
            self.membership,
            None if isinstance(self.n_init, str) else int(self.n_init),
            self._start(family, layout),
            self.max_iter,
            self.tol,
            generator_of(self.random_state),
            bool(self.outliers),
        )
        searches = self.init is None and self.n_components + self.outliers > 1
        n_starts = (options.n_starts or 12 * self.n_components) if searches else 1
        n_passes = _PASSES_PER_START * n_starts
        work = n_passes * self.n_components * data.source.n_rows * row_work(basis)
        with self._runtime.engine(work, size) as engine:
            solution = fit_mixture(engine, data, basis, layout.order, options)
            return self._draft_solution(data, layout, engine, solution)

    def _start(self, family: Family, layout: Layout) -> Start | None:
        if isinstance(self.init, RegressionMixture):
            return start_from(self.init, self._parameters(), family, layout)
        if self.init is None:
            return None
        return read_start(plain_labels(self.init), self.n_components, layout)

    def _draft_solution(
        self, data: Dataset, layout: Layout, engine: Engine, solution: MixtureSolution
    ) -> tuple[Self, list[Warning]]:
        model, optimum, found = solution.model, solution.optimum, estimates(solution, layout)
        coef, sigma, _ = model.split(found.working)
        fit = fitted.MixtureFit(
            # The fit need not keep a second copy of a start, which may have a label for each row.
            parameters=self._parameters() | {"init": None if self.init is None else "given"},
            layout=layout,
            family=model.family,
            basis=model.basis,
            coef=coef.copy(),
            model=model,
            working=found.working,
            n_groups=sum(data.totals.n_keys.get("group", ())),
            degenerate=bool(found.flaws.any()),
            outlier_weight_stderr=found.outlier_weight_stderr,
        )
        fit, warnings = fitted.with_null_spaces(fit, engine, data)
        draft = self._draft(fit, data, engine, found.params)
        draft.n_obs_ = count_observations(data.totals, frequency_weights=True)
        draft.cov_, draft.aliased_ = found.covariance, list(fit.aliased)
        draft.stderr_ = np.sqrt(np.abs(found.covariance.diagonal())).reshape(coef.shape)
        draft.weights_, draft.weights_stderr_ = found.weights, found.weights_stderr
        if model.has_scale:
            draft.sigma_, draft.sigma_stderr_ = sigma.copy(), found.sigma_stderr
        if model.outliers:
            draft.outlier_weight_ = found.outlier_weight
        draft.membership_params_ = found.membership
        draft.membership_stderr_ = found.membership_stderr
        draft.membership_names_ = membership_names(model.membership, layout)
        log_likelihood = optimum.log_likelihood + data.totals.log_constant
        draft._set_likelihood(log_likelihood, model.n_parameters(len(coef)))
        draft.icl_ = draft.bic_ + 2 * max(optimum.information.entropy, 0.0)
        draft.n_iter_, draft.n_agreeing_starts_ = optimum.n_iter, solution.n_agreeing
        draft.optima_ = report.optima_table(solution.optima, data.totals.log_constant)
        draft.converged_ = optimum.converged and not found.is_separated
        warnings += diagnose(found, model, layout)
        if not optimum.converged:
            cause = f"The fit did not converge in {optimum.n_iter} iterations"
            warnings.append(ConvergenceWarning(f"{cause}. Raise max_iter or tol."))
        return draft, warnings
