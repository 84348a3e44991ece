"""Apply a function of the rows to new data, eagerly or lazily as the data is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fastreg._data.checks import TOO_LARGE, NonFinite
from fastreg._data.dataset import Opening
from fastreg._data.encoding import Encoder
from fastreg._data.memory import MemorySource
from fastreg._data.source import Source
from fastreg._data.table import Table
from fastreg._typing import Array


@dataclass(frozen=True)
class Prediction:
    opening: Opening
    encoder: Encoder
    function: Callable[[Source], Array]
    names: Sequence[str]

    def of(self, X: Any) -> Any:
        return self.of_table(self.opening.table(X))

    def of_table(self, table: Table) -> Array:
        source = MemorySource(table, self.encoder)
        try:
            return source.scatter(self.function(source))
        except NonFinite:
            pass
        source.search_non_finite()
        raise ValueError(TOO_LARGE)
