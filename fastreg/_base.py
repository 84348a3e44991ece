"""The base class of every estimator: reading, publishing a fit, predicting and saving.

An estimator reads its parameters, calls a solver, and publishes a `Fit` as `_fit`. Its fitted
attributes are declared to mypy alone: as real fields, they would break `dataclasses.asdict` and the
repr of a user's dataclass. A fit assigns them on a draft, which replaces the earlier results in one
step, so that a failed fit changes nothing.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from fastreg._data import (
    Dataset,
    Layout,
    Reading,
    Schema,
    map_rows,
    read_training,
    with_class_weights,
)
from fastreg._engine import Engine, Runtime, table_workers
from fastreg._engine.progress import progress_bar
from fastreg._families import Distribution
from fastreg._fit import Fit
from fastreg._inference import ReportTable, Summary, coefficient_table, residuals
from fastreg._inference.estimability import OfSource, checking_rows
from fastreg._inference.names import Names
from fastreg._inference.prediction import Rule, Transform, plug_in
from fastreg._inference.residuals import OfBlock
from fastreg._kernels import BACKENDS, outputs
from fastreg._parameters import check_choice, check_flag, check_integer, check_level
from fastreg._storage import save
from fastreg._storage.document import is_result
from fastreg._typing import Array, Floats
from fastreg._warnings import warn

_INFERENCE = frozenset(
    "stderr_ cov_ pvalues_ log_likelihood_ aic_ bic_ conf_int wald_test predict_interval "
    "marginal_effects with_covariance contrast vif cooks_distance".split()
)
_MANY_TERMS = 20_000  # past which names are made when read, and files hold few derived results


class NoInferenceError(ValueError, AttributeError):
    """Also an AttributeError, so that `hasattr` says no."""


@cache
def _parameter_names(kind: Any) -> list[str]:
    return [item.name for item in fields(kind) if item.init]


class Saveable:
    """An estimator that has a binding in `_storage`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator to a file that `fastreg.load` reads.

        The file holds the parameters and the results: no pickle, and no training rows. It appears
        whole or not at all, so a failed save leaves an earlier file as it was.

        Parameters
        ----------
        path : str or path-like
            Used as it is. The customary suffix is ".fastreg".
        """
        check_is_fitted(self)
        save(self, path)

    def _results(self) -> dict[str, Any]:
        """The public attributes that a file holds."""
        return {name: vars(self)[name] for name in vars(self)["_fitted_names"] if is_result(name)}

    def _restore(self, attributes: dict[str, Any]) -> None:
        """Replace all that an earlier fit or file has set."""
        stale = set(vars(self).get("_fitted_names", ())) - attributes.keys()
        vars(self).update(attributes, _fitted_names=tuple(attributes))
        for name in stale:
            vars(self).pop(name, None)


@dataclass(kw_only=True, repr=False, eq=False)
class Model(Saveable, BaseEstimator):
    """Any regression."""

    fit_intercept: bool = True
    degree: int = 1
    formula: str | None = None
    categorical_features: Any = None
    missing: str = "raise"
    unknown_levels: str = "raise"
    backend: str = "auto"
    n_threads: int | None = None
    verbose: bool = False

    if TYPE_CHECKING:
        _fit: Fit = field(init=False)
        params_: Floats = field(init=False)
        param_names_: Array = field(init=False)
        coef_: Floats = field(init=False)
        intercept_: Any = field(init=False)
        n_iter_: Any = field(init=False)
        converged_: bool = field(init=False)
        n_obs_: float = field(init=False)
        n_dropped_: int = field(init=False)
        n_features_in_: int = field(init=False)
        feature_names_in_: Array = field(init=False)
        classes_: Array = field(init=False)
        backend_: str = field(init=False)

    # Results that are worked out when they are first read, unless the fit assigned them.
    _DERIVED: ClassVar[dict[str, Callable[[Any], Any]]] = {
        "params_": lambda model: model._fit.params(),
        "param_names_": lambda model: model._fit.layout.names(),
        "intercept_": lambda model: model._split(model.params_)[0],
        "coef_": lambda model: model._split(model.params_)[1],
    }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.degree == 1
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    if not TYPE_CHECKING:  # which would accept any name

        def __getattr__(self, name):
            """Derive a result, or say why it is missing. So any use of `_fit` checks for one."""
            if name in self._DERIVED and (fit := vars(self).get("_fit")):
                if name not in fit.derived:
                    fit.derived[name] = self._DERIVED[name](self)
                return fit.derived[name]
            if name == "_fit" or name in _INFERENCE:
                self._require_inference(name)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        return sorted(
            {*super().__dir__(), *(self._DERIVED if self.__sklearn_is_fitted__() else ())}
        )

    def _require_inference(self, name: str) -> None:
        self._check_fitted()
        if reason := self._why_no_inference():
            raise NoInferenceError(f"There is no {name}. {reason}")

    def _why_no_inference(self) -> str | None:
        """A sentence or two, with the remedy, for a fitted model that has no standard errors."""
        return None

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call `fit` first.")

    def _check_unchanged(self, *names: str) -> None:
        """Refuse to go on with a fit if these parameters, or those of its terms, have changed."""
        for name in ("fit_intercept", "degree", "formula", "categorical_features", *names):
            now, before = getattr(self, name), self._fit.parameters[name]
            if now is not before and not np.array_equal(now, before):
                raise ValueError(
                    f"{name} was {before!r} when the fit began, so partial_fit cannot go on with "
                    "another value. Set it back, or call fit."
                )

    def _results(self) -> dict[str, Any]:
        names = self._DERIVED if self._fit.basis.size <= _MANY_TERMS else ["params_"]
        return {name: getattr(self, name) for name in names} | super()._results()

    def _parameters(self) -> dict[str, Any]:
        kind: type = type(self)
        return {name: getattr(self, name) for name in _parameter_names(kind)}

    @property
    def _runtime(self) -> Runtime:
        return Runtime(self.backend, self.n_threads, self.verbose)

    @property
    def _has_frequency_weights(self) -> bool:
        """Whether a row of weight w stands for w rows."""
        return False

    @property
    def _class_weight(self) -> Any:
        return None

    def _formula_and_absorb(self) -> tuple[Any, Any]:
        """The formula of the terms, and the factors to absorb or None."""
        return self.formula, None

    def _read(
        self, X: Any, y: Any, distribution: Distribution, *, all_levels: bool, **roles: Any
    ) -> tuple[Dataset, Layout]:
        """Check the shared parameters and survey the data. `roles` go to `read_training`."""
        check_flag("fit_intercept", self.fit_intercept)
        check_integer("degree", self.degree)
        check_choice("backend", self.backend, BACKENDS)
        if self.n_threads is not None:
            check_integer("n_threads", self.n_threads)
        previous = roles.get("previous")
        formula, absorb = self._formula_and_absorb()
        has_trials = roles.get("trials") is not None or (previous and previous.classes is None)
        reading = Reading(
            distribution,
            distribution.has_classes and not has_trials,
            formula,
            self.categorical_features,
            self.missing,
            self.unknown_levels,
            all_levels,
            bool(self.fit_intercept),
            type(self).__name__,
            self._has_frequency_weights,
            absorb,
        )
        roles["workers_for"] = partial(table_workers, self._runtime)
        with progress_bar(self.verbose) as bar:
            data = read_training(X, y, reading, on_rows=bar.advance if bar else None, **roles)
        if self.degree > 1 and self.formula is not None:
            raise ValueError("degree cannot be used with a formula: write the powers in it.")
        if self.degree > 1 and data.schema.design.n_sparse and not data.schema.terms:
            raise ValueError("degree cannot be used with sparse X: pass it as a dense array.")
        return with_class_weights(data, self._class_weight), Layout(data.schema, int(self.degree))

    def _draft(self, fit: Fit, data: Dataset, engine: Engine, params: Floats | None = None) -> Self:
        """An object with no parameters, which has the results that all models share.

        Without `params`, nothing is made that has an entry for each term.
        """
        draft, schema = object.__new__(type(self)), fit.schema
        draft._fit, draft.n_obs_, draft.n_dropped_ = fit, data.totals.n_rows, data.totals.n_dropped
        draft.n_features_in_, draft.backend_ = schema.n_features_in, engine.backend
        if schema.feature_names_in is not None:
            draft.feature_names_in_ = np.array(schema.feature_names_in, dtype=object)
        if schema.classes is not None:
            draft.classes_ = schema.classes
        elif isinstance(self, ClassifierMixin):  # of counts of successes
            draft.classes_ = np.arange(2)
        if params is not None:
            draft.params_, (draft.intercept_, draft.coef_) = params, draft._split(params)
            if fit.basis.size <= _MANY_TERMS:
                draft.param_names_ = fit.layout.names()
        return draft

    def _split(self, params: Floats) -> tuple[Any, Floats]:
        """`intercept_` and `coef_`."""
        intercept = self._fit.schema.intercept
        if isinstance(self, ClassifierMixin):  # a row for two classes, and otherwise one for each
            params = params[None] if params.ndim == 1 else np.pad(params, ((1, 0), (0, 0)))
        constant = params[..., 0].copy() if intercept else np.zeros(params.shape[:-1])
        return constant[()], params[..., intercept:].copy()

    def _publish(self, draft: Self, warnings: Sequence[Warning] = ()) -> Self:
        """Raise the fit's warnings, then take the draft's results as this model's own."""
        draft._warn(warnings)
        self._restore(vars(draft))
        return self

    def _warn(self, warnings: Sequence[Warning]) -> None:
        """The fit keeps them, for `summary` to repeat."""
        for warning in warnings:
            warn(warning)
            text = f"{type(warning).__name__}: {warning}"
            self._fit = replace(self._fit, warnings=(*self._fit.warnings, text))

    def _output(self, kind: int) -> outputs.Output:
        return outputs.Output(kind, self._fit.family.link)

    def _rule(self, transform: Transform) -> Rule:
        """How a function of the linear predictors is predicted."""
        return plug_in(self._fit, transform)

    def _predict(self, rule: Rule, X: Any, names: Sequence[str], offset: Any) -> Any:
        """`names` are the result's columns, if X is lazy."""
        fit, runtime = self._fit, self._runtime
        function = checking_rows(fit, runtime, partial(rule.of_source, runtime))
        return map_rows(fit.schema, X, function, names, offset=offset)

    @property
    def _ratio(self) -> str:
        """What the exponential of a coefficient is called."""
        return self._fit.family.link.ratio

    def _row_titles(self) -> list[str]:
        """What each row of `params_` is about."""
        if self.params_.ndim == 1:
            return [""]
        return [f"{label} against {self.classes_[0]}" for label in self.classes_[1:]]

    def _table_options(self, level: float, exponentiate: bool) -> dict[str, Any]:
        """For `coefficient_table`."""
        df = self._fit.df
        check_level(level)
        check_flag("exponentiate", exponentiate)
        return {"level": level, "df": df, "ratio": self._ratio if exponentiate else None}

    def _tables(
        self, level: float, exponentiate: bool, terms: Any, tests: bool = True
    ) -> list[ReportTable]:
        """A table for each row of `params_`."""
        options, stderr = self._table_options(level, exponentiate), getattr(self, "stderr_", None)
        shown = slice(None) if terms is None else Names(self._fit.layout).of_terms(terms)
        return [
            coefficient_table(
                self.param_names_[shown],
                np.atleast_2d(self.params_)[row, shown],
                None if stderr is None else np.atleast_2d(stderr)[row, shown],
                tests=tests,
                title=title,
                **options,
            )
            for row, title in enumerate(self._row_titles())
        ]

    def _output_names(self, prefix: str) -> list[str]:
        """Of a lazy result's columns: one, or one for each outcome or each of many classes."""
        is_single = len(self._fit.coef) == 1
        return [prefix] if is_single else [f"{prefix}_{label}" for label in self.classes_]

    def _diagnose(
        self,
        method: str,
        of_block: OfBlock,
        X: Any,
        names: list[str],
        weighs: bool = True,
        **roles: Any,
    ) -> Any:
        """`of_block` of each row, with its y if that is among the `roles`. Lazy where X is."""
        roles = residuals.recalled_roles(self._fit, X, method, weighs, **roles)
        function = residuals.of_source(self._fit, self._runtime, of_block, method != "residuals")
        schema, X, function, roles = self._diagnosed_rows(X, function, roles)
        if roles["trials"] is not None:
            schema = replace(schema, has_labels=False)
        needs_y = method if "y" in roles else None
        checked = partial(residuals.with_checked_vectors, function, needs_y)
        return map_rows(schema, X, checked, names, **roles)

    def _diagnosed_rows(
        self, X: Any, function: OfSource, roles: dict[str, Any]
    ) -> tuple[Schema, Any, OfSource, dict[str, Any]]:
        """The arguments of `map_rows`, for a model to adapt if it has further designs."""
        return self._fit.schema, X, function, roles

    def _summary(
        self,
        title: str,
        tables: Sequence[ReportTable],
        statistics: dict[str, Any],
        notes: Sequence[str] = (),
    ) -> Summary:
        """Adds the counts of rows, the reason for having no inference, and the fit's warnings."""
        counts = {"n_obs": self.n_obs_} | (
            {"n_dropped": self.n_dropped_} if self.n_dropped_ else {}
        )
        if reason := self._why_no_inference():
            notes = [*notes, reason]
        return Summary(title, counts | statistics, tables, notes, self._fit.warnings)
