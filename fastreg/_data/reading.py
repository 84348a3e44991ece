"""Read more rows in the form that a fit's schema describes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fastreg._data.checks import Inputs, inputs_of, refuse_non_finite_inputs
from fastreg._data.columns import to_native
from fastreg._data.dataset import Dataset, Opening
from fastreg._data.design import Design
from fastreg._data.encoding import Encoder
from fastreg._data.expression import Expression
from fastreg._data.feeds import feed_of
from fastreg._data.labels import Labels
from fastreg._data.plan import plan_columns
from fastreg._data.prediction import Prediction
from fastreg._data.schema import Schema
from fastreg._data.source import Source
from fastreg._data.survey import CHUNK_ROWS, MOST_WEIGHT, Survey
from fastreg._data.table import Arguments, Table
from fastreg._typing import Array
from fastreg._warnings import warn


def map_rows(
    schema: Schema,
    X: Any,
    function: Callable[[Source], Array],
    names: Sequence[str],
    *,
    key_labels: dict[str, tuple[Labels, ...]] | None = None,
    **roles: Any,
) -> Any:
    """A value, or a row of values called `names`, for each row of X. Lazy where X is.

    `function` raises `NonFinite` to have the value at fault found and reported.
    """
    opening = opening_of(schema, Arguments.of(**roles))
    return Prediction(opening, encoder_of(schema, key_labels or {}), function, names).of(
        to_native(X)
    )


def recall(schema: Schema, X: Any, role: str, given: Any = None) -> Any:
    """What the call gave for a role; or else the columns that the fit used, if X has them."""
    if role == "y" and (response := schema.formula_response) is not None:
        needed = Arguments(response).named_columns()
        if given is not None or {*(feed_of(X).names() or ())} >= {*needed}:
            return choose_response(given, response)
    name = schema.columns.get(role)
    if given is None and name is not None and name in (feed_of(X).names() or ()):
        return name
    return given


def read_more(
    schema: Schema, X: Any, y: Any = None, *, new_classes: bool = False, **roles: Any
) -> Dataset:
    """More rows in a fit's form. A formula's response, and named counts, are read if present.

    With `new_classes`, a label that the fit did not see gets a code after those of its classes.
    """
    roles |= {
        "y": recall(schema, X, "y", y),
        "trials": recall(schema, X, "trials", roles.get("trials")),
    }
    arguments = Arguments.of(**roles)
    if arguments.weights is not None or (name := recall(schema, X, "weights")) is None:
        return _read(schema, X, arguments, new_classes)
    try:
        return _read(schema, X, replace(arguments, weights=name), new_classes)
    except ValueError as error:
        data = _read(schema, X, arguments, new_classes)  # raises unless the weights were at fault
        warn(f"The fit's weights, {name!r}, are unusable, so each row counts once. {error}")
        return data


def _read(schema: Schema, X: Any, arguments: Arguments, new_classes: bool) -> Dataset:
    feed, opening, encoder = feed_of(X), opening_of(schema, arguments), encoder_of(schema, {})
    has_labels = schema.has_labels and arguments.trials is None
    survey = feed.survey(
        opening, Survey(inputs_of(encoder), encoder.drop, False, schema.distribution, has_labels)
    )
    refuse_no_rows(survey, schema.n_features_in)
    classes = encoder.classes if has_labels else None
    if new_classes and classes is not None:
        classes = classes.extended(survey.classes())
    labels = survey.key_labels(opening.arguments.keys_name)
    totals = survey.totals(classes, labels)
    return Dataset(schema, feed.source(replace(encoder, classes=classes, keys=labels)), totals)


def encoder_of(schema: Schema, keys: dict[str, tuple[Labels, ...]]) -> Encoder:
    return Encoder(
        schema.design,
        schema.designs.get("concomitant"),
        Labels(schema.classes) if schema.classes is not None and schema.has_labels else None,
        keys,
        schema.missing == "drop",
        schema.unknown_levels == "prior",
    )


def opening_of(schema: Schema, arguments: Arguments) -> Opening:
    """Fill in what the fit was given by name, and insist on what it was given as values."""
    if arguments.offset is None and schema.has_offset:
        if schema.columns["offset"] is None:
            raise ValueError("The model was fitted with an offset, so pass `offset` here too.")
        arguments = replace(arguments, offset=schema.columns["offset"])
    concomitant = schema.designs.get("concomitant")
    if concomitant is None and arguments.concomitant is not None:
        raise ValueError("`concomitant` was given, but the model was fitted without one.")
    if concomitant is not None and arguments.concomitant is None:
        if "concomitant" not in schema.columns:
            raise ValueError("The model was fitted with `concomitant`, so pass it here too.")
        arguments = replace(arguments, concomitant=schema.columns["concomitant"])
    return Opening(arguments, schema.design, concomitant, schema.estimator_name)


def require_finite(schema: Schema, X: Any) -> None:
    """Raise unless X, in memory, has the schema's columns and only finite numbers in them."""
    _refuse_non_finite(opening_of(schema, Arguments()).table(X))


def numeric_schema(X: Any, estimator_name: str) -> Schema:
    feed = feed_of(to_native(X))
    table = feed.first(Opening(Arguments()))
    predictors = table.predictors
    shape = table.n_rows, len(predictors.names)
    if not shape[1] or (feed.in_memory and not shape[0]):
        raise ValueError(
            f"Found array with 0 {'sample' if shape[1] else 'feature'}(s) (shape={shape}) while a "
            "minimum of 1 is required."
        )
    for name in plan_columns(predictors, predictors.names, {}).categorical:
        raise ValueError(
            f"X (column {name!r}) has labels, which have no powers. Leave it out, or give the "
            "model `degree`, which expands the numeric columns alone."
        )
    design = Design(predictors.names, predictors.labelled, headings=predictors.headings)
    schema = Schema(design, estimator_name=estimator_name)
    if feed.in_memory:
        _refuse_non_finite(table)
    return schema


def _refuse_non_finite(table: Table) -> None:
    inputs = [Inputs(table.predictors.names, ())]
    for start in range(0, table.n_rows, CHUNK_ROWS):
        refuse_non_finite_inputs(table, inputs, slice(start, min(start + CHUNK_ROWS, table.n_rows)))


def choose_response(y: Any, from_formula: str | Expression) -> Any:
    """Values may stand in for a plain response, because scikit-learn's splitters pass them."""
    if y is None:
        return from_formula
    if isinstance(from_formula, Expression) or (isinstance(y, str) and y != from_formula):
        name = from_formula.code if isinstance(from_formula, Expression) else from_formula
        raise ValueError(f"The formula's response is {name}, so y must be left out.")
    return y


def refuse_no_rows(survey: Survey, n_features: int) -> None:
    if survey.n_dropped and not survey.n_kept:
        cause = f" {survey.blank} is empty from the first row on." if survey.blank else ""
        raise ValueError(
            f"All {survey.n_dropped} rows have a missing value, so none is left.{cause}"
        )
    if not survey.n_kept:
        raise ValueError(
            f"Found array with 0 sample(s) (shape=(0, {n_features})) while a minimum of 1 is "
            "required: X has no rows."
        )
    if not survey.sums[0]:
        cause = "sample_weight" if survey.weighted and not survey.sums[1] else "trials"
        raise ValueError(f"Every row has zero weight: {cause} must contain a non-zero number.")
    if (mean := survey.sums[1] / survey.sums[0]) < 1 / MOST_WEIGHT:
        raise ValueError(
            f"sample_weight is too small to compute with: its mean is {mean:.3g}, and must be at "
            f"least {1 / MOST_WEIGHT:g}. Rescale it."
        )
