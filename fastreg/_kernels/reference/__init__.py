"""The kernels in plain NumPy: the fallback, and the oracle for the compiled ones."""

from fastreg._kernels.reference.descent import gatherer, sweep_batches, sweep_runs
from fastreg._kernels.reference.glm import add_derivatives, project
from fastreg._kernels.reference.mixture import (
    add_given_moments,
    add_moments,
    add_uncertainty,
    log_densities,
)
from fastreg._kernels.reference.polynomial import expand
from fastreg._kernels.reference.residuals import add_residuals
from fastreg._kernels.reference.scores import add_scores, row_derivatives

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
