"""The integrals over z, vR and vz that radial profiles need, tabulated for every DF at once.

At fixed R and vφ the DF is exp(−c_r Jr − c_z Jz) times a factor that depends on Jφ alone. Its
integrals therefore depend on the DF only through the rates c_r and c_z. Without the factor
exp(−c_r Jr) of the planar orbit with vR = 0, their logarithms are smooth in ln c_r and ln c_z.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from mpidyn.disc.actions import actions
from mpidyn.disc.galaxy import Galaxy
from mpidyn.disc.potential import epicycle, value
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp
from mpidyn.numerics.jit import jit_kernel

LOG_RATE_MIN, LOG_RATE_STEP, RATE_COUNT = -10.0, 1.0, 15
"""The axes of ln c_r and ln c_z, with actions in kpc km/s."""
LOG_RATE_MAX = LOG_RATE_MIN + LOG_RATE_STEP * (RATE_COUNT - 1)

_RADIUS_COUNT = 10  # radii at which the integrals are computed; a spline gives the others
_LOOKUP_COUNT = 1024
_FOCAL_DISTANCE = 3.5  # kpc, of the spheroidal coordinates that the velocity nodes align with
# Products of two exponentials then neither overflow single precision nor become subnormal.
_MIN_EXPONENT, _MAX_EXPONENT = np.float32(-35), np.float32(50)


class _StretchedAxis(NamedTuple):
    """x(t), with steps that are uniform below `core`, geometric up to `scale`, then uniform."""

    core: float
    scale: float
    step: float

    def to_value(self, index: Array) -> Array:
        return self.scale * np.arcsinh(self.core / self.scale * np.sinh(self.step * index))

    def to_index(self, x: Array | float) -> Array:
        return np.arcsinh(self.scale / self.core * np.sinh(x / self.scale)) / self.step

    def build_rule(self, low: float, high: float, offset: float) -> tuple[Array, Array]:
        """Return nodes and trapezoid weights at the indices `offset` + integer within the range."""
        first = math.ceil(self.to_index(low) - offset) + offset
        index = np.arange(first, float(self.to_index(high)))
        x = self.to_value(index)
        return x, self.step * self.core * np.cosh(self.step * index) / np.cosh(x / self.scale)


_HEIGHT_AXIS = _StretchedAxis(0.008, 30.0, 0.6)  # kpc
_MAX_HEIGHT = 30.0
# The integrand is nearly even in vR, so nodes offset by a quarter step halve the effective step.
_RADIAL_AXIS = _StretchedAxis(0.6, 120.0, 1.0)  # km/s
_VERTICAL_AXIS = _StretchedAxis(0.7, 120.0, 0.6)  # km/s
# artanh(vφ/v_escape) / artanh(v_c/v_escape) − 1, which is zero for the circular orbit
_ROTATION_AXIS = _StretchedAxis(0.005, 0.35, 0.6)
_MAX_ROTATION = 3.0


class MomentTable(NamedTuple):
    """The first axis of each array is the radius."""

    radius: Array  # kpc
    circular_speed: Array  # km/s
    escape_speed: Array
    lookup: Array
    """(radius, vφ, 2), uniform from 0 to `escape_speed`: √Jr of the planar orbit with vR = 0,
    signed as vφ − v_c, and the fractional index of vφ in `log_moments`."""
    log_moments: Array
    """(radius, vφ, ln c_r, ln c_z, 4): ln ∫ dz dvR dvz, then at z = 0 ln ∫ dvR dvz times 1, vR²
    and vz²."""


def build_moment_table(galaxy: Galaxy, radii: Array) -> MomentTable:
    first_index, last_index = (float(_ROTATION_AXIS.to_index(x)) for x in (-0.999, _MAX_ROTATION))
    rotation = _ROTATION_AXIS.to_value(np.arange(first_index, last_index))
    knots = np.geomspace(radii.min(), radii.max(), _RADIUS_COUNT)
    moments = [_integrate_at_radius(galaxy, R, rotation) for R in knots]
    spline_weights = CubicSpline(np.log(knots), np.eye(len(knots)))(np.log(radii))
    log_moments = np.tensordot(spline_weights, moments, axes=1)

    circular, escape = _compute_speeds(galaxy, radii[:, None])
    fraction = np.minimum(np.linspace(0, 1, _LOOKUP_COUNT), 1 - 1e-4)
    vphi = escape * fraction
    planar_jr = actions(galaxy.finder, radii[:, None], 0.0, 0.0, 0.0, vphi).Jr
    index = _ROTATION_AXIS.to_index(np.arctanh(fraction) / np.arctanh(circular / escape) - 1)
    root_jr = np.copysign(np.sqrt(np.maximum(planar_jr, 0.0)), vphi - circular)
    lookup = np.stack([root_jr, np.clip(index - first_index, 0, len(rotation) - 1)], axis=-1)
    return MomentTable(radii, circular.ravel(), escape.ravel(), lookup, log_moments)


def _compute_speeds(galaxy: Galaxy, R: Array | float) -> tuple[Array, Array]:
    """Return the circular and the escape speed in the plane (km/s)."""
    return epicycle(galaxy.potential, R).speed, np.sqrt(-2 * value(galaxy.potential, R, 0.0))


def _integrate_at_radius(galaxy: Galaxy, R: float, rotation: Array) -> Array:
    """Return `MomentTable.log_moments` at one radius."""
    circular, escape = _compute_speeds(galaxy, R)
    rules = (
        _HEIGHT_AXIS.build_rule(0.0, _MAX_HEIGHT, 0.0),
        _RADIAL_AXIS.build_rule(-float(escape), float(escape), 0.25),
        _VERTICAL_AXIS.build_rule(0.0, float(escape), 0.5),
    )
    nodes, weights = (np.meshgrid(*part, indexing="ij") for part in zip(*rules, strict=True))
    z, along, across = (axis.ravel() for axis in nodes)
    weight = (np.prod(weights, axis=0).ravel() * np.where(z > 0, 2, 1)).astype(np.float32)
    tilt = np.arctan2(2 * R * z, R * R - z * z + _FOCAL_DISTANCE**2) / 2
    vR = along * np.cos(tilt) - across * np.sin(tilt)
    vz = along * np.sin(tilt) + across * np.cos(tilt)
    max_vphi_squared = -2 * value(galaxy.potential, R, z) - vR**2 - vz**2

    rotation_speeds = escape * np.tanh((1 + rotation) * np.arctanh(circular / escape))
    planar_jr = actions(galaxy.finder, R, 0.0, 0.0, 0.0, rotation_speeds).Jr
    moments = np.empty((len(rotation), RATE_COUNT, RATE_COUNT, 4))
    for row, vphi in enumerate(rotation_speeds):
        bound = np.flatnonzero(vphi**2 < max_vphi_squared)
        jr, jz, _ = actions(galaxy.finder, R, z[bound], vR[bound], vz[bound], vphi)
        radial, vertical = np.empty((2, RATE_COUNT, len(bound)), np.float32)
        _compute_exponentials((jr - planar_jr[row]).astype(np.float32), radial)
        _compute_exponentials(jz.astype(np.float32), vertical)
        radial *= weight[bound]
        moments[row, ..., 0] = radial @ vertical.T
        plane = bound[z[bound] == 0]  # the first nodes
        for column, factor in enumerate((1.0, vR[plane] ** 2, vz[plane] ** 2), start=1):
            weighted = radial[:, : len(plane)] * factor
            moments[row, ..., column] = weighted @ vertical[:, : len(plane)].T
    return np.log(np.maximum(moments, np.finfo(float).tiny))


@jit_kernel
def _compute_exponentials(action: Array, out: Array) -> None:
    """Fill `out` (rate, node) with exp(−c × action)."""
    for i in range(len(out)):
        rate = np.float32(math.exp(LOG_RATE_MIN + LOG_RATE_STEP * i))
        for n in range(len(action)):
            exponent = min(-rate * action[n], _MAX_EXPONENT)
            out[i, n] = exp(exponent) if exponent > _MIN_EXPONENT else np.float32(0)
