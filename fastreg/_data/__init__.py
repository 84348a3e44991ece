"""Reading the user's data: any kind of X and its row vectors, as blocks of rows."""

from fastreg._data.batches import Batches
from fastreg._data.block import Block, Columns, SparseRows
from fastreg._data.checks import NonFinite
from fastreg._data.dataset import Dataset
from fastreg._data.design import Variable
from fastreg._data.memory import MemorySource
from fastreg._data.partitions import PartitionSource
from fastreg._data.schema import Schema
from fastreg._data.source import BlockSource, Source
from fastreg._data.survey import Totals
from fastreg._data.training import Reading, read_training

__all__ = [
    "Batches",
    "Block",
    "BlockSource",
    "Columns",
    "Dataset",
    "MemorySource",
    "NonFinite",
    "PartitionSource",
    "Reading",
    "Schema",
    "Source",
    "SparseRows",
    "Totals",
    "Variable",
    "read_training",
]
