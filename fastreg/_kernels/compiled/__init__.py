"""The kernels compiled by Numba. Each compiles on first use, and is then cached on disk."""

from fastreg._kernels.compiled.glm import add_derivatives, project
from fastreg._kernels.compiled.residuals import add_residuals
from fastreg._kernels.compiled.scores import add_scores, row_derivatives

__all__ = [
    "add_derivatives",
    "add_residuals",
    "add_scores",
    "project",
    "row_derivatives",
]
