"""Give the rows of a data set their folds, under the key "fold"."""

from dataclasses import replace

from fastreg._data.columns.folds import RandomFolds
from fastreg._data.dataset import Dataset
from fastreg._data.tables import MemorySource


def with_folds(data: Dataset, random: RandomFolds | None) -> tuple[Dataset, int]:
    """The rows and their number of folds. Under `random` ones, the key's labels are clusters."""
    source, key = data.source, data.key_labels.get("fold", ())
    if len(key) > 1:
        raise ValueError(
            f"{'cluster' if random else 'fold'} has two columns, but folds can follow only one. "
            "Pass one column of labels."
        )
    if random is None:
        if len(key[0]) < 2:
            raise ValueError("fold has a single label, but cross-validation needs at least two.")
        return data, len(key[0])
    is_as_surveyed = True
    if key:
        random, is_as_surveyed = random.over(key[0])
    elif data.totals.n_rows < random.count:
        raise ValueError(f"cv is {random.count}, but X has only {data.totals.n_rows} rows.")
    schema = replace(source.schema, random_folds=random)
    if isinstance(source, MemorySource):
        return replace(data, source=source.with_schema(schema)), random.count
    summary = source.summary if is_as_surveyed else None
    source = replace(source, schema=schema, summary=summary, in_order=not key)
    return replace(data, source=source), random.count
