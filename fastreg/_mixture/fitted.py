"""A fitted mixture, and what it says of rows: components, densities, means and draws."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from scipy.special import expit

from fastreg._data import (
    Batches,
    Block,
    Dataset,
    Expression,
    NonFinite,
    Source,
    is_dask,
    map_rows,
    read_more,
    recall,
)
from fastreg._engine import Engine, Runtime, passes
from fastreg._engine.engine import Sum
from fastreg._fit import Fit
from fastreg._inference.estimability import checking_rows, rank_warnings, warn_of_rows
from fastreg._inference.prediction import naming_non_finite
from fastreg._kernels.mixture import normalise
from fastreg._mixture.checks import check_grouping, checked_shares
from fastreg._mixture.coordinates import concomitant_of
from fastreg._mixture.inference import membership_names
from fastreg._mixture.likelihood import Likelihood, group_inputs, row_evidence, row_membership
from fastreg._mixture.membership import Local, Logit
from fastreg._mixture.model import Mixture
from fastreg._mixture.quantiles import Predictive
from fastreg._solvers.coordinates import with_rank_advice
from fastreg._solvers.null_space import NullSpace, RowCheck, null_space_of_rows
from fastreg._typing import Array, Floats, Mask
from fastreg._warnings import warn

Answer = Callable[["MixturePredictor", Engine, Block], Array]
_DRAWN_ROWS = 1 << 14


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

    def of(self, engine: Engine, block: Block) -> tuple[Floats, Floats | None, Floats]:
        """As `row_membership`, for one mixture. The log density has all its terms."""
        model, gross = self.model, None
        _check_counts(model, block)
        if self.by_group is not None and block.keys:
            groups = block.keys["group"][0]
            shares, log_density = (table[..., groups] for table in self.by_group)
            if block.trials is not None:  # a group's term is shared among its rows with trials
                log_density = np.where(block.trials == 0, 0.0, log_density)
            if model.outliers:
                gross = row_evidence(engine, model, self.params, block)[1]
        else:
            shares, gross, log_density = row_membership(engine, model, self.params, block)
            shares, log_density = shares[0], log_density[0] + _constants(model, block)
        if np.isnan(log_density).any():
            raise NonFinite
        # Nothing else has looked at X, or an infinite value has passed for a gross error.
        if block.y is None or model.outliers:
            self._linear_predictors(engine, block)
        if model.outliers and block.y is not None and not np.isfinite(block.y).all():
            raise NonFinite
        return shares, None if gross is None else gross[0], log_density

    def _linear_predictors(self, engine: Engine, block: Block) -> Floats:
        coef = self.model.split(self.params[0])[0]
        return passes.finite_projection(engine, block, self.model.basis, coef)[0]

    def means(self, engine: Engine, block: Block) -> Floats:
        """Each component's mean of y, shape (n_rows, n_components)."""
        eta = self._linear_predictors(engine, block)
        with np.errstate(over="ignore"):  # a rate may be infinite
            return self.model.family.link.mean(eta).T

    def responsibilities(self, engine: Engine, block: Block) -> Array:
        """Any outlier component's come last."""
        shares, gross, _ = self.of(engine, block)
        if gross is None:
            return shares.T
        return np.vstack([shares * (1 - gross), (shares * gross).sum(axis=0)]).T

    def likeliest(self, engine: Engine, block: Block) -> Array:
        labels = np.asarray(self.responsibilities(engine, block).argmax(axis=1))
        labels[labels == self.params.shape[1]] = -1
        return labels

    def likeliest_regression(self, engine: Engine, block: Block) -> Array:
        """A gross error too has one, by its group or the membership model."""
        return np.asarray(self.of(engine, block)[0].argmax(axis=0))

    def log_density(self, engine: Engine, block: Block) -> Array:
        self.require_y(block.y is not None)
        return self.of(engine, block)[2]

    def require_y(self, has_y: bool) -> None:
        if not has_y and not isinstance(self.model.membership, Local):
            raise ValueError("The density is that of y, so score or log_density needs y.")

    def _prior(self, block: Block) -> Floats:
        membership, gate = self.model.membership, self.model.split(self.params[0])[2]
        with np.errstate(all="ignore"):
            prior = membership.log_prior(gate, membership.inputs(block))
            if np.isnan(normalise(prior)).any():
                raise NonFinite
        return prior

    def mean(self, engine: Engine, block: Block) -> Array:
        prior = self._prior(block)
        return np.asarray((prior * np.where(prior > 0, self.means(engine, block).T, 0)).sum(axis=0))

    @property
    def outlier_weight(self) -> float:
        return float(expit(self.model.log_odds(self.params[0]))) if self.model.outliers else 0.0

    def interval(self, engine: Engine, block: Block, level: float) -> Array:
        prior, gross = self._prior(block), self.outlier_weight
        shares = np.vstack([prior * (1 - gross), np.full_like(prior[:1], gross)])
        means = self.means(engine, block)
        return self.predictive(shares, means, block.offset, block.trials).interval(level)

    def means_and_roles(self, engine: Engine, block: Block) -> Array:
        """Each component's mean, then the offset and the trials."""
        offset = np.zeros(block.n_rows) if block.offset is None else block.offset
        trials = np.ones(block.n_rows) if block.trials is None else block.trials
        return np.column_stack([self.means(engine, block), offset, trials])

    def predictive(
        self, shares: Floats, means: Floats, offset: Array | None, trials: Array | None
    ) -> Predictive:
        """`shares` has a row for each component, and a last one for the outliers."""
        model, counts = self.model, np.ones(1) if trials is None else trials.astype(np.float64)
        if (counts < 0).any() or (np.floor(counts) < counts).any() or np.isinf(counts).any():
            raise ValueError("trials must be whole numbers, and not negative.")
        limits = (
            model.outliers.limits(offset, trials) if model.outliers else (np.zeros(1), np.ones(1))
        )
        sigma, distribution = model.split(self.params[0])[1][:, None], model.family.distribution
        means = np.ascontiguousarray(means.T)
        return Predictive(distribution, shares[:-1], means, sigma, counts, shares[-1], *limits)

    def draw(
        self, engine: Engine, block: Block, uniform: Floats, rng: np.random.Generator
    ) -> Array:
        """A y for each row, from the component that its `uniform` number picks."""
        model, block = self.model, replace(block, y=None)
        chosen = (self.of(engine, block)[0].cumsum(axis=0)[:-1] < uniform).sum(axis=0)
        mean = self.means(engine, block)[np.arange(block.n_rows), chosen]
        trials = np.ones(1) if block.trials is None else block.trials
        sigma = model.split(self.params[0])[1][chosen]
        drawn = model.family.distribution.draw(rng, mean, trials, sigma)
        if not model.outliers:
            return drawn
        is_gross = rng.random(block.n_rows) < self.outlier_weight
        return np.where(is_gross, model.outliers.draw(rng, block), drawn)

    def log_likelihood(self, engine: Engine, source: Source) -> float:
        def summarise(block: Block) -> Sum[float]:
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
        weight, constant = likelihood.group_sums(
            2, lambda block: np.vstack([np.ones(block.n_rows), _constants(model, block)]), 500
        )
        if np.isnan(log_likelihood).any():
            data.refuse_non_finite()
        log_density = (log_likelihood[0] + constant) / np.where(weight > 0, weight, 1.0)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureFit(Fit):
    model: Mixture
    working: Floats  # a row for each component: its coefficients, sigma and gate
    n_groups: int
    degenerate: bool  # whether a component collapsed
    membership_null_space: NullSpace | None = None
    outlier_weight_stderr: float = np.nan

    has_frequency_weights = True

    @property
    def active(self) -> Mask:
        return self.model.active

    def predictor(self) -> MixturePredictor:
        return MixturePredictor(self.model, self.working[None])

    def row_checks(self) -> list[RowCheck]:
        checks, membership = super().row_checks(), self.model.membership
        if (space := self.membership_null_space) is not None and isinstance(membership, Logit):
            checks.append(RowCheck.of(space, membership.basis, concomitant_of))
        return checks

    def left_out(self) -> list[str]:
        membership = self.model.membership
        if self.membership_null_space is None or not isinstance(membership, Logit):
            return self.aliased
        return [*self.aliased, *membership_names(membership, self.layout)[~membership.active]]


def with_null_spaces(
    fit: MixtureFit, engine: Engine, data: Dataset
) -> tuple[MixtureFit, list[Warning]]:
    """Those of X and of the concomitant, where they have aliased columns, and the warning."""
    membership, dependent = fit.model.membership, []
    if fit.aliased:
        fit = replace(fit, null_space=null_space_of_rows(engine, data, fit.basis, fit.active))
    if isinstance(membership, Logit) and not membership.active.all():
        space = null_space_of_rows(
            engine, data, membership.basis, membership.active, concomitant_of
        )
        moved = space.moves(space.raw_probes(membership.basis))
        dependent = list(membership_names(membership, fit.layout)[moved])
        fit = replace(fit, membership_null_space=space)
    warnings = rank_warnings(fit, dependent)
    return fit, with_rank_advice(warnings, data, fit.basis) if fit.aliased else warnings


def predict_rows(
    fit: MixtureFit,
    runtime: Runtime,
    answer: Answer,
    names: Sequence[str],
    X: Any,
    blank: bool = False,
    **roles: Any,
) -> Any:
    """An answer from X alone. The concomitant is read only if it is among the `roles`.

    With `blank`, it is NaN for the rows whose prediction the data does not identify.
    """
    schema = fit.schema if "concomitant" in roles else replace(fit.schema, designs={})
    function = partial(fit.predictor().of_source, runtime, answer)
    return map_rows(schema, X, checking_rows(fit, runtime, function, blank), names, **roles)


def mean_given(fit: MixtureFit, means: Any, responsibilities: Any) -> Floats:
    """The mean of y if it is no gross error, under given responsibilities."""
    shares = checked_shares(responsibilities, means, bool(fit.model.outliers))
    shares, gross = shares[:, :-1], shares[:, -1:]
    if gross.any():  # where it is certain, nothing is known of the component
        shares = shares + 1e-300 * (shares.sum(axis=1, keepdims=True) == 0)
        shares /= shares.sum(axis=1, keepdims=True)
    return np.asarray((shares * np.where(shares == 0, 0.0, means)).sum(axis=1))  # rates may be inf


def predict_interval(
    fit: MixtureFit, runtime: Runtime, X: Any, level: float, responsibilities: Any, **roles: Any
) -> Any:
    roles["trials"] = recall(fit.schema, X, "trials", roles["trials"])
    if fit.family.distribution.has_classes != (roles["trials"] is not None):
        raise ValueError(
            'trials needs family="logistic".'
            if roles["trials"] is not None
            else "predict_interval needs `trials`: its limits are numbers of successes, and one "
            "0/1 outcome has none but 0 and 1. predict_components gives the probabilities."
        )
    if responsibilities is None:
        answer = partial(MixturePredictor.interval, level=level)
        return predict_rows(fit, runtime, answer, ["lower", "upper"], X, blank=True, **roles)
    del roles["concomitant"]
    names = [f"column_{j}" for j in range(len(fit.coef) + 2)]
    rows = predict_rows(
        fit, runtime, MixturePredictor.means_and_roles, names, X, blank=True, **roles
    )
    means = rows[:, :-2] if isinstance(rows, np.ndarray) else rows
    shares = checked_shares(responsibilities, means, bool(fit.model.outliers))
    means[np.broadcast_to(np.isnan(shares).any(axis=1), len(means))] = np.nan
    shares = shares.T / shares.sum(axis=1)
    return fit.predictor().predictive(shares, means, *rows.T[-2:]).interval(level)


def answer_rows(
    fit: MixtureFit, runtime: Runtime, answer: Answer, names: Sequence[str], X: Any, **roles: Any
) -> Any:
    """An answer that takes in the evidence of y, pooled over each group. Lazy where X is."""
    predictor, schema = fit.predictor(), fit.schema
    group = roles["group"] = recall(schema, X, "group", roles["group"])
    if is_density := answer is MixturePredictor.log_density:
        predictor.require_y(_has_y(fit, X, roles["y"]))
    is_lazy = is_polars_lazyframe(X) or is_dask(X)
    if group is not None or not is_lazy:
        # Frequencies multiply a group's evidence. The floor keeps a group that has none.
        data = _read(fit, X, weighted=group is not None and not is_density, **roles)
        if data.totals.weighted and data.totals.n_rows < data.source.n_rows:
            floored = Expression(f"maximum(Q({schema.columns['weights']!r}), 1e-30)")
            data = _read(fit, X, weights=floored, **roles)
        with predictor.engine(runtime, data.source) as engine:
            predictor = predictor.with_groups(engine, data)
        roles["key_labels"] = data.key_labels
    function = checking_rows(fit, runtime, partial(predictor.of_source, runtime, answer))
    if is_lazy:
        roles |= {role: recall(schema, X, role, roles[role]) for role in ("y", "trials")}
        return map_rows(schema, X, function, names, **roles)
    with naming_non_finite(data):
        return data.scatter(function(data.source))


def mean_log_density(
    fit: MixtureFit, runtime: Runtime, X: Any, y: Any, weights: Any, **roles: Any
) -> float:
    fit.predictor().require_y(_has_y(fit, X, y))
    data = _read(fit, X, weighted=True, y=y, weights=weights, **roles)
    with fit.predictor().engine(runtime, data.source) as engine, naming_non_finite(data):
        predictor = fit.predictor().with_groups(engine, data)
        warn_of_rows(fit, engine, data.source)
        return predictor.log_likelihood(engine, data.source) / data.totals.weight


def draw_outcomes(
    fit: MixtureFit, runtime: Runtime, X: Any, rng: np.random.Generator, **roles: Any
) -> Array:
    data, predictor, draws = _read(fit, X, **roles), fit.predictor(), []
    check_grouping(isinstance(fit.model.membership, Local), data)
    # One uniform number picks the component of a row, or of a whole group.
    n_groups = data.totals.n_keys.get("group")
    shared = rng.random(n_groups) if n_groups else None
    with predictor.engine(runtime, data.source) as engine, naming_non_finite(data):
        for block in engine.blocks(data.source, _DRAWN_ROWS, keys=shared is not None):
            uniform = rng.random(block.n_rows) if shared is None else shared[block.keys["group"][0]]
            draws.append(predictor.draw(engine, block, uniform, rng))
        warn_of_rows(fit, engine, data.source)
    return data.scatter(np.concatenate(draws))


def _read(fit: MixtureFit, X: Any, group: Any, weighted: bool = False, **roles: Any) -> Dataset:
    """More rows, with the fit's named group if X has it, and if `weighted` its named weights."""
    if roles["trials"] is not None and not fit.family.distribution.has_classes:
        raise ValueError('trials needs family="logistic".')
    columns = {role: name for role, name in fit.schema.columns.items() if role != "weights"}
    schema = fit.schema if weighted else replace(fit.schema, columns=columns)
    return read_more(schema, X, group=recall(schema, X, "group", group), **roles)


def warn_unless_assignable(fit: MixtureFit, X: Any, y: Any) -> None:
    if fit.parameters["membership"] == "constant" and not _has_y(fit, X, y):
        warn("There is no y, and X says nothing of the components, so every row gets the largest.")


def _has_y(fit: MixtureFit, X: Any, y: Any) -> bool:
    """Batches may bring their own."""
    return recall(fit.schema, X, "y", y) is not None or isinstance(X, Batches)
