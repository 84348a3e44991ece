"""Polynomial terms, written out term by term."""

import numpy as np

from fastreg._typing import Array, Floats, Integers

_CHUNK_VALUES = 1 << 16


def expand(out: Floats, inputs: Array, bias: int, runs: Integers) -> bool:
    n_rows, finite = max(_CHUNK_VALUES // out.shape[1], 16), True
    for start in range(0, len(out), n_rows):
        rows = slice(start, start + n_rows)
        terms, filled = np.ones(out[rows].shape[::-1]), bias + inputs.shape[1]
        terms[bias:filled] = inputs[rows].T
        with np.errstate(all="ignore"):
            for factor, first, count in runs.tolist():
                terms[filled : filled + count] = terms[factor] * terms[first : first + count]
                filled += count
        out[rows] = terms.T
        finite &= bool(np.isfinite(terms).all())
    return finite
