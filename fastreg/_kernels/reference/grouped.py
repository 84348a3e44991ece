"""Rows in their group's coordinates, and keyed products."""

import numpy as np

from fastreg._compensated import two_product, two_sum
from fastreg._data import Block, BlockSource
from fastreg._kernels.grouped import RowForm
from fastreg._typing import Floats, Integers, Mask

_VALUES_AT_ONCE = 1 << 17


def new_table(n_groups: int, size: int) -> Floats:
    return np.zeros((n_groups, size * (size + 1) // 2), order="F")


def new_shifts(n_groups: int, size: int) -> Floats:
    return np.zeros((n_groups, size))


def positions(size: int) -> Integers:
    low, high = np.sort(np.indices((size, size)), axis=0)
    return np.asarray(high * (high + 1) // 2 + low)


def add_outer(table: Floats, slots: Integers, left: Floats, right: Floats) -> None:
    slots = slots.astype(np.intp, copy=False)
    for sums, a, b in zip(table.T, *np.tril_indices(left.shape[1]), strict=True):
        np.add.at(sums, slots, left[:, a] * right[:, b])


def add_moments(
    table: Floats, shift: Floats, seen: Mask, slots: Integers, block: Block, form: RowForm
) -> None:
    step, shifted = max(_VALUES_AT_ONCE // form.size, 1024), np.append(form.inputs, form.size - 1)
    for index, part in enumerate(BlockSource(block).blocks(step)):
        rows, own, weights = _raw_rows(part, form), slots[index * step :][:step], part.row_weights()
        if not weights.all():
            rows, own, weights = rows[weights > 0], own[weights > 0], weights[weights > 0]
        unseen = np.flatnonzero(~seen[own])
        new, first = np.unique(own[unseen], return_index=True)
        seen[new] = True
        if form.intercept:
            shift[np.ix_(new, shifted)] = rows[np.ix_(unseen[first], shifted)]
        rows -= shift[own]
        add_outer(table, own, rows * weights[:, None], rows)


def working_rows(
    slots: Integers, block: Block, form: RowForm, shift: Floats, transform: Floats | None
) -> Floats:
    raw = _raw_rows(block, form)
    rows = raw - shift[slots]
    for place, left, right in form.products:
        rows[:, place] = rows[:, left] * rows[:, right]
    if transform is None:
        return rows
    lost = two_sum(raw, -shift[slots])[1]
    high, low = np.zeros(rows.shape), np.zeros(rows.shape)
    for j in range(form.size):
        factors = transform[slots, j, j:]
        product, error = two_product(rows[:, j, None], factors)
        high[:, j:], rounding = two_sum(high[:, j:], product)
        low[:, j:] += rounding + error + lost[:, j, None] * factors
    return high + low


def _raw_rows(block: Block, form: RowForm) -> Floats:
    rows = np.zeros((block.n_rows, form.size), order="F")
    rows[:, 0] = 1.0
    if len(form.inputs):
        rows[:, form.inputs] = block.dense.to_array()
    if len(form.sparse) and block.sparse is not None:
        rows[:, form.sparse] = block.sparse.to_scipy().toarray()
    if block.y is not None:
        rows[:, -1] = block.y
    if block.offset is not None:
        rows[:, -1] -= block.offset
    return rows
