"""The model behind a picture, and a sample of the rows to draw."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from fastreg._base import Model
from fastreg._data import (
    Block,
    Columns,
    Dataset,
    Factor,
    Predictors,
    Schema,
    Term,
    Variable,
    WholeOffset,
    read_more,
    recall,
    spread,
)
from fastreg._fit_by import GroupFits
from fastreg._inference.names import listing
from fastreg._instruments.columns import joined
from fastreg._instruments.mapped import mapped
from fastreg._outcomes.fitted import OutcomesFit
from fastreg._typing import Array, Floats
from fastreg.iv import IVRegression

Kind = TypeVar("Kind", bound=Model)

MOST_POINTS = 10_000
_HOLDERS = ("best_", "best_estimator_")  # where the result of a search keeps its model
_VECTORS = {"sample_weight": "weights"} | {
    name: name for name in ("group", "offset", "trials", "concomitant", "endogenous")
}


def fitted(
    model: Any, kind: type[Kind], wanted: str = "one of fastreg's models", most_outcomes: int = 1
) -> Kind:
    """The model itself, or the last step of a pipeline."""
    final = model[-1] if is_pipeline(model) else model
    if not isinstance(final, kind):
        inner = [f" Pass its {name}." for name in _HOLDERS if hasattr(final, name)]
        inner += [" Pass one group's model, fits[key]."] * isinstance(final, GroupFits)
        raise TypeError(f"This picture needs {wanted}, not {type(final).__name__}.{''.join(inner)}")
    final._check_fitted()
    if isinstance(final._fit, OutcomesFit) and not 1 < most_outcomes >= len(final._fit.names):
        shown = "one outcome" if most_outcomes == 1 else f"up to {most_outcomes} outcomes"
        raise ValueError(
            f"This picture shows {shown}, but the model has {len(final._fit.names):,}. Fit "
            "what you want to draw by itself."
        )
    return final


def is_pipeline(model: Any) -> bool:
    return isinstance(model, BaseEstimator) and hasattr(model, "steps")


def through(model: Any, method: Callable[..., Array]) -> Callable[..., Array]:
    """A method of a pipeline's last step, behind the earlier ones."""
    if is_pipeline(model) and len(model) > 1:
        return lambda X, **vectors: method(model[:-1].transform(X), **vectors)
    return method


def read(
    model: Any, X: Any, y: Any, vectors: dict[str, Any], schema: Schema | None = None
) -> Dataset:
    """The rows as the model sees them. `vectors` are keywords of its `fit`."""
    final = fitted(model, Model)
    parameters = inspect.signature(final.fit).parameters  # type: ignore[attr-defined]
    known = [name for name in _VECTORS if name in parameters]
    for name in vectors.keys() - known:
        raise TypeError(
            f"Unexpected argument {name!r}. The row vectors of {type(final).__name__} are "
            f"{', '.join(known)}."
        )
    if is_pipeline(model) and len(model) > 1:
        _refuse_names(y, vectors)
        X = model[:-1].transform(X)
    schema = schema or final._fit.schema
    given = {_VECTORS[name]: values for name, values in vectors.items()}
    given["group"] = recall(schema, X, "group", given.get("group"))
    if isinstance(final, IVRegression):
        given |= final._values(endogenous=given.pop("endogenous", None))
        data = read_more(final._fit.predicting, X, y, **given)
        data = replace(data, source=mapped(data.source, joined))
    else:
        data = read_more(schema, X, y, **given)
    if data.sample(MOST_POINTS).y is None:
        raise ValueError("This picture needs y: pass its values, or its column's name.")
    return data


def _refuse_names(y: Any, vectors: dict[str, Any]) -> None:
    if any(part is None or isinstance(part, str) for part in (y, *vectors.values())):
        raise ValueError("With a Pipeline, pass y and the other row vectors as values.")


def outcome_of(block: Block) -> Floats:
    """The number in y, or the share of the trials that succeeded."""
    y = np.asarray(block.y, dtype=np.float64)
    return y if block.trials is None else y / np.maximum(block.trials, 1)


@dataclass(frozen=True, eq=False)
class Points:
    """Some rows of positive weight, with the user's own numeric columns beside their terms."""

    data: Dataset
    block: Block
    variables: Sequence[Variable]
    values: dict[str, Floats]
    frame_library: Any = None  # where the model is a pipeline that was given a frame

    @classmethod
    def of(cls, model: Any, X: Any, y: Any, vectors: dict[str, Any]) -> Points:
        if fitted(model, Model)._fit.schema.absorbed:
            raise ValueError(
                "This picture cannot show a model with absorbed effects, since each level has a "
                "surface of its own. Use plot.residuals, plot.calibration or plot.coefficients."
            )
        points = (cls._of_pipeline if is_pipeline(model) else cls._of_model)(model, X, y, vectors)
        # A pipeline may fill in missing values, but their rows have no place in the picture.
        block, placed = points.block, np.isfinite(list(points.values.values())).all(axis=0)
        kept = np.flatnonzero(block.is_counted() & placed)
        if not all(np.isfinite(part).all() for part in (block.dense.to_array(), outcome_of(block))):
            points.data.refuse_non_finite()
        if not len(kept):
            raise ValueError(
                "No sampled row has a positive weight. Leave out those that have none."
            )
        values = {name: column[kept] for name, column in points.values.items()}
        return replace(points, block=block.take(kept), values=values)

    @classmethod
    def _of_model(cls, model: Any, X: Any, y: Any, vectors: dict[str, Any]) -> Points:
        schema = fitted(model, Model)._fit.schema
        numeric = [variable for variable in schema.variables if variable.levels is None]
        # A formula may hide a column inside a transform, so it is read as a further term.
        hidden = [variable.name for variable in numeric if variable.position is None]
        extended = schema
        if hidden:
            extra = tuple(Term(f"{name} itself", (Factor(name, name),)) for name in hidden)
            design = replace(schema.design, terms=(*(schema.design.terms or ()), *extra))
            extended = replace(schema, design=design)
        data = read(model, X, y, vectors, extended)
        block = data.sample(MOST_POINTS, keys=bool(data.totals.n_keys))
        dense, raw = np.hsplit(block.dense.to_array().astype(float), [len(schema.dense_names)])
        values = dict(zip(hidden, raw.T, strict=True))
        sparse = block.sparse.to_scipy().tocsc() if block.sparse else None
        for variable in numeric:
            if variable.position is not None and variable.position < dense.shape[1]:
                values[variable.name] = dense[:, variable.position]
            elif variable.position is not None and sparse is not None:
                column = sparse[:, [variable.position - dense.shape[1]]]
                values[variable.name] = column.toarray().ravel()
        values = {variable.name: values[variable.name] for variable in numeric}
        return cls(data, replace(block, dense=Columns.of(dense)), schema.variables, values)

    @classmethod
    def _of_pipeline(cls, model: Any, X: Any, y: Any, vectors: dict[str, Any]) -> Points:
        _refuse_names(y, vectors)
        columns = Predictors(X, "X")
        rows = spread(columns.n_rows, MOST_POINTS)
        y, *parts = (_safe_indexing(part, rows) for part in (y, *vectors.values()))
        X = _safe_indexing(columns.native, rows)
        data = read(model, X, y, dict(zip(vectors, parts, strict=True)))
        rows = rows[np.isfinite(data.scatter(np.zeros(data.source.n_rows)))]
        frame = nw.from_native(X, eager_only=True) if columns.labelled else None
        values, held = {}, {}
        for name in columns.names:
            try:
                values[name] = columns.column(name).numbers(rows).astype(float)
            except ValueError:  # text, which an earlier step encodes
                if frame is None:
                    raise
                held[name] = (frame[name].drop_nulls().mode().sort()[0],)
        block = data.sample(MOST_POINTS, keys=bool(data.totals.n_keys))
        variables = [Variable(name, held.get(name)) for name in columns.names]
        library = None if frame is None else nw.get_native_namespace(frame)
        return cls(data, block, variables, values, library)

    def choose(self, given: Sequence[str | int] | None, count: int, argument: str) -> list[str]:
        """Numeric columns by name or by position in X. By default, the first ones."""
        names = [variable.name for variable in self.variables]
        given = [given] if isinstance(given, str | int) else given
        chosen = list(self.values)[:count] if given is None else list(given)
        chosen = [names[c] if c in range(len(names)) else c for c in chosen]  # type: ignore[index]
        if len(set(chosen)) != count or len(chosen) != count or set(chosen) - self.values.keys():
            asked = "" if given is None else f", but {argument} gives {list(given)}"
            numeric = listing(list(self.values)) or "none"
            raise ValueError(
                f"This picture needs {count} numeric column(s). X has {numeric}{asked}."
            )
        return [str(name) for name in chosen]

    def on_grid(self, method: Callable[..., Array], grid: dict[str, Floats], among: Any) -> Array:
        """Predict along some columns, with the others at their means `among` the points.

        Categoricals are at their reference level, or behind a pipeline at their commonest.
        """
        n_rows = len(next(iter(grid.values())))
        columns: dict[str, Array] = {}
        for variable in self.variables:
            if variable.levels is not None:
                columns[variable.name] = np.full(n_rows, variable.levels[0], dtype=object)
            else:
                typical = np.full(n_rows, self.values[variable.name][among].mean())
                columns[variable.name] = grid.get(variable.name, typical)
        X: Any = np.column_stack(list(columns.values()))
        if self.frame_library is not None:
            lists = {name: column.tolist() for name, column in columns.items()}
            X = nw.from_dict(lists, backend=self.frame_library).to_native()
        arguments = {}
        if self.block.offset is not None:
            arguments["offset"] = WholeOffset(self._offset_on_grid(grid, columns, among))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            return np.asarray(method(X, **arguments))

    def _offset_on_grid(
        self, grid: dict[str, Floats], columns: dict[str, Array], among: Any
    ) -> Any:
        """Its mean; but a formula's offset moves with the axes that it is made of."""
        offset, written = np.asarray(self.block.offset), self.data.schema.formula_offset
        if written is None or grid.keys().isdisjoint(written.columns):
            return offset[among].mean()
        if others := [name for name in written.columns if name not in self.values]:
            raise ValueError(
                f"The formula's offset mixes an axis of this picture with {listing(others)}, which "
                "is not a numeric predictor. Choose other axes, or pass that part as `offset`."
            )
        at_points, on_grid = (
            written.evaluate(cast("Any", own).get)[0] for own in (self.values, columns)
        )
        return on_grid + (offset - at_points)[among].mean()
