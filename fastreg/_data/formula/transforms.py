"""formulaic's transforms, which learn from the training rows, and how they learn from counts."""

import inspect
from collections.abc import Callable
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from fastreg._typing import Floats

TRANSFORMS = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize")
OPEN_SPLINES = ("bs", "cr", "cs")  # the cyclic one has no outside
# The options that may be columns, in their order after the first argument.
ROW_OPTIONS = {"scale": ("center", "scale"), "standardize": ("center", "rescale")}
_LIMITS = {"degree": 100, "df": 5000}

Options = dict[str, Any]
State = dict[Any, Any]


def transform(
    name: str, arguments: list[Any], options: Options, state: State, counts: Floats | None
) -> Any:
    """A column, or a dict of them. An empty `state` is learned, from rows taken `counts` times."""
    function, signature = _look_up(name)
    options = dict(signature.bind(*arguments, **options).arguments)
    x = options.pop(next(iter(signature.parameters)))
    if isinstance(x, dict):
        return {
            key: transform(name, [part], options, state.setdefault(key, {}), counts)
            for key, part in x.items()
        }
    if not isinstance(x, np.ndarray) or x.ndim != 1:
        raise ValueError(f"the first argument of {name} must be a column.")
    if name == "bs":  # as R does; otherwise no row could be predicted beyond the training range
        options.setdefault("extrapolation", "extend")
    _normalize(options)
    # A centre or a scale for each row belongs to these rows, so the state does not keep it.
    per_row = {
        key: options[option]
        for key, option in zip(("center", "scale"), ROW_OPTIONS.get(name, ()), strict=False)
        if isinstance(options.get(option), np.ndarray) and options[option].ndim == 1
    }
    working = state | per_row
    if counts is not None and not state:
        # Weights that average less than 1 could add up to fewer rows than a variance needs.
        counts = counts / min(counts.mean(), 1.0)
        defaults = {key: parameter.default for key, parameter in signature.parameters.items()}
        function(x, **options, _state=working)
        _RELEARN[name](x.astype(np.float64), counts, defaults | options, working)
    result = function(x, **options, _state=working)
    state.update({key: value for key, value in working.items() if key not in per_row})
    return _unwrapped(result)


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


# formulaic knows no weights. Each of these corrects the state that it learned, for the counts.


def _relearn_moments(x: Floats, counts: Floats, options: Options, state: State) -> None:
    if options.get("center", True) is True:
        state["center"] = np.average(x, weights=counts)
    if options.get("scale", options.get("rescale")) is True:
        deviations = x if state["center"] is None else x - state["center"]
        state["scale"] = np.sqrt(counts @ deviations**2 / (counts.sum() - state["ddof"]))


def _relearn_recurrence(x: Floats, counts: Floats, options: Options, state: State) -> None:
    """The three-term recurrence of the monic polynomials that are orthogonal under the counts."""
    if options["raw"]:
        return
    alpha, norms = state["alpha"], state["norms2"]
    previous, current = np.zeros_like(x), np.ones_like(x)
    norms[0] = counts.sum()
    for k in range(options["degree"]):
        alpha[k] = counts @ (x * current**2) / norms[k]
        beta = norms[k] / norms[k - 1] if k else 0.0
        previous, current = current, (x - alpha[k]) * current - beta * previous
        norms[k + 1] = counts @ current**2


def _relearn_knots(x: Floats, counts: Floats, options: Options, state: State) -> None:
    if not options["df"]:
        return
    if options["extrapolation"] != "extend":
        inside = (x >= state["lower_bound"]) & (x <= state["upper_bound"])
        x, counts = x[inside], counts[inside]
    n_outer = options["degree"] + 1
    levels = np.linspace(0, 1, len(state["knots"]) - 2 * n_outer + 2)[1:-1]
    state["knots"][n_outer:-n_outer] = _quantiles(x, counts, levels).tolist()


def _relearn_centring(x: Floats, counts: Floats, options: Options, state: State) -> None:
    """A cubic spline's knots come from the distinct values, so only its constraint changes."""
    if options["constraints"] == "center":
        if options["extrapolation"] == "clip":
            x = x.clip(state["lower_bound"], state["upper_bound"])
        free = _unwrapped(_look_up("cr")[0](x, _state={**state, "constraints": None}))
        state["constraints"] = np.array([[np.average(b, weights=counts) for b in free.values()]])


def _quantiles(x: Floats, counts: Floats, levels: Floats) -> Floats:
    """What `np.quantile(np.repeat(x, counts), levels)` gives, without the repeated rows."""
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    fraction, rank = np.modf(levels * max(ends[-1] - 1, 0))
    places = np.searchsorted(ends, [rank, rank + 1], side="right")
    below, above = x[order[places.clip(max=len(x) - 1)]]
    return np.asarray(below + fraction * (above - below))


_RELEARN = {
    **dict.fromkeys(("center", "scale", "standardize"), _relearn_moments),
    **dict.fromkeys(("cc", "cr", "cs"), _relearn_centring),
    "poly": _relearn_recurrence,
    "bs": _relearn_knots,
}
