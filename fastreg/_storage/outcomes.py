"""The fields of a fit of many outcomes."""

from dataclasses import replace

from fastreg._data import Schema
from fastreg._outcomes.fitted import OutcomesFit
from fastreg._storage.absorbed import read_absorption, write_absorption
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.fits import read_least_squares, write_least_squares


def holds(fit: object) -> bool:
    return isinstance(fit, OutcomesFit)


def write(fit: OutcomesFit) -> Plain:
    fits = [write_least_squares(each) for each in fit.fits]
    own: Plain = {"names": list(fit.names), "named": fit.labelled, "fits": fits}
    absorption = fit.fits[0].absorption
    own["absorbed"] = absorption and write_absorption(absorption)
    return {"outcomes": own, "warnings": list(fit.warnings)}


def read(fields: Fields, schema: Schema) -> OutcomesFit:
    part = fields.part("outcomes")
    fits = [read_least_squares(each, schema) for each in part.parts("fits")]
    if not fits or len(fits) != len(part["names"]):
        raise ValueError("its outcomes do not match their names")
    if absorbed := part.optional_part("absorbed"):
        fits = [replace(fit, absorption=read_absorption(absorbed)) for fit in fits]
    fit = OutcomesFit.of(fits, part["names"], part["named"])
    return replace(fit, warnings=tuple(fields["warnings"]))
