"""Choose the basis of a fit or an update from a sample of its rows."""

from dataclasses import replace

import numpy as np

from fastreg._data import (
    Basis,
    Block,
    Dataset,
    can_need_origins,
    counted_sample,
    find_origins,
    recoded,
    terms_with_large_origins,
    with_new_levels,
)
from fastreg._solvers.cholesky import variance_inflation
from fastreg._solvers.objective import Estimate
from fastreg._typing import Floats, Integers
from fastreg.exceptions import RankWarning

_SAMPLE_ROWS_PER_LEVEL, _MOST_SAMPLE_VALUES = 16, 1 << 21
_INFLATION_TO_WARN = 1e12  # past which a coefficient keeps fewer than four digits


def first_basis(data: Dataset, degree: int, penalised: bool) -> tuple[Basis, Block]:
    """The basis of a first fit, and the sample of rows that gave its shift."""
    design, sample = data.schema.design, counted_sample(data)
    basis = Basis.around(sample, intercept=data.schema.intercept, degree=degree)
    if can_need_origins(design, basis):
        basis = recoded(basis, design, _origins(data, basis, sample, penalised), penalised)
    return basis, sample


def continued_basis(earlier: Basis, data: Dataset, positions: Integers, penalised: bool) -> Basis:
    """The unrotated basis of an update, in which the earlier terms have `positions`.

    On the earlier rows those terms keep their values, and the new ones are zero.
    """
    design = data.schema.design
    if earlier.n_sparse == design.n_sparse and earlier.rotation is None and not earlier.recoding:
        return earlier
    if penalised:
        return with_new_levels(replace(earlier, rotation=None), design, positions)
    basis = replace(earlier, n_sparse=design.n_sparse, rotation=None)
    origins = np.zeros(basis.size)
    if basis.size > earlier.size and can_need_origins(design, basis):
        origins = _origins(data, basis, counted_sample(data), penalised)
    origins[positions] = 0.0 if earlier.recoding is None else earlier.recoding.origins
    return recoded(basis, design, origins, penalised)


def with_origin_advice(
    notes: list[Warning], data: Dataset, estimate: Estimate, penalised: bool
) -> list[Warning]:
    """The fit's warnings, saying where a large origin may have cost it its rank or its digits."""
    if not estimate.active.all():
        return with_rank_advice(notes, data, estimate.basis)
    if not penalised or not (advice := _advice(data, estimate.basis)):
        return notes
    if variance_inflation(estimate.factor.upper).max() < _INFLATION_TO_WARN:
        return notes
    return [*notes, RankWarning(f"Rounding has spoiled some coefficients. {advice}")]


def with_rank_advice(notes: list[Warning], data: Dataset, basis: Basis) -> list[Warning]:
    """The same, for a fit that has aliased columns."""
    if not (advice := _advice(data, basis)):
        return notes
    return [
        RankWarning(f"{note} Rounding may be the cause. {advice}")
        if isinstance(note, RankWarning)
        else note
        for note in notes
    ]


def _advice(data: Dataset, basis: Basis) -> str | None:
    design = data.schema.design
    if not can_need_origins(design, basis):
        return None
    if not (names := terms_with_large_origins(design, basis, counted_sample(data))):
        return None
    return (
        f"The values of {names[0]!r} lie far from zero beside their spread: centre the column, by "
        "subtracting a typical value, and fit again."
    )


def _origins(data: Dataset, basis: Basis, sample: Block, penalised: bool) -> Floats:
    design = data.schema.design
    origins = find_origins(design, basis, sample, penalised)
    if penalised or not origins[basis.n_dense :].any():
        return origins
    # Each level may have a period of its own, so the sample should see most of them.
    most = _MOST_SAMPLE_VALUES // (basis.n_dense + len(design.sparse_terms))
    larger = counted_sample(data, min(_SAMPLE_ROWS_PER_LEVEL * basis.n_sparse + 255, most))
    closer = find_origins(design, basis, larger, penalised)
    return np.where(closer != 0, closer, origins)
