"""A two-stage fit as a value, and its summary."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastreg._data import Schema
from fastreg._fit import LeastSquaresFit
from fastreg._inference import ReportTable, Summary
from fastreg._instruments.columns import Partition
from fastreg._instruments.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False, kw_only=True)
class IVFit(LeastSquaresFit):
    """Its factor is that of the columns as the first stage predicts them."""

    partition: Partition
    diagnostics: Diagnostics

    @property
    def is_penalised(self) -> bool:
        return False

    @cached_property
    def predicting(self) -> Schema:
        """Reads rows that `joined` makes into the basis's columns."""
        return replace(self.partition.predicting, absorbed=self.schema.absorbed)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IVSummary(Summary):
    """The diagnostics are among the statistics, and print as a table of their own."""

    shown: Summary

    @classmethod
    def of(cls, plain: Summary, diagnostics: Diagnostics) -> Self:
        first, shown = diagnostics.first_stage, plain
        tests = {f"First-stage F: {name}": test for name, test in first.items()}
        found: dict[str, Any] = {
            "first_stage_f": {name: test.statistic for name, test in first.items()},
            "first_stage_pvalue": {name: test.pvalue for name, test in first.items()},
        }
        for key, title in (("wu_hausman", "Wu-Hausman F"), ("sargan", "Sargan χ²")):
            if test := getattr(diagnostics, key):
                tests[title] = test
                found |= {key: test.statistic, f"{key}_pvalue": test.pvalue}
        if tests:
            columns: dict[str, Any] = {
                "value": np.array([test.statistic for test in tests.values()]),
                "df": [test.degrees for test in tests.values()],
                "pvalue": np.array([test.pvalue for test in tests.values()]),
            }
            table = ReportTable(
                list(tests), columns, "", {"value": "statistic", "pvalue": "p-value"}
            )
            shown = replace(plain, tables=[*plain.tables, table])
        return cls(**vars(replace(plain, statistics=plain.statistics | found)), shown=shown)

    def _shown(self) -> Summary:
        return self.shown
