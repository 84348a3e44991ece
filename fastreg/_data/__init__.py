"""Reading the user's data: any kind of X and its row vectors, as blocks of rows."""

from fastreg._data.block import (
    DTYPES,
    Block,
    BlockSource,
    Columns,
    Source,
    SparseRows,
    concatenate,
    counted,
    locate,
    mask_empty_trials,
    spread,
)
from fastreg._data.class_weights import with_class_weights
from fastreg._data.columns.column import to_native
from fastreg._data.columns.folds import RandomFolds
from fastreg._data.columns.labels import Labels
from fastreg._data.columns.predictors import Numbered, Predictors
from fastreg._data.coordinates.basis import Basis, Entries, Recoding, entries_of
from fastreg._data.coordinates.layout import INTERCEPT, Layout
from fastreg._data.coordinates.origins import (
    can_need_origins,
    find_origins,
    recoded,
    terms_with_large_origins,
    with_new_levels,
)
from fastreg._data.coordinates.powers import Monomials, binomial_expansion, monomial_name, monomials
from fastreg._data.cross_validation import with_folds
from fastreg._data.dataset import Dataset, counted_sample, transformed, without_effects
from fastreg._data.deferred import DeferredBlock, DeferringSource, deferred_blocks
from fastreg._data.encoder import NUMPY_ENCODER, Encoder, Workers
from fastreg._data.formula.absorbing import split_absorbed
from fastreg._data.formula.expression import Expression
from fastreg._data.formula.parsing import Factor, Term
from fastreg._data.perturbation import InputRows, Reach, input_rows
from fastreg._data.readers.base import NonFinite
from fastreg._data.readers.graphs import compute, is_dask, merge_in_tree
from fastreg._data.readers.partitions import PartitionSource
from fastreg._data.readers.stream import Batches
from fastreg._data.reading import (
    labels_of,
    map_rows,
    numeric_schema,
    read_more,
    recall,
    require_finite,
)
from fastreg._data.tables import (
    DESIGN_ROLES,
    TOO_LARGE,
    Change,
    MemorySource,
    Totals,
    sampled_tiles,
    whole_block,
)
from fastreg._data.tables.request import WholeOffset
from fastreg._data.terms.absorbed import Absorbed, Effects, LevelEffects
from fastreg._data.terms.design import Design
from fastreg._data.terms.schema import Schema, Variable
from fastreg._data.training import Reading, read_training
from fastreg._data.used_terms import UsedTerms, in_parts, used_terms
