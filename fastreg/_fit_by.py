"""One regression for each group of rows."""

import os
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from fastreg._base import NoInferenceError
from fastreg._data import Dataset, map_rows
from fastreg._engine import Engine, Runtime
from fastreg._grouped.fitted import GroupedFit, Status
from fastreg._grouped.keys import names_in, roles_of
from fastreg._grouped.prediction import Predictor
from fastreg._grouped.report import FAILURES, warning_of
from fastreg._grouped.robust import standard_errors
from fastreg._grouped.single import fit_of_group
from fastreg._grouped.training import fit_groups
from fastreg._inference import Report, ReportTable, Summary, covariance
from fastreg._inference.estimability import rank_warnings
from fastreg._mean_base import Classifier
from fastreg._outcomes.reading import as_outcomes
from fastreg._parameters import check_choice
from fastreg._solvers.glm import deviance
from fastreg._storage import save
from fastreg._typing import Array, Floats, Mask
from fastreg._warnings import warn
from fastreg.glm import GeneralizedLinearRegression
from fastreg.linear import LinearRegression
from fastreg.logistic import LogisticRegression
from fastreg.poisson import PoissonRegression

_ESTIMATORS = LinearRegression, LogisticRegression, PoissonRegression, GeneralizedLinearRegression
_ROLES = {"sample_weight": "weights", "offset": "offset", "cluster": "cluster", "trials": "trials"}
_LOOP = "Fit the groups one by one."


def fit_by(estimator: Any, X: Any, y: Any = None, *, by: Any, **fit_params: Any) -> "GroupFits":
    """Fit a model to each group of rows. All the groups share each pass over the data.

    Parameters
    ----------
    estimator : estimator
        A `LinearRegression`, `LogisticRegression`, `PoissonRegression` or
        `GeneralizedLinearRegression`. It is left as it is.
    X, y
        As in its `fit`. The rows may come in any order.
    by : str, list of str, or array of shape (n_rows,)
        A column of X, up to four of them, or each row's label, of any type.
    **fit_params
        `sample_weight`, `offset`, `trials` and `cluster`, as in its `fit`.

    Returns
    -------
    GroupFits
        With `keys_`, sorted, and a row for each in `params_`, `stderr_`, `n_obs_` and `converged_`.
        `[key]` is one group's fitted estimator. A group that cannot be fitted gets NaN, and all
        such share one warning.

    Examples
    --------
    >>> from fastreg import LinearRegression, fit_by
    >>> X, y = [[0], [1], [2], [0], [1], [2]], [1, 3, 5, 9, 8, 7]
    >>> fits = fit_by(LinearRegression(), X, y, by=["a", "a", "a", "b", "b", "b"])
    >>> fits.params_.round(3).tolist()
    [[1.0, 2.0], [9.0, -1.0]]
    """
    _check_estimator(estimator)
    has_trials = not isinstance(estimator, LinearRegression | PoissonRegression)
    for name in fit_params:
        if name not in _ROLES or (name == "trials" and not has_trials):
            raise TypeError(f"{type(estimator).__name__}.fit has no argument {name!r}.")
    names, roles = names_in(by, X), {_ROLES[name]: each for name, each in fit_params.items()}
    if isinstance(estimator, LinearRegression):
        X, outcomes = as_outcomes(X, y)
        if outcomes:
            raise ValueError("fit_by takes one outcome. Call it for each.")
    data, layout, family = estimator._prepare(X, y, **roles, **roles_of(by, names))
    if data.schema.classes is not None and len(data.schema.classes) > 2:
        raise ValueError(f"fit_by needs two classes, but y has {len(data.schema.classes)}. {_LOOP}")
    if len(data.totals.n_keys.get("cluster", ())) > 1:
        raise ValueError(f"fit_by cannot cluster on two columns. {_LOOP}")
    fit = fit_groups(estimator._runtime, data, layout, family, estimator._parameters(), names)
    fits = GroupFits(type(estimator), fit)
    understated = np.zeros(len(fits), dtype=bool) if estimator.alpha else fits._errors[1]
    if warning := warning_of(fit, understated, fit.groups.absent(data.uncounted_keys)):
        warn(warning)
    return fits


def _check_estimator(estimator: Any) -> None:
    if not isinstance(estimator, _ESTIMATORS):
        kinds = ", ".join(kind.__name__ for kind in _ESTIMATORS)
        given = "a class" if isinstance(estimator, type) else f"a {type(estimator).__name__}"
        raise TypeError(f"fit_by takes an instance of one of {kinds}; not {given}.")
    estimator._newton_limits()
    class_weight = estimator._class_weight
    refusals = {
        "absorbed effects. Write them as categorical terms": estimator._absorbs,
        "l1_ratio, standardize or penalty_factor. It takes a plain ridge alpha": (
            estimator._is_elastic_net
        ),
        "firth=True. For small or separated groups, set alpha above 0": getattr(
            estimator, "firth", False
        ),
        'class_weight="balanced", which would differ by group. Give a dict': isinstance(
            class_weight, str
        ),
        'cov_type="HAC". Use "HC0" to "HC3", or "cluster"': estimator.cov_type == "HAC",
    }
    for text, applies in refusals.items():
        if applies:
            raise ValueError(f"fit_by does not support {text}, or fit the groups one by one.")


class GroupFits(Report):
    """The result of `fit_by`. `[key]` is a group's fitted estimator, and iteration gives the keys.

    Attributes
    ----------
    keys_ : ndarray of shape (n_groups,)
        Sorted. They are tuples where `by` has several columns.
    params_, stderr_ : ndarray of shape (n_groups, n_params)
        NaN for a group that could not be fitted. A term that a group lacks, or that is aliased in
        it, has coefficient 0 and standard error NaN. A penalised fit has no `stderr_`.
    param_names_ : ndarray of shape (n_params,)
    n_obs_, converged_ : ndarray of shape (n_groups,)
    n_dropped_ : int
        The incomplete rows of all the groups. If there are any, that of `[key]` is None.
    """

    def __init__(self, kind: type, fit: GroupedFit) -> None:
        self._kind, self._fit = kind, fit
        self.keys_: Array = fit.groups.keys()
        self.params_: Floats = fit.params()
        self.param_names_: Array = fit.layout.names()
        is_whole = bool((fit.n_obs % 1 == 0).all() and fit.n_obs.max() < 2**53)
        self.n_obs_: Array = fit.n_obs.astype(np.int64 if is_whole else np.float64)
        self.converged_: Mask = fit.status == Status.CONVERGED
        self.n_dropped_: int = fit.n_dropped

    @property
    def stderr_(self) -> Floats:
        """The standard errors, of the estimator's `cov_type`."""
        if self._fit.parameters["alpha"]:
            raise NoInferenceError(
                "There is no stderr_: a penalty biases the coefficients. Set alpha=0 to have them."
            )
        return self._errors[0]

    def __len__(self) -> int:
        return len(self.keys_)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys_)

    def __contains__(self, key: Any) -> bool:
        try:
            self._fit.groups.position(key)
        except KeyError:
            return False
        return True

    def __getitem__(self, key: Any) -> Any:
        """The estimator that the group's own rows would give. ValueError if it has no fit."""
        group = self._fit.groups.position(key)
        if failure := FAILURES.get(int(self._fit.status[group])):
            raise ValueError(f"The group {key!r} could not be fitted, as {failure[0]}.")
        return _estimator_of(self._kind, self._fit, group)

    def __repr__(self) -> str:
        return (
            f"<{self._kind.__name__} for each of {len(self):,} groups: "
            f"{len(self.param_names_):,} coefficients, {self.converged_.sum():,} converged>"
        )

    def predict(self, X: Any, *, by: Any = None, offset: Any = None) -> Any:
        """Predict each row as its group's estimator does: the mean of y, or the likeliest class.

        Parameters
        ----------
        X, offset
            As in the estimator's `predict`.
        by : str, list of str, or array of shape (n_rows,), optional
            The columns that the fit used, by default. Needed if the fit was given the labels.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN where the group could not be fitted, or None among classes that are text. A
            LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        kind = "class" if issubclass(self._kind, Classifier) else "mean"
        return self._predict(kind, X, ["prediction"], by, offset)

    def predict_proba(self, X: Any, *, by: Any = None, offset: Any = None) -> Any:
        """The probability of each class, for `LogisticRegression`.

        Parameters
        ----------
        X, by, offset
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains a column `proba_<class>` for each class instead.
        """
        if not issubclass(self._kind, Classifier):
            raise ValueError(f"{self._kind.__name__} has no classes: use predict.")
        classes = self._fit.layout.schema.classes
        names = [f"proba_{label}" for label in ((0, 1) if classes is None else classes)]
        return self._predict("probabilities", X, names, by, offset)

    def to_frame(self, library: str = "pandas") -> Any:
        """A row for each group: its key, coefficients, their errors, `n_obs` and `converged`.

        Parameters
        ----------
        library : {"pandas", "polars"}, default="pandas"

        Returns
        -------
        DataFrame
            The error of the coefficient `x` is `stderr_x`. A name that is taken gains a "_".
        """
        check_choice("library", library, ("pandas", "polars"))
        columns = self._columns()
        for name, values in columns.items():
            if library == "polars" and values.dtype.str[1:] in ("M8[s]", "m8[s]"):
                values = values.astype(values.dtype.str.replace("[s]", "[ms]"))  # its coarsest
            columns[name] = values.tolist() if values.dtype == object else values.copy()
        return import_module(library).DataFrame(columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fits to a file that `fastreg.load` reads.

        Parameters
        ----------
        path : str or path-like
            Used as it is. The customary suffix is ".fastreg".
        """
        save(self, path)

    @cached_property
    def _errors(self) -> tuple[Floats, Mask]:
        with np.errstate(all="ignore"):
            return standard_errors(self._fit)

    def _columns(self) -> dict[str, Any]:
        keys, names = self._fit.groups.columns(), self.param_names_.tolist()
        titles = self._fit.by or ["group", "group_2"][: len(keys)]
        pairs = [*zip(titles, keys, strict=True), *zip(names, self.params_.T, strict=True)]
        if not self._fit.parameters["alpha"]:
            pairs += zip([f"stderr_{name}" for name in names], self.stderr_.T, strict=True)
        columns: dict[str, Any] = {}
        for name, values in [*pairs, ("n_obs", self.n_obs_), ("converged", self.converged_)]:
            while name in columns:
                name += "_"
            columns[name] = values
        return columns

    def _shown(self) -> Summary:
        keys = self._fit.groups.columns()
        names = [", ".join(map(str, key)) for key in zip(*keys, strict=True)]
        # By position, since a column's key chooses its rounding.
        results = dict(enumerate(list(self._columns().items())[len(keys) :]))
        columns = {str(place): values for place, (_, values) in results.items()}
        headings = {str(place): name for place, (name, _) in results.items()}
        return Summary("", {}, [ReportTable(names, columns, headings=headings)])

    def _predict(self, kind: str, X: Any, names: list[str], by: Any, offset: Any) -> Any:
        fit = self._fit
        if by is None and fit.by is None:
            raise ValueError("The fit was given the groups' labels, so pass `by` here too.")
        roles = roles_of(by, fit.by if by is None else names_in(by, X))
        runtime = Runtime(*(fit.parameters[field.name] for field in fields(Runtime)))
        function = Predictor(fit, runtime, kind)
        return map_rows(fit.layout.schema, X, function, names, offset=offset, **roles)


def _estimator_of(kind: type, fits: GroupedFit, group: int) -> Any:
    model, fit = kind(**fits.parameters), fit_of_group(fits, group)
    no_rows: Any = None
    data, rows = Dataset(fit.schema, no_rows, fit.totals), slice(group, group + 1)
    params = np.ravel(fit.params())
    draft, warnings = model._draft(fit, data, Engine(fits.backend, 1), params), rank_warnings(fit)
    draft.n_obs_, draft.aliased_, df = fit.n_obs, list(fit.aliased), float(fits.df_resid(rows)[0])
    if fits.n_dropped:  # they are not counted by group
        vars(draft)["n_dropped_"] = None
    draft.converged_, n_iter = bool(fits.status[group] == Status.CONVERGED), fits.n_iter[rows]
    draft.n_iter_ = n_iter.copy() if isinstance(model, Classifier) else int(n_iter[0])
    if not fit.is_penalised:
        draft._fit, draft.cov_, draft.stderr_, more = covariance.errors_of(fit)
        draft.df_resid_, warnings = fit.df_resid, warnings + more
        if fits.meat is not None and np.isnan(fits.meat[group]).any():
            draft.cov_ += np.inf  # nothing bounds it, and NaN would mark an aliased term
    if isinstance(model, LinearRegression):
        draft._complete_least_squares(df if fit.is_penalised else fit.df_resid)
    else:
        draft.separated_, draft.deviance_ = [], deviance(fit.totals, fit.loss)
        draft.null_deviance_ = deviance(fit.totals, float(fits.null_loss[group]))
        warnings += draft._complete()
        if isinstance(model, GeneralizedLinearRegression):
            draft.dispersion_ = float(fits.dispersion(rows)[0])
    # `fit_by` has warned already, so these are only for the summary.
    texts = tuple(f"{type(warning).__name__}: {warning}" for warning in warnings)
    draft._fit = replace(draft._fit, warnings=texts)
    return model._publish(draft)
