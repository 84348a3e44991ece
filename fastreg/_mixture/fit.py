"""Fit a mixture: coordinates, a search on a sample, and the maximum on all the rows."""

from dataclasses import dataclass, replace

import numpy as np

from fastreg._data import Basis, Dataset
from fastreg._engine import Engine
from fastreg._engine.progress import show_stage
from fastreg._families import Family, LocationScale
from fastreg._mixture.coordinates import coordinates, membership_model, resolution
from fastreg._mixture.finish import MixtureSolution, finish
from fastreg._mixture.levels import Levels
from fastreg._mixture.likelihood import Likelihood, group_inputs
from fastreg._mixture.membership import Constant
from fastreg._mixture.model import Mixture
from fastreg._mixture.outliers import Uniform
from fastreg._mixture.partitions import annealed_starts
from fastreg._mixture.runs import Runs, iterate
from fastreg._mixture.sample import SearchSample, draw_rows
from fastreg._mixture.search import Plan, Search
from fastreg._mixture.start import Start, working_params
from fastreg._solvers.conditioning import EPSILON
from fastreg._solvers.least_squares import net_response
from fastreg._typing import Floats, Integers

_SAMPLE_ROWS = 4096, 32768
_SAMPLE_VALUES = 1 << 19  # beyond which only the number of parameters enlarges the sample
_MOST_ROWS, _MOST_VALUES = 1 << 17, 1 << 21  # of the larger sample, which a hard search draws
_MOST_GROWTH = 1.3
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
        show_stage(engine.progress, "start")
        params = _pooled(whole, sample, centre)
        if options.start is not None:
            alike = np.repeat(params, options.n_components, axis=1)
            params = working_params(options.start, data, whole, sample, alike)
        elif options.n_components + options.outliers > 1:
            return _search(data, whole, sample, params, options)
        return finish(whole, sample, Runs.at(params), options.max_iter, options.tol)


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
        line[:1] = middle = float(np.median(y)) * basis.intercept
        # Medians, so that one outlying y does not raise the floor.
        size = float(np.median(np.abs(y)) or np.abs(y).mean())
        typical = float(np.median(np.abs(y - middle)) or np.abs(y - middle).mean()) or size or 1.0
        offset = 0.0 if block.offset is None else float(np.median(np.abs(block.offset * 1.0)))
        rounding = EPSILON * (size + offset + 4 * typical)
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


def _search(
    data: Dataset, whole: Likelihood, sample: SearchSample, pooled: Floats, options: Options
) -> MixtureSolution:
    plan = Plan(
        sample, pooled, options.n_components, options.n_starts, options.max_iter, options.rng
    )
    runs, is_clear = plan.first_runs()
    if is_clear and sample.block.n_rows > plan.first_rows:
        runs = runs[:1]
    if is_clear and (options.n_components == 1 or not len(Levels.of(sample, options.rng))):
        refined = runs
        if sample.block.n_rows > plan.first_rows:
            refined = plan.race(sample).iterate(runs.restarted(), 4)
        fit = finish(whole, sample, refined, options.max_iter, options.tol)
        # Rows of a kind that the starts did not see show as a sigma that has grown.
        reached = fit.optimum.point.params
        growth = whole.model.split(reached)[1] / whole.model.split(runs.params[:1])[1]
        if options.n_components == 1 or (growth.max() < _MOST_GROWTH and not fit.flaws.any()):
            return fit
        runs = Runs.at(reached, runs.n_starts[:1])
    width = max(sample.block.dense.n_columns + 2, options.n_components)
    n_rows = min(_MOST_ROWS, _MOST_VALUES // width)
    if sample.share < 1 and n_rows > sample.block.n_rows:
        block = draw_rows(whole.engine, data, n_rows)
        sample = SearchSample.of(replace(whole, model=sample.model), block, data.totals.n_rows)
    runs, untried = Search(plan, sample, runs).run(), None
    if sample.share < 1:  # a sample of each group's rows can favour another partition
        untried = annealed_starts(replace(whole, model=sample.model), runs[:1], 3, options.rng)
    return finish(whole, sample, runs, options.max_iter, options.tol, untried)
