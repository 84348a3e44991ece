"""Choose a penalty by cross-validation along its path."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from fastreg._data import Dataset, Layout, RandomFolds, with_folds
from fastreg._elastic_net.fitted import Result, convergence_advice
from fastreg._elastic_net.path import Fitter, Path
from fastreg._elastic_net_base import ElasticNetModel
from fastreg._engine import Engine
from fastreg._families import Family
from fastreg._inference import Report, ReportTable, Summary
from fastreg._memory import check_memory
from fastreg._parameters import check_choice, check_integer, generator_of
from fastreg._typing import Array, Floats
from fastreg._warnings import warn
from fastreg.exceptions import ConvergenceWarning, SeparationWarning

MAX_ALPHAS = 10_000
_RANGE, _WIDE_RANGE = 1e-4, 1e-2  # the smallest alpha over the largest, as in glmnet
_STRONG_RIDGE, _WEAK_RIDGE = 100, 10  # over the curvature; the second is times the range
_LEAST_GAIN = 0.1  # over the last tenth of the path, in standard errors, that earns a warning


@dataclass(frozen=True, eq=False, repr=False)
class PenaltySelection(Report):
    """The result of `select_penalty`. It prints and exports as a table.

    Attributes
    ----------
    best_ : estimator
        Fitted to all the rows, at the alpha that the rule chose.
    path_ : ndarray of shape (n_alphas, *best_.params_.shape)
        The `params_` of all the rows at each alpha, the largest first.
    table_ : dict of ndarray
        Columns with a row for each alpha, ready for a data frame: `alpha`, `deviance` (the mean
        over the held-out rows), `deviance_stderr` and `n_nonzero` (the intercept aside).
    """

    best_: Any
    path_: Floats
    table_: dict[str, Array]

    def _columns(self) -> dict[str, Array]:
        return self.table_

    def _shown(self) -> Summary:
        is_best = self.table_["alpha"] == self.best_.alpha
        return Summary("", {}, [ReportTable(["best" * bool(b) for b in is_best], self.table_)])


def select_penalty(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    alphas: Any = 100,
    cv: int = 5,
    fold: Any = None,
    rule: str = "min",
    random_state: Any = None,
    **fit_params: Any,
) -> PenaltySelection:
    """Fit a lasso, elastic net or ridge at many alphas, and choose one by cross-validation.

    A fold's fit has the same penalty for each unit of weight as the whole fit, and its own
    standard deviations. For least squares, all of it takes one pass over the rows.

    Parameters
    ----------
    estimator : LinearRegression, LogisticRegression, PoissonRegression or \
GeneralizedLinearRegression
        Gives every parameter but `alpha`. It is left as it is.
    X, y
        As in its `fit`.
    alphas : int or array, default=100
        The values, or how many: from the least that leaves every coefficient at zero down to a
        ten-thousandth of it, or to a hundredth where the columns outnumber the rows. They go
        further if that would leave a strong ridge. A pure ridge's begin where it is very strong.
    cv : int, default=5
        The number of random folds.
    fold : array of shape (n_rows,) or str, optional
        Each row's fold, in place of random ones. A stream needs it if its order changes between
        passes.
    rule : {"min", "1se"}, default="min"
        The alpha of least deviance, or the largest within one standard error of that.
    random_state : int, Generator or RandomState, optional
        Seeds the random folds.
    **fit_params
        For `fit`, such as `sample_weight` and `offset`. With `cluster`, random folds keep each
        cluster whole.

    Returns
    -------
    PenaltySelection
        With `best_`, a fitted model, `path_` and `table_`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastreg import LinearRegression, select_penalty
    >>> X = np.random.default_rng(0).normal(size=(200, 6))
    >>> lasso = LinearRegression(l1_ratio=1)
    >>> chosen = select_penalty(lasso, X[:, 1:], X[:, 0] + 3 * X[:, 1], rule="1se", random_state=0)
    >>> np.flatnonzero(chosen.best_.coef_)
    array([0])
    """
    if not isinstance(estimator, ElasticNetModel):
        raise TypeError(
            "estimator must be a LinearRegression, LogisticRegression, PoissonRegression or "
            f"GeneralizedLinearRegression, not {type(estimator).__name__}."
        )
    if estimator.cov_type != "nonrobust":
        raise ValueError(
            'A penalised fit has no standard errors, so leave cov_type at "nonrobust".'
        )
    check_choice("rule", rule, ("min", "1se"))
    alphas = _checked_alphas(alphas)
    model: Any = clone(estimator).set_params(alpha=1.0)
    inspect.signature(model.fit).bind(X, y, **fit_params)  # names an unknown argument
    roles, random = _roles(fit_params, cv, fold, random_state)
    data, layout, family = model._prepare(X, y, summary=model._fold_sums(random), **roles)
    data, n_folds = with_folds(data, random)
    n_alphas = alphas if isinstance(alphas, int) else len(alphas)
    check_memory(f"The path of {n_alphas:,} fits", 8 * n_alphas * layout.size, "Use fewer alphas.")

    with model._elastic_net_engine(data, layout, family, n_alphas * (n_folds + 1)) as engine:
        validate = partial(_cross_validate, model, engine, data, layout, n_folds, rule)
        best, paths, table = validate(alphas, family)
        fitter = best.fitter
        if model._likelier_family(best):  # deviances are comparable only under one θ
            family = model._solve_elastic_net(engine, data, layout, family).fitter.rows.family
            best, paths, table = validate(alphas, family)
            fitter, best = best.fitter, model._solve_elastic_net(engine, data, layout, family)
        model._publish_elastic_net(best)

    path = _public_path(Result(fitter, paths[0], 0))
    slopes = path[..., layout.schema.intercept :]
    _warn_of_path(fitter, paths, table)
    table["n_nonzero"] = np.array([np.count_nonzero(each) for each in slopes])
    return PenaltySelection(model, path, table)


def _cross_validate(
    model: Any,
    engine: Engine,
    data: Dataset,
    layout: Layout,
    n_folds: int,
    rule: str,
    alphas: int | Floats,
    family: Family,
) -> tuple[Result, list[Path], dict[str, Array]]:
    """The chosen fit, whose alpha the model gets; every training set's path; and the table."""
    fitter = Fitter(engine, data, layout, family, model._elastic_net_settings(layout), n_folds)
    values = _grid(fitter, alphas) if isinstance(alphas, int) else alphas
    paths = fitter.follow(values.tolist())
    deviance, stderr = _summarised(fitter.held_out_deviances(paths[1:]), fitter.fold_weights)
    least = int(deviance.argmin())
    place = least if rule == "min" else int(np.argmax(deviance <= (deviance + stderr)[least]))
    model.alpha = float(values[place])
    table = {"alpha": values, "deviance": deviance, "deviance_stderr": stderr}
    return Result(fitter, paths[0], place), paths, table


def _checked_alphas(alphas: Any) -> int | Floats:
    """A count, or distinct values in descending order."""
    if np.ndim(alphas) == 0:
        if not isinstance(alphas, Integral):
            raise TypeError(f"alphas must be a count or a list of values, not {alphas!r}.")
        check_integer("alphas", alphas)
        count, result = int(alphas), int(alphas)
    else:
        values = np.asarray(alphas, dtype=np.float64)
        if values.ndim != 1 or not len(values) or not (np.isfinite(values) & (values > 0)).all():
            raise ValueError("alphas must list one or more values, each finite and above 0.")
        count, result = len(values), np.unique(values)[::-1].copy()  # type: ignore[assignment]
    if count > MAX_ALPHAS:
        raise ValueError(f"There are {count:,} alphas; the limit is {MAX_ALPHAS:,}.")
    return result


def _roles(
    fit_params: dict[str, Any], cv: int, fold: Any, random_state: Any
) -> tuple[dict[str, Any], RandomFolds | None]:
    roles = dict(fit_params)
    roles["weights"], cluster = roles.pop("sample_weight", None), roles.pop("cluster", None)
    if fold is not None and cluster is not None:
        raise ValueError("fold gives the folds, so `cluster` would be ignored. Pass one of them.")
    if fold is not None:
        return roles | {"fold": fold}, None
    if not isinstance(cv, Integral):
        raise TypeError(f"cv must be the number of folds, not {cv!r}. Pass your own as `fold`.")
    check_integer("cv", cv, least=2)
    seed = int(generator_of(random_state).integers(1 << 63))
    return roles | {"fold": cluster}, RandomFolds(int(cv), seed)


def _grid(fitter: Fitter, count: int) -> Floats:
    """A ridge's alphas have other units than a lasso's, so each part of the penalty has a range."""
    largest, ridges = fitter.largest_alpha(), fitter.ridge_alphas()
    if fitter.is_y_constant or not (largest > 0 or len(ridges)):
        raise ValueError(
            "Every alpha gives the same fit: y is constant, or no column both varies and has a "
            "penalty_factor above 0."
        )
    width = fitter.layout.size / fitter.data.totals.n_rows
    share = _WIDE_RANGE if width > 1 else _RANGE
    if not largest:
        return np.geomspace(
            _STRONG_RIDGE * ridges.max() * max(width, 1), share * ridges.min(), count
        )
    end = min(largest, _WEAK_RIDGE * np.median(ridges)) if len(ridges) else largest
    return np.geomspace(largest, share * end, count)


def _summarised(deviances: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean over the folds, and its standard error."""
    mean = np.average(deviances, axis=0, weights=weights)
    with np.errstate(invalid="ignore", over="ignore"):
        variance = np.average((deviances - mean) ** 2, axis=0, weights=weights)
    if not np.isfinite(mean).any():
        raise ValueError(
            "At every alpha, some held-out rows get a mean outside the family's range. Choose a "
            "link that keeps it inside, such as the default."
        )
    return mean, np.sqrt(variance / (len(weights) - 1))


def _public_path(first: Result) -> Floats:
    params = first.fit({}).params()
    path = np.zeros((len(first.path.losses), *params.shape))
    for place, row in enumerate(path):
        params = replace(first, place=place).fit({}).params()
        row[params != 0] = params[params != 0]  # pages of zeros then take no memory
    return path


def _warn_of_path(fitter: Fitter, paths: list[Path], table: dict[str, Floats]) -> None:
    alphas, deviance, stderr = table.values()
    if any(each.any() for each in fitter.separated[1:]) and not fitter.separated[0].any():
        warn(
            "Without one of the folds, the columns that have no penalty predict some outcomes "
            "perfectly, so that fold's deviance is inflated. Give them a penalty_factor above 0.",
            SeparationWarning,
        )
    if (failed := ~np.all([path.converged for path in paths], axis=0)).any():
        warn(
            f"At {failed.sum()} alpha(s), from {alphas[failed.argmax()]:.3g} down, a fit did not "
            f"converge, so the path and its deviance may be off. {convergence_advice(fitter)}",
            ConvergenceWarning,
        )
    if n_invalid := np.count_nonzero(np.isinf(deviance)):
        warn(
            f"At {n_invalid} of the {len(alphas)} alphas, some held-out row gets a mean outside "
            "the family's range, so their deviance is infinite and they cannot be chosen. The "
            "default link keeps every mean inside."
        )
    earlier = deviance[max(len(alphas) - 2 - len(alphas) // 10, 0)]
    if deviance.argmin() == len(alphas) - 1 and earlier > deviance[-1] + _LEAST_GAIN * stderr[-1]:
        warn(
            f"The deviance is still falling at the smallest alpha, {alphas[-1]:.3g}, so a smaller "
            "one may be better. Pass `alphas` that go further."
        )
