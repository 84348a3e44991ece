"""Whether fits can be compared. They keep no rows, so their totals and terms are the evidence.

Each check raises for what it can disprove, warns of what is doubtful, and returns notes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg._fit import LeastSquaresFit, LikelihoodFit
from fastreg._inference.names import listing, response_name
from fastreg._influence_base import InfluenceModel
from fastreg._outcomes.fitted import OutcomesFit
from fastreg._warnings import warn

_ROUNDING = 1e-9  # relative, of a sum over the rows
_FITTING = 1e-6  # relative, of a deviance, which `tol` or cancellation may move


def checked_fit(number: int, model: Any) -> LikelihoodFit:
    if not isinstance(model, InfluenceModel):
        raise TypeError(
            "anova takes LinearRegression, LogisticRegression, PoissonRegression and "
            f"GeneralizedLinearRegression, but model {number} is {type(model).__name__}. For "
            "instruments use wald_test, and for mixtures select_mixture."
        )
    model._require_inference("anova")
    fit: Any = model._fit
    if isinstance(fit, OutcomesFit):
        raise ValueError(f"anova takes one outcome, but model {number} has many. Use wald_test.")
    if fit.parameters.get("firth"):
        raise ValueError(
            f"Model {number} has Firth's correction, so it does not maximise the likelihood. Use "
            "wald_test."
        )
    assert isinstance(fit, LikelihoodFit)
    return fit


def estimates_theta(fit: LikelihoodFit) -> bool:
    return fit.parameters.get("family") == "negative_binomial" and fit.parameters["theta"] == "auto"


def deviance_of(model: Any) -> float:
    """Deviances under different θ do not compare, where likelihoods do."""
    if estimates_theta(model._fit):
        return float(-2 * model.log_likelihood_)
    return float(2 * model._fit.loss if model._fit.family.is_linear else model.deviance_)


def check_pair(title: str, first: Any, other: Any) -> list[str]:
    _check_same_rows(title, first._fit, other._fit)
    notes = _check_same_response(title, first, other)
    large, small = sorted((first, other), key=lambda model: model._fit.df_resid)
    return notes + _check_nested(title, small, large)


def _check_same_rows(title: str, a: LikelihoodFit, b: LikelihoodFit) -> None:
    if _family(a) != _family(b):
        raise ValueError(
            f"{title} need one family, but are {_family(a)}, and {_family(b)}. Compare their aic_."
        )
    if a.totals.n_rows != b.totals.n_rows:
        raise ValueError(
            f"{title} need the same rows, but have {a.totals.n_rows:,} and {b.totals.n_rows:,}. "
            "If some were dropped, as incomplete or with an absorbed level, leave them out of "
            "every fit."
        )
    if not _are_same(*([fit.n_obs, fit.totals.weight, fit.totals.trials] for fit in (a, b))):
        raise ValueError(f"{title} have different weights or trials.")


def _family(fit: LikelihoodFit) -> str:
    distribution = fit.family.distribution
    parameter = "auto" if estimates_theta(fit) else distribution.parameter
    named = f"{distribution.name} ({parameter})" if parameter else distribution.name
    return f"{named} with the {fit.family.link.name} link"


def _are_same(first: Sequence[float], other: Sequence[float]) -> bool:
    return len(first) == len(other) and np.allclose(first, other, rtol=_ROUNDING, atol=0)


def _check_same_response(title: str, first: Any, other: Any) -> list[str]:
    a, b = first._fit, other._fit
    centred = all(fit.schema.intercept or fit.absorption for fit in (a, b))
    nulls = [_null_deviance(model, centred) for model in (first, other)]
    is_known = not math.isnan(sum(nulls))
    agree = is_known and math.isclose(*nulls, rel_tol=_FITTING)
    same_offset = _offset(a) == _offset(b)
    names = {response_name(a.schema), response_name(b.schema)}
    if a.family.is_linear:
        differ = is_known and same_offset and not agree
    else:
        differ = not _are_same(_sums_of_y(a), _sums_of_y(b))
        same_offset &= agree or not is_known
    # Equal counts of classes are too weak a sign of one response under two names.
    is_confirmed = agree and not a.family.distribution.has_classes
    if differ or (len(names - {None}) > 1 and not is_confirmed):
        raise ValueError(f"{title} differ in y, in their rows or in their offsets.")
    if not (same_offset or agree):
        return _warned(
            f"{title} have different offsets. The test holds only if the larger one's terms can "
            "make up the difference."
        )
    if a.family.is_linear and not agree and None in names:
        return [f"{title}: the test holds only if they have the same y."]
    return []


def _offset(fit: LikelihoodFit) -> tuple[Any, ...]:
    schema = fit.schema
    written = schema.formula_offset.code if schema.formula_offset else None
    return schema.has_offset, schema.columns.get("offset"), written


def _sums_of_y(fit: LikelihoodFit) -> list[float]:
    totals = fit.totals
    if fit.schema.has_labels:
        return list(totals.class_weights[1:])
    # Unless they vanish or depend on θ, the likelihood's constants tell more of y.
    tells_more = not (fit.family.distribution.has_classes or estimates_theta(fit))
    return [totals.response, *[totals.log_constant] * tells_more]


def _null_deviance(model: Any, centred: bool) -> float:
    """Of the offset, with an intercept if `centred`. NaN if the fit does not tell."""
    fit = model._fit
    is_own = centred == bool(fit.schema.intercept or fit.absorption)
    if hasattr(model, "null_deviance_") and is_own:
        return math.nan if estimates_theta(fit) else float(model.null_deviance_)
    if not isinstance(fit, LeastSquaresFit):
        return math.nan
    if fit.absorption:
        unexplained = 1 - model.r2_ if is_own else 0.0
        return 2 * fit.loss / unexplained if unexplained > _ROUNDING else math.nan
    # The factor's first row takes the coefficients to √n times the mean of y.
    of_mean = 0.0 if is_own else fit.factor.upper[0] @ fit.coef[0, fit.active]
    return float(fit.solution.tss + of_mean**2)


def _check_nested(title: str, small: Any, large: Any) -> list[str]:
    fit = small._fit
    if fit.df_resid == large._fit.df_resid:
        raise ValueError(
            f"{title} estimate as many coefficients, so one is not nested in the other. Compare "
            "their aic_."
        )
    floor = _ROUNDING * getattr(small, "null_deviance_", 0.0)
    if isinstance(fit, LeastSquaresFit):
        floor = _ROUNDING**2 * (fit.solution.tss + fit.factor.squared_norm(fit.coef[0]))
    if deviance_of(large) - deviance_of(small) > _FITTING * abs(deviance_of(small)) + floor:
        raise ValueError(f"{title} are not nested: the one with more coefficients fits worse.")
    if not (fit.schema.design.labelled and large._fit.schema.design.labelled):
        return [f"{title}: the test holds only if the larger has all the smaller's columns."]
    if missing := sorted(_columns(fit) - _columns(large._fit)):
        return _warned(f"{title} may not be nested: only the smaller has {listing(missing)}.")
    if missing := sorted(_terms(fit) - _terms(large._fit)):
        return [f"{title}: the test holds only if the larger can reproduce {listing(missing)}."]
    return []


def _columns(fit: LikelihoodFit) -> set[str]:
    absorbed = fit.schema.absorbed
    return {*fit.schema.design.inputs, *(absorbed.column_names if absorbed else ())}


def _terms(fit: LikelihoodFit) -> set[str]:
    schema, absorbed = fit.schema, fit.schema.absorbed
    terms = {":".join(sorted(f.name for f in term.factors)) for term in schema.design.terms or ()}
    if not terms or fit.layout.degree > 1:
        terms |= {*fit.layout.term_names()[schema.intercept : fit.layout.n_dense]}
    constant = ["Intercept"] * bool(schema.intercept or absorbed)
    return {*terms, *(absorbed.factors if absorbed else ()), *constant}


def _warned(message: str) -> list[str]:
    warn(message)
    return [message]
