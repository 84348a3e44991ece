"""Bind the fits of descent and of the Bayesian models to the fields under `fit`."""

import numpy as np

from fastreg._bayes import diagonal
from fastreg._bayes.diagonal import DiagonalFit
from fastreg._bayes.fitted import BayesianFit, Noise
from fastreg._bayes.laplace import Posterior
from fastreg._bayes.prior import NewLevelPrior, Prior
from fastreg._data import Schema
from fastreg._descent.fitted import DescentFit, OnlineDescentFit
from fastreg._descent.online import History
from fastreg._descent.problem import State
from fastreg._descent.scaling import TermMoments
from fastreg._families import LINEAR, LOGISTIC, MULTINOMIAL
from fastreg._fit import Fit
from fastreg._kernels.sweeps import COUNT, SQUARES, count_curvatures
from fastreg._solvers.objective import Estimate
from fastreg._storage.fields import Fields, Plain
from fastreg._storage.fits import (
    read_fit,
    read_hessian,
    read_named,
    write_fit,
    write_hessian,
    write_named,
)
from fastreg._term_table import TermTable

# Fields that have the names of the attributes that they hold.
_PROGRESS = "null_loss n_epochs n_visits n_rows weight positive_weight".split()
_HISTORY = "null_loss n_epochs n_rows weight n_entries".split()
_LAST_UPDATE = "log_evidence n_iter converged".split()
_NOISE = "squares weight stated_df".split()
_DIAGONAL = "mean precision updated_at weight".split()


def write_bayesian(fit: BayesianFit | DiagonalFit) -> Plain:
    new = fit.new_level_prior
    prior = {"new_level_precision": new.precision, "new_level_mean": new.mean}
    if isinstance(fit, DiagonalFit):
        prior["precision"] = fit.table.column(diagonal.PRIOR_PRECISION)
        prior["mean"] = fit.table.column(diagonal.PRIOR_MEAN)
        columns = {name: fit.table.column(index) for index, name in enumerate(_DIAGONAL)}
        return write_fit(fit) | {"prior": prior, "diagonal": columns | {"clock": fit.clock}}
    return write_fit(fit) | {
        "hessian": write_hessian(fit.posterior.estimate.factor),
        "prior": write_named(fit.prior, ["precision", "mean", "anchor"]) | prior,
        "last_update": write_named(fit.posterior, [*_LAST_UPDATE, "of_few_rows"]),
        "noise": fit.noise and write_named(fit.noise, _NOISE),
    }


def read_bayesian(fields: Fields, schema: Schema) -> BayesianFit | DiagonalFit:
    fit, prior = read_fit(fields, schema, LINEAR, LOGISTIC), fields.part("prior")
    size, n_categorical = fit.basis.size, len(schema.unseen_terms)
    precision, mean = prior.floats("precision", size), prior.floats("mean", size)
    new_levels = NewLevelPrior(
        prior.floats("new_level_precision", n_categorical),
        prior.floats("new_level_mean", n_categorical),
    )
    if part := fields.optional_part("diagonal"):
        rows = np.column_stack([*(part.floats(name, size) for name in _DIAGONAL), mean, precision])
        table = TermTable(rows)
        return DiagonalFit(
            **_shared(fit), table=table, clock=part["clock"], new_level_prior=new_levels
        )
    estimate = Estimate(fit.basis, fit.coef, read_hessian(fields, fit))
    last = fields.part("last_update")
    return BayesianFit(
        **vars(fit),
        posterior=Posterior(
            estimate, **read_named(last, _LAST_UPDATE), of_few_rows=last.get("of_few_rows", False)
        ),
        prior=Prior(precision, mean, prior.optional_floats("anchor", size)),
        new_level_prior=new_levels,
        noise=Noise(**read_named(part, _NOISE))
        if (part := fields.optional_part("noise"))
        else None,
    )


def write_descent(fit: DescentFit | OnlineDescentFit) -> Plain:
    if isinstance(fit, OnlineDescentFit):
        history, table = fit.history, fit.table
        by_class = range(history.n_outputs, table.shape[1] + SQUARES)
        steps = write_named(history, _HISTORY) | {
            "total_curvature": history.curvature,
            "moments": _write_moments(history.moments),
            "curvature": np.array([table.column(index) for index in by_class]),
            "sum_squares": table.column(SQUARES),
            "counts": table.column(COUNT),
        }
        return write_fit(fit) | {"steps_by_term": steps}
    state = fit.state
    descent = {"iterate": state.iterate.reshape(fit.coef.shape), **write_named(state, _PROGRESS)}
    return write_fit(fit) | {"descent": descent | {"moments": _write_moments(state.moments)}}


def read_descent(fields: Fields, schema: Schema) -> DescentFit | OnlineDescentFit:
    fit = read_fit(fields, schema, LINEAR, LOGISTIC, MULTINOMIAL)
    (n_outputs, size), n_dense = fit.coef.shape, fit.basis.n_dense
    if part := fields.optional_part("steps_by_term"):
        n_classes = count_curvatures(n_outputs)
        sums = [part.floats(name, size) for name in ("sum_squares", "counts")]
        rows = np.column_stack([*fit.coef, *part.floats("curvature", n_classes, size), *sums])
        history = History(
            **read_named(part, _HISTORY),
            curvature=part.floats("total_curvature", n_classes),
            moments=_read_moments(part, n_dense, n_dense),
        )
        return OnlineDescentFit(**_shared(fit), table=TermTable(rows), history=history)
    part = fields.part("descent")
    iterate, moments = part.floats("iterate", n_outputs, size), _read_moments(part, size, n_dense)
    state = State(
        fit.basis, fit.coef.ravel(), iterate.ravel(), **read_named(part, _PROGRESS), moments=moments
    )
    return DescentFit(**vars(fit), state=state)


def _shared(fit: Fit) -> Plain:
    """What an online fit is made from: all but the coefficients, which its table has."""
    return {name: value for name, value in vars(fit).items() if name != "coef"}


def _write_moments(moments: TermMoments | None) -> Plain | None:
    if moments is None:
        return None
    return {
        "n_rows": moments.n_rows,
        "weight": moments.weight,
        "sum_squares": moments.squares,
        "max_squares": moments.peaks,
        "max_row_square": moments.largest_row,
        "gram": moments.gram,
        "sampled": moments.sampled,
    }


def _read_moments(owner: Fields, n_terms: int, n_dense: int) -> TermMoments | None:
    if not (sums := owner.optional_part("moments")):
        return None
    return TermMoments(
        n_rows=sums["n_rows"],
        weight=sums["weight"],
        squares=sums.floats("sum_squares", n_terms),
        peaks=sums.floats("max_squares", n_terms),
        largest_row=sums["max_row_square"],
        gram=sums.optional_floats("gram", n_dense, n_dense),
        sampled=sums["sampled"],
    )
