"""The outlier component: a thick exponential disc with isotropic Gaussian velocities."""

import math

from mpidyn.disc import kinematics
from mpidyn.disc.df import LOG_ZERO
from mpidyn.disc.galaxy import Position, Sun, Vector, add_scaled
from mpidyn.disc.kinematics import CELL_COUNT, LOG_ROOT_2PI, Star, dot_metric
from mpidyn.numerics.arrays import Array
from mpidyn.numerics.elementary import exp, log
from mpidyn.numerics.jit import jit_inline, jit_kernel

SCALE_LENGTH, SCALE_HEIGHT = 3.0, 0.5  # kpc
ROTATION = 200.0  # km/s
_IDENTITY = (1.0, 1.0, 1.0)


def compute_outlier_log_density(R: Array, z: Array) -> Array:
    """ln ρ up to a constant."""
    return -R / SCALE_LENGTH - abs(z) / SCALE_HEIGHT


_log_density = jit_inline(compute_outlier_log_density)


@jit_inline
def _subtract_rotation(velocity: Vector) -> Vector:
    return add_scaled(velocity, (0.0, 1.0, 0.0), -ROTATION)


@jit_inline
def _compute_log_normal(deviation: float, variance: float) -> float:
    return -(deviation * deviation / variance + log(variance)) / 2 - LOG_ROOT_2PI


@jit_inline
def compute_outlier_log_df(
    star: Star, position: Position, velocity: Vector, v: float, dispersion: float
) -> float:
    """ln of the outliers' DF at a point, times the likelihood of any measured v_los there."""
    peculiar = _subtract_rotation(velocity)
    value = _log_density(position.R, position.z)  # type: ignore[arg-type]
    for axis in range(3):
        value += _compute_log_normal(peculiar[axis], dispersion**2)
    if star.radial_variance >= 0:
        value += _compute_log_normal(v - star.radial_velocity, star.radial_variance)
    return value  # type: ignore[return-value]


@jit_kernel
def integrate_outliers(
    stars: Array, luminosity: Array, sun: Sun, dispersion: float, out: Array
) -> None:
    """Fill `out` (2, star) with ln of each star's outlier integrals: phase space, and position."""
    variance = dispersion**2
    for s in range(len(stars)):
        star = kinematics.get_star(stars[s])
        peak, total, positions = LOG_ZERO, 0.0, 0.0
        for i in range(CELL_COUNT):
            parallax = kinematics.get_cell_centre(star, i)
            position = kinematics.locate_star(star, sun, parallax)
            value = kinematics.compute_log_position_weight(star, luminosity[s], parallax)
            log_density = _log_density(position.R, position.z)  # type: ignore[arg-type]
            value += log_density + log(star.cell_width / star.parallax_error)
            positions += exp(value)

            motion = kinematics.build_motion(star, sun, position, parallax)
            peculiar = _subtract_rotation(motion.origin)
            receding = dot_metric(_IDENTITY, peculiar, motion.direction)
            if star.radial_variance >= 0:
                residual = receding + star.radial_velocity
                value += _compute_log_normal(residual, variance + star.radial_variance)
            # Proper-motion errors are small beside the dispersion, so their mean variance suffices.
            errors = dot_metric(_IDENTITY, motion.first, motion.first)
            errors += dot_metric(_IDENTITY, motion.second, motion.second)
            broadened = variance + errors / 2
            v_t = math.sqrt(max(dot_metric(_IDENTITY, peculiar, peculiar) - receding**2, 0.0))
            value += _compute_log_normal(v_t, broadened) + _compute_log_normal(0.0, broadened)
            value += kinematics.compute_log_jacobian(parallax)
            higher = max(peak, value)
            peak, total = higher, total * exp(peak - higher) + exp(value - higher)
        out[0, s], out[1, s] = peak + log(total), log(positions)
