"""The kernels in plain NumPy: the fallback, and the oracle for the compiled ones."""

from fastreg._kernels.reference.glm import add_derivatives, project
from fastreg._kernels.reference.residuals import add_residuals

__all__ = [
    "add_derivatives",
    "add_residuals",
    "project",
]
