"""The axes, colours and text that all pictures share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._typing import Array, Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, without the yellow, which is faint on white.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
GREY = "#666666"
# Users' text is neither mathematics nor TeX.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_MARKERS = "os^Dvp"  # one fewer than the colours, so that 42 series differ
_LONGEST_NAME = 40
MOST_IN_LEGEND = 12
_CROWDED = 8  # times the median, which the largest value must exceed for a logarithmic axis
_DECADES = 4
RARE = 0.1  # the share of the rows below which an outcome is rare


def axes(ax: Axes | None, height: float = 4.0, width: float = 6.0) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plots need matplotlib, which is fastreg's [plot] extra: pip install matplotlib"
        ) from error
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def series(index: int) -> dict[str, Any]:
    """A colour and a marker: the shape tells series apart where the colour cannot."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def scatter(ax: Axes, x: Array, y: Array, index: int, n_drawn: int, **style: Any) -> None:
    """Points that are smaller and fainter the more there are in the whole picture."""
    crowding = min(max(n_drawn / 300, 1.0), 30.0)
    style = {"s": 20 / crowding**0.5, "alpha": 0.85 / crowding**0.25, "linewidths": 0, **style}
    ax.scatter(x, y, rasterized=n_drawn > 1000, **series(index) | style)


def spread_out(ax: Axes, which: str, values: Floats) -> bool:
    """Make the axes in `which` logarithmic if most of the values would crowd beside zero."""
    from matplotlib import ticker

    if not len(values) or values.min() < 0 or values.max() <= _CROWDED * np.median(values):
        return False
    least = max(values.min(), values.max() / 10**_DECADES)
    linear = 10 ** np.floor(np.log10(least))  # below which an observed zero has its place
    ratio = values.max() / least
    steps = (1, 2, 5) if ratio < 50 else (1, 3) if ratio < 500 else (1,)
    for name in which:
        getattr(ax, f"set_{name}scale")("symlog", linthresh=linear, linscale=0.4)
        axis = getattr(ax, f"{name}axis")
        ticks = np.outer(linear * 10.0 ** np.arange(2 * _DECADES), steps)
        axis.set_major_locator(ticker.FixedLocator([0, *ticks.ravel()]))
        axis.set_major_formatter("{x:,.10g}")
    return True


def _one_line(name: object) -> str:
    return " ".join(str(name).splitlines())


def shortened(name: object) -> str:
    text, half = _one_line(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[-half + 1 :]}"


def told_apart(names: Iterable[object]) -> list[str]:
    """Shortened names, but whole ones where shortening would make two alike."""
    whole = [_one_line(name) for name in names]
    counts = Counter(map(shortened, whole))
    return [name if counts[shortened(name)] > 1 else shortened(name) for name in whole]


def class_name(value: object) -> str:
    """A whole number has no decimal point, even where y was stored as floats."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return shortened(str(value).removesuffix(".0") if is_whole else value)


def in_legend(name: str) -> str:
    """Legends leave out a label that begins with an underscore."""
    return " " * name.startswith("_") + name


def label(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)


def legend(ax: Axes, *others: Axes, place: str = "best") -> None:
    """Of the labelled artists, also in `others`, unless they are too many to read.

    "best" overlooks intervals and the lines of `others`: they need "above" or "beside".
    """
    handles = [handle for each in (ax, *others) for handle in each.get_legend_handles_labels()[0]]
    if len(handles) > MOST_IN_LEGEND:
        return
    longest = max(len(str(handle.get_label())) for handle in handles)
    options: dict[str, Any] = {"loc": "best"}
    if place == "above":
        options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "columnspacing": 1}
        options["ncols"] = max(75 // (longest + 2), 1)
    elif place == "beside":
        options = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    box = ax.legend(handles=handles, fontsize="small", frameon=place == "best", **options)
    for text in box.get_texts():
        text.set(**PLAIN)
    keys: list[Any] = box.legend_handles
    for key in keys:
        if hasattr(key, "set_sizes"):  # however small and faint a crowd's points are
            key.set(sizes=[20], alpha=1)
