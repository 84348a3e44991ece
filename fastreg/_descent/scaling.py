"""The standardised coordinates in which descent with an automatic step works."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from fastreg._data import Basis, BlockSource, Dataset, Source
from fastreg._descent.rows import visit_windows
from fastreg._engine import Engine, passes
from fastreg._families import LINEAR, Family
from fastreg._kernels.summaries import TILE_ROWS
from fastreg._kernels.sweeps import NORM, OFFSET, WEIGHT, Window, padded
from fastreg._solvers.cholesky import JITTER, cholesky, inverse_factor
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats

# Up to this many dense terms can be decorrelated, so their matrix never passes 130 kB.
MOST_MIXED = 128
_MILD_INFLATION = 10.0  # up to this variance inflation, terms need no decorrelating
_MOST_LOG_ODDS = 60.0
_SAMPLE_ROWS, _SAMPLE_VALUES = 2048, 1 << 19
_LARGEST_SHARE = 0.1  # of a column's sum of squares in one row


@dataclass(frozen=True, eq=False)
class TermMoments:
    """Sums over rows, and maxima or bounds on them."""

    n_rows: int
    weight: float
    squares: Floats  # Σ w x², for every term
    peaks: Floats  # the largest w x², for every term
    largest_row: float  # the largest w ‖x‖²
    gram: Floats | None  # Σ w x xᵀ over the dense terms, if they are few
    sampled: bool = False

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.squares).all())

    def has_no_outlier(self, n_terms: int) -> bool:
        """Whether the first terms all vary, and no one row dominates any of them."""
        return bool((self.peaks[:n_terms] < _LARGEST_SHARE * self.squares[:n_terms]).all())

    def merge(self, later: TermMoments) -> TermMoments:
        return TermMoments(
            self.n_rows + later.n_rows,
            self.weight + later.weight,
            self.squares + later.squares,
            np.maximum(self.peaks, later.peaks),
            max(self.largest_row, later.largest_row),
            None if self.gram is None or later.gram is None else self.gram + later.gram,
        )


def measure(
    engine: Engine, data: Dataset, basis: Basis, family: Family = LINEAR, coef: Floats | None = None
) -> TermMoments:
    """One pass. Each weight is multiplied by the family's curvature at `coef`."""
    if basis.n_sparse or basis.n_dense > MOST_MIXED:
        return measure_rows(engine, data.source, basis, family, coef)
    at = np.zeros((1, basis.size)) if coef is None else coef[None]
    gram = passes.derivatives(engine, data.source, basis, family, at).hessian()
    squares = gram.diagonal().copy()
    return TermMoments(
        data.source.n_rows, data.totals.weight, squares, squares, squares.sum(), gram
    )


def measure_rows(
    engine: Engine,
    source: Source,
    basis: Basis,
    family: Family = LINEAR,
    coef: Floats | None = None,
) -> TermMoments:
    """As `measure`, but sequential, with exact maxima, and without a matrix for many terms."""
    n_dense = basis.n_dense
    weight, largest_row, squares, peaks = 0.0, 0.0, np.zeros(basis.size), np.zeros(basis.size)
    gram = np.zeros((n_dense, n_dense)) if n_dense <= MOST_MIXED else None
    unit = np.ones(padded(n_dense) + basis.n_sparse)

    def add(window: Window) -> None:
        nonlocal weight, largest_row, gram
        with np.errstate(all="ignore"):
            terms, weights = window.rows[:, :n_dense].T, window.rows[:, WEIGHT]
            weight += weights.sum()
            if coef is not None:
                eta = coef[:n_dense] @ terms + window.rows[:, OFFSET]
                eta += window.sparse.to_scipy() @ coef[n_dense:] if window.sparse else 0.0
                eta = eta.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
                weights = weights * family.link.inverse(eta).slope
            weighted = np.multiply(terms, weights, order="C")
            largest_row = max(largest_row, (weights * window.rows[:, NORM]).max())
            if gram is not None:
                gram += weighted @ terms.T
            weighted *= terms
            squares[:n_dense] += weighted.sum(axis=1)
            np.maximum(peaks[:n_dense], weighted.max(axis=1), out=peaks[:n_dense])
            if sparse := window.sparse:
                values = np.repeat(weights, np.diff(sparse.indptr)) * sparse.values**2
                np.add.at(squares[n_dense:], sparse.indices, values)
                np.maximum.at(peaks[n_dense:], sparse.indices, values)

    visit_windows(engine, source, basis, add, unit)
    return TermMoments(source.n_rows, float(weight), squares, peaks, float(largest_row), gram)


def sample_rows(n_dense: int) -> int:
    return min(_SAMPLE_ROWS, max(_SAMPLE_VALUES // (n_dense + 1), TILE_ROWS))


def estimate_moments(engine: Engine, data: Dataset, basis: Basis) -> TermMoments:
    """The moments from a sample if it has no outlier or strong correlation, else from a pass."""
    n_rows, weight = data.source.n_rows, data.totals.weight
    if not basis.size:
        return TermMoments(n_rows, weight, np.empty(0), np.empty(0), 0.0, None)
    n_sampled = sample_rows(basis.n_dense)
    if n_rows > 4 * n_sampled and not basis.n_sparse:
        found = measure_rows(engine.unwatched(), BlockSource(data.sample(n_sampled)), basis)
        is_typical = found.is_finite and found.has_no_outlier(basis.size)
        if is_typical and (found.gram is None or _inflation(found.gram) <= _MILD_INFLATION):
            times = weight / found.weight
            gram = None if found.gram is None else times * found.gram
            squares = times * found.squares
            return TermMoments(n_rows, weight, squares, found.peaks, found.largest_row, gram, True)
    moments = measure(engine, data, basis)
    return moments if moments.is_finite else data.refuse_non_finite()


@dataclass(frozen=True, eq=False)
class Scaling:
    """Coefficients θ = scale ∘ (mixing · u), such that one row's mean curvature in u is near 1.

    Vectors in u have the kernels' padding after their dense terms.
    """

    n_dense: int
    scale: Floats
    mixing: Floats | None
    penalty: Floats  # one row's share of the penalty's Hessian, which is diagonal in u
    size: int  # the number of terms that are not always zero
    n_rows: int

    @classmethod
    def of(cls, moments: TermMoments, basis: Basis, curvature: float, alpha: float) -> Scaling:
        """`curvature` is what the loss typically has in the linear predictor."""
        n_dense = basis.n_dense
        penalty = Penalty.ridge(basis, alpha / moments.n_rows) if alpha else None
        diagonal = np.zeros(basis.size) if penalty is None else penalty.diagonal
        total = curvature / moments.n_rows * moments.squares + diagonal
        coupled = penalty is not None and len(penalty.rows) > 0
        if penalty is not None and coupled:
            total[:n_dense] += np.square(penalty.rows).sum(axis=0)
        scale = _inverse_root(total)
        diagonal, mixing = diagonal * scale**2, None
        is_estimable = not moments.sampled and moments.n_rows > n_dense
        if n_dense and moments.gram is not None and (coupled or is_estimable):
            dense_scale = scale[:n_dense]
            hessian = curvature / moments.n_rows * moments.gram * dense_scale * dense_scale[:, None]
            if penalty is not None:
                root = penalty.rows * dense_scale if coupled else np.diag(diagonal[:n_dense] ** 0.5)
                hessian += root.T @ root
            mixing = _whitening(hessian)
            if penalty is not None:
                root = root @ mixing
                values, vectors = np.linalg.eigh(root.T @ root)
                mixing, diagonal[:n_dense] = mixing @ vectors, values.clip(min=0)
        size = max(int(np.count_nonzero(scale)), 1)
        return cls(
            n_dense, pad(scale, n_dense), mixing, pad(diagonal, n_dense), size, moments.n_rows
        )

    def damped(self, moments: TermMoments) -> Scaling:
        """Scale rare terms down, so that the few rows that have them do not dictate the step."""
        if self.mixing is not None and len(moments.peaks) == self.n_dense:
            return self
        peaks = pad(moments.peaks, self.n_dense) * self.scale**2
        if self.mixing is not None:
            peaks[: self.n_dense] = 0.0
        excess = np.maximum(peaks / self.size, 1.0)
        return replace(self, scale=self.scale / np.sqrt(excess), penalty=self.penalty / excess)

    def gains(self, gradient: Floats) -> Floats:
        """Each term's part of ½ gᵀH⁻¹g."""
        return np.asarray(np.square(self.from_gradient(gradient)) / (2 * self.n_rows))

    def squares_of(self, moments: TermMoments) -> Floats:
        """The dense terms' Σ w x² in these coordinates, over any rows."""
        scale = self.scale[: self.n_dense]
        if self.mixing is None or moments.gram is None:
            return moments.squares[: self.n_dense] * scale**2
        to_terms = scale[:, None] * self.mixing
        return np.asarray((moments.gram @ to_terms * to_terms).sum(axis=0).clip(min=0))

    def padded(self, standard: Floats) -> Floats:
        return pad(standard, self.n_dense)

    def to_coef(self, standard: Floats) -> Floats:
        if self.mixing is not None:
            standard = standard.copy()
            standard[: self.n_dense] = self.mixing @ standard[: self.n_dense]
        return unpad(standard * self.scale, self.n_dense)

    def from_coef(self, coef: Floats) -> Floats:
        """The inverse of `to_coef`, for the terms that are not always zero."""
        standard = pad(coef, self.n_dense) / np.where(self.scale > 0, self.scale, np.inf)
        if self.mixing is not None:
            standard[: self.n_dense] = lapack.dgesv(self.mixing, standard[: self.n_dense])[2]
        return standard

    def from_gradient(self, gradient: Floats) -> Floats:
        standard = pad(gradient, self.n_dense) * self.scale
        if self.mixing is not None:
            standard[: self.n_dense] = standard[: self.n_dense] @ self.mixing
        return standard


def pad(values: Floats, n_dense: int) -> Floats:
    return np.concatenate([values[:n_dense], np.zeros(padded(n_dense) - n_dense), values[n_dense:]])


def unpad(values: Floats, n_dense: int) -> Floats:
    return np.concatenate([values[:n_dense], values[padded(n_dense) :]])


def _inverse_root(squares: Floats) -> Floats:
    return np.asarray(1 / np.sqrt(np.where(squares > 0, squares, np.inf)))


def _inflation(gram: Floats) -> float:
    return float(np.square(_whitening(gram)).sum(axis=1).max())


def _whitening(gram: Floats) -> Floats:
    """R⁻¹, where RᵀR is the matrix of correlations."""
    scale = _inverse_root(gram.diagonal())
    correlations = gram * scale * scale[:, None]
    np.fill_diagonal(correlations, 1.0)
    return inverse_factor(cholesky(correlations, jitter=JITTER))
