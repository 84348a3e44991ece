"""Linear and logistic regression by batch, mini-batch or per-sample gradient descent."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastreg._base import Classifier, Model, Regressor
from fastreg._data import Basis, Dataset, Layout
from fastreg._descent.automatic import descend_automatically, update_automatically
from fastreg._descent.fitted import DescentFit, warnings_of
from fastreg._descent.problem import Descent, Ending, Problem, State, first_state
from fastreg._descent.textbook import descend_by_the_book
from fastreg._engine import Engine, row_work
from fastreg._families import LINEAR, LOGISTIC, Family
from fastreg._inference import Summary
from fastreg._memory import check_memory
from fastreg._parameters import (
    check_classes,
    check_flag,
    check_integer,
    check_number,
    check_polynomial_size,
    generator_of,
)
from fastreg._typing import Floats

_TYPICAL_EPOCHS, _TYPICAL_TEXTBOOK_EPOCHS = 10, 20
# What NumPy spends, in the units of `row_work`, on a textbook update and on a row of a sweep.
_UPDATE_WORK, _SWEEP_WORK = 10_000, 1000


@dataclass(kw_only=True, repr=False, eq=False)
class _GradientDescent(Model):
    batch_size: int | None = 1
    learning_rate: float | str = "auto"
    alpha: float = 0.0
    max_iter: int = 1000
    tol: float | None = 1e-5
    shuffle: bool = True
    random_state: Any = None
    record_path: bool = False

    if TYPE_CHECKING:
        _fit: DescentFit = field(init=False)
        params_path_: Floats = field(init=False)
        loss_path_: Floats = field(init=False)

    _family: ClassVar[Family]
    _kind: ClassVar[str]  # of regression

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        coef_init: Any = None,
    ) -> Self:
        """Descend until `tol` is met, or for `max_iter` epochs.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            The predictors.
        y : array or str
            The outcome, or its column's name. Left out with a formula, or batches of pairs.
        sample_weight, offset : array or str, optional
            Each row's weight in the loss, and a known part of its linear predictor.
        coef_init : array shaped like `params_`, optional
            Where to start. By default a numeric `learning_rate` starts at zero.

        Returns
        -------
        self

        Raises
        ------
        DivergenceError
            If a numeric `learning_rate` is too large. The message suggests another.
        """
        data, layout = self._read_checked(X, y, weights=sample_weight, offset=offset)
        if self._family.distribution.has_classes:
            check_classes(data, binary=True)
        start, tol = self._first_state(data, layout, coef_init), self.tol
        work = self._typical_epochs(data) * self._epoch_work(data, start.basis)
        with self._runtime.engine(work) as engine:
            problem = self._problem(engine, data, start, self.max_iter, tol)
            if self._is_automatic:
                descent = descend_automatically(problem, warm=coef_init is not None)
            else:
                descent = descend_by_the_book(problem, float(self.learning_rate))
        warnings = [] if tol is None else warnings_of(descent, self._is_automatic)
        return self._publish(self._draft_descent(problem, layout, descent), warnings)

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """The coefficients, and how the descent went. There are no standard errors.

        Parameters
        ----------
        level : float, default=0.95
            Unused, as there are no intervals.
        exponentiate : bool, default=False
            Show the exponentials of the coefficients: a classifier's odds ratios.

        Returns
        -------
        Summary
            It prints as text, renders in a notebook, and has `to_dict()`.
        """
        parameters, tables = self._fit.parameters, self._tables(level, exponentiate)
        statistics = {
            "batch_size": parameters["batch_size"] or "all rows",
            "learning_rate": parameters["learning_rate"],
            "alpha": parameters["alpha"],
            "epochs": self.n_iter_,
            "converged": self.converged_,
        }
        return self._summary(f"{self._kind} regression by gradient descent", tables, statistics)

    def _why_no_inference(self) -> str:
        return (
            "Gradient descent has no inference: no standard errors, tests or intervals. "
            f"For those, use {self._kind}Regression."
        )

    def _partial_fit(self, X: Any, y: Any, **roles: Any) -> Self:
        last = self._fit if self.__sklearn_is_fitted__() else None
        data, layout = self._read_checked(X, y, previous=last.schema if last else None, **roles)
        if self._family.distribution.has_classes:
            check_classes(data, binary=True, each_present=False)
        positions: Any = slice(None)
        if last:
            self._check_unchanged("alpha")
            if self._is_automatic != (last.parameters["learning_rate"] == "auto"):
                self._check_unchanged("learning_rate")
            start = last.state
            if (n_sparse := len(data.schema.sparse_names)) > start.basis.n_sparse:
                start = start.widened(n_sparse, layout.positions_of(last.layout))
                place = {name: index for index, name in enumerate(layout.names())}
                positions = [place[name] for name in self.param_names_]
        else:
            start = self._first_state(data, layout, None)
        with self._runtime.engine(self._epoch_work(data, start.basis)) as engine:
            problem = self._problem(engine, data, start, 1, None)
            if self._is_automatic:
                descent = update_automatically(problem)
            else:
                descent = descend_by_the_book(problem, float(self.learning_rate))
        draft = self._draft_descent(problem, layout, descent)
        if last:
            draft.n_obs_ += self.n_obs_
            draft.n_dropped_ += self.n_dropped_
        if self.record_path and "loss_path_" in vars(self):
            earlier = np.zeros((len(self.loss_path_), start.basis.size))
            earlier[:, positions] = self.params_path_
            draft.params_path_ = np.vstack([earlier, draft.params_path_])
            draft.loss_path_ = np.append(self.loss_path_, draft.loss_path_)
        return self._publish(draft)

    @property
    def _is_automatic(self) -> bool:
        return isinstance(self.learning_rate, str)

    def _read_checked(self, X: Any, y: Any, **roles: Any) -> tuple[Dataset, Layout]:
        if not self._is_automatic:
            check_number("learning_rate", self.learning_rate, positive=True)
        elif self.learning_rate != "auto":
            raise ValueError(
                f'learning_rate must be "auto" or a number, not {self.learning_rate!r}.'
            )
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size)
        if self.tol is not None:
            check_number("tol", self.tol)
        check_number("alpha", self.alpha)
        check_integer("max_iter", self.max_iter)
        check_flag("shuffle", self.shuffle)
        check_flag("record_path", self.record_path)
        return self._read(X, y, self._family.distribution, all_levels=self.alpha > 0, **roles)

    def _first_state(self, data: Dataset, layout: Layout, coef_init: Any) -> State:
        schema = data.schema
        shift = np.zeros(len(schema.dense_names))
        basis = Basis(schema.intercept, shift, layout.degree, len(schema.sparse_names))
        check_polynomial_size(len(basis.shift), basis.degree, basis.n_dense)
        check_memory(f"{basis.size:,} coefficients", 40.0 * basis.size, "Use fewer columns.")
        coef = None if coef_init is None else layout.from_public(_checked(coef_init, basis.size))
        return first_state(
            data, basis, self._family, self.alpha, coef, automatic=self._is_automatic
        )

    def _epoch_work(self, data: Dataset, basis: Basis) -> float:
        work = 2 * row_work(basis, hessian=False)
        if self.batch_size and self.batch_size < data.source.n_rows:
            if not self._is_automatic:
                work += _UPDATE_WORK / self.batch_size
            elif self.tol is None:  # otherwise, few of the typical epochs need their sweep
                work += _SWEEP_WORK
        return data.source.n_rows * work

    def _typical_epochs(self, data: Dataset) -> int:
        is_full_batch = not self.batch_size or self.batch_size >= data.source.n_rows
        if self.tol is None or (is_full_batch and not self._is_automatic):
            return self.max_iter  # constant full-batch steps seldom converge sooner
        typical = _TYPICAL_EPOCHS if self._is_automatic else _TYPICAL_TEXTBOOK_EPOCHS
        return min(self.max_iter, typical)

    def _problem(
        self, engine: Engine, data: Dataset, start: State, max_epochs: int, tol: float | None
    ) -> Problem:
        n_rows, seed = data.source.n_rows, self.random_state
        if start.n_epochs and isinstance(seed, int | np.integer):
            seed = seed, start.n_epochs  # another order for each partial_fit
        return Problem(
            engine,
            data,
            self._family,
            start,
            float(self.alpha),
            batch_size=int(min(self.batch_size or n_rows, n_rows)),
            random=generator_of(seed) if self.shuffle else None,
            max_epochs=int(max_epochs),
            tol=tol,
            record=bool(self.record_path),
        )

    def _draft_descent(self, problem: Problem, layout: Layout, descent: Descent) -> Self:
        state, basis = descent.state, descent.state.basis
        fit = DescentFit(
            parameters=self._parameters(),
            layout=layout,
            family=self._family,
            basis=basis,
            coef=state.coef[None],
            state=state,
        )
        params = layout.to_public(basis.to_raw(state.coef))
        draft = self._draft(fit, problem.data, problem.engine, params)
        draft.n_iter_, draft.converged_ = state.n_epochs, descent.ending == Ending.CONVERGED
        if self.record_path:
            coefs, losses = zip(*descent.path, strict=True)
            draft.params_path_ = layout.to_public(basis.to_raw(np.transpose(coefs)).T)
            draft.params_path_[-1] = params  # to the last bit
            draft.loss_path_ = np.array(losses)
        return draft


def _checked(coef_init: Any, size: int) -> Floats:
    try:
        coef = np.array(coef_init, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise TypeError(f"coef_init must hold numbers: {error}") from error
    if coef.shape not in ((size,), (1, size)):
        raise ValueError(
            f"coef_init must be shaped like params_, ({size},), with any intercept first, but has "
            f"shape {coef.shape}."
        )
    if not np.isfinite(coef).all():
        raise ValueError("coef_init must be finite.")
    return coef.ravel()


@dataclass(kw_only=True, repr=False, eq=False)
class GradientDescentRegressor(Regressor, _GradientDescent):
    """Least squares by gradient descent, in memory that grows only with the number of terms.

    It minimises (Σ w (y − ŷ)² + alpha ‖coef‖²) / Σ w.

    Parameters
    ----------
    batch_size : int or None, default=1
        The rows behind each update. None is all of them.
    learning_rate : "auto" or float, default="auto"
        A number is the textbook update: a constant step on the raw columns. "auto" standardises
        internally, takes the step from the data, decays it and averages. It never diverges.
    alpha : float, default=0
        The ridge penalty, which leaves the intercept alone.
    max_iter : int, default=1000
        The most epochs.
    tol : float or None, default=1e-5
        Stop once the standardised gradient is this small beside the root of the loss. A constant
        step on part of the rows also stops once it hovers within sampling error of the minimum.
        None runs all the epochs.
    shuffle : bool, default=True
        Visit the rows in a new order in each epoch.
    random_state : int, Generator or RandomState, optional
        Decides that order.
    record_path : bool, default=False
        Keep `params_path_` and `loss_path_`.
    fit_intercept, degree, formula, categorical_features, missing, unknown_levels
        The model's terms, as in `LinearRegression`.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    params_, param_names_ : ndarray of shape (n_terms,)
        The intercept first.
    coef_ : ndarray of shape (n_terms - fit_intercept,)
    intercept_ : float
    params_path_ : ndarray of shape (n_iter_, n_terms)
        `params_` after each epoch, with `record_path`.
    loss_path_ : ndarray of shape (n_iter_,)
        The loss there, penalty included.
    n_iter_ : int
        The epochs so far. Each `partial_fit` is one.
    converged_ : bool
        Whether it stopped in one of the ways that `tol` describes.
    n_obs_, n_dropped_ : int
    backend_ : str
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)

    Examples
    --------
    >>> model = GradientDescentRegressor().fit([[1.0], [2.0], [3.0]], [3.0, 5.0, 7.0])
    >>> model.params_.round(4)
    array([1., 2.])
    """

    _family, _kind = LINEAR, "Linear"

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Go on descending, for one epoch over these rows.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. New levels join with coefficient zero.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, weights=sample_weight, offset=offset)


@dataclass(kw_only=True, repr=False, eq=False)
class GradientDescentClassifier(Classifier, _GradientDescent):
    """Binary logistic regression by gradient descent.

    It minimises (Σ w · log loss + alpha / 2 · ‖coef‖²) / Σ w.

    Parameters
    ----------
    batch_size, learning_rate, alpha, max_iter, tol, shuffle, random_state, record_path
        As in `GradientDescentRegressor`.
    fit_intercept, degree, formula, categorical_features, missing, unknown_levels
        The model's terms, as in `LinearRegression`.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The model gives the log odds of the second.
    coef_ : ndarray of shape (1, n_terms - fit_intercept)
    intercept_ : ndarray of shape (1,)
    params_, param_names_, params_path_, loss_path_, n_iter_, converged_
        As in `GradientDescentRegressor`.
    n_obs_, n_dropped_, backend_, n_features_in_, feature_names_in_
        Likewise.

    Examples
    --------
    >>> X, y = [[0], [0], [0], [1], [1], [1]], ["no", "no", "yes", "no", "yes", "yes"]
    >>> GradientDescentClassifier().fit(X, y).predict_proba([[1]]).round(3)
    array([[0.333, 0.667]])
    """

    _family, _kind = LOGISTIC, "Logistic"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
    ) -> Self:
        """Go on descending, for one epoch over these rows.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. New levels join with coefficient zero.
        classes : array of shape (2,), optional
            Both labels. The first call needs them, unless its y has both.

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, classes=classes, weights=sample_weight, offset=offset)
