"""Rows that come from the user's own iterator."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


class Batches:
    """Data that is read batch by batch, and read again on each pass of a fit.

    Pass it as `X`. Only a few batches are in memory at once, and the fit is that of all their rows
    together.

    Parameters
    ----------
    make_iterator : callable
        Takes no arguments. Each call yields the same rows again, in any order: either as frames,
        with `y` and the other row vectors given by column name, or as `(X, y)` pairs.

    Examples
    --------
    >>> import numpy as np
    >>> from fastreg import Batches, LinearRegression
    >>> def pairs():
    ...     for start in (0, 10, 20):
    ...         x = np.arange(start, start + 10.0)
    ...         yield x[:, None], 2 * x + 1
    >>> LinearRegression().fit(Batches(pairs)).params_.round(6)
    array([1., 2.])
    """

    def __init__(self, make_iterator: Callable[[], Iterable[Any]]) -> None:
        if not callable(make_iterator):
            raise TypeError(
                "Batches takes a function that returns a new iterator on each call, because a fit "
                f"reads its data several times, not a {type(make_iterator).__name__}."
            )
        self.make_iterator = make_iterator

    def __repr__(self) -> str:
        return f"Batches({self.make_iterator!r})"
