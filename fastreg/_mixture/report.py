"""What a fitted mixture tells of its search, and the notes of its summary."""

import numpy as np

from fastreg._mixture.finish import Optima
from fastreg._mixture.fitted import MixtureFit
from fastreg._typing import Array

_OPTIMUM = np.dtype([("log_likelihood", "f8"), ("count", "i8"), ("degenerate", "?")])


def optima_table(optima: Optima, log_constant: float) -> Array:
    rows = zip(optima.log_likelihood + log_constant, optima.counts, optima.degenerate, strict=True)
    return np.array(list(rows), dtype=_OPTIMUM)


def notes(fit: MixtureFit, optima: Array | None) -> list[str]:
    found = [] if optima is None else _search_notes(fit, optima)
    if uniform := fit.model.outliers:
        span = f"{uniform.low:.6g} to {uniform.high:.6g}"
        if fit.family.distribution.has_classes:
            span = "0 to a row's trials"
        elif fit.model.has_scale and fit.schema.has_offset:
            span += ", plus the offset"
        found.append(f"Outliers are taken to be uniform from {span}.")
    return found


def _search_notes(fit: MixtureFit, optima: Array) -> list[str]:
    if len(fit.coef) == 1 and not fit.model.outliers:
        return []
    if fit.parameters["init"] is not None:
        return ["The fit started from init, with no search, so a better optimum may exist."]
    if optima["count"][0] > 1:
        return []
    gaps = optima["log_likelihood"][0] - optima["log_likelihood"][1:]
    rival = (
        f" The next is {gaps[gaps > 0].min():.3g} lower in log-likelihood."
        if (gaps > 0).any()
        else ""
    )
    advice = "Raise n_init, or compare seeds."
    return [f"The best optimum was reached only once, so a better one may exist.{rival} {advice}"]
