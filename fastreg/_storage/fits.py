"""Bind each kind of fit to the fields under `fit`.

A writer takes a fitted estimator. A reader returns that estimator's private attributes.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from fastreg._bayes.laplace import Posterior
from fastreg._bayes.prior import Prior
from fastreg._bayes.stated_prior import NewLevelPrior
from fastreg._data import Basis, Entries, Layout, Monomials, Recoding, Schema, Totals
from fastreg._descent.problem import State
from fastreg._descent.scaling import TermMoments
from fastreg._families import LOGISTIC, Family
from fastreg._inference.null_space import NullSpace
from fastreg._mixture.membership import Constant, Local, Logit
from fastreg._mixture.model import Mixture
from fastreg._solvers.cholesky import Cholesky
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.least_squares import LeastSquares
from fastreg._storage.fields import Fields, Plain

Attributes: TypeAlias = dict[str, Any]

_MIXED = ("gaussian", "student_t", "binomial", "poisson")
_LINKS = dict(
    zip(_MIXED, ("identity", "identity", "logit", "log"), strict=True), multinomial="softmax"
)


def write_least_squares(model: Any) -> Plain:
    solution: LeastSquares = model._solution
    return _write_likelihood_fit(model, separated=None) | {
        "least_squares": {
            "raw_coefficients": solution.params,
            "rss": solution.rss,
            "penalised_rss": solution.minimum,
            "tss": solution.tss,
            "response_mean": solution.y_mean,
            "aliased_projections": solution.aliased_columns,
        }
    }


def read_least_squares(fit: Fields, schema: Schema) -> Attributes:
    attributes, estimate = _read_likelihood_fit(fit, schema, "gaussian")
    fields = fit.part("least_squares")
    solution = LeastSquares(
        estimate,
        params=fields.floats("raw_coefficients", estimate.basis.size),
        minimum=fields["penalised_rss"],
        rss=fields["rss"],
        aliased_columns=fields["aliased_projections"],
        y_mean=fields["response_mean"],
        tss=fields["tss"],
    )
    return attributes | {"_solution": solution}


def write_glm(model: Any) -> Plain:
    fields = _write_likelihood_fit(model, vars(model).get("_separated"))
    return fields | {"loss": model._loss, "overdispersion": vars(model).get("_overdispersion")}


def read_glm(fit: Fields, schema: Schema) -> Attributes:
    attributes, estimate = _read_likelihood_fit(fit, schema, "binomial", "multinomial", "poisson")
    return attributes | {
        "_estimate": estimate,
        "_loss": fit["loss"],
        "_overdispersion": fit.get("overdispersion"),
    }


def write_bayesian(model: Any) -> Plain:
    posterior: Posterior = model._posterior
    prior: Prior = model._prior
    return _write_regression(model, LOGISTIC) | {
        "hessian": _write_hessian(posterior.estimate.factor),
        "prior": {
            "precision": prior.precision,
            "mean": prior.mean,
            "anchor": prior.anchor,
            "new_level_precision": model._new_level_prior.precision,
            "new_level_mean": model._new_level_prior.mean,
        },
        "last_update": {
            "log_evidence": posterior.log_evidence,
            "n_iter": posterior.n_iter,
            "converged": posterior.converged,
        },
    }


def read_bayesian(fit: Fields, schema: Schema) -> Attributes:
    attributes, _ = _read_regression(fit, schema, "binomial")
    estimate, prior, last = (
        _read_estimate(fit, attributes),
        fit.part("prior"),
        fit.part("last_update"),
    )
    size, n_categorical = estimate.basis.size, len(schema.unseen_terms)
    return attributes | {
        "_posterior": Posterior(estimate, last["log_evidence"], last["n_iter"], last["converged"]),
        "_prior": Prior(
            prior.floats("precision", size),
            prior.floats("mean", size),
            prior.optional_floats("anchor", size),
        ),
        "_new_level_prior": NewLevelPrior(
            prior.floats("new_level_precision", n_categorical),
            prior.floats("new_level_mean", n_categorical),
        ),
    }


def write_descent(model: Any) -> Plain:
    state: State = model._state
    moments = state.moments and {
        "n_rows": state.moments.n_rows,
        "weight": state.moments.weight,
        "sum_squares": state.moments.squares,
        "max_squares": state.moments.peaks,
        "max_row_square": state.moments.largest_row,
        "gram": state.moments.gram,
        "sampled": state.moments.sampled,
    }
    return _write_regression(model, model._family) | {
        "descent": {
            "iterate": state.iterate[None],
            "null_loss": state.null_loss,
            "n_epochs": state.n_epochs,
            "n_visits": state.n_visits,
            "n_rows": state.n_rows,
            "weight": state.weight,
            "positive_weight": state.positive_weight,
            "moments": moments,
        }
    }


def read_descent(fit: Fields, schema: Schema) -> Attributes:
    attributes, _ = _read_regression(fit, schema, "gaussian", "binomial")
    basis, fields, moments = attributes["_basis"], fit.part("descent"), None
    if sums := fields.optional_part("moments"):
        moments = TermMoments(
            n_rows=sums["n_rows"],
            weight=sums["weight"],
            squares=sums.floats("sum_squares", basis.size),
            peaks=sums.floats("max_squares", basis.size),
            largest_row=sums["max_row_square"],
            gram=sums.optional_floats("gram", basis.n_dense, basis.n_dense),
            sampled=sums["sampled"],
        )
    state = State(
        basis,
        coef=attributes["_coef"][0],
        iterate=fields.floats("iterate", 1, basis.size)[0],
        null_loss=fields["null_loss"],
        n_epochs=fields["n_epochs"],
        n_visits=fields["n_visits"],
        n_rows=fields["n_rows"],
        weight=fields["weight"],
        positive_weight=fields["positive_weight"],
        moments=moments,
    )
    return attributes | {"_state": state}


def write_mixture(model: Any) -> Plain:
    mixture: Mixture = model._mixture
    _, sigma, gate = mixture.split(model._working)
    membership: Plain = {"model": "constant", "coefficients": gate}
    if isinstance(form := mixture.membership, Logit | Local):
        membership |= {
            "model": "logit" if isinstance(form, Logit) else "local",
            "basis": _write_basis(form.basis),
            "active": form.active,
            "null_space": _write_null_space(vars(model).get("_membership_null_space")),
        }
    return _write_regression(model, mixture.family) | {
        "mixture": {
            "sigma": sigma,
            "equal_variance": mixture.equal_variance,
            "min_sigma": mixture.floor,
            "response_rounding": mixture.rounding,
            "active": mixture.active,
            "mean_squares": mixture.mean_square,
            "n_groups": model._n_groups,
            "degenerate": model._degenerate,
            "membership": membership,
        }
    }


def read_mixture(fit: Fields, schema: Schema) -> Attributes:
    fields = fit.part("mixture")
    n_components, gate = len(fields["sigma"]), fields.part("membership")
    attributes, family = _read_regression(fit, schema, *_MIXED, n_rows=n_components)
    basis, membership = attributes["_basis"], _read_membership(gate, schema)
    mixture = Mixture(
        family=family,
        equal_variance=fields["equal_variance"],
        membership=membership,
        basis=basis,
        active=fields.mask("active", basis.size),
        mean_square=fields.floats("mean_squares", basis.size),
        floor=fields["min_sigma"],
        rounding=fields["response_rounding"],
    )
    if isinstance(membership, Logit | Local) and (space := gate.optional_part("null_space")):
        attributes["_membership_null_space"] = _read_null_space(space, membership.basis)
    working = mixture.join(
        attributes["_coef"],
        fields.floats("sigma", n_components),
        gate.floats("coefficients", n_components, len(membership.neutral())),
    )
    return attributes | {
        "_mixture": mixture,
        "_working": working,
        "_n_groups": fields["n_groups"],
        "_degenerate": fields["degenerate"],
    }


def write_polynomial(model: Any) -> Plain:
    terms: Monomials = model._terms
    return {"degree": terms.degree, "include_bias": terms.bias, "interaction_only": terms.distinct}


def read_polynomial(fit: Fields, schema: Schema) -> Attributes:
    options = fit["degree"], fit["include_bias"], fit["interaction_only"]
    return {"_schema": schema, "_terms": Monomials(schema.n_features_in, *options)}


def _write_regression(model: Any, family: Family) -> Plain:
    """What every kind of regression has."""
    return {
        "parameters": model._settings,
        "warnings": list(model._notes),
        "family": {
            "distribution": family.distribution.name,
            "link": family.link.name,
            "parameter": family.distribution.parameter or None,
        },
        "basis": _write_basis(model._basis),
        "coefficients": model._coef,
        "null_space": _write_null_space(vars(model).get("_null_space")),
    }


def _read_regression(
    fit: Fields, schema: Schema, *distributions: str, n_rows: int = 1
) -> tuple[Attributes, Family]:
    """Also which of the distributions it has. `n_rows` is that of the coefficients."""
    family = fit.part("family")
    distribution = family.choice("distribution", distributions)
    link = family.choice("link", [_LINKS[distribution]])
    if distribution == "multinomial":
        n_rows = np.size(np.asarray(schema.classes)) - 1
    n_columns, n_sparse = len(schema.dense_names), len(schema.sparse_names)
    basis = _read_basis(fit.part("basis"), schema.intercept, n_columns, n_sparse)
    attributes = {
        "_settings": fit["parameters"],
        "_notes": tuple(fit["warnings"]),
        "_layout": Layout(schema, basis.degree),
        "_basis": basis,
        "_coef": fit.floats("coefficients", n_rows, basis.size),
    }
    if space := fit.optional_part("null_space"):
        attributes["_null_space"] = _read_null_space(space, basis)
    return attributes, Family.named(distribution, link, float(family.get("parameter") or 0))


def _write_likelihood_fit(model: Any, separated: Any) -> Plain:
    """What least squares and generalised linear fits share."""
    totals: Totals = model._totals
    covariance = None
    if "_sandwich" in vars(model):
        covariance = {
            "robust": model._sandwich,
            "missed_variance": model._missed,
            "n_clusters": list(model._n_clusters),
            "has_cluster_levels": model._has_cluster_levels,
            "separated": separated,
        }
    return _write_regression(model, model._family) | {
        "hessian": _write_hessian(model._estimate.factor),
        "covariance": covariance,
        "totals": {
            "n_rows": totals.n_rows,
            "n_dropped": totals.n_dropped,
            "weighted": totals.weighted,
            "weight": totals.weight,
            "log_weight": totals.log_weight,
            "trials": totals.trials,
            "response": totals.response,
            "class_weights": totals.class_weights,
            "log_constant": totals.log_constant,
            "saturated": totals.saturated,
            "n_clusters": list(totals.n_keys.get("cluster", ())),
        },
    }


def _read_likelihood_fit(
    fit: Fields, schema: Schema, *distributions: str
) -> tuple[Attributes, Estimate]:
    attributes, family = _read_regression(fit, schema, *distributions)
    estimate, totals = _read_estimate(fit, attributes), fit.part("totals")
    attributes["_family"] = family
    attributes["_totals"] = Totals(
        n_rows=totals["n_rows"],
        n_dropped=totals["n_dropped"],
        weighted=totals["weighted"],
        weight=totals["weight"],
        log_weight=totals["log_weight"],
        trials=totals["trials"],
        response=totals["response"],
        class_weights=totals["class_weights"],
        log_constant=totals["log_constant"],
        saturated=totals["saturated"],
        n_keys={"cluster": tuple(totals["n_clusters"])} if totals["n_clusters"] else {},
    )
    if covariance := fit.optional_part("covariance"):
        size, separated = estimate.coef.size, covariance["separated"]
        attributes["_sandwich"] = covariance.optional_floats("robust", size, size)
        attributes["_missed"] = covariance.optional_floats("missed_variance", size, size)
        attributes["_has_cluster_levels"] = covariance.get("has_cluster_levels", False)
        attributes["_n_clusters"] = tuple(covariance["n_clusters"])
        attributes["_separated"] = np.zeros(1, dtype=bool) if separated is None else separated
    return attributes, estimate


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


def _write_null_space(stored: tuple[Any, ...] | None) -> Plain | None:
    if stored is None:
        return None
    space = NullSpace(*stored)
    return {"vectors": space.vectors, "probes": space.probes, "tolerance": space.tolerance}


def _read_null_space(fields: Fields, basis: Basis) -> tuple[Any, ...]:
    vectors, probes = (
        fields.floats(name, len(fields[name]), basis.size) for name in ("vectors", "probes")
    )
    return tuple(NullSpace(vectors, probes, fields["tolerance"]))


def _write_hessian(factor: Cholesky) -> Plain:
    return {"cholesky": factor.upper, "active": factor.active}


def _read_estimate(fit: Fields, attributes: Attributes) -> Estimate:
    hessian, coef = fit.part("hessian"), attributes["_coef"]
    active = hessian.mask("active", coef.size)
    rank = int(active.sum())
    factor = Cholesky(hessian.floats("cholesky", rank, rank), active)
    return Estimate(attributes["_basis"], coef, factor)


def _read_membership(fields: Fields, schema: Schema) -> Constant:
    model = fields.choice("model", ("constant", "logit", "local"))
    if model == "constant":
        return Constant()
    concomitant = schema.designs.get("concomitant")
    columns = concomitant.names if concomitant else schema.dense_names
    basis = _read_basis(fields.part("basis"), True, len(columns))
    return (Logit if model == "logit" else Local)(basis, fields.mask("active", basis.size))
