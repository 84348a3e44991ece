"""Read the data of a fit: draft its designs, survey its rows, and complete its schema."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from fastreg._data.columns.column import as_array
from fastreg._data.columns.labels import distinct, plain
from fastreg._data.dataset import Dataset
from fastreg._data.encoder import THIS_THREAD, Workers
from fastreg._data.formula.expression import Expression
from fastreg._data.formula.parsing import Factor, Formula, Term, read_formula
from fastreg._data.readers.base import Reader
from fastreg._data.readers.runs import RunSummary, Summariser
from fastreg._data.reading import choose_response, reader_of, recall
from fastreg._data.tables import DROP_ADVICE, Request, Survey, Table, prepare
from fastreg._data.tables.survey import is_long
from fastreg._data.terms.absorbed import Absorbed
from fastreg._data.terms.design import Design
from fastreg._data.terms.draft import Draft, declared_categoricals
from fastreg._data.terms.schema import Schema
from fastreg._data.transform_training import trained_terms, warn_of_absent_text
from fastreg._families import LINEAR, Distribution, LocationScale
from fastreg._typing import Array
from fastreg._warnings import warn


@dataclass(frozen=True)
class Reading:
    """The parameters of an estimator that bear on its data."""

    distribution: Distribution = LINEAR.distribution  # says what y must satisfy
    classes: bool = False  # whether y holds labels
    formula: str | None = None
    categorical_features: Any = None
    missing: str = "raise"
    unknown_levels: str = "raise"
    all_levels: bool = False  # under a penalty or prior every level gets a column
    fit_intercept: bool = True  # without one, the first categorical keeps all its levels
    estimator_name: str = ""
    frequency_weights: bool = False  # whether a row of weight w stands for w rows
    absorb: Any = None  # as the estimator's parameter, with a formula's factors as tuples

    def __post_init__(self) -> None:
        for name, other in ("missing", "drop"), ("unknown_levels", "prior"):
            if (value := getattr(self, name)) not in ("raise", other):
                raise ValueError(f'{name} must be "raise" or "{other}", not {value!r}.')


def read_training(
    X: Any,
    y: Any,
    reading: Reading,
    *,
    classes: Any = None,
    numeric_y: bool = False,
    previous: Schema | None = None,
    on_rows: Callable[[int], None] | None = None,
    workers_for: Callable[[int], Workers] = lambda _: THIS_THREAD,
    summary: RunSummary | None = None,
    **roles: Any,
) -> Dataset:
    """Survey the rows and fix their schema, which continues `previous` if there is one.

    `on_rows` is called with the number of rows in each batch of a stream that is surveyed. Lazy
    rows are also added to `summary`. `workers_for` gives the threads for a table of so many rows.
    With `numeric_y`, a binomial y is a number of successes even where no trials are given.
    """
    reading = replace(reading, classes=False) if numeric_y else reading
    reader, formula = reader_of(X, on_rows), None
    absorbed = None
    if reading.absorb is not None:
        absorbed, roles["absorb"] = Absorbed.of(reading.absorb, reader.names())
    if previous is not None:
        roles["weights"] = recall(previous, reader, "weights", roles.get("weights"))
    elif reading.formula is not None:
        formula = _read_formula(reading, reader, Request.of(y=y, **roles))
    response = previous.formula_response if previous else formula.response if formula else None
    y = y if response is None else choose_response(y, response)
    request = Request.of(previous, y=y, **roles)
    if formula is not None:
        request = Request(request.given, Schema(Design(formula.columns, labelled=True)))
        request = request.with_offset(formula.offset)
    offset = previous.formula_offset if previous else formula.offset if formula else None
    head = reader.head(request)
    if "y" not in head.vectors:
        raise ValueError(
            f"{reading.estimator_name or 'This estimator'} requires y to be passed, but the "
            "target y is None."
        )

    if previous is None:
        drafts = _drafts(reader, head, request, reading, formula)
        intercept = reading.fit_intercept and (formula is None or formula.intercept)
        if absorbed:  # the effects span a constant, so levels are coded as they are beside one
            intercept, drafts["X"] = True, _without_positions(drafts["X"], absorbed)
    else:
        drafts = {role: Draft.continuing(design) for role, design in previous.all_designs.items()}
        intercept = previous.intercept
    is_real = isinstance(reading.distribution, LocationScale)  # these share one support
    schema_of = partial(
        Schema,
        distribution=LINEAR.distribution if is_real else reading.distribution,
        has_labels=reading.classes,
        intercept=intercept and not absorbed,
        absorbed=absorbed,
        missing=reading.missing,
        unknown_levels=reading.unknown_levels,
        estimator_name=reading.estimator_name,
        formula_response=response,
        formula_offset=offset,
        columns=_remembered_columns(request, drafts, reading, previous, offset),
    )
    schema = schema_of(drafts["X"], designs={role: d for role, d in drafts.items() if role != "X"})
    if reader.in_memory:
        head.workers = workers_for(head.n_rows) if is_long(head) else head.workers
        prepare(head, schema, workers_for)
    if formula is not None:
        if not (formula.terms or intercept):
            raise ValueError(
                f"The formula {reading.formula!r} has no term, and the model no intercept, so "
                "there is nothing to fit."
            )
        request = Request(request.given, schema)
        terms = trained_terms(reader, request, schema, reading.frequency_weights)
        if terms is not formula.terms:
            drafts["X"] = replace(drafts["X"], terms=terms)
            schema = replace(schema, design=drafts["X"])
            head.dropped = None if schema.design.computed else head.dropped  # breaks may drop more
            summary = None  # a further pass then shows whether lazy rows stay the same

    request = Request(request.given, schema)
    is_lazy = not reader.in_memory
    summariser = Summariser.of(summary, schema, reading.all_levels) if summary and is_lazy else None
    survey, source_of = reader.survey(request, schema, summariser)
    if survey.sums.n_dropped and reading.missing != "drop" and is_lazy:
        _require_empty_rows(reader_of(X), request, schema.design, survey.sums.n_dropped)
    survey.require_rows(schema)
    n_observations = _count_observations(survey, reading.frequency_weights)
    designs = {
        role: drafts[role].complete(head.designs[role].title, survey.labels(role), n_observations)
        for role in schema.designs
    }
    labels = _classes(survey, reading, classes, previous)
    found = survey.labels("X")
    design = drafts["X"].complete("X", found, n_observations, intercept, reading.all_levels)
    if formula is not None:
        warn_of_absent_text(design)
    return Dataset.of(survey, source_of, schema_of(design, designs=designs, classes=labels))


def _read_formula(reading: Reading, reader: Reader, request: Request) -> Formula:
    if (names := reader.names()) is None:
        raise ValueError("A formula needs X to be a frame with named columns.")
    formula = read_formula(reading.formula, names, request.named_columns())
    if formula.sums_two_columns and reading.classes:
        warn(
            f"In the formula {reading.formula!r} the classes are the sums of two columns. If "
            "those are successes and failures, put the successes alone left of the tilde, and "
            "pass the sums as `trials`. Otherwise put the sum inside I()."
        )
    return formula


def _drafts(
    reader: Reader, head: Table, request: Request, reading: Reading, formula: Formula | None
) -> dict[str, Draft]:
    predictors = head.predictors
    further = {role: other for role, other in head.designs.items() if role != "X"}
    names, declared, terms = predictors.names, {}, None
    if reading.categorical_features is not None:
        others = (other.names for other in further.values() if other.labelled)
        known = list(dict.fromkeys(chain(reader.names() or names, *others)))
        declared = declared_categoricals(reading.categorical_features, known)
    if formula is not None:
        names, terms = formula.columns, formula.terms
        for name, reference in formula.categorical.items():
            declared[name] = declared.get(name) if reference is None else reference
    elif predictors.labelled:
        claimed = request.named_columns()
        names = tuple(name for name in names if name not in claimed)
    if not names and formula is None and reading.absorb is None:
        advice = ' With no exogenous ones, use a formula, as in "y ~ 1 | d ~ z".'
        raise ValueError(
            f"Found array with 0 feature(s) (shape=({head.n_rows}, 0)) while a minimum of 1 is "
            "required: X has no predictors." + advice * ("endogenous" in further)
        )
    drafts = {"X": Draft.of(predictors, names, declared, terms)}
    for role, other in further.items():
        names = request.names(role) or other.names
        drafts[role] = Draft.of(other, names, declared if other.labelled else {})
    return drafts


def _without_positions(draft: Draft, absorbed: Absorbed) -> Draft:
    """Columns that are absorbed by position are still inputs, so that later rows match."""
    if draft.labelled or not (names := absorbed.column_names):
        return draft
    terms = tuple(Term(name, (Factor(name, name),)) for name in draft.inputs if name not in names)
    levels = {name: labels for name, labels in draft.levels.items() if name not in names}
    undeclared = [name for name in draft.undeclared if name not in names]
    return replace(draft, terms=terms, levels=levels, undeclared=undeclared)


def _remembered_columns(
    request: Request,
    drafts: dict[str, Draft],
    reading: Reading,
    previous: Schema | None,
    formula_offset: Expression | None,
) -> dict[str, Any]:
    """The value of `Schema.columns`. Weights are read again only if they are frequencies."""
    is_passed = len(request.given.get("offset", ())) > (formula_offset is not None)
    columns: dict[str, Any] = {"offset": None} if is_passed else {}
    if previous is not None and "weights" in previous.columns:
        columns["weights"] = previous.columns["weights"]
    for role, parts in request.given.items():
        if role in drafts and request.names(role) is not None:
            columns[role] = tuple(drafts[role].inputs)
        elif isinstance(parts[0], str) and (
            role in ("offset", "trials", "group")
            or (role == "weights" and reading.frequency_weights)
        ):
            columns[role] = parts[0]
    return columns


def _require_empty_rows(reader: Reader, request: Request, design: Design, n_skipped: int) -> None:
    """Lazy data is read without its unused columns. Skipped rows must be empty in those too."""
    names = reader.names()
    if names and len(request.columns(names)) < len(names):
        whole, _ = reader.survey(Request(request.given), Schema(Design(design.inputs, True)))
        if n_incomplete := n_skipped - whole.sums.n_dropped:
            raise ValueError(
                f"Input X contains NaN in every column that the model reads, in {n_incomplete:,} "
                f"rows that have other values. {DROP_ADVICE}"
            )


def _count_observations(survey: Survey, frequency_weights: bool) -> int:
    """The rows, or what they stand for if that is more: their trials, times their frequencies."""
    sums = survey.sums
    total = sums.trials if frequency_weights else sums.trials / sums.weight * sums.n_rows
    return max(survey.n_kept, round(min(total, sys.maxsize)))


def _classes(
    survey: Survey, reading: Reading, declared: Any, previous: Schema | None
) -> Array | None:
    labels = None if declared is None else distinct([plain(as_array(declared).ravel())])
    if previous is not None and previous.classes is not None:
        if labels is not None and not np.array_equal(labels, previous.classes):
            raise ValueError(
                f"`classes={declared!r}` is not the same as on the last call to partial_fit, "
                f"which was {previous.classes!r}."
            )
        return previous.classes
    if not reading.classes:
        return None
    return survey.classes().values if labels is None else labels
