"""Pictures of what a fit found, which need no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._base import Model
from fastreg._data import INTERCEPT
from fastreg._fit import Fit
from fastreg._inference.names import named_positions
from fastreg._parameters import check_flag, check_level
from fastreg._penalty_selection import PenaltySelection
from fastreg._selection import MixtureSelection
from fastreg.descent import GradientDescentModel
from fastreg.mixture import RegressionMixture
from fastreg.plot import _canvas as canvas
from fastreg.plot._paths import deviance_curve
from fastreg.plot._rows import fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_COEFFICIENTS = 40
_MOST_MARKED_EPOCHS = 200
_LOGARITHMIC_RANGE = 100
_FAINT = {"markersize": 4, "linewidth": 1}


def coefficients(
    model: Any,
    *,
    terms: str | Sequence[str] | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient, with its interval if the model has one.

    An aliased or separated coefficient has no estimate: its label says so, and nothing is drawn.

    Parameters
    ----------
    model : any model, or a Pipeline that ends in one
        Classes and components each get a colour.
    terms : str or list of str, optional
        Names from `param_names_`, or terms, such as "country" for all of its levels. By default
        all but the intercept. Of more than 40, those furthest from zero are drawn, in standard
        errors where there are any.
    level : float, default=0.95
        The probability that an interval covers.
    exponentiate : bool, default=False
        Show odds or rate ratios, on a logarithmic axis.
    ax : matplotlib Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib Axes
    """
    model = fitted(model, Model)
    fit: Fit = model._fit
    check_level(level)
    check_flag("exponentiate", exponentiate)
    params, names = np.atleast_2d(model.params_), model.param_names_
    has_intervals = hasattr(model, "stderr_")
    flaws = {
        name: flaw for flaw in ("aliased", "separated") for name in getattr(model, f"{flaw}_", [])
    }
    unknown = np.isnan(model.stderr_) if has_intervals else True
    params = np.where(unknown & np.array([name in flaws for name in names]), np.nan, params)
    if terms is None:
        shown = np.arange(len(names) > 1 and fit.basis.intercept, len(names))
    else:
        if not (wanted := [terms] if isinstance(terms, str) else list(terms)):
            raise ValueError("terms is empty.")
        shown = np.array(named_positions(fit.layout, wanted, np.zeros(len(names), dtype=bool)))
    title = "exp(coefficient)" if exponentiate else "Coefficient"
    title += f", with {100 * level:g}% interval" if has_intervals else ""
    if len(shown) > _MOST_COEFFICIENTS:
        title += f" ({_MOST_COEFFICIENTS} of {len(shown):,})"
        with np.errstate(all="ignore"):
            sizes = np.nan_to_num(np.abs(params / (model.stderr_ if has_intervals else 1)))
        ranks = np.argsort(-sizes.max(axis=0)[shown], kind="stable")
        shown = shown[np.sort(ranks[:_MOST_COEFFICIENTS])]
    limits = model.conf_int(level).reshape(*params.shape, 2) if has_intervals else None

    def scaled(values: Any) -> Any:
        return np.exp(np.clip(values, -100, 100)) if exponentiate else values

    ax = canvas.axes(ax, height=1.2 + len(shown) * (0.16 + 0.08 * min(len(params), 4)))
    ax.axvline(float(exponentiate), color=canvas.GREY, linewidth=1)
    for k, title_of_row in enumerate(_row_titles(model)):
        places = np.arange(len(shown)) + 0.7 * ((k + 0.5) / len(params) - 0.5)
        style = canvas.series(k)
        ax.plot(scaled(params[k, shown]), places, ls="", markersize=5, label=title_of_row, **style)
        if limits is not None:
            ax.hlines(places, *scaled(limits[k, shown]).T, color=style["color"])
    ticks = [
        f"{tick} ({flaws[name]})" if name in flaws else tick
        for name, tick in zip(names[shown], canvas.told_apart(names[shown]), strict=True)
    ]
    ax.set_yticks(range(len(shown)), ticks, **canvas.PLAIN)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if exponentiate:
        _ratio_axis(ax)
    canvas.label(ax, title, "")
    if len(params) > 1:
        canvas.legend(ax)
    return ax


def _row_titles(model: Model) -> list[str]:
    if isinstance(model, RegressionMixture):
        return [f"Component {k}" for k in range(len(model.params_))]
    if model.params_.ndim == 1:
        return [""]
    baseline, *others = map(canvas.class_name, model.classes_)
    return [f"Class {name} against {baseline}" for name in others]


def _ratio_axis(ax: Axes) -> None:
    from matplotlib import ticker

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    if high / low < _LOGARITHMIC_RANGE:  # plain numbers, and enough of them
        wide = high / low > 6
        ax.xaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5)) if wide else ticker.AutoLocator()
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(ticker.NullLocator())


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
    canvas.legend(ax, second)
    return ax


def _flattens(table: dict[str, Any], name: str, chosen: str) -> bool:
    """AIC and BIC differ only in their penalty, so they share an axis for longer than ICL does."""
    most = (2 if "icl" in (name, chosen) else 4) * np.ptp(table[chosen])
    return bool(0 < most < np.ptp([table[chosen], table[name]]))
