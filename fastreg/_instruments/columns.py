"""Which columns are exogenous, endogenous and instruments; and the designs that they make.

Those that are given by name or by a formula are read as part of X. Those that are given as values
are further designs, and are joined to X's dense columns block by block.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastreg._data import Block, Columns, Dataset, Design, Factor, Schema, SparseRows, Term
from fastreg._data.columns.column import CHUNK_ROWS
from fastreg._typing import Array, Integers

ENDOGENOUS, INSTRUMENTS = "endogenous", "instruments"
_PREFIXES = {INSTRUMENTS: "z", ENDOGENOUS: "d"}  # of unnamed columns, in the order of joining
_SAMPLE_ROWS = 255


@dataclass(frozen=True, eq=False)
class Partition:
    schema: Schema  # as the fit read its rows
    endogenous: tuple[str, ...]  # X's terms or columns that are so
    instruments: tuple[str, ...]

    @property
    def is_joined(self) -> bool:
        return bool(self._further(INSTRUMENTS, ENDOGENOUS))

    def __post_init__(self) -> None:
        if not (designs := self.schema.designs):
            return
        names = [*self.schema.design.inputs, *self._further(ENDOGENOUS)]
        instruments = {*self.instruments, *self._further(INSTRUMENTS)}
        for name in self._further(ENDOGENOUS):
            if names.count(name) > 1 or (name in instruments and designs[ENDOGENOUS].labelled):
                raise ValueError(
                    f"endogenous has the column {name!r}, which X or instruments has too. Leave it "
                    "out there, or give endogenous the names of X's columns."
                )

    @cached_property
    def whole(self) -> Schema:
        """Of all the columns, as `joined` has them."""
        return _with_design(self.schema, _extended(self.schema.design, self._further(*_PREFIXES)))

    @cached_property
    def predicting(self) -> Schema:
        """How rows are read for a prediction: without the instruments."""
        design = _restricted(self.schema.design, self.instruments, self.endogenous)
        designs = {role: each for role, each in self.schema.designs.items() if role != INSTRUMENTS}
        return replace(self.schema, design=design, designs=designs)

    @cached_property
    def model(self) -> Schema:
        """Of the columns that have coefficients: the exogenous ones, then the endogenous."""
        design = _extended(self.predicting.design, self._further(ENDOGENOUS))
        return _with_design(self.schema, design)

    @cached_property
    def roles(self) -> Array:
        """The role of each of the whole design's columns, dense then sparse. "X" if exogenous."""
        design = self.schema.design
        roles = np.full(design.n_columns, "X", dtype=object)
        for role, names in ((ENDOGENOUS, self.endogenous), (INSTRUMENTS, self.instruments)):
            for name in names:
                own = self.schema.terms[name] if design.terms else [design.inputs.index(name)]
                roles[list(own)] = role
        joined = [role for role in _PREFIXES for _ in self._further(role)]
        return np.insert(roles, len(design.dense_names), joined)

    @cached_property
    def model_columns(self) -> Integers:
        """Where the model's columns, dense then sparse, lie among the whole design's."""
        kept = np.flatnonzero(self.roles != INSTRUMENTS)
        is_sparse = kept >= len(self.whole.dense_names)
        return kept[np.lexsort((self.roles[kept] == ENDOGENOUS, is_sparse))]

    def stacked(self, spans: Mapping[str, slice]) -> Integers:
        """Where the whole design's columns lie in a stack that has these spans."""
        further = [np.r_[spans[role]] for role in _PREFIXES if role in spans]
        own = np.arange(spans["X"].stop)
        return np.insert(own, len(self.schema.dense_names), np.concatenate([own[:0], *further]))

    def _further(self, *roles: str) -> list[str]:
        names = []
        for role in roles:
            if design := self.schema.designs.get(role):
                prefix = _PREFIXES[role]
                names += [name if design.labelled else prefix + name[1:] for name in design.names]
        return names


def check_response(data: Dataset, partition: Partition) -> None:
    """Values are compared, as a lag of y keeps its name. Only a match in a sample takes a pass."""

    def matching(block: Block, places: list[int]) -> list[int]:
        columns = joined(block).dense.each()
        return [place for place in places if np.array_equal(columns[place], np.asarray(block.y))]

    names = partition.whole.dense_names
    places = np.flatnonzero(partition.roles[: len(names)] != "X").tolist()
    if not (places and (places := matching(data.sample(_SAMPLE_ROWS), places))):
        return
    for block in data.source.blocks(CHUNK_ROWS):
        if not (places := matching(block, places)):
            return
    raise ValueError(
        f"{names[places[0]]} is the response, so it cannot be endogenous or an instrument."
    )


def joined(block: Block, n_dense: int | None = None) -> Block:
    """The further designs' columns follow the dense ones, or the first so many. All are views."""
    parts = [block.designs[role].dense for role in _PREFIXES if role in block.designs]
    if not (further := [column for part in parts for column in part.each()]):
        return block
    arrays = block.dense.each()
    place = len(arrays) if n_dense is None else n_dense
    arrays[place:place] = further
    return replace(block, dense=Columns(tuple(arrays), 0, block.n_rows), designs={})


def selected(columns: Integers, block: Block) -> Block:
    """A copy of some of a block's columns once they are joined, dense then sparse."""
    block = joined(block)
    n_dense = block.dense.n_columns
    dense = Columns.of(block.dense.to_array()[:, columns[columns < n_dense]])
    rest = columns[columns >= n_dense] - n_dense
    sparse = block.sparse if len(rest) else None
    return replace(block, dense=dense, sparse=sparse and SparseRows.of(sparse.to_scipy()[:, rest]))


def _with_design(schema: Schema, design: Design) -> Schema:
    designs = {role: each for role, each in schema.designs.items() if role not in _PREFIXES}
    return replace(schema, design=design, designs=designs)


def _extended(design: Design, names: Sequence[str]) -> Design:
    """With more numeric columns."""
    if not names:
        return design
    n_inputs, terms, held = len(design.inputs), design.terms, design.dense_inputs
    if terms is not None:
        terms += tuple(Term(name, (Factor(name, name),)) for name in names)
    if held is not None:
        held += tuple(range(n_inputs, n_inputs + len(names)))
    return replace(design, inputs=(*design.inputs, *names), terms=terms, dense_inputs=held)


def _restricted(design: Design, removed: Collection[str], last: Collection[str]) -> Design:
    """Without some terms, and with some others moved to the end."""
    if not (removed or last):
        return design
    if design.terms is None:
        inputs = (name for name in design.inputs if name not in removed)
        return replace(design, inputs=tuple(sorted(inputs, key=last.__contains__)))
    terms = (term for term in design.terms if term.name not in removed)
    kept = tuple(sorted(terms, key=lambda term: term.name in last))
    used = dict.fromkeys(name for term in kept for each in term.factors for name in each.columns)
    coded = {each.column for term in kept for each in term.factors}
    levels = {name: each for name, each in design.levels.items() if name in used or name in coded}
    return replace(design, inputs=tuple(used), terms=kept, levels=levels)
