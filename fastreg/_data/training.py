"""Read the data of a fit."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data.checks import Inputs, kept_rows, refuse_non_finite_inputs
from fastreg._data.columns import Rows, as_array
from fastreg._data.dataset import Dataset, Feed, Opening
from fastreg._data.design import Design
from fastreg._data.encoding import DROP_ADVICE
from fastreg._data.feeds import feed_of
from fastreg._data.formula import Formula, learning_factors, read_formula, train_terms
from fastreg._data.labels import Labels, distinct, plain
from fastreg._data.plan import Plan, declared_categoricals, plan_columns
from fastreg._data.reading import choose_response, encoder_of, opening_of, recall, refuse_no_rows
from fastreg._data.schema import Schema
from fastreg._data.survey import MOST_WEIGHT, Survey
from fastreg._data.table import Arguments, Table, count_rows
from fastreg._families import LINEAR, Distribution
from fastreg._typing import Array, Floats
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

    def __post_init__(self) -> None:
        if self.missing not in ("raise", "drop"):
            raise ValueError(f'missing must be "raise" or "drop", not {self.missing!r}.')
        if self.unknown_levels not in ("raise", "prior"):
            raise ValueError(
                f'unknown_levels must be "raise" or "prior", not {self.unknown_levels!r}.'
            )


def read_training(
    X: Any,
    y: Any,
    reading: Reading,
    *,
    weights: Any = None,
    classes: Any = None,
    previous: Schema | None = None,
    on_rows: Callable[[int], None] | None = None,
    **roles: Any,
) -> Dataset:
    """Survey the rows and fix their schema, which continues `previous` if there is one.

    `on_rows` hears how many more rows of a stream the survey has read.
    """
    feed = feed_of(X, on_rows)
    weights_name = weights if isinstance(weights, str) and reading.frequency_weights else None
    if previous is not None:
        weights_name = weights_name or previous.columns.get("weights")
        weights = recall(previous, X, "weights", weights)
    arguments = Arguments.of(y=y, weights=weights, **roles)
    formula = None
    if reading.formula is not None and previous is None:
        formula = _read_formula(reading.formula, feed, arguments)
        if formula.sums_two_columns and reading.classes:
            warn(
                f"In the formula {reading.formula!r} the classes are the sums of two columns. If "
                "those are successes and failures, put the successes alone left of the tilde, and "
                "pass the sums as `trials`. Otherwise put the sum inside I()."
            )
    response = previous.formula_response if previous else formula.response if formula else None
    if response is not None:
        arguments = replace(arguments, y=choose_response(y, response))
    if previous is not None:
        opening = opening_of(previous, arguments)
    else:
        opening = Opening(arguments, Design(formula.columns, labelled=True) if formula else None)
    table = feed.first(opening)
    if "y" not in table.vectors:
        raise ValueError(
            f"{reading.estimator_name or 'This estimator'} requires y to be passed, but the "
            "target y is None."
        )
    if previous is None:
        plans = _plan(feed, table, opening.arguments, reading, formula)
        intercept = reading.fit_intercept and (formula is None or formula.intercept)
        if formula and not (formula.terms or intercept):
            raise ValueError(
                f"The formula {reading.formula!r} has no term, and the model no intercept, so "
                "there is nothing to fit."
            )
    else:
        plans = [Plan.continuing(previous.design, "X")]
        plans += [Plan.continuing(design, role) for role, design in previous.designs.items()]
        intercept = previous.intercept

    name, arguments = reading.estimator_name, opening.arguments
    opening = Opening(arguments, plans[0].design, plans[1].design if plans[1:] else None, name)
    inputs = [plan.inputs for plan in plans]
    survey = feed.survey(
        opening,
        Survey(inputs, reading.missing == "drop", True, reading.distribution, reading.classes),
    )
    if survey.n_dropped and not (survey.drop or feed.in_memory):
        _require_empty_rows(feed_of(X), opening, survey)
    refuse_no_rows(survey, len(plans[0].design.inputs))

    n_observations = _count_observations(survey, reading.frequency_weights)
    designs = {}
    columns: dict[str, Any] = {}
    if plans[1:]:
        designs["concomitant"] = _complete(
            plans, 1, survey, n_observations, intercept=True, all_levels=False
        )
        if arguments.concomitant_names() is not None:
            columns["concomitant"] = tuple(designs["concomitant"].inputs)
    names = {"weights": weights_name, "trials": arguments.trials}
    if arguments.keys_name == "group":
        names["group"] = arguments.key_columns()[0]
    columns |= {role: name for role, name in names.items() if isinstance(name, str)}
    if arguments.offset is not None:
        columns["offset"] = arguments.offset if isinstance(arguments.offset, str) else None
    labels = _classes(survey, classes, previous)
    schema = Schema(
        _complete(plans, 0, survey, n_observations, intercept, reading.all_levels),
        reading.distribution,
        reading.classes,
        intercept,
        reading.missing,
        reading.unknown_levels,
        name,
        None if labels is None else labels.values,
        response,
        designs,
        columns,
    )
    key_labels = survey.key_labels(arguments.keys_name)
    totals = survey.totals(labels if reading.classes else None, key_labels)
    return Dataset(schema, feed.source(encoder_of(schema, key_labels)), totals)


def _require_empty_rows(feed: Feed, opening: Opening, survey: Survey) -> None:
    """Lazy data is read without its unused columns. Skipped rows must be empty in those too."""
    names = feed.names() or ()
    if names and len(opening.columns(names)) < len(names):
        whole = feed.survey(Opening(opening.arguments), Survey(survey.inputs, False, False))
        if n_incomplete := survey.n_dropped - whole.n_dropped:
            raise ValueError(
                f"Input X contains NaN in every column that the model reads, in {n_incomplete:,} "
                f"rows that have other values. {DROP_ADVICE}"
            )


def _read_formula(text: str, feed: Feed, arguments: Arguments) -> Formula:
    if (names := feed.names()) is None:
        raise ValueError("A formula needs X to be a frame with named columns.")
    return read_formula(text, names, arguments.named_columns())


def _plan(
    feed: Feed, table: Table, arguments: Arguments, reading: Reading, formula: Formula | None
) -> list[Plan]:
    """The plans for X and, if there is one, for the concomitant."""
    predictors, concomitant = table.predictors, table.concomitant
    names, declared, terms = predictors.names, {}, None
    if reading.categorical_features is not None:
        known = list(feed.names() or names)
        if concomitant is not None and concomitant.labelled:
            known += [name for name in concomitant.names if name not in known]
        declared = declared_categoricals(reading.categorical_features, known)
    if formula is not None:
        names, terms = formula.columns, formula.terms
        for name, reference in formula.categorical.items():
            declared[name] = declared.get(name) if reference is None else reference
    elif predictors.labelled:
        claimed = arguments.named_columns()
        names = tuple(name for name in names if name not in claimed)
    if not names and formula is None:
        raise ValueError(
            f"Found array with 0 feature(s) (shape=({table.n_rows}, 0)) while a minimum of 1 is "
            "required: X has no predictors."
        )
    plans = [plan_columns(predictors, names, declared, terms)]
    if concomitant is not None:
        names = arguments.concomitant_names() or concomitant.names
        declared = declared if concomitant.labelled else {}
        plans.append(plan_columns(concomitant, names, declared))
    if formula is not None:
        plans[0] = _train(plans, table if feed.in_memory else None, reading)
    return plans


def _train(plans: list[Plan], table: Table | None, reading: Reading) -> Plan:
    """The plan for X, once the formula's transforms have learned from the rows that count."""
    plan = plans[0]
    for factor in (factor for term in plan.design.terms or () for factor in term.factors):
        for name in plan.categorical.keys() & factor.columns if factor.expression else ():
            raise ValueError(f"The formula's {factor.name} needs numbers, but {name!r} has labels.")

    terms = plan.design.terms or ()
    if not (learning := learning_factors(terms)):
        return plan
    if table is None:
        raise ValueError(
            f"The formula's {learning[0].name} learns from all the rows at once, so it needs a "
            "frame in memory. Collect the frame, or compute the columns in the query."
        )
    inputs = [plan.inputs for plan in plans]
    kept = kept_rows(table, inputs, slice(0, table.n_rows), reading.missing == "drop")
    rows, counts = _counted_rows(table, kept, inputs, reading)

    def read(rows: Rows, name: str) -> Array:
        refuse_non_finite_inputs(Table(table.predictors), [Inputs([name], ())], rows)
        return table.predictors.column(name).numbers(rows)

    terms = train_terms(terms, partial(read, rows), counts, partial(read, kept))
    return replace(plan, design=replace(plan.design, terms=terms))


def _counted_rows(
    table: Table, rows: Rows, inputs: list[Inputs], reading: Reading
) -> tuple[Rows, Floats | None]:
    """The kept rows of positive weight and trials, and their frequencies if they have any."""
    sizes = [table.vectors[role] for role in ("weights", "trials") if role in table.vectors]
    is_valid = True
    for column in sizes:
        values = column.numbers(rows)
        is_valid &= bool(((values >= 0) & (values <= MOST_WEIGHT)).all())
        if not values.all():
            rows = np.flatnonzero(values) if isinstance(rows, slice) else rows[values != 0]
    if not is_valid or not count_rows(rows):  # the survey names the cause
        survey = Survey(
            inputs, reading.missing == "drop", False, reading.distribution, reading.classes
        )
        survey.add(table)
        refuse_no_rows(survey, len(inputs[0].names))
    if reading.frequency_weights and "weights" in table.vectors:
        return rows, table.vectors["weights"].numbers(rows).astype(np.float64)
    return rows, None


def _count_observations(survey: Survey, frequency_weights: bool) -> int:
    """The rows, or what they stand for if that is more: their trials, times their frequencies."""
    n_counted, weight, _, weighted_trials = survey.sums[:4]
    total = weighted_trials if frequency_weights else weighted_trials / weight * n_counted
    return max(survey.n_kept, round(min(total, sys.maxsize)))


def _complete(
    plans: list[Plan],
    part: int,
    survey: Survey,
    n_observations: int,
    intercept: bool,
    all_levels: bool,
) -> Design:
    plan = plans[part]
    found = {name: survey.levels[part, name].labels() for name in plan.categorical}
    return plan.complete(found, n_observations, intercept=intercept, all_levels=all_levels)


def _classes(survey: Survey, declared: Any, previous: Schema | None) -> Labels | None:
    labels = None if declared is None else Labels(distinct([plain(as_array(declared).ravel())]))
    if previous is not None and previous.classes is not None:
        if labels is not None and not np.array_equal(labels.values, previous.classes):
            raise ValueError(
                f"`classes={declared!r}` is not the same as on the last call to partial_fit, "
                f"which was {previous.classes!r}."
            )
        return Labels(previous.classes)
    if not survey.has_labels:
        return None
    return survey.classes() if labels is None else labels
