"""What a classifier predicts from a Gaussian posterior: averages, intervals and draws."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from fastreg._bayes.averages import AVERAGES
from fastreg._data import Block, NonFinite, map_rows, with_levels_of, with_new_levels
from fastreg._inference.distributions import interval
from fastreg._models.base import Finish, Model, predict_rows
from fastreg._models.memory import check_memory
from fastreg._models.outcomes import Classifier
from fastreg._models.parameters import check_choice, check_integer, check_level, generator_of
from fastreg._typing import Array, Floats

PREDICTIVES = (*AVERAGES, "map")


@dataclass(kw_only=True, repr=False, eq=False)
class PosteriorPredictor(Classifier):
    """A binary classifier that has a `_posterior`, and a `_new_level_prior`."""

    predictive: str = "probit"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def predict_interval(self, X: Any, level: float = 0.95, *, offset: Any = None) -> Any:
        """A credible interval for each row's probability of the second class.

        Parameters
        ----------
        X, offset
            As in `predict`.
        level : float, default=0.95
            The posterior probability of the interval, with equal tails.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            A LazyFrame gains the columns `lower` and `upper` instead.
        """
        check_level(level)
        finish, covariance = self._with_variance(partial(_limits, level))
        return self._apply(X, finish, ["lower", "upper"], covariance=covariance, offset=offset)

    def sample_params(self, n_samples: int = 1, *, random_state: Any = None) -> Floats:
        """Draw `params_` from the posterior.

        Parameters
        ----------
        n_samples : int, default=1
        random_state : int, Generator or RandomState, optional

        Returns
        -------
        ndarray of shape (n_samples, n_params)
        """
        draws = self._draw(n_samples, generator_of(random_state))
        return np.asarray(self._layout.to_public(self._basis.to_raw(draws.T).T))

    def sample_proba(
        self, X: Any, n_samples: int = 1, *, random_state: Any = None, offset: Any = None
    ) -> Any:
        """Each row's probability of the second class, under coefficients drawn from the posterior.

        The rows share each draw, as Thompson sampling needs. Each unseen level gets a draw of its
        own. Nothing is compiled, whatever the backend.

        Parameters
        ----------
        X, offset
            As in `predict`.
        n_samples : int, default=1
        random_state : int, Generator or RandomState, optional
            The same seed gives the same draws as in `sample_params`.

        Returns
        -------
        ndarray of shape (n_samples, n_rows)
            A LazyFrame gains the columns `sample_0`, `sample_1`, ... instead, and a Dask frame
            gives a frame of them.
        """
        generator = generator_of(random_state)
        draws, basis = self._draw(n_samples, generator), self._basis
        schema = with_levels_of(self._layout.schema, X, offset)
        if schema is not self._layout.schema:
            layout = replace(self._layout, schema=schema)
            positions = layout.positions_of(self._layout)
            basis = with_new_levels(basis, schema.design, positions)
            draws = self._new_level_prior.join(draws, layout, basis, positions, generator)
        settings = Model(backend="numpy", n_threads=self.n_threads)
        function = partial(predict_rows, settings, basis, draws, None, _each_draw)
        names = [f"sample_{index}" for index in range(n_samples)]
        result = map_rows(schema, X, function, names, offset=offset)
        return result.T if hasattr(result, "dtype") else result  # frames keep a row for each row

    def _draw(self, n_samples: int, generator: np.random.Generator) -> Floats:
        self._check_fitted()
        check_integer("n_samples", n_samples)
        check_memory(f"{n_samples:,} draws", 24.0 * n_samples * self._basis.size, "Draw fewer.")
        return self._posterior.draw(generator.standard_normal((n_samples, self._basis.size)))  # type: ignore[no-any-return]

    def _averaging(self, finish: Finish) -> tuple[Finish, Floats | None]:
        check_choice("predictive", self.predictive, PREDICTIVES)
        if self.predictive == "map":
            return finish, None
        return self._with_variance(partial(_averaged, AVERAGES[self.predictive], finish))

    def _with_variance(self, finish: Finish) -> tuple[Finish, Floats]:
        self._check_fitted()
        finish = partial(_with_unseen, 1 / self._new_level_prior.precision, finish)
        return finish, self._posterior.covariance


def _with_unseen(
    prior_variances: Floats, finish: Finish, block: Block, eta: Floats, variance: Floats
) -> Array:
    if not np.isfinite(variance).all():
        raise NonFinite
    variance = np.maximum(variance, 0.0)
    if block.unseen is not None:
        variance += block.unseen.to_scipy().power(2) @ prior_variances
    return finish(block, eta, variance)


def _averaged(
    rule: Callable[[Floats, Floats], Floats],
    finish: Finish,
    block: Block,
    eta: Floats,
    variance: Floats,
) -> Array:
    return finish(block, rule(eta[0], variance)[None], variance)


def _limits(level: float, block: Block, eta: Floats, variance: Floats) -> Floats:
    return np.asarray(expit(interval(eta[0], np.sqrt(variance), level, math.inf)))


def _each_draw(block: Block, eta: Floats, variance: Floats) -> Floats:
    return np.asarray(expit(eta.T))
