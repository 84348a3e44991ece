"""Names of terms, as users give them and messages list them."""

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
    schema = layout.schema
    n_products = len(names) - len(schema.names) - schema.intercept
    for term, columns in schema.terms.items():
        members = np.array(columns, dtype=np.intp)
        members += schema.intercept + n_products * (members >= len(schema.dense_names))
        if len(found := members[marked[members]]) > _LEVELS_SHOWN:
            names[found[0]], shown[found[1:]] = f"{term} ({len(found):,} columns)", False
    return list(layout.to_public(names)[layout.to_public(shown)])


def named_positions(layout: Layout, wanted: Sequence[str], aliased: Mask) -> list[int]:
    """The public positions of parameters and terms. A term leaves out its aliased columns."""
    schema = layout.schema
    position = {name: index for index, name in enumerate(layout.names())}
    columns = (*schema.dense_names, *schema.sparse_names)
    found = []
    for name in wanted:
        term = schema.terms.get(name, schema.terms.get(f"C({name})"))
        if name in position:
            found.append(position[name])
        elif term:
            members = [position[columns[column]] for column in term]
            found += [member for member in members if not aliased[member]] or members
        else:
            raise ValueError(f"{name!r} is neither in param_names_ nor a term of the model.")
    return list(dict.fromkeys(found))
