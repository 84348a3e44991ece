"""What the linear, logistic and Poisson models share: a penalty, aliasing and a covariance."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Basis, Dataset, Layout
from fastreg._engine import Engine, passes
from fastreg._families import Distribution, Family
from fastreg._inference.dispersion import overdispersion
from fastreg._inference.names import listing
from fastreg._inference.null_space import NullSpace, null_space_of_rows
from fastreg._models.aliasing import dependent_names, rank_warning
from fastreg._models.covariance import errors
from fastreg._models.effects import Effects
from fastreg._models.parameters import check_integer, check_matrix_size, check_number
from fastreg._solvers.coordinates import with_origin_advice
from fastreg._solvers.estimate import Estimate
from fastreg._solvers.glm import GlmFit, fit_glm, null_loss
from fastreg._solvers.penalty import Penalty
from fastreg._typing import Floats, Mask
from fastreg.exceptions import ConvergenceWarning, SeparationWarning

_TYPICAL_PASSES = 6
_PENALISED = (
    "A penalty biases the coefficients, so a fit with alpha above 0 has no standard errors or "
    "tests. Set alpha=0 to have them."
)


@dataclass(kw_only=True, repr=False, eq=False)
class Frequentist(Effects):
    """A maximum-likelihood fit, which has standard errors unless it is penalised."""

    alpha: float = 0.0

    def _check_covariance(self, cluster: Any) -> None:
        check_number("alpha", self.alpha)
        super()._check_covariance(cluster)
        if self.alpha and self.cov_type != "nonrobust":
            raise ValueError(f'cov_type="{self.cov_type}" cannot be used here. {_PENALISED}')

    def _why_no_inference(self) -> str | None:
        return _PENALISED if self._settings["alpha"] else None

    def _read_checked(
        self, X: Any, y: Any, distribution: Distribution, cluster: Any = None, **arguments: Any
    ) -> tuple[Dataset, Layout]:
        self._check_covariance(cluster)
        data, layout = self._read(
            X, y, distribution, all_levels=self.alpha > 0, cluster=cluster, **arguments
        )
        self._check_rows(data)
        return data, layout

    def _is_penalised(self) -> bool:
        return self.alpha > 0

    def _ridge(self, basis: Basis) -> Penalty | None:
        return Penalty.ridge(basis, self.alpha) if self.alpha else None

    def _estimate_attributes(
        self,
        data: Dataset,
        layout: Layout,
        engine: Engine,
        estimate: Estimate,
        family: Family,
        classical: Callable[[], Floats],
        separated: Mask,
        null_space: Callable[[], NullSpace],
    ) -> tuple[dict[str, Any], list[Warning]]:
        """`classical` and `null_space` give those, in working coordinates, if they are wanted."""
        attributes = self._shared_attributes(data, layout, engine, estimate.basis, estimate.coef)
        aliased = attributes["param_names_"][~layout.to_public(estimate.active)].tolist()
        attributes |= {
            "_family": family,
            "_totals": data.totals,
            "aliased_": aliased,
            "n_obs_": self._count(data.totals),
        }
        notes: list[Warning] = []
        if aliased:
            dependent = []
            if not self.alpha:
                space = null_space()
                attributes["_null_space"] = tuple(space)
                dependent = dependent_names(layout, estimate.basis, space)
            notes.append(rank_warning(aliased, dependent))
        notes = with_origin_advice(notes, data, estimate, self._is_penalised())
        if not self.alpha:
            covariance = self._robust(engine, data, estimate, family, separated) or classical()
            found, found_warnings = errors(layout, estimate, covariance, separated, data.totals)
            attributes |= found | {"_separated": separated}
            notes += found_warnings
        return attributes, notes

    def _statistics(self, *names: str) -> dict[str, Any]:
        """For the summary: the named attributes, then the likelihood's, then the covariance."""
        alpha = self._settings["alpha"]
        names += () if alpha else ("df_resid", "log_likelihood", "aic", "bic")
        statistics = {name: getattr(self, f"{name}_") for name in names}
        if self._totals.weighted:
            statistics["weight_kind"] = self._settings["weight_kind"]
        return statistics | ({"alpha": alpha} if alpha else self._covariance_statistics())


def information_criteria(
    log_likelihood: float, n_parameters: int, n_obs: float
) -> dict[str, float]:
    return {
        "log_likelihood_": log_likelihood,
        "aic_": 2 * n_parameters - 2 * log_likelihood,
        "bic_": math.log(n_obs) * n_parameters - 2 * log_likelihood,
    }


@dataclass(kw_only=True, repr=False, eq=False)
class GeneralisedLinear(Frequentist):
    """A fit by Newton's method."""

    max_iter: int = 100
    tol: float = 1e-8

    def _separation_remedy(self, family: Family) -> str:
        return "Set alpha above 0"

    def _fit_statistics(self) -> dict[str, Any]:
        iterations = {"n_iter": int(np.ravel(self.n_iter_)[0]), "converged": self.converged_}
        return self._statistics("deviance", "null_deviance") | iterations

    def _covariance_notes(self) -> list[str]:
        notes = super()._covariance_notes()
        if not (dispersion := vars(self).get("_overdispersion")):
            return notes
        note = f"There is overdispersion: y has about {dispersion:,.1f} times the model's variance"
        if self._settings["cov_type"] != "nonrobust":
            return [*notes, f"{note}. The robust errors allow for it, but AIC and BIC do not."]
        without = ", without firth" if self._settings.get("firth") else ""
        remedy = f'Use cov_type="HC1", or "cluster" where rows are grouped{without}.'
        return [*notes, f"{note}, so the standard errors and p-values are too small. {remedy}"]

    def _solve(
        self, engine: Engine, data: Dataset, layout: Layout, basis: Basis, family: Family
    ) -> GlmFit:
        return fit_glm(
            engine,
            data,
            basis,
            family,
            self._ridge(basis),
            layout.order,
            max_iter=self.max_iter,
            tol=self.tol,
        )

    def _fit_family(
        self, data: Dataset, layout: Layout, family: Family, n_outputs: int = 1
    ) -> tuple[dict[str, Any], list[Warning]]:
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)
        basis, _ = self._shifted_basis(data)
        check_matrix_size(n_outputs * basis.size)
        work = _TYPICAL_PASSES * data.source.n_rows * passes.row_work(basis, n_outputs)
        with self._running(work, n_outputs * basis.size) as engine:
            fit = self._solve(engine, data, layout, basis, family)
            estimate, totals = fit.estimate, data.totals
            space = partial(
                null_space_of_rows,
                engine,
                data.source,
                estimate.basis,
                estimate.active,
                totals.trials,
            )
            attributes, notes = self._estimate_attributes(
                data,
                layout,
                engine,
                estimate,
                family,
                estimate.factor.inverse,
                fit.separated,
                space,
            )
            null = null_loss(engine, data, family)

        params = layout.to_public(estimate.raw())
        separated = attributes["param_names_"][layout.to_public(fit.separated).any(axis=0)].tolist()
        attributes |= {
            "_estimate": estimate,
            "_loss": fit.loss,
            "params_": params[0] if n_outputs == 1 else params,
            "separated_": separated,
            "n_iter_": fit.n_iter,
            "converged_": fit.converged,
            "deviance_": max(2 * (totals.saturated + fit.loss), 0.0),
            "null_deviance_": max(2 * (totals.saturated + null), 0.0),
        }
        if not self.alpha:
            n_obs = attributes["n_obs_"]
            attributes["df_resid_"] = n_obs - estimate.rank
            attributes |= information_criteria(totals.log_constant - fit.loss, estimate.rank, n_obs)
            if (fit.converged or separated) and not data.schema.has_labels:
                deviance, frequency = attributes["deviance_"], self.weight_kind == "frequency"
                attributes["_overdispersion"] = overdispersion(
                    data, estimate, family, deviance, frequency
                )
        if separated:
            notes.append(
                SeparationWarning(
                    f"Some outcomes are predicted perfectly, so {listing(separated)} have no "
                    f"finite estimate and no standard error. {self._separation_remedy(family)}, or "
                    "merge or drop the columns or levels."
                )
            )
        elif not fit.converged:
            message = f"The fit did not converge in {fit.n_iter} iterations. Raise max_iter or tol."
            if not self.alpha:
                message += " Huge coefficients are a sign of separation, which alpha cures."
            if data.schema.has_offset:
                message += " Check that offset is a logarithm, and not the exposure itself."
            notes.append(ConvergenceWarning(message))
        return attributes, notes
