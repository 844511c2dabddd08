"""exp and log for kernels, as branch-free polynomials, so that loops over them vectorise.

Both keep their argument's precision (float32 or float64), and are accurate to a few ULP.
Subnormal numbers are treated as zero. Outside a kernel they call NumPy.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from mpidyn.numerics.intrinsics import compute_power_of_two, evaluate_polynomial, split_exponent

_JIT_OPTIONS: Any = {"forceinline": True, "fastmath": {"contract"}, "error_model": "numpy"}

# Keyed by bit width. exp on ±ln(2)/2: a Chebyshev fit for float32, the Taylor series for float64.
_EXP = {
    32: (1.0, 1.0, 0.5, 0.16666577, 0.0416665547, 0.00836317307, 0.00139261761),
    64: tuple(1 / math.factorial(i) for i in range(13)),
}
_EXP_RANGE = {32: (-87.0, 88.0), 64: (-708.0, 709.0)}
# ln m = 2 artanh(s), with s = (m − 1) / (m + 1)
_ARTANH = {width: tuple(2 / (2 * i + 1) for i in range(n)) for width, n in ((32, 5), (64, 10))}


def exp(x: Any) -> Any:
    return np.exp(x)


def log(x: Any) -> Any:
    return np.log(x)


@overload(exp, jit_options=_JIT_OPTIONS)
def _overload_exp(x: Any) -> Callable[[Any], Any]:
    float_type = np.dtype(x.name).type
    series = _EXP[x.bitwidth]
    low, high = map(float_type, _EXP_RANGE[x.bitwidth])
    ln2, inverse_ln2, zero, infinity = map(float_type, (math.log(2), 1 / math.log(2), 0, np.inf))

    def evaluate_exp(x: Any) -> Any:
        n = np.rint(x * inverse_ln2)
        value = evaluate_polynomial(x - n * ln2, series) * compute_power_of_two(n)
        value = zero if x < low else value
        return infinity if x > high else value

    return evaluate_exp


@overload(log, jit_options=_JIT_OPTIONS)
def _overload_log(x: Any) -> Callable[[Any], Any]:
    float_type = np.dtype(x.name).type
    series = _ARTANH[x.bitwidth]
    tiny = np.finfo(float_type).tiny
    ln2, zero, one, infinity, nan = map(float_type, (math.log(2), 0, 1, np.inf, np.nan))

    def evaluate_log(x: Any) -> Any:
        mantissa, exponent = split_exponent(x)
        s = (mantissa - one) / (mantissa + one)
        value = exponent * ln2 + s * evaluate_polynomial(s * s, series)
        value = -infinity if x < tiny else value
        value = nan if x < zero else value
        return value if x < infinity else x

    return evaluate_log
