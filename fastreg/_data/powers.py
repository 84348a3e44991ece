"""The terms of `PolynomialFeatures`."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np

from fastreg._data.basis import count_monomials
from fastreg._typing import Integers


@dataclass(frozen=True)
class Monomials:
    n_inputs: int
    degree: int
    bias: bool
    distinct: bool  # no input occurs twice in a term

    @property
    def _top(self) -> int:
        return min(self.degree, self.n_inputs) if self.distinct else self.degree

    @property
    def size(self) -> int:
        if self.distinct:
            count, total = 1, int(self.bias)
            for k in range(self._top):
                count = count * (self.n_inputs - k) // (k + 1)
                total += count
            return total
        return self.bias + count_monomials(self.n_inputs, self.degree)

    def factors(self) -> list[tuple[int, ...]]:
        choose = combinations if self.distinct else combinations_with_replacement
        powers = range(not self.bias, self._top + 1)
        return [term for power in powers for term in choose(range(self.n_inputs), power)]

    def runs(self) -> Integers:
        """Rows of (input's column, first term, count): the products that make the next terms.

        The terms of one degree that begin with an input are that input times a tail of the terms
        one degree lower.
        """
        runs, starts = [], list(range(self.bias, self.bias + self.n_inputs + 1))
        for _ in range(1, self._top):
            earlier, starts = starts, [starts[-1]]
            for factor in range(self.n_inputs):
                first = earlier[factor + self.distinct]
                runs.append((self.bias + factor, first, earlier[-1] - first))
                starts.append(starts[-1] + earlier[-1] - first)
        return np.array(runs, dtype=np.int64).reshape(-1, 3)
