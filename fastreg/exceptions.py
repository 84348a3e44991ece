"""The warnings and errors that are particular to fastreg."""

from sklearn.exceptions import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "DegenerateComponentWarning",
    "DivergenceError",
    "RankWarning",
    "SeparationWarning",
]


class RankWarning(UserWarning):
    """Some columns are combinations of earlier ones, and were left out; or a result needs them."""


class SeparationWarning(UserWarning):
    """Some columns predict the outcome perfectly, so their coefficients have no finite optimum."""


class DegenerateComponentWarning(UserWarning):
    """A mixture component collapsed onto too few rows, or onto the variance floor."""


class DivergenceError(ArithmeticError):
    """Gradient descent moved away from the optimum, because its fixed step is too large."""
