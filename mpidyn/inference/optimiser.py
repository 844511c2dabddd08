"""The posterior's maximum, by SLSQP (Li & Binney 2022, §6)."""

import numpy as np

from mpidyn.inference.posterior import LogDensity
from mpidyn.interfaces.parameter_space import ParameterSpace
from mpidyn.numerics.arrays import Array

_STEP = 1e-4  # of the finite differences, in units of `scale`
_MAX_LOSS = 1e6  # replaces infinity, where the posterior is zero


def find_maximum(space: ParameterSpace, start: Array, scale: Array, density: LogDensity) -> Array:
    """Maximise the log `density` from `start`. `scale` is the prior's standard deviation."""
    from scipy.optimize import minimize  # only the root rank needs it

    steps = _STEP * np.vstack([np.zeros(len(start)), np.eye(len(start)), -np.eye(len(start))])
    best, best_value = start, density(start[None])[0]

    def compute_value_and_gradient(u: Array) -> tuple[float, Array]:
        """Use central differences in one batch, and one-sided ones at a bound."""
        nonlocal best, best_value
        values = density((u + steps) * scale)
        if not np.isfinite(values[0]):
            return -np.inf, np.zeros(len(u))
        if values[0] > best_value:
            best, best_value = u * scale, values[0]
        neighbours = values[1:].reshape(2, -1)
        is_finite = np.isfinite(neighbours)
        above, below = np.where(is_finite, neighbours, values[0])
        return values[0], (above - below) / (_STEP * np.maximum(is_finite.sum(axis=0), 1))

    def compute_loss(u: Array, origin: float, unit: float) -> tuple[float, Array]:
        value, gradient = compute_value_and_gradient(u)
        return min((origin - value) / unit, _MAX_LOSS), -gradient / unit

    bounds = (space.bounds / scale).T + np.array([1e-9, -1e-9])
    # SLSQP's first step is as long as the gradient, so each pass rescales the loss.
    for _ in range(5):
        origin, gradient = compute_value_and_gradient(best / scale)
        unit = max(1.0, 3 * float(np.linalg.norm(gradient)))
        u, options = best / scale, {"ftol": 1e-3 / unit, "maxiter": 200}
        minimize(compute_loss, u, (origin, unit), "SLSQP", True, bounds=bounds, options=options)
        if best_value - origin < 0.1:
            break
    return best
