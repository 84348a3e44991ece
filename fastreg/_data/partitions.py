"""Dask arrays and frames. Each partition is read as a table in memory, where it lies."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastreg._data.alignment import Alignment, as_sliceable, cut, has_unknown_order, unpack
from fastreg._data.block import Block
from fastreg._data.dataset import DataSource, Opening
from fastreg._data.encoding import Encoder, concatenate
from fastreg._data.expression import Expression
from fastreg._data.fingerprint import Fingerprint
from fastreg._data.graphs import Opaque, compute, merge_in_tree
from fastreg._data.graphs import is_dask as is_dask
from fastreg._data.memory import MemorySource
from fastreg._data.sampling import Sample
from fastreg._data.survey import Survey
from fastreg._data.table import TITLES, Table
from fastreg._typing import Array

# Smaller than a stream's, because it travels.
SAMPLE_ROWS, SAMPLE_BYTES = 200_000, 16 << 20
_FIRST_ROWS = 1000


@dataclass(frozen=True)
class PieceOpening:
    opening: Opening  # without the row vectors that come in the pieces
    roles: tuple[str, ...]  # of those; "keys" may come twice
    places: tuple[int, ...]  # of each role's vector in an unpacked piece

    def table(self, index: int, *piece: Any) -> Table:
        X, *vectors = unpack(*piece)
        pairs = list(zip(self.roles, (vectors[place] for place in self.places), strict=True))
        given = dict(pairs)
        if "keys" in given:
            given["keys"] = [values for role, values in pairs if role == "keys"]
        return replace(self.opening.table(X, **given), place=f" of partition {index}")


class PartitionFeed:
    in_memory = False

    def __init__(self, X: Any) -> None:
        if getattr(X, "ndim", None) != 2:
            raise ValueError("A Dask X must be a frame or a 2D array. Reshape your data.")
        self.is_frame = hasattr(X, "columns")
        self.X = X if self.is_frame else X.rechunk({1: -1})

    def names(self) -> Sequence[str] | None:
        labelled = self.is_frame and all(isinstance(name, str) for name in self.X.columns)
        return list(self.X.columns) if labelled else None

    def first(self, opening: Opening) -> Table:
        import dask

        piece_opening, alignment = self.split(opening)
        heads = (
            piece_opening.table(index, *compute(dask.delayed(_head)(*piece))[0])
            for index, piece in enumerate(alignment.pieces())
        )
        return opening.with_types(next(heads), heads)

    def split(self, opening: Opening) -> tuple[PieceOpening, Alignment]:
        X, arguments = self.X, opening.arguments
        if names := self.names():
            X = X[opening.columns(names)]
        vectors = {role: getattr(arguments, role) for role in TITLES}
        if arguments.concomitant_names() is None:
            vectors["concomitant"] = arguments.concomitant
        given = [
            (role, TITLES.get(role, role), values)
            for role, values in vectors.items()
            if not (values is None or np.isscalar(values) or isinstance(values, Expression))
        ]
        given += [("keys", arguments.keys_name, key) for key in arguments.key_columns()]
        roles = tuple(role for role, _, _ in given)
        absent: dict[str, Any] = dict.fromkeys(roles)
        opening = replace(opening, arguments=replace(arguments, **absent))
        alignment = Alignment(X, [(title, as_sliceable(values)) for _, title, values in given])
        return PieceOpening(opening, roles, alignment.places), alignment

    def survey(self, opening: Opening, survey: Survey) -> Survey:
        import dask

        self.opening, alignment = self.split(opening)
        self.pieces = alignment.pieces()
        shared = Opaque(self.opening, survey, len(self.pieces))
        parts = [
            dask.delayed(_survey)(shared, index, *piece) for index, piece in enumerate(self.pieces)
        ]
        surveyed: _Surveyed = merge_in_tree(parts)
        self.surveyed = surveyed
        return surveyed.survey

    def source(self, encoder: Encoder) -> DataSource:
        return PartitionSource(self, encoder)


@dataclass(frozen=True)
class PartitionSource:
    feed: PartitionFeed
    encoder: Encoder
    in_memory = False

    @property
    def n_rows(self) -> int:
        return self.feed.surveyed.survey.n_kept

    def map(self, function: Callable[..., Any], *, keys: bool = False) -> list[Any]:
        """`function(source)` of each partition that has rows, delayed: a task for each."""
        import dask

        task = Opaque(function)
        return [dask.delayed(_call)(task, *part) for part in self._partitions(keys)]

    def blocks(self, max_rows: int, *, keys: bool = False) -> Iterator[Block]:
        """One pass in this process, to which the partitions are brought in turn."""
        for source in self._fetched(keys):
            yield from source.blocks(max_rows, keys=keys)

    def sample(self, max_rows: int, *, keys: bool = False) -> Block:
        sample = self.feed.surveyed.sample
        if sample.share < 1 and self.n_rows <= min(max_rows, sample.max_rows):
            return concatenate(list(self.blocks(max_rows, keys=keys)))  # uneven partitions
        block = sample.block(self.encoder, max_rows)
        return next(self.blocks(max_rows, keys=keys)) if block is None else block

    def with_encoder(self, encoder: Encoder) -> DataSource:
        return PartitionSource(self.feed, encoder)

    def search_non_finite(self) -> None:
        compute(*self.map(MemorySource.search_non_finite))

    def has_unknown_order(self) -> bool:
        return has_unknown_order(self.feed.X)

    def scatter(self, values: Array) -> Array:
        scattered, start = [], 0
        for source in self._fetched(keys=False, all_rows=True):
            scattered.append(source.scatter(values[start : start + source.n_rows]))
            start += source.n_rows
        return np.concatenate(scattered)

    def _fetched(self, keys: bool, all_rows: bool = False) -> Iterator[MemorySource]:
        import dask

        for shared, surveyed, *piece in self._partitions(keys, all_rows):
            yield _open(shared, surveyed, *dask.compute(*piece))

    def _partitions(self, keys: bool, all_rows: bool = False) -> list[tuple[Any, ...]]:
        """The arguments of `_open`, for each partition that has rows."""
        feed, surveyed = self.feed, self.feed.surveyed
        shared = Opaque(feed.opening, self.encoder if keys else replace(self.encoder, keys={}))
        places = zip(feed.pieces, surveyed.fingerprints, surveyed.kept, strict=True)
        return [
            (shared, Opaque(index, fingerprint, kept), *piece)
            for index, (piece, fingerprint, kept) in enumerate(places)
            if sum(kept) or (all_rows and fingerprint.n_rows)
        ]


@dataclass
class _Surveyed:
    survey: Survey
    sample: Sample
    fingerprints: list[Fingerprint]
    kept: list[list[int]]

    def merge(self, other: _Surveyed) -> None:
        self.survey.merge(other.survey)
        self.sample.merge(other.sample)
        self.fingerprints += other.fingerprints
        self.kept += other.kept


def _open(shared: Opaque, surveyed: Opaque, *piece: Any) -> MemorySource:
    (opening, encoder), (index, fingerprint, kept) = shared.values, surveyed.values
    table, seen = opening.table(index, *piece), fingerprint.again(encoder.in_order)
    seen.add(table)
    fingerprint.require_same(seen)
    # A shuffle may order a partition's rows anew, and so move the incomplete ones.
    return MemorySource(table, encoder, kept if sum(kept) == table.n_rows else None)


def _call(task: Opaque, *partition: Any) -> Any:
    (function,) = task.values
    return function(_open(*partition))


def _survey(shared: Opaque, index: int, *piece: Any) -> _Surveyed:
    opening, empty, n_partitions = shared.values
    table, survey = opening.table(index, *piece), copy.deepcopy(empty)
    sample = Sample(survey.inputs, SAMPLE_ROWS // n_partitions + 3, SAMPLE_BYTES // n_partitions)
    fingerprint = Fingerprint(survey.inputs)
    kept = survey.add(table)
    if table.n_rows:
        sample.add(table)
        fingerprint.add(table)
    return _Surveyed(survey, sample, [fingerprint], [kept])


def _head(*piece: Any) -> list[Any]:
    return [cut(part, 0, _FIRST_ROWS) for part in unpack(*piece)]
