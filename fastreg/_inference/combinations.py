"""Linear combinations of a fit's coefficients, from names, equations or a matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastreg._fit import Fit
from fastreg._inference.equations import Combination, read_equations
from fastreg._inference.names import Names, estimated, listing
from fastreg._typing import Floats, Integers


@dataclass(frozen=True, eq=False)
class Combinations:
    """rows · params.ravel()[involved] + constants."""

    titles: list[str]
    involved: Integers
    rows: Floats | None  # None for the identity
    constants: Floats
    lone_names: tuple[str, ...] = ()  # if the user gave nothing else
    n_repeats: int = 1  # text stands for its combination in each row of `params_`

    def check_errors(self, fit: Fit, stderr: Floats, variances: Floats) -> None:
        """Refuse aliased and separated coefficients.

        A negative or vanishing variance gives no standard error, but a combination may have one.
        """
        unknown = (np.isnan(stderr).ravel() & np.isnan(variances))[self.involved]
        if len(blank := self.involved[unknown] % fit.basis.size):
            names = listing(fit.layout.names()[np.unique(blank)].tolist())
            raise ValueError(f"These have no standard error, so they cannot be tested: {names}.")


def read_combinations(fit: Fit, given: Any, title: str) -> Combinations:
    """`title` is the argument's name."""
    entries = np.atleast_1d(np.asarray(given, dtype=object))
    if not entries.size:
        raise ValueError(f"{title} is empty.")
    if all(isinstance(entry, str) for entry in entries):
        return _of_text(fit, entries.tolist())
    rows = finite_numbers(title, np.atleast_2d(entries))
    if rows.shape[1:] != (fit.coef.size,):
        raise ValueError(
            f"{title} needs a column for each of the {fit.coef.size} coefficients, "
            f"but has shape {rows.shape}."
        )
    involved, titles = np.flatnonzero(rows.any(axis=0)), [f"row {k}" for k in range(len(rows))]
    return Combinations(titles, involved, rows[:, involved], np.zeros(len(rows)))


def _of_text(fit: Fit, texts: list[str]) -> Combinations:
    names, aliased = Names(fit.layout), ~fit.layout.to_public(fit.active)
    parts = [part for text in texts for part in read_equations(text, names)]
    lone = tuple(part for part in parts if isinstance(part, str))
    found: list[tuple[str, Combination]] = []
    for part in parts:
        if isinstance(part, str):
            positions = estimated(names.find(part), aliased)
            found += [(names.all[place], Combination({place: 1.0})) for place in positions]
        else:
            found.append(part)
    if only_names := len(lone) == len(parts):
        found = list(dict(found).items())  # a term may repeat a coefficient
    titles, sums = [title for title, _ in found], [each for _, each in found]
    columns = [*dict.fromkeys(p for each in sums for p, weight in each.weights.items() if weight)]
    n_repeats = len(fit.coef)
    involved = np.arange(fit.coef.size).reshape(fit.coef.shape)[:, columns].ravel()
    constants = np.tile([each.constant for each in sums], n_repeats)
    if only_names:
        return Combinations(titles, involved, None, constants, lone, n_repeats)
    rows = [[each.weights.get(column, 0.0) for column in columns] for each in sums]
    repeated = np.asarray(np.kron(np.eye(n_repeats), rows))
    return Combinations(titles, involved, repeated, constants, (), n_repeats)


def finite_numbers(name: str, values: Any) -> Floats:
    try:
        numbers = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold numbers, in rows of equal length: {error}") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite.")
    return numbers
