"""The survey's sums for Newton's method, each run's taken at the estimate from the rows so far.

Their total is a quadratic model of the loss, whose minimum is about as near to the optimum as a
pass would come from a sample's fit. It decides the number of passes and never the answer.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastreg._data import Block, BlockSource, counted
from fastreg._data.readers.runs import FIRST_ROWS, Run
from fastreg._families import MULTINOMIAL
from fastreg._solvers.cholesky import Cholesky, cholesky
from fastreg._solvers.glm import null_model
from fastreg._solvers.objective import Objective
from fastreg._solvers.survey_sums import SurveySums
from fastreg._typing import Floats

_TYPICAL_PASSES = 6
_MOST_TRIALS = 15
_TOLERANCE = 0.1  # of the last step, in root mean square of the linear predictor
_JITTER = 1e-12


@dataclass(eq=False)
class GlmSurveySums(SurveySums):
    sample_rows = math.inf
    _n_passes = _TYPICAL_PASSES

    def prepare(self, run: Run) -> None:
        super().prepare(run)
        if not self.is_complete:
            return
        sample = run.sample(FIRST_ROWS)
        with self.engine(run) as engine, np.errstate(all="ignore"):
            objective = Objective(engine, BlockSource(sample), self.basis, self.family)
            self.is_complete = (change := self._change(objective, run)) is not None
            if change is not None:
                self.gradient += (self.hessian @ change).reshape(self.coef.shape)
                self.coef = self.coef + change.reshape(self.coef.shape)

    def _begin(self, run: Run, n_outputs: int = 1) -> None:
        if run.schema.classes is not None:
            n_outputs = len(run.schema.classes) - 1
            self.family = MULTINOMIAL if n_outputs > 1 else self.family
        # Rows of one class, as where they are sorted by y, say nothing of the optimum.
        self.is_complete = n_outputs > 0 and run.totals.n_rows > 0
        if self.is_complete:
            super()._begin(run, n_outputs)

    def _constant(self, run: Run, sample: Block) -> Floats:
        offset = counted(sample).offset
        with np.errstate(all="ignore"):
            null = null_model(self.family, run.totals)[0]
        return null if offset is None or not len(offset) else null - float(offset.max())

    def _run_cost(self) -> float:
        return self.hessian.size * (1 + len(self.hessian) / 400)  # with its Cholesky factors

    def _change(self, objective: Objective, run: Run) -> Floats | None:
        """To the minimum of the sampled rows' loss, plus the quadratic model of the earlier rows.

        A ridge of about one row's weight keeps it finite, at new levels too.
        """
        start, totals, n_rows = self.coef.ravel(), run.totals, objective.source.n_rows
        point = objective.at(start)
        if not (point.is_finite and np.isfinite(self.hessian).all()):
            return None
        assert point.hessian is not None
        ridge = point.hessian.diagonal().reshape(self.coef.shape) / n_rows
        information = null_model(self.family, totals)[1]
        weight = information if self.family.distribution.has_dispersion else totals.weight
        ridge[:, self.basis.n_dense :] = weight / totals.n_rows / 4
        gradient, hessian = self.gradient.ravel(), self.hessian + np.diag(ridge.ravel())
        least_gain = _TOLERANCE**2 * information * n_rows / totals.n_rows
        change, step, least = np.zeros(len(start)), np.zeros(len(start)), math.inf
        for _ in range(_MOST_TRIALS):
            trial = change + step
            value = point.value + float(trial @ (gradient + hessian @ trial / 2))
            if point.is_finite and value < least:
                change, least = trial, value
                slope = point.gradient + gradient + hessian @ change
                upper = cholesky(point.hessian + hessian, jitter=_JITTER)
                step = -Cholesky(upper, np.ones(len(start), dtype=bool)).solve(slope)
                if -slope @ step < least_gain:
                    return change + step
            else:
                step = step / 4
            point = objective.at(start + change + step)
        return change
