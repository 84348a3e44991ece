"""Pictures of what `select_penalty` found."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._penalty_selection import PenaltySelection
from fastreg.plot import _canvas as canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED, _MOST_DRAWN = 7, 300


def path(result: Any, *, ax: Axes | None = None) -> Axes:
    """Each coefficient against alpha, with a line at the alpha that was chosen.

    The first seven to leave zero are named, and at most 300 are drawn.

    Parameters
    ----------
    result : what `select_penalty` returns
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(result, PenaltySelection):
        raise TypeError(f"This picture needs select_penalty's result, not {type(result).__name__}.")
    model, alphas = result.best_, result.table_["alpha"]
    size, values = model.params_.shape[-1], result.path_.reshape(len(alphas), -1)
    used = np.flatnonzero(values.any(axis=0))
    used = used[used % size >= model._fit.schema.intercept]
    entry = (values[:, used] != 0).argmax(axis=0)
    drawn = used[np.lexsort((-np.abs(values[-1, used]), entry))][:_MOST_DRAWN]
    names = [model.param_names_[position % size] for position in drawn[:_MOST_NAMED]]
    names = canvas.told_apart(names)
    # The paths leave no corner free, so a figure of our own has room for the legend beside them.
    place = "beside" if ax is None else "best"
    ax = canvas.axes(ax, width=6.0 + 0.07 * max(map(len, ["Chosen: 0 non-zero", *names])))
    for k, (position, name) in enumerate(zip(drawn, names, strict=False)):
        of_class = model.classes_[1 + position // size] if model.params_.ndim > 1 else None
        title = name if of_class is None else f"{name} ({canvas.class_name(of_class)})"
        style: dict[str, Any] = canvas.series(k) | {"markevery": [-1], "markersize": 5, "zorder": 3}
        ax.plot(alphas, values[:, position], label=canvas.in_legend(title), **style)
    if len(others := drawn[_MOST_NAMED:]):
        ax.plot(alphas, values[:, others], color=canvas.GREY, linewidth=0.6, alpha=0.5)
    _finish(ax, result, "Coefficient", place)
    return ax


def deviance_curve(result: PenaltySelection, ax: Axes) -> Axes:
    alphas, deviance, stderr = (
        result.table_[name] for name in ("alpha", "deviance", "deviance_stderr")
    )
    style: dict[str, Any] = {"color": canvas.COLOURS[0], "linewidth": 0, "alpha": 0.2}
    ax.plot(alphas, deviance, markersize=3, label="Held-out deviance", **canvas.series(0))
    ax.fill_between(alphas, deviance - stderr, deviance + stderr, label="± 1 std. error", **style)
    _finish(ax, result, "Mean deviance")
    return ax


def _finish(ax: Axes, result: PenaltySelection, quantity: str, place: str = "best") -> None:
    count = np.count_nonzero(result.best_.coef_)
    label = f"Chosen: {count:,} non-zero"
    ax.axvline(result.best_.alpha, color=canvas.GREY, ls="--", linewidth=1, label=label)
    ax.set_xscale("log")
    canvas.label(ax, "alpha", quantity)
    canvas.legend(ax, place=place)
