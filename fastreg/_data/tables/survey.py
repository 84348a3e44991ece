"""What must be known of all the rows before a fit: levels, classes, clusters and totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import Any

import numpy as np

from fastreg._data.columns.codes import MISSING, Dictionary
from fastreg._data.columns.column import CHUNK_ROWS, Column, Rows, chunks, count_rows
from fastreg._data.columns.labels import Labels, LabelSet, distinct, plain
from fastreg._data.columns.text import MAX_TEXT_LEVELS, check_spellings, refuse_identifiers
from fastreg._data.tables.checks import (
    blank_column,
    kept_rows,
    may_skip_rows,
    refuse_empty_column,
    refuse_missing,
    refuse_non_finite_column,
)
from fastreg._data.tables.table import Table
from fastreg._data.terms.draft import Draft
from fastreg._data.terms.schema import Schema
from fastreg._families import LocationScale
from fastreg._typing import Array, Floats, Integers

MOST_WEIGHT = 1e100  # robust errors square the weights, beside the squares of the columns
_MOST_LOG_OFFSET = 1e6  # beyond, a linear predictor is rounded more coarsely than fits converge
_CACHED_ROWS = 1 << 13  # so that a distribution's temporary arrays stay in the processor's cache
_FEW_CLASSES = 8  # up to here, comparing with each class beats sorting or hashing


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums over the kept rows."""

    n_rows: int = 0  # of positive weight, and positive trials
    n_dropped: int = 0
    weight: float = 0.0  # Σ w over those rows
    weighted: bool = False
    log_weight: float = 0.0  # Σ log w over those rows
    trials: float = 0.0  # Σ w·trials
    response: float = 0.0  # Σ w·y, of counts and successes
    log_constant: float = 0.0  # Σ w·(the terms of the log-likelihood that lack the mean)
    saturated: float = 0.0  # the saturated model's log-likelihood, without that constant
    class_weights: Floats = field(default_factory=partial(np.zeros, 0))
    # By role, the distinct labels of each column of a key, among the rows of positive weight.
    n_keys: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def merge(self, other: Totals) -> Totals:
        """The totals of both, whose classes are the same and whose keys are distinct."""
        mine, theirs = vars(self), vars(other)
        sums = {name: mine[name] + theirs[name] for name in mine.keys() - {"weighted", "n_keys"}}
        n_keys = {role: tuple(map(add, n, other.n_keys[role])) for role, n in self.n_keys.items()}
        return Totals(**sums, weighted=self.weighted or other.weighted, n_keys=n_keys)


@dataclass
class Survey:
    """Tables are added one by one, and surveys of different rows merge.

    It finds the levels of the schema's designs that are drafts.
    """

    schema: Schema
    n_kept: int = 0
    n_dropped: int = 0
    blank: str | None = None  # a column that is missing throughout the first rows
    sums: Totals | None = None  # without the dropped rows, the classes and the keys
    class_weights: dict[Any, float] = field(default_factory=dict)
    class_parts: list[Array] = field(default_factory=list)
    # By role, then by the name of a design's column or the position of a key's.
    found: dict[str, dict[Any, LabelSet]] = field(default_factory=dict)

    def add(self, table: Table) -> list[int]:
        """Take in a table. Returns the rows kept of each `CHUNK_ROWS`, if any is left out."""
        schema = self.schema
        drafts = {role: d for role, d in schema.all_designs.items() if isinstance(d, Draft)}
        categorical = [
            (self._found(role, name), table.designs[role].column(name))
            for role, draft in drafts.items()
            for name in draft.levels
        ]
        keys = [
            (self._found(role, position), column)
            for role, key in table.keys.items()
            for position, column in enumerate(key)
        ]
        skips = may_skip_rows(table, schema)
        unchecked = {"y"} if isinstance(schema.distribution, LocationScale) else set()
        reads = skips or categorical or keys or table.vectors.keys() - unchecked
        kept = []
        for chunk in chunks(table.n_rows, CHUNK_ROWS if reads else max(table.n_rows, 1)):
            rows = kept_rows(table, schema, chunk) if skips else chunk
            kept.append(count_rows(rows))
            self.n_kept += kept[-1]
            self.n_dropped += count_rows(chunk) - kept[-1]
            if schema.missing == "drop" and categorical and not isinstance(rows, slice):
                dropped = np.delete(np.r_[chunk].astype(np.int64), rows - chunk.start)
                for found, column in categorical:
                    found.add_dropped(*column.factorize(dropped))
            if kept[-1]:
                counted = self._add_vectors(table, rows)
                for found, column in categorical:
                    found.add(*_factorize(column, table, rows))
                for found, column in keys:
                    codes, dictionary = _factorize(column, table, rows)
                    found.add(codes if counted is None else codes[counted], dictionary)
            elif self.n_dropped == count_rows(chunk):
                self.blank = blank_column(table, schema, chunk)
        for role, draft in drafts.items():
            for name in draft.undeclared:  # now, before a stream's identifiers fill the memory
                if (n_levels := self._found(role, name).at_least()) > MAX_TEXT_LEVELS:
                    refuse_identifiers(f"The column {name!r}", n_levels, self.n_kept)
        return kept

    def merge(self, other: Survey) -> None:
        self.n_kept += other.n_kept
        self.n_dropped += other.n_dropped
        self.blank = self.blank or other.blank
        if other.sums:
            self._add_sums(other.sums)
        for part in other.class_parts:
            self._add_classes(part, [other.class_weights[label] for label in part.tolist()])
        for role, columns in other.found.items():
            for column, found in columns.items():
                self._found(role, column).merge(found)

    def require_rows(self) -> Totals:
        """The sums, once it is certain that some rows count."""
        if self.sums is None and self.n_dropped:
            cause = f" {self.blank} is empty from the first row on." if self.blank else ""
            raise ValueError(
                f"All {self.n_dropped} rows have a missing value, so none is left.{cause}"
            )
        if (sums := self.sums) is None:
            raise ValueError(
                f"Found array with 0 sample(s) (shape=(0, {self.schema.n_features_in})) while a "
                "minimum of 1 is required: X has no rows."
            )
        if not sums.n_rows:
            cause = "sample_weight" if sums.weighted and not sums.weight else "trials"
            raise ValueError(f"Every row has zero weight: {cause} must contain a non-zero number.")
        if (mean := sums.weight / sums.n_rows) < 1 / MOST_WEIGHT:
            raise ValueError(
                f"sample_weight is too small to compute with: its mean is {mean:.3g}, and must be "
                f"at least {1 / MOST_WEIGHT:g}. Rescale it."
            )
        return sums

    def labels(self, role: str) -> dict[Any, Labels]:
        return {column: found.labels() for column, found in self.found.get(role, {}).items()}

    def classes(self) -> Labels:
        classes = Labels(distinct(self.class_parts))
        check_spellings("y", classes.names())
        return classes

    def totals(self, schema: Schema) -> Totals:
        """In the order of a complete schema's classes, and with the counts of its keys."""
        labels = schema.class_labels.values.tolist() if schema.class_labels else []
        if unknown := self.class_weights.keys() - labels:
            raise ValueError(
                f"y has the label {min(unknown)!r}, which is not among the classes {labels}."
            )
        counts: dict[str, Any] = {
            "n_dropped": self.n_dropped,
            "class_weights": np.array([self.class_weights.get(label, 0.0) for label in labels]),
            "n_keys": {role: tuple(map(len, key)) for role, key in schema.key_labels.items()},
        }
        return Totals(**vars(self.require_rows()) | counts)

    def _found(self, role: str, column: str | int) -> LabelSet:
        return self.found.setdefault(role, {}).setdefault(column, LabelSet())

    def _add_sums(self, sums: Totals) -> None:
        self.sums = self.sums.merge(sums) if self.sums else sums

    def _add_vectors(self, table: Table, rows: Rows) -> Array | None:
        """Check and sum the row vectors. Returns which rows count, unless all do."""
        vectors, n_rows = table.vectors, count_rows(rows)
        weights = _non_negative(vectors.get("weights"), table, rows)
        trials = _non_negative(vectors.get("trials"), table, rows)
        if weights is not None and float(weights.max()) > MOST_WEIGHT:
            rule = f"{vectors['weights'].title} must not exceed {MOST_WEIGHT:g}"
            _refuse(weights > MOST_WEIGHT, weights, rule, table, rows)
        if offset := vectors.get("offset"):
            self._check_offset(offset, table, rows)
        counted = None
        for values in (weights, trials):
            if values is not None and not values.all():
                counted = values > 0 if counted is None else counted & (values > 0)

        weight, log_weight = float(n_rows), 0.0
        if weights is not None:
            weight = float(weights.sum(dtype=np.float64))
            positive = weights if counted is None else weights[counted]
            log_weight = float(np.log(positive, dtype=float).sum())
        n_counted = n_rows if counted is None else int(np.count_nonzero(counted))
        if trials is not None and counted is not None:
            weight = _total(counted, weights)
        n_trials = weight if trials is None else _total(trials, weights)
        sums: list[Any] = [n_counted, 0, weight, weights is not None, log_weight, n_trials]
        if "y" in vectors and self.schema.has_labels:
            self._count_classes(vectors["y"], weights, table, rows)
        elif "y" in vectors and not isinstance(self.schema.distribution, LocationScale):
            sums += self._response_sums(vectors["y"], weights, trials, table, rows)
        self._add_sums(Totals(*sums))
        return counted

    def _response_sums(
        self, column: Column, weights: Array | None, trials: Array | None, table: Table, rows: Rows
    ) -> list[float]:
        """Check that y is in the distribution's support, and sum it and its constants."""
        distribution, y = self.schema.distribution, column.numbers(rows)
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            refuse_non_finite_column(column, table, rows)
        for rule, wrong in distribution.outside(y, trials).items():
            _refuse(wrong, y, f"{column.title} must {rule}", table, rows)
        constant = saturated = 0.0
        for part in chunks(len(y), _CACHED_ROWS):
            w, n = (None if vector is None else vector[part] for vector in (weights, trials))
            constants, saturateds = distribution.constants(y[part], n)
            constant, saturated = constant + _total(constants, w), saturated + _total(saturateds, w)
        return [_total(y, weights), constant, saturated]

    def _check_offset(self, offset: Column, table: Table, rows: Rows) -> None:
        values = offset.numbers(rows)
        is_log = not isinstance(self.schema.distribution, LocationScale)
        most = _MOST_LOG_OFFSET if is_log else np.finfo(float).max
        if not -most <= float(values.min()) <= float(values.max()) <= most:
            refuse_non_finite_column(offset, table, rows)
            rule = f"{offset.title} is a logarithm, of odds or a mean, and must be within ±{most:g}"
            _refuse((values < -most) | (values > most), values, rule, table, rows)

    def _count_classes(self, y: Column, weights: Array | None, table: Table, rows: Rows) -> None:
        if y.view is not None and self._count_by_comparing(y.view[rows], weights):
            return
        codes, dictionary = _factorize(y, table, rows)
        counts = np.bincount(codes)
        sums = counts if weights is None else np.bincount(codes, weights)
        present = np.flatnonzero(counts)
        labels = plain(dictionary.take(present))
        if labels.dtype.kind == "f":
            if y.kind == "number":
                refuse_non_finite_column(y, table, rows)
            if (fractional := labels != np.floor(labels)).any():
                raise ValueError(
                    f"Unknown label type: continuous. {y.title} has the value "
                    f"{labels[fractional][0]}, but a classifier needs discrete classes. "
                    "For proportions, pass the successes as y, with `trials`."
                )
        self._add_classes(labels, sums[present].tolist())

    def _count_by_comparing(self, y: Array, weights: Array | None) -> bool:
        """Count if every row has one of the classes so far; at first, 0 and 1 are the guess."""
        labels = list(self.class_weights) or [0, 1]
        if len(labels) > _FEW_CLASSES or isinstance(labels[0], str):
            return False
        found, n_found = {}, 0
        for label in labels:
            matches = y == label
            if count := int(np.count_nonzero(matches)):
                n_found += count
                found[label] = float(count) if weights is None else _total(matches, weights)
        if n_found == len(y):
            self._add_classes(np.array(list(found), dtype=y.dtype), list(found.values()))
        return n_found == len(y)

    def _add_classes(self, labels: Array, weights: Sequence[float]) -> None:
        values = labels.tolist()
        new = [place for place, label in enumerate(values) if label not in self.class_weights]
        if new:
            self.class_parts.append(labels[new])
        for label, weight in zip(values, weights, strict=True):
            self.class_weights[label] = self.class_weights.get(label, 0.0) + weight


def _total(values: Array, weights: Array | None) -> float:
    if weights is None:
        return float(values.sum(dtype=np.float64))
    return float(np.einsum("i,i", weights, values, dtype=np.float64))


def _factorize(column: Column, table: Table, rows: Rows) -> tuple[Integers, Dictionary]:
    codes, dictionary = column.factorize(rows)
    if codes.min() == MISSING:
        refuse_empty_column(column, table)
        refuse_missing(column, table, rows, codes)
    return codes, dictionary


def _non_negative(column: Column | None, table: Table, rows: Rows) -> Array | None:
    if column is None:
        return None
    values = column.numbers(rows)
    if not 0 <= values.min() <= values.max() < np.inf:
        refuse_non_finite_column(column, table, rows)
        _refuse(values < 0, values, f"{column.title} must not be negative", table, rows)
    return values


def _refuse(wrong: Array, values: Array, rule: str, table: Table, rows: Rows) -> None:
    if wrong.any():
        position = int(wrong.argmax())
        raise ValueError(
            f"{rule}, but is {values[position]} at {table.describe_row(rows, position)}."
        )
