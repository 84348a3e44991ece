"""Names of terms, as users give them and messages list them."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._data import Layout, Schema
from fastreg._typing import Mask

_NAMES_SHOWN = 12
_LEVELS_SHOWN = 3  # of one term


def listing(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def names_by_term(layout: Layout, marked: Mask) -> list[str]:
    """The names of some of the basis's terms. Many columns of one term are counted instead."""
    names, shown = np.array(layout.term_names(), dtype=object), marked.copy()
    schema = layout.schema
    n_products = len(names) - len(schema.names) - schema.intercept
    for term, columns in schema.terms.items():
        members = np.array(columns, dtype=np.intp)
        members += schema.intercept + n_products * (members >= len(schema.dense_names))
        if len(found := members[marked[members]]) > _LEVELS_SHOWN:
            names[found[0]], shown[found[1:]] = f"{term} ({len(found):,} columns)", False
    return list(layout.to_public(names)[layout.to_public(shown)])


class Names:
    """Finds the public positions of the coefficients that users' names stand for."""

    def __init__(self, layout: Layout) -> None:
        self.schema, self.all = layout.schema, layout.names()
        self.position = {name: index for index, name in enumerate(self.all)}

    def of_terms(self, terms: Any) -> list[int]:
        """Of the argument `terms`: one name or several."""
        return list(dict.fromkeys(p for name in as_names(terms) for p in self.find(name)))

    def find(self, name: str, *, variables: bool = True) -> list[int]:
        if found := self.search(name, variables=variables):
            return found
        raise ValueError(
            f"{name!r} is neither in param_names_ nor a term of the model. {self._hint(name)}"
        )

    def search(self, name: str, *, variables: bool = True) -> list[int]:
        """Empty if there is none. With `variables`, one stands for the terms made of it alone."""
        return self.exactly(name) or self._loosely(name, variables)

    def exactly(self, name: str) -> list[int]:
        """A coefficient, or else a term."""
        if name in self.position:
            return [self.position[name]]
        terms, dense = self.schema.terms, self.schema.dense_names
        return [
            self.position[dense[c] if c < len(dense) else self.schema.sparse_names[c - len(dense)]]
            for c in terms.get(name, terms.get(f"C({name})", ()))
        ]

    def _loosely(self, name: str, variables: bool) -> list[int]:
        matches = self._by_spelling.get(spelling(name), [])
        if len(matches) > 1:
            raise ValueError(f"{name!r} could be any of {listing(matches)}: spell it exactly.")
        if variables and not matches:
            alone = (term for term in self.schema.design.terms or () if len(term.factors) == 1)
            matches = [
                t.name for t in alone if {*t.factors[0].columns} in ({name}, {name.strip(" `")})
            ]
        return [position for match in matches for position in self.exactly(match)]

    @cached_property
    def known(self) -> set[str]:
        """The exact names of the coefficients, terms and variables."""
        variables = self.schema.design.inputs if self.schema.terms else ()
        return {*self.position, *self.schema.terms, *variables}

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.known), default=0)

    @cached_property
    def _by_spelling(self) -> dict[tuple[str, ...], list[str]]:
        found: dict[tuple[str, ...], list[str]] = {}
        for name in {**self.position, **self.schema.terms}:
            found.setdefault(spelling(name), []).append(name)
        return found

    def _hint(self, name: str) -> str:
        for column, levels in self.schema.design.levels.items():
            if name in (f"{column}[{levels.names()[0]}]", f"C({column})[{levels.names()[0]}]"):
                return "It is the reference level, whose coefficient is 0: leave it out."
        terms = [term for term in self.schema.terms if name.startswith(f"{term}[")]
        own = [each for term in terms for each in self.all[self.exactly(term)]]
        return f"The model has {listing(own or list(self.schema.terms or self.position))}."


def as_names(terms: Any) -> list[str]:
    names = list(terms) if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]
    if not (names and all(isinstance(name, str) for name in names)):
        raise ValueError(f"terms must be a name, or a list of names, not {terms!r}.")
    return names


def named_positions(layout: Layout, wanted: Sequence[str], aliased: Mask) -> list[int]:
    """The public positions of parameters and terms. A term leaves out its aliased columns."""
    names = Names(layout)
    return list(dict.fromkeys(p for name in wanted for p in estimated(names.find(name), aliased)))


def estimated(positions: list[int], aliased: Mask) -> list[int]:
    """Those that are not aliased, or all if there is none."""
    return [position for position in positions if not aliased[position]] or positions


def spelling(name: str) -> tuple[str, ...]:
    """The same whatever the quotes, C(), the order in a:b, and any spaces but between words."""
    text = re.sub(r"`|(?<!\w)\s+|\s+(?!\w)", "", name).replace("^", "**").replace('"', "'")
    text = re.sub(r"\bC\(([\w .]+)\)", r"\1", re.sub(r"\bfactor\(", "C(", text))
    return tuple(sorted(re.split(r":(?![^\[(]*[\])])", text)))


def response_name(schema: Schema) -> str | None:
    """As a formula wrote it, if one did."""
    response = schema.formula_response
    return response if response is None or isinstance(response, str) else response.code
