"""The kernel contract, which both backends fulfil, and the choice between them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from inspect import signature
from typing import Any, Protocol, cast

from fastreg._data.basis import Basis
from fastreg._data.block import Block
from fastreg._kernels.mixture import Components, Moments, Uncertainty
from fastreg._kernels.summaries import Derivatives, Family, Residuals
from fastreg._kernels.sweeps import Batch, Gather, Rule, Schedule, Walk, Window
from fastreg._typing import Array, Floats, Integers

BACKENDS = ("auto", "numba", "numpy")
# Less work than this, in multiply-adds, takes NumPy less time than loading the compiled kernels.
SMALL_WORK = 5e7


class Kernels(Protocol):
    """Each kernel reads one block, on one thread, and sees its rows as the terms of a basis."""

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
        copy. The Gaussian family at `coef = 0` gives XᵀWX and −XᵀWy, for weights of any sign.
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

    def row_derivatives(
        self, block: Block, basis: Basis, family: Family, coef: Floats
    ) -> tuple[float, Floats, Floats]:
        """The loss, and each row's first and second derivatives of it in the linear predictors.

        The first have a row per output, and the second a row for each pair of outputs a ≥ b.
        """

    def add_scores(
        self, table: Floats, places: Integers, block: Block, basis: Basis, slope: Floats
    ) -> None:
        """Add slope[a, i] times row i's terms to table[places[i], a].

        The table's last axis holds either all the terms or the dense ones.
        """

    def log_densities(self, block: Block, basis: Basis, components: Components) -> Floats:
        """Each component's log density of each y, shape (n_starts, n_components, n_rows)."""

    def add_moments(
        self, total: Moments, block: Block, basis: Basis, components: Components, log_prior: Floats
    ) -> None:
        """Add the E-step of a batch of mixtures, fused with the sums that their M-step needs.

        `log_prior` is (n_starts, n_components). With a third axis for the rows, it is contiguous,
        and is overwritten by the responsibilities.
        """

    def add_given_moments(
        self,
        total: Moments,
        block: Block,
        basis: Basis,
        components: Components,
        responsibilities: Floats,
    ) -> None:
        """Add the M-step's sums under given responsibilities, as those of the rows' groups."""

    def add_uncertainty(
        self,
        total: Uncertainty,
        block: Block,
        basis: Basis,
        components: Components,
        log_prior: Floats,
    ) -> None:
        """Add the entropy and the missing information of one mixture with constant weights."""

    def gatherer(self, block: Block, basis: Basis, scale: Floats) -> Gather:
        """What fills the windows of a block, on any thread. `scale` covers the padded terms.

        The caller keeps the block alive meanwhile.
        """

    def sweep_runs(self, walk: Walk, window: Window, family: Family, schedule: Schedule) -> None:
        """Descend through a window with steps that cannot overshoot, and average the path."""

    def sweep_batches(self, batch: Batch, window: Window, family: Family, rule: Rule) -> None:
        """Descend through a window by the textbook update."""

    def expand(self, out: Floats, inputs: Array, bias: int, runs: Integers) -> bool:
        """Write polynomial terms, and say whether all are finite.

        They are a one if `bias`, the inputs, and for each run (factor, first, count) the term at
        `factor` times the `count` terms from `first` on.
        """


class _Recoding:
    """The compiled kernels, given recoded blocks.

    They read a block by its addresses, so a recoded one must be held by their caller.
    """

    def __init__(self, kernels: Kernels) -> None:
        for name, declared in vars(Kernels).items():
            if not name.startswith("_"):
                kernel, parameters = getattr(kernels, name), list(signature(declared).parameters)
                if "basis" in parameters:
                    kernel = _recoding(kernel, parameters.index("block") - 1)
                setattr(self, name, kernel)


def _recoding(kernel: Callable[..., Any], position: int) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        block, basis = arguments[position : position + 2]
        if basis.recoding is None:
            return kernel(*arguments, **named)
        block = basis.recode(block)
        return kernel(*arguments[:position], block, *arguments[position + 1 :], **named)

    return call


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
    return cast(Kernels, _Recoding(compiled))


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
