"""What an unpenalised fit says about rows: intervals for their means, and marginal effects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Basis, Block, NonFinite, Variable, map_rows, read_more
from fastreg._engine import Engine
from fastreg._inference import coefficient_table
from fastreg._inference.distributions import interval, standard_error
from fastreg._inference.effects import MarginalEffects, average_effects, effect_names
from fastreg._inference.names import listing
from fastreg._inference.vanishing import is_withheld
from fastreg._models.aliasing import NOT_IDENTIFIED
from fastreg._models.covariance import (
    NEGATIVE_VARIANCE,
    UNDERSTATED_VARIANCE,
    VANISHING_VARIANCE,
    Covariance,
    vanishing_cause,
)
from fastreg._models.parameters import check_level
from fastreg._typing import Floats, Mask


class Effects(Covariance):
    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        variables: Any = None,
        level: float = 0.95,
    ) -> MarginalEffects:
        """How the mean of y, or each probability, responds to each variable, averaged over rows.

        A numeric variable's effect is the derivative, through every term that it enters. A level's
        is the change from giving all the rows the reference level to giving them that one.

        Parameters
        ----------
        X, offset
            The rows to average over, as in `predict`.
        sample_weight : array or str, optional
            It weighs the average.
        variables : str or list of str, optional
            Columns of X; all by default. Each level costs as much as a prediction of all the rows.
        level : float, default=0.95
            The probability that an interval covers.

        Returns
        -------
        MarginalEffects
            With `names`, `estimate` and `stderr`, the last by the delta method from the model's
            covariance. It prints as a table, and has `to_dict()`.
        """
        return self._marginal_effects(X, variables, level, weights=sample_weight, offset=offset)

    def _marginal_effects(
        self, X: Any, variables: Any, level: float, **vectors: Any
    ) -> MarginalEffects:
        self._require_inference("marginal_effects", finite=True)
        check_level(level)
        chosen, estimate = self._variables(variables), self._estimate
        data = read_more(self._layout.schema, X, **vectors)
        try:
            effects, gradients = average_effects(data.source, estimate, self._family, chosen)
        except NonFinite:
            data.refuse_non_finite()
        variance = ((gradients @ self._working_covariance()) * gradients).sum(axis=-1)
        # An effect that no estimated coefficient moves is that of an aliased column.
        unknown = ~gradients[..., estimate.factor.active].any(axis=-1)
        if (space := self._space()) is not None:
            unknown |= space.moves_gradients(gradients)
        excess = np.zeros(unknown.shape)
        if (missed := vars(self).get("_missed")) is not None:
            excess = ((gradients @ missed) * gradients).sum(axis=-1) * ~unknown
        vanishing = is_withheld(excess, variance, self._withholds_understated)
        stderr = np.where(unknown | vanishing, np.nan, standard_error(variance, self._is_two_way))

        names = np.array(effect_names(chosen), dtype=object)
        titles = [f"P({label})" for label in self.classes_] if len(effects) > 1 else [""]
        causes = {
            f"{NOT_IDENTIFIED}, so they are arbitrary and have no error": unknown
            & bool(self.aliased_),
            VANISHING_VARIANCE: vanishing,
            UNDERSTATED_VARIANCE: (excess > 0) & ~vanishing,
            NEGATIVE_VARIANCE: np.isnan(stderr) & ~unknown & ~vanishing,
        }
        notes = [
            f"{cause}: {listing(names[marked.any(axis=0)].tolist())}."
            for cause, marked in causes.items()
            if marked.any()
        ]
        df = self._degrees_of_freedom()
        tables = [
            coefficient_table(names, effect, error, level=level, df=df, title=title)
            for effect, error, title in zip(effects, stderr, titles, strict=True)
        ]
        return MarginalEffects(
            "Average marginal effects",
            {"n_obs": self._count(data.totals)} | self._covariance_statistics(),
            tables,
            notes=notes,
            warnings=self._notes,
            names=names,
            estimate=effects if len(effects) > 1 else effects[0],
            stderr=stderr if len(effects) > 1 else stderr[0],
        )

    def _variables(self, wanted: Any) -> list[Variable]:
        known = {variable.name: variable for variable in self._layout.schema.variables}
        names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
        if unknown := [name for name in names if name not in known]:
            raise ValueError(
                f"variables has {listing(unknown)}, but the model's are {listing(list(known))}."
            )
        return [known[name] for name in names]

    def _intervals(
        self,
        X: Any,
        level: float,
        inverse_link: Callable[[Floats], Floats] = np.asarray,
        noise: float = 0.0,
        **vectors: Any,
    ) -> Any:
        """Intervals for the linear predictor, plus an error of variance `noise` at weight 1."""
        check_level(level)
        df = self._degrees_of_freedom()
        finish = partial(_limits, level, df, self._is_two_way, inverse_link, noise)
        function = self._estimable(self._predictor(finish, self._working_covariance()), blank=True)
        # A new row's own error outweighs the variance that is missed.
        if not noise and (missed := vars(self).get("_missed")) is not None:
            for blank in (True, False):
                check = partial(_misses_variance, self._basis, missed, self._sandwich, blank)
                warning = partial(_vanishing_warning, self._n_clusters, blank)
                function = self._checked(function, check, warning, blank)
        return map_rows(self._layout.schema, X, function, ["lower", "upper"], **vectors)


def _misses_variance(
    basis: Basis, missed: Floats, covariance: Floats, wholly: bool, engine: Engine, block: Block
) -> Mask:
    excess, variance = (
        engine.kernels.project(block, basis, np.empty((0, basis.size)), matrix)[1]
        for matrix in (missed, covariance)
    )
    return np.asarray((excess > 0) & (is_withheld(excess, variance, False) == wholly))


def _vanishing_warning(n_clusters: tuple[int, ...], wholly: bool, count: int) -> Warning:
    result = "they have no interval" if wholly else "their intervals may be too narrow"
    return UserWarning(
        f"Robust errors miss variance of the means of {count:,} row(s), so {result}. "
        f"{vanishing_cause(n_clusters)}"
    )


def _limits(
    level: float,
    df: float,
    indefinite: bool,
    inverse_link: Callable[[Floats], Floats],
    noise: float,
    block: Block,
    eta: Floats,
    variance: Floats,
) -> Floats:
    weights = 1.0 if block.weights is None else block.weights.astype(np.float64)
    if not np.all((weights > 0) & np.isfinite(weights)):
        raise ValueError("sample_weight must be finite and above 0 for a prediction interval.")
    stderr = standard_error(variance + noise / weights, indefinite)
    with np.errstate(over="ignore"):
        return inverse_link(interval(eta[0], stderr, level, df))
