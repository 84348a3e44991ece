"""Pictures of how a descent or a search went, which need no data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._data import INTERCEPT
from fastreg._penalty_selection import PenaltySelection
from fastreg._selection import MixtureSelection
from fastreg.descent import GradientDescentModel
from fastreg.plot import _canvas as canvas
from fastreg.plot._paths import deviance_curve
from fastreg.plot._rows import fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKED_EPOCHS = 200
_LOGARITHMIC_RANGE = 100
_FAINT = {"markersize": 4, "linewidth": 1}


def descent(model: Any, *, against: str | int | None = None, ax: Axes | None = None) -> Axes:
    """The loss after each epoch.

    Parameters
    ----------
    model : GradientDescentRegressor or GradientDescentClassifier
        Fitted with `record_path=True`.
    against : str or int, optional
        A coefficient, by its name or position in `param_names_`, to draw the loss against. By
        default it is drawn against the epoch.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    final = fitted(model, GradientDescentModel, "a gradient descent model")
    if "loss_path_" not in vars(final):
        raise ValueError("The model has no path to draw: fit it with record_path=True.")
    losses, names = final.loss_path_, final.param_names_.tolist()
    if against is None:
        along, title = np.arange(final.n_iter_ - len(losses), final.n_iter_) + 1, "Epoch"
    elif final.params_.ndim > 1:
        raise ValueError("against needs two classes: with more, a term has several coefficients.")
    elif against in names or against in range(len(names)):
        position = names.index(against) if against in names else int(against)
        along, name = final.params_path_[:, position], canvas.shortened(names[position])
        title = name if name == INTERCEPT else f"Coefficient of {name}"
    else:
        raise ValueError(f"against must be a name or position in param_names_, not {against!r}.")

    ax = canvas.axes(ax)
    size = 4 * (len(losses) <= _MOST_MARKED_EPOCHS)
    ax.plot(along, losses, markersize=size, **canvas.series(0))
    if against is None:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        if losses.max() > _LOGARITHMIC_RANGE * losses.min() > 0:
            ax.set_yscale("log")
    else:
        ax.plot(along[-1], losses[-1], ls="", label="Last epoch", **canvas.series(1))
        canvas.legend(ax)
    loss = "Mean squared error" if final._fit.family.is_linear else "Mean log loss"
    canvas.label(ax, title, loss + (", with the penalty" if final._fit.parameters["alpha"] else ""))
    return ax


def selection(result: Any, *, ax: Axes | None = None) -> Axes:
    """The held-out deviance against alpha, or BIC, AIC and ICL against the number of components.

    Lower is better, and a line marks the choice. For mixtures, a cross marks a fit with a collapsed
    component, the criterion that chose is bold, and any that would flatten it has a second axis.

    Parameters
    ----------
    result : what `select_penalty` or `select_mixture` returns
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    if isinstance(result, PenaltySelection):
        return deviance_curve(result, canvas.axes(ax))
    if not isinstance(result, MixtureSelection):
        raise TypeError(
            "This picture needs select_penalty's or select_mixture's result, not "
            f"{type(result).__name__}."
        )
    ax, table = canvas.axes(ax), result.table_
    counts, collapsed = table["n_components"], table["degenerate"]
    chosen, names = result._criterion, ("bic", "aic", "icl")
    apart = [name for name in names if _flattens(table, name, chosen)]
    second: Any = ax.twinx() if apart else None
    for k, name in enumerate(names):
        style = {"markersize": 6, "linewidth": 2.5, "zorder": 3} if name == chosen else _FAINT
        title = name.upper() + " (right axis)" * (name in apart)
        (second if name in apart else ax).plot(
            counts, table[name], label=title, **canvas.series(k), **style
        )
    if collapsed.any():
        points = counts[collapsed], table[chosen][collapsed]
        ax.plot(*points, "x", color="black", markersize=10, zorder=4, label="Degenerate")
    ax.axvline(result.best_.n_components, color=canvas.GREY, ls="--", linewidth=1, label="Chosen")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    if not apart:
        canvas.label(ax, "Number of components", "Criterion")
        canvas.legend(ax)
        return ax
    left = [name for name in names if name not in apart]
    canvas.label(ax, "Number of components", ", ".join(left).upper())
    second.set_ylabel(", ".join(apart).upper())
    canvas.legend(ax, second, place="above")
    return ax


def _flattens(table: dict[str, Any], name: str, chosen: str) -> bool:
    """AIC and BIC differ only in their penalty, so they share an axis for longer than ICL does."""
    most = (2 if "icl" in (name, chosen) else 4) * np.ptp(table[chosen])
    return bool(0 < most < np.ptp([table[chosen], table[name]]))
