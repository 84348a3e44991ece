"""Names of terms, as messages list them."""

from collections.abc import Sequence

import numpy as np

from fastreg._data import Layout
from fastreg._typing import Mask

_NAMES_SHOWN = 12
_LEVELS_SHOWN = 3  # of one term


def listing(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def names_by_term(layout: Layout, marked: Mask) -> list[str]:
    """The names of some of the basis's terms. Many columns of one term are counted instead."""
    names, shown = np.array(layout.term_names(), dtype=object), marked.copy()
    n_products = len(names) - len(layout.schema.names) - layout.schema.intercept
    for term, columns in layout.schema.terms.items():
        members = np.array(columns, dtype=np.intp)
        members += layout.schema.intercept + n_products * (
            members >= len(layout.schema.dense_names)
        )
        if len(found := members[marked[members]]) > _LEVELS_SHOWN:
            names[found[0]], shown[found[1:]] = f"{term} ({len(found):,} columns)", False
    return list(layout.to_public(names)[layout.to_public(shown)])
