"""Read a formula into its response and its terms."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from fastreg._data.formula.algebra import NUMBER, Expansion, Product
from fastreg._data.formula.expression import Expression, callee, column_name, parse
from fastreg._data.formula.inputs import Match
from fastreg._data.formula.spelling import (
    STRING,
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
    """A column, or an expression of columns. With both, the expression gives `column`'s levels."""

    name: str
    column: str | None = None
    expression: Expression | None = None
    reduced: bool = False  # a categorical column without its first level, the reference

    @property
    def columns(self) -> tuple[str, ...]:
        return self.expression.columns if self.expression else (str(self.column),)

    @property
    def has_computed_levels(self) -> bool:
        return self.column is not None and self.expression is not None

    def follows(self, name: str) -> bool:
        """Whether a change of this variable moves it. Computed levels have no slope in a number."""
        if self.expression and self.has_computed_levels:
            matches = (key for key in self.expression.inputs if isinstance(key, Match))
            return name == self.column or any(key.column == name for key in matches)
        return name in self.columns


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
    offset: Expression | None = None  # the sum of what is inside offset()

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
        bar = " Only the linear and generalised linear models absorb effects after a bar."
        bar += " A mixture's groups are given to fit, as group."
        if "~" in right:
            bar = " For instruments, use IVRegression." * ("|" in right)
        raise FormulaSyntaxError("it must have one response and one right-hand side." + bar)
    symbols, response = _Symbols(), None
    if left:
        n_quoted = "".join(left).count("~")  # a quoted name may have tildes of its own
        response = symbols.response(text.rsplit("~", text.count("~") - n_quoted)[0].strip())
    outcome = symbols.factors[response] if response else None
    taken = {*claimed, *(outcome.columns if outcome else ())}
    dot = [(symbols.column(name),) for name in names if name not in taken] if "." in text else []
    expansion = Expansion(symbols.read, dot, {(symbols.column(name),) for name in taken})
    products = expansion.expand(right)
    if offset := symbols.offset(products):
        if dot and not taken.issuperset(offset.columns):
            return _read(text, names, {*claimed, *offset.columns})
        products = [product for product in products if product[0] not in symbols.offsets]
    if response and (response,) in products:
        products.remove((response,))
        expansion.warnings.append(
            f"The formula's response, {response}, is among its terms too, and was left out."
        )
    used = {symbol: symbols.factors[symbol] for product in products for symbol in product}
    categorical = symbols.categorical(used)
    for message in dict.fromkeys(expansion.warnings[:10]):
        warn(message)
    y = (outcome.expression or outcome.column) if outcome else None
    return Formula(y, _terms(products, used), expansion.intercept, categorical, offset)


def _terms(products: Sequence[Product], factors: dict[str, Factor]) -> tuple[Term, ...]:
    """Names lose their backticks, unless two terms or two factors would then share one."""

    def term(product: Product) -> Term:
        parts = tuple(factors[symbol] for symbol in product)
        return Term(":".join(part.name for part in parts), parts)

    uses = Counter(factor.name for factor in factors.values())
    uses.update(term(product).name for product in products if len(product) > 1)
    for symbol, factor in factors.items():
        if uses[factor.name] > 1:
            factors[symbol] = replace(factor, name=symbol)
    columns = {name for factor in factors.values() for name in factor.columns}
    for factor in factors.values():
        if factor.has_computed_levels and factor.column in columns:
            raise ValueError(f"The formula has both {factor.column} and a column of that name.")
    return tuple(map(term, products))


def _is_name(token: str) -> bool:
    is_quoted = token[0] == token[-1] == "`" and token.count("`") == 2
    return is_quoted or bool(WORD.fullmatch(token) and not NUMBER.fullmatch(token))


class _Symbols:
    """The columns and expressions that a formula mentions, each known by its code."""

    def __init__(self) -> None:
        self.factors: dict[str, Factor] = {}
        self.references: dict[str, Any] = {}  # of each C(), or None
        self.offsets: dict[str, str] = {}  # the code inside each offset()
        self._first_spellings: dict[str, str] = {}

    def column(self, name: str) -> str:
        symbol = name if name.isidentifier() else f"`{name}`"
        self.factors[symbol] = Factor(name, name)
        return symbol

    def read(self, text: str) -> str:
        if _is_name(text):
            return self.column(text.strip("`"))
        code = respell(text)
        node = parse(code)
        if (name := column_name(node)) is not None:
            return self.column(name)
        called = callee(node) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Call) and called in ("C", "factor"):
            return self._declare(node, code)
        symbol = self._spelling(node, code)
        if isinstance(node, ast.Call) and called == "offset":
            if len(node.args) != 1 or node.keywords:
                raise ValueError(f"In a formula offset() takes one expression, not {code}.")
            self.offsets[symbol] = _first_argument(symbol)
            return symbol
        expression, name = _expression(code, called == "cut"), _unquoted(code)
        self.factors.setdefault(symbol, Factor(name, name if called == "cut" else None, expression))
        return symbol

    def offset(self, products: Sequence[Product]) -> Expression | None:
        for symbol in self.offsets:
            if [product for product in products if symbol in product] != [(symbol,)]:
                raise ValueError(
                    f"The formula's {symbol} has no coefficient, so it can only be added with +. "
                    "Put any sign or product inside it, as in offset(-a * b)."
                )
        for symbol, code in self.offsets.items():
            if _expression(code).is_stateful:
                raise ValueError(f"The formula's {symbol} cannot learn: compute it first.")
        codes = list(self.offsets.values())
        total = respell(" + ".join(f"({code})" for code in codes)) if codes[1:] else "".join(codes)
        return Expression(total) if codes else None

    def response(self, text: str) -> str:
        """Left of the tilde, operators are arithmetic."""
        if text == "." or NUMBER.fullmatch(text):
            raise FormulaSyntaxError(
                f"the response must be a column. If it is one, write `{text}`."
            )
        symbol = self.read(text)
        expression = None if self.offsets else self.factors[symbol].expression
        if self.offsets or (expression and (expression.is_stateful or expression.calls("cut"))):
            raise ValueError(f"The formula's response cannot be {symbol}: compute it first.")
        return symbol

    def categorical(self, used: dict[str, Factor]) -> dict[str, Any]:
        declared = {
            str(used[key].column): self.references[key] for key in used if key in self.references
        }
        for symbol, factor in used.items():
            plain = () if symbol in self.references else factor.columns
            for name in declared.keys() & (
                factor.expression.inputs if factor.expression else plain
            ):
                raise ValueError(
                    f"The formula uses {name!r} both inside C() and in {factor.name}. Remove one, "
                    "or copy the column under another name for one of the two."
                )
        return declared

    def _declare(self, call: ast.Call, code: str) -> str:
        name = column_name(call.args[0]) if call.args else None
        options = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        if not call.args or len(options) > 1:
            raise ValueError(
                "In a formula C() takes a column's name or an expression, and perhaps "
                f"Treatment(level), not {code}."
            )
        if name is None:
            inner = self._spelling(call.args[0], _first_argument(code))
            symbol, is_cut = f"C({inner})", split(inner) == [inner] and inner.startswith("cut(")
            title = _unquoted(symbol)
            self.factors[symbol] = Factor(title, title, _expression(inner, is_cut))
        else:
            symbol = f"C({self.column(name)})"
            self.factors[symbol] = Factor(f"C({name})", name)
        if options or symbol not in self.references:
            self.references[symbol] = _reference(options[0], code) if options else None
        return symbol

    def _spelling(self, node: ast.expr, code: str) -> str:
        return self._first_spellings.setdefault(without_quoting(ast.unparse(node)), code)


def _expression(code: str, is_cut: bool = False) -> Expression:
    expression = Expression(code)
    if not expression.columns:
        raise ValueError(f"The formula's {code} uses no column.")
    if len(expression.calls("cut")) > (1 if is_cut else 0):
        raise ValueError(f"In the formula's {code}, cut() gives levels where numbers are needed.")
    return expression


def _first_argument(call: str) -> str:
    """Of a call as `respell` gives it, with its backticks."""
    inside = call[call.index("(") + 1 : -1]
    end = 0
    for token in split(inside):
        if token == ",":
            return inside[:end]
        end = inside.index(token, end) + len(token)
    return inside


def _unquoted(code: str) -> str:
    return re.sub(rf"{STRING}|`([^`]*)`", lambda found: found[1] or found[0], code)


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
