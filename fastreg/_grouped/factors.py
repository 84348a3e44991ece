"""Batched algebra on the groups' small matrices. The loops run over the terms, never the groups."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastreg._data import Layout, binomial_expansion, monomials
from fastreg._kernels.grouped import RowForm
from fastreg._typing import Floats, Mask

MOST_INFLATION = 1e4  # by which a pivot may magnify rounding without a further pass
_UNRESOLVED = 1e11  # from which a pivot is mostly rounding, and waits for better coordinates
_PIVOT_ERROR = 1e-13  # relative to the squares that cancel in it


class Factors(NamedTuple):
    """Mᵀ A M = diag(pivots), over the pivots in use. M is upper triangular, with a unit diagonal.

    Column k of M is term k less its regression on the earlier terms that are in use.
    """

    combinations: Floats
    pivots: Floats
    sizes: Floats  # of the squares that cancel in each pivot
    aliased: Mask

    @property
    def is_doubtful(self) -> Mask:
        return np.asarray(self.sizes > MOST_INFLATION * self.pivots)


def orthogonalise(
    matrices: Floats, usable: Mask, squares: Floats | None = None, noise: Floats | None = None
) -> Factors:
    """`squares` are the sizes at which the diagonal was rounded, if above its own.

    A term is aliased if `noise` times its combination could explain its pivot. That has a matrix,
    or its diagonal, for each group.
    """
    A = _groups_last(matrices)
    size, n_groups = A.shape[1:]
    own = np.abs(np.einsum("iig->ig", A))
    own = own if squares is None else np.maximum(own, squares.T)
    errors = None if noise is None else _groups_last(noise)
    M, aliased = np.zeros(A.shape), np.zeros((size, n_groups), dtype=bool)
    pivots, sizes, inverses = np.zeros((3, size, n_groups))
    for k in range(size):
        along = np.einsum("ijg,ig->jg", M[:k, :k], A[k, :k])
        slopes = along * inverses[:k]
        M[:k, k], M[k, k] = -np.einsum("ijg,jg->ig", M[:k, :k], slopes), 1.0
        column = M[: k + 1, k]
        pivots[k] = A[k, k] - np.einsum("jg,jg->g", along, slopes)
        sizes[k] = np.einsum("jg,jg,jg->g", column, own[: k + 1], column)
        if errors is not None:
            if errors.ndim == 2:
                rounding = errors[: k + 1] * column
            else:
                rounding = np.einsum("ijg,jg->ig", errors[: k + 1, : k + 1], column)
            most = np.maximum(pivots[k], 0) + _PIVOT_ERROR * sizes[k]
            aliased[k] = most <= np.einsum("ig,ig->g", rounding, rounding)
        in_use = usable[:, k] & ~aliased[k] & (pivots[k] > sizes[k] / _UNRESOLVED)
        np.divide(1.0, pivots[k], out=inverses[k], where=in_use)
    return Factors(np.ascontiguousarray(np.moveaxis(M, -1, 0)), pivots.T, sizes.T, aliased.T)


def _groups_last(array: Floats) -> Floats:
    return np.ascontiguousarray(np.moveaxis(array, 0, -1))


def reciprocal(pivots: Floats) -> Floats:
    """Zero for a term that is not estimated."""
    return np.divide(1.0, pivots, out=np.zeros(pivots.shape), where=pivots > 0)


def times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))


def to_raw(layout: Layout, shift: Floats, coef: Floats) -> Floats:
    """Coefficients of the raw terms along the second axis, from those of the shifted ones."""
    raw = coef.copy()
    if layout.degree == 1 or not layout.schema.intercept:
        raw[:, 0] -= np.einsum("gj,gj...->g...", shift[:, : coef.shape[1]], coef)
        return raw
    inputs = RowForm.of(layout).inputs
    powers = [(), *monomials(len(inputs), layout.degree)]
    exponents = np.array([[term.count(j) for j in range(len(inputs))] for term in powers])
    expansion = binomial_expansion(np.ones(len(inputs)), layout.degree).tocoo()
    for lower, term, count in zip(expansion.row, expansion.col, expansion.data, strict=True):
        if lower != term:
            factor = count * np.prod(
                shift[:, inputs] ** (exponents[term] - exponents[lower]), axis=1
            )
            raw[:, lower] += (factor * coef[:, term].T).T
    return raw


@dataclass(frozen=True)
class Ridge:
    """α/2 ‖coef‖² on the raw coefficients, the intercept aside."""

    alpha: float
    layout: Layout

    def products(self, shift: Floats, transform: Floats) -> Floats | float:
        """What it adds to the products of the columns that `transform` makes."""
        if not self.alpha:
            return 0.0
        raw = to_raw(self.layout, shift, transform[:, :-1])[:, 1:]
        return np.asarray(self.alpha * (raw.swapaxes(1, 2) @ raw))
