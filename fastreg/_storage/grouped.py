"""Bind the result of `fit_by` to a document, which has `groups` in place of a `fit`."""

from pkgutil import resolve_name
from typing import Any

import numpy as np

from fastreg._data import Labels, Layout
from fastreg._families import Distribution, Family, Link, kinds_of
from fastreg._grouped.fitted import GroupedFit
from fastreg._grouped.keys import Groups
from fastreg._grouped.passes import TOTALS
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.schema import read_schema, write_schema

_ESTIMATORS = "LinearRegression LogisticRegression PoissonRegression GeneralizedLinearRegression"
# Fields that have the names of the attributes that they hold, with their axes over the terms.
_FLOATS = dict.fromkeys("loss null_loss pearson response_mean".split(), 0)
_FLOATS |= dict.fromkeys("shift sums squares coef pivots".split(), 1) | {"transform": 2}
_PLAIN = "backend by weighted n_dropped".split()
_COUNTS = "status n_iter n_clusters".split()


def write(name: str, fit: GroupedFit) -> Plain:
    distribution = fit.family.distribution
    return {
        "estimator": name,
        "parameters": fit.parameters,
        "schema": write_schema(fit.layout.schema),
        "groups": {
            "family": {
                "distribution": distribution.name,
                "link": fit.family.link.name,
                "parameter": distribution.parameter or None,
            },
            "labels": [labels.values for labels in fit.groups.labels],
            "cells": fit.groups.cells,
            **{key: getattr(fit, key) for key in (*_PLAIN, *_COUNTS, *_FLOATS)},
            "levels": fit.levels,
            "totals": fit.totals,
            "theta": fit.theta,
            "meat": fit.meat,
        },
    }


def read(document: Fields) -> Any:
    name, part = document.choice("estimator", _ESTIMATORS.split()), document.part("groups")
    kind, saved = resolve_name(f"fastreg:{name}"), document.part("parameters")
    # A parameter that is newer than the file has its default.
    parameters = {key: saved.get(key, each) for key, each in kind().get_params(deep=False).items()}
    schema, family = read_schema(document.part("schema"), name), part.part("family")
    groups = Groups(tuple(map(Labels, part["labels"])), part["cells"])
    layout, levels, totals = (
        Layout(schema, parameters["degree"]),
        *map(part.part, ("levels", "totals")),
    )
    n_groups, size = len(groups), layout.size + 1 - schema.intercept
    counts: Plain = {
        key: None if part[key] is None else part.floats(key, n_groups).astype(np.int64)
        for key in _COUNTS
    }
    floats: Plain = {key: part.floats(key, n_groups, *[size] * n) for key, n in _FLOATS.items()}
    fit = GroupedFit(
        parameters=parameters,
        layout=layout,
        family=Family.named(
            family.choice("distribution", kinds_of(Distribution)),
            family.choice("link", kinds_of(Link)),
            float(family["parameter"] or 0),
        ),
        groups=groups,
        levels={key: levels.mask(key, n_groups, len(schema.design.levels[key])) for key in levels},
        totals={key: totals.floats(key, n_groups) for key in TOTALS},
        theta=part.optional_floats("theta", n_groups),
        meat=part.optional_floats("meat", n_groups, size, size),
        **{key: part[key] for key in _PLAIN} | counts | floats,
    )
    document.refuse_unread()
    return resolve_name("fastreg._fit_by:GroupFits")(kind, fit)
