"""Give the levels that a fit did not see columns of their own."""

from dataclasses import replace
from typing import Any

from fastreg._data.feeds import feed_of
from fastreg._data.plan import Plan
from fastreg._data.reading import opening_of
from fastreg._data.schema import Schema
from fastreg._data.survey import Survey
from fastreg._data.table import Arguments


def with_levels_of(schema: Schema, X: Any, offset: Any = None) -> Schema:
    """`schema` itself, unless X has new levels and they are allowed."""
    known = schema.design.levels
    if not known or schema.unknown_levels != "prior":
        return schema
    plan = Plan.continuing(schema.design, "X")
    survey = Survey([plan.inputs], schema.missing == "drop", True)
    survey = feed_of(X).survey(opening_of(schema, Arguments(offset=offset)), survey)
    if not survey.n_kept:
        return schema
    found = {name: survey.levels[0, name].labels() for name in known}
    design = plan.complete(found, survey.n_kept, intercept=schema.intercept, all_levels=True)
    is_wider = any(len(design.levels[name]) > len(known[name]) for name in known)
    return replace(schema, design=design) if is_wider else schema
