"""Results that are tables: they print, render in a notebook, and export."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from fastreg._inference.markup import Page, as_html, as_latex, as_markdown, as_text
from fastreg._inference.table import DIGITS, ReportTable, plain, statistic_row
from fastreg._parameters import check_choice, check_integer

_SHORTENED = "Some rows are not shown. to_frame() and to_markdown() have them all."


class Report:
    """A subclass says what is shown, and what the columns of its frame are."""

    def to_frame(self, library: str = "pandas") -> Any:
        """The table as a data frame, at full precision.

        Parameters
        ----------
        library : {"pandas", "polars"}, default="pandas"

        Returns
        -------
        DataFrame
        """
        check_choice("library", library, ("pandas", "polars"))
        return import_module(library).DataFrame(self._columns())

    def to_markdown(self, *, digits: int = DIGITS) -> str:
        """Every row of the table, with its notes and warnings, in GitHub's Markdown.

        Parameters
        ----------
        digits : int, default=6
            The significant digits of the estimates.

        Returns
        -------
        str
        """
        return as_markdown(self._page(digits, shorten=False))

    def to_latex(self, *, digits: int = DIGITS) -> str:
        """The same in LaTeX, as `tabular` environments that need no package.

        Parameters
        ----------
        digits : int, default=6
            The significant digits of the estimates.

        Returns
        -------
        str
        """
        return as_latex(self._page(digits, shorten=False))

    def __repr__(self) -> str:
        return as_text(self._page(DIGITS, shorten=True))

    def _repr_html_(self) -> str:
        return as_html(self._page(DIGITS, shorten=True))

    def _shown(self) -> "Summary":
        raise NotImplementedError

    def _columns(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def _page(self, digits: int, shorten: bool) -> Page:
        check_integer("digits", digits)
        shown = self._shown()
        statistics = [statistic_row(key, [each], digits) for key, each in shown.statistics.items()]
        grids = [table.grid(digits, shorten) for table in shown.tables]
        is_shortened = shorten and any(table.is_long for table in shown.tables)
        notes = [*[_SHORTENED] * is_shortened, *shown.notes]
        return Page(shown.title, statistics, grids, notes, shown.warnings)


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Report):
    """Tables under a title, with statistics and remarks.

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
        return {
            "title": self.title,
            "statistics": {key: plain(value) for key, value in self.statistics.items()},
            "coefficients": self._columns(),
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }

    def _shown(self) -> "Summary":
        return self

    def _columns(self) -> Mapping[str, Any]:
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
        return stacked
