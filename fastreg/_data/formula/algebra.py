"""Expand a sum of terms by R's rules: `a * b - 1` is a, b and a:b, without an intercept.

From the loosest to the tightest, the operators are + and -, * and /, %in%, :, and ^ or **.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, product

from fastreg._data.formula.spelling import WORD, FormulaSyntaxError, abridged, split

MAX_TERMS = 1 << 16
_MAX_PRODUCTS = 1 << 19  # bounds the time that expanding takes

NUMBER = re.compile(r"[0-9.]*[0-9][0-9.]*")
_PRECEDENCE = {"*": 1, "/": 1, "%in%": 2, ":": 3}

# A symbol is the code of a column or an expression, in one spelling for each meaning.
Product = tuple[str, ...]
Sum = dict[frozenset[str], Product]  # a:b is b:a, and keeps the order that was written first


@dataclass
class Expansion:
    symbol_of: Callable[[str], str]
    dot: Sequence[Product]
    spare: Collection[Product]  # what the dot leaves out, so that to remove it is no mistake
    intercept: bool = True
    warnings: list[str] = field(default_factory=list)
    _negated: bool = False
    _n_products: int = 0

    def expand(self, tokens: Sequence[str]) -> list[Product]:
        """The terms but the intercept: main effects first, then products of two, and so on."""
        return sorted(filter(None, self._sum(deque(tokens)).values()), key=len)

    def _sum(self, tokens: deque[str]) -> Sum:
        terms: Sum = {}
        while tokens:
            removes = False
            while tokens and tokens[0] in ("+", "-"):
                removes ^= tokens.popleft() == "-"
            self._negated ^= removes
            operand = self._binary(tokens)
            self._negated ^= removes
            for key, term in operand.items():
                if not removes:
                    terms.setdefault(key, term)
                elif terms.pop(key, None) is None and term and term not in self.spare:
                    self.warnings.append(
                        f"The formula removes {':'.join(term)}, which is not among the terms "
                        "before it, so nothing is removed. Check its spelling. To subtract "
                        "numbers, write I(a - b)."
                    )
            if tokens and tokens[0] == "|":
                raise FormulaSyntaxError(
                    "there are no random effects, such as (1 | g). For fixed ones, write "
                    "y ~ x | g. For a logical or, write I(a | b)."
                )
            if tokens and tokens[0] not in ("+", "-"):
                raise FormulaSyntaxError(
                    f"an operator such as + must come before {abridged(tokens[0])}. Put arithmetic "
                    "inside I(), and a name with spaces or punctuation in backticks."
                )
        return terms

    def _binary(self, tokens: deque[str], above: int = 0) -> Sum:
        """Apply the operators whose precedence is `above` this one, by precedence climbing."""
        left = self._power(tokens)
        while tokens and (precedence := _PRECEDENCE.get(tokens[0], 0)) > above:
            operator, right = tokens.popleft(), self._binary(tokens, precedence)
            if operator == "%in%":  # a %in% b is what b / a adds to b
                left, right = right, left
            outer = _single(chain(*left.values())) if operator in ("/", "%in%") else left
            crossed = self._products(outer, right, operator)
            if len(outer) == len(right) == 1 and outer.keys() == right.keys():
                name = ":".join(*outer.values())
                self.warnings.append(
                    f"In a formula {name} {operator} {name} is just {name}. For a square, write "
                    f"I({name}**2)."
                )
            if operator in ("*", "/"):
                for key, term in chain(right.items() if operator == "*" else (), crossed.items()):
                    left.setdefault(key, term)
            else:
                left = crossed
        return left

    def _power(self, tokens: deque[str]) -> Sum:
        written = tokens[0] if tokens else ""
        base = self._operand(tokens)
        if not tokens or tokens[0] not in ("**", "^"):
            return base
        operator, exponent = tokens[0], _exponent(tokens)
        while tokens and tokens[0] in ("**", "^"):
            if (further := _exponent(tokens)) != "1":
                self.warnings.append(
                    f"In a formula {exponent}{operator}{further} is just {exponent}. Write the "
                    "exponent as one number."
                )
        if len(base) == 1 and exponent != "1" and written != ".":
            power = f"{written}{operator}{exponent}"
            self.warnings.append(
                f"In a formula {power} is just {written}, because {operator} crosses terms. For "
                f"the power, write I({power})."
            )
        terms = base
        for _ in range(min(int(exponent), len(base)) - 1):
            terms = self._products(terms, base, operator)
        return terms

    def _operand(self, tokens: deque[str]) -> Sum:
        if not tokens:
            raise FormulaSyntaxError("a term is missing after an operator.")
        token = tokens.popleft()
        if token[0] in "([":
            return self._sum(deque(split(token[1:-1])))
        if token == ".":
            return {frozenset(term): term for term in self.dot}
        if token in ("0", "1"):
            self.intercept = (token == "1") != self._negated
            return _single(()) if token == "1" else {}
        if NUMBER.fullmatch(token):
            raise FormulaSyntaxError(
                f"the number {token} is not a term. Put arithmetic inside I(), and the name of a "
                f"column in backticks, as in `{token}`."
            )
        if token[0] not in "`{" and not WORD.match(token):
            raise FormulaSyntaxError(f"{abridged(token)} stands where a term should.")
        return _single([self.symbol_of(token)])

    def _products(self, left: Sum, right: Sum, operator: str) -> Sum:
        if not (left and right and all(left) and all(right)):
            raise FormulaSyntaxError(
                f"{operator} needs terms on both sides, not 0 or 1. Put arithmetic inside I()."
            )
        self._n_products += len(left) * len(right)
        terms: Sum = {}
        for (first_key, first), (second_key, second) in product(left.items(), right.items()):
            if (key := first_key | second_key) not in terms:
                terms[key] = (*first, *(part for part in second if part not in first_key))
            if self._n_products > _MAX_PRODUCTS or len(terms) > MAX_TERMS:
                raise FormulaSyntaxError(
                    f"it expands to too many terms. The limits are {MAX_TERMS:,} from one "
                    f"operator, and {_MAX_PRODUCTS:,} products on the way. Cross fewer columns."
                )
        return terms


def _exponent(tokens: deque[str]) -> str:
    """Take ** or ^ off the tokens, and the number after it."""
    operator = tokens.popleft()
    exponent = tokens.popleft().strip("( )") if tokens else ""
    if not re.fullmatch("[1-9][0-9]*", exponent):
        raise FormulaSyntaxError(
            f"{operator} crosses terms, and takes a positive whole number. For a power, write "
            "I(x**0.5)."
        )
    return exponent


def _single(symbols: Iterable[str]) -> Sum:
    """The sum whose only term is the product of these."""
    term = tuple(dict.fromkeys(symbols))
    return {frozenset(term): term}
