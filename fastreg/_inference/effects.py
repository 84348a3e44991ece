"""Average marginal effects, with their errors and their table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._data import (
    Schema,
    Variable,
    read_more,
)
from fastreg._engine import Runtime
from fastreg._fit import LikelihoodFit, count_observations
from fastreg._inference.averages import average_effects
from fastreg._inference.covariance import (
    NEGATIVE_VARIANCE,
    UNDERSTATED_VARIANCE,
    VANISHING_VARIANCE,
    summary_statistics,
)
from fastreg._inference.distributions import standard_error
from fastreg._inference.names import listing
from fastreg._inference.prediction import naming_non_finite
from fastreg._inference.summary import Summary, coefficient_table
from fastreg._inference.vanishing import is_withheld
from fastreg._typing import Array, Floats

_NOT_IDENTIFIED = (
    "These depend on a coefficient that the data does not identify, so they are arbitrary and "
    "have no error"
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalEffects(Summary):
    """Average marginal effects. They print and render as a table, and have `to_dict()`.

    Attributes
    ----------
    names : ndarray of shape (n_effects,)
        Each numeric variable, and each level of a categorical one but its reference.
    estimate, stderr : ndarray of shape (n_effects,) or (n_classes, n_effects)
    """

    names: Array
    estimate: Floats
    stderr: Floats


def marginal_effects(
    fit: LikelihoodFit, runtime: Runtime, X: Any, variables: Any, level: float, **roles: Any
) -> MarginalEffects:
    """With standard errors by the delta method."""
    chosen, covariance = _variables(fit.schema, variables), fit.covariance
    data = read_more(fit.schema, X, **roles)
    with naming_non_finite(data):
        effects, gradients = average_effects(runtime, data.source, fit, chosen)
    variance = ((gradients @ fit.working_covariance()) * gradients).sum(axis=-1)
    # An effect that no estimated coefficient moves is that of an aliased column.
    unknown = ~gradients[..., fit.factor.active].any(axis=-1)
    if fit.null_space is not None:
        unknown |= fit.null_space.moves_gradients(gradients)
    excess = np.zeros(unknown.shape)
    if covariance.missed is not None:
        excess = ((gradients @ covariance.missed) * gradients).sum(axis=-1) * ~unknown
    vanishing = is_withheld(excess, variance, covariance.withholds_understated)
    stderr = np.where(unknown | vanishing, np.nan, standard_error(variance, covariance.is_two_way))

    names = np.array(
        [name for variable in chosen for name in _effect_names(variable)], dtype=object
    )
    causes = {
        _NOT_IDENTIFIED: unknown & bool(fit.aliased),
        VANISHING_VARIANCE: vanishing,
        UNDERSTATED_VARIANCE: (excess > 0) & ~vanishing,
        NEGATIVE_VARIANCE: np.isnan(stderr) & ~unknown & ~vanishing,
    }
    notes = [
        f"{cause}: {listing(names[marked.any(axis=0)].tolist())}."
        for cause, marked in causes.items()
        if marked.any()
    ]
    is_single = len(effects) == 1
    titles = [""] if is_single else [f"P({label})" for label in np.asarray(fit.schema.classes)]
    tables = [
        coefficient_table(names, effect, error, level=level, df=fit.df, title=title)
        for effect, error, title in zip(effects, stderr, titles, strict=True)
    ]
    n_obs = count_observations(data.totals, fit.has_frequency_weights)
    return MarginalEffects(
        "Average marginal effects",
        {"n_obs": n_obs} | summary_statistics(fit),
        tables,
        notes=notes,
        warnings=fit.warnings,
        names=names,
        estimate=effects[0] if is_single else effects,
        stderr=stderr[0] if is_single else stderr,
    )


def _variables(schema: Schema, wanted: Any) -> list[Variable]:
    absorbed = schema.absorbed.column_names if schema.absorbed else ()
    known = {each.name: each for each in schema.variables if each.name not in absorbed}
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"variables has {listing(unknown)}, but the model's are {listing(list(known))}."
        )
    return [known[name] for name in names]


def _effect_names(variable: Variable) -> list[str]:
    levels = variable.level_names[1:] if variable.levels else None
    return [variable.name] if levels is None else [f"{variable.name}[{name}]" for name in levels]
