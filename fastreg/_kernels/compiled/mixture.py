"""The passes of a mixture of regressions. They are tasks of one kernel, which compiles once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg._data import Basis, Block
from fastreg._families import Family, LocationScale
from fastreg._kernels.compiled import distributions, mixture_sparse
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.elementary import exp, log
from fastreg._kernels.compiled.families import ByFamily, from_odds, logistic_row, row_function
from fastreg._kernels.compiled.gram import add_gram, add_sparse_gram
from fastreg._kernels.compiled.jit import bind, inner
from fastreg._kernels.compiled.micro import add_rectangle, copy, fill, multiply, use_widest_vectors
from fastreg._kernels.compiled.mixture_sparse import NO_SPARSE, NOT_BATCHED, Batched
from fastreg._kernels.compiled.tile import OVERHANG, TRIALS, WEIGHTS, Loader, Sparse, Tile, Y
from fastreg._kernels.mixture import LARGEST_TERM, NEGLIGIBLE, Components, Moments, Uncertainty
from fastreg._kernels.reference import mixture as reference
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats, Integers

_DENSITIES, _GROUP_DENSITIES, _MOMENTS, _GIVEN_MOMENTS, _UNCERTAINTY = range(5)
_MOST_FACTORS = 200  # a product of `TILE_ROWS` numbers up to this size does not overflow
_NO_ROWS, _NO_BLOCKS = np.empty((0, 0, 0)), np.empty((0, 0, 0, 0))
_NO_GROUPS = np.empty(0, dtype=np.uint64)
_NO_MOMENTS = Moments.zeros((0, 0, 0), tiles.zeros)

row_scores = reference.row_scores  # only the final information needs them


class _ComponentScratch(NamedTuple):
    """Arrays with a row for each component, in the terms of `Moments`."""

    joint: Floats  # the log density, the log odds, the responsibility; last, the outliers', if any
    residual: Floats  # at first, the linear predictor
    slope: Floats
    curvature: Floats


def log_densities(block: Block, basis: Basis, components: Components) -> Floats:
    result = np.empty((*components.sigma.shape, block.n_rows))
    _run(_DENSITIES, block, basis, components, 0.0, result)
    return result


def add_group_densities(total: Floats, block: Block, basis: Basis, components: Components) -> None:
    groups = block.keys["group"][0]
    _run(_GROUP_DENSITIES, block, basis, components, 0.0, total, groups=groups)


def add_moments(
    total: Moments, block: Block, basis: Basis, components: Components, log_prior: Floats
) -> None:
    shared, by_row = (0.0, log_prior) if log_prior.ndim == 3 else (log_prior, _NO_ROWS)
    _run(_MOMENTS, block, basis, components, shared, by_row, total)


def add_given_moments(
    total: Moments,
    block: Block,
    basis: Basis,
    components: Components,
    responsibilities: Floats,
    groups: Integers | None = None,
) -> None:
    by_row = np.ascontiguousarray(responsibilities)
    _run(_GIVEN_MOMENTS, block, basis, components, 0.0, by_row, total, groups=groups)


def add_uncertainty(
    total: Uncertainty, block: Block, basis: Basis, components: Components, log_prior: Floats
) -> None:
    if basis.n_sparse:  # a tile of scores is dense
        reference.add_uncertainty(total, block, basis, components, log_prior)
    else:
        missing = tiles.with_overhang(total.lower)
        total.entropy += _run(
            _UNCERTAINTY, block, basis, components, log_prior, _NO_ROWS, missing=missing
        )


def _run(
    task: int,
    block: Block,
    basis: Basis,
    components: Components,
    log_prior: Floats | float,
    by_row: Floats,
    total: Moments = _NO_MOMENTS,
    missing: Floats = _NO_BLOCKS,
    groups: Integers | None = None,
) -> float:
    sigma, distribution = components.sigma, components.family.distribution
    n_starts, n_components = sigma.shape
    n_joint = max(n_components, by_row.shape[1], *np.shape(log_prior)[1:])
    log_factor = np.full((n_starts, n_joint), log_prior)
    if isinstance(distribution, LocationScale):
        log_factor[:, :n_components] += distribution.log_peak - np.log(sigma)
    n_scores = n_components * (basis.size + 2) + OVERHANG if task == _UNCERTAINTY else 0
    space = tiles.scratch(4 * n_joint + n_scores)
    tile, loader, sparse = tiles.prepare(block, basis)
    has_sums, batched = task in (_MOMENTS, _GIVEN_MOMENTS), NOT_BATCHED
    if len(sparse.indptr) and mixture_sparse.pays(block, basis, components.coef):
        batched, sparse = mixture_sparse.batch_up(sparse, basis, components.coef), NO_SPARSE
    entropy: float = _FOLDS[components.family](
        tile,
        loader,
        sparse,
        batched,
        task,
        np.array(components.coef, order="C"),
        np.ascontiguousarray(1 / sigma),
        log_factor,
        distribution.parameter,
        by_row,
        _NO_GROUPS if groups is None else groups.astype(np.uint64),
        _ComponentScratch(*space[: 4 * n_joint].reshape(4, n_joint, -1)),
        space[4 * n_joint :],
        total.log_likelihood,
        total.counts,
        total.outliers,
        total.squares,
        tiles.with_overhang(total.gradient),
        tiles.with_overhang(total.lower),
        missing,
    )
    if has_sums and batched is not NOT_BATCHED:
        mixture_sparse.add_to_moments(total, batched)
    return entropy


standard, of_row = distributions.standard_gaussian, logistic_row  # bound for each family


def _with_scale(
    tile: Tile,
    rows: _ComponentScratch,
    k: int,
    inverse_sigma: float,
    log_factor: float,
    parameter: float,
) -> None:
    use_widest_vectors()
    for i in range(TILE_ROWS):
        residual = tile.vectors[Y, i] - rows.residual[k, i]
        loss, rows.curvature[k, i] = standard(residual * inverse_sigma, parameter)
        rows.residual[k, i], rows.joint[k, i] = residual, log_factor - loss
    multiply(rows.slope[k], rows.residual[k], rows.curvature[k])


def _without_scale(
    tile: Tile,
    rows: _ComponentScratch,
    k: int,
    inverse_sigma: float,
    log_factor: float,
    parameter: float,
) -> None:
    use_widest_vectors()
    for i in range(TILE_ROWS):
        y, trials = tile.vectors[Y, i], tile.vectors[TRIALS, i]
        loss, slope, curvature = of_row(rows.residual[k, i], y, trials, parameter)
        rows.joint[k, i] = log_factor - _capped(loss)
        rows.residual[k, i], rows.curvature[k, i] = -_capped(slope), _capped(curvature)
    copy(rows.slope[k], rows.residual[k])


@inner
def _logistic(
    tile: Tile,
    rows: _ComponentScratch,
    k: int,
    inverse_sigma: float,
    log_factor: float,
    parameter: float,
) -> None:
    """One loop with both `exp` and `log` would run out of registers."""
    use_widest_vectors()
    odds, softplus = tile.work[0], tile.work[1]
    for i in range(TILE_ROWS):
        odds[i] = exp(-abs(rows.residual[k, i]))
    for i in range(TILE_ROWS):
        softplus[i] = log(1 + odds[i])
    for i in range(TILE_ROWS):
        y, trials = tile.vectors[Y, i], tile.vectors[TRIALS, i]
        loss, slope, rows.curvature[k, i] = from_odds(rows.residual[k, i], odds[i], y, trials)
        rows.joint[k, i] = log_factor - _capped(loss + trials * softplus[i])
        rows.residual[k, i] = -slope
    copy(rows.slope[k], rows.residual[k])


@inner
def _capped(value: float) -> float:
    return LARGEST_TERM if value > LARGEST_TERM else value  # unlike `min`, it keeps a NaN


def _component_function(family: Family) -> Callable[..., None]:
    if isinstance(family.distribution, LocationScale):
        standard = getattr(distributions, f"standard_{family.distribution.name}")
        return inner(bind(_with_scale, standard=standard))
    if family.name == "binomial_logit":
        return _logistic
    return inner(bind(_without_scale, of_row=row_function(family)))


@inner
def _normalise(tile: Tile, joint: Floats, unit: bool) -> float:
    """Turn log odds into responsibilities, and return the tile's log-likelihood."""
    use_widest_vectors()
    weights, top, total = tile.vectors[WEIGHTS], tile.work[0], tile.work[1]
    copy(top, joint[0])
    for k in range(1, len(joint)):
        for i in range(TILE_ROWS):
            top[i] = joint[k, i] if joint[k, i] > top[i] else top[i]
    fill(total, 0.0)
    for k in range(len(joint)):
        for i in range(TILE_ROWS):
            gap = joint[k, i] - top[i]
            odds = exp(NEGLIGIBLE if gap < NEGLIGIBLE else gap)
            joint[k, i] = 0.0 if gap < NEGLIGIBLE else odds
            total[i] += joint[k, i]
    log_likelihood, product = 0.0, 1.0
    for i in range(0 if unit else TILE_ROWS):
        log_likelihood += weights[i] * (log(total[i]) if total[i] >= 1 else math.nan)
    for i in range(TILE_ROWS):
        log_likelihood += weights[i] * top[i]
        product *= total[i]
        total[i] = 1 / total[i]
    for k in range(len(joint)):
        multiply(joint[k], joint[k], total)
    return log_likelihood + math.log(product) if unit else log_likelihood


@inner
def _add_uncertainty(
    tile: Tile, rows: _ComponentScratch, inverse_sigma: Floats, scores: Floats, missing: Floats
) -> float:
    """Add the covariance of the scores, and return the entropy."""
    use_widest_vectors()
    weights, n_scores, entropy = tile.vectors[WEIGHTS], tile.n_dense + 2, 0.0
    width = missing.shape[3]
    for a in range(len(rows.joint)):
        first, slope, covariance = a * n_scores, rows.slope[a], rows.curvature[a]
        fill(covariance, inverse_sigma[a] * inverse_sigma[a])
        multiply(slope, slope, covariance)
        for j in range(tile.n_dense):
            multiply(scores[first + j], tile.terms[j], slope)
        for i in range(TILE_ROWS):
            scores[first + tile.n_dense, i] = slope[i] * rows.residual[a, i] - 1
            entropy -= weights[i] * rows.joint[a, i] * log(rows.joint[a, i] + 1e-300)
        fill(scores[first + tile.n_dense + 1], 1.0)
        for b in range(a + 1):
            for i in range(TILE_ROWS):
                covariance[i] = weights[i] * rows.joint[a, i] * ((a == b) - rows.joint[b, i])
            for column in range(0, n_scores, 4):
                for j in range(4):
                    multiply(tile.work[j], scores[b * n_scores + column + j], covariance)
                for row in range(0, n_scores, 3):
                    left, at = scores[first + row :], row * width + column
                    add_rectangle(missing[a, b], width, at, left, tile.work, min(n_scores - row, 3))
    return entropy


@inner
def _read_by_row(out: Floats, values: Floats, groups: Integers, start: int, n_rows: int) -> None:
    """Add each row's value, or its group's."""
    if len(groups):
        for i in range(n_rows):
            out[i] += values[groups[np.uint64(start + i)]]
    else:
        for i in range(n_rows):
            out[i] += values[np.uint64(start + i)]


of_family = _with_scale  # bound for each family


def _fold_mixtures(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    batched: Batched,
    task: int,
    coef: Floats,
    inverse_sigma: Floats,
    log_factor: Floats,
    parameter: float,
    by_row: Floats,
    groups: Integers,
    rows: _ComponentScratch,
    scores: Floats,
    log_likelihood: Floats,
    counts: Floats,
    outliers: Floats,
    squares: Floats,
    gradient: Floats,
    lower: Floats,
    missing: Floats,
) -> float:
    """The sparse terms are in `sparse` or in `batched`."""
    use_widest_vectors()
    (n_starts, n_components), n_joint = inverse_sigma.shape, len(rows.joint)
    unweighted = loader.columns[WEIGHTS, 0] == 0 and n_joint <= _MOST_FACTORS
    weights, width, entropy = tile.vectors[WEIGHTS], batched.slope.shape[1], 0.0
    is_batched = width > 0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        n_by_row = n_rows if len(by_row) else 0
        for s in range(n_starts):
            batch, place = divmod(s, batched.n_starts)
            first = place * n_components
            if is_batched and not place:
                mixture_sparse.predict(batched, batch, start, n_rows)
            for k in range(n_components):
                eta = rows.residual[k]
                tiles.times(tile, sparse, start, n_rows, coef[s, k], tile.n_dense, eta)
                if is_batched:
                    mixture_sparse.add_lane(eta, batched.slope, first + k, width)
                of_family(tile, rows, k, inverse_sigma[s, k], log_factor[s, k], parameter)
            for k in range(n_joint):
                if task == _GIVEN_MOMENTS or k == n_components:
                    fill(rows.joint[k], 0.0 if task == _GIVEN_MOMENTS else log_factor[s, k])
                if task >= _MOMENTS and n_by_row:
                    _read_by_row(rows.joint[k], by_row[s, k], groups, start, n_rows)
            if task in (_MOMENTS, _UNCERTAINTY):
                part = _normalise(tile, rows.joint, unweighted and n_rows == TILE_ROWS)
                if task == _UNCERTAINTY:
                    entropy += _add_uncertainty(tile, rows, inverse_sigma[s], scores, missing)
                    continue
                log_likelihood[s] += part
            for k in range(n_joint):
                share, slope, curvature = rows.joint[k], rows.slope[k], rows.curvature[k]
                for i in range(n_by_row if task in (_DENSITIES, _MOMENTS) else 0):
                    by_row[s, k, np.uint64(start + i)] = share[i]
                if task == _DENSITIES:
                    continue
                multiply(share, share, weights)
                if task == _GROUP_DENSITIES:
                    for i in range(n_rows):
                        by_row[s, k, groups[np.uint64(start + i)]] += share[i]
                    continue
                multiply(slope, slope, share)
                multiply(curvature, curvature, share)
                count, square = 0.0, 0.0
                for i in range(TILE_ROWS):
                    count += share[i]
                    square += slope[i] * rows.residual[k, i]
                if k == n_components:
                    outliers[s] += count
                    continue
                counts[s, k] += count
                squares[s, k] += square
                tiles.add_transposed(tile, sparse, start, n_rows, slope, gradient[s, k], 1)
                add_gram(tile, curvature, False, lower[s, k], 0, 0)
                if len(sparse.indptr):
                    add_sparse_gram(tile, sparse, start, n_rows, curvature, lower[s, k], 0, 0)
                if is_batched:
                    mixture_sparse.set_lane(batched.slope, first + k, width, slope)
                    mixture_sparse.set_lane(batched.curvature, first + k, width, curvature)
            ends_batch = place == batched.n_starts - 1 or s == n_starts - 1
            if is_batched and ends_batch and task in (_MOMENTS, _GIVEN_MOMENTS):
                mixture_sparse.add_sums(batched, batch, tile, start, n_rows)
    return entropy


_FOLDS = ByFamily(_fold_mixtures, _component_function)
