"""The base classes of regressors and classifiers: predictions, scores and residuals."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from fastreg._base import Model
from fastreg._data import read_more
from fastreg._inference import prediction, residuals
from fastreg._inference.prediction import plug_in
from fastreg._kernels import outputs
from fastreg._parameters import check_choice


class MeanModel(Model):
    """A model of the mean of y, or of each class's probability, through one link."""

    def residuals(
        self,
        X: Any,
        y: Any = None,
        kind: str = "response",
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """How far each row's y is from its prediction, as R's `residuals` has it.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As in `fit`. A formula's response, and a named offset or trials, are read again from X.
            A row of frequency weight w gets the result of one of its w copies.
        kind : {"response", "pearson", "deviance"}, default="response"
            y less its mean, as a proportion of any trials; that over the root of V(μ) / weight; or
            the signed root of the row's deviance. None is divided by the dispersion.

        Returns
        -------
        ndarray of shape (n_rows,), (n_rows, n_outcomes) or, from three classes, (n_rows, n_classes)
            A LazyFrame gains the column `residual` instead, and Dask input stays lazy.
        """
        return self._residuals(X, kind, y=y, weights=sample_weight, offset=offset, trials=trials)

    def _residuals(self, X: Any, kind: str, **roles: Any) -> Any:
        check_choice("kind", kind, residuals.KINDS)
        of_block = partial(residuals.residuals, self._fit.family, kind, self._rule(np.asarray))
        names, weighs = self._output_names("residual"), kind != "response"
        return self._diagnose("residuals", of_block, X, names, weighs, **roles)


class Regressor(RegressorMixin, MeanModel):
    """A model of a number."""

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
        return self._predict(self._rule(self._output(outputs.MEAN)), X, ["prediction"], offset)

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
        data = read_more(self._fit.schema, X, y, weights=sample_weight, offset=offset)
        return prediction.r_squared(self._fit, self._runtime, data)


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, MeanModel):
    """A model of a class, through the log odds of each other class against the first."""

    class_weight: Any = None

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
        self._check_fitted()
        names = ["decision"] if len(self.classes_) == 2 else self._class_columns("decision")
        return self._predict(self._rule(self._output(outputs.LOG_ODDS)), X, names, offset)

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
        rule = plug_in(self._fit, self._output(outputs.LIKELIEST), self.classes_)
        return self._predict(rule, X, ["prediction"], offset)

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
        rule = self._rule(self._output(outputs.PROBABILITIES))
        return self._predict(rule, X, self._class_columns("proba"), offset)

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
        rule = self._rule(self._output(outputs.LOG_PROBABILITIES))
        return self._predict(rule, X, self._class_columns("log_proba"), offset)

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
        roles = {"weights": sample_weight, "offset": offset, "trials": trials}
        data = read_more(self._fit.schema, X, y, new_classes=True, **roles)
        return prediction.accuracy(self._fit, self._runtime, data)

    @property
    def _class_weight(self) -> Any:
        return self.class_weight

    def _check_class_weight_of_update(self) -> None:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                'partial_fit cannot use class_weight="balanced", since a batch does not show how '
                "common each class is. Give a dict, as from scikit-learn's compute_class_weight."
            )

    def _class_columns(self, prefix: str) -> list[str]:
        return [f"{prefix}_{label}" for label in self.classes_]
