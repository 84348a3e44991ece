"""R's `cut`, which puts numbers into intervals."""

from numbers import Real
from typing import Any

import numpy as np

from fastreg._data.encoder import Encoder
from fastreg._data.formula.observed import Observed
from fastreg._data.formula.replay import Options, State
from fastreg._typing import Floats

_MOST_INTERVALS = 1 << 16


def signature(
    x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True
) -> None:
    """The arguments, in R's order."""


def learns(options: Options) -> bool:
    """Whether `breaks` is a number of intervals. Raises if an option makes no sense."""
    breaks, labels = options["breaks"], options["labels"]
    if is_count := isinstance(breaks, Real):
        if breaks not in range(2, _MOST_INTERVALS):
            raise ValueError(f"a number of intervals must be whole and at least 2, not {breaks}.")
    elif not isinstance(breaks, list) or not all(isinstance(each, Real) for each in breaks):
        raise ValueError("breaks must be a list of numbers, or a number of intervals.")
    elif len(set(breaks)) < max(len(breaks), 2) or np.isnan(breaks).any():
        raise ValueError("breaks must be two or more different numbers.")
    count = int(options["breaks"]) if is_count else len(options["breaks"]) - 1
    if labels is not None and not (isinstance(labels, list) and len(labels) == count):
        raise ValueError(f"labels must be a list of {count}, one for each interval.")
    if not all(options[flag] in (True, False) for flag in ("right", "include_lowest")):
        raise ValueError("right and include_lowest must be True or False.")
    return is_count


def learn(rows: Observed, options: Options) -> State:
    """Equal intervals, of which the outer two are widened by a thousandth of the range."""
    lower, upper = rows.finite_extremes()
    margin = (upper - lower or abs(lower) or 1.0) / 1000
    ends = lower - margin, upper + margin
    breaks = np.linspace(*((lower, upper) if lower < upper else ends), int(options["breaks"]) + 1)
    breaks[[0, -1]] = ends
    if not (np.diff(breaks) > 0).all():
        raise ValueError("its values are too close together for so many intervals.")
    return {"breaks": breaks.tolist()}


def evaluate(x: Floats, options: Options, state: State, encoder: Encoder) -> Floats:
    """The number of each value's interval from 0, or NaN if it lies in none."""
    breaks, right = _breaks(options, state), options["right"]
    found = np.searchsorted(breaks, x, side="left" if right else "right") - 1.0
    if options["include_lowest"]:
        found[x == breaks[0 if right else -1]] = 0 if right else len(breaks) - 2
    return np.where((found >= 0) & (found < len(breaks) - 1), found, np.nan)


def labels(options: Options, state: State) -> list[str]:
    """One for each interval. Breaks that were learned are rounded, as far as they stay apart."""
    if options["labels"] is not None:
        return [str(label) for label in options["labels"]]
    breaks = _breaks(options, state)
    for digits in range(3 if state else 15, 18):
        ends = [f"{value + 0.0:.{digits}g}".replace("inf", "Inf") for value in breaks]
        if len(set(ends)) == len(ends):
            break
    right, count = options["right"], len(ends) - 1
    closed = (0 if right else count - 1) if options["include_lowest"] else None
    brackets = ("[]" if k == closed else "(]" if right else "[)" for k in range(count))
    return [f"{a}{ends[k]},{ends[k + 1]}{b}" for k, (a, b) in enumerate(map(tuple, brackets))]


def _breaks(options: Options, state: State) -> Floats:
    breaks = options["breaks"] if isinstance(options["breaks"], list) else state["breaks"]
    return np.sort(np.array(breaks, dtype=np.float64))
