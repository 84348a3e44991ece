"""The result of gradient descent, and the warnings that it can end with."""

from dataclasses import dataclass

import numpy as np

from fastreg._descent.online import History
from fastreg._descent.origins import Origins
from fastreg._descent.problem import Descent, Ending, State
from fastreg._fit import Fit, OnlineFit
from fastreg._typing import Floats
from fastreg.exceptions import ConvergenceWarning, SeparationWarning


@dataclass(frozen=True, eq=False, kw_only=True)
class DescentFit(Fit):
    state: State


@dataclass(frozen=True, eq=False, kw_only=True)
class OnlineDescentFit(OnlineFit):
    """Its table has the columns of `OnlineState.terms`."""

    history: History

    def gather(self) -> Floats:
        return np.array([self.table.column(k) for k in range(self.history.n_outputs)])


def warnings_of(descent: Descent, is_automatic: bool, origins: Origins) -> list[Warning]:
    epochs = f"{descent.state.n_epochs:,} epochs"
    remedy = "" if is_automatic else ', or set learning_rate="auto"'
    warnings: dict[Ending, Warning] = {
        Ending.SEPARATED: SeparationWarning(
            "The columns predict every outcome perfectly, so the coefficients have no finite "
            "optimum. Set alpha above 0, or use LogisticRegression(firth=True)."
        ),
        Ending.PARTLY_SEPARATED: SeparationWarning(
            "Some sparse columns or levels predict their rows' outcomes perfectly, so their "
            "coefficients have no finite optimum. Set alpha above 0."
        ),
        Ending.STALLED: ConvergenceWarning(
            f"The loss stopped falling after {epochs}, short of its minimum. Lower "
            f"learning_rate and standardise the columns{remedy}."
        ),
        Ending.UNFINISHED: ConvergenceWarning(
            f"The fit did not converge in {epochs}. Raise max_iter or tol{remedy}."
        ),
    }
    if origins.inflation > 1:
        warnings[Ending.STALLED] = warnings[Ending.UNFINISHED] = ConvergenceWarning(
            f"The fit did not converge in {epochs}. The values of {origins.column!r} lie far from "
            "zero beside their spread: centre the column, by subtracting a typical value, and fit "
            f"again{remedy or ', or raise max_iter'}."
        )
    return [warnings[descent.ending]] if descent.ending in warnings else []
