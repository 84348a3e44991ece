"""A node for Dask's query optimiser. Importing this module imports Dask."""

from functools import cached_property
from typing import Any

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import MapPartitions, _DelayedExpr
from dask.delayed import Delayed


class MapAllColumns(MapPartitions):  # type: ignore[misc]
    """`map_partitions` that tells the optimiser which columns it reads.

    Otherwise another selection from the same frame gets a shuffle or fused files of its own, and
    its rows no longer line up with these.
    """

    @cached_property
    def _name(self) -> str:
        return f"fastreg-{super()._name}"  # Dask reuses any node that has the same name

    @property
    def _projection_columns(self) -> list[Any]:
        return list(self.frame.columns)


def map_partitions(function: Any, X: Any, *others: Any, meta: Any) -> Any:
    others = tuple(_DelayedExpr(other) if isinstance(other, Delayed) else other for other in others)
    mapped = X.map_partitions(function, *others, meta=meta, enforce_metadata=False)
    return new_collection(MapAllColumns(*mapped.expr.operands))
