"""Bind a `Schema` and its terms to the fields under `schema`."""

from dataclasses import replace

import numpy as np

from fastreg._data import (
    DESIGN_ROLES,
    Absorbed,
    Design,
    Effects,
    Expression,
    Factor,
    Labels,
    Numbered,
    Schema,
    Term,
)
from fastreg._families import Distribution, kinds_of
from fastreg._storage.fields import Fields, Plain

# The distribution whose support each kind of response has. Any other is a kind of its own name.
_KINDS = {"real": "gaussian", "count": "poisson", "class": "binomial", "successes": "binomial"}
_VECTORS = {"offset": "offset", "trials": "trials", "weights": "frequency_weights"}


def write_schema(schema: Schema) -> Plain:
    designs = {"main": _write_design(schema.design, schema.intercept)}
    for role, design in schema.designs.items():
        designs[role] = _write_design(design, True) | {"by_name": role in schema.columns}
    columns = {"trials": None, **schema.columns} if schema.has_trials else schema.columns
    vectors = {field: columns[role] for role, field in _VECTORS.items() if role in columns}
    if schema.formula_offset:
        vectors["formula_offset"] = {"expression": _write_expression(schema.formula_offset)}
    response = schema.formula_response
    return {
        "designs": designs,
        "response": {
            "kind": _kind(schema),
            "classes": schema.classes,
            "column": None if isinstance(response, Expression) else response,
            "expression": _write_expression(response) if isinstance(response, Expression) else None,
        },
        "vectors": vectors,
        "keys": {"group": schema.columns["group"]} if "group" in schema.columns else {},
        "missing": schema.missing,
        "unknown_levels": schema.unknown_levels,
    } | ({"absorbed": _write_absorbed(schema.absorbed)} if schema.absorbed else {})


def read_schema(fields: Fields, estimator_name: str) -> Schema:
    designs, response, vectors = map(fields.part, ("designs", "response", "vectors"))
    main, distributions = designs.part("main"), kinds_of(Distribution)
    kind = response.choice("kind", [*_KINDS, *distributions])
    names = {role: vectors.get(field) for role, field in _VECTORS.items()}
    names["group"] = fields.part("keys").get("group")
    columns = {role: name for role, name in names.items() if name is not None}
    if "offset" in vectors:
        columns["offset"] = names["offset"]
    further = {}
    for role in DESIGN_ROLES:
        if other := designs.optional_part(role):
            other.get("intercept")  # always true, but a field that is not read counts as unknown
            further[role] = _read_design(other)
            if other["by_name"]:
                columns[role] = tuple(further[role].inputs)
    column, offset = response["column"], vectors.optional_part("formula_offset")
    return Schema(
        _read_design(main),
        distribution=distributions[_KINDS.get(kind, kind)](),
        has_labels=kind == "class",
        intercept=main["intercept"],
        missing=fields.choice("missing", ("raise", "drop")),
        unknown_levels=fields.choice("unknown_levels", ("raise", "prior")),
        estimator_name=estimator_name,
        classes=response["classes"],
        formula_response=_read_expression(response) or column,
        formula_offset=_read_expression(offset) if offset else None,
        designs=further,
        columns=columns,
        absorbed=_read_absorbed(part) if (part := fields.optional_part("absorbed")) else None,
    )


def _write_absorbed(absorbed: Absorbed) -> Plain:
    factors = zip(absorbed.factors.items(), absorbed.cells, strict=True)
    return {
        "columns": list(absorbed.columns),
        "labels": [labels.values for labels in absorbed.labels],
        "factors": [
            {"name": name, "columns": list(places), "cells": cells}
            for (name, places), cells in factors
        ],
        "effects": absorbed.effects and dict(vars(absorbed.effects)),
    }


def _read_absorbed(fields: Fields) -> Absorbed:
    factors = fields.parts("factors")
    absorbed = Absorbed(
        tuple(fields["columns"]),
        {each["name"]: tuple(each["columns"]) for each in factors},
        tuple(map(Labels, fields["labels"])),
        tuple(each["cells"] for each in factors),
    )
    if not (part := fields.optional_part("effects")):
        return absorbed
    n_levels, n_outcomes = sum(absorbed.sizes), np.size(part["origin"])
    effects = Effects(
        part.floats("values", n_levels, n_outcomes),
        part.floats("typical", len(factors), n_outcomes),
        part.floats("origin", n_outcomes),
        part.mask("infinite", n_levels),
        part["components"],
    )
    return replace(absorbed, effects=effects)


def _kind(schema: Schema) -> str:
    if schema.distribution.has_classes:
        return "class" if schema.has_labels else "successes"
    name = schema.distribution.name
    return next((kind for kind, support in _KINDS.items() if support == name), name)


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
        # So that a release that cannot compute levels refuses the file.
        | ({"computes_levels": True} if factor.has_computed_levels else {})
        for factor in term.factors
    ]
    return {"name": term.name, "factors": factors}


def _read_term(fields: Fields) -> Term:
    return Term(fields["name"], tuple(map(_read_factor, fields.parts("factors"))))


def _read_factor(fields: Fields) -> Factor:
    factor = Factor(
        fields["name"], fields["column"], _read_expression(fields), fields["omits_reference"]
    )
    if fields.get("computes_levels", False) != factor.has_computed_levels:
        raise ValueError(f"its factor {factor.name} is both a column and an expression, or neither")
    return factor


def _write_expression(expression: Expression) -> Plain:
    suffixes = list(expression.suffixes)
    return {"code": expression.code, "learned": expression.state, "suffixes": suffixes}


def _read_expression(owner: Fields) -> Expression | None:
    if fields := owner.optional_part("expression"):
        return Expression(fields["code"], fields["learned"], tuple(fields["suffixes"]))
    return None
