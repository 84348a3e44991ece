"""Dask arrays and frames. Each partition is read as a table in memory, where it lies."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastreg._data.block import Block
from fastreg._data.columns import as_array
from fastreg._data.dataset import DataSource, Opening
from fastreg._data.encoding import Encoder, concatenate
from fastreg._data.expression import Expression
from fastreg._data.fingerprint import Fingerprint
from fastreg._data.memory import MemorySource
from fastreg._data.sampling import Sample
from fastreg._data.survey import Survey
from fastreg._data.table import TITLES, Table
from fastreg._typing import Array

# Smaller than a stream's, because it travels.
SAMPLE_ROWS, SAMPLE_BYTES = 200_000, 16 << 20
_FAN_IN = 8
_FIRST_ROWS = 1000


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


class Opaque:
    """Values that travel inside a task. Dask would take a tuple or a dataclass apart."""

    def __init__(self, *values: Any) -> None:
        self.values = values


def compute(task: Any) -> Any:
    """Fuse the reading of each partition with its use, so that no scheduler moves the rows."""
    import dask

    # Dask's fusion fails on the other kinds of node, such as a persisted partition's future.
    fusable = all(hasattr(node, "block_fusion") for node in task.__dask_graph__().values())
    with dask.config.set({"optimization.fuse.delayed": fusable}):
        return task.compute()


def merge_in_tree(parts: Sequence[Any]) -> Any:
    """Join delayed values in order, by their in-place `merge`."""
    import dask

    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [dask.delayed(_merge)(*group) for group in groups]
    return parts[0]


def _merge(*parts: Any) -> Any:
    # Copies, because a task runs again if its worker dies, and must find its inputs unchanged.
    merged = copy.deepcopy(parts[0])
    for part in parts[1:]:
        merged.merge(copy.deepcopy(part))
    return merged


# A delayed partition of X, then those of its row vectors. They are separate arguments of a task:
# for each one inside a tuple, Dask would go through the whole graph.
Piece = tuple[Any, ...]


@dataclass(frozen=True)
class PieceOpening:
    opening: Opening  # without the row vectors that come in the pieces
    roles: tuple[str, ...]  # of those; "keys" may come twice

    def table(self, index: int, X: Any, *vectors: Any) -> Table:
        pairs = list(zip(self.roles, vectors, strict=True))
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

        piece_opening, pieces = self.split(opening)
        heads = (
            piece_opening.table(index, *compute(dask.delayed(_head)(*piece)))
            for index, piece in enumerate(pieces)
        )
        return opening.with_types(next(heads), heads)

    def split(self, opening: Opening) -> tuple[PieceOpening, list[Piece]]:
        X, arguments = self.X, opening.arguments
        if names := self.names():
            X = X[opening.columns(names)]
        vectors = {role: getattr(arguments, role) for role in TITLES}
        if arguments.concomitant_names() is None:
            vectors["concomitant"] = arguments.concomitant
        given = [
            (role, self._aligned(values, TITLES.get(role, role)))
            for role, values in vectors.items()
            if not (values is None or np.isscalar(values) or isinstance(values, Expression))
        ]
        given += [
            ("keys", self._aligned(key, arguments.keys_name)) for key in arguments.key_columns()
        ]
        roles = tuple(role for role, _ in given)
        absent: dict[str, Any] = dict.fromkeys(roles)
        opening = replace(opening, arguments=replace(arguments, **absent))
        pieces = zip(_delayed_parts(X), *(parts for _, parts in given), strict=True)
        return PieceOpening(opening, roles), list(pieces)

    def survey(self, opening: Opening, survey: Survey) -> Survey:
        import dask

        self.opening, self.pieces = self.split(opening)
        shared = Opaque(self.opening, survey, len(self.pieces))
        parts = [
            dask.delayed(_survey)(shared, index, *piece) for index, piece in enumerate(self.pieces)
        ]
        surveyed: _Surveyed = compute(merge_in_tree(parts))
        self.surveyed = surveyed
        return surveyed.survey

    def source(self, encoder: Encoder) -> DataSource:
        return PartitionSource(self, encoder)

    def _aligned(self, values: Any, title: str) -> list[Any]:
        """A row vector, cut where X is."""
        if isinstance(values, str):
            return [values] * self.X.npartitions
        if is_dask(values):
            if hasattr(values, "chunks") and values.ndim == 2:
                values = values.rechunk({1: -1})
            lengths = values.chunks[0] if hasattr(values, "chunks") else (np.nan,)
            if np.isnan(lengths).any() and values.npartitions == self.X.npartitions:
                return _delayed_parts(values)
            if not hasattr(values, "chunks"):
                values = values.to_dask_array(lengths=True)
            elif np.isnan(lengths).any():
                values = values.copy().compute_chunk_sizes()
        if len(values) != sum(self._lengths):
            raise ValueError(
                "Found input variables with inconsistent numbers of samples: "
                f"X has {sum(self._lengths)} rows, but {title} has {len(values)}."
            )
        if is_dask(values):
            return _delayed_parts(values.rechunk({0: self._lengths}))
        edges = pairwise([0, *accumulate(self._lengths)])
        values = as_array(values) if isinstance(values, list | tuple) else values
        return [_cut(values, start, stop) for start, stop in edges]

    @cached_property
    def _lengths(self) -> tuple[int, ...]:
        if self.is_frame:
            return tuple(map(int, self.X.map_partitions(len).compute()))
        X = self.X.copy().compute_chunk_sizes() if np.isnan(self.X.shape[0]) else self.X
        return tuple(X.chunks[0])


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
        import dask

        dask.compute(*self.map(MemorySource.search_non_finite))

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
        shared = Opaque(feed.opening, self.encoder if keys else replace(self.encoder, keys=()))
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
    return [part if isinstance(part, str) else _cut(part, 0, _FIRST_ROWS) for part in piece]


def _cut(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _delayed_parts(collection: Any) -> list[Any]:
    parts = collection.to_delayed()
    return parts if isinstance(parts, list) else list(parts.ravel())
