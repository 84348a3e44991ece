"""The part of a formula after its bar, which lists the absorbed factors."""

import re
from typing import Any

from fastreg._data.formula.spelling import WORD, FormulaSyntaxError, abridged, split

_DECLARED = re.compile(r"(?:C|factor)\(\s*(.*?)\s*\)", re.DOTALL)


def split_absorbed(formula: Any) -> tuple[Any, list[tuple[str, ...]]]:
    """The formula before its bar, and the columns of each factor after it."""
    if not isinstance(formula, str) or "|" not in formula:
        return formula, []
    try:
        tokens = split(formula)
    except FormulaSyntaxError:
        return formula, []  # reading it gives the reason
    first = tokens.index("~") + 1 if "~" in tokens else 0  # in a response, a bar means "or"
    if "|" not in tokens[first:] or "~" in tokens[first:]:
        return formula, []
    bar = tokens.index("|", first)
    try:
        if bar == first:
            raise FormulaSyntaxError("there is no term before the bar. For none, write 1.")
        factors = read_factors(tokens[bar + 1 :])
    except FormulaSyntaxError as error:
        raise ValueError(f"The formula {abridged(formula)!r} cannot be read: {error}") from None
    return formula.rsplit("|", "".join(tokens[bar:]).count("|"))[0].rstrip(), factors


def read_factors(tokens: list[str]) -> list[tuple[str, ...]]:
    """From `a + b + c:d`. A caret crosses too, as it does in fixest."""
    if len(tokens) % 2 == 0 or set(tokens[1::2]) - {"+", ":", "^"}:
        raise FormulaSyntaxError(
            "after one bar come the columns to absorb, joined by + or crossed by a colon."
        )
    factors: list[tuple[str, ...]] = []
    for operator, token in zip(["+", *tokens[1::2]], tokens[::2], strict=True):
        name = declared[1] if (declared := _DECLARED.fullmatch(token)) else token
        if not (re.fullmatch("`[^`]*`", name) or WORD.fullmatch(name)):
            raise FormulaSyntaxError(
                f"only columns can be absorbed, not {token}. Compute it as a column of the frame."
            )
        factors.append((*(() if operator == "+" else factors.pop()), name.strip("`")))
    return factors
