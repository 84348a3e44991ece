"""Choose the number of a mixture's components."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import clone

from fastreg._engine.progress import titled
from fastreg._inference import Report, ReportTable, Summary
from fastreg._mixture.checks import MAX_COMPONENTS
from fastreg._parameters import check_choice, check_integer
from fastreg._typing import Array
from fastreg._warnings import warn
from fastreg.mixture import RegressionMixture


@dataclass(frozen=True, eq=False, repr=False)
class MixtureSelection(Report):
    """The result of `select_mixture`. It prints and exports as a table.

    Attributes
    ----------
    best_ : RegressionMixture
        The fitted model that the criterion prefers.
    table_ : dict of ndarray
        Columns with a row for each number of components, ready for a data frame: `n_components`,
        `log_likelihood`, `n_parameters`, `aic`, `bic`, `icl`, `entropy` (of the responsibilities,
        summed over rows or groups), `converged` and `degenerate`.
    """

    best_: RegressionMixture
    table_: dict[str, Array]
    _criterion: str = "bic"

    def _columns(self) -> dict[str, Array]:
        return self.table_

    def _shown(self) -> Summary:
        columns = dict(self.table_)
        counts, chosen = columns.pop("n_components").tolist(), self.best_.n_components
        names = [f"K = {count}" + " (best)" * (count == chosen) for count in counts]
        return Summary("", {}, [ReportTable(names, columns)])


def select_mixture(
    estimator: RegressionMixture,
    X: Any,
    y: Any = None,
    n_components: Iterable[int] = range(1, 9),
    criterion: str = "bic",
    **fit_params: Any,
) -> MixtureSelection:
    """Fit a mixture for each number of components, and keep the best.

    A fit with a collapsed component wins only if all have one. The warnings raised are those of
    the winner, and one more if it has the most components tried.

    Parameters
    ----------
    estimator : RegressionMixture
        Gives every other parameter. It is left as it is.
    X, y
        As in `RegressionMixture.fit`.
    n_components : iterable of int, default=range(1, 9)
    criterion : {"bic", "aic", "icl"}, default="bic"
        The lowest wins. ICL also asks that the components be well separated.
    **fit_params
        For `fit`, such as `group`.

    Returns
    -------
    MixtureSelection
        With `best_`, a fitted model, and `table_`.
    """
    if not isinstance(estimator, RegressionMixture):
        raise TypeError(f"estimator must be a RegressionMixture, not {type(estimator).__name__}.")
    if estimator.init is not None:
        raise ValueError("init fixes the number of components, so select_mixture cannot use it.")
    check_choice("criterion", criterion, ("bic", "aic", "icl"))
    if not isinstance(n_components, Iterable) or not (counts := list(islice(n_components, 1000))):
        raise ValueError(f"n_components must list the numbers to try, not be {n_components!r}.")
    if len(counts) == 1000:
        raise ValueError(f"n_components lists too many numbers; the limit is {MAX_COMPONENTS}.")
    for count in counts:
        check_integer("n_components", count)
    inspect.signature(estimator.fit).bind(X, y, **fit_params)  # names an unknown argument
    counts = sorted(set(map(int, counts)))

    # The most components first: if the data cannot hold them, that shows at once.
    models = [clone(estimator).set_params(n_components=count) for count in counts]
    fits: list[tuple[RegressionMixture, list[Warning]]] = []
    for model in models[::-1]:
        with titled(f"K = {model.n_components}"):
            fits.insert(0, model._solve(X, y, **fit_params))
    rows = [_row(draft) for draft, _ in fits]
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    best = int(np.lexsort((table[criterion], table["degenerate"]))[0])
    models[best]._publish(*fits[best])
    if best == len(counts) - 1 > 0:
        warn(
            f"The largest n_components tried, {counts[-1]}, has the lowest {criterion.upper()}, so "
            "a larger one may be better still."
        )
    return MixtureSelection(models[best], table, criterion)


def _row(model: RegressionMixture) -> dict[str, Any]:
    count = len(model.params_)
    return {
        "n_components": count,
        "log_likelihood": model.log_likelihood_,
        "n_parameters": model._fit.model.n_parameters(count),
        "aic": model.aic_,
        "bic": model.bic_,
        "icl": model.icl_,
        "entropy": (model.icl_ - model.bic_) / 2,
        "converged": model.converged_,
        "degenerate": model._fit.degenerate,
    }
