"""A fitted mixture, and its answers for any kind of X."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe

from fastreg._data import Batches, Block, Dataset, Expression, is_dask, map_rows, read_more, recall
from fastreg._engine import Engine, Runtime
from fastreg._fit import Fit
from fastreg._inference.estimability import checking_rows, rank_warnings, warn_of_rows
from fastreg._inference.prediction import naming_non_finite
from fastreg._mixture.inference import membership_names
from fastreg._mixture.membership import Local, Logit
from fastreg._mixture.model import Mixture
from fastreg._mixture.prediction import Answer, MixturePredictor, check_grouping
from fastreg._solvers.coordinates import with_rank_advice
from fastreg._solvers.null_space import NullSpace, RowCheck, null_space_of_rows
from fastreg._typing import Array, Floats, Mask

_DRAWN_ROWS = 1 << 14


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureFit(Fit):
    model: Mixture
    working: Floats  # a row for each component: its coefficients, sigma and gate
    n_groups: int
    degenerate: bool  # whether a component collapsed
    membership_null_space: NullSpace | None = None

    has_frequency_weights = True

    @property
    def active(self) -> Mask:
        return self.model.active

    def predictor(self) -> MixturePredictor:
        return MixturePredictor(self.model, self.working[None])

    def row_checks(self) -> list[RowCheck]:
        checks, membership = super().row_checks(), self.model.membership
        if (space := self.membership_null_space) is not None and isinstance(membership, Logit):
            checks.append(RowCheck.of(space, membership.basis, _concomitant))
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
        space = null_space_of_rows(engine, data, membership.basis, membership.active, _concomitant)
        moved = space.moves(space.raw_probes(membership.basis))
        dependent = list(membership_names(membership, fit.layout)[moved])
        fit = replace(fit, membership_null_space=space)
    warnings = rank_warnings(fit, dependent)
    return fit, with_rank_advice(warnings, data, fit.basis) if fit.aliased else warnings


def predict_rows(
    fit: MixtureFit, runtime: Runtime, answer: Answer, names: Sequence[str], X: Any, **roles: Any
) -> Any:
    """An answer from X alone. The concomitant is read only if it is among the `roles`."""
    schema = fit.schema if "concomitant" in roles else replace(fit.schema, designs={})
    function = checking_rows(fit, runtime, partial(fit.predictor().of_source, runtime, answer))
    return map_rows(schema, X, function, names, **roles)


def answer_rows(
    fit: MixtureFit, runtime: Runtime, answer: Answer, names: Sequence[str], X: Any, **roles: Any
) -> Any:
    """An answer that takes in the evidence of y, pooled over each group. Lazy where X is."""
    predictor, schema = fit.predictor(), fit.schema
    group = roles["group"] = recall(schema, X, "group", roles["group"])
    if is_density := answer is MixturePredictor.log_density:
        _require_y(fit, X, roles["y"])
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
    _require_y(fit, X, y)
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


def _concomitant(block: Block) -> Block | None:
    return block.designs.get("concomitant")


def _read(fit: MixtureFit, X: Any, group: Any, weighted: bool = False, **roles: Any) -> Dataset:
    """More rows, with the fit's named group if X has it, and if `weighted` its named weights."""
    if roles["trials"] is not None and not fit.family.distribution.has_classes:
        raise ValueError('trials needs family="logistic".')
    columns = {role: name for role, name in fit.schema.columns.items() if role != "weights"}
    schema = fit.schema if weighted else replace(fit.schema, columns=columns)
    return read_more(schema, X, group=recall(schema, X, "group", group), **roles)


def _require_y(fit: MixtureFit, X: Any, y: Any) -> None:
    has_y = recall(fit.schema, X, "y", y) is not None
    fit.predictor().require_y(has_y or isinstance(X, Batches))  # batches may bring their own
