"""Gaussian priors: from `alpha` and `prior_mean`, for new levels, and from the last posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg import lapack, solve_triangular

from fastreg._data import Basis, Layout
from fastreg._solvers.objective import Estimate
from fastreg._solvers.penalty import Penalty, recoding_of
from fastreg._typing import Floats, Integers

REFLECTORS_AT_ONCE = 32
DEFAULT_ALPHA = 0.1


@dataclass(frozen=True, eq=False)
class Belief:
    """A Gaussian over the unrotated coefficients, in the form that a solver takes."""

    penalty: Penalty
    log_determinant: float  # of its precision
    least_squares: float = 0.0  # what forgetting adds to twice the penalty

    def penalty_at_zero(self) -> float:
        return self.penalty.at(np.zeros((1, len(self.penalty.centre))))[0]


@dataclass(frozen=True, eq=False)
class Prior:
    """Independent Gaussians on the raw coefficients, in the basis's order.

    In the intercept's place stands the linear predictor at `anchor`, the means of the unrotated
    terms, so that a column's origin cannot affect its slope.
    """

    precision: Floats
    mean: Floats
    anchor: Floats | None  # None without an intercept

    def anchored(self, basis: Basis, anchor: Floats | None) -> Prior:
        """From a prior on the raw terms, in which the intercept's mean may be unsaid: NaN."""
        mean = self.mean.copy()
        if anchor is not None:
            mean[0] = 0.0 if math.isnan(mean[0]) else anchor @ basis.from_raw(mean)
        return Prior(self.precision, mean, anchor)

    def belief(self, basis: Basis) -> Belief:
        """`basis` is not rotated."""
        n_dense = basis.n_dense
        rows = np.zeros((n_dense, basis.n_mixed if self.anchor is None else basis.size))
        rows[:, : basis.n_mixed] = basis.dense_to_raw()
        centre = basis.from_raw(self.mean)
        if self.anchor is not None:
            rows[0] = self.anchor
            centre[0] = self.mean[0] - self.anchor[1:] @ centre[1:]
        rows *= np.sqrt(self.precision[:n_dense, None])
        diagonal = self.precision.copy()
        diagonal[:n_dense] = 0.0
        # The shift, recoding and anchor are unit triangular, and leave the determinant alone.
        penalty = Penalty(rows, diagonal, centre, recoding=recoding_of(basis))
        return Belief(penalty, self.log_determinant)

    @property
    def log_determinant(self) -> float:
        """A flat prior counts as a density of one."""
        return float(np.log(self.precision[self.precision > 0]).sum())

    def with_alpha(self, alpha: float) -> Prior:
        """The same prior, with one precision for every coefficient but the intercept."""
        precision = self.precision.copy()
        precision[self.anchor is not None :] = alpha
        return replace(self, precision=precision)


def carry_forward(
    posterior: Estimate,
    first: Prior,
    retention: float,
    widened: Prior,
    positions: Integers,
    wider: Basis,
) -> Belief:
    """The prior of an update: the posterior, partly forgotten, joined by any new levels.

    `widened` is `first` with those levels, and `wider` is their basis. Among them, the posterior's
    terms have `positions`.
    """
    basis = posterior.basis
    upper, mean = posterior.factor.upper.copy(), basis.unrotate(posterior.coef[0])
    if basis.rotation is not None:
        upper[:, : basis.n_dense] = upper[:, : basis.n_dense] @ basis.rotation
    squares = 0.0
    if retention < 1:
        origin = first.belief(replace(basis, rotation=None)).penalty
        upper, mean, squares = _forget(upper, mean, origin, retention)

    rows = np.zeros((len(upper), len(widened.mean)))
    centre, diagonal = widened.mean.copy(), widened.precision.copy()
    rows[:, positions], centre[positions], diagonal[positions] = upper, mean, 0.0
    log_determinant = 2 * np.log(abs(upper.diagonal())).sum() + np.log(diagonal[diagonal > 0]).sum()
    if wider.recoding is not None:
        centre = wider.recoding.from_raw(centre, np.flatnonzero(diagonal))
    penalty = Penalty(rows, diagonal, centre, recoding=recoding_of(wider))
    return Belief(penalty, float(log_determinant), squares)


def _forget(
    upper: Floats, mean: Floats, origin: Penalty, retention: float
) -> tuple[Floats, Floats, float]:
    """The factor, the mean and the least sum of squares after Λ ← γΛ + (1 − γ)Λ₀, and likewise Λμ.

    That is least squares on both factors, stacked. QR keeps it positive definite at any γ.
    """
    size, (n_rows, width) = len(mean), origin.rows.shape
    gap = origin.centre - mean
    kept = np.zeros((size + 1, size + 1), order="F")
    kept[:size, :size] = math.sqrt(retention) * upper
    restored = np.zeros((n_rows + size + 1, size + 1), order="F")
    restored[:n_rows, :width] = origin.rows
    if origin.recoding is None:
        np.fill_diagonal(restored[n_rows:-1], np.sqrt(origin.diagonal))
    else:
        restored[n_rows:-1, :size] = origin.diagonal_rows().toarray()
    n_triangular = size + 1 if origin.recoding is None else 0
    restored[:, size] = restored[:, :size] @ gap
    restored *= math.sqrt(1 - retention)
    at_once = min(size + 1, REFLECTORS_AT_ONCE)
    both = lapack.dtpqrt(n_triangular, at_once, kept, restored, overwrite_a=1, overwrite_b=1)[0]
    upper = both[:size, :size]
    move = solve_triangular(upper, both[:size, size], check_finite=False)
    return upper, mean + move, float(both[size, size]) ** 2


@dataclass(frozen=True, eq=False)
class NewLevelPrior:
    """The prior of a level that has not been seen, for each categorical term."""

    precision: Floats
    mean: Floats

    def with_alpha(self, alpha: float) -> NewLevelPrior:
        return replace(self, precision=np.full(len(self.precision), alpha))

    def of_terms(self, layout: Layout, terms: Integers) -> tuple[Floats, Floats]:
        """The means and the precisions, for some levels among the terms of `layout`."""
        starts = [layout.size + span.start for span in _spans(layout)]
        owners = np.searchsorted(starts, terms, side="right") - 1
        return self.mean[owners], self.precision[owners]

    def widen(self, prior: Prior, layout: Layout, positions: Integers) -> Prior:
        """`prior`, whose terms have `positions` in `layout`, with the other terms' too."""
        if len(positions) == layout.size:
            return prior
        precision, mean = _by_level(self.precision, layout), _by_level(self.mean, layout)
        precision[positions], mean[positions] = prior.precision, prior.mean
        if prior.anchor is None:
            return Prior(precision, mean, None)
        anchor = np.zeros(len(mean))
        anchor[positions] = prior.anchor
        return Prior(precision, mean, anchor)

    def join(
        self,
        draws: Floats,
        layout: Layout,
        basis: Basis,
        positions: Integers,
        normals: Floats,
    ) -> Floats:
        """`draws`, whose terms have `positions` in `layout`, with the others from `normals`."""
        joined = _by_level(self.precision**-0.5, layout) * normals
        joined[:, positions] = draws
        if basis.recoding is not None:
            new = np.setdiff1d(np.arange(basis.size), positions)
            joined = basis.recoding.from_raw(joined.T, new).T
        return np.asarray(joined)


def is_learned(parameters: dict[str, Any]) -> bool:
    return isinstance(parameters["alpha"], str) and parameters["alpha"] == "auto"


def stated_prior(layout: Layout, parameters: dict[str, Any]) -> tuple[Prior, NewLevelPrior, Any]:
    """What the parameters say of each raw term, before it is `anchored`, and of new levels.

    The last is alpha, or the default in place of one that is still to be learned.
    """
    alpha = DEFAULT_ALPHA if is_learned(parameters) else parameters["alpha"]
    precision, level_precision = _per_term("alpha", alpha, DEFAULT_ALPHA, layout)
    mean, level_mean = _per_term("prior_mean", parameters["prior_mean"], 0.0, layout)
    if layout.schema.intercept:
        if not math.isnan(precision[0]):
            raise ValueError("alpha does not cover the intercept: set intercept_alpha instead.")
        precision[0] = parameters["intercept_alpha"]
    return Prior(precision, mean, None), NewLevelPrior(level_precision, level_mean), alpha


def _per_term(name: str, given: Any, default: float, layout: Layout) -> tuple[Floats, Floats]:
    """A value for each of the basis's terms, and one for each categorical term's unseen levels.

    The intercept's is NaN unless it was given.
    """
    values, spans = np.full(layout.size, np.nan), _spans(layout)
    slopes = values[layout.schema.intercept :]
    if hasattr(given, "keys"):
        slopes[:], unseen = default, np.full(len(spans), default)
        _fill_by_name(name, dict(given), layout, values, unseen)
        return values, unseen
    array = _numbers(name, given)
    if not array.ndim:
        slopes[:] = array
        return values, np.full(len(spans), array)
    if array.shape not in {slopes.shape, values.shape, (1, len(slopes))}:
        raise ValueError(
            f"{name} has the shape {array.shape}, but the model has {len(slopes)} coefficients "
            "beside any intercept. Give a value for each, or a dict by column."
        )
    values[len(values) - array.size :] = array.ravel()
    values = layout.from_public(values)
    return values, np.array([np.median(values[span]) for span in spans])


def _fill_by_name(
    name: str, given: dict[Any, Any], layout: Layout, values: Floats, unseen: Floats
) -> None:
    """Whole terms come first, so that a coefficient's own name overrides its term's."""
    schema = layout.schema
    inputs = schema.design.inputs
    entries = {}
    for key, value in given.items():
        if isinstance(value, str) or (number := _numbers(name, value)).ndim:
            raise ValueError(f"Each value in the dict {name} must be one number, not {value!r}.")
        by_position = isinstance(key, Integral) and 0 <= int(key) < len(inputs)
        entries[inputs[int(key)] if by_position else key] = float(number)

    position = {term: index for index, term in enumerate(layout.term_names())}
    columns = (*schema.dense_names, *schema.sparse_names)
    for key, value in entries.items():
        term = key if key in schema.terms or key in position else f"C({key})"
        if term not in schema.terms and key not in position:
            raise ValueError(
                f"{name} has the key {key!r}, which names no column, term or coefficient. The "
                f"coefficients begin {layout.names()[:8].tolist()}."
            )
        values[[position[columns[column]] for column in schema.terms.get(term, ())]] = value
        if term in schema.unseen_terms:
            unseen[schema.unseen_terms.index(term)] = value
    for key in entries.keys() & position.keys():
        values[position[key]] = entries[key]


def _spans(layout: Layout) -> list[slice]:
    """Where each categorical term lies among the basis's terms, counted from the end."""
    design, spans, stop = layout.schema.design, [], 0
    for term in reversed(design.sparse_terms):
        start = stop - design.term_width(term)
        spans.append(slice(start, stop or None))
        stop = start
    return spans[::-1]


def _by_level(of_terms: Floats, layout: Layout) -> Floats:
    """Each categorical term's value at each of its levels, and zero at the other terms."""
    values = np.zeros(layout.size)
    for span, value in zip(_spans(layout), of_terms, strict=True):
        values[span] = value
    return values


def _numbers(name: str, given: Any) -> Floats:
    array = np.asarray(given)
    if array.dtype.kind not in "fiu":
        forms = '"auto", a number' if name == "alpha" else "a number"
        error = ValueError if isinstance(given, str) else TypeError
        raise error(f"{name} must be {forms}, an array or a dict by column, not {given!r}.")
    if not np.isfinite(array).all() or (name == "alpha" and not (array > 0).all()):
        rule = "finite and above 0" if name == "alpha" else "finite"
        raise ValueError(f"{name} must be {rule}, not {given!r}.")
    return array.astype(np.float64)
