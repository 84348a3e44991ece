"""Robust covariances: H⁻¹ M H⁻¹, where one pass sums products of the rows' scores into M."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._data import Block, Dataset, Totals
from fastreg._engine import Engine
from fastreg._engine.passes import Weighting, gram, is_small_table, keyed_sums, row_work
from fastreg._engine.row_values import ScoredBlock, Shape
from fastreg._families import Family
from fastreg._inference.scores import Series
from fastreg._inference.vanishing import least_variance, missed_variance, vanished_columns
from fastreg._kernels.summaries import mirror_lower
from fastreg._solvers.conditioning import LEAST_SQUARE, check_underflow
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.glm import null_model
from fastreg._typing import Floats

_FEW_SPARSE_TERMS = 16  # cost less in a dense table than as entries
_MOST_LEVERAGE = 1 - 1e-7  # nearer to 1, the distance is mostly rounding


@dataclass(frozen=True)
class Robust:
    """Which covariance is wanted, for which rows."""

    cov_type: str
    hac_lags: int
    frequency: bool  # whether a weight stands for that many rows
    n_obs: float


class Sandwich(NamedTuple):
    covariance: Floats  # of the working coefficients
    missed: Floats | None  # see `missed_variance`
    loss: float  # that its pass found


def check_sound(wanted: Robust, data: Dataset) -> None:
    """Refuse what the survey of the rows already rules out."""
    if 1 in data.totals.n_keys.get("cluster", ()):
        raise ValueError(
            "cluster has a column with a single cluster. The scores of all the rows sum to zero, "
            "so clustered errors need at least two, and are reliable with some dozens."
        )
    if wanted.hac_lags >= wanted.n_obs:
        raise ValueError(
            f"hac_lags is {wanted.hac_lags}, but must be below the {wanted.n_obs:,} observations."
        )


def sandwich(
    engine: Engine, data: Dataset, estimate: Estimate, family: Family, wanted: Robust
) -> Sandwich:
    n_obs, rank = wanted.n_obs, estimate.rank
    if n_obs <= (n_terms := np.count_nonzero(estimate.active)):
        raise ValueError(
            f"Robust errors come from residuals, and {n_obs:,} observations leave none for "
            f'{n_terms:,} terms. Use fewer terms, or cov_type="nonrobust".'
        )
    gather = {"cluster": _by_cluster, "HAC": _over_time}.get(wanted.cov_type, _by_row)
    with np.errstate(invalid="ignore", over="ignore"):
        meat, loss = gather(engine, data, estimate, family, wanted)
    if not math.isfinite(loss + meat.trace()):
        data.refuse_non_finite()
    _check_resolved(estimate, family, data.totals, loss)
    if wanted.cov_type == "HC1":
        if n_obs <= rank:
            raise ValueError(f"HC1 needs more observations than the {rank:,} coefficients.")
        meat *= n_obs / (n_obs - rank)
    elif wanted.cov_type == "cluster" and family.is_linear:
        meat *= (n_obs - 1) / (n_obs - rank)

    upper, active = estimate.factor.upper, estimate.factor.active
    if not rank:
        return Sandwich(np.zeros(meat.shape), None, loss)
    floor = least_variance(estimate, family, data.totals, loss, n_obs)
    columns = vanished_columns(meat, floor, estimate, data)
    meat = meat if active.all() else meat[np.ix_(active, active)]
    meat = _on_both_sides(upper, meat, "T")
    missed = missed_variance(meat, floor, estimate, data.totals.n_keys.get("cluster", ()), columns)
    meat = mirror_lower(_on_both_sides(upper, meat, "N"))
    if active.all():
        return Sandwich(np.ascontiguousarray(meat), missed, loss)
    covariance = np.zeros((len(active), len(active)))
    covariance[np.ix_(active, active)] = meat
    return Sandwich(covariance, missed, loss)


def _check_resolved(estimate: Estimate, family: Family, totals: Totals, loss: float) -> None:
    """Refuse a meat so small that it underflows, and would pass for that of an exact fit."""
    # Its diagonal is about that of the Hessian, times a row's share of one of these.
    weight = min(totals.weight, null_model(family, totals)[1])
    if total := loss if family.is_linear else weight:
        squares = np.einsum("ij,ij->j", estimate.factor.upper, estimate.factor.upper)
        least = squares.min(initial=1.0, where=squares > LEAST_SQUARE)  # the rest are separated
        check_underflow(total / totals.n_rows * float(least))


def _on_both_sides(upper: Floats, symmetric: Floats, trans: str) -> Floats:
    """U⁻ᵀ S U⁻¹ or U⁻¹ S U⁻ᵀ. S is overwritten."""
    for _ in range(2):
        symmetric = solve_triangular(
            upper, symmetric.T, trans=trans, overwrite_b=True, check_finite=False
        )
    return symmetric


def _derivatives(
    engine: Engine, estimate: Estimate, family: Family, block: Block
) -> tuple[float, Floats, Floats]:
    if family.is_linear and block.y is not None and block.offset is not None:
        # Added to the prediction instead, a large offset would round it.
        with np.errstate(invalid="ignore"):
            block = replace(block, y=np.subtract(block.y, block.offset, dtype=float), offset=None)
    return engine.kernels.row_derivatives(block, estimate.basis, family, estimate.coef)


def _score(engine: Engine, estimate: Estimate, family: Family, block: Block) -> ScoredBlock:
    loss, slope, _ = _derivatives(engine, estimate, family, block)
    return ScoredBlock(engine.kernels, block, estimate.basis, loss, slope)


def _shape(estimate: Estimate, all_dense: bool) -> Shape:
    basis = estimate.basis
    all_dense = all_dense or basis.n_sparse <= _FEW_SPARSE_TERMS
    return Shape(len(estimate.coef), basis.size, basis.size if all_dense else basis.n_dense)


def _by_cluster(
    engine: Engine, data: Dataset, estimate: Estimate, family: Family, wanted: Robust
) -> tuple[Floats, float]:
    """With two columns: the meat of each, less that of their pairs, which both have counted.

    That difference need not be positive semi-definite. It is left as it is, as R's vcovCL does.
    """
    n_keys, work = data.totals.n_keys["cluster"], row_work(estimate.basis, len(estimate.coef))
    shape = _shape(estimate, is_small_table(n_keys, estimate.coef.size))
    scores = partial(_score, engine, estimate, family)
    total = keyed_sums(engine, data.source, scores, shape, n_keys, work=work)
    (cells, sums), meat = total.result(), shape.zero_gram()
    sums.add_gram(meat, (-1) ** (len(n_keys) - 1) * len(cells) / (len(cells) - 1))
    if len(n_keys) == 2:
        for places, count in zip(np.divmod(cells, n_keys[1]), n_keys, strict=True):
            sums.summed(places, count).add_gram(meat, count / (count - 1))
    return shape.by_output(meat), total.loss


def _over_time(
    engine: Engine, data: Dataset, estimate: Estimate, family: Family, wanted: Robust
) -> tuple[Floats, float]:
    shape = _shape(estimate, estimate.basis.n_sparse <= 8 * wanted.hac_lags)
    total = engine.accumulate(
        data.in_order(),
        partial(_score, engine, estimate, family),
        lambda: Series(shape, wanted.hac_lags, wanted.frequency),
        row_work=row_work(estimate.basis, len(estimate.coef)),
    )
    return shape.by_output(total.result()), total.loss


def _by_row(
    engine: Engine, data: Dataset, estimate: Estimate, family: Family, wanted: Robust
) -> tuple[Floats, float]:
    basis, (n_outputs, size) = estimate.basis, estimate.coef.shape
    pairs = [(a, b) for a in range(n_outputs) for b in range(a + 1)]
    inverses = []
    if wanted.cov_type in ("HC2", "HC3"):
        inverse = estimate.factor.inverse().reshape(n_outputs, size, n_outputs, size)
        inverses = [(inverse[a, :, b] + inverse[b, :, a]) / 2 for a, b in pairs]
        del inverse
    firsts, seconds = np.tril_indices(n_outputs)

    def weigh(block: Block) -> Weighting:
        """The product of the slopes, for each pair of outputs."""
        loss, slope, curvature = _derivatives(engine, estimate, family, block)
        if wanted.frequency and block.weights is not None:
            # w rows, each with a w-th of the slope and curvature, add w · (slope / w)².
            counts = np.where(block.weights > 0, block.weights, 1).astype(np.float64)
            slope, curvature = slope / np.sqrt(counts), curvature / counts
        if inverses and math.isfinite(loss):
            variance = [
                engine.kernels.project(block, basis, estimate.coef[:0], S)[1] for S in inverses
            ]
            slope = _undo_leverage(slope, curvature, np.array(variance), wanted.cov_type)
        with np.errstate(over="ignore", invalid="ignore"):
            products = slope * slope if n_outputs == 1 else slope[firsts] * slope[seconds]
        return Weighting(products, slope[:0], loss)

    work = (1 + bool(inverses)) * row_work(basis, n_outputs)
    (total,) = gram(engine, data.source, basis, weigh, weights=len(pairs), work=work)
    meat = np.empty((n_outputs, size, n_outputs, size))
    for (a, b), matrix in zip(pairs, total.matrices(), strict=True):
        meat[a, :, b] = meat[b, :, a] = matrix
    return meat.reshape(n_outputs * size, -1), total.loss


def _undo_leverage(slope: Floats, curvature: Floats, variance: Floats, cov_type: str) -> Floats:
    """(I − W V)^−½ s for HC2, and (I − W V)⁻¹ s for HC3.

    W is a row's curvature and V the variance of its linear predictors, so W V is its leverage.
    """
    if len(slope) == 1:
        left = _left_by(curvature * variance, cov_type)
        return slope / (left if cov_type == "HC3" else np.sqrt(left))
    # With V = L Lᵀ and Lᵀ W L = Q Λ Qᵀ: f(W V) = I + W L Q (f(Λ) − 1) Λ⁻¹ Qᵀ Lᵀ.
    W, V = (_symmetric(pairs, len(slope)) for pairs in (curvature, variance))
    values, L = np.linalg.eigh(V)
    L *= np.sqrt(np.maximum(values, 0))[:, None]
    leverage, Q = np.linalg.eigh(L.swapaxes(1, 2) @ W @ L)
    left, LQ = _left_by(leverage, cov_type), L @ Q
    along = np.einsum("iab,ai->ib", LQ, slope) / (left if cov_type == "HC3" else left + left**0.5)
    return np.asarray(slope + np.einsum("iab,ib->ai", W @ LQ, along))


def _left_by(leverage: Floats, cov_type: str) -> Floats:
    if leverage.max() > _MOST_LEVERAGE:
        raise ValueError(
            f"{cov_type} divides by one less each row's leverage, but a row has leverage 1: it "
            "alone decides a coefficient, as the only row of a level does. Drop the row, merge "
            'its level, or use cov_type="HC1".'
        )
    return 1 - leverage


def _symmetric(pairs: Floats, size: int) -> Floats:
    """A matrix for each row, from its lower triangle."""
    matrices, (a, b) = np.empty((pairs.shape[1], size, size)), np.tril_indices(size)
    matrices[:, a, b] = matrices[:, b, a] = pairs.T
    return matrices
