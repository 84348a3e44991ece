"""The fits of all the groups, as one value."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._data import Layout
from fastreg._families import Family
from fastreg._grouped.factors import reciprocal, to_raw
from fastreg._grouped.keys import Groups
from fastreg._grouped.levels import own_columns
from fastreg._kernels.grouped import RowForm
from fastreg._typing import Floats, Integers, Mask


class Status(IntEnum):
    """Files hold these numbers. From `NO_MEAN` on, a group has no fit."""

    CONVERGED = 0
    STOPPED = 1
    NO_MEAN = 2
    SEPARATED = 3
    OUT_OF_RANGE = 4
    UNRESOLVED = 5


@dataclass(frozen=True, eq=False)
class GroupedFit:
    """Arrays run over the terms of a `RowForm`, which are shifted by each group's own origin."""

    parameters: dict[str, Any]
    layout: Layout
    family: Family
    backend: str
    by: tuple[str, ...] | None  # None if the labels were given
    groups: Groups
    levels: dict[str, Mask]  # those that each group has; empty if all have all
    weighted: bool
    n_dropped: int
    totals: dict[str, Floats]
    status: Integers
    n_iter: Integers
    shift: Floats
    sums: Floats  # weighted, of each term
    squares: Floats
    coef: Floats
    # Mᵀ H M = diag(pivots), for the Hessian H. A term that is left out has a pivot of zero. If
    # it is aliased, its column of M is zero on the group's rows.
    transform: Floats
    pivots: Floats
    loss: Floats
    null_loss: Floats
    pearson: Floats  # χ², for a family with a dispersion
    response_mean: Floats  # of least squares
    theta: Floats | None = None  # of the negative binomial, if it is estimated
    # Of robust errors, where the Hessian is the identity. NaN for a group that has none.
    meat: Floats | None = None
    n_clusters: Integers | None = None

    @property
    def is_fitted(self) -> Mask:
        return np.asarray(self.status < Status.NO_MEAN)

    @property
    def n_obs(self) -> Floats:
        return self.totals["weight" if self.has_frequency_weights else "n_rows"]

    @property
    def has_frequency_weights(self) -> bool:
        return bool(self.parameters["weight_kind"] == "frequency")

    @cached_property
    def rank(self) -> Integers:
        return np.asarray(np.count_nonzero(self.pivots, axis=1))

    @cached_property
    def left_out(self) -> Mask:
        """The terms that a fitted group lacks, or that are aliased in it."""
        mask = (self.pivots == 0) & self.is_fitted[:, None]
        mask[:, 0] = False
        return np.asarray(mask)

    @cached_property
    def aliased(self) -> Mask:
        """Those of them that the group's own fit has."""
        mask = self.left_out.copy()
        if self.levels:
            design = self.layout.schema.design
            mask[:, RowForm.of(self.layout).sparse] &= own_columns(design, self.levels)
        return mask

    def roots(self, rows: slice = slice(None)) -> Floats:
        """B, where B Bᵀ is the inverse Hessian of the raw coefficients."""
        scaled = self.transform[rows] * np.sqrt(reciprocal(self.pivots[rows]))[:, None]
        return to_raw(self.layout, self.shift[rows], scaled)

    def df_resid(self, rows: slice = slice(None)) -> Floats:
        """Under a penalty, the effective number of coefficients is taken off."""
        df, alpha = self.n_obs[rows] - self.rank[rows], self.parameters["alpha"]
        return df + alpha * np.square(self.roots(rows)[:, 1:]).sum(axis=(1, 2)) if alpha else df

    def dispersion(self, rows: slice = slice(None)) -> Floats:
        df = self.df_resid(rows)
        if not self.family.distribution.has_dispersion:
            return np.ones(len(df))
        return self.pearson[rows] / np.where(df > 0, df, np.nan)

    def public(self, values: Floats) -> Floats:
        """With a column for each coefficient, and NaN for the groups that have no fit."""
        own = values[:, 1 - self.layout.schema.intercept :]
        return np.where(self.is_fitted[:, None], own, np.nan)

    def params(self) -> Floats:
        return self.public(to_raw(self.layout, self.shift, self.coef) + 0.0)  # no negative zero
