"""Blocks of every shape, dtype and layout that the kernels' twins must agree on."""

import numpy as np
from hypothesis import strategies as st
from scipy import sparse

from fastreg._data import DTYPES, Basis, Block, Columns, SparseRows
from fastreg._families import LINEAR, LOGISTIC, MULTINOMIAL, POISSON, Family
from fastreg._kernels.summaries import TILE_ROWS

# The fused pairs, then two that the backends compose from a distribution and a link.
FAMILIES = [LINEAR, LOGISTIC, POISSON, MULTINOMIAL]
COMPOSED = [Family.named("gaussian", "log"), Family.named("poisson", "logit")]
ROW_COUNTS = [1, 2, 7, TILE_ROWS - 1, TILE_ROWS, TILE_ROWS + 1, 2 * TILE_ROWS, 3 * TILE_ROWS + 5]
LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "columns": lambda X: tuple(column.copy() for column in X.T),
}


def name_of(family):
    return family.name


def random_values(rng, shape, dtype):
    if dtype.kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(-2 if dtype.kind == "i" else 0, 3, size=shape).astype(dtype)


def random_sparse(rng, n_rows, n_columns):
    """Unsorted entries, some of them repeated, and some rows empty."""
    indptr = np.concatenate([[0], np.cumsum(rng.integers(4, size=n_rows))])
    entries = rng.normal(size=indptr[-1]), rng.integers(n_columns, size=indptr[-1]), indptr
    return SparseRows.of(sparse.csr_array(entries, shape=(n_rows, n_columns)))


@st.composite
def problems(draw, family=LINEAR):
    """A block, a basis for it, and coefficients."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n_rows = draw(st.sampled_from(ROW_COUNTS)) + 3
    degree = draw(st.sampled_from([1, 1, 2, 3]))
    n_inputs = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 11, 13, 26] if degree == 1 else [1, 2, 3]))
    dtype = draw(st.sampled_from(DTYPES[:2]) | st.sampled_from([*DTYPES, np.dtype(bool)]))
    X = LAYOUTS[draw(st.sampled_from(sorted(LAYOUTS)))](
        random_values(rng, (n_rows, n_inputs), dtype)
    )
    n_sparse = draw(st.sampled_from([0, 0, 1, 6]))
    n_outputs = draw(st.integers(2, 3)) if family == MULTINOMIAL else 1

    def optional(values):
        return values if draw(st.booleans()) else None

    block = Block(
        Columns(X, 0, n_rows),
        random_sparse(rng, n_rows, n_sparse) if n_sparse else None,
        y=rng.integers(n_outputs + 1, size=n_rows).astype(draw(st.sampled_from(DTYPES))),
        weights=optional(rng.integers(4, size=n_rows) / 2),
        offset=optional(rng.normal(size=n_rows).astype("f4")) if n_outputs == 1 else None,
        trials=optional(rng.integers(1, 5, size=n_rows)) if family == LOGISTIC else None,
    ).slice(3, n_rows)
    intercept = draw(st.booleans())
    shift = rng.normal(size=n_inputs) / 4 * intercept
    size = Basis(intercept, shift, degree).n_dense
    rotation = optional(np.triu(rng.normal(size=(size, size))) / size + 2 * np.eye(size))
    basis = Basis(intercept, shift, degree, n_sparse, rotation)
    return block, basis, rng.normal(size=(n_outputs, basis.size)) / basis.size / degree


def design_matrix(block, basis):
    """The block's terms, built without the kernels."""
    from sklearn.preprocessing import PolynomialFeatures

    shifted = block.dense.to_array().astype(float) - basis.shift
    X = PolynomialFeatures(basis.degree, include_bias=basis.intercept).fit_transform(shifted)
    if basis.rotation is not None:
        X = X @ np.linalg.inv(basis.rotation)
    return X if block.sparse is None else np.hstack([X, block.sparse.to_scipy().toarray()])


def assert_close(actual, expected, tolerance=1e-12):
    """Equal, relative to the largest value: sums in another order differ by that much."""
    scale = max(np.abs(expected).max(initial=0), 1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
