"""What must be known of all the rows before a fit: levels, classes, clusters and totals."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any

import numpy as np

from fastreg._data.columns.codes import MISSING, Dictionary
from fastreg._data.columns.column import CHUNK_ROWS, Column, Rows, chunks, count_rows
from fastreg._data.columns.labels import Labels, LabelSet, distinct, plain
from fastreg._data.columns.text import MAX_TEXT_LEVELS, check_spellings, refuse_identifiers
from fastreg._data.tables.request import ROLES
from fastreg._data.tables.table import Table
from fastreg._data.terms.draft import Draft
from fastreg._data.terms.schema import Schema
from fastreg._families import LocationScale
from fastreg._typing import Array, Floats, Integers

_MOST_WEIGHT = 1e100  # robust errors square the weights, beside the squares of the columns
_MOST_LOG_OFFSET = 1e6  # beyond, a linear predictor is rounded more coarsely than fits converge
_LARGEST = float(np.finfo(np.float64).max)
_CACHED_ROWS = 1 << 13  # so that a distribution's temporary arrays stay in the processor's cache
_PART_ROWS = 1 << 17  # of one thread's task
_FEW_CLASSES = 8  # up to here, comparing with each class beats sorting or hashing


@dataclass(eq=False)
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
        roles = self.n_keys.keys() & other.n_keys.keys()
        n_keys = {role: tuple(map(add, self.n_keys[role], other.n_keys[role])) for role in roles}
        return Totals(**sums, weighted=self.weighted or other.weighted, n_keys=n_keys)


@dataclass
class Survey:
    """Tables are added one by one, and surveys of different rows merge.

    It holds no schema, whose levels would travel back from every Dask partition.
    """

    n_kept: int = 0
    sums: Totals = field(default_factory=Totals)
    blank: str | None = None  # a column that is missing throughout the first rows
    class_weights: dict[Any, float] = field(default_factory=dict)
    class_parts: list[Array] = field(default_factory=list)
    # By role, and the name of a design's column or the position of a key's.
    found: dict[tuple[str, Any], LabelSet] = field(default_factory=partial(defaultdict, LabelSet))
    # X's levels again, if they are wanted after each table. Declared orders are slow to look up.
    unordered: dict[str, LabelSet] = field(default_factory=dict)
    # The labels of the key "by" in the rows that are dropped or have no weight.
    uncounted_keys: set[tuple[Any, ...]] = field(default_factory=set)

    def add(self, table: Table, schema: Schema) -> list[int]:
        """Take in a table, and find the levels of the designs that are drafts.

        Returns the rows kept of each `CHUNK_ROWS`, if any is left out.
        """
        drafts = {role: d for role, d in schema.all_designs.items() if isinstance(d, Draft)}
        categorical = [
            (role, name, draft.labels(name, table.designs[role].column))
            for role, draft in drafts.items()
            for name in draft.levels
        ]
        skips = table.may_skip_rows(schema)
        unchecked = {"y"} if isinstance(schema.distribution, LocationScale) else set()
        checks = bool(table.vectors.keys() - unchecked)
        in_parts = checks and not (skips or table.keys) and is_long(table)
        if in_parts:
            self._add_in_parts(table, schema)
        reads = skips or categorical or table.keys or (checks and not in_parts)
        kept = []
        for chunk in chunks(table.n_rows, CHUNK_ROWS if reads else max(table.n_rows, 1)):
            rows = table.kept_rows(schema, chunk) if skips else chunk
            kept.append(count_rows(rows))
            self.n_kept += kept[-1]
            self.sums.n_dropped += count_rows(chunk) - kept[-1]
            if schema.missing == "drop" and categorical and not isinstance(rows, slice):
                dropped = np.delete(np.r_[chunk].astype(np.int64), rows - chunk.start)
                for role, name, column in categorical:
                    self.found[role, name].add_dropped(*column.factorize(dropped))
            counted: Rows = slice(0)
            if kept[-1]:
                counted = rows if in_parts else self._add_vectors(table, schema, rows)
                for role, name, column in categorical:
                    self._add_levels(role, name, *_factorize(column, table, rows))
                coded = {
                    c: _factorize(c, table, rows)
                    for c in dict.fromkeys(chain(*table.keys.values()))
                }
                for role, key in table.keys.items():
                    for position, column in enumerate(key):
                        codes, dictionary = coded[column]
                        self.found[role, position].add(codes[counted], dictionary)
            elif self.sums.n_dropped == count_rows(chunk):
                self.blank = table.blank_column(schema, chunk)
            if "by" in table.keys and not (isinstance(rows, slice) and isinstance(counted, slice)):
                others = np.delete(np.r_[chunk], np.r_[rows][counted] - chunk.start)
                self.uncounted_keys.update(_keys_of(table.keys["by"], others.astype(np.int64)))
        for role, draft in drafts.items():
            for name in draft.undeclared:  # now, before a stream's identifiers fill the memory
                if (n_levels := self.found[role, name].at_least()) > MAX_TEXT_LEVELS:
                    refuse_identifiers(f"The column {name!r}", n_levels, self.n_kept)
        return kept

    def merge(self, other: Survey) -> None:
        self.n_kept += other.n_kept
        self.sums = self.sums.merge(other.sums)
        self.blank = self.blank or other.blank
        self.uncounted_keys |= other.uncounted_keys
        for part in other.class_parts:
            self._add_classes(part, [0.0] * len(part))
        for label, weight in other.class_weights.items():
            self.class_weights[label] += weight
        for column, found in other.found.items():
            self.found[column].merge(found)

    def require_rows(self, schema: Schema) -> None:
        """Raise unless some rows count."""
        sums = self.sums
        if not self.n_kept and sums.n_dropped:
            cause = f" {self.blank} is empty from the first row on." if self.blank else ""
            raise ValueError(
                f"All {sums.n_dropped} rows have a missing value, so none is left.{cause}"
            )
        if not self.n_kept:
            raise ValueError(
                f"Found array with 0 sample(s) (shape=(0, {schema.n_features_in})) while a "
                "minimum of 1 is required: X has no rows."
            )
        if not sums.n_rows:
            cause = "sample_weight" if sums.weighted and not sums.weight else "trials"
            raise ValueError(f"Every row has zero weight: {cause} must contain a non-zero number.")
        if (mean := sums.weight / sums.n_rows) < 1 / _MOST_WEIGHT:
            raise ValueError(
                f"sample_weight is too small to compute with: its mean is {mean:.3g}, and must be "
                f"at least {1 / _MOST_WEIGHT:g}. Rescale it."
            )

    def labels(self, role: str) -> dict[Any, Labels]:
        return {name: found.labels() for (of, name), found in self.found.items() if of == role}

    def key_labels(self) -> dict[str, tuple[Labels, ...]]:
        roles = [role for role, position in self.found if ROLES.get(role) == "key" and not position]
        return {role: tuple(self.labels(role).values()) for role in roles}

    def classes(self) -> Labels:
        classes = Labels(distinct(self.class_parts))
        check_spellings("y", classes.names())
        return classes

    def totals(self, schema: Schema) -> Totals:
        """The sums, completed with the weights of a schema's classes and the counts of its keys."""
        labels = schema.class_labels.values.tolist() if schema.class_labels else []
        if unknown := self.class_weights.keys() - labels:
            raise ValueError(
                f"y has the label {min(unknown)!r}, which is not among the classes {labels}."
            )
        self.sums.class_weights = np.array([self.class_weights.get(each, 0.0) for each in labels])
        self.sums.n_keys = {role: tuple(map(len, key)) for role, key in schema.key_labels.items()}
        return self.sums

    def _add_levels(self, role: str, name: str, codes: Integers, dictionary: Dictionary) -> None:
        self.found[role, name].add(codes, dictionary)
        if role == "X" and name in self.unordered:
            self.unordered[name].add(codes, replace(dictionary, declared=False))

    def _add_in_parts(self, table: Table, schema: Schema) -> None:
        """The row vectors, on the table's threads. Their first rows suggest the classes."""
        self._add_vectors(table, schema, slice(0, _CACHED_ROWS))
        classes = dict.fromkeys(self.class_weights, 0.0)

        def survey_of(start: int) -> Survey:
            part = Survey(class_weights=classes.copy())
            part._add_vectors(table, schema, slice(start, min(start + _PART_ROWS, table.n_rows)))
            return part

        for part in table.workers.map(survey_of, range(_CACHED_ROWS, table.n_rows, _PART_ROWS)):
            self.merge(part)

    def _add_vectors(self, table: Table, schema: Schema, rows: Rows) -> Rows:
        """Check and sum the row vectors. Returns the positions of the rows that count."""
        vectors, sums, distribution = table.vectors, self.sums, schema.distribution
        is_real = isinstance(distribution, LocationScale)
        weights, trials, counted = row_sizes(table, rows)
        most = _MOST_LOG_OFFSET if distribution.has_log_offset and not is_real else _LARGEST
        _bounded(vectors.get("offset"), -most, most, table, rows)

        n_counted = count_rows(rows) if isinstance(counted, slice) else len(counted)
        weight = n_counted if weights is None else _total(positive := weights[counted])
        sums.n_rows += n_counted
        sums.weight += weight
        sums.trials += weight if trials is None else _total(trials, weights)
        if weights is not None:
            sums.weighted = True
            sums.log_weight += _total(np.log(positive, dtype=np.float64))

        if "y" in vectors and schema.has_labels:
            self._count_classes(vectors["y"], weights, table, rows)
        elif "y" in vectors and not is_real:
            y = table.finite_numbers(vectors["y"], rows)
            for rule, wrong in (
                distribution.outside(y, trials) | distribution.beyond_link(y)
            ).items():
                _refuse(vectors["y"], f"must {rule}", wrong, table, rows)
            y, trials, weights = _tallied(y, trials, weights)
            sums.response += _total(y, weights)
            for part in chunks(len(y), _CACHED_ROWS):
                w, n = (None if vector is None else vector[part] for vector in (weights, trials))
                constants, saturated = distribution.constants(y[part], n)
                sums.log_constant += _total(constants, w)
                sums.saturated += _total(saturated, w)
        return counted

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
                table.finite_numbers(y, rows)
            if (fractional := labels != np.floor(labels)).any():
                raise ValueError(
                    f"Unknown label type: continuous. {y.title} has the value "
                    f"{labels[fractional][0]}, but a classifier needs discrete classes. "
                    "For proportions, pass the successes as y, with `trials`."
                )
        self._add_classes(labels, sums[present].tolist())

    def _count_by_comparing(self, y: Array, weights: Array | None) -> bool:
        """Count if every row has one of the classes so far. Until another occurs, try 0 and 1."""
        known = self.class_weights.keys()
        labels = [False, True] if known <= {0, 1} else list(known)  # which compare in y's own dtype
        if len(labels) > _FEW_CLASSES or isinstance(labels[0], str):
            return False
        found, n_found = {}, 0
        for label in labels:
            matches = y == label
            if count := int(np.count_nonzero(matches)):
                n_found += count
                found[label] = float(count) if weights is None else _total(matches * weights)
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


def is_long(table: Table) -> bool:
    """Whether its row vectors are worth checking on several threads, and can be."""
    in_place = (column.view is not None for column in table.vectors.values())
    return table.n_rows >= 4 * _PART_ROWS and all(in_place)


def row_sizes(table: Table, rows: Rows) -> tuple[Array | None, Array | None, Rows]:
    """Some rows' weights and trials, checked, and the positions where neither is zero."""
    weights = _bounded(table.vectors.get("weights"), 0, _MOST_WEIGHT, table, rows)
    trials = _bounded(table.vectors.get("trials"), 0, _LARGEST, table, rows)
    masks = [each > 0 for each in (weights, trials) if each is not None and not each.all()]
    return weights, trials, np.flatnonzero(reduce(np.logical_and, masks)) if masks else np.s_[:]


def _keys_of(columns: Sequence[Column], rows: Integers) -> Iterator[tuple[Any, ...]]:
    """The labels of those rows that lack none."""
    if not len(rows):
        return iter(())
    codes, dictionaries = zip(*(column.factorize(rows) for column in columns), strict=True)
    ordered = np.array(codes)[:, np.lexsort(codes)]
    is_new = np.diff(ordered, prepend=MISSING).any(axis=0) & (ordered != MISSING).all(axis=0)
    if not is_new.any():
        return iter(())
    labels = (
        plain(own.take(each)) for own, each in zip(dictionaries, ordered[:, is_new], strict=True)
    )
    return zip(*(own if own.dtype.kind in "mM" else own.tolist() for own in labels), strict=True)


def _tallied(
    y: Array, trials: Array | None, weights: Array | None
) -> tuple[Array, Array | None, Array | None]:
    """Many rows of small whole counts as their few distinct values, with the weight of each."""
    columns = [y] if trials is None else [y, trials]
    if len(y) < _CACHED_ROWS // 2:
        return y, trials, weights
    sizes = [int(column.max()) + 1 for column in columns]
    if math.prod(sizes) > len(y) // 2 or y.min() < 0:
        return y, trials, weights
    whole = [column.astype(np.intp, copy=False) for column in columns]
    if any(c.dtype.kind == "f" and (c != w).any() for c, w in zip(columns, whole, strict=True)):
        return y, trials, weights
    totals = np.bincount(whole[0] if trials is None else whole[1] * sizes[0] + whole[0], weights)
    n, values = np.divmod(present := np.flatnonzero(totals), sizes[0])
    return values, None if trials is None else n, totals[present]


def _total(values: Array, weights: Array | None = None) -> float:
    if weights is None:
        return float(values.sum(dtype=np.float64))
    return float(np.einsum("i,i", weights, values, dtype=np.float64))


def _factorize(column: Column, table: Table, rows: Rows) -> tuple[Integers, Dictionary]:
    codes, dictionary = column.factorize(rows)
    if codes.min() == MISSING:
        table.refuse_empty_column(column)
        table.refuse_missing(column, rows, codes)
    return codes, dictionary


def _bounded(
    column: Column | None, least: float, most: float, table: Table, rows: Rows
) -> Array | None:
    """The values of a row vector that is given: a size, from zero up, or else an offset."""
    if column is None:
        return None
    values = column.numbers(rows)
    if not least <= float(values.min(initial=0)) <= float(values.max(initial=0)) <= most:
        table.finite_numbers(column, rows)
        if least:
            rule = f"is a logarithm, of odds or a mean, and must be within ±{most:g}"
            _refuse(column, rule, (values < least) | (values > most), table, rows)
        _refuse(column, "must not be negative", values < 0, table, rows)
        _refuse(column, f"must not exceed {most:g}", values > most, table, rows)
    return values


def _refuse(column: Column, rule: str, wrong: Array, table: Table, rows: Rows) -> None:
    if wrong.any():
        position = int(wrong.argmax())
        value, row = column.numbers(rows)[position], table.describe_row(rows, position)
        raise ValueError(f"{column.title} {rule}, but is {value} at {row}.")
