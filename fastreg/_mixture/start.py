"""The start that a user gives in place of the search: parameters, or a label for each row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import logit

from fastreg._data import Block, Dataset, Layout, concatenate, mask_empty_trials
from fastreg._kernels.mixture import Moments
from fastreg._mixture.likelihood import Likelihood, row_evidence
from fastreg._mixture.membership import Constant, Local, Logit
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers

_LABELLED_ROWS = 1 << 14  # in a block
_ROWS_FOR_MEDIANS = 1024
_MOST_STEPS = 25


@dataclass(frozen=True, eq=False)
class GivenParams:
    """Arrays with a row for each component."""

    params: Floats  # raw, but in the basis's order
    sigma: Floats | None = None
    weights: Floats | None = None
    membership: Floats | None = None  # as `Constant.public` gives them
    outlier_weight: float | None = None


@dataclass(frozen=True, eq=False)
class GivenLabels:
    components: Integers  # of each row of X; -1 for a row without a label


Start = GivenParams | GivenLabels


def read_start(init: Any, n_components: int, layout: Layout) -> Start:
    """A vector is of labels; a matrix or a dict is of parameters."""
    if not isinstance(init, Mapping) and _is_vector(init):
        return _read_labels(np.asarray(init), n_components)
    given = dict(init) if isinstance(init, Mapping) else {"params": init}
    shapes = {"params": (n_components, len(layout.names())), "sigma": (n_components,)}
    shapes["weights"] = shapes["sigma"]
    if "params" not in given or given.keys() - shapes.keys():
        raise ValueError(
            f'init needs "params", and may have "sigma" and "weights": not {[*given]}.'
        )
    for name, values in given.items():
        try:
            given[name] = values = np.array(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"The {name} of init must be an array of numbers: {error}") from error
        if values.shape != shapes[name]:
            raise ValueError(f"The {name} of init need shape {shapes[name]}, not {values.shape}.")
        if not np.isfinite(values).all() or (name != "params" and values.min() <= 0):
            rule = "finite" if name == "params" else "finite and above 0"
            raise ValueError(f"The {name} of init must be {rule}.")
    params = layout.from_public(given["params"])
    return GivenParams(params, given.get("sigma"), given.get("weights"))


def _is_vector(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return all(value is None or np.isscalar(value) for value in values)
    return len(getattr(values, "shape", ())) == 1


def _read_labels(labels: Any, n_components: int) -> GivenLabels:
    """Components follow the sorted labels. NaN is no label, and nor is -1 beside enough others."""
    known = labels == labels
    try:
        kinds, codes = np.unique(labels[known], return_inverse=True)
    except TypeError as error:
        raise TypeError(
            f"The labels of init must be all numbers or all strings: {error}"
        ) from error
    unlabelled = len(kinds) == n_components + 1 and kinds[:1].tolist() == [-1]
    if len(kinds) - unlabelled != n_components:
        raise ValueError(
            f"init has {len(kinds):,} distinct labels, but n_components is {n_components}. As "
            "parameters, it needs a row for each component."
        )
    components = np.full(len(labels), -1, dtype=np.int8)
    components[known] = codes - unlabelled
    return GivenLabels(components)


def working_params(
    start: Start, data: Dataset, whole: Likelihood, sample: SearchSample, centre: Floats
) -> Floats:
    """The start as the solver holds it. What it leaves open stays as in the mixture `centre`."""
    if isinstance(start, GivenLabels):
        return _fit_labelled(replace(whole, model=sample.model), centre, _kept(start, data))
    model, params = sample.model, centre.copy()
    coef, sigma, gate = model.split(params[0])
    coef[:] = model.basis.from_raw(start.params.T).T * model.active
    if start.weights is not None:
        gate[:, 0] = np.log(start.weights)
    if model.outliers and start.outlier_weight is not None:
        params[..., -1] = logit(max(start.outlier_weight, 1 / model.outliers.n_rows))
    if start.membership is not None:
        _set_gate(model.membership, gate, start.membership)
    if start.sigma is not None:
        sigma[:] = np.sqrt(np.square(start.sigma).mean()) if model.equal_variance else start.sigma
    elif model.has_scale:  # the typical distance to the nearest line
        eta, _ = sample.likelihood.engine.kernels.project(sample.block, model.basis, coef)
        sigma[:] = np.sqrt(np.square(np.asarray(sample.block.y) - eta).min(axis=0).mean())
    np.maximum(sigma, model.floor, out=sigma)
    if not np.isfinite(sample.likelihood.moments(params).gram()).all():
        raise ValueError("init is so far from the data that the likelihood overflows.")
    return params


def _set_gate(membership: Constant, gate: Floats, public: Floats) -> None:
    """Invert `membership.public`, which is affine, unless the gate has other terms."""
    if isinstance(membership, Logit) and public.shape[1] == membership.basis.size:
        gate[:] = membership.basis.from_raw(np.nan_to_num(public.T)).T[:, membership.active]
    elif isinstance(membership, Local) and public.shape[1] == membership.n_scores - 1:
        assert membership.basis.rotation is not None
        size, active = membership.n_inputs, membership.active
        inverse = np.linalg.inv(membership.basis.rotation[np.ix_(active, active)])
        covariance, (i, j) = np.zeros((len(gate), size, size)), np.triu_indices(size)
        covariance[:, i, j] = covariance[:, j, i] = public[:, size:]
        origin = membership.public(membership.neutral()[None])[:, :size]
        gate[:, 1 : 1 + size] = (public[:, :size] - origin) @ inverse
        gate[:, 1 + size :] = (inverse.T @ covariance @ inverse).reshape(len(gate), -1)


def _kept(start: GivenLabels, data: Dataset) -> Integers:
    """The components of the source's rows, which lack those that were dropped."""
    if not data.source.in_memory:
        raise ValueError(
            "init cannot be labels with a lazy X: the order of the rows may change from pass to "
            "pass. Collect X, or start from a mixture that was fitted to the labelled rows."
        )
    kept = data.scatter(np.ones(data.source.n_rows, dtype=np.float32)) == 1
    if len(kept) != len(start.components):
        raise ValueError(
            f"init has {len(start.components):,} labels, but X has {len(kept):,} rows."
        )
    return np.asarray(start.components[kept])


def _fit_labelled(whole: Likelihood, params: Floats, components: Integers) -> Floats:
    """Fit each component to the rows that have its label."""
    model, engine = whole.model, whole.engine
    if model.outliers:
        params = _at_medians(whole, params, components)
    for _ in range(_MOST_STEPS):
        total = Moments.zeros(model.split(params)[0].shape, engine.kernels.zeros)
        for block, labels in _labelled_blocks(whole, components):
            _add_labelled(whole, total, params, block, labels)
        if not total.counts.all():
            raise ValueError("Some label of init has only rows that are dropped or have no weight.")
        previous, params = params, model.maximise(params, total)
        change = np.abs(params - previous)
        change[..., : model.basis.size + 1] /= model.split(params)[1][..., None]
        if change.max() < 1e-3:
            break
    return model.join(*model.split(params))  # labels do not show the share of gross errors


def _labelled_blocks(whole: Likelihood, components: Integers) -> Iterator[tuple[Block, Integers]]:
    first = 0
    for block in whole.engine.blocks(whole.source, _LABELLED_ROWS):
        yield mask_empty_trials(block), components[first : first + block.n_rows]
        first += block.n_rows


def _at_medians(whole: Likelihood, params: Floats, components: Integers) -> Floats:
    """A flat line through each label's rows, from which its gross errors stand out."""
    model, params = whole.model, params.copy()
    assert model.outliers
    coef, sigma, _ = model.split(params[0])
    strides = [np.count_nonzero(components == k) // _ROWS_FOR_MEDIANS + 1 for k in range(len(coef))]
    samples: list[list[Block]] = [[] for _ in strides]
    for block, labels in _labelled_blocks(whole, components):
        is_counted = block.is_counted()
        for k, stride in enumerate(strides):
            samples[k].append(block.take(np.flatnonzero((labels == k) & is_counted)[::stride]))
    for k, parts in enumerate(samples):
        if (rows := concatenate(parts)).n_rows:
            middle, sigma[k] = model.outliers.robust_start(rows, model.family)
            line = np.zeros(model.basis.size)
            line[:1] = middle * model.basis.intercept
            coef[k] = model.basis.rotate(line)
    return params


def _add_labelled(
    whole: Likelihood, total: Moments, params: Floats, block: Block, labels: Integers
) -> None:
    model, membership, gate = whole.model, whole.model.membership, whole.model.split(params)[2]
    given = (labels == np.arange(params.shape[1])[None, :, None]).astype(np.float64)
    kernels, inputs = whole.engine.mixture_kernels, membership.inputs(block)
    sound = given
    if model.outliers:
        gross = given * row_evidence(whole.engine, model, params, block)[1]
        sound = given - gross
        total.outliers += gross.sum(axis=1) @ block.row_weights()
    kernels.add_given_moments(total, block, model.basis, model.components(params), sound)
    shares, log_prior = given * block.row_weights(), membership.log_prior(gate, inputs)
    total.membership = total.membership + membership.moments(gate, inputs, shares, log_prior)
