"""Look up the absorbed effects of some rows."""

from typing import NoReturn

import numpy as np

from fastreg._data.columns.column import Rows, count_rows, rows_at
from fastreg._data.encoder import Encoder
from fastreg._data.tables.table import Table
from fastreg._data.terms.absorbed import Absorbed, Effects
from fastreg._typing import Floats, Integers, Mask
from fastreg._warnings import warn
from fastreg.exceptions import RankWarning

_APART = (
    "The data does not identify the prediction for some rows: they pair absorbed levels that no "
    "chain of the fit's rows connects, so the sum of their effects is arbitrary."
)


def summed_effects(
    table: Table, absorbed: Absorbed, rows: Rows, allow_unknown: bool, encoder: Encoder
) -> Floats:
    """Shape (n_rows, n_outcomes)."""
    effects, columns, key = absorbed.effects, table.keys["absorb"], []
    assert effects is not None
    for labels, column in zip(absorbed.labels, columns, strict=True):
        key.append(encoder.codes(labels, column, rows))
        table.refuse_missing(column, rows, key[-1])
    total = np.zeros((count_rows(rows), effects.values.shape[1]))
    levels = []
    for factor, span in enumerate(absorbed.spans):
        codes = absorbed.codes(factor, key)
        values = effects.values[span].take(codes, axis=0, mode="clip")
        if (unknown := codes < 0).any():
            if not allow_unknown:
                _refuse_unknown(table, absorbed, factor, rows, int(unknown.argmax()))
            values[unknown] = effects.typical[factor]
        total += values
        levels.append(codes)
    if effects.components is not None and _are_apart(absorbed, effects, levels).any():
        warn(_APART, RankWarning)
    return total


def _are_apart(absorbed: Absorbed, effects: Effects, levels: list[Integers]) -> Mask:
    """The rows whose sum of effects depends on how each component's effects were centred."""
    assert effects.components is not None
    spans, is_apart = absorbed.spans, np.zeros(len(levels[0]), dtype=bool)
    for components, (coarse, fine) in zip(effects.components, absorbed.split_pairs, strict=True):
        own, other = (
            np.where(levels[f] < 0, -1, components[spans[f]].take(levels[f], mode="clip"))
            for f in (fine, coarse)
        )
        is_apart |= (own >= 0) & (own != other)
    for span, codes in zip(spans, levels, strict=True):
        is_apart &= (codes < 0) | ~effects.infinite[span].take(codes, mode="clip")
    return is_apart


def _refuse_unknown(
    table: Table, absorbed: Absorbed, factor: int, rows: Rows, position: int
) -> NoReturn:
    (name, places), labels = list(absorbed.factors.items())[factor], []
    for place in places:
        codes, dictionary = table.keys["absorb"][place].factorize(
            rows_at(rows, np.array([position]))
        )
        labels += dictionary.take(codes).tolist()
    label = labels[0] if len(labels) == 1 else tuple(labels)
    raise ValueError(
        f"The absorbed {name!r} has the level {label!r} at {table.describe_row(rows, position)}, "
        'which the fit did not see. Remove such rows, or fit with unknown_levels="prior".'
    )
