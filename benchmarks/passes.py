"""A single Gram pass of the private kernels, and the two BLAS calls whose rates set its floor."""

import numpy as np

from benchmarks import answers
from benchmarks.answers import Answer

COEFFICIENT = 0.05  # of every term: any point away from the optimum will do


def gram(X, y):
    # Imported here, so that a change to these private names fails no other case.
    from fastreg._data import Basis, Block, BlockSource, Columns
    from fastreg._engine import Runtime, passes
    from fastreg._families import LINEAR

    source, basis = BlockSource(Block(Columns.of(X), y=y)), Basis(True, np.zeros(X.shape[1]))
    coef = np.full((1, basis.size), COEFFICIENT)
    with Runtime("numba").engine(operations(*X.shape)) as engine:
        total = passes.derivatives(engine, source, basis, LINEAR, coef)
    return Answer(np.vstack([total.gradient, total.hessian()]))


def gradient_and_hessian(workload):
    return np.vstack(
        answers.derivatives(workload, np.full(workload.n_columns + 1, COEFFICIENT))[:2]
    )


def operations(n_rows, n_columns):
    """Multiplications and additions in Xw, Xᵀr and one triangle of XᵀX."""
    n_terms = n_columns + 1
    return n_rows * n_terms * (n_terms + 5)


def read(X, y):
    return Answer(X.ravel() @ X.ravel())


def dgemm(X, y):
    # NumPy would send X.T @ X to the symmetric routine, so multiply by half the columns at a time.
    half = X.shape[1] // 2
    return Answer(np.trace(X.T @ X[:, :half]) + np.trace(X.T @ X[:, half:], -half))


def sum_of_squares(workload):
    X, _ = workload.arrays("r")
    return np.einsum("ij,ij", X, X)
