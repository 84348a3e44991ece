"""Moves that change which component takes the rows of one level.

A level's coefficients touch its rows alone, so they have local optima of their own: two components
cross over in that level, or one leaves it. A sample holds too few of a rare level's rows to rank
those optima. But they are cheap to search on the level's own rows, with all else held fixed.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from fastreg._families import LocationScale
from fastreg._mixture.likelihood import row_densities
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers

_FIRST_ROWS, _MOST_ROWS = 160, 1024  # of a level: to find its optima, and to rank them
_BATCH_VALUES = 1 << 15
_MOST_STARTS = 12
_LONGEST_STEP = 1.0  # in the linear predictor of counts
_HOPELESS = 10  # a loss on the first rows that the rest will not make up
_APART = 0.5  # in sigmas: a smaller move leads back to where it began


@dataclass(frozen=True, eq=False)
class Levels:
    """Levels of categoricals, references too, and numeric columns that are mostly one value."""

    sample: SearchSample
    rows: list[Integers]  # some of each level's, in a random order of their units
    values: list[Floats]  # of its column, in those rows
    sizes: Integers  # how many rows each has in all
    directions: Floats  # (n_levels, n_terms): the change of coefficients that adds `values` to η

    @classmethod
    def of(cls, sample: SearchSample, rng: np.random.Generator) -> Self:
        block, basis = sample.block, sample.model.basis
        columns, terms, origins = [], [], []
        for term, column in enumerate(block.dense.to_array().T, basis.intercept):
            origin = float(np.median(column[:: len(column) // 256 + 1])) * basis.intercept
            if basis.intercept and np.isin(column, (column.min(), column.max())).all():
                origin = float(column.min())
            elif np.mean(column == origin) < 0.5:
                continue
            columns.append(sparse.csc_array(column[:, None].astype(np.float64) - origin))
            terms.append(term)
            origins.append(origin)
        if block.sparse is not None:
            columns.append(sparse.csc_array(block.sparse.to_scipy()))
            terms += range(basis.n_dense, basis.size)
            origins += [0.0] * basis.n_sparse
        if not terms:
            return cls(sample, [], [], np.empty(0, np.int64), np.empty((0, basis.size)))
        raw = np.eye(basis.size)[terms]
        raw[:, 0] -= origins
        values = sparse.csc_array(sparse.hstack(columns))
        values.eliminate_zeros()
        used = np.flatnonzero(sample.model.active[terms] & (np.diff(values.indptr) > 0))
        values, raw = values[:, used], raw[used]
        if basis.intercept:
            values, raw = _with_references(values, raw)
        ranks = sample.by_row(rng.permutation(sample.n_units))
        spans = (np.arange(*edges) for edges in pairwise(values.indptr))
        entries = [span[ranks[values.indices[span]].argsort()[:_MOST_ROWS]] for span in spans]
        return cls(
            sample,
            [values.indices[some] for some in entries],
            [values.data[some] for some in entries],
            np.diff(values.indptr),
            basis.from_raw(raw.T).T * sample.model.active,
        )

    def __len__(self) -> int:
        return len(self.directions)

    def alternatives(
        self, best: Floats, pooled: Floats, rng: np.random.Generator, max_rows: float = np.inf
    ) -> tuple[Floats, Floats]:
        """Steps of the coefficients to other optima of single levels, and their gains, best first.

        Levels of more than `max_rows` are left as they are.
        """
        n_components, levels = best.shape[1], np.flatnonzero(self.sizes <= max_rows)
        shifts, gains = np.zeros((len(self), n_components)), np.full(len(self), -np.inf)
        if len(levels):
            fixed = _Fixed.of(self.sample, best, pooled)
            n_starts = min(3 * n_components, _MOST_STARTS)
            for some in self._batches(levels, _FIRST_ROWS, n_starts * n_components):
                rows = _LevelRows.of(fixed, self, some, _FIRST_ROWS)
                shifts[some], gains[some] = rows.best_other(rows.starts(n_starts, rng), 7)
            gains[gains < -_HOPELESS * self.sample.likelihood.row_weight] = -np.inf
            for some in self._batches(
                np.flatnonzero(gains > -np.inf), _MOST_ROWS, 2 * n_components
            ):
                rows, found = _LevelRows.of(fixed, self, some, _MOST_ROWS), shifts[some].T
                shifts[some], gains[some] = rows.best_other(np.array([0 * found, found]), 7)
        gains *= np.maximum(self.sizes / _MOST_ROWS, 1.0)
        order = np.argsort(-gains)[: np.isfinite(gains).sum()]
        return shifts[order, :, None] * self.directions[order, None], gains[order]

    def _batches(self, levels: Integers, max_rows: int, width: int) -> list[Integers]:
        batches = np.cumsum(np.minimum(self.sizes[levels], max_rows)) * width // _BATCH_VALUES
        return [levels[batches == batch] for batch in np.unique(batches)]


def _with_references(values: sparse.csc_array, raw: Floats) -> tuple[sparse.csc_array, Floats]:
    """Add the rows that have none of a categorical's dummies: adjacent ones that share no row."""
    factors: list[tuple[Floats, Floats]] = []
    for level, direction in enumerate(raw):
        span = slice(*values.indptr[level : level + 2])
        if (values.data[span] != 1).any():
            continue
        rows = values.indices[span]
        if not factors or not factors[-1][0][rows].all():
            factors.append((np.ones(values.shape[0], dtype=bool), np.eye(1, len(direction))[0]))
        factors[-1][0][rows] = False
        factors[-1][1][:] -= direction
    factors = [factor for factor in factors if factor[0].any()]
    columns = [sparse.csc_array(rows[:, None], dtype=np.float64) for rows, _ in factors]
    stacked = np.vstack([raw, *(direction for _, direction in factors)])
    return sparse.csc_array(sparse.hstack([values, *columns])), stacked


@dataclass(frozen=True, eq=False)
class _Fixed:
    """What the present mixture gives the rows."""

    sample: SearchSample
    sigma: Floats
    eta: Floats  # (n_components, n_rows)
    pooled: Floats  # that of one component
    log_shares: Floats  # of each unit; unlike the responsibilities, they do not underflow
    gross: Floats | None  # the log odds that a row is an outlier, under each component

    @classmethod
    def of(cls, sample: SearchSample, best: Floats, pooled: Floats) -> Self:
        model, kernels = sample.model, sample.likelihood.engine.kernels
        coef = model.split(np.vstack([best[0], pooled[0]]))[0]
        eta, _ = kernels.project(sample.block, model.basis, np.ascontiguousarray(coef))
        gross = None
        if model.outliers:
            gross = model.log_odds(best) + model.outliers.log_density(sample.block)
            gross = gross - row_densities(sample.likelihood.engine, model, best, sample.block)[0]
        sigma = model.split(best[0])[1]
        return cls(sample, sigma, eta[:-1], eta[-1], sample.log_shares(best), gross)


@dataclass(frozen=True, eq=False)
class _LevelRows:
    """Some rows of each level, one level after another. A cell is a level's part of a unit.

    Shifts of the levels' coefficients have shape (n_starts, n_components, n_levels).
    """

    fixed: _Fixed
    rows: Integers
    values: Floats
    sizes: Integers  # of each level
    units: Integers  # of each cell
    cell_sizes: Integers

    @classmethod
    def of(cls, fixed: _Fixed, levels: Levels, some: Integers, max_rows: int) -> Self:
        rows = np.concatenate([levels.rows[level][:max_rows] for level in some])
        values = np.concatenate([levels.values[level][:max_rows] for level in some])
        sizes, keys = np.minimum(levels.sizes[some], max_rows), fixed.sample.block.keys
        units = keys["group"][0][rows].astype(np.int64) if keys else rows
        cells = np.flatnonzero(np.diff(units, prepend=-1) | np.diff(some.repeat(sizes), prepend=-1))
        return cls(fixed, rows, values, sizes, units[cells], np.diff(cells, append=len(rows)))

    def starts(self, n_starts: int, rng: np.random.Generator) -> Floats:
        """No shift; pairs of components swapped; and the pooled effect, in random orders."""
        fixed, n_components = self.fixed, len(self.fixed.sigma)
        departures = fixed.eta - fixed.pooled
        squares = self._by_level(np.square(self.values))
        centres = self._by_level(departures[:, self.rows] * self.values) / squares
        unit = self._by_level(self.values) / squares
        usual = np.median(departures[:, :: len(fixed.pooled) // 512 + 1], axis=1)[:, None] * unit
        targets = np.repeat(centres[None], n_starts, axis=0)
        pairs = rng.permutation(np.transpose(np.triu_indices(n_components, 1)))[: n_starts // 3]
        for start, pair in enumerate(pairs, 2):
            targets[start, pair] = centres[pair[::-1]]
        targets[1], others = usual, targets[2 + len(pairs) :]
        spread = np.sqrt(np.square(fixed.sigma).mean() * self.sizes / squares)
        others[:] = rng.permuted(np.broadcast_to(usual, others.shape), axis=1)
        others += spread * rng.normal(size=others.shape) * rng.random((len(others), 1, 1)) * 1.5
        return np.asarray(targets - centres)

    def best_other(self, shifts: Floats, n_iter: int) -> tuple[Floats, Floats]:
        """For each level, the best optimum that is apart from the first start's, and its gain."""
        shifts, gains = self._fitted(shifts, n_iter)
        typical = np.sqrt(self._by_level(np.square(self.values)) / self.sizes)
        distance = (np.abs(shifts - shifts[0]) / self.fixed.sigma[:, None]).max(axis=1) * typical
        gains = np.where((distance > _APART) & np.isfinite(gains), gains - gains[0], -np.inf)
        best, levels = gains.argmax(axis=0), np.arange(len(self.sizes))
        return shifts[best, :, levels], gains[best, levels]

    def _fitted(self, shifts: Floats, n_iter: int) -> tuple[Floats, Floats]:
        """EM on the shifts alone. Returns them, and each level's change of log-likelihood."""
        fixed, sample = self.fixed, self.fixed.sample
        eta, weights = fixed.eta[:, self.rows], sample.block.row_weights()[self.rows]
        log_shares, weighted = fixed.log_shares[:, self.units], weights * self.values
        loss = self._derivatives(eta)[0]
        gross = None if fixed.gross is None else fixed.gross[:, self.rows] - loss
        rest = log_shares + self._by_cell(self._derivatives(eta, gross)[0], weights)
        for iteration in range(n_iter + 1):
            moved = eta + np.repeat(shifts, self.sizes, axis=-1) * self.values
            loss, slope, curvature = self._derivatives(moved, gross)
            joint = rest - self._by_cell(loss, weights)
            top = joint.max(axis=1, keepdims=True)
            shares = np.exp(np.maximum(joint - top, -50.0))
            total = shares.sum(axis=1, keepdims=True)
            if iteration < n_iter:
                shares /= total
                if sample.block.keys:
                    shares = np.repeat(shares, self.cell_sizes, axis=-1)
                shares *= weighted
                step = self._by_level(shares * slope) / self._by_level(
                    shares * (curvature * self.values)
                )
                if not sample.model.has_scale:
                    longest = _LONGEST_STEP * self.sizes / self._by_level(np.abs(self.values))
                    step = step.clip(-longest, longest)
                shifts = shifts + np.nan_to_num(step)
        terms = (top + np.log(total))[:, 0] * sample.unit_weights[self.units] / self.cell_sizes
        return shifts, self._by_level(np.repeat(terms, self.cell_sizes, axis=-1))

    def _derivatives(
        self, eta: Floats, gross: Floats | None = None
    ) -> tuple[Floats, Floats, Floats | float]:
        """Each row's loss, less a constant; and the two terms of a Newton step in η.

        `gross` is an outlier's log density, less that constant.
        """
        block, family = self.fixed.sample.block, self.fixed.sample.model.family
        y = np.asarray(block.y)[self.rows].astype(np.float64)
        if isinstance(family.distribution, LocationScale):
            loss, curvature = family.distribution.standard((y - eta) / self.fixed.sigma[:, None])
            slope = curvature * (y - eta)
        else:  # the link is the canonical one
            trials = np.ones(1) if block.trials is None else block.trials[self.rows] * 1.0
            mean, complement, variance = family.link.inverse(eta.clip(-200, 200))
            loss = family.distribution.loss(y, trials, mean, complement)
            slope, curvature = y - trials * mean, trials * variance
        if gross is None:
            return loss, slope, curvature
        either = np.logaddexp(-loss, gross)
        genuine = np.exp(-loss - either)
        return -either, genuine * slope, genuine * curvature

    def _by_level(self, values: Floats) -> Floats:
        return np.asarray(np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes, axis=-1))

    def _by_cell(self, values: Floats, weights: Floats) -> Floats:
        if not self.fixed.sample.block.keys:
            return values
        firsts = np.cumsum(self.cell_sizes) - self.cell_sizes
        return np.asarray(np.add.reduceat(values * weights, firsts, axis=-1))
