"""The passes of a mixture of regressions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastreg._data import Basis, Block
from fastreg._families import LocationScale
from fastreg._kernels.mixture import (
    LARGEST_TERM,
    Components,
    Moments,
    Uncertainty,
    normalise,
    parts,
)
from fastreg._kernels.reference.families import row_function
from fastreg._kernels.terms import Tile, load
from fastreg._typing import Floats, Integers

_MOST_DUMMIES = 64  # up to here, dense products of one tile's scores beat sparse ones
_ONE = np.ones(1)


class RowTerms(NamedTuple):
    """What each row gives under each component, as `Moments` defines it."""

    log_density: Floats  # for counts, without the term that depends on y alone
    residual: Floats
    slope: Floats
    curvature: Floats | float


def evaluate(tile: Tile, components: Components) -> RowTerms:
    coef, sigma = components.coef, components.sigma
    eta = tile.times(coef.reshape(sigma.size, -1)).reshape(*sigma.shape, -1) + tile.offset
    if isinstance(distribution := components.family.distribution, LocationScale):
        residual, sigma = tile.y - eta, sigma[..., None]
        loss, precision = distribution.standard(residual / sigma)
        log_density = distribution.log_peak - np.log(sigma) - loss
        return RowTerms(log_density, residual, precision * residual, precision)
    derivatives = row_function(components.family)(eta, tile.y, _ONE, tile.trials)
    loss, slope, curvature = (np.minimum(part, LARGEST_TERM, out=part) for part in derivatives)
    np.negative(slope, out=slope)
    return RowTerms(-loss, slope, slope, curvature)


def _tiles(
    block: Block, basis: Basis, components: Components
) -> Iterator[tuple[slice, Tile, RowTerms]]:
    for span, part in parts(block, components.sigma.size + basis.n_dense):
        tile = load(part, basis)
        yield span, tile, evaluate(tile, components)


def log_densities(block: Block, basis: Basis, components: Components) -> Floats:
    result = np.empty((*components.sigma.shape, block.n_rows))
    with np.errstate(all="ignore"):
        for span, _, rows in _tiles(block, basis, components):
            result[..., span] = rows.log_density
    return result


def add_group_densities(total: Floats, block: Block, basis: Basis, components: Components) -> None:
    with np.errstate(all="ignore"):
        for span, tile, rows in _tiles(block, basis, components):
            groups = block.keys["group"][0][span]
            entries = tile.weights, groups, np.arange(len(groups) + 1)
            members = sparse.csc_array(entries, shape=(total.shape[2], len(groups)))
            total += (members @ rows.log_density.reshape(-1, len(groups)).T).T.reshape(total.shape)


def add_moments(
    total: Moments, block: Block, basis: Basis, components: Components, log_prior: Floats
) -> None:
    n_components = components.sigma.shape[1]
    with np.errstate(all="ignore"):
        for span, tile, rows in _tiles(block, basis, components):
            if log_prior.ndim == 3:
                joint = log_prior[..., span]
            else:
                joint = log_prior[..., None].repeat(len(tile.y), axis=2)
            joint[:, :n_components] += rows.log_density
            total.log_likelihood += normalise(joint) @ tile.weights
            total.outliers += (joint[:, n_components:] @ tile.weights).sum(axis=1)
            _add_sums(total, tile, rows, joint[:, :n_components])


def add_given_moments(
    total: Moments,
    block: Block,
    basis: Basis,
    components: Components,
    responsibilities: Floats,
    groups: Integers | None = None,
) -> None:
    with np.errstate(all="ignore"):
        for span, tile, rows in _tiles(block, basis, components):
            given = responsibilities[..., span if groups is None else groups[span]]
            _add_sums(total, tile, rows, given)


def _add_sums(total: Moments, tile: Tile, rows: RowTerms, responsibilities: Floats) -> None:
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
        own = _scores(tile, rows, components, np.ones((len(responsibilities), 1, 1)))
        total.add(own, responsibilities, tile.weights)


def row_scores(block: Block, basis: Basis, components: Components, membership: Floats) -> list[Any]:
    tile = load(block, basis)
    return _scores(tile, evaluate(tile, components), components, membership)


def _scores(tile: Tile, rows: RowTerms, components: Components, membership: Floats) -> list[Any]:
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
