"""The kernels of a fit for each group: rows in their group's coordinates, and keyed products."""

from __future__ import annotations

from typing import NamedTuple, Protocol, cast

import numpy as np

from fastreg._data import Basis, Block, Layout
from fastreg._kernels import load_part
from fastreg._typing import Floats, Integers, Mask


class RowForm(NamedTuple):
    """A dense row: a one, the other terms in public order, and y less the offset.

    The one is there without an intercept too, since it gives each group's weight and sums.
    """

    size: int
    intercept: bool
    inputs: Integers  # the place of each dense input
    sparse: Integers  # and of each sparse column
    products: Integers  # for each term above degree 1: its place, and those of its two factors

    @classmethod
    def of(cls, layout: Layout) -> RowForm:
        intercept, n_inputs = layout.schema.intercept, len(layout.schema.dense_names)
        places = term_places(layout)
        pairs = Basis(intercept, np.zeros(n_inputs), layout.degree).products
        products = np.column_stack([places[intercept + n_inputs : layout.n_dense], places[pairs]])
        inputs, sparse = places[intercept:][:n_inputs], places[layout.n_dense :]
        return cls(layout.size - intercept + 2, intercept, inputs, sparse, products)

    def constant(self) -> RowForm:
        """The form of a model that has the intercept alone."""
        return RowForm(2, self.intercept, self.inputs[:0], self.sparse[:0], self.products[:0])


def term_places(layout: Layout) -> Integers:
    """Where a row has each of the basis's terms."""
    return layout.from_public(np.arange(layout.size, dtype=np.int64) + 1 - layout.schema.intercept)


class GroupedKernels(Protocol):
    """A table has a row of products for each group. `slots` gives each row's place in it."""

    def new_table(self, n_groups: int, size: int) -> Floats: ...

    def new_shifts(self, n_groups: int, size: int) -> Floats:
        """Zeros for `add_moments`. The columns past `size` are padding."""

    def positions(self, size: int) -> Integers:
        """The table's column for each pair of places, as a symmetric matrix."""

    def add_outer(self, table: Floats, slots: Integers, left: Floats, right: Floats) -> None:
        """Add left[i, a] · right[i, b], for a ≥ b."""

    def add_moments(
        self, table: Floats, shift: Floats, seen: Mask, slots: Integers, block: Block, form: RowForm
    ) -> None:
        """Add the weighted products of the shifted rows. Rows of weight zero are skipped.

        Beside an intercept, a group that is not `seen` takes its shift from its first row.
        """

    def working_rows(
        self, slots: Integers, block: Block, form: RowForm, shift: Floats, transform: Floats | None
    ) -> Floats:
        """The shifted rows, times upper triangular matrices in twice the working precision."""


def load_grouped(backend: str) -> GroupedKernels:
    return cast("GroupedKernels", load_part(backend, "grouped"))
