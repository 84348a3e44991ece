"""Bind each kind of `Fit` to the fields under `fit`."""

import math
from dataclasses import replace

from fastreg._data import Basis, Entries, Layout, Monomials, Recoding, Schema, Totals
from fastreg._families import LINEAR, Distribution, Family, Link, kinds_of
from fastreg._fit import Covariance, Fit, LeastSquaresFit, LikelihoodFit
from fastreg._mixture.fitted import MixtureFit
from fastreg._mixture.membership import Constant, Local, Logit
from fastreg._mixture.model import Mixture
from fastreg._mixture.outliers import Uniform
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.least_squares import LeastSquares
from fastreg._solvers.null_space import NullSpace
from fastreg._storage.fields import Fields, Plain

# Fields that have the names of the attributes that they hold.
TOTALS = (
    "n_rows n_dropped weighted weight log_weight trials response class_weights log_constant "
    "saturated"
).split()
_UNIFORM = "low high n_rows".split()


def write_least_squares(fit: LeastSquaresFit) -> Plain:
    solution = fit.solution
    return _write_likelihood_fit(fit) | {
        "least_squares": {
            "raw_coefficients": solution.params,
            "rss": solution.rss,
            "penalised_rss": solution.minimum,
            "tss": solution.tss,
            "response_mean": solution.y_mean,
            "aliased_projections": solution.aliased_columns,
        }
    }


def read_least_squares(fields: Fields, schema: Schema) -> LeastSquaresFit:
    part = fields.part("least_squares")
    fit = _read_likelihood_fit(fields, schema, float(part["rss"]) / 2, LINEAR)
    solution = LeastSquares(
        fit.estimate,
        params=part.floats("raw_coefficients", fit.basis.size),
        minimum=part["penalised_rss"],
        rss=part["rss"],
        aliased_columns=part["aliased_projections"],
        y_mean=part["response_mean"],
        tss=part["tss"],
    )
    return LeastSquaresFit(**vars(fit), solution=solution)


def write_glm(fit: LikelihoodFit) -> Plain:
    return _write_likelihood_fit(fit) | {"loss": fit.loss, "overdispersion": fit.overdispersion}


def read_glm(fields: Fields, schema: Schema) -> LikelihoodFit:
    fit = _read_likelihood_fit(fields, schema, fields["loss"])
    return replace(fit, overdispersion=fields.get("overdispersion"))


def write_any_family(fit: LikelihoodFit) -> Plain:
    if isinstance(fit, LeastSquaresFit):
        return write_least_squares(fit)
    return write_glm(fit) | {"dispersion": fit.pearson, "notes": list(fit.notes)}


def read_any_family(fields: Fields, schema: Schema) -> LikelihoodFit:
    if "least_squares" in fields:
        return read_least_squares(fields, schema)
    fit = read_glm(fields, schema).with_own_support()  # the power and the link bear on y's range
    return replace(fit, pearson=fields["dispersion"], notes=tuple(fields["notes"]))


def write_mixture(fit: MixtureFit) -> Plain:
    model = fit.model
    _, sigma, gate = model.split(fit.working)
    membership: Plain = {"model": "constant", "coefficients": gate}
    if isinstance(form := model.membership, Logit | Local):
        membership |= {
            "model": "logit" if isinstance(form, Logit) else "local",
            "basis": _write_basis(form.basis),
            "active": form.active,
            "null_space": _write_null_space(fit.membership_null_space),
        }
    outliers = model.outliers and {
        "log_odds": float(fit.working[0, -1]),
        "weight_stderr": fit.outlier_weight_stderr,
        **write_named(model.outliers, _UNIFORM),
    }
    return write_fit(fit) | {
        "mixture": {
            "sigma": sigma,
            "equal_variance": model.equal_variance,
            "min_sigma": model.floor,
            "response_rounding": model.rounding,
            "active": model.active,
            "mean_squares": model.mean_square,
            "n_groups": fit.n_groups,
            "degenerate": fit.degenerate,
            "membership": membership,
            "outliers": outliers,
        }
    }


def read_mixture(fields: Fields, schema: Schema) -> MixtureFit:
    part = fields.part("mixture")
    n_components, gate = len(part["sigma"]), part.part("membership")
    fit = read_fit(fields, schema, n_rows=n_components)
    membership, space = _read_membership(gate, schema)
    uniform, log_odds, stderr = None, 0.0, math.nan
    if outliers := part.optional_part("outliers"):
        uniform = Uniform(fit.family.distribution, **read_named(outliers, _UNIFORM))
        log_odds, stderr = outliers["log_odds"], outliers["weight_stderr"]
    model = Mixture(
        family=fit.family,
        equal_variance=part["equal_variance"],
        membership=membership,
        basis=fit.basis,
        active=part.mask("active", fit.basis.size),
        mean_square=part.floats("mean_squares", fit.basis.size),
        floor=part["min_sigma"],
        rounding=part["response_rounding"],
        outliers=uniform,
    )
    gates = gate.floats("coefficients", n_components, len(membership.neutral()))
    return MixtureFit(
        **vars(fit),
        model=model,
        working=model.join(fit.coef, part.floats("sigma", n_components), gates, log_odds),
        n_groups=part["n_groups"],
        degenerate=part["degenerate"],
        membership_null_space=space,
        outlier_weight_stderr=stderr,
    )


def write_polynomial(terms: Monomials) -> Plain:
    return {"degree": terms.degree, "include_bias": terms.bias, "interaction_only": terms.distinct}


def read_polynomial(fields: Fields, schema: Schema) -> Monomials:
    options = fields["degree"], fields["include_bias"], fields["interaction_only"]
    return Monomials(schema.n_features_in, *options)


def write_named(value: object, names: list[str]) -> Plain:
    return {name: getattr(value, name) for name in names}


def read_named(fields: Fields, names: list[str]) -> Plain:
    return {name: fields[name] for name in names}


def write_fit(fit: Fit) -> Plain:
    return {
        "parameters": fit.parameters,
        "warnings": list(fit.warnings),
        "family": {
            "distribution": fit.family.distribution.name,
            "link": fit.family.link.name,
            "parameter": fit.family.distribution.parameter or None,
        },
        "basis": _write_basis(fit.basis),
        "coefficients": fit.coef,
        "null_space": _write_null_space(fit.null_space),
    }


def read_fit(fields: Fields, schema: Schema, *families: Family, n_rows: int = 1) -> Fit:
    """It must have one of any families given. `n_rows` is that of the coefficients."""
    family, links = fields.part("family"), {f.distribution.name: [f.link.name] for f in families}
    distribution = family.choice("distribution", links or kinds_of(Distribution))
    link = family.choice("link", links.get(distribution, kinds_of(Link)))
    if schema.classes is not None and len(schema.classes) > 2:
        n_rows = len(schema.classes) - 1
    n_columns, n_sparse = len(schema.dense_names), schema.design.n_sparse
    basis = _read_basis(fields.part("basis"), schema.intercept, n_columns, n_sparse)
    return Fit(
        parameters=fields["parameters"],
        layout=Layout(schema, basis.degree),
        family=Family.named(distribution, link, float(family.get("parameter") or 0)),
        basis=basis,
        coef=fields.floats("coefficients", n_rows, basis.size),
        null_space=_read_null_space(fields, basis),
        warnings=tuple(fields["warnings"]),
    )


def _write_likelihood_fit(fit: LikelihoodFit) -> Plain:
    covariance = {
        "robust": fit.covariance.robust,
        "missed_variance": fit.covariance.missed,
        "n_clusters": list(fit.covariance.n_clusters),
        "has_cluster_levels": fit.covariance.has_cluster_levels,
        "separated": fit.separated,
    } | ({"has_nested_levels": True} if fit.covariance.has_nested_levels else {})
    n_clusters = list(fit.totals.n_keys.get("cluster", ()))
    return write_fit(fit) | {
        "hessian": write_hessian(fit.factor),
        "covariance": None if fit.is_penalised else covariance,
        "totals": write_named(fit.totals, TOTALS) | {"n_clusters": n_clusters},
    }


def _read_likelihood_fit(
    fields: Fields, schema: Schema, loss: float, *families: Family
) -> LikelihoodFit:
    fit, sums = read_fit(fields, schema, *families), fields.part("totals")
    n_keys = {"cluster": tuple(sums["n_clusters"])} if sums["n_clusters"] else {}
    covariance, separated, size = Covariance(), None, fit.coef.size
    if part := fields.optional_part("covariance"):
        separated = part["separated"]
        covariance = Covariance(
            part.optional_floats("robust", size, size),
            part.optional_floats("missed_variance", size, size),
            tuple(part["n_clusters"]),
            part.get("has_cluster_levels", False),
            part.get("has_nested_levels", False),
        )
    return LikelihoodFit(
        **vars(fit),
        factor=read_hessian(fields, fit),
        totals=Totals(**read_named(sums, TOTALS), n_keys=n_keys),
        loss=loss,
        separated=separated,
        covariance=covariance,
    )


def _write_basis(basis: Basis) -> Plain:
    recoding = basis.recoding and {
        "origins": basis.recoding.origins,
        "penalised": basis.recoding.penalised,
        "combinations": _write_entries(basis.recoding.combinations),
        "scale": basis.recoding.scale,
        "without_aliased": _write_entries(basis.recoding.without_aliased),
    }
    return {
        "degree": basis.degree,
        "shift": basis.shift,
        "rotation": basis.rotation,
        "recoding": recoding,
    }


def _read_basis(fields: Fields, intercept: bool, n_columns: int, n_sparse: int = 0) -> Basis:
    shift, degree = fields.floats("shift", n_columns), fields["degree"]
    n_dense = Basis(intercept, shift, degree).n_dense
    rotation = fields.optional_floats("rotation", n_dense, n_dense)
    recoding, size = None, n_dense + n_sparse
    if part := fields.optional_part("recoding"):
        without_aliased = part.optional_part("without_aliased")
        recoding = Recoding(
            origins=part.floats("origins", size),
            penalised=part["penalised"],
            combinations=_read_entries(part.part("combinations")),
            scale=part.floats("scale", size),
            without_aliased=_read_entries(without_aliased) if without_aliased else None,
        )
        recoding.matrix  # noqa: B018 - refuses entries outside the matrix
    return Basis(intercept, shift, degree, n_sparse, rotation, recoding)


def _write_entries(entries: Entries | None) -> Plain | None:
    return entries and dict(zip(("rows", "columns", "values"), entries, strict=True))


def _read_entries(fields: Fields) -> Entries:
    return fields["rows"], fields["columns"], fields["values"]


def _write_null_space(space: NullSpace | None) -> Plain | None:
    return space and space._asdict()


def _read_null_space(fields: Fields, basis: Basis) -> NullSpace | None:
    if not (part := fields.optional_part("null_space")):
        return None
    vectors, probes = (
        part.floats(key, len(part[key]), basis.size) for key in ("vectors", "probes")
    )
    return NullSpace(vectors, probes, part["tolerance"])


def write_hessian(factor: Cholesky) -> Plain:
    return {"cholesky": factor.upper, "active": factor.active}


def read_hessian(fields: Fields, fit: Fit) -> Cholesky:
    part = fields.part("hessian")
    active = part.mask("active", fit.coef.size)
    rank = int(active.sum())
    return Cholesky(part.floats("cholesky", rank, rank), active)


def _read_membership(fields: Fields, schema: Schema) -> tuple[Constant, NullSpace | None]:
    model = fields.choice("model", ("constant", "logit", "local"))
    if model == "constant":
        return Constant(), None
    concomitant = schema.designs.get("concomitant")
    columns = concomitant.names if concomitant else schema.dense_names
    basis = _read_basis(fields.part("basis"), True, len(columns))
    membership = (Logit if model == "logit" else Local)(basis, fields.mask("active", basis.size))
    return membership, _read_null_space(fields, basis)
