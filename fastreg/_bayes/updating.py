"""From the stated prior to a first posterior, and from one posterior to the next."""

from __future__ import annotations

from typing import Any

from fastreg._bayes.diagnostics import warnings_of_alpha, warnings_of_bound, warnings_of_posterior
from fastreg._bayes.evidence import maximise_evidence
from fastreg._bayes.fitted import BayesianFit
from fastreg._bayes.laplace import PosteriorProblem, fit_laplace, refit_laplace, term_means
from fastreg._bayes.one_outcome import with_half_an_outcome
from fastreg._bayes.prior import carry_forward
from fastreg._bayes.stated_prior import DEFAULT_ALPHA, read_prior
from fastreg._bayes.variational import fit_variational, learn_variational
from fastreg._data import Layout
from fastreg._typing import Integers


def first_fit(
    problem: PosteriorProblem, layout: Layout, parameters: dict[str, Any]
) -> tuple[BayesianFit, Any, list[Warning]]:
    """The fit, its alpha as given or as learned, and its warnings."""
    basis, is_laplace = problem.basis, parameters["method"] == "laplace"
    learn = isinstance(parameters["alpha"], str) and parameters["alpha"] == "auto"
    alpha, warnings = DEFAULT_ALPHA if learn else parameters["alpha"], []
    stated = read_prior(layout, alpha, parameters["prior_mean"], parameters["intercept_alpha"])
    prior, new_levels = stated.anchored(basis, term_means(problem)), stated.new_level_prior
    belief = prior.belief(basis)
    posterior = fit_laplace(problem, belief)
    if learn and basis.size > basis.intercept:
        search = maximise_evidence if is_laplace else learn_variational
        learned = search(problem, prior, posterior)
        posterior, alpha = learned.posterior, learned.alpha
        prior, new_levels = prior.with_alpha(alpha), new_levels.with_alpha(alpha)
        warnings = warnings_of_alpha(problem, learned, layout)
    elif not is_laplace:
        posterior = fit_variational(problem, belief, posterior.estimate)
    if is_laplace:
        belief = prior.belief(basis) if learn else belief
        posterior = with_half_an_outcome(problem, belief, posterior, prior.anchor)
    else:
        warnings += warnings_of_bound(problem.data)
    fit = BayesianFit.of(parameters, layout, posterior, prior, new_levels)
    return fit, alpha, warnings + warnings_of_posterior(posterior, layout)


def next_fit(
    problem: PosteriorProblem,
    layout: Layout,
    parameters: dict[str, Any],
    last: BayesianFit,
    positions: Integers,
    steps: float,
) -> tuple[BayesianFit, list[Warning]]:
    """The last posterior is the prior, after `steps` of forgetting. Its terms have `positions`."""
    prior = last.new_level_prior.widen(last.prior, layout, positions)
    estimate, retention = last.posterior.estimate, parameters["forgetting"] ** steps
    belief = carry_forward(estimate, last.prior, retention, prior, positions, problem.basis)
    posterior = refit_laplace(problem, belief, belief.penalty.centre)
    if parameters["method"] == "variational":
        posterior = fit_variational(problem, belief, posterior.estimate)
    else:
        posterior = with_half_an_outcome(problem, belief, posterior, prior.anchor)
    fit = BayesianFit.of(parameters, layout, posterior, prior, last.new_level_prior)
    return fit, warnings_of_posterior(posterior, layout)
