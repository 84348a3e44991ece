"""Variance inflation factors, of each coefficient and of each term."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._fit import LikelihoodFit
from fastreg._inference.names import Names, listing
from fastreg._inference.summary import Summary
from fastreg._inference.table import ReportTable
from fastreg._solvers.cholesky import inverse_factor, variance_inflation
from fastreg._typing import Array, Floats

_OF_TERMS = (
    "A term's VIF is GVIF^(1/df). Unlike a column's, it does not depend on the reference level or "
    "the spline's basis."
)
_UNCENTRED = "The model has no intercept, so the columns are not centred."
_ALIASED = "Columns that are exactly collinear get inf. The others' leave out the aliased ones."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VarianceInflation(Summary):
    """The result of `vif`. It prints and exports as a summary does.

    `[name]` gives the factor of a coefficient, or those of a term; `numpy.asarray` gives all.

    Attributes
    ----------
    names, vif : ndarray of shape (n_terms,)
        For each coefficient but the intercept.
    term_vif : ndarray of shape (n_terms,)
        That of the coefficient's whole term: Fox and Monette's GVIF, to the power 1 / df.
    """

    names: Array
    vif: Floats
    term_vif: Floats
    _index: Names

    def __len__(self) -> int:
        return len(self.vif)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return self.vif[key]
        if key not in self:
            raise KeyError(f"{key!r} is not among {listing(self.names.tolist())}.")
        found = self.vif[self._positions(key)]
        return found[0] if len(found) == 1 else found

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.vif, dtype=dtype)

    def _positions(self, name: str) -> list[int]:
        first = self._index.schema.intercept
        return [position - first for position in self._index.search(name) if position >= first]


def variance_inflation_of(fit: LikelihoodFit) -> VarianceInflation:
    """From the classical covariance V of the slopes: diag(V) · diag(V⁻¹)."""
    layout, first, size = fit.layout, int(fit.schema.intercept), fit.basis.size
    kept = layout.to_public(fit.active) & (np.arange(size) >= first)
    # V = RᵀR is never formed, so a large factor keeps its digits.
    root = np.zeros((size, len(fit.factor.upper)))
    root[fit.active] = inverse_factor(fit.factor.upper)
    root = layout.to_public(fit.basis.to_raw(root).T)[:, kept]
    upper = _triangular_factor(root / np.linalg.norm(root, axis=0))
    own = np.full(size, np.inf)
    own[kept] = variance_inflation(upper)
    of_term, inverse, place = own.copy(), inverse_factor(upper), np.cumsum(kept) - 1
    dependent = ~layout.to_public(fit.active)
    if (space := fit.null_space) is not None:
        dependent |= layout.to_public(space.moves(space.raw_probes(fit.basis)))
    own[dependent] = of_term[dependent] = np.inf
    names = Names(layout)
    wide = [found for term in fit.schema.terms if len(found := names.exactly(term)) > 1]
    for members in wide:
        if dependent[members].any():
            of_term[members] = np.inf
        else:
            parts = upper[:, place[members]], inverse[place[members]].T
            of_term[members] = np.exp(sum(map(_log_gram_determinant, parts)) / len(members))
    columns: dict[str, Any] = {"vif": own[first:], "term_vif": of_term[first:]}
    headings = {"vif": "VIF", "term_vif": "term's VIF"}
    table = ReportTable(names.all[first:], columns, headings=headings)
    notes = {_OF_TERMS: True, _UNCENTRED: not (first or fit.absorption), _ALIASED: dependent.any()}
    shown = [note for note, holds in notes.items() if holds]
    title = "Variance inflation factors"
    return VarianceInflation(
        title, {}, [table], shown, names=names.all[first:], _index=names, **columns
    )


def _triangular_factor(columns: Floats) -> Floats:
    return np.asarray(np.linalg.qr(columns, mode="r")) if columns.size else columns[:0]


def _log_gram_determinant(columns: Floats) -> float:
    return 2 * float(np.log(np.abs(_triangular_factor(columns).diagonal())).sum())
