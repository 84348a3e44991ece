"""How a block's rows become levels and columns, and how those are residualised."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from fastreg._data import Absorbed, Basis, Block, Columns, counted
from fastreg._kernels import load_part
from fastreg._kernels.absorb import AbsorbKernels
from fastreg._kernels.terms import tiles
from fastreg._typing import Array, Floats, Integers, Mask


@dataclass(frozen=True, eq=False)
class KeptRows:
    """Gives no weight to the rows of dropped levels, and numbers the clusters that are left."""

    backend: str
    absorbed: Absorbed
    dropped: Mask | None = None  # by level
    clusters: tuple[Integers, ...] = ()  # the new code of each old one

    @property
    def kernels(self) -> AbsorbKernels:
        return cast("AbsorbKernels", load_part(self.backend, "absorb"))

    def levels(self, block: Block) -> Integers:
        """Each row's places among the levels of all the factors: (n_factors, n_rows)."""
        spans = self.absorbed.spans
        levels = np.empty((len(spans), block.n_rows), dtype=np.int32)
        for factor, span in enumerate(spans):
            codes = self.absorbed.codes(factor, block.keys["absorb"])
            if self.absorbed.cells[factor] is not None:
                codes = codes.clip(min=0)  # a row of weight zero may be in any cell
            np.add(codes, span.start, out=levels[factor], casting="unsafe")
        return levels

    def open(self, block: Block) -> tuple[Block, Integers]:
        levels = self.levels(block)
        if self.dropped is not None and (gone := self.dropped.take(levels).any(axis=0)).any():
            block = replace(block, weights=block.row_weights() * ~gone)
        if self.clusters and "cluster" in block.keys:
            key = tuple(map(np.take, self.clusters, block.keys["cluster"]))
            block = replace(block, keys={**block.keys, "cluster": key})
        return block, levels

    def __call__(self, block: Block) -> Block:
        return self.open(block)[0]


@dataclass(frozen=True, eq=False)
class Stack:
    """The columns that are residualised: the terms, any y less its offset, and further designs."""

    terms: Basis  # with no intercept, and yet a shift: the effects take that up
    spans: Mapping[str, slice]  # by role; the terms' is "X"
    shift: Floats

    @classmethod
    def around(cls, sample: Block, degree: int) -> Stack:
        # The shift of powers would change their coefficients, so it comes after the expansion.
        terms = replace(Basis.around(sample, intercept=degree == 1, degree=degree), intercept=False)
        widths = {"X": terms.size} | ({} if sample.y is None else {"y": 1})
        widths |= {role: part.dense.n_columns for role, part in sample.designs.items()}
        ends = np.cumsum(list(widths.values())).tolist()
        spans = {
            role: slice(end - widths[role], end) for role, end in zip(widths, ends, strict=True)
        }
        stack = cls(terms, spans, np.zeros(ends[-1]))
        return replace(stack, shift=Basis.around(stack.of(counted(sample)), intercept=True).shift)

    @cached_property
    def basis(self) -> Basis:
        return Basis(False, self.shift)

    def of_terms(self) -> Stack:
        return Stack(self.terms, {"X": self.spans["X"]}, self.shift[self.spans["X"]])

    def of(self, block: Block) -> Block:
        """The unshifted columns, with the rows' weights. Dense terms are not copied."""
        columns = block.dense.each()
        if self.terms.degree > 1:
            powers = [tile.dense for _, tile in tiles(Block(block.dense), self._powers)]
            columns = list(np.concatenate(powers).T)
        if block.sparse is not None:
            columns += list(block.sparse.to_scipy(copy=False).toarray(order="F").T)
        if "y" in self.spans:
            y: Any = block.y
            with np.errstate(all="ignore"):
                columns.append(
                    y if block.offset is None else np.subtract(y, block.offset, dtype=float)
                )
        for role in self.spans:
            columns += block.designs[role].dense.each() if role in block.designs else []
        return block_of(columns, block.n_rows, block.weights)

    @cached_property
    def _powers(self) -> Basis:
        return replace(self.terms, n_sparse=0)


def unchanged(block: Block) -> Block:
    return block


@dataclass(frozen=True, eq=False)
class Residualiser:
    """Subtracts from each column its fit by the effects. Every term comes out dense."""

    rows: KeptRows
    stack: Stack
    effects: Floats  # (n_levels, n_columns)
    zeroed: Mask  # the aliased columns, of which only rounding would be left
    added: Floats | None = None  # by level: the effects in a linear predictor, for the offset
    prepare: Callable[[Block], Block] = unchanged

    def open(self, block: Block) -> tuple[Block, Integers]:
        (block, levels), spans = self.rows.open(block), self.stack.spans
        block = self.prepare(block)
        (effects, basis), columns = self._subtracted, self.stack.of(block)
        if self.added is not None:
            offset = np.broadcast_to(0.0, block.n_rows) if block.offset is None else block.offset
            columns = block_of([*columns.dense.each(), offset], block.n_rows)
        out = np.empty((basis.size, block.n_rows))
        self.rows.kernels.subtract_effects(out, effects, levels, columns, basis)
        out[np.flatnonzero(self.zeroed)] = 0.0
        parts = {role: Columns.of(out[span].T) for role, span in spans.items()}
        y = out[spans["y"].start] if "y" in spans else block.y
        designs = {role: Block(parts[role]) for role in block.designs}
        added = out[-1] if self.added is not None else None if "y" in spans else block.offset
        return Block(
            parts["X"], None, y, block.weights, added, block.trials, block.keys, designs
        ), levels

    def __call__(self, block: Block) -> Block:
        return self.open(block)[0]

    @cached_property
    def _subtracted(self) -> tuple[Floats, Basis]:
        """With the offset as a last column, if effects are added to it."""
        if self.added is None:
            return self.effects, self.stack.basis
        basis = Basis(False, np.append(self.stack.shift, 0.0))
        return np.column_stack([self.effects, -self.added]), basis


def block_of(columns: list[Array], n_rows: int, weights: Array | None = None) -> Block:
    return Block(Columns(tuple(columns) or np.empty((n_rows, 0)), 0, n_rows), weights=weights)
