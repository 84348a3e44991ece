"""Polynomial terms: their order, their names, and how a shift of the inputs mixes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, groupby

import numpy as np
from scipy.sparse import csr_array

from fastreg._typing import Floats, Integers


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
        return self.bias + math.comb(self.n_inputs + self.degree, self.degree) - 1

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


@lru_cache(maxsize=8)
def monomials(n_inputs: int, degree: int) -> tuple[tuple[int, ...], ...]:
    """The inputs that each term multiplies: by degree, then in lexicographic order."""
    return tuple(Monomials(n_inputs, degree, bias=False, distinct=False).factors())


def monomial_name(factors: Sequence[int], names: Sequence[str]) -> str:
    """Such as "x^2 z"."""
    powers = ((names[factor], len(list(run))) for factor, run in groupby(factors))
    return " ".join(name if power == 1 else f"{name}^{power}" for name, power in powers)


def binomial_expansion(shift: Floats, degree: int) -> csr_array:
    """The matrix whose column j writes the shifted term j in raw terms, the constant first."""
    terms = ((), *monomials(len(shift), degree))
    position = {factors: index for index, factors in enumerate(terms)}
    expansions: dict[tuple[int, ...], dict[tuple[int, ...], float]] = {(): {(): 1.0}}
    entries = [(0, 0, 1.0)]
    for column, term in enumerate(terms[1:], start=1):
        expansion = expansions[term] = {}
        for factors, value in expansions[term[:-1]].items():
            raised = (*factors, term[-1])
            expansion[raised] = expansion.get(raised, 0.0) + value
            expansion[factors] = expansion.get(factors, 0.0) - shift[term[-1]] * value
        entries += [(position[factors], column, value) for factors, value in expansion.items()]
    rows, columns, values = zip(*entries, strict=True)
    return csr_array((values, (rows, columns)), shape=(len(terms), len(terms)))
