"""Draws from a posterior: of the coefficients, and of the means of rows, for Thompson sampling.

Where only some coefficients are needed, or many requests each need their own, a draw is a hash of
the seed, the request and the coefficient. So it is the same in every block and on every worker.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from fastreg._bayes.diagonal import DiagonalFit
from fastreg._bayes.fitted import BayesianFit
from fastreg._bayes.prediction import PosteriorFit
from fastreg._data import (
    Basis,
    Block,
    Layout,
    NonFinite,
    Source,
    labels_of,
    map_rows,
    with_new_levels,
)
from fastreg._engine import Runtime
from fastreg._families import Link
from fastreg._inference.prediction import PredictionRule
from fastreg._kernels.terms import load
from fastreg._memory import check_memory
from fastreg._parameters import check_integer
from fastreg._typing import Array, Floats, Integers

# From some pairs of a request and a term to their coefficients, of shape (n_pairs, n_samples).
CoefficientsOf = Callable[[Integers, Integers], Floats]

_MOST_VALUES = 1 << 21  # that are drawn at once
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def draw_coef(fit: PosteriorFit, n_samples: int, generator: np.random.Generator) -> Floats:
    """Working coefficients, of shape (n_samples, n_terms)."""
    _check_draws(n_samples, fit.basis.size)
    if isinstance(fit, BayesianFit):
        return _shared_draws(fit, fit.layout, fit.basis, n_samples, generator)
    terms = np.arange(fit.basis.size)
    seeds = _seeds(generator, n_samples)
    return _of_diagonal(fit, fit.layout, None, seeds, np.zeros(1, dtype=np.intp), terms).T


def draw_means(
    fit: PosteriorFit,
    runtime: Runtime,
    X: Any,
    n_samples: int,
    generator: np.random.Generator,
    **roles: Any,
) -> Any:
    """A column for each draw. The levels of X that the fit did not see are drawn from the prior."""
    _check_draws(n_samples, 1 if isinstance(fit, DiagonalFit) else fit.basis.size)
    levels, keys = labels_of(fit.schema, X, **roles)
    design, link = fit.schema.design, fit.family.link
    function: Callable[[Source], Array]
    if isinstance(fit, DiagonalFit):
        # The design gets just the levels of X, so that nothing has the length of the model.
        own = replace(design, levels=levels) if levels else design
        places = {name: design.levels[name].find(each.values) for name, each in levels.items()}
        columns = own.columns_among(design, places) if levels else None
        layout = replace(fit.layout, schema=replace(fit.schema, design=own))
        basis, width = replace(fit.basis, n_sparse=own.n_sparse), fit.basis.n_dense + 64
        draw = partial(_of_diagonal, fit, layout, columns, _seeds(generator, n_samples))
        function = partial(_means, basis, link, draw, width * n_samples)
    else:
        layout = replace(fit.layout, schema=replace(fit.schema, design=design.extended(levels)))
        basis = fit.basis
        if layout.size > basis.size:
            basis = with_new_levels(basis, layout.schema.design, layout.positions_of(fit.layout))
        if keys:
            draw = partial(_of_full, fit, layout, basis, _seeds(generator, n_samples))
            function = partial(_means, basis, link, draw, basis.size * n_samples)
        else:
            draws = _shared_draws(fit, layout, basis, n_samples, generator)
            rule = PredictionRule(basis, draws, partial(_mean_of_each_draw, link))
            function = partial(rule.of_source, runtime)
    names = [f"sample_{index}" for index in range(n_samples)]
    return map_rows(layout.schema, X, function, names, key_labels=keys, **roles)


def _check_draws(n_samples: int, n_terms: int) -> None:
    check_integer("n_samples", n_samples)
    check_memory(f"{n_samples:,} draws", 24.0 * n_samples * n_terms, "Draw fewer.")


def _mean_of_each_draw(link: Link, block: Block, eta: Floats, variance: Floats) -> Floats:
    return link.mean(eta.T)


def _shared_draws(
    fit: BayesianFit, layout: Layout, basis: Basis, n_samples: int, generator: np.random.Generator
) -> Floats:
    """`layout` and `basis` may have more levels than the fit."""
    normals = generator.standard_normal((n_samples, fit.basis.size))
    scales = fit.noise.deviations_at(1 - generator.random((n_samples, 1))) if fit.noise else 1.0
    draws = fit.posterior.draw(scales * normals)
    if basis.size == fit.basis.size:
        return draws
    normals = scales * generator.standard_normal((n_samples, basis.size))
    return fit.new_level_prior.join(draws, layout, basis, layout.positions_of(fit.layout), normals)


def _means(basis: Basis, link: Link, draw: CoefficientsOf, width: int, source: Source) -> Floats:
    """`width` is about the number of values that a row makes `draw` hold."""

    def of_block(block: Block) -> Floats:
        with np.errstate(all="ignore"):
            tile = load(block, basis)
            matrix = sparse.csr_array(tile.dense)
            if tile.sparse is not None:
                matrix = sparse.hstack([matrix, tile.sparse], format="csr")
            cells = matrix.indices.astype(np.int64)
            if "group" in block.keys:
                requests = block.keys["group"][0].astype(np.int64)
                cells += basis.size * requests.repeat(np.diff(matrix.indptr))
            cells, places = np.unique(cells, return_inverse=True)
            matrix = sparse.csr_array(
                (matrix.data, places, matrix.indptr), (block.n_rows, len(cells))
            )
            eta = matrix @ draw(*np.divmod(cells, basis.size)) + tile.offset[:, None]
        if not np.isfinite(eta).all():
            raise NonFinite
        return link.mean(eta)

    blocks = source.blocks(max(_MOST_VALUES // width, 1), keys=True)
    return np.concatenate([of_block(block) for block in blocks])


def _of_diagonal(
    fit: DiagonalFit,
    layout: Layout,
    columns: Integers | None,
    seeds: Array,
    requests: Integers,
    terms: Integers,
) -> Floats:
    """`terms` are those of `layout`. `columns` has its sparse ones' places in the fit, or −1."""
    places, n_dense = terms.copy(), fit.basis.n_dense
    if columns is not None:
        found = columns[terms[terms >= n_dense] - n_dense]
        places[terms >= n_dense] = np.where(found < 0, -1, n_dense + found)
    mean, precision = fit.of_terms(places.clip(min=0))
    if (unseen := places < 0).any():
        mean[unseen] = 0.0
        _, precision[unseen] = fit.new_level_prior.of_terms(layout, terms[unseen])
        places[unseen] = fit.basis.size + terms[unseen]
    normals = ndtri(_uniform(seeds, requests[:, None], places[:, None]))
    return np.asarray(mean[:, None] + normals / np.sqrt(precision)[:, None])


def _of_full(
    fit: BayesianFit,
    layout: Layout,
    basis: Basis,
    seeds: Array,
    requests: Integers,
    terms: Integers,
) -> Floats:
    requests, which = np.unique(requests, return_inverse=True)
    uniform = _uniform(seeds[:, None], requests[:, None, None], np.arange(basis.size + 1))
    uniform = uniform.reshape(-1, basis.size + 1)
    normals = ndtri(uniform[:, 1:]) * (fit.noise.deviations_at(uniform[:, :1]) if fit.noise else 1)
    positions = layout.positions_of(fit.layout)
    draws = fit.posterior.draw(normals[:, positions])
    if basis.size > fit.basis.size:
        draws = fit.new_level_prior.join(draws, layout, basis, positions, normals)
    return draws.reshape(len(requests), len(seeds), basis.size)[which, :, terms]


def _seeds(generator: np.random.Generator, n_samples: int) -> Array:
    return generator.integers(2**64, size=n_samples, dtype=np.uint64)


def _uniform(seeds: Array, requests: Integers, counters: Integers) -> Floats:
    """Strictly between 0 and 1. Each seed and request starts a SplitMix64 stream."""
    streams = _mixed(seeds + _GOLDEN * requests.astype(np.uint64))
    bits = _mixed(streams + _GOLDEN * counters.astype(np.uint64)) >> np.uint64(12)
    return np.asarray((bits + 0.5) * 2.0**-52)


def _mixed(state: Array) -> Array:
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state = (state ^ state >> np.uint64(shift)) * np.uint64(factor)
    return state
