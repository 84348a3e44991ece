"""Rows without the sparse columns that are empty in them, so that work follows the non-zeros."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastreg._data.block import Source
from fastreg._data.coordinates.basis import Basis
from fastreg._data.encoder import Encoder
from fastreg._data.tables import MemorySource
from fastreg._typing import Integers

_MOST_BYTES = 256 << 20  # of the copy, and of what it takes to make it


class UsedTerms(NamedTuple):
    source: Any  # of the kind that was given
    basis: Basis
    terms: Integers  # where the terms of `basis` lie in the whole basis; the dense ones lead


def used_terms(source: Source, basis: Basis, encoder: Encoder) -> UsedTerms:
    """Rows that are lazy, or too many to copy, keep all their columns."""
    if basis.n_sparse and isinstance(source, MemorySource) and source.encoded_bytes <= _MOST_BYTES:
        return _of_rows(source, None, basis, encoder)
    return UsedTerms(source, basis, np.arange(basis.size))


def in_parts(
    source: Source, basis: Basis, encoder: Encoder, most_terms: int
) -> Iterator[UsedTerms]:
    """Rows in memory that may use more terms than that come as stratified samples."""
    if (
        not isinstance(source, MemorySource)
        or min(basis.n_sparse, source.n_sparse_entries) <= most_terms
    ):
        yield used_terms(source, basis, encoder)
        return
    if source.table.predictors.is_sparse:  # of which most columns may be empty, as after hashing
        whole = used_terms(source, basis, encoder)
        if whole.basis.n_sparse <= most_terms:
            yield whole
            return
        del whole
    n_parts = min(-(-source.n_sparse_entries // most_terms), source.n_rows)
    starts = np.arange(0, source.n_rows, n_parts)
    shifts = np.random.default_rng(0).integers(n_parts, size=len(starts))
    for part in range(n_parts):
        rows = starts + (part + shifts) % n_parts
        yield _of_rows(source, rows[rows < source.n_rows], basis, encoder)


def _of_rows(
    source: MemorySource, rows: Integers | None, basis: Basis, encoder: Encoder
) -> UsedTerms:
    block = source.take(rows, encoder)
    assert block.sparse is not None
    part = block.sparse.trimmed()
    indices, columns = encoder.renumber(part.indices, basis.n_sparse)
    columns = columns if len(columns) else np.zeros(1, dtype=np.intp)  # a model needs some term
    part = replace(part, indices=indices, n_columns=len(columns))
    return UsedTerms(
        source.held_as(replace(block, sparse=part)),
        replace(basis, n_sparse=len(columns)),
        np.append(np.arange(basis.n_dense), basis.n_dense + columns),
    )
