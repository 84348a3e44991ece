"""Tests of the instruments' strength and validity, and of the need for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from fastreg._inference.distributions import joint_pvalue
from fastreg._inference.names import listing
from fastreg._inference.wald import zero_mean_test
from fastreg._instruments.stages import ROUNDING, Stages, orthonormal, residuals
from fastreg._typing import Floats

_LEAST_F = 10  # Staiger and Stock's rule of thumb
_WEAK = (
    "The estimates may be biased towards least squares, and their intervals may cover less often "
    "than they claim."
)


@dataclass(frozen=True)
class Test:
    statistic: float
    df: int
    df_denominator: float  # infinite for χ²

    @property
    def degrees(self) -> str:
        return f"{self.df:,}" + f", {self.df_denominator:,.12g}" * math.isfinite(
            self.df_denominator
        )

    @property
    def pvalue(self) -> float:
        if math.isnan(self.statistic):
            return math.nan
        return joint_pvalue(self.statistic, self.df, self.df_denominator)


@dataclass(frozen=True)
class Diagnostics:
    first_stage: dict[str, Test]  # by endogenous column
    wu_hausman: Test | None
    sargan: Test | None  # with more instruments than endogenous columns


def classical_first_stages(stages: Stages, df: float) -> list[Test]:
    """F tests that the instruments add nothing. `df` is the first stages' residual one."""
    count = len(stages.instruments)
    explained = np.square(stages.excluded.T @ stages.columns[:, stages.endogenous]).sum(axis=0)
    left = np.square(stages.first_residuals).sum(axis=0)
    return [Test(_f(a, count, b, df), count, df) for a, b in zip(explained, left, strict=True)]


def robust_first_stages(
    stages: Stages, meats: Sequence[Floats], factor: float, df: float
) -> list[Test]:
    """Wald's F tests, from each stage's meat and their small-sample factor."""
    tests = []
    for column, meat in zip(stages.columns[:, stages.endogenous].T, meats, strict=True):
        covariance = factor * stages.meat_along(stages.excluded, meat)
        try:
            statistic = zero_mean_test(stages.excluded.T @ column, covariance, df).statistic
        except np.linalg.LinAlgError:  # too few clusters for so many instruments
            statistic = math.nan
        tests.append(Test(statistic, len(covariance), df))
    return tests


def wu_hausman(stages: Stages, df_resid: float) -> Test | None:
    """The F test of the first stages' residuals, as further terms of a least-squares fit."""
    model = orthonormal(stages.columns[:, stages.model[stages.active]])
    sizes = np.linalg.norm(stages.columns[:, stages.endogenous], axis=0)
    if not len(sizes):
        return None
    # The residuals are collinear where some combination of the columns is known exactly.
    own, values, _ = np.linalg.svd(stages.first_residuals / sizes, full_matrices=False)
    if not (
        count := int(
            np.count_nonzero(values > ROUNDING + (stages.noise[stages.endogenous] / sizes).max())
        )
    ):
        return None
    added, left = orthonormal(residuals(own[:, :count], model)), residuals(stages.y, model)
    rss = stages.whole.rss + np.square(residuals(left, added)).sum()
    df = df_resid - count
    statistic = math.nan if stages.is_exact else _f(np.square(added.T @ left).sum(), count, rss, df)
    return Test(statistic, count, df)


def sargan(stages: Stages, n_obs: float) -> Test | None:
    """The number of rows, times the share of the residuals that the instruments explain."""
    if not (count := len(stages.instruments) - len(stages.endogenous)) or not len(
        stages.endogenous
    ):
        return None
    explained = float(np.square(stages.first.T @ stages.residual).sum())
    return Test(math.nan if stages.is_exact else n_obs * explained / stages.rss, count, math.inf)


def weakness(stages: Stages, first_stage: dict[str, Test], df: float) -> list[Warning]:
    """A robust test that does not exist gives way to the classical one."""
    pairs = zip(first_stage.items(), classical_first_stages(stages, df), strict=True)
    found = {
        name: plain.statistic if math.isnan(test.statistic) else test.statistic
        for (name, test), plain in pairs
    }
    if weak := {name: value for name, value in found.items() if value < _LEAST_F}:
        finding = f"for {listing(list(weak))}: the first-stage F is {min(weak.values()):.3g}"
    elif len(found) > 1 and (joint := _least_f(stages, df)) < _LEAST_F:
        finding = f"for a combination of {listing(list(found))}: its first-stage F is {joint:.3g}"
    else:
        return []
    return [UserWarning(f"The instruments are weak {finding}, below {_LEAST_F}. {_WEAK}")]


def _least_f(stages: Stages, df: float) -> float:
    """Cragg and Donald's statistic, over the instruments that the other columns leave spare."""
    upper = np.linalg.qr(stages.excluded.T @ stages.columns[:, stages.endogenous], mode="r")
    noise = np.linalg.norm(solve_triangular(upper, stages.first_residuals.T, trans="T"), 2)
    return _f(1.0, len(stages.instruments) - len(stages.endogenous) + 1, float(noise) ** 2, df)


def _f(explained: float, count: int, rss: float, df: float) -> float:
    if df <= 0 or not (explained or rss):
        return math.nan
    return float(explained) / count / float(rss) * df if rss else math.inf
