"""Single passes of the private kernels, and the two BLAS calls whose rates set their floors."""

import numpy as np

from benchmarks import answers
from benchmarks.answers import Answer
from fastreg._data import Basis, Block, BlockSource, Columns
from fastreg._engine import Engine, passes
from fastreg._engine.threads import usable_threads
from fastreg._families import LINEAR, LOGISTIC

FAMILIES = {"GAUSSIAN": LINEAR, "BINOMIAL": LOGISTIC}
COEFFICIENT = 0.05  # of every term: any point away from the optimum will do


def one_pass(X, y, family, hessian):
    source, basis = BlockSource(Block(Columns.of(X), y=y)), Basis(True, np.zeros(X.shape[1]))
    engine, coef = Engine("numba", usable_threads()), np.full((1, basis.size), COEFFICIENT)
    total = passes.derivatives(engine, source, basis, FAMILIES[family], coef, hessian=hessian)
    return Answer(np.vstack([total.gradient, total.hessian()]) if hessian else total.gradient)


def gradient_and_hessian(workload):
    return np.vstack(
        answers.derivatives(workload, np.full(workload.n_columns + 1, COEFFICIENT))[:2]
    )


def gradient(workload):
    return gradient_and_hessian(workload)[0]


def operations(n_rows, n_columns, hessian):
    """Multiplications and additions in Xw, Xᵀr and one triangle of Xᵀ diag(d) X."""
    n_terms = n_columns + 1
    return n_rows * n_terms * (4 + hessian * (n_terms + 1))


def read(X, y):
    return Answer(X.ravel() @ X.ravel())


def dgemm(X, y):
    # NumPy would send X.T @ X to the symmetric routine, so multiply by half the columns at a time.
    half = X.shape[1] // 2
    return Answer(np.trace(X.T @ X[:, :half]) + np.trace(X.T @ X[:, half:], -half))


def sum_of_squares(workload):
    X, _ = workload.arrays("r")
    return np.einsum("ij,ij", X, X)
