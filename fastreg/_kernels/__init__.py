"""The core kernels, which both backends offer, and the choice between the backends.

Mixtures, descent and diagonal posteriors have their own, in `mixture.py`, `sweeps.py` and
`expected.py`.
"""

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any, Protocol

from fastreg._data import Basis, Block
from fastreg._families import Family, Link
from fastreg._kernels.outputs import Output
from fastreg._kernels.summaries import Derivatives, Gram, LaneDerivatives, Residuals
from fastreg._typing import Array, Floats, Integers

BACKENDS = ("auto", "numba", "numpy")
# Less work than this, in multiply-adds, takes NumPy less time than loading the compiled kernels.
SMALL_WORK = 5e7


class Kernels(Protocol):
    """Each kernel reads one block, on one thread, and sees its rows as the terms of a basis."""

    def zeros(self, shape: tuple[int, ...], n_term_axes: int) -> Floats:
        """An array that this backend's kernels can add to. Its last axes run over the terms."""

    def add_products(
        self, total: Gram, block: Block, basis: Basis, weights: Floats, targets: Floats
    ) -> None:
        """Add Xᵀ diag(w) X for each row w of `weights`, of any sign, and Xᵀ t for each target."""

    def add_derivatives(
        self,
        total: Derivatives,
        block: Block,
        basis: Basis,
        family: Family,
        coef: Floats,
        every: int = 1,
    ) -> None:
        """Add the family's loss at `coef` (n_outputs, n_terms), and its derivatives.

        With `every` above 1, only one tile of rows in that many counts: a sample that needs no
        copy. The Hessian is the expected information, unless the family is `observed`.
        """

    def lane_summer(
        self,
        lanes: LaneDerivatives,
        block: Block,
        basis: Basis,
        family: Family,
        coef: Floats,
        every: int,
    ) -> Callable[[int], int]:
        """`add_derivatives` for each lane of a block that the caller keeps alive, on any threads.

        The function returned sums up to so many of the lanes that no call has taken yet, and
        gives their number of rows.
        """

    def add_residuals(
        self, total: Residuals, block: Block, basis: Basis, high: Floats, low: Floats
    ) -> None:
        """Add the least-squares residuals at the coefficients `high + low`, in compensated sums."""

    def project(
        self, block: Block, basis: Basis, coef: Floats, covariance: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The linear predictors (n_outputs, n_rows), offset included, and each row's xᵀ S x.

        The second is empty without a covariance S, which is symmetric (n_terms, n_terms).
        """

    def write_outputs(
        self,
        out: Floats,
        block: Block,
        basis: Basis,
        coef: Floats,
        output: Output,
        covariance: Floats | None = None,
    ) -> bool:
        """Write each row's output into a contiguous array, and say whether that succeeded.

        It fails where an η is NaN or beyond `output.farthest`, or a variance is negative or not
        finite. With a covariance, outputs other than limits are those of η's `probit` average.
        """

    def add_means(
        self,
        means: Floats,
        gradients: Floats,
        block: Block,
        basis: Basis,
        link: Link,
        coefs: Floats,
    ) -> None:
        """For each of several `coefs` (n_outputs, n_terms), add the sum of μ, and its gradient.

        Rows count by their weights and trials. Only NumPy's kernel takes several outputs.
        """

    def row_derivatives(
        self, block: Block, basis: Basis, family: Family, coef: Floats, curvature: bool = True
    ) -> tuple[float, Floats, Floats]:
        """The loss, and each row's first and second derivatives of it in the linear predictors.

        The first have a row per output, and the second a row for each pair of outputs a ≥ b,
        or none without `curvature`.
        """

    def add_score_products(
        self, total: Gram, block: Block, basis: Basis, family: Family, coef: Floats
    ) -> None:
        """Add the loss, and Xᵀ diag(slope²) X, for a model with one output."""

    def add_keyed_scores(
        self,
        table: Floats,
        places: Integers,
        block: Block,
        basis: Basis,
        family: Family,
        coef: Floats,
    ) -> float:
        """`add_scores` of the slopes that `row_derivatives` gives. Returns the loss."""

    def add_scores(
        self, table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats
    ) -> None:
        """Add slope[a, i] times row i's terms to table[places[i], a].

        The table's last axis holds either all the terms or the dense ones.
        """

    def expand(self, out: Floats, inputs: Array, bias: int, runs: Integers) -> bool:
        """Write polynomial terms, and say whether all are finite.

        They are a one if `bias`, the inputs, and for each run (factor, first, count) the term at
        `factor` times the `count` terms from `first` on.
        """


def choose_backend(requested: str, work: float) -> str:
    """The backend for a job of about `work` multiply-adds: "numba" or "numpy"."""
    if requested == "numba":
        load_kernels("numba")
    if requested != "auto":
        return requested
    return "numba" if work >= SMALL_WORK and _numba_compiles() else "numpy"


@cache
def load_kernels(backend: str) -> Kernels:
    if backend == "numpy":
        from fastreg._kernels import reference

        return reference
    try:
        from fastreg._kernels import compiled
    except Exception as error:  # a broken Numba or LLVM fails in many ways
        raise ImportError(f'backend="numba" needs Numba, which did not import: {error}') from error
    return compiled


@cache
def load_part(backend: str, name: str) -> Any:
    """The backend's module for one of the other contracts."""
    return import_module(f"{load_kernels(backend).__name__}.{name}")  # type: ignore[attr-defined]


@cache
def _numba_compiles() -> bool:
    try:
        load_kernels("numba")
    except ImportError as error:
        message = f"Using the slower NumPy backend, as Numba did not import: {error.__cause__}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    from fastreg._kernels.compiled.jit import JIT_IS_OFF

    return not JIT_IS_OFF  # as plain Python, the compiled kernels are far slower than NumPy
