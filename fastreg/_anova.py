"""F and likelihood-ratio tests of nested fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fastreg._fit import LeastSquaresFit, LikelihoodFit
from fastreg._inference import ReportTable, Summary
from fastreg._inference.distributions import joint_pvalue
from fastreg._inference.names import listing
from fastreg._influence_base import InfluenceModel
from fastreg._outcomes.fitted import OutcomesFit
from fastreg._typing import Array
from fastreg._warnings import warn

_SAME = 1e-9  # relative difference of totals that is rounding
_WORSE = 1e-6  # relative rise of the deviance that neither rounding nor `tol` explains


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anova(Summary):
    """The result of `anova`. It prints and exports as a summary does.

    Attributes
    ----------
    table_ : dict of ndarray
        Columns with a row for each model: `df_resid` and `deviance`, which for least squares is the
        residual sum of squares; and against the model before, `df`, `deviance_change`, `statistic`
        and `pvalue`. Where theta is estimated, the deviance is minus twice the log-likelihood.
    """

    table_: dict[str, Array]


def anova(*models: Any) -> Anova:
    """Test each of some nested fits against the one before it, as R's `anova` does.

    Where the dispersion is estimated, the test is F, with the largest model's dispersion. Otherwise
    it is the likelihood-ratio χ². Neither is robust: for that, use the larger model's `wald_test`.

    Parameters
    ----------
    *models : LinearRegression, LogisticRegression, PoissonRegression or \
GeneralizedLinearRegression
        Two or more, of one family, fitted without a penalty to the same rows.

    Returns
    -------
    Anova
        With `table_`, whose column `pvalue` is NaN for the first model.

    Examples
    --------
    >>> from fastreg import LinearRegression, anova
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [1, 0, 3, 8, 17, 24]
    >>> line, parabola = (LinearRegression(degree=degree).fit(X, y) for degree in (1, 2))
    >>> anova(line, parabola).table_["pvalue"].round(3)
    array([  nan, 0.015])
    """
    if len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    if len(models) < 2:
        raise ValueError(
            "anova compares two or more models. To test one model's terms, use its wald_test."
        )
    fits = [_testable_fit(number, model) for number, model in enumerate(models, 1)]
    for number, model in enumerate(models[1:], 2):
        _check_same_data(number, models[0], model)
    df_resid = np.array([fit.df_resid for fit in fits], dtype=np.float64)
    deviance = np.array([_deviance(model) for model in models])
    notes = _check_nested(models, df_resid, deviance)

    largest, has_dispersion = fits[df_resid.argmin()], fits[0].family.distribution.has_dispersion
    df, change = (np.append(np.nan, -np.diff(values)) for values in (df_resid, deviance))
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit
        statistic = np.maximum(change * np.sign(df), 0) / largest.dispersion
    statistic /= np.abs(df) if has_dispersion else 1
    df_denominator = largest.df_resid if has_dispersion else math.inf
    tests = zip(statistic, np.abs(df), strict=True)
    pvalue = np.array([joint_pvalue(*test, df_denominator) for test in tests])
    table = {"df_resid": df_resid, "deviance": deviance, "df": df, "deviance_change": change}
    table |= {"statistic": statistic, "pvalue": pvalue}

    if robust := {fit.parameters["cov_type"] for fit in fits} - {"nonrobust"}:
        notes.append(
            f"These tests ignore cov_type={min(robust)!r}. For a robust test, use the larger "
            "model's wald_test."
        )
        warn(notes[-1])
    if largest.overdispersion:
        notes.append("There is overdispersion, so the p-values are too small. Use a quasi family.")
    title = "F tests" if has_dispersion else "Likelihood-ratio tests"
    warnings = [f"Model {k}: {text}" for k, fit in enumerate(fits, 1) for text in fit.warnings]
    shown = [_report_table(fits, table)]
    return Anova(f"{title} of nested models", {}, shown, notes, warnings, table_=table)


def _testable_fit(number: int, model: Any) -> LikelihoodFit:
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


def _estimates_theta(fit: LikelihoodFit) -> bool:
    return fit.parameters.get("family") == "negative_binomial" and fit.parameters["theta"] == "auto"


def _deviance(model: Any) -> float:
    if _estimates_theta(model._fit):
        return float(-2 * model.log_likelihood_)
    return float(2 * model._fit.loss if model._fit.family.is_linear else model.deviance_)


def _family(fit: LikelihoodFit) -> str:
    distribution = fit.family.distribution
    parameter = "auto" if _estimates_theta(fit) else distribution.parameter
    return f"{distribution.name}{f' ({parameter})' * bool(parameter)}, {fit.family.link.name} link"


def _check_same_data(number: int, first: Any, other: Any) -> None:
    a, b = first._fit, other._fit
    if _family(a) != _family(b):
        raise ValueError(
            f"anova needs one family, but model 1 is {_family(a)}, and model {number} is "
            f"{_family(b)}. Compare their aic_."
        )
    if a.totals.n_rows != b.totals.n_rows:
        raise ValueError(
            f"anova needs the same rows, but model 1 has {a.totals.n_rows:,} and model {number} "
            f"has {b.totals.n_rows:,}. If some were dropped, as incomplete or with an absorbed "
            "level, leave them out of every fit."
        )
    if not _are_same(*([fit.n_obs, fit.totals.weight, fit.totals.trials] for fit in (a, b))):
        raise ValueError(f"Models 1 and {number} have different weights or trials.")
    if not _have_same_y(first, other):
        raise ValueError(
            f"anova needs the same rows and response, but models 1 and {number} differ in y, in "
            "their rows or in their offsets."
        )


def _have_same_y(first: Any, other: Any) -> bool:
    """As far as the totals tell."""
    a, b = first._fit, other._fit
    if not a.family.is_linear:
        return _are_same(_sums_of_y(a), _sums_of_y(b))
    if a.schema.has_offset != b.schema.has_offset:  # the sums of squares are net of it
        return True
    centred = all(fit.schema.intercept or fit.absorption for fit in (a, b))
    squares = [_total_squares(model, centred) for model in (first, other)]
    return math.isnan(sum(squares)) or math.isclose(*squares, rel_tol=_WORSE)


def _are_same(first: Sequence[float], other: Sequence[float]) -> bool:
    return len(first) == len(other) and np.allclose(first, other, rtol=_SAME, atol=0)


def _sums_of_y(fit: LikelihoodFit) -> list[float]:
    totals = fit.totals
    if fit.schema.has_labels:
        return list(totals.class_weights[1:])
    # Unless they vanish or depend on θ, the likelihood's constants tell more of y.
    tells_more = not (fit.family.distribution.has_classes or _estimates_theta(fit))
    return [totals.response, *[totals.log_constant] * tells_more]


def _total_squares(model: Any, centred: bool) -> float:
    """Of y. NaN if the fit does not tell."""
    fit: LeastSquaresFit = model._fit
    if fit.absorption:
        if not (centred and getattr(model, "r2_", 0) < 1 - _WORSE):
            return math.nan
        return float(getattr(model, "null_deviance_", None) or 2 * fit.loss / (1 - model.r2_))
    if centred or not fit.schema.intercept:
        return float(fit.solution.tss)
    # The factor's first row takes the coefficients to √n times the mean of y.
    return float(fit.solution.tss + (fit.factor.upper[0] @ fit.coef[0, fit.active]) ** 2)


def _check_nested(models: Sequence[Any], df_resid: Array, deviance: Array) -> list[str]:
    """Refuse what cannot be nested, and return notes on what may not be."""
    notes = []
    for pair in pairwise(range(len(models))):
        large, small = sorted(pair, key=df_resid.__getitem__)
        title = f"Models {pair[0] + 1} and {pair[1] + 1}"
        if df_resid[large] == df_resid[small]:
            raise ValueError(
                f"{title} estimate as many coefficients, so one is not nested in the other. "
                "Compare their aic_."
            )
        floor = _SAME * getattr(models[small], "null_deviance_", 0.0)
        if isinstance(fit := models[small]._fit, LeastSquaresFit):
            floor = _SAME**2 * (fit.solution.tss + fit.factor.squared_norm(fit.coef[0]))
        if deviance[large] - deviance[small] > _WORSE * abs(deviance[small]) + floor:
            raise ValueError(f"{title} are not nested: the one with more coefficients fits worse.")
        (few_columns, few_terms), (columns, terms) = (
            _parts(models[k]._fit) for k in (small, large)
        )
        if missing := sorted(few_columns - columns):
            notes.append(f"{title} may not be nested: only the smaller has {listing(missing)}.")
            warn(notes[-1])
        elif missing := sorted(few_terms - terms):
            notes.append(
                f"{title}: the test holds only if the larger can reproduce {listing(missing)}."
            )
    return notes


def _parts(fit: LikelihoodFit) -> tuple[set[str], set[str]]:
    """The columns that it reads, and its terms."""
    schema = fit.schema
    absorbed = {*schema.absorbed.column_names} if schema.absorbed else set()
    terms = {":".join(sorted(f.name for f in term.factors)) for term in schema.design.terms or ()}
    terms = terms or {*fit.layout.term_names()[schema.intercept :]}
    constant = {"Intercept"} if schema.intercept or absorbed else set()
    return {*schema.design.inputs} | absorbed, terms | absorbed | constant


def _report_table(fits: Sequence[LikelihoodFit], table: dict[str, Array]) -> ReportTable:
    names = [
        f"{number}: {fit.parameters['formula']}" if fit.parameters["formula"] else f"Model {number}"
        for number, fit in enumerate(fits, 1)
    ]
    deviance = "-2 log-likelihood" if _estimates_theta(fits[0]) else "deviance"
    headings = {
        "df_resid": "residual df",
        "deviance": "RSS" if fits[0].family.is_linear else deviance,
        "deviance_change": "change",
        "statistic": "F" if fits[0].family.distribution.has_dispersion else "χ²",
        "pvalue": "p-value",
    }
    return ReportTable(names, table, headings=headings, missing="")
