"""Logistic regression: binary, binomial and multinomial."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastreg._base import split_params
from fastreg._frequentist import GeneralisedLinear
from fastreg._kernels.summaries import Family
from fastreg._outcomes import Classifier, check_classes


@dataclass(kw_only=True, repr=False, eq=False)
class LogisticRegression(Classifier, GeneralisedLinear):
    """Logistic regression by Newton's method, with standard errors."""

    _separation_remedy = "Set firth=True or alpha above 0"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> Self:
        """Fit the model."""
        response = "class" if trials is None else "successes"
        data, layout = self._read_checked(
            X, y, response, weights=sample_weight, offset=offset, trials=trials
        )
        classes = check_classes(data, binary=False)
        family = Family.BINOMIAL if len(classes) == 2 else Family.MULTINOMIAL
        if family == Family.MULTINOMIAL and offset is not None:
            raise ValueError(
                f"offset needs two classes, but y has {len(classes)}: one number for each row "
                "does not say which classes' odds it moves."
            )
        attributes, notes = self._fit_family(data, layout, family, len(classes) - 1)
        params = np.atleast_2d(attributes["params_"])
        if family == Family.MULTINOMIAL:
            params = np.vstack([np.zeros(params.shape[1]), params])
        attributes["intercept_"], attributes["coef_"] = split_params(params, data.schema.intercept)
        attributes |= {"classes_": classes, "n_iter_": np.array([attributes["n_iter_"]])}
        return self._commit(attributes, notes)
