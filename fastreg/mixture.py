"""Mixtures of regressions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastreg._data import Dataset, Layout
from fastreg._engine import Engine
from fastreg._engine.passes import row_work
from fastreg._families import Family
from fastreg._inference import ReportTable, Summary, coefficient_table
from fastreg._inference.null_space import null_space_of_rows
from fastreg._mixture.fit import MixtureFit, fit_mixture
from fastreg._mixture.inference import diagnose, estimates, membership_names
from fastreg._mixture.membership import Logit
from fastreg._mixture.options import Options, read_start
from fastreg._mixture.prediction import check_grouping
from fastreg._models.aliasing import dependent_names, rank_warning
from fastreg._models.assigning import MixturePredictor, concomitant_of
from fastreg._models.base import split_params
from fastreg._models.frequentist import information_criteria
from fastreg._models.memory import check_memory
from fastreg._models.outcomes import check_classes
from fastreg._models.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    generator_of,
)
from fastreg._solvers.coordinates import with_rank_advice
from fastreg.exceptions import ConvergenceWarning

MAX_COMPONENTS = 100
MAX_PARAMETERS = 5000  # the search factors a matrix for each component of each start
MAX_STARTS = 10_000_000
MAX_DF = 1_000_000  # beyond which rounding outweighs the difference from a Gaussian
_TYPICAL_PASSES = 10
# The distribution and the link of each value of `family`.
FAMILIES = {
    "gaussian": ("gaussian", "identity"),
    "student_t": ("student_t", "identity"),
    "logistic": ("binomial", "logit"),
    "poisson": ("poisson", "log"),
}


@dataclass(kw_only=True, repr=False, eq=False)
class RegressionMixture(MixturePredictor):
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
    n_init : int or "auto", default="auto"
        The number of random starts. Rearrangements of the best one follow.
    init : array or dict, optional
        One start, in place of the search: an array shaped like `params_`, or a dict with that as
        "params" and, optionally, "sigma" and "weights".
    max_iter : int, default=500
        The most iterations on all the rows.
    tol : float, default=1e-10
        Stop when the log-likelihood is estimated to be this near its maximum.
    random_state : int, Generator or RandomState, optional
    fit_intercept : bool, default=True
    degree : int, default=1
        The degree of the polynomial in the numeric columns.
    formula : str, optional
        Such as "y ~ x * C(g)".
    categorical_features : list or dict, optional
        Further columns to treat as categorical, or a dict from column to reference level.
    missing : {"raise", "drop"}, default="raise"
    unknown_levels : {"raise", "prior"}, default="raise"
        Under "prior", a level that the fit did not see adds nothing to a prediction.
    backend : {"auto", "numba", "numpy"}, default="auto"
    n_threads : int, optional
        By default, all usable cores.
    verbose : bool, default=False
        Show a progress bar on standard error.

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
        The components' shares of the rows, or of the groups.
    sigma_, sigma_stderr_ : ndarray of shape (n_components,)
        The scales of the Gaussian and Student-t families.
    membership_params_, membership_stderr_ : ndarray of shape (n_components, n_membership_params)
        The coefficients of the log odds against the first component. Under "local", the means of
        the numeric columns, then the upper triangle of their covariance.
    membership_names_ : ndarray of shape (n_membership_params,)
    log_likelihood_, aic_, bic_, icl_ : float
        ICL is BIC plus twice the entropy of the responsibilities.
    n_agreeing_starts_ : int
        How many random starts reached this optimum; 1 if only a rearrangement did. On many rows,
        the slower starts are not followed once five agree.
    aliased_ : list of str
        Collinear columns, which were left out.
    n_obs_, n_dropped_, n_iter_ : int
    converged_ : bool
    backend_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
    """

    n_components: int = field(default=2, kw_only=False)
    family: str = "gaussian"
    df: float = 4.0
    equal_variance: bool = False
    membership: str = "constant"
    n_init: int | str = "auto"
    init: Any = None
    max_iter: int = 500
    tol: float = 1e-10
    random_state: Any = None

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
        vectors = {"group": group, "concomitant": concomitant, "offset": offset, "trials": trials}
        return self._commit(*self._fit(X, y, sample_weight, **vectors))

    def _weights_are_frequencies(self) -> bool:
        return True

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> tuple[dict[str, Any], list[Warning]]:
        self._check_parameters(concomitant, trials)
        data, layout = self._read(
            X,
            y,
            self._chosen_family().distribution,
            all_levels=False,
            weights=sample_weight,
            offset=offset,
            trials=trials,
            group=group,
            concomitant=concomitant,
        )
        self._check_data(data)
        basis, _ = self._shifted_basis(data)
        size = self.n_components * (basis.size + 1 + self._n_membership_params(data))
        if size > MAX_PARAMETERS:
            raise ValueError(
                f"The mixture has {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. Use "
                "fewer components, columns or levels, or a lower degree."
            )
        if not isinstance(self.n_init, str):  # the search holds about ten copies of each start
            check_memory(f"n_init={self.n_init:,}", 80.0 * size * self.n_init, "Use fewer starts.")
        options = Options(
            int(self.n_components),
            self._chosen_family(),
            bool(self.equal_variance),
            self.membership,
            None if isinstance(self.n_init, str) else int(self.n_init),
            None if self.init is None else read_start(self.init, self.n_components, layout),
            self.max_iter,
            self.tol,
            generator_of(self.random_state),
        )
        work = _TYPICAL_PASSES * self.n_components * data.source.n_rows * row_work(basis)
        with self._running(work, size) as engine:
            fit = fit_mixture(engine, data, basis, layout.order, options)
            return self._results(data, layout, engine, fit)

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """The fit's statistics, and a table for each component.

        Parameters
        ----------
        level : float, default=0.95
            The probability that an interval covers.
        exponentiate : bool, default=False
            Show the coefficients as odds ratios or rate ratios.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `to_dict()`.
        """
        self._check_fitted()
        family, membership = self._settings["family"], self._settings["membership"]
        titles = [f"Component {k}" for k in range(len(self.params_))]
        tables = self._tables(level, exponentiate, self._mixture.family.link.ratio, titles)

        def table(
            names: Any, values: Any, stderr: Any, title: str, tests: bool = False
        ) -> ReportTable:
            return coefficient_table(names, values, stderr, level=level, tests=tests, title=title)

        tables.append(table(titles, self.weights_, self.weights_stderr_, "Weights"))
        if self._mixture.has_scale:
            tables.append(table(titles, self.sigma_, self.sigma_stderr_, "Sigmas"))
        is_logit = membership == "logit"
        for k in range(is_logit, 0 if membership == "constant" else len(titles)):
            title = f"Log odds of component {k} against 0" if is_logit else f"X in component {k}"
            row = self.membership_params_[k], self.membership_stderr_[k]
            tables.append(table(self.membership_names_, *row, title, is_logit))
        statistics = {"n_components": len(titles), "family": family, "membership": membership}
        for name in "log_likelihood aic bic icl n_iter converged n_agreeing_starts".split():
            statistics[name] = getattr(self, f"{name}_")
        groups = {"n_groups": self._n_groups} if self._n_groups else {}
        return self._summary("Mixture of regressions", groups | statistics, tables)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # the score is a log density, not R²
        tags.target_tags.positive_only = self.family == "poisson"
        return tags

    def _chosen_family(self) -> Family:
        return Family.named(*FAMILIES[self.family], float(self.df) * (self.family == "student_t"))

    def _check_parameters(self, concomitant: Any, trials: Any) -> None:
        check_integer("n_components", self.n_components)
        if self.n_components > MAX_COMPONENTS:
            raise ValueError(f"n_components is {self.n_components}; the limit is {MAX_COMPONENTS}.")
        check_choice("family", self.family, FAMILIES)
        check_choice("membership", self.membership, ("constant", "logit", "local"))
        check_number("df", self.df, positive=True)
        if self.family == "student_t" and self.df > MAX_DF:
            raise ValueError(f'df is {self.df:g}; the limit is {MAX_DF:,}. Use family="gaussian".')
        check_flag("equal_variance", self.equal_variance)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        if isinstance(self.n_init, str):
            check_choice("n_init", self.n_init, ("auto",))
        else:
            check_integer("n_init", self.n_init)
            if self.n_init > MAX_STARTS:
                raise ValueError(f"n_init is {self.n_init:,}; the limit is {MAX_STARTS:,}.")
        if self.init is not None and self.n_init not in ("auto", 1):
            raise ValueError("init is the only start, so it cannot be used with n_init above 1.")
        if self.equal_variance and not self._chosen_family().distribution.has_dispersion:
            raise ValueError(f'equal_variance cannot be used with family="{self.family}".')
        has_sigma = isinstance(self.init, Mapping) and "sigma" in self.init
        if has_sigma and not self._chosen_family().distribution.has_dispersion:
            raise ValueError(f'init has "sigma", but family="{self.family}" has none.')
        if trials is not None and self.family != "logistic":
            raise ValueError(f'trials needs family="logistic", not "{self.family}".')
        if concomitant is None and self.membership == "logit":
            raise ValueError('membership="logit" needs its predictors: pass `concomitant` to fit.')
        if concomitant is not None and self.membership != "logit":
            raise ValueError(f'concomitant needs membership="logit", not "{self.membership}".')

    def _check_data(self, data: Dataset) -> None:
        totals = data.totals
        check_grouping(self.membership == "local", data)
        n_units = totals.n_keys["group"][0] if totals.n_keys else totals.n_rows
        if n_units < self.n_components:
            units = "group(s)" if totals.n_keys else "sample(s)"
            raise ValueError(f"n_components is {self.n_components}, but X has {n_units} {units}.")
        if self.family == "poisson" and not totals.response:
            raise ValueError("Every count in y is zero, so no rate can be estimated.")
        if self.family == "logistic":
            if len(totals.class_weights) > 2:
                raise ValueError('family="logistic" needs two classes in y, or counts with trials.')
            check_classes(data, binary=True)
            outcomes = totals.trials / (n_units if totals.n_keys else totals.weight)
            repeated = outcomes > 1 + 1e-9 or (totals.n_keys and n_units < totals.n_rows)
            if not repeated and self.n_components > 1 and self.membership != "local":
                raise ValueError(
                    "A mixture of logistic regressions is not identified from single 0/1 outcomes. "
                    "Pass `group` for several outcomes of each subject, or `trials` for counts."
                )

    def _n_membership_params(self, data: Dataset) -> int:
        schema = data.schema
        if self.membership == "local":
            return math.comb(len(schema.dense_names) + 2, 2)
        concomitant = schema.designs.get("concomitant")
        return 1 + (len(concomitant.names) if concomitant else 0)

    def _results(
        self, data: Dataset, layout: Layout, engine: Engine, fit: MixtureFit
    ) -> tuple[dict[str, Any], list[Warning]]:
        model, optimum, totals, found = fit.model, fit.optimum, data.totals, estimates(fit, layout)
        coef, sigma, _ = model.split(found.working)
        attributes = self._shared_attributes(data, layout, engine, model.basis, coef.copy())
        n_obs = int(totals.weight) if float(totals.weight).is_integer() else totals.weight
        log_likelihood = optimum.log_likelihood + totals.log_constant
        attributes |= information_criteria(log_likelihood, model.n_parameters(len(coef)), n_obs)
        attributes["intercept_"], attributes["coef_"] = split_params(
            found.params, data.schema.intercept
        )
        attributes |= {
            "_mixture": model,
            "_working": found.working,
            "_n_groups": sum(totals.n_keys.get("group", ())),
            "_degenerate": bool(found.flaws.any()),
            "params_": found.params,
            "cov_": found.covariance,
            "stderr_": np.sqrt(np.abs(found.covariance.diagonal())).reshape(coef.shape),
            "weights_": found.weights,
            "weights_stderr_": found.weights_stderr,
            "membership_params_": found.membership,
            "membership_stderr_": found.membership_stderr,
            "membership_names_": np.array(membership_names(model.membership, layout), dtype=object),
            "icl_": attributes["bic_"] + 2 * max(optimum.information.entropy, 0.0),
            "aliased_": attributes["param_names_"][~layout.to_public(model.active)].tolist(),
            "n_agreeing_starts_": fit.n_agreeing,
            "n_obs_": n_obs,
            "n_iter_": optimum.n_iter,
            "converged_": optimum.converged and not found.separated.any(),
        }
        if model.has_scale:
            attributes |= {"sigma_": sigma.copy(), "sigma_stderr_": found.sigma_stderr}
        notes = _add_null_spaces(attributes, data, engine) + diagnose(found)
        if not optimum.converged:
            cause = f"The fit did not converge in {optimum.n_iter} iterations"
            notes.append(ConvergenceWarning(f"{cause}. Raise max_iter or tol."))
        return attributes, notes


def _add_null_spaces(attributes: dict[str, Any], data: Dataset, engine: Engine) -> list[Warning]:
    """Those of X and of the concomitant, where they have aliased columns, and the warning."""
    model, source, weight = attributes["_mixture"], data.source, data.totals.trials
    aliased, dependent, membership = list(attributes["aliased_"]), [], model.membership
    if aliased:
        space = null_space_of_rows(engine, source, model.basis, model.active, weight)
        attributes["_null_space"] = tuple(space)
        dependent = dependent_names(attributes["_layout"], model.basis, space)
    if isinstance(membership, Logit) and not membership.active.all():
        names, basis, active = attributes["membership_names_"], membership.basis, membership.active
        space = null_space_of_rows(engine, source, basis, active, weight, concomitant_of)
        attributes["_membership_null_space"] = tuple(space)
        aliased += list(names[~active])
        dependent += list(names[space.moves(space.raw_probes(basis))])
    notes: list[Warning] = [rank_warning(aliased, dependent)] if aliased else []
    return with_rank_advice(notes, data, model.basis) if attributes["aliased_"] else notes
