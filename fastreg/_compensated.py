"""Sums and products with their rounding errors (Knuth, Dekker), for scalars and arrays alike.

Both backends use `two_sum` and `two_product`, so each stays a leaf that Numba can compile.
"""

from typing import TypeVar

import numpy as np

from fastreg._typing import Floats

Number = TypeVar("Number", float, Floats)


def two_sum(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def two_product(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded product, and exactly what rounding lost."""
    product = a * b
    # Multiplying by 2²⁷ + 1 splits a number into two halves whose products are exact.
    a_scaled, b_scaled = 134217729.0 * a, 134217729.0 * b
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def sum_rows(high: Floats, low: Floats) -> tuple[Floats, Floats]:
    """The sum of `high + low` along the first axis, as a high and a low part."""
    errors = low.sum(axis=0)
    while len(high) > 1:
        half = len(high) // 2
        paired, error = two_sum(high[:half], high[half : 2 * half])
        errors = errors + error.sum(axis=0)
        high = np.concatenate([paired, high[2 * half :]])
    return two_sum(high.sum(axis=0), errors)


def dot(high: Floats, low: Floats, matrix: Floats) -> tuple[Floats, Floats]:
    """`(high + low) @ matrix`, as a high and a low part."""
    products, errors = two_product(high[:, None], matrix)
    return sum_rows(products, errors + low[:, None] * matrix)
