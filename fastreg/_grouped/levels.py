"""The levels that each group has. A group's own fit has no column for any other."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastreg._data import Block, Design, MemorySource, Schema, Term
from fastreg._grouped.passes import Passes
from fastreg._typing import Mask

_ROW_WORK = 500


class _Seen:
    def __init__(self, *shape: int) -> None:
        self.mask = np.zeros(shape, dtype=bool)

    def merge(self, other: "_Seen") -> None:
        self.mask |= other.mask


def find_levels(passes: Passes) -> dict[str, Mask]:
    """One pass, which reads each categorical as a term of its own with all its levels."""
    source: Any = passes.source
    design, slots_of = source.schema.design, passes.slots
    factors = design.categoricals
    terms = tuple(Term(name, (replace(each, reduced=False),)) for name, each in factors.items())
    schema: Schema = replace(source.schema, design=replace(design, terms=terms))
    is_here = isinstance(source, MemorySource)
    source = source.with_schema(schema) if is_here else replace(source, schema=schema)

    def add(seen: _Seen, block: Block) -> None:
        assert block.sparse is not None
        columns = block.sparse.trimmed().indices.reshape(block.n_rows, -1)
        rows = slots_of.has_group(block)  # a separate fit also has the levels of weightless rows
        seen.mask[slots_of(block)[rows, None], columns[rows]] = True

    shape = len(slots_of), schema.design.n_sparse
    start, n_bytes = partial(_Seen, *shape), shape[0] * shape[1]
    seen = passes.engine.fold(
        source, start, add, row_work=_ROW_WORK, summary_bytes=n_bytes, keys=True
    )
    edges = np.cumsum([len(design.levels[name]) for name in factors])[:-1]
    return dict(zip(factors, np.hsplit(seen.mask, edges), strict=True))


def own_columns(design: Design, levels: Mapping[str, Mask]) -> Mask:
    """Which sparse columns each group's own fit has. Its first level is its reference."""
    n_groups, parts = len(next(iter(levels.values()))), []
    for crossing in design.crossings[1]:
        own = np.ones((n_groups, crossing.width), dtype=bool)
        for factor, stride in crossing.categorical if crossing.width else ():
            has = levels[str(factor.column)].copy()
            if factor.reduced:
                has[np.arange(n_groups), has.argmax(axis=1)] = False
            own &= has[
                :, np.arange(crossing.width) // stride % design.width(factor) + factor.reduced
            ]
        parts.append(own)
    return np.hstack(parts)
