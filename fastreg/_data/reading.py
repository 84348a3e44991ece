"""Read more rows in the form that a fit's schema describes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data.block import Source
from fastreg._data.columns.column import chunks
from fastreg._data.columns.labels import Labels
from fastreg._data.columns.records import as_native
from fastreg._data.dataset import Dataset
from fastreg._data.formula.expression import Expression
from fastreg._data.readers.base import MemoryReader, Reader, RowFunction
from fastreg._data.readers.graphs import is_dask
from fastreg._data.readers.partitions import PartitionReader
from fastreg._data.readers.stream import Batches, BatchReader
from fastreg._data.tables import ROLES, Request
from fastreg._data.terms.design import Design
from fastreg._data.terms.draft import Draft
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array
from fastreg._warnings import warn


def reader_of(X: Any, on_rows: Callable[[int], None] | None = None) -> Reader:
    if type(X) is np.ndarray:
        return MemoryReader(X)
    if isinstance(X, Reader):  # a new one would start `Batches` again
        return X
    X = as_native(X, "X")
    if isinstance(X, Batches):
        return BatchReader(X, on_rows)
    if is_polars_lazyframe(X):
        from fastreg._data.readers.query import QueryReader

        return QueryReader(X, on_rows)
    return PartitionReader(X) if is_dask(X) else MemoryReader(X)


def map_rows(
    schema: Schema,
    X: Any,
    function: Callable[[Source], Array],
    names: Sequence[str],
    *,
    key_labels: Mapping[str, tuple[Labels, ...]] | None = None,
    **roles: Any,
) -> Any:
    """A value, or a row of values called `names`, for each row of X. Lazy where X is.

    `function` raises `NonFinite` to have the value at fault found and reported.
    """
    request = Request.of(schema, **roles)
    keyed = replace(schema, key_labels=key_labels) if key_labels else schema
    return reader_of(X).map_rows(request, RowFunction(keyed, function, names, "y" in roles))


def read_more(
    schema: Schema, X: Any, y: Any = None, *, new_classes: bool = False, **roles: Any
) -> Dataset:
    """More rows in a fit's form. A formula's response, and named counts, are read if present.

    With `new_classes`, a label that the fit did not see gets a code after those of its classes.
    """
    roles["y"] = recall(schema, X, "y", y)
    roles["trials"] = recall(schema, X, "trials", roles.get("trials"))

    def read(weights: Any) -> Dataset:
        reads_as = schema if roles["trials"] is None else replace(schema, has_labels=False)
        request = Request.of(schema, **roles | {"weights": weights})
        survey, source_of = reader_of(X).survey(request, reads_as)
        survey.require_rows(schema)
        if new_classes and (known := reads_as.class_labels):
            reads_as = replace(schema, classes=known.extended(survey.classes()).values)
        data = Dataset.of(survey, source_of, reads_as)
        return Dataset(schema, data.source, data.totals)

    if roles.get("weights") is not None or (name := recall(schema, X, "weights")) is None:
        return read(roles.get("weights"))
    try:
        return read(name)
    except ValueError as error:
        data = read(None)  # raises unless the weights were at fault
        warn(f"The fit's weights, {name!r}, are unusable, so each row counts once. {error}")
        return data


def recall(schema: Schema, X: Any, role: str, given: Any = None) -> Any:
    """What the call gave for a role; or else the columns that the fit used, if X has them."""
    known = schema.formula_response if role == "y" else schema.columns.get(role)
    if known is None:
        return given
    if given is not None:
        return choose_response(given, known) if role == "y" else given
    needed = known.columns if isinstance(known, Expression) else [known]
    return known if set(needed) <= set(reader_of(X).names() or ()) else None


def choose_response(y: Any, from_formula: str | Expression) -> Any:
    """Values may stand in for a plain response, because scikit-learn's splitters pass them."""
    if y is None:
        return from_formula
    if isinstance(from_formula, Expression) or (isinstance(y, str) and y != from_formula):
        name = from_formula.code if isinstance(from_formula, Expression) else from_formula
        raise ValueError(f"The formula's response is {name}, so y must be left out.")
    return y


def labels_of(
    schema: Schema, X: Any, **roles: Any
) -> tuple[dict[str, Labels], dict[str, tuple[Labels, ...]]]:
    """The levels that X has, if new ones are allowed; and the labels of any keys among `roles`."""
    design, request = schema.design, Request.of(schema, **roles)
    has_levels = design.levels and schema.unknown_levels == "prior"
    if not (has_levels or any(ROLES[role] == "key" for role in request.given)):
        return {}, {}
    surveyed = Schema(Draft.continuing(design) if has_levels else design, missing=schema.missing)
    survey, _ = reader_of(X).survey(request, surveyed)
    return (survey.labels("X"), survey.key_labels()) if survey.n_kept else ({}, {})


def numeric_schema(X: Any, estimator_name: str) -> Schema:
    """The schema of X's columns, which must all be numbers. Lazy rows are left unread."""
    reader = reader_of(X)
    table = reader.head(Request({}))
    predictors = table.predictors
    shape = table.n_rows, len(predictors.names)
    if not shape[1] or (reader.in_memory and not shape[0]):
        raise ValueError(
            f"Found array with 0 {'sample' if shape[1] else 'feature'}(s) (shape={shape}) while a "
            "minimum of 1 is required."
        )
    for name in Draft.of(predictors, predictors.names, {}).levels:
        raise ValueError(
            f"X (column {name!r}) has labels, which have no powers. Leave it out, or give the "
            "model `degree`, which expands the numeric columns alone."
        )
    design = Design(predictors.names, predictors.labelled, headings=predictors.headings)
    schema = Schema(design, estimator_name=estimator_name)
    for rows in chunks(table.n_rows) if reader.in_memory else ():
        table.refuse_non_finite_inputs(schema, rows)
    return schema


def require_finite(schema: Schema, X: Any) -> None:
    """Raise unless X, in memory, has the schema's columns and only finite numbers in them."""
    table = Request({}, schema).open(X)
    for rows in chunks(table.n_rows):
        table.refuse_non_finite_inputs(schema, rows)
