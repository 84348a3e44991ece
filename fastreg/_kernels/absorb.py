"""The kernels of absorbed effects.

`levels` is a contiguous int32 array (n_factors, n_rows) of places among all the factors' levels.
The columns are those of a dense block, less the shift of a basis that has no intercept.
"""

from typing import Protocol

from fastreg._data import Basis, Block
from fastreg._typing import Floats, Integers

UNSEEN, MIXED = -1, -2  # a level's cluster before its first row, and once it has had two


class AbsorbKernels(Protocol):
    def add_level_sums(
        self, sums: Floats, squares: Floats, levels: Integers, block: Block, basis: Basis
    ) -> None:
        """Add each row's w · (1, columns) to its levels' rows of `sums`, and w · columns²."""

    def add_pairs(
        self, table: Floats, first: Integers, second: Integers, corner: int, weights: Floats
    ) -> None:
        """Add the weights, or ones if empty, to table.flat[first · width + second − corner]."""

    def subtract_effects(
        self, out: Floats, effects: Floats, levels: Integers, block: Block, basis: Basis
    ) -> None:
        """Write the columns less their levels' rows of `effects`, as the rows of `out`."""

    def note_clusters(self, owners: Integers, levels: Integers, clusters: Integers) -> None:
        """Keep each level's cluster in `owners`. Rows with a negative cluster are skipped."""
