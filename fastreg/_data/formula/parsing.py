"""Read a formula into its response and its terms."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from fastreg._data.formula.algebra import NUMBER, Expansion, Product, Symbol
from fastreg._data.formula.expression import Expression, callee, column_name, parse
from fastreg._data.formula.spelling import (
    WORD,
    FormulaSyntaxError,
    abridged,
    respell,
    split,
    without_quoting,
)
from fastreg._warnings import warn


@dataclass(frozen=True)
class Factor:
    """A column, or an expression of columns."""

    name: str
    column: str | None = None
    expression: Expression | None = None
    reduced: bool = False  # a categorical column without its first level, the reference

    @property
    def columns(self) -> tuple[str, ...]:
        return self.expression.columns if self.expression else (str(self.column),)


@dataclass(frozen=True)
class Term:
    """The products of its factors' columns, the first factor's varying fastest."""

    name: str
    factors: tuple[Factor, ...]


@dataclass(frozen=True)
class Formula:
    response: str | Expression | None
    terms: tuple[Term, ...]
    intercept: bool
    categorical: dict[str, Any]  # the columns inside C(), to their reference level or None

    @property
    def sums_two_columns(self) -> bool:
        """Whether the response is `a + b`, as statsmodels writes successes and failures."""
        tokens = split(self.response.code) if isinstance(self.response, Expression) else []
        return tokens[1::2] == ["+"] and all(map(_is_name, tokens[::2]))

    @property
    def columns(self) -> tuple[str, ...]:
        factors = (factor for term in self.terms for factor in term.factors)
        return tuple(dict.fromkeys(name for factor in factors for name in factor.columns))


def read_formula(text: Any, names: Sequence[str], claimed: Collection[str] = ()) -> Formula:
    """A dot stands for the columns in `names`, but for the response's and those `claimed`."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(text).__name__}.")
    try:
        return _read(text, names, claimed)
    except FormulaSyntaxError as error:
        reason = str(error)
    except RecursionError:
        reason = "its brackets are nested too deeply."
    raise ValueError(f"The formula {abridged(text)!r} cannot be read: {reason}")


def _read(text: str, names: Sequence[str], claimed: Collection[str]) -> Formula:
    tokens = split(text)
    tilde = tokens.index("~") if "~" in tokens else -1
    left, right = tokens[: max(tilde, 0)], tokens[tilde + 1 :]
    if "~" in right or "|" in right:
        raise FormulaSyntaxError("it must have one response and one right-hand side.")
    symbols = _Symbols()
    response = _response(text[: _tilde_position(text, left)], symbols) if left else None
    outcome = symbols.factors[response] if response else None
    taken = {*claimed, *(outcome.columns if outcome else ())}
    dot = [symbols.column(name) for name in names if name not in taken] if "." in text else []
    expansion = Expansion(symbols.read, dot, {symbols.column(name) for name in taken})
    products = expansion.expand(right)
    if response and (response,) in products:
        products.remove((response,))
        expansion.warnings.append(
            f"The formula's response, {response.code}, is among its terms too, and was left out."
        )
    formula = Formula(
        (outcome.expression or outcome.column) if outcome else None,
        symbols.terms(products),
        expansion.intercept,
        symbols.categorical(products),
    )
    for message in dict.fromkeys(expansion.warnings[:10]):
        warn(message)
    return formula


def _tilde_position(text: str, left: Sequence[str]) -> int:
    position = -1
    for _ in range("".join(left).count("~") + 1):  # a quoted name may have tildes of its own
        position = text.index("~", position + 1)
    return position


def _response(text: str, symbols: _Symbols) -> Symbol:
    """Left of the tilde, operators are arithmetic."""
    text = text.strip()
    if text == "." or NUMBER.fullmatch(text):
        raise FormulaSyntaxError(f"the response must be a column. If it is one, write `{text}`.")
    symbol = symbols.read(text)
    expression = symbols.factors[symbol].expression
    if expression and expression.is_stateful:
        raise ValueError(f"The formula's response cannot be {symbol.code}: compute it first.")
    return symbol


def _is_name(token: str) -> bool:
    is_quoted = token[0] == token[-1] == "`" and token.count("`") == 2
    return is_quoted or bool(WORD.fullmatch(token) and not NUMBER.fullmatch(token))


@dataclass
class _Symbols:
    """The columns and expressions that a formula mentions."""

    factors: dict[Symbol, Factor] = field(default_factory=dict)
    references: dict[Symbol, Any] = field(default_factory=dict)  # of each C(), or None

    def column(self, name: str) -> Symbol:
        symbol = Symbol(("column", name), name if name.isidentifier() else f"`{name}`")
        self.factors[symbol] = Factor(name, name)
        return symbol

    def read(self, text: str) -> Symbol:
        if _is_name(text):
            return self.column(text.strip("`"))
        code = respell(text)
        node = parse(code)
        if (name := column_name(node)) is not None:
            return self.column(name)
        if isinstance(node, ast.Call) and callee(node) == "C":
            return self._declare(node, code)
        expression = Expression(code)
        if not expression.columns:
            raise ValueError(f"The formula's {code} uses no column.")
        symbol = Symbol(("expression", *without_quoting(code)), code)
        self.factors.setdefault(symbol, Factor(code.replace("`", ""), expression=expression))
        return symbol

    def terms(self, products: Sequence[Product]) -> tuple[Term, ...]:
        """Names lose their backticks, unless two terms or two factors would then share one."""
        used = {symbol: self.factors[symbol] for product in products for symbol in product}
        uses = Counter(factor.name for factor in used.values())
        uses.update(":".join(used[part].name for part in parts) for parts in products if parts[1:])
        for symbol, factor in used.items():
            if uses[factor.name] > 1:
                used[symbol] = replace(factor, name=symbol.code)
        return tuple(
            Term(":".join(used[part].name for part in parts), tuple(used[part] for part in parts))
            for parts in products
        )

    def categorical(self, products: Sequence[Product]) -> dict[str, Any]:
        used = {symbol: self.factors[symbol] for product in products for symbol in product}
        declared = {
            str(used[key].column): self.references[key] for key in used if key in self.references
        }
        for symbol, factor in used.items():
            for name in () if symbol in self.references else declared.keys() & factor.columns:
                raise ValueError(
                    f"The formula uses {name!r} both inside C() and in {factor.name}. Remove one, "
                    "or copy the column under another name for one of the two."
                )
        return declared

    def _declare(self, call: ast.Call, code: str) -> Symbol:
        name = column_name(call.args[0]) if call.args else None
        options = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        if name is None or len(options) > 1:
            raise ValueError(
                f"In a formula C() takes a column's name, and perhaps Treatment(level), not {code}."
            )
        symbol = Symbol(("C", name), f"C({self.column(name).code})")
        self.factors[symbol] = Factor(f"C({name})", name)
        if options or symbol not in self.references:
            self.references[symbol] = _reference(options[0], code) if options else None
        return symbol


def _reference(node: ast.expr, code: str) -> Any:
    if isinstance(node, ast.Call) and callee(node) in ("Treatment", "contr.treatment"):
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        if not given:
            return None
        with suppress(ValueError, TypeError):
            (level,) = map(ast.literal_eval, given)
            if isinstance(level, str | bytes | int | float | None):
                return level
        raise ValueError(
            f"In the formula's {code}, the reference must be one level: a number, or text in "
            "quotes, as in C(g, Treatment('b'))."
        )
    raise ValueError(
        f"Only treatment coding is offered in a formula, as in C(g, Treatment('b')), not {code}."
    )
