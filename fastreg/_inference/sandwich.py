"""Robust covariances: H⁻¹ M H⁻¹, where one pass sums products of the rows' scores into M."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._data import Basis, Block, Dataset
from fastreg._engine import Engine
from fastreg._engine.keyed import ScoredBlock, Shape
from fastreg._engine.passes import Weighting, gram, is_small_table, keyed_sums, row_work
from fastreg._families import Family
from fastreg._fit import Covariance, LikelihoodFit
from fastreg._inference.scores import Series
from fastreg._inference.vanishing import least_variance, missed_variance, vanished_columns
from fastreg._kernels.summaries import mirror_lower
from fastreg._solvers.conditioning import LEAST_SQUARE, check_underflow
from fastreg._solvers.glm import null_model
from fastreg._typing import Floats

_FEW_SPARSE_TERMS = 16  # cost less in a dense table than as entries
_MOST_LEVERAGE = 1 - 1e-7  # nearer to 1, the distance is mostly rounding


def sandwich(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Covariance, float]:
    """The covariance of the fit's `cov_type`, and the loss that its pass found."""
    cov_type, n_clusters = fit.parameters["cov_type"], data.totals.n_keys.get("cluster", ())
    if fit.unestimated.all():
        return Covariance(n_clusters=n_clusters), fit.loss
    n_obs, upper, active = fit.n_obs, fit.factor.upper, fit.factor.active
    if n_obs <= (n_terms := np.count_nonzero(fit.active)):
        raise ValueError(
            f"Robust errors come from residuals, and {n_obs:,} observations leave none for "
            f'{n_terms:,} terms. Use fewer terms, or cov_type="nonrobust".'
        )
    gather = {"cluster": _by_cluster, "HAC": _over_time}.get(cov_type, _by_row)
    with np.errstate(invalid="ignore", over="ignore"):
        meat, loss = gather(engine, data, fit)
    if not math.isfinite(loss + meat.trace()):
        data.refuse_non_finite()
    _check_resolved(fit, loss)
    if cov_type == "HC1":
        if fit.df_resid <= 0:
            raise ValueError(f"HC1 needs more observations than the {len(upper):,} coefficients.")
        meat *= n_obs / fit.df_resid
    elif cov_type == "cluster" and fit.family.is_linear:
        meat *= (n_obs - 1) / fit.df_resid

    floor = least_variance(fit, loss)
    columns = vanished_columns(meat, floor, fit, n_clusters)
    meat = meat if active.all() else meat[np.ix_(active, active)]
    meat = _on_both_sides(upper, meat, "T")
    missed = missed_variance(meat, floor, fit.factor, n_clusters, columns)
    meat = np.ascontiguousarray(mirror_lower(_on_both_sides(upper, meat, "N")))
    return Covariance(fit.factor.padded(meat), missed, n_clusters), loss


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


def _derivatives(
    engine: Engine, basis: Basis, family: Family, coef: Floats, block: Block
) -> tuple[float, Floats, Floats]:
    if family.is_linear and block.y is not None and block.offset is not None:
        # Added to the prediction instead, a large offset would round it.
        with np.errstate(invalid="ignore"):
            block = replace(block, y=np.subtract(block.y, block.offset, dtype=float), offset=None)
    return engine.kernels.row_derivatives(block, basis, family, coef)


def _scorer(engine: Engine, fit: LikelihoodFit) -> Callable[[Block], ScoredBlock]:
    basis, family, coef = fit.basis, fit.family, fit.coef  # a Dask task should not carry the fit
    return lambda block: ScoredBlock(
        engine.kernels, block, basis, *_derivatives(engine, basis, family, coef, block)[:2]
    )


def _shape(fit: LikelihoodFit, all_dense: bool) -> Shape:
    all_dense = all_dense or fit.basis.n_sparse <= _FEW_SPARSE_TERMS
    return Shape(len(fit.coef), fit.basis.size, fit.basis.size if all_dense else fit.basis.n_dense)


def _by_cluster(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Floats, float]:
    """With two columns: the meat of each, less that of their pairs, which both have counted.

    That difference need not be positive semi-definite. It is left as it is, as R's vcovCL does.
    """
    n_keys, work = data.totals.n_keys["cluster"], row_work(fit.basis, len(fit.coef))
    shape = _shape(fit, is_small_table(n_keys, fit.coef.size))
    total = keyed_sums(engine, data.source, _scorer(engine, fit), shape, n_keys, work=work)
    (cells, sums), meat = total.result(), shape.zero_gram()
    sums.add_gram(meat, (-1) ** (len(n_keys) - 1) * len(cells) / (len(cells) - 1))
    if len(n_keys) == 2:
        for places, count in zip(np.divmod(cells, n_keys[1]), n_keys, strict=True):
            sums.summed(places, count).add_gram(meat, count / (count - 1))
    return shape.by_output(meat), total.loss


def _over_time(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Floats, float]:
    lags, work = int(fit.parameters["hac_lags"]), row_work(fit.basis, len(fit.coef))
    shape = _shape(fit, fit.basis.n_sparse <= 8 * lags)
    start = partial(Series, shape, lags, fit.has_frequency_weights)
    total = engine.accumulate(data.in_order(), _scorer(engine, fit), start, row_work=work)
    return shape.by_output(total.result()), total.loss


def _by_row(engine: Engine, data: Dataset, fit: LikelihoodFit) -> tuple[Floats, float]:
    basis, family, coef, (n_outputs, size) = fit.basis, fit.family, fit.coef, fit.coef.shape
    cov_type, frequency = fit.parameters["cov_type"], fit.has_frequency_weights
    firsts, seconds = np.tril_indices(n_outputs)
    pairs, inverses = list(zip(firsts, seconds, strict=True)), []
    if cov_type in ("HC2", "HC3"):
        inverse = fit.factor.inverse().reshape(n_outputs, size, n_outputs, size)
        inverses = [(inverse[a, :, b] + inverse[b, :, a]) / 2 for a, b in pairs]
        del inverse

    def weigh(block: Block) -> Weighting:
        """The product of the slopes, for each pair of outputs."""
        loss, slope, curvature = _derivatives(engine, basis, family, coef, block)
        if frequency and block.weights is not None:
            # w rows, each with a w-th of the slope and curvature, add w · (slope / w)².
            counts = np.where(block.weights > 0, block.weights, 1).astype(np.float64)
            slope, curvature = slope / np.sqrt(counts), curvature / counts
        if inverses and math.isfinite(loss):
            variance = [engine.kernels.project(block, basis, coef[:0], S)[1] for S in inverses]
            slope = _undo_leverage(slope, curvature, np.array(variance), cov_type)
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
