"""The coefficients of several models, side by side."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._base import Model
from fastreg._inference import Report, ReportTable, Summary
from fastreg._inference.names import Names, as_names, response_name, spelling
from fastreg._inference.table import WithError
from fastreg._outcomes_base import ManyOutcomesModel

_FOOTER = """response model absorbed n_obs r2 r2_adj r2_within log_likelihood aic bic alpha cov_type
n_clusters""".split()


@dataclass(frozen=True, eq=False)
class _Column:
    label: str
    estimates: dict[str, float | WithError]
    statistics: dict[str, Any]
    remarks: Sequence[str]  # the notes and warnings of its summary
    references: dict[str, str]  # the first level of each categorical


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Report):
    """The result of `compare`. It prints and exports as a summary does.

    Its frame has the columns `name`, and `estimate_<label>` and `stderr_<label>` for each model.
    They are NaN where the model lacks that coefficient.
    """

    _models: Sequence[_Column]

    def _names(self) -> list[str]:
        return [*dict.fromkeys(name for model in self._models for name in model.estimates)]

    def _columns(self) -> Mapping[str, Any]:
        columns: dict[str, Any] = {"name": (names := self._names())}
        for model in self._models:
            found = (model.estimates.get(name, math.nan) for name in names)
            pairs = [each if isinstance(each, WithError) else (each, math.nan) for each in found]
            for key, values in zip(WithError._fields, np.reshape(pairs, (-1, 2)).T, strict=True):
                columns[f"{key}_{model.label}"] = values
        return columns

    def _shown(self) -> Summary:
        names, models = self._names(), self._models
        # By position, since a column's key chooses its rounding.
        columns = {str(k): [*map(model.estimates.get, names)] for k, model in enumerate(models)}
        headings = {str(k): model.label for k, model in enumerate(models)}
        footer = {key: [model.statistics.get(key) for model in models] for key in _FOOTER}
        footer = {key: row for key, row in footer.items() if any(x is not None for x in row)}
        if len({*footer["model"]}) == 1:
            del footer["model"]
        has_errors = any(isinstance(each, WithError) for c in columns.values() for each in c)
        notes = ["Standard errors are in parentheses."] * has_errors
        table = ReportTable(names, columns, headings=headings, footer=footer)
        return Summary("", {}, [table], [*notes, *self._remarks()])

    def _remarks(self) -> Iterator[str]:
        models = self._models
        for text in dict.fromkeys(text for model in models for text in model.remarks):
            labels = [model.label for model in models if text in model.remarks]
            yield text if len(labels) == len(models) else f"Model {', '.join(labels)}: {text}"
        for name in dict.fromkeys(name for model in models for name in model.references):
            if len({model.references[name] for model in models if name in model.references}) > 1:
                yield f"The models have different reference levels of {name}."


def compare(models: Any, *, terms: Any = None) -> Comparison:
    """A table with a column of coefficients and standard errors for each model.

    Parameters
    ----------
    models : list or dict of fitted estimators
        A dict's keys head the columns. Each of a model's many outcomes gets a column.
    terms : str or list of str, optional
        Show only these coefficients, terms or variables, of the models that have them.

    Returns
    -------
    Comparison
        It prints, and has `to_frame`, `to_markdown` and `to_latex`.

    Examples
    --------
    >>> from fastreg import LinearRegression, compare
    >>> X, y = [[0], [1], [2], [3]], [1, 3, 4, 8]
    >>> line, ridge = LinearRegression().fit(X, y), LinearRegression(alpha=5).fit(X, y)
    >>> compare({"line": line, "ridge": ridge}, terms="x0").to_frame().round(3)
      name  estimate_line  stderr_line  estimate_ridge  stderr_ridge
    0   x0            2.2        0.424             1.1           NaN
    """
    labelled = list(_labelled(models))
    if len({label for label, _ in labelled}) < len(labelled):
        raise ValueError("The models' labels must differ as text.")
    shown = _positions([model for _, model in labelled], terms)
    columns = [_column(*each, own) for each, own in zip(labelled, shown, strict=True)]
    return Comparison(_respelled(columns))


def _labelled(models: Any) -> Iterator[tuple[str, Model]]:
    if not isinstance(models, Mapping | list | tuple):
        raise TypeError(f"models must be a list or a dict, not {type(models).__name__}.")
    if not models:
        raise ValueError("models is empty.")
    for label, model in models.items() if isinstance(models, Mapping) else enumerate(models, 1):
        if not isinstance(model, Model):
            raise TypeError(f"Model {label} is {type(model).__name__}, not a fastreg regression.")
        model._check_fitted()
        if isinstance(model, ManyOutcomesModel) and model._outcomes:
            titles = (f"{label}: {name}" for name in model._outcomes.names)
            yield from zip(titles, model._by_outcome(), strict=True)
        else:
            yield str(label), model


def _positions(models: Sequence[Model], terms: Any) -> list[Sequence[int]]:
    if terms is None:
        return [range(len(model.param_names_)) for model in models]
    indexes = [Names(model._fit.layout) for model in models]
    positions: list[list[int]] = [[] for _ in models]
    for name in as_names(terms):
        found = [names.search(name) for names in indexes]
        if not any(found):
            raise ValueError(f"{name!r} is neither a coefficient nor a term of any of the models.")
        positions = [known + more for known, more in zip(positions, found, strict=True)]
    return [*positions]


def _column(label: str, model: Model, positions: Sequence[int]) -> _Column:
    summary: Summary = model.summary()  # type: ignore[attr-defined]
    schema, estimates = model._fit.schema, dict[str, float | WithError]()
    for table in summary.tables[: len(model._row_titles())]:
        values, errors = table.columns["estimate"], table.columns.get("stderr")
        for position in positions:
            name = f"{table.title}: " * bool(table.title) + table.names[position]
            value = values[position]
            estimates[name] = value if errors is None else WithError(value, errors[position])
    statistics = summary.statistics | {"model": summary.title, "response": response_name(schema)}
    if schema.absorbed:
        statistics["absorbed"] = list(schema.absorbed.factors)
    references = {name: levels.names()[0] for name, levels in schema.design.levels.items()}
    return _Column(label, estimates, statistics, [*summary.notes, *summary.warnings], references)


def _respelled(columns: Sequence[_Column]) -> list[_Column]:
    """With the first model's spelling of each coefficient, so that a:b and b:a share a row."""
    first: dict[tuple[str, ...], str] = {}
    result = []
    for column in columns:
        estimates = {first.setdefault(spelling(n), n): each for n, each in column.estimates.items()}
        is_distinct = len(estimates) == len(column.estimates)
        result.append(replace(column, estimates=estimates) if is_distinct else column)
    return result
