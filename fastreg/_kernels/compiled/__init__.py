"""The kernels compiled by Numba. Each compiles on first use, and is then cached on disk."""

from fastreg._kernels.compiled.glm import add_derivatives, project
from fastreg._kernels.compiled.residuals import add_residuals

__all__ = [
    "add_derivatives",
    "add_residuals",
    "project",
]
