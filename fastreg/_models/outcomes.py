"""What regressors and classifiers predict, and how they are scored, for any kind of X."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin

from fastreg._data import Block, Dataset, NonFinite, read_more
from fastreg._engine import passes
from fastreg._engine.engine import Total
from fastreg._models.aliasing import Aliasing
from fastreg._models.base import Finish, Model
from fastreg._typing import Array, Floats


@dataclass
class _Fit:
    """The weighted moments behind R², merged without cancellation."""

    weight: float
    mean: float
    spread: float
    error: float

    @classmethod
    def of(cls, block: Block, predicted: Floats) -> _Fit:
        y, weights = np.asarray(block.y, dtype=np.float64), block.row_weights()
        weight = weights.sum()
        mean = y[0] + weights @ (y - y[0]) / weight if weight else 0.0
        return cls(weight, mean, *(float(weights @ (y - fit) ** 2) for fit in (mean, predicted)))

    def merge(self, other: _Fit) -> None:
        share = other.weight / (self.weight + other.weight) if other.weight else 0.0
        self.spread += other.spread + (other.mean - self.mean) ** 2 * self.weight * share
        self.mean += (other.mean - self.mean) * share
        self.weight += other.weight
        self.error += other.error


@dataclass
class _Hits:
    weight: float

    def merge(self, other: _Hits) -> None:
        self.weight += other.weight


def _compare(model: Model, data: Dataset, summarise: Callable[[Block, Floats], Total]) -> Total:
    """One pass that summarises each block beside its linear predictors."""
    basis, coef = model._basis, model._coef
    work = passes.row_work(basis, len(coef), hessian=False)
    with model._running(data.source.n_rows * work) as engine:

        def compare(block: Block) -> Total:
            eta = passes.finite_projection(engine, block, basis, coef)[0]
            if block.y is None:
                raise ValueError("score needs y.")
            if not np.isfinite(block.y).all():
                raise NonFinite
            return summarise(block, eta)

        try:
            total = engine.collect(data.source, compare, row_work=work)
        except NonFinite:
            pass
        else:
            if isinstance(model, Aliasing):
                model._warn_of_rows(engine, data.source)
            return total
    return data.refuse_non_finite()


def linear_predictor(block: Block, eta: Floats, variance: Floats) -> Floats:
    return eta.ravel()


class Regressor(RegressorMixin, Model):  # type: ignore[misc]
    """A model of a number."""

    _mean: Finish = staticmethod(linear_predictor)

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
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        return self._apply(X, self._mean, ["prediction"], offset=offset)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> float:
        """The coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`.

        Returns
        -------
        float
        """
        self._check_fitted()
        data = read_more(self._layout.schema, X, y, weights=sample_weight, offset=offset)
        mean = self._mean
        fit = _compare(self, data, lambda block, eta: _Fit.of(block, mean(block, eta, eta[:0])))
        return float(1 - fit.error / fit.spread) if fit.spread else float(fit.error == 0)


def _with_baseline(eta: Floats) -> Floats:
    return np.column_stack([np.zeros(eta.shape[1]), eta.T])


def decision(block: Block, eta: Floats, variance: Floats) -> Floats:
    return eta[0] if len(eta) == 1 else _with_baseline(eta)


def probabilities(block: Block, eta: Floats, variance: Floats) -> Floats:
    if len(eta) == 1:
        return np.column_stack([expit(-eta[0]), expit(eta[0])])
    return np.asarray(softmax(_with_baseline(eta), axis=1))


def log_probabilities(block: Block, eta: Floats, variance: Floats) -> Floats:
    if len(eta) == 1:
        return np.column_stack([log_expit(-eta[0]), log_expit(eta[0])])
    return np.asarray(log_softmax(_with_baseline(eta), axis=1))


def _likeliest(eta: Floats) -> Array:
    if len(eta) == 1:
        return (eta.ravel() > 0).astype(np.intp)
    return np.asarray(_with_baseline(eta).argmax(axis=1))


def _labels(classes: Array, block: Block, eta: Floats, variance: Floats) -> Array:
    return np.asarray(classes[_likeliest(eta)])


def _hits(block: Block, eta: Floats) -> _Hits:
    y, predicted = np.asarray(block.y), _likeliest(eta)
    right = y == predicted if block.trials is None else np.where(predicted, y, block.trials - y)
    return _Hits(float(block.row_weights() @ right))


class Classifier(ClassifierMixin, Model):  # type: ignore[misc]
    """A model of a class, through the log odds of each other class against the first."""

    def decision_function(self, X: Any, *, offset: Any = None) -> Any:
        """The log odds against the first class.

        Parameters
        ----------
        X, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows,) for two classes, else (n_rows, n_classes)
        """
        names = self._class_columns("decision")
        return self._from_log_odds(X, decision, ["decision"] if len(names) == 2 else names, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Predict the likeliest class.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
            Columns and levels are matched by label.
        offset : array or str, optional
            Needed if the fit was given one as an array.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        self._check_fitted()
        return self._apply(X, partial(_labels, self.classes_), ["prediction"], offset=offset)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The probability of each class.

        Parameters
        ----------
        X, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A LazyFrame gains a column `proba_<class>` for each class instead.
        """
        return self._from_log_odds(X, probabilities, self._class_columns("proba"), offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`, accurate however small the probability.

        Parameters
        ----------
        X, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._from_log_odds(X, log_probabilities, self._class_columns("log_proba"), offset)

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The share of rows, or of trials, whose class is predicted correctly.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As in `fit`.

        Returns
        -------
        float
        """
        self._check_fitted()
        data = read_more(
            self._layout.schema,
            X,
            y,
            weights=sample_weight,
            offset=offset,
            trials=trials,
            new_classes=True,
        )
        return float(_compare(self, data, _hits).weight / data.totals.trials)

    def _from_log_odds(self, X: Any, finish: Finish, names: list[str], offset: Any) -> Any:
        self._check_fitted()
        finish, covariance = self._averaging(finish)
        return self._apply(X, finish, names, covariance=covariance, offset=offset)

    def _averaging(self, finish: Finish) -> tuple[Finish, Floats | None]:
        """The log odds are the linear predictors, unless a model averages over a covariance."""
        return finish, None

    def _class_columns(self, prefix: str) -> list[str]:
        self._check_fitted()
        return [f"{prefix}_{label}" for label in self.classes_]


def check_classes(data: Dataset, *, binary: bool, each_present: bool = True) -> Array:
    """The classes of y, which are 0 and 1 for counts of successes."""
    classes, totals = data.schema.classes, data.totals
    if classes is None:
        classes = np.arange(2)
        weights = np.array([totals.trials - totals.response, totals.response])
    else:
        weights = totals.class_weights
    if binary and len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} classes: use "
            "LogisticRegression, which fits them all."
        )
    if len(classes) < 2 or (each_present and np.count_nonzero(weights) < 2):
        only = classes[weights.argmax()]
        raise ValueError(f"y has only one class, {only}, among the rows of positive weight.")
    if each_present and not weights.all():
        raise ValueError(f"The class {classes[weights.argmin()]} has no row of positive weight.")
    return classes
