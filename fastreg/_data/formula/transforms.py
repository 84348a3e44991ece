"""Calls of the transforms that learn from the training rows. Most of them are formulaic's."""

import inspect
from collections.abc import Callable
from functools import cache, lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastreg._data.encoder import Encoder
from fastreg._data.formula import cutting, natural
from fastreg._data.formula.learning import LEARNERS
from fastreg._data.formula.observed import Observed
from fastreg._data.formula.replay import Options, State, replay
from fastreg._typing import Floats

OWN = {"cut": cutting, "ns": natural}  # R's, which formulaic lacks
TRANSFORMS = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize", *OWN)
OPEN_SPLINES = ("bs", "cr", "cs")  # the cyclic one has no outside
# The options that may be columns, in their order after the first argument.
ROW_OPTIONS = {"scale": ("center", "scale"), "standardize": ("center", "rescale")}
_LIMITS = {"degree": 100, "df": 5000}
_LARGEST = float(np.finfo(np.float64).max)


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

    @property
    def settings(self) -> Options:
        """The options, with their defaults."""
        return _defaults(self.name) | self.options

    def evaluate(self, state: State, encoder: Encoder) -> Any:
        """A column, or a dict of them. formulaic adds to `state` whatever it misses there."""
        if isinstance(self.x, dict):
            return {
                key: self._replace(x=part).evaluate(state.setdefault(key, {}), encoder)
                for key, part in self.x.items()
            }
        x, options = np.asarray(self.x, dtype=np.float64), self.settings
        if self.name in OWN:
            return OWN[self.name].evaluate(x, options, state, encoder)
        result = replay(self.name, x, options, state | self.per_row, encoder)
        return self.by_formulaic(state) if result is None else result

    def by_formulaic(self, state: State) -> Any:
        working = state | self.per_row
        result = _look_up(self.name)[0](self.x, **self.options, _state=working)
        state.update({key: value for key, value in working.items() if key not in self.per_row})
        return _unwrapped(result)


def learn(first: Call, observe: Callable[[Callable[[Call], Any]], Observed]) -> State:
    """The state of a transform. `first` is its call for the first row.

    `observe(select)` has what `select` takes from its call for each part of the rows.
    """

    def of_column(key: Any, select: Callable[[Call], Any]) -> Observed:
        return observe(lambda call: select(call._replace(x=call.x[key])))

    if isinstance(first.x, dict):
        return {k: learn(first._replace(x=x), partial(of_column, k)) for k, x in first.x.items()}
    rows, state = observe(lambda call: np.asarray(call.x, dtype=np.float64)), State()
    if first.name in OWN:
        return OWN[first.name].learn(rows, first.settings)  # type: ignore[no-any-return]
    if first.per_row:
        first.by_formulaic(state)
        if "center" in first.per_row:
            rows = observe(lambda call: call.x - call.per_row["center"])
    elif not np.isfinite(few := _few_rows(rows, first)).all():
        finite = _few_rows(rows.within(-_LARGEST, _LARGEST), first)
        first._replace(x=np.append(few, finite)).by_formulaic(state)
        # The fit will name the row, unless the value is infinite and a spline's bounds exclude it.
        bounds = [state.get(end, np.nan) for end in ("lower_bound", "upper_bound")]
        if np.isnan(few).any() or not np.isfinite(bounds).all():
            return state
    else:
        first._replace(x=few).by_formulaic(state)
    LEARNERS[first.name](rows, first.settings, state)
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
    if name in OWN:
        return OWN[name].signature, inspect.signature(OWN[name].signature)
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
