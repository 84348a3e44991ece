"""Tell many outcomes from one, and read them as the design "outcomes".

The first of them is also passed as y, which every fit's reader needs.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_index
from scipy import sparse

from fastreg._data import (
    Batches,
    Dataset,
    Design,
    Numbered,
    Predictors,
    Schema,
    read_more,
    to_native,
)
from fastreg._data.columns.column import as_array
from fastreg._data.columns.predictors import is_frame
from fastreg._data.readers.stream import BatchReader
from fastreg._data.tables import Request, Table
from fastreg._inference.names import listing

ROLE = "outcomes"


def as_outcomes(X: Any, y: Any) -> tuple[Any, dict[str, Any] | None]:
    """X, to be read in place of the one given; and the roles of y, if it has several columns."""
    if is_pandas_index(y) and len(y) > 1 and isinstance(y[0], str):  # some of a frame's `columns`
        y = list(y)
    if y is None and isinstance(X, Batches):
        X, first = _with_first_batch(X)
        if isinstance(first, list) and first and hasattr(first[0], "shape"):
            first = tuple(first)
        if isinstance(first, tuple) and len(first) == 2 and _matrix(first[1]) is not None:
            return _PairReader(X), {"y": None, ROLE: []}
    elif isinstance(y, list | tuple) and len(y) > 1 and all(isinstance(each, str) for each in y):
        if not _can_name_columns(X, y):
            return X, None  # a vector of text, which has its own error
        if len(set(y)) < len(y):
            raise ValueError(f"y names {next(n for n in y if y.count(n) > 1)!r} more than once.")
        return X, {"y": y[0], ROLE: list(y)}
    elif (matrix := _matrix(y)) is not None:
        return X, {"y": _first_column(matrix), ROLE: matrix}
    return X, None


def without_outcomes(schema: Schema) -> Schema:
    """The schema of one outcome's fit."""
    designs, columns = (
        {role: value for role, value in part.items() if role != ROLE}
        for part in (schema.designs, schema.columns)
    )
    return replace(schema, designs=designs, columns=columns)


def read_outcomes(
    schema: Schema, names: Sequence[str], labelled: bool, X: Any, y: Any, **roles: Any
) -> Dataset:
    """More rows of a fit's outcomes."""
    schema, X, given = outcome_roles(schema, names, labelled, X, y)
    return read_more(schema, X, **given, **roles)


def outcome_roles(
    schema: Schema, names: Sequence[str], labelled: bool, X: Any, y: Any
) -> tuple[Schema, Any, dict[str, Any]]:
    """How to read them: matched by label where both have labels, and otherwise by position."""
    X, given = as_outcomes(X, y)
    if given is None and y is None and labelled:
        X, given = as_outcomes(X, list(names))
    if given is None:
        raise ValueError(f"The model has {len(names)} outcomes, so y needs a column for each.")
    matrix = X._first[1] if isinstance(X, _PairReader) else given[ROLE]
    columns = getattr(
        matrix, "column_names" if hasattr(type(matrix), "column_names") else "columns", ()
    )
    found = tuple(matrix if isinstance(given["y"], str) else columns)
    if (count := len(found) or np.shape(matrix)[1]) != len(names):
        raise ValueError(f"The model has {len(names)} outcomes, but y has {count}.")
    if not (found and isinstance(found[0], str)):
        design = Design(Numbered(count), False, headings=() if labelled else tuple(names))
    elif labelled and set(found) != set(names):
        raise ValueError(
            f"y has the outcomes {listing(found)}, but the model has {listing(names)}."
        )
    else:
        design = Design(tuple(names) if labelled else found, True)
    return replace(schema, designs={**schema.designs, ROLE: design}), X, given


def outcome_names(data: Dataset) -> tuple[str, ...]:
    design = data.schema.designs[ROLE]
    if data.schema.formula_response is not None:
        raise ValueError(
            "The formula has a response, but y has several columns. For many outcomes, leave the "
            'left side of the formula empty, as in "~ x + z".'
        )
    for name in design.levels:
        raise ValueError(f"y must hold numbers, but its column {name!r} has labels.")
    if design.labelled:
        return tuple(design.inputs)
    return design.headings or tuple(f"y{position}" for position in range(len(design.inputs)))


def _can_name_columns(X: Any, names: Sequence[str]) -> bool:
    X = to_native(X)
    if is_frame(X):
        return len(names) != len(X) or not set(Predictors(X, "X").names).isdisjoint(names)
    n_rows = X.shape[0] if isinstance(X, np.ndarray) or sparse.issparse(X) else None
    return len(names) != (len(X) if isinstance(X, list) else n_rows)


def _matrix(y: Any) -> Any:
    """None unless y has two dimensions and several columns."""
    y = to_native(y)
    if isinstance(y, list | tuple) and y and isinstance(y[0], list | tuple | np.ndarray):
        y = as_array(y)
    elif hasattr(y, "__array__") and not hasattr(y, "shape"):
        y = np.asarray(y)
    if getattr(y, "ndim", 2) != 2 or sparse.issparse(y):
        return None
    # The shape of a Dask frame would count its rows.
    shape: Any = (0, len(y.columns)) if hasattr(type(y), "iloc") else getattr(y, "shape", ())
    return y if len(shape) == 2 and shape[1] > 1 else None


def _first_column(matrix: Any) -> Any:
    if not is_frame(matrix):
        return getattr(matrix, "iloc", matrix)[:, 0]
    frame = Predictors(matrix, "y")
    return frame.column(frame.names[0]).native


def _with_first_batch(X: Batches) -> tuple[Batches, Any]:
    """The first pass goes on with the iterator that gave this batch, so none is read twice."""
    iterator = iter(X.make_iterator())
    first = list(islice(iterator, 1))
    begun = [chain(iter(first), iterator)]
    return Batches(lambda: begun.pop() if begun else X.make_iterator()), next(iter(first), None)


class _PairRequest(Request):
    def open(self, X: Any) -> Table:
        if (matrix := _matrix(self.given.get("y", [None])[0])) is None:
            raise ValueError("Some of the batches have several outcomes, and others do not.")
        given = self.given | {"y": (_first_column(matrix),), ROLE: (matrix,)}
        return Request(given, self.schema).open(X)


class _PairReader(BatchReader):
    """Batches of pairs (X, Y)."""

    def head(self, request: Request) -> Table:
        return super().head(_PairRequest(request.given, request.schema))

    def tables(self, request: Request, with_y: bool = True) -> Generator[Table, None, None]:
        return super().tables(_PairRequest(request.given, request.schema), with_y)
