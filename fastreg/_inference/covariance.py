"""The standard errors of an unpenalised fit, classical or robust, and what a summary notes."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastreg._data import Dataset, Totals
from fastreg._engine import Engine, Runtime, row_work
from fastreg._fit import Covariance, Fit, LikelihoodFit, count_observations
from fastreg._inference.distributions import standard_error
from fastreg._inference.names import listing, names_by_term
from fastreg._inference.sandwich import sandwich
from fastreg._inference.vanishing import is_withheld, sparse_terms, vanishing_cause
from fastreg._solvers.glm import null_model
from fastreg._typing import Floats, Mask

NEGATIVE_VARIANCE = "Two-way clustering gives these a negative variance, and so no standard error"
VANISHING_VARIANCE = "Robust errors would be far too small for these, so they have none"
UNDERSTATED_VARIANCE = "Robust errors leave out much of the variance of these, and may be too small"
_TWO_WAY_CAUSE = (
    "It subtracts one covariance from the sum of two, which can fall below zero where a cluster "
    "column has few clusters or is also a categorical predictor. To avoid it, cluster on one."
)
_CLUSTER_LEVELS = (
    "The errors of the clusters' own levels are too small, or vanish: scores sum to zero within "
    "each cluster."
)
_NESTED_LEVELS = (
    "Some dummies are nested in the clusters, and count among the p coefficients in the errors' "
    "factor (n − 1) / (n − p). Absorbing their column leaves them out of p, as fixest and reghdfe "
    "do, which gives smaller errors."
)
_OTHER_DATA = "with_covariance needs the data of the fit, with its weights, offset and trials, but"
LEAST_FIXED_EFFECTS = 10  # from which the clusters' own levels are taken to be mere controls


class Errors(NamedTuple):
    fit: LikelihoodFit  # with its covariance
    cov: Floats  # of the raw coefficients, in public order
    stderr: Floats
    warnings: list[Warning]


def check_rows(parameters: dict[str, Any], data: Dataset) -> None:
    """Refuse a `cov_type` that the rows' totals already rule out."""
    if 1 in data.totals.n_keys.get("cluster", ()):
        raise ValueError(
            "cluster has a column with a single cluster. The scores of all the rows sum to zero, "
            "so clustered errors need at least two, and are reliable with some dozens."
        )
    n_obs = count_observations(data.totals, parameters["weight_kind"] == "frequency")
    if (lags := parameters["hac_lags"] or 0) >= n_obs:
        raise ValueError(f"hac_lags is {lags}, but must be below the {n_obs:,} observations.")


def standard_errors(
    fit: LikelihoodFit, engine: Engine, data: Dataset, inverse: Floats | None = None
) -> Errors:
    """Those of the fit's `cov_type`. `inverse`, the Hessian's if it is at hand, is overwritten."""
    if fit.parameters["cov_type"] != "nonrobust":
        fit = replace(fit, covariance=sandwich(engine, data, fit)[0])
    return errors_of(fit, inverse)


def other_standard_errors(fit: LikelihoodFit, runtime: Runtime, data: Dataset) -> Errors:
    """The same for a fit whose `cov_type` was changed, from rows that must be the fit's own."""
    if data.sample(1).y is None:
        raise ValueError("with_covariance needs y.")
    check_same_totals(fit, data.totals)
    check_rows(fit.parameters, data)
    covariance, work = Covariance(), 2 * data.source.n_rows * row_work(fit.basis, len(fit.coef))
    if fit.parameters["cov_type"] != "nonrobust":
        with runtime.engine(work, fit.coef.size) as engine:
            covariance, loss = sandwich(engine, data, fit)
        check_same_loss(fit, loss)
    outdated = NEGATIVE_VARIANCE, VANISHING_VARIANCE, UNDERSTATED_VARIANCE
    kept = tuple(text for text in fit.warnings if not any(cause in text for cause in outdated))
    return errors_of(replace(fit, covariance=covariance, warnings=kept))


def summary_statistics(fit: LikelihoodFit) -> dict[str, Any]:
    statistics = {"cov_type": fit.parameters["cov_type"]}
    if counts := fit.covariance.n_clusters:
        statistics["n_clusters"] = counts[0] if len(counts) == 1 else list(counts)
    if fit.parameters["hac_lags"] is not None:
        statistics["hac_lags"] = fit.parameters["hac_lags"]
    return statistics


def summary_notes(fit: LikelihoodFit) -> list[str]:
    notes = [_CLUSTER_LEVELS] if fit.covariance.has_cluster_levels else []
    is_nested = fit.covariance.has_nested_levels or fit.covariance.has_cluster_levels
    notes += [_NESTED_LEVELS] * (is_nested and fit.family.is_linear)
    if fit.absorption and fit.schema.absorbed:
        sizes = zip(fit.schema.absorbed.factors, fit.absorption.n_levels, strict=True)
        notes.append(f"Absorbed: {', '.join(f'{name} ({n:,} levels)' for name, n in sizes)}.")
    is_classical = fit.parameters["cov_type"] == "nonrobust" and not fit.is_penalised
    if is_classical and fit.parameters.get("class_weight") is not None:
        notes.append('These standard errors take class_weight for more rows. Use cov_type="HC1".')
    if not (ratio := fit.overdispersion):
        return notes
    note = f"There is overdispersion: y has about {ratio:,.1f} times the model's variance"
    if fit.parameters["cov_type"] != "nonrobust":
        return [*notes, f"{note}. The robust errors allow for it, but AIC and BIC do not."]
    without = ", without firth" if fit.parameters.get("firth") else ""
    models = '"quasipoisson" or "negative_binomial"'
    models = '"quasibinomial"' if fit.family.distribution.has_classes else models
    remedy = (
        f'Use cov_type="HC1", or "cluster" where rows are grouped{without}. Or fit '
        f"GeneralizedLinearRegression with family={models}."
    )
    return [*notes, f"{note}, so the standard errors and p-values are too small. {remedy}"]


def uncentred_notes(fit: Fit) -> list[str]:
    note = (
        "The model has no intercept, so R-squared is uncentred: it compares the fit with zero, not "
        "with the mean of y, and is higher than the same fit's with an intercept."
    )
    return [] if fit.schema.intercept or fit.schema.absorbed else [note]


def errors_of(fit: LikelihoodFit, inverse: Floats | None = None) -> Errors:
    """From the covariance that the fit already has. `inverse` is overwritten."""
    layout, missed, n_clusters = fit.layout, fit.covariance.missed, fit.covariance.n_clusters
    cov = layout.public_covariance(fit.basis, fit.working_covariance(inverse))
    if (blank := fit.unestimated).any():
        places = layout.to_public(blank).ravel()
        cov[places] = cov[:, places] = np.nan
    variance, two_way = cov.diagonal().reshape(fit.coef.shape), fit.covariance.is_two_way
    warnings: list[Warning] = []
    if missed is not None:
        excess = fit.basis.variances_to_raw(missed).reshape(variance.shape) * ~blank
        strict = ~_fixed_effects(fit) & bool(n_clusters)
        withheld = is_withheld(excess, layout.from_public(variance), strict)
        variance = np.where(layout.to_public(withheld), np.nan, variance)
        marked, lost = np.asarray((excess > 0).any(axis=0)), np.asarray(withheld.any(axis=0))
        if marked.any() and _are_cluster_levels(fit, marked):
            fit = replace(fit, covariance=replace(fit.covariance, has_cluster_levels=True))
        elif marked.any():
            causes = {VANISHING_VARIANCE: lost, UNDERSTATED_VARIANCE: marked & ~lost}
            findings = [
                f"{text}: {listing(names_by_term(layout, mask))}."
                for text, mask in causes.items()
                if mask.any()
            ]
            warnings.append(UserWarning(" ".join([*findings, vanishing_cause(n_clusters)])))
    if two_way and (negative := layout.names()[(variance < 0).any(axis=0)].tolist()):
        warnings.append(UserWarning(f"{NEGATIVE_VARIANCE}: {listing(negative)}. {_TWO_WAY_CAUSE}"))
    stderr = standard_error(variance, two_way)
    return Errors(fit, cov, stderr[0] if len(stderr) == 1 else stderr, warnings)


def _fixed_effects(fit: LikelihoodFit) -> Mask:
    """The columns of terms with many levels, and beside them the intercept."""
    found = np.zeros(fit.basis.size, dtype=bool)
    for columns in sparse_terms(fit.schema, len(found)):
        found[columns] = len(columns) + 1 >= LEAST_FIXED_EFFECTS
    found[: fit.schema.intercept] = found.any()
    return found


def _are_cluster_levels(fit: LikelihoodFit, marked: Mask) -> bool:
    """Whether the marked terms are just the levels of the clusters, beside other predictors."""
    slopes = marked[fit.schema.intercept :]
    return not slopes.all() and any(
        len(columns) in (count - 1, count) and marked[columns].sum() == slopes.sum()
        for count in fit.covariance.n_clusters
        if count >= LEAST_FIXED_EFFECTS
        for columns in sparse_terms(fit.schema, len(marked))
    )


def check_same_fit(fit: LikelihoodFit, again: LikelihoodFit) -> None:
    """Refuse rows that were fitted anew, unless they gave the same answer."""
    check_same_totals(fit, again.totals)
    check_same_loss(fit, again.loss)
    moved = fit.factor.squared_norm((again.coef - fit.coef).ravel())
    if moved > 1e-6 * (fit.factor.squared_norm(fit.coef.ravel()) + fit.dispersion):
        raise ValueError(f"{_OTHER_DATA} the model fits it differently.")


def check_same_totals(fit: LikelihoodFit, totals: Totals) -> None:
    # The trials are weighted, so without any they are the total weight.
    for label, before, now in (
        ("rows", fit.totals.n_rows, totals.n_rows),
        ("trials" if fit.schema.has_trials else "weight", fit.totals.trials, totals.trials),
    ):
        if not math.isclose(before, now, rel_tol=1e-11):
            raise ValueError(f"{_OTHER_DATA} its total of {label} is {now}, not {before}.")


def check_same_loss(fit: LikelihoodFit, loss: float) -> None:
    size = fit.totals.trials + fit.totals.response
    if fit.family.is_linear:  # residuals are rounded at the size of the predictions
        size = 1e-6 * math.sqrt(fit.factor.squared_norm(fit.coef.ravel()) * max(loss, fit.loss))
    elif fit.family.distribution.has_dispersion or fit.family.distribution.loss_is_half_deviance:
        size = 1e-6 * math.sqrt(null_model(fit.family, fit.totals)[1] * abs(fit.loss))
    if abs(loss - fit.loss) > 1e-6 * (abs(fit.loss) + size):
        raise ValueError(f"{_OTHER_DATA} the model fits it differently.")
