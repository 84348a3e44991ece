"""A mixture's estimates as users see them: raw, sorted by weight, and with standard errors."""

from dataclasses import dataclass

import numpy as np

from fastreg._data import INTERCEPT, Layout
from fastreg._mixture.fit import MixtureSolution
from fastreg._mixture.membership import Constant, Local, Logit
from fastreg._typing import Array, Floats, Integers, Mask
from fastreg.exceptions import DegenerateComponentWarning, SeparationWarning

# Log odds or a log rate with more variance than this are on their way to infinity.
_UNBOUNDED = 1e5


@dataclass(frozen=True, eq=False)
class MixtureEstimates:
    """Arrays have a row for each component. What has no standard error has NaN."""

    working: Floats  # the solver's parameters
    params: Floats
    covariance: Floats  # of `params.ravel()`
    sigma_stderr: Floats
    weights: Floats
    weights_stderr: Floats
    membership: Floats
    membership_stderr: Floats
    flaws: Integers
    on_floor: Mask
    undetermined: Mask  # the likelihood is flat in some of the component's parameters
    separated: Mask


def estimates(fit: MixtureSolution, layout: Layout) -> MixtureEstimates:
    model, point, information = fit.model, fit.optimum.point, fit.optimum.information
    size, step = model.basis.size, fit.optimum.last_step
    gradient = information.weight_gradient
    weights = information.weights + gradient @ step.ravel()
    order = np.argsort(-weights, kind="stable")
    covariance, flat = information.covariance()
    weights_variance = (gradient @ covariance * gradient).sum(axis=1)
    covariance = covariance.reshape(flat.shape * 2)[order][:, :, order]
    flat, free, flaws = flat[order], information.free[order], fit.flaws[order]
    working = model.moved(point.params, step)[0, order]
    coef, sigma, gate = model.split(working)

    variance = np.einsum("kjkj->kj", covariance)
    scale = np.zeros(model.n_scores)
    scale[:size] = 0.0 if model.has_scale else 1.0
    scale[: model.basis.n_dense] *= model.mean_square[: model.basis.n_dense]
    scale[size + 1 :] = isinstance(model.membership, Logit)
    separated = (variance * scale > _UNBOUNDED) & ~flat
    unknown = flat | separated | (flaws > 0)[:, None]

    of_coef = covariance[:, :size, :, :size].reshape(coef.size, -1)
    of_coef = layout.public_covariance(model.basis, of_coef)
    blank = unknown[:, :size] | ~model.active
    # A raw term takes a part of every later dense one, through the shift or the rotation.
    mixed = model.basis.n_dense if model.basis.rotation is not None or model.basis.degree > 1 else 1
    blank[:, :mixed] |= unknown[:, : model.basis.n_dense].any(axis=1, keepdims=True)
    if model.basis.recoding is not None:
        blank |= (unknown[:, :size] & model.active) @ abs(model.basis.recoding.matrix.T) > 0
    blank = layout.to_public(blank).ravel()
    of_coef[blank] = of_coef[:, blank] = np.nan

    of_gate = covariance[:, size + 1 :, :, size + 1 :]
    membership_stderr = _membership_stderr(model.membership, gate, of_gate)
    if unknown[:, size + 1 :].any():
        membership_stderr[:] = np.nan
    if (flat[:, size + 1 :].any(axis=1) | (flaws > 0)).any():
        weights_variance[:] = np.nan
    return MixtureEstimates(
        working,
        layout.to_public(model.basis.to_raw(coef.T).T),
        of_coef,
        np.where(free[:, size] & ~unknown[:, size], sigma * np.sqrt(variance[:, size]), np.nan),
        weights[order] / weights.sum(),
        np.sqrt(np.abs(weights_variance[order])),
        model.membership.public(gate),
        membership_stderr,
        flaws,
        model.is_on_floor(point.params[0])[order],
        np.asarray(flat.any(axis=1)),
        np.asarray(separated.any(axis=1)),
    )


def _membership_stderr(membership: Constant, gate: Floats, covariance: Floats) -> Floats:
    """The delta method. Central differences are exact here: nothing is more than quadratic."""
    shape = covariance.shape[:2]
    size = shape[0] * shape[1]

    def at(step: Floats) -> Floats:
        return membership.public(membership.moved(gate, step))

    steps = np.eye(size).reshape(-1, *shape)
    jacobian = np.stack([(at(step) - at(-step)) / 2 for step in steps], axis=2)
    variance = (jacobian @ covariance.reshape(size, size) * jacobian).sum(axis=2)
    if isinstance(membership, Logit):
        variance[:, ~membership.active] = np.nan
    return np.asarray(np.sqrt(np.abs(variance)))


def membership_names(membership: Constant, layout: Layout) -> Array:
    """The names of the columns of `MixtureEstimates.membership`."""
    schema = layout.schema
    if isinstance(membership, Local):
        names = [schema.dense_names[column] for column in np.flatnonzero(membership.active[1:])]
        pairs = zip(*np.triu_indices(len(names)), strict=True)
        spreads = (
            f"var({names[i]})" if i == j else f"cov({names[i]}, {names[j]})" for i, j in pairs
        )
        return np.array([*(f"mean({name})" for name in names), *spreads], dtype=object)
    concomitant = schema.designs.get("concomitant")
    return np.array([INTERCEPT, *(concomitant.names if concomitant else ())], dtype=object)


def diagnose(found: MixtureEstimates) -> list[Warning]:
    """A warning for each way in which some components are not to be trusted."""
    collapsed = found.flaws > 0
    findings = [
        (
            collapsed,
            DegenerateComponentWarning,
            "collapsed onto a few rows, and no start did better. The data may hold fewer "
            'components; for outliers, try family="student_t".',
        ),
        (
            found.on_floor & ~collapsed,
            DegenerateComponentWarning,
            "reached the floor of sigma, because y is exact or tied there. The likelihood and BIC "
            "then depend on that floor.",
        ),
        (
            found.undetermined & ~collapsed,
            DegenerateComponentWarning,
            "cannot be determined from the data: the likelihood is flat, so some parameters have "
            "no standard error. Try fewer components or terms.",
        ),
        (
            found.separated & ~collapsed,
            SeparationWarning,
            "predicted some outcomes or memberships perfectly, so some coefficients have no finite "
            "estimate and no standard error. Try fewer components, columns or levels.",
        ),
    ]
    return [kind(f"{_named(which)} {text}") for which, kind, text in findings if which.any()]


def _named(which: Mask) -> str:
    numbers = ", ".join(map(str, np.flatnonzero(which)))
    return f"Components {numbers}" if which.sum() > 1 else f"Component {numbers}"
