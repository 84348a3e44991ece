"""."""

from typing import Any

from fastreg._data import Schema
from fastreg._storage.fields import Fields, Plain


def holds(fit: object) -> bool:
    return False


def write(fit: Any) -> Plain:
    raise NotImplementedError


def read(fields: Fields, schema: Schema) -> Any:
    raise NotImplementedError
