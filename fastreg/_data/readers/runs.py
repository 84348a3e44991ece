"""Hand lazy rows to a solver while they are surveyed, which saves it a pass.

The levels are not all known by then. So the rows come in runs, each with a schema of the levels
found so far, in which every level has a column. The fit's own columns are some of the last run's.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fastreg._data.block import Block, Columns, Source, SparseRows, concatenate
from fastreg._data.columns.folds import RandomFolds
from fastreg._data.columns.labels import Labels, LabelSet
from fastreg._data.deferred import DeferredBlock, DeferringSource, ready
from fastreg._data.encoder import Encoder
from fastreg._data.readers.fingerprint import FingerprintQueue
from fastreg._data.tables import ROLES, MemorySource, Survey, Table, Totals
from fastreg._data.terms.design import Design
from fastreg._data.terms.draft import Draft
from fastreg._data.terms.schema import Schema
from fastreg._typing import Integers

MOST_TERMS = 2048  # beyond, adding levels to a Hessian costs more than reading the rows again
# A run begins with this many rows in memory, unless they are too wide or in tiny batches.
FIRST_ROWS, _FIRST_VALUES, _FIRST_TABLES = 1 << 15, 1 << 22, 256

Surveyed = tuple[Table, Sequence[int]]  # with the rows kept, as `Survey.add` gives them


@dataclass(frozen=True)
class Run:
    schema: Schema
    totals: Totals  # of the rows surveyed so far, the first of this run included
    n_expected: int  # about how many rows the data has at least
    first: list[MemorySource]
    source: Source  # the first rows and the others, for one pass
    in_task: bool = False  # of Dask, which has threads of its own

    def sample(self, max_rows: int) -> Block:
        """About `max_rows` of the first rows."""
        share = max_rows / sum(part.n_rows for part in self.first)
        return concatenate([part.sample(math.ceil(share * part.n_rows)) for part in self.first])


class RunSummary(Protocol):
    """What a solver sums during the survey."""

    is_complete: bool  # either side clears it to give up, and the solver then makes its own pass
    sample_rows: float  # the most that the solver wants the survey to keep
    random_folds: RandomFolds | None  # for the runs' blocks; without them, any labels of "fold"

    def prepare(self, run: Run) -> None:
        """Look at a run's first rows. On Dask this happens once, before the partitions are read."""

    def add(self, run: Run) -> None:
        """Take in all of a run's rows."""

    def merge(self, other: Self) -> None:
        """Add the summary of a later partition."""


@dataclass
class Summariser:
    """Cuts surveyed tables into runs for a summary."""

    summary: RunSummary
    schema: Schema  # has no levels. Its classes are those of the first run

    @classmethod
    def of(cls, summary: RunSummary, schema: Schema, all_levels: bool) -> Summariser:
        draft = schema.design
        assert isinstance(draft, Draft)
        unchecked = replace(draft, references={}, undeclared=())
        design = unchecked.complete("X", draft.levels, 0, schema.intercept, all_levels)
        terms = design.terms and tuple(
            replace(term, factors=tuple(replace(each, reduced=False) for each in term.factors))
            for term in design.terms
        )
        design = replace(design, terms=terms)
        folds = summary.random_folds
        return cls(
            summary, replace(schema, design=design, unknown_levels="prior", random_folds=folds)
        )

    def new_survey(self) -> Survey:
        return Survey(unordered={name: LabelSet() for name in self.schema.design.levels})

    def add_stream(
        self,
        tables: Iterator[Surveyed],
        survey: Survey,
        reuses_memory: bool,
        checks: FingerprintQueue,
    ) -> None:
        """Read `tables`, which adds each to `survey`, until they end or the summary gives up.

        A run ends at a new level, and once the rows have doubled: the summary may then choose
        another backend, or a better point for its derivatives.
        """
        tables = (each for each in tables if sum(each[1]))
        following = next(tables, None)

        def parts(first: list[MemorySource], schema: Schema) -> Iterator[MemorySource]:
            nonlocal following
            counts, most_rows = self._count_labels(survey), 2 * survey.n_kept
            while first:
                yield first.pop(0)
            while following := next(tables, None):
                if survey.n_kept > most_rows or self._count_labels(survey) != counts:
                    return
                yield MemorySource(following[0], schema, following[1])

        while following and self.summary.is_complete:
            if run := self._run_of(self._gather(following, tables, reuses_memory), survey):
                self.summary.prepare(run)
            if run and self.summary.is_complete:
                source = _Parts(parts(run.first, run.schema), survey.n_kept, reuses_memory, checks)
                self.summary.add(replace(run, source=source))
        survey.unordered.clear()

    def prepare_partitions(self, head: Table, schema: Schema) -> None:
        """Show the summary the first rows of the first partition."""
        survey = self.new_survey()
        with suppress(ValueError):  # the survey of the whole partition will name the cause
            kept = survey.add(head, schema)
            if survey.n_kept and (run := self._run_of([(head, kept)], survey)):
                self.summary.prepare(run)
                return
        self.summary.is_complete = False

    def of_partition(self, table: Surveyed, survey: Survey, n_partitions: int) -> RunSummary:
        """A copy of the prepared summary, with the rows of one partition."""
        own = replace(self, summary=copy.deepcopy(self.summary))
        if survey.n_kept and (run := own._run_of([table], survey)):
            own.summary.add(replace(run, n_expected=n_partitions * survey.n_kept, in_task=True))
        survey.unordered.clear()
        return own.summary

    def _run_of(self, held: Sequence[Surveyed], survey: Survey) -> Run | None:
        """The run of some tables that are in `survey`. None if the summary must give up."""
        schema = self.schema
        if schema.has_labels and schema.classes is None:
            schema = self.schema = replace(schema, classes=survey.classes().values)
        classes = [] if schema.classes is None else schema.classes.tolist()
        design = replace(schema.design, levels=_levels(survey))
        n_terms = sum(map(design.term_width, design.terms)) if design.terms else len(design.inputs)
        if n_terms > MOST_TERMS or survey.class_weights.keys() - classes:
            self.summary.is_complete = False
            return None
        folds = self._folds(survey)
        schema = replace(schema, design=design, key_labels={"fold": folds} if folds else {})
        first = [MemorySource(table, schema, kept) for table, kept in held]
        totals = replace(survey, sums=replace(survey.sums)).totals(schema)
        return Run(schema, totals, survey.n_kept, first, first[0])

    def _folds(self, survey: Survey) -> tuple[Labels, ...]:
        found = survey.found.get(("fold", 0))
        return () if found is None or self.schema.random_folds else (found.labels(),)

    def _count_labels(self, survey: Survey) -> list[int]:
        labels = *_levels(survey).values(), *self._folds(survey)
        return [len(survey.class_weights), *map(len, labels)]

    def _gather(self, first: Surveyed, later: Iterator[Surveyed], copies: bool) -> list[Surveyed]:
        held, inputs = [first], self.schema.design.inputs
        wanted = min(FIRST_ROWS, _FIRST_VALUES // max(len(inputs), 1)) - sum(first[1])
        while wanted > 0 and len(held) < _FIRST_TABLES:
            if copies:
                table, kept = held[-1]
                held[-1] = table.take(np.arange(table.n_rows), {"X": inputs}), kept
            if (following := next(later, None)) is None:
                break
            held.append(following)
            wanted -= sum(following[1])
        return held


@dataclass
class _Parts(DeferringSource):
    parts: Iterator[MemorySource]
    n_rows: int  # a guess, from which the engine chooses the size of its blocks
    reuses_memory: bool
    checks: FingerprintQueue
    in_memory = False

    def deferred(
        self, max_rows: int, encoder: Encoder, *, keys: bool = False
    ) -> Generator[DeferredBlock, None, None]:
        for part in self.parts:
            wrap = detached if self.reuses_memory else self.checks.helping
            yield from map(wrap, part.deferred(max_rows, encoder, keys=keys))


def detached(block: DeferredBlock) -> DeferredBlock:
    """Encoded now, and with no view of a batch whose memory may be used again."""
    return ready(_copied(block.load()))


def _copied(block: Block) -> Block:
    dense = block.dense.to_array()  # a copy already, if the columns were separate
    vectors = {role: getattr(block, role) for role, kind in ROLES.items() if kind == "vector"}
    return replace(
        block,
        dense=Columns.of(dense if isinstance(block.dense.arrays, tuple) else dense.copy("K")),
        sparse=block.sparse and SparseRows.of(block.sparse.to_scipy()),
        designs={role: _copied(part) for role, part in block.designs.items()},
        **{role: values.copy() for role, values in vectors.items() if values is not None},
    )


def _levels(survey: Survey) -> dict[str, Labels]:
    return {name: found.labels() for name, found in survey.unordered.items()}


def sparse_positions(design: Design, other: Design) -> Integers:
    """Where each sparse column of a run's design is among those of another; negative if absent."""
    if not design.levels:
        return np.arange(len(design.sparse_names))
    found, start = [np.empty(0, dtype=np.intp)], 0
    for term in other.sparse_terms:
        places, present, stride = np.array([start]), np.array([True]), 1
        for factor in term.factors:
            along: Integers = np.arange(other.width(factor))
            if (name := factor.column) in design.levels:
                along = other.levels[name].find(design.levels[name].values) - int(factor.reduced)
            places = np.add.outer(stride * along.astype(np.intp), places).ravel()
            present = np.logical_and.outer(along >= 0, present).ravel()
            stride *= other.width(factor)
        found.append(np.where(present, places, -1))
        start += stride
    return np.concatenate(found)
