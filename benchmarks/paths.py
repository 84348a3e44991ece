"""Cross-validated lasso paths: how each library is called, and the check of its chosen fit.

Every contender takes five random folds, and 50 alphas from the largest down to a ten-thousandth of
it. The peers keep their default tolerances, which are looser than fastreg's.
"""

import tempfile
from dataclasses import dataclass
from pkgutil import resolve_name

import numpy as np

from benchmarks.answers import Answer, moments
from benchmarks.contenders import HERE, run

N_ALPHAS, N_FOLDS, RANGE = 50, 5, 1e-4


@dataclass(frozen=True)
class LassoConditions:
    """The values are alpha and the coefficients. The error is in units of the largest alpha."""

    bound: float = 1e-7

    def exact(self, workload):
        return None

    def error(self, answer, workload):
        (X, y), alpha, params = workload.arrays("r"), answer.values[0], answer.values[1:]
        gradient = (moments(workload.outcome, params[0] + X @ params[1:])[0] - y) @ X
        of_zeros, of_others = abs(gradient) - alpha, abs(gradient + alpha * np.sign(params[1:]))
        return np.where(params[1:] == 0, of_zeros, of_others).max() / abs((y - y.mean()) @ X).max()


def select_penalty(X, y, path, **options):
    lasso, select = (
        resolve_name(path)(l1_ratio=1, **options),
        resolve_name("fastreg.select_penalty"),
    )
    best = select(lasso, X, y, alphas=N_ALPHAS, cv=N_FOLDS, random_state=0).best_
    return Answer(np.append(best.alpha, best.params_))


def lasso_cv(X, y, **options):
    from sklearn.linear_model import LassoCV

    model = LassoCV(eps=RANGE, alphas=N_ALPHAS, cv=N_FOLDS, precompute=True, **options).fit(X, y)
    return Answer(np.r_[model.alpha_ * len(y), model.intercept_, model.coef_])


def glmnet(X_path, y_path):
    """Logistic, timed inside R."""
    with tempfile.NamedTemporaryFile() as file:
        (rows := np.column_stack([np.load(y_path), np.load(X_path)])).tofile(file.name)
        output = run("Rscript", HERE / "glmnet.R", file.name, rows.shape[1], N_ALPHAS, RANGE)
    seconds, *values = map(float, output.split())
    return Answer(np.array(values), seconds=seconds)
