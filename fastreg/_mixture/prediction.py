"""What a fitted mixture says of a block of rows: components, densities, means and draws."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastreg._data import Block, Dataset, NonFinite, Source
from fastreg._engine import Engine, Runtime, passes
from fastreg._inference.metrics import Sum
from fastreg._kernels.mixture import normalise
from fastreg._mixture.likelihood import Likelihood, group_inputs, row_posterior
from fastreg._mixture.membership import Local
from fastreg._mixture.model import Mixture
from fastreg._typing import Array, Floats

Answer = Callable[["MixturePredictor", Engine, Block], Array]


def check_grouping(is_local: bool, data: Dataset) -> None:
    if len(data.totals.n_keys.get("group", ())) > 1:
        raise ValueError("group must be one column. Combine several into one label.")
    if is_local and data.totals.n_keys:
        raise ValueError('group cannot be used with membership="local", which models single rows.')


@dataclass(frozen=True, eq=False)
class MixturePredictor:
    model: Mixture
    params: Floats
    # Each group's responsibilities, and its log-likelihood for each unit of its rows' weight.
    by_group: tuple[Floats, Floats] | None = None

    def row_work(self) -> float:
        return 300.0 * self.params.size

    def engine(self, runtime: Runtime, source: Source) -> AbstractContextManager[Engine]:
        return runtime.engine(source.n_rows * self.row_work() / 10)

    def of_source(self, runtime: Runtime, answer: Answer, source: Source) -> Array:
        work, keys = self.row_work(), self.by_group is not None
        with self.engine(runtime.quiet(), source) as engine:
            return engine.per_row(source, partial(answer, self, engine), row_work=work, keys=keys)

    def of(self, engine: Engine, block: Block) -> tuple[Floats, Floats]:
        """The responsibilities (n_components, n_rows), and each row's log density."""
        _check_counts(self.model, block)
        if self.by_group is not None and block.keys:
            groups = block.keys["group"][0]
            responsibilities, log_density = (table[..., groups] for table in self.by_group)
        else:
            both = row_posterior(engine, self.model, self.params, block)
            responsibilities, log_density = both[0][0], both[1][0] + _constants(self.model, block)
        if np.isnan(log_density).any():
            raise NonFinite
        if block.y is None:  # nothing else has looked at X
            self._linear_predictors(engine, block)
        return responsibilities, log_density

    def _linear_predictors(self, engine: Engine, block: Block) -> Floats:
        coef = self.model.split(self.params[0])[0]
        return passes.finite_projection(engine, block, self.model.basis, coef)[0]

    def means(self, engine: Engine, block: Block) -> Floats:
        """Each component's mean of y, shape (n_rows, n_components)."""
        eta = self._linear_predictors(engine, block)
        with np.errstate(over="ignore"):  # a rate may be infinite
            return self.model.family.link.mean(eta).T

    def responsibilities(self, engine: Engine, block: Block) -> Array:
        return self.of(engine, block)[0].T

    def likeliest(self, engine: Engine, block: Block) -> Array:
        return np.asarray(self.of(engine, block)[0].argmax(axis=0))

    def log_density(self, engine: Engine, block: Block) -> Array:
        self.require_y(block.y is not None)
        return self.of(engine, block)[1]

    def require_y(self, has_y: bool) -> None:
        if not has_y and not isinstance(self.model.membership, Local):
            raise ValueError("The density is that of y, so score or log_density needs y.")

    def mean(self, engine: Engine, block: Block) -> Array:
        membership, gate = self.model.membership, self.model.split(self.params[0])[2]
        with np.errstate(all="ignore"):
            prior = membership.log_prior(gate, membership.inputs(block))
            if np.isnan(normalise(prior)).any():
                raise NonFinite
        return np.asarray((prior * np.where(prior > 0, self.means(engine, block).T, 0)).sum(axis=0))

    def draw(
        self, engine: Engine, block: Block, uniform: Floats, rng: np.random.Generator
    ) -> Array:
        """A y for each row, from the component that its `uniform` number picks."""
        model, block = self.model, replace(block, y=None)
        chosen = (self.of(engine, block)[0].cumsum(axis=0)[:-1] < uniform).sum(axis=0)
        mean = self.means(engine, block)[np.arange(block.n_rows), chosen]
        trials = np.ones(1) if block.trials is None else block.trials
        sigma = model.split(self.params[0])[1][chosen]
        return model.family.distribution.draw(rng, mean, trials, sigma)

    def log_likelihood(self, engine: Engine, source: Source) -> float:
        def summarise(block: Block) -> Sum:
            return Sum(float(block.row_weights() @ self.log_density(engine, block)))

        keys = self.by_group is not None
        return engine.collect(source, summarise, row_work=self.row_work(), keys=keys).value

    def with_groups(self, engine: Engine, data: Dataset) -> MixturePredictor:
        """The predictor after one pass, in which the rows of each group pool their evidence."""
        model = self.model
        check_grouping(isinstance(model.membership, Local), data)
        if not data.totals.n_keys:
            return self
        inputs = group_inputs(engine, data.source, model, *data.totals.n_keys["group"])
        likelihood = Likelihood(engine, data.source, model, data.totals.weight, inputs)
        with np.errstate(all="ignore"):
            responsibilities, log_likelihood, _ = likelihood.group_posterior(self.params)
        weight, constant = likelihood.group_sums(2, partial(_ones_and_constants, model), 500)
        if np.isnan(log_likelihood).any():
            data.refuse_non_finite()
        log_density = (log_likelihood[0] + constant) / weight
        return replace(self, by_group=(responsibilities[0], log_density))


def _check_counts(model: Mixture, block: Block) -> None:
    broken = {} if block.y is None else model.family.distribution.outside(block.y, block.trials)
    if any(rows.any() for rows in broken.values()):
        raise ValueError("y has a negative count, more successes than trials, or a new class.")


def _constants(model: Mixture, block: Block) -> Floats:
    """The part of a log probability that the kernels leave out."""
    if block.y is None:
        return np.zeros(block.n_rows)
    return model.family.distribution.constants(block.y, block.trials)[0]


def _ones_and_constants(model: Mixture, block: Block) -> Floats:
    return np.vstack([np.ones(block.n_rows), _constants(model, block)])
