"""The standard normal distribution in kernels, so that worker ranks need no SciPy."""

import math

import numpy as np

from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.intrinsics import evaluate_polynomial
from mpidyn.numerics.jit import jit_inline, jit_kernel

_HALF, _ONE, _TAIL_SCALE = np.float32(0.5), np.float32(1), np.float32(0.2316419)
_TAIL_SERIES = tuple(
    coefficient / math.sqrt(2 * math.pi)
    for coefficient in (0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)
)


@jit_inline
def compute_normal_tail(z: float) -> float:
    """Return P(Z > |z|) to 1e-7, by Abramowitz & Stegun 26.2.17. Loops over it vectorise."""
    t = _ONE / (_ONE + _TAIL_SCALE * abs(z))
    return exp(-_HALF * z * z) * t * evaluate_polynomial(t, _TAIL_SERIES)


@jit_kernel
def compute_normal_quantiles(p: Array) -> Array:
    """Return the quantiles of `p`, by Abramowitz & Stegun 26.2.23 and one Halley step."""
    z = np.empty(len(p))
    for i in range(len(p)):
        tail = min(p[i], 1 - p[i])
        t = math.sqrt(-2 * math.log(tail))
        numerator = 2.515517 + t * (0.802853 + t * 0.010328)
        x = t - numerator / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
        residual = 0.5 * math.erfc(x / math.sqrt(2)) - tail
        step = residual * math.sqrt(2 * math.pi) * math.exp(0.5 * x * x)
        z[i] = math.copysign(x + step / (1 - 0.5 * x * step), p[i] - 0.5)
    return z
