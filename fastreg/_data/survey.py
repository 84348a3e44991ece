"""What must be known of all the rows before a fit: levels, classes, clusters and totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastreg._data.checks import (
    Inputs,
    blank_column,
    has_empty_rows,
    kept_rows,
    parts_of,
    refuse_empty_column,
    refuse_non_finite_column,
)
from fastreg._data.codes import MISSING, Dictionary
from fastreg._data.columns import Column, Rows
from fastreg._data.encoding import refuse_missing
from fastreg._data.labels import Labels, LabelSet, distinct, plain
from fastreg._data.table import Table, count_rows
from fastreg._data.text import (
    MAX_TEXT_LEVELS,
    refuse_identifiers,
    refuse_lookalikes,
    warn_of_variants,
)
from fastreg._families import LINEAR, Distribution, LocationScale
from fastreg._typing import Array, Floats, Integers

CHUNK_ROWS = 1 << 16
MOST_WEIGHT = 1e100  # robust errors square the weights, beside the squares of the columns
_MOST_LOG_OFFSET = 1e6  # beyond, a linear predictor is rounded more coarsely than fits converge
_FEW_CLASSES = 8  # up to here, comparing with each class beats sorting or hashing


@dataclass(frozen=True, eq=False)
class Totals:
    """Sums over the kept rows."""

    n_rows: int  # of positive weight, and positive trials
    n_dropped: int
    weight: float  # Σ w over those rows
    weighted: bool
    log_weight: float  # Σ log w over those rows
    trials: float  # Σ w·trials
    response: float  # Σ w·y, of counts and successes
    class_weights: Floats
    log_constant: float  # Σ w·log C(trials, y), or −Σ w·log y!
    saturated: float  # the saturated model's log-likelihood, without that constant
    n_keys: dict[str, tuple[int, ...]]  # distinct labels among the rows of positive weight

    def merge(self, other: Totals) -> Totals:
        """The totals of both, whose classes are the same and whose keys are distinct."""
        return Totals(
            self.n_rows + other.n_rows,
            self.n_dropped + other.n_dropped,
            self.weight + other.weight,
            self.weighted or other.weighted,
            self.log_weight + other.log_weight,
            self.trials + other.trials,
            self.response + other.response,
            self.class_weights + other.class_weights,
            self.log_constant + other.log_constant,
            self.saturated + other.saturated,
            {
                role: tuple(map(sum, zip(counts, other.n_keys[role], strict=True)))
                for role, counts in self.n_keys.items()
            },
        )


@dataclass
class Survey:
    """Tables are added one by one, and surveys of different rows merge."""

    inputs: Sequence[Inputs]
    drop: bool
    find_levels: bool
    distribution: Distribution = LINEAR.distribution
    has_labels: bool = False
    n_kept: int = 0
    n_dropped: int = 0
    weighted: bool = False
    blank: str | None = None  # a column that is missing throughout the first rows
    # Counted rows, then the sums in the order of `Totals`.
    sums: list[float] = field(default_factory=lambda: [0.0] * 7)
    class_weights: dict[Any, float] = field(default_factory=dict)
    class_parts: list[Array] = field(default_factory=list)
    levels: dict[tuple[int, str], LabelSet] = field(default_factory=dict)
    keys: list[LabelSet] = field(default_factory=list)

    def add(self, table: Table) -> list[int]:
        """Take in a table. Returns the rows kept of each `CHUNK_ROWS`, if any is left out."""
        vectors = table.vectors
        self.weighted |= "weights" in vectors
        self.keys = self.keys or [LabelSet() for _ in table.keys]
        categorical = [
            (self.levels.setdefault((part, name), LabelSet()), predictors.column(name))
            for part, (used, predictors) in enumerate(parts_of(table, self.inputs))
            if self.find_levels and used.categorical
            for name in used.names
            if name in used.categorical
        ]
        reads_y = "y" in vectors and not isinstance(self.distribution, LocationScale)
        skips = self.drop or has_empty_rows(table, self.inputs)
        reads = skips or reads_y or categorical or table.keys or vectors.keys() - {"y"}
        step = CHUNK_ROWS if reads else max(table.n_rows, 1)
        kept = []
        for start in range(0, table.n_rows, step):
            window = slice(start, min(start + step, table.n_rows))
            rows = kept_rows(table, self.inputs, window, self.drop) if skips else window
            kept.append(count_rows(rows))
            self.n_kept += kept[-1]
            self.n_dropped += count_rows(window) - kept[-1]
            if self.drop and categorical and not isinstance(rows, slice):
                dropped = np.delete(np.arange(start, window.stop, dtype=np.int64), rows - start)
                for found, column in categorical:
                    found.add_dropped(*column.factorize(dropped))
            if kept[-1]:
                counted = self._add_vectors(table, rows)
                for found, column in categorical:
                    _add_labels(found, column, table, rows, None)
                for found, column in zip(self.keys, table.keys, strict=True):
                    _add_labels(found, column, table, rows, counted)
            elif self.n_dropped == count_rows(window):
                self.blank = blank_column(table, self.inputs, window)
        for (part, name), found in self.levels.items():
            # Now, so that a stream's identifiers do not fill the memory first.
            if name in self.inputs[part].undeclared and found.at_least() > MAX_TEXT_LEVELS:
                refuse_identifiers(f"The column {name!r}", found.at_least(), self.n_kept)
        return kept

    def merge(self, other: Survey) -> None:
        self.n_kept += other.n_kept
        self.n_dropped += other.n_dropped
        self.weighted |= other.weighted
        self.blank = self.blank or other.blank
        self._add_sums(other.sums)
        for part in other.class_parts:
            self._add_classes(part, [other.class_weights[label] for label in part.tolist()])
        for key, found in other.levels.items():
            self.levels.setdefault(key, LabelSet()).merge(found)
        self.keys = self.keys or [LabelSet() for _ in other.keys]
        for mine, theirs in zip(self.keys, other.keys, strict=False):
            mine.merge(theirs)

    def key_labels(self, role: str) -> dict[str, tuple[Labels, ...]]:
        return {role: tuple(found.labels() for found in self.keys)} if self.keys else {}

    def classes(self) -> Labels:
        classes = Labels(distinct(self.class_parts))
        refuse_lookalikes("y", classes.names())
        warn_of_variants("y", classes.names())
        return classes

    def totals(self, classes: Labels | None, keys: dict[str, tuple[Labels, ...]]) -> Totals:
        class_weights = np.zeros(0)
        if classes is not None:
            labels = classes.values.tolist()
            if unknown := self.class_weights.keys() - labels:
                raise ValueError(
                    f"y has the label {min(unknown)!r}, which is not among the classes {labels}."
                )
            class_weights = np.array([self.class_weights.get(label, 0.0) for label in labels])
        n_rows, weight, log_weight, trials, response, log_constant, saturated = self.sums
        return Totals(
            int(n_rows),
            self.n_dropped,
            weight,
            self.weighted,
            log_weight,
            trials,
            response,
            class_weights,
            log_constant,
            saturated,
            {role: tuple(map(len, key)) for role, key in keys.items()},
        )

    def _add_sums(self, sums: Sequence[float]) -> None:
        self.sums = [mine + float(theirs) for mine, theirs in zip(self.sums, sums, strict=True)]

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

        def total(values: Array) -> float:
            if weights is None:
                return float(values.sum(dtype=np.float64))
            return float(np.einsum("i,i", weights, values, dtype=np.float64))

        weight, log_weight = float(n_rows), 0.0
        if weights is not None:
            weight = float(weights.sum(dtype=np.float64))
            log_weight = np.log(weights if counted is None else weights[counted], dtype=float).sum()
        n_counted = n_rows if counted is None else int(np.count_nonzero(counted))
        if trials is not None and counted is not None:
            weight = total(counted)
        sums = [n_counted, weight, log_weight, weight if trials is None else total(trials), 0, 0, 0]
        if "y" in vectors and self.has_labels:
            self._count_classes(vectors["y"], weights, table, rows)
        elif "y" in vectors and not isinstance(self.distribution, LocationScale):
            y = vectors["y"].numbers(rows)
            if y.dtype.kind == "f" and not -np.inf < y.min() <= y.max() < np.inf:
                refuse_non_finite_column(vectors["y"], table, rows)
            for rule, wrong in self.distribution.outside(y, trials).items():
                _refuse(wrong, y, f"{vectors['y'].title} must {rule}", table, rows)
            sums[4:] = map(total, (y, *self.distribution.constants(y, trials)))
        self._add_sums(sums)
        return counted

    def _check_offset(self, offset: Column, table: Table, rows: Rows) -> None:
        values = offset.numbers(rows)
        most = (
            np.finfo(float).max
            if isinstance(self.distribution, LocationScale)
            else _MOST_LOG_OFFSET
        )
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
                weight = (
                    count if weights is None else np.einsum("i,i", weights, matches, dtype=float)
                )
                found[label] = float(weight)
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


def _add_labels(
    found: LabelSet, column: Column, table: Table, rows: Rows, counted: Array | None
) -> None:
    codes, dictionary = _factorize(column, table, rows)
    found.add(codes if counted is None else codes[counted], dictionary)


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
