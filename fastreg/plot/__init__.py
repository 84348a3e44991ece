"""Pictures of fitted models. Each function takes `ax=`, and returns the axes that it drew on.

They need matplotlib, which fastreg's `plot` extra installs.
"""

from fastreg.plot._checks import calibration, residuals
from fastreg.plot._paths import path
from fastreg.plot._results import coefficients, descent, selection
from fastreg.plot._spaces import decision_surface, mixture

__all__ = [
    "calibration",
    "coefficients",
    "decision_surface",
    "descent",
    "mixture",
    "path",
    "residuals",
    "selection",
]
