"""Named rows of numbers, and how they are rounded and shortened to be read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._inference.markup import Grid, Row, one_line
from fastreg._typing import Array, Floats

DIGITS = 6
_MOST_ROWS = 100  # that are printed
_LONG_TERM, _TERM_ENDS, _TABLE_ENDS = 10, 3, 25
_LABELS = {
    "n_obs": "Observations",
    "n_dropped": "Rows dropped",
    "n_iter": "Iterations",
    "n_clusters": "Clusters",
    "n_groups": "Groups",
    "n_agreeing_starts": "Agreeing starts",
    "n_components": "Components",
    "cov_type": "Covariance",
    "hac_lags": "Lags",
    "df_resid": "Residual df",
    "log_likelihood": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "icl": "ICL",
    "r2": "R-squared",
    "r2_adj": "Adjusted R-squared",
    "r2_within": "Within R-squared",
    "n_singletons": "Singletons dropped",
    "n_alike": "All-alike rows dropped",
    "f_statistic": "F statistic",
    "f_pvalue": "p-value of F",
}


class WithError(NamedTuple):
    """Shown as "1.5 (0.2)"."""

    estimate: float
    stderr: float


@dataclass(frozen=True, eq=False)
class ReportTable:
    """`headings` says how to print those columns whose key will not do. None prints as a blank."""

    names: Sequence[str] | Array
    columns: Mapping[str, Any]
    title: str = ""
    headings: Mapping[str, str] = field(default_factory=dict)
    footer: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # statistics of the columns
    missing: str = "nan"  # how NaN is shown

    @property
    def is_long(self) -> bool:
        return len(self.names) > _MOST_ROWS

    def to_dict(self) -> dict[str, list[Any]]:
        columns = {key: np.asarray(values).tolist() for key, values in self.columns.items()}
        return {"name": [str(name) for name in self.names], **columns}

    def grid(self, digits: int, shorten: bool) -> Grid:
        names = [str(name) for name in self.names]
        rows: list[Row] = []
        last = -1
        for index in _kept_rows(names) if shorten and self.is_long else range(len(names)):
            if index > last + 1:
                rows.append([f"... {index - last - 1:,} more rows"])
            cells = (cell(key, values[index], digits) for key, values in self.columns.items())
            rows.append(
                [one_line(names[index]), *(self.missing if c == "nan" else c for c in cells)]
            )
            last = index
        header = ["", *(one_line(self.headings.get(key, key)) for key in self.columns)]
        footer = [statistic_row(key, values, digits) for key, values in self.footer.items()]
        return Grid(self.title, header, rows, footer)


def coefficient_table(
    names: Sequence[str] | Array,
    estimate: Floats,
    stderr: Floats | None = None,
    *,
    level: float = 0.95,
    df: float = math.inf,
    tests: bool = True,
    ratio: str | None = None,
    title: str = "",
) -> ReportTable:
    """Estimates; with `stderr`, intervals too; and with `tests`, a test of zero for each.

    `ratio`, such as "odds ratio", names the exponentials of the estimates, and asks for them and
    their intervals. The standard errors and tests stay on the scale of the coefficients.
    """
    columns, headings = {"estimate": estimate}, {}
    if stderr is not None:
        columns["stderr"] = stderr
        if tests:
            columns["statistic"] = standardised(estimate, stderr)
            columns["pvalue"] = two_sided_pvalue(columns["statistic"], df)
        columns["lower"], columns["upper"] = interval(estimate, stderr, level, df).T
        headings = {
            "stderr": "std. error (log)" if ratio else "std. error",
            "statistic": "z" if math.isinf(df) else "t",
            "pvalue": "p-value",
            "lower": f"{50 * (1 - level):.6g}%",
            "upper": f"{50 * (1 + level):.6g}%",
        }
    if ratio:
        headings["estimate"] = ratio
        with np.errstate(over="ignore"):
            for key in columns.keys() & {"estimate", "lower", "upper"}:
                columns[key] = np.exp(columns[key])
    return ReportTable(names, columns, title, headings)


def statistic_row(key: str, values: Sequence[Any], digits: int = DIGITS) -> Row:
    """With a digit more, since likelihoods are large and differ little."""
    label = _LABELS.get(key, key.replace("_", " ").capitalize())
    return [label, *(cell(key, value, digits + 1) for value in values)]


def plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def cell(key: str, value: Any, digits: int) -> str:
    match value := plain(value):
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case WithError(estimate, stderr):
            return f"{cell('', estimate, digits)} ({cell('', stderr, digits)})"
        case tuple() | list():
            return ", ".join(cell(key, item, digits) for item in value)
        case float() if key.endswith("pvalue"):
            return "<1e-300" if value < 1e-300 else f"{value:.3g}"
        case float() if key == "statistic" and abs(value) < 1e6:
            return f"{value:.2f}"
        case float():
            text = f"{value:.{digits}g}"
            return f"{value:.0f}" if "e+" in text and abs(value) < 1e6 else text
    return one_line(str(value))


def _kept_rows(names: list[str]) -> list[int]:
    """Terms with many levels lose their middle, and then the table does, if it is still long."""

    def term(index: int) -> tuple[str, str, int]:
        name = names[index]
        return name.partition("[")[0], name.rpartition("]")[2], name.count("[")

    kept: list[int] = []
    for _, members in groupby(range(len(names)), term):
        run = list(members)
        kept += run if len(run) <= _LONG_TERM else run[:_TERM_ENDS] + run[-_TERM_ENDS:]
    return kept if len(kept) <= _MOST_ROWS else kept[:_TABLE_ENDS] + kept[-_TABLE_ENDS:]
