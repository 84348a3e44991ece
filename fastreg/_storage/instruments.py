"""The fields of a two-stage fit."""

from dataclasses import replace

from fastreg._data import Schema
from fastreg._instruments.columns import Partition
from fastreg._instruments.diagnostics import Diagnostics, Test
from fastreg._instruments.fitted import IVFit
from fastreg._storage.absorbed import read_absorption, write_absorption
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.fits import read_least_squares, read_named, write_least_squares, write_named
from fastreg._storage.schema import read_schema, write_schema

_TEST = ["statistic", "df", "df_denominator"]


def holds(fit: object) -> bool:
    return isinstance(fit, IVFit)


def write(fit: IVFit) -> Plain:
    partition, found = fit.partition, fit.diagnostics
    first = [{"name": name, **write_named(test, _TEST)} for name, test in found.first_stage.items()]
    own = {
        "schema": write_schema(replace(partition.schema, absorbed=None)),
        "endogenous": list(partition.endogenous),
        "excluded": list(partition.instruments),
        "first_stage": first,
        "wu_hausman": found.wu_hausman and write_named(found.wu_hausman, _TEST),
        "sargan": found.sargan and write_named(found.sargan, _TEST),
        "absorbed": fit.absorption and write_absorption(fit.absorption),
    }
    return write_least_squares(fit) | {"instruments": own}


def read(fields: Fields, schema: Schema) -> IVFit:
    part, fit = fields.part("instruments"), read_least_squares(fields, schema)
    training = read_schema(part.part("schema"), schema.estimator_name)
    if known := schema.absorbed:
        training = replace(training, absorbed=known.unfitted())
    partition = Partition(training, tuple(part["endogenous"]), tuple(part["excluded"]))
    model = partition.model.design
    if (len(model.dense_names), model.n_sparse) != (len(fit.basis.shift), fit.basis.n_sparse):
        raise ValueError("its endogenous columns and instruments do not match its coefficients")
    first = {each["name"]: _read_test(each) for each in part.parts("first_stage")}
    others = map(part.optional_part, ("wu_hausman", "sargan"))
    diagnostics = Diagnostics(first, *(_read_test(each) if each else None for each in others))
    absorbed = part.optional_part("absorbed")
    shared: Plain = vars(fit) | {"absorption": read_absorption(absorbed) if absorbed else None}
    return IVFit(**shared, partition=partition, diagnostics=diagnostics)


def _read_test(fields: Fields) -> Test:
    return Test(**read_named(fields, _TEST))
