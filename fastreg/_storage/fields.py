"""Checked access to the named fields of a saved document."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastreg._typing import Array, Floats, Mask

Plain: TypeAlias = dict[str, Any]  # fields by name: numbers, text, arrays, lists and more fields


class UnknownNameError(LookupError):
    """The file has a field, a choice or a parameter that this version does not know."""


class Fields:
    """One object of a document. It notes what is read: the rest is from a later release."""

    def __init__(self, values: Plain, path: str = "") -> None:
        self._values, self._path = values, path
        self._read: set[str] = set()
        self._parts: list[Fields] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __getitem__(self, name: str) -> Any:
        if name not in self._values:
            raise ValueError(f"it lacks {self._path}{name}")
        return self.get(name)

    def get(self, name: str, default: Any = None) -> Any:
        """A field that a file may lack."""
        self._read.add(name)
        return self._values.get(name, default)

    def choice(self, name: str, known: Collection[str | None]) -> Any:
        if self[name] not in known:
            raise UnknownNameError(f"{self._path}{name}={self[name]}")
        return self[name]

    def floats(self, name: str, *shape: int) -> Floats:
        return self._array(name, np.float64, shape)

    def mask(self, name: str, *shape: int) -> Mask:
        return self._array(name, np.bool_, shape)

    def optional_floats(self, name: str, *shape: int) -> Floats | None:
        return None if self.get(name) is None else self.floats(name, *shape)

    def part(self, name: str) -> Fields:
        return self._part(name, self[name])

    def optional_part(self, name: str) -> Fields | None:
        return None if self.get(name) is None else self.part(name)

    def parts(self, name: str) -> list[Fields]:
        return [self._part(name, values) for values in self[name]]

    def refuse_unread(self) -> None:
        """To skip a field could change the model's answers."""
        if unread := self._values.keys() - self._read:
            raise UnknownNameError(self._path + min(unread))
        for part in self._parts:
            part.refuse_unread()

    def _part(self, name: str, values: Plain) -> Fields:
        self._parts.append(Fields(values, f"{self._path}{name}."))
        return self._parts[-1]

    def _array(self, name: str, dtype: type, shape: tuple[int, ...]) -> Array:
        """Compiled kernels trust these shapes, and would read past an array's end."""
        array: Array = np.asarray(self[name], dtype)
        if array.shape != shape:
            raise ValueError(f"the dimensions of {self._path}{name} do not match its columns")
        return array
