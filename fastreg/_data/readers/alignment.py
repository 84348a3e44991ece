"""Pair the rows of a Dask X with those of its row vectors.

Dask optimises each collection by itself. Two selections from one frame may then fuse its Parquet
files differently, or each run its shuffle, which orders rows by their arrival. So vectors from X's
own frame are read in one expression with it. The others are matched by position.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastreg._data.columns.column import as_array
from fastreg._data.readers.graphs import Opaque, compute, delayed, is_dask
from fastreg._data.tables import require_rows
from fastreg._warnings import warn

# An array keeps only the graph of the frame that it was made from, so shuffles go by their keys.
_SHUFFLE = re.compile(r"(disk|task|simple|p2p)shuffle-|hashjoinp2p-")
_MATCHED_BY_POSITION = (
    "X and {0} are matched by position, but Dask shuffles their rows separately (in a merge, a "
    "grouping or a sort), and may order them differently each time, so the result may be wrong. "
    "Keep {0} as a column of X's Dask frame, or call persist() on the shuffled frame before "
    "taking arrays or values from it."
)

# Delayed: a partition of X with the vectors that are read with it, then each of the other vectors.
# They are separate arguments of a task: for each one inside a tuple, Dask would go through the
# whole graph.
Partition = tuple[Any, ...]


class Alignment:
    def __init__(self, X: Any, vectors: Sequence[tuple[str, Any]]) -> None:
        """`vectors` has the title and the values of each."""
        self.X = X
        vectors = [(name, as_array(v) if isinstance(v, list | tuple) else v) for name, v in vectors]
        joint = [_is_from_same_frame(X, values) for _, values in vectors]
        self.joint = [values for (_, values), same in zip(vectors, joint, strict=True) if same]
        self.separate = [vector for vector, same in zip(vectors, joint, strict=True) if not same]
        # The place of each vector among the values that `unpack` gives after X.
        self.places = tuple(np.argsort(np.argsort(np.logical_not(joint), kind="stable")).tolist())
        ours = _shuffles(X) if self.separate else set()
        self._is_shuffled = bool(ours)
        for title, values in self.separate:
            theirs = _shuffles(values)
            self._is_shuffled |= bool(theirs)
            if ours != theirs and (has_unknown_order(X) or has_unknown_order(values)):
                warn(_MATCHED_BY_POSITION.format(title))

    def partitions(self) -> list[Partition]:
        others = [self._partitioned(title, values) for title, values in self.separate]
        return list(zip(self._parts, *others, strict=True))

    def map_frame(self, function: Callable[..., Any], meta: Any) -> Any:
        """`function(index, *partition)` of each one, as a frame that Dask knows to have X's rows.

        Dask assigns any other frame to X by its index, whose labels may repeat.
        """
        from fastreg._data.readers.dask_expression import map_partitions

        X, others = self.X, []
        if self.separate:
            # Counted in the graph, because Dask may yet fuse partitions or select some.
            counts = map_partitions(_count, X, meta=(None, "int64"))
            n_rows = len(X)
            for title, values in self.separate:
                _require_rows(n_rows, title, values)
            whole = [values if is_dask(values) else Opaque(values) for _, values in self.separate]
            others = [counts.cumsum(), delayed(Opaque)(*whole)]
        shared = Opaque(function, len(self.joint))
        return map_partitions(_map_partition, X, shared, *self.joint, *others, meta=meta)

    @cached_property
    def _parts(self) -> list[Any]:
        if not self.joint:
            return self._delayed(self.X)
        from dask.dataframe.dask_expr import new_collection
        from dask.dataframe.dask_expr._expr import are_co_aligned, optimize_blockwise_fusion

        from fastreg._data.readers.dask_expression import map_partitions

        joint = map_partitions(Opaque, self.X, *self.joint, meta=self.X._meta).expr
        if not self._is_shuffled:
            # Simplifying skips unused columns, but may give each selection a shuffle of its own.
            simplified = joint.simplify()
            joint = simplified if are_co_aligned(*simplified.dependencies()) else joint
        fused = joint.lower_completely()
        fused = fused if self._is_shuffled else optimize_blockwise_fusion(fused)
        return list(new_collection(fused).to_delayed(optimize_graph=False))

    def _delayed(self, collection: Any) -> list[Any]:
        # Unoptimised, collections that come from one shuffle share its tasks.
        parts = collection.to_delayed(optimize_graph=not self._is_shuffled)
        return parts if isinstance(parts, list) else list(parts.ravel())

    def _partitioned(self, title: str, values: Any) -> list[Any]:
        if not is_dask(values):
            _require_rows(sum(self._lengths), title, values)
            edges = pairwise([0, *accumulate(self._lengths)])
            return [cut(values, start, stop) for start, stop in edges]
        if _is_array(values):
            values = values.rechunk({1: -1}) if values.ndim == 2 else values
            if not np.isnan(values.shape[0]):
                _require_rows(sum(self._lengths), title, values)
                return self._delayed(values.rechunk({0: self._lengths}))
        parts = self._delayed(values)
        if len(parts) == len(self._parts) and _is_divided_alike(self.X, values):
            return parts
        lengths = _lengths(parts)
        require_rows(sum(self._lengths), title, sum(lengths))
        if lengths == self._lengths:
            return parts
        starts, joined = np.cumsum([0, *lengths]), []
        for start, stop in pairwise([0, *accumulate(self._lengths)]):
            first = min(int(starts.searchsorted(start, "right")), len(parts)) - 1
            last = max(int(starts.searchsorted(stop)), first + 1)
            skipped = int(starts[first])
            joined.append(delayed(_join)(start - skipped, stop - skipped, *parts[first:last]))
        return joined

    @cached_property
    def _lengths(self) -> tuple[int, ...]:
        if _is_array(self.X) and not np.isnan(self.X.shape[0]):
            return tuple(self.X.chunks[0])
        return _lengths(self._parts)


def has_unknown_order(values: Any) -> bool:
    """Whether another computation of the values may order their rows differently."""
    if not _shuffles(values):
        return False
    if _is_array(values) or not values.known_divisions:
        return True
    # An index without ties fixes the order, as after `set_index`.
    return not all(compute(*map(delayed(_ascends), values.to_delayed())))


def unpack(first: Any, *others: Any) -> list[Any]:
    """The partition of X and those of its row vectors, from a computed partition."""
    return [*(first.values if isinstance(first, Opaque) else [first]), *others]


def cut(values: Any, start: int, stop: int) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def _is_from_same_frame(X: Any, values: Any) -> bool:
    if not is_dask(values) or _is_array(X) or _is_array(values):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(X.expr, values.expr) and X.npartitions == values.npartitions)


def _is_divided_alike(X: Any, values: Any) -> bool:
    """Whether as many partitions can be paired without a pass to count their rows."""
    if _is_array(X) or _is_array(values):
        return bool(_is_array(X) and _is_array(values) and np.isnan(X.shape[0]))
    return bool(X.known_divisions and X.divisions == values.divisions)


def _shuffles(values: Any) -> set[str]:
    """The names of the shuffles that computing the values would run."""
    if not is_dask(values):
        return set()
    from dask._task_spec import Task

    return {
        key[0]
        for key, node in values.__dask_graph__().items()
        if isinstance(key, tuple) and _SHUFFLE.match(key[0]) and isinstance(node, Task | tuple)
    }


def _ascends(part: Any) -> bool:
    return bool(part.index.is_monotonic_increasing and part.index.is_unique)


def _lengths(parts: Sequence[Any]) -> tuple[int, ...]:
    return compute(*map(delayed(_length), parts))


def _length(part: Any) -> int:
    return int(unpack(part)[0].shape[0])


def _require_rows(n_rows: int, title: str, values: Any) -> None:
    unknown = is_dask(values) and _is_array(values) and np.isnan(values.shape[0])
    require_rows(n_rows, title, len(values.copy().compute_chunk_sizes() if unknown else values))


def _join(start: int, stop: int, *parts: Any) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[start:stop]
    from dask.dataframe.dispatch import concat

    return cut(concat(list(parts)), start, stop)


def _count(part: Any) -> Any:
    import pandas as pd

    return pd.Series([len(part)])


def _map_partition(X: Any, shared: Opaque, *others: Any, partition_info: Any = None) -> Any:
    function, n_joint = shared.values
    vectors = list(others[:n_joint])
    if others[n_joint:]:
        stops, whole = others[n_joint:]
        stop = int(stops.iloc[-1])
        vectors += [cut(unpack(values)[0], stop - len(X), stop) for values in whole.values]
    return function(partition_info["number"], X, *vectors)
