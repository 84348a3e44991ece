"""Reading the user's data: any kind of X and its row vectors, as blocks of rows."""

from fastreg._data.basis import Basis, binomial_expansion, counted, monomials
from fastreg._data.batches import Batches
from fastreg._data.block import DTYPES, Block, Columns, SparseRows, locate
from fastreg._data.checks import TOO_LARGE, NonFinite
from fastreg._data.columns import to_native
from fastreg._data.counting import counted_sample, mask_empty_trials
from fastreg._data.dataset import Dataset
from fastreg._data.design import Design, Factor, Term, Variable
from fastreg._data.encoding import Change, concatenate
from fastreg._data.expression import Expression
from fastreg._data.graphs import compute, is_dask, merge_in_tree
from fastreg._data.labels import Labels
from fastreg._data.layout import INTERCEPT, Layout, monomial_name
from fastreg._data.levels import with_levels_of
from fastreg._data.memory import MemorySource, spread
from fastreg._data.origins import (
    can_need_origins,
    find_origins,
    recoded,
    terms_with_large_origins,
    with_new_levels,
)
from fastreg._data.partitions import PartitionSource
from fastreg._data.pieces import InputRows, input_rows
from fastreg._data.powers import Monomials
from fastreg._data.reading import map_rows, numeric_schema, read_more, recall, require_finite
from fastreg._data.recoding import Entries, Recoding, entries_of
from fastreg._data.schema import Schema
from fastreg._data.source import BlockSource, Source
from fastreg._data.survey import Totals
from fastreg._data.table import Numbered, Predictors
from fastreg._data.training import Reading, read_training

__all__ = [
    "DTYPES",
    "INTERCEPT",
    "TOO_LARGE",
    "Basis",
    "Batches",
    "Block",
    "BlockSource",
    "Change",
    "Columns",
    "Dataset",
    "Design",
    "Entries",
    "Expression",
    "Factor",
    "InputRows",
    "Labels",
    "Layout",
    "MemorySource",
    "Monomials",
    "NonFinite",
    "Numbered",
    "PartitionSource",
    "Predictors",
    "Reading",
    "Recoding",
    "Schema",
    "Source",
    "SparseRows",
    "Term",
    "Totals",
    "Variable",
    "binomial_expansion",
    "can_need_origins",
    "compute",
    "concatenate",
    "counted",
    "counted_sample",
    "entries_of",
    "find_origins",
    "input_rows",
    "is_dask",
    "locate",
    "map_rows",
    "mask_empty_trials",
    "merge_in_tree",
    "monomial_name",
    "monomials",
    "numeric_schema",
    "read_more",
    "read_training",
    "recall",
    "recoded",
    "require_finite",
    "spread",
    "terms_with_large_origins",
    "to_native",
    "with_levels_of",
    "with_new_levels",
]
