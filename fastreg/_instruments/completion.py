"""Complete a two-stage fit with its covariance, its diagnostics and any absorbed effects."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastreg._absorb.fitted import for_raw_rows
from fastreg._absorb.within import Within
from fastreg._data import Basis, Dataset
from fastreg._engine import Engine
from fastreg._inference.meats import Scores, sum_meats
from fastreg._inference.sandwich import covariance_from_meat, small_sample_factor
from fastreg._instruments import diagnostics
from fastreg._instruments.fitted import IVFit
from fastreg._instruments.stages import Stages, weighted_residuals


def with_tests(
    engine: Engine, data: Dataset, stages: Stages, fit: IVFit, names: Sequence[str]
) -> tuple[IVFit, list[Warning]]:
    """With the covariance and the diagnostics. Robust ones share one pass."""
    cov_type, spare = fit.parameters["cov_type"], len(stages.instruments) - len(stages.endogenous)
    df_first = fit.df_resid - spare
    if len(stages.endogenous) and df_first <= 0:
        raise ValueError(
            f"The first stage has as many coefficients as the {fit.n_obs:,} observations, so it "
            "fits them exactly, and the estimates would be those of least squares. Use fewer "
            "instruments or terms."
        )
    first = diagnostics.classical_first_stages(stages, df_first)
    if cov_type != "nonrobust":
        coef, inverses = (
            stages.residual_coef(),
            stages.inverses() if cov_type in ("HC2", "HC3") else [],
        )
        slopes = partial(weighted_residuals, engine, stages.basis, coef)
        scores = Scores(engine, stages.basis, len(coef), slopes, inverses)
        meat, *meats = sum_meats(scores, data, fit.parameters)
        meat = stages.model_meat(fit.factor, meat)
        fit = replace(fit, covariance=covariance_from_meat(fit, meat, fit.loss, fit.totals))
        df = fit.df if cov_type == "cluster" else df_first
        first = diagnostics.robust_first_stages(stages, meats, small_sample_factor(fit, spare), df)
    tests = {names[term]: test for term, test in zip(stages.endogenous, first, strict=True)}
    others = diagnostics.wu_hausman(stages, fit.df_resid), diagnostics.sargan(stages, fit.n_obs)
    fit = replace(fit, diagnostics=diagnostics.Diagnostics(tests, *others))
    return fit, diagnostics.weakness(stages, tests, df_first)


def with_effects(fit: IVFit, stages: Stages, within: Within) -> IVFit:
    """The fit that reads the user's rows. Only X's own dense columns are shifted."""
    stack, places = within.stack, fit.partition.stacked(within.stack.spans)[stages.model]
    combination = np.zeros((len(stack.shift), 1))
    combination[places, 0], combination[stack.spans["y"]] = -fit.solution.params, 1.0
    fit = for_raw_rows(fit, within, within.effects(combination))
    if fit.layout.degree > 1:  # so there are no instruments
        return fit
    shift = np.pad(stack.terms.shift, (0, len(stack.shift)))[places[: fit.layout.n_dense]]
    fit = replace(fit, basis=Basis(False, shift, n_sparse=len(places) - len(shift)))
    return replace(fit, solution=replace(fit.solution, estimate=fit.estimate))
