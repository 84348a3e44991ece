"""L-BFGS: correct an approximate inverse Hessian by the latest changes of the gradient."""

from collections import deque
from collections.abc import Callable

from fastreg._typing import Floats

Solver = Callable[[Floats], Floats]  # takes g to about H⁻¹g
_SCALE_NOISE = 0.1  # a smaller misfit is that of one direction, not of the whole Hessian


class Secants(deque[tuple[Floats, Floats, float]]):
    """Steps s, each with the change y that it made in the gradient, and the curvature sᵀy."""

    def add(self, step: Floats, change: Floats, least_curvature: float = 0.0) -> bool:
        """Keep a pair if it has enough curvature, and say whether it did."""
        if is_curved := (curvature := float(step @ change)) > least_curvature:
            self.append((step, change, curvature))
        return is_curved

    def step(self, gradient: Floats, solve: Solver, *, rescale: bool = False) -> Floats:
        """The quasi-Newton step −H⁻¹g, by the two-loop recursion around `solve`.

        `rescale` first fits the size of that solver's Hessian to the latest pair.
        """
        shares = []
        for step, change, curvature in reversed(self):
            shares.append(float(step @ gradient) / curvature)
            gradient = gradient - shares[-1] * change
        result = solve(gradient)
        if rescale and len(self) > 1:
            _, change, curvature = self[-1]
            scale = curvature / float(change @ solve(change))
            result *= scale if abs(scale - 1) > _SCALE_NOISE else 1.0
        for step, change, curvature in self:
            result += (shares.pop() - float(change @ result) / curvature) * step
        return -result
