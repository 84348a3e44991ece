"""Bind a `Schema` and its terms to the fields under `schema`."""

from __future__ import annotations

from fastreg._data.design import Design, Factor, Term
from fastreg._data.expression import Expression
from fastreg._data.labels import Labels
from fastreg._data.schema import Schema
from fastreg._data.table import Numbered
from fastreg._storage.fields import Fields, Plain


def write_schema(schema: Schema) -> Plain:
    designs = {"main": _write_design(schema.design, schema.intercept)}
    if other := schema.concomitant:
        designs["concomitant"] = _write_design(other.design, other.intercept) | {
            "by_name": other.named
        }
    vectors = {}
    if schema.has_offset:
        vectors["offset"] = schema.offset_name
    if schema.response == "successes" or schema.trials_name is not None:
        vectors["trials"] = schema.trials_name
    if schema.weights_name is not None:
        vectors["frequency_weights"] = schema.weights_name
    response = schema.formula_response
    return {
        "designs": designs,
        "response": {
            "kind": schema.response,
            "classes": schema.classes,
            "column": None if isinstance(response, Expression) else response,
            "expression": _write_expression(response) if isinstance(response, Expression) else None,
        },
        "vectors": vectors,
        "keys": {} if schema.group_name is None else {"group": schema.group_name},
        "missing": schema.missing,
        "unknown_levels": schema.unknown_levels,
    }


def read_schema(fields: Fields, estimator_name: str) -> Schema:
    designs, response, vectors = map(fields.part, ("designs", "response", "vectors"))
    main, concomitant = designs.part("main"), None
    if other := designs.optional_part("concomitant"):
        concomitant = Schema(
            _read_design(other), intercept=other["intercept"], named=other["by_name"], dummies=True
        )
    column = response["column"]
    return Schema(
        _read_design(main),
        response=response.choice("kind", ("real", "count", "class", "successes")),
        intercept=main["intercept"],
        missing=fields.choice("missing", ("raise", "drop")),
        unknown_levels=fields.choice("unknown_levels", ("raise", "prior")),
        estimator_name=estimator_name,
        classes=response["classes"],
        concomitant=concomitant,
        formula_response=_read_expression(response) or column,
        has_offset="offset" in vectors,
        offset_name=vectors.get("offset"),
        trials_name=vectors.get("trials"),
        weights_name=vectors.get("frequency_weights"),
        group_name=fields.part("keys").get("group"),
    )


def _write_design(design: Design, intercept: bool) -> Plain:
    inputs, terms = design.inputs, design.terms
    return {
        "columns": len(inputs) if isinstance(inputs, Numbered) else list(inputs),
        "named": design.labelled,
        "headings": list(design.headings),
        "dense_columns": None if design.dense_inputs is None else list(design.dense_inputs),
        "levels": {column: labels.values for column, labels in design.levels.items()},
        "dropped_levels": {
            column: labels.dropped.values
            for column, labels in design.levels.items()
            if labels.dropped
        },
        "intercept": intercept,
        "terms": None if terms is None else [_write_term(term) for term in terms],
    }


def _read_design(fields: Fields) -> Design:
    columns, dense = fields["columns"], fields["dense_columns"]
    dropped = {column: Labels(each) for column, each in fields.get("dropped_levels", {}).items()}
    levels = {
        column: Labels(each, dropped.get(column)) for column, each in fields["levels"].items()
    }
    return Design(
        Numbered(columns) if isinstance(columns, int) else tuple(columns),
        labelled=fields["named"],
        terms=None if fields["terms"] is None else tuple(map(_read_term, fields.parts("terms"))),
        levels=levels,
        dense_inputs=None if dense is None else tuple(dense),
        headings=tuple(fields["headings"]),
    )


def _write_term(term: Term) -> Plain:
    factors = [
        {
            "name": factor.name,
            "column": factor.column,
            "expression": factor.expression and _write_expression(factor.expression),
            "omits_reference": factor.reduced,
        }
        for factor in term.factors
    ]
    return {"name": term.name, "factors": factors}


def _read_term(fields: Fields) -> Term:
    factors = (
        Factor(each["name"], each["column"], _read_expression(each), each["omits_reference"])
        for each in fields.parts("factors")
    )
    return Term(fields["name"], tuple(factors))


def _write_expression(expression: Expression) -> Plain:
    suffixes = list(expression.suffixes)
    return {"code": expression.code, "learned": expression.state, "suffixes": suffixes}


def _read_expression(owner: Fields) -> Expression | None:
    if fields := owner.optional_part("expression"):
        return Expression(fields["code"], fields["learned"], tuple(fields["suffixes"]))
    return None
