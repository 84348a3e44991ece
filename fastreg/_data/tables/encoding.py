"""Turn some rows of a table into a block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce
from itertools import starmap
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from fastreg._data.block import Block, Columns, SparseRows
from fastreg._data.columns.column import (
    CHUNK_ROWS,
    Column,
    NumpyColumn,
    Rows,
    count_rows,
    is_readable,
    readable,
)
from fastreg._data.columns.labels import UNKNOWN, Labels
from fastreg._data.columns.predictors import Predictors
from fastreg._data.columns.text import appearance
from fastreg._data.encoder import NUMPY_ENCODER, Encoder, Slot
from fastreg._data.formula.inputs import Input, read_input
from fastreg._data.formula.parsing import Factor
from fastreg._data.tables.effects import summed_effects
from fastreg._data.tables.table import Table
from fastreg._data.terms.design import Crossing, Design
from fastreg._data.terms.schema import Schema
from fastreg._typing import Array, Integers


@dataclass(frozen=True)
class Change:
    """One input moved by a step for each row, or set to the level at a position."""

    column: str
    step: Array | float = 0.0
    level: int = 0


def encode(
    table: Table,
    schema: Schema,
    rows: Rows,
    change: Change | None = None,
    encoder: Encoder = NUMPY_ENCODER,
) -> Block:
    """Some kept rows, without their keys."""
    allow_unknown = schema.unknown_levels == "prior"
    main = _DesignRows(schema.design, table.predictors, table, rows, allow_unknown, change, encoder)
    dense, sparse_part, unseen = main.predictors()
    classes = schema.class_labels
    vectors: dict[str, Any] = {
        role: _class_codes(each, classes, rows, encoder)
        if role == "y" and classes
        else each.numbers(rows)
        for role, each in table.vectors.items()
    }
    if schema.class_weights is not None:
        factors = schema.class_weights.take(vectors["y"].astype(np.intp), mode="clip")
        vectors["weights"] = factors * vectors.get("weights", 1.0)
    designs = {
        role: Block(
            _DesignRows(
                design, table.designs[role], table, rows, allow_unknown, None, encoder
            ).dummies()
        )
        for role, design in schema.designs.items()
    }
    if schema.absorbed and schema.has_effects:
        effects = summed_effects(table, schema.absorbed, rows, allow_unknown, encoder)
        if effects.shape[1] == 1:
            vectors["offset"] = effects[:, 0] + vectors.get("offset", 0.0)
        else:
            designs["effects"] = Block(Columns.of(effects))
    return Block(dense, sparse_part, **vectors, designs=designs, unseen=unseen)


def with_keys(
    block: Block,
    table: Table,
    schema: Schema,
    rows: Rows,
    encoder: Encoder = NUMPY_ENCODER,
    key_labels: Mapping[str, tuple[Labels, ...]] | None = None,
) -> Block:
    wanted = schema.key_labels if key_labels is None else key_labels
    keys = {}
    for role, key in wanted.items():
        codes = partial(key_codes, rows=rows, encoder=encoder, exact=role == "by")
        keys[role] = (*map(codes, key, table.keys[role]),)
    return replace(block, keys=keys)


def key_codes(
    labels: Labels, column: Column, rows: Rows, encoder: Encoder, exact: bool
) -> Integers:
    """Only a row of weight zero can have a label that was not counted. It gets 0 unless `exact`."""
    found = encoder.codes(labels, column, rows)
    return found.clip(min=0) if not exact and found.min(initial=0) < 0 else found


def is_in_place(table: Table, schema: Schema) -> bool:
    """Whether a block of all rows would hold only views."""
    if schema.class_weights is not None or schema.absorbed:
        return False
    if schema.class_labels and "y" in table.vectors and not _are_codes(schema.class_labels):
        return False
    return all(starmap(are_in_place, table.parts(schema))) and all(
        column.view is not None for column in table.vectors.values()
    )


def are_in_place(design: Design, source: Predictors) -> bool:
    if design.terms is not None or design.dense_inputs is not None:
        return False
    if source.is_frame:
        return all(source.column(name).view is not None for name in design.inputs)
    return is_readable(source.native)


@dataclass
class _DesignRows:
    """Some rows of one design. Each column is read once, however many terms use it."""

    design: Design
    source: Predictors
    table: Table
    rows: Rows
    allow_unknown: bool
    change: Change | None = None
    encoder: Encoder = NUMPY_ENCODER
    _read: dict[Input, Any] = field(default_factory=dict)
    _computed: dict[str, Sequence[Array]] = field(default_factory=dict)

    def predictors(self) -> tuple[Columns, SparseRows | None, SparseRows | None]:
        design, source, held_dense = self.design, self.source, self.design.dense_inputs
        if design.terms is not None:
            dense = [values for term in design.crossings[0] for _, values in self._products(term)]
            return self._columns(dense), *self._levels()
        if source.is_sparse and held_dense is not None:
            return *_split_sparse(source.native, self.rows, held_dense, self.encoder), None
        if source.is_numeric_matrix:
            matrix = source.native[self.rows]
            columns = Columns.of(readable(matrix.toarray() if source.is_sparse else matrix))
        else:
            columns = self._columns([self._numbers(name) for name in design.inputs])
        if held_dense is None:
            return columns, None, None
        matrix = sparse.csr_array(columns.to_array())  # dense rows for a fit of a sparse matrix
        return *_split_sparse(matrix, slice(0, matrix.shape[0]), held_dense, self.encoder), None

    def dummies(self) -> Columns:
        """All the columns as dense ones, in public order."""
        dense, sparse_part, _ = self.predictors()
        if sparse_part is None:
            return dense
        joined = np.hstack([dense.to_array(), sparse_part.to_scipy().toarray()])
        return Columns.of(joined if self.design.order is None else joined[:, self.design.order])

    def _columns(self, arrays: list[Array]) -> Columns:
        n_rows = count_rows(self.rows)
        return Columns(tuple(arrays) if arrays else np.empty((n_rows, 0)), 0, n_rows)

    def _column(self, name: str) -> Column:
        column = self.source.column(name)
        if self.change and self.change.column == name and name in self.design.levels:
            level = self.design.levels[name].values[[self.change.level]]
            label = level if column.kind == "number" else np.array(Labels(level).names())
            return NumpyColumn(np.broadcast_to(label, len(column)), column.title)
        return column

    def _numbers(self, key: Input) -> Array:
        if key not in self._read:
            values = read_input(self._column, self.rows, key)
            if self.change and self.change.column == key:
                values = values.astype(np.float64) + self.change.step
            self._read[key] = values
        return self._read[key]  # type: ignore[no-any-return]

    def _codes(self, name: str) -> Integers:
        if self.change and self.change.column == name:
            return np.full(count_rows(self.rows), self.change.level, dtype=np.int32)
        if name not in self._read:
            column = self.design.labels(name, self._column)
            codes = self.encoder.codes(self.design.levels[name], column, self.rows)
            self._read[name] = codes
            if codes.min(initial=0) < 0:
                self.table.refuse_missing(column, self.rows, codes)
                if not self.allow_unknown:
                    position, (local, dictionary) = int(codes.argmin()), column.factorize(self.rows)
                    code = int(local[position])
                    label = dictionary.load(code + 1)[code : code + 1].tolist()[0]
                    row = self.table.describe_row(self.rows, position)
                    _refuse_unknown(column.title, label, row, self.design.levels[name])
        return self._read[name]  # type: ignore[no-any-return]

    def _values(self, factor: Factor) -> Sequence[Array]:
        if factor.expression is None:
            return [self._numbers(str(factor.column))]
        if factor.name not in self._computed:
            self._computed[factor.name] = factor.expression.evaluate(self._numbers, self.encoder)
        return self._computed[factor.name]

    def _products(self, term: Crossing) -> list[tuple[int, Any]]:
        """The products of a term's numeric factors, each with its first column in the term."""
        products: list[tuple[int, Any]] = [(0, None)]
        for factor, stride in term.numeric:
            products = [
                (first + stride * position, _multiply(so_far, values))
                for position, values in enumerate(self._values(factor))
                for first, so_far in products
            ]
        return products

    def _cells(self, term: Crossing) -> tuple[Integers, int, Array | None]:
        """Each row's cell in a term, the first that has a column, and whose level is unknown."""
        factors = [
            (self._codes(str(factor.column)), int(factor.reduced), stride)
            for factor, stride in term.categorical
        ]
        unknown = [
            codes == UNKNOWN
            for codes, *_ in factors
            if self.allow_unknown and codes.min(initial=0) == UNKNOWN
        ]
        any_unknown = reduce(np.logical_or, unknown) if unknown else None
        if len(factors) == 1 and factors[0][2] == 1:
            return *factors[0][:2], any_unknown
        cells = reduce(np.add, (codes * stride for codes, _, stride in factors))
        first = sum(least * stride for _, least, stride in factors)
        cells += 1  # so that zero marks the rows without a column
        cells *= reduce(np.logical_and, (codes >= least for codes, least, _ in factors))
        return cells, first + 1, any_unknown

    def _levels(self) -> tuple[SparseRows | None, SparseRows | None]:
        """The sparse part, with equally many entries in every row, and the unknown levels."""
        terms, n_rows = self.design.crossings[1], count_rows(self.rows)
        slots, unseen, n_columns = [], None, 0
        for position, term in enumerate(terms):
            cells, least, unknown = self._cells(term)
            products = self._products(term)
            if term.width:
                slots += [Slot(cells, least, n_columns + first, each) for first, each in products]
            n_columns += term.width
            if unknown is not None:
                unseen = np.zeros((n_rows, len(terms))) if unseen is None else unseen
                sizes = [1.0 if values is None else values.astype(float) for _, values in products]
                unseen[:, position] = reduce(np.hypot, sizes) * unknown
        unseen_rows = None if unseen is None else SparseRows.of(sparse.csr_array(unseen))
        if not slots:
            return None, unseen_rows
        indptr = _row_starts(len(slots), n_rows)
        return SparseRows(indptr, *self.encoder.interleave(slots), n_columns), unseen_rows


def _row_starts(n_entries: int, n_rows: int) -> Integers:
    """The `indptr` of rows that are equally long. Blocks share it."""
    if n_rows > 2 * CHUNK_ROWS:
        return _multiples.__wrapped__(n_entries, n_rows)
    return _multiples(n_entries, 1 << (n_rows - 1).bit_length())[: n_rows + 1]


@lru_cache(maxsize=8)
def _multiples(step: int, count: int) -> Integers:
    return np.arange(0, step * count + 1, step, dtype=np.int64)


def _refuse_unknown(title: str, label: Any, row: str, levels: Labels) -> NoReturn:
    advice = 'Remove such rows, or fit with unknown_levels="prior".'
    for known in levels.values.tolist():
        if appearance(str(known)) == appearance(str(label)):
            advice = f"It saw {known!a}, where this is {label!a}: give both one spelling and type."
    raise ValueError(
        f"{title} has the level {label!r} at {row}, which the fit did not see. {advice}"
    )


def _split_sparse(
    matrix: Any, rows: Rows, held_dense: tuple[int, ...], encoder: Encoder
) -> tuple[Columns, SparseRows | None]:
    """Rows of a CSR matrix as a dense and a sparse part, at a cost that follows the entries."""
    if not isinstance(rows, slice):
        matrix, rows = matrix[rows], slice(0, len(rows))
    indptr = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
    entries = slice(indptr[0], indptr[-1])
    indices = np.ascontiguousarray(matrix.indices[entries], dtype=np.int32)
    values = np.ascontiguousarray(matrix.data[entries], dtype=np.float64)
    part = SparseRows(indptr - indptr[0], indices, values, matrix.shape[1])
    dense = np.empty((len(indptr) - 1, 0))
    if held_dense:
        dense, part = encoder.split(part, np.array(held_dense, dtype=np.int32))
    return Columns.of(dense), part if part.n_columns else None


def _multiply(first: Array | None, second: Array) -> Array:
    if first is None:
        return second
    with np.errstate(invalid="ignore", over="ignore"):  # the fit reports what is not finite
        return np.asarray(np.multiply(first, second, dtype=np.float64))


def _class_codes(column: Column, classes: Labels, rows: Rows, encoder: Encoder) -> Array:
    if column.view is not None and _are_codes(classes):
        return column.view[rows]
    if column.view is not None and len(classes) == 2:
        return np.asarray(column.view[rows] == classes.values[1])
    codes = encoder.codes(classes, column, rows)
    return codes.astype(np.int8) if len(classes) < 128 else codes


def _are_codes(classes: Labels) -> bool:
    values = classes.values
    return values.dtype.kind in "fiub" and values.tolist() == list(range(len(values)))
