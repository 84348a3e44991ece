"""One solution of a path as a fitted model, with its warnings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastreg._data import Basis, Block, Dataset, Layout, Totals, counted_sample
from fastreg._elastic_net.path import Fitter, Path
from fastreg._fit import Fit, count_observations
from fastreg._inference.names import listing
from fastreg._typing import Floats, Mask
from fastreg.exceptions import ConvergenceWarning, RankWarning, SeparationWarning

_LARGE_ORIGIN = 1e5  # over a term's spread: the Gram matrix then keeps about six digits


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticNetFit(Fit):
    """Its basis is never rotated or recoded, so zeros are exact in `params` too."""

    totals: Totals
    loss: float  # without the penalty

    is_penalised = True

    @cached_property
    def n_obs(self) -> float:
        return count_observations(self.totals, self.has_frequency_weights)


@dataclass(frozen=True, eq=False)
class Result:
    fitter: Fitter
    path: Path
    place: int  # of the alpha

    @property
    def n_iter(self) -> int:
        return self.path.n_iter[self.place]

    @property
    def converged(self) -> bool:
        return bool(self.path.converged[self.place]) and not self.fitter.separated[0].any()

    @cached_property
    def coef(self) -> Floats:
        """Flat, with a place for the intercept whether or not the model has one."""
        path, fitter = self.path.coefs, self.fitter
        coef, entries = np.zeros(path.shape[1]), slice(*path.indptr[self.place : self.place + 2])
        coef[path.indices[entries]] = path.data[entries]
        size, penalty = fitter.rows.basis.size, fitter.penalty
        for levels in _main_effects(fitter.layout):
            if not penalty.l2[levels].any() and np.isfinite(penalty.l1[levels]).all():
                for output in coef.reshape(-1, size):
                    _choose_reference(output, levels, penalty.l1[levels])
        return coef

    def fit(self, parameters: dict[str, Any]) -> ElasticNetFit:
        rows, layout = self.fitter.rows, self.fitter.layout
        first = int(not layout.schema.intercept)
        fit = ElasticNetFit(
            parameters=parameters,
            layout=layout,
            family=rows.family,
            basis=replace(rows.basis, intercept=layout.schema.intercept),
            coef=np.ascontiguousarray(self.coef.reshape(rows.n_outputs, -1)[:, first:]),
            totals=self.fitter.data.totals,
            loss=float(self.path.losses[self.place]),
        )
        return fit.with_own_support() if "theta" in parameters else fit

    @property
    def aliased(self) -> list[str]:
        return self._names(self.fitter.aliased)

    @property
    def separated(self) -> list[str]:
        return self._names(self.fitter.separated[0])

    def warnings(self) -> list[Warning]:
        fitter, found = self.fitter, list[Warning]()
        is_dense = np.arange(len(fitter.aliased)) < fitter.rows.basis.n_dense
        # A free categorical loses its first level, as it would without a penalty.
        if aliased := self._names(fitter.aliased & (is_dense | (not fitter.layout.schema.terms))):
            message = "These columns have no penalty, are combinations of other such ones, and "
            found.append(RankWarning(f"{message}were left out: {listing(aliased)}."))
        if name := _term_with_large_origin(fitter.data, fitter.layout, fitter.rows.basis):
            message = (
                f"Rounding may have spoiled the coefficients. The values of {name!r} lie far from "
                "zero beside their spread: centre the column, by subtracting a typical value."
            )
            found.append(RankWarning(message))
        if self.separated:
            message = (
                f"Some outcomes are predicted perfectly, so {listing(self.separated)} have no "
                "finite estimate. Give them a penalty_factor above 0, or merge or drop them."
            )
            found.append(SeparationWarning(message))
        elif not self.converged:
            message = f"The fit did not converge in {self.n_iter} iterations. "
            found.append(ConvergenceWarning(message + convergence_advice(fitter)))
        return found

    def _names(self, terms: Mask) -> list[str]:
        layout = self.fitter.layout
        terms = terms[int(not layout.schema.intercept) :]
        return list(layout.names()[layout.to_public(terms)]) if terms.any() else []


def _main_effects(layout: Layout) -> list[slice]:
    """The positions of each categorical's levels, where their indicators sum to the intercept."""
    design = layout.schema.design
    gap = layout.n_dense - len(design.dense_names)
    return [
        slice(span.start + gap, span.stop + gap)
        for term, span in zip(design.terms or (), design.spans, strict=True)
        if layout.schema.intercept and [f.column in design.levels for f in term.factors] == [True]
    ]


def _choose_reference(coef: Floats, levels: slice, l1: Floats) -> None:
    """Any weighted median of the levels' effects can go to the intercept at the same cost.

    Where there are two, as with two levels, the earlier level becomes zero on every backend.
    """
    order = coef[levels].argsort()
    below = np.cumsum(l1[order]) - l1[order]
    is_median = np.maximum(below, l1.sum() - below - l1[order]) <= l1.sum() / 2 * (1 + 1e-9)
    shift = coef[levels][order[is_median].min()]
    coef[levels] -= shift
    coef[0] += shift


def convergence_advice(fitter: Fitter) -> str:
    if fitter.rows.family.is_linear:
        return "Raise alpha, or drop columns that nearly repeat others."
    advice = "Raise max_iter, tol or alpha."
    if fitter.rows.family.is_bounded:
        advice += " Some means may lie on the edge of their range, which the default link avoids."
    elif fitter.layout.schema.has_offset:
        advice += " Check that offset is a logarithm, and not the exposure itself."
    return advice


def _term_with_large_origin(data: Dataset, layout: Layout, basis: Basis) -> str | None:
    """Among those that the basis cannot shift."""
    design = layout.schema.design
    is_shifted = layout.schema.intercept and basis.degree == 1
    if is_shifted and not any(crossing.numeric for crossing in design.crossings[1]):
        return None
    sample = counted_sample(data)
    if not is_shifted:
        large = _has_large_origin(sample.dense.to_array().astype(np.float64), basis.degree)
        if large.any():
            return layout.schema.dense_names[large.argmax()]
    return next(
        (name for name, values in _crossed(layout, sample) if _has_large_origin(values)), None
    )


def _crossed(layout: Layout, sample: Block) -> list[tuple[str, Floats]]:
    """The values of each term that crosses numbers with levels."""
    design, found = layout.schema.design, []
    for term, crossing in zip(design.sparse_terms, design.crossings[1], strict=True):
        if crossing.numeric and sample.sparse:
            columns = np.array(layout.schema.terms[term.name]) - len(design.dense_names)
            values = sample.sparse.to_scipy()[:, columns[columns >= 0]].data
            found += [(term.name, values[values != 0])] * bool(values.any())
    return found


def _has_large_origin(values: Floats, degree: int = 1) -> Mask:
    spread = np.ptp(values, axis=0) / 4
    origin = np.abs(values).min(axis=0)
    return np.asarray((spread > 0) & (origin > _LARGE_ORIGIN ** (1 / degree) * spread))
