"""Linear, logistic and softmax regression by batch, mini-batch or per-sample gradient descent."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastreg._base import Model
from fastreg._data import Basis, Dataset, Layout, UsedTerms, used_terms
from fastreg._descent.automatic import descend_automatically, update_automatically
from fastreg._descent.fitted import DescentFit, OnlineDescentFit, warnings_of
from fastreg._descent.online import MOST_SHARING_A_STEP, History, carried_over, descend_online
from fastreg._descent.origins import Origins
from fastreg._descent.problem import Descent, Ending, Problem, State, first_state
from fastreg._descent.textbook import descend_by_the_book
from fastreg._engine import Engine, row_work
from fastreg._families import LINEAR, LOGISTIC, MULTINOMIAL, Family
from fastreg._fit import Fit
from fastreg._inference import Summary
from fastreg._kernels.sweeps import count_outputs
from fastreg._mean_base import Classifier, Regressor
from fastreg._parameters import (
    check_class_count,
    check_classes,
    check_flag,
    check_integer,
    check_no_offset,
    check_number,
    checked_raw_basis,
    generator_of,
)
from fastreg._term_table import TermTable
from fastreg._typing import Floats, Integers

_TYPICAL_EPOCHS, _TYPICAL_TEXTBOOK_EPOCHS = 10, 20
# What NumPy spends, in the units of `row_work`, on a textbook update and on a row of a sweep.
_UPDATE_WORK, _SWEEP_WORK = 10_000, 1000
_TYPICAL_UPDATES = 20  # that repay loading the compiled kernels


class _Run(NamedTuple):
    """One call of `fit` or `partial_fit`."""

    data: Dataset
    layout: Layout
    family: Family
    max_epochs: int = 1
    tol: float | None = None
    warm: bool = False
    is_update: bool = False
    origins: Origins = Origins()

    @property
    def n_rows(self) -> int:
        return self.data.source.n_rows


@dataclass(kw_only=True, repr=False, eq=False)
class GradientDescentModel(Model):
    """What the regressor and the classifier share."""

    batch_size: int | None = 1
    learning_rate: float | str = "auto"
    alpha: float = 0.0
    max_iter: int = 1000
    tol: float | None = 1e-5
    shuffle: bool = True
    random_state: Any = None
    record_path: bool = False

    if TYPE_CHECKING:
        _fit: DescentFit | OnlineDescentFit = field(init=False)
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
        family = self._family_of(data, each_present=True)
        start, warm = self._first_state(data, layout, family, coef_init), coef_init is not None
        run = _Run(data, layout, family, int(self.max_iter), self.tol, warm)
        if self.max_iter > 1 or self.tol is not None:
            origins = Origins.of(data, start.basis, self.alpha, automatic=self._is_automatic)
            run = run._replace(origins=origins)
        draft, descent = self._descend(run, start)
        warnings = [] if self.tol is None else warnings_of(descent, self._is_automatic, run.origins)
        return self._publish(draft, warnings)

    def summary(
        self, level: float = 0.95, exponentiate: bool = False, *, terms: Any = None
    ) -> Summary:
        """The coefficients, and how the descent went. There are no standard errors.

        Parameters
        ----------
        level : float, default=0.95
            Unused, as there are no intervals.
        exponentiate : bool, default=False
            Show the exponentials of the coefficients: a classifier's odds ratios.
        terms : str or list of str, optional
            Show only these coefficients, terms or variables.

        Returns
        -------
        Summary
            It prints, and has `to_frame`, `to_markdown`, `to_latex` and `to_dict`.
        """
        parameters, tables = self._fit.parameters, self._tables(level, exponentiate, terms)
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
        run = _Run(data, layout, self._family_of(data, each_present=False), is_update=True)
        if last is None:
            draft, _ = self._descend(run, self._first_state(data, layout, run.family, None))
            return self._publish(draft)
        self._check_unchanged("alpha")
        if self._is_automatic != (last.parameters["learning_rate"] == "auto"):
            self._check_unchanged("learning_rate")
        n_sparse, positions = data.schema.design.n_sparse, partial(layout.positions_of, last.layout)
        is_wider = n_sparse > last.basis.n_sparse
        if isinstance(last, OnlineDescentFit):
            table = last.table.widened(positions(), layout.size) if is_wider else last.table
            basis = replace(last.basis, n_sparse=n_sparse)
            draft, _ = self._descend_online(run, basis, table, last.history)
        else:
            start = last.state.widened(n_sparse, positions()) if is_wider else last.state
            draft, _ = self._descend(run, start)
        draft.n_obs_ += self.n_obs_
        draft.n_dropped_ += self.n_dropped_
        if self.record_path and "loss_path_" in vars(self):
            earlier = np.zeros((*self.params_path_.shape[:-1], layout.size))
            earlier[..., positions()] = last.layout.from_public(self.params_path_)
            draft.params_path_ = np.concatenate([layout.to_public(earlier), draft.params_path_])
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

    def _family_of(self, data: Dataset, *, each_present: bool) -> Family:
        if not self._family.distribution.has_classes:
            return self._family
        n_classes = len(check_classes(data, binary=False, each_present=each_present))
        if n_classes == 2:
            return self._family
        if each_present:
            check_class_count(n_classes, data.totals.n_rows)
        check_no_offset(data, n_classes)
        return MULTINOMIAL

    def _first_state(self, data: Dataset, layout: Layout, family: Family, coef_init: Any) -> State:
        n_outputs = count_outputs(len(data.totals.class_weights))
        basis = checked_raw_basis(data, layout, n_outputs)
        coef = None
        if coef_init is not None:
            coef = layout.from_public(_checked(coef_init, n_outputs, basis.size))
        return first_state(data, basis, family, self.alpha, coef, automatic=self._is_automatic)

    def _descend(self, run: _Run, start: State) -> tuple[Self, Descent]:
        is_wide = start.basis.n_sparse > MOST_SHARING_A_STEP
        if self._is_automatic and (is_wide or run.family == MULTINOMIAL or run.origins.column):
            terms, history = carried_over(start, run.family)
            return self._descend_online(run, start.basis, TermTable(terms), history)
        work = self._epoch_work(run, start) * self._typical_epochs(run)
        with self._runtime.engine(work) as engine:
            problem = self._problem(engine, run, start)
            if not self._is_automatic:
                descent = descend_by_the_book(problem, float(self.learning_rate))
            elif run.is_update:
                descent = update_automatically(problem)
            else:
                descent = descend_automatically(problem, warm=run.warm)
        state, shared = descent.state, (self._parameters(), run.layout, run.family, start.basis)
        fit = DescentFit(*shared, state.outputs, state=state)
        return self._draft_descent(fit, problem, descent, slice(None)), descent

    def _descend_online(
        self, run: _Run, basis: Basis, table: TermTable, history: History
    ) -> tuple[Self, Descent]:
        """With a step for each term, on the terms that the rows use."""
        work = run.n_rows * row_work(basis, history.n_outputs, hessian=False)
        work *= 2 * self._typical_epochs(run)
        n_swept = history.n_rows + run.n_rows * (_TYPICAL_UPDATES if run.is_update else 1)
        with self._runtime.engine(work, interpreted=n_swept * _UPDATE_WORK) as engine:
            if run.origins.recoding is None:
                used = used_terms(run.data.source, basis, engine.encoder)
            else:  # it may fill any column
                used = UsedTerms(run.data.source, basis, np.arange(basis.size))
            run = run._replace(data=replace(run.data, source=used.source))
            terms = table.take(used.terms)
            if run.warm and self.alpha:  # the penalty alone decides the terms that are not used
                table = TermTable(np.zeros(table.shape))
            start = history.state(used.basis, terms)
            problem = self._problem(engine, run, start, used.terms[basis.n_dense :] - basis.n_dense)
            if run.is_update and problem.needs_loss:
                others = (np.delete(table.column(k), used.terms) for k in range(history.n_outputs))
                problem = replace(problem, other_squares=sum(float(each @ each) for each in others))
            descent = descend_online(problem, terms, history, run.origins.recoding, warm=run.warm)
        shared = self._parameters(), run.layout, run.family, basis
        table = table.updated(used.terms, terms, descent.terms)
        fit = OnlineDescentFit(*shared, table=table, history=descent.history)
        return self._draft_descent(fit, problem, descent, used.terms), descent

    def _epoch_work(self, run: _Run, start: State) -> float:
        work, n_rows = 2 * row_work(start.basis, len(start.outputs), hessian=False), run.n_rows
        if self.batch_size and self.batch_size < n_rows:
            if not self._is_automatic:
                work += _UPDATE_WORK / self.batch_size
            elif self.tol is None:  # otherwise, few of the typical epochs need their sweep
                work += _SWEEP_WORK
        return n_rows * work

    def _typical_epochs(self, run: _Run) -> int:
        is_full_batch = not self.batch_size or self.batch_size >= run.n_rows
        if run.tol is None or (is_full_batch and not self._is_automatic):
            return run.max_epochs  # constant full-batch steps seldom converge sooner
        typical = _TYPICAL_EPOCHS if self._is_automatic else _TYPICAL_TEXTBOOK_EPOCHS
        return min(run.max_epochs, typical)

    def _problem(
        self, engine: Engine, run: _Run, start: State, used: Integers | None = None
    ) -> Problem:
        seed = self.random_state
        if start.n_epochs and isinstance(seed, int | np.integer):
            seed = seed, start.n_epochs  # another order for each partial_fit
        return Problem(
            engine,
            run.data,
            run.family,
            start,
            float(self.alpha),
            batch_size=int(min(self.batch_size or run.n_rows, run.n_rows)),
            random=generator_of(seed) if self.shuffle else None,
            max_epochs=run.max_epochs,
            tol=run.tol,
            record=bool(self.record_path),
            is_update=run.is_update,
            used=used,
            inflation=run.origins.inflation,
        )

    def _draft_descent(
        self, fit: Fit, problem: Problem, descent: Descent, terms: Integers | slice
    ) -> Self:
        """The descent has moved only those of the fit's `terms`."""
        params = None if isinstance(fit, OnlineDescentFit) else fit.params()
        draft = self._draft(fit, problem.data, problem.engine, params)
        draft.n_iter_, draft.converged_ = descent.state.n_epochs, descent.ending == Ending.CONVERGED
        if self.record_path:
            coefs, losses = zip(*descent.path, strict=True)
            path = np.repeat(fit.coef[None], len(coefs), axis=0)
            path[..., terms] = np.reshape(coefs, (*path.shape[:2], -1))
            raw = fit.layout.to_public(fit.basis.to_raw(path.reshape(-1, fit.basis.size).T).T)
            draft.params_path_ = raw.reshape(-1, *draft.params_.shape)
            draft.params_path_[-1] = draft.params_  # to the last bit
            draft.loss_path_ = np.array(losses)
        return draft


def _checked(coef_init: Any, n_outputs: int, size: int) -> Floats:
    try:
        coef = np.array(coef_init, dtype=np.float64, ndmin=2)
    except (TypeError, ValueError) as error:
        raise TypeError(f"coef_init must hold numbers: {error}") from error
    if coef.shape != (n_outputs, size):
        raise ValueError(
            f"coef_init must be shaped like params_, {(n_outputs, size)[n_outputs == 1 :]}, with "
            f"any intercept first, but has shape {np.shape(coef_init)}."
        )
    if not np.isfinite(coef).all():
        raise ValueError("coef_init must be finite.")
    return coef


@dataclass(kw_only=True, repr=False, eq=False)
class GradientDescentRegressor(Regressor, GradientDescentModel):
    """Least squares by gradient descent, in memory that grows only with the number of terms.

    It minimises (Σ w (y − ŷ)² + alpha ‖coef‖²) / Σ w.

    Parameters
    ----------
    batch_size : int or None, default=1
        The rows behind each update. None is all of them.
    learning_rate : "auto" or float, default="auto"
        A number is the textbook update: a constant step on the raw columns. "auto" standardises
        internally, takes the step from the data, and decays it. Over 128 sparse columns, or three
        classes, get a step for each term. It never diverges.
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
class GradientDescentClassifier(Classifier, GradientDescentModel):
    """Logistic regression by gradient descent, for any number of classes.

    It minimises (Σ w · log loss + alpha / 2 · ‖coef‖²) / Σ w.

    Parameters
    ----------
    batch_size, learning_rate, alpha, max_iter, tol, shuffle, random_state, record_path
        As in `GradientDescentRegressor`.
    class_weight : dict or "balanced", optional
        As in `LogisticRegression`. `partial_fit` needs a dict.
    fit_intercept, degree, formula, categorical_features, missing, unknown_levels
        The model's terms, as in `LinearRegression`.
    backend, n_threads, verbose
        How it runs, as in `LinearRegression`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The model gives the log odds of each other class against the first.
    params_, coef_, intercept_ : ndarray
        Shaped as in `LogisticRegression`.
    param_names_, params_path_, loss_path_, n_iter_, converged_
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
        classes : array of shape (n_classes,), optional
            All the labels. The first call needs them, unless its y has them all.

        Returns
        -------
        self
        """
        self._check_class_weight_of_update()
        return self._partial_fit(X, y, classes=classes, weights=sample_weight, offset=offset)
