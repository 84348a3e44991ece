"""The kernels of the elastic net: coordinate descent, and a pass for many fits at once.

Coordinate descent minimises a quadratic plus Σ l1ⱼ |βⱼ| + ½ l2ⱼ βⱼ². A coefficient moves only
if its optimality condition fails by more than `tol` √Hⱼⱼ, so rounding never disturbs a zero.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fastreg._data import Basis, Block
from fastreg._families import Family
from fastreg._kernels.summaries import Additive
from fastreg._typing import Floats, Integers

ROUNDING = 1e-15  # a coefficient does not move by less than this share of itself


class Coordinates(NamedTuple):
    """Each has an entry for each term of each output."""

    coef: Floats  # updated in place
    slope: Floats  # the quadratic's gradient at the first `coef`; overwritten
    diagonal: Floats  # of its Hessian
    l1: Floats  # infinite where a coefficient is held at zero
    l2: Floats


class SparseColumns(NamedTuple):
    """A matrix in CSC form, without repeated entries."""

    indptr: Integers  # int64
    rows: Integers  # int32
    values: Floats


@dataclass(eq=False)
class Gradients(Additive):
    """Those of several fits, with their losses."""

    loss: Floats
    gradient: Floats  # (n_fits · n_outputs, n_terms); empty if it is not asked for


class PathKernels(Protocol):
    def descend_gram(self, state: Coordinates, hessian: Floats, tol: float, n_sweeps: int) -> bool:
        """Up to `n_sweeps` sweeps over the coefficients. Says whether the last one moved none."""

    def descend_columns(
        self,
        state: Coordinates,
        columns: SparseColumns,
        curvature: Floats,
        tol: float,
        n_sweeps: int,
    ) -> bool:
        """The same where the Hessian is Xᵀ W X, for W of shape (n_outputs, n_outputs, n_rows)."""

    def add_gradients(
        self,
        total: Gradients,
        block: Block,
        basis: Basis,
        family: Family,
        coefs: Floats,
        held_out: Integers,
    ) -> None:
        """For each of `coefs` (n_fits, n_outputs, n_terms), add the rows outside its fold.

        A negative fold holds out no row. If all are, the block needs no key.
        """
