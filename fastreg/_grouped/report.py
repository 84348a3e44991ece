"""The one warning about all the groups that need one."""

from typing import Any

import numpy as np

from fastreg._grouped.fitted import GroupedFit, Status
from fastreg._typing import Mask
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

_MOST_NAMED = 5
# Why a group has no fit, and the warning's category.
FAILURES: dict[int, tuple[str, type[Warning]]] = {
    Status.NO_MEAN: (
        "y has one class, is all zero, or has a mean that the link cannot reach",
        SeparationWarning,
    ),
    Status.SEPARATED: (
        "some outcomes are predicted perfectly, so there is no finite estimate unless alpha is "
        "above 0",
        SeparationWarning,
    ),
    Status.OUT_OF_RANGE: ("the link cannot keep every mean in range", ConvergenceWarning),
    Status.UNRESOLVED: ("the columns are too nearly collinear to tell their rank", RankWarning),
}


def warning_of(fit: GroupedFit, understated: Mask, absent: list[Any]) -> Warning | None:
    """Its category is that of the gravest cause."""
    findings = [
        (fit.status == status, f"cannot be fitted, and get NaN, as {cause}", category)
        for status, (cause, category) in FAILURES.items()
    ]
    stopped = "did not converge: raise max_iter or tol"
    findings.append((fit.status == Status.STOPPED, stopped, ConvergenceWarning))
    if not fit.parameters["alpha"]:  # under which a level that is absent has a true 0
        left_out = (
            "lack a level, or have columns that are constant or combinations of earlier ones. "
            "Those were left out, with coefficient 0 and standard error NaN"
        )
        findings.append((fit.left_out.any(axis=1), left_out, RankWarning))
        lacks_errors = np.isnan(fit.dispersion() if fit.meat is None else fit.meat[:, 0, 0])
        no_errors = "have too few rows or clusters for standard errors"
        if fit.parameters["cov_type"] in ("HC2", "HC3"):
            no_errors += ", or a row of leverage 1"
        findings.append((lacks_errors & fit.is_fitted, no_errors, RankWarning))
    missed = (
        "have estimates that rest on one row or cluster, whose robust errors are too small or are "
        "withheld"
    )
    findings.append((understated, missed, UserWarning))
    if fit.theta is not None:
        poisson = "show no overdispersion, so their theta is infinite and their fit the Poisson one"
        findings.append((np.isinf(fit.theta) & fit.is_fitted, poisson, UserWarning))
    if not ((found := [finding for finding in findings if finding[0].any()]) or absent):
        return None
    keys, sentences = fit.groups.keys(), []
    for mask, text, _ in found:
        sentences.append(f"{mask.sum():,} of {len(keys):,} groups ({_first(keys[mask])}) {text}.")
    if absent:
        sentences.append(
            f"{len(absent):,} group(s) ({_first(absent)}) have only rows that are dropped or have "
            "no weight, and are left out of the results."
        )
    return (found[0][2] if found else UserWarning)(" ".join(sentences))


def _first(keys: Any) -> str:
    names = (
        str(key)
        if isinstance(key, np.datetime64 | np.timedelta64)
        else repr(key.item() if isinstance(key, np.generic) else key)
        for key in keys[:_MOST_NAMED]
    )
    return ", ".join(names) + ", ..." * (len(keys) > _MOST_NAMED)
