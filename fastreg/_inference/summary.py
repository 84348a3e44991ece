"""A fit's report: as text, as HTML, and as plain values."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np

from fastreg._inference.distributions import interval, standardised, two_sided_pvalue
from fastreg._typing import Array, Floats

_NOTEBOOK_ROWS = 200
_LEAST_WIDTH = 72
# MathJax would typeset whatever stands between two dollar signs.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True, eq=False)
class ReportTable:
    """Named rows of numbers. `headings` says how to print those columns whose key will not do."""

    names: Sequence[str] | Array
    columns: dict[str, Floats]
    title: str = ""
    headings: dict[str, str] = field(default_factory=dict)

    def to_dict(self) -> dict[str, list[Any]]:
        columns = {key: np.asarray(values).tolist() for key, values in self.columns.items()}
        return {"name": [str(name) for name in self.names], **columns}

    def text(self) -> list[str]:
        rows = [self._header(), *(self._row(index) for index in range(len(self.names)))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        return [_one_line(self.title)] * bool(self.title) + lines

    def html(self) -> str:
        n_rows, half = len(self.names), _NOTEBOOK_ROWS // 2
        if n_rows <= _NOTEBOOK_ROWS:
            rows = [self._row(index) for index in range(n_rows)]
        else:
            rows = [self._row(index) for index in (*range(half), *range(n_rows - half, n_rows))]
            rows.insert(half, [f"{n_rows - 2 * half:,} more rows: print to see them all"])
        caption = f"<caption>{_html(self.title)}</caption>" if self.title else ""
        header = "".join(f"<th>{_html(cell)}</th>" for cell in self._header())
        return f"<table>{caption}<thead><tr>{header}</tr></thead>{_html_body(rows)}</table>"

    def _header(self) -> list[str]:
        return ["", *(self.headings.get(key, key) for key in self.columns)]

    def _row(self, index: int) -> list[str]:
        cells = (_cell(key, values[index]) for key, values in self.columns.items())
        return [_one_line(str(self.names[index])), *cells]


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


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A report that prints as text and renders in a notebook.

    `statistics` maps keys such as "log_likelihood" to numbers or text. `warnings` are the fit's.
    """

    title: str
    statistics: dict[str, Any]
    tables: Sequence[ReportTable]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        """The report as plain Python values, at full precision.

        Returns
        -------
        dict
            `title`; `statistics`, a dict; `notes` and `warnings`, lists of text; and
            `coefficients`, a dict of equally long columns, ready for a data frame. Where the
            report has several tables, the column `group` holds their titles.
        """
        tables = [table.to_dict() for table in self.tables]
        if any(table.title for table in self.tables):
            tables = [
                {"group": [table.title] * len(table.names), **columns}
                for table, columns in zip(self.tables, tables, strict=True)
            ]
        keys = dict.fromkeys(key for columns in tables for key in columns)
        stacked: dict[str, list[Any]] = {key: [] for key in keys}
        for columns in tables:
            for key, values in stacked.items():
                values.extend(columns.get(key, [math.nan] * len(columns["name"])))
        return {
            "title": self.title,
            "statistics": {key: _plain(value) for key, value in self.statistics.items()},
            "coefficients": stacked,
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }

    def __repr__(self) -> str:
        tables = [table.text() for table in self.tables]
        statistics = _in_two_columns(self._statistics())
        width = max([_LEAST_WIDTH, *(len(line) for part in (statistics, *tables) for line in part)])
        remarks = [
            line
            for remark in (*self.notes, *self.warnings)
            for line in textwrap.wrap(_one_line(remark), width, subsequent_indent="  ")
        ]
        parts = ("\n".join(part) for part in (statistics, *tables, remarks) if part)
        return f"{_one_line(self.title)}\n{'=' * width}\n" + f"\n{'-' * width}\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [
            f"<p><strong>{_html(self.title)}</strong></p>",
            f"<table>{_html_body(self._statistics())}</table>",
            *(table.html() for table in self.tables),
            *(f"<p>{_html(note)}</p>" for note in self.notes),
            *(f"<p><strong>{_html(warning)}</strong></p>" for warning in self.warnings),
        ]
        return f'<div class="{_NO_MATHEMATICS}">{"".join(parts)}</div>'

    def _statistics(self) -> list[list[str]]:
        return [
            [_LABELS.get(key, key.replace("_", " ").capitalize()), _cell(key, value, digits=7)]
            for key, value in self.statistics.items()
        ]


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


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _cell(key: str, value: Any, digits: int = 6) -> str:
    value = _plain(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, tuple | list):
        return ", ".join(_cell(key, item, digits) for item in value)
    if not isinstance(value, float):
        return _one_line(str(value))
    if key.endswith("pvalue"):
        return "<1e-300" if value < 1e-300 else f"{value:.3g}"
    if key == "statistic" and abs(value) < 1e6:
        return f"{value:.2f}"
    return f"{value:.{digits}g}"


def _one_line(text: str) -> str:
    """Users' text, with line breaks and terminal escapes spelled out."""
    return text if text.isprintable() else repr(text)[1:-1]


def _in_two_columns(pairs: list[list[str]]) -> list[str]:
    width = max([_LEAST_WIDTH // 2 - 2, *(len(label + value) + 2 for label, value in pairs)])
    cells = [label + value.rjust(width - len(label)) for label, value in pairs]
    half = (len(cells) + 1) // 2
    return ["    ".join(cells[row::half]) for row in range(half)]


def _html(text: str) -> str:
    # Not every notebook honours the class, but none pairs dollar signs across elements.
    return escape(text).replace("$", "<span>$</span>")


def _html_body(rows: list[list[str]]) -> str:
    lines = (
        f'<tr><th style="text-align: left">{_html(name)}</th>'
        + "".join(f"<td>{_html(cell)}</td>" for cell in cells)
        + "</tr>"
        for name, *cells in rows
    )
    return f"<tbody>{''.join(lines)}</tbody>"
