"""Terms without a penalty can be aliased or separated, as in any unpenalised fit."""

from __future__ import annotations

import numpy as np
from scipy.linalg import eigh

from fastreg._elastic_net.penalty import ElasticNet
from fastreg._elastic_net.rows import Trial
from fastreg._elastic_net.training import Solver, TrainingSet
from fastreg._parameters import check_matrix_size
from fastreg._solvers.cholesky import cholesky, inverse_factor
from fastreg._typing import Floats, Mask

_JITTER = 1e-12
_LOST = 1e-9  # the share of its first curvature that a separating direction keeps
_LEAST_STEP = 0.01  # along it, in the linear predictor of one row
_LEAST_SHARE = 1e-3  # of that direction, for a term to take part in it


class FreeTerms:
    """Those of one training set, beside the intercept, before they are fitted."""

    def __init__(self, solver: Solver, training: TrainingSet) -> None:
        self._solver, self._training, basis = solver, training, solver.rows.basis
        is_free = training.penalty.is_free[: basis.size]
        self._terms = np.union1d(np.flatnonzero(is_free), [0])
        self.aliased: Mask = np.zeros(basis.size, dtype=bool)
        if len(self._terms) == 1:
            return
        check_matrix_size(len(self._terms) * solver.rows.n_outputs)
        self._first = solver.hessian(training, self._terms)
        # The last levels come first, so that the first is the reference, as without a penalty.
        places, n_dense = np.arange(len(self._terms)), self._terms.searchsorted(basis.n_dense)
        places = np.append(places[not is_free[0] : n_dense], places[n_dense:][::-1])
        self.aliased[self._terms[places[_dependent(self._first[np.ix_(places, places)])]]] = True
        held, penalty = np.tile(self.aliased, solver.rows.n_outputs), training.penalty
        training.penalty = ElasticNet(np.where(held, np.inf, penalty.l1), penalty.l2)

    def separated(self) -> Mask:
        """Once they are fitted: those along which the loss has lost its curvature."""
        rows, training = self._solver.rows, self._training
        found = np.zeros(rows.size, dtype=bool)
        if len(self._terms) > 1 and not rows.family.is_linear:
            positions = rows.positions(self._terms)
            kept = training.penalty.is_free[positions]
            first, last = (
                hessian[np.ix_(kept, kept)]
                for hessian in (self._first, self._solver.hessian(training, self._terms))
            )
            shares, directions = eigh(last, first)
            # At a finite optimum of little curvature, Newton's step vanishes. Here it does not.
            (point,) = rows.evaluate([Trial(training.point.coef, training.held_out)])
            slopes = np.abs(point.gradient[positions[kept]] @ directions)
            one_row = np.sqrt(self._first[0, 0] / rows.source.n_rows)
            recedes = (shares < _LOST) & (slopes >= _LEAST_STEP * one_row * shares)
            parts = np.abs(directions[:, recedes]) * np.sqrt(first.diagonal())[:, None]
            found[positions[kept]] = (parts > _LEAST_SHARE).any(axis=1)
        return np.asarray(found.reshape(rows.n_outputs, -1).any(axis=0))


def _dependent(gram: Floats) -> Mask:
    """The terms whose pivots consist of the jitter and little else."""
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-290))
    inverse = inverse_factor(cholesky(gram, jitter=_JITTER) / norms)
    return np.asarray(np.einsum("ij,ij->j", inverse, inverse) > 0.3 / _JITTER)
