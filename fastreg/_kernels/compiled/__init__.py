"""The kernels compiled by Numba. Each compiles on first use, and is then cached on disk."""

from fastreg._kernels.compiled.descent import gatherer, sweep_batches, sweep_runs
from fastreg._kernels.compiled.glm import add_derivatives, project
from fastreg._kernels.compiled.mixture import (
    add_given_moments,
    add_moments,
    add_uncertainty,
    log_densities,
)
from fastreg._kernels.compiled.polynomial import expand
from fastreg._kernels.compiled.residuals import add_residuals
from fastreg._kernels.compiled.scores import add_scores, row_derivatives

__all__ = [
    "add_derivatives",
    "add_given_moments",
    "add_moments",
    "add_residuals",
    "add_scores",
    "add_uncertainty",
    "expand",
    "gatherer",
    "log_densities",
    "project",
    "row_derivatives",
    "sweep_batches",
    "sweep_runs",
]
