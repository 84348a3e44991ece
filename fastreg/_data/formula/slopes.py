"""Exact derivatives of the smooth expressions that formulas use most: arithmetic and B-splines."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._data.encoder import NUMPY_ENCODER, Encoder
from fastreg._data.formula.expression import Expression, callee, column_name, parse
from fastreg._data.formula.inputs import Read
from fastreg._data.formula.parsing import Factor
from fastreg._data.formula.replay import replay
from fastreg._typing import Floats

# Each function, and its derivative from the argument and the value.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "I": (lambda x: x, lambda x, value: 1.0),
    "exp": (np.exp, lambda x, value: value),
    "log": (np.log, lambda x, value: 1 / x),
    "log1p": (np.log1p, lambda x, value: 1 / (1 + x)),
    "sqrt": (np.sqrt, lambda x, value: 0.5 / value),
}


def derivative_of(factor: Factor, name: str) -> Factor | None:
    """The factor's derivative in one column, if there is a rule for all that it uses."""
    inner = factor.expression or Expression(f"Q({name!r})")
    slope = _Slope(inner.code, inner.state, inner.suffixes, name)
    try:
        slope.evaluate(lambda _: np.ones(1))
    except NotImplementedError:
        return None
    return Factor(factor.name, expression=slope)


@dataclass(frozen=True)
class _Slope(Expression):
    """Evaluates to the derivative of its code. That is not finite where a rule breaks down."""

    name: str = ""

    def evaluate(self, read: Read, encoder: Encoder = NUMPY_ENCODER) -> list[Floats]:
        tree = parse(self.code)
        with np.errstate(all="ignore"):
            if isinstance(tree, ast.Call) and callee(tree) == "bs" and len(tree.args) == 1:
                x, slope = self._with_slope(tree.args[0], read)
                columns = self._of_spline(tree, x, encoder)
                return (
                    columns if np.ndim(slope) == 0 and slope == 1 else [slope * c for c in columns]
                )
            value, slope = self._with_slope(tree, read)
        return [slope if np.ndim(slope) else np.full(len(value), slope)]

    def _with_slope(self, node: ast.expr, read: Read) -> tuple[Any, Any]:
        if (name := column_name(node)) is not None:
            return np.asarray(read(name), dtype=np.float64), float(name == self.name)
        match node:
            case ast.Constant(int() | float() as number):
                return np.float64(number), 0.0
            case ast.UnaryOp(ast.USub(), operand):
                a, da = self._with_slope(operand, read)
                return -a, -da
            case ast.Call(_, [argument], []) if callee(node) in _FUNCTIONS:
                function, derivative = _FUNCTIONS[callee(node)]
                a, da = self._with_slope(argument, read)
                value = function(a)
                return value, da * derivative(a, value)
            case ast.BinOp(left, operation, right):
                (a, da), (b, db) = (self._with_slope(side, read) for side in (left, right))
                match operation:
                    case ast.Add():
                        return a + b, da + db
                    case ast.Sub():
                        return a - b, da - db
                    case ast.Mult():
                        return a * b, da * b + a * db
                    case ast.Div():
                        return a / b, (da - a / b * db) / b
                    case ast.Pow() if np.ndim(b) == 0:
                        return a ** float(b), da * b * a ** float(b - 1)
        raise NotImplementedError

    def _of_spline(self, call: ast.Call, x: Floats, encoder: Encoder) -> list[Floats]:
        """Each is a difference of two B-splines of one degree less (de Boor)."""
        given: dict[Any, Any] = {
            each.arg: getattr(each.value, "value", None) for each in call.keywords
        }
        degree, state = given.get("degree", 3), self.state.get(ast.unparse(call), {})
        knots = np.array(state.get("knots", ()))
        is_smooth = (
            isinstance(degree, int) and degree > 1 and (np.diff(knots[degree:-degree]) > 0).all()
        )
        if not is_smooth or given.get("extrapolation", "extend") != "extend":
            raise NotImplementedError
        options = {"degree": degree - 1, "extrapolation": "extend", "include_intercept": True}
        lower = replay("bs", x, options, state | {"knots": knots[1:-1].tolist()}, encoder)
        if lower is None:
            raise NotImplementedError
        widths = knots[degree + 1 : -1] - knots[1 : -degree - 1]
        parts: list[Any] = [
            0.0,
            *(lower[k] * (degree / width) for k, width in enumerate(widths)),
            0.0,
        ]
        return [parts[k - 1] - parts[k] for k in range(-len(self.suffixes), 0)]
