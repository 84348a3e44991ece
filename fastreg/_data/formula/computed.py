"""Columns that a formula computes: a response, an offset, or the levels of a categorical."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from fastreg._data.columns.codes import Dictionary, among, factorize_array
from fastreg._data.columns.column import Column, Rows
from fastreg._data.formula.expression import Expression
from fastreg._data.formula.inputs import read_input
from fastreg._typing import Integers


class ComputedColumn(Column):
    """The values of an expression, such as `log(y)`."""

    @classmethod
    def of(cls, expression: Expression, find: Callable[[str], Column], title: str) -> Self:
        return cls((expression, {name: find(name) for name in expression.columns}), title)

    @property
    def inputs(self) -> list[Column]:
        return list(self.native[1].values())

    def __len__(self) -> int:
        return len(self.inputs[0])

    def missing(self, rows: Rows) -> Any:
        return np.logical_or.reduce([column.missing(rows) for column in self.inputs])

    def _select(self, rows: Rows) -> Any:
        expression, inputs = self.native
        values, *others = expression.evaluate(partial(read_input, inputs.__getitem__, rows))
        if others:
            raise ValueError(f"{self.title} has several columns, where one is needed.")
        return values


class ComputedLevels(ComputedColumn):
    """The labels of `C(age > 40)` or of `cut(age, 3)`."""

    kind = "category"
    is_blank = False  # its inputs may be

    def missing(self, rows: Rows) -> Any:
        """Also where there is no level, as outside the breaks. An infinite input is an error."""
        mask = np.isnan(self._select(rows))
        for column in self.inputs if mask.any() else ():
            mask &= column.kind != "number" or ~np.isinf(column.numbers(rows))
        return mask

    def _select(self, rows: Rows) -> Any:
        """NaN where an input is infinite. A computed infinity may lie in an interval."""
        values, expression = super()._select(rows), self.native[0]
        for column in (column for column in self.inputs if column.kind == "number"):
            sizes = np.abs(column.numbers(rows), dtype=np.float64)
            if (huge := sizes > 2**53).any():
                if "%" in expression.code and np.isfinite(sizes[huge]).any():
                    raise ValueError(
                        f"{self.title} takes a remainder of numbers beyond 2**53, whose last "
                        "digits floats lose. Compute it as a column of the frame."
                    )
                values = np.where(np.isinf(sizes), np.nan, values)
        return values

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        values = self._select(rows)
        if (present := np.isfinite(values)).all():
            return self._coded(values)
        return among(present, *self._coded(values[present]))

    def _coded(self, values: Any) -> tuple[Integers, Dictionary]:
        expression = self.native[0]
        if names := expression.interval_labels:
            places = {name: place for place, name in enumerate(dict.fromkeys(names))}
            codes = np.array([places[name] for name in names]).take(values.astype(np.intp))
            return codes, Dictionary(np.array(list(places), dtype=object), names, declared=True)
        if expression.is_logical:
            return factorize_array(values != 0)
        if (values != np.trunc(values)).any():  # to 15 digits, as in R, so that 0.1 + 0.2 is 0.3
            distinct, places_of_rows = np.unique(values, return_inverse=True)
            values = np.array([float(f"{value:.15g}") for value in distinct])[places_of_rows]
        is_whole = (values == np.trunc(values)).all() and np.abs(values).max(initial=0) < 2**53
        return factorize_array(values.astype(np.int64) if is_whole else values + 0.0)  # not −0


class SummedColumn(Column):
    """The sum of some columns: a formula's offset, and one that is passed beside it."""

    def __len__(self) -> int:
        return len(self.native[0])

    def missing(self, rows: Rows) -> Any:
        return np.logical_or.reduce([column.missing(rows) for column in self.native])

    def _select(self, rows: Rows) -> Any:
        parts = (column.numbers(rows) for column in self.native)
        with np.errstate(all="ignore"):  # the fit reports what is not finite
            return reduce(partial(np.add, dtype=np.float64), parts)
