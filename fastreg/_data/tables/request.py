"""The roles that a call gives beside X, and how they become a table that matches a schema."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from fastreg._data.columns.column import Column, NumpyColumn, as_array, as_column, to_native
from fastreg._data.columns.predictors import Predictors, is_frame, no_such_column
from fastreg._data.columns.records import Records, as_native
from fastreg._data.formula.computed import ComputedColumn, SummedColumn
from fastreg._data.formula.expression import Expression
from fastreg._data.tables.table import Table
from fastreg._data.terms.absorbed import no_such_position
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema
from fastreg._warnings import warn

# A vector has a number for each row, a key has labels in one or two columns, and a design has
# predictors of its own. The key "absorb" has any number of columns, and every pass reads it.
# The key "by" may name more than two.
ROLES = {
    "y": "vector",
    "weights": "vector",
    "offset": "vector",
    "trials": "vector",
    "absorb": "key",
    "cluster": "key",
    "group": "key",
    "by": "key",
    "fold": "key",
    "concomitant": "design",
    "outcomes": "design",
    "endogenous": "design",
    "instruments": "design",
}
DESIGN_ROLES = [role for role, kind in ROLES.items() if kind == "design"]
_TITLES = {role: role for role in ROLES} | {"weights": "sample_weight"}  # as users pass them


@dataclass(frozen=True)
class WholeOffset:
    """An offset that stands for a formula's too, whose columns X then need not have."""

    values: Any


@dataclass(frozen=True)
class Request:
    """What a call asks to read. Each role has parts: names of X's columns, or the values."""

    given: dict[str, tuple[Any, ...]]  # a part may also be a scalar, or a formula's `Expression`
    schema: Schema | None = None  # without one, every column is read as it is

    @classmethod
    def of(cls, schema: Schema | None = None, **roles: Any) -> Request:
        """Fill in what the fit was given by name, and insist on what it was given as values."""
        ordered = dict.fromkeys(ROLES) | roles
        from_formula = schema.formula_offset if schema else None
        if isinstance(ordered["offset"], WholeOffset):
            ordered["offset"], from_formula = ordered["offset"].values, None
        if schema is not None:
            for role in ("offset", *schema.designs):
                ordered[role] = schema.columns.get(role) if ordered[role] is None else ordered[role]
            if "offset" in schema.columns and ordered["offset"] is None:
                raise ValueError("The model was fitted with an offset, so pass `offset` here too.")
            if schema.absorbed and ordered["absorb"] is None:
                if None in schema.absorbed.columns:
                    raise ValueError(
                        "absorb was given as vectors of labels, so the model cannot find the "
                        "levels of other rows. Put the labels in X, and give absorb their columns' "
                        "names or positions. The effects are in absorbed_."
                    )
                ordered["absorb"] = schema.absorbed.columns
            for role in DESIGN_ROLES:
                if role in schema.designs and ordered[role] is None:
                    raise ValueError(f"The model was fitted with `{role}`, so pass it here too.")
                if role not in schema.designs and ordered[role] is not None:
                    raise ValueError(f"`{role}` was given, but the model was fitted without one.")
        given = {role: _parts(role, each) for role, each in ordered.items() if each is not None}
        return cls(given, schema).with_offset(from_formula)

    def with_offset(self, added: Expression | None) -> Request:
        """With a formula's offset as the last part of that role, whose parts add up."""
        if added is None:
            return self
        given = self.given | {"offset": (*self.given.get("offset", ()), added)}
        return Request({role: given[role] for role in ROLES if role in given}, self.schema)

    def names(self, role: str) -> tuple[str, ...] | None:
        """The columns of X that a role names, if it has nothing but names."""
        parts = self.given.get(role, (None,))
        return parts if all(isinstance(part, str) for part in parts) else None

    def named_columns(self) -> list[str]:
        """The columns of X that any role claims."""
        parts = list(chain(*self.given.values()))
        names = [part for part in parts if isinstance(part, str)]
        return names + [name for e in parts if isinstance(e, Expression) for name in e.columns]

    def values(self) -> list[tuple[str, Any]]:
        """The parts that have a value for each row, apart from X, each with its title."""
        pairs = ((role, part) for role, parts in self.given.items() for part in parts)
        return [(_TITLES[role], part) for role, part in pairs if _is_values(part)]

    def with_values(self, values: Iterator[Any]) -> Request:
        """The same, with others in place of its `values`."""
        given = {
            role: tuple(next(values) if _is_values(part) else part for part in parts)
            for role, parts in self.given.items()
        }
        return Request(given, self.schema)

    def require_names(self, kind: str) -> None:
        for title, part in self.values():
            if isinstance(part, list | tuple) and part and isinstance(part[0], str):
                raise ValueError(f"With {kind}, {title} must be the name of a column, not a list.")
            raise ValueError(
                f"With {kind}, {title} must be the name of a column: the order of the rows may "
                "change from pass to pass, so separate values cannot be matched to them."
            )

    def without_keys(self) -> Request:
        if self.schema is None or not self.schema.design.labelled:
            return self  # matched by position, the keys' columns would pass for predictors
        needed = [role for role in self.given if ROLES[role] != "key" or role == "absorb"]
        given = {role: self.given[role] for role in needed}
        return Request(given, self.schema)

    def columns(self, available: Sequence[str]) -> list[str]:
        """Which of a frame's columns are read."""
        if self.schema is None or not self.schema.design.labelled:
            return list(available)
        wanted = dict.fromkeys([*self.schema.design.inputs, *self.named_columns()])
        if absent := [name for name in wanted if name not in available]:
            raise ValueError(no_such_column("X", absent[0], available, None))
        return list(wanted)

    def open(self, X: Any) -> Table:
        if isinstance(X := as_native(X, "X"), Records) and self.schema is not None:
            if not self.schema.design.labelled:
                raise ValueError(
                    "X is made of dicts, but the model was fitted without named columns."
                )
            X = X.only(self.columns(X.columns))
        predictors = Predictors(X, "X")
        table = Table({"X": predictors})
        for role, parts in self.given.items():
            if ROLES[role] == "design" and not self.names(role):
                values = parts[0] if parts else np.empty((predictors.n_rows, 0))
                table.designs[role] = _design(values, role, predictors)
                continue
            columns = tuple(_vector(part, _TITLES[role], predictors) for part in parts)
            if ROLES[role] == "vector":
                table.vectors[role] = SummedColumn(columns, role) if columns[1:] else columns[0]
            elif ROLES[role] == "key":
                table.keys[role] = columns
            else:
                table.designs[role] = predictors
        if schema := self.schema:
            model = schema.estimator_name or "the model"
            for role, design in schema.all_designs.items():
                table.designs[role] = self._match(table.designs[role], design, model)
        return table

    def _match(self, predictors: Predictors, design: Design, model: str) -> Predictors:
        """By label where both have labels, and otherwise by position."""
        title = predictors.title
        if design.labelled and (predictors.labelled or not predictors.names):
            for name in design.inputs:
                predictors.column(name)
            return predictors
        found, fitted = predictors.headings, design.headings
        if found != fitted and sorted(found) == sorted(fitted):
            raise ValueError(
                f"{title} has the fit's columns in another order. Their names are not strings, so "
                "they are matched by position: put them in the same order."
            )
        names = predictors.names
        claimed = set(self.named_columns() if predictors.labelled else ())
        claimed = claimed and claimed.intersection(names)
        if len(names) - len(claimed) != len(design.inputs):
            raise ValueError(
                f"{title} has {len(names) - len(claimed)} features, but {model} is expecting "
                f"{len(design.inputs)} features as input."
            )
        if predictors.is_sparse and design.terms is not None:
            raise ValueError(f"{title} cannot be sparse: {model} has categoricals or a formula.")
        if predictors.labelled == design.labelled:
            return predictors
        has, had = ("does not have valid", "with") if design.labelled else ("has", "without")
        warn(f"{title} {has} feature names, but {model} was fitted {had} feature names")
        inputs = iter(design.inputs)
        names = [f"={name}" if name in claimed else next(inputs) for name in names]
        return Predictors(predictors.native, title, names)


def require_rows(n_rows: int, title: str, found: int) -> None:
    if found != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {n_rows} rows, but {title} has {found}."
        )


def _is_values(part: Any) -> bool:
    return not (np.isscalar(part) or isinstance(part, Expression))


def _parts(role: str, given: Any) -> tuple[Any, ...]:
    if role == "absorb":  # `Absorbed.of` has made them
        return tuple(given)
    if role == "by" and isinstance(given, tuple):  # names
        return given
    given = to_native(given)
    is_list = isinstance(given, list | tuple)
    if ROLES[role] == "design" and is_list and all(isinstance(name, str) for name in given):
        return tuple(given)
    if ROLES[role] != "key":
        return (given,)
    if is_list:
        if 1 <= len(given) <= 2 and all(hasattr(part, "__len__") for part in given):
            return tuple(map(to_native, given))  # names or vectors
        given = as_array(given)
    if len(getattr(given, "shape", ())) != 2:
        return (given,)
    if not 1 <= given.shape[1] <= 2:
        raise ValueError(f"{role} must have one or two columns, but has {given.shape[1]}.")
    if not is_frame(given):
        by_position = getattr(given, "iloc", given)  # an array, or a Dask frame
        return tuple(by_position[:, position] for position in range(given.shape[1]))
    frame = Predictors(given, role)
    return tuple(frame.column(name).native for name in frame.names)


def _vector(given: Any, title: str, predictors: Predictors) -> Column:
    if type(given) is np.ndarray and given.shape == (predictors.n_rows,):
        return NumpyColumn(given, title)
    if isinstance(given, str | Expression):
        if not predictors.labelled:
            raise ValueError(f"{title} names a column, but X is not a frame with named columns.")
        if isinstance(given, str):
            return predictors.column(given, title)
        return ComputedColumn.of(given, predictors.column, f"{title} ({given.code})")
    if title == "absorb" and isinstance(given, int):
        if predictors.is_sparse:
            raise ValueError("With sparse X, absorb must be vectors of labels, not positions.")
        if not 0 <= given < len(predictors.names):
            raise ValueError(no_such_position(given, len(predictors.names)))
        return predictors.column(predictors.names[given], title)
    if title != "y" and np.isscalar(given):
        given = np.broadcast_to(given, predictors.n_rows)
    elif sparse.issparse(given):
        raise TypeError(f"{title} must be dense, but is a sparse matrix.")
    elif not hasattr(given, "dtype") and not hasattr(given, "type") and not is_frame(given):
        given = as_array(given)
        if not given.ndim:
            raise ValueError(
                f"{title} should be a 1d array, or the name of a column as a string, "
                f"not {type(given.item()).__name__}."
            )
        is_short = given.ndim == 1 and 0 < len(given) < predictors.n_rows
        if is_short and all(name in predictors.names for name in given):
            raise ValueError(
                f"{title} takes a column's name alone: {str(given[0])!r}, not a list."
                + " Fit one outcome at a time." * (title == "y" and len(given) > 1)
            )
    if getattr(given, "shape", ())[1:] == (1,):
        if title == "y":
            warn(
                "A column-vector y was passed when a 1d array was expected. Please change the "
                "shape of y to (n_samples,), for example using ravel().",
                DataConversionWarning,
            )
        frame = Predictors(given, title)
        given = frame.column(frame.names[0]).native
    column = as_column(given, title)
    require_rows(predictors.n_rows, title, len(column))
    return column


def _design(given: Any, title: str, predictors: Predictors) -> Predictors:
    if not is_frame(given) and np.ndim(given) == 1:
        given = given.to_frame() if hasattr(given, "to_frame") else as_array(given)[:, None]
    design = Predictors(given, title)
    require_rows(predictors.n_rows, title, design.n_rows)
    return design
