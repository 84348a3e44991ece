"""Arithmetic in formulas. It is interpreted, never executed, so a saved one can run no code."""

from __future__ import annotations

import ast
import copy
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fastreg._data.columns.codes import Dictionary, factorize_array
from fastreg._data.columns.column import Column, Rows
from fastreg._data.formula.spelling import STRING, abridged, refusing_invalid
from fastreg._data.formula.transforms import OPEN_SPLINES, ROW_OPTIONS, TRANSFORMS, transform
from fastreg._typing import Array, Floats, Integers
from fastreg._warnings import warn

_NUMPY_NAMES = (
    "abs arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor log log10 "
    "log1p log2 maximum minimum power sign sin sinh sqrt square tan tanh clip where"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda values: values,
    "exp10": lambda values: 10.0**values,
    **{name: getattr(np, name) for name in _NUMPY_NAMES.split()},
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
# What NumPy and formulaic raise for arguments that make no sense.
_FAILURES = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Expression:
    """A function of numeric columns, with one or several columns as its result."""

    code: str
    state: dict[str, Any] = field(default_factory=dict)  # what each call of a transform learned
    suffixes: tuple[str, ...] = ("",)  # one for each column of the result

    def __post_init__(self) -> None:
        self.columns  # noqa: B018 - refuses what is not allowed

    @cached_property
    def columns(self) -> tuple[str, ...]:
        with refusing_invalid(self.code):
            return tuple(dict.fromkeys(_columns(parse(self.code), self.code)))

    @property
    def is_stateful(self) -> bool:
        return bool(self._transform_calls())

    def trained(
        self, read: Callable[[str], Array], counts: Floats | None, read_all: Callable[[str], Array]
    ) -> Expression:
        """A copy that has learned from the rows that `read` gives, each taken `counts` times.

        `read_all` gives the rows of weight zero too, which the fit must be able to compute.
        """
        for call in self._transform_calls():
            per_row = ROW_OPTIONS.get(callee(call), ())
            named = [keyword.value for keyword in call.keywords if keyword.arg not in per_row]
            for option in [*call.args[:1], *call.args[1 + len(per_row) :], *named][1:]:
                for name in _columns(option, self.code):
                    raise ValueError(
                        f"In the formula's {self.code}, an option of {callee(call)} uses the "
                        f"column {name!r}. Only its first argument, a centre or a scale can."
                    )
        expression = self._learned(read, counts)
        if not expression.exceeded_range(read_all, strict=True):
            return expression
        warn(
            f"The formula's {self.code} would refuse some rows that count for nothing, so it "
            "learned its range and knots from every row, without weights. Remove those rows, or "
            "give it extrapolation='clip'."
        )
        return self._learned(read_all, None)

    def _learned(self, read: Callable[[str], Array], counts: Floats | None) -> Expression:
        state: dict[str, Any] = {}
        result = self._run(parse(self.code), read, state, counts)
        suffixes = tuple(f"[{key}]" for key in result) if isinstance(result, dict) else ("",)
        return replace(self, state=state, suffixes=suffixes)

    def evaluate(self, read: Callable[[str], Array]) -> list[Floats]:
        state = copy.deepcopy(self.state)
        result = self._run(parse(self.code), read, state)
        # A transform that does not find its state would silently learn it from these rows.
        if _entries(state) != _entries(self.state):
            raise ValueError(
                f"This version of formulaic cannot replay what {self.code} learned in the fit. "
                "Install the version that the fit used, or fit again."
            )
        return list(result.values()) if isinstance(result, dict) else [result]

    def exceeded_range(
        self, read: Callable[[str], Array], *, strict: bool = False
    ) -> tuple[float, float] | None:
        """The range of a spline that these rows go beyond, if there is one.

        If `strict`, of the splines that were told to refuse such rows.
        """
        for argument, lower, upper in self._ranges("raise", "na") if strict else self.spline_ranges:
            values = self._run(argument, read, copy.deepcopy(self.state))
            if ((values < lower) | (values > upper)).any():
                return lower, upper
        return None

    @cached_property
    def spline_ranges(self) -> list[tuple[ast.expr, float, float]]:
        """The argument and the bounds of each spline that was not told how to extrapolate."""
        return self._ranges(None)

    def _ranges(self, *extrapolations: str | None) -> list[tuple[ast.expr, float, float]]:
        ranges = []
        for call in self._transform_calls() if self.state else ():
            options = {keyword.arg: keyword.value for keyword in call.keywords}
            chosen = getattr(options.get("extrapolation"), "value", None) in extrapolations
            learned = self.state.get(ast.unparse(call), {})
            if callee(call) in OPEN_SPLINES and call.args and chosen and "knots" in learned:
                ranges.append((call.args[0], learned["lower_bound"], learned["upper_bound"]))
        return ranges

    def _transform_calls(self) -> list[ast.Call]:
        calls = (node for node in ast.walk(parse(self.code)) if isinstance(node, ast.Call))
        return [call for call in calls if callee(call) in TRANSFORMS]

    def _run(
        self,
        tree: ast.expr,
        read: Callable[[str], Array],
        state: dict[str, Any],
        counts: Floats | None = None,
    ) -> Any:
        inputs = {name: np.asarray(read(name), dtype=np.float64) for name in self.columns}
        try:
            with np.errstate(all="ignore"):
                result = _interpret(tree, inputs, state, counts)
                result = _as_columns(result, len(inputs[self.columns[0]]))
        except _FAILURES as error:
            raise ValueError(
                f"The formula's {abridged(self.code)} cannot be computed: {error}"
            ) from error
        # A comparison would otherwise turn a missing value into an answer.
        invalid = ~np.logical_and.reduce([np.isfinite(values) for values in inputs.values()])
        if not invalid.any():
            return result
        if isinstance(result, dict):
            return {key: np.where(invalid, np.nan, part) for key, part in result.items()}
        return np.where(invalid, np.nan, result)


class ComputedColumn(Column):
    """A formula's response, such as `log(y)`."""

    kind = "number"

    @classmethod
    def of(cls, expression: Expression, find: Callable[[str], Column], title: str) -> Column:
        inputs = {name: find(name) for name in expression.columns}
        return cls((expression, inputs), f"{title} ({expression.code})")

    def __len__(self) -> int:
        return len(next(iter(self.native[1].values())))

    def missing(self, rows: Rows) -> Any:
        return np.logical_or.reduce([column.missing(rows) for column in self.native[1].values()])

    def factorize(self, rows: Rows) -> tuple[Integers, Dictionary]:
        return factorize_array(self._select(rows))

    def _select(self, rows: Rows) -> Any:
        expression, inputs = self.native
        return expression.evaluate(lambda name: inputs[name].numbers(rows))[0]

    _numbers = _select


@lru_cache(maxsize=1024)
def parse(code: str) -> ast.expr:
    """The syntax tree, in which a `quoted name` is a plain name."""
    source = re.sub(
        rf"{STRING}|`([^`]*)`",
        lambda match: match[0] if match[1] is None else f"Q({match[1]!r})",
        code,
    )
    with refusing_invalid(code):
        return ast.parse(source.strip(), mode="eval").body


def column_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Call) and callee(node) == "Q" and len(node.args) == 1:
        name = node.args[0]
        return str(name.value) if isinstance(name, ast.Constant) else None
    return None


def callee(call: ast.Call) -> str:
    return ast.unparse(call.func).removeprefix("np.").removeprefix("numpy.")


def _columns(node: ast.expr, code: str) -> list[str]:
    """The columns that a tree reads. Anything that `_interpret` does not know is refused."""
    if (name := column_name(node)) is not None:
        return [name]
    parts: list[ast.expr]
    match node:
        case ast.Constant(int() | float() | str() | None):
            parts = []
        case ast.Attribute(ast.Name("np"), "pi" | "e"):
            parts = []
        case ast.List(elements) | ast.Tuple(elements):
            parts = elements
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
            type(op) in _OPERATORS
        ):
            parts = [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            parts = [operand]
        case ast.Call() if callee(node) in TRANSFORMS and all(
            keyword.arg and not keyword.arg.startswith("_") for keyword in node.keywords
        ):
            parts = [*node.args, *(keyword.value for keyword in node.keywords)]
        case ast.Call(_, arguments, []) if callee(node) in _FUNCTIONS and len(arguments) == getattr(
            _FUNCTIONS[callee(node)], "nin", 3 if callee(node) in ("clip", "where") else 1
        ):  # NumPy would write its result into a further argument
            parts = arguments
        case _:
            raise ValueError(
                f"A formula cannot use {abridged(ast.unparse(node))}, in {abridged(code)}. "
                "It has arithmetic, comparisons and the functions "
                f"{', '.join(sorted([*_FUNCTIONS, *TRANSFORMS]))}. "
                "Compute anything else as a column of the frame, and pass an offset as `offset=`."
            )
    return [name for part in parts for name in _columns(part, code)]


def _interpret(
    node: ast.expr, inputs: dict[str, Floats], state: dict[str, Any], counts: Floats | None
) -> Any:
    def value(part: ast.expr) -> Any:
        return _interpret(part, inputs, state, counts)

    def numbers(part: ast.expr) -> Any:
        result = _interpret(part, inputs, state, counts)
        if isinstance(result, list | str | dict):
            kind = {list: "a list", str: "text", dict: "several columns"}[type(result)]
            raise TypeError(f"it has {kind} where one number for each row is needed.")
        return result

    if (name := column_name(node)) is not None:
        return inputs[name]
    match node:
        case ast.Attribute(_, constant):
            return getattr(np, constant)
        case ast.List(elements) | ast.Tuple(elements):
            return [value(element) for element in elements]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](numbers(left), numbers(right)) * 1.0
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](numbers(operand)) * 1.0
        case ast.Call(_, arguments, keywords) if callee(node) in TRANSFORMS:
            options = {str(keyword.arg): value(keyword.value) for keyword in keywords}
            own_state = state.setdefault(ast.unparse(node), {})
            return transform(callee(node), [*map(value, arguments)], options, own_state, counts)
        case ast.Call(_, [argument]) if callee(node) == "I":
            return value(argument)
        case ast.Call(_, arguments):
            return _FUNCTIONS[callee(node)](*map(numbers, arguments))
    return ast.literal_eval(node)


def _as_columns(result: Any, n_rows: int) -> Any:
    """One column of floats, or a dict of them."""
    parts = list(result.values()) if isinstance(result, dict) else [result]
    if not parts or any(np.shape(part) != (n_rows,) for part in parts):
        raise ValueError("it does not give a number for each row.")
    parts = [np.asarray(part, dtype=np.float64) for part in parts]
    return dict(zip(result, parts, strict=True)) if isinstance(result, dict) else parts[0]


def _entries(state: dict[str, Any]) -> set[tuple[str, str]]:
    return {(call, name) for call, learned in state.items() for name in learned}
