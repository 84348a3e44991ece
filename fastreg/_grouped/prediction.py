"""Each row's prediction from its own group's fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._data import Block, MemorySource, NonFinite, Source
from fastreg._data.columns.labels import UNKNOWN
from fastreg._data.tables.memory import dtype_with_nan
from fastreg._engine import Engine, Runtime
from fastreg._grouped.fitted import GroupedFit
from fastreg._grouped.passes import part_rows, row_work
from fastreg._kernels.grouped import RowForm, load_grouped
from fastreg._typing import Array, Floats, Integers, Mask
from fastreg._warnings import warn
from fastreg.exceptions import RankWarning

_TOLERANCE, _ROUNDING = 1e-7, 1e-13  # of a dependency, over its terms' spreads and their origins


@dataclass(frozen=True, eq=False)
class Predictor:
    """A function for `map_rows`. It codes the keys itself, since a label may be new."""

    fit: GroupedFit
    runtime: Runtime
    kind: str  # "mean", "class" or "probabilities"

    def __call__(self, source: Source) -> Array:
        if not isinstance(source, MemorySource):  # the row that gives a lazy result its type
            return self._outputs(np.zeros(1))
        fit, form = self.fit, RowForm.of(self.fit.layout)
        shift, step = np.pad(fit.shift, ((0, 0), (0, 1))), part_rows(form)
        eta, n_unidentified = np.empty(source.n_rows), 0
        with self.runtime.engine(source.n_rows * row_work(form) / 8) as engine:
            kernels = load_grouped(engine.backend)
            for start, rows in zip(range(0, len(eta), step), source.row_chunks(step), strict=True):
                block = source.slice(start, start + step)
                slots = np.maximum(groups := self._groups(engine, source, rows), 0)
                with np.errstate(all="ignore"):
                    terms = kernels.working_rows(slots, block, form, shift, None)
                    if not np.isfinite(terms).all():
                        raise NonFinite
                    own = _linear_predictor(block, terms[:, :-1], fit.coef.take(slots, axis=0))
                is_fitted = (groups >= 0) & fit.is_fitted[slots]
                eta[start : start + step] = np.where(is_fitted, own, np.nan)
                found = np.zeros(len(slots), dtype=bool)
                if not fit.parameters["alpha"]:
                    found |= self._break_dependencies(terms[:, :-1], slots)
                # Under a penalty, 0 is the prior mean, which the user may have asked for.
                if not fit.parameters["alpha"] or source.schema.unknown_levels == "raise":
                    found |= self._have_new_levels(engine, source, rows, slots)
                n_unidentified += int(np.count_nonzero(found & is_fitted))
        if n_unidentified:
            warn(
                f"The data does not identify the prediction for {n_unidentified:,} row(s): they "
                "have a level that their group lacked, or break a dependency that held among its "
                "columns. Their results take the coefficients that were left out to be 0.",
                RankWarning,
            )
        return self._outputs(eta)

    def _groups(self, engine: Engine, source: MemorySource, rows: Any) -> Integers:
        groups, columns, table = self.fit.groups, source.table.keys["by"], source.table
        if len(columns) != len(groups.labels):
            raise ValueError(
                f"by has {len(columns)} column(s), but the fit had {len(groups.labels)}."
            )
        codes = [
            engine.encoder.codes(*pair, rows) for pair in zip(groups.labels, columns, strict=True)
        ]
        for column, own in zip(columns, codes, strict=True):
            table.refuse_missing(column, rows, np.where(own == UNKNOWN, 0, own))
        found = groups.find(codes)
        if found.min() < 0 and source.schema.unknown_levels == "raise":
            position = int(found.argmin())
            parts = [column.factorize(rows) for column in columns]
            key = [labels.take(own[position : position + 1]).tolist()[0] for own, labels in parts]
            raise ValueError(
                f"The group {key[0] if len(key) == 1 else tuple(key)!r}, at "
                f"{table.describe_row(rows, position)}, was not in the fit. Remove such rows, or "
                'fit with unknown_levels="prior" to give them NaN.'
            )
        return found

    def _have_new_levels(
        self, engine: Engine, source: MemorySource, rows: Any, slots: Integers
    ) -> Mask:
        """Levels that the fit saw, but not in the row's group."""
        found, design = np.zeros(len(slots), dtype=bool), source.schema.design
        for name, has in self.fit.levels.items():
            column = design.labels(name, source.table.predictors.column)
            codes = engine.encoder.codes(design.levels[name], column, rows)
            found |= (codes >= 0) & ~has[slots, np.maximum(codes, 0)]
        return found

    def _break_dependencies(self, terms: Floats, slots: Integers) -> Mask:
        """The rows on which an aliased term's combination is not zero."""
        fit, found = self.fit, np.zeros(len(slots), dtype=bool)
        aliased = fit.aliased.take(slots, axis=0)
        for term in np.flatnonzero(aliased.any(axis=0)):
            rows = np.flatnonzero(aliased[:, term])
            own, combination = slots[rows], fit.transform[slots[rows], :, term]
            sizes = np.abs(terms[rows]) + np.sqrt(fit.squares[own] / fit.squares[own, :1])
            errors = _TOLERANCE * sizes + _ROUNDING * np.abs(fit.shift[own])
            values = np.einsum("ij,ij->i", terms[rows], combination)
            found[rows] |= np.abs(values) > np.einsum("ij,ij->i", errors, np.abs(combination))
        return found

    def _outputs(self, eta: Floats) -> Array:
        fit, link = self.fit, self.fit.family.link
        if self.kind != "class":
            with np.errstate(over="ignore"):
                return link.mean(eta) if self.kind == "mean" else link.probabilities(eta[None])
        classes = fit.layout.schema.classes
        labels: Array = (np.arange(2) if classes is None else classes)[(eta > 0).astype(np.intp)]
        # The type must not depend on the rows, since a lazy result declares it.
        if not fit.is_fitted.all() or fit.layout.schema.unknown_levels != "raise":
            labels = labels.astype(dtype_with_nan(labels.dtype))
            labels[np.isnan(eta)] = None if labels.dtype == object else np.nan
        return np.asarray(labels)


def _linear_predictor(block: Block, terms: Floats, coef: Floats) -> Floats:
    eta = np.einsum("ij,ij->i", terms, coef)
    return np.asarray(eta if block.offset is None else eta + block.offset)
