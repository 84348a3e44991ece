"""Run Dask's delayed tasks."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

_FAN_IN = 8


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "__dask_graph__")


class Opaque:
    """Values that travel inside a task. Dask would take a tuple or a dataclass apart."""

    def __init__(self, *values: Any) -> None:
        self.values = values


def delayed(function: Callable[..., Any]) -> Any:
    import dask

    return dask.delayed(function)


def compute(*tasks: Any) -> tuple[Any, ...]:
    """Fuse the reading of each partition with its use, so that no scheduler moves the rows.

    Dask's option for this is global, so other threads would see it.
    """
    import dask
    from dask._task_spec import TaskRef, convert_legacy_graph, cull, fuse_linear_task_spec
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph
    from dask.utils import ensure_dict

    keys = [task.key for task in tasks]
    graph = ensure_dict(HighLevelGraph.merge(*(task.dask for task in tasks)))
    if not any(isinstance(node, TaskRef) for node in graph.values()):  # a future cannot be fused
        graph = fuse_linear_task_spec(cull(convert_legacy_graph(graph), keys), keys)
        fused = HighLevelGraph.from_collections(keys[0], graph)
        tasks = tuple(Delayed(key, fused, layer=keys[0]) for key in keys)
    return tuple(dask.compute(*tasks))


def merge_in_tree(parts: Sequence[Any]) -> Any:
    """Join delayed values in order, by their in-place `merge`, and compute the result."""
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [delayed(_merge)(*group) for group in groups]
    return compute(parts[0])[0]


def _merge(*parts: Any) -> Any:
    # Copies, because a task runs again if its worker dies, and must find its inputs unchanged.
    merged = copy.deepcopy(parts[0])
    for part in parts[1:]:
        merged.merge(copy.deepcopy(part))
    return merged
