"""The kernels compiled by Numba. Each compiles on first use, and is then cached on disk."""

from fastreg._kernels.compiled.glm import add_derivatives, add_products, lane_summer
from fastreg._kernels.compiled.means import add_means
from fastreg._kernels.compiled.outputs import project, write_outputs
from fastreg._kernels.compiled.polynomial import expand
from fastreg._kernels.compiled.residuals import add_residuals
from fastreg._kernels.compiled.scores import (
    add_keyed_scores,
    add_score_products,
    add_scores,
    row_derivatives,
)
from fastreg._kernels.compiled.tile import zeros
