"""The kernels in plain NumPy: the fallback, and the oracle for the compiled ones."""

from fastreg._kernels.reference.glm import add_derivatives, add_products, lane_summer, zeros
from fastreg._kernels.reference.means import add_means
from fastreg._kernels.reference.outputs import write_outputs
from fastreg._kernels.reference.polynomial import expand
from fastreg._kernels.reference.residuals import add_residuals
from fastreg._kernels.reference.scores import (
    add_keyed_scores,
    add_score_products,
    add_scores,
    row_derivatives,
)
from fastreg._kernels.terms import project
