"""The picture of a model's coefficients."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg._base import Model
from fastreg._fit import Fit
from fastreg._inference.names import named_positions
from fastreg._outcomes.fitted import OutcomesFit
from fastreg._parameters import check_flag, check_level
from fastreg._typing import Floats, Integers
from fastreg.mixture import RegressionMixture
from fastreg.plot import _canvas as canvas
from fastreg.plot._rows import fitted, is_pipeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_UNSORTED, _MOST_COEFFICIENTS = 20, 40
_LOGARITHMIC_RANGE = 100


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
        Classes, components and outcomes each get a colour. A Pipeline's earlier steps name the
        columns, if they have `get_feature_names_out`.
    terms : str or list of str, optional
        Names of coefficients, or terms, such as "country" for all of its levels. By default all
        but the intercept. More than 20 are sorted by size, unless each was named, and lose those
        that are exactly zero. Of more than 40, those furthest from zero are drawn, in standard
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
    given, model = model, fitted(model, Model, most_outcomes=canvas.MOST_IN_LEGEND)
    fit: Fit = model._fit
    check_level(level)
    check_flag("exponentiate", exponentiate)
    params, names = np.atleast_2d(model.params_), model.param_names_
    if not len(names):
        raise ValueError("The model has only absorbed effects, and no coefficients to draw.")
    has_intervals = hasattr(model, "stderr_")
    flaws = {
        name: flaw for flaw in ("aliased", "separated") for name in getattr(model, f"{flaw}_", [])
    }
    unknown = np.isnan(model.stderr_) if has_intervals else True
    params = np.where(unknown & np.array([name in flaws for name in names]), np.nan, params)
    columns, wanted = _piped_names(given, model), []
    labels = np.array([_renamed(name, columns) for name in names]) if columns else names
    shown: Integers
    if terms is None:
        shown = np.arange(len(names) > 1 and fit.basis.intercept, len(names))
    elif wanted := [terms] if isinstance(terms, str) else list(terms):
        own = {new: old for old, new in (*columns.items(), *zip(names, labels, strict=True))}
        wanted = [own.get(name, name) for name in wanted]
        shown = np.array(named_positions(fit.layout, wanted, np.zeros(len(names), dtype=bool)))
    else:
        raise ValueError("terms is empty.")
    title = "exp(coefficient)" if exponentiate else "Coefficient"
    title += f", with {100 * level:g}% interval" if has_intervals else ""
    if len(shown) > _MOST_UNSORTED:
        chosen = _foremost(params, model.stderr_ if has_intervals else None, shown)
        if len(shown) == len(wanted):
            chosen = shown[np.isin(shown, chosen)]
        if len(chosen) < len(shown):
            are_zero = not params[:, np.setdiff1d(shown, chosen)].any()
            title += f" ({len(chosen)} of {len(shown):,}{'; the others are zero' * are_zero})"
        shown = chosen
    limits = model.conf_int(level).reshape(*params.shape, 2) if has_intervals else None

    def scaled(values: Any) -> Any:
        return np.exp(np.clip(values, -100, 100)) if exponentiate else values

    ticks = [
        f"{tick} ({flaws[name]})" if name in flaws else tick
        for name, tick in zip(names[shown], canvas.told_apart(labels[shown]), strict=True)
    ]
    height = 1.2 + len(shown) * (0.16 + 0.08 * min(len(params), 4))
    ax = canvas.axes(ax, height, width=max(6.0, 4.5 + 0.085 * max(map(len, ticks))))
    ax.axvline(float(exponentiate), color=canvas.GREY, linewidth=1)
    for k, title_of_row in enumerate(_row_titles(model)):
        places = np.arange(len(shown)) + 0.7 * ((k + 0.5) / len(params) - 0.5)
        style = canvas.series(k)
        ax.plot(scaled(params[k, shown]), places, ls="", markersize=5, label=title_of_row, **style)
        if limits is not None:
            ax.hlines(places, *scaled(limits[k, shown]).T, color=style["color"])
    ax.set_yticks(range(len(shown)), ticks, **canvas.PLAIN)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if exponentiate:
        _ratio_axis(ax)
    canvas.label(ax, title, "")
    if len(params) > 1:
        ax.set_yticks(np.arange(len(shown) - 1) + 0.5, minor=True)
        ax.tick_params(axis="y", which="minor", length=0)
        ax.grid(axis="y", which="minor", linewidth=0.4)
        canvas.legend(ax, place="above")
    return ax


def _piped_names(given: Any, model: Model) -> dict[str, str]:
    """What a pipeline's earlier steps call the columns that reached the model without names."""
    design = model._fit.schema.design
    if not is_pipeline(given) or len(given) < 2 or design.labelled:
        return {}
    try:
        names = given[:-1].get_feature_names_out()
    except AttributeError:  # a step that does not name its output
        return {}
    return dict(zip(design.inputs, map(str, names), strict=False))


def _renamed(name: str, columns: dict[str, str]) -> str:
    """Also inside a power, a product or a transform, but not inside a level's brackets."""
    return re.sub(r"\[.*?\]|\w+", lambda word: columns.get(word[0], word[0]), name)


def _foremost(params: Floats, stderr: Floats | None, shown: Integers) -> Integers:
    """The positions of a long list that are worth drawing, the largest coefficient first."""
    if (non_zero := params[:, shown].any(axis=0)).any():
        shown = shown[non_zero]
    with np.errstate(all="ignore"):
        scores = params if stderr is None else params / stderr
    for values in scores, params:
        sizes = np.nan_to_num(np.abs(values[:, shown])).max(axis=0)
        shown = shown[np.argsort(-sizes, kind="stable")[:_MOST_COEFFICIENTS]]
    return shown


def _row_titles(model: Model) -> list[str]:
    if isinstance(model._fit, OutcomesFit):
        return [canvas.in_legend(name) for name in canvas.told_apart(model._fit.names)]
    if isinstance(model, RegressionMixture):
        return [f"Component {k}" for k in range(len(model.params_))]
    if model.params_.ndim == 1:
        return [""]
    baseline, *others = map(canvas.class_name, model.classes_)
    return [f"Class {name} against {baseline}" for name in others]


def _ratio_axis(ax: Axes) -> None:
    from matplotlib import ticker

    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    low, high = ax.get_xlim()
    if high / low < _LOGARITHMIC_RANGE:  # enough numbers
        wide = high / low > 6
        ax.xaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 2, 5)) if wide else ticker.AutoLocator()
        )
        ax.xaxis.set_minor_locator(ticker.NullLocator())
