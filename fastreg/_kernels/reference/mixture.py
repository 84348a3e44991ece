"""The passes of a mixture of regressions."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastreg._data.basis import Basis
from fastreg._data.block import Block
from fastreg._data.source import BlockSource
from fastreg._kernels.mixture import Components, Moments, Uncertainty
from fastreg._kernels.reference.tile import Tile, load
from fastreg._typing import Floats

_TILE_VALUES = 1 << 16
_FEWEST_ROWS = 256
_MOST_DUMMIES = 64  # up to here, dense products of one tile's scores beat sparse ones
_NEGLIGIBLE = -230.0  # lower log odds count as none, which keeps products from going subnormal
_LARGEST_LOG_MEAN = 300.0  # its scores can be squared, so a responsibility of 0 cancels them


class Rows(NamedTuple):
    """Each component's view of each row, in the terms of `Moments`."""

    log_density: Floats  # for counts, without the term that depends on y alone
    residual: Floats
    slope: Floats
    curvature: Floats


def _gaussian(tile: Tile, eta: Floats, sigma: Floats, df: float) -> Rows:
    residual = tile.y - eta
    log_density = -np.log(sigma * math.sqrt(2 * math.pi)) - (residual / sigma) ** 2 / 2
    return Rows(log_density, residual, residual, np.ones_like(sigma))


def _student_t(tile: Tile, eta: Floats, sigma: Floats, df: float) -> Rows:
    residual = tile.y - eta
    ratio = (residual / sigma) ** 2 / df
    peak = math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - np.log(sigma * math.sqrt(df * math.pi))
    precision = (1 + 1 / df) / (1 + ratio)
    return Rows(peak - (df + 1) / 2 * np.log1p(ratio), residual, precision * residual, precision)


def _logistic(tile: Tile, eta: Floats, sigma: Floats, df: float) -> Rows:
    # Both probabilities come from the smaller odds, so that neither is rounded against 1.
    odds = np.exp(-np.abs(eta))
    rarer = tile.trials * odds / (1 + odds)
    surplus = np.where(eta >= 0, tile.y - tile.trials, tile.y)
    slope = surplus + np.where(eta >= 0, rarer, -rarer)
    return Rows(surplus * eta - tile.trials * np.log1p(odds), slope, slope, rarer / (1 + odds))


def _poisson(tile: Tile, eta: Floats, sigma: Floats, df: float) -> Rows:
    mean = np.exp(np.minimum(eta, _LARGEST_LOG_MEAN))
    return Rows(tile.y * eta - mean, tile.y - mean, tile.y - mean, mean)


_FAMILIES = {
    "gaussian": _gaussian,
    "student_t": _student_t,
    "logistic": _logistic,
    "poisson": _poisson,
}


def parts(block: Block, width: int) -> Iterator[tuple[slice, Block]]:
    """The block in parts, and where each lies, so that `width` values a row stay in cache."""
    step = max(_TILE_VALUES // width, _FEWEST_ROWS)
    for index, part in enumerate(BlockSource(block).blocks(step)):
        yield slice(index * step, (index + 1) * step), part


def evaluate(tile: Tile, components: Components) -> Rows:
    coef, sigma = components.coef, components.sigma
    eta = tile.times(coef.reshape(sigma.size, -1)).reshape(*sigma.shape, -1) + tile.offset
    return _FAMILIES[components.family](tile, eta, sigma[..., None], components.df)


def normalise(joint: Floats) -> Floats:
    """Turn log odds into probabilities over the last axis but one. Returns the log of their sum."""
    top = joint.max(axis=-2, keepdims=True)
    joint -= top
    possible = ~(joint < _NEGLIGIBLE)
    np.exp(np.maximum(joint, _NEGLIGIBLE, out=joint), out=joint)
    joint *= possible
    total = joint.sum(axis=-2, keepdims=True)
    joint /= total
    return np.asarray(top + np.log(total))[..., 0, :]


def _tiles(
    block: Block, basis: Basis, components: Components
) -> Iterator[tuple[slice, Tile, Rows]]:
    for span, part in parts(block, components.sigma.size + basis.n_dense):
        tile = load(part, basis)
        yield span, tile, evaluate(tile, components)


def log_densities(block: Block, basis: Basis, components: Components) -> Floats:
    result = np.empty((*components.sigma.shape, block.n_rows))
    with np.errstate(all="ignore"):
        for span, _, rows in _tiles(block, basis, components):
            result[..., span] = rows.log_density
    return result


def add_moments(
    total: Moments, block: Block, basis: Basis, components: Components, log_prior: Floats
) -> None:
    by_row = log_prior.ndim == 3
    with np.errstate(all="ignore"):
        for span, tile, rows in _tiles(block, basis, components):
            joint = log_prior[..., span] if by_row else log_prior[..., None] + rows.log_density
            if by_row:
                joint += rows.log_density
            total.log_likelihood += normalise(joint) @ tile.weights
            _add_sums(total, tile, rows, joint)


def add_given_moments(
    total: Moments, block: Block, basis: Basis, components: Components, responsibilities: Floats
) -> None:
    with np.errstate(all="ignore"):
        for span, tile, rows in _tiles(block, basis, components):
            _add_sums(total, tile, rows, responsibilities[..., span])


def _add_sums(total: Moments, tile: Tile, rows: Rows, responsibilities: Floats) -> None:
    share = responsibilities * tile.weights
    slope, curvature = share * rows.slope, share * rows.curvature
    total.counts += share.sum(axis=2)
    total.squares += np.einsum("skn,skn->sk", slope, rows.residual)
    size = total.counts.size
    tile.add_transposed(total.gradient.reshape(size, -1), slope.reshape(size, -1))
    n_dense = tile.dense.shape[1]
    if tile.sparse is None and n_dense < size:  # one product serves every component
        for term, column in enumerate(tile.dense.T):
            products = column[:, None] * tile.dense[:, : term + 1]
            total.lower[..., term, : term + 1] += curvature @ products
    else:
        for index in np.ndindex(total.counts.shape):
            tile.add_gram(total.lower[index], curvature[index])


def add_uncertainty(
    total: Uncertainty, block: Block, basis: Basis, components: Components, log_prior: Floats
) -> None:
    for _, part in parts(block, components.sigma.size * (basis.n_dense + 2)):
        tile = load(part, basis)
        rows = evaluate(tile, components)
        responsibilities = rows.log_density[0] + log_prior[0, :, None]
        normalise(responsibilities)
        own = scores(tile, rows, components, np.ones((len(responsibilities), 1, 1)))
        add_score_covariance(total, own, responsibilities, tile.weights)


def scores(tile: Tile, rows: Rows, components: Components, membership: Floats) -> list[Any]:
    """For each component of the first mixture, a matrix with a column for each row.

    Its rows are the derivatives in the coefficients, in log sigma, and then `membership`'s.
    """
    slopes = rows.slope[0] / components.sigma[0, :, None] ** 2
    terms, levels = tile.dense.T, None if tile.sparse is None else tile.sparse.T.tocsr()
    if levels is not None and levels.shape[0] <= _MOST_DUMMIES:
        terms, levels = np.vstack([terms, levels.toarray()]), None
    result = []
    for slope, residual, last in zip(slopes, rows.residual[0], membership, strict=True):
        dense = np.empty((len(terms) + 1 + len(last), len(slope)))
        np.multiply(terms, slope, out=dense[: len(terms)])
        dense[len(terms)], dense[len(terms) + 1 :] = slope * residual - 1, last
        if levels is None:
            result.append(dense)
        else:
            stack = dense[: len(terms)], levels * slope, dense[len(terms) :]
            result.append(sparse.csr_array(sparse.vstack([*map(sparse.csr_array, stack)])))
    return result


def add_score_covariance(
    total: Uncertainty, own: Sequence[Any], responsibilities: Floats, weights: Floats
) -> None:
    """Add rows, or groups, with the given scores for each component."""
    shares = responsibilities * weights
    total.entropy -= float(np.vdot(shares, np.log(responsibilities + 1e-300)))
    for a, share in enumerate(shares):
        for b in range(a + 1):
            add_outer(total.blocks[a, b], own[a], share * ((a == b) - responsibilities[b]), own[b])


def add_outer(total: Floats, left: Any, weights: Floats, right: Any) -> None:
    """Add L diag(weights) Rᵀ, for dense or sparse L and R."""
    product = (left * weights) @ right.T
    if sparse.issparse(product):
        product = product.tocoo()
        total[product.row, product.col] += product.data
    else:
        total += product
