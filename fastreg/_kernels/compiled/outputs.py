"""What a fit predicts for each row."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from fastreg._data import Basis, Block
from fastreg._kernels.compiled import links
from fastreg._kernels.compiled import tile as tiles
from fastreg._kernels.compiled.elementary import exp, log, xlogy
from fastreg._kernels.compiled.jit import bind, in_order, inner, kernel
from fastreg._kernels.compiled.micro import copy, fill, use_widest_vectors
from fastreg._kernels.compiled.tile import Loader, Sparse, Tile
from fastreg._kernels.outputs import (
    INVERSE,
    LIKELIEST,
    LIMITS,
    LOG_ODDS,
    LOG_PROBABILITIES,
    MEAN,
    PROBABILITIES,
    Output,
)
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._typing import Floats

_PROJECTION = -1  # a kind of output: a row for each linear predictor, then one of variances
_NO_COVARIANCE = np.empty((0, 0))

inverse_link = links.identity  # bound for each link


def project(
    block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
) -> tuple[Floats, Floats]:
    out = np.empty((len(coef) + (covariance is not None), block.n_rows))
    _run(None, out, block, basis, coef, covariance, _PROJECTION, (0.0, 0.0, 0.0))
    return out[: len(coef)], np.empty(0) if covariance is None else out[-1]


def write_outputs(
    out: Floats,
    block: Block,
    basis: Basis,
    coef: Floats,
    output: Output,
    covariance: Floats | None = None,
) -> bool:
    is_plain = output.kind <= LIMITS and not output.uses_link
    link = None if is_plain or len(coef) > 1 else output.link.name
    numbers = float(output.critical), float(output.noise), output.farthest
    table = out.T if output.kind == INVERSE else out.reshape(len(out), -1)
    return _run(link, table, block, basis, coef, covariance, output.kind, numbers)


def _run(
    link: str | None,
    out: Floats,
    block: Block,
    basis: Basis,
    coef: Floats,
    covariance: Floats | None,
    kind: int,
    numbers: tuple[float, float, float],
) -> bool:
    matrix = tiles.read_only(_NO_COVARIANCE if covariance is None else covariance)
    arguments = tiles.read_only(coef), matrix, kind, numbers, tiles.scratch(len(coef) + 4), out
    return _kernel_for(link)(*tiles.prepare(block, basis), *arguments)


# A tile's `values` hold zeros for the first class, then the linear predictors. Each of the
# following functions leaves its results in the leading rows.


@inner
def _without_link(kind: int, values: Floats, n_outputs: int, work: Floats) -> None:
    """The outputs that need no link, and those of several classes."""
    use_widest_vectors()
    if kind == MEAN or (kind == LOG_ODDS and n_outputs == 1):
        copy(values[0], values[1])
    if kind in (MEAN, LOG_ODDS, LIMITS):
        return
    top, total = work[0], work[1]
    fill(top, 0.0)
    fill(total, 0.0)
    for a in range(1, n_outputs + 1):
        for i in range(TILE_ROWS):
            total[i] = a if values[a, i] > top[i] else total[i]
            top[i] = max(top[i], values[a, i])
    if kind == LIKELIEST:
        copy(values[0], total)
        return
    fill(total, 0.0)
    for a in range(n_outputs + 1):
        for i in range(TILE_ROWS):
            below = values[a, i] - top[i]
            odds = exp(below)
            total[i] += odds
            values[a, i] = odds if kind == PROBABILITIES else below
    for i in range(TILE_ROWS):
        top[i], total[i] = (1 / total[i], 0.0) if kind == PROBABILITIES else (1.0, log(total[i]))
    for a in range(n_outputs + 1):
        for i in range(TILE_ROWS):
            values[a, i] = values[a, i] * top[i] - total[i]


@in_order
def _log_of(value: float, complement: float) -> float:
    """Near 1 a value is rounded, and its complement says by how much."""
    rounded = 1 - complement if value > 0.5 else value
    return xlogy(1.0, rounded) + ((1 - rounded) - complement if value > 0.5 else 0.0)


def _through_link(kind: int, values: Floats, n_outputs: int, work: Floats) -> None:
    use_widest_vectors()
    if kind <= LIMITS:
        if kind == MEAN:
            copy(values[0], values[1])
        for k in range(1 if kind == MEAN else 2):
            for i in range(TILE_ROWS):
                values[k, i] = inverse_link(values[k, i])[0]
        return
    complement, mean, slope, eta = values[0], values[1], values[2], values[3]
    copy(eta, mean)
    for i in range(TILE_ROWS):
        mean[i], rest, slope[i] = inverse_link(eta[i])
        complement[i] = 1 - mean[i] if mean[i] < 0.5 else rest  # so that it reaches 1
    for i in range(TILE_ROWS if kind == LOG_PROBABILITIES else 0):
        mean[i], complement[i] = _log_of(mean[i], complement[i]), _log_of(complement[i], mean[i])


finish = _without_link  # bound for each link


def _write(
    tile: Tile,
    loader: Loader,
    sparse: Sparse,
    coef: Floats,
    covariance: Floats,
    kind: int,
    numbers: tuple[float, float, float],
    values: Floats,
    out: Floats,
) -> bool:
    use_widest_vectors()
    critical, noise, farthest = numbers
    n_outputs, width = len(coef), out.shape[1]
    variance, n_beyond = values[n_outputs + 1], 0
    for start in range(0, loader.n_rows, TILE_ROWS):
        n_rows = tiles.load(tile, loader, start, start + TILE_ROWS)
        for a in range(n_outputs):
            tiles.read_ahead(tile, 4)
            tiles.times(tile, sparse, start, n_rows, coef[a], tile.n_dense, values[a + 1])
        if len(covariance):
            tiles.quadratic_form(tile, sparse, start, n_rows, covariance, variance)
        if kind == _PROJECTION:
            _store_columns(out, start, values[1:], n_rows)
            continue

        fill(values[0], 0.0)
        for i in range(TILE_ROWS if len(covariance) else 0):
            n_beyond += not 0 <= variance[i] < math.inf
            eta, is_interval = values[1, i], kind == LIMITS
            spread = variance[i] + noise if is_interval else 1 + math.pi / 8 * variance[i]
            root = math.sqrt(abs(spread))
            values[0, i] = eta - critical * root if is_interval else 0.0
            values[1, i] = eta + critical * root if is_interval else eta / root
        for a in range(kind != LIMITS, n_outputs + 1):
            for i in range(TILE_ROWS):
                n_beyond += not abs(values[a, i]) <= farthest
        tiles.read_ahead(tile, 4)
        finish(kind, values, n_outputs, tile.work)
        tiles.read_ahead(tile, 4)
        if kind == INVERSE:
            _store_columns(out, start, values, n_rows)
        else:
            _store_rows(out[start:], values, n_rows, width)
    return not n_beyond


@inner
def _store_columns(out: Floats, start: int, values: Floats, n_rows: int) -> None:
    for k in range(len(out)):
        target, source = out[k, start:], values[k]
        for i in range(n_rows):
            target[i] = source[i]


@inner
def _store_rows(out: Floats, values: Floats, n_rows: int, width: int) -> None:
    """The two common widths have loops of their own, which vectorise."""
    flat = out.flat
    if width == 1:
        for i in range(n_rows):
            flat[i] = values[0, i]
    elif width == 2:
        for i in range(n_rows):
            flat[2 * i], flat[2 * i + 1] = values[0, i], values[1, i]
    else:
        for i in range(n_rows):
            for k in range(width):
                out[i, k] = values[k, i]


@cache
def _kernel_for(link: str | None) -> Callable[..., bool]:
    if link is None:
        return kernel(bind(_write, finish=_without_link))
    through_link = inner(bind(_through_link, inverse_link=getattr(links, link)))
    return kernel(bind(_write, finish=through_link))
