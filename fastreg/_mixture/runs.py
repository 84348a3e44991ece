"""EM for many starts at once. A step that lowers the likelihood is never kept."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from fastreg._mixture.likelihood import Likelihood
from fastreg._mixture.model import Mixture
from fastreg._typing import Floats, Integers, Mask

LEAST_GAIN = 1e-3  # a gain, in rows' weights, below which a start counts as converged
_SLOW = 0.3  # EM gets momentum while each gain is this share of the last, or more
_BATCH_VALUES = 1 << 19  # of the Gram matrices and groups' tables of one batch


@dataclass(frozen=True, eq=False)
class Runs:
    """Some starts, each at the best point that it has reached."""

    params: Floats
    log_likelihood: Floats
    counts: Floats
    following: Floats  # the M-step from `params`
    proposal: Floats  # the point that each will try next
    gain: Floats  # of its last step
    streak: Integers  # how many steps in a row have had momentum
    n_starts: Integers  # the random starts that have joined in it

    @classmethod
    def at(cls, params: Floats, n_starts: Integers | int = 0) -> Runs:
        unknown, zeros = np.full(len(params), np.inf), np.zeros(len(params), dtype=np.int64)
        counts = np.zeros(params.shape[:2])
        return cls(params, -unknown, counts, params, params, unknown, zeros, zeros + n_starts)

    @classmethod
    def joined(cls, *parts: Runs) -> Runs:
        names = (field.name for field in fields(cls))
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.params)

    def __getitem__(self, index: Integers | Mask | slice) -> Runs:
        return Runs(*(values[index] for values in vars(self).values()))

    def restarted(self) -> Runs:
        """The same points, for other rows."""
        return Runs.at(self.params, self.n_starts)

    def is_moving(self, likelihood: Likelihood, least_gain: float) -> Mask:
        return np.asarray(np.abs(self.gain) > least_gain * likelihood.row_weight)


def iterate(
    likelihood: Likelihood, runs: Runs, n_iter: int, least_gain: float = LEAST_GAIN
) -> Runs:
    """Up to `n_iter` EM iterations for each start. Those that have converged are skipped."""
    model, groups = likelihood.model, likelihood.group_inputs
    each = runs.counts.shape[1] * (model.basis.size**2 + (0 if groups is None else groups.shape[1]))
    batch = max(_BATCH_VALUES // each, 1)
    runs = Runs(*(values.copy() for values in vars(runs).values()))
    for _ in range(n_iter):
        moving = np.flatnonzero(runs.is_moving(likelihood, least_gain))
        if not len(moving):
            break
        for first in range(0, len(moving), batch):
            _step(likelihood, runs, moving[first : first + batch])
    return runs


def _step(likelihood: Likelihood, runs: Runs, index: Integers) -> None:
    """EM with Nesterov's momentum, which starts again from rest after a step that fails."""
    model, tried = likelihood.model, runs.proposal[index]
    moments = likelihood.moments(tried)
    following = model.maximise(tried, moments)
    change, last = moments.log_likelihood - runs.log_likelihood[index], runs.gain[index]
    rose = (change >= 0) & np.isfinite(following).all(axis=(1, 2))
    had_momentum = runs.streak[index] > 0
    # A step with momentum may gain little because it overshot, so it does not end a run.
    change = np.where(had_momentum, np.fmax(change, last / 10), change)
    runs.gain[index] = np.where(np.isnan(change), np.inf, change)
    is_slow = rose & (change > _SLOW * np.abs(last))
    streak = runs.streak[index] = (runs.streak[index] + 1) * is_slow

    proposal = following
    if is_slow.any():
        momentum = (streak + is_slow) / (streak + 3)
        proposal = _extrapolated(model, following, runs.following[index], momentum)
    if not rose.all():
        halved = (runs.params[index] + tried) / 2
        retreat = np.where(had_momentum[:, None, None], runs.following[index], halved)
        proposal = np.where(rose[:, None, None], proposal, retreat)
    runs.proposal[index], kept = proposal, index[rose]
    runs.params[kept], runs.following[kept] = tried[rose], following[rose]
    runs.log_likelihood[kept] = moments.log_likelihood[rose]
    runs.counts[kept] = moments.counts[rose]


def _extrapolated(model: Mixture, params: Floats, previous: Floats, momentum: Floats) -> Floats:
    """Sigmas move in logarithms. Local Gaussians stay, so as to remain positive definite."""
    size, result = model.basis.size, params.copy()
    moved = slice(size + 1 + model.membership.n_shared)
    result[..., moved] += momentum[:, None, None] * (params - previous)[..., moved]
    sigma, before = params[..., size], previous[..., size]
    result[..., size] = np.maximum(sigma * (sigma / before) ** momentum[:, None], model.floor)
    return result
