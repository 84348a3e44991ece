"""The per-row work of encoding, in NumPy. The compiled backend overrides it, with the same bits."""

from collections.abc import Sequence

import numpy as np

from fastreg._typing import Array, Floats, Integers

# One entry of each row: its cell (negative for none), the column of cell 0, and its value if not 1.
Slot = tuple[Integers, int, Array | None]


class Encoder:
    def interleave(self, slots: Sequence[Slot]) -> tuple[Integers, Floats]:
        """The indices and values of CSR rows. A row without a cell stores zero times its value."""
        shape = len(slots[0][0]), len(slots)
        indices, data = np.empty(shape, dtype=np.int32), np.empty(shape)
        for slot, (cells, first, values) in enumerate(slots):
            np.add(np.maximum(cells, 0, dtype=np.int32), first, out=indices[:, slot])
            with np.errstate(invalid="ignore"):  # the fit reports what is not finite
                data[:, slot] = cells >= 0 if values is None else values * (cells >= 0)
        return indices.ravel(), data.ravel()


NUMPY_ENCODER = Encoder()
