"""What the user asks of a mixture's fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._data import Layout
from fastreg._families import Family
from fastreg._typing import Floats


@dataclass(frozen=True, eq=False)
class InitialValues:
    """Starting values from the user. The coefficients are raw, in the basis's order."""

    coef: Floats
    sigma: Floats | None
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class Options:
    n_components: int
    family: Family
    equal_variance: bool
    membership: str
    n_starts: int | None
    start: InitialValues | None
    max_iter: int
    tol: float
    rng: np.random.Generator


def read_start(init: Any, n_components: int, layout: Layout) -> InitialValues:
    given = dict(init) if isinstance(init, Mapping) else {"params": init}
    shapes = {"params": (n_components, len(layout.names())), "sigma": (n_components,)}
    shapes["weights"] = shapes["sigma"]
    if "params" not in given or given.keys() - shapes.keys():
        raise ValueError(
            f'init needs "params", and may have "sigma" and "weights": not {[*given]}.'
        )
    for name, values in given.items():
        try:
            given[name] = values = np.array(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise TypeError(f"The {name} of init must be an array of numbers: {error}") from error
        if values.shape != shapes[name]:
            raise ValueError(f"The {name} of init need shape {shapes[name]}, not {values.shape}.")
        if not np.isfinite(values).all() or (name != "params" and values.min() <= 0):
            rule = "finite" if name == "params" else "finite and above 0"
            raise ValueError(f"The {name} of init must be {rule}.")
    return InitialValues(
        layout.from_public(given["params"]), given.get("sigma"), given.get("weights")
    )
