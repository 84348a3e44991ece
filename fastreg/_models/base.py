"""What every model shares: its parameters, reading its data, and publishing its results."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastreg._data import Basis, Block, Dataset, Layout, Reading, Source, map_rows, read_training
from fastreg._engine import Engine, passes
from fastreg._engine.blas import blas_limit
from fastreg._engine.progress import Progress, progress_bar
from fastreg._engine.threads import usable_threads
from fastreg._families import Distribution
from fastreg._kernels import BACKENDS, SMALL_WORK, choose_backend
from fastreg._models.parameters import check_choice, check_flag, check_integer
from fastreg._solvers.coordinates import first_basis
from fastreg._storage import Saveable
from fastreg._typing import Array, Floats

# Past this many terms, factoring takes longer than a pass, and is worth BLAS's own threads.
_THREADED_FACTOR_TERMS = 1500

Finish = Callable[[Block, Floats, Floats], Array]


@dataclass(kw_only=True, repr=False, eq=False)
class Model(Saveable, BaseEstimator):  # type: ignore[misc]
    """A fit collects its attributes in a dict and sets them last, so a failed one changes nothing.

    Every fitted model has `_settings`, the parameters that it was fitted with; `_layout`; `_basis`;
    and `_coef`, its working coefficients, with a row for each linear predictor.
    """

    fit_intercept: bool = True
    degree: int = 1
    formula: str | None = None
    categorical_features: Any = None
    missing: str = "raise"
    unknown_levels: str = "raise"
    backend: str = "auto"
    n_threads: int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.degree == 1
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_layout" in vars(self)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call `fit` first.")

    def _check_unchanged(self, *names: str) -> None:
        """Refuse to go on with a fit if these parameters, or those of its terms, have changed."""
        for name in ("fit_intercept", "degree", "formula", "categorical_features", *names):
            if not np.array_equal(getattr(self, name), self._settings[name]):
                raise ValueError(
                    f"{name} was {self._settings[name]!r} when the fit began, so partial_fit "
                    "cannot go on with another value. Set it back, or call fit."
                )

    def _read(
        self, X: Any, y: Any, distribution: Distribution, *, all_levels: bool, **arguments: Any
    ) -> tuple[Dataset, Layout]:
        """Check the shared parameters and survey the data. `arguments` go to `read_training`."""
        check_flag("fit_intercept", self.fit_intercept)
        check_integer("degree", self.degree)
        check_choice("backend", self.backend, BACKENDS)
        if self.n_threads is not None:
            check_integer("n_threads", self.n_threads)
        previous = arguments.get("previous")
        has_trials = arguments.get("trials") is not None or (previous and previous.classes is None)
        reading = Reading(
            distribution,
            distribution.has_classes and not has_trials,
            self.formula,
            self.categorical_features,
            self.missing,
            self.unknown_levels,
            all_levels,
            bool(self.fit_intercept),
            type(self).__name__,
            frequency_weights=self._weights_are_frequencies(),
        )
        with progress_bar(self.verbose) as progress:
            on_rows = progress.advance if progress else None
            data = read_training(X, y, reading, on_rows=on_rows, **arguments)
        if self.degree > 1 and self.formula is not None:
            raise ValueError("degree cannot be used with a formula: write the powers in it.")
        if self.degree > 1 and data.schema.sparse_names and not data.schema.terms:
            raise ValueError("degree cannot be used with sparse X: pass it as a dense array.")
        return data, Layout(data.schema, int(self.degree))

    def _is_penalised(self) -> bool:
        return False

    def _weights_are_frequencies(self) -> bool:
        """Whether a row of weight w stands for w rows."""
        return getattr(self, "weight_kind", None) == "frequency"

    def _shifted_basis(self, data: Dataset) -> tuple[Basis, Block]:
        return first_basis(data, int(self.degree), self._is_penalised())

    def _engine(self, work: float, progress: Progress | None = None) -> Engine:
        """The engine for a job of about `work` multiply-adds."""
        return Engine(
            choose_backend(self.backend, work), self.n_threads or usable_threads(), progress
        )

    @contextmanager
    def _running(self, work: float, n_terms: int = 0) -> Iterator[Engine]:
        """The engine of a fit, with BLAS kept from competing with it."""
        limited = work >= SMALL_WORK / 10 and n_terms <= _THREADED_FACTOR_TERMS
        with blas_limit.held() if limited else nullcontext(), progress_bar(self.verbose) as bar:
            yield self._engine(work, bar)

    def _shared_attributes(
        self, data: Dataset, layout: Layout, engine: Engine, basis: Basis, coef: Floats
    ) -> dict[str, Any]:
        schema = data.schema
        attributes = {
            "_settings": {field.name: getattr(self, field.name) for field in fields(self)},
            "_layout": layout,
            "_basis": basis,
            "_coef": coef,
            "param_names_": layout.names(),
            "n_features_in_": schema.n_features_in,
            "n_obs_": data.totals.n_rows,
            "n_dropped_": data.totals.n_dropped,
            "backend_": engine.backend,
        }
        if schema.feature_names_in is not None:
            attributes["feature_names_in_"] = np.array(schema.feature_names_in, dtype=object)
        if schema.classes is not None:
            attributes["classes_"] = schema.classes
        return attributes

    def _commit(self, attributes: dict[str, Any], notes: Sequence[Warning] = ()) -> Self:
        """Raise the fit's warnings, which `summary` repeats, then replace the results."""
        attributes["_notes"] = raise_warnings(notes)
        attributes["_fitted_names"] = tuple(attributes)
        stale = vars(self).get("_fitted_names", ())
        self.__dict__.update(attributes)
        for name in stale:
            if name not in attributes:
                self.__dict__.pop(name, None)
        return self

    def _apply(
        self,
        X: Any,
        finish: Finish,
        names: Sequence[str],
        *,
        covariance: Floats | None = None,
        coef: Floats | None = None,
        **vectors: Any,
    ) -> Any:
        """Predict: `finish(block, linear predictors, their variances)` gives a block's rows.

        `finish` must pickle, and `names` are its columns when X is lazy.
        """
        self._check_fitted()
        settings = Model(backend=self.backend, n_threads=self.n_threads)
        coef = self._coef if coef is None else coef
        function = partial(predict_rows, settings, self._basis, coef, covariance, finish)
        return map_rows(self._layout.schema, X, function, names, **vectors)


def predict_rows(
    settings: Model,
    basis: Basis,
    coef: Floats,
    covariance: Floats | None,
    finish: Finish,
    source: Source,
) -> Array:
    work = source.n_rows * passes.row_work(basis, len(coef), hessian=covariance is not None)
    with settings._running(work) as engine:
        return passes.predictions(engine, source, basis, coef, covariance, finish)


def split_params(params: Floats, intercept: bool) -> tuple[Any, Floats]:
    """scikit-learn's `intercept_` and `coef_`, along the last axis."""
    constant = params[..., 0].copy() if intercept else np.zeros(params.shape[:-1])
    return constant[()], params[..., intercept:].copy()


def raise_warnings(notes: Sequence[Warning]) -> tuple[str, ...]:
    """Warn at the user's line. Returns the warnings as a summary shows them."""
    for note in notes:
        warnings.warn(note, stacklevel=_user_stack_level())
    return tuple(f"{type(note).__name__}: {note}" for note in notes)


def _user_stack_level() -> int:
    """How far the first caller outside this package is, so that warnings point at it."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fastreg."):
        frame, level = frame.f_back, level + 1
    return level
