"""Rows in memory as the user gave them: the predictors, and the other roles beside them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from fastreg._data.columns.column import Column, Rows
from fastreg._data.columns.predictors import Predictors
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Integers


@dataclass(eq=False)
class Table:
    """Each mapping is by role. The main design's role is "X"."""

    designs: dict[str, Predictors]
    vectors: dict[str, Column] = field(default_factory=dict)
    keys: dict[str, tuple[Column, ...]] = field(default_factory=dict)
    first_row: int = 0  # its place in a stream
    row_numbers: Any = None  # instead, where its rows need not be consecutive
    place: str = ""  # for messages, where rows cannot be counted from the start

    @property
    def predictors(self) -> Predictors:
        return self.designs["X"]

    @property
    def n_rows(self) -> int:
        return int(self.designs["X"].n_rows)

    def vectors_and_keys(self) -> list[Column]:
        return [*self.vectors.values(), *chain(*self.keys.values())]

    def parts(self, schema: Schema) -> Iterator[tuple[Design, Predictors]]:
        """Each design, with the predictors that it reads."""
        return ((design, self.designs[role]) for role, design in schema.all_designs.items())

    def numbers(self, rows: Rows, name: str) -> Array:
        return self.predictors.column(name).numbers(rows)

    def describe_row(self, rows: Rows, position: int) -> str:
        """How a message refers to the row at a position among the given ones."""
        row = rows.start + position if isinstance(rows, slice) else rows[position]
        number = self.first_row + row if self.row_numbers is None else self.row_numbers[int(row)]
        return f"row {number}{self.place}"

    def take(self, rows: Integers, schema: Schema) -> Table:
        """A copy of some rows, of the columns that the schema reads."""
        designs = schema.all_designs.items()
        return Table(
            {role: self.designs[role].take(rows, design.inputs) for role, design in designs},
            {role: column.take(rows) for role, column in self.vectors.items()},
            {role: tuple(column.take(rows) for column in key) for role, key in self.keys.items()},
            self.first_row,
            place=self.place,
        )
