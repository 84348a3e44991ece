"""Average marginal effects, with their errors and their table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._data import (
    Reach,
    Schema,
    Variable,
    read_more,
)
from fastreg._engine import Runtime
from fastreg._fit import LikelihoodFit, count_observations
from fastreg._inference.averages import average_effects
from fastreg._inference.covariance import (
    summary_statistics,
)
from fastreg._inference.delta import delta_errors
from fastreg._inference.names import listing
from fastreg._inference.prediction import naming_non_finite
from fastreg._inference.summary import Summary
from fastreg._inference.table import coefficient_table
from fastreg._typing import Array, Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginalEffects(Summary):
    """Average marginal effects. They print and export as a summary does.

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
    chosen = _variables(fit.schema, variables)
    data = read_more(fit.schema, X, **roles)
    with naming_non_finite(data):
        effects, gradients = average_effects(runtime, data.source, fit, chosen)
    names = np.array(
        [name for variable in chosen for name in _effect_names(variable)], dtype=object
    )
    stderr, notes = delta_errors(fit, gradients, names)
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
    known = {each.name: [each] for each in schema.variables if each.name not in absorbed}
    design = schema.design
    # Levels that are computed from a number have effects of their own, and give it no slope.
    for name, expression in design.computed.items():
        if numbers := [key for key in expression.inputs if isinstance(key, str)]:
            known[name] = [Variable.of_levels(name, design.levels[name])]
        for number in known.keys() & numbers:
            has_slope = len(Reach.of(schema, number).columns)
            known[number] = [v for v in known[number] if has_slope or v.levels] + known[name]
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"variables has {listing(unknown)}, but the model's are {listing(list(known))}."
        )
    chosen = [each for name in names for each in known[name]]
    return list({each.name: each for each in chosen}.values()) if design.computed else chosen


def _effect_names(variable: Variable) -> list[str]:
    levels = variable.level_names[1:] if variable.levels else None
    return [variable.name] if levels is None else [f"{variable.name}[{name}]" for name in levels]
