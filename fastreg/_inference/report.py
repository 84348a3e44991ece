"""What a summary says of a likelihood fit, and its table of marginal effects."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastreg._data import Schema, Totals, Variable, read_more
from fastreg._fit import LikelihoodFit, count_observations
from fastreg._inference.covariance import (
    NEGATIVE_VARIANCE,
    UNDERSTATED_VARIANCE,
    VANISHING_VARIANCE,
)
from fastreg._inference.distributions import standard_error
from fastreg._inference.effects import MarginalEffects, average_effects, effect_names
from fastreg._inference.names import listing
from fastreg._inference.prediction import naming_non_finite
from fastreg._inference.summary import coefficient_table
from fastreg._inference.vanishing import is_withheld

_NOT_IDENTIFIED = (
    "These depend on a coefficient that the data does not identify, so they are arbitrary and "
    "have no error"
)
_CLUSTER_LEVELS = (
    "The errors of the clusters' own levels are too small, or vanish: scores sum to zero within "
    "each cluster."
)


def deviance(totals: Totals, loss: float) -> float:
    return max(2 * (totals.saturated + loss), 0.0)


def covariance_statistics(fit: LikelihoodFit) -> dict[str, Any]:
    statistics = {"cov_type": fit.parameters["cov_type"]}
    if counts := fit.covariance.n_clusters:
        statistics["n_clusters"] = counts[0] if len(counts) == 1 else list(counts)
    if fit.parameters["hac_lags"] is not None:
        statistics["hac_lags"] = fit.parameters["hac_lags"]
    return statistics


def covariance_notes(fit: LikelihoodFit) -> list[str]:
    notes = [_CLUSTER_LEVELS] if fit.covariance.has_cluster_levels else []
    if not (ratio := fit.overdispersion):
        return notes
    note = f"There is overdispersion: y has about {ratio:,.1f} times the model's variance"
    if fit.parameters["cov_type"] != "nonrobust":
        return [*notes, f"{note}. The robust errors allow for it, but AIC and BIC do not."]
    without = ", without firth" if fit.parameters.get("firth") else ""
    remedy = f'Use cov_type="HC1", or "cluster" where rows are grouped{without}.'
    return [*notes, f"{note}, so the standard errors and p-values are too small. {remedy}"]


def marginal_effects(
    fit: LikelihoodFit, X: Any, variables: Any, level: float, **roles: Any
) -> MarginalEffects:
    """With standard errors by the delta method."""
    chosen, covariance = _variables(fit.schema, variables), fit.covariance
    data = read_more(fit.schema, X, **roles)
    with naming_non_finite(data):
        effects, gradients = average_effects(data.source, fit.estimate, fit.family, chosen)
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

    names = np.array(effect_names(chosen), dtype=object)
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
        {"n_obs": n_obs} | covariance_statistics(fit),
        tables,
        notes=notes,
        warnings=fit.warnings,
        names=names,
        estimate=effects[0] if is_single else effects,
        stderr=stderr[0] if is_single else stderr,
    )


def _variables(schema: Schema, wanted: Any) -> list[Variable]:
    known = {variable.name: variable for variable in schema.variables}
    names = known if wanted is None else [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"variables has {listing(unknown)}, but the model's are {listing(list(known))}."
        )
    return [known[name] for name in names]
