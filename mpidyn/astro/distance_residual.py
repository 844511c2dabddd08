"""The residual of a measurement whose error is Gaussian in a power of the parallax."""

import numpy as np

PARALLAX_POWER, MODULUS_POWER, DISTANCE_POWER = 1, 0, -1


def compute_parallax_residual[T: (float, np.ndarray)](true: T, observed: T, power: float) -> T:
    """Return true minus observed in the measured quantity, times dϖ/d(quantity) at `observed`.

    Parallaxes and the result are in mas. Divided by the equivalent parallax error, it is the exact
    standard normal deviate of the measurement. Kernels compile this function.
    """
    if power == PARALLAX_POWER:
        return true - observed
    if power == MODULUS_POWER:
        return observed * np.log(true / observed)
    return observed * (true - observed) / true
