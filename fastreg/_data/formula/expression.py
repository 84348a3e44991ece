"""Arithmetic in formulas. It is interpreted, never executed, so a saved one can run no code."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from typing import Any, cast

import numpy as np

from fastreg._data.encoder import NUMPY_ENCODER, THIS_THREAD, Encoder, Workers
from fastreg._data.formula import cutting
from fastreg._data.formula.inputs import Input, Match, Read, column_of
from fastreg._data.formula.observed import HeldRows, TrainingRows
from fastreg._data.formula.replay import Options
from fastreg._data.formula.spelling import STRING, abridged, advice_for, refusing_invalid
from fastreg._data.formula.transforms import OPEN_SPLINES, OWN, ROW_OPTIONS, TRANSFORMS, Call, learn
from fastreg._typing import Floats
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
_WITH_CONSTANT_OPTIONS = set(TRANSFORMS).difference(ROW_OPTIONS)
_R_CONSTANTS = {"Inf": np.inf, "inf": np.inf, "TRUE": True, "T": True, "FALSE": False, "F": False}
_NOT_NUMBERS: dict[type, str] = {list: "a list", str: "text", dict: "several columns"}
# What NumPy and formulaic raise for arguments that make no sense.
_FAILURES = (TypeError, ValueError, ArithmeticError, LookupError, AttributeError, RecursionError)


@dataclass(frozen=True)
class Expression:
    """A function of columns, with one or several columns as its result."""

    code: str
    state: dict[str, Any] = field(default_factory=dict)  # what each call of a transform learned
    suffixes: tuple[str, ...] = ("",)  # one for each column of the result

    def __post_init__(self) -> None:
        self.columns  # noqa: B018 - refuses what is not allowed

    @cached_property
    def inputs(self) -> tuple[Input, ...]:
        with refusing_invalid(self.code):
            return tuple(dict.fromkeys(_inputs(parse(self.code), self.code)))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(column_of, self.inputs)))

    @cached_property
    def is_stateful(self) -> bool:
        return any(map(self._learns, self._transform_calls()))

    @cached_property
    def is_logical(self) -> bool:
        """Whether its values are truth values."""
        node = parse(self.code)
        while isinstance(node, ast.Call) and callee(node) == "I":
            node = node.args[0]
        operation = getattr(node, "op", node)
        return isinstance(operation, ast.Compare | ast.BitAnd | ast.BitOr | ast.Invert)

    @cached_property
    def interval_labels(self) -> tuple[str, ...]:
        """If this is a `cut`, whose values are the numbers of its intervals."""
        if not isinstance(call := parse(self.code), ast.Call) or callee(call) != "cut":
            return ()
        return tuple(cutting.labels(self._settings(call), self.state.get(_spelled(call), {})))

    def calls(self, *names: str) -> list[ast.Call]:
        nodes = ast.walk(parse(self.code))
        return [node for node in nodes if isinstance(node, ast.Call) and callee(node) in names]

    def trained(
        self, read: Read, counts: Floats | None, read_all: Read, workers: Workers = THIS_THREAD
    ) -> Expression:
        """A copy that has learned from the rows that `read` gives, each taken `counts` times.

        `read_all` gives the rows of weight zero too.
        """
        return self.trained_on(HeldRows(read, counts, workers), HeldRows(read_all, None, workers))

    def trained_on(self, counted: TrainingRows, every_row: TrainingRows) -> Expression:
        """A copy that has learned from the rows that count. The fit must compute `every_row`."""
        for call in self._transform_calls():
            self._refuse_columns_in_options(call)
        expression = self._learned(counted)
        if not expression._ranges("raise", "na") or not every_row.any(
            partial(expression.exceeded_range, strict=True)
        ):
            return expression
        warn(
            f"The formula's {self.code} would refuse some rows that count for nothing, so it "
            "learned its range and knots from every row, without weights. Remove those rows, or "
            + ("give it breaks." if self.calls("cut") else "give it extrapolation='clip'.")
        )
        return self._learned(every_row)

    def _learned(self, rows: TrainingRows) -> Expression:
        first, state = rows.load(self.inputs), dict[str, Any]()

        def arguments(call: ast.Call, read: Read) -> Call:
            return _bound(call, self._floats(read), state, rows.encoder)

        with self._explaining_failure():
            for call in reversed(self._transform_calls()):  # the inner ones first
                if _spelled(call) not in state and self._learns(call):
                    bind = partial(arguments, call)
                    state[_spelled(call)] = learn(bind(first), rows.observer(bind))
        result = self._run(parse(self.code), first, state, rows.encoder)
        return replace(self, state=state, suffixes=tuple(result))

    def _learns(self, call: ast.Call) -> bool:
        if callee(call) != "cut":
            return True
        settings = self._settings(call)
        with self._explaining_failure():
            return cutting.learns(settings)

    def _settings(self, call: ast.Call) -> Options:
        self._refuse_columns_in_options(call)
        with self._explaining_failure():
            given = [_interpret(node, {}, {}, NUMPY_ENCODER) for node in call.args[1:]]
            named = {k.arg: _interpret(k.value, {}, {}, NUMPY_ENCODER) for k in call.keywords}
            return Call.of(callee(call), [np.empty(0), *given], cast("Options", named)).settings

    def _refuse_columns_in_options(self, call: ast.Call) -> None:
        per_row = ROW_OPTIONS.get(callee(call), ())
        named = [keyword.value for keyword in call.keywords if keyword.arg not in per_row]
        is_own = callee(call) in OWN  # whose first argument has no keyword
        options = [*call.args[:1], *call.args[1 + len(per_row) :], *named]
        for option in options[bool(call.args) or not is_own :]:
            for key in _inputs(option, self.code):
                raise ValueError(
                    f"In the formula's {self.code}, an option of {callee(call)} uses the column "
                    f"{column_of(key)!r}. Only its first argument (unnamed), a centre or a scale "
                    "can."
                )

    def _floats(self, read: Read) -> dict[Input, Floats]:
        return {key: np.asarray(read(key), dtype=np.float64) for key in self.inputs}

    def evaluate(self, read: Read, encoder: Encoder = NUMPY_ENCODER) -> list[Floats]:
        state = _copied(self.state)
        result = self._run(parse(self.code), read, state, encoder)
        # A transform that does not find its state would silently learn it from these rows.
        if state and any(set(state[call]) != set(self.state.get(call, ())) for call in state):
            raise ValueError(
                f"This version of formulaic cannot replay what {self.code} learned in the fit. "
                "Install the version that the fit used, or fit again."
            )
        return list(result.values())

    def exceeded_range(self, read: Read, *, strict: bool = False) -> tuple[float, float] | None:
        """The range of a spline that these rows go beyond, if there is one.

        If `strict`, of the splines that were told to refuse such rows, and of learned breaks.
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
            elif "breaks" in learned and "raise" in extrapolations:
                ranges.append((call.args[0], learned["breaks"][0], learned["breaks"][-1]))
        return ranges

    def _transform_calls(self) -> list[ast.Call]:
        return self.calls(*TRANSFORMS)

    def _run(
        self, tree: ast.expr, read: Read, state: dict[str, Any], encoder: Encoder
    ) -> dict[str, Floats]:
        """The columns of the result, by suffix."""
        inputs = self._floats(read)
        with self._explaining_failure():
            result = _interpret(tree, inputs, state, encoder)
            parts = {"": result}
            if isinstance(result, dict) and result:
                parts = {f"[{key}]": part for key, part in result.items()}
            if {getattr(part, "shape", ()) for part in parts.values()} != {
                inputs[self.inputs[0]].shape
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


@lru_cache(maxsize=1024)
def parse(code: str) -> ast.expr:
    """The syntax tree, in which a `quoted name` is a plain name."""

    def unquoted(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        if match[2]:  # a keyword of R's, such as include.lowest
            return match[1].lower().replace(".", "_") + "="
        return f"Q({match[1]!r})"

    source = re.sub(rf"{STRING}|`([^`]*)`(=(?!=))?", unquoted, code)
    with refusing_invalid(code):
        tree = ast.parse(source.strip(), mode="eval").body
        for call in ast.walk(tree):
            # Anywhere else, R's constants may be the names of columns.
            if isinstance(call, ast.Call) and call.args and callee(call) in _WITH_CONSTANT_OPTIONS:
                call.args[1:] = map(_ConstantsOfR().visit, call.args[1:])
                call.keywords = [*map(_ConstantsOfR().visit, call.keywords)]
    return tree


class _ConstantsOfR(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_R_CONSTANTS[node.id]) if node.id in _R_CONSTANTS else node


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
        case ast.Attribute(ast.Name("np"), "pi" | "e" | "inf" as constant):
            return partial(getattr, np, constant), []
        case ast.List(elements) | ast.Tuple(elements):
            return lambda *values: list(values), elements
        case ast.Call(ast.Name("c"), elements, []):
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
    if called in ("offset", "C", "factor"):
        raise ValueError(f"In the formula's {abridged(code)}, {called}() must be the outer call.")
    raise ValueError(
        f"A formula cannot use {abridged(ast.unparse(node))}, in {abridged(code)}."
        f"{advice_for(code)} It has arithmetic, comparisons and the functions "
        f"{', '.join(sorted([*_FUNCTIONS, *TRANSFORMS]))}. "
        "Compute anything else as a column of the frame."
    )


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    for operand in operands:
        if kind := _NOT_NUMBERS.get(type(operand)):
            advice = " Text can only be compared with a column, by == or !=." * (kind == "text")
            raise TypeError(f"it has {kind} where one number for each row is needed.{advice}")
    return function(*operands)


def _operate(function: Callable[..., Any], *operands: Any) -> Any:
    """The result is in floats, so that truth values add up as numbers."""
    result = _apply(function, *operands)
    return result if getattr(result, "dtype", None) == np.float64 else result * 1.0


def _copied(state: Any) -> Any:
    """A copy of the dicts, to which a transform may add."""
    return {key: _copied(part) if type(part) is dict else part for key, part in state.items()}


def _input(node: ast.expr) -> Input | None:
    """What a node reads, if it is a column or compares one with text."""
    match node:
        case ast.Compare(
            other, [ast.Eq() | ast.NotEq()], [ast.Constant(str() as text)]
        ) | ast.Compare(ast.Constant(str() as text), [ast.Eq() | ast.NotEq()], [other]) if (
            name := column_name(other)
        ) is not None:
            return Match(name, text)
    return column_name(node)


def _inputs(node: ast.expr, code: str) -> list[Input]:
    if (key := _input(node)) is not None:
        return [key]
    return [key for operand in _operation(node, code)[1] for key in _inputs(operand, code)]


def _interpret(
    node: Any, inputs: dict[Input, Floats], state: dict[str, Any], encoder: Encoder
) -> Any:
    if (key := _input(node)) is not None:
        is_negated = isinstance(key, Match) and isinstance(node.ops[0], ast.NotEq)
        return 1 - inputs[key] if is_negated else inputs[key]
    if isinstance(node, ast.Call) and callee(node) in TRANSFORMS:
        call = _bound(node, inputs, state, encoder)
        return call.evaluate(state.setdefault(_spelled(node), {}), encoder)
    function, operands = _operation(node)
    return function(*[_interpret(operand, inputs, state, encoder) for operand in operands])


def _bound(node: Any, inputs: dict[Input, Floats], state: dict[str, Any], encoder: Encoder) -> Call:
    values = [_interpret(operand, inputs, state, encoder) for operand in _operation(node)[1]]
    options = {keyword.arg: values.pop(len(node.args)) for keyword in node.keywords}
    return Call.of(callee(node), values, options)
