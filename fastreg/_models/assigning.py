"""What a fitted mixture says of rows: their components, densities, means and draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_lazyframe
from sklearn.base import RegressorMixin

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
from fastreg._engine import Engine
from fastreg._inference.names import listing
from fastreg._mixture.membership import Local
from fastreg._mixture.prediction import Beliefs, check_grouping
from fastreg._models.aliasing import Aliasing, RowCheck, without_vectors
from fastreg._models.base import Model
from fastreg._models.parameters import generator_of
from fastreg._typing import Array

Answer = Callable[[Beliefs, Engine, Block], Array]

_DRAWN_ROWS = 1 << 14


def concomitant_of(block: Block) -> Any:
    return block.designs.get("concomitant")  # the components' own means are predicted without it


class MixturePredictor(RegressorMixin, Aliasing):  # type: ignore[misc]
    """The methods of a fitted mixture, which has `_mixture` and its parameters `_working`."""

    def responsibilities(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """The probability of each component, for each row.

        Parameters
        ----------
        X : array, sparse matrix, frame, LazyFrame, Dask collection or Batches
        y : array or str, optional
            Without it, the membership model answers alone. A formula's is read if X has it.
        group : array or str, optional
            Rows with one label pool their evidence. The labels need not be those of the fit.
            A column that the fit was given by name is read again, if X has it.
        concomitant, offset, trials : optional
            As in `fit`. Those that it was given by name are read again.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            A LazyFrame gains the columns `responsibility_0`, ... instead. Dask input stays lazy.
        """
        names = self._numbered("responsibility")
        return self._answer(
            Beliefs.responsibilities, names, X, y, group, concomitant, offset, trials
        )

    def assign(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """The likeliest component of each row.

        Parameters
        ----------
        X, y, group, concomitant, offset, trials
            As in `responsibilities`.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `component` instead.
        """
        return self._answer(
            Beliefs.likeliest, ["component"], X, y, group, concomitant, offset, trials
        )

    def log_density(
        self,
        X: Any,
        y: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> Any:
        """Each row's term of the log-likelihood: the log density, or probability, of y given X.

        A group's term is shared equally by its rows. Under `membership="local"` the density is
        that of X and y together, or of X alone if y is left out.

        Parameters
        ----------
        X, y, group, concomitant, offset, trials
            As in `responsibilities`.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `log_density` instead.
        """
        self._require_y(X, y)
        return self._answer(
            Beliefs.log_density, ["log_density"], X, y, group, concomitant, offset, trials
        )

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The mean of `log_density`. On held-out rows or groups, it compares mixtures fairly.

        Parameters
        ----------
        X, y, sample_weight, group, concomitant, offset, trials
            As in `fit`.

        Returns
        -------
        float
        """
        self._require_y(X, y)
        vectors = {"concomitant": concomitant, "offset": offset, "trials": trials}
        schema = self._layout.schema
        weights = recall(schema, X, "weights", sample_weight)
        data = self._read_more(X, y, self._group(X, group), weights=weights, **vectors)
        with self._running(self._work(data.source)) as engine, _blaming(data):
            beliefs = self._beliefs().with_groups(engine, data)
            self._warn_of_rows(engine, data.source)
            return beliefs.log_likelihood(engine, data.source) / data.totals.weight

    def predict(
        self, X: Any, *, responsibilities: Any = None, concomitant: Any = None, offset: Any = None
    ) -> Any:
        """The mixture's mean of y; for the logistic family, the probability of a success.

        Parameters
        ----------
        X, concomitant, offset
            As in `responsibilities`.
        responsibilities : array of shape (n_rows, n_components) or (n_components,), optional
            The components' probabilities, such as a customer's from past purchases. By default,
            those of the membership model.

        Returns
        -------
        ndarray of shape (n_rows,)
            A LazyFrame gains the column `prediction` instead, and Dask input stays lazy.
        """
        if responsibilities is None:
            function = self._of_source(Beliefs.mean, self._beliefs())
            vectors = {"concomitant": concomitant, "offset": offset}
            return map_rows(self._layout.schema, X, function, ["prediction"], **vectors)
        means = self.predict_components(X, offset=offset)
        if not isinstance(means, np.ndarray):
            raise TypeError(
                "responsibilities cannot be matched to the rows of a lazy X: collect it."
            )
        shares = np.asarray(responsibilities, dtype=np.float64)
        if shares.shape not in (means.shape, means.shape[1:]):
            raise ValueError(f"responsibilities must have shape {means.shape}, not {shares.shape}.")
        if (shares < 0).any() or (np.abs(shares.sum(axis=-1) - 1) > 1e-6).any():
            raise ValueError("responsibilities must not be negative, and each row must sum to 1.")
        return (shares * np.where(shares == 0, 0.0, means)).sum(axis=1)  # a rate may be infinite

    def predict_components(self, X: Any, *, offset: Any = None) -> Any:
        """Each component's mean of y.

        Parameters
        ----------
        X, offset
            As in `responsibilities`.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            A LazyFrame gains the columns `prediction_0`, ... instead.
        """
        function = self._of_source(Beliefs.means, self._beliefs())
        schema = replace(self._layout.schema, designs={})
        return map_rows(schema, X, function, self._numbered("prediction"), offset=offset)

    def sample(
        self,
        X: Any,
        *,
        group: Any = None,
        concomitant: Any = None,
        offset: Any = None,
        trials: Any = None,
        random_state: Any = None,
    ) -> Array:
        """Draw a component for each row, or for each group, and then each row's y.

        Parameters
        ----------
        X, group, concomitant, offset, trials
            As in `responsibilities`.
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        ndarray of shape (n_rows,)
            For the logistic family, the number of successes.
        """
        group = self._group(X, group)
        data = self._read_more(
            X, None, group, concomitant=concomitant, offset=offset, trials=trials
        )
        beliefs, rng = self._beliefs(), generator_of(random_state)
        check_grouping(isinstance(beliefs.model.membership, Local), data)
        luck = None if group is None else rng.random(data.totals.n_keys["group"])
        draws = []
        with self._running(self._work(data.source)) as engine, _blaming(data):
            for block in engine.blocks(data.source, _DRAWN_ROWS, keys=luck is not None):
                chance = rng.random(block.n_rows) if luck is None else luck[block.keys["group"][0]]
                draws.append(beliefs.draw(engine, block, chance, rng))
            self._warn_of_rows(engine, data.source)
        return data.scatter(np.concatenate(draws))

    def _beliefs(self) -> Beliefs:
        self._check_fitted()
        return Beliefs(self._mixture, self._working[None])

    def _work(self, source: Source) -> float:
        return source.n_rows * self._beliefs().row_work() / 10

    def _of_source(self, answer: Answer, beliefs: Beliefs) -> Callable[[Source], Array]:
        """A function that pickles, for the answers to all the rows of a source."""
        settings = Model(backend=self.backend, n_threads=self.n_threads)
        return self._estimable(partial(_per_row, settings, answer, beliefs))

    def _row_checks(self) -> list[RowCheck]:
        checks = super()._row_checks()
        if (space := self._space("_membership_null_space")) is not None:
            basis = self._mixture.membership.basis
            checks.append(RowCheck(without_vectors(space), basis, concomitant_of))
        return checks

    def _aliased_listing(self) -> str:
        names, membership = self.aliased_, self._mixture.membership
        if "_membership_null_space" in vars(self):
            names = [*names, *self.membership_names_[~membership.active]]
        return listing(names)

    def _numbered(self, prefix: str) -> list[str]:
        self._check_fitted()
        return [f"{prefix}_{k}" for k in range(len(self._working))]

    def _read_more(self, X: Any, y: Any, group: Any, **vectors: Any) -> Dataset:
        self._check_fitted()
        if vectors["trials"] is not None and not self._mixture.family.distribution.has_classes:
            raise ValueError('trials needs family="logistic".')
        schema = self._layout.schema
        columns = {role: name for role, name in schema.columns.items() if role != "weights"}
        return read_more(replace(schema, columns=columns), X, y, group=group, **vectors)

    def _group(self, X: Any, group: Any) -> Any:
        self._check_fitted()
        schema = self._layout.schema
        return recall(schema, X, "group", group)

    def _require_y(self, X: Any, y: Any) -> None:
        beliefs = self._beliefs()
        has_y = recall(self._layout.schema, X, "y", y) is not None
        beliefs.require_y(has_y or isinstance(X, Batches))  # batches may bring their own

    def _answer(
        self,
        answer: Answer,
        names: Sequence[str],
        X: Any,
        y: Any,
        group: Any,
        concomitant: Any,
        offset: Any,
        trials: Any,
    ) -> Any:
        beliefs, schema = self._beliefs(), self._layout.schema
        vectors = {"concomitant": concomitant, "offset": offset}
        group, weights = self._group(X, group), None
        name = recall(schema, X, "weights")
        if group is not None and name is not None and answer is not Beliefs.log_density:
            # Frequencies multiply a group's evidence. The floor keeps a group that has none.
            weights = Expression(f"maximum(Q({name!r}), 1e-30)")
        is_lazy = is_polars_lazyframe(X) or is_dask(X)
        if group is not None or not is_lazy:
            data = self._read_more(X, y, group, weights=weights, trials=trials, **vectors)
            with self._running(self._work(data.source)) as engine:
                beliefs = beliefs.with_groups(engine, data)
            vectors |= {"group": group, "key_labels": data.key_labels}
        if is_lazy:
            vectors["y"] = recall(schema, X, "y", y)
            vectors["trials"] = recall(schema, X, "trials", trials)
            return map_rows(schema, X, self._of_source(answer, beliefs), names, **vectors)
        with _blaming(data):
            return data.scatter(self._of_source(answer, beliefs)(data.source))


def _per_row(settings: Model, answer: Answer, beliefs: Beliefs, source: Source) -> Array:
    work, keys = beliefs.row_work(), beliefs.by_group is not None
    with settings._running(source.n_rows * work / 10) as engine:
        return engine.per_row(source, partial(answer, beliefs, engine), row_work=work, keys=keys)


@contextmanager
def _blaming(data: Dataset) -> Iterator[None]:
    try:
        yield
    except NonFinite:
        data.refuse_non_finite()
