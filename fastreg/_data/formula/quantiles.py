"""Quantiles of values that are held in parts, by a sample sort on the threads."""

import numpy as np

from fastreg._data.encoder import Workers
from fastreg._typing import Floats

_MOST_BUCKETS = 64


def quantiles(parts: list[Floats], levels: Floats, workers: Workers, distinct: bool) -> Floats:
    """What `np.quantile` gives for all the values, or for the `distinct` ones."""
    order = _sorted_distinct if distinct else np.sort
    runs: list[Floats] = workers.map(order, parts)
    n_buckets = min(len(runs), _MOST_BUCKETS)
    sample = np.sort(np.concatenate([run[:: len(run) // (4 * n_buckets) + 1] for run in runs]))
    edges = sample[np.arange(1, n_buckets) * len(sample) // n_buckets]
    cuts = np.array([[0, *run.searchsorted(edges).tolist(), len(run)] for run in runs])

    def bucket(k: int) -> Floats:
        pieces = [
            run[start:stop] for run, (start, stop) in zip(runs, cuts[:, k : k + 2], strict=True)
        ]
        return pieces[0] if len(pieces) == 1 else order(np.concatenate(pieces))

    # Without duplicates to remove, the buckets' sizes are known, and few need to be sorted.
    buckets = dict(enumerate(workers.map(bucket, range(n_buckets)))) if distinct else {}
    starts = np.cumsum([0, *map(len, buckets.values())]) if distinct else cuts.sum(axis=0)
    fraction, rank = np.modf(levels * (starts[-1] - 1))
    ranks = np.minimum([rank, rank + 1], starts[-1] - 1).astype(np.int64).ravel()
    owners = (starts.searchsorted(ranks, side="right") - 1).tolist()
    needed = sorted(set(owners) - buckets.keys())
    buckets.update(zip(needed, workers.map(bucket, needed), strict=True))
    found = [buckets[k][rank - starts[k]] for k, rank in zip(owners, ranks, strict=True)]
    below, above = np.reshape(found, (2, -1))
    return np.asarray(below + fraction * (above - below))


def weighted_quantiles(x: Floats, counts: Floats, levels: Floats) -> Floats:
    """What `np.quantile(np.repeat(x, counts), levels)` gives, without the repeated rows."""
    order = np.argsort(x)
    ends = np.cumsum(counts[order])
    fraction, rank = np.modf(levels * max(ends[-1] - 1, 0))
    places = np.searchsorted(ends, [rank, rank + 1], side="right")
    below, above = x[order[places.clip(max=len(x) - 1)]]
    return np.asarray(below + fraction * (above - below))


def _sorted_distinct(values: Floats) -> Floats:
    values = np.sort(values)
    repeats = values[1:] == values[:-1]
    return values[np.append(True, ~repeats)] if repeats.any() else values
