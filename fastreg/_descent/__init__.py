"""Gradient descent: with a constant step on the raw columns, or with steps taken from the data."""

from fastreg._descent.automatic import descend_automatically, update_automatically
from fastreg._descent.problem import Descent, Ending, Problem, State
from fastreg._descent.start import first_state
from fastreg._descent.textbook import descend_by_the_book

__all__ = [
    "Descent",
    "Ending",
    "Problem",
    "State",
    "descend_automatically",
    "descend_by_the_book",
    "first_state",
    "update_automatically",
]
