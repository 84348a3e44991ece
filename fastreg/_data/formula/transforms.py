"""Calls of formulaic's transforms, which learn from the training rows."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastreg._data.encoder import Encoder, Workers
from fastreg._data.formula.learning import LEARNERS, Observed
from fastreg._data.formula.replay import Options, State, replay
from fastreg._typing import Floats

TRANSFORMS = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize")
OPEN_SPLINES = ("bs", "cr", "cs")  # the cyclic one has no outside
# The options that may be columns, in their order after the first argument.
ROW_OPTIONS = {"scale": ("center", "scale"), "standardize": ("center", "rescale")}
_LIMITS = {"degree": 100, "df": 5000}


class Call(NamedTuple):
    """A transform with its arguments, for some rows."""

    name: str
    x: Any  # a column, or a dict of them
    options: Options
    # A centre or a scale for each row belongs to these rows, so the state does not keep it.
    per_row: dict[str, Floats]

    @classmethod
    def of(cls, name: str, arguments: list[Any], options: Options) -> "Call":
        names = _parameter_names(name, len(arguments), tuple(options))
        options = dict(zip(names, arguments, strict=False)) | options
        x = options.pop(names[0])
        if not isinstance(x, dict) and (not isinstance(x, np.ndarray) or x.ndim != 1):
            raise ValueError(f"the first argument of {name} must be a column.")
        if name == "bs":  # as R does; otherwise no row could be predicted beyond the training range
            options.setdefault("extrapolation", "extend")
        _normalize(options)
        per_row = {
            key: options[option]
            for key, option in zip(("center", "scale"), ROW_OPTIONS.get(name, ()), strict=False)
            if isinstance(options.get(option), np.ndarray) and options[option].ndim == 1
        }
        return cls(name, x, options, per_row)

    def evaluate(self, state: State, encoder: Encoder) -> Any:
        """A column, or a dict of them. formulaic adds to `state` whatever it misses there."""
        if isinstance(self.x, dict):
            return {
                key: self._replace(x=part).evaluate(state.setdefault(key, {}), encoder)
                for key, part in self.x.items()
            }
        x, options = np.asarray(self.x, dtype=np.float64), _defaults(self.name) | self.options
        result = replay(self.name, x, options, state | self.per_row, encoder)
        return self.by_formulaic(state) if result is None else result

    def by_formulaic(self, state: State) -> Any:
        working = state | self.per_row
        result = _look_up(self.name)[0](self.x, **self.options, _state=working)
        state.update({key: value for key, value in working.items() if key not in self.per_row})
        return _unwrapped(result)


def learn(calls: list[Call], counts: list[Floats] | None, workers: Workers) -> State:
    """The state of a transform, from its call for each part of the rows, taken `counts` times."""
    first, state = calls[0], State()
    if isinstance(first.x, dict):
        return {
            key: learn([call._replace(x=call.x[key]) for call in calls], counts, workers)
            for key in first.x
        }
    rows = Observed([np.asarray(call.x, dtype=np.float64) for call in calls], counts, workers)
    if first.per_row:
        first.by_formulaic(state)
        if "center" in first.per_row:
            rows = replace(rows, parts=[call.x - call.per_row["center"] for call in calls])
    elif not np.isfinite(few := _few_rows(rows, first)).all():
        first._replace(x=np.concatenate(rows.parts)).by_formulaic(state)
        # The fit will name the row, unless the value is infinite and a spline's bounds exclude it.
        bounds = [state.get(end, np.nan) for end in ("lower_bound", "upper_bound")]
        if np.isnan(few).any() or not np.isfinite(bounds).all():
            return state
    else:
        first._replace(x=few).by_formulaic(state)
    LEARNERS[first.name](rows, _defaults(first.name) | first.options, state)
    return state


def _few_rows(rows: Observed, call: Call) -> Floats:
    """Values that give a spline the same bounds as all the rows, and the same errors."""
    lower, upper = call.options.get("lower_bound"), call.options.get("upper_bound")
    few = rows.extremes()
    if lower is not None or upper is not None:
        inside = rows.within(
            -np.inf if lower is None else lower, np.inf if upper is None else upper
        )
        few += inside.extremes()
    return np.array(few)


@lru_cache(maxsize=256)
def _parameter_names(name: str, n_positional: int, keywords: tuple[str, ...]) -> list[str]:
    """Raises unless the transform takes such arguments."""
    signature = _look_up(name)[1]
    signature.bind(*range(n_positional), **dict.fromkeys(keywords))
    return list(signature.parameters)


@cache
def _defaults(name: str) -> Options:
    return {key: parameter.default for key, parameter in _look_up(name)[1].parameters.items()}


@cache
def _look_up(name: str) -> tuple[Callable[..., Any], inspect.Signature]:
    try:
        import formulaic.transforms
    except ImportError as error:
        raise ImportError(
            f"{name}() needs formulaic, which is fastreg's [formula] extra: pip install formulaic"
        ) from error
    function = formulaic.transforms.TRANSFORMS[name]
    return function, inspect.signature(function)


def _unwrapped(result: Any) -> Any:
    values = getattr(result, "__wrapped__", result)
    if isinstance(values, dict):
        return {key: np.asarray(part) for key, part in values.items()}
    values = np.asarray(values)
    return dict(enumerate(values.T, start=1)) if values.ndim == 2 else values


def _normalize(options: Options) -> None:
    for key, limit in _LIMITS.items():
        if (size := options.get(key)) is not None:
            if not isinstance(size, Real) or size not in range(limit + 1):
                raise ValueError(f"{key} must be a whole number, at most {limit}, not {size}.")
            options[key] = int(float(size))
    if options.get("knots") is not None:
        options["knots"] = np.sort(np.ravel(options["knots"]).astype(np.float64)).tolist()
