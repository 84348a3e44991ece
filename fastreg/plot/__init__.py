"""Pictures of fitted models. Each function takes `ax=`, and returns the axes that it drew on.

They need matplotlib, which fastreg's `plot` extra installs.
"""

from fastreg.plot._checks import calibration, residuals
from fastreg.plot._coefficients import coefficients
from fastreg.plot._mixture import mixture
from fastreg.plot._paths import path
from fastreg.plot._results import descent, selection
from fastreg.plot._surface import decision_surface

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
