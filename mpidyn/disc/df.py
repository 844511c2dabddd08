"""The distribution function of the young disc (Li & Binney 2022, eqs 7–12).

    f ∝ J_d exp(−J_d/J_φ0) [1 + tanh((Jφ − J_taper)/J_trans)] c_r exp(−c_r Jr) c_z exp(−c_z Jz)

with the rates c_i = (J_φ0/J_v)^p_i / J_i0. Actions are in kpc km/s. Factors that do not depend
on the actions cancel in every likelihood, and are left out.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from mpidyn.disc.potential import broadcast_flat
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

LOG_ZERO = -1e30  # a finite substitute for ln 0, so that differences are not NaN
REFERENCE_JV = 2000.0
"""The J_v (kpc km/s), about the Sun's, at which `Shape` states the rates c_i."""

SCORE_COUNT = 7
"""The fields of `Shape` that are fitted. A score is the derivative of ln f by one of them."""

type Scores = tuple[float, float, float, float, float, float, float]

# Single-precision constants do not promote single-precision arguments.
_ZERO, _ONE = cast(float, np.float32(0)), cast(float, np.float32(1))
_MAX_SCALED_ACTION = cast(float, np.float32(1e25))  # keeps a score finite where f is zero


class Shape(NamedTuple):
    """The DF's parameters at one point of parameter space, in the form that the kernels use."""

    decline: float  # 1/J_φ0
    p_r: float
    p_z: float
    ln_rate_r: float
    ln_rate_z: float
    taper: float  # J_taper
    sharpness: float  # 2/J_trans
    jv0: float
    jd0: float

    def scale_mean_actions(self, factor: float) -> Shape:
        """Multiply J_r0 and J_z0 by `factor`."""
        shift = math.log(factor)
        return self._replace(ln_rate_r=self.ln_rate_r - shift, ln_rate_z=self.ln_rate_z - shift)


def build_shape_table(points: Array, jv0: float, jd0: float) -> Array:
    """The fields of `Shape` for each point, rounded so that single and double precision agree."""
    table = np.empty((len(points), len(Shape._fields)))
    _fill_shape_table(np.ascontiguousarray(points, float), float(jv0), float(jd0), table)
    return table


@jit_kernel
def _fill_shape_table(points: Array, jv0: float, jd0: float, table: Array) -> None:
    for n in range(len(points)):
        jr0, jz0, ln_jphi0, p_r, p_z, ln_jtaper, ln_jtrans = points[n, :SCORE_COUNT]
        ln_ratio = ln_jphi0 - math.log(REFERENCE_JV)
        ln_r, ln_z = p_r * ln_ratio - math.log(jr0), p_z * ln_ratio - math.log(jz0)
        taper, sharpness = math.exp(ln_jtaper), 2 * math.exp(-ln_jtrans)
        fields = math.exp(-ln_jphi0), p_r, p_z, ln_r, ln_z, taper, sharpness, jv0, jd0
        for column in range(len(fields)):
            table[n, column] = np.float32(fields[column])


@jit_kernel
def pull_back_shape_gradients(points: Array, table: Array, gradients: Array) -> None:
    """Convert `gradients` (part, point, parameter) in place from `Shape`'s fields to parameters."""
    for part in range(len(gradients)):
        for n in range(len(points)):
            shape, out = get_shape(table, n), gradients[part, n]
            decline, p_r, p_z, ln_r, ln_z, taper, sharpness = out[:SCORE_COUNT]
            ln_ratio = points[n, 2] - math.log(REFERENCE_JV)
            out[0], out[1] = -ln_r / points[n, 0], -ln_z / points[n, 1]
            out[2] = shape.p_r * ln_r + shape.p_z * ln_z - shape.decline * decline
            out[3], out[4] = p_r + ln_ratio * ln_r, p_z + ln_ratio * ln_z
            out[5], out[6] = shape.taper * taper, -shape.sharpness * sharpness


@jit_inline
def get_shape(table: Array, i: int) -> Shape:
    t = table[i]
    return Shape(t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], t[8])


@jit_inline
def compute_ln_jv(shape: Shape, jphi: float) -> float:
    """ln(J_v/REFERENCE), by eq. 9."""
    return log((abs(jphi) + shape.jv0) / REFERENCE_JV)


@jit_inline
def compute_log_rates(shape: Shape, ln_jv: float) -> tuple[float, float]:
    return shape.ln_rate_r - shape.p_r * ln_jv, shape.ln_rate_z - shape.p_z * ln_jv


@jit_inline
def compute_rates(shape: Shape, jphi: float) -> tuple[float, float]:
    """Return c_r = 1/⟨Jr⟩ and c_z = 1/⟨Jz⟩ at this Jφ."""
    ln_r, ln_z = compute_log_rates(shape, compute_ln_jv(shape, jphi))
    return exp(ln_r), exp(ln_z)


@jit_inline
def compute_taper_argument(shape: Shape, jphi: float) -> float:
    """x, such that the taper of eq. 11 is 2/(1 + exp(−x))."""
    return shape.sharpness * (jphi - shape.taper)


@jit_inline
def scale_actions(shape: Shape, jr: float, jz: float, ln_jv: float) -> tuple[float, float]:
    """Return c_r Jr and c_z Jz."""
    ln_r, ln_z = compute_log_rates(shape, ln_jv)
    return exp(ln_r) * jr, exp(ln_z) * jz


@jit_inline
def factor_df(shape: Shape, jr: float, jz: float, jphi: float, ln_jv: float) -> tuple[float, float]:
    """f/J_d as exp(first)/second. The second lies between 1 and 2, so only the first underflows."""
    ln_r, ln_z = compute_log_rates(shape, ln_jv)
    scaled_r, scaled_z = scale_actions(shape, jr, jz, ln_jv)
    x = compute_taper_argument(shape, jphi)
    exponent = ln_r + ln_z - scaled_r - scaled_z - shape.decline * abs(jphi)
    return exponent + min(x, _ZERO), _ONE + exp(-abs(x))


@jit_inline
def compute_scores(
    shape: Shape, scaled_r: float, scaled_z: float, jphi: float, ln_jv: float, divisor: float
) -> Scores:
    """Return the scores, from the results of `scale_actions` and the divisor of `factor_df`.

    They are linear in the scaled actions, whose means at one Jφ therefore give the mean scores.
    """
    radial = _ONE - (scaled_r if scaled_r < _MAX_SCALED_ACTION else _MAX_SCALED_ACTION)
    vertical = _ONE - (scaled_z if scaled_z < _MAX_SCALED_ACTION else _MAX_SCALED_ACTION)
    distance = jphi - shape.taper
    slope = (divisor - _ONE if distance > _ZERO else _ONE) / divisor  # d ln(taper)/dx
    p_r, p_z = -ln_jv * radial, -ln_jv * vertical
    return -abs(jphi), p_r, p_z, radial, vertical, -shape.sharpness * slope, distance * slope


@jit_inline
def compute_log_df(shape: Shape, jr: float, jz: float, jphi: float) -> float:
    exponent, divisor = factor_df(shape, jr, jz, jphi, compute_ln_jv(shape, jphi))
    return exponent + log((abs(jphi) + shape.jd0) / divisor)


@jit_kernel
def _fill_log_df(shape: Shape, jr: Array, jz: Array, jphi: Array, out: Array) -> None:
    for n in range(len(out)):
        out[n] = compute_log_df(shape, jr[n], jz[n], jphi[n])


def log_df(shape: Shape, jr: ArrayLike, jz: ArrayLike, jphi: ArrayLike) -> Array:
    """ln f up to a constant; −∞ for the infinite actions of an unbound orbit. Broadcasts."""
    array_shape, (jr, jz, jphi) = broadcast_flat(jr, jz, jphi)
    out = np.empty(len(jr))
    _fill_log_df(shape, jr, jz, jphi, out)
    return out.reshape(array_shape)


def compute_retrograde_odds(shape: Shape, jphi: Array) -> Array:
    """f(−|Jφ|)/f(|Jφ|). Only the taper depends on the sign of Jφ."""
    magnitude = np.abs(jphi)
    return np.exp(log_df(shape, 0, 0, -magnitude) - log_df(shape, 0, 0, magnitude))
