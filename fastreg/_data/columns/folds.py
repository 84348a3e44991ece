"""Random folds for cross-validation, as functions of a row's position or of its cluster's label.

Nothing is stored for each row, and every pass finds the same folds however the rows are batched.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace

import numpy as np

from fastreg._data.columns.column import Column, Rows
from fastreg._data.columns.labels import Labels, plain
from fastreg._typing import Array, Integers

_CLUSTERS_PER_FOLD = 10  # from which hashing gives folds of about equal size


@dataclass(frozen=True, eq=False)
class RandomFolds:
    count: int
    seed: int
    of_clusters: Integers | None = None  # by the clusters' codes, once all of them are known

    def of_positions(self, first: int, n_rows: int) -> Integers:
        """Each run of `count` rows has every fold once, from a random one on."""
        count, (run, skipped) = self.count, divmod(first, self.count)
        runs = np.arange(run, run + (skipped + n_rows) // count + 1, dtype=np.uint64)
        folds = self._hashed_folds(runs)[:, None] + np.arange(count, dtype=np.int32)
        folds -= np.int32(count) * (folds >= count)
        return np.asarray(folds.ravel()[skipped : skipped + n_rows])

    def of_labels(self, column: Column, rows: Rows) -> Integers:
        """For clusters that are not all known yet."""
        codes, dictionary = column.factorize(rows)
        present, places = np.unique(codes, return_inverse=True)
        return self._hashed_folds(_bits(plain(dictionary.take(present))))[places]

    def over(self, clusters: Labels) -> tuple[RandomFolds, bool]:
        """The folds of all the clusters, and whether `of_labels` gave the same."""
        if len(clusters) < self.count:
            raise ValueError(
                f"cv is {self.count}, but there are only {len(clusters)} clusters, and a fold "
                "keeps each one whole. Lower cv."
            )
        bits = _bits(clusters.values)
        folds = self._hashed_folds(bits)
        are_many = len(clusters) >= _CLUSTERS_PER_FOLD * self.count
        is_even = are_many and len(np.unique(folds)) == self.count
        if not is_even:
            folds[self._hash(bits).argsort(kind="stable")] = np.arange(len(folds)) % self.count
        return replace(self, of_clusters=folds), is_even

    def _hashed_folds(self, values: Array) -> Integers:
        return np.asarray(self._hash(values) % np.uint64(self.count), dtype=np.int32)

    def _hash(self, values: Array) -> Array:
        """Steele, Lea and Flood's SplitMix64."""
        state = values * np.uint64(0x9E3779B97F4A7C15) + np.uint64(self.seed)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
        return np.asarray(state ^ (state >> np.uint64(31)))


def _bits(labels: Array) -> Array:
    """An integer for each label that depends on its value alone, not on its dtype or process."""
    if labels.dtype.kind in "fiub":
        bits = (labels.astype(np.float64) + 0.0).view(np.uint64)
        if labels.dtype.kind == "f":
            return bits
        # Identifiers may differ only in digits that float64 lacks.
        return np.where(np.abs(labels.astype(np.float64)) > 2**53, labels.astype(np.uint64), bits)
    if labels.dtype.kind in "mM":
        return labels.astype(f"{labels.dtype.kind}8[us]").astype(np.uint64)
    texts = (name.encode(errors="replace") for name in Labels(labels).names())
    return np.fromiter(map(zlib.crc32, texts), np.uint64, len(labels))
