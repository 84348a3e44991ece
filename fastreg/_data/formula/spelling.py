"""Split a formula into tokens, and respell its expressions as the code that a model keeps."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from textwrap import shorten

STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
WORD = re.compile(r"(?:[\w.]|[^\x00-\x7f\s])+")
_TOKEN = re.compile(rf"`[^`]*`|{STRING}|{WORD.pattern}|\*\*|%in%|[=!<>]=|\S", re.DOTALL)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# Python's `and` and `or` bind less tightly than a comparison, as R's & and | do.
_IN_PYTHON = {"^": "**", "&": " and ", "|": " or ", "!": " not ", "{": "(", "}": ")"}
_RESERVED = ("True", "False", "None", "and", "or", "not")
_PLACEHOLDER = "__column_"
_MODULES = ("np.", "numpy.", "contr.")
_FOR_USERS_OF_R = {
    r"\bas\.factor\b": "For as.factor(g), write C(g).",
    r"\bcbind\(": "For successes and failures, pass trials. For many outcomes, pass a list as y.",
    r"\bifelse\(": "For ifelse, write where.",
    r"\brelevel\(": "For a reference level, write C(g, Treatment('b')).",
    r"% ?in ?%": "For %in%, join comparisons, as in (g == 'a') | (g == 'b').",
    r"%/?%": "For %/% and %%, write // and %.",
}


class FormulaSyntaxError(ValueError):
    """Its message goes on from "The formula cannot be read:"."""


def split(text: str) -> list[str]:
    """The outermost tokens. Brackets are one token with what they hold, and so is a call."""
    spans: list[tuple[int, int]] = []
    expected: list[str] = []
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in ("`", "'", '"'):
            raise FormulaSyntaxError(f"a {token} is never closed.")
        if expected or (token == "(" and spans and WORD.fullmatch(text, *spans[-1])):
            spans[-1] = spans[-1][0], match.end()
        else:
            spans.append(match.span())
        if token in _CLOSERS:
            expected.append(_CLOSERS[token])
        elif token in _CLOSERS.values() and (not expected or expected.pop() != token):
            raise FormulaSyntaxError(f"a {token} matches no bracket.")
    if expected:
        raise FormulaSyntaxError(f"a {expected[-1]} is missing.")
    return [text[start:stop] for start, stop in spans]


def respell(text: str) -> str:
    """An expression with Python's operators and spacing, and awkward names in backticks."""
    quoted: dict[str, str] = {}

    def in_python(match: re.Match[str]) -> str:
        token = match[0]
        is_called = text.startswith("(", match.end())
        if token[0] != "`" and (is_called or not _is_awkward(token)):
            return _IN_PYTHON.get(token, token)
        placeholder = f"{_PLACEHOLDER}{len(quoted)}"
        quoted[placeholder] = f"`{token.strip('`')}`"
        return f" {placeholder} "

    with refusing_invalid(text):
        tree = ast.parse(f"({_TOKEN.sub(in_python, text)})", mode="eval")
        code = ast.unparse(_BitwiseLogic().visit(tree))
    return _TOKEN.sub(lambda match: quoted.get(match[0], match[0]), code)


def without_quoting(code: str) -> str:
    """The code with x for Q('x') wherever that means the same, so that spellings compare equal."""

    def unquoted(match: re.Match[str]) -> str:
        return match[1] if match[1].isidentifier() and match[1] not in _RESERVED else match[0]

    return re.sub(r"\bQ\('([^']*)'\)", unquoted, code)


def advice_for(code: str) -> str:
    return "".join(f" {text}" for sign, text in _FOR_USERS_OF_R.items() if re.search(sign, code))


def abridged(text: str) -> str:
    return text if len(text) <= 200 else shorten(text, 200, placeholder=" ...")


@contextmanager
def refusing_invalid(code: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError:
        raise ValueError(
            f"The formula's {abridged(code)} is not a valid expression.{advice_for(code)}"
        ) from None
    except (RecursionError, MemoryError):  # the second is how Python's parser reports its limit
        raise ValueError(
            f"The formula's {abridged(code)} is too long or too deeply nested. "
            "Compute it as a column of the frame."
        ) from None


def _is_awkward(token: str) -> bool:
    """Whether this is a name that Python would refuse, or read as another."""
    if not WORD.fullmatch(token) or re.match(r"\.?[0-9]", token):
        return False
    if token in _RESERVED or token.startswith(_MODULES):
        return False
    is_plain = token.isidentifier() and unicodedata.is_normalized("NFKC", token)
    return keyword.iskeyword(token) or token.startswith(_PLACEHOLDER) or not is_plain


class _BitwiseLogic(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        operands: list[ast.expr] = [self.visit(value) for value in node.values]
        return reduce(lambda left, right: ast.BinOp(left, operator, right), operands)

    def visit_Not(self, node: ast.Not) -> ast.unaryop:
        return ast.Invert()
