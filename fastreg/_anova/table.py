"""The analysis of variance or of deviance, and its table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from fastreg._anova.checks import check_pair, checked_fit, deviance_of, estimates_theta
from fastreg._fit import LikelihoodFit
from fastreg._inference import ReportTable, Summary
from fastreg._inference.distributions import joint_pvalue
from fastreg._typing import Array
from fastreg._warnings import warn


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
    array([ nan, 0.01])
    """
    if len(models) == 1 and isinstance(models[0], list | tuple):
        models = tuple(models[0])
    if len(models) < 2:
        raise ValueError(
            "anova compares two or more models. To test one model's terms, use its wald_test."
        )
    fits, notes = [checked_fit(*numbered) for numbered in enumerate(models, 1)], []
    for number, pair in enumerate(pairwise(models), 1):
        notes += check_pair(f"Models {number} and {number + 1}", *pair)
    df_resid = np.array([fit.df_resid for fit in fits], dtype=np.float64)
    deviance = np.array([deviance_of(model) for model in models])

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


def _report_table(fits: Sequence[LikelihoodFit], table: dict[str, Array]) -> ReportTable:
    names = [
        f"{number}: {fit.parameters['formula']}" if fit.parameters["formula"] else f"Model {number}"
        for number, fit in enumerate(fits, 1)
    ]
    deviance = "-2 log-likelihood" if estimates_theta(fits[0]) else "deviance"
    headings = {
        "df_resid": "residual df",
        "deviance": "RSS" if fits[0].family.is_linear else deviance,
        "deviance_change": "change",
        "statistic": "F" if fits[0].family.distribution.has_dispersion else "chi-squared",
        "pvalue": "p-value",
    }
    return ReportTable(names, table, headings=headings, missing="")
