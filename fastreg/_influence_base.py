"""The base class of the estimators whose rows have a leverage."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._elastic_net.fitted import ElasticNetFit
from fastreg._inference.residuals import Influence
from fastreg._likelihood_base import LinearModel


@dataclass(kw_only=True, repr=False, eq=False)
class InfluenceModel(LinearModel):
    """Least squares or a generalised linear model, without instruments."""

    def leverage(
        self, X: Any, *, sample_weight: Any = None, offset: Any = None, trials: Any = None
    ) -> Any:
        """The diagonal of the hat matrix, as R's `hatvalues` gives it.

        Without a penalty, it sums to the number of estimated coefficients, if each row is counted
        as often as its frequency or class weight.

        Parameters
        ----------
        X, sample_weight, offset, trials
            As in `residuals`.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `leverage` instead, and Dask input stays lazy.
        """
        of_block = self._influence("leverage").leverage
        roles = {"weights": sample_weight, "offset": offset, "trials": trials}
        return self._diagnose("leverage", of_block, X, ["leverage"], **roles)

    def cooks_distance(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """How far each of the fit's rows moves the coefficients, as R's `cooks.distance` has it.

        It is r² h / (φ p (1 − h)²), for the Pearson residual r, the leverage h, the dispersion φ
        and the rank p, under every `cov_type`. It is NaN where h is 1.

        Parameters
        ----------
        X, y, sample_weight, offset, trials
            As in `residuals`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outcomes)
            A LazyFrame gains the column `cooks_distance` instead, and Dask input stays lazy.
        """
        self._require_inference("cooks_distance")
        of_block = self._influence("cooks_distance").cooks_distance
        roles = {"y": y, "weights": sample_weight, "offset": offset, "trials": trials}
        names = self._output_names("cooks_distance")
        return self._diagnose("cooks_distance", of_block, X, names, **roles)

    def _influence(self, method: str) -> Influence:
        if isinstance(self._fit, ElasticNetFit):
            raise ValueError(
                f"{method} needs the Hessian, which a fit does not keep if it has l1_ratio, "
                "standardize or penalty_factor, or comes from select_penalty. Fit without them."
            )
        fits = self._single_fits()
        self._check_one_predictor(fits[0], method)
        self._check_whole_covariance(fits[0], method)
        scale = np.array([[len(fit.factor.upper) * fit.dispersion] for fit in fits])
        return Influence(
            fits[0].family, fits[0].basis, self._fit.coef, fits[0].factor.inverse(), scale
        )
