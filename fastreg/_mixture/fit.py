"""Fit a mixture: coordinates, a search on a sample, and the maximum on all the rows."""

from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Basis, Dataset
from fastreg._engine import Engine
from fastreg._families import Family, LocationScale
from fastreg._mixture.climb import Optimum, Runs, converge, iterate
from fastreg._mixture.coordinates import coordinates, membership_model, resolution
from fastreg._mixture.information import observed_information
from fastreg._mixture.likelihood import Likelihood, group_inputs
from fastreg._mixture.membership import Constant
from fastreg._mixture.model import Mixture
from fastreg._mixture.outliers import Uniform
from fastreg._mixture.sample import SearchSample, draw_rows
from fastreg._mixture.search import CLOSE, MultiStart, gaps_to_best
from fastreg._mixture.start import Start, read_start, working_params
from fastreg._solvers.conditioning import EPSILON
from fastreg._solvers.least_squares import net_response
from fastreg._typing import Floats, Integers, Mask

__all__ = ["MixtureSolution", "Optima", "Options", "fit_mixture", "read_start"]

_SAMPLE_ROWS = 4096, 32768
_SAMPLE_VALUES = 1 << 19  # beyond which only the number of parameters enlarges the sample
_STARTS_PER_COMPONENT = 12
_FLOOR = 1e-12  # of y's spread


@dataclass(frozen=True, eq=False)
class Options:
    n_components: int
    family: Family
    equal_variance: bool
    membership: str
    n_starts: int | None
    start: Start | None
    max_iter: int
    tol: float
    rng: np.random.Generator
    outliers: bool = False


@dataclass(frozen=True, eq=False)
class Optima:
    """The distinct optima that were reached on all the rows, in the order of their ranking.

    The first is the fit's. A later one is higher only if it has a collapsed or chance component.
    """

    log_likelihood: Floats  # without `Totals.log_constant`
    counts: Integers  # how many runs ended there
    degenerate: Mask


@dataclass(frozen=True, eq=False)
class MixtureSolution:
    model: Mixture
    optimum: Optimum
    flaws: Integers  # what `SearchSample.degenerate` says of each component
    merit: float  # the log-likelihood, less `SearchSample.narrowness_penalty`
    n_agreeing: int
    optima: Optima


def fit_mixture(
    engine: Engine, data: Dataset, basis: Basis, order: Integers | None, options: Options
) -> MixtureSolution:
    # Poor starts may overflow, and then rank last.
    with np.errstate(all="ignore"):
        whole, sample, centre = _prepare(engine, data, basis, order, options)
        # The search must not take ties in a rounded y for a tight component.
        if whole.model.has_scale:
            floor = np.maximum(whole.model.floor, resolution(net_response(sample.block)))
            sample = sample.with_model(replace(whole.model, floor=floor))
        pooled = _pooled(whole, sample, centre)
        if options.start is None:
            runs, n_agreeing = _search(sample, pooled, options)
        else:
            alike = np.repeat(pooled, options.n_components, axis=1)
            runs, n_agreeing = Runs.at(working_params(options.start, data, whole, sample, alike)), 1
        return _finish(whole, sample, runs, n_agreeing, options)


def _prepare(
    engine: Engine, data: Dataset, basis: Basis, order: Integers | None, options: Options
) -> tuple[Likelihood, SearchSample, Floats]:
    """The likelihood of all the rows, a sample of them, and a flat line through its middle."""
    totals = data.totals
    basis, active, products = coordinates(engine, data, basis, order)
    mean_square = np.where(active, products.diagonal(), 1.0)
    n_rows = min(np.clip(totals.n_rows // 64, *_SAMPLE_ROWS), _SAMPLE_VALUES // (basis.n_dense + 1))
    block = draw_rows(engine, data, int(max(n_rows, 80 * options.n_components * basis.size)))

    line, spread, floor, rounding = np.zeros(basis.size), 1.0, 0.0, 0.0
    if isinstance(options.family.distribution, LocationScale):
        y = net_response(block)
        line[:1] = middle = np.median(y) * basis.intercept
        # Medians, so that one outlying y does not raise the floor.
        size = float(np.median(np.abs(y)) or np.abs(y).mean())
        typical = float(np.median(np.abs(y - middle)) or np.abs(y - middle).mean()) or size or 1.0
        rounding = EPSILON * (size + 4 * typical)
        floor = max(_FLOOR * typical, 8 * rounding)
        spread = max(float(np.sqrt(np.square(y - middle).mean())), typical)
    membership = membership_model(options.membership, engine, data, block)
    form = options.family, options.equal_variance, membership
    outliers = Uniform.of(engine, data, options.family.distribution) if options.outliers else None
    if outliers:
        middle, spread = outliers.robust_start(block, options.family)
        line[:1] = middle * basis.intercept
    model = Mixture(*form, basis, active, mean_square, np.array([floor]), rounding, outliers)
    n_groups = totals.n_keys.get("group")
    inputs = group_inputs(engine, data.source, model, *n_groups) if n_groups else None
    n_masked = data.source.n_rows - totals.n_rows
    whole = Likelihood(engine, data.source, model, totals.weight, inputs, n_masked)
    centre = model.join(basis.rotate(line), np.array(spread), np.zeros(1))[None, None]
    return whole, SearchSample.of(whole, block, totals.n_rows), centre


def _pooled(whole: Likelihood, sample: SearchSample, centre: Floats) -> Floats:
    """The fit of one component, which gives each start what its few rows leave undetermined."""
    model, plain = sample.model, replace(sample.model, membership=Constant())
    stages = [(sample.likelihood, 100)]
    if model.basis.n_sparse and sample.share < 1:  # the sample may have missed a level
        stages.append((whole, 2 if model.family.is_linear else 6))
    for likelihood, n_iter in stages:
        one = replace(likelihood, model=plain, group_inputs=None)
        centre = iterate(one, Runs.at(centre), n_iter).params
    coef, sigma, _ = plain.split(centre)
    return model.join(coef, sigma, model.membership.neutral()[None, None])


def _search(sample: SearchSample, pooled: Floats, options: Options) -> tuple[Runs, int]:
    n_components = options.n_components
    if n_components + options.outliers == 1:
        return Runs.at(pooled), 1
    # Where the sample is all there is, nothing corrects its choice, and iterations are cheap.
    effort = 2 if sample.share == 1 and sample.block.n_rows <= 1024 else 1
    n_starts = options.n_starts or _STARTS_PER_COMPONENT * (n_components + 2 * (effort - 1))
    search = MultiStart(pooled, n_components, n_starts, effort, options.max_iter, options.rng)
    return search.run(sample)


def _finish(
    whole: Likelihood, sample: SearchSample, runs: Runs, n_agreeing: int, options: Options
) -> MixtureSolution:
    """Converge from the best start; and from others, if they are close or it ends in a spike."""
    flaws = sample.degenerate(runs.params, runs.counts).max(axis=1)
    fits: list[MixtureSolution] = []
    for index, params in enumerate(runs.params[:, None]):
        least = min((fit.flaws.max() for fit in fits), default=3)
        gap_to_best = gaps_to_best(sample, runs)[index]
        if flaws[index] >= least and (flaws[index] > least or index >= 3 or gap_to_best > CLOSE):
            continue
        model = replace(whole.model, floor=_floors(whole.model, sample, params))
        estimated = None
        if sample.share < 1:
            part = sample.with_model(model).likelihood
            estimated = observed_information(part, params, part.moments(params))
            scale = (whole.weight / part.weight) ** 0.5  # to the information of all the rows
            estimated = replace(estimated, directions=estimated.directions / scale)
        likelihood = replace(whole, model=model)
        optimum = converge(
            likelihood, params, estimated, max_iter=options.max_iter, tol=options.tol
        )
        params, counts = optimum.point.params, optimum.point.moments.counts
        found = sample.degenerate(params, counts, of_all=True)[0]
        merit = optimum.point.log_likelihood - sample.narrowness_penalty(params, counts)[0]
        alone = Optima(np.array([optimum.log_likelihood]), np.ones(1, int), found.any()[None])
        fits.append(MixtureSolution(model, optimum, found, merit, 1, alone))
    first, fits = fits[0], sorted(fits, key=lambda fit: (fit.flaws.max(), -fit.merit))
    best, same = fits[0], 0.01 * sample.likelihood.row_weight
    values = np.array([fit.optimum.log_likelihood for fit in fits])
    kinds, counts = np.unique((abs(values - values[:, None]) < same).argmax(1), return_counts=True)
    if abs(best.merit - first.merit) < same:
        counts[0] = max(counts[0], n_agreeing)
    optima = Optima(values[kinds], counts, np.array([fits[k].flaws.any() for k in kinds]))
    return replace(best, n_agreeing=int(counts[0]), optima=optima)


def _floors(model: Mixture, sample: SearchSample, params: Floats) -> Floats:
    """Only a tight component that has its rows to itself may be tighter than y is rounded."""
    if model.equal_variance or not model.has_scale:
        return model.floor
    responsibilities = sample.posterior(params)[0][0]
    alone = np.square(responsibilities).sum(axis=1) > 0.7 * responsibilities.sum(axis=1)
    tight = model.split(params[0])[1] < 1.5 * sample.model.floor
    return np.where(alone & tight, model.floor, sample.model.floor)
