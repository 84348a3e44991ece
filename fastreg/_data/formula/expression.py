"""Arithmetic in formulas. It is interpreted, never executed, so a saved one can run no code."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from typing import Any

import numpy as np

from fastreg._data.columns.column import CHUNK_ROWS, Column, Rows, chunks
from fastreg._data.encoder import NUMPY_ENCODER, THIS_THREAD, Encoder, Workers
from fastreg._data.formula.spelling import STRING, abridged, refusing_invalid
from fastreg._data.formula.transforms import OPEN_SPLINES, ROW_OPTIONS, TRANSFORMS, Call, learn
from fastreg._typing import Array, Floats
from fastreg._warnings import warn


def _power(base: Any, exponent: Any) -> Any:
    """The usual powers as products, which are many times faster than C's pow."""
    if isinstance(base, np.ndarray) and type(exponent) in (int, float) and exponent in (2, 3, 4):
        square = np.square(base, dtype=np.float64)
        return square if exponent == 2 else square * (base if exponent == 3 else square)
    return np.float_power(base, exponent)


_NUMPY_NAMES = (
    "abs arccos arcsin arcsinh arctan arctanh cbrt ceil cos cosh exp exp2 expm1 floor log log10 "
    "log1p log2 maximum minimum power sign sin sinh sqrt square tan tanh clip where"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda values: values,
    "exp10": lambda values: 10.0**values,
    **{name: getattr(np, name) for name in _NUMPY_NAMES.split()},
}
# Exactly so many, as NumPy would write its result into a further argument.
_N_ARGUMENTS = {name: getattr(function, "nin", 1) for name, function in _FUNCTIONS.items()}
_N_ARGUMENTS |= {"clip": 3, "where": 3}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: _power,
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
_NOT_NUMBERS: dict[type, str] = {list: "a list", str: "text", dict: "several columns"}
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
        self,
        read: Callable[[str], Array],
        counts: Floats | None,
        read_all: Callable[[str], Array],
        workers: Workers = THIS_THREAD,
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
        expression = self._learned(read, counts, workers)
        if not expression.exceeded_range(read_all, strict=True):
            return expression
        warn(
            f"The formula's {self.code} would refuse some rows that count for nothing, so it "
            "learned its range and knots from every row, without weights. Remove those rows, or "
            "give it extrapolation='clip'."
        )
        return self._learned(read_all, None, workers)

    def _learned(
        self, read: Callable[[str], Array], counts: Floats | None, workers: Workers
    ) -> Expression:
        inputs = {name: read(name) for name in self.columns}
        n_rows = max(map(len, inputs.values()), default=1)
        # Each part holds the GIL for a while, so they grow more slowly in number than the rows.
        parts = list(chunks(n_rows, max(CHUNK_ROWS, 100 * math.isqrt(n_rows))))
        state: dict[str, Any] = {}

        def arguments(call: ast.Call, rows: slice) -> Call:
            floats = {name: np.asarray(x[rows], dtype=np.float64) for name, x in inputs.items()}
            return _bound(call, floats, state, workers.encoder)

        # Weights that average less than 1 could add up to fewer rows than a variance needs.
        counts = None if counts is None else counts / min(counts.mean(), 1.0)
        part_counts = None if counts is None else [counts[rows] for rows in parts]
        with self._explaining_failure():
            for call in reversed(self._transform_calls()):  # the inner ones first
                if _spelled(call) not in state:
                    calls = workers.map(partial(arguments, call), parts)
                    state[_spelled(call)] = learn(calls, part_counts, workers)
        result = self._run(parse(self.code), lambda name: inputs[name][:1], state, workers.encoder)
        return replace(self, state=state, suffixes=tuple(result))

    def evaluate(
        self, read: Callable[[str], Array], encoder: Encoder = NUMPY_ENCODER
    ) -> list[Floats]:
        state = _copied(self.state)
        result = self._run(parse(self.code), read, state, encoder)
        # A transform that does not find its state would silently learn it from these rows.
        if state and any(set(state[call]) != set(self.state.get(call, ())) for call in state):
            raise ValueError(
                f"This version of formulaic cannot replay what {self.code} learned in the fit. "
                "Install the version that the fit used, or fit again."
            )
        return list(result.values())

    def exceeded_range(
        self, read: Callable[[str], Array], *, strict: bool = False
    ) -> tuple[float, float] | None:
        """The range of a spline that these rows go beyond, if there is one.

        If `strict`, of the splines that were told to refuse such rows.
        """
        for argument, lower, upper in self._ranges("raise", "na") if strict else self.spline_ranges:
            values = self._run(argument, read, _copied(self.state), NUMPY_ENCODER)[""]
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
            learned = self.state.get(_spelled(call), {})
            if callee(call) in OPEN_SPLINES and call.args and chosen and "knots" in learned:
                ranges.append((call.args[0], learned["lower_bound"], learned["upper_bound"]))
        return ranges

    def _transform_calls(self) -> list[ast.Call]:
        calls = (node for node in ast.walk(parse(self.code)) if isinstance(node, ast.Call))
        return [call for call in calls if callee(call) in TRANSFORMS]

    def _run(
        self, tree: ast.expr, read: Callable[[str], Array], state: dict[str, Any], encoder: Encoder
    ) -> dict[str, Floats]:
        """The columns of the result, by suffix."""
        inputs = {name: np.asarray(read(name), dtype=np.float64) for name in self.columns}
        with self._explaining_failure():
            result = _interpret(tree, inputs, state, encoder)
            parts = {"": result}
            if isinstance(result, dict) and result:
                parts = {f"[{key}]": part for key, part in result.items()}
            if {getattr(part, "shape", ()) for part in parts.values()} != {
                inputs[self.columns[0]].shape
            }:
                raise ValueError("it does not give a number for each row.")
            parts = {suffix: np.asarray(part, dtype=np.float64) for suffix, part in parts.items()}
        # A comparison would otherwise turn a missing value into an answer.
        valid = reduce(np.logical_and, map(np.isfinite, inputs.values()))
        if valid.all():
            return parts
        return {suffix: np.where(valid, part, np.nan) for suffix, part in parts.items()}

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except _FAILURES as error:
            raise ValueError(
                f"The formula's {abridged(self.code)} cannot be computed: {error}"
            ) from error


class ComputedColumn(Column):
    """A formula's response, such as `log(y)`."""

    @classmethod
    def of(cls, expression: Expression, find: Callable[[str], Column], title: str) -> Column:
        inputs = {name: find(name) for name in expression.columns}
        return cls((expression, inputs), f"{title} ({expression.code})")

    def __len__(self) -> int:
        return len(next(iter(self.native[1].values())))

    def missing(self, rows: Rows) -> Any:
        return np.logical_or.reduce([column.missing(rows) for column in self.native[1].values()])

    def _select(self, rows: Rows) -> Any:
        expression, inputs = self.native
        return expression.evaluate(lambda name: inputs[name].numbers(rows))[0]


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


_spelled = lru_cache(maxsize=4096)(ast.unparse)


def callee(call: ast.Call) -> str:
    return _spelled(call.func).removeprefix("np.").removeprefix("numpy.")


@lru_cache(maxsize=4096)
def _operation(node: ast.expr, code: str = "") -> tuple[Callable[..., Any], list[ast.expr]]:
    """The function that computes a node, and its operands. This is all that a formula can use."""
    called = callee(node) if isinstance(node, ast.Call) else ""
    match node:
        case ast.Constant(int() | float() | str() | None as value):
            return lambda: value, []
        case ast.Attribute(ast.Name("np"), "pi" | "e" as constant):
            return partial(getattr, np, constant), []
        case ast.List(elements) | ast.Tuple(elements):
            return lambda *values: list(values), elements
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
            return partial(_operate, _OPERATORS[type(op)]), [a, b]
        case ast.UnaryOp(sign, a) if type(sign) in _OPERATORS:
            return partial(_operate, _OPERATORS[type(sign)]), [a]
        case ast.Call(_, arguments, []) if len(arguments) == _N_ARGUMENTS.get(called):
            function = _FUNCTIONS[called]
            return function if called == "I" else partial(_apply, function), arguments
        case ast.Call(_, arguments, keywords) if called in TRANSFORMS:
            if all(keyword.arg and not keyword.arg.startswith("_") for keyword in keywords):
                return Call.of, [*arguments, *(keyword.value for keyword in keywords)]
    raise ValueError(
        f"A formula cannot use {abridged(ast.unparse(node))}, in {abridged(code)}. "
        "It has arithmetic, comparisons and the functions "
        f"{', '.join(sorted([*_FUNCTIONS, *TRANSFORMS]))}. "
        "Compute anything else as a column of the frame, and pass an offset as `offset=`."
    )


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    for operand in operands:
        if kind := _NOT_NUMBERS.get(type(operand)):
            raise TypeError(f"it has {kind} where one number for each row is needed.")
    return function(*operands)


def _operate(function: Callable[..., Any], *operands: Any) -> Any:
    """The result is in floats, so that truth values add up as numbers."""
    result = _apply(function, *operands)
    return result if getattr(result, "dtype", None) == np.float64 else result * 1.0


def _copied(state: Any) -> Any:
    """A copy of the dicts, to which a transform may add."""
    return {key: _copied(part) if type(part) is dict else part for key, part in state.items()}


def _columns(node: ast.expr, code: str) -> list[str]:
    if (name := column_name(node)) is not None:
        return [name]
    return [name for operand in _operation(node, code)[1] for name in _columns(operand, code)]


def _interpret(
    node: Any, inputs: dict[str, Floats], state: dict[str, Any], encoder: Encoder
) -> Any:
    if (name := column_name(node)) is not None:
        return inputs[name]
    if isinstance(node, ast.Call) and callee(node) in TRANSFORMS:
        call = _bound(node, inputs, state, encoder)
        return call.evaluate(state.setdefault(_spelled(node), {}), encoder)
    function, operands = _operation(node)
    return function(*[_interpret(operand, inputs, state, encoder) for operand in operands])


def _bound(node: Any, inputs: dict[str, Floats], state: dict[str, Any], encoder: Encoder) -> Call:
    values = [_interpret(operand, inputs, state, encoder) for operand in _operation(node)[1]]
    options = {keyword.arg: values.pop(len(node.args)) for keyword in node.keywords}
    return Call.of(callee(node), values, options)
