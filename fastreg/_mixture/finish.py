"""Take the search's best run to its maximum on all the rows, and list the other optima."""

from dataclasses import dataclass, replace

import numpy as np

from fastreg._engine.progress import show_stage
from fastreg._mixture.climb import Optimum, converge
from fastreg._mixture.information import observed_information
from fastreg._mixture.likelihood import Likelihood
from fastreg._mixture.model import Mixture
from fastreg._mixture.race import SAME, Race
from fastreg._mixture.runs import Runs
from fastreg._mixture.sample import SearchSample
from fastreg._typing import Floats, Integers, Mask

_CLOSE = 30.0  # a gap on the largest sample that all the rows may reverse
_MOST_TRIED = 3


@dataclass(frozen=True, eq=False)
class Optima:
    """The distinct optima that were reached on all the rows, in the order of their ranking.

    The first is the fit's. A later one is higher only if it has a collapsed or chance component.
    """

    log_likelihood: Floats  # without `Totals.log_constant`
    counts: Integers  # how many random starts ended there; 1 if only a move did
    degenerate: Mask


@dataclass(frozen=True, eq=False)
class MixtureSolution:
    model: Mixture
    optimum: Optimum
    flaws: Integers  # what `SearchSample.degenerate` says of each component
    merit: float  # the log-likelihood, less `SearchSample.narrowness_penalty`
    optima: Optima

    @property
    def n_agreeing(self) -> int:
        return int(self.optima.counts[0])


def finish(
    whole: Likelihood,
    sample: SearchSample,
    runs: Runs,
    max_iter: int,
    tol: float,
    untried: Runs | None = None,
) -> MixtureSolution:
    """Converge from the first of the sample's runs; and from the next, if that one collapses.

    `untried` are further starts, which only all the rows can judge.
    """
    show_stage(whole.engine.progress, None)
    if len(runs) == 1 and not untried:
        return _converged(whole, sample, runs, max_iter, tol)
    race = Race(sample, max_iter)
    if sample.share < 1:
        runs = runs[race.gaps(runs, runs) < _CLOSE][:_MOST_TRIED]
        runs = Runs.joined(runs, untried) if untried else runs
        race = Race(sample, max_iter, replace(whole, model=sample.model))
        runs = race.pursue(runs.restarted(), 60, runs[:0]) if len(runs) > 1 else runs
    fits = [_converged(whole, sample, runs[:1], max_iter, tol)]
    if len(runs) == 1:
        return fits[0]
    flaws = sample.degenerate(runs.params, runs.counts, race.whole).max(axis=1)
    for index in range(1, min(len(runs), _MOST_TRIED)):
        if flaws[index] >= min(fit.flaws.max() for fit in fits):
            break
        fits.append(_converged(whole, sample, runs[index : index + 1], max_iter, tol))
    values, n_fits = runs.log_likelihood.copy(), len(fits)
    values[:n_fits] = [fit.optimum.log_likelihood for fit in fits]
    flaws[:n_fits] = [fit.flaws.max() for fit in fits]
    best = min(range(n_fits), key=lambda index: (flaws[index], -fits[index].merit))
    is_other = np.abs(values - values[best]) > SAME * whole.row_weight
    listed = np.append(best, np.flatnonzero(is_other & ~race.is_moving(runs)))
    optima = Optima(values[listed], np.maximum(runs.n_starts[listed], 1), flaws[listed] > 0)
    return replace(fits[best], optima=optima)


def _converged(
    whole: Likelihood, sample: SearchSample, run: Runs, max_iter: int, tol: float
) -> MixtureSolution:
    model = replace(whole.model, floor=_floors(whole.model, sample, run.params))
    estimated = None
    if sample.share < 1:
        part = replace(sample.likelihood, model=model, engine=whole.engine.unwatched())
        estimated = observed_information(part, run.params, part.moments(run.params))
        scale = (whole.weight / part.weight) ** 0.5  # to the information of all the rows
        estimated = replace(estimated, directions=estimated.directions / scale)
    likelihood = replace(whole, model=model)
    optimum = converge(likelihood, run.params, estimated, max_iter=max_iter, tol=tol)
    params, counts = optimum.point.params, optimum.point.moments.counts
    flaws = sample.degenerate(params, counts, likelihood)[0]
    merit = optimum.point.log_likelihood - sample.narrowness_penalty(params, counts)[0]
    values = np.array([optimum.log_likelihood])
    optima = Optima(values, np.maximum(run.n_starts, 1), flaws.any(keepdims=True))
    return MixtureSolution(model, optimum, flaws, merit, optima)


def _floors(model: Mixture, sample: SearchSample, params: Floats) -> Floats:
    """Only a tight component that has its rows to itself may be tighter than y is rounded."""
    if model.equal_variance or not model.has_scale:
        return model.floor
    responsibilities = sample.posterior(params)[0]
    alone = np.square(responsibilities).sum(axis=1) > 0.7 * responsibilities.sum(axis=1)
    tight = model.split(params[0])[1] < 1.5 * sample.model.floor
    return np.where(alone & tight, model.floor, sample.model.floor)
