"""From the stated prior to a first posterior, and on to the next, each with its warnings."""

from typing import Any

from fastreg._bayes.evidence import Learned, maximise_evidence, overruled
from fastreg._bayes.few_rows import FewRows
from fastreg._bayes.fitted import BayesianFit
from fastreg._bayes.laplace import (
    Posterior,
    PosteriorProblem,
    fit_laplace,
    refit_laplace,
    term_means,
    with_half_an_outcome,
)
from fastreg._bayes.prior import carry_forward, is_learned, stated_prior
from fastreg._bayes.variational import fit_variational, learn_variational
from fastreg._data import Dataset, Layout
from fastreg._inference.names import listing
from fastreg._typing import Integers, Mask
from fastreg.exceptions import ConvergenceWarning, RankWarning


def first_fit(
    problem: PosteriorProblem, parameters: dict[str, Any]
) -> tuple[BayesianFit, Any, list[Warning]]:
    """The fit, its alpha as given or as learned, and its warnings."""
    layout, basis, is_laplace = problem.layout, problem.basis, parameters["method"] == "laplace"
    learn, warnings = is_learned(parameters), []
    prior, new_levels, alpha = stated_prior(layout, parameters)
    prior = prior.anchored(basis, term_means(problem))
    belief = prior.belief(basis)
    posterior = fit_laplace(problem, belief)
    if learn and basis.size > basis.intercept:
        search = maximise_evidence if is_laplace else learn_variational
        learned = search(problem, prior, posterior)
        posterior, alpha = learned.posterior, learned.alpha
        prior, new_levels = prior.with_alpha(alpha), new_levels.with_alpha(alpha)
        warnings = _warnings_of_alpha(problem, learned)
    elif not is_laplace:
        posterior = fit_variational(problem, belief, posterior.estimate)
    if is_laplace:
        belief = prior.belief(basis) if learn else belief
        posterior = with_half_an_outcome(problem, belief, posterior, prior.anchor)
    else:
        warnings += _warnings_of_bound(problem.data)
    fit = BayesianFit.of(parameters, layout, posterior, prior, new_levels)
    return fit, alpha, warnings + warnings_of_posterior(posterior, layout)


def next_fit(
    problem: PosteriorProblem,
    parameters: dict[str, Any],
    last: BayesianFit,
    positions: Integers,
    steps: float,
) -> tuple[BayesianFit, list[Warning]]:
    """The last posterior is the prior, after `steps` of forgetting. Its terms have `positions`."""
    new_levels = last.new_level_prior
    prior = new_levels.widen(last.prior, problem.layout, positions)
    estimate, retention = last.posterior.estimate, parameters["forgetting"] ** steps
    is_laplace = parameters["method"] == "laplace"
    few = FewRows.of(problem, last, prior, positions) if is_laplace and retention == 1 else None
    if not (posterior := few and few.logistic(problem, prior.anchor)):
        belief = carry_forward(estimate, last.prior, retention, prior, positions, problem.basis)
        posterior = refit_laplace(problem, belief, belief.penalty.centre)
        if is_laplace:
            posterior = with_half_an_outcome(problem, belief, posterior, prior.anchor)
        else:
            posterior = fit_variational(problem, belief, posterior.estimate)
    fit = BayesianFit.of(parameters, problem.layout, posterior, prior, new_levels)
    return fit, warnings_of_posterior(posterior, problem.layout)


def warnings_of_posterior(posterior: Posterior, layout: Layout) -> list[Warning]:
    notes: list[Warning] = []
    if not posterior.of_few_rows and (lost := posterior.lost_in_rounding()).any():
        message = (
            "These columns are collinear, and so large beside their prior that rounding decides "
            f"the posterior: {_names(lost, layout)}. Centre, rescale or drop them, or raise alpha."
        )
        notes.append(RankWarning(message))
    return notes + [unconverged(posterior.n_iter)] * (not posterior.converged)


def unconverged(n_iter: int) -> ConvergenceWarning:
    cause = f"The fit did not converge in {n_iter} iterations"
    return ConvergenceWarning(f"{cause}. Raise max_iter, tol or alpha.")


def unbounded_alpha(alpha: float) -> ConvergenceWarning:
    return ConvergenceWarning(
        "These rows show no effect of any column, so the evidence sets no upper limit to alpha. It "
        f"was left at {alpha:.3g}, which later updates keep, however much it holds them back. Set "
        "alpha to a number, or begin with more rows."
    )


def _warnings_of_alpha(problem: PosteriorProblem, learned: Learned) -> list[Warning]:
    if (held := overruled(problem, learned)).any():
        message = (
            f"The learned alpha, {learned.alpha:.3g}, holds these coefficients near their prior "
            f"mean, although the rows show an effect: {_names(held, problem.layout)}. One alpha "
            "cannot suit them and the other columns too. Put the columns on similar scales, or "
            "give alpha by column."
        )
        return [ConvergenceWarning(message)]
    return [unbounded_alpha(learned.alpha)] * learned.unbounded


def _warnings_of_bound(first: Dataset) -> list[Warning]:
    """With one outcome the bound puts the intercept far in its prior's tail, and is sure of it."""
    totals, is_counted = first.totals, first.schema.classes is None
    is_mixed = 0 < totals.response < totals.trials if is_counted else totals.class_weights.all()
    if is_mixed or not first.schema.intercept:
        return []
    message = (
        "The first rows all have the same outcome, so the variational posterior is far too sure "
        'of it, and updates will barely move it. Use method="laplace", or begin with more rows.'
    )
    return [ConvergenceWarning(message)]


def _names(terms: Mask, layout: Layout) -> str:
    return listing(layout.names()[layout.to_public(terms)].tolist())
