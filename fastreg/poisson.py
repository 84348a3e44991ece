"""Poisson regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastreg._base import split_params
from fastreg._data import Block
from fastreg._frequentist import GeneralisedLinear
from fastreg._kernels.summaries import Family
from fastreg._outcomes import Regressor
from fastreg._typing import Floats


def _expected_count(block: Block, eta: Floats, variance: Floats) -> Floats:
    return np.exp(eta.ravel())


@dataclass(kw_only=True, repr=False, eq=False)
class PoissonRegression(Regressor, GeneralisedLinear):
    """Regression of counts with a log link, with standard errors."""

    _mean = staticmethod(_expected_count)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Fit the model."""
        data, layout = self._read_checked(X, y, "count", weights=sample_weight, offset=offset)
        if not data.totals.response:
            raise ValueError("Every count in y is zero, so no rate can be estimated.")
        attributes, notes = self._fit_family(data, layout, Family.POISSON)
        constant, slopes = split_params(attributes["params_"], data.schema.intercept)
        return self._commit(attributes | {"intercept_": constant, "coef_": slopes}, notes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags
