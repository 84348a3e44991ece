"""The warnings that a Bayesian fit can end with."""

from __future__ import annotations

from fastreg._bayes.evidence import Learned, overruled
from fastreg._bayes.laplace import Posterior, PosteriorProblem
from fastreg._data import Dataset, Layout
from fastreg._inference.names import listing
from fastreg._typing import Mask
from fastreg.exceptions import ConvergenceWarning, RankWarning


def warnings_of_posterior(posterior: Posterior, layout: Layout) -> list[Warning]:
    notes: list[Warning] = []
    if (lost := posterior.lost_in_rounding()).any():
        notes.append(
            RankWarning(
                "These columns are collinear, and so large beside their prior that rounding "
                f"decides the posterior: {_names(lost, layout)}. Centre, rescale or drop them, or "
                "raise alpha."
            )
        )
    if not posterior.converged:
        notes.append(
            ConvergenceWarning(
                f"The fit did not converge in {posterior.n_iter} iterations. Raise max_iter, tol "
                "or alpha."
            )
        )
    return notes


def warnings_of_alpha(problem: PosteriorProblem, learned: Learned, layout: Layout) -> list[Warning]:
    if (held := overruled(problem, learned)).any():
        message = (
            f"The learned alpha, {learned.alpha:.3g}, holds these coefficients near their prior "
            f"mean, although the rows show an effect: {_names(held, layout)}. One alpha cannot "
            "suit them and the other columns too. Put the columns on similar scales, or give "
            "alpha by column."
        )
    elif learned.unbounded:
        message = (
            "These rows show no effect of any column, so the evidence sets no upper limit to "
            f"alpha. It was left at {learned.alpha:.3g}, which later updates keep, however much it "
            "holds them back. Set alpha to a number, or begin with more rows."
        )
    else:
        return []
    return [ConvergenceWarning(message)]


def warnings_of_bound(first: Dataset) -> list[Warning]:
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
