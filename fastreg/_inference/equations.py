"""Read linear equations in the coefficients, such as "a - 2 * b" or "a = b, c = 1"."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NoReturn, Self

from fastreg._inference.names import Names, listing

_OPERATOR = re.compile(r"==|[-+*/=,()]")
_END = re.compile(r"\s*(?:$|[-+*/=,)])")  # what may follow a name or a number
_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_QUOTED = re.compile(r"`([^`]*)`")
_MOST_DEPTH = 50


@dataclass(frozen=True)
class Combination:
    """Σ weight · coefficient + constant. The weights go by public position."""

    weights: dict[int, float] = field(default_factory=dict)
    constant: float = 0.0

    def __add__(self, other: Self) -> "Combination":
        sums = {p: self.weights.get(p, 0.0) + weight for p, weight in other.weights.items()}
        return Combination(self.weights | sums, self.constant + other.constant)

    def __mul__(self, factor: float) -> "Combination":
        weights = {position: factor * weight for position, weight in self.weights.items()}
        return Combination(weights, factor * self.constant)


@dataclass(frozen=True)
class Token:
    kind: str  # "name", "number", "end", or the operator
    text: str
    start: int


def read_equations(text: str, names: Names) -> Iterator[str | tuple[str, Combination]]:
    """Each part between commas: a lone name, or its text with its left side less its right."""
    return iter([text]) if text in names.known else _Parser(text, names).parts()


def _tokens(text: str, names: Names) -> Iterator[Token]:
    start = 0
    while (start := len(text) - len(text[start:].lstrip())) < len(text):
        # A name may hold any character, so the longest exact one comes first.
        stops = range(min(start + names.longest, len(text)), start, -1)
        exact = (
            stop for stop in stops if _END.match(text, stop) and text[start:stop] in names.known
        )
        if stop := next(exact, None):
            token = Token("name", text[start:stop], start)
            if _NUMBER.fullmatch(token.text):
                raise ValueError(
                    f"In {text!r}, {token.text} could be a number or a column. Write the column as "
                    f"`{token.text}`, or the number as {token.text}e0."
                )
        elif match := _OPERATOR.match(text, start):
            token, stop = Token(match[0][0], match[0], start), match.end()
        elif (match := _QUOTED.match(text, start)) and _END.match(text, match.end()):
            token, stop = Token("name", match[1], start), match.end()
        elif (match := _NUMBER.match(text, start)) and _END.match(text, match.end()):
            token, stop = Token("number", match[0], start), match.end()
        else:
            stop = _end_of_name(text, start)
            token = Token("name", text[start:stop].rstrip(), start)
        yield token
        start = stop
    yield Token("end", "", len(text))


def _end_of_name(text: str, start: int) -> int:
    """The first operator outside brackets and backticks."""
    depth, is_quoted = 0, False
    for stop in range(start, len(text)):
        is_quoted ^= text[stop] == "`"
        if not is_quoted:
            if depth <= 0 and text[stop] in "+-*/=,)":
                return stop
            # A level may be an interval that is closed by the other kind of bracket.
            depth += (text[stop] in "([") - (text[stop] in ")]")
    return len(text)


class _Parser:
    def __init__(self, text: str, names: Names) -> None:
        self.text, self.names, self.place = text, names, 0
        self.tokens = list(_tokens(text, names))

    def parts(self) -> Iterator[str | tuple[str, Combination]]:
        while True:
            first, *after = self.tokens[self.place : self.place + 2]
            if first.kind == "name" and after[0].kind in (",", "end"):
                self.place += 1
                yield first.text
            else:
                yield from self._equations()
            if self._take("end"):
                return
            if not self._take(","):
                self._unexpected()

    def _equations(self) -> Iterator[tuple[str, Combination]]:
        sides: list[tuple[str, Combination]] = []
        while not sides or self._take("="):
            start, value = self.tokens[self.place].start, self._sum(0)
            sides.append((self.text[start : self.tokens[self.place].start].strip(), value))
        found = [(f"{a} = {b}", left + right * -1) for (a, left), (b, right) in pairwise(sides)]
        for title, combination in found or sides:
            if not any(combination.weights.values()):
                self._refuse(f"{title} does not depend on any coefficient")
            if not all(map(math.isfinite, [*combination.weights.values(), combination.constant])):
                self._refuse("its numbers must be finite")
            yield title, combination

    def _sum(self, depth: int) -> Combination:
        total = self._product(depth)
        while sign := self._take("+", "-"):
            total += self._product(depth) * (1 if sign.kind == "+" else -1)
        return total

    def _product(self, depth: int) -> Combination:
        left = self._factor(depth)
        while operator := self._take("*", "/"):
            right = self._factor(depth)
            if operator.kind == "*" and not left.weights:
                left, right = right, left
            if right.weights:
                self._refuse("it is not linear in the coefficients. An interaction is written a:b")
            if operator.kind == "/" and not right.constant:
                self._refuse("it divides by zero")
            left *= right.constant if operator.kind == "*" else 1 / right.constant
        return left

    def _factor(self, depth: int) -> Combination:
        if depth > _MOST_DEPTH:
            self._refuse("it is too deeply nested")
        if sign := self._take("+", "-"):
            return self._factor(depth + 1) * (1 if sign.kind == "+" else -1)
        if number := self._take("number"):
            return Combination({}, float(number.text))
        if name := self._take("name"):
            first, *others = found = self.names.find(name.text, variables=False)
            if others:
                members = listing(self.names.all[found].tolist(), 4)
                self._refuse(f"{name.text} has several coefficients. Name one: {members}")
            return Combination({first: 1.0})
        if not self._take("("):
            self._unexpected()
        inner = self._sum(depth + 1)
        if not self._take(")"):
            self._unexpected()
        return inner

    def _take(self, *kinds: str) -> Token | None:
        if (token := self.tokens[self.place]).kind not in kinds:
            return None
        self.place += 1
        return token

    def _unexpected(self) -> NoReturn:
        text = self.tokens[self.place].text
        self._refuse(f"{text!r} is out of place" if text else "it ends too soon")

    def _refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"{self.text!r} cannot be read: {cause}.")
