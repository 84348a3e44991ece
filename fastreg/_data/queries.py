"""Select from Polars queries, and run them batch by batch."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any

_AGGREGATION = re.compile(r"AGGREGATE|[._](sum|mean|std|var|product|skew|kurtosis|cov|corr\w*)\(")
_IS_END = "__fastreg_is_end"


def select(available: Iterable[str], names: Sequence[str], dtypes: Mapping[str, Any]) -> list[Any]:
    """Columns, some of them cast. By position: Polars takes "*" and "^a$" for patterns."""
    import polars as pl

    positions = {name: position for position, name in enumerate(available)}
    columns = {name: pl.nth(positions[name]) for name in names}
    return [
        column.cast(dtypes[name]) if name in dtypes else column for name, column in columns.items()
    ]


def aggregates(query: Any) -> bool:
    """Whether the query adds up rows, which Polars does in another order on each run."""
    return bool(_AGGREGATION.search(query.explain(optimized=False)))


def read_batches(query: Any, n_rows: int) -> Generator[Any, None, None]:
    """The query's rows, and then an error if it failed.

    `collect_batches` can end early without one, so a last row is added to mark the true end.
    `sink_batches` reports errors, but hangs if its callback waits for other work in Polars.
    """
    import polars as pl

    last_row = query.collect_schema().to_frame().lazy().select(pl.all().first())  # of nulls
    marked = pl.concat(
        [query.with_columns(**{_IS_END: False}), last_row.with_columns(**{_IS_END: True})]
    )
    batches, ended = marked.collect_batches(chunk_size=n_rows), False
    try:
        for batch in batches:
            if batch.height:
                ended = batch.drop_in_place(_IS_END)[-1]
                yield batch.slice(0, batch.height - 1) if ended else batch
    finally:
        del batches  # a traceback would keep it, and the batches that it has read ahead
    if not ended:
        query.sink_batches(lambda _: False)  # raises the cause, if it fails again
        raise OSError(
            "Polars stopped before the end of the query's rows. If its files have changed since "
            "it was made, scan them again."
        )
