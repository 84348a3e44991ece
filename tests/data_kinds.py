"""The same rows as every kind of X, and blocks as plain matrices."""

import json

import numpy as np
import pytest

from fastreg._data import Batches, NonFinite
from fastreg._storage.fields import Fields
from fastreg._storage.schema import read_schema, write_schema
from fastreg._storage.values import decode, encode

EAGER = ["pandas", "pandas-nullable", "polars", "arrow", "arrow-chunked"]
LAZY = ["lazy", "batches", "dask"]


def frame_of(kind, columns):
    """A frame from a dict of lists or arrays, in which None is missing."""
    pa = pytest.importorskip("pyarrow")
    table = pa.table(columns)
    cuts = np.linspace(0, len(table), 4).astype(int)
    thirds = [table[start:stop] for start, stop in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    if kind == "arrow":
        return table
    if kind == "arrow-chunked":
        return pa.concat_tables(thirds)
    if kind in ("polars", "lazy"):
        frame = pytest.importorskip("polars").from_arrow(table)
        return frame.lazy() if kind == "lazy" else frame
    pytest.importorskip("pandas")
    if kind == "batches":
        return Batches(lambda: (part.to_pandas() for part in [table[:0], *thirds]))
    if kind == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(table.to_pandas(), npartitions=3)
    return table.to_pandas().convert_dtypes() if kind == "pandas-nullable" else table.to_pandas()


def matrix_of(block, order=None):
    matrix = block.dense.to_array().astype(float)
    if block.sparse is not None:
        matrix = np.hstack([matrix, block.sparse.to_scipy().toarray()])
    return matrix if order is None else matrix[:, order]


def design_of(dataset, source=None, max_rows=1000):
    """All the predictors, in public order."""
    blocks = (source or dataset.source).blocks(max_rows)
    return np.vstack([matrix_of(block, dataset.schema.design.order) for block in blocks])


def vector_of(dataset, name):
    return np.concatenate([getattr(block, name) for block in dataset.source.blocks(1000)])


def keys_of(dataset):
    return np.hstack([block.keys["cluster"] for block in dataset.source.blocks(1000, keys=True)])


def columns_of(source):
    """A function for `map_rows`: the columns [dense, sparse] themselves."""
    matrix = np.vstack([matrix_of(block) for block in source.blocks(1000)])
    if not np.isfinite(matrix).all():
        raise NonFinite
    return matrix


def computed(result, names):
    """What `map_rows` returned, as an array."""
    if hasattr(result, "collect"):
        return result.select(names).collect().to_numpy()
    return np.asarray(result.compute() if hasattr(result, "compute") else result)


def reloaded(schema):
    """A schema after a trip through the saved form."""
    arrays = []
    text = json.dumps(encode(write_schema(schema), arrays), allow_nan=False)
    return read_schema(Fields(decode(json.loads(text), arrays.__getitem__)), schema.estimator_name)
