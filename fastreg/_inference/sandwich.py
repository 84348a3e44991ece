"""Robust covariances: H⁻¹ M H⁻¹, where one pass sums products of the rows' scores into M."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._data import Basis, Block, BlockSource, Dataset, PartitionSource, Totals
from fastreg._engine import Engine
from fastreg._engine.keyed import EveryCell, KeyedSums, ScoredBlock, Shape
from fastreg._engine.passes import Weighting, gram, is_small_table, keyed_sums, row_work
from fastreg._families import Family
from fastreg._fit import Covariance, LikelihoodFit
from fastreg._inference.scores import Series
from fastreg._inference.vanishing import (
    has_nested_levels,
    least_variance,
    missed_variance,
    vanished_columns,
)
from fastreg._kernels.summaries import Gram, mirror_lower
from fastreg._solvers.conditioning import LEAST_SQUARE, check_underflow
from fastreg._solvers.glm import null_model
from fastreg._typing import Floats

FEW_SPARSE_TERMS = 16  # cost less in a dense table than as entries
_MANY_OUTPUTS, _SCORE_ROWS = 8, 1024
_LANE_TABLE_BYTES = 16 << 20  # a larger table of clusters is held once, and one thread adds to it
MOST_SERIES_TERMS = 512  # and lags, for which each block may have a sum of its own
MOST_LEVERAGE = 1 - 1e-7  # nearer to 1, the distance is mostly rounding


def sandwich(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Covariance, float]:
    """The covariance of the fit's `cov_type`, and the loss that its pass found."""
    cov_type, n_clusters = fit.parameters["cov_type"], data.totals.n_keys.get("cluster", ())
    if fit.unestimated.all():
        return Covariance(n_clusters=n_clusters), fit.loss
    _check_residuals_remain(fit)
    gather = {"cluster": _by_cluster, "HAC": _over_time}.get(cov_type, _by_row)
    with np.errstate(invalid="ignore", over="ignore"):
        meat, loss = gather(engine, data, fit)
    if not math.isfinite(loss + meat.trace()):
        data.refuse_non_finite()
    return covariance_from_meat(fit, meat, loss, data.totals), loss


def covariance_from_meat(
    fit: LikelihoodFit, meat: Floats, loss: float, totals: Totals
) -> Covariance:
    """The meat is overwritten. `totals` are of its rows, whose clusters the fit may not know."""
    n_clusters = totals.n_keys.get("cluster", ())
    if fit.unestimated.all():
        return Covariance(n_clusters=n_clusters)
    _check_residuals_remain(fit)
    _check_resolved(fit, loss)
    upper, active = fit.factor.upper, fit.factor.active
    if fit.parameters["cov_type"] == "HC1" and fit.df_resid <= 0:
        raise ValueError(f"HC1 needs more observations than the {len(upper):,} coefficients.")
    meat *= small_sample_factor(fit)

    floor = least_variance(fit, loss)
    columns = vanished_columns(meat, floor, fit, n_clusters)
    nested = bool(n_clusters) and has_nested_levels(meat, floor, fit)
    meat = meat if active.all() else meat[np.ix_(active, active)]
    meat = _on_both_sides(upper, meat, "T")
    missed = missed_variance(meat, floor, fit.factor, n_clusters, columns)
    meat = np.ascontiguousarray(mirror_lower(_on_both_sides(upper, meat, "N")))
    return Covariance(fit.factor.padded(meat), missed, n_clusters, has_nested_levels=nested)


def small_sample_factor(fit: LikelihoodFit, n_more: int = 0) -> float:
    """For this fit, or for one of the same rows with more terms."""
    if fit.parameters["cov_type"] == "cluster" and fit.family.is_linear:
        return (fit.n_obs - 1) / (fit.df_clustered - n_more)
    return fit.n_obs / (fit.df_resid - n_more) if fit.parameters["cov_type"] == "HC1" else 1.0


def _check_residuals_remain(fit: LikelihoodFit) -> None:
    n_terms = np.count_nonzero(fit.active) + (fit.absorption.rank if fit.absorption else 0)
    if fit.n_obs <= n_terms:
        raise ValueError(
            f"Robust errors come from residuals, and {fit.n_obs:,} observations leave none for "
            f'{n_terms:,} terms. Use fewer terms, or cov_type="nonrobust".'
        )


def _check_resolved(fit: LikelihoodFit, loss: float) -> None:
    """Refuse a meat so small that it underflows, and would pass for that of an exact fit."""
    # Its diagonal is about that of the Hessian, times a row's share of one of these.
    weight = min(fit.totals.weight, null_model(fit.family, fit.totals)[1])
    if total := loss if fit.family.is_linear else weight:
        squares = fit.factor.diagonal()
        least = squares.min(initial=1.0, where=squares > LEAST_SQUARE)  # the rest are separated
        check_underflow(total / fit.totals.n_rows * float(least))


def _on_both_sides(upper: Floats, symmetric: Floats, trans: str) -> Floats:
    """U⁻ᵀ S U⁻¹ or U⁻¹ S U⁻ᵀ. S is overwritten."""
    for _ in range(2):
        symmetric = solve_triangular(
            upper, symmetric.T, trans=trans, overwrite_b=True, check_finite=False
        )
    return symmetric


@dataclass(frozen=True, eq=False)
class _Scorer:
    """As much of a fit as its scores need, since a Dask task carries it."""

    engine: Engine
    basis: Basis
    family: Family
    coef: Floats
    frequency: bool
    cov_type: str
    inverses: list[Floats]  # for leverages: the inverse Hessian's block for each pair of outputs

    @classmethod
    def of(cls, engine: Engine, fit: LikelihoodFit) -> Self:
        cov_type, inverses = fit.parameters["cov_type"], []
        if cov_type in ("HC2", "HC3"):
            inverse = fit.factor.inverse().reshape(*fit.coef.shape, *fit.coef.shape)
            pairs = zip(*np.tril_indices(len(fit.coef)), strict=True)
            inverses = [(inverse[a, :, b] + inverse[b, :, a]) / 2 for a, b in pairs]
        frequency = fit.has_frequency_weights and fit.totals.weighted
        return cls(engine, fit.basis, fit.family, fit.coef, frequency, cov_type, inverses)

    def scored(self, block: Block) -> ScoredBlock:
        loss, slope, _ = self._derivatives(block, curvature=False)
        return ScoredBlock(self.engine.kernels, block, self.basis, loss, slope)

    def adjusted(self, block: Block) -> ScoredBlock:
        """With the slopes whose products make the meat of independent rows."""
        kernels = self.engine.kernels
        loss, slope, curvature = self._derivatives(block, curvature=bool(self.inverses))
        if self.frequency and block.weights is not None:
            # w rows, each with a w-th of the slope and curvature, add w · (slope / w)².
            counts = np.where(block.weights > 0, block.weights, 1).astype(np.float64)
            slope, curvature = slope / np.sqrt(counts), curvature / counts
        if self.inverses and math.isfinite(loss):
            no_coef = self.coef[:0]
            variance = [kernels.project(block, self.basis, no_coef, S)[1] for S in self.inverses]
            slope = _undo_leverage(slope, curvature, np.array(variance), self.cov_type)
        return ScoredBlock(kernels, block, self.basis, loss, slope)

    def add_products(self, total: Gram, block: Block) -> None:
        model = self.basis, self.family, self.coef
        self.engine.kernels.add_score_products(total, self._less_offset(block), *model)

    def add_by_cluster(self, total: EveryCell, block: Block) -> None:
        model = self.basis, self.family, self.coef
        total.add_scores(self._less_offset(block), self.engine.kernels, *model)

    def _derivatives(self, block: Block, curvature: bool) -> tuple[float, Floats, Floats]:
        model = self.basis, self.family, self.coef
        return self.engine.kernels.row_derivatives(self._less_offset(block), *model, curvature)

    def _less_offset(self, block: Block) -> Block:
        """Added to a least-squares prediction instead, a large offset would round it."""
        if not self.family.is_linear or block.y is None or block.offset is None:
            return block
        with np.errstate(invalid="ignore"):
            return replace(block, y=np.subtract(block.y, block.offset, dtype=float), offset=None)


def score_shape(basis: Basis, count: int, all_dense: bool) -> Shape:
    all_dense = all_dense or basis.n_sparse <= FEW_SPARSE_TERMS
    return Shape(count, basis.size, basis.size if all_dense else basis.n_dense)


def _by_cluster(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Floats, float]:
    """With two columns: the meat of each, less that of their pairs, which both have counted.

    That difference need not be positive semi-definite. It is left as it is, as R's vcovCL does.
    """
    n_keys, work = data.totals.n_keys["cluster"], row_work(fit.basis, len(fit.coef))
    shape = score_shape(fit.basis, len(fit.coef), is_small_table(n_keys, fit.coef.size))
    scorer, table_bytes = _Scorer.of(engine, fit), 8 * math.prod(n_keys) * fit.coef.size
    one_key_here = len(n_keys) == 1 and not isinstance(data.source, PartitionSource)
    total: KeyedSums
    if not shape.n_rest and table_bytes <= _LANE_TABLE_BYTES * (4 if one_key_here else 1):
        start, add = partial(EveryCell, shape, n_keys), scorer.add_by_cluster
        total = engine.fold(
            data.source, start, add, row_work=work, summary_bytes=table_bytes, keys=True
        )
    else:
        total = keyed_sums(engine, data.source, scorer.scored, shape, n_keys, work=work)
    (cells, sums), meat = total.result(), shape.zero_gram()
    sums.add_gram(meat, (-1) ** (len(n_keys) - 1) * len(cells) / (len(cells) - 1))
    if len(n_keys) == 2:
        for places, count in zip(np.divmod(cells, n_keys[1]), n_keys, strict=True):
            sums.summed(places, count).add_gram(meat, count / (count - 1))
    return shape.by_output(meat), total.loss


def _over_time(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Floats, float]:
    lags, work = int(fit.parameters["hac_lags"]), row_work(fit.basis, len(fit.coef))
    shape = score_shape(fit.basis, len(fit.coef), fit.basis.n_sparse <= 8 * lags)
    start = partial(Series, shape, lags, fit.has_frequency_weights)
    scorer = _Scorer.of(engine, fit)

    def of_block(block: Block) -> Series:
        series = start()
        with np.errstate(invalid="ignore", over="ignore"):
            series.add(scorer.scored(block))
        return series

    if fit.coef.size <= MOST_SERIES_TERMS and lags <= MOST_SERIES_TERMS:
        total = engine.collect(data.in_order(), of_block, row_work=work)
    else:
        total = engine.accumulate(data.in_order(), scorer.scored, start, row_work=work)
    return shape.by_output(total.result()), total.loss


def _by_row(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Floats, float]:
    scorer, basis, n_outputs = _Scorer.of(engine, fit), fit.basis, len(fit.coef)
    work = (1 + bool(scorer.inverses)) * row_work(basis, n_outputs)
    if n_outputs >= _MANY_OUTPUTS and basis.n_sparse <= FEW_SPARSE_TERMS:
        return _of_score_rows(scorer, data, work)
    if n_outputs > 1 or scorer.inverses or scorer.frequency:
        return _of_output_pairs(scorer, data, work)
    start, size = partial(Gram.zeros, 1, 0, basis.size, engine.kernels.zeros), 8 * basis.size**2
    total = engine.fold(data.source, start, scorer.add_products, row_work=work, summary_bytes=size)
    return total.matrices()[0], total.loss


def _of_output_pairs(scorer: _Scorer, data: Dataset, work: float) -> tuple[Floats, float]:
    """A weighted Gram matrix of the terms for each pair of outputs."""
    n_outputs, size = scorer.coef.shape
    firsts, seconds = np.tril_indices(n_outputs)

    def weigh(block: Block) -> Weighting:
        rows = scorer.adjusted(block)
        slope = rows.slope
        with np.errstate(over="ignore", invalid="ignore"):
            products = slope * slope if n_outputs == 1 else slope[firsts] * slope[seconds]
        return Weighting(products, slope[:0], rows.loss)

    (total,) = gram(scorer.engine, data.source, scorer.basis, weigh, weights=len(firsts), work=work)
    meat = np.empty((n_outputs, size, n_outputs, size))
    for a, b, matrix in zip(firsts, seconds, total.matrices(), strict=True):
        meat[a, :, b] = meat[b, :, a] = matrix
    return meat.reshape(n_outputs * size, -1), total.loss


def _of_score_rows(scorer: _Scorer, data: Dataset, work: float) -> tuple[Floats, float]:
    """One Gram matrix of whole scores, which for many outputs beats many small ones."""
    shape, size = Shape(len(scorer.coef), scorer.basis.size, scorer.basis.size), scorer.coef.size

    def add(total: Gram, block: Block) -> None:
        for part in BlockSource(block).blocks(_SCORE_ROWS):
            rows = scorer.adjusted(part)
            total.loss += rows.loss
            with np.errstate(over="ignore", invalid="ignore"):
                shape.sums(rows, np.arange(part.n_rows), part.n_rows).add_gram(total.lower[0])

    start = partial(Gram.zeros, 1, 0, size, lambda dimensions, _: np.zeros(dimensions))
    total = scorer.engine.fold(data.source, start, add, row_work=work, summary_bytes=8 * size**2)
    return total.lower[0], total.loss


def _undo_leverage(slope: Floats, curvature: Floats, variance: Floats, cov_type: str) -> Floats:
    """(I − W V)^−½ s for HC2, and (I − W V)⁻¹ s for HC3.

    W is a row's curvature and V the variance of its linear predictors, so W V is its leverage.
    """
    if len(slope) == 1:
        left = left_by_leverage(curvature * variance, cov_type)
        return slope / (left if cov_type == "HC3" else np.sqrt(left))
    # With V = L Lᵀ and Lᵀ W L = Q Λ Qᵀ: f(W V) = I + W L Q (f(Λ) − 1) Λ⁻¹ Qᵀ Lᵀ.
    W, V = (_symmetric(pairs, len(slope)) for pairs in (curvature, variance))
    values, L = np.linalg.eigh(V)
    L *= np.sqrt(np.maximum(values, 0))[:, None]
    leverage, Q = np.linalg.eigh(L.swapaxes(1, 2) @ W @ L)
    left, LQ = left_by_leverage(leverage, cov_type), L @ Q
    along = np.einsum("iab,ai->ib", LQ, slope) / (left if cov_type == "HC3" else left + left**0.5)
    return np.asarray(slope + np.einsum("iab,ib->ai", W @ LQ, along))


def left_by_leverage(leverage: Floats, cov_type: str) -> Floats:
    if leverage.max() > MOST_LEVERAGE:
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
