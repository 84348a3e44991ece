"""Read a formula into terms. formulaic does the parsing."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastreg._data.design import Factor, Term
from fastreg._data.expression import Expression, callee, column_name, import_formulaic, parse
from fastreg._typing import Array


@dataclass(frozen=True)
class Formula:
    response: str | Expression | None
    terms: tuple[Term, ...]
    intercept: bool
    categorical: dict[str, Any]  # the columns inside C(), to their reference level or None

    @property
    def columns(self) -> tuple[str, ...]:
        factors = (factor for term in self.terms for factor in term.factors)
        return tuple(dict.fromkeys(name for factor in factors for name in factor.columns))


def read_formula(text: str, available: Sequence[str]) -> Formula:
    """`available` are the columns that "." stands for, the response aside."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as 'y ~ x', not {type(text).__name__}.")
    formulaic = import_formulaic()
    context = {"__formulaic_variables_available__": list(available)}
    try:
        parsed = formulaic.Formula(text, _context=context)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"The formula {text!r} cannot be read: {reason}") from None
    left, right = getattr(parsed, "lhs", ()), getattr(parsed, "rhs", parsed)
    if not isinstance(right, formulaic.SimpleFormula) or len(left) > 1:
        raise ValueError(f"The formula {text!r} must have one response and one right-hand side.")
    categorical: dict[str, Any] = {}
    terms = []
    for term in right:
        if str(term) != "1":
            factors = tuple(_factor(part, categorical) for part in term.factors)
            terms.append(Term(":".join(factor.name for factor in factors), factors))
    response = None
    for term in left:
        if len(term.factors) > 1:
            raise ValueError(f"The response of the formula {text!r} must be one column.")
        factor = _factor(term.factors[0], {})
        response = factor.expression or factor.column
        if factor.expression and factor.expression.is_stateful:
            raise ValueError(f"The formula's response cannot be {factor.name}: compute it first.")
    for factor in (factor for term in terms for factor in term.factors):
        as_number = factor.expression is not None or factor.name == factor.column
        for name in categorical.keys() & factor.columns if as_number else ():
            raise ValueError(
                f"The formula uses {name!r} both inside C() and in {factor.name}. "
                "Copy the column under another name for one of the two."
            )
    return Formula(response, tuple(terms), len(terms) < len(right), categorical)


def train_terms(terms: Sequence[Term], read: Callable[[str], Array] | None) -> tuple[Term, ...]:
    """Let the transforms with state learn it. `read` gives whole columns, if they are in memory."""
    trained: dict[str, Factor] = {}
    for factor in (factor for term in terms for factor in term.factors):
        if factor.expression and factor.expression.is_stateful and factor.name not in trained:
            if read is None:
                raise ValueError(
                    f"The formula's {factor.name} learns from all the rows at once, so it needs a "
                    "frame in memory. Collect the frame, or compute the columns in the query."
                )
            trained[factor.name] = replace(factor, expression=factor.expression.trained(read))
    return tuple(
        Term(term.name, tuple(trained.get(factor.name, factor) for factor in term.factors))
        for term in terms
    )


def _factor(parsed: Any, categorical: dict[str, Any]) -> Factor:
    code = parsed.expr
    if parsed.eval_method.value == "lookup":
        return Factor(code, code)
    node = parse(code)
    if (name := column_name(node)) is not None:
        return Factor(name, name)
    if isinstance(node, ast.Call) and callee(node) == "C":
        name = column_name(node.args[0]) if node.args else None
        options = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        if name is None or len(options) > 1:
            raise ValueError(
                f"C() takes a column's name, and perhaps Treatment(level), not {code}."
            )
        if options or name not in categorical:
            categorical[name] = _reference(options[0], code) if options else None
        return Factor(f"C({name})", name)
    expression = Expression(code)
    if not expression.columns:
        raise ValueError(f"The formula's {code} uses no column.")
    return Factor(code.replace("`", ""), expression=expression)


def _reference(node: ast.expr, code: str) -> Any:
    if isinstance(node, ast.Call) and callee(node) in ("Treatment", "contr.treatment"):
        given = [*node.args, *(keyword.value for keyword in node.keywords)]
        if len(given) <= 1:
            return ast.literal_eval(given[0]) if given else None
    raise ValueError(f"Only treatment coding is offered, as in C(g, Treatment('b')), not {code}.")
