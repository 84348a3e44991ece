"""Single passes of the private kernels, and the two BLAS calls whose rates set their floors."""

import numpy as np

from benchmarks.answers import Answer

PASSES = {}


def read(X, y):
    return Answer(X.ravel() @ X.ravel())


def dgemm(X, y):
    # NumPy would send X.T @ X to the symmetric routine, so multiply by half the columns at a time.
    half = X.shape[1] // 2
    return Answer(np.trace(X.T @ X[:, :half]) + np.trace(X.T @ X[:, half:], -half))


def sum_of_squares(workload):
    X, _ = workload.arrays("r")
    return np.einsum("ij,ij", X, X)
