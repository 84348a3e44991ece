"""Bind a fit with absorbed effects. The levels and their effects are part of its schema."""

from dataclasses import asdict, replace
from typing import Any

from fastreg._data import Schema
from fastreg._fit import Absorption, LikelihoodFit
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.fits import read_any_family, read_named, write_any_family


def holds(fit: object) -> bool:
    return isinstance(fit, LikelihoodFit) and fit.absorption is not None


def write(fit: Any) -> Plain:
    return write_any_family(fit) | {"absorbed": write_absorption(fit.absorption)}


def read(fields: Fields, schema: Schema) -> LikelihoodFit:
    absorption = read_absorption(fields.part("absorbed"))
    return replace(read_any_family(fields, schema), absorption=absorption)


def write_absorption(absorption: Absorption) -> Plain:
    return asdict(absorption) | {"n_levels": list(absorption.n_levels)}


def read_absorption(fields: Fields) -> Absorption:
    counts = read_named(fields, ["rank", "cluster_rank", "n_singletons", "n_alike"])
    return Absorption(tuple(fields["n_levels"]), **counts)
