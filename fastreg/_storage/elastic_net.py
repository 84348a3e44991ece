"""The fields of a lasso or an elastic net."""

from fastreg._data import Schema, Totals
from fastreg._elastic_net.fitted import ElasticNetFit
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.fits import TOTALS, read_fit, read_named, write_fit, write_named


def holds(fit: object) -> bool:
    return isinstance(fit, ElasticNetFit)


def write(fit: ElasticNetFit) -> Plain:
    totals = write_named(fit.totals, TOTALS)
    return write_fit(fit) | {"elastic_net": {"loss": fit.loss}, "totals": totals}


def read(fields: Fields, schema: Schema) -> ElasticNetFit:
    part = fields.part("elastic_net")
    totals = Totals(**read_named(fields.part("totals"), TOTALS))
    fit = ElasticNetFit(**vars(read_fit(fields, schema)), totals=totals, loss=part["loss"])
    return fit.with_own_support() if "theta" in fit.parameters else fit
