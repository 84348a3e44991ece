"""A mixture's estimates as users see them: raw, sorted by weight, and with standard errors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fastreg._data import INTERCEPT, Layout
from fastreg._inference.names import listing
from fastreg._mixture.finish import MixtureSolution
from fastreg._mixture.membership import Constant, Local, Logit
from fastreg._mixture.model import Mixture
from fastreg._mixture.outliers import NO_OUTLIERS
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
    outlier_weight: float
    outlier_weight_stderr: float
    membership: Floats
    membership_stderr: Floats
    flaws: Integers
    on_floor: Mask
    undetermined: Mask  # the likelihood is flat in some of the component's parameters
    separated: Mask  # of `params`
    separated_membership: Mask

    @property
    def is_separated(self) -> bool:
        return bool(self.separated.any() or self.separated_membership.any())


def estimates(fit: MixtureSolution, layout: Layout) -> MixtureEstimates:
    model, point, information = fit.model, fit.optimum.point, fit.optimum.information
    size, step = model.basis.size, fit.optimum.last_step
    gradient = information.weight_gradient
    weights = information.weights + gradient @ step.ravel()
    order = np.argsort(-weights, kind="stable")
    root, flat = information.covariance_root()
    weights_root = (gradient @ root.reshape(flat.size, -1))[order]
    root, flat, free, flaws = root[order], flat[order], information.free[order], fit.flaws[order]
    working, weights = model.moved(point.params, step)[0, order], weights[order] / weights.sum()
    coef, sigma, gate = model.split(working)
    unknown = flat | (flaws > 0)[:, None]

    outlier_weight, outlier_stderr = 0.0, np.nan
    if model.outliers and (log_odds := model.log_odds(working)) > NO_OUTLIERS + 1:
        outlier_weight, others = float(expit(log_odds)), expit(-log_odds)
        outlier_root = outlier_weight * others * root[0, -1]
        weights_root = others * weights_root - np.outer(weights, outlier_root)
        weights = others * weights
        outlier_stderr = np.nan if unknown[:, -1].any() else float(np.linalg.norm(outlier_root))
    if unknown[:, size + 1 :].any():
        weights_root = np.full((len(weights), 1), np.nan)

    covariance, separated = _covariance(model, layout, root[:, :size], unknown[:, :size])
    of_gate, separated_gate = _membership_stderr(model.membership, gate, root[:, model.gate])
    if unknown[:, model.gate].any():
        of_gate[:] = np.nan
        separated_gate &= ~flat[:, model.gate].any()
    sigma_stderr = sigma * np.linalg.norm(root[:, size], axis=1)
    return MixtureEstimates(
        working,
        layout.to_public(model.basis.to_raw(coef.T).T),
        covariance,
        np.where(free[:, size] & ~unknown[:, size], sigma_stderr, np.nan),
        weights,
        np.linalg.norm(weights_root, axis=1),
        outlier_weight,
        outlier_stderr,
        model.membership.public(gate),
        of_gate,
        flaws,
        model.is_on_floor(point.params[0])[order],
        np.asarray(flat.any(axis=1)),
        separated,
        separated_gate,
    )


def _unbounded(working: Floats, public: Floats) -> Mask:
    """Which public parameters owe most of their variance to directions in which it is unbounded.

    Both are rows of a root of the covariance. The working ones are in log odds or log rates.
    """
    if not (np.square(working).sum(axis=1) > _UNBOUNDED).any():
        return np.zeros(public.shape[:-1], dtype=bool)
    _, lengths, directions = np.linalg.svd(working, full_matrices=False)
    part = np.square(public @ directions[lengths**2 > _UNBOUNDED].T).sum(axis=-1)
    return np.asarray(part > np.square(public).sum(axis=-1) / 2)


def _covariance(model: Mixture, layout: Layout, root: Floats, unknown: Mask) -> tuple[Floats, Mask]:
    """That of the public coefficients, and which of them are separated."""
    basis, n_dense = model.basis, model.basis.n_dense
    raw = np.stack([basis.to_raw(own) for own in root])
    separated = np.zeros(unknown.shape, dtype=bool)
    if not model.has_scale:
        scale = np.append(model.mean_square[:n_dense] ** 0.5, np.ones(basis.n_sparse))[:, None]
        for k, own in enumerate(root):
            separated[k] = _unbounded(own * scale * ~unknown[k, :, None], raw[k]) & model.active
    blank = unknown | separated | ~model.active
    # A raw term takes a part of every later dense one, through the shift or the rotation.
    mixed = n_dense if basis.rotation is not None or basis.degree > 1 else 1
    blank[:, :mixed] |= unknown[:, :n_dense].any(axis=1, keepdims=True)
    if basis.recoding is not None:
        blank |= (unknown & model.active) @ abs(basis.recoding.matrix.T) > 0
    public = raw[:, layout.to_public(np.arange(basis.size))].reshape(blank.size, -1)
    covariance, blank = public @ public.T, layout.to_public(blank).ravel()
    covariance[blank] = covariance[:, blank] = np.nan
    return covariance, layout.to_public(separated)


def _membership_stderr(membership: Constant, gate: Floats, root: Floats) -> tuple[Floats, Mask]:
    """The delta method, and the separated ones. Central differences are exact for quadratics."""
    shape = root.shape[:2]
    root = root.reshape(shape[0] * shape[1], -1)

    def at(step: Floats) -> Floats:
        return membership.public(membership.moved(gate, step))

    steps = np.eye(len(root)).reshape(-1, *shape)
    public = np.stack([(at(step) - at(-step)) / 2 for step in steps], axis=2) @ root
    stderr = np.linalg.norm(public, axis=2)
    if not isinstance(membership, Logit):
        return stderr, np.zeros(stderr.shape, dtype=bool)
    separated = _unbounded(root, public) & membership.active
    stderr[separated | ~membership.active] = np.nan
    if len(gate) > 1 and np.isnan(stderr[1:]).all():
        stderr[0] = np.nan
    return stderr, separated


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


def diagnose(found: MixtureEstimates, model: Mixture, layout: Layout) -> list[Warning]:
    """A warning for each way in which some components are not to be trusted."""
    collapsed = found.flaws > 0
    findings = [
        (
            collapsed,
            DegenerateComponentWarning,
            "collapsed onto a few rows, and no start did better. The data may hold fewer "
            "components" + ("." if model.outliers else "; for gross errors, try outliers=True."),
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
        _separation(found.separated & ~collapsed[:, None], layout.names(), "outcomes", ""),
        _separation(
            found.separated_membership & ~collapsed.any(),
            membership_names(model.membership, layout),
            "memberships",
            "membership ",
        ),
    ]
    return [kind(f"{_named(which)} {text}") for which, kind, text in findings if which.any()]


def _separation(
    separated: Mask, names: Array, what: str, kind: str
) -> tuple[Mask, type[Warning], str]:
    components = np.asarray(separated.any(axis=1))
    each = [
        listing(list(names[separated[k]])) + f" in component {k}" * bool(components.sum() > 1)
        for k in np.flatnonzero(components).tolist()
    ]
    text = (
        f"predicted some {what} perfectly, so these {kind}coefficients have no finite estimate and "
        f"no standard error: {'; '.join(each)}. Merge or drop the columns or levels, or try fewer "
        "components."
    )
    return components, SeparationWarning, text


def _named(which: Mask) -> str:
    numbers = ", ".join(map(str, np.flatnonzero(which)))
    return f"Components {numbers}" if which.sum() > 1 else f"Component {numbers}"
