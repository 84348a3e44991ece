"""The connected components of each pair of factors, within which effects can be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fastreg._typing import Floats, Integers, Mask

Linked = Mapping[tuple[int, int], tuple[int, Integers]]  # by pair, what `pair_components` gives
_MOST_SWEEPS = 100


def pair_components(matrix: Any, first: Mask, second: Mask) -> tuple[int, Integers]:
    """The number among the levels that are present, and each level's. Absent ones are alone."""
    present = np.concatenate([first, second])
    if (
        not sparse.issparse(matrix)
        and (matrix[matrix[:, second.argmax()].argmax()] > 0)[second].all()
    ):  # one level meets all
        return 1, np.cumsum(~present, dtype=np.int32) * ~present
    links, size = sparse.csr_array(matrix), len(present)
    indptr = np.pad(links.indptr, (0, len(second)), mode="edge").astype(np.intc)
    indices = (links.indices + len(first)).astype(np.intc)
    graph = sparse.csr_matrix((links.data, indices, indptr), shape=(size, size))
    count, labels = connected_components(graph, directed=False)
    return count - int((~present).sum()), labels


def rank(factors: Sequence[int], sizes: list[int], linked: Linked) -> int:
    """From the largest down, a factor loses a level for each component with its best partner."""
    counts = {frozenset(pair): count for pair, (count, _) in linked.items()}
    factors = sorted(factors, key=lambda factor: -sizes[factor])
    return sum(
        sizes[b] - max((counts[frozenset((a, b))] for a in factors[:place]), default=0)
        for place, b in enumerate(factors)
    )


def centre_components(values: Floats, weights: Floats, spans: list[slice], linked: Linked) -> None:
    """In place: the factor with more levels gets the same mean effect in each component.

    So a state's effect holds what its firms share, and a new firm there does not lose that.
    """
    moves = []
    for (a, b), (count, labels) in linked.items():
        if count > 1:
            own = dict(zip((a, b), np.split(labels, [len(weights[spans[a]])]), strict=True))
            coarse, fine = sorted(own, key=lambda factor: (len(own[factor]), -factor))
            total = np.bincount(own[fine], weights[spans[fine]], labels.max() + 1)
            moves.append((spans[fine], own[fine], spans[coarse], own[coarse], total))
    for column in values.T:
        for _ in range(_MOST_SWEEPS if len(moves) > 1 else 1):
            largest = 0.0
            for source, of_source, target, of_target, total in moves:
                sums = np.bincount(of_source, weights[source] * column[source], len(total))
                means = sums / np.where(total > 0, total, 1.0) - sums.sum() / total.sum()
                means[total == 0] = 0.0
                column[source] -= means[of_source]
                column[target] += means[of_target]
                largest = max(largest, np.abs(means).max())
            if not largest or largest <= 1e-12 * np.abs(column).max():
                break


def with_singletons(
    linked: Linked, spans: list[slice], alone: Integers, infinite: Mask
) -> Integers | None:
    """A row of components for each pair that has several. `alone` has the singletons' levels."""
    found, alone = [], alone[:, ~infinite[alone].any(axis=0)]
    for (a, b), (_, labels) in linked.items():
        if not (size := labels.max() + 1) > 1:
            continue
        components, places = np.full(len(infinite), -1, np.int32), np.r_[spans[a], spans[b]]
        components[places] = labels
        links = np.ones(alone.shape[1]), (components[alone[a]], components[alone[b]])
        graph = sparse.csr_matrix(links, shape=(size, size))
        components[places] = connected_components(graph, directed=False)[1][labels]
        components[infinite] = -1
        if len(finite := components[components >= 0]) and finite.min() < finite.max():
            found.append(components)
    return np.array(found) if found else None
