"""Polynomial terms, written out row by row."""

import numpy as np

from fastreg._kernels.compiled.jit import kernel
from fastreg._kernels.compiled.tile import read_only
from fastreg._typing import Array, Floats, Integers


def expand(out: Floats, inputs: Array, bias: int, runs: Integers) -> bool:
    values = read_only(np.ascontiguousarray(inputs, dtype=np.float64))
    return bool(_expand(out, values, bias, read_only(runs)))


@kernel
def _expand(out: Floats, inputs: Floats, bias: int, runs: Integers) -> bool:
    finite = True
    for i in range(len(out)):
        row, filled = out[i], bias + inputs.shape[1]
        row[0] = 1.0
        for j in range(inputs.shape[1]):
            row[bias + j] = inputs[i, j]
        for run in range(len(runs)):
            factor, tail, target = row[runs[run, 0]], row[runs[run, 1] :], row[filled:]
            for j in range(runs[run, 2]):
                target[j] = factor * tail[j]
            filled += runs[run, 2]
        for j in range(len(row)):
            finite &= abs(row[j]) < np.inf
    return finite
