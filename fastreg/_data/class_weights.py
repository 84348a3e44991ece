"""Weigh the rows of a data set by their classes."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fastreg._data.dataset import Dataset
from fastreg._data.tables import MemorySource
from fastreg._typing import Array, Floats

_LARGEST = 1e100


def with_class_weights(data: Dataset, class_weight: Any) -> Dataset:
    """The same rows, as if each one's weight had been multiplied by its class's."""
    if class_weight is None:
        return data
    totals, classes, source = data.totals, data.schema.classes, data.source
    if classes is None or source.schema.class_labels is None:
        raise ValueError(
            "class_weight needs a class in each row, so it cannot be used with trials. Give the "
            "successes and the failures rows of their own, with their counts as sample_weight."
        )
    if isinstance(class_weight, Mapping):
        factors = _by_label(class_weight, classes)
    elif isinstance(class_weight, str) and class_weight == "balanced":
        sums = totals.class_weights
        factors = totals.weight / len(sums) / np.where(sums > 0, sums, totals.weight)
    else:
        raise ValueError(
            f'class_weight must be None, "balanced" or a dict by class, not {class_weight!r}.'
        )
    sums = factors * totals.class_weights
    weight = float(sums.sum())
    totals = replace(totals, class_weights=sums, weight=weight, trials=weight, weighted=True)
    schema = replace(source.schema, class_weights=factors)
    if isinstance(source, MemorySource):
        return replace(data, source=source.with_schema(schema), totals=totals)
    return replace(data, source=replace(source, schema=schema, summary=None), totals=totals)


def _by_label(given: Mapping[Any, Any], classes: Array) -> Floats:
    """As in scikit-learn, a key may name an absent class if no class is left without a weight."""
    for label, weight in given.items():
        if not (isinstance(weight, Real) and 1 / _LARGEST <= float(weight) <= _LARGEST):
            raise ValueError(
                f"class_weight must be above 0 and at most {_LARGEST:g}, but is {weight!r} for "
                f"{label!r}. To ignore a class, leave its rows out."
            )
    labels = classes.tolist()
    unknown = [key for key in given if key not in labels]
    if unknown and not all(label in given for label in labels):
        raise ValueError(
            f"class_weight has the key {unknown[0]!r}, which is not among the classes {labels}."
        )
    return np.array([given.get(label, 1.0) for label in labels], dtype=np.float64)
